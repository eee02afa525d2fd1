"""The scheduler as its users see it: `tune`, `explain`, the log, the stats and the example."""

import json

import pytest

CASE = ["explain", "--queries", 64, "--keys", 1024, "--kv-heads", 1, "--mask", "window:65"]


@pytest.fixture
def both(lavapipe):
    return lavapipe | {"TILEWISE_DEVICES": "vulkan,cpu"}


def test_the_example_replays(execute, build, both, tmp_path):
    stats = tmp_path / "stats.json"
    variables = both | {"TILEWISE_STATS": stats, "TILEWISE_LOG": "debug"}
    done = execute(build / "bin/example_replayed_decode", "vulkan", **variables)
    assert done.returncode == 0, done.stderr[-2000:]
    assert [done.stderr.count(f"; {how} (") for how in ("recorded", "replayed", "launched directly")] == [
        1,
        199,
        200,
    ]
    assert "matmul on vulkan, because its weights or cache are there" in done.stderr
    counts = json.loads(stats.read_text())
    assert counts["replays"] == 199
    assert 0 < counts["bytes_copied"] < 400 * 20_000
    assert set(counts["ops"]["vulkan"]) == {"attention", "append", "matmul", "rms_norm", "add", "gate"}


def test_explain_gives_the_device_the_copies_and_the_reasons(tilewise, both):
    offloaded = tilewise(*CASE, **both).stdout
    assert "on vulkan, because the batch reaches 32 tokens" in offloaded
    assert f"{128 * 512} of visible keys" in offloaded
    assert "Launch   the prefill kernel" in offloaded
    assert "on cpu, because the batch hint is under 32" in tilewise(*CASE, "--batch-hint", 1, **both).stdout


def test_tune_stores_what_the_scheduler_then_uses(tilewise, lavapipe, both, tmp_path):
    file = tmp_path / "config/tilewise/tuning.json"
    assert "no GPU to measure" in tilewise("tune", PATH=tmp_path, **lavapipe).stderr
    assert not file.exists()

    assert str(file) in tilewise("tune", PATH=tmp_path, **both).stdout
    stored = json.loads(file.read_text())
    (gpu,) = stored["gpus"]
    assert (stored["version"], gpu["device"]) == (1, "vulkan")
    assert gpu["upload_bytes_per_second"] > 0

    gpu["min_batch"] = 48
    file.write_text(json.dumps(stored))
    assert "the batch reaches 48" in tilewise(*CASE, **both).stdout
    assert "fewer than 100" in tilewise(*CASE, TILEWISE_OFFLOAD_MIN_BATCH=100, **both).stdout


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"version": 1, "gp',
        "[" * 9000,
        '{"version": 2, "gpus": []}',
        '{"version": 1, "gpus": [{"device": "vulkan", "description": "", "min_batch": -3}]}',
    ],
)
def test_a_damaged_file_gets_one_warning_and_the_default(tilewise, lavapipe, tmp_path, text):
    file = tmp_path / "config/tilewise/tuning.json"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    done = tilewise(*CASE, "--batch-hint", 1, TILEWISE_DEVICES="vulkan,cpu", **lavapipe)
    assert done.stderr.count(f"{file} is ignored") == 1
    assert "the batch hint is under 32" in done.stdout
    assert file.read_text() == text
