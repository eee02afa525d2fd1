"""scaled_dot_product_attention, held to PyTorch's own in float64."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

from tilewise import scaled_dot_product_attention


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_as_pytorch(function, *tensors, **options):
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    expected = functional.scaled_dot_product_attention(*wide, **options).to(tensors[0].dtype)
    found = function(*tensors, **options)
    torch.testing.assert_close(found, expected)
    assert found.is_contiguous()


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("q", "k", "v", "options"),
    [
        ((2, 4, 50, 32), (2, 4, 70, 32), (2, 4, 70, 16), {}),
        ((2, 4, 70, 32), (2, 4, 5, 32), (2, 4, 5, 32), {"scale": 0.01}),
        ((2, 6, 1, 32), (2, 2, 70, 32), (2, 2, 70, 32), {"enable_gqa": True, "scale": 0.4}),
        ((3, 2, 6, 5, 8), (3, 1, 2, 9, 8), (1, 2, 2, 9, 8), {"enable_gqa": True}),
        ((3, 5, 6, 1, 8), (3, 1, 2, 9, 8), (1, 1, 2, 9, 4), {"enable_gqa": True}),
        ((2, 4, 5, 8), (1, 1, 9, 8), (4, 9, 8), {}),
        ((2, 1, 5, 8), (2, 3, 9, 8), (2, 3, 9, 8), {}),
        ((3, 5, 8), (3, 9, 8), (3, 9, 4), {}),
        ((5, 8), (9, 8), (9, 4), {}),
        ((2, 4, 0, 8), (2, 4, 9, 8), (2, 4, 9, 8), {}),
        ((2, 4, 5, 8), (2, 4, 0, 8), (2, 4, 0, 8), {}),
    ],
)
def test_shapes(q, k, v, options, is_causal):
    assert_as_pytorch(
        scaled_dot_product_attention, randn(*q), randn(*k), randn(*v).cos(), is_causal=is_causal, **options
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("leading", [(2, 4), (3, 2, 4)])
@pytest.mark.parametrize("mask", [randn(5, 9) > 1, randn(2, 1, 1, 9) > 0, randn(1, 4, 5, 9)])
def test_masks_and_types(dtype, leading, mask):
    tensors = [randn(*leading, tokens, size).to(dtype) for tokens, size in [(5, 8), (9, 8), (9, 4)]]
    assert_as_pytorch(scaled_dot_product_attention, *tensors, mask)


@pytest.mark.parametrize("make_bias", [causal_upper_left, causal_lower_right])
def test_causal_bias_objects(make_bias):
    call = randn(1, 2, 5, 8), randn(1, 2, 7, 8), randn(1, 2, 7, 4), make_bias(5, 7)
    expected = functional.scaled_dot_product_attention(*call)
    torch.testing.assert_close(scaled_dot_product_attention(*call), expected)


def test_autocast_sets_the_results_type():
    q = randn(1, 2, 5, 8)
    with torch.autocast("cpu"):
        assert scaled_dot_product_attention(q, q, q).dtype == torch.bfloat16


def test_a_traced_graph_computes_anew():
    q, k, v = randn(1, 2, 5, 8), randn(1, 2, 7, 8), randn(1, 2, 7, 4)
    graph = make_fx(lambda q, k, v: scaled_dot_product_attention(q, k, v))(q, k, v)
    assert_as_pytorch(graph, -q, k, v.cos())


def test_numpy_arrays_work_too():
    q, k = randn(2, 5, 8), randn(9, 8)
    found = scaled_dot_product_attention(q.numpy(), k.numpy(), k.numpy(), is_causal=True)
    assert (found == scaled_dot_product_attention(q, k, k, is_causal=True).numpy()).all()


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_into_one_graph(dynamic):
    torch.compiler.reset()
    compiled = torch.compile(scaled_dot_product_attention, fullgraph=True, dynamic=dynamic)
    for keys in (9, 30):
        assert_as_pytorch(
            compiled,
            randn(2, 4, 5, 8),
            randn(2, 2, keys, 8),
            randn(2, 2, keys, 4),
            is_causal=True,
            enable_gqa=True,
            scale=0.3,
        )
    assert_as_pytorch(compiled, randn(3, 5, 8), randn(9, 8), randn(9, 4), randn(5, 9) > 0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_is_an_error(compiled):
    attend = scaled_dot_product_attention
    attend = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    q, v = randn(1, 2, 5, 8), randn(1, 2, 5, 8).requires_grad_()
    out = attend(q, q, v)
    with pytest.raises(NotImplementedError, match="no gradient"):
        (out + v).sum().backward()
    with torch.no_grad():
        assert not attend(q, q, v).requires_grad


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dropout_p", 0.1),
        ("is_causal", 0.125),
        ("attn_mask", causal_upper_left(5, 8)),
        ("query", randn(2, 4, 5, 8).double()),
        ("query", randn(8)),
        ("key", randn(2, 4, 9, 7)),
        ("key", randn(3, 4, 9, 8)),
        ("key", randn(2, 4, 9, 8).to("meta")),
        ("key", randn(2, 4, 9, 8).to_sparse()),
        ("query", torch.nested.nested_tensor([randn(5, 4, 8)] * 2, layout=torch.jagged)),
        ("value", randn(2, 4, 8, 8)),
        ("value", (1j * randn(2, 4, 9, 8)).conj().imag),
        ("attn_mask", randn(5, 8)),
        ("attn_mask", randn(5, 9).long()),
    ],
)
def test_an_error_names_the_argument(name, value):
    call = {"query": randn(2, 4, 5, 8), "key": randn(2, 4, 9, 8), "value": randn(2, 4, 9, 8), name: value}
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=f"^{name}: "):
        scaled_dot_product_attention(**call)


def test_groups_must_be_asked_for():
    with pytest.raises(ValueError, match="enable_gqa"):
        scaled_dot_product_attention(randn(1, 4, 5, 8), randn(1, 2, 9, 8), randn(1, 2, 9, 8))


def test_a_mask_does_not_go_with_is_causal():
    q = randn(1, 1, 5, 8)
    with pytest.raises(ValueError, match=r"^attn_mask: "):
        scaled_dot_product_attention(q, q, q, randn(5, 5), is_causal=True)


def test_a_tangent_is_an_error():
    q = randn(1, 1, 5, 8)
    with forward_ad.dual_level(), pytest.raises(TypeError, match=r"^value: .*no gradient"):
        scaled_dot_product_attention(q, q, forward_ad.make_dual(q, q))


@pytest.mark.parametrize("make_bias", [causal_upper_left, causal_lower_right])
def test_a_causal_bias_is_never_spelled_out(largest_tensor, make_bias):
    q, k = randn(1, 1, 1000, 8), randn(1, 1, 1100, 8)
    bias = make_bias(1000, 1100)
    assert largest_tensor(lambda: scaled_dot_product_attention(q, k, k, bias)) <= k.nbytes


def test_five_axes_compile_and_are_not_copied(largest_tensor):
    q, k = randn(2, 5, 2, 3, 8), randn(2, 1, 2, 900, 8)
    assert largest_tensor(lambda: scaled_dot_product_attention(q, k, k)) <= k.nbytes
    compiled = torch.compile(scaled_dot_product_attention, fullgraph=True, backend="aot_eager")
    assert_as_pytorch(compiled, q, k, k.cos())


@pytest.mark.parametrize("scale", [0.0, 1e-42])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_scale_of_zero_survives_flushed_denormals(compiled, scale):
    torch.compiler.reset()
    attend = scaled_dot_product_attention
    attend = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    q, v = randn(1, 2, 8, 16), randn(1, 2, 8, 4)
    torch.set_flush_denormal(True)
    try:
        out = attend(q, q, v, scale=scale)
    finally:
        torch.set_flush_denormal(False)
    torch.testing.assert_close(out, v.mean(2, keepdim=True).expand_as(v))
