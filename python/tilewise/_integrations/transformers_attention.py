"""Registers attn_implementation="tilewise". Its results are those of "eager".

As there, the mask says what a token sees: causality, padding, windows and chunks. As in FlashAttention,
`cu_seq_lens_q` and `cu_seq_lens_k` also keep packed documents apart.
"""

from typing import Any

import torch
from transformers.masking_utils import AttentionMaskInterface
from transformers.modeling_utils import AttentionInterface

from tilewise._core.tracing import is_traced
from tilewise._flash.dispatch import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from tilewise._integrations import transformers_masks as masks
from tilewise._integrations.transformers_keywords import NAME, Offsets, given_offsets, require_supported
from tilewise._integrations.transformers_models import refuse_unserved_models


def _offsets_of(documents: torch.Tensor) -> Offsets:
    numbers = (documents.diff(prepend=documents[:, :1] - 1) != 0).flatten().cumsum(0)
    # A graph cannot count the documents, so it gets empty ones to spare.
    count = numbers.shape[0] if is_traced() else int(numbers[-1])
    offsets = torch.searchsorted(numbers, torch.arange(count + 1, device=numbers.device), right=True)
    return offsets, offsets


def _same_document(offsets: Offsets, q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    def owners(starts: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        slots = torch.arange(tokens.shape[0] * tokens.shape[1], device=tokens.device)
        return torch.searchsorted(starts, slots, right=True).view(tokens.shape[0], 1, -1)

    return owners(offsets[0], q)[..., None] == owners(offsets[1], k)[:, :, None]


def _joined(first: torch.Tensor | None, second: torch.Tensor | None) -> torch.Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    if first.is_floating_point():
        return first + second if second.is_floating_point() else first.where(second, -torch.inf)
    return _joined(second, first) if second.is_floating_point() else first & second


def _split(mask: Any, queries: int, keys: int) -> tuple[masks.Rules, torch.Tensor | None]:
    """The rules, and the mask that goes with them."""
    if mask is None:
        return masks.Rules(), None
    if isinstance(mask, masks.RuleMask) and mask.made is None and mask.shape[2:] == (queries, keys):
        return mask.rules, mask.rules.padding
    return masks.Rules(), mask[..., :keys]


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    **keywords: Any,
) -> tuple[torch.Tensor, None]:
    if dropout:
        raise NotImplementedError("dropout: tilewise is for inference, and has no dropout; call model.eval()")
    require_supported(keywords)
    # Learned queries may be shared by the batch.
    if query.shape[0] == 1 and key.shape[0] != 1:
        query = query.expand(key.shape[0], -1, -1, -1)
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    rules, mask = _split(attention_mask, q.shape[1], k.shape[1])
    mask = _joined(mask, position_bias)
    offsets = given_offsets(keywords, q, k)
    if offsets is None and rules.documents is not None:
        offsets = _offsets_of(rules.documents.expand(q.shape[0], -1))
    options: dict[str, Any] = dict(
        softmax_scale=scaling,
        causal=rules.causal,
        window_size=rules.window,
        attention_chunk=rules.chunk,
        softcap=softcap or 0.0,
        sinks=s_aux,
    )

    if offsets is not None and mask is None and rules.keys_in_use is None:
        packed = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)
        out = flash_attn_varlen_func(*packed, *offsets, q.shape[1], k.shape[1], **options)
        return out.unflatten(0, q.shape[:2]), None
    if offsets is not None:
        mask = _joined(mask, _same_document(offsets, q, k))
    if rules.keys_in_use is None:
        return flash_attn_func(q, k, v, mask=mask, **options), None
    lengths = (
        rules.keys_in_use if isinstance(rules.keys_in_use, int) else rules.keys_in_use.expand(q.shape[0])
    )
    return flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, mask=mask, **options), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, masks.make_mask)
refuse_unserved_models()
