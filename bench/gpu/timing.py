"""Checks and times tilewise and its peers on a GPU, and prints Markdown. gpu_check.py runs it."""

import argparse
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from driver import DeviceError, Gpu, NoGpu, Timer
from peers import PEERS, Missing, Peer, Tensors, load_peer
from problem import Case, Library, Problem, Switches, decode_cases, prefill_cases
from report import EMULATED, RESULT, RUNNING, markdown_table

ROUNDS = 41
WARMING_ROUNDS = 5
AIM_MICROSECONDS = 6
AIM_BYTES_PER_MICROSECOND = 3e6

OURS = "tilewise"
DECODE_VARIANTS = {OURS: Switches(1, 1, 0), "no decode kernel": Switches(1, 0, 0)}
PREFILL_VARIANTS = {
    "mma": Switches(1, 1, 0),
    "mma, no block mask": Switches(0, 1, 0),
    "wgmma": Switches(1, 1, 1),
    "wgmma, no block mask": Switches(0, 1, 1),
}


@dataclass
class Row:
    case: Case
    times: dict[str, float] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def cell(self, name: str) -> str:
        return f"{self.times[name]:.1f}" if name in self.times else self.faults.get(name, "n/a")

    def ratio(self, slower: str, faster: str) -> float | None:
        return self.times[slower] / self.times[faster] if {slower, faster} <= self.times.keys() else None

    @property
    def aim(self) -> float:
        return AIM_MICROSECONDS + self.case.cache_bytes / AIM_BYTES_PER_MICROSECOND


def announce(family: str) -> None:
    """If the process then dies or hangs, its caller knows what to leave out."""
    print(RUNNING + family, file=sys.stderr, flush=True)


class Harness:
    def __init__(self, gpu: Gpu, library: Library, without: list[str]) -> None:
        gpu.make_current()
        self.gpu, self.library, self.without = gpu, library, without
        self.timer = Timer(gpu, partial(library.evict, 1 if gpu.is_emulated else 4 * gpu.cache_bytes))
        self.rounds, self.warming_rounds = (1, 0) if gpu.is_emulated else (ROUNDS, WARMING_ROUNDS)
        self.peers: list[Peer] = []
        self.notes: dict[str, str] = {}  # the first trouble with each contender
        self.wrong = 0  # of tilewise's results

    def load_peers(self) -> None:
        for name in PEERS:
            if name in self.without:
                self.notes[name] = "skipped, since it was left out"
                continue
            announce(name)
            try:
                self.peers.append(load_peer(name))
            except Missing as reason:
                self.notes[name] = f"skipped, since {reason}"
        announce(OURS)

    def usable(self, variants: dict[str, Switches]) -> dict[str, Switches]:
        if self.gpu.capability == 90 and "wgmma" not in self.without:
            return variants
        kept = {name: switches for name, switches in variants.items() if not switches.wgmma}
        if len(kept) < len(variants):
            reason = "it was left out" if self.gpu.capability == 90 else "it needs sm_90"
            self.notes["wgmma"] = f"skipped, since {reason}"
        return kept

    def is_right(self, problem: Problem, row: Row, name: str, write_output: Callable[[], object]) -> bool:
        problem.poison_output()
        write_output()
        verdict = problem.judge_output()
        if not verdict.correct:
            row.faults[name] = "WRONG"
            self.notes.setdefault(name, f"WRONG for {row.case}, with an error of {verdict.error:.1e}")
        return bool(verdict.correct)

    def check_ours(
        self, problem: Problem, row: Row, variants: dict[str, Switches]
    ) -> dict[str, Callable[[], object]]:
        calls: dict[str, Callable[[], object]] = {}
        for name, switches in variants.items():
            announce("wgmma" if switches.wgmma else OURS)
            call = partial(problem.run, switches)
            if self.is_right(problem, row, name, call):
                calls[name] = call
            else:
                self.wrong += 1
        return calls

    def check_peer(self, problem: Problem, row: Row, peer: Peer) -> dict[str, Callable[[], object]]:
        announce(peer.name)
        try:
            tensors = Tensors(problem)
            call = peer.prepare(peer.module, tensors)
            if call and self.is_right(problem, row, peer.name, lambda: tensors.out.copy_(call())):
                self.timer.microseconds(call)  # or find that it cannot be timed
                return {peer.name: call}
        except Exception as error:  # a peer can raise anything, and the others must go on
            self.gpu.wait()  # unless it has ended the context
            row.faults[peer.name] = "failed"
            self.notes.setdefault(peer.name, f"failed for {row.case}: {error!r:.300}")
        return {}

    def measure(self, case: Case, variants: dict[str, Switches], timed: bool = True) -> Row:
        row = Row(case)
        problem = Problem(self.gpu, self.library, case)
        calls = self.check_ours(problem, row, variants)
        for peer in self.peers:
            calls |= self.check_peer(problem, row, peer)
        announce(OURS)
        if timed:
            row.times = self.medians(calls)
        problem.close()
        return row

    def medians(self, calls: dict[str, Callable[[], object]]) -> dict[str, float]:
        """Each round takes all the calls, in another order."""
        times: dict[str, list[float]] = {name: [] for name in calls}
        for seed in range(self.warming_rounds + self.rounds):
            for name in random.Random(seed).sample(list(calls), len(calls)):
                times[name].append(self.timer.microseconds(calls[name]))
        return {name: statistics.median(each[self.warming_rounds :]) for name, each in times.items()}

    def print_table(self, title: str, what: str, heading: list[str], cells: list[list[str]]) -> None:
        nothing = self.medians({"": lambda: None})[""]
        print(f"### {title} on {self.gpu.description}\n")
        if self.gpu.is_emulated:
            print(f"**{EMULATED}**\n")
        print(
            f"{what}, in f16 with head size 128. Microseconds with a cold L2 cache, medians of {self.rounds} "
            f"interleaved rounds. Each includes the timer's own time, {nothing:.1f} with nothing to time.\n"
        )
        print(markdown_table(heading, cells))
        for peer in self.peers:
            if version := getattr(peer.module, "__version__", None):
                print(f"- {peer.name}: {peer.module.__name__} {version}")


