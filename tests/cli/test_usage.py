import pytest
from driver import TINY, reprise

COMMANDS = ["run", "chat", "batch", "pull", "info", "tokenize", "quantize", "perplexity", "bench"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_listed_and_has_help(command):
    assert f"\n  {command} " in reprise("--help").out
    assert "--model" in reprise(command, "--help").out


def test_version():
    assert reprise("--version").out.startswith("reprise 0.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["walk"], "walk"),
        (["run"], "no prompt"),
        (["run", "hi", "--colour"], "--colour"),
        (["run", "hi", "there"], "there"),
        (["run", "hi", "--weights", "q3"], "stored, q8, q4"),
        (["run", "hi", "--device", "tpu"], "tpu"),
        (["run", "hi", "--threads", "0"], "--threads"),
        (["run", "hi", "--threads", "2.5"], "whole number"),
        (["run", "hi", "--context", "99999999999"], "too large"),
        (["run", "hi", "--page-size", "24"], "--page-size"),
        (["run", "hi", "--memory", "lots"], "--memory"),
        (["run", "hi", "--seed", "-1"], "--seed"),
        (["run", "hi", "--temperature", "-1"], "temperature"),
        (["run", "hi", "--temperature", "nan"], "temperature"),
        (["run", "hi", "--top-p", "2"], "top"),
        (["run", "hi", "--think", "maybe"], "--think"),
        (["run", "hi", "--raw", "--system", "x"], "--raw"),
        (["batch", "in.json"], "--output"),
        (["run", "hi", "--reuse-policy", "always"], "per_conversation"),
        (["run", "hi", "--max-num-turns", "0"], "max_num_turns"),
        (["run", "hi", "--swa-endpoint-rewind-tokens", "4", "--reuse-policy", "per_request"], "all_reusable"),
        (["run", "hi", "--branch-snapshot", "--no-reuse"], "enable_branch_snapshot"),
        (["run", "hi", "--snapshot-from-end", "4,x"], "snapshot_from_end"),
        (["run", "hi", "--sink-tokens", "4"], "--window"),
        (["run", "hi", "--cache-disk", "1G"], "--cache-dir"),
        (["cache"], "cache list"),
        (["cache", "list"], "--cache-dir"),
        (["cache", "warm", "--cache-dir", "state"], "--system"),
        (["quantize", "-o", "model.bin"], ".gguf"),
        (["bench", "--tests", "decode,sprint"], "sprint"),
    ],
)
def test_wrong_usage_exits_with_2_before_any_model_is_opened(arguments, cause, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "empty")
    outcome = reprise(*arguments, code=2)
    assert outcome.out == ""
    assert outcome.err.startswith("error: ") and cause in outcome.err


def test_cuda_is_a_clear_failure(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    error = reprise("run", "hi", *TINY, "--device", "cuda", code=1).err
    assert "CUDA" in error and "--device cpu" in error


def test_a_missing_model_is_a_failure_that_names_it():
    assert "./nowhere" in reprise("run", "hi", "-m", "./nowhere", code=1).err


def test_a_prompt_may_be_the_name_of_a_command():
    response = reprise("run", "chat", *TINY, "--max-tokens", 1, "--json").json
    assert response["messages"][0]["content"] == "chat"
