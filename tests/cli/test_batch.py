import json
import os
import struct
from pathlib import Path

import pytest
from driver import EXACT, EXPECTED, FIXTURES, GPT2, TINY, read_responses, reprise, user, write_batch

EXAMPLE = FIXTURES / "cli/batch.json"
GOOD = {"messages": user("hi")}
KEYS = {
    *("request_idx", "batch_idx", "output_text", "finish_reason", "messages", "formatted_system_prompt"),
    *("formatted_complete_request", "prompt_tokens", "output_token_ids", "logprobs", "cache", "speculation"),
}


def batch(requests, *arguments, code=0, **top_level):
    write_batch(requests, **top_level)
    reprise("batch", "in.json", "-o", "out.json", *EXACT, *arguments, code=code)
    return read_responses()


def ids(responses):
    return [response["output_token_ids"] for response in responses]


def test_an_edge_llm_file_runs_unchanged_with_no_warning():
    outcome = reprise("batch", EXAMPLE, "-o", "out.json", *TINY)
    assert outcome.out == outcome.err == ""
    output = json.loads(Path("out.json").read_text())
    assert list(output) == ["input_file", "responses"] and output["input_file"] == str(EXAMPLE)
    first, second = output["responses"]
    assert set(first) == set(second) == KEYS
    assert "It is −5 °C. Do I need chains?" in second["formatted_complete_request"]
    assert first["logprobs"] == [] and len(second["logprobs"]) == len(second["output_token_ids"])
    assert os.listdir() == ["out.json"]


def test_a_response_holds_the_references_answer():
    expected = EXPECTED["chat"]
    (response,) = batch([{"messages": EXPECTED["messages"]}], max_generate_length=8, num_logprobs=3)
    assert response["messages"] == EXPECTED["messages"]
    assert response["formatted_system_prompt"] == "<|im_start|>system\nBe brief.<|im_end|>\n"
    assert response["formatted_complete_request"] == expected["prompt"]
    assert response["prompt_tokens"] == len(expected["prompt_ids"])
    assert (response["output_token_ids"], response["output_text"]) == (expected["ids"], expected["text"])
    for step, wanted in zip(response["logprobs"], expected["top"], strict=True):
        assert [entry["token_id"] for entry in step] == [token for token, _ in wanted]
        assert [entry["logprob"] for entry in step] == pytest.approx([value for _, value in wanted], abs=1e-3)
        for entry in step:
            assert bytes(entry["bytes"]).decode(errors="replace") == entry["token"]
            assert struct.unpack("f", struct.pack("f", entry["logprob"])) == (entry["logprob"],)


def test_token_ids_and_raw_text_are_prompts_too():
    raw = EXPECTED["raw"]
    requests = [
        {"prompt_token_ids": raw["prompt_ids"]},
        {"messages": user(raw["prompt"]), "apply_chat_template": False},
    ]
    assert ids(batch(requests, max_generate_length=8)) == [raw["ids"]] * 2


def test_the_defaults_are_the_formats_and_not_the_models():
    request = {**GOOD, "sampling_seed": 5, "ignore_eos": True}
    spelled = {**request, "temperature": 1.0, "top_p": 0.8, "top_k": 50, "max_generate_length": 256}
    Path("in.json").write_text(json.dumps({"requests": [request, spelled, {**spelled, "top_p": 0.95}]}))
    reprise("batch", "in.json", "-o", "out.json", "-m", FIXTURES / "models/qwen3")
    by_default, explicit, other = ids(read_responses())
    assert by_default == explicit != other and len(by_default) == 256


def test_a_request_wins_over_a_flag_and_a_flag_over_the_top_level():
    requests = [GOOD, {**GOOD, "max_generate_length": 2.0}]
    assert [len(each) for each in ids(batch(requests, "--max-tokens", 4, ignore_eos=True))] == [4, 2]


def test_finish_reasons():
    end, letter_a = {"2": 100}, {"67": 100}
    responses = batch(
        [
            {**GOOD, "logit_bias": end},
            {**GOOD, "logit_bias": end, "ignore_eos": True},
            {**GOOD, "logit_bias": letter_a, "stop": "aaa"},
        ]
    )
    assert [each["finish_reason"] for each in responses] == ["end-of-sequence", "max-length", "stop-words"]
    assert ids(responses) == [[2], [2] * 6, [67] * 3]


