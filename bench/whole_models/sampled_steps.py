"""Times single steps at a few depths, in one live llama.cpp for each mode. step_timer.c is the other end."""

import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

from estimate import MICRO_BATCH, Cut, prompt_seconds, sampled_depths
from host import GENERATED_TOKENS, MODES, Cell, Host, Program, Round, Run, in_turns, progress

TIMED_TOKENS = 8

# Long enough for the last program's OpenMP threads to stop spinning.
SETTLING_SECONDS = 0.02


class Sampler:
    def __init__(self, programs: dict[str, Program], cut: Cut | None) -> None:
        self.programs = programs
        self.cut = cut

    def steps(self, mode: str, depth: int, tokens: int, count: int) -> list[float]:
        """The seconds that each would take with all the model's layers."""
        program = self.programs[mode]
        time.sleep(SETTLING_SECONDS)
        with suppress(BrokenPipeError):
            print(depth, tokens, count, self.cut.period if self.cut else 0, file=program.input, flush=True)
        try:
            answer = json.loads(program.output.readline())
        except json.JSONDecodeError:
            program.fail()
        return [self.cut.with_all_layers(step, period) if self.cut else step for step, period in answer]

    def in_turns(self, index: int, depths: list[int], tokens: int, count: int) -> dict[str, dict[int, float]]:
        """The seconds of a step by mode and depth."""
        seconds: dict[str, dict[int, float]] = {mode: {} for mode in MODES}
        for depth in depths:
            # All get there first, so that the timings to be compared lie close together.
            for mode in MODES:
                self.steps(mode, depth, tokens, 0)
            for mode in in_turns(index):
                seconds[mode][depth] = median(self.steps(mode, depth, tokens, count))
        return seconds

    def prompt_round(self, index: int, prompts: list[int], depths: list[int]) -> Round:
        return {
            mode: self.run(
                mode, {Cell("prompt", length): prompt_seconds(length, times) for length in prompts}
            )
            for mode, times in self.in_turns(index, depths, MICRO_BATCH, 1).items()
        }

    def generation_round(self, index: int, prompts: list[int]) -> Round:
        return {
            mode: self.run(mode, {Cell("generation", at): GENERATED_TOKENS * times[at] for at in prompts})
            for mode, times in self.in_turns(index, prompts, 1, TIMED_TOKENS).items()
        }

    def run(self, mode: str, seconds: dict[Cell, float]) -> Run:
        return Run(seconds, self.programs[mode].peak_bytes())


def measure(
    host: Host, timer: Path, model: Path, cut: Cut | None, window: int, rounds: int, generation_rounds: int
) -> list[Round]:
    depths = sampled_depths(max(host.prompts), window)
    with ExitStack() as running:
        sampler = Sampler({}, cut)
        for mode in MODES:
            sampler.programs[mode] = running.enter_context(host.start(model, mode, [], preload=timer))
            # The deepest step touches the most memory. A real prompt pays for that once, not in every layer.
            sampler.steps(mode, depths[-1], MICRO_BATCH, 1)
        return [
            sampler.prompt_round(index, host.prompts, depths)
            for index in progress(f"{model.stem}, prompts", rounds)
        ] + [
            sampler.generation_round(index, host.prompts)
            for index in progress(f"{model.stem}, generation", generation_rounds)
        ]
