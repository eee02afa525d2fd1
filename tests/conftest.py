import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("TILEWISE_TEST_BUILD", Path(__file__).parent.parent / "build"))


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in [
        "TILEWISE_DEVICES",
        "TILEWISE_OPS",
        "TILEWISE_LOG",
        "TILEWISE_STATS",
        "TILEWISE_OFFLOAD_MIN_BATCH",
        "LLAMA_ARG_FLASH_ATTN",
    ]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def execute():
    """Runs a command to its end. Other keywords are added to its environment."""

    def run(*command, timeout=600, **variables):
        return subprocess.run(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )

    return run


@pytest.fixture(scope="session")
def must(execute):
    """Runs a command that must succeed, and returns its output."""

    def run(*command, **variables):
        done = execute(*command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def lavapipe():
    """The variables that leave Debian's software driver as the only one."""
    return {"VK_DRIVER_FILES": next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))}


@pytest.fixture(scope="session")
def mock_loader(build, lavapipe):
    """The variables that put tests/backends/vulkan/mock_loader.c before it."""
    real = next(Path("/usr/lib").glob("*/libvulkan.so.1"))
    return lavapipe | {"LD_LIBRARY_PATH": build / "mocks/vulkan", "MOCK_VULKAN_REAL": real}


@pytest.fixture(scope="session")
def tilewise(build, execute):
    return lambda *words, **variables: execute(build / "bin/tilewise", *words, **variables)


@pytest.fixture
def moved_to(build, tmp_path):
    """Copies the command and its libraries into a folder of this name, and returns the command."""

    def move(name):
        for file in ["bin/tilewise", "lib/libggml-tilewise.so", "lib/libtilewise-preload.so"]:
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(build / file, tmp_path / name / file)
        return tmp_path / name / "bin/tilewise"

    return move
