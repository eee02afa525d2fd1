"""What the steps of the check say, and how it is printed."""

from dataclasses import dataclass
from typing import Literal

EMULATED = "This is an emulator on the CPU, not a GPU: the times mean nothing."

# How timing.py starts its last line, and those of its standard error that say who is about to run.
RESULT = "Result: "
RUNNING = "running: "


@dataclass(frozen=True)
class Outcome:
    step: str
    state: Literal["passed", "FAILED", "skipped"]
    detail: str


def markdown_table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "/") for cell in line) + " |\n" for line in lines)
