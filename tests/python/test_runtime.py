import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import reprise
from made_media import SEEN, SMOLVLM, picture
from tiny import CHAT, ENDLESS, EXACT, EXPECTED, FIXTURES, GREEDY, LLAMA, MESSAGES


def test_generate_gives_the_references_answer(runtime):
    result = runtime.generate(MESSAGES, num_logprobs=3, **GREEDY)
    assert (result.text, result.token_ids, result.finish_reason) == (CHAT["text"], CHAT["ids"], "max-length")
    assert result.formatted_prompt == CHAT["prompt"]
    assert result.usage == reprise.Usage(prompt_tokens=46, completion_tokens=8, cached_tokens=0)
    assert result.usage.total_tokens == len(CHAT["prompt_ids"]) + 8
    for step, wanted in zip(result.logprobs, CHAT["top"], strict=True):
        assert [(entry.token_id, entry.logprob) for entry in step] == [
            (token, pytest.approx(value, abs=1e-3)) for token, value in wanted
        ]
    assert pickle.loads(pickle.dumps(result)) == result


def test_text_raw_text_and_token_ids_are_prompts(runtime):
    raw = EXPECTED["raw"]
    assert runtime.generate("Why is the sky blue?", system="Be brief.", **GREEDY).token_ids == CHAT["ids"]
    assert runtime.generate(raw["prompt"], raw=True, **GREEDY).token_ids == raw["ids"]
    assert runtime.generate(raw["prompt_ids"], **GREEDY).token_ids == raw["ids"]


def test_the_next_turn_reuses_the_first_and_the_metrics_count_both(runtime):
    first = runtime.generate(MESSAGES, **GREEDY)
    second = runtime.generate([*MESSAGES, first.message, {"role": "user", "content": "And?"}], **GREEDY)
    assert (first.cache.source, second.cache.source, second.cache.kind) == ("none", "memory", "standard")
    assert second.usage.cached_tokens == second.cache.reused_tokens >= len(CHAT["prompt_ids"])
    assert second.cache.reused_tokens + second.cache.computed_tokens == second.usage.prompt_tokens
    metrics = runtime.metrics()
    assert (metrics.prefill.total_runs, metrics.prefill.reused_tokens) == (2, second.cache.reused_tokens)
    assert metrics.prefill.computed_tokens == first.usage.prompt_tokens + second.cache.computed_tokens
    assert metrics.generation.generated_tokens == 8 + len(second.token_ids)


def test_closing_leaves_the_cache_on_disk_for_the_next_runtime(tmp_path):
    sources = []
    for _ in range(2):
        with reprise.Runtime(LLAMA, cache_dir=tmp_path, cache_disk="20M", **EXACT) as runtime:
            sources.append(runtime.generate(MESSAGES, **GREEDY).cache.source)
    assert sources == ["none", "disk"]
    with pytest.raises(ValueError, match="closed"):
        runtime.generate("Hi")


def test_chunks_add_up_to_the_answer_and_a_stream_keeps_its_runtime():
    stream = reprise.Runtime(LLAMA, **EXACT).stream(MESSAGES, **GREEDY)
    chunks = list(stream)
    assert "".join(chunk.text for chunk in chunks) == stream.result().text == CHAT["text"]
    assert [token for chunk in chunks for token in chunk.token_ids] == CHAT["ids"]
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["max-length"]


def test_leaving_a_stream_dropping_it_and_closing_the_runtime_each_cancel():
    with reprise.Runtime(LLAMA, max_batch=1, **ENDLESS) as runtime:
        with runtime.stream("Hi", ignore_eos=True) as stream:
            assert next(stream).token_ids
        assert stream.result().finish_reason == "cancelled"
        next(runtime.stream("Hi", ignore_eos=True))
        last = runtime.stream("Hi", ignore_eos=True)
        assert next(last).token_ids
    assert last.result().finish_reason == "cancelled"


