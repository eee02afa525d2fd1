"""Times whole models in llama.cpp, stock and with tilewise in turns."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import sampled_steps
import whole_prompts
from estimate import MICRO_BATCH, Cut
from host import Host, require_simd
from results import Row, save, summarize, table
from shape_models import SHAPES, write_model


def measure(host: Host, name: str, arguments: argparse.Namespace, scratch: Path) -> list[Row]:
    model, cut, window = Path(name).expanduser(), None, 0
    if shape := SHAPES.get(name):
        if not arguments.all_layers and not arguments.whole_prompts:
            cut = Cut.of(shape.layers, shape.period)
        model, window = write_model(name, cut.layers if cut else shape.layers, scratch), shape.window
        with model.open("rb") as file:
            os.fsync(file.fileno())  # or it would be written out during the timings
    if arguments.whole_prompts:
        rounds = whole_prompts.measure(host, model, arguments.rounds)
    else:
        rounds = sampled_steps.measure(
            host, arguments.timer, model, cut, window, arguments.rounds, arguments.generation_rounds
        )
    return summarize(name, cut.layers if cut else None, rounds)


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {word}")
    return int(word)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=list(SHAPES), help=f"GGUF files, or of: {', '.join(SHAPES)}"
    )
    parser.add_argument(
        "--prompts",
        type=lambda words: sorted({positive(word) for word in words.split(",")}),
        default=[512, 2048, 4096, 8192, 16384],
        help="lengths, with commas; generation is timed after each",
    )
    parser.add_argument("--rounds", type=positive, default=3, help="of prompts")
    parser.add_argument("--generation-rounds", type=positive, default=7)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--all-layers", action="store_true", help="do not cut a shape's layers")
    parser.add_argument(
        "--whole-prompts",
        action="store_true",
        help="estimate nothing: run every token through every layer, and generate once a round",
    )
    parser.add_argument(
        "--timer", type=Path, help="libtilewise-step-timer.so; by default, in the command's lib/"
    )
    parser.add_argument("--program", type=Path, required=True, help="llama-batched-bench")
    parser.add_argument("--tilewise", type=Path, required=True, help="the command")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    arguments = parser.parse_args()
    if not os.access(arguments.tilewise, os.X_OK):
        parser.error(f"--tilewise: there is no program {arguments.tilewise}")
    if not arguments.whole_prompts and any(length % MICRO_BATCH for length in arguments.prompts):
        parser.error(f"--prompts: without --whole-prompts, each must be a multiple of {MICRO_BATCH}")
    arguments.timer = arguments.timer or arguments.tilewise.parent / "../lib/libtilewise-step-timer.so"
    for name in arguments.models:
        if name not in SHAPES and not Path(name).expanduser().is_file():
            parser.error(f"models: {name} is neither a file nor one of {', '.join(SHAPES)}")
    return arguments


def main() -> None:
    arguments = read_arguments()
    setup = {
        "llama_cpp": require_simd(arguments.program),
        "threads": arguments.threads,
        "method": "whole prompts" if arguments.whole_prompts else "sampled steps",
    }
    if not arguments.whole_prompts and not arguments.timer.is_file():
        sys.exit(f"--timer: there is no file {arguments.timer}; `make bench-models` builds it")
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
