"""The flags, variables, exit statuses and JSON that a release's manual gives outside its code blocks."""

import json
import os
import sys
from pathlib import Path

import pytest
from manual import CHECKOUT, RELEASES

LINES = dict.fromkeys(
    line
    for release in RELEASES
    for line in (release / "commands.txt").read_text().splitlines()
    if line and not line.startswith("#")
)


@pytest.mark.parametrize("line", list(LINES))
def test_a_command_keeps_its_exit_status(execute, build, line):
    status, command = line.split(" ", 1)
    done = execute(
        *["sh", "-c", command],
        PATH=f"{build}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        LD_LIBRARY_PATH=build / "mocks/cuda",
        BUILD=build,
        CHECKOUT=CHECKOUT,
    )
    assert done.returncode == int(status), done.stdout + done.stderr


def assert_has(found, promised):
    """Objects may gain keys. A float or an empty string stands for any value of its type."""
    assert type(found) is type(promised)
    if isinstance(promised, dict):
        for key, value in promised.items():
            assert_has(found[key], value)
    elif isinstance(promised, list):
        for pair in zip(found, promised, strict=True):
            assert_has(*pair)
    elif not isinstance(promised, float) and promised != "":
        assert found == promised


def test_bench_keeps_its_json(tilewise, release):
    for arguments, promised in json.loads((release / "bench.json").read_text()).items():
        assert_has(json.loads(tilewise("bench", *arguments.split()).stdout), promised)
