"""The built libraries, as a program outside the tree meets them."""

import json


def test_the_variables_reach_a_c_program(execute, build, tmp_path):
    example = build / "bin/example_attention"
    done = execute(example, TILEWISE_STATS=tmp_path / "stats.json", TILEWISE_LOG=" DEBUG ")
    assert "attention on cpu" in done.stderr
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["ops"] == {"cpu": {"attention": 1}}
    assert stats["blocks"] == {"hidden": 0, "clear": 0, "mixed": 1}
    assert "TILEWISE_DEVICES" in execute(example, TILEWISE_DEVICES="gpu").stderr


def test_c_programs_under_one_run_add_up_their_counts(tilewise, build, tmp_path):
    twice = ["sh", "-c", '"$0" && "$0"', build / "bin/example_attention"]
    tilewise("run", *twice, TILEWISE_STATS=tmp_path / "stats.json")
    assert json.loads((tmp_path / "stats.json").read_text())["ops"] == {"cpu": {"attention": 2}}
