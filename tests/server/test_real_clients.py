"""The official clients, unchanged, on a real model."""

import json

import anthropic
import openai
import pytest
from protocols import CHAT, MESSAGES, RESPONSES, must_call, streamed_or_not, tool, user

CITIES = ["Oslo", "Rome", "Lima"]
SCHEMA = {"type": "object", "properties": {"city": {"enum": CITIES}}, "required": ["city"]}
CAPITAL = "What is the capital of France?"
PAGE = 16


@pytest.fixture(scope="module")
def smol(serve_module, real_model):
    return serve_module("--page-size", PAGE, "--temperature", 0, model=real_model)


@pytest.fixture
def gpt(smol):
    with openai.OpenAI(base_url=f"{smol.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(smol):
    with anthropic.Anthropic(base_url=smol.url, api_key="none", max_retries=0) as client:
        yield client


def chat(client, stream, **keys):
    keys = {"model": "any", "max_completion_tokens": 60, **keys}
    if not stream:
        return client.chat.completions.create(**keys)
    # The helper that adds chunks up wants its tools strict.
    tools = [{**entry, "function": {**entry["function"], "strict": True}} for entry in keys.pop("tools", [])]
    with client.chat.completions.stream(**keys, tools=tools, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


def respond(client, stream, **keys):
    keys = {"model": "any", "max_output_tokens": 60, "store": False, **keys}
    if not stream:
        return client.responses.create(**keys)
    with client.responses.stream(**keys) as events:
        return events.get_final_response()


def message(client, stream, **keys):
    keys = {"model": "any", "max_tokens": 60, **keys}
    if not stream:
        return client.messages.create(**keys)
    with client.messages.stream(**keys) as events:
        return events.get_final_message()


def test_every_protocol_gives_one_answer_streamed_or_not(gpt, claude):
    texts = set()
    for stream in (False, True):
        texts.add(chat(gpt, stream, messages=[user(CAPITAL)]).choices[0].message.content)
        texts.add(respond(gpt, stream, input=CAPITAL).output_text)
        texts.add(message(claude, stream, messages=[user(CAPITAL)]).content[0].text)
    assert len(texts) == 1 and "Paris" in texts.pop()


def test_completions(gpt):
    keys = {"model": "any", "prompt": "One, two, three,", "max_tokens": 3}
    assert gpt.completions.create(**keys).choices[0].text == " four, five"
    assert "".join(chunk.choices[0].text for chunk in gpt.completions.create(**keys, stream=True)) == " four, five"


def test_models_counts_and_errors(gpt, claude, real_model):
    assert [model.id for model in gpt.models.list()] == [model.id for model in claude.models.list()] == [real_model]
    assert gpt.models.retrieve(real_model).max_model_len == 8192
    count = claude.messages.count_tokens(model="any", messages=[user(CAPITAL)]).input_tokens
    assert count == chat(gpt, False, messages=[user(CAPITAL)], max_completion_tokens=1).usage.prompt_tokens
    with pytest.raises(openai.BadRequestError) as refused:
        chat(gpt, True, messages=[user("word " * 9000)])
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        message(claude, True, messages=[user("word " * 9000)])


def run_loop(turn):
    """`turn(city)` asks, adds the answer and a result to its history, and gives the arguments and the usage."""
    before = 0
    for city in CITIES:
        arguments, prompt_tokens, cached_tokens = turn(city)
        assert arguments["city"] in CITIES
        assert prompt_tokens > before and cached_tokens > before - PAGE
        before = prompt_tokens


@streamed_or_not
def test_a_tool_loop_of_chat_completions(gpt, stream):
    history, tools = [], {"tools": [tool(CHAT, schema=SCHEMA)], "tool_choice": must_call(CHAT, "weather")}

    def turn(city):
        history.append(user(f"How is the weather in {city}?"))
        answer = chat(gpt, stream, messages=history, **tools, extra_body={"cache_salt": f"chat {stream}"})
        (call,) = answer.choices[0].message.tool_calls
        history.extend([answer.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}])
        usage = answer.usage
        return json.loads(call.function.arguments), usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens

    run_loop(turn)


@streamed_or_not
def test_a_tool_loop_of_responses(gpt, stream):
    history, tools = [], {"tools": [tool(RESPONSES, schema=SCHEMA)], "tool_choice": must_call(RESPONSES, "weather")}

    def turn(city):
        history.append(user(f"How is the weather in {city}?"))
        answer = respond(gpt, stream, input=history, **tools, extra_body={"cache_salt": f"responses {stream}"})
        (call,) = answer.output
        history.extend([call, {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}])
        return json.loads(call.arguments), answer.usage.input_tokens, answer.usage.input_tokens_details.cached_tokens

    run_loop(turn)


@streamed_or_not
def test_a_tool_loop_of_messages(claude, stream):
    history, tools = [], {"tools": [tool(MESSAGES, schema=SCHEMA)], "tool_choice": must_call(MESSAGES, "weather")}

    def turn(city):
        history.append(user(f"How is the weather in {city}?"))
        answer = message(claude, stream, messages=history, **tools, extra_body={"cache_salt": f"messages {stream}"})
        (call,) = answer.content
        history.append({"role": "assistant", "content": answer.content})
        history.append(user([{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}]))
        cached = answer.usage.cache_read_input_tokens
        return call.input, answer.usage.input_tokens + cached, cached

    run_loop(turn)
