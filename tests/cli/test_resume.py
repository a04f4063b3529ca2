import json
import os
import resource
import signal
import time
from pathlib import Path

import pytest
from driver import PATIENCE, QWEN2, TINY, finish, read_responses, reprise, start, user, write_batch

COMMAND = ["batch", "in.json", "-o", "out.json", *TINY, "--context", 1_000_000]
REQUESTS = [{"messages": user(f"question {i}")} for i in range(6)]
ENDLESS = {"messages": user("go on"), "ignore_eos": True, "max_generate_length": 900_000}
BAD = {"messages": 5}


def indexes(path="out.json"):
    return [response["request_idx"] for response in read_responses(path)]


def wait_for_responses(count, path="out.json"):
    deadline = time.monotonic() + PATIENCE
    while not Path(path).exists() or Path(path).read_bytes().count(b'"logprobs"') < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def mark_finished_responses(path="out.json"):
    """So that one that was kept can be told from one that ran again."""
    Path(path).write_bytes(Path(path).read_bytes().replace(b'"output_text":"', b'"output_text":"kept'))


def kept(path="out.json"):
    return [each["request_idx"] for each in read_responses(path) if each["output_text"].startswith("kept")]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_keeps_its_responses_and_resume_does_the_rest(number, code):
    # The others all pass through the second place, which shows that it is refilled while the first is taken.
    write_batch([ENDLESS, *REQUESTS[1:]], batch_size=2)
    process = start(*COMMAND)
    wait_for_responses(5)
    process.send_signal(number)
    outcome = finish(process, code)
    assert number == signal.SIGKILL or "--resume" in outcome.err
    assert indexes() == [1, 2, 3, 4, 5]

    mark_finished_responses()
    write_batch(REQUESTS, batch_size=2)
    assert "only its messages" not in reprise(*COMMAND, "--resume").err
    assert indexes() == [0, 1, 2, 3, 4, 5] and kept() == [1, 2, 3, 4, 5]
    assert sorted(os.listdir()) == ["in.json", "out.json"]


def test_no_more_than_batch_size_run_at_once():
    write_batch([REQUESTS[0], ENDLESS, ENDLESS, *REQUESTS], batch_size=2)
    process = start(*COMMAND)
    wait_for_responses(1)
    time.sleep(0.3)  # for a wrong run to show itself; a right one passes however long this takes
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert indexes() == [0]


def test_a_large_batch_size_is_honoured():
    write_batch([ENDLESS] * 39 + [REQUESTS[0]], batch_size=40)
    process = start(*COMMAND)
    wait_for_responses(1)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert indexes() == [39]


def test_a_full_disk_leaves_a_valid_file_and_resume_gives_the_uninterrupted_one():
    # A new process would report fewer hits.
    write_batch(REQUESTS, context_cache_lookup_policy="bypass")
    reprise(*COMMAND)
    whole = Path("out.json").read_bytes()
    limit = len(whole) // 2
    outcome = reprise(*COMMAND, code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert "cannot write out.json" in outcome.err
    assert 0 < len(indexes()) < 6
    reprise(*COMMAND, "--resume")
    assert Path("out.json").read_bytes() == whole


def test_resume_runs_failed_and_added_requests():
    write_batch([REQUESTS[0], BAD, REQUESTS[2]])
    reprise(*COMMAND, code=1)
    mark_finished_responses()
    write_batch(REQUESTS)
    reprise(*COMMAND, "--resume")
    assert indexes() == [0, 1, 2, 3, 4, 5] and kept() == [0, 2]


def test_resume_passes_over_a_torn_line_of_json_lines():
    command = ["batch", "in.jsonl", "-o", "out.jsonl", *TINY, "--max-tokens", 4]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, [BAD, *REQUESTS[:3]])))
    reprise(*command, code=1)
    mark_finished_responses("out.jsonl")
    Path("out.jsonl").write_bytes(Path("out.jsonl").read_bytes()[:-30])
    reprise(*command, "--resume", code=1)
    assert indexes("out.jsonl") == [0, 1, 2, 3] and kept("out.jsonl") == [1, 2]


