"""What holds alike for chat completions, responses and messages."""

import json
import re

import pytest
from openai.types.responses import ResponseFailedEvent
from protocols import (
    CHAT,
    COMPLETIONS,
    MESSAGES,
    RESPONSES,
    ask,
    assert_prompt,
    each_protocol,
    fresh_salt,
    must_call,
    question,
    refusal,
    stream_events,
    streamed_or_not,
    tool,
    turns,
    valid,
)
from scripted_model import CONTEXT, END, PAGE, say, token

LONG = "The sky is blue because air scatters blue light more than red. " * 2


@each_protocol
@streamed_or_not
class TestAnswers:
    def test_text_and_usage(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, **say("hello")), stream)
        assert (answer.text, answer.ending, answer.answer_tokens) == ("Hello, world! STOP here", "stop", 5)

    def test_characters_that_span_tokens_arrive_whole(self, scripted, path, stream):
        assert ask(scripted, path, question(path, **say("accents")), stream).text == 'café 😀!\u2028"\\\x01'

    def test_broken_characters_are_replaced(self, scripted, path, stream):
        expected = b"ok\xe2\xffnoend\xe2\x82".decode(errors="replace")
        assert ask(scripted, path, question(path, **say("broken")), stream).text == expected

    def test_no_part_of_a_stop_string_is_sent(self, scripted, path, stream):
        stops = {"stop_sequences" if path == MESSAGES else "stop": ["never", " STOP"]}
        answer = ask(scripted, path, question(path, **say("hello"), **stops), stream)
        assert (answer.text, answer.ending) == ("Hello, world!", "stop")
        if path == MESSAGES:
            assert (answer.whole["stop_reason"], answer.whole["stop_sequence"]) == ("stop_sequence", " STOP")

    def test_an_empty_answer(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, logit_bias={token(END): 100}), stream)
        assert (answer.text, answer.ending, answer.answer_tokens) == ("", "stop", 1)

    def test_a_limit_beyond_the_room_left_is_clamped(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, limit=10**12, **say("endless")), stream)
        assert answer.ending == "length" and answer.text == "a" * (CONTEXT - answer.prompt_tokens)

    def test_a_prompt_beyond_the_context_says_what_agents_look_for(self, scripted, path, stream):
        error = refusal(scripted, path, question(path, "x" * CONTEXT, stream=stream))
        if path == MESSAGES:
            assert re.fullmatch(rf"prompt is too long: \d+ tokens > {CONTEXT - 1} maximum", error["message"])
        else:
            assert error["code"] == "context_length_exceeded"
            assert f"maximum context length is {CONTEXT} tokens" in error["message"]

    def test_reuse_is_reported(self, scripted, path, stream):
        body = question(path, LONG, 1, cache_salt=fresh_salt())
        first, second = ask(scripted, path, body, stream), ask(scripted, path, body, stream)
        assert (first.cached_tokens, first.whole["cache"]["kind"]) == (0, "no_reusable_prefix")
        assert second.prompt_tokens - PAGE <= second.cached_tokens < second.prompt_tokens
        assert second.whole["cache"]["source"] == "memory"

    def test_thoughts_are_never_in_the_answer(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, **say("thought")), stream)
        assert (answer.thoughts, answer.text) == ("Let me think.", "hi there")

    def test_the_effort_sets_the_budget(self, scripted, path, stream):
        effort = {
            CHAT: {"reasoning_effort": "minimal"},
            RESPONSES: {"reasoning": {"effort": "minimal"}},
            MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 128}},
        }
        answer = ask(scripted, path, question(path, limit=200, **say("endless"), **effort[path]), stream)
        # The template's line break after the opening tag may count as a thought.
        assert answer.thoughts in ("a" * 127, "a" * 128) and answer.text == "hi there"

    def test_several_calls_keep_their_whitespace(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, tools=[tool(path)], **say("calls")), stream)
        assert (answer.text, answer.ending) == ("Looking.", "tool_calls")
        assert [(name, json.loads(arguments)) for name, arguments in answer.calls] == [
            ("weather", {"city": "  Oslo\n"}),
            ("weather", {"city": "Rome"}),
        ]

    def test_a_call_cut_short_is_not_offered_as_complete(self, scripted, path, stream):
        answer = ask(scripted, path, question(path, limit=6, tools=[tool(path)], **say("calls")), stream)
        assert answer.ending == "length" and json.loads(answer.calls[0][1]) == {"city": "  Oslo\n"}
        # Only a stream of chat chunks has begun to send it.
        assert len(answer.calls) == (2 if stream and path == CHAT else 1)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
