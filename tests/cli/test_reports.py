"""`tilewise bench`, `explain` and `doctor`."""

import json

import pytest

SMALL = ["--heads", 4, "--kv-heads", 2, "--head-size", 64, "--keys", 1024]


def test_bench_prints_json_and_keeps_progress_out_of_it(tilewise):
    done = tilewise("bench", "llama8b-1k", "--json", "--seconds", 0)
    (case,) = json.loads(done.stdout)["cases"]
    assert case["name"] == "decode-llama8b-1k"
    assert case["correct"]
    assert 0 < case["error"] < 1e-3
    assert case["blocks"] == {"hidden": 0, "clear": 16, "mixed": 0}
    assert min(case["ms"], case["floor_ms"], case["of_floor"]) > 0
    assert "gain" not in case
    assert "[1/1]" in done.stderr


def test_bench_measures_the_gain_of_what_is_turned_off(tilewise):
    done = tilewise(
        "bench", *SMALL, "--queries", 1, "--mask", "window:64", "--no-marking", "--json", "--seconds", 0
    )
    (case,) = json.loads(done.stdout)["cases"]
    assert case["correct"]
    assert case["blocks"] == {"hidden": 0, "clear": 0, "mixed": 16}
    assert case["gain"] > 0
    sizes = {"heads": 4, "kv_heads": 2, "head_size": 64, "queries": 1, "keys": 1024}
    assert case["shape"] == {**sizes, "type": "f16", "mask": "window:64", "sinks": False}


@pytest.mark.parametrize("name", ["paged1-qwen32b-tp2-1k", "wide-table-1k", "serving-64-and-prefill"])
def test_bench_compares_a_paged_case_with_its_baseline(tilewise, name):
    (case,) = json.loads(tilewise("bench", name, "--json", "--seconds", 0).stdout)["cases"]
    assert case["correct"]
    assert case["cost"] > 0


def test_bench_table_shows_blocks_skipped(tilewise):
    done = tilewise("bench", *SMALL, "--queries", 4, "--mask", "slots:4", "--type", "q8_0", "--seconds", 0)
    assert done.returncode == 0
    assert " 75% " in done.stdout


def test_explain_draws_the_map(tilewise):
    lines = tilewise("explain", *SMALL, "--queries", 2, "--mask", "slots:2").stdout.splitlines()
    assert "  ########........  token 0" in lines
    assert "  ........########  token 1" in lines


def test_a_whole_name_selects_its_case_although_another_starts_with_it(tilewise):
    done = tilewise("explain", "serving-64")
    assert done.returncode == 0, done.stderr


def test_explain_gives_reasons(tilewise):
    def explained(*flags):
        return tilewise("explain", "gemma3-1b", "--threads", 4, *flags).stdout

    assert "fit the decode kernel" in explained()
    assert "equal share" in explained()
    assert "the decode kernel is turned off" in explained("--no-low-tile")
    assert "none, because they are turned off" in explained("--no-splits")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["bench", "nothing"], "case"),
        (["bench", "--threads", 0], "--threads"),
        (["bench", "--seconds", "nan"], "--seconds"),
        (["bench", "decode", "--keys", 5], "case"),
        (["explain", "decode"], "case"),
        (["explain", "--mask", "window:0"], "--mask"),
        (["explain", "--type", "q3_k"], "--type"),
        (["explain", "--kv-heads", 5], "--kv-heads"),
        (["explain", "--type", "q4_0", "--head-size", 80], "--head-size"),
        (["explain", "--queries", 1000000, "--keys", 1000000], "--keys"),
        (["doctor", "no-such-program"], "no-such-program"),
        (["tune", "no-such-program"], "no-such-program"),
        (["enable", "no-such-program"], "program: cannot find"),
        (["disable", "/"], "program: / is not a program"),
        (["env"], "program"),
    ],
)
def test_a_wrong_call_names_the_argument(tilewise, words, named):
    done = tilewise(*words)
    assert done.returncode == 2
    assert named in done.stderr


def test_doctor_self_tests_without_counting_and_finds_hosts(tilewise, build, tmp_path):
    (tmp_path / "llama-server").symlink_to(build / "mocks/shared/llama-mock")
    (tmp_path / "llama-cli").symlink_to(build / "mocks/static/llama-mock")
    done = tilewise("doctor", PATH=tmp_path, TILEWISE_STATS=tmp_path / "stats.json")
    assert done.returncode == 0
    assert "self-test passed; in use" in done.stdout
    assert "llama-server: not served: its ggml has no function" in done.stdout
    assert "llama-cli: not served: it is a static program" in done.stdout
    assert not (tmp_path / "stats.json").exists()
