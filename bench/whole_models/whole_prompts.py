"""Times real prompts from start to end, and generation after each."""

import json
import re
import time
from pathlib import Path

from host import GENERATED_TOKENS, Cell, Host, Round, Run, in_turns, progress


def run(host: Host, model: Path, mode: str, tries: int = 3) -> Run:
    lengths = ["-npp", ",".join(map(str, host.prompts)), "-ntg", str(GENERATED_TOKENS)]
    with host.start(model, mode, lengths) as program:
        peak_bytes = 0
        while program.process.poll() is None:
            peak_bytes = program.peak_bytes() or peak_bytes
            time.sleep(0.02)
        rows = [json.loads(row) for row in re.findall(r'\{"n_kv_max".*\}', program.output.read())]
        if len(rows) < len(host.prompts) and (tries == 1 or program.process.returncode != 0):
            program.fail()
    if len(rows) < len(host.prompts):
        return run(host, model, mode, tries - 1)  # llama.cpp may exit before its log is written
    seconds = {
        Cell(stage, row["pp"]): row[field]
        for stage, field in (("prompt", "t_pp"), ("generation", "t_tg"))
        for row in rows
    }
    return Run(seconds, peak_bytes)


def measure(host: Host, model: Path, rounds: int) -> list[Round]:
    return [
        {mode: run(host, model, mode) for mode in in_turns(index)} for index in progress(model.stem, rounds)
    ]
