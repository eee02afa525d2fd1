"""Attention over a cache that is spread over the ranks of torch.distributed."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from tilewise._core.arguments import Window, read_rules, read_scoring, require_tokens
from tilewise._core.arrays import result_dtype, without_gradient
from tilewise._core.attend import attend
from tilewise._core.groups import Layout
from tilewise._core.indices import count_slots, read_indices
from tilewise._flash.dispatch import flash_attn_combine

__all__ = ["sharded_attention"]

_NAMES = {
    "scale": "softmax_scale",
    "key_sequences.lengths": "cache_seqlens",
    "key_sequences.page_table": "page_table",
}


def sharded_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    cache_seqlens: torch.Tensor | None = None,
    page_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    sinks: torch.Tensor | None = None,
    return_softmax_lse: bool = False,
    group: dist.ProcessGroup | None = None,
) -> Any:
    """Attends to this rank's shard, and merges every rank's result by its log-sum-exp.

    Every rank of the group must call it with the same `q` and options, and gets the same bits. A sequence's
    keys are its shards in the order of the ranks. Only lengths and partial outputs travel, and a bad argument
    on one rank raises an error on all. The arguments not listed here are those of `tilewise.flash_attn_func`.

    Args:
        k, v: This rank's shard, (batch, keys, KV heads, size), or its pages. It may be empty.
        cache_seqlens: (batch). How many keys of each sequence this shard holds; by default, all its slots.
        page_table: (batch, pages), into this rank's pages.
        group: By default, all ranks.

    Returns:
        The output. With `return_softmax_lse`, a pair of that and the log-sum-exp, (batch, heads, queries).
    """
    if not torch.compiler.is_dynamo_compiling() and (torch._C._is_tracing() or get_proxy_mode() is not None):
        raise TypeError("q: a tracer cannot record sharded_attention")
    rank = dist.get_rank(group)
    layout = Layout(key_lengths=cache_seqlens, page_table=page_table)
    try:
        if not isinstance(q, torch.Tensor):
            raise TypeError(f"q: must be a PyTorch tensor, not {type(q).__name__}")
        if not q.is_cpu:
            raise ValueError(f"q: it is on {q.device}, but must be on the CPU")
        scoring, rules = read_scoring(softmax_scale, softcap, None, sinks), read_rules(causal, window_size)
        attend(_NAMES, q, k, v, scoring, rules, layout, want_lse=True, only_check=True)
        if cache_seqlens is None:
            own = np.full(q.shape[0], count_slots(k, page_table))
        else:
            own = read_indices("cache_seqlens", cache_seqlens, q)
    except Exception:
        _gather(torch.full((4,), -1), group)  # or the others would wait for ever
        raise
    shape = (*q.shape[:3], require_tokens("v", v, False)[3])
    for other, their_shape in enumerate(_gather(torch.tensor(shape), group).tolist()):
        if their_shape[0] < 0:
            raise RuntimeError(f"rank {other} refused its arguments")
        if tuple(their_shape) != shape:
            raise ValueError(f"q: the output would be {shape} here, but {tuple(their_shape)} on rank {other}")

    # The queries are a sequence's last tokens, and positions count from this shard's first key.
    first_positions = _gather(torch.from_numpy(own), group)[rank:].sum(0) - shape[1]
    rules = read_rules(causal, window_size, first_positions=first_positions)
    scoring = read_scoring(softmax_scale, softcap, None, sinks if rank == 0 else None)
    out = q.new_empty(shape, dtype=torch.float32)
    out, lse = attend(_NAMES, q, k, v, scoring, rules, layout, want_lse=True, out=out)

    parts = _gather(torch.cat([out.detach(), lse.transpose(1, 2).unsqueeze(3)], 3), group)
    merged, lse = flash_attn_combine(parts[..., :-1], parts[..., -1], out_dtype=result_dtype(q))
    merged = without_gradient(merged, out)
    return (merged, lse.transpose(1, 2)) if return_softmax_lse else merged


def _gather(own: torch.Tensor, group: dist.ProcessGroup | None) -> torch.Tensor:
    gathered = own.new_empty((dist.get_world_size(group), *own.shape))
    dist.all_gather(list(gathered), own, group)
    return gathered
