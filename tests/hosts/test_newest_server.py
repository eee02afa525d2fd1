"""A quantized model in ggml 1.0's server, which gives attention cell lists."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_server import serve
from small_model import CAPITALS, EVERYTHING, LAYERS, capital_of, perplexity, tallies


@pytest.mark.parametrize(
    ("flags", "has_cell_lists"),
    [
        (["-np", 4], False),
        ([], True),  # four slots in one cache
        (["-np", 4, "--kv-unified", "--flash-attn", "auto", "-ctk", "f8_e4m3", "-ctv", "q8_0"], True),
    ],
)
def test_four_requests_at_once(build, newest, quantized, stats, tmp_path, flags, has_cell_lists):
    command = [build / "bin/tilewise", "run", newest / "llama-server", *quantized("Q4_0"), "-c", 2048, *flags]
    with serve(command, tmp_path / "log", TILEWISE_LOG="debug") as server, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda country: capital_of(server, country), CAPITALS))
    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert capital in answer
    log = (tmp_path / "log").read_text()
    assert tallies(log) == [EVERYTHING]
    assert stats()["ops"]["cpu"]["matmul"] > 6 * stats()["ops"]["cpu"]["attention"] >= 30 * LAYERS
    assert re.search(r"attention on cpu.*: q \([234], ", log), "the sequences never shared a step"
    # Lists that are not one run of cells show as pages of one.
    assert bool(re.search(r", k \w+ \(\d+, 1, 3, 64\)", log)) == has_cell_lists
    assert set(re.findall(r"(\d+) rows redone", log)) == {"0"}


def test_perplexity_is_stocks(tilewise, stock, newest, quantized):
    text = ["-f", "/usr/share/common-licenses/GPL-3", "-c", 256, "-b", 1024, "--chunks", 8, "--kv-unified"]
    command = [newest / "llama-perplexity", *quantized("Q4_0"), *text]
    done = tilewise("run", *command)
    assert tallies(done.stderr) == [EVERYTHING]
    assert perplexity(done) == pytest.approx(perplexity(stock(*command)), rel=0.01)
