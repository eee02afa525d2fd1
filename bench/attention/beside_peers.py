"""Times the cases of `tilewise bench` in the plugin, in ggml's own CPU back end and in PyTorch, in turns."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ggml_attention import Floats, Ggml, Graph
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from torch.nn import functional
from turns import COLD_BYTES, Turns

MOST_COLD_QUERIES = 64
# ggml sums in float16 in places, and rounds its queries to a quantized cache's type.
AGREEMENT = 5e-2
random = np.random.default_rng(0)


def make_mask(words: str, queries: int, keys: int) -> Floats:
    pattern, _, digits = words.partition(":")
    number = int(digits or 1)
    token, key = np.ogrid[:queries, :keys]
    age = keys - queries + token - key
    if pattern == "blocks":
        mask: Floats = random.uniform(-1, 1, age.shape).astype(np.float32)
        for top, start in random.integers(age.shape, size=(age.size // (2 * 16 * 128), 2)):
            mask[top : top + 16, start : start + 128] = -np.inf
        return mask
    seen = {
        "causal": age >= 0,
        "window": (age >= 0) & (age < number),
        "slots": key * number // keys == token * number // queries,
        "interleaved": key % number == token % number,
    }[pattern]
    return np.array(np.where(seen, 0, -np.inf), np.float32)


def in_pytorch(
    q: Floats, cache: Floats, mask: Floats, layers: int, dtype: torch.dtype
) -> Callable[[], object]:
    def by_head(array: Floats) -> torch.Tensor:
        return torch.from_numpy(array).transpose(0, 1).to(dtype).contiguous()[None]

    queries = by_head(q)
    caches = [(by_head(cache[0]).clone(), by_head(cache[1]).clone()) for _ in range(layers)]
    # Its flag lets it skip blocks, but means this mask only where there are as many keys as queries.
    causal = np.array_equal(mask, make_mask("causal", len(q), len(q)))
    bias = None if causal or not mask.any() else torch.from_numpy(mask).to(dtype)
    return lambda: [
        functional.scaled_dot_product_attention(queries, k, v, bias, is_causal=causal, enable_gqa=True)
        for k, v in caches
    ]


def compare(ggml: Ggml, case: dict[str, Any], rounds: int) -> str:
    shape = case["shape"]
    q = random.standard_normal((shape["queries"], shape["heads"], shape["head_size"]), np.float32)
    cache = random.standard_normal((2, shape["keys"], shape["kv_heads"], shape["head_size"]), np.float32)
    mask = make_mask(shape["mask"], shape["queries"], shape["keys"])
    sinks = random.standard_normal(shape["heads"], np.float32) if shape["sinks"] else None
    cache_type = GGMLQuantizationType[shape["type"].upper()]
    block_values, block_bytes = GGML_QUANT_SIZES[cache_type]
    cold_layers = max(COLD_BYTES * block_values // (cache.size * block_bytes), 1)
    layers = cold_layers if len(q) <= MOST_COLD_QUERIES else 1

    with closing(Graph(ggml, q, cache, cache_type, mask, sinks, layers)) as graph:
        ours, theirs = graph.result(ggml.plugin), graph.result(ggml.stock)
        if not np.linalg.norm(ours - theirs) <= AGREEMENT * np.linalg.norm(theirs):
            sys.exit(f"{case['name']}: the plugin and ggml disagree")
        if np.array_equal(ours, theirs):
            sys.exit(f"{case['name']}: the same kernel ran on both sides")
        peers: dict[str, Callable[[], object]] = {"ggml": partial(graph.run, ggml.stock)}
        for dtype in (torch.float32, torch.bfloat16) if block_values == 1 else ():
            peers[str(dtype)] = in_pytorch(q, cache, mask, layers, dtype)
            peers[str(dtype)]()
        turns = Turns({"ours": partial(graph.run, ggml.plugin), **peers}, rounds, 0, pause=0.02)
    ratios = [f"{turns.ratio(name, 'ours'):.2f}" for name in peers]
    cells = [case["name"], f"{case['ms']:.3g}", f"{case['of_floor']:.2f}", *ratios, "", ""][:6]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", default="", choices=["", "prefill", "masked", "decode"])
    parser.add_argument("--build", type=Path, required=True, help="tilewise's build folder")
    parser.add_argument("--ggml", type=Path, required=True, help="a libggml.so built for this processor")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    options = parser.parse_args()
    threads = torch.get_num_threads()
    ggml = Ggml(options.ggml.resolve(), options.build.resolve() / "lib/libggml-tilewise.so", threads)
    command = [options.build / "bin/tilewise", "bench", options.group, "--json", "--seconds", "1"]
    report = json.loads(
        subprocess.run([*command, "--threads", str(threads)], stdout=subprocess.PIPE, check=True).stdout
    )
    peers = f"ggml {ggml.version().decode()}, PyTorch {torch.__version__}"
    print(f"{report['instruction_set']}, {threads} threads, {peers}")
    print("The last three columns say how many times as long the peer takes.\n")
    print("| Case | ms | Floor / time | ggml | PyTorch, f32 | PyTorch, bf16 |\n" + "| --- " * 6 + "|")
    for case in report["cases"]:
        print(compare(ggml, case, options.rounds), flush=True)


if __name__ == "__main__":
    main()
