"""FlashAttention-3's function for a KV cache: append, then attend."""

from typing import Any

import numpy as np

from tilewise import _native
from tilewise._core.arguments import (
    FLASH_NAMES,
    Window,
    integer,
    raise_renamed,
    read_descales,
    read_rules,
    read_scoring,
    read_splits,
    require_tokens,
)
from tilewise._core.arrays import Array, dtype_for, empty, is_fp8, is_on_gpu, without_gradient
from tilewise._core.attend import attend
from tilewise._core.groups import NO_ROTATION, Layout, MaskRules
from tilewise._core.indices import (
    Indices,
    count_sequences,
    count_slots,
    lengths_of,
    read_indices,
    repeated,
    require_not_negative,
)
from tilewise._flash.metadata import require_fit
from tilewise._flash.rotary import Rotary, read_table

_INTEGERS = (int, np.integer)
_CACHE_FIELDS = {
    "lengths": "cache_seqlens",
    "left_padding": "cache_leftpad",
    "rows": "cache_batch_idx",
    "page_table": "page_table",
}
_ATTENTION_NAMES = (
    FLASH_NAMES
    | {"k": "k_cache", "v": "v_cache"}
    | {f"key_sequences.{field}": name for field, name in _CACHE_FIELDS.items()}
)
_APPEND_NAMES = (
    FLASH_NAMES
    | {"new_sequences.offsets": "cu_seqlens_k_new", "rotary_positions": "rotary_cos"}
    | {f"cache_sequences.{field}": name for field, name in _CACHE_FIELDS.items()}
)
_AFTER_APPEND_NAMES = _ATTENTION_NAMES | {"key_sequences.lengths": "cache_seqlens: with the new keys"}


