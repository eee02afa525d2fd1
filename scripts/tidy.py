"""Runs clang-tidy on the files that git's patterns name, once `make tidy` has configured a unity build.

Most of clang-tidy's time goes into headers, so it reads the files of a target joined. That would hide a
missing include, so Clang also parses each file alone, which a precompiled header makes quick.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import clang_tidy  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[1]
Command = list[str | Path]

# Some checks look only at the main file, so clang-tidy reads a file alone if it has anything for them.
C_HEADERS = "assert|complex|ctype|errno|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|std[a-z]+"
FOR_MAIN_FILE_CHECKS = re.compile(
    r"\busing (?!namespace )[^=;]+;"  # misc-unused-using-decls
    r"|\bnamespace \w+ ="  # misc-unused-alias-decls
    r"|# *if[\s\S]*# *if"  # readability-redundant-preprocessor
    rf"|<({C_HEADERS}|string|tgmath|time|uchar|wchar|wctype)\.h>"  # modernize-deprecated-headers
)

# The largest first. A file is given only one that it includes anyway.
PRECOMPILED = [
    "support/backends.h",
    "gtest/gtest.h",
    "schedule/devices.h",
    "backends/backend.h",
    "core/tensor.h",
]


@dataclass
class Unit:
    """Files that the build compiles as one."""

    compiler: list[str]  # with its flags
    files: list[Path]


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def includes_in(file: Path) -> list[str]:
    return re.findall(r'^#include [<"](.+?)[>"]', file.read_text(), re.MULTILINE)


def units_of(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words, file = shlex.split(entry["command"]), Path(entry["file"])
        files = [Path(name) for name in includes_in(file)] if file.parent.name == "Unity" else [file]
        language = "-xc" if file.suffix == ".c" else "-xc++"
        units.append(Unit([*words[: words.index("-o")], language], [file.resolve() for file in files]))
    return units


def header_to_precompile(file: Path, unit: Unit) -> str | None:
    folders = [Path(flag[2:]) for flag in unit.compiler if flag.startswith("-I")]
    included: set[str] = set()
    unread = [file]
    while unread:
        current = unread.pop()
        for name in set(includes_in(current)) - included:
            included.add(name)
            unread += [folder / name for folder in (current.parent, *folders) if (folder / name).exists()][:1]
    return next((header for header in PRECOMPILED if header in included), None)


def parse_each(clang: str, unit: Unit, files: list[Path], stem: Path) -> list[Command]:
    compiler: Command = [clang, *unit.compiler[1:], "-w"]
    commands: list[Command] = []
    precompiled: dict[str, Path] = {}
    for file in files:
        header = header_to_precompile(file, unit)
        if header and header not in precompiled:
            source = stem.with_suffix(f".{len(precompiled)}.h")
            source.write_text(f"#include <{header}>\n")
            precompiled[header] = source.with_suffix(".pch")
            commands.append([*compiler, "-xc++-header", "-fpch-instantiate-templates", source])
            commands[-1] += ["-o", precompiled[header]]
        commands.append([*compiler, "-fsyntax-only", file])
        commands[-1] += ["-include-pch", precompiled[header]] if header else []
    return commands


def flags_outside_the_build(clang: str, file: Path) -> list[str]:
    """clang-tidy borrows the rest from a neighbour."""
    if file.name == "neon.cpp":
        return ["--extra-arg=--target=aarch64-linux-gnu"]
    if file.is_relative_to(ROOT / "tests/fuzz"):
        return [f"--extra-arg=-idirafter{output_of(clang, '-print-resource-dir')}/include"]
    if file.parent in (ROOT / "tests/docs", ROOT / "tests/released"):
        return [f"--extra-arg=-I{ROOT}/include"]
    return []


def plan_jobs(build: Path, clang: str, wanted: set[Path]) -> list[list[Command]]:
    """A job's commands run in order. The long jobs come first."""
    scratch = build / "joined"
    scratch.mkdir(exist_ok=True)
    tidy: Command = [clang_tidy.get_executable("clang-tidy"), "--quiet", "-p", scratch]
    # It brings no omp.h, so it gets the compiler's.
    headers = output_of(os.environ.get("CXX", "c++"), "-print-file-name=include")
    tidy += [f"--config-file={ROOT}/.clang-tidy", "--extra-arg=-w", f"--extra-arg=-idirafter{headers}"]

    jobs: list[list[Command]] = []
    database = []
    alone = set(wanted)
    for number, unit in enumerate(sorted(units_of(build), key=lambda unit: -len(unit.files))):
        files = [file for file in unit.files if file in wanted]
        files = [file for file in files if not FOR_MAIN_FILE_CHECKS.search(file.read_text())]
        if len(files) > 1 and "-xc++" in unit.compiler:
            joined = scratch / f"{number}.cpp"
            line = '#include "{}"  // NOLINT(bugprone-suspicious-include)\n'
            joined.write_text("".join(map(line.format, files)))
            unit.files.append(joined)
            alone -= set(files)
            jobs += [[[*tidy, joined]], parse_each(clang, unit, files, joined)]
        database += [
            {"directory": str(build), "file": str(file), "arguments": [*unit.compiler, "-c", str(file)]}
            for file in unit.files
        ]
    (scratch / "compile_commands.json").write_text(json.dumps(database))
    return jobs + [[[*tidy, *flags_outside_the_build(clang, file), file]] for file in sorted(alone)]


def passes(job: list[Command]) -> bool:
    statuses = [subprocess.run(command).returncode for command in job]
    return not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("patterns", nargs="+")
    parser.add_argument("--clang", required=True)
    parser.add_argument("--jobs", type=int, required=True)
    options = parser.parse_args()
    patterns = [*options.patterns, ":!tests/released/*/*"]
    names = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns)
    jobs = plan_jobs(options.build.resolve(), options.clang, {ROOT / name for name in names.splitlines()})
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(passes, jobs))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