def test_a_batch_equals_the_commands(runtime, tmp_path):
    asked = [{"messages": [{"role": "user", "content": f"Count to {n}"}], "sampling_seed": n} for n in range(150)]
    sampling = {"temperature": 0.9, "top_p": 0.7, "top_k": 20, "repetition_penalty": 1.2, "stop": "a"}
    (tmp_path / "in.json").write_text(json.dumps({"requests": asked, "max_generate_length": 6, **sampling}))
    command = ["batch", tmp_path / "in.json", "-o", "-", "-m", LLAMA, "--weights", "stored", "--kv", "f32"]
    responses = json.loads(subprocess.check_output([os.environ["REPRISE_BIN"], *command]))["responses"]
    members = ({"prompt": one["messages"], "seed": one["sampling_seed"]} for one in asked)
    results = runtime.generate_batch(members, max_tokens=6, seed=0, **sampling)
    assert [(result.token_ids, result.text, result.finish_reason) for result in results] == [
        (response["output_token_ids"], response["output_text"], response["finish_reason"]) for response in responses
    ]


def test_a_batch_raises_a_failure_or_keeps_it_in_its_place(runtime):
    prompts = [[10**6], MESSAGES, {"prompt": "Hi", "top_k": "few"}, [{"content": "Hi"}]]
    with pytest.raises(reprise.InvalidInputError, match="1,?000,?000"):
        runtime.generate_batch(prompts[:2], **GREEDY)
    results = runtime.generate_batch(prompts, keep_errors=True, **GREEDY)
    assert [result.finish_reason for result in results] == ["error", "max-length", "error", "error"]
    assert results[1].token_ids == CHAT["ids"] and "top_k" in str(results[2].error)


def test_threads_get_the_answers_that_they_would_alone(runtime):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: runtime.generate(MESSAGES, **GREEDY).token_ids, range(32))
    assert list(answers) == [CHAT["ids"]] * 32


def test_a_saved_prompt_is_listed_reused_and_released(runtime):
    runtime.save_prompt("Be brief.")
    runtime.save_prompt("<|im_start|>system\nBe brief.<|im_end|>\n", templated=True)
    (saved,) = runtime.saved_prompts()
    assert CHAT["prompt"].startswith(saved.text) and saved.token_ids == CHAT["prompt_ids"][:18]
    assert runtime.generate(MESSAGES, **GREEDY).cache.reused_tokens >= 18
    assert runtime.release_prompt(saved) and not runtime.release_prompt(saved) and runtime.saved_prompts() == []
    with pytest.raises(reprise.Error, match="not saved"):
        runtime.save_prompt("", templated=True)


def test_guides_biases_and_adapters_reach_the_model():
    with reprise.Runtime(LLAMA, lora={"tuned": FIXTURES / "adapters/llama"}, **EXACT) as runtime:
        assert re.fullmatch("[0-9]{3}", runtime.generate("Hi", guided_decoding={"regex": "[0-9]{3}"}).text)
        schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
        assert json.loads(runtime.generate("Hi", guided_decoding={"json_schema": schema}).text) == {"a": 1}
        assert runtime.generate("Hi", logit_bias={77: 100}, **GREEDY).token_ids == [77] * 8
        assert runtime.generate(MESSAGES, lora_name="tuned", **GREEDY).token_ids != CHAT["ids"]


def test_a_tool_call_comes_back_as_the_next_message(runtime):
    parameters = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
    tools = [{"type": "function", "function": {"name": name, "parameters": parameters}} for name in ("add", "halve")]
    stream = runtime.stream(MESSAGES, tools=tools, tool_choice={"function": {"name": "halve"}}, temperature=0)
    streamed = "".join(delta.part.arguments for chunk in stream for delta in chunk.tool_calls)
    (call,) = stream.result().tool_calls
    assert (call.name, json.loads(call.arguments), streamed) == ("halve", {"n": 7}, call.arguments)
    history = [*MESSAGES, stream.result().message, {"role": "tool", "tool_call_id": call.id, "content": "3.5"}]
    prompt = runtime.generate(history, tools=tools, max_tokens=1).formatted_prompt
    assert re.search(r'"n": ?7\}.*3\.5', prompt, re.DOTALL)


