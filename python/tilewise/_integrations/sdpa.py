"""PyTorch's scaled_dot_product_attention."""

import sys
from typing import Any

from tilewise._core.arguments import flag, read_scale, require_no_dropout
from tilewise._core.arrays import Array, ArrayT, broadcast, is_tensor, shape_of, without_gradient
from tilewise._core.tracing import is_traced
from tilewise._integrations.heads_first import attend_heads_first

Shape = tuple[int, ...]


def scaled_dot_product_attention(
    query: ArrayT,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> ArrayT:
    """As `torch.nn.functional.scaled_dot_product_attention`, for inference. It works under torch.compile.

    A backward pass through the result is an error. A row that sees no key gives zeros.

    Args:
        query: (..., heads, queries, head size), in float32, float16 or bfloat16. The leading axes broadcast.
        key: (..., KV heads, keys, head size).
        value: (..., KV heads, keys, value size).
        attn_mask: Broadcasts to (..., heads, queries, keys). Floats are added to the scores; False hides.
            It may be one of torch.nn.attention.bias's causal masks.
        dropout_p: Must be 0.
        is_causal: Query i sees the keys up to i. The flash_attn functions align the last query instead.
        scale: By default 1 / sqrt(head size).
        enable_gqa: Lets the KV heads be any divisor of the heads.

    Returns:
        (..., heads, queries, value size), of the query's kind and type, or under autocast of that type.
    """
    require_no_dropout(dropout_p)
    causal, top_left = flag("is_causal", is_causal), True
    torch = sys.modules["torch"] if is_tensor(query) else None
    if getattr(query, "is_nested", False):
        raise TypeError("query: it is a nested tensor; use flash_attn_varlen_func")
    q, k, v = shape_of("query", query), shape_of("key", key), shape_of("value", value)
    if attn_mask is not None:
        if causal:
            raise ValueError("attn_mask: give either it or is_causal=True")
        bias = sys.modules.get("torch.nn.attention.bias")
        if bias is not None and isinstance(attn_mask, bias.CausalBias):
            _require_fit(attn_mask, (*q[-2:-1], *k[-2:-1]))
            causal, top_left, attn_mask = True, attn_mask.variant == bias.CausalVariant.UPPER_LEFT, None
    terms = (read_scale("scale", scale), causal, top_left)
    if (
        len(q) == len(k) == len(v) == 4
        and q[0] == k[0] == v[0]
        and k[1] == v[1]
        and (enable_gqa or q[1] == k[1])
        and q[3] == k[3]
        and k[2] == v[2]
    ):
        out = _dispatch(query, key, value, attn_mask, *terms)
    else:
        shape, arrays = _aligned(query, key, value, attn_mask, enable_gqa)
        out = _dispatch(*arrays, *terms).reshape(shape)
    if torch is not None and torch.is_autocast_enabled(device := "cuda" if out.is_cuda else "cpu"):
        out = out.to(torch.get_autocast_dtype(device))
    result: ArrayT = out
    return result


def _dispatch(*arguments: Any) -> Any:
    """As `attend_heads_first`, and also under torch.compile, tracers and autograd."""
    if is_traced() and is_tensor(arguments[0]):
        from tilewise._integrations import sdpa_operator

        return sdpa_operator.attention(*arguments)
    return without_gradient(attend_heads_first(*arguments), *arguments[:4])


def _require_fit(bias: Any, tokens: Shape) -> None:
    made_for = (bias.seq_len_q, bias.seq_len_kv)
    if made_for != tokens:
        raise ValueError(f"attn_mask: it was made for (queries, keys) = {made_for}, not {tokens}")


def _aligned(query: Any, key: Any, value: Any, mask: Any, enable_gqa: bool) -> tuple[Shape, list[Any]]:
    """Returns the result's shape, and views that all have the same one or more leading axes."""
    arrays = {"query": query, "key": key, "value": value}
    for name, array in arrays.items():
        if len(array.shape) < 2:
            raise ValueError(f"{name}: its shape is {tuple(array.shape)} but must be (..., tokens, size)")
    if key.shape[-1] != query.shape[-1]:
        raise ValueError(f"key: its head size is {key.shape[-1]}, but the query's is {query.shape[-1]}")
    if value.shape[-2] != key.shape[-2]:
        raise ValueError(f"value: it has {value.shape[-2]} tokens, but the key has {key.shape[-2]}")

    rank = max([len(array.shape) for array in arrays.values()])
    q, k, v = [_padded(array.shape, max(rank, 4)) for array in arrays.values()]
    batch = _joint("value", _joint("key", q[:-3], k[:-3]), v[:-3])
    (kv_heads,) = _joint("value", k[-3:-2], v[-3:-2])
    heads = kv_heads if q[-3] == 1 and not enable_gqa else q[-3]
    if kv_heads != 1 and kv_heads != heads and not enable_gqa:
        raise ValueError(f"key: it has {kv_heads} heads and the query {heads}, which needs enable_gqa=True")

    def spread(array: Any, tail: Shape) -> Any:
        return broadcast(array, (*batch, *tail))

    if mask is not None:
        scores = (*batch, heads, q[-2], k[-2])
        shape = _padded(shape_of("attn_mask", mask), len(scores))
        if len(shape) > len(scores) or _joint("attn_mask", scores, shape) != scores:
            raise ValueError(f"attn_mask: its shape {tuple(mask.shape)} does not broadcast to {scores}")
        mask = spread(mask, shape[-3:])
    result = (*batch, heads, q[-2], v[-1])[-rank:]
    return result, [
        spread(query, (heads, *q[-2:])),
        spread(key, (kv_heads, *k[-2:])),
        spread(value, (kv_heads, *v[-2:])),
        mask,
    ]


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _joint(name: str, known: Shape, shape: Shape) -> Shape:
    if any([a != b and a != 1 and b != 1 for a, b in zip(known, shape, strict=True)]):
        raise ValueError(f"{name}: its axes {shape} do not broadcast with {known}")
    return tuple([b if a == 1 else a for a, b in zip(known, shape, strict=True)])
