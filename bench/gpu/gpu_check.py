"""Checks and times the CUDA back end on a GPU, offline and installing nothing.

Exits with 1 if a step failed or none could run, and with 2 if there is no GPU. A missed aim is no failure.
"""

import argparse
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from building import Build
from driver import Gpu, NoGpu
from report import EMULATED, Outcome, markdown_table
from runner import Runner, processors
from steps import SANITIZERS, start_conformance, start_pytest, start_sanitizer, time_part

# With what it takes to stop the last commands, eight minutes.
SECONDS = 465


def run_steps(build: Build) -> list[Outcome]:
    # The timing has the GPU to itself. The rest shares it, and all the time that is left.
    outcomes = [*time_part(build, "decode"), *time_part(build, "prefill")]
    pool = ThreadPoolExecutor(max(2, processors() * 3 // 4))
    started = [start_pytest(build, pool), *(start_sanitizer(build, pool, tool) for tool in SANITIZERS)]
    return outcomes + [finish() for finish in [start_conformance(build, pool), *started]]


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder; the work goes to gpu-check/ in it")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="the limit for all steps together")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--no-build", action="store_true", help="take what is built already")
    only.add_argument("--build-only", action="store_true", help="build what can be carried to a GPU machine")
    options = parser.parse_args()
    start = time.monotonic()

    if not options.build_only:
        try:
            gpu = Gpu()
        except NoGpu as reason:
            print(f"No GPU: {reason}. Nothing was built or checked.")
            return 2
        print(f"## The CUDA back end on {gpu.description}\n")
        if gpu.is_emulated:
            print(f"**{EMULATED}**\n")

    folder = options.build.resolve()
    runner = Runner(folder / "gpu-check/logs", 24 * 3600 if options.build_only else options.seconds)
    build = Build(folder, runner)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        built = build.make(wanted=not options.no_build)
        checks = [] if options.build_only else run_steps(build)
    except KeyboardInterrupt:
        runner.stop_all()
        return 130

    outcomes = [built, *checks]
    print("### Summary\n")
    print(markdown_table(["Step", "Outcome", "Detail"], [[o.step, o.state, o.detail] for o in outcomes]))
    failed = sum(outcome.state == "FAILED" for outcome in outcomes)
    skipped = sum(outcome.state == "skipped" for outcome in outcomes)
    print(f"{failed} failed and {skipped} skipped, in {time.monotonic() - start:.0f} s. Logs: {runner.logs}")
    if all(outcome.state == "skipped" for outcome in checks or outcomes):
        print("Nothing was checked.")
        return 1
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
