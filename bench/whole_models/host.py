"""Runs llama.cpp's llama-batched-bench, with or without the plugin."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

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


def wait_for_peak_memory(process: subprocess.Popen[bytes]) -> int:
    """From /proc, because a child's rusage starts from its parent's peak."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
            peak = 1024 * int(found[1])
        time.sleep(0.02)
    return peak


@dataclass(frozen=True)
class Host:
    program: Path
    tilewise: Path
    prompts: list[int]
    threads: int

    def run(self, model: Path, mode: str, tries: int = 3) -> Run:
        command: list[object] = (
            [self.program, *mode.split()] if mode in STOCK_MODES else [self.tilewise, "run", self.program]
        )
        command += ["-m", model, "-t", self.threads, "-c", max(self.prompts) + GENERATED_TOKENS]
        command += ["-npp", ",".join(map(str, self.prompts)), "-ntg", GENERATED_TOKENS, "-npl", 1]
        command += ["--output-format", "jsonl"]
        with (
            tempfile.TemporaryDirectory() as scratch,
            open(Path(scratch) / "log", "w+", errors="replace") as log,
        ):
            stats = Path(scratch) / "stats.json"
            environment = os.environ | {"TILEWISE_STATS": str(stats)}
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
            peak_bytes = wait_for_peak_memory(process)
            log.seek(0)
            output = log.read()
            rows = [json.loads(row) for row in re.findall(r'\{"n_kv_max".*\}', output)]
            if process.returncode == 0 and len(rows) < len(self.prompts) and tries > 1:
                return self.run(model, mode, tries - 1)  # llama.cpp may exit before its log is written
            if process.returncode != 0 or len(rows) != len(self.prompts):
                sys.exit(f"{output[-2000:]}\nllama.cpp failed on {model} ({mode})")
            if mode not in STOCK_MODES:
                self.report_use(stats)
        seconds = {
            Cell(stage, row["pp"]): row[field]
            for stage, field in (("prompt", "t_pp"), ("generation", "t_tg"))
            for row in rows
        }
        return Run(seconds, peak_bytes)

    def report_use(self, stats: Path) -> None:
        ops = json.loads(stats.read_text())["ops"]
        if not ops:
            sys.exit(f"The plugin was not used. To see why, run: {self.tilewise} doctor {self.program}")
        if not any("matmul" in op for device in ops.values() for op in device):
            print("  The plugin took no weight product; docs/llama-cpp.md says when.", file=sys.stderr)