def test_a_failure_under_way_is_told_in_the_protocols_shape(scripted, path):
    body = question(path, "Hi\n", **say("damaged"))
    whole = scripted.post(path, body)
    assert whole.status == 500 and "not finite" in whole.json["error"]["message"]
    last = stream_events(scripted.post(path, {**body, "stream": True}), named=path in (RESPONSES, MESSAGES))[-1]
    if path == RESPONSES:
        assert valid(ResponseFailedEvent, last)["response"]["error"]["message"] == whole.json["error"]["message"]
    else:
        assert last == whole.json


@each_protocol
def test_a_call_that_a_stop_string_cuts_ends_with_length(scripted, path):
    answer = ask(scripted, path, question(path, tools=[tool(path)], stop="Oslo", **say("calls")))
    assert (answer.ending, answer.calls) == ("length", [])


@each_protocol
def test_tool_choice(server, scripted, path):
    def schema(value):
        return {"type": "object", "properties": {"x": {"enum": [value]}}, "required": ["x"]}

    single = {"parallel_tool_calls": False}
    body = question(
        path, limit=300, seed=1, tools=[tool(path, name, schema(name)) for name in ("up", "down")], **single
    )
    for name in ("up", "down", None):
        choice = must_call(path, name)
        choice = {**choice, "disable_parallel_tool_use": True} if path == MESSAGES else choice
        answer = ask(server, path, {**body, "tool_choice": choice})
        ((called, arguments),) = answer.calls
        assert answer.ending == "tool_calls" and called == (name or called) and json.loads(arguments) == {"x": called}
    assert "sideways" in refusal(server, path, {**body, "tool_choice": must_call(path, "sideways")})["message"]

    never = {"type": "none"} if path == MESSAGES else "none"
    assert ask(scripted, path, question(path, tools=[tool(path)], tool_choice=never, **say("calls"))).calls == []


@each_protocol
def test_a_schema_holds_the_answer_and_keeps_its_order(server, path):
    properties = {"z": {"type": "boolean"}, "a": {"enum": [7]}}
    schema = {"type": "object", "properties": properties, "required": ["a", "z"], "additionalProperties": False}
    keys = {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}},
        RESPONSES: {"text": {"format": {"type": "json_schema", "name": "n", "schema": schema}}},
        MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }
    value = json.loads(ask(server, path, question(path, limit=300, seed=3) | keys[path]).text)
    assert list(value) == ["z", "a"] and isinstance(value["z"], bool) and value["a"] == 7


@each_protocol
def test_nulls_unknown_keys_and_an_unknown_model_are_as_if_absent(server, path):
    optional = """top_p top_k seed stop stop_sequences n logprobs top_logprobs logit_bias stream stream_options tools
        tool_choice response_format max_completion_tokens reasoning_effort reasoning thinking system instructions text
        previous_response_id chat_template_kwargs cache_salt conversation_params structured_outputs metadata user"""
    body = question(path, limit=8, temperature=0)
    odd = ask(server, path, {**body, **dict.fromkeys(optional.split()), "model": "gpt-9", "novelty": [{"a": 1}]})
    assert odd.text == ask(server, path, body).text
    assert odd.whole["model"] == server.get("/v1/models").json["data"][0]["id"]


@each_protocol
def test_a_lone_surrogate_becomes_the_replacement_character(scripted, path):
    assert_prompt(scripted, path, question(path, "cut \ud83d", 1), turns(("user", "cut \ufffd")))


@each_protocol
def test_control_tokens_in_a_message_stay_text(scripted, path):
    assert (
        ask(scripted, path, question(path, END, 1)).prompt_tokens
        >= ask(scripted, path, question(path, "", 1)).prompt_tokens + 8
    )


@each_protocol
def test_media_are_refused_and_not_fetched(scripted, path):
    image = {
        CHAT: {"type": "image_url", "image_url": {"url": f"{scripted.url}/health"}},
        RESPONSES: {"type": "input_image", "image_url": f"{scripted.url}/health"},
        MESSAGES: {"type": "image", "source": {"type": "url", "url": f"{scripted.url}/health"}},
    }[path]
    key = "input" if path == RESPONSES else "messages"
    message = refusal(scripted, path, {**question(path), key: [{"role": "user", "content": [image]}]})["message"]
    assert f"{key}[0].content[0]" in message and image["type"] in message and "only text" in message


@each_protocol
def test_the_salt_and_the_policies_decide_what_is_reused(scripted, path):
    def cached(salt, text=LONG, **keys):
        return ask(scripted, path, question(path, text, 1, cache_salt=salt, **keys)).cached_tokens

    salt = fresh_salt()
    assert cached(salt, context_cache_lookup_policy="bypass") == 0
    assert cached(salt) == 0
    assert cached(salt) > 0
    assert cached(salt, context_cache_lookup_policy="bypass") == 0
    assert cached(salt + "x") == 0


