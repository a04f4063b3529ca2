"""What is particular to chat completions, completions and the routes about the model."""

import json
import math
import re

import pytest
from openai.types import Completion, Model
from protocols import (
    CHAT,
    COMPLETIONS,
    ask,
    assert_prompt,
    fresh_salt,
    peak_bytes,
    question,
    refusal,
    stream_events,
    streamed_or_not,
    tool,
    turns,
    user,
    valid,
    written_call,
)
from scripted_model import CONTEXT, END, VOCABULARY_SIZE, say, token
from serving import ROOT

# What transformers gives for the tiny Llama.
EXPECTED = json.loads((ROOT / "tests/fixtures/cli/expected.json").read_text())
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def exact(serve_module):
    return serve_module("--weights", "stored", "--kv", "f32", "--context", CONTEXT)


def complete(server, body, stream=False):
    """The choices and the usage, with a stream's pieces joined."""
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = server.post(COMPLETIONS, {**body, **streaming})
    assert response.status == 200, response.body
    whole, choices = response.events[-1] if stream else response.json, {}
    for event in stream_events(response, named=False)[:-1] if stream else []:
        (piece,) = event["choices"]
        choice = choices.setdefault(piece["index"], piece)
        if choice is not piece:
            assert choice["finish_reason"] is None
            choice.update(text=choice["text"] + piece["text"], finish_reason=piece["finish_reason"])
            for key, values in (piece["logprobs"] or {}).items():
                choice["logprobs"][key] += values
    whole["choices"] += [choices[index] for index in range(len(choices))]
    # The client's type has no room for the nulls of a prompt's first token, which OpenAI sends too.
    valid(
        Completion,
        {**whole, "choices": [{**c, "logprobs": None} for c in whole["choices"]]} if body.get("echo") else whole,
    )
    return whole["choices"], whole["usage"]


def scores_of(answer):
    return answer.whole["choices"][0]["logprobs"]["content"]


@streamed_or_not
def test_a_chat_and_its_logprobs_are_those_of_transformers(exact, stream):
    body = {"messages": EXPECTED["messages"], **GREEDY, "logprobs": True, "top_logprobs": 3}
    answer, expected = ask(exact, CHAT, body, stream), EXPECTED["chat"]
    assert (answer.text, answer.prompt_tokens) == (expected["text"], len(expected["prompt_ids"]))
    for score, top in zip(scores_of(answer), expected["top"], strict=True):
        got = [score["logprob"], *(entry["logprob"] for entry in score["top_logprobs"])]
        assert got == pytest.approx([top[0][1], *(logprob for _, logprob in top)], abs=1e-3)


@streamed_or_not
@pytest.mark.parametrize(
    "script, keys, shares",
    [
        ("hello", {}, [b"Hello", b", wor", b"ld! ST", b"OP here"]),
        ("hello", {"stop": " STOP"}, [b"Hello", b", wor", b"ld!"]),
        ("hello", {"guided_regex": "Hello, wor"}, [b"Hello", b", wor"]),
        ("accents", {"stop": "\u2028"}, [b"caf\xc3", b"\xa9 \xf0\x9f", b"\x98", b"\x80!"]),
        ("accents", {"max_tokens": 1}, ["caf\ufffd".encode()]),
        ("broken", {}, [b"ok", "\ufffd\ufffdno".encode(), b"", "end\ufffd".encode()]),
        ("thought", {}, [b"hi", b" there"]),
        ("calls", {"tools": [tool(CHAT)]}, [b"Looking."]),
    ],
)
def test_the_bytes_of_logprobs_add_up_to_the_text(scripted, stream, script, keys, shares):
    answer = ask(scripted, CHAT, question(CHAT, logprobs=True, **say(script)) | keys, stream)
    assert [bytes(score["bytes"]) for score in scores_of(answer)] == shares
    assert b"".join(shares).decode() == answer.text
    first = 0 if script == "thought" else -math.log(VOCABULARY_SIZE)
    expected = [first] + [0] * (len(shares) - 1)
    assert [score["logprob"] for score in scores_of(answer)] == pytest.approx(expected, abs=1e-4)


