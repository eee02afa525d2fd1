"""The parts of bench/gpu/timing.py. Each probe has a process of its own, since it loads the emulator."""

import sys
from pathlib import Path

import pytest

START = """
import sys
from driver import *
from problem import *
from timing import *

harness = Harness(Gpu(), Library(Path(sys.argv[1])), [])
case = Case("tiny", 2, 1, 1, 64, mask="causal")
problem = Problem(harness.gpu, harness.library, case)
"""


@pytest.fixture
def probe(execute, emulator, build):
    def run(code):
        library = build / "lib/libtilewise_gpu_bench.so"
        folder = Path(__file__).parents[2] / "bench/gpu"
        done = execute(sys.executable, "-c", START + code, library, PYTHONPATH=folder, **emulator)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_stale_or_wrong_result_is_noticed(probe):
    assert probe("""
zeros = lambda: harness.gpu.fill(problem.addresses.out, 0, 512)
for write in (lambda: problem.run(Switches(1, 1, 0)), lambda: None, zeros):
    print(harness.is_right(problem, Row(case), "some", write))
""") == ["True", "False", "False"]


def test_a_call_that_lets_the_device_catch_up_is_not_timed(probe):
    assert probe("""
try:
    harness.timer.microseconds(harness.gpu.wait)
except HostTooSlow:
    print("refused")
""") == ["refused"]


def test_the_switches_choose_the_kernels_and_nothing_waits(probe):
    assert probe("""
mock = harness.gpu.driver
names = ("mark", "decode_tile", "warp_tile", "warpgroup_tile")
counts = lambda: [mock.tilewise_emulator_launches(name.encode()) for name in names]
for switches in (Switches(1, 1, 0), Switches(0, 0, 0), Switches(1, 0, 1)):
    problem.run(switches)
    before, waits = counts(), mock.tilewise_emulator_synchronizations()
    problem.run(switches)
    assert mock.tilewise_emulator_synchronizations() == waits
    print(*(name for name, old, new in zip(names, before, counts()) if new > old))
""") == ["mark decode_tile", "warp_tile", "mark warpgroup_tile"]


def test_the_thirty_cases_are_held_to_the_aim(probe):
    lines = probe("""
harness.gpu.is_emulated = False
harness.load_peers = lambda: None
harness.measure = lambda case, variants: Row(case, {"tilewise": 10.0, "no decode kernel": 15.0})
print(*decode(harness), sep="\\n")
""")
    assert "| llama8b-tp1 (32/8) | 1 | 16384 | 28.4 | 10.0 | 15.0 |" in lines
    assert lines[-2:] == [
        "16 of 30 cases meet the aim of 6 us + bytes / 3 TB/s",
        "no decode kernel / tilewise 1.50 to 1.50",
    ]
