"""The interface of vLLM's fork of FlashAttention, `vllm_flash_attn`."""

from tilewise._flash import vllm_fork as _fork
from tilewise._flash.dispatch import traceable as _traceable

__all__ = [
    "fa_version_unsupported_reason",
    "flash_attn_varlen_func",
    "get_scheduler_metadata",
    "is_fa_version_supported",
]

fa_version_unsupported_reason = _fork.fa_version_unsupported_reason
flash_attn_varlen_func = _traceable(_fork.flash_attn_varlen_func, "vllm", module=__name__)
get_scheduler_metadata = _fork.get_scheduler_metadata
is_fa_version_supported = _fork.is_fa_version_supported