@streamed_or_not
def test_logprobs_add_up_to_random_text_too(server, stream):
    body = question(CHAT, limit=40, n=32, seed=5, temperature=2, top_k=-1, logprobs=True, stop=["e", "ht"])
    for choice in ask(server, CHAT, body, stream).whole["choices"]:
        scores = (choice.get("logprobs") or {"content": []})["content"]
        assert b"".join(bytes(score["bytes"]) for score in scores).decode() == choice["message"]["content"]


def test_choices_differ_and_a_seed_repeats_them(server):
    def texts(stream=False, **keys):
        answer = ask(server, CHAT, question(CHAT, limit=12, temperature=1, ignore_eos=True, **keys), stream)
        assert answer.answer_tokens == 12 * keys.get("n", 1)
        return [choice["message"]["content"] for choice in answer.whole["choices"]]

    three = texts(n=3, seed=-7)
    assert len(set(three)) == 3 and texts(True, n=3, seed=-7) == three
    assert texts(seed=-7) == three[:1] != texts(seed=8)


@pytest.mark.parametrize("keys", [{"top_k": 1}, {"top_p": 0.001}, {"min_p": 1}])
def test_each_cut_can_leave_only_the_best_token(exact, keys):
    body = {"messages": EXPECTED["messages"], "max_completion_tokens": 8, "max_tokens": 1, "temperature": 5, **keys}
    assert ask(exact, CHAT, body).text == EXPECTED["chat"]["text"]


@pytest.mark.parametrize("keys", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 9}])
def test_each_penalty_ends_a_repetition(scripted, keys):
    body = question(CHAT, limit=2, temperature=0, logit_bias={token("7"): 2, token("8"): 1})
    assert (ask(scripted, CHAT, body).text, ask(scripted, CHAT, body | keys).text) == ("77", "78")


def test_ignore_eos_goes_on_past_the_end_token(scripted):
    assert ask(scripted, CHAT, question(CHAT, limit=6, ignore_eos=True, **say("hello"))).text.endswith("hereHello")


def test_without_include_usage_every_chunk_has_a_choice_and_the_last_has_the_reports(scripted):
    events = scripted.post(CHAT, question(CHAT, stream=True, **say("hello"))).events
    assert all(len(event["choices"]) == 1 and "usage" not in event for event in events)
    assert events[-1]["choices"][0]["finish_reason"] == "stop" and {"cache", "timing"} <= events[-1].keys()


def test_thoughts_as_a_part_and_a_call_in_the_older_form_are_kept(scripted):
    thoughts, call = [{"type": "reasoning", "reasoning": "Hm."}], {"name": "weather", "arguments": "{}"}
    messages = [
        user("Hi"),
        {"role": "assistant", "content": thoughts, "function_call": call},
        {"role": "function", "content": "Sun."},
    ]
    expected = turns(
        ("tools", "weather(city)\n"),
        ("user", "Hi"),
        ("assistant", "<think>Hm.</think>" + written_call("weather", "{}")),
        ("tool", "Sun."),
    )
    assert_prompt(scripted, CHAT, {"messages": messages, "tools": [tool(CHAT)]}, expected)


