"""FlashAttention-3's scheduler metadata.

Every call plans from the live lengths, so stale metadata cannot give a wrong result. The vector only records
what it was made for.
"""

from typing import Any

from tilewise._core.arguments import Window, integer, read_splits, read_window
from tilewise._core.arrays import Array, dtype_for, empty, fill, is_on_gpu
from tilewise._core.indices import read_indices
from tilewise._core.tracing import is_traced

_VERSION = 1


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
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Any:
    """Returns an opaque int32 vector, of `cache_seqlens`' kind, to pass as `scheduler_metadata`.

    It fits any call with this batch size and these numbers of heads, and on the CPU is refused by others.
    It is never needed, and changes neither the result nor the speed: each call plans from its own lengths.
    """
    batch = integer("batch_size", batch_size)
    if not is_traced():
        read_indices("cache_seqlens", cache_seqlens, cache_seqlens, batch)
    read_window(window_size)
    read_splits(num_splits)
    entries = (_VERSION, batch, integer("num_heads_q", num_heads_q), integer("num_heads_kv", num_heads_kv))
    metadata = empty(cache_seqlens, (len(entries),), dtype_for(cache_seqlens, "int32"))
    for index, entry in enumerate(entries):
        fill(metadata[index : index + 1], entry)
    return metadata


def require_fit(metadata: Array, q: Array, batch: int, kv_heads: int) -> None:
    entries = read_indices("scheduler_metadata", metadata, q)
    if is_on_gpu(entries):
        return
    heads = q.shape[-2]
    # vLLM pads the vector with zeros.
    version, *made_for = entries[:4].tolist() or [None]
    if version != _VERSION:
        raise ValueError("scheduler_metadata: it does not come from tilewise's get_scheduler_metadata")
    if made_for != [batch, heads, kv_heads]:
        raise ValueError(
            f"scheduler_metadata: it was made for (batch, heads, KV heads) = {tuple(made_for)},"
            f" not {(batch, heads, kv_heads)}"
        )
