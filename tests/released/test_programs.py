"""Programs written for a release, on today's library and package."""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import pytest
from manual import CHECKOUT, RELEASES

EXAMPLES = [example for release in RELEASES for example in sorted(release.glob("examples/*.*"))]
SIGNATURES = [line for release in RELEASES for line in (release / "signatures.txt").read_text().splitlines()]
RESULTS = """attention 3 5
append 1 7
merge 2 6
matmul 38 30
expert_matmul 2 4
rms_norm 0.2 1.4
add 2 14
gate 1 49
graph 3 21
"""


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: f"{example.parts[-3]}-{example.name}")
def test_an_example_prints_what_it_did(must, compiled, example):
    release = example.parents[1]
    printed = json.loads((release / "printed.json").read_text())[example.name]
    if example.suffix == ".py":
        assert must(sys.executable, example).splitlines() == printed
    else:
        for headers in (release, CHECKOUT):
            assert must(compiled(headers, example)).splitlines() == printed


def test_every_op_takes_the_released_structs(must, compiled, release):
    program = compiled(release, Path(__file__).parent / "every_op.c")
    assert must(program) == RESULTS
    assert "libtilewise.so.0 => " in must("ldd", program)


def test_the_header_keeps_its_functions_fields_and_constants(must, compiled, release, tmp_path):
    """One program declares and links the released functions, and prints the layout under either header."""
    header = re.sub(r"/\*.*?\*/", "", (release / "include/tilewise/tilewise.h").read_text(), flags=re.DOTALL)
    functions = re.findall(r"^(TILEWISE_API [^(]*?(\w+)\(.*?;)", header, re.MULTILINE | re.DOTALL)
    constants = re.findall(r"(TILEWISE_\w+) = ", header)
    fields = [
        (struct, declaration, name)
        for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL)
        for declaration, name in re.findall(r"\s*([^;]*?(\w+)(?:\[\d+\])?);", body)
    ]
    assert functions and constants and fields

    lines = ["#include <stdio.h>", "#include <tilewise/tilewise.h>"]
    lines += [f"{declaration} void* linked_{name} = {name};" for declaration, name in functions]
    lines += ["int main(void) {", *(f'printf("{name} %d\\n", {name});' for name in constants)]
    for struct, declaration, name in fields:
        # The pointer compiles only if the field still has its released type.
        lines += [f"{{ {struct} whole; {declaration}; __typeof__({name})* field = &whole.{name};"]
        lines += [f'printf("{struct}.{name} %td\\n", (char*)field - (char*)&whole); }}']
    source = tmp_path / "layout.c"
    source.write_text("\n".join([*lines, "}"]))
    assert must(compiled(CHECKOUT, source)).splitlines() == must(compiled(release, source)).splitlines()


@pytest.mark.parametrize("line", SIGNATURES, ids=lambda line: ".".join(line.split()[:2]))
def test_a_python_function_keeps_its_parameters(line):
    """New ones must have defaults, and leave the others in their positions."""
    module_name, name, *text = line.split(" ", 2)
    if module_name == "tilewise.distributed":
        pytest.importorskip("torch")
    module = importlib.import_module(module_name)
    assert name in module.__all__
    today = inspect.signature(getattr(module, name)).parameters
    released = inspect.signature(eval(f"lambda {''.join(text)}: None")).parameters
    for position, old in enumerate(released.values()):
        assert today[old.name].replace(annotation=old.empty) == old
        assert old.kind == old.KEYWORD_ONLY or list(today)[position] == old.name
    assert {new.name for new in today.values() if new.default is new.empty} <= set(released)
