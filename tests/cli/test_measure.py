"""perplexity and bench."""

import statistics
from pathlib import Path

import pytest
from driver import EXACT, EXPECTED, GPT2, LLAMA, QWEN2, TINY, reprise

SCORE = ["perplexity", "text.txt", "--context", EXPECTED["llama_against_qwen2"]["context"]]
SMALL = ["bench", *TINY, "--prefill", 40, "--decode", 5, "--streams", 3, "--depth", 70, "--repeat", 3]


@pytest.fixture(autouse=True)
def text(sandbox):
    Path("text.txt").write_bytes(EXPECTED["text"].encode())


@pytest.mark.parametrize("sizes", [[], ["--prefill-chunk", 4, "--page-size", 4]])
def test_perplexity_and_divergence_are_the_references(sizes):
    scores = reprise(*SCORE, *EXACT, "--reference", QWEN2, "--json", *sizes).json
    expected = EXPECTED["llama_against_qwen2"]
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_divergence_is_from_the_same_models_stored_weights():
    exact, q8, q4 = (reprise(*SCORE, *EXACT, "--weights", weights, "--json").json for weights in ("stored", "q8", "q4"))
    assert 0 == exact["kl_divergence"] < q8["kl_divergence"] < q4["kl_divergence"]
    assert q4["reference_perplexity"] == exact["perplexity"]
    assert exact["top_token_agreement"] == 1


def test_a_quantised_gguf_is_compared_with_its_original():
    reprise("quantize", *TINY, "--weights", "q4", "-o", "q4.gguf")
    assert "--reference" in reprise(*SCORE, "-m", "q4.gguf").err
    outcome = reprise(*SCORE, "-m", "q4.gguf", "--reference", LLAMA)
    assert (outcome.out, outcome.err) == (reprise(*SCORE, *TINY, "--weights", "q4").out, "")


def test_perplexity_alone_of_the_first_chunks():
    report = reprise(*SCORE, *TINY, "--no-reference", "--chunks", 2).out
    assert "20 tokens in 2 chunks of 21" in report and "Perplexity" in report and "KL" not in report


def test_a_short_text_is_one_chunk_and_an_empty_one_an_error():
    outcome = reprise("perplexity", "text.txt", *TINY, "--json")
    assert "one chunk shorter than 512" in outcome.err and outcome.json["chunks"] == 1
    Path("text.txt").write_text("")
    assert "too few" in reprise(*SCORE, *TINY, code=1).err


def test_a_reference_with_another_vocabulary_is_refused():
    assert "another vocabulary" in reprise(*SCORE, *TINY, "--reference", GPT2, code=1).err


def test_bench_reports_each_test_against_the_ceilings():
    report = reprise(*SMALL, "--json").json
    assert report["processor"] and "CPU" in report["backend"] and min(report["ceilings"].values()) > 0
    sizes = {name: (test["sequences"], test["depth"], test["tokens"]) for name, test in report["tests"].items()}
    assert sizes == {"prefill": (1, 0, 40), "decode": (1, 0, 5), "streams": (3, 16, 5), "depth": (1, 70, 5)}
    for test in report["tests"].values():
        assert len(test["samples"]) == 3 and test["tokens_per_second"] == statistics.median(test["samples"])
        assert test["share_of_ceiling"] > 0
    # The buffer that measures bandwidth is far larger than this model.
    without = reprise(*SMALL, "--json", "--no-ceilings").json
    assert report["peak_memory_bytes"] < 1.5 * without["peak_memory_bytes"]


def test_bench_runs_and_profiles_the_chosen_tests():
    chosen = [*SMALL, "--tests", "depth,prefill", "--no-ceilings", "--profile"]
    report = reprise(*chosen, "--json").json
    assert list(report["tests"]) == ["prefill", "depth"]
    assert report["ceilings"] is None and report["tests"]["depth"]["share_of_ceiling"] is None
    assert any(op["int8_ops_per_second"] > 0 for op in report["tests"]["prefill"]["profile"].values())
    table = reprise(*chosen).out
    assert "5 after 70" in table and "Ops of prefill" in table and "streams" not in table


def test_bench_fits_its_defaults_to_the_model_but_not_what_was_asked():
    command = ["bench", "-m", GPT2, "--tests", "depth", "--decode", 4, "--repeat", 1, "--no-ceilings", "--json"]
    assert reprise(*command).json["tests"]["depth"]["depth"] == 1020
    assert "4,100" in reprise(*command, "--depth", 4096, code=1).err


def test_bench_verifies_whole_runs_of_tokens():
    assert "6 in 3s after 70" in reprise(*SMALL, "--tests", "verify", "--verify", 3, "--no-ceilings").out
