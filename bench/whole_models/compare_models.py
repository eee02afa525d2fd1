"""Times whole models in llama.cpp, stock and with tilewise in turns."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import whole_prompts
from host import Host, require_simd
from results import Row, save, summarize, table
from shape_models import SHAPES, write_model

# Those that two cores get through at their full depth in minutes.
SMALL_SHAPES = ["gemma3-270m", "qwen3-0.6b", "gemma3-1b"]


def measure(host: Host, name: str, arguments: argparse.Namespace, scratch: Path) -> list[Row]:
    model, cut_to_layers = Path(name).expanduser(), None
    if shape := SHAPES.get(name):
        if arguments.layers and arguments.layers < shape.layers:
            cut_to_layers = arguments.layers
        model = write_model(name, cut_to_layers or shape.layers, scratch)
        with model.open("rb") as file:
            os.fsync(file.fileno())  # or it would be written out during the timings
    rounds = whole_prompts.measure(host, model, arguments.rounds)
    return summarize(name if shape else model.stem, cut_to_layers, rounds)


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {word}")
    return int(word)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=SMALL_SHAPES, help=f"GGUF files, or of: {', '.join(SHAPES)}"
    )
    parser.add_argument(
        "--prompts",
        type=lambda words: sorted({positive(word) for word in words.split(",")}),
        default=[512, 4096],
        help="lengths, with commas; generation is timed after each",
    )
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--layers", type=positive, help="cut each shape to this many, which flatters attention"
    )
    parser.add_argument("--program", type=Path, required=True, help="llama-batched-bench")
    parser.add_argument("--tilewise", type=Path, required=True, help="the command")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    arguments = parser.parse_args()
    if not os.access(arguments.tilewise, os.X_OK):
        parser.error(f"--tilewise: there is no program {arguments.tilewise}")
    for name in arguments.models:
        if name not in SHAPES and not Path(name).expanduser().is_file():
            parser.error(f"models: {name} is neither a file nor one of {', '.join(SHAPES)}")
    return arguments


def main() -> None:
    arguments = read_arguments()
    setup = {
        "llama_cpp": require_simd(arguments.program),
        "threads": arguments.threads,
        "method": "whole prompts",
    }
    host = Host(arguments.program, arguments.tilewise, arguments.prompts, arguments.threads)
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"--out: {error}")
    rows: list[Row] = []
    for name in dict.fromkeys(arguments.models):
        with tempfile.TemporaryDirectory(dir=arguments.out) as scratch:
            rows += measure(host, name, arguments, Path(scratch))
        save(rows, setup, arguments.out)  # after each model, so that a run may be stopped early
    print(f"\n{table(rows)}\nThe table, JSON and chart are in {arguments.out}")


if __name__ == "__main__":
    main()