def test_resume_reads_an_output_that_was_laid_out_anew():
    write_batch(REQUESTS)
    reprise(*COMMAND)
    mark_finished_responses()
    Path("out.json").write_text(json.dumps({"responses": read_responses()[:2]}, indent=2))
    assert "only its messages" in reprise(*COMMAND, "--resume").err
    assert indexes() == [0, 1, 2, 3, 4, 5] and kept() == [0, 1]


@pytest.mark.parametrize(
    ("requests", "top_level", "flags", "cause"),
    [
        ([BAD, REQUESTS[2]], {}, [], "request 1"),
        ([BAD, {**REQUESTS[1], "stop": "x"}], {}, [], "request 1"),
        ([BAD], {}, [], "request 1 was removed"),
        ([BAD, REQUESTS[1]], {"temperature": 1}, [], "settings"),
        ([BAD, REQUESTS[1]], {}, ["--max-tokens", 3], "settings"),
        ([BAD, REQUESTS[1]], {}, ["--weights", "q4"], "--weights"),
        ([BAD, REQUESTS[1]], {}, ["-m", QWEN2], "the model"),
    ],
)
def test_resume_refuses_when_a_finished_request_has_changed(requests, top_level, flags, cause):
    write_batch([BAD, REQUESTS[1]])
    reprise(*COMMAND, code=1)
    before = Path("out.json").read_bytes()
    write_batch(requests, **top_level)
    error = reprise(*COMMAND, *flags, "--resume", code=1).err
    assert "cannot resume" in error and cause in error
    assert Path("out.json").read_bytes() == before


def test_resume_notices_other_messages_after_a_complete_run():
    write_batch(REQUESTS[:2])
    reprise(*COMMAND)
    write_batch(REQUESTS[1:])
    assert "cannot resume: request 0" in reprise(*COMMAND, "--resume", code=1).err


def test_resume_starts_afresh_without_an_output_but_spares_another_file():
    write_batch(REQUESTS)
    reprise(*COMMAND, "--resume")
    assert indexes() == [0, 1, 2, 3, 4, 5]
    Path("out.json").write_text("a shopping list")
    assert "not the output of a batch" in reprise(*COMMAND, "--resume", code=1).err
    os.truncate("out.json", 1 << 32)
    assert "not the output of a batch" in reprise(*COMMAND, "--resume", code=1).err


def test_a_forgotten_resume_loses_nothing():
    write_batch([*REQUESTS[:2], BAD])
    reprise(*COMMAND, code=1)
    mark_finished_responses()
    write_batch(REQUESTS[:3])
    assert "out.json.unfinished-1" in reprise(*COMMAND).err
    reprise("batch", "in.json", "-o", "out.json.unfinished-1", *TINY, "--resume")
    assert kept() == [] and kept("out.json.unfinished-1") == [0, 1]


def test_resume_notices_another_model_under_the_same_name():
    command = ["batch", "in.json", "-o", "out.json", "-m", "m.gguf"]
    write_batch([REQUESTS[0], BAD])
    reprise("quantize", *TINY, "-o", "m.gguf")
    reprise(*command, code=1)
    reprise("quantize", "-m", QWEN2, "-o", "m.gguf")
    assert "the model" in reprise(*command, "--resume", code=1).err


def test_writing_the_output_harms_no_other_file():
    write_batch(REQUESTS[:1])
    reprise("quantize", *TINY, "-o", "m.gguf")
    reprise("batch", "in.json", "-o", "m.gguf", "-m", "m.gguf", code=2)

    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        reprise("batch", "in.json", "-o", "/dev/fd/1", "-m", "m.gguf", stdout=log)
    assert Path("log").read_text().startswith('earlier\n{"input_file"')

    Path("out.json").symlink_to("private.json")
    reprise(*COMMAND)
    Path("private.json").chmod(0o600)
    reprise(*COMMAND)
    assert Path("out.json").is_symlink() and Path("private.json").stat().st_mode & 0o777 == 0o600
