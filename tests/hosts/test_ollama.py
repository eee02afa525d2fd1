"""A real model in conda-forge's unmodified Ollama 0.24. `make test-hosts` gets both."""

import os
import re
import shutil
from pathlib import Path

import pytest
from ollama_server import serve
from small_model import EVERYTHING, LAYERS, tallies

# Long enough for several tiles, and the answer is only in its first line.
PROMPT = "The secret word is banana.\n" + "It rained all day. " * 20 + "\nThe secret word is"


@pytest.fixture(scope="module")
def ollama(build):
    return build / "hosts/ollama/bin/ollama"


@pytest.fixture(scope="module")
def ask(ollama, tmp_path_factory):
    """Returns a new server's reply and its log."""
    store = tmp_path_factory.mktemp("models")

    def run(launcher, variables, **options):
        model = Path(os.environ["TILEWISE_TEST_MODEL"])
        with serve(ollama, model, store, launcher, {"TILEWISE_LOG": "debug"} | variables) as server:
            return server.generate(PROMPT, num_predict=4, num_ctx=512, **options), server.log.read_text()

    return run


@pytest.mark.parametrize(
    ("variables", "threads", "origin"),
    [
        ({}, 2, "inferred"),
        ({"OLLAMA_NEW_ENGINE": "1", "OLLAMA_FLASH_ATTENTION": "1"}, 2, "sent by the host"),
        (
            {"OLLAMA_NEW_ENGINE": "1", "OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_FLASH_ATTENTION": "1"},
            1,
            "sent by the host",
        ),
    ],
    ids=["llama.cpp runner", "own engine", "own engine, quantized cache"],
)
def test_answers_with_our_attention_and_the_hints(ask, build, variables, threads, origin):
    reply, log = ask([build / "bin/tilewise", "run"], variables, num_thread=threads)
    assert "banana" in reply["response"]
    assert log.count("tilewise: attention on cpu") >= reply["eval_count"] * LAYERS
    assert f"k {variables.get('OLLAMA_KV_CACHE_TYPE', 'f16')} " in log
    hints = re.findall(r"batch-size hint: (\d+), (.*)", log)
    assert hints[0] == (str(reply["prompt_eval_count"]), origin)
    assert set(hints[1:]) == {("1", origin)}


def test_flash_attention_that_the_user_turned_off_stays_off(ask, build):
    reply, log = ask([build / "bin/tilewise", "run"], {"OLLAMA_FLASH_ATTENTION": "false"})
    assert "banana" in reply["response"]
    assert "ggml keeps attention (flash attention is off" in log
    assert "attention on cpu" not in log


def test_doctor_says_that_it_is_served(tilewise, ollama):
    assert "served, Ollama's ggml" in tilewise("doctor", ollama).stdout


def test_a_cache_type_that_stock_ignores_is_not_woken(ask, build):
    reply, log = ask([build / "bin/tilewise", "run"], {"OLLAMA_KV_CACHE_TYPE": "q8_0"})
    assert "banana" in reply["response"]
    assert ", k f16 " in log
    assert ", k q8_0 " not in log


def test_the_documented_variable_and_a_wrapper_both_reach_it(ask, build):
    for launcher, variables in [
        ([], {"GGML_BACKEND_PATH": str(build / "lib/libggml-tilewise-ollama.so")}),
        ([build / "bin/tilewise", "run", "env"], {}),
    ]:
        reply, log = ask(launcher, variables)
        assert "banana" in reply["response"]
        assert log.count("tilewise: attention on cpu") >= reply["eval_count"] * LAYERS


def test_a_client_is_told_that_it_runs_no_model(tilewise, ollama):
    done = tilewise("run", ollama, "run", "--help")
    assert done.returncode == 0
    assert "that is only a client" in done.stderr


def test_the_users_own_back_end_is_not_displaced(tilewise, ollama):
    done = tilewise("run", ollama, "serve", "--help", GGML_BACKEND_PATH="/opt/libggml-npu.so")
    assert "GGML_BACKEND_PATH holds one library" in done.stderr


def test_the_drop_in_serves_both_runners_with_no_variable(tilewise, ollama, quantized, tmp_path):
    install = shutil.copytree(ollama.parents[1], tmp_path / "install", symlinks=True)
    program = install / "bin/ollama"

    def log_of(variables):
        with serve(program, quantized("Q4_0")[1], tmp_path / "models", [], variables) as server:
            assert "banana" in server.generate(PROMPT, num_predict=4, num_ctx=512)["response"]
            return server.log.read_text()

    assert str(install / "lib/ollama/libggml-cpu-tilewise.so") in tilewise("enable", program).stdout
    # Where ggml has kernels that ours were never timed against, it keeps the weights.
    is_timed = not {"amx_int8", "avx_vnni", "asimd"} & set(Path("/proc/cpuinfo").read_text().split())
    for variables in [{}, {"OLLAMA_NEW_ENGINE": "1", "OLLAMA_FLASH_ATTENTION": "1"}]:
        (tally,) = tallies(log_of(variables))
        assert tally.startswith("attention and")
        assert tally == EVERYTHING or (not is_timed and "run `tilewise tune`" in tally)
    assert tilewise("disable", program).returncode == 0
    assert "tilewise: " not in log_of({})
