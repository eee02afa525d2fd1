"""The arithmetic that turns a few timed steps into the time of a whole prompt in a whole model."""

from dataclasses import dataclass

import numpy as np

MICRO_BATCH = 512


@dataclass(frozen=True)
class Cut:
    """A model with fewer layers. Its kinds of layer repeat with a period, and only whole periods are gone."""

    layers: int
    period: int
    periods_gone: int

    @staticmethod
    def of(layers: int, period: int) -> "Cut":
        """Keeps a period between the first layer, which starts cold, and the last, which may skip tokens."""
        periods_gone = max(layers - 2 - period, 0) // period
        return Cut(layers - periods_gone * period, period, periods_gone)

    def with_all_layers(self, step_seconds: float, period_seconds: float) -> float:
        return step_seconds + self.periods_gone * period_seconds


def sampled_depths(longest_prompt: int, window: int) -> list[int]:
    """Where to time a micro-batch. Its cost bends where a window fills, and is near linear elsewhere."""
    bend = -(-window // MICRO_BATCH) * MICRO_BATCH if window else 2048 - MICRO_BATCH
    last = longest_prompt - MICRO_BATCH
    return sorted({min(depth, last) for depth in (0, bend, 8192 - MICRO_BATCH, last)})


def prompt_seconds(tokens: int, seconds_by_depth: dict[int, float]) -> float:
    depths, seconds = zip(*sorted(seconds_by_depth.items()), strict=True)
    return float(np.interp(range(0, tokens, MICRO_BATCH), depths, seconds).sum())
