import json
import os

import pytest


@pytest.fixture(scope="session")
def programs(build):
    return build / "hosts/9222/bin"


@pytest.fixture(scope="session")
def quantized(execute, programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def model(kind):
        path = folder / f"{kind}.gguf"
        if not path.exists():
            assert (
                execute(programs / "llama-quantize", os.environ["TILEWISE_TEST_MODEL"], path, kind).returncode
                == 0
            )
        return ["-m", path]

    return model


@pytest.fixture
def stats(tmp_path, monkeypatch):
    """Reads what the last program with the plugin counted."""
    monkeypatch.setenv("TILEWISE_STATS", str(tmp_path / "stats.json"))
    return lambda: json.loads((tmp_path / "stats.json").read_text())


@pytest.fixture(scope="session")
def newest(build):
    """ggml 1.0, built as Ollama builds it: with loaded CPU variants, and without OpenMP."""
    return build / "hosts/variants/bin"


@pytest.fixture(scope="session")
def stock(execute):
    """Runs a command that must not meet the plugin, by any door."""

    def run(*command, **variables):
        done = execute(*command, TILEWISE_LOG="info", **variables)
        assert done.returncode == 0, done.stderr
        assert "tilewise: " not in done.stderr
        return done

    return run
