"""From interleaved runs to a table, JSON and a chart."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

from chart import chart
from host import MODES, STOCK_MODES, Cell, Round, Run

JSON_VERSION = 2
MEAN = "geometric mean"


@dataclass(frozen=True)
class Row:
    model: str
    cut_to_layers: int | None
    stage: str
    depth: int
    tokens_per_second: dict[str, float]
    baseline: str
    speedup: float
    speedup_by_round: list[float]
    memory_ratio: float


def summarize_cell(model: str, cut_to_layers: int | None, rounds: list[Round], cell: Cell) -> Row:
    def ratios(measure: Callable[[Run], float], mode: str) -> list[float]:
        return [measure(runs[mode]) / measure(runs["tilewise"]) for runs in rounds]

    speedups = {mode: ratios(lambda run: run.seconds[cell], mode) for mode in STOCK_MODES}
    baseline = min(speedups, key=lambda mode: median(speedups[mode]))
    speeds = {mode: cell.tokens / median(runs[mode].seconds[cell] for runs in rounds) for mode in MODES}
    memory = 1 / min(median(ratios(lambda run: run.peak_bytes, mode)) for mode in STOCK_MODES)
    each = speedups[baseline]
    return Row(model, cut_to_layers, cell.stage, cell.depth, speeds, baseline, median(each), each, memory)


def summarize(model: str, cut_to_layers: int | None, rounds: list[Round]) -> list[Row]:
    """A row for each cell, from the rounds that timed it."""
    rounds_by_cell: dict[Cell, list[Round]] = defaultdict(list)
    for runs in rounds:
        for cell in runs["tilewise"].seconds:
            rounds_by_cell[cell].append(runs)
    return [summarize_cell(model, cut_to_layers, its, cell) for cell, its in rounds_by_cell.items()]


def speedups_by_model(rows: list[Row]) -> dict[str, dict[tuple[str, int], float]]:
    """Ends with their geometric means."""
    models: dict[str, dict[tuple[str, int], float]] = defaultdict(dict)
    for row in rows:
        models[row.model][row.stage, row.depth] = row.speedup
    means = {cell: geometric_mean(model[cell] for model in models.values()) for cell in models[rows[0].model]}
    return {**models, MEAN: means}


def table(rows: list[Row]) -> str:
    lines = [f"| Model | Stage | Depth | {' | '.join(MODES)} | Speed-up | Range | Memory |"]
    lines.append("| --- " * 9 + "|")
    for row in rows:
        cut = f" (from {row.cut_to_layers} layers)" if row.cut_to_layers else ""
        cells = [row.model + cut, row.stage, str(row.depth)]
        cells += [f"{speed:.1f}" for speed in row.tokens_per_second.values()]
        cells += [f"{row.speedup:.2f}", f"{min(row.speedup_by_round):.2f} to {max(row.speedup_by_round):.2f}"]
        lines.append(f"| {' | '.join(cells)} | {row.memory_ratio:.2f} |")
    for (stage, depth), mean in speedups_by_model(rows)[MEAN].items():
        lines.append(f"| {MEAN} | {stage} | {depth} | | | | {mean:.2f} | | |")
    legend = (
        "Tokens a second. The speed-up and the peak memory are relative to stock's better mode.\n"
        "The range is that of the rounds, and the memory is that of the layers that ran."
    )
    return "\n".join([*lines, "", legend, ""])


def save(rows: list[Row], setup: dict[str, object], folder: Path) -> None:
    speedups = speedups_by_model(rows)
    means = [
        {"stage": stage, "depth": depth, "speedup": mean} for (stage, depth), mean in speedups[MEAN].items()
    ]
    results = {"version": JSON_VERSION, **setup, "rows": list(map(asdict, rows)), "geometric_means": means}
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    (folder / "results.md").write_text(table(rows))
    (folder / "results.svg").write_text(chart(speedups, summary=MEAN))
