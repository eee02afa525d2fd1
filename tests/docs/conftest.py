import os

import pytest
from manual import CHECKOUT


@pytest.fixture
def as_a_reader(build, lavapipe, tmp_path, monkeypatch):
    """Works in a checkout that is built, with a model.gguf, and with the command and the hosts on PATH."""
    for name in (
        "bench",
        "examples",
        "include",
        "Makefile",
        "requirements-dev.txt",
        "requirements-pytorch.txt",
    ):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    (tmp_path / "build").symlink_to(build)
    (tmp_path / "model.gguf").symlink_to(os.environ["TILEWISE_TEST_MODEL"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "PATH", f"{build}/bin:{os.environ['PATH']}:{build}/hosts/9222/bin:{build}/hosts/ollama/bin"
    )
    monkeypatch.setenv("VK_DRIVER_FILES", str(lavapipe["VK_DRIVER_FILES"]))