def gain(rows: list[Row], slower: str, faster: str) -> list[str]:
    ratios = [ratio for row in rows if (ratio := row.ratio(slower, faster))]
    return [f"{slower} / {faster} {min(ratios):.2f} to {max(ratios):.2f}"] if ratios else []


def decode(harness: Harness) -> list[str]:
    harness.load_peers()
    rows = [harness.measure(case, DECODE_VARIANTS) for case in decode_cases(harness.gpu.is_emulated)]
    names = [*DECODE_VARIANTS, *(peer.name for peer in harness.peers)]
    harness.print_table(
        "Decode",
        "One query token over shuffled pages (SDPA gets a contiguous copy)",
        ["Shape (query/KV heads)", "Page", "Keys", "Aim", *names],
        [
            [row.case.name, str(row.case.page_size), str(row.case.keys), f"{row.aim:.1f}"]
            + [row.cell(name) for name in names]
            for row in rows
        ],
    )
    met = sum(OURS in row.times and row.times[OURS] <= row.aim for row in rows)
    aim = f"{met} of {len(rows)} cases meet the aim of {AIM_MICROSECONDS} us + bytes / 3 TB/s"
    return [aim, *(finding for name in names[1:] for finding in gain(rows, name, OURS))]


def prefill(harness: Harness) -> list[str]:
    harness.load_peers()
    variants = harness.usable(PREFILL_VARIANTS)
    rows = [harness.measure(case, variants) for case in prefill_cases(harness.gpu.is_emulated)]
    peers = [peer.name for peer in harness.peers]
    names = [*variants, *peers]
    case = rows[0].case
    harness.print_table(
        "Prefill",
        f"{case.queries} tokens with {case.heads}/{case.kv_heads} heads (timed with the block-mask pass)",
        ["Mask", *names],
        [[row.case.name, *map(row.cell, names)] for row in rows],
    )
    best = "wgmma" if "wgmma" in variants else "mma"
    pairs = [("mma, no block mask", "mma"), ("mma", "wgmma"), *((peer, best) for peer in peers)]
    return [finding for pair in pairs for finding in gain(rows, *pair)]


def sample(harness: Harness) -> list[str]:
    """Every tuned kernel once at a small size, for compute-sanitizer."""
    for cases, variants in ((decode_cases(True), DECODE_VARIANTS), (prefill_cases(True), PREFILL_VARIANTS)):
        for case in cases:
            harness.measure(case, harness.usable(variants), timed=False)
    return []


def main() -> int:
    parts = {"decode": decode, "prefill": prefill, "sample": sample}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libtilewise_gpu_bench.so")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--without", action="append", default=[], choices=["wgmma", *PEERS])
    options = parser.parse_args()
    try:
        harness = Harness(Gpu(), Library(options.library), options.without)
        findings = parts[options.part](harness)
    except (NoGpu, DeviceError) as error:
        print(error, file=sys.stderr)
        return 1
    for name, note in harness.notes.items():
        print(f"- {name}: {note}")
    verdict = f"{harness.wrong} of tilewise's results are WRONG" if harness.wrong else "tilewise is right"
    if harness.gpu.is_emulated:
        findings = ["the times mean nothing"]
    print(f"\n{RESULT}{'; '.join([verdict, *findings])}")
    return 1 if harness.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
