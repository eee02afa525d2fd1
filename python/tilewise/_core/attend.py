"""The one attention call behind every function that speaks FlashAttention."""

from collections.abc import Mapping
from typing import Any

from tilewise import _native
from tilewise._core.arguments import raise_renamed, require_tokens
from tilewise._core.arrays import empty_lse, empty_result, fill, is_on_gpu, without_gradient
from tilewise._core.groups import NO_DESCALES, Descales, Layout, MaskRules, Scoring
from tilewise._core.indices import read_indices


def attend(
    names: Mapping[str, str],
    q: Any,
    k: Any,
    v: Any,
    scoring: Scoring,
    rules: MaskRules,
    layout: Layout,
    descales: Descales = NO_DESCALES,
    want_lse: bool = False,
    batch_invariant: bool = False,
    *,
    out: Any = None,
    lse: Any = None,
    only_check: bool = False,
) -> tuple[Any, Any]:
    """Returns the output and, if wanted, the log-sum-exp. `names` maps the C API's names to the caller's."""
    try:
        offsets, packed_keys = layout.query_offsets, layout.key_offsets is not None
        require_tokens("q", q, offsets is not None)
        # The extension checks what they are, so a sound call need not do it twice.
        if not getattr(k, "ndim", None) == getattr(v, "ndim", None) == (3 if packed_keys else 4):
            require_tokens("k", k, packed_keys)
            require_tokens("v", v, packed_keys)
        spare_rows = layout.query_lengths is not None or (
            offsets is not None and _may_leave_rows_over(offsets, q)
        )
        if out is None:
            out = empty_result(q, v.shape[-1])
            if spare_rows and not only_check:
                fill(out, 0)
        if want_lse and lse is None:
            lse = empty_lse(q)
            if spare_rows and not only_check:
                fill(lse, -float("inf"))
        _native.attention(
            q, k, v, out, lse, scoring, rules, layout, descales, bool(batch_invariant), only_check
        )
    except (TypeError, ValueError) as error:
        raise_renamed(error, names)
    _, _, qv, sinks, _ = scoring
    _, mask, _, _, _ = rules
    return without_gradient(out, q, k, v, qv, mask, sinks), lse


def _may_leave_rows_over(offsets: Any, q: Any) -> bool:
    entries = read_indices("query_sequences.offsets", offsets, q)
    return is_on_gpu(entries) or len(entries) == 0 or entries[0] != 0 or entries[-1] != q.shape[0]