def test_a_history_of_parts_calls_and_odd_roles_is_kept_in_order(scripted):
    parts = [{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": '{"z":1,"a":" x"}'}}
    messages = [
        {"role": "developer", "content": parts},
        user(parts),
        {"role": "tool", "tool_call_id": "lost", "content": "stray"},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": parts},
    ]
    expected = turns(
        ("tools", "weather(city)\n"),
        ("system", "one two"),
        ("user", "one two"),
        ("tool", "stray"),
        ("assistant", "<think>Hm.</think>" + written_call("weather", '{"z": 1, "a": " x"}')),
        ("tool", "one two"),
    )
    assert_prompt(scripted, CHAT, {"messages": messages, "tools": [tool(CHAT)]}, expected)


@pytest.mark.parametrize(
    "keys, ending",
    [
        ({"chat_template_kwargs": {"mood": " (calm)"}}, " (calm)\n"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "\n<think>\n"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "\n<think></think>\n"),
        ({"reasoning_effort": "high"}, "\n<think>\n"),
        ({"reasoning_effort": "none"}, "\n<think></think>\n"),
    ],
)
def test_what_reaches_the_template(scripted, keys, ending):
    expected = turns(("user", "Hi")).removesuffix("\n") + ending
    assert_prompt(scripted, CHAT, keys, expected)
    tokens = scripted.post("/tokenize", question(CHAT, **keys)).json["tokens"]
    assert scripted.post("/detokenize", {"tokens": tokens}).json == {"prompt": expected}


def test_reasoning_tokens_are_counted(scripted):
    answer = ask(scripted, CHAT, question(CHAT, limit=20, reasoning_effort="high", **say("endless")))
    assert answer.whole["usage"]["completion_tokens_details"] == {"reasoning_tokens": 20}


@pytest.mark.parametrize(
    "keys, pattern",
    [
        ({"guided_regex": "[0-9]{3}"}, r"\d{3}"),
        ({"guided_choice": ["yes", "no"]}, "yes|no"),
        ({"guided_json": {"enum": [12]}}, r"\s*12\s*"),
        ({"guided_grammar": 'root ::= "ab" | "cd"'}, "ab|cd"),
        ({"structured_outputs": {"regex": "x{4}"}}, "xxxx"),
        ({"structured_outputs": {"json": '{"enum": [12]}'}}, r"\s*12\s*"),
        ({"guided_decoding": {"choice": ["left"]}}, "left"),
        ({"response_format": {"type": "json_object"}, "logit_bias": {token("}"): 100}}, r"\s*\{\}\s*"),
    ],
)
def test_each_spelling_of_a_guide(server, keys, pattern):
    assert re.fullmatch(pattern, ask(server, CHAT, question(CHAT, seed=1, **keys)).text)
    assert re.fullmatch(pattern, complete(server, question(COMPLETIONS, seed=1, **keys))[0][0]["text"])


@pytest.mark.parametrize(
    "path, keys, words",
    [
        (CHAT, {"n": 129}, "n must be from 1 to 128"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs must be from 0 to 20"),
        (CHAT, {"max_tokens": 0}, "max_tokens must be at least 1"),
        (CHAT, {"messages": []}, "messages is empty"),
        (CHAT, {"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [user([{"type": "input_audio"}])]}, "input_audio"),
        (CHAT, {"reasoning_effort": "some"}, "reasoning_effort"),
        (CHAT, {"functions": [{"name": "f"}]}, "Send them as tools"),
        (CHAT, {"guided_regex": "a", "guided_choice": ["a"]}, "second guide"),
        (COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}, "128 answers"),
        (COMPLETIONS, {"prompt": [1, 300]}, "token id 300"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": ""}, "empty"),
        (COMPLETIONS, {"prompt": [5] * 2048}, "maximum context length"),
        (COMPLETIONS, {"prompt": [5] * 2048 + ["unread"]}, "maximum context length"),
        (COMPLETIONS, {"logprobs": 21}, "logprobs must be from 0 to 20"),
        (COMPLETIONS, {"prompt": [5] * 500, "n": 128, "echo": True, "logprobs": 20}, "1,048,576 logprobs"),
        (CHAT, {"n": 128, "stop": ["x" * 4000] * 60}, "Shorten it or lower n"),
        (CHAT, {"n": 128, "conversation_params": {"conversation_id": "x" * 140_000}}, "Shorten it or lower n"),
        (COMPLETIONS, {"n": 128, "logit_bias": dict.fromkeys(range(17_000), 1)}, "Shorten it or lower n"),
        (COMPLETIONS, {"suffix": "end"}, "suffix is not supported"),
        ("/detokenize", {"tokens": [-1]}, "the id -1"),
    ],
)
def test_refusals(server, path, keys, words):
    assert words in refusal(server, path, question(path) | keys)["message"]


def test_the_most_logprobs_and_stop_strings_stay_under_the_memory_limit(serve):
    server = serve("--memory", "128M", "--max-body", "256K", "--context", 4096, model="qwen3")
    body = question(CHAT, limit=None, n=128, ignore_eos=True, top_logprobs=20, stop=["x" * 2048])
    # Each 16 bytes that a body may have allow a logprob.
    assert ask(server, CHAT, body).answer_tokens == 128 * (16384 // (128 * 21))
    assert ask(server, CHAT, {**body, "max_tokens": 160}).ending == "length"
    assert "lower n" in refusal(server, CHAT, {**body, "stop": ["x" * 2049]})["message"]
    assert peak_bytes(server) < 128 << 20


@streamed_or_not
def test_each_form_of_prompt_completes_as_in_transformers(exact, stream):
    raw, chat = EXPECTED["raw"], EXPECTED["chat"]
    for key in ("prompt", "prompt_ids"):
        (choice,), _ = complete(exact, {"prompt": raw[key], **GREEDY}, stream)
        assert (choice["text"], choice["finish_reason"]) == (raw["text"], "length")
        choices, usage = complete(exact, {"prompt": [raw[key], chat[key]], "n": 2, **GREEDY}, stream)
        assert [choice["text"] for choice in choices] == [raw["text"]] * 2 + [chat["text"]] * 2
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(raw["prompt_ids"] + chat["prompt_ids"]), 32)


@streamed_or_not
@pytest.mark.parametrize("more", [0, 3])
def test_echo_scores_the_prompt_as_transformers_does(exact, stream, more):
    raw = EXPECTED["raw"]
    start, prompt = len(raw["prompt_ids"]), raw["prompt_ids"] + raw["ids"][: 8 - more]
    body = {"prompt": prompt, "echo": True, "logprobs": 3, "temperature": 0, "max_tokens": more}
    (choice,), usage = complete(exact, body, stream)
    scores = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == (raw["prompt"] + raw["text"], "length")
    assert usage["completion_tokens"] == more and "".join(scores["tokens"]) == choice["text"]
    assert scores["text_offset"] == [len("".join(scores["tokens"][:place])) for place in range(start + 8)]
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][start:] == pytest.approx([top[0][1] for top in raw["top"]], abs=1e-3)
    for got, top in zip(scores["top_logprobs"][start:], raw["top"], strict=True):
        assert list(got.values()) == pytest.approx([logprob for _, logprob in top], abs=1e-3)


@streamed_or_not
def test_a_completion_has_an_entry_for_every_token_and_keeps_its_thoughts(scripted, stream):
    (choice,), _ = complete(scripted, question(COMPLETIONS, "Hi\n", logprobs=0, **say("accents")), stream)
    assert choice["logprobs"]["tokens"] == ["caf", "é ", "", "😀!", '\u2028"\\\x01', ""]
    assert [list(top) for top in choice["logprobs"]["top_logprobs"]][2::3] == [["bytes:\\x98"], [END]]
    (choice,), _ = complete(scripted, question(COMPLETIONS, "Hi\n", echo=True, **say("thought")), stream)
    assert choice["text"] == "Hi\n<think>\nLet me think.\n</think>\n\nhi there"


def test_a_completion_has_16_tokens_by_default_and_reports_its_reuse(scripted):
    body = {"prompt": "0123456789" * 4 + "\n", "cache_salt": fresh_salt(), **say("endless")}
    assert complete(scripted, body)[0][0]["text"] == "a" * 16
    assert complete(scripted, body, stream=True)[1]["prompt_tokens_details"] == {"cached_tokens": 40}


def test_tokenize_and_detokenize(exact):
    chat = EXPECTED["chat"]
    expected = {
        "count": len(chat["prompt_ids"]),
        "max_model_len": CONTEXT,
        "tokens": chat["prompt_ids"],
        "token_strs": None,
    }
    assert exact.post("/tokenize", {"messages": EXPECTED["messages"]}).json == expected
    assert exact.post("/tokenize", {"prompt": chat["prompt"]}).json == expected
    assert exact.post("/tokenize", {"prompt": "The", "return_token_strs": True}).json["token_strs"] == ["Th", "e"]
    assert exact.post("/detokenize", {"tokens": chat["prompt_ids"]}).json == {"prompt": chat["prompt"]}
    assert exact.get("/tokenizer_info").json["eos_token"] == END


def test_detokenize_gives_no_more_than_a_body_may_hold(serve):
    server = serve("--max-body", 1000)
    assert server.post("/detokenize", {"tokens": [token(END)] * 100}).json == {"prompt": END * 100}
    assert "--max-body" in refusal(server, "/detokenize", {"tokens": [token(END)] * 101})["message"]


def test_the_model_is_listed_with_its_context(exact):
    (model,) = exact.get("/v1/models").json["data"]
    assert valid(Model, model)["max_model_len"] == CONTEXT
    assert exact.get(f"/v1/models/{model['id']}").json == model
    assert exact.get("/v1/models/other").json["error"]["code"] == "model_not_found"
