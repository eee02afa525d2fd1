"""The one attention call behind every function that speaks FlashAttention."""

from collections.abc import Mapping
from typing import Any

from tilewise import _native
from tilewise._core.arguments import (
    descale_for,
    flag,
    integer,
    number,
    raise_renamed,
    read_scale,
    read_window,
    require_tokens,
)
from tilewise._core.arrays import dtype_for, empty, empty_result, fill, is_on_gpu, without_gradient
from tilewise._core.indices import read_indices


def attend(
    names: Mapping[str, str],
    q: Any,
    k: Any,
    v: Any,
    softmax_scale: float | None,
    causal: bool,
    window_size: Any,
    softcap: float,
    want_lse: bool,
    attention_chunk: int = 0,
    batch_invariant: bool = False,
    mask: Any = None,
    sinks: Any = None,
    qv: Any = None,
    q_descale: Any = None,
    k_descale: Any = None,
    v_descale: Any = None,
    rotated_q: Any = None,
    *,
    out: Any = None,
    lse: Any = None,
    alibi_slopes: Any = None,
    first_positions: Any = None,
    query_offsets: Any = None,
    query_lengths: Any = None,
    key_offsets: Any = None,
    key_lengths: Any = None,
    left_padding: Any = None,
    rows: Any = None,
    page_table: Any = None,
    only_check: bool = False,
) -> tuple[Any, Any]:
    """Returns the output and, if wanted, the log-sum-exp. `names` maps the C API's names to the caller's."""
    try:
        shape = require_tokens("q", q, query_offsets is not None)
        require_tokens("k", k, key_offsets is not None)
        value_size = require_tokens("v", v, key_offsets is not None)[-1]
        window_left, window_right = read_window(window_size)
        spare_rows = query_lengths is not None or _may_leave_rows_over(query_offsets, q)
        if out is None:
            out = empty_result(q, value_size)
            if spare_rows and not only_check:
                fill(out, 0)
        if want_lse and lse is None:
            lse = empty(q, (*shape[:-3], shape[-2], shape[-3]), dtype_for(q, "float32"))
            if spare_rows and not only_check:
                fill(lse, -float("inf"))
        # By position, since so many keywords would take a tenth of a small call's time.
        _native.attention(
            q if rotated_q is None else rotated_q,
            k,
            v,
            out,
            lse,
            read_scale("scale", softmax_scale),
            number("softcap", softcap),
            causal if type(causal) is bool else flag("causal", causal),
            window_left,
            window_right,
            integer("chunk", attention_chunk),
            bool(batch_invariant),
            mask,
            sinks,
            alibi_slopes,
            qv,
            None if q_descale is None else descale_for(q, q_descale),
            None if k_descale is None else descale_for(k, k_descale),
            None if v_descale is None else descale_for(v, v_descale),
            first_positions,
            query_offsets,
            query_lengths,
            key_offsets,
            key_lengths,
            left_padding,
            rows,
            page_table,
            False,
            only_check,
        )
    except (TypeError, ValueError) as error:
        raise_renamed(error, names)
    return without_gradient(out, q, k, v, qv, mask, sinks), lse


def _may_leave_rows_over(offsets: Any, q: Any) -> bool:
    if offsets is None:
        return False
    entries = read_indices("query_sequences.offsets", offsets, q)
    return is_on_gpu(entries) or len(entries) == 0 or entries[0] != 0 or entries[-1] != q.shape[0]
