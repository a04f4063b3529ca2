"""pull, info, tokenize and quantize."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest
from driver import EXPECTED, FIXTURES, GPT2, LLAMA, TINY, reprise


def copy_of_llama(**config):
    folder = Path(shutil.copytree(LLAMA, "my model"))
    (folder / "config.json").write_text(json.dumps(json.loads((LLAMA / "config.json").read_text()) | config))
    return folder


def test_pull_of_a_folder_prints_it():
    assert Path(reprise("pull", LLAMA).out.strip()) == LLAMA


def test_pull_offline_says_why_it_fails(monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "empty")
    assert "HF_HUB_OFFLINE" in reprise("pull", "owner/model", code=1).err


def test_info_gives_the_models_facts():
    info = reprise("info", *TINY, "--json").json
    reference = json.loads((FIXTURES / "models/reference/llama/expected.json").read_text())
    assert info["parameters"] == reference["parameters"]["main"]
    assert (info["family"], info["layers"], info["vocabulary_size"], info["context"]) == ("Llama", 2, 300, 2048)
    assert info["supported"] and info["fits"] and info["chat_template"] and info["weights"] == "q8"
    assert "only completes text" in reprise("info", GPT2).out


def test_info_reports_less_memory_for_narrower_types():
    wide = reprise("info", *TINY, "--json", "--weights", "stored", "--kv", "f32").json["memory_bytes"]
    narrow = reprise("info", *TINY, "--json", "--weights", "q4").json["memory_bytes"]
    assert narrow["weights"] < wide["weights"] / 2 and narrow["per_token"] * 2 == wide["per_token"]


def test_info_says_when_the_model_does_not_fit():
    outcome = reprise("info", *TINY, "--memory", "1M", code=1)
    assert "does not fit" in outcome.out and "Raise --memory" in outcome.err


def test_info_says_why_a_model_is_not_supported():
    folder = copy_of_llama(model_type="mamba", architectures=["MambaForCausalLM"])
    info = reprise("info", folder, "--json", code=1).json
    assert not info["supported"] and "mamba" in info["reason"].lower()


def test_tokenize_gives_the_references_ids_from_the_tokenizers_files_alone():
    os.mkdir("tokenizer")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLAMA / name, "tokenizer")
    assert (
        reprise("tokenize", "-m", "tokenizer", stdin=EXPECTED["tokenize"]["text"]).json == EXPECTED["tokenize"]["ids"]
    )


def test_tokenize_passes_over_a_broken_model():
    folder = copy_of_llama(model_type="mamba")
    (folder / "model.safetensors").write_text("broken")
    assert reprise("tokenize", "-m", folder, stdin="").json == []


@pytest.mark.parametrize(("weights", "type_name"), [("q8", "Q8_0"), ("q4", "Q4_0")])
def test_quantize_writes_the_model_that_loading_at_that_precision_gives(weights, type_name):
    reprise("quantize", *TINY, "--weights", weights, "-o", "out.gguf")
    assert type_name in reprise("info", "out.gguf", "--json").json["stored_types"]
    assert reprise("tokenize", "-m", "out.gguf", stdin=EXPECTED["tokenize"]["text"]).json == EXPECTED["tokenize"]["ids"]
    ask = ["run", "hi", "--temperature", 0, "--max-tokens", 8, "--json", "--logprobs", 3]
    assert reprise(*ask, "-m", "out.gguf").json == reprise(*ask, *TINY, "--weights", weights).json


@pytest.mark.parametrize("model", ["out.gguf", "."])
def test_quantize_spares_its_input(model):
    reprise("quantize", *TINY, "-o", "out.gguf")
    assert "is the input" in reprise("quantize", "-m", model, "--weights", "q4", "-o", "out.gguf", code=2).err


def test_quantize_leaves_no_file_on_a_full_disk():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "cannot write out.gguf" in reprise("quantize", *TINY, "-o", "out.gguf", code=1, preexec_fn=limit).err
    assert os.listdir() == []


@pytest.mark.parametrize("content", ["<!DOCTYPE html><html>{{ 404 }}</html>", "Entry not found"])
def test_a_failed_download_of_the_template_does_not_become_the_prompt(content):
    folder = copy_of_llama()
    (folder / "chat_template.jinja").write_text(content)
    assert "chat_template.jinja" in reprise("run", "hi", "-m", folder, code=1).err


def test_a_dangling_link_is_not_taken_for_an_absent_file():
    folder = copy_of_llama()
    (folder / "tokenizer_config.json").unlink()
    (folder / "tokenizer_config.json").symlink_to("gone")
    assert "tokenizer_config.json" in reprise("run", "hi", "-m", folder, code=1).err


def test_a_classifier_is_refused_by_name():
    folder = copy_of_llama(architectures=["LlamaForSequenceClassification"])
    assert "LlamaForSequenceClassification" in reprise("run", "hi", "-m", folder, code=1).err
