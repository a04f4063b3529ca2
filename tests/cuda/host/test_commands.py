"""The command, linked with the stand-in for two GPUs. Its speeds mean nothing, but how they are reported does."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(os.environ["REPRISE_BIN"])
LLAMA = Path(__file__).parents[2] / "fixtures/models/llama"
SMALL = ["--prefill", "20", "--decode", "3", "--streams", "2", "--depth", "9", "--repeat", "1"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def seeded(tmp_path):
    subprocess.run([PROGRAM.parent / "seeded_model", "miniature", tmp_path / "model.gguf"], check=True)
    return tmp_path / "model.gguf"


def reprise(*arguments):
    done = subprocess.run([PROGRAM, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_every_way_to_run_gives_the_same_greedy_answer():
    run = ["run", "hi", "-m", LLAMA, "--weights", "stored", "--temperature", "0", "--max-tokens", "5", "--json"]
    ways = ["--device cpu", "--device cpu --tensor-parallel 2", "", "--no-graphs", "--device cuda --tensor-parallel 2"]
    answers = [json.loads(reprise(*run, "--context", "64", *way.split()))["output_token_ids"] for way in ways]
    assert len(answers[0]) == 5
    assert answers == [answers[0]] * len(ways)


def test_the_benchmark_holds_decode_against_bandwidth_and_eager_steps_and_prefill_against_cublas(seeded):
    report = json.loads(reprise("bench", "-m", seeded, "--device", "cuda", *SMALL, "--json"))
    assert report["backend"].startswith("CUDA")
    prefill, decode = report["tests"]["prefill"], report["tests"]["decode"]
    # Two layers and the head, at 34 bytes for 32 weights, and then 2 keys and values on average.
    weights = (2 * 64 * (128 + 64 + 64 + 128 + 3 * 64) + 320 * 64) * 34 / 32
    state = 2 * 2 * 2 * 64 * 2
    reached = decode["tokens_per_second"] * (weights + state)
    assert decode["share_of_ceiling"] == pytest.approx(reached / report["ceilings"]["bytes_per_second"])
    assert prefill["share_of_ceiling"] is None
    for test, baseline in [(prefill, "cublas"), (decode, "eager"), (report["tests"]["streams"], "eager")]:
        assert test[baseline]["ratio"] == pytest.approx(test["tokens_per_second"] / test[baseline]["tokens_per_second"])


def test_the_benchmark_profiles_two_ranks(seeded):
    table = reprise(
        "bench", "-m", seeded, "--tensor-parallel", "2", *SMALL, "--tests", "decode", "--profile", "--no-ceilings"
    )
    assert "2 ranks of CUDA" in table
    assert "without graphs" in table
    assert "linear 128 to 64" in table
