"""Timing on a noisy machine: the things compared run in turns, and only ratios within a round count."""

import statistics
import time
from collections.abc import Callable

# A model's layers evict one another from the processor's caches, so small batches cycle through this much.
COLD_BYTES = 192 << 20


class Turns:
    def __init__(
        self, runs: dict[str, Callable[[], object]], min_rounds: int, seconds: float, pause: float = 0
    ) -> None:
        """`pause` lets the last run's threads stop spinning. Every run must have been called once before."""
        self.rounds: list[dict[str, float]] = []
        while len(self.rounds) < min_rounds or sum(sum(times.values()) for times in self.rounds) < seconds:
            names = list(runs)[:: -1 if len(self.rounds) % 2 else 1]
            self.rounds.append({})
            for name in names:
                if pause:
                    time.sleep(pause)
                start = time.perf_counter()
                runs[name]()
                self.rounds[-1][name] = time.perf_counter() - start

    def seconds(self, name: str) -> float:
        return statistics.median(times[name] for times in self.rounds)

    def ratio(self, name: str, base: str) -> float:
        return statistics.median(times[name] / times[base] for times in self.rounds)
