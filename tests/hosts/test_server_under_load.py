"""llama-server under a mixed load from four clients, beside stock's two modes.

TILEWISE_TEST_LOAD gives the requests, the weights' type, the cache's, and n, where stock's slower servers get
every nth request that has an answer. pytest -s shows the figures.
"""

import math
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from llama_server import serve
from small_model import LAYERS

LOAD, WEIGHTS, CACHE, EVERY = os.environ.get("TILEWISE_TEST_LOAD", "36 Q8_0 q8_0 1").split()
REQUESTS = int(LOAD)
SLOTS = 4
WORDS = Path("/usr/share/common-licenses/GPL-3").read_text().split()
LONGEST = 24


def passage(seed):
    draw = random.Random(seed)
    start = draw.randrange(len(WORDS) - LONGEST)
    return " ".join(WORDS[start : start + draw.randint(4, LONGEST)])


class Completion(NamedTuple):
    first_tokens: dict[int, float]  # the likeliest, with their log-probabilities
    reused_tokens: int


def complete(server, prompt, slot):
    body = {
        "prompt": prompt,
        "id_slot": slot,
        "n_predict": 3,
        "ignore_eos": True,
        "temperature": 0,
        "n_probs": 100,
    }
    reply = server.request("/completion", body)
    assert reply["tokens_predicted"] == 3
    likeliest = reply["completion_probabilities"][0]["top_logprobs"]
    return Completion({token["id"]: token["logprob"] for token in likeliest}, reply["timings"]["cache_n"])


def fresh(server, number, slot):
    return complete(server, passage(number), slot)


def reused(server, number, slot):
    complete(server, passage(number), slot)
    return complete(server, f"{passage(number)} {passage(REQUESTS + number)}", slot)


def restored(server, number, slot):
    state = {"filename": f"slot{slot}"}
    complete(server, passage(number), slot)
    server.request(f"/slots/{slot}?action=save", state)
    server.request(f"/slots/{slot}?action=erase", {})
    server.request(f"/slots/{slot}?action=restore", state)
    return complete(server, f"{passage(number)} and", slot)


def cancelled(server, number, slot):
    body = {"prompt": passage(number), "id_slot": slot, "n_predict": 200, "ignore_eos": True, "stream": True}
    with server.open("/completion", body) as stream:
        assert stream.readline().startswith(b"data:")


def embedded(server, number, slot):
    return server.request("/v1/embeddings", {"input": passage(number)})["data"][0]["embedding"]


KINDS = [fresh, reused, cancelled, restored, embedded]


def kind_of(number):
    return KINDS[number % len(KINDS)]


def send(server, numbers):
    """Each client keeps to a slot. What it left there stays, unless an embedding takes that slot."""

    def client(slot):
        return {number: kind_of(number)(server, number, slot) for number in numbers[slot::SLOTS]}

    with ThreadPoolExecutor(SLOTS) as pool:
        return {number: answer for some in pool.map(client, range(SLOTS)) for number, answer in some.items()}


def divergence(reference, other):
    """KL, with the tokens that either leaves out taken as one."""
    reference, other = reference.first_tokens, other.first_tokens
    p, q = ([math.exp(one[token]) for token in reference.keys() & other.keys()] for one in (reference, other))
    p.append(max(1 - sum(p), 1e-9))
    q.append(max(1 - sum(q), 1e-9))
    return sum(a * math.log(a / b) for a, b in zip(p, q, strict=True))


def mean_distance(distance, kinds, reference, answers):
    return fmean(
        distance(reference[number], answers[number]) for number in reference if kind_of(number) in kinds
    )


def test_memory_stays_flat_and_answers_stay_close(build, programs, quantized, stats, tmp_path):
    command = [programs / "llama-server", *quantized(WEIGHTS), "-np", SLOTS, "--kv-unified", "-c", 1024]
    # Its store of old prompts grows by design.
    command += ["--embeddings", "--pooling", "mean", "--slot-save-path", tmp_path, "--cache-ram", 0]
    with_cache = [*command, "-ctk", CACHE, "-ctv", CACHE]
    numbers = range(1, REQUESTS + 1)

    ours, heap = {}, []
    with serve([build / "bin/tilewise", "run", *with_cache], tmp_path / "log") as server:
        # llama.cpp's buffers become resident only as they are used, so the largest batch comes first.
        server.request("/v1/embeddings", {"input": " ".join(WORDS[: SLOTS * 2 * LONGEST])})
        for quarter in range(4):
            ours |= send(server, numbers[quarter * REQUESTS // 4 : (quarter + 1) * REQUESTS // 4])
            heap.append(server.heap_bytes())
    assert stats()["ops"]["cpu"]["attention"] >= REQUESTS * LAYERS // SLOTS
    kinds = Counter(kind_of(number).__name__ for number in numbers)
    missed = sum(
        ours[number].reused_tokens < 3 for number in numbers if kind_of(number) in (reused, restored)
    )
    assert missed <= kinds["embedded"]

    answered = [number for number in numbers if kind_of(number) is not cancelled]
    compared = answered[:: int(EVERY)]
    with serve([*command, "-fa", "off"], tmp_path / "log") as server:
        reference = send(server, compared)
        assert "tilewise: " not in server.log.read_text()
    with serve([*with_cache, "-fa", "on"], tmp_path / "log") as server:
        stock = send(server, compared)
        assert "tilewise: " not in server.log.read_text()
    kl = partial(mean_distance, divergence, [fresh, reused, restored], reference)
    apart = partial(mean_distance, math.dist, [embedded], reference)

    print(f"\n{WEIGHTS}, {CACHE} cache: {dict(kinds)}; {missed} prompts were not reused")
    print("MiB after each quarter:", [round(size / 2**20, 1) for size in heap])
    print(f"Of {len(compared)}, KL {kl(ours):.2e}, stock's {kl(stock):.2e};", end=" ")
    print(f"embeddings {apart(ours):.2e}, stock's {apart(stock):.2e}")
    assert heap[-1] <= 1.05 * heap[0]
    assert kl(ours) <= 2 * kl(stock)
    assert apart(ours) <= 2 * apart(stock)
