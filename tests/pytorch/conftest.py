import pytest
import torch
from torch.profiler import ProfilerActivity, profile


@pytest.fixture
def largest_tensor():
    """The most bytes that one of PyTorch's operations allocates while a function runs."""

    def measure(function):
        with torch.no_grad(), profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
            function()
        return max(event.cpu_memory_usage for event in recorded.events())

    return measure
