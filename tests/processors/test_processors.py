"""One build on processors that this machine is not, as qemu imitates them."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

CHOICE = "InstructionSets.*"


@pytest.fixture
def arm_tests(build, execute, tmp_path):
    """Runs the C++ tests that match, which must pass, and returns the record of each by its name."""

    def run(model, pattern):
        shards = min(os.cpu_count() or 1, 4)

        def run_shard(shard):
            report = tmp_path / f"{shard}.json"
            done = execute(
                *["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", model],
                build / "aarch64/bin/tilewise_tests",
                *[f"--gtest_filter={pattern}", "--gtest_brief=1", f"--gtest_output=json:{report}"],
                timeout=1800,
                # Each case takes about 25 times as long as it does natively.
                RC_PARAMS=os.environ.get("RC_PARAMS", "seed=20260101 max_success=20"),
                GTEST_TOTAL_SHARDS=shards,
                GTEST_SHARD_INDEX=shard,
            )
            assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
            return json.loads(report.read_text())["testsuites"]

        with ThreadPoolExecutor(shards) as pool:
            suites = [suite for some in pool.map(run_shard, range(shards)) for suite in some]
        return {
            f"{suite['name']}.{test['name']}": test
            for suite in suites
            for test in suite["testsuite"]
            if test["result"] == "COMPLETED"
        }

    return run


def chosen(records):
    return records["InstructionSets.TheChosenOneIsTheFirstUnderTest"]["chosen"]


def test_neon_passes_the_conformance_suite(arm_tests, build, execute):
    records = arm_tests("neoverse-n1", "-*/cpu_portable:*/reference")
    assert chosen(records) == "neon"

    listed = execute(
        build / "bin/tilewise_tests", "--gtest_list_tests", "--gtest_filter=*/cpu_portable"
    ).stdout
    natively = re.findall(r"^  (\w+)/cpu_portable", listed, re.MULTILINE)
    on_neon = [found[1] for name in records if (found := re.search(r"\.(\w+)/cpu_neon$", name))]
    assert len(natively) > 50
    assert set(natively) <= set(on_neon)


def test_arm_without_dot_products_gets_the_portable_kernels(arm_tests):
    work = ["On/Matmuls.ExtremeCodesDoNotOverflow", "On/Batches.MatchFloat64InAnyLayout"]
    records = arm_tests("cortex-a53", ":".join([CHOICE, *(f"{name}/*" for name in work)]))
    assert chosen(records) == "portable"
    assert {name for name in records if name.startswith("On/")} == {f"{name}/cpu_portable" for name in work}


# qemu stops a program at an instruction that its model lacks.
@pytest.mark.parametrize(
    ("model", "expected"), [("qemu64", "portable"), ("SandyBridge", "portable"), ("Haswell", "avx2")]
)
def test_an_older_x86_gets_kernels_that_it_can_run(build, execute, model, expected):
    done = execute("qemu-x86_64", "-cpu", model, build / "bin/tilewise", "doctor", TILEWISE_DEVICES="cpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\w+) +self-test passed; in use", done.stdout) == [expected]


# Over SIMDe, a set's tests cannot show which instructions its real file has.
@pytest.mark.parametrize(
    ("name", "needed", "banned"),
    [
        ("avx_vnni", r"\{vex\} vpdpbusd.*ymm", r":\t62 "),  # AVX-512's instructions on vectors start so
        ("avx512", r"\tvpmaddubsw.*zmm", r"\tvpdp|\tvdpbf16"),
        ("avx512_vnni", r"\tvpdpbusd.*zmm", r"\{vex\}"),
    ],
)
def test_a_set_is_compiled_to_its_own_instructions(build, execute, name, needed, banned):
    code = execute("objdump", "-d", "-w", next(build.glob(f"src/**/isa/{name}.cpp.o"))).stdout
    assert re.search(needed, code)
    assert not re.search(banned, code)
