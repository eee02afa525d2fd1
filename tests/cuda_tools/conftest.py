import pytest


@pytest.fixture(scope="session")
def emulator(build):
    """The variables that put the emulator in the driver's place."""
    assert (build / "mocks/cuda/libcuda.so.1").exists(), "these tests need a build with CUDA and its tests"
    return {"LD_LIBRARY_PATH": build / "mocks/cuda", "TILEWISE_EMULATED_GPU": "h100"}
