"""The vocoders' blocks for blocks.py: the widest and the narrowest of each. A row is one frame of codes or latents."""

import json
from pathlib import Path
from typing import Any

import torch
from blocks_video import Made
from safetensors.torch import save_file


def saved(folder: Path, block: Any, stored: torch.dtype, rows: int, **sizes: int) -> Made:
    tensors = {f"block.{name}": tensor.to(stored) for name, tensor in block.state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(sizes))
    x = torch.rand(1, sizes["channels"], rows * sizes["frames"]) * 2 - 1
    return block, lambda module, dtype: module(x.to(dtype))


def code2wav(folder: Path, rows: int, index: int) -> Made:
    from transformers.models.qwen3_omni_moe import modeling_qwen3_omni_moe as omni

    config = omni.Qwen3OmniMoeCode2WavConfig()
    frames = int(torch.tensor([*config.upsampling_ratios, *config.upsample_rates[:index]]).prod())
    block = omni.Qwen3OmniMoeCode2WavDecoderBlock(config, index)
    sizes = {"channels": config.decoder_dim >> index, "frames": frames, "rate": config.upsample_rates[index]}
    return saved(folder, block, torch.bfloat16, rows, **sizes)


def audio_decoder(folder: Path, rows: int, channels: int, frames: int) -> Made:
    from diffusers.models.autoencoders.autoencoder_kl_minimax_h3_audio import MiniMaxH3AudioAMPBlock

    block = MiniMaxH3AudioAMPBlock(channels, 7, (1, 3, 5))
    return saved(folder, block, torch.float32, rows, channels=channels, frames=frames)
