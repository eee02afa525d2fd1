"""The real model in llama.cpp, with lavapipe as the GPU."""

import os

import pytest
from small_model import LAYERS, QUESTION


@pytest.fixture
def model():
    return ["-m", os.environ["TILEWISE_TEST_MODEL"]]


def test_completion(tilewise, programs, model, stats, lavapipe):
    command = [programs / "llama-completion", *model, *QUESTION]
    done = tilewise("run", *command, TILEWISE_DEVICES="vulkan", **lavapipe)
    assert "The capital of France is Paris" in done.stdout
    assert list(stats()["ops"]) == ["vulkan"]
    assert stats()["ops"]["vulkan"]["attention"] >= 5 * LAYERS
    assert stats()["blocks"]["hidden"] > 0


@pytest.mark.parametrize(
    ("prompt", "generated", "device"), [(31, 0, "cpu"), (32, 0, "vulkan"), (0, 4, "cpu")]
)
def test_only_a_batch_of_32_is_offloaded(
    tilewise, programs, model, stats, lavapipe, prompt, generated, device
):
    flags = ["-p", prompt, "-n", generated, "-r", 1, "--no-warmup"]
    done = tilewise(
        "run", programs / "llama-bench", *model, *flags, TILEWISE_DEVICES="vulkan,cpu", **lavapipe
    )
    assert done.returncode == 0
    assert list(stats()["ops"]) == [device]


def test_the_answer_goes_on_when_the_device_is_lost(tilewise, programs, model, stats, mock_loader):
    command = [programs / "llama-completion", *model, *QUESTION]
    done = tilewise("run", *command, TILEWISE_DEVICES="vulkan", MOCK_VULKAN_LOSE_AFTER=150, **mock_loader)
    assert "The capital of France is Paris" in done.stdout
    assert done.stderr.count("going on with the CPU") == 1
    assert set(stats()["ops"]) == {"cpu", "vulkan"}


def test_without_a_driver_ggml_does_the_work(tilewise, programs, model, stats, tmp_path):
    command = [programs / "llama-completion", *model, *QUESTION]
    done = tilewise("run", *command, TILEWISE_DEVICES="vulkan", VK_DRIVER_FILES=tmp_path / "none.json")
    assert "Paris" in done.stdout
    assert "vulkan cannot be used: no Vulkan driver is installed" in done.stderr
    assert stats()["ops"] == {}
