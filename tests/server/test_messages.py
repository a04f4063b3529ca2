"""What is particular to Anthropic's protocol, as Claude Code speaks it."""

import pytest
from protocols import (
    MESSAGES,
    ask,
    assert_prompt,
    fresh_salt,
    question,
    refusal,
    tool,
    turns,
    user,
    written_call,
)
from scripted_model import PAGE, say

COUNT = f"{MESSAGES}/count_tokens"


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def test_a_query_string_is_accepted(scripted):
    assert scripted.post(f"{MESSAGES}?beta=true", question(MESSAGES, **say("hello"))).json["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    "thinking, opening",
    [({"type": "adaptive"}, "<think>\n"), ({"type": "disabled"}, "<think></think>\n"), (None, "")],
)
def test_thinking_is_on_off_or_the_templates_choice(scripted, thinking, opening):
    assert_prompt(scripted, MESSAGES, {"thinking": thinking}, turns(("user", "Hi"), opening=opening))


def test_the_effort_bounds_adaptive_thinking(scripted):
    keys = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    answer = ask(scripted, MESSAGES, question(MESSAGES, limit=600, **keys, **say("endless")))
    assert len(answer.thoughts) in (511, 512) and answer.text == "hi there"
    assert answer.whole["content"][0]["signature"]


def test_a_history_with_thoughts_calls_and_an_image_in_a_result(scripted):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    assistant = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "redacted_thinking", "data": "x"},
        text("Looking."),
        {"type": "tool_use", "id": "c", "name": "weather", "input": {"z": 1, "a": 2}},
    ]
    results = [{"type": "tool_result", "tool_use_id": "c", "content": [text("Map: "), image]}, text("Go "), text("on.")]
    body = {
        "system": "Be brief.",
        "messages": [user("Hi"), {"role": "assistant", "content": assistant}, user(results)],
        "tools": [tool(MESSAGES), {"type": "web_search_20250305", "name": "web_search"}],
    }
    expected = turns(
        ("tools", "weather(city)\n"),
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "<think>Hm.</think>Looking." + written_call("weather", '{"z": 1, "a": 2}')),
        ("tool", "Map: [image omitted]"),
        ("user", "Go on."),
    )
    assert_prompt(scripted, MESSAGES, body, expected)
    count = scripted.post("/tokenize", {"prompt": expected}).json["count"]
    assert scripted.post(f"{COUNT}?beta=true", body).json == {"input_tokens": count}


def test_blocks_do_not_run_together_and_documents_and_failures_reach_the_model(scripted):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A note."}}
    found = {"type": "search_result", "source": "wiki", "title": "T", "content": [text("No such city.")]}
    messages = [
        user([document, text("Sum it up.")]),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": {}}]},
        user([{"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [found]}]),
    ]
    expected = turns(
        ("tools", "weather(city)\n"),
        ("system", "Be brief.\nUse French."),
        ("user", "A note.\nSum it up."),
        ("assistant", written_call("weather", "{}")),
        ("tool", "Error: No such city."),
    )
    body = {"system": [text("Be brief."), text("Use French.")], "messages": messages, "tools": [tool(MESSAGES)]}
    assert_prompt(scripted, MESSAGES, body, expected)


def test_a_document_holds_parts_but_not_such_a_document(scripted):
    def document(part):
        return {"type": "document", "source": {"type": "content", "content": [part]}}

    inner = document(text("A note."))
    assert_prompt(scripted, MESSAGES, question(MESSAGES, [inner], 1), turns(("user", "A note.")))
    assert (
        "source.content[0] is a part" in refusal(scripted, MESSAGES, question(MESSAGES, [document(inner)]))["message"]
    )


def test_a_later_system_message_stays_in_place_as_the_users(scripted):
    messages = [user("Hi"), {"role": "assistant", "content": "Yes?"}, {"role": "system", "content": [text("Hurry.")]}]
    expected = turns(("system", "Be brief."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Hurry."))
    assert_prompt(scripted, MESSAGES, {"system": "Be brief.", "messages": messages}, expected)


def test_the_billing_header_is_dropped_and_input_tokens_leave_out_what_was_reused(scripted):
    header, salt = "x-anthropic-billing-header: cc_version=2; cch={};", fresh_salt()
    expected = turns(("system", "Be brief."), ("user", "Hi"))
    assert_prompt(scripted, MESSAGES, {"system": header.format(0) + "\nBe brief."}, expected)
    assert_prompt(scripted, MESSAGES, {"system": [text(header.format(0))]}, turns(("user", "Hi")))
    first, second = (
        ask(scripted, MESSAGES, question(MESSAGES, system=[text(header.format(n)), text("Be brief.")], cache_salt=salt))
        for n in (1, 2)
    )
    usage = second.whole["usage"]
    assert 0 < usage["input_tokens"] <= PAGE
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == first.whole["usage"]["input_tokens"]


def test_a_last_message_of_the_assistant_is_continued(scripted):
    body = {"messages": [user("Hi"), {"role": "assistant", "content": "It is a"}], "max_tokens": 3}
    assert_prompt(scripted, MESSAGES, body, turns(("user", "Hi"), opening="<think></think>\nIt is a"))
    assert "cannot be continued" in refusal(scripted, MESSAGES, {**body, "tools": [tool(MESSAGES)]})["message"]


def test_max_tokens_is_required_and_counting_takes_any_length(scripted):
    assert "max_tokens" in refusal(scripted, MESSAGES, {"messages": [user("Hi")]})["message"]
    assert scripted.post(COUNT, {"messages": [user("x" * 5000)]}).json["input_tokens"] > 5000
