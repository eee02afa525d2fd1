"""The stats file and the threads, in processes that are killed, share a file, or may start no thread."""

import json
import subprocess
import sys
import time

import pytest

START = """
import os, sys, numpy as np, tilewise
q = np.ones((1, 256, 8, 64), "f")
def call():
    assert np.allclose(tilewise.flash_attn_func(q, q, q), 1)
"""


@pytest.fixture
def python(execute):
    def run(code, **variables):
        done = execute(sys.executable, "-c", START + code, **variables)
        assert done.returncode == 0, done.stderr
        return done

    return run


def attentions(file):
    return json.loads(file.read_text())["ops"]["cpu"]["attention"]


def test_stats_of_processes_that_end_together_add_up(python, tmp_path):
    code = """
call()
for child in range(16):
    if os.fork() == 0:
        call(), call()
        sys.exit()
for child in range(16):
    assert os.wait()[1] == 0
"""
    python(code, TILEWISE_STATS=tmp_path / "stats.json")
    assert attentions(tmp_path / "stats.json") == 33


def test_stats_of_an_earlier_release_are_added_to(python, tmp_path):
    earlier = {"version": 1, "ops": {"cpu": {"attention": 5, "matmul": 7}}, "bytes_copied": 9, "replays": 2}
    file = tmp_path / "stats.json"
    file.write_text(json.dumps(earlier | {"blocks": {"hidden": 4, "clear": 0, "mixed": 0}}))
    python("call()", TILEWISE_STATS=file)
    stats = json.loads(file.read_text())
    assert stats.pop("blocks")["hidden"] == 4
    assert stats == earlier | {"ops": {"cpu": {"attention": 6, "matmul": 7}}}


def test_stats_outlive_a_kill(monkeypatch, tmp_path):
    file = tmp_path / "stats.json"
    monkeypatch.setenv("TILEWISE_STATS", str(file))
    with subprocess.Popen([sys.executable, "-c", START + "call(); input()"], stdin=subprocess.PIPE) as server:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not (file.exists() and "attention" in file.read_text()):
            time.sleep(0.05)
        server.kill()
    assert attentions(file) == 1


@pytest.mark.parametrize("name", ["/dev/stderr", "log"])
def test_stats_are_appended_to_the_log_that_they_point_to(monkeypatch, tmp_path, name):
    log = tmp_path / "log"
    log.write_text("an earlier line\n")
    monkeypatch.setenv("TILEWISE_STATS", str(tmp_path / name))
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-c", START + "call()"], stderr=stream, check=True)
    first, rest = log.read_text().split("\n", 1)
    assert first == "an earlier line"
    assert json.loads(rest)["ops"] == {"cpu": {"attention": 1}}


def test_a_file_of_something_else_is_refused_and_kept(execute, tmp_path):
    file = tmp_path / "config.json"
    file.write_text('{"model": "mine"}')
    done = execute(sys.executable, "-c", START + "call()", TILEWISE_STATS=file)
    assert "holds something other than stats" in done.stderr
    assert file.read_text() == '{"model": "mine"}'


def test_threads_that_the_system_refuses_are_done_without(python):
    python("call(); call()", OMP_NUM_THREADS=4, OMP_STACKSIZE="1000000G", OPENBLAS_NUM_THREADS=1)
