"""FA3, FlashInfer and PyTorch's SDPA on a problem's own tensors. What a peer plans ahead is not timed."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from problem import HEAD_SIZE, Problem

# It returns a tensor that has the output's values in the output's order.
Call = Callable[[], Any]


class Tensors:
    def __init__(self, problem: Problem) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.case = case = problem.case
        at = problem.addresses
        pages = case.keys // case.page_size if case.page_size else 1
        rows = (1, case.queries, case.heads, HEAD_SIZE)
        cache = (pages, case.keys // pages, case.kv_heads, HEAD_SIZE)
        self.q, self.out = self.view(at.q, rows), self.view(at.out, rows)
        self.k, self.v = self.view(at.k, cache), self.view(at.v, cache)
        self.mask = self.view(at.mask, (case.queries, case.keys))
        self.lengths = self.view(at.lengths, (1,), "<i4")
        self.page_table = self.view(at.page_table, (1, pages), "<i4")

    def view(self, address: int | None, shape: tuple[int, ...], kind: str = "<f2") -> Any:
        if address is None:
            return None
        interface = {"shape": shape, "typestr": kind, "data": (address, False), "strides": None, "version": 2}
        return self.torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def fa3(module: Any, t: Tensors) -> Call | None:
    case = t.case
    if t.mask is not None:
        return None
    if not case.page_size:

        def prefill() -> Any:
            result = module.flash_attn_func(t.q, t.k, t.v, causal=case.causal)
            return result[0] if isinstance(result, tuple) else result  # early releases add the log-sum-exp

        return prefill
    sizes = (1, case.queries, case.keys, case.heads, case.kv_heads, HEAD_SIZE)
    plan = module.get_scheduler_metadata(*sizes, t.lengths, qkv_dtype=t.q.dtype, page_size=case.page_size)
    return lambda: module.flash_attn_with_kvcache(
        t.q, t.k, t.v, cache_seqlens=t.lengths, page_table=t.page_table, scheduler_metadata=plan
    )


def flashinfer(module: Any, t: Tensors) -> Call | None:
    case = t.case
    q = t.q[0]
    if not case.page_size:
        bits = None
        if t.mask is not None:
            seen = t.mask.isfinite()
            if t.mask[seen].any():  # it takes no biases
                return None
            bits = module.packbits(seen.flatten(), bitorder="little")
        k, v = t.k[0], t.v[0]
        return lambda: module.single_prefill_with_kv_cache(
            q, k, v, packed_custom_mask=bits, causal=case.causal
        )
    workspace = t.torch.zeros(128 << 20, dtype=t.torch.uint8, device=q.device)
    # Its other decode kernels do not take groups of five heads.
    wrapper = module.BatchDecodeWithPagedKVCacheWrapper(workspace, "NHD", use_tensor_cores=True)
    pages = t.page_table[0]
    table = (pages.new_tensor([0, len(pages)]), pages, pages.new_tensor([case.page_size]))
    wrapper.plan(*table, case.heads, case.kv_heads, HEAD_SIZE, case.page_size, q_data_type=q.dtype)
    return lambda: wrapper.run(q, (t.k, t.v))


def sdpa(module: Any, t: Tensors) -> Call:
    def heads_first(cache: Any) -> Any:
        if t.page_table is not None:
            cache = cache[t.page_table[0].long()].flatten(0, 1)[None]
        # Not all of its kernels that take a mask take groups of heads.
        if t.mask is not None:
            cache = cache.repeat_interleave(t.case.heads // t.case.kv_heads, dim=2)
        return cache.transpose(1, 2)

    q, k, v = t.q.transpose(1, 2), heads_first(t.k), heads_first(t.v)
    return lambda: module.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=t.mask, is_causal=t.case.causal, enable_gqa=t.mask is None
    ).transpose(1, 2)


# It gives None for a case that the peer has no way to express.
Prepare = Callable[[Any, Tensors], Call | None]

PEERS: dict[str, tuple[list[str], Prepare]] = {
    "FA3": (["flash_attn_3.flash_attn_interface", "flash_attn_interface"], fa3),
    "FlashInfer": (["flashinfer"], flashinfer),
    "SDPA": (["torch"], sdpa),
}


class Missing(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    name: str
    module: Any
    prepare: Prepare


def import_any(names: list[str]) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except Exception as error:  # a broken installation can raise anything
            if not (isinstance(error, ModuleNotFoundError) and error.name in (name, name.split(".")[0])):
                raise Missing(f"importing {name} failed ({error})") from None
    raise Missing(f"{names[-1]} is not installed")


def load_peer(name: str) -> Peer:
    modules, prepare = PEERS[name]
    module = import_any(modules)
    if not import_any(["torch"]).cuda.is_available():
        raise Missing("PyTorch sees no GPU")
    return Peer(name, module, prepare)
