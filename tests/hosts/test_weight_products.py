"""Quantized weights in conda-forge's llama.cpp. That has no AVX2, so the plugin must first win its race."""

import re
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from shape_models import write_model
from small_model import LAYERS, QUESTION, perplexity

# This build has BLAS, which takes batches of 32 tokens and more.
SMALL_BATCHES = ["-ub", 16, "--no-warmup"]
BENCH = ["-p", 16, "-n", 2, "-r", 1, "--no-warmup"]


@pytest.mark.parametrize(("kind", "flags"), [("Q4_K_M", []), ("Q4_0", ["--no-mmap"])])
def test_completion(tilewise, programs, quantized, stats, kind, flags):
    done = tilewise(
        "run",
        programs / "llama-completion",
        *quantized(kind),
        *QUESTION,
        *SMALL_BATCHES,
        *flags,
        TILEWISE_LOG="info",
    )
    assert "Paris" in done.stdout
    assert "products: tilewise won the race" in done.stderr
    assert stats()["ops"]["cpu"]["matmul"] >= 6 * LAYERS


def test_the_ops_can_be_chosen(tilewise, programs, quantized, stats):
    for op in ("attention", "matmul"):
        assert (
            tilewise("run", programs / "llama-bench", *quantized("Q4_0"), *BENCH, TILEWISE_OPS=op).returncode
            == 0
        )
        assert list(stats()["ops"]["cpu"]) == [op]


def test_a_gpu_keeps_what_it_would_have_offloaded(tilewise, execute, build, programs, quantized, stats):
    command = [programs / "llama-bench", *quantized("Q4_0"), *BENCH, "-ngl", 0, "-fa", 1]
    gpu = {"GGML_BACKEND_PATH": build / "mocks/libggml-mock-gpu.so"}

    def offloaded(done):
        return max(map(int, re.findall(r"the mock GPU ran (\d+) products", done.stderr)))

    assert offloaded(tilewise("run", *command, **gpu)) == offloaded(execute(*command, **gpu)) >= 6 * LAYERS
    assert list(stats()["ops"]["cpu"]) == ["attention"]
    # The mock cannot run in this mode, but llama.cpp first lists the devices that it will split among.
    assert "device 0: mock" in tilewise("run", *command, "-sm", "tensor", "-v", **gpu).stderr


def test_a_lora_adapter_has_stocks_effect(tilewise, execute, programs, quantized, stats, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    random = np.random.default_rng(0)
    for layer in range(LAYERS):
        for part, shape in (("a", (4, 576)), ("b", (576, 4))):
            writer.add_tensor(
                f"blk.{layer}.attn_q.weight.lora_{part}", random.normal(0, 0.3, shape).astype(np.float32)
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    text = ["-f", "/usr/share/common-licenses/GPL-3", "-c", 128, "--chunks", 1]
    command = [programs / "llama-perplexity", *quantized("Q4_0"), *text, *SMALL_BATCHES]
    adapted = [*command, "--lora", tmp_path / "lora.gguf"]

    expected = perplexity(execute(*adapted))
    assert expected > 1.3 * perplexity(tilewise("run", *command))
    assert perplexity(tilewise("run", *adapted)) == pytest.approx(expected, rel=0.1)
    assert stats()["ops"]["cpu"]["matmul"] >= 128 // 16 * 6 * LAYERS


def test_the_benchmark_refuses_a_baseline_without_simd(execute, build, programs, tmp_path):
    script = Path(__file__).parents[2] / "bench/whole_models/compare_models.py"
    paths = [
        "--program",
        programs / "llama-batched-bench",
        "--tilewise",
        build / "bin/tilewise",
        "--out",
        tmp_path,
    ]
    done = execute(sys.executable, script, *paths)
    assert done.returncode == 1
    assert "without AVX2" in done.stderr


def test_expert_products_are_taken(tilewise, programs, stats, tmp_path):
    model = write_model("qwen3moe-30b", 1, tmp_path, vocab=1024)
    assert tilewise("run", programs / "llama-bench", "-m", model, *BENCH).returncode == 0
    assert stats()["ops"]["cpu"]["expert_matmul"] == 3 * 3
