"""The built libraries, as a program outside the tree meets them."""

import json
import re
from pathlib import Path


def exported(execute, library):
    return {line.split()[-1] for line in execute("nm", "-D", "--defined-only", library).stdout.splitlines()}


def test_only_the_public_functions_are_exported(execute, build):
    header = (Path(__file__).parents[2] / "include/tilewise/tilewise.h").read_text()
    declared = set(re.findall(r"^TILEWISE_API .*?(\w+)\(", header, re.MULTILINE))
    assert exported(execute, build / "lib/libtilewise.so") == declared
    entry_points = {"ggml_backend_init", "ggml_backend_score", "ggml_backend_tilewise_set_batch_hint"}
    assert exported(execute, build / "lib/libggml-tilewise.so") == entry_points
    assert exported(execute, build / "lib/libggml-tilewise-ollama.so") == entry_points


def test_the_variables_reach_a_c_program(execute, build, tmp_path):
    example = build / "bin/example_attention"
    done = execute(example, TILEWISE_STATS=tmp_path / "stats.json", TILEWISE_LOG=" DEBUG ")
    assert "attention on cpu" in done.stderr
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["ops"] == {"cpu": {"attention": 1}}
    assert stats["blocks"] == {"hidden": 0, "clear": 0, "mixed": 1}
    assert "TILEWISE_DEVICES" in execute(example, TILEWISE_DEVICES="gpu").stderr
