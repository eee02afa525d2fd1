"""A real model in conda-forge's unmodified llama.cpp. `make test-hosts` gets both."""

import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from llama_server import serve
from small_model import LAYERS, QUESTION, perplexity

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}


@pytest.fixture
def model():
    return ["-m", os.environ["TILEWISE_TEST_MODEL"]]


def attention_count(stats):
    return stats()["ops"]["cpu"]["attention"]


@pytest.mark.parametrize("cache", [[], ["-ctk", "q8_0", "-ctv", "q5_1"]])
def test_completion(tilewise, programs, model, stats, cache):
    done = tilewise("run", programs / "llama-completion", *model, *QUESTION, *cache)
    assert "Paris" in done.stdout
    assert "tilewise:" not in done.stderr
    assert attention_count(stats) >= 5 * LAYERS
    assert attention_count(stats) % LAYERS == 0
    assert stats()["blocks"]["hidden"] > 0


def test_bench_registers_the_plugin_once_although_it_is_offered_twice(
    tilewise, build, programs, model, stats
):
    flags = ["-p", 16, "-n", 0, "-r", 1, "-o", "json"]
    plugin = build / "lib/libggml-tilewise.so"
    done = tilewise("run", programs / "llama-bench", *model, *flags, GGML_BACKEND_PATH=plugin)
    assert json.loads(done.stdout)[0]["backends"].count("tilewise") == 1
    assert attention_count(stats) >= LAYERS


def test_processes_of_one_run_share_their_counts_and_their_use(tilewise, programs, model, stats):
    bench = shlex.join(
        [str(programs / "llama-bench"), *model, "-fa", "1", "-p", "8", "-n", "0", "--no-warmup"]
    )
    done = tilewise("run", "sh", "-c", f"{bench} -r 1; {bench} -r 2; {bench} --list-devices")
    assert attention_count(stats) == 3 * LAYERS
    assert "never used" not in done.stderr


def test_a_program_that_leaves_flash_attention_on_auto_is_told(tilewise, programs, model):
    done = tilewise("run", programs / "llama-simple", *model, "-n", 2, "Hello")
    assert done.returncode == 0
    assert "left flash attention on auto" in done.stderr


def test_perplexity_is_stocks(tilewise, execute, programs, model, stats):
    text = Path("/usr/share/common-licenses/GPL-3")
    command = [programs / "llama-perplexity", *model, "-f", text, "-c", 1024, "--chunks", 2]

    assert perplexity(tilewise("run", *command)) == pytest.approx(
        perplexity(execute(*command, "-fa", "off")), rel=1e-3
    )
    assert attention_count(stats) >= 4 * LAYERS


def test_server_with_four_parallel_requests_on_a_unified_cache(build, programs, model, stats, tmp_path):
    def ask(country):
        question = {"role": "user", "content": f"What is the capital of {country}?"}
        reply = server.request(
            "/v1/chat/completions", {"messages": [question], "temperature": 0, "max_tokens": 24}
        )
        return reply["choices"][0]["message"]["content"]

    flags = ["-np", 4, "--kv-unified", "-c", 2048]
    command = [build / "bin/tilewise", "run", programs / "llama-server", *model, *flags]
    log = tmp_path / "log"
    with serve(command, log, TILEWISE_LOG="debug") as server, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(ask, CAPITALS))
    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert capital in answer
    assert attention_count(stats) >= 5 * LAYERS
    assert "q (1, 4, 9, 64)" in log.read_text(), "the four sequences never shared a step"


def test_a_newer_ggml_is_served_if_it_passes_the_probe(tilewise, execute, programs, model, stats, tmp_path):
    (tmp_path / "version.c").write_text('const char* ggml_version(void) { return "7.0.0"; }')
    assert (
        execute("cc", "-shared", "-fPIC", tmp_path / "version.c", "-o", tmp_path / "version.so").returncode
        == 0
    )
    variables = {"LD_PRELOAD": tmp_path / "version.so", "TILEWISE_LOG": "info"}
    done = tilewise("run", programs / "llama-completion", *model, *QUESTION, **variables)
    assert "serving ggml 7.0.0" in done.stderr
    assert "Paris" in done.stdout
    assert attention_count(stats) > 0


def test_an_older_ggml_is_declined_and_still_works(tilewise, execute, build, model):
    programs = build / "hosts/7880/bin"
    done = tilewise("run", programs / "llama-completion", *model, *QUESTION)
    assert "older than 0.12" in done.stderr
    assert "Paris" in done.stdout
    done = execute(
        programs / "llama-bench", "--list-devices", GGML_BACKEND_PATH=build / "lib/libggml-tilewise.so"
    )
    assert done.returncode == 0
    assert "the plugin declines this program" in done.stderr
