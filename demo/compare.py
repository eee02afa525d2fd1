"""Answer a question about a long text in llama.cpp, with and without tilewise, and print both speeds."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import long_text
from get_llama_cpp import llama_program

DAYS = 200
ANSWER_TOKENS = 48


@dataclass(frozen=True)
class Run:
    answer: str
    prompt_tokens: int
    prompt_speed: float
    answer_speed: float


def timing(log: str, stage: str) -> tuple[int, float]:
    """The tokens of a stage, and their number per second, from llama.cpp's closing lines."""
    found = re.search(rf":\s+{stage} time =\s*([\d.]+) ms /\s*(\d+) ", log)
    if found is None:
        sys.exit(f"llama.cpp printed no {stage} time:\n{log[-2000:]}")
    return int(found[2]), 1000 * int(found[2]) / max(float(found[1]), 1e-3)


def ask(title: str, command: list[str], environment: dict[str, str] | None = None) -> Run:
    print(f"\n{title}", flush=True)
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=environment
    )
    if done.returncode != 0:
        sys.exit(f"llama.cpp failed:\n{done.stderr[-2000:]}")
    tokens, prompt_speed = timing(done.stderr, "prompt eval")
    answer = " ".join(done.stdout.replace("[end of text]", "").split())
    run = Run(answer, tokens, prompt_speed, timing(done.stderr, "eval")[1])
    print(f"  {run.answer}")
    print(
        f"  prompt of {tokens} tokens: {prompt_speed:.0f} tokens/s; answer: {run.answer_speed:.1f} tokens/s"
    )
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="tilewise's build folder")
    parser.add_argument("--model", type=Path, required=True, help="a GGUF file")
    arguments = parser.parse_args()
    model = arguments.model.expanduser()
    if not model.is_file():
        sys.exit(f"MODEL: there is no file {model}")
    program = llama_program(arguments.build / "demo", "llama-completion")

    print(f"\n{model.name} reads {DAYS} days of a lighthouse's log. {long_text.QUESTION}")
    command = [str(program), "-m", str(model), "-p", long_text.prompt(DAYS), "-n", str(ANSWER_TOKENS)]
    command += ["-c", "8192", "--temp", "0", "--single-turn", "--no-display-prompt"]
    stock = [ask(f"llama.cpp, -fa {mode}", [*command, "-fa", mode]) for mode in ("on", "off")]
    with tempfile.TemporaryDirectory() as scratch:
        stats = Path(scratch) / "stats.json"
        launcher = [str(arguments.build / "bin" / "tilewise"), "run"]
        ours = ask("tilewise run llama.cpp", launcher + command, os.environ | {"TILEWISE_STATS": str(stats)})
        if not stats.exists() or not json.loads(stats.read_text())["ops"]:
            sys.exit(f"The plugin was not used. To see why, run: {launcher[0]} doctor {program}")

    prompt_gain = ours.prompt_speed / max(run.prompt_speed for run in stock)
    answer_gain = ours.answer_speed / max(1e-9, *(run.answer_speed for run in stock))
    print("\nAgainst llama.cpp's better mode, from one run of each:")
    print(f"  prompt {prompt_gain:.2f}x, answer {answer_gain:.2f}x")


if __name__ == "__main__":
    main()
