"""The rows of the engine's table of formats."""

import re
from pathlib import Path

TABLE = (Path(__file__).parents[2] / "src/core/formats/table.h").read_text()
ROWS = re.findall(r'ROW\(\w+, +(\w+), +(\d+), +"(\w*)",(.*)', TABLE)

# Each by its name in tilewise.h, without the prefix.
NUMBERS = {name: int(number) for name, number, _, _ in ROWS}
GGML_NAMES = {name: ggml_name for name, _, ggml_name, _ in ROWS}
QUANTIZED_WEIGHTS = [name for name, _, _, rest in ROWS if "kWeights" in rest and "kFloat" not in rest]
assert "Q4_0" in QUANTIZED_WEIGHTS, "the table's rows have changed their form"
