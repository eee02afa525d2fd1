"""What nvcc made of the kernels."""

import os
import re

import pytest

TILES = {"decode_tile": ["sm_80", "sm_90"], "warp_tile": ["sm_80", "sm_90"], "warpgroup_tile": ["sm_90a"]}
OTHERS = ["plain_tile", "append", "mark", "merge", "matmul", "rows"]


@pytest.fixture(scope="session")
def dump(build, execute):
    tools = next((build / "cuda-tools").rglob("cuobjdump")).parent

    def run(module, *flags):
        binary = build / f"src/backends/cuda/modules/{module}.fatbin"
        done = execute(tools / "cuobjdump", *flags, binary, PATH=f"{tools}:{os.environ['PATH']}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("module", [*TILES, *OTHERS])
def test_each_module_has_its_architectures_and_ptx_for_later_ones(dump, module):
    assert re.findall(r"\.(sm_\w+)\.cubin", dump(module, "--list-elf")) == TILES.get(
        module, ["sm_80", "sm_90"]
    )
    if module != "warpgroup_tile":
        ptx = dump(module, "--dump-ptx")
        assert ".target sm_90\n" in ptx
        assert ptx.count("griddepcontrol.wait") == ptx.count(".entry") > 0


@pytest.mark.parametrize("module", TILES)
def test_tuned_kernels_spill_no_registers(dump, module):
    stacks = re.findall(r"Function (\w+):\s+REG:\d+ STACK:(\d+)", dump(module, "--dump-resource-usage"))
    assert len(stacks) == 6 * len(TILES[module])
    assert [name for name, size in stacks if size != "0"] == []


@pytest.mark.parametrize(
    ("module", "architecture", "product"),
    [
        ("decode_tile", "sm_90", "HMMA.16816.F32"),
        ("warp_tile", "sm_80", "HMMA.16816.F32"),
        ("warpgroup_tile", "sm_90a", "HGMMA.64x64x16.F32"),
    ],
)
def test_tiles_use_tensor_cores_and_wide_asynchronous_loads(dump, module, architecture, product):
    code = dump(module, "--dump-sass", "--gpu-architecture", architecture, "--function", f"{module}_bf16_128")
    assert f"{product}.BF16" in code
    assert re.search(r"LDGSTS\S*\.128", code)
    if module == "warpgroup_tile":
        assert code.count("WARPGROUP.DEPBAR") == 2, "the compiler has made the products wait for one another"