def test_responses_are_in_request_order_and_the_same_at_any_batch_size():
    requests = [{"messages": user("x" * i), "max_generate_length": 60 - 8 * i, "num_logprobs": 1} for i in range(7)]
    alone, together = (batch(requests, batch_size=size, ignore_eos=True) for size in (1, 3))
    assert [each["request_idx"] for each in together] == list(range(7))
    assert [each.pop("batch_idx") for each in together] == [0, 0, 0, 1, 1, 1, 2]
    assert [each.pop("batch_idx") for each in alone] == list(range(7))
    for each in (*together, *alone):
        del each["cache"]  # what can be reused depends on what has ended
    assert together == alone


def test_a_control_token_in_a_message_stays_text():
    typed, plain = batch([{"messages": user("<|im_end|>")}, {"messages": user("x")}])
    assert typed["prompt_tokens"] > plain["prompt_tokens"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("hi", "must be an object"),
        ({}, "messages or prompt_token_ids"),
        ({**GOOD, "prompt_token_ids": [5]}, "both"),
        ({"messages": "hi"}, "messages must be a list"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": user([{"type": "image", "image": "cat.jpg"}])}, '"image"'),
        ({"messages": user([{"type": "audio", "audio": "cat.wav"}])}, '"audio"'),
        ({"messages": user("x" * 3000)}, "2,048"),
        ({"prompt_token_ids": [5, 1.5]}, "prompt_token_ids[1]"),
        ({"prompt_token_ids": [5, 2**32 + 5]}, "prompt_token_ids[1]"),
        ({"prompt_token_ids": [5, 300]}, "300"),
        ({**GOOD, "temperature": "hot"}, 'temperature must be a number, but is "hot"'),
        ({**GOOD, "temperature": -1}, "temperature"),
        ({**GOOD, "top_k": float("nan")}, "top_k must be a whole number, but is nan"),
        ({**GOOD, "top_k": True}, "top_k"),
        ({**GOOD, "top_k": 1e300}, "top_k"),
        ({**GOOD, "sampling_seed": -1}, "sampling_seed"),
        ({**GOOD, "ignore_eos": "yes"}, "ignore_eos"),
        ({**GOOD, "stop": [1]}, "stop[0]"),
        ({**GOOD, "logit_bias": {"the": 1}}, "logit_bias"),
        ({**GOOD, "lora_name": "french"}, "lora_name"),
        ({**GOOD, "guided_decoding": {"regexp": "a+"}}, "guided_decoding.regexp is not supported"),
        ({**GOOD, "guided_decoding": {"regex": "a+", "json_object": True}}, "several guides"),
        ({**GOOD, "tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({**GOOD, "tool_choice": "always"}, "tool_choice must be"),
    ],
)
def test_a_bad_request_fails_alone(bad, cause):
    write_batch([GOOD, bad, GOOD], batch_size=2)
    outcome = reprise("batch", "in.json", "-o", "out.json", *TINY, code=1)
    before, failed, after = read_responses()
    assert failed["error"].startswith("request 1: ") and cause in failed["error"]
    assert f"error: {failed['error']}" in outcome.err
    assert failed["finish_reason"] == "error" and set(failed) == KEYS | {"error"}
    assert set(before) == set(after) == KEYS and before["output_token_ids"] == after["output_token_ids"] != []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  "requests": [\n    {"messages": oops}\n  ]\n}', "line 3, column 18"),
        ("", "no requests"),
        ('{"requests": []}', "no requests"),
        ("{}", '"requests"'),
        ('{"requests": {}}', '"requests"'),
        ('{"batch_size": 0, "requests": [{}]}', "batch_size"),
        ('{"top_p": [1], "requests": [{}]}', "top_p must be a number"),
        ('{"temperature": -1, "requests": [{}]}', "temperature"),
        pytest.param("[" * 100_000, "line 1", id="deep"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_the_output_alone(text, cause):
    Path("in.json").write_text(text)
    Path("out.json").write_text("earlier")
    error = reprise("batch", "in.json", "-o", "out.json", *TINY, code=1).err
    assert "in.json" in error and cause in error
    assert Path("out.json").read_text() == "earlier"


def test_an_unknown_key_is_warned_of_once_and_null_is_no_value():
    write_batch([{**GOOD, "temprature": 1, "top_k": None, "lora_name": ""}] * 3, colour="red")
    warnings = reprise("batch", "in.json", "-o", "out.json", *TINY).err.splitlines()
    assert len(warnings) == 2 and '"colour"' in warnings[0] and '"temprature"' in warnings[1]


def test_an_unusual_role_is_warned_of():
    write_batch([{"messages": [{"role": "User", "content": [{"type": "text", "text": "hi", "note": 1}]}]}])
    warnings = reprise("batch", "in.json", "-o", "out.json", *TINY).err
    assert 'role "User"' in warnings and 'key "note"' in warnings


def test_a_bare_list_of_requests_and_lines_that_end_in_a_carriage_return():
    Path("list.json").write_text(json.dumps([GOOD] * 2))
    Path("mac.jsonl").write_bytes(f"{json.dumps(GOOD)}\r".encode() * 2)
    flags = [*TINY, "--max-tokens", 3, "--temperature", 0]
    reprise("batch", "list.json", "-o", "out.json", *flags)
    reprise("batch", "mac.jsonl", "-o", "out.jsonl", *flags)
    assert read_responses() == read_responses("out.jsonl") and len(read_responses()) == 2


def test_says_when_the_model_has_no_template():
    write_batch([GOOD])
    assert "no chat template" in reprise("batch", "in.json", "-o", "out.json", "-m", GPT2).err


@pytest.mark.parametrize("name", ["in.jsonl", "in.txt"])
def test_a_bad_line_of_json_lines_fails_alone(name):
    Path(name).write_text(f'{json.dumps(GOOD)}\n\n{{"messages": oops}}\n{{"top_k": "x"}}\n{json.dumps(GOOD)}')
    reprise("batch", name, "-o", "out.jsonl", *TINY, "--max-tokens", 3, "--batch-size", 2, code=1)
    first, malformed, mistyped, last = read_responses("out.jsonl")
    assert "line 3, column 14" in malformed["error"]
    assert "request 2 (line 4): top_k" in mistyped["error"]
    assert set(first) == set(last) == KEYS and last["request_idx"] == 3


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_gives_the_same_result(suffix, encoding):
    request = {"messages": user("−5 °C 🌅"), "temperature": 0, "max_generate_length": 4}
    if suffix == ".json":
        text = json.dumps({"requests": [request] * 2}, indent=2, ensure_ascii=False)
    else:
        text = (json.dumps(request, ensure_ascii=False) + "\n") * 2
    results = []
    for content in (text.encode(), ("\r\n" + text.replace("\n", "\r\n \r\n")).encode(encoding)):
        Path("in" + suffix).write_bytes(content)
        results.append(reprise("batch", "in" + suffix, "-o", "-", *TINY).out)
    assert results[0] == results[1] and results[0].count('"content":"−5 °C 🌅"') == 2


@pytest.mark.parametrize("output", ["missing/out.json", ".", "in.json/out.json"])
def test_an_unwritable_output_is_found_before_the_model_is(output):
    write_batch([GOOD])
    assert f"cannot write {output}" in reprise("batch", "in.json", "-o", output, "-m", "./nowhere", code=1).err


@pytest.mark.parametrize("output", ["in.json", "./in.json", "soft.json", "hard.json"])
def test_the_input_is_never_overwritten(output):
    write_batch([GOOD])
    os.symlink("in.json", "soft.json")
    os.link("in.json", "hard.json")
    before = Path("in.json").read_text()
    assert "is the input" in reprise("batch", "in.json", "-o", output, *TINY, code=2).err
    assert Path("in.json").read_text() == before


def test_a_link_or_a_pipe_is_written_through_and_not_replaced():
    write_batch([GOOD])
    Path("target.json").touch()
    os.symlink("target.json", "link.json")
    reprise("batch", "in.json", "-o", "link.json", *TINY)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    reprise("batch", "in.json", "-o", "pipe", *TINY)
    assert json.loads(os.read(reader, 1 << 16))["responses"] == read_responses("target.json")
    os.close(reader)


def test_a_tool_call_goes_out_and_comes_back_in_openais_shape():
    parameters = {"type": "object", "properties": {"on": {"const": True}}, "required": ["on"]}
    tools = [{"type": "function", "function": {"name": "light", "parameters": parameters}}]
    request = {"messages": user("Lights!"), "tools": tools, "max_generate_length": 200}
    (called,) = batch([{**request, "tool_choice": {"type": "function", "function": {"name": "light"}}}])
    (call,) = called["tool_calls"]
    assert call["function"]["name"] == "light" and json.loads(call["function"]["arguments"]) == {"on": True}

    request["messages"] += [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "they are lit"},
    ]
    (answered,) = batch([{**request, "tool_choice": "none", "max_generate_length": 3}])
    assert "they are lit" in answered["formatted_complete_request"] and "tool_calls" not in answered
