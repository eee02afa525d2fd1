"""The batch-size hint in conda-forge's llama.cpp, which sends none."""

import os
import re

import pytest

# Sets hints before the program starts: by the exported function, or by the registry's procedure.
SETTER = r"""
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

void* ggml_backend_reg_get_proc_address(void* registry, const char* name);

__attribute__((constructor)) static void set_hints(void) {
    const char* name = "ggml_backend_tilewise_set_batch_hint";
    void* plugin = dlopen(getenv("GGML_BACKEND_PATH"), RTLD_NOW);
    void* (*registry)(void) = dlsym(plugin, "ggml_backend_init");
    void (*exported)(int64_t) = dlsym(plugin, name);
    void (*procedure)(int64_t) = ggml_backend_reg_get_proc_address(registry(), name);
    CALLS;
}
"""


@pytest.fixture
def hints(execute, build, programs):
    """Runs llama-bench, and returns the hint of each step."""

    def run(*flags, **variables):
        model = os.environ["TILEWISE_TEST_MODEL"]
        command = [programs / "llama-bench", "-m", model, "-fa", 1, "-r", 1, "--no-warmup", *flags]
        plugin = build / "lib/libggml-tilewise.so"
        done = execute(*command, GGML_BACKEND_PATH=plugin, TILEWISE_LOG="debug", **variables)
        assert done.returncode == 0, done.stderr
        return re.findall(r"batch-size hint: (.*)", done.stderr)

    return run


def inferred(*steps):
    return [f"{tokens}, inferred" for tokens in steps]


def test_each_step_gets_one_figure(hints):
    assert hints("-p", "31,32", "-n", 3) == inferred(31, 32, 1, 1, 1)


def test_the_figure_follows_the_steps_of_one_context(hints):
    assert hints("-p", 0, "-n", 0, "-pg", "70,2", "-ub", 32) == inferred(32, 32, 6, 1, 1)


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("exported(100)", ["100, set by the program"] * 2),
        ("procedure(0)", ["0, set by the program"] * 2),
        ("exported(100); procedure(-1)", inferred(8, 1)),
    ],
)
def test_a_program_sets_and_withdraws_its_own(hints, execute, programs, tmp_path, calls, expected):
    (tmp_path / "setter.c").write_text(SETTER.replace("CALLS", calls))
    libraries = programs.parent / "lib"
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--no-as-needed", "-lggml", "-lggml-base"]
    done = execute("cc", "-shared", "-fPIC", tmp_path / "setter.c", *link, "-o", tmp_path / "setter.so")
    assert done.returncode == 0, done.stderr
    assert hints("-p", 0, "-n", 0, "-pg", "8,1", LD_PRELOAD=tmp_path / "setter.so") == expected
