"""The functions of vLLM's fork of FlashAttention, which `tilewise.vllm` offers."""

import math
from typing import Any

from tilewise._core.arguments import (
    FLASH_NAMES,
    Window,
    flag,
    integer,
    number,
    read_splits,
    read_window,
    require_tokens,
)
from tilewise._core.arrays import Array, fill, shape_of
from tilewise._core.attend import attend
from tilewise._core.indices import read_indices
from tilewise._flash import metadata

_NAMES = FLASH_NAMES | {"qv": "q_v", "sinks": "s_aux", "key_sequences.page_table": "block_table"}


def fa_version_unsupported_reason(fa_version: int, device: object = None) -> str | None:
    """None for versions 2 and 3, which are one and the same here."""
    return None if fa_version in (2, 3) else f"tilewise serves versions 2 and 3, not {fa_version}"


def is_fa_version_supported(fa_version: int, device: object = None) -> bool:
    """True for versions 2 and 3."""
    return fa_version_unsupported_reason(fa_version, device) is None


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Array,
    qkv_dtype: Any = None,
    headdim_v: int | None = None,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k_new: Array | None = None,
    cache_leftpad: Array | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: Window = (-1, -1),
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Any:
    """As `tilewise.get_scheduler_metadata`, without `attention_chunk`."""
    return metadata.get_scheduler_metadata(
        batch_size,
        max_seqlen_q,
        max_seqlen_k,
        num_heads_q,
        num_heads_kv,
        headdim,
        cache_seqlens,
        window_size=window_size,
        num_splits=num_splits,
    )


def flash_attn_varlen_func(
    q: Array,
    k: Array,
    v: Array,
    max_seqlen_q: int,
    cu_seqlens_q: Array,
    max_seqlen_k: int,
    cu_seqlens_k: Array | None = None,
    seqused_k: Array | None = None,
    q_v: Array | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window | None = None,
    softcap: float = 0.0,
    alibi_slopes: Array | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Array | None = None,
    return_softmax_lse: bool = False,
    out: Array | None = None,
    scheduler_metadata: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    num_splits: int = 0,
    *,
    fa_version: int = 2,
    s_aux: Array | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    cp_tot_seqused_k: Array | None = None,
) -> Any:
    """Attention for packed queries over packed or paged keys, with vLLM's order of arguments.

    The arguments not listed here are those of `tilewise.flash_attn_varlen_func`. Every feature works with
    either `fa_version`.

    Args:
        k, v: Packed by `cu_seqlens_k`; or with `seqused_k`, (batch or pages, slots, KV heads, size).
        q_v: As `qv`, except that the default scale stays 1 / sqrt(head size).
        dropout_p: Must be 0. So `return_attn_probs`, which returns only what dropout kept, changes nothing.
        alibi_slopes: (heads) or (batch, heads).
        block_table: (batch, pages).
        out: Receives the output.
        num_splits: 1, like `deterministic`, gives a sequence the same bits in any batch.
        s_aux: (heads). Sinks.
        cp_world_size, cp_rank, cp_tot_seqused_k: Local key j is key j * cp_world_size + cp_rank of a sequence
            that has `cp_tot_seqused_k` in all.

    Returns:
        The output. With `return_softmax_lse`, a pair of that and the log-sum-exp, (heads, total queries).
    """
    if reason := fa_version_unsupported_reason(fa_version):
        raise ValueError(f"fa_version: {reason}")
    if number("dropout_p", dropout_p) != 0:
        raise NotImplementedError("dropout_p: tilewise is for inference, and has no dropout")
    if (cu_seqlens_k is None) == (seqused_k is None):
        raise ValueError("seqused_k: give either it or cu_seqlens_k")
    if block_table is not None and seqused_k is None:
        raise ValueError("block_table: it needs seqused_k in place of cu_seqlens_k")
    head_size = require_tokens("q", q, True)[2]
    batch = shape_of("cu_seqlens_q", cu_seqlens_q, ("batch + 1",))[0] - 1
    if scheduler_metadata is not None:
        metadata.require_fit(scheduler_metadata, q, batch, require_tokens("k", k, seqused_k is None)[-2])
    if softmax_scale is None and q_v is not None:
        softmax_scale = 1 / math.sqrt(max(head_size, 1))

    arguments: dict[str, Any] = dict(
        key_offsets=cu_seqlens_k,
        key_lengths=seqused_k,
        page_table=block_table,
        want_lse=return_softmax_lse,
        batch_invariant=read_splits(num_splits) == 1 or deterministic,
        softmax_scale=softmax_scale,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        sinks=s_aux,
        qv=q_v,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
    )
    world, rank = integer("cp_world_size", cp_world_size), integer("cp_rank", cp_rank)
    if world < 1:
        raise ValueError(f"cp_world_size: must be at least 1, not {world}")
    if not 0 <= rank < world:
        raise ValueError(f"cp_rank: it is {rank}, but cp_world_size is {world}")
    if world > 1 and (read_window(window_size) != (0, 0) or alibi_slopes is not None):
        raise ValueError("cp_world_size: context parallelism goes with neither window_size nor alibi_slopes")
    if world > 1 and flag("causal", causal):
        totals = read_indices("cp_tot_seqused_k", cp_tot_seqused_k, q, batch)
        result, lse = _attend_causal_shard(q, k, v, cu_seqlens_q, totals, world, rank, out, arguments)
    else:
        result, lse = attend(_NAMES, q, k, v, causal=causal, query_offsets=cu_seqlens_q, out=out, **arguments)
    return (result, lse) if return_softmax_lse else result


def _attend_causal_shard(
    q: Any,
    k: Any,
    v: Any,
    offsets: Any,
    totals: Any,
    world: int,
    rank: int,
    out: Any,
    options: dict[str, Any],
) -> tuple[Any, Any]:
    """A query at position p sees the local keys up to (p - rank) // world.

    Among every `world`-th query, each sees one more than the last. That is plain causality.
    """
    result, lse = attend(
        _NAMES, q, k, v, causal=False, query_offsets=offsets, out=out, only_check=True, **options
    )
    if out is None:
        fill(result, 0)
    if lse is not None:
        fill(lse, -math.inf)
    offsets = read_indices("cu_seqlens_q", offsets, q)
    qv = options.pop("qv")
    for start in range(min(world, q.shape[0])):
        rows = slice(start, None, world)
        own_offsets = (offsets + (world - 1 - start)) // world
        positions = totals - offsets[1:] + own_offsets[:-1] * world + start
        attend(
            _NAMES,
            q[rows],
            k,
            v,
            causal=True,
            qv=None if qv is None else qv[rows],
            query_offsets=own_offsets,
            first_positions=(positions - rank) // world,
            out=result[rows],
            lse=None if lse is None else lse[:, rows],
            **options,
        )
    return result, lse
