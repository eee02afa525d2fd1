"""The steps after the build. Each says how it went, and none stops the others."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from building import BENCH, PACKAGE, TESTS, Build, first_missing
from peers import PEERS
from report import RESULT, RUNNING, Outcome
from runner import ROOT, Done, cuda_tool

TIMING = Path(__file__).with_name("timing.py")

# A kernel's fault ends its process's use of the GPU, so many small shards lose fewer tests to it.
SHARDS = 32

SANITIZERS = ("memcheck", "racecheck", "synccheck")
SANITIZED_TESTS = (
    "Appending.RotatesKeysInBothStyles*",
    "KnownFailures.EmptySplitsMergeToAnEmptyRow",
    "KnownFailures.NanInUnusedPageSlots",
    "KnownFailures.OddHeadSizesWithNanBetweenRows",
    "Merging.ShardsOfTheKeys*",
    "Matmuls.AnyStridesAndOutputType",
    "RowOps.ExtremeInputsStayFinite",
)

# Many processes run side by side.
TEST_VARIABLES = {"TILEWISE_TEST_CUDA": 1, "OMP_WAIT_POLICY": "passive"}

# A step that has been started. Calling it waits for its end.
Started = Callable[[], Outcome]


def time_part(build: Build, part: str) -> list[Outcome]:
    """If wgmma or a peer takes the process down or hangs it, the rest is timed without that."""
    if BENCH not in build.folders:
        return [Outcome(part, "skipped", build.why_missing(BENCH))]
    outcomes: list[Outcome] = []
    without: list[str] = []
    while True:
        command = [sys.executable, TIMING, build.file(BENCH), part, *(f"--without={one}" for one in without)]
        done = build.runner.run("-no-".join([part, *without]), command, 0.4)
        table, finished, result = done.out.rpartition(RESULT)
        if finished:
            print(table, end="")
            return [*outcomes, Outcome(part, "FAILED" if done.trouble else "passed", result.strip())]
        culprit = ["", *re.findall(f"^{RUNNING}(.*)$", done.err, re.MULTILINE)][-1]
        if culprit in without or culprit not in ("wgmma", *PEERS):
            return [*outcomes, Outcome(part, "FAILED", done.failure())]
        outcomes.append(
            Outcome(f"{part}, {culprit}", "skipped" if culprit in PEERS else "FAILED", done.failure())
        )
        without.append(culprit)


def states_of(gtest: Done) -> dict[str, str]:
    """The last word on each test. It is RUN for one that crashed or hung."""
    found = re.findall(r"^\[ +(RUN|OK|FAILED|SKIPPED) +\] (\w+/[\w./]+)", gtest.out, re.MULTILINE)
    return {name: state for state, name in found}


def judge_conformance(shards: list[Done]) -> Outcome:
    states = {name: state for shard in shards for name, state in states_of(shard).items()}
    failed = sorted(name for name, state in states.items() if state in ("RUN", "FAILED"))
    passed = Counter(name.rpartition("/")[2] for name, state in states.items() if state == "OK")
    detail = f"{passed.total()} passed ({', '.join(f'{name} {n}' for name, n in sorted(passed.items()))})"
    detail += f", {len(failed)} failed, {len(states) - passed.total() - len(failed)} skipped"
    if failed:
        print("Failed tests:\n\n" + "".join(f"- {name}\n" for name in failed[:20]))
    if troubled := [shard for shard in shards if shard.trouble]:
        detail += f"; {len(troubled)} of {len(shards)} shards did not pass, and of the first, "
        detail += troubled[0].failure()
    return Outcome("conformance", "passed" if passed and not failed and not troubled else "FAILED", detail)


def start_conformance(build: Build, pool: Executor) -> Started:
    if TESTS not in build.folders:
        return partial(Outcome, "conformance", "skipped", build.why_missing(TESTS))
    run = partial(build.runner.run, GTEST_TOTAL_SHARDS=SHARDS, **TEST_VARIABLES)
    command = [build.file(TESTS), "--gtest_filter=*/cuda*", "--gtest_color=no"]
    shards = [pool.submit(run, f"shard-{n}", command, GTEST_SHARD_INDEX=n) for n in range(SHARDS)]
    return lambda: judge_conformance([shard.result() for shard in shards])


def judge_pytest(done: Done) -> Outcome:
    if done.trouble:
        return Outcome("pytest", "FAILED", done.failure())
    counts = done.out.strip().rpartition("\n")[2]
    return Outcome("pytest", "passed" if "passed" in counts else "skipped", counts)


def start_pytest(build: Build, pool: Executor) -> Started:
    obstacle = first_missing("torch", "pytest")
    if obstacle or PACKAGE not in build.folders:
        return partial(Outcome, "pytest", "skipped", obstacle or build.why_missing(PACKAGE))
    folder = build.folders[PACKAGE]
    path = os.pathsep.join(filter(None, [str(folder / "python"), os.environ.get("PYTHONPATH")]))
    run = partial(build.runner.run, PYTHONPATH=path, TILEWISE_TEST_BUILD=folder, **TEST_VARIABLES)
    done = pool.submit(run, "pytest", [sys.executable, "-m", "pytest", "-q", ROOT / "tests/cuda_python"])
    return lambda: judge_pytest(done.result())


def judge_sanitizer(tool: str, runs: dict[str, Done]) -> Outcome:
    for sample, done in runs.items():
        if "Device not supported" in done.out + done.err:
            return Outcome(tool, "skipped", "compute-sanitizer does not support this device")
        if done.trouble:
            return Outcome(tool, "FAILED", done.failure())
        if sample == "tests" and "OK" not in states_of(done).values():
            return Outcome(tool, "FAILED", "no test of the sample ran")
    return Outcome(tool, "passed", f"on a sample of the {' and of the '.join(runs)}")


def start_sanitizer(build: Build, pool: Executor, tool: str) -> Started:
    samples: dict[str, list[object]] = {}
    if BENCH in build.folders:
        samples["benchmarks"] = [sys.executable, TIMING, build.file(BENCH), "sample"]
    if TESTS in build.folders:
        names = ":".join(f"*/{name}/cuda_*mma" for name in SANITIZED_TESTS)
        samples["tests"] = [build.file(TESTS), f"--gtest_filter={names}", "--gtest_color=no"]
    program = cuda_tool("compute-sanitizer")
    if not program or not samples:
        reason = build.why_missing(BENCH) if program else "compute-sanitizer is not installed"
        return partial(Outcome, tool, "skipped", reason)
    # The back end asks the driver questions whose answer may be an error, such as which context is current.
    flags = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    run = partial(build.runner.run, **TEST_VARIABLES)
    runs = {name: pool.submit(run, f"{tool}-{name}", [*flags, *words]) for name, words in samples.items()}
    return lambda: judge_sanitizer(tool, {name: done.result() for name, done in runs.items()})
