"""Files that a release wrote: every value in them takes effect, or is kept."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from host import MODES
from manual import blocks
from results import Row, save

# With one query, the window leaves 12 of the 16 blocks empty, 3 full and 1 partial.
ATTEND = """import sys, numpy, tilewise
q, k = (numpy.ones((1, tokens, 1, 64), numpy.float16) for tokens in (int(sys.argv[1]), 1024))
tilewise.flash_attn_func(q, k, k, window_size=(199, 0))"""


def texts(release, name, key):
    """The stored file, and the manual's block that has this key."""
    (shown,) = (text for _, text in blocks("json", [release / "blocks.md"]) if key in json.loads(text))
    return [(release / "stored" / name).read_text(), shown]


def leaves(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {
        place: leaf for key, branch in tree.items() for place, leaf in leaves(branch, (*path, key)).items()
    }


def test_counts_are_added_to_a_stats_file(must, compiled, release, tmp_path):
    every_op = compiled(release, Path(__file__).parent / "every_op.c")
    file = tmp_path / "stats.json"

    def after(text, *command):
        file.write_text(text)
        must(*command, TILEWISE_STATS=file)
        return leaves(json.loads(file.read_text()))

    stored, shown = texts(release, "stats.json", "ops")
    ops = after("", every_op)
    assert {place for place in leaves(json.loads(stored)) if place[0] != "ops" or "cpu" in place} <= set(ops)

    added = {
        ("ops", "cpu", "attention"): 1,
        ("blocks", "hidden"): 12,
        ("blocks", "clear"): 3,
        ("blocks", "mixed"): 1,
    }
    for text in (stored, shown):
        expected = Counter(leaves(json.loads(text)))
        expected.update(added)
        assert after(text, sys.executable, "-c", ATTEND, 1).items() >= expected.items()


@pytest.fixture
def tuning_file(release):
    file = Path(os.environ["XDG_CONFIG_HOME"], "tilewise/tuning.json")
    file.parent.mkdir(parents=True)
    return Path(shutil.copy(release / "stored/tuning.json", file))


@pytest.fixture
def device_for(must, tmp_path):
    """Where an attention with so many queries runs, from host memory."""

    def run(queries, **variables):
        stats = tmp_path / "stats.json"
        stats.write_text("")
        must(sys.executable, "-c", ATTEND, queries, TILEWISE_STATS=stats, **variables)
        (device,) = json.loads(stats.read_text())["ops"]
        return device

    return run


def test_a_tuning_file_is_read_without_a_warning(execute, release, tuning_file):
    for text in texts(release, "tuning.json", "gpus"):
        tuning_file.write_text(text)
        done = execute(sys.executable, "-c", ATTEND, 1)
        assert (done.returncode, done.stderr) == (0, "")


def test_tune_keeps_other_entries_and_a_stored_threshold_holds(tilewise, lavapipe, tuning_file, device_for):
    stored = tuning_file.read_text()
    vulkan, cuda = json.loads(stored)["gpus"]
    gpu = lavapipe | {"TILEWISE_DEVICES": "vulkan,cpu"}
    # With one thread lavapipe is soon too slow, which ends the measuring.
    assert tilewise("tune", PATH=tuning_file.parent, LP_NUM_THREADS=1, **gpu).returncode == 0
    kept, measured = json.loads(tuning_file.read_text())["gpus"]
    assert kept.items() >= cuda.items()

    # An entry counts only under the device's exact description, in which lavapipe's numbers vary by machine.
    assert re.sub(r"\d+", "", measured["description"]) == re.sub(r"\d+", "", vulkan["description"])
    tuning_file.write_text(stored.replace(vulkan["description"], measured["description"]))
    assert [device_for(vulkan["min_batch"] + more, **gpu) for more in (-1, 0)] == ["cpu", "vulkan"]


def test_a_gpu_that_never_won_gets_nothing(build, tuning_file, device_for):
    if not (build / "mocks/cuda").exists():
        pytest.skip("it needs a build with CUDA")
    gpu = {
        "TILEWISE_DEVICES": "cuda,cpu",
        "LD_LIBRARY_PATH": build / "mocks/cuda",
        "TILEWISE_EMULATED_GPU": "h100",
    }
    assert device_for(64, **gpu) == "cpu"
    tuning_file.unlink()
    assert device_for(64, **gpu) == "cuda"


def test_benchmark_results_are_saved_again_and_charted(release, tmp_path):
    stored = json.loads((release / "stored/results.json").read_text())
    rows = [Row(**row) for row in stored["rows"]]
    assert all(tuple(row.tokens_per_second) == MODES for row in rows)
    setup = {key: stored[key] for key in stored.keys() - {"version", "rows", "geometric_means"}}
    save(rows, setup, tmp_path)

    saved = json.loads((tmp_path / "results.json").read_text())
    means = stored["geometric_means"]
    assert saved == stored | {"geometric_means": [pytest.approx(mean) for mean in means]}
    charted = {text.text for text in ElementTree.parse(tmp_path / "results.svg").iterfind(".//{*}text")}
    assert charted >= {f"{each['speedup']:.2f}" for each in stored["rows"] + means}
    assert charted >= {row.model for row in rows}