def test_an_image_is_a_file_or_its_bytes(tmp_path):
    size, question = SEEN["one"]["parts"]
    (tmp_path / "a.png").write_bytes(picture(*size))
    with reprise.Runtime(SMOLVLM, **EXACT) as runtime:
        for image in (tmp_path / "a.png", picture(*size)):
            result = runtime.generate(question, images=[image], max_tokens=1)
            assert result.usage.prompt_tokens == len(SEEN["one"]["tokens"])
        media = runtime.metrics().multimodal
    assert (media.total_images, media.encoded_images) == (2, 1)


@pytest.mark.parametrize(
    ("prompt", "settings", "kind", "words"),
    [
        ("Hi", {"temperature": -1}, ValueError, "temperature"),
        ("Hi", {"temperature": "hot"}, TypeError, "temperature must be a number, not str"),
        ("Hi", {"max_tokens": 2.5}, TypeError, "max_tokens must be a whole number"),
        ("Hi", {"max_token": 5}, TypeError, 'no keyword "max_token". Use any of .*max_tokens'),
        ("Hi", {"seed": -1}, ValueError, "seed is -1"),
        ("Hi", {"context_cache_lookup_policy": "no"}, ValueError, "use_cache, bypass"),
        ("Hi", {"lora_name": "absent"}, reprise.NotFoundError, "absent"),
        ("Hi", {"images": [b"\x89PNG"]}, NotImplementedError, "image"),
        ("Hi", {"images": "a.png"}, TypeError, "images must be a list"),
        ("Hi", {"guided_decoding": {"lark": ""}}, ValueError, "json_schema"),
        ("Hi " * 3000, {}, reprise.CapacityError, "2,048"),
        (["Hi", "Ho"], {}, TypeError, "generate_batch"),
        ([{"role": "user"}], {}, ValueError, '"content"'),
        ([], {}, ValueError, "prompt"),
        (None, {}, TypeError, "a prompt is text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_raises_and_harms_no_other(runtime, prompt, settings, kind, words):
    with pytest.raises(kind, match=words):
        runtime.generate(prompt, **settings)
    with pytest.raises(kind, match=words):
        list(runtime.stream(prompt, **settings))
    assert runtime.generate(MESSAGES, **GREEDY).token_ids == CHAT["ids"]


@pytest.mark.parametrize(
    ("model", "options", "kind", "words"),
    [
        ("/no/such/model", {}, FileNotFoundError, "/no/such/model"),
        (LLAMA, {"memory": "1.5M"}, reprise.CapacityError, "1.5 MiB"),
        (LLAMA, {"memory": "lots"}, ValueError, "not a size"),
        (LLAMA, {"kv": "f8"}, ValueError, "f32, f16, q8"),
        (LLAMA, {"page_size": 5}, ValueError, "page"),
    ],
)
def test_a_failed_load_raises(model, options, kind, words):
    with pytest.raises(kind, match=words):
        reprise.Runtime(model, **options)


def test_each_typed_keyword_is_read(runtime):
    for name in reprise.Options.__annotations__:
        with pytest.raises(TypeError, match=name):
            reprise.Runtime(LLAMA, **{name: object()})
    for name in reprise.Settings.__annotations__.keys() - {"raw"}:
        with pytest.raises((TypeError, ValueError)):
            runtime.generate("Hi", **{name: object()})


def test_the_package_carries_the_command():
    said = subprocess.check_output([sys.executable, "-B", "-m", "reprise", "--version"], text=True)
    assert said == f"reprise {reprise.__version__}\n"
