"""Runs each line of the shell blocks in today's and each release's manual, shortened where it is slow."""

import os
import re
import subprocess

import pytest
from loopback import Server, free_address
from manual import promised

LINES = dict.fromkeys(
    line.split(" #")[0].strip() for text in promised("sh") for line in text.splitlines() if line
)
SERVES = {"run llama-server": "/health", "run ollama serve": "/api/version"}

# tests/wheel and `make` itself build in these ways.
BUILDS = ("pip install ", "cmake -S ")

SHORTENED = {
    r"^make\b": "make --dry-run",  # CI makes the tests' targets itself, and the others are benchmarks
    r"tilewise bench (masked-\S+)": r"tilewise explain \1",
    r"tilewise bench .*": r"\g<0> --seconds 0",
    r"llama-completion .*": r"\g<0> -n 2 --single-turn",
    r"llama-bench [^)]*": r"\g<0> -p 8 -n 1 -r 1",
    r"tilewise compare .*": r"\g<0> --prompt 8 --generate 1 --rounds 1",
    r"tilewise enable (.*)": r"\g<0> && tilewise disable \1",  # other tests need that host to be stock
    r"^\(set -a": r"tilewise env llama-server > tilewise.env && \g<0>",  # it needs the line before
    r"compare_ollama.py .*": r"\g<0> --help",
}


@pytest.mark.parametrize(
    "line",
    [line for line in LINES if not line.startswith(BUILDS) and not any(words in line for words in SERVES)],
)
def test_a_command_succeeds(as_a_reader, execute, line):
    for pattern, replacement in SHORTENED.items():
        line = re.sub(pattern, replacement, line)
    done = execute("sh", "-c", line)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "will not be used" not in done.stderr


@pytest.mark.parametrize(
    ("line", "path"), [(line, path) for line in LINES for words, path in SERVES.items() if words in line]
)
def test_a_server_starts(as_a_reader, tmp_path, line, path):
    server = Server(free_address(), tmp_path / "log")
    private = {
        "LLAMA_ARG_PORT": server.address.split(":")[1],
        "OLLAMA_HOST": server.address,
        "OLLAMA_NO_CLOUD": "1",
        "HOME": str(tmp_path),
    }
    with (
        server.log.open("w") as log,
        subprocess.Popen(
            ["sh", "-c", f"exec env {line}"], env=os.environ | private, stdout=log, stderr=log
        ) as process,
    ):
        try:
            server.wait_until_ready(path, process)
        finally:
            process.terminate()
    assert "will not be used" not in server.log.read_text()
