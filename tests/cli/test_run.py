"""`tilewise run` and the plugin's admission of hosts, on mock hosts. tests/hosts has the real ones."""

import json
import os
import shutil
import signal
import subprocess

import pytest


@pytest.fixture
def mock(build):
    return lambda kind="shared": build / "mocks" / kind / "llama-mock"


def test_loads_the_plugin_after_the_hosts_backends_and_turns_on_flash_attention(tilewise, mock):
    done = tilewise("run", mock(), "-m", "a b.gguf", "--help", "")
    assert done.stdout.splitlines() == [
        "loaded own backends",
        "loaded plugin",
        "ggml 0.12.0",
        "flash attention: on",
        "arguments: [-m] [a b.gguf] [--help] []",
    ]


def test_says_if_the_plugin_was_never_used(tilewise, mock):
    assert "never used" in tilewise("run", mock()).stderr
    assert tilewise("run", mock(), TILEWISE_LOG="Off").stderr == ""


def test_turns_auto_into_on_but_respects_off(tilewise, mock):
    assert "arguments: [-fa] [on]" in tilewise("run", mock(), "-fa", "auto").stdout
    assert "flash attention: on" in tilewise("run", mock(), LLAMA_ARG_FLASH_ATTN="auto").stdout
    done = tilewise("run", mock(), "--flash-attn", "off")
    assert "arguments: [--flash-attn] [off]" in done.stdout
    assert "turned off" in done.stderr
    assert "flash attention: off" in tilewise("run", mock(), LLAMA_ARG_FLASH_ATTN="off").stdout


def test_gives_llama_bench_its_flag(tilewise, mock, tmp_path):
    bench = shutil.copy(mock(), tmp_path / "llama-bench")
    assert "arguments: [-p] [8] [-fa] [1]\n" in tilewise("run", bench, "-p", "8").stdout
    assert "arguments: [-fa] [1]\n" in tilewise("run", bench, "-fa", "auto").stdout
    assert "arguments: [-fa] [0,1]\n" in tilewise("run", bench, "-fa", "0,1").stdout


@pytest.mark.parametrize(
    ("kind", "variables", "reason"),
    [
        ("static", {}, "static program"),
        ("linked_in", {}, "no shared ggml"),
        ("shared", {"MOCK_VERSION": "0.9.5"}, "older than 0.12"),
        ("shared", {"MOCK_VERSION": "unknown"}, "does not know"),
        ("shared", {"MOCK_VERSION": "0.22.0"}, "did not pass the compatibility probe"),
        ("crashing", {"MOCK_VERSION": "2.0.0"}, "crashed or hung"),
        ("crashing", {}, "crashed or hung"),
        ("shared", {"TILEWISE_DEVICES": " NONE "}, "TILEWISE_DEVICES"),
    ],
)
def test_a_host_that_is_not_served_runs_untouched_and_is_told(tilewise, mock, kind, variables, reason):
    done = tilewise("run", mock(kind), "-fa", "auto", **variables)
    assert done.returncode == 0
    assert "will not be used" in done.stderr
    assert reason in done.stderr
    assert done.stdout.splitlines()[1:] == ["flash attention: unset", "arguments: [-fa] [auto]"]


def test_an_ollama_with_another_ggml_runs_untouched_and_is_told(tilewise, mock, tmp_path):
    done = tilewise("run", shutil.copy(mock(), tmp_path / "ollama"), "serve")
    assert "this build of the plugin is for Ollama 0.24" in done.stderr
    assert done.stdout.splitlines()[1:] == ["flash attention: unset", "arguments: [serve]"]


def test_an_ollama_that_starts_llama_server_gets_the_usual_build(tilewise, mock, tmp_path):
    for name in ["bin/ollama", "lib/ollama/llama-server"]:
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(mock(), tmp_path / name)
    assert "loaded plugin" in tilewise("run", tmp_path / "bin/ollama", "serve").stdout


@pytest.mark.parametrize("variables", [{"TILEWISE_OPS": "matmul"}, {"TILEWISE_DEVICES": "cuda"}])
def test_leaves_flash_attention_alone_if_it_may_not_take_it(tilewise, mock, variables):
    assert "flash attention: unset" in tilewise("run", mock(), **variables).stdout


def test_reaches_a_host_behind_a_script_which_runs_once(tilewise, mock, tmp_path):
    script = tmp_path / "start"
    script.write_text(f'#!/bin/sh\necho ran >> "{tmp_path}/runs"\nexec "{mock()}" "$@"\n')
    script.chmod(0o755)
    assert "flash attention: on" in tilewise("run", script).stdout
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_passes_on_the_exit_status(tilewise, mock, tmp_path):
    assert tilewise("run", mock(), MOCK_STATUS=7).returncode == 7
    assert tilewise("run", "no-such-program").returncode == 127
    assert tilewise("run", tmp_path).returncode == 126
    assert tilewise("run").returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_passes_on_signals(build, mock, number):
    with subprocess.Popen(
        [build / "bin/tilewise", "run", mock()],
        env=os.environ | {"MOCK_WAIT": "1"},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline()
        process.send_signal(number)
        assert process.wait(timeout=20) == -number


def test_keeps_the_programs_affinity(tilewise, execute):
    command = ["grep", "Cpus_allowed:", "/proc/self/status"]
    assert tilewise("run", *command, OMP_PROC_BIND="true").stdout == execute(*command).stdout


def test_works_from_a_folder_with_spaces(build, execute, mock, tmp_path):
    for name in ["bin/tilewise", "lib/libggml-tilewise.so", "lib/libtilewise-preload.so"]:
        target = tmp_path / "my tools" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build / name, target)
    assert "loaded plugin" in execute(tmp_path / "my tools/bin/tilewise", "run", mock()).stdout


@pytest.mark.parametrize("name", ["TILEWISE_DEVICES", "TILEWISE_OPS", "TILEWISE_LOG", "TILEWISE_STATS"])
def test_a_wrong_setting_stops_it_before_the_program_starts(tilewise, mock, name):
    done = tilewise("run", mock(), **{name: "/no/such"})
    assert (done.returncode, done.stdout) == (2, "")
    assert name in done.stderr


def test_stats_are_written_even_if_nothing_ran(tilewise, mock, tmp_path):
    (tmp_path / "stats.json").write_text('{"ops": {"cpu": {"attention": 5}}}')
    tilewise("run", mock(), TILEWISE_STATS=tmp_path / "stats.json")
    assert json.loads((tmp_path / "stats.json").read_text()) == {
        "version": 1,
        "ops": {},
        "blocks": {"hidden": 0, "clear": 0, "mixed": 0},
        "bytes_copied": 0,
        "replays": 0,
    }
