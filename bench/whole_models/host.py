"""Runs llama.cpp's llama-batched-bench, with or without the plugin."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

STOCK_MODES = ("-fa on", "-fa off")
MODES = (*STOCK_MODES, "tilewise")
GENERATED_TOKENS = 32


@dataclass(frozen=True)
class Cell:
    """A prompt of this many tokens, or generation after one."""

    stage: str
    depth: int

    @property
    def tokens(self) -> int:
        return self.depth if self.stage == "prompt" else GENERATED_TOKENS


@dataclass(frozen=True)
class Run:
    seconds: dict[Cell, float]
    peak_bytes: float


# One run of each mode.
Round = dict[str, Run]


def in_turns(index: int) -> tuple[str, ...]:
    """The order of the modes in a round."""
    first = index % len(MODES)
    return MODES[first:] + MODES[:first]


def progress(title: str, rounds: int) -> Iterator[int]:
    for index in range(rounds):
        print(f"{title}: round {index + 1} of {rounds}", file=sys.stderr, flush=True)
        yield index


def require_simd(program: Path) -> str:
    """Returns llama.cpp's own list of what it was built for."""
    linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    found = re.search(r"libllama\.so\S* => (/.*) \(", linked)
    if found is None:
        sys.exit(f"--program: {program} is not a llama.cpp program with shared libraries")
    library = ctypes.CDLL(found[1])
    if library.ggml_backend_reg_count() == 0:
        library.ggml_backend_load_all_from_path(os.fsencode(program.resolve().parent))
    library.llama_print_system_info.restype = ctypes.c_char_p
    features: str = library.llama_print_system_info().decode()
    if not re.search(r"\b(AVX2|NEON) = 1", features):
        sys.exit(f"--program: {program} was built without AVX2 or NEON, so it is no fair baseline")
    return features


@dataclass(frozen=True)
class Program:
    """A running llama-batched-bench."""

    title: str
    process: subprocess.Popen[str]
    output: IO[str]
    log: Path

    def peak_bytes(self) -> int:
        """From /proc, because a child's rusage starts from its parent's peak. It is 0 after the exit."""
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())
        return 1024 * int(found[1]) if found else 0

    def fail(self) -> NoReturn:
        sys.exit(f"{self.log.read_text(errors='replace')[-2000:]}\nllama.cpp failed on {self.title}")


@dataclass(frozen=True)
class Host:
    program: Path
    tilewise: Path
    prompts: list[int]
    threads: int

    @contextmanager
    def start(self, model: Path, mode: str, flags: list[str]) -> Iterator[Program]:
        """On leaving, waits for the program, and checks that it ended well and did use the plugin."""
        command: list[object] = (
            [self.program, *mode.split()] if mode in STOCK_MODES else [self.tilewise, "run", self.program]
        )
        command += ["-m", model, "-t", self.threads, "-c", max(self.prompts) + GENERATED_TOKENS]
        command += ["-npl", 1, "--output-format", "jsonl", *flags]
        with tempfile.TemporaryDirectory() as scratch, open(Path(scratch) / "log", "w") as log:
            stats = Path(scratch) / "stats.json"
            environment = os.environ | {"TILEWISE_STATS": str(stats)}
            if mode in STOCK_MODES:
                environment["TILEWISE_DEVICES"] = "none"  # or a drop-in would serve this side too
            process = subprocess.Popen(
                list(map(str, command)), stdout=subprocess.PIPE, stderr=log, env=environment, text=True
            )
            assert process.stdout
            program = Program(f"{model} ({mode})", process, process.stdout, Path(log.name))
            try:
                yield program
            except BaseException:
                process.kill()
                raise
            finally:
                process.wait()
                program.output.close()
            if process.returncode != 0:
                program.fail()
            if mode not in STOCK_MODES:
                self.report_use(stats, program.log)

    def report_use(self, stats: Path, log: Path) -> None:
        ops = json.loads(stats.read_text())["ops"]
        if not ops:
            sys.exit(f"The plugin was not used. To see why, run: {self.tilewise} doctor {self.program}")
        for line in re.findall("tilewise: took .*", log.read_text(errors="replace")):
            print(f"  {line}", file=sys.stderr)
