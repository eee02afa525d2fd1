"""`tilewise enable` and `disable`, on a copy of a llama.cpp that loads CPU variants."""

import json
import os
import shutil

import pytest
from small_model import EVERYTHING, LAYERS, SHORT_BENCH, tallies

DROP_IN = "libggml-cpu-tilewise.so"


def install(newest, folder):
    folder.mkdir(parents=True)
    for file in [newest / "llama-bench", newest / "llama-server", *newest.glob("libggml-cpu-*.so")]:
        shutil.copy(file, folder)
    return folder


def enable(tilewise, folder):
    assert tilewise("enable", folder / "llama-bench").returncode == 0
    assert (folder / DROP_IN).exists()


def contents(folder):
    return {file.name: (file.stat().st_mtime_ns, file.stat().st_size) for file in folder.iterdir()}


@pytest.fixture
def folder(newest, tmp_path):
    return install(newest, tmp_path / "my llama.cpp")


@pytest.fixture
def bench(folder, quantized):
    return [folder / "llama-bench", *quantized("Q4_0"), *SHORT_BENCH, "-o", "json"]


def test_one_file_turns_it_on_and_off(tilewise, moved_to, execute, stock, folder, bench, stats):
    before = contents(folder)
    command = moved_to("soon gone")
    assert execute("sh", "-c", 'umask 077; "$0" enable "$1"', command, bench[0]).returncode == 0
    shutil.rmtree(command.parents[1])
    assert contents(folder).items() - before.items() == {(DROP_IN, contents(folder)[DROP_IN])}
    assert (folder / DROP_IN).stat().st_mode & 0o777 == 0o755
    assert "the drop-in is enabled" in tilewise("doctor", bench[0]).stdout

    done = execute(*bench, "-v")
    assert tallies(done.stderr) == [EVERYTHING]
    assert stats()["ops"]["cpu"]["attention"] == 3 * LAYERS
    assert json.loads(done.stdout)[0]["backends"] == "CPU"

    assert "Removed" in tilewise("disable", folder / "llama-server").stdout
    assert contents(folder) == before
    assert "has no drop-in" in tilewise("disable", bench[0]).stdout
    stock(*bench)


def test_beside_tilewise_run_the_work_is_done_and_counted_once(tilewise, folder, bench, stats):
    enable(tilewise, folder)
    done = tilewise("run", *bench)
    assert done.stderr.count("tilewise: ") == 1
    assert stats()["ops"]["cpu"]["attention"] == 3 * LAYERS


@pytest.mark.parametrize("variables", [{"TILEWISE_OPS": "everything"}, {"TILEWISE_DEVICES": "none"}])
def test_a_drop_in_that_stays_off_still_gives_the_best_variant(tilewise, execute, folder, bench, variables):
    enable(tilewise, folder)
    done = execute(*bench, "-v", **variables)
    assert done.returncode == 0
    assert not tallies(done.stderr)
    assert "CPU_REPACK model buffer" in done.stderr  # which the baseline variant cannot do


def test_a_damaged_drop_in_leaves_stock_and_can_be_mended(tilewise, execute, stock, folder, bench):
    (folder / DROP_IN).write_bytes(b"not a library")
    stock(*bench)
    assert "run `tilewise enable` again" in tilewise("doctor", bench[0]).stdout
    enable(tilewise, folder)
    assert tallies(execute(*bench).stderr) == [EVERYTHING]


def test_another_install_started_from_its_folder_is_left_alone(
    tilewise, stock, newest, folder, bench, monkeypatch
):
    enable(tilewise, folder)
    monkeypatch.chdir(folder)
    stock(newest / "llama-bench", *bench[1:])


@pytest.mark.parametrize("command", ["enable", "disable"])
def test_a_wrapper_is_refused(tilewise, command):
    done = tilewise(command, "env")
    assert done.returncode == 1
    assert "name the program that it starts" in done.stderr


def test_a_host_that_links_its_cpu_back_end_is_refused(tilewise, programs):
    done = tilewise("enable", programs / "llama-server")
    assert done.returncode == 1
    assert "tilewise env" in done.stderr
    assert not list(programs.parent.rglob(DROP_IN))


def test_an_ollama_that_starts_llama_server(tilewise, build, newest, tmp_path):
    folder = install(newest, tmp_path / "lib/ollama")
    (tmp_path / "bin").mkdir()
    ollama = shutil.copy(build / "mocks/linked_in/llama-mock", tmp_path / "bin/ollama")
    assert "variables: set" in tilewise("run", ollama, "serve").stdout
    assert tilewise("env", ollama).stdout.startswith("LD_PRELOAD=/")
    assert tilewise("enable", ollama).returncode == 0
    assert (folder / DROP_IN).exists()
    assert "gets the plugin from its drop-in" in tilewise("run", ollama, "run", "model").stderr
    tilewise("disable", ollama)
    assert not (folder / DROP_IN).exists()


def test_compare_keeps_an_enabled_host_stock_on_one_side(tilewise, folder, quantized):
    enable(tilewise, folder)
    flags = ["--prompt", 8, "--generate", 2, "--rounds", 1, "--json"]
    done = tilewise("compare", quantized("Q4_0")[1], *flags, PATH=f"{folder}:{os.environ['PATH']}")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["took"] == EVERYTHING
    assert [(row["stage"], row["tokens"]) for row in report["results"]] == [("prompt", 8), ("generation", 2)]
