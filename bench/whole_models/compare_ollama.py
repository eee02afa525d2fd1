"""Times Ollama with the plugin against its better stock flash-attention setting, by its own clock."""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from host import GENERATED_TOKENS, Cell
from ollama_server import Ollama, serve

STOCK_MODES = {"off": "0", "on": "1"}
ENGINES = {"llama.cpp": "0", "own": "1"}
LEAST_RATIO = 0.97

# A stock setting whose first prompt takes this many times the other's gets no more of that length.
HOPELESS = 1.5

Speeds = dict[Cell, dict[str, list[float]]]


def prompt_of(depth: int, round_number: int) -> str:
    """A space and a digit are two tokens. The first letter changes, so that nothing is cached."""
    return chr(ord("A") + round_number % 26) + "".join(f" {index % 10}" for index in range(depth // 2))[:-1]


def measure(servers: dict[str, Ollama], depth: int, rounds: int, new_prompts: int, context: int) -> Speeds:
    prompts: dict[str, list[float]] = defaultdict(list)
    generations: dict[str, list[float]] = defaultdict(list)
    modes = list(servers)
    hopeless: set[str] = set()
    for number in range(rounds):
        for mode in modes[number % len(modes) :] + modes[: number % len(modes)]:
            # Without a new prompt, it generates after its last one, which is cached.
            is_new = mode not in hopeless and number < new_prompts
            prompt = prompt_of(depth, number if is_new else len(prompts[mode]) - 1)
            reply = servers[mode].generate(prompt, num_predict=GENERATED_TOKENS, num_ctx=context)
            generations[mode].append(1e9 * reply["eval_count"] / reply["eval_duration"])
            if is_new:
                prompts[mode].append(1e9 * reply["prompt_eval_count"] / reply["prompt_eval_duration"])
            print(
                f"{depth} tokens, round {number + 1}, {mode}: {reply['total_duration'] / 1e9:.1f} s",
                file=sys.stderr,
            )
        best = max(prompts[mode][0] for mode in STOCK_MODES)
        hopeless = {mode for mode in STOCK_MODES if prompts[mode][0] * HOPELESS < best}
    return {
        Cell("prompt", reply["prompt_eval_count"]): prompts,
        Cell("generation after", reply["prompt_eval_count"]): generations,
    }


def report(cell: Cell, speeds: dict[str, list[float]]) -> float:
    """Prints the cell's row, and returns its median ratio."""
    complete = [speeds[mode] for mode in STOCK_MODES if len(speeds[mode]) == len(speeds["tilewise"])]
    ratios = [ours / stock for ours, stock in zip(speeds["tilewise"], max(complete, key=median), strict=True)]
    medians = " | ".join(f"{median(speeds[mode]):.1f}" for mode in [*STOCK_MODES, "tilewise"])
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(
        f"| {cell.stage} {cell.depth} | {medians} | {median(ratios):.2f} | {spread} | {len(ratios)} |",
        flush=True,
    )
    return median(ratios)


def check_libraries(server: Ollama) -> None:
    log = server.log.read_text()
    if "tilewise: took " not in log:
        sys.exit(f"Ollama did not load the plugin:\n{log}")
    if not re.search(r"\b(AVX2|NEON)=1", log):
        sys.exit("--ollama: it loaded no CPU library with AVX2 or NEON, so it is no fair baseline")
    print(*re.findall("tilewise: took .*", log))
    print("CPU library:", *set(re.findall(r"libggml-cpu[\w.-]*", log)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tilewise", type=Path, default="build/bin/tilewise")
    parser.add_argument("--ollama", type=Path, default="build/hosts/ollama/bin/ollama")
    parser.add_argument("--model", type=Path, default="build/demo/SmolLM2-135M-Instruct-f16.gguf")
    parser.add_argument(
        "--engine", choices=ENGINES, default="llama.cpp", help="which of Ollama's two runners"
    )
    parser.add_argument("--depths", type=int, nargs="+", default=[512, 4096], help="tokens in a prompt")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--prompts", type=int, default=sys.maxsize, help="time the prompt in only this many rounds"
    )
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.prompts) < 1 or min(arguments.depths) < 2:
        parser.error("--rounds and --prompts must be 1 or more, and --depths 2 or more")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    context = max(arguments.depths) + 512
    with tempfile.TemporaryDirectory() as store, ExitStack() as running:

        def start(*launcher: str | Path, **variables: str) -> Ollama:
            variables["OLLAMA_NEW_ENGINE"] = ENGINES[arguments.engine]
            server = running.enter_context(
                serve(arguments.ollama, arguments.model, Path(store), launcher, variables)
            )
            server.generate("warm up", num_predict=4, num_ctx=context)
            return server

        servers = {
            mode: start(OLLAMA_FLASH_ATTENTION=value, TILEWISE_DEVICES="none")
            for mode, value in STOCK_MODES.items()
        }
        servers["tilewise"] = start(arguments.tilewise, "run")
        check_libraries(servers["tilewise"])
        print("| Tokens a second | Flash attention off | On | tilewise | Ratio | Range | Rounds |")
        print("| --- | --- | --- | --- | --- | --- | --- |")
        ratios = [
            report(cell, speeds)
            for depth in arguments.depths
            for cell, speeds in measure(servers, depth, arguments.rounds, arguments.prompts, context).items()
        ]
    return 0 if min(ratios) >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
