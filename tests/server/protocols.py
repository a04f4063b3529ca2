"""Asks in each protocol, holds every body and event to the official client's types, and gives the answer one shape."""

import json
import re
import uuid
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from scripted_model import PAGE

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

each_protocol = pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES], ids=["chat", "responses", "messages"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@cache
def adapter_of(kind):
    return TypeAdapter(kind)


def valid(kind, value):
    adapter_of(kind).validate_json(json.dumps(value, allow_nan=False), strict=True)
    return value


def peak_bytes(server):
    folder = Path(f"/proc/{server.process.pid}")
    if "san.so" in (folder / "maps").read_text():
        pytest.skip("a sanitizer's own memory hides the program's")
    return int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) << 10


def user(text):
    return {"role": "user", "content": text}


def question(path, text="Hi", limit=50, **more):
    if path == COMPLETIONS:
        return {"prompt": text, "max_tokens": limit, **more}
    if path == RESPONSES:
        return {"input": text, "max_output_tokens": limit, **more}
    return {"messages": [user(text)], "max_tokens": limit, **more}


def tool(path, name="weather", schema=CITY):
    if path == MESSAGES:
        return {"name": name, "input_schema": schema}
    function = {"name": name, "parameters": schema}
    return {"type": "function", **({"function": function} if path == CHAT else function)}


def must_call(path, name=None):
    if path == MESSAGES:
        return {"type": "tool", "name": name} if name else {"type": "any"}
    if name is None:
        return "required"
    return {"type": "function", **({"function": {"name": name}} if path == CHAT else {"name": name})}


def fresh_salt():
    return uuid.uuid4().hex


@dataclass
class Answer:
    whole: Any  # the body, or what the events add up to
    ending: str  # as chat completions name it
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int
    text: str = ""
    thoughts: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)


def stream_events(response, named):
    assert response.headers["Content-Type"].startswith("text/event-stream")
    # As httpx does, which knows more line ends than the standard.
    lines = [line for line in response.body.decode().splitlines() if line and not line.startswith(":")]
    if not named:
        assert lines.pop() == "data: [DONE]"
    events = [json.loads(line.removeprefix("data: ")) for line in lines[named :: 1 + named]]
    if named:
        assert lines[::2] == [f"event: {event['type']}" for event in events]
    return [event for event in events if event.get("type") != "ping"]


def add_chat_delta(choice, piece):
    message, delta = choice["message"], piece["delta"]
    assert ("role" in delta) == (not message) and "finish_reason" not in choice
    for key in ("role", "content", "reasoning", "reasoning_content"):
        if key in delta:
            message[key] = message.get(key, "") + delta[key]
    for call in delta.get("tool_calls", []):
        calls = message.setdefault("tool_calls", [])
        if call["index"] == len(calls):
            calls.append(call)
        else:
            assert call.keys() == {"index", "function"} and call["function"].keys() == {"arguments"}
            calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    if piece.get("logprobs"):
        choice.setdefault("logprobs", {"content": []})["content"] += piece["logprobs"]["content"]
    if piece["finish_reason"]:
        choice["finish_reason"] = piece["finish_reason"]


def join_chat(events):
    choices = {}
    assert len({valid(ChatCompletionChunk, event)["id"] for event in events}) == 1
    for event in events[:-1]:
        (piece,) = event["choices"]
        assert event["usage"] is None
        add_chat_delta(choices.setdefault(piece["index"], {"index": piece["index"], "message": {}}), piece)
    assert events[-1]["choices"] == []
    return {**events[-1], "object": "chat.completion", "choices": [choices[index] for index in range(len(choices))]}


def read_chat(body):
    choice, usage = valid(ChatCompletion, body)["choices"][0], body["usage"]
    message = choice["message"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert message.get("reasoning") == message.get("reasoning_content")
    counts = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])]
    return Answer(body, choice["finish_reason"], *counts, message["content"] or "", message.get("reasoning", ""), calls)


