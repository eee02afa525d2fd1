"""A real model in conda-forge's unmodified Ollama 0.24. `make test-hosts` gets both."""

import os
import re
from pathlib import Path

import pytest
from ollama_server import serve
from small_model import LAYERS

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
        ({"OLLAMA_NEW_ENGINE": "1"}, 2, "sent by the host"),
        ({"OLLAMA_NEW_ENGINE": "1", "OLLAMA_KV_CACHE_TYPE": "q8_0"}, 1, "sent by the host"),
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
    assert "flash attention is turned off" in log
    assert "attention on cpu" not in log


def test_doctor_says_that_it_is_served(tilewise, ollama):
    assert "served, Ollama's ggml" in tilewise("doctor", ollama).stdout


def test_the_usual_build_declines_ollama(ask, build):
    reply, log = ask([], {"GGML_BACKEND_PATH": str(build / "lib/libggml-tilewise.so")})
    assert "banana" in reply["response"]
    assert "Ollama needs libggml-tilewise-ollama.so" in log


def test_ollamas_build_declines_llama_cpp(execute, build, programs, tmp_path):
    command = [programs / "llama-bench", "--list-devices"]
    plugin = build / "lib/libggml-tilewise-ollama.so"
    done = execute(*command, GGML_BACKEND_PATH=plugin)
    assert done.returncode == 0
    assert "this build of the plugin is for Ollama 0.24" in done.stderr

    # A host with Ollama's hint, but other tables.
    (tmp_path / "hint.c").write_text("void ggml_backend_sched_set_batch_size(void) {}")
    assert execute("cc", "-shared", "-fPIC", tmp_path / "hint.c", "-o", tmp_path / "hint.so").returncode == 0
    done = execute(*command, GGML_BACKEND_PATH=plugin, LD_PRELOAD=tmp_path / "hint.so")
    assert done.returncode == 0
    assert "did not pass the probe for Ollama 0.24's tables" in done.stderr
