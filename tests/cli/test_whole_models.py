"""The arithmetic and the files of the whole-model benchmark."""

import json

import pytest
from host import Cell, Run
from results import extrapolate, save, summarize

CELLS = [Cell("prompt", 512), Cell("generation", 512)]


def run(seconds, memory=100):
    return Run(dict.fromkeys(CELLS, seconds), memory)


def test_two_cuts_give_the_cost_of_a_layer():
    assert extrapolate(run(1, 10), run(7, 40), (1, 4), 10) == run(19, 40)


def test_the_baseline_is_stocks_better_mode_and_ratios_stay_within_a_round(tmp_path):
    times = [(4, 3, 2), (40, 30, 10), (8, 6, 5)]
    rounds = [
        {"-fa on": run(on, 80), "-fa off": run(off), "tilewise": run(ours, 60)} for on, off, ours in times
    ]
    save([summarize("model", [1, 4], rounds, cell) for cell in CELLS], {"threads": 2}, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    row = results["rows"][0]
    assert (results["version"], row["baseline"], row["speedup"]) == (1, "-fa off", 1.5)
    assert row["memory_ratio"] == pytest.approx(0.75)
    assert (
        "| model (from 1 and 4 layers) | generation | 512 | 4.0 | 5.3 | 6.4 | 1.50 |"
        in (tmp_path / "results.md").read_text()
    )
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