def flash_attn_with_kvcache(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    k: Array | None = None,
    v: Array | None = None,
    qv: Array | None = None,
    rotary_cos: Array | None = None,
    rotary_sin: Array | None = None,
    cache_seqlens: int | Array | None = None,
    cache_batch_idx: Array | None = None,
    cache_leftpad: Array | None = None,
    page_table: Array | None = None,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k_new: Array | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Array | None = None,
    q_descale: Array | None = None,
    k_descale: Array | None = None,
    v_descale: Array | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Array | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    *,
    sinks: Array | None = None,
    mask: Array | None = None,
) -> Any:
    """Writes any new keys into a cache and attends to it, as FlashAttention-3's function of this name.

    A call that is refused leaves the cache untouched; but a wrong index on a GPU is found there, and reported
    by a later call. The arguments not listed here are those of `flash_attn_func`.

    Args:
        q: (batch, queries, heads, head size), or with `cu_seqlens_q` (total queries, heads, head size).
        k_cache, v_cache: (rows, slots, KV heads, size). With `page_table`, each row is a page.
        k, v: New tokens, shaped as q, or packed by `cu_seqlens_k_new`. They go to the slots from
            `cache_seqlens` on. If only the cache is fp8, they are divided by its descale on the way.
        rotary_cos, rotary_sin: (positions, pairs). They rotate q and the new keys.
        cache_seqlens: (batch), or one number: the slots in use, counting the left padding. It is not changed.
            By default, all of them.
        cache_batch_idx: (batch). Each sequence's row of the cache, or of the page table.
        cache_leftpad: (batch). The slots to skip.
        page_table: (rows, pages). Any page size works, and entries past a sequence's length are never read.
        rotary_seqlens: (batch). The position of the first new token; by default `cache_seqlens`.
        rotary_interleaved: If true, a pair is (2n, 2n + 1); otherwise (n, n + pairs).
        scheduler_metadata: From `get_scheduler_metadata`.
        num_splits: 1 gives a sequence the same bits in any batch, and on any number of threads.
        mask: Its keys count from the end of the left padding, and it must reach to the longest sequence.

    Returns:
        The output. With `return_softmax_lse`, four items: the output, the log-sum-exp, and two empty arrays
        in place of FlashAttention's split-KV workspaces.
    """
    shape = require_tokens("q", q, cu_seqlens_q is not None)
    batch = shape[0] if cu_seqlens_q is None else count_sequences(cu_seqlens_q)
    if scheduler_metadata is not None:
        require_fit(scheduler_metadata, q, batch, require_tokens("k_cache", k_cache, False)[2])
    if isinstance(cache_seqlens, _INTEGERS):
        cache_seqlens = repeated(q, batch, integer("cache_seqlens", cache_seqlens))
    scoring = read_scoring(softmax_scale, softcap, qv, sinks)
    rules = read_rules(causal, window_size, attention_chunk, mask)
    descales = read_descales(q, k_cache, v_cache, q_descale, k_descale, v_descale)
    invariant = read_splits(num_splits) == 1
    paging = cache_leftpad, cache_batch_idx, page_table
    rotated_q = q

    if k is None and v is None:
        if rotary_cos is not None or rotary_sin is not None or cu_seqlens_k_new is not None:
            raise ValueError("k: rotary_cos, rotary_sin and cu_seqlens_k_new need new keys")
        layout = Layout(cu_seqlens_q, None, None, cache_seqlens, *paging)
    else:
        if k is None or v is None or cache_seqlens is None:
            missing = "k" if k is None else "v" if v is None else "cache_seqlens"
            raise ValueError(f"{missing}: appending needs k, v and cache_seqlens")
        cached = read_indices("cache_seqlens", cache_seqlens, q, batch)
        require_not_negative("cache_seqlens", cached)
        new_offsets = (
            None
            if cu_seqlens_k_new is None
            else read_indices("cu_seqlens_k_new", cu_seqlens_k_new, q, batch + 1)
        )
        lengths = cached + _count_new_keys(k, v, new_offsets, batch)
        layout = Layout(cu_seqlens_q, None, None, lengths, *paging)
        # Whatever could be refused is tried before the cache is written.
        options = scoring, rules, layout, descales, return_softmax_lse, invariant
        attend(_AFTER_APPEND_NAMES, q, k_cache, v_cache, *options, only_check=True)

        rotation = NO_ROTATION
        if rotary_cos is not None or rotary_sin is not None:
            starts = (
                cached if rotary_seqlens is None else read_indices("rotary_seqlens", rotary_seqlens, q, batch)
            )
            require_not_negative("rotary_seqlens", starts)
            cos, sin = read_table("rotary_cos", rotary_cos), read_table("rotary_sin", rotary_sin)
            rotary = Rotary(cos, sin, bool(rotary_interleaved), starts)
            offsets = None if cu_seqlens_q is None else read_indices("cu_seqlens_q", cu_seqlens_q, q)
            ordered = _is_ordered(rules, q, offsets, count_slots(k_cache, page_table))
            rotated_q, rotation = rotary.rotate(q, offsets, ordered), rotary.rotation(k, new_offsets)
        divisors = None if is_fp8(k) else descales[1], None if is_fp8(v) else descales[2]
        destination = Layout(new_offsets, None, None, cached, *paging)
        try:
            _native.append(k, k_cache, v, v_cache, destination, divisors, rotation)
        except (TypeError, ValueError) as error:
            raise_renamed(error, _APPEND_NAMES)

    out, lse = attend(
        _ATTENTION_NAMES,
        rotated_q,
        k_cache,
        v_cache,
        scoring,
        rules,
        layout,
        descales,
        return_softmax_lse,
        invariant,
    )
    if rotated_q is not q:
        out = without_gradient(out, q)
    if not return_softmax_lse:
        return out
    unused = empty(q, (0,), dtype_for(q, "float32"))
    return out, lse, unused, unused


def _count_new_keys(k: Array, v: Array, offsets: Indices | None, batch: int) -> Indices:
    shape = require_tokens("k", k, offsets is not None)
    require_tokens("v", v, offsets is not None)
    if offsets is None:
        if shape[0] != batch:
            raise ValueError(f"k: it has {shape[0]} rows for a batch of {batch}")
        return shape[1]
    counts = lengths_of(offsets)
    if not is_on_gpu(offsets) and (offsets[0] < 0 or offsets[-1] > shape[0] or (counts < 0).any()):
        raise ValueError(f"cu_seqlens_k_new: its entries must be 0 to {shape[0]}, and never go down")
    return counts


def _is_ordered(rules: MaskRules, q: Array, offsets: Indices | None, slots: int) -> Any:
    """Without rules, FlashAttention rotates every query alike. It drops a window that covers the whole cache.

    The answer may be a tensor on the GPU.
    """
    causal, _, _, (left, right), chunk = rules
    if causal or chunk > 0 or 0 < left < slots:
        return True
    return 0 < right < q.shape[-3] and (offsets is None or (lengths_of(offsets) > right).any())
