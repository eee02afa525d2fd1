"""Registers attn_implementation="tilewise". Its results are those of "eager".

As there, the mask alone says what a token sees: causality, padding, windows and chunks. Marking makes its
hidden blocks free.
"""

import sys
from typing import Any

import torch
from transformers.masking_utils import AttentionMaskInterface, eager_mask, sdpa_mask
from transformers.modeling_utils import AttentionInterface, PreTrainedModel

from tilewise._arguments import read_scale
from tilewise._arrays import is_on_gpu
from tilewise._heads_first import attend_heads_first

# Sinks for each query, sparse blocks, and transformers' own paged cache.
_UNSUPPORTED = ("sinks", "block_indices", "read_index", "write_index")

_boolean_masks: dict[type, bool] = {}


def _classes_for(config_type: type, base: Any = PreTrainedModel) -> list[Any]:
    own = [base] if getattr(base, "config_class", None) is config_type else []
    return own + [found for child in base.__subclasses__() for found in _classes_for(config_type, child)]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _takes_boolean_mask(config_type: type) -> bool:
    """Other models may add the mask to scores of their own, where a boolean one would be silently wrong."""
    if config_type not in _boolean_masks:
        models = _classes_for(config_type)
        _boolean_masks[config_type] = bool(models) and all(
            model._supports_sdpa and hasattr(sys.modules.get(model.__module__), "ALL_ATTENTION_FUNCTIONS")
            for model in models
        )
    return _boolean_masks[config_type]


def _make_mask(*arguments: Any, **keywords: Any) -> Any:
    make = sdpa_mask if _takes_boolean_mask(type(keywords.get("config"))) else eager_mask
    if is_on_gpu(keywords.get("attention_mask")):
        keywords["allow_is_bidirectional_skip"] = False  # it would read the padding on the host
    return make(*arguments, **{**keywords, "allow_is_causal_skip": False})


def _with_infinities(mask: torch.Tensor) -> torch.Tensor:
    """transformers hides a key with the lowest finite number, which skips nothing."""
    lowest = mask == torch.finfo(mask.dtype).min
    return mask.masked_fill(lowest & ~lowest.all(-1, keepdim=True), -torch.inf)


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
    for name in (*_UNSUPPORTED, "output_attentions"):
        if keywords.get(name) is not None and keywords[name] is not False:
            raise NotImplementedError(
                f'{name}: attn_implementation="tilewise" does not support it; use "eager"'
            )

    mask = attention_mask
    if mask is not None:
        mask = mask[..., : key.shape[2]]
        mask = _with_infinities(mask) if mask.is_floating_point() else mask
    if position_bias is not None and mask is None:
        mask = position_bias
    elif position_bias is not None and mask is not None:
        mask = mask + position_bias if mask.is_floating_point() else position_bias.where(mask, -torch.inf)
    # Learned queries may be shared by the batch.
    if query.shape[0] == 1 and key.shape[0] != 1:
        query = query.expand(key.shape[0], -1, -1, -1)
    out = attend_heads_first(
        query, key, value, mask, s_aux, read_scale("scaling", scaling), float(softcap or 0), False, True
    )
    return out.transpose(1, 2), None


AttentionInterface.register("tilewise", _attend)
AttentionMaskInterface.register("tilewise", _make_mask)
