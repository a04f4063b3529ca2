"""On a real chat model, which is downloaded by name."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from driver import FIXTURES, PROGRAM, finish, read_responses, reprise, start, user, write_batch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ["-m", NAME, "--temperature", 0, "--max-tokens", 32]


@pytest.fixture(scope="module", autouse=True)
def download():
    """Runs before the sandbox goes offline."""
    fetched = subprocess.run([PROGRAM, "tokenize", "-m", NAME], input="", capture_output=True, text=True)
    if fetched.returncode != 0:
        pytest.skip(f"cannot get {NAME}: {fetched.stderr.strip()}")


def test_run_answers_and_stops():
    response = reprise("run", "What is the capital of France? Answer in one sentence.", *GREEDY, "--json").json
    assert "Paris" in response["output_text"] and response["finish_reason"] == "end-of-sequence"


def test_chat_remembers():
    answers = reprise("chat", *GREEDY, stdin="My dog is called Biscuit.\nWhat is my dog called?\n").out
    assert "Biscuit" in answers.splitlines()[-1]


def test_an_edge_llm_file_runs():
    reprise("batch", FIXTURES / "cli/batch.json", "-o", "out.json", "-m", NAME)
    first, second = read_responses()
    assert "pressure" in first["output_text"]
    assert [step[0]["token_id"] for step in second["logprobs"]] == second["output_token_ids"]


@pytest.mark.parametrize(("weight_cache", "flags"), [("cold", []), ("off", []), ("off", ["--cache-dir", "state"])])
def test_the_process_stays_under_the_memory_that_a_refusal_asks_for(weight_cache, flags, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    monkeypatch.setenv("REPRISE_WEIGHT_CACHE", "off" if weight_cache == "off" else "")
    write_batch([{"messages": user(f"{i} sheep. " * 40)} for i in range(4)], batch_size=4, ignore_eos=True)
    command = ["batch", "in.json", "-o", "out.json", "-m", NAME, *flags]
    mebibytes = int(re.search(r"--memory to (\d+)M", reprise(*command, "--memory", "50M", code=1).err)[1])
    process = start(*command, "--memory", f"{mebibytes}M")
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    finish(process, 0)
    assert 100 < usage.ru_maxrss / 1024 <= mebibytes
