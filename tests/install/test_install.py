"""`cmake --install` into a prefix with a space, which is then moved, and programs built against it."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from manual import promised

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
ANSWER = "1 2 4\n"
CONSUMER = "cmake_minimum_required(VERSION 3.21)\nproject(consumer)\nset(CMAKE_CXX_STANDARD 20)\n"


@pytest.fixture(scope="module")
def prefix(must, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    must("cmake", "--install", build, "--prefix", folder / "first prefix")
    return (folder / "first prefix").rename(folder / "moved prefix")


@pytest.mark.parametrize("example", ["attention.c", "paged_decode.cpp"])
@pytest.mark.parametrize("lines", promised("cmake"), ids=lambda text: text.splitlines()[0])
def test_cmake_finds_the_package_as_the_manual_says(must, prefix, tmp_path, example, lines):
    shutil.copy(EXAMPLES / example, tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(f"{CONSUMER}add_executable(my_engine {example})\n{lines}")
    must("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    must("cmake", "--build", tmp_path / "build")
    must(tmp_path / "build/my_engine")
    assert f"libtilewise.so.0 => {prefix}/" in must("ldd", tmp_path / "build/my_engine")


def test_add_subdirectory_optimizes_without_a_build_type(must, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f'{CONSUMER}add_subdirectory("{HERE.parents[1]}" tilewise)\n')
    must("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (kernels,) = (each["command"] for each in commands if each["file"].endswith("isa/portable.cpp"))
    assert "-O3" in kernels.split()


def test_a_user_is_shown_the_command_for_missing_packages(execute, tmp_path):
    for program, line in {"id": "echo 1000", "sudo": 'touch "$0.ran"', "apt-get": 'touch "$0.ran"'}.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / program).chmod(0o755)
    script = HERE.parents[1] / "scripts/install-packages"
    done = execute(script, "no-such-package", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1
    assert "apt-get install --no-install-recommends no-such-package" in done.stderr
    assert not list(tmp_path.glob("*.ran"))


def test_pkg_config_gives_the_flags(must, prefix, tmp_path):
    (file,) = prefix.rglob("tilewise.pc")
    flags = shlex.split(must("pkg-config", "--cflags", "--libs", "tilewise", PKG_CONFIG_PATH=file.parent))
    must("cc", "-std=c99", "-Wall", "-Werror", EXAMPLES / "attention.c", *flags, "-o", tmp_path / "attention")
    assert must(tmp_path / "attention", LD_LIBRARY_PATH=file.parents[1]) == ANSWER


def test_the_command_finds_its_plugin(must, build, prefix):
    report = must(prefix / "bin/tilewise", "doctor", build / "mocks/crashing/llama-mock")
    assert "ggml 2.0.0 did not pass the compatibility probe" in report


def test_the_libraries_export_what_is_listed(must, prefix):
    """A name may be added to the list. Only the private preloaded library's may be taken off it."""
    found = [
        f"{library.name} {line.split()[-1]}"
        for name in (
            "libtilewise.so",
            "libggml-tilewise.so",
            "libggml-tilewise-ollama.so",
            "libtilewise-preload.so",
        )
        for library in prefix.rglob(name)
        for line in must("nm", "--dynamic", "--defined-only", library).splitlines()
    ]
    assert sorted(found) == sorted((HERE / "exported_symbols.txt").read_text().splitlines())


def test_the_header_declares_what_the_library_exports(prefix):
    header = (prefix / "include/tilewise/tilewise.h").read_text()
    listed = re.findall(r"^libtilewise.so (\w+)", (HERE / "exported_symbols.txt").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"^TILEWISE_API .*?(\w+)\(", header, re.MULTILINE)) == sorted(listed)
