"""The arithmetic and the files of the whole-model benchmark."""

import json
from xml.etree import ElementTree

import pytest
from estimate import Cut, prompt_seconds, sampled_depths
from host import Cell, Run
from results import save, summarize

PROMPT, GENERATION = Cell("prompt", 512), Cell("generation", 512)


def rounds_of(cell, *times):
    return [
        {"-fa on": Run({cell: on}, 80), "-fa off": Run({cell: off}, 100), "tilewise": Run({cell: ours}, 60)}
        for on, off, ours in times
    ]


def layer_seconds(layers, period, window, depth):
    """A made-up model: a full layer ends each period, the first layer is slow and the last is quick."""
    seen = [depth if index % period == period - 1 else min(depth, window) for index in range(layers)]
    seconds = [1 + keys / 1000 for keys in seen]
    seconds[0] += 3
    seconds[-1] -= 0.9
    return seconds


@pytest.mark.parametrize(
    ("layers", "period", "window", "kept"),
    [(28, 1, 0, 3), (24, 2, 128, 4), (18, 6, 512, 12), (26, 6, 512, 8), (34, 6, 1024, 10)],
)
@pytest.mark.parametrize("longest", [512, 1024, 4096, 16384])
def test_a_few_steps_of_a_cut_give_whole_prompts(layers, period, window, kept, longest):
    def seconds(count, depth):
        # llama.cpp's window spans whole micro-batches by the time that it is full.
        return layer_seconds(count, period, -(-window // 512) * 512, depth)

    cut = Cut.of(layers, period)
    steps = {depth: seconds(cut.layers, depth) for depth in sampled_depths(longest, window)}
    samples = {depth: cut.with_all_layers(sum(its), sum(its[1 : period + 1])) for depth, its in steps.items()}
    assert cut.layers == kept
    assert len(samples) <= 4 and max(samples) == longest - 512
    for tokens in range(512, longest + 1, 512):
        whole = sum(sum(seconds(layers, depth)) for depth in range(0, tokens, 512))
        assert prompt_seconds(tokens, samples) == pytest.approx(whole)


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
