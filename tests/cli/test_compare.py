"""`tilewise compare`, on a script that plays llama-bench. tests/hosts has a real one."""

import json
import sys

import pytest

# Its speeds are by side and round. Flash attention slows stock's prompts, and speeds up its generation.
BENCH = """
import json, os, pathlib, sys
words = sys.argv[1:]
value = lambda flag: words[words.index(flag) + 1]
assert open(value("-m")).read() == "GGUF" and "," not in value("-m")
has_plugin = "tilewise" in os.environ.get("LD_PRELOAD", "") and os.environ.get("TILEWISE_DEVICES") != "none"
side = "ours" if has_plugin else "on" if value("-fa") == "1" else "off"
if "-ctv" in words and side == "off" or "--broken" in words:
    sys.exit("main: error: failed to create context")
calls = pathlib.Path(__file__).with_name("calls")
with calls.open("a") as file:
    print(side, file=file)
turn = calls.read_text().split().count(side) - 1
speeds = {"on": [(10, 8), (20, 8), (10, 8)], "off": [(20, 4), (40, 4), (25, 4)]}
speeds["ours"] = [(60, 8), (60, 16), (50, 10)]
if has_plugin and "--idle" not in words:
    print("tilewise: took attention and 3 of 4 weights", file=sys.stderr)
prompt, generation = speeds[side][turn]
for _ in range(1 + ("--twice" in words)):
    print(json.dumps({"n_prompt": int(value("-p")), "n_gen": 0, "avg_ts": prompt}))
    print(json.dumps({"n_prompt": 0, "n_gen": int(value("-n")), "avg_ts": generation}))
"""


@pytest.fixture
def compare(tilewise, tmp_path):
    bench = tmp_path / "llama-bench"
    bench.write_text(f"#!{sys.executable}{BENCH}")
    bench.chmod(0o755)
    model = tmp_path / 'a "small", odd model.gguf'
    model.write_text("GGUF")
    return lambda *words, model=model, path=tmp_path: tilewise("compare", model, *words, PATH=path)


def test_the_sides_take_turns_and_stock_gets_its_better_mode(compare, tmp_path):
    done = compare("--json", "--prompt", 100)
    report = json.loads(done.stdout)
    assert (tmp_path / "calls").read_text().split() == [
        "on",
        "off",
        "ours",
        "off",
        "ours",
        "on",
        "ours",
        "on",
        "off",
    ]
    assert "Round 3 of 3: tilewise" in done.stderr
    assert (report["version"], report["took"]) == (1, "attention and 3 of 4 weights")
    assert report["model"].endswith('a "small", odd model.gguf')
    prompt, generation = report["results"]
    assert prompt == {
        "stage": "prompt",
        "tokens": 100,
        "stock_tokens_per_second": 25,
        "stock_flash_attention": False,
        "tilewise_tokens_per_second": 60,
        "ratio": 2,
        "ratio_min": 1.5,
        "ratio_max": 3,
    }
    assert (generation["stock_flash_attention"], generation["ratio"]) == (True, 1.25)


def test_the_table_and_a_program_that_is_not_on_path(compare, tmp_path):
    done = compare("--program", tmp_path, path="/nowhere")
    assert "prompt of 512 25.0 60.0 2.00 1.50 to 3.00" in " ".join(done.stdout.split())
    assert "tilewise took attention and 3 of 4 weights" in done.stdout


def test_a_mode_that_stock_cannot_run_is_left_out(compare):
    prompt, _ = json.loads(compare("--json", "--", "-ctv", "q8_0").stdout)["results"]
    assert (prompt["stock_flash_attention"], prompt["ratio"]) == (True, 5)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "--broken"], 1, "error: failed to create context"),
        (["--", "--idle"], 1, "the plugin was not used"),
        (["--", "--twice"], 2, "flags: "),
        (["--rounds", 0], 2, "--rounds"),
        (["--prompt", -1], 2, "--prompt"),
        (["--program", "/nowhere"], 2, "--program: cannot find"),
        (["--program", "/bin/sh"], 2, "--program: there is no llama-bench"),
    ],
)
def test_a_failure_prints_no_figure_and_says_why(compare, words, status, message):
    done = compare(*words)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_a_wrong_model_or_no_llama_cpp_is_named(compare, tmp_path):
    assert "model: there is no file" in compare(model=tmp_path / "none.gguf").stderr
    assert "is not a GGUF file" in compare(model=__file__).stderr
    assert "llama-bench is not on PATH" in compare(path="/nowhere").stderr
