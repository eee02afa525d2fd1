"""The arithmetic and the files of the whole-model benchmark."""

import json
from xml.etree import ElementTree

import pytest
from host import Cell, Run
from results import save, summarize

PROMPT, GENERATION = Cell("prompt", 512), Cell("generation", 512)


def rounds_of(cell, *times):
    return [
        {"-fa on": Run({cell: on}, 80), "-fa off": Run({cell: off}, 100), "tilewise": Run({cell: ours}, 60)}
        for on, off, ours in times
    ]


def test_the_baseline_is_stocks_better_mode_and_ratios_stay_within_a_round():
    rounds = rounds_of(PROMPT, (4, 3, 2), (40, 30, 10), (8, 6, 5)) + rounds_of(GENERATION, (2, 3, 1))
    prompt, generation = summarize("model", None, rounds)
    assert (prompt.baseline, prompt.speedup, prompt.speedup_by_round) == ("-fa off", 1.5, [1.5, 3, 1.2])
    assert (generation.baseline, generation.speedup) == ("-fa on", 2)
    assert prompt.memory_ratio == pytest.approx(0.75)


def test_the_files_hold_each_model_and_the_geometric_means(tmp_path):
    rows = summarize("a", 3, rounds_of(PROMPT, (2, 4, 1)) + rounds_of(GENERATION, (1, 4, 2)))
    rows += summarize("<b>", None, rounds_of(PROMPT, (8, 9, 1)) + rounds_of(GENERATION, (2, 4, 1)))
    save(rows, {"threads": 2}, tmp_path)

    results = json.loads((tmp_path / "results.json").read_text())
    assert [mean["speedup"] for mean in results["geometric_means"]] == pytest.approx([4, 1])
    table = (tmp_path / "results.md").read_text()
    assert "| a (from 3 layers) | generation | 512 | 32.0 | 8.0 | 16.0 | 0.50 |" in table
    assert "| geometric mean | prompt | 512 | | | | 4.00 |" in table
    chart = " ".join(text.text for text in ElementTree.parse(tmp_path / "results.svg").iterfind(".//{*}text"))
    assert "a 2.00 0.50 <b> 8.00 2.00 geometric mean 4.00 1.00" in chart
