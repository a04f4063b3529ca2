import os
import re
import signal
from pathlib import Path

import pytest
from driver import ENDLESS, EXACT, EXPECTED, GPT2, TINY, Terminal, finish, reprise, start

SYSTEM, QUESTION = (message["content"] for message in EXPECTED["messages"])
GREEDY = ["--temperature", 0, "--max-tokens", 8]


def test_prints_the_references_answer_and_nothing_else():
    outcome = reprise("run", QUESTION, "--system", SYSTEM, *EXACT, *GREEDY)
    assert (outcome.out, outcome.err) == (EXPECTED["chat"]["text"] + "\n", "")


def test_raw_skips_the_template():
    response = reprise("run", EXPECTED["raw"]["prompt"], "--raw", "--json", *EXACT, *GREEDY).json
    assert response["output_token_ids"] == EXPECTED["raw"]["ids"]


def test_json_is_a_batchs_response():
    response = reprise("run", QUESTION, "--system", SYSTEM, "--json", "--logprobs", 2, *EXACT, *GREEDY).json
    assert response["messages"] == EXPECTED["messages"]
    assert response["formatted_complete_request"] == EXPECTED["chat"]["prompt"]
    assert response["finish_reason"] == "max-length"
    assert [len(step) for step in response["logprobs"]] == [2] * 8


@pytest.mark.parametrize(
    ("arguments", "stdin", "content"),
    [
        ([], "piped\n", "piped"),
        (["Sum up:"], "one\ntwo\n", "Sum up:\n\none\ntwo"),
        (["--raw"], "piped\n", "piped\n"),
        ([], "−5 °C".encode("utf-16"), "−5 °C"),
        ([], b"a\xffb", "a\ufffdb"),
    ],
)
def test_reads_piped_text(arguments, stdin, content):
    response = reprise("run", *arguments, *TINY, "--json", "--max-tokens", 1, stdin=stdin).json
    assert response["messages"] == [{"role": "user", "content": content}]
    assert content in response["formatted_complete_request"]


def test_says_when_the_model_has_no_template():
    outcome = reprise("run", "The sky", "-m", GPT2, "--json", *GREEDY)
    assert "no chat template" in outcome.err
    assert outcome.json["formatted_complete_request"] == "The sky"


def test_a_seed_repeats_an_answer_whatever_the_sizes():
    sampled = ["run", QUESTION, *TINY, "--temperature", 2, "--max-tokens", 30, "--ignore-eos"]
    answer = reprise(*sampled, "--seed", 1).out
    assert reprise(*sampled, "--seed", 1, "--threads", 1, "--page-size", 4, "--prefill-chunk", 3).out == answer
    assert reprise(*sampled, "--seed", 2).out != answer


def test_stop_ends_the_answer_before_its_text():
    text = EXPECTED["chat"]["text"]
    stop = next(letter for letter in reversed(text) if letter.isascii() and letter.isalnum())
    outcome = reprise("run", "--stop", "never", "--stop", stop, QUESTION, "--system", SYSTEM, *EXACT, *GREEDY)
    assert outcome.out == text[: text.index(stop)] + "\n"


def test_a_prompt_that_does_not_fit_is_an_error_with_both_numbers():
    outcome = reprise("run", "x" * 100, "--raw", *TINY, "--context", 64, code=1)
    assert outcome.out == ""
    assert "100 tokens" in outcome.err and "64" in outcome.err


def test_says_when_the_context_cuts_the_answer():
    assert "context of 40 tokens is full" in reprise("run", "hi", *TINY, "--context", 40, "--ignore-eos").err


def test_too_little_memory_is_refused_with_the_sum():
    assert "Raise --memory to" in reprise("run", "hi", *TINY, "--memory", "1M", code=1).err


def test_a_terminal_gets_the_load_line_and_the_speed():
    screen = Terminal("run", "hi", *TINY, "--max-tokens", 5, "--ignore-eos").finish()
    assert "weights q8" in screen and "answer: 5 tokens at" in screen


def test_model_text_cannot_control_a_terminal():
    noise = ["run", "hi", *TINY, "--temperature", 100, "--top-k", 0, "--seed", 1, "--max-tokens", 1900, "--ignore-eos"]
    assert "\x1b" in reprise(*noise).out
    screen = Terminal(*noise).finish().replace("\r\x1b[K", "").replace("\r\n", "")
    assert "\\u001b" in screen
    assert not [letter for letter in screen if letter != "\t" and (letter < " " or "\x7f" <= letter <= "\x9f")]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_answer(number, code):
    process = start("run", "hi", *TINY, *ENDLESS)
    process.stdout.read(1)
    process.send_signal(number)
    assert "error" not in finish(process, code).err


def test_says_that_it_waits_for_a_silent_pipe_and_can_be_interrupted():
    reader, writer = os.pipe()
    process = start("run", "hi", *TINY, stdin=reader)
    assert b"waiting for standard input" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    os.close(reader)
    os.close(writer)


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    assert "error" not in reprise("run", "hi", *TINY, *ENDLESS, stdout=writer, code=1).err
    os.close(writer)


def test_closed_standard_streams_are_no_hazard():
    assert reprise("run", "hi", *TINY, *GREEDY, preexec_fn=lambda: os.close(0)).out.strip()
    assert "standard output" in reprise("run", "hi", *TINY, *GREEDY, preexec_fn=lambda: os.close(1), code=1).err


def test_a_context_beyond_the_models_is_warned_of_once():
    assert reprise("run", "hi", *TINY, *GREEDY, "--context", 4096).err.count("warning") == 1


def test_a_full_disk_is_an_error():
    with open("/dev/full", "wb") as full:
        assert "No space left" in reprise("run", "hi", *TINY, *ENDLESS, stdout=full, code=1).err


def test_a_pattern_or_a_schema_holds_the_answer():
    assert re.fullmatch(r"[0-9]{3}-(yes|no)\n", reprise("run", "Hi", *TINY, "--regex", "[0-9]{3}-(yes|no)").out)
    schema = '{"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}'
    Path("schema.json").write_text(schema, encoding="utf-16")
    for given in (schema, "schema.json"):
        assert reprise("run", "Hi", *TINY, "--json-schema", given).json in ({"ok": True}, {"ok": False})
    assert "missing.json" in reprise("run", "Hi", *TINY, "--json-schema", "missing.json", code=2).err
