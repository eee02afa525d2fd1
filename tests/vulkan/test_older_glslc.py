"""A glslc that cannot compile the matrix tile, as Debian 12's cannot, must not go unnoticed."""

import shutil
from pathlib import Path

BACK_END = Path(__file__).parents[2] / "src/backends/vulkan"


def test_the_build_warns_at_the_log_level_of_make(execute, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\n"
        "project(only_vulkan CXX)\n"
        f'add_subdirectory("{BACK_END}" vulkan)\n'
    )
    options = ["--log-level=WARNING", "-GNinja", f"-DTILEWISE_GLSLC={shutil.which('false')}"]
    done = execute("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
    assert done.returncode == 0, done.stderr
    assert "cooperative-matrix kernel is left out" in " ".join(done.stderr.split())


def test_doctor_warns_exactly_when_it_was_left_out(tilewise, build):
    embedded = (build / "src/backends/vulkan/shaders/embedded_shaders.cpp").read_text()
    warns = "this build has no cooperative-matrix kernel" in tilewise("doctor", "true").stdout
    assert warns == ("matrix_tile" not in embedded)
