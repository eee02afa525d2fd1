import json

import pytest


@pytest.fixture(scope="session")
def programs(build):
    return build / "hosts/9222/bin"


@pytest.fixture
def stats(tmp_path, monkeypatch):
    """Reads what the last program with the plugin counted."""
    monkeypatch.setenv("TILEWISE_STATS", str(tmp_path / "stats.json"))
    return lambda: json.loads((tmp_path / "stats.json").read_text())
