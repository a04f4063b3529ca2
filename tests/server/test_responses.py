"""What is particular to OpenAI's Responses protocol, as Codex speaks it."""

import pytest
from protocols import (
    RESPONSES,
    ask,
    assert_prompt,
    must_call,
    question,
    refusal,
    streamed_or_not,
    tool,
    turns,
    user,
    written_call,
)
from scripted_model import say

PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
SPACE = {"type": "namespace", "name": "clock", "description": "Time", "tools": [tool(RESPONSES, "now", NOTHING)]}


def test_items_make_messages_with_namespaces_flattened_and_hosted_tools_skipped(scripted):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        {"type": "function_call", "call_id": "a", "namespace": "clock", "name": "now", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": '+ "a"'},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": "data:,"}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
        user("Go on."),
    ]
    body = {
        "instructions": "Be brief.",
        "input": items,
        "tools": [{"type": "web_search"}, SPACE, PATCH],
        "store": False,
    }
    calls = written_call("clock__now", "{}") + written_call("patch", '{"input": "+ \\"a\\""}')
    expected = turns(
        ("tools", "clock__now()\npatch(input)\n"),
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", f"<think>Hm.</think>Looking.{calls}"),
        ("tool", "[image omitted]"),
        ("tool", "Done"),
        ("user", "Go on."),
    )
    assert_prompt(scripted, RESPONSES, body, expected)


@streamed_or_not
def test_a_call_comes_back_in_its_namespace(server, stream):
    body = question(RESPONSES, limit=200, seed=1, tools=[SPACE, PATCH], tool_choice=must_call(RESPONSES, "now"))
    (call,) = ask(server, RESPONSES, body, stream).whole["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "clock", "now")


@streamed_or_not
def test_a_custom_tool_gets_free_text(scripted, stream):
    (call,) = ask(scripted, RESPONSES, question(RESPONSES, tools=[PATCH], **say("custom")), stream).whole["output"]
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "patch", '+ "a"\n')


@streamed_or_not
def test_items_have_their_order_and_only_the_last_is_incomplete(scripted, stream):
    output = ask(scripted, RESPONSES, question(RESPONSES, limit=6, **say("thought")), stream).whole["output"]
    assert [(item["type"], item["status"]) for item in output] == [
        ("reasoning", "completed"),
        ("message", "incomplete"),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "c"},
        {"background": True},
        {"input": [{"type": "item_reference"}]},
    ],
)
def test_stored_state_is_refused(scripted, keys):
    message = refusal(scripted, RESPONSES, question(RESPONSES) | keys)["message"]
    assert message.startswith(*keys) and "not supported" in message


@pytest.mark.parametrize(
    ("keys", "words"), [({"name": "x" * 129}, "at most 128 bytes"), ({"tools": [SPACE]}, "no namespace inside another")]
)
def test_a_namespace_cannot_multiply_the_size_of_its_tools(scripted, keys, words):
    assert words in refusal(scripted, RESPONSES, question(RESPONSES, tools=[SPACE | keys]))["message"]


def test_what_a_stream_repeats_of_the_request_stays_on_one_line(scripted):
    instructions = "one\u2028two\x85three"
    answer = ask(scripted, RESPONSES, question(RESPONSES, limit=1, instructions=instructions), stream=True)
    assert answer.whole["instructions"] == instructions
