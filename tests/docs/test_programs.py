"""Runs the manual's Python, C and JSON blocks, and each release's programs. tests/install has the CMake."""

import json
import os
import sys
from pathlib import Path

import pytest
from manual import CHECKOUT, FENCED, PAGES, RELEASES, blocks, promised

# What a block takes for granted, by a name that shows that it does.
GIVEN = {
    "query": """import numpy, tilewise
query = key = value = numpy.ones((1, 2, 8, 64), numpy.float32)""",
    "my_k": """import atexit, torch
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
atexit.register(torch.distributed.destroy_process_group)  # or gloo's threads may abort the exit
q = my_k = my_v = torch.ones(1, 8, 2, 64)""",
    "torch.cuda": """import torch, tilewise
q, k, v = torch.ones(3, 1, 1, 2, 64, dtype=torch.half, device="cuda")
k_cache, v_cache = torch.ones(2, 1, 8, 2, 64, dtype=torch.half, device="cuda")
lengths = torch.zeros(1, dtype=torch.int32, device="cuda")""",
}


def test_no_block_is_in_a_language_that_nothing_runs():
    kinds = {kind for page in PAGES for kind, _ in FENCED.findall(page.read_text())}
    assert kinds == {"", "sh", "python", "c", "cmake", "json"}


@pytest.mark.parametrize("code", promised("python"), ids=lambda text: text.splitlines()[0][:40])
def test_python(as_a_reader, execute, build, code):
    if "torch.cuda" in code and not Path("/dev/nvidiactl").exists():
        pytest.skip("it needs a GPU")
    given = [lines for name, lines in GIVEN.items() if name in code]
    done = execute(
        *[sys.executable, "-c", "\n".join([*given, code])],
        PYTHONPATH=f"{os.environ['PYTHONPATH']}:{build / 'hosts/bindings'}",
        LLAMA_CPP_LIB_PATH=build / "hosts/9222/lib",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("root", "headers", "code"),
    [(CHECKOUT, CHECKOUT, code) for _, code in blocks("c")]
    + [
        (release, headers, code)
        for release in RELEASES
        for headers in (release, CHECKOUT)
        for _, code in blocks("c", [release / "blocks.md"])
    ],
    ids=lambda value: value.name if isinstance(value, Path) else value.splitlines()[0][:40],
)
def test_c(as_a_reader, execute, build, tmp_path, root, headers, code):
    (tmp_path / "block.h").write_text(code)
    flags = ["-std=c11", "-Wall", "-Werror", "-I.", f"-I{headers}/include", "-Lbuild/lib", "-ltilewise"]
    compiled = execute("cc", root / "tests/docs/around_a_block.c", *flags, "-o", "block")
    assert compiled.returncode == 0, compiled.stderr
    gpu = {"TILEWISE_DEVICES": "cpu,vulkan", "LD_LIBRARY_PATH": build / "lib"}
    if "tilewise_cuda" in code:
        if not (build / "mocks/cuda").exists():
            pytest.skip("it needs a build with CUDA")
        gpu = {"TILEWISE_DEVICES": "cuda", "LD_LIBRARY_PATH": f"{build}/lib:{build}/mocks/cuda"}
    done = execute("./block", **gpu)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_stats_file_has_the_fields_shown(execute, build, tmp_path):
    execute(build / "bin/example_attention", TILEWISE_STATS=tmp_path / "stats.json")
    written = json.loads((tmp_path / "stats.json").read_text())
    assert written.keys() == json.loads(dict(blocks("json"))["settings.md"]).keys()


def test_the_tuning_file_shown_is_read(execute, build):
    file = Path(os.environ["XDG_CONFIG_HOME"], "tilewise/tuning.json")
    file.parent.mkdir(parents=True)
    shown = dict(blocks("json"))["scheduler.md"]
    for text, ignored in [(shown, False), (shown[1:], True)]:
        file.write_text(text)
        assert ("is ignored" in execute(build / "bin/example_attention").stderr) == ignored
