"""flash_attn_with_kvcache and get_scheduler_metadata, on NumPy arrays."""

import ml_dtypes
import numpy as np
import pytest
from float64 import assert_matches, attention, indices, noise, rotate

from tilewise import flash_attn_with_kvcache, get_scheduler_metadata

SLOTS = 48
COS, SIN = np.cos(noise(7, 64, 8)), np.sin(noise(7, 64, 8))


@pytest.mark.parametrize("page_size", [None, 1, 12])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("rotary", [None, "interleaved", "halves"])
def test_appends_and_attends(page_size, packed, causal, rotary):
    cached, padding, rows, starts = indices(30, 0, 9), indices(5, 0, 9), indices(3, 0, 2), indices(1, 50, 7)
    counts = [2, 0, 5] if packed else [3, 3, 3]
    offsets = indices(0, *np.cumsum(counts))
    q, (k, v) = noise(1, offsets[-1], 4, 32), noise(2, 2, offsets[-1], 2, 32)
    expected = np.full((2, 4, SLOTS, 2, 32), np.nan, np.float32)
    expected[:, 3, 5:30] = noise(3, 2, 25, 2, 32)

    table = None
    cache = expected.copy()
    if page_size:
        table = np.random.default_rng(4).permutation(4 * SLOTS // page_size).reshape(4, -1)
        cache = cache.reshape(2, -1, page_size, 2, 32)[:, np.argsort(table.ravel())]
    options = {"cu_seqlens_q": offsets, "cu_seqlens_k_new": offsets} if packed else {}
    if rotary:
        options |= {
            "rotary_cos": COS,
            "rotary_sin": SIN,
            "rotary_seqlens": starts,
            "rotary_interleaved": rotary == "interleaved",
        }
    q_in, k_in, v_in = (array if packed else array.reshape(3, 3, -1, 32) for array in (q, k, v))
    out, lse, _, _ = flash_attn_with_kvcache(
        q_in,
        *cache,
        k_in,
        v_in,
        cache_seqlens=cached,
        cache_leftpad=padding,
        cache_batch_idx=rows,
        page_table=table,
        causal=causal,
        return_softmax_lse=True,
        **options,
    )

    for b, count in enumerate(counts):
        new, end = slice(offsets[b], offsets[b + 1]), cached[b] + count
        queries, keys = q[new], k[new]
        if rotary:
            keys = rotate(keys, COS, SIN, starts[b] + np.arange(count), rotary == "interleaved")
            queries = rotate(
                queries, COS, SIN, starts[b] + causal * np.arange(count), rotary == "interleaved"
            )
        expected[:, rows[b], cached[b] : end] = keys, v[new]
        found = (out[new], lse[:, new]) if packed else (out[b], lse[b])
        assert_matches(found, attention(queries, *expected[:, rows[b], padding[b] : end], causal=causal))
    stored = cache[:, table].reshape(expected.shape) if page_size else cache
    np.testing.assert_allclose(stored, expected, atol=1e-6)
    assert cached.tolist() == [30, 0, 9]


def test_an_fp8_cache_is_scaled_on_write():
    q, k, v = noise(1, 3, 1, 1, 1, 32)
    cache = np.zeros((2, 1, 4, 1, 32), ml_dtypes.float8_e4m3fn)
    descale = np.full((1, 1), 64, np.float32)
    out = flash_attn_with_kvcache(
        q, *cache, k, 1000 * v, cache_seqlens=0, k_descale=descale, v_descale=descale
    )
    assert np.array_equal(cache[1, :, :1], (1000 * v / 64).astype(cache.dtype))
    np.testing.assert_allclose(out, 1000 * v, rtol=0.07)


def metadata(*lengths):
    return get_scheduler_metadata(len(lengths), 1, 8, 1, 1, 1, indices(*lengths))


def test_stale_metadata_gives_the_right_result():
    ramp = np.broadcast_to(np.arange(1000, dtype=np.float32)[:, None, None], (4, 1000, 1, 1))
    q = np.zeros((4, 1, 1, 1), np.float32)
    out = flash_attn_with_kvcache(
        q, ramp, ramp, cache_seqlens=indices(1000, 3, 0, 0), scheduler_metadata=metadata(8, 8, 8, 8)
    )
    assert out.ravel().tolist() == pytest.approx([499.5, 1, 0, 0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("page_table", indices([0, 1], [2, 4])),
        ("page_table", indices([-1, 1], [2, 3])),
        ("page_table", indices(0, 1)),
        ("page_table", noise(1, 2, 2)),
        ("cache_seqlens", indices(3, 8)),
        ("cache_seqlens", indices(-1, 4)),
        ("cache_seqlens", indices(3)),
        ("cache_seqlens", noise(1, 2)),
        ("cache_seqlens", None),
        ("cache_batch_idx", indices(0, 2)),
        ("cache_leftpad", indices(4, 0)),
        ("q", noise(1, 2, 1, 8)),
        ("k", noise(1, 2, 1, 1, 9)),
        ("k", noise(1, 3, 1, 1, 16)),
        ("v", noise(1, 2, 2, 1, 16)),
        ("v", None),
        ("v", noise(1, 2, 1, 1, 16, dtype=np.float64)),
        ("v_cache", noise(1, 4, 5, 1, 16)),
        ("v_cache", np.broadcast_to(noise(1, 4, 4, 1, 16), (4, 4, 1, 16))),
        ("rotary_cos", COS[:4]),
        ("rotary_sin", None),
        ("rotary_seqlens", indices(1)),
        ("rotary_seqlens", indices(-1, 2)),
        ("causal", 0.125),
        ("softcap", -1.0),
        ("sinks", noise(1, 5)),
        ("scheduler_metadata", metadata(3)),
        ("scheduler_metadata", indices()),
    ],
)
def test_an_error_names_the_argument_and_leaves_the_cache_untouched(name, value):
    cache, (q, k, v) = noise(1, 2, 4, 4, 1, 16), noise(2, 3, 2, 1, 1, 16)
    before = cache.copy()
    call = {"q": q, "k_cache": cache[0], "v_cache": cache[1], "k": k, "v": v, "cache_seqlens": indices(3, 4)}
    call |= {"page_table": indices([0, 1], [2, 3]), "rotary_cos": COS, "rotary_sin": SIN, name: value}
    if name == "rotary_cos":
        call["rotary_sin"] = value
    with pytest.raises((TypeError, ValueError), match=f"^{name}: "):
        flash_attn_with_kvcache(**call)
    assert np.array_equal(cache, before)


def test_offsets_of_new_keys_must_not_go_down():
    cache, new = np.zeros((2, 8, 1, 4), np.float32), np.ones((3, 1, 4), np.float32)
    with pytest.raises(ValueError, match=r"^cu_seqlens_k_new: "):
        flash_attn_with_kvcache(
            cache[:, :1].copy(),
            cache,
            cache.copy(),
            new,
            new,
            cache_seqlens=2,
            cu_seqlens_k_new=indices(0, 3, 2),
        )
    assert not cache.any()


@pytest.mark.parametrize(
    ("rest", "theirs"),
    [
        ((COS, SIN, 3), "rotary_cos"),
        ((None, None, 3), "cache_seqlens"),
        ((None, None, indices(3)), "cache_seqlens"),
        ((*[None] * 6, 0.3), "softmax_scale"),
        ((*[None] * 7, False), "causal"),
    ],
)
def test_flash_attention_2_s_order_is_refused(rest, theirs):
    cache, new = np.zeros((2, 1, 8, 1, 16), np.float32), noise(1, 1, 1, 1, 16)
    with pytest.raises(TypeError, match=f"FlashAttention-2's positional {theirs}"):
        flash_attn_with_kvcache(new, *cache, new, new, *rest)
    assert not cache.any()


def test_caches_that_overlap_are_refused():
    cache, new = np.zeros((1, 8, 1, 16), np.float32), noise(1, 1, 1, 1, 16)
    with pytest.raises(ValueError, match=r"^[kv]_cache: "):
        flash_attn_with_kvcache(new, cache, cache, new, new, cache_seqlens=0)
    assert not cache.any()
