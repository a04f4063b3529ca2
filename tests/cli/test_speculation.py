from pathlib import Path

import pytest
from driver import FIXTURES, LLAMA, TINY, read_responses, reprise, user, write_batch

HEAD = FIXTURES / "heads/eagle_speculators"
# With two tokens to choose from, every drafter soon has something to offer.
NARROW = {"logit_bias": {"40": 100, "41": 100}, "temperature": 5, "sampling_seed": 1, "max_generate_length": 40}
NOTHING = {"steps": 0, "drafted": 0, "accepted": 0}


def answers(*arguments):
    reprise("batch", "in.json", "-o", "out.json", *TINY, *arguments)
    return read_responses()


@pytest.mark.parametrize("drafter", ["ngram", LLAMA, HEAD], ids=["ngram", "model", "head"])
def test_a_drafter_changes_the_report_and_not_the_answer(drafter):
    request = {"messages": user("Hello")}
    write_batch([request, {**request, "disable_spec_decode": True}], batch_size=2, num_logprobs=2, **NARROW)
    plain, _ = answers("--draft", "none")
    drafted, excused = answers("--draft", drafter, "--draft-tokens", 3)
    for key in ("output_token_ids", "logprobs"):
        assert plain[key] == drafted[key] == excused[key]
    assert plain["speculation"] == excused["speculation"] == NOTHING
    report = drafted["speculation"]
    assert report["steps"] > 0 and report["accepted"] <= report["drafted"] <= 3 * report["steps"]
    assert drafted["cache"]["mode"] == ("spec" if drafter == HEAD else "vanilla")


def test_a_run_resumes_with_another_drafter():
    write_batch([{"messages": user("Hello")}, {}])
    command = ["batch", "in.json", "-o", "out.json", *TINY]
    reprise(*command, code=1)
    Path("out.json").write_text(Path("out.json").read_text().replace('"output_text":"', '"output_text":"kept', 1))
    write_batch([{"messages": user("Hello")}] * 2)
    reprise(*command, "--resume", "--draft", HEAD)
    assert [each["output_text"].startswith("kept") for each in read_responses()] == [True, False]
