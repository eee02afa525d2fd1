"""`tilewise run` and `env`, on wrappers and mock hosts that cannot be served. tests/hosts has real ones."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def mock(build):
    return lambda kind="shared": build / "mocks" / kind / "llama-mock"


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("static", "static program"),
        ("linked_in", "ggml linked into it"),
        ("shared", "its ggml has no function"),
        ("crashing", "ggml 2.0.0 did not pass the compatibility probe: it crashed or hung"),
    ],
)
def test_a_host_that_is_not_served_runs_untouched_and_is_told(tilewise, mock, kind, reason):
    done = tilewise("run", mock(kind), "-fa", "auto", "a b.gguf", "--help", "")
    assert done.returncode == 0
    assert "will not be used" in done.stderr
    assert reason in done.stderr
    assert done.stdout.splitlines()[1:] == [
        "variables: unset",
        "arguments: [-fa] [auto] [a b.gguf] [--help] []",
    ]
    for command in ("enable", "env"):
        done = tilewise(command, mock(kind))
        assert (done.returncode, done.stdout) == (1, "")
        assert reason in done.stderr
    assert not list(mock(kind).parent.glob("*tilewise*"))


def test_a_host_that_crashes_the_probe_behind_a_wrapper_goes_on(tilewise, mock):
    done = tilewise("run", "env", mock("crashing"), MOCK_STATUS=7, MOCK_LOAD=1)
    assert done.returncode == 7
    assert "the plugin declines this program" in done.stderr
    assert done.stdout.splitlines()[:2] == ["loaded own backends", "ggml 2.0.0"]  # once, and not by us too


def test_an_ollama_with_another_ggml_runs_untouched_and_is_told(tilewise, mock, tmp_path):
    done = tilewise("run", shutil.copy(mock(), tmp_path / "ollama"), "serve")
    assert "will not be used" in done.stderr
    assert done.stdout.splitlines()[1:] == ["variables: unset", "arguments: [serve]"]


def test_a_wrapper_runs_once_and_is_not_called_unserved(tilewise, mock, tmp_path):
    script = tmp_path / "start"
    script.write_text(f'#!/bin/sh\necho ran >> "{tmp_path}/runs"\nexec "{mock("linked_in")}" "$@"\n')
    script.chmod(0o755)
    for wrapper in ([script], ["env", mock("linked_in")], ["taskset", "-c", 0, mock("linked_in")]):
        done = tilewise("run", *wrapper)
        assert "variables: set" in done.stdout
        assert "starts gets the plugin" in done.stderr
        assert "will not be used" not in done.stderr
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert tilewise("run", script, TILEWISE_LOG="Off").stderr == ""


def test_no_device_starts_the_program_without_the_plugin(tilewise, mock):
    done = tilewise("run", "env", mock(), TILEWISE_DEVICES=" NONE ")
    assert "TILEWISE_DEVICES turns it off" in done.stderr
    assert "variables: unset" in done.stdout


def test_keeps_the_users_own_libraries(tilewise):
    command = ["sh", "-c", 'echo "$LD_PRELOAD" "$GGML_BACKEND_PATH"']
    preloads, backend = tilewise(
        "run", *command, LD_PRELOAD="libm.so.6", GGML_BACKEND_PATH="gpu.so"
    ).stdout.split()
    assert preloads.startswith("libm.so.6:/")
    assert backend == "gpu.so"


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


def test_a_folder_with_spaces_reaches_a_child_of_python(moved_to, execute, mock):
    command = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", mock()]
    done = execute(moved_to("my tools"), "run", *command, MOCK_LOAD=1)
    assert "the plugin declines this program: its ggml has no function" in done.stderr


def test_env_prints_absolute_paths_that_stay_text(tilewise, build, moved_to, execute):
    libraries = build.resolve() / "lib"
    assert tilewise("env", "sh").stdout.splitlines() == [
        f"LD_PRELOAD={libraries}/libtilewise-preload.so",
        f"GGML_BACKEND_PATH={libraries}/libggml-tilewise.so",
    ]
    odd = moved_to('it\'s`id`;"a\\b"&é')
    done = execute("sh", "-c", execute(odd, "env", "sh").stdout + 'printf %s "$LD_PRELOAD"')
    assert done.stdout == str(odd.parents[1] / "lib/libtilewise-preload.so")

    done = execute(moved_to("my tools"), "env", "sh")
    assert (done.returncode, done.stdout) == (1, "")
    assert "LD_PRELOAD cannot hold a path with a space" in done.stderr


@pytest.mark.parametrize("name", ["TILEWISE_DEVICES", "TILEWISE_OPS", "TILEWISE_LOG", "TILEWISE_STATS"])
def test_a_wrong_setting_stops_it_before_the_program_starts(tilewise, mock, name):
    done = tilewise("run", mock(), **{name: "/no/such"})
    assert (done.returncode, done.stdout) == (2, "")
    assert name in done.stderr


def test_stats_are_written_even_if_nothing_ran(tilewise, mock, tmp_path):
    (tmp_path / "stats.json").write_text('{"version": 1, "ops": {"cpu": {"attention": 5}}, "blocks": {}}')
    tilewise("run", mock(), TILEWISE_STATS=tmp_path / "stats.json")
    assert json.loads((tmp_path / "stats.json").read_text()) == {
        "version": 1,
        "ops": {},
        "blocks": {"hidden": 0, "clear": 0, "mixed": 0},
        "bytes_copied": 0,
        "replays": 0,
    }