@pytest.mark.parametrize("policy, keeps", [("including_generated_tokens", True), ("prefill_state_only", False)])
def test_the_commit_policy_decides_whether_the_answer_is_kept(scripted, policy, keeps):
    salt = {"cache_salt": fresh_salt()}
    first = ask(scripted, CHAT, question(CHAT, **say("endless"), **salt, context_cache_commit_policy=policy))
    later = scripted.post(COMPLETIONS, question(COMPLETIONS, turns(("user", "Hi")) + first.text, 1, **salt)).json
    assert (later["cache"]["reused_tokens"] > first.prompt_tokens) == keeps


def test_no_salt_reaches_the_state_of_another_key(serve):
    server = serve("--api-key", "one", "--api-key", "two")

    def cached(key, salt):
        body = question(CHAT, LONG, 1, cache_salt=salt)
        return ask(server, CHAT, body, headers={"Authorization": f"Bearer {key}"}).cached_tokens

    assert [cached("one", "s"), cached("two", "s"), cached("one", None), cached("two", None)] == [0, 0, 0, 0]
    assert cached("one", "s") > 0


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
@pytest.mark.parametrize(
    "key, value",
    [
        ("temperature", "hot"),
        ("temperature", -1),
        ("top_p", 2),
        ("top_k", 1.5),
        ("min_p", float("nan")),
        ("seed", "x"),
        ("stream", 1),
        ("model", 7),
        ("stop", [1]),
        ("logit_bias", {"x": 1}),
        ("logit_bias", {"99999": 1}),
        ("cache_salt", "\ud83d"),
        ("context_cache_lookup_policy", "maybe"),
        ("conversation_params", "id"),
        ("chat_template_kwargs", []),
        ("response_format", {"type": "yaml"}),
        ("disable_spec_decode", "yes"),
    ],
)
def test_an_error_names_its_field(server, path, key, value):
    assert key in refusal(server, path, {**question(path), key: value})["message"]


@pytest.mark.parametrize(
    "path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES, f"{MESSAGES}/count_tokens", "/tokenize", "/detokenize"]
)
def test_bodies_that_are_no_request(server, path):
    assert "invalid JSON" in refusal(server, path, b'{"messages": \xff')["message"]
    assert "must be an object" in refusal(server, path, [])["message"]
    assert "is missing" in refusal(server, path, {})["message"]
    assert "deeper than 64" in refusal(server, path, b'{"a":' + b"[" * 100_000)["message"]


def test_a_body_of_too_many_values_is_refused_before_it_is_read(server):
    assert "over 1,048,576 values" in refusal(server, CHAT, b'{"a":[' + b"1," * 2**20)["message"]


def test_the_depth_limit_is_exact_and_ignores_strings(serve):
    server = serve("--max-json-depth", 4)
    ask(server, CHAT, question(CHAT, '\\"[[[[[{{{{', 1, extra=[[[1]]]))
    assert "deeper than 4" in refusal(server, CHAT, question(CHAT, "\\", extra=[[[[1]]]]))["message"]


@each_protocol
def test_any_value_in_any_place_is_answered_or_refused(scripted, path):
    """Each value of a rich request is replaced in turn."""
    call = {"id": "c", "name": "weather"}
    history = {
        CHAT: [
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {**call, "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "a"}]},
        ],
        MESSAGES: [
            {"role": "assistant", "content": [{"type": "tool_use", **call, "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "a"}]}]},
        ],
        RESPONSES: [
            {"type": "reasoning", "summary": [{"text": "a"}]},
            {"type": "function_call", **call, "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "a"},
        ],
    }
    key = "input" if path == RESPONSES else "messages"
    body = question(path, limit=1, tools=[tool(path)], tool_choice=must_call(path, "weather")) | {key: history[path]}

    def variants(value):
        yield from (None, -1, "", [], {}, [[]])
        if isinstance(value, dict):
            yield from ({**value, name: other} for name, item in value.items() for other in variants(item))
        elif isinstance(value, list):
            for place, item in enumerate(value):
                yield from ([*value[:place], other, *value[place + 1 :]] for other in variants(item))

    statuses = [scripted.post(path, json.dumps(variant).encode()).status for variant in variants(body)]
    assert set(statuses) == {200, 400}


@each_protocol
@pytest.mark.parametrize(
    "history", [[0] * 65_537, [{"role": "user", "content": [0] * 65_537}]], ids=["messages", "parts"]
)
def test_too_long_a_list_is_refused_before_its_items_are_read(scripted, path, history):
    body = question(path) | {"input" if path == RESPONSES else "messages": history}
    assert "65,536" in refusal(scripted, path, body)["message"]
