"""The `gpu` fixture: a real GPU if PyTorch has one, and otherwise the emulator."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

from .stand_ins import EmulatedGpu


class RealGpu(nullcontext):
    def put(self, tensor):
        return tensor.cuda()

    def get(self, tensor):
        """Waits for the current stream, and for no other."""
        return tensor.cpu()

    def write(self, target, values):
        target.copy_(values)

    @contextmanager
    def busy_stream(self):
        """A new current stream, whose work does not start at once."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            yield

    @contextmanager
    def launching_only(self):
        """This catches PyTorch's waits. A capture catches tilewise's, and work done on the CPU."""
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def capture(self, function):
        """Its result, and a function that replays it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = function()
        return result, graph.replay


@pytest.fixture
def gpu(build, monkeypatch):
    if torch.cuda.is_available():
        yield RealGpu()
        return
    driver = build / "mocks/cuda/libcuda.so.1"
    if not driver.exists():
        pytest.skip("needs a GPU, or a build with the CUDA emulator")
    with EmulatedGpu(driver, monkeypatch) as emulated:
        yield emulated
        emulated.free_all()
