"""From interleaved runs to a table, JSON and a chart."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from host import MODES, STOCK_MODES, Cell, Run
from matplotlib.figure import Figure

JSON_VERSION = 1

# One run of each mode.
Round = dict[str, Run]


@dataclass(frozen=True)
class Row:
    model: str
    extrapolated_from: list[int]
    stage: str
    depth: int
    tokens_per_second: dict[str, float]
    baseline: str
    speedup: float
    memory_ratio: float


def extrapolate(low: Run, high: Run, cuts: tuple[int, int], layers: int) -> Run:
    def at_full_depth(a: float, b: float) -> float:
        # Noise must not make a layer's cost negative.
        return b + max(b - a, 0) * (layers - cuts[1]) / (cuts[1] - cuts[0])

    seconds = {cell: at_full_depth(low.seconds[cell], time) for cell, time in high.seconds.items()}
    # Memory is not linear in the layers, since the last one needs fewer buffers than the others.
    return Run(seconds, high.peak_bytes)


def summarize(model: str, cuts: list[int], rounds: list[Round], cell: Cell) -> Row:
    def ratio(measure: Callable[[Run], float], mode: str) -> float:
        return median(measure(runs[mode]) / measure(runs["tilewise"]) for runs in rounds)

    speedups = {mode: ratio(lambda run: run.seconds[cell], mode) for mode in STOCK_MODES}
    baseline = min(speedups, key=speedups.__getitem__)
    speeds = {mode: cell.tokens / median(runs[mode].seconds[cell] for runs in rounds) for mode in MODES}
    memory = 1 / min(ratio(lambda run: run.peak_bytes, mode) for mode in STOCK_MODES)
    return Row(model, cuts, cell.stage, cell.depth, speeds, baseline, speedups[baseline], memory)


def table(rows: list[Row]) -> str:
    lines = [f"| Model | Stage | Depth | {' | '.join(MODES)} | Speed-up | Memory |", "| --- " * 8 + "|"]
    for row in rows:
        cuts = " (from {} and {} layers)".format(*row.extrapolated_from) if row.extrapolated_from else ""
        cells = [row.model + cuts, row.stage, str(row.depth)]
        cells += [f"{speed:.1f}" for speed in row.tokens_per_second.values()]
        lines.append(f"| {' | '.join(cells)} | {row.speedup:.2f} | {row.memory_ratio:.2f} |")
    legend = "Tokens a second. The speed-up and the peak memory are relative to stock's better mode."
    return "\n".join([*lines, "", legend, ""])


def chart(rows: list[Row]) -> Figure:
    models = list(dict.fromkeys(row.model for row in rows))
    depths = sorted({row.depth for row in rows})
    figure = Figure(figsize=(10, 2 + 0.2 * len(models) * (len(depths) + 1)), layout="constrained")
    height = 1 / (len(depths) + 1)
    for axes, stage in zip(
        figure.subplots(1, 2, sharey=True, squeeze=False)[0], ("prompt", "generation"), strict=True
    ):
        for index, depth in enumerate(depths):
            speedups = [row.speedup for row in rows if (row.stage, row.depth) == (stage, depth)]
            places = [place + (index - (len(depths) - 1) / 2) * height for place in range(len(models))]
            axes.bar_label(axes.barh(places, speedups, height, label=f"{depth} tokens"), fmt="%.2f")
        axes.margins(x=0.12)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=stage, xlabel="times as fast as stock llama.cpp", ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), models)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(depths))
    return figure


def save(rows: list[Row], setup: dict[str, object], folder: Path) -> None:
    results = {"version": JSON_VERSION, **setup, "rows": [asdict(row) for row in rows]}
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    (folder / "results.md").write_text(table(rows))
    chart(rows).savefig(folder / "results.png")
