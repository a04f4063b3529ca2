#!/usr/bin/env python3
"""Writes tests/fixtures/adapters: seeded LoRA adapters for the tiny models, with the log-probabilities of PEFT.

    tools/make_adapter_fixtures.py   # needs torch, transformers and peft

Each folder is what PEFT saves, and two files that say what it was made for and what it gives.
"""

import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from make_model_fixtures import FIXTURES, load, write_json
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

ADAPTERS = FIXTURES.parent / "adapters"
ROWS = [0, 9, 30]
EVERY_NTH_TOKEN = 3


@dataclass
class Case:
    family: str
    config: str = "main"  # of the family's, one that also has a GGUF
    settings: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    skipped: tuple[str, ...] = ("lm_head",)
    for_edge: bool = False


PATTERNS = {
    "r": 4,
    "use_rslora": True,
    "rank_pattern": {"k_proj": 17, r"layers\.1\..*_proj": 3, "roj": 9},
    "alpha_pattern": {"^model.layers.0.mlp.up_proj": 11, "(o|v)_proj": 0.5},
}
CASES = {
    "llama": Case("llama", dtype=torch.float32),
    "llama_patterns": Case("llama", "llama3_biases", PATTERNS),
    "llama_edge": Case("llama", settings={"lora_alpha": 4}, for_edge=True),
    "qwen3": Case("qwen3", "linear", skipped=()),
    "qwen3_moe": Case("qwen3_moe"),
    "gpt2": Case("gpt2", settings={"fan_in_fan_out": True}, dtype=torch.float16),
    "gemma3": Case("gemma3", "softcap"),
    "gemma4": Case("gemma4"),
    "lfm2": Case("lfm2"),
    "qwen3_5": Case("qwen3_5"),
    "qwen3_5_moe": Case("qwen3_5_moe"),
    # PEFT refuses the out_proj of these.
    "mamba2": Case("mamba2", skipped=("lm_head", "out_proj")),
    "nemotron_h": Case("nemotron_h", skipped=("lm_head", "out_proj")),
    "nemotron_h_experts": Case("nemotron_h", "experts_latent", skipped=("lm_head", "out_proj")),
    "granitemoehybrid": Case("granitemoehybrid", "experts"),
    "granitemoehybrid_attention": Case("granitemoehybrid", "attention_only"),
    "gemma4_moe": Case("gemma4_moe"),
    "lfm2_moe": Case("lfm2_moe"),
    "qwen2": Case("qwen2", "yarn"),
}


def load_base(case: Case) -> Any:
    configs = json.loads((FIXTURES / "reference" / case.family / "configs.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(FIXTURES / case.family, Path(scratch) / case.family))
        write_json(copy / "config.json", configs[case.config])
        return load(copy)


def log_probabilities(model: Any, tokens: list[int]) -> torch.Tensor:
    with torch.no_grad():
        result: torch.Tensor = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    return result[ROWS, ::EVERY_NTH_TOKEN].contiguous()


def adapt(base: Any, case: Case) -> Any:
    """On every linear layer, with values that are exact in fp16 and bf16 alike."""
    linear = [name for name, module in base.named_modules() if isinstance(module, torch.nn.Linear | Conv1D)]
    targets = [name for name in linear if not name.endswith(case.skipped)]
    settings = {"r": 2, "lora_alpha": 3, "target_modules": targets, "task_type": "CAUSAL_LM"} | case.settings
    model = get_peft_model(base, LoraConfig(**settings)).eval()
    for name, factor in model.named_parameters():
        if ".lora_" in name:
            noise = torch.randn(factor.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
            factor.data = (noise * 0.5 / factor.shape[1] ** 0.5 * 2**12).round().div(2**12).bfloat16().float()
    return model


def save(model: Any, case: Case, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        config = json.loads((Path(scratch) / "adapter_config.json").read_text())
        tensors = load_file(Path(scratch) / "adapter_model.safetensors")
        config |= {"base_model_name_or_path": case.family, "target_modules": sorted(config["target_modules"])}
        (folder / ("config.json" if case.for_edge else "adapter_config.json")).write_text(json.dumps(config) + "\n")
        if not case.for_edge:
            narrowed = {name: tensor.to(case.dtype) for name, tensor in tensors.items()}
            save_file(narrowed, folder / "adapter_model.safetensors", {"format": "pt"})
            return
        # The layout of TensorRT Edge-LLM's process-lora command.
        exported = {}
        for name, tensor in tensors.items():
            scale = config["lora_alpha"] / config["r"] if ".lora_B." in name else 1
            exported[name.removeprefix("base_model.model.")] = (tensor * scale).T.half().contiguous()
        save_file(exported, folder / "processed_adapter_model.safetensors")


def write_case(name: str, case: Case) -> None:
    folder = ADAPTERS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tokens = json.loads((FIXTURES / "reference" / case.family / "expected.json").read_text())["tokens"][: ROWS[-1] + 1]
    base = load_base(case)
    plain = log_probabilities(base, tokens)
    model = adapt(base, case)
    expected = log_probabilities(model, tokens)
    assert (expected - plain).abs().max() > 0.1, f"{name} would pass without its adapter"
    save(model, case, folder)
    save_file({"logprobs": expected}, folder / "expected.safetensors")
    probe = {"family": case.family, "config": case.config, "tokens": tokens, "rows": ROWS, "stride": EVERY_NTH_TOKEN}
    (folder / "expected.json").write_text(json.dumps(probe) + "\n")


if __name__ == "__main__":
    for case_name, each in CASES.items():
        write_case(case_name, each)
