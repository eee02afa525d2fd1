"""The package as a process meets it."""

import json
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/paged_decode.py"


def test_the_example_runs_without_pytorch_and_is_counted(execute, tmp_path):
    program = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(EXAMPLE)!r})"
    done = execute(sys.executable, "-c", program, TILEWISE_STATS=tmp_path / "stats.json")
    assert done.stdout == "step 0: [0.0, 10.0]\nstep 1: [0.5, 10.5]\nstep 2: [1.0, 11.0]\n", done.stderr
    assert json.loads((tmp_path / "stats.json").read_text())["ops"] == {"cpu": {"attention": 3, "append": 3}}


def test_a_wrong_variable_is_named(execute):
    assert "ValueError: TILEWISE_DEVICES" in execute(sys.executable, EXAMPLE, TILEWISE_DEVICES="gpu").stderr