def join_message(events):
    order = " ".join(valid(RawMessageStreamEvent, event)["type"].removeprefix("content_block_") for event in events)
    assert re.fullmatch("message_start (start (delta )*stop )+message_delta message_stop", order)
    message, last = events[0]["message"], events[-2]
    assert {**message["usage"], "output_tokens": 0} == {**last["usage"], "output_tokens": 0}
    for event in events[1:-2]:
        if "content_block" in event:
            message["content"].append(event["content_block"])
        assert event["index"] == len(message["content"]) - 1
        block = message["content"][-1]
        for key in event.get("delta", {}).keys() - {"type"}:
            block[key] = block.get(key, "") + event["delta"][key]
        if event["type"] == "content_block_stop" and block["type"] == "tool_use":
            block["input"] = json.loads(block.pop("partial_json"))
    return {**last, **message, **last["delta"], "usage": last["usage"]}


def read_message(body):
    usage = valid(Message, body)["usage"]
    ending = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
    cached = usage["cache_read_input_tokens"]
    answer = Answer(body, ending[body["stop_reason"]], usage["input_tokens"] + cached, cached, usage["output_tokens"])
    for block in body["content"]:
        answer.text += block.get("text", "")
        answer.thoughts += block.get("thinking", "")
        if block["type"] == "tool_use":
            answer.calls.append((block["name"], json.dumps(block["input"])))
    return answer


def join_response(events):
    order = " ".join(valid(ResponseStreamEvent, event)["type"].removeprefix("response.") for event in events)
    text = r"content_part.added ((output|reasoning)_text.delta )*(output|reasoning)_text.done content_part.done"
    call = r"((function_call_arguments|custom_tool_call_input).delta )+\w+.done"
    item = f"output_item.added ({text}|{call}) output_item.done "
    assert re.fullmatch(f"created in_progress ({item})+(completed|incomplete)", order)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}" and events[0]["response"]["id"] == response["id"]
    for index, item in enumerate(response["output"]):
        own = [event for event in events if event.get("output_index") == index]
        assert {event.get("item_id") or event["item"]["id"] for event in own} == {item["id"]}
        assert own[-1]["item"] == item
        whole = item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
        assert "".join(event.get("delta", "") for event in own) == whole
    return response


def read_response(body):
    usage = valid(Response, body)["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    answer = Answer(
        body, "stop", usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]
    )
    for item in body["output"]:
        if item["type"] == "message":
            answer.text += item["content"][0]["text"]
        elif item["type"] == "reasoning":
            answer.thoughts += item["content"][0]["text"]
        else:
            answer.calls.append((item["name"], item.get("arguments", item.get("input"))))
            answer.ending = "tool_calls"
    if body["status"] == "incomplete":
        assert body["incomplete_details"] == {"reason": "max_output_tokens"}
        answer.ending = "length"
    return answer


READERS = {
    CHAT: (join_chat, read_chat),
    MESSAGES: (join_message, read_message),
    RESPONSES: (join_response, read_response),
}


def ask(server, path, body, stream=False, headers=None):
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = server.post(path, {**body, **streaming}, headers)
    assert response.status == 200, response.body
    join, read = READERS[path]
    answer = read(join(stream_events(response, named=path != CHAT)) if stream else response.json)
    report = answer.whole["cache"]
    assert report["reused_tokens"] == answer.cached_tokens == answer.prompt_tokens - report["computed_tokens"]
    assert answer.whole["timing"]["time_to_first_token_ms"] > 0
    return answer


def refusal(server, path, body, status=400):
    """The error, once it is seen to have its protocol's shape."""
    response = server.post(path, body)
    assert response.status == status, response.body
    if path.startswith(MESSAGES):
        assert response.json["type"] == "error" and response.json["error"].keys() == {"type", "message"}
    else:
        assert response.json["error"].keys() == {"message", "type", "param", "code"}
    assert response.json["error"]["type"] == {400: "invalid_request_error", 404: "not_found_error"}[status]
    return response.json["error"]


def turns(*pairs, opening=""):
    """The scripted model's prompt for these roles and texts."""
    closed = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in pairs)
    return f"{closed}<|im_start|>assistant\n{opening}"


def written_call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def assert_prompt(server, path, body, expected):
    """The prompt is `expected` if it is as long, and the cache finds all the pages of the one in the other."""
    salt = {"cache_salt": fresh_salt()}
    asked = ask(server, path, {**question(path, limit=1), **body, **salt})
    usage = server.post(COMPLETIONS, {"prompt": expected, "max_tokens": 1, **salt}).json["usage"]
    assert usage["prompt_tokens"] == asked.prompt_tokens
    assert usage["prompt_tokens_details"]["cached_tokens"] >= asked.prompt_tokens - PAGE
