"""The flash_attn functions on tensors, and living in PyTorch's process."""

import sys

import pytest
import torch
from float64 import assert_matches, attention
from torch.nn.attention.bias import causal_upper_left

import tilewise


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_a_cache_is_written_in_place_and_tensors_come_back(dtype):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 2, 16).to(dtype)
    cache = torch.randn(1, 9, 2, 2, 16).to(dtype)
    k_cache, v_cache = cache.unbind(2)
    out, lse, *_ = tilewise.flash_attn_with_kvcache(
        q,
        k_cache,
        v_cache,
        k,
        v,
        cache_seqlens=torch.tensor([5]),
        window_size=torch.tensor([3, 0]),
        return_softmax_lse=True,
    )
    assert out.dtype == (torch.bfloat16 if dtype.itemsize == 1 else dtype)
    assert torch.equal(cache[:, 5:7, 1].float(), v.float())
    expected = attention(q[0].float(), k_cache[0, :7].float(), v_cache[0, :7].float(), window_size=(3, 0))
    assert_matches((out[0].float(), lse[0]), expected, 1e-2)


def test_a_backward_pass_is_an_error_rather_than_a_missing_gradient():
    q = torch.ones(1, 2, 1, 8, requires_grad=True)
    out = tilewise.flash_attn_func(q, q, q).mul_(2)
    with pytest.raises(NotImplementedError, match="no gradient"):
        (out + q).sum().backward()


def test_a_backward_pass_is_an_error_for_a_rotated_query_too():
    q, new, table = torch.ones(1, 1, 1, 8, requires_grad=True), torch.ones(1, 1, 1, 8), torch.ones(4, 4)
    out = tilewise.flash_attn_with_kvcache(
        q, *torch.zeros(2, 1, 4, 1, 8), new, new, rotary_cos=table, rotary_sin=table, cache_seqlens=0
    )
    with pytest.raises(NotImplementedError, match="no gradient"):
        (out + q).sum().backward()


def test_parameters_are_read_but_not_subclasses_without_values():
    q = torch.ones(1, 2, 2, 8)
    assert torch.equal(tilewise.flash_attn_func(q, q, torch.nn.Parameter(q)), q)
    with pytest.raises(TypeError, match=r"^mask: .*subclass"):
        tilewise.flash_attn_func(q, q, q, mask=causal_upper_left(2, 2))


@pytest.mark.parametrize("modules", ["tilewise, torch", "torch, tilewise"])
def test_there_is_one_openmp_runtime(execute, modules):
    program = f"""import {modules}
q = torch.ones(1, 256, 8, 64)
(tilewise.flash_attn_func(q, q, q) @ q.mT).sum()
print(open("/proc/self/maps").read())"""
    mapped = {line.split()[-1] for line in execute(sys.executable, "-c", program).stdout.splitlines() if line}
    assert (
        len([path for path in mapped if any(f"/lib{name}" in path for name in ("gomp", "omp", "iomp"))]) == 1
    )
