"""Adapters are models of their own to a client."""

import json
import struct

import pytest
from protocols import COMPLETIONS, ask, each_protocol, question, refusal
from serving import ROOT

ADAPTER = ROOT / "tests/fixtures/adapters/llama"


@pytest.fixture(scope="module")
def adapted(serve_module):
    return serve_module("--lora", f"tuned={ADAPTER}", "--weights", "stored", "--kv", "f32")


def test_adapters_are_listed_and_give_the_logprobs_of_peft(adapted):
    base, tuned = adapted.get("/v1/models").json["data"]
    assert (base["parent"], tuned["id"], tuned["parent"]) == (None, "tuned", base["id"])

    # The file ends with the last position's logprobs of every third token.
    probe = json.loads((ADAPTER / "expected.json").read_text())
    expected = struct.unpack("<100f", (ADAPTER / "expected.safetensors").read_bytes()[-400:])
    prompts = [[*probe["tokens"], place * probe["stride"]] for place in range(len(expected))]

    def scores(model):
        body = {"model": model, "prompt": prompts, "max_tokens": 0, "echo": True, "logprobs": 0}
        return [choice["logprobs"]["token_logprobs"][-1] for choice in adapted.post(COMPLETIONS, body).json["choices"]]

    assert scores("tuned") == pytest.approx(expected, abs=1e-3)
    assert scores(None) == scores(base["id"]) != pytest.approx(expected, abs=0.1)


@each_protocol
def test_the_model_chooses_the_adapter_and_must_then_be_known(adapted, path):
    body = question(path, limit=20, temperature=0, ignore_eos=True)
    tuned = ask(adapted, path, {**body, "model": "tuned"})
    assert tuned.whole["model"] == "tuned" and tuned.text != ask(adapted, path, body).text
    assert "/v1/models" in refusal(adapted, path, {**body, "model": "tuend"}, 404)["message"]
