"""Times whole models in llama.cpp, stock and with tilewise in turns."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from host import MODES, Host, require_simd
from results import Round, Row, extrapolate, save, summarize, table
from shape_models import SHAPES, write_model


def measure(host: Host, name: str, rounds: int, full_depth: bool, scratch: Path) -> list[Row]:
    shape = SHAPES.get(name)
    # Cuts would save little of a shallow model.
    cut = shape is not None and not full_depth and sum(shape.cuts) < shape.layers / 1.5
    if shape is None:
        files = [Path(name).expanduser()]
    else:
        files = [write_model(name, layers, scratch) for layers in (shape.cuts if cut else [shape.layers])]
    done: list[Round] = []
    for index in range(rounds):
        done.append({})
        for mode in MODES[index % 3 :] + MODES[: index % 3]:
            print(f"{name}: round {index + 1} of {rounds}, {mode}", file=sys.stderr, flush=True)
            runs = [host.run(file, mode) for file in files]
            done[-1][mode] = (
                extrapolate(runs[0], runs[1], shape.cuts, shape.layers) if shape and cut else runs[0]
            )
    cuts = list(shape.cuts) if shape and cut else []
    return [summarize(name, cuts, done, cell) for cell in done[0]["tilewise"].seconds]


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
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--full-depth", action="store_true", help="never extrapolate from two cuts")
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
        "rounds": arguments.rounds,
    }
    host = Host(arguments.program, arguments.tilewise, arguments.prompts, arguments.threads)
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"--out: {error}")
    rows: list[Row] = []
    for name in dict.fromkeys(arguments.models):
        with tempfile.TemporaryDirectory(dir=arguments.out) as scratch:
            rows += measure(host, name, arguments.rounds, arguments.full_depth, Path(scratch))
        save(rows, setup, arguments.out)  # after each model, since a whole run takes hours
    print(f"\n{table(rows)}\nThe table, JSON and chart are in {arguments.out}")


if __name__ == "__main__":
    main()
