"""Attention in float64, written from FlashAttention's contract and sharing no code with the package."""

import numpy as np


def noise(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def indices(*values):
    return np.array(values, np.int32)


def attention(
    q,
    k,
    v,
    *,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    attention_chunk=0,
    softcap=0.0,
    qv=None,
    sinks=None,
    mask=None,
    alibi_slopes=None,
):
    """One sequence, as (tokens, heads, size). Returns the output and the log-sum-exp, (heads, tokens)."""
    q, k, v = (np.asarray(array).astype(np.float64) for array in (q, k, v))
    k, v = (np.repeat(array, q.shape[1] // k.shape[1], 1) for array in (k, v))
    scores = np.einsum("ihd,jhd->hij", q, k)
    if qv is not None:
        scores += np.einsum("ihd,jhd->hij", qv.astype(np.float64), v)
    size = q.shape[2] + (0 if qv is None else v.shape[2])
    scores *= size**-0.5 if softmax_scale is None else softmax_scale
    if softcap:
        scores = softcap * np.tanh(scores / softcap)

    position, key = np.arange(len(q))[:, None] + len(k) - len(q), np.arange(len(k))
    left, right = window_size[0], 0 if causal else window_size[1]
    seen = ((left < 0) | (key >= position - left)) & ((right < 0) | (key <= position + right))
    if attention_chunk:
        seen &= key // attention_chunk == position // attention_chunk
    if alibi_slopes is not None:
        scores -= alibi_slopes[:, None, None] * abs(position - key)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    scores = np.where(seen, scores, -np.inf)
    lse = np.logaddexp.reduce(scores, 2, initial=-np.inf)
    if sinks is not None:
        lse = np.logaddexp(lse, sinks[:, None].astype(np.float64))
    weights = np.exp(scores - np.where(np.isinf(lse), 0, lse)[:, :, None])
    return np.einsum("hij,jhd->ihd", weights, v), lse


def assert_matches(found, expected, tolerance=2e-5):
    """Both are (output, log-sum-exp)."""
    np.testing.assert_allclose(
        np.asarray(found[0]).astype(np.float64), expected[0], atol=tolerance, rtol=tolerance
    )
    np.testing.assert_allclose(found[1], expected[1], atol=2e-5, rtol=2e-5)


def rotate(tokens, cos, sin, positions, interleaved):
    pairs = cos.shape[1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(0, pairs), slice(pairs, 2 * pairs))
    )
    turned = (tokens[..., first] + 1j * tokens[..., second]) * (cos + 1j * sin)[positions][:, None]
    rotated = tokens.copy()
    rotated[..., first], rotated[..., second] = turned.real, turned.imag
    return rotated
