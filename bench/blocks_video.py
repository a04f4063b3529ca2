"""MiniMax-H3's blocks for blocks.py. The defaults of diffusers' classes are the published sizes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Made = tuple[Any, Callable[[Any, torch.dtype], Any]]


def denoiser(folder: Path, rows: int, **sizes: int) -> Made:
    from diffusers import MiniMaxH3Transformer3DModel

    # A narrow embedding of the timestep spares PyTorch the projection that Reprise has done beforehand.
    model = MiniMaxH3Transformer3DModel(num_layers=1, num_refiner_layers=0, text_dim=32, time_embed_dim=32, **sizes)
    angles = model.rope(torch.rand(rows, 3) * 32)
    model.transformer_blocks.to(torch.bfloat16)
    model.save_pretrained(folder)
    x, timesteps, kinds = torch.randn(1, rows, model.config.hidden_size), torch.randn(2, 32), torch.arange(rows) % 6
    return model.transformer_blocks[0], lambda block, dtype: block(x.to(dtype), timesteps.to(dtype), kinds, angles)


def attention(folder: Path, rows: int) -> Made:
    """One of the 56 heads over a whole clip's rows, with next to nothing around it."""
    return denoiser(folder, rows, num_attention_heads=1, hidden_size=32, ffn_dim=32)


def video_decoder(folder: Path, rows: int) -> Made:
    from diffusers import AutoencoderKLMiniMaxH3

    encoder = {"block_out_channels": [32], "spatial_downsample_factors": [1], "temporal_downsample_factors": [4]}
    model = AutoencoderKLMiniMaxH3(decoder_num_layers=1, **encoder)
    model.save_pretrained(folder)
    x, angles = torch.randn(1, rows, 2048), model.decoder.rope(torch.rand(1, rows, 3))
    return model.decoder.transformer_blocks[0], lambda block, dtype: block(x.to(dtype), angles)
