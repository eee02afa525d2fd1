"""The flash_attn functions under torch.compile and tracers, held to their own eager results."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only

import tilewise
from tilewise import vllm


def indices(*entries):
    return torch.tensor(entries, dtype=torch.int32)


def dense(q, k, v, lengths):
    return tilewise.flash_attn_func(q, k, v[..., :8], 0.3, True, window_size=(4, 0), return_attn_probs=True)


def packed(q, k, v, lengths):
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    flat = [each.flatten(0, 1) for each in (q, k, v)]
    return tilewise.flash_attn_varlen_func(*flat, offsets // 2, offsets, 3, k.shape[1], softcap=2)


def cached(q, k, v, lengths):
    metadata = tilewise.get_scheduler_metadata(2, 3, 12, 4, 2, 16, lengths)
    return tilewise.flash_attn_with_kvcache(q, k, v, cache_seqlens=5, scheduler_metadata=metadata)


def appended(q, k, v, lengths):
    angles = torch.arange(96.0).view(12, 8)
    rotary = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "return_softmax_lse": True}
    new = q[:, :, :2], q[:, :, 2:]
    return *tilewise.flash_attn_with_kvcache(q, k, v, *new, cache_seqlens=lengths, **rotary), k + v


def combined(q, k, v, lengths):
    parts, lse = k[:, None], v[:, None, ..., 0]
    out = torch.zeros_like(k[:1])
    tilewise.flash_attn_combine(parts, lse, out)
    return *tilewise.flash_attn_combine(parts, lse, out_dtype=torch.half), out


def as_vllm(q, k, v, lengths):
    call = k, v, 3, torch.arange(3) * 3, 12
    options = {"seqused_k": lengths, "causal": True, "cp_world_size": 2, "cp_tot_seqused_k": 2 * lengths}
    options["scheduler_metadata"] = vllm.get_scheduler_metadata(2, 3, 12, 4, 2, 16, lengths)
    first, lse = vllm.flash_attn_varlen_func(q.flatten(0, 1), *call, return_softmax_lse=True, **options)
    return vllm.flash_attn_varlen_func(first, *call, out=q.view(6, 4, 16), **options), lse


def inputs(seed, slots=12):
    torch.manual_seed(seed)
    caches = [torch.randn(2, slots, 2, 16) for _ in range(2)]
    return torch.randn(2, 3, 4, 16), *caches, indices(2 + seed, 7 - seed)


def assert_as_eager(recorded, function, call):
    twin = tree_map_only(torch.Tensor, torch.clone, call)
    torch.testing.assert_close((recorded(*call), call), (function(*twin), twin))


RECORDERS = {
    "compile": lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    "dynamic": lambda function: torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=True),
    "make_fx": lambda function: make_fx(function)(*inputs(0)),
    "symbolic": lambda function: make_fx(function, tracing_mode="symbolic")(*inputs(0)),
    "pre_dispatch": lambda function: make_fx(function, pre_dispatch=True)(*inputs(0)),
}


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("function", [dense, packed, cached, appended, combined, as_vllm])
def test_one_graph_computes_anew_and_writes_in_place(function, recorder):
    torch.compiler.reset()
    recorded = RECORDERS[recorder](function)
    for seed in (1, 2):
        assert_as_eager(recorded, function, inputs(seed))


def test_inductor_appends_without_copying_the_cache(largest_tensor):
    def step(q, cache, lengths):
        return tilewise.flash_attn_with_kvcache(q, cache[0], cache[1], q, q, cache_seqlens=lengths)

    compiled = torch.compile(step, fullgraph=True)
    call = torch.randn(2, 1, 2, 16), torch.randn(2, 2, 500, 2, 16), indices(3, 499)
    with torch.no_grad():
        assert_as_eager(compiled, step, call)
    assert largest_tensor(lambda: compiled(*call)) < call[1].nbytes / 10


@pytest.mark.parametrize("appends", [False, True])
def test_a_gradient_is_an_error_only_if_it_is_asked_for(appends):
    def step(q, k, v, lengths):
        new = [q[:, :, :2]] * 2 if appends else []
        return tilewise.flash_attn_with_kvcache(q, k, v, *new, cache_seqlens=lengths)

    q, *rest = inputs(0)
    out = RECORDERS["compile"](step)(q.requires_grad_(), *rest)
    torch.testing.assert_close(out, step(q, *rest))
    with pytest.raises(NotImplementedError, match="no gradient"):
        (out + q).sum().backward()


def test_a_graph_names_a_wrong_length_and_leaves_the_cache_untouched():
    q, k, v, _ = inputs(0)
    before = k.clone()
    with pytest.raises(ValueError, match=r"^cache_seqlens: "):
        RECORDERS["make_fx"](appended)(q, k, v, indices(1, 11))
    assert torch.equal(k, before)


@pytest.mark.parametrize("keywords", [{"dropout_p": 0.0}, {"q": None}, {"causal": 0.5}])
def test_a_wrong_call_is_refused_while_tracing(keywords):
    with pytest.raises(TypeError, match=next(iter(keywords))):
        make_fx(lambda q: tilewise.flash_attn_func(q, q, q, **keywords))(torch.ones(1, 2, 1, 8))
