"""Times tilewise and PyTorch's scaled_dot_product_attention in turns, on the same tensors."""

import argparse
import itertools
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional
from turns import COLD_BYTES, Turns

import tilewise

# name: heads, KV heads, head size
MODELS = {"llama8b": (32, 8, 128), "qwen2-7b": (28, 4, 128), "gemma3-1b": (4, 1, 256), "gpt2": (12, 12, 64)}
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# name: queries, keys
BATCHES = {
    "decode-4k": (1, 4096),
    "decode-16k": (1, 16384),
    "prefill-512": (512, 512),
    "prefill-2k": (2048, 2048),
}

LEAST_ROUNDS = 5


def compare(
    name: str, shape: tuple[int, int, int], queries: int, keys: int, dtype: torch.dtype, seconds: float
) -> None:
    heads, kv_heads, size = shape
    q = torch.randn(1, heads, queries, size).to(dtype)
    cache = torch.randn(2, 1, kv_heads, keys, size).to(dtype)
    layers = [tuple(cache.clone()) for _ in range(max(COLD_BYTES // cache.nbytes, 1) if queries == 1 else 1)]

    def run(attend: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        return [attend(q, k, v, is_causal=queries > 1, enable_gqa=True) for k, v in layers]

    ours, theirs = (
        partial(run, tilewise.scaled_dot_product_attention),
        partial(run, functional.scaled_dot_product_attention),
    )
    torch.testing.assert_close(ours()[0], theirs()[0], atol=2e-2, rtol=2e-2)
    turns = Turns({"ours": ours, "theirs": theirs}, LEAST_ROUNDS, seconds)
    our_time, their_time, ratio = (
        turns.seconds("ours"),
        turns.seconds("theirs"),
        turns.ratio("theirs", "ours"),
    )
    scale = 1e3 / len(layers)
    print(f"{name:30} {our_time * scale:11.3f} {their_time * scale:11.3f} {ratio:8.2f}x", flush=True)


def time_tiny_calls() -> None:
    q, k = torch.ones(1, 1, 1, 64), torch.ones(1, 1, 1, 64)
    lengths = torch.ones(1, dtype=torch.int32)
    calls = {
        "flash_attn_func, NumPy": partial(tilewise.flash_attn_func, q.numpy(), k.numpy(), k.numpy()),
        "flash_attn_func": partial(tilewise.flash_attn_func, q, k, k),
        "flash_attn_with_kvcache": partial(tilewise.flash_attn_with_kvcache, q, k, k, cache_seqlens=lengths),
        "scaled_dot_product_attention": partial(tilewise.scaled_dot_product_attention, q, k, k),
        "PyTorch's": partial(functional.scaled_dot_product_attention, q, k, k),
    }
    print("\nA tiny call, in microseconds")
    for name, call in calls.items():
        print(f"{name:30} {statistics.median(timeit.repeat(call, number=1000, repeat=21)) * 1e3:11.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="", help="only the cases whose name contains this")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each case")
    options = parser.parse_args()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print(f"{'case':30} {'tilewise ms':>11} {'PyTorch ms':>11} {'speed-up':>9}")
    for batch, model, type_name in itertools.product(BATCHES, MODELS, TYPES):
        if options.case in (name := f"{batch}-{model}-{type_name}"):
            compare(name, MODELS[model], *BATCHES[batch], TYPES[type_name], options.seconds)
    time_tiny_calls()


if __name__ == "__main__":
    main()
