"""The cases, and their tensors on the GPU, which problem.cpp holds and checks."""

import ctypes
from ctypes import byref, c_char_p, c_double, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path

from driver import DeviceError, Gpu

HEAD_SIZE = 128
VALUE_BYTES = 2


@dataclass(frozen=True)
class Case:
    name: str
    heads: int
    kv_heads: int
    queries: int
    keys: int
    page_size: int = 0
    mask: str = "none"  # as `tilewise bench --mask`
    causal: bool = False

    @property
    def cache_bytes(self) -> int:
        return 2 * self.keys * self.kv_heads * HEAD_SIZE * VALUE_BYTES


def decode_cases(small: bool) -> list[Case]:
    models = [("qwen32b-tp2", 20, 4), ("qwen32b-tp1", 40, 8), ("llama8b-tp1", 32, 8)]
    return [
        Case(f"{name} ({heads}/{kv_heads})", heads, kv_heads, 1, keys, page_size)
        for page_size in (16, 1)
        for name, heads, kv_heads in ([("small", 10, 2)] if small else models)
        for keys in ([320] if small else [1024, 2048, 4096, 8192, 16384])
    ]


def prefill_cases(small: bool) -> list[Case]:
    shape = (2, 1, 96, 96) if small else (32, 8, 4096, 4096)
    return [
        Case("causal rule", *shape, causal=True),
        Case("causal mask", *shape, mask="causal"),
        Case("8 blocks on the diagonal", *shape, mask="slots:8"),
        Case("random blocks and biases", *shape, mask="blocks"),
    ]


class Shape(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("heads", "kv_heads", "head_size", "queries", "keys", "page_size")),
        ("causal", c_int64),
        ("mask", c_char_p),
    )


class Switches(ctypes.Structure):
    _fields_ = (("block_mask", c_int64), ("decode_kernel", c_int64), ("wgmma", c_int64))


class Addresses(ctypes.Structure):
    _fields_ = tuple((name, c_void_p) for name in ("q", "k", "v", "out", "mask", "lengths", "page_table"))


class Verdict(ctypes.Structure):
    _fields_ = (("error", c_double), ("correct", c_int64))


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.functions, f"gpu_bench_{name}")
        function.restype = c_char_p
        if (failure := function(*arguments)) is not None:
            raise DeviceError(failure.decode())

    def evict(self, count: int) -> None:
        """Reads that many bytes on the device."""
        self.call("evict", c_int64(count))


class Problem:
    """Dense f16 tensors with axes (batch or page, token, head, value), and int32 indices."""

    def __init__(self, gpu: Gpu, library: Library, case: Case) -> None:
        self.gpu, self.library, self.case = gpu, library, case
        self.handle, self.addresses = c_void_p(), Addresses()
        sizes = (case.heads, case.kv_heads, HEAD_SIZE, case.queries, case.keys, case.page_size)
        shape = Shape(*sizes, case.causal, case.mask.encode())
        library.call("open", byref(shape), byref(self.handle), byref(self.addresses))

    def close(self) -> None:
        self.library.call("close", self.handle)

    def run(self, switches: Switches) -> None:
        self.library.call("run", self.handle, byref(switches))

    def poison_output(self) -> None:
        self.gpu.fill(self.addresses.out, 0xFF, self.case.queries * self.case.heads * HEAD_SIZE * VALUE_BYTES)

    def judge_output(self) -> Verdict:
        verdict = Verdict()
        self.library.call("judge", self.handle, byref(verdict))
        return verdict
