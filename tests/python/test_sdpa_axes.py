"""scaled_dot_product_attention with more than four axes, on NumPy arrays."""

import tracemalloc

import numpy as np
import pytest
from float64 import attention, noise

from tilewise import scaled_dot_product_attention


@pytest.mark.parametrize(
    ("q", "k", "v", "mask"),
    [
        ((2, 5), (2, 1), (2, 1), (1, 1)),
        ((2, 5), (1, 1), (2, 1), (2, 5)),
        ((2, 5), (1, 5), (2, 1), (2, 5)),
        ((2, 5), (2, 5), (2, 5), (2, 1)),
        ((1, 5), (2, 1), (1, 1), (1, 5)),
        ((3, 1, 2, 2), (3, 1, 1, 2), (1, 1, 2, 1), (3, 1, 2, 1)),
    ],
)
@pytest.mark.parametrize("queries", [1, 3])
def test_what_is_broadcast_is_not_copied(q, k, v, mask, queries):
    q, k, v = noise(1, *q, 2, queries, 8), noise(2, *k, 2, 4000, 8), noise(3, *v, 2, 4000, 8)
    mask = noise(4, *mask, 2, queries, 4000)
    tracemalloc.start()
    out = scaled_dot_product_attention(q, k, v, mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000
    leading = out.shape[:-3]
    for index in np.ndindex(leading):
        *tokens, own = (np.broadcast_to(each, leading + each.shape[-3:])[index] for each in (q, k, v, mask))
        expected, _ = attention(*(each.swapaxes(0, 1) for each in tokens), mask=own)
        np.testing.assert_allclose(out[index], expected.swapaxes(0, 1), atol=2e-5)


def test_an_empty_leading_axis():
    k = noise(2, 1, 3, 2, 9, 8)
    assert scaled_dot_product_attention(noise(1, 0, 3, 2, 5, 8), k, k).shape == (0, 3, 2, 5, 8)
