"""Qwen3-Omni's blocks for blocks.py, at the published sizes."""

import json
import timeit
from pathlib import Path
from typing import Any

import torch
from blocks_video import Made
from programs import ROOT
from safetensors.torch import save_file

VOCABULARY = 512  # enough for each row to have a token of its own


def write_config(folder: Path) -> Any:
    """That of the thinker, with one layer of each kind."""
    sizes = json.loads((ROOT / "tests/fixtures/omni/published/config.json").read_text())["thinker_config"]
    sizes["text_config"] |= {"num_hidden_layers": 1, "vocab_size": VOCABULARY}
    sizes["audio_config"] |= {"encoder_layers": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "qwen3_omni_moe", "thinker_config": sizes}))
    return sizes


def thinker(folder: Path, rows: int) -> Made:
    from transformers import Qwen3OmniMoeTextConfig, Qwen3OmniMoeThinkerTextModel

    sizes = write_config(folder)["text_config"]
    model = Qwen3OmniMoeThinkerTextModel._from_config(Qwen3OmniMoeTextConfig(**sizes))
    model.embed_tokens.weight.normal_()
    tensors = {f"thinker.model.{name}": value.bfloat16() for name, value in model.state_dict().items()}
    tensors["thinker.lm_head.weight"] = model.embed_tokens.weight.bfloat16()
    save_file(tensors, folder / "model.safetensors")

    # The same rows as block.cpp's, so both sides choose the same experts.
    x = model.embed_tokens(torch.arange(rows)[None] % VOCABULARY)
    angles = model.rotary_emb(x, torch.arange(rows).expand(3, 1, rows))

    def call(block: Any, dtype: torch.dtype) -> Any:
        return block(x.to(dtype), position_embeddings=tuple(part.to(dtype) for part in angles))

    def seconds_with(experts: str) -> float:
        model.set_experts_implementation(experts)
        return min(timeit.repeat(lambda: call(model.layers[0], torch.float32), number=1, repeat=2))

    model.set_experts_implementation(min(["eager", "grouped_mm"], key=seconds_with))
    return model.layers[0], call


def audio_encoder(folder: Path, rows: int) -> Made:
    """The convolutions and one layer."""
    from transformers.models.qwen3_omni_moe import modeling_qwen3_omni_moe as omni

    config = omni.Qwen3OmniMoeAudioEncoderConfig(**write_config(folder)["audio_config"])
    model = omni.Qwen3OmniMoeAudioEncoder._from_config(config)
    tensors = {f"thinker.audio_tower.{name}": value.bfloat16() for name, value in model.state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    frames = torch.randn(config.num_mel_bins, rows // 13 * 100)
    return model, lambda encoder, dtype: encoder(frames.to(dtype), torch.tensor([frames.shape[1]]))
