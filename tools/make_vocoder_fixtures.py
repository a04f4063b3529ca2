"""Writes tests/fixtures/vocoders.safetensors: what the references' vocoders make of inputs that no tiny model gives.

The checkpoints are those of make_omni_fixtures.py and make_video_fixtures.py.
It needs torch, transformers and diffusers.
"""

import copy
from pathlib import Path

import torch
from diffusers import AutoencoderKLMiniMaxH3Audio
from safetensors.torch import save_file
from transformers import Qwen3OmniMoeForConditionalGeneration

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"

# Frames, chunk and left context: a lone frame, several pieces, whole chunks only, and more context than a chunk.
CHUNKINGS = [(1, 300, 25), (71, 300, 25), (40, 20, 0), (23, 5, 12)]
# Past the end of the reference's own first chunk. Only the last samples are kept.
LONG_FRAMES = 311
KEPT_SAMPLES = 5000


def round_input(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    blocks = inputs[0].unflatten(-1, (-1, 32))
    step = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / step).round() * step).flatten(-2)


def round_weights(weights: torch.Tensor) -> torch.Tensor:
    """To Q8_0: the nearest multiple of each block's step, which is stored as a half."""
    blocks = weights.unflatten(-1, (-1, 32))
    step = (blocks.abs().amax(-1, keepdim=True) / 127).half().float()
    return ((blocks * (1 / step)).round() * step).flatten(-2)


def with_narrow_transformer(vocoder: torch.nn.Module) -> torch.nn.Module:
    """A copy whose transformer multiplies weights and inputs of 8 bits."""
    narrow = copy.deepcopy(vocoder)
    for layer in narrow.pre_transformer.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(round_weights(layer.weight))
            layer.register_forward_pre_hook(round_input)
    return narrow


def code2wav_cases() -> dict[str, torch.Tensor]:
    model = Qwen3OmniMoeForConditionalGeneration.from_pretrained(FIXTURES / "omni" / "tiny", dtype=torch.float32)
    vocoder = model.code2wav
    codes = torch.randint(vocoder.config.codebook_size, (1, vocoder.config.num_quantizers, LONG_FRAMES))
    cases = {"codes": codes[0].T.float(), "long_end": vocoder.chunked_decode(codes).flatten()[-KEPT_SAMPLES:]}
    for frames, chunk, context in CHUNKINGS:
        cases[f"speech.{frames}.{chunk}.{context}"] = vocoder.chunked_decode(
            codes[..., :frames], chunk, context
        ).flatten()
    cases["Q8_0"] = with_narrow_transformer(vocoder).chunked_decode(codes[..., :12]).flatten()
    return cases


def audio_decoder_cases() -> dict[str, torch.Tensor]:
    vae = AutoencoderKLMiniMaxH3Audio.from_pretrained(FIXTURES / "video" / "minimax_h3" / "audio_vae")
    mean, deviation = torch.tensor(vae.config.latents_mean), torch.tensor(vae.config.latents_std)
    cases = {}
    for name, channels, frames, gain in [("one_frame", 1, 1, 1), ("loud", 2, 9, 30)]:
        latents = gain * torch.randn(channels, frames, vae.config.latent_channels)
        cases[f"{name}.latents"] = latents
        cases[f"{name}.sound"] = vae.decode((latents * deviation + mean).transpose(1, 2)).sample[:, 0].T
    assert 0.02 < (cases["loud.sound"].abs() == 1).float().mean() < 0.9, "some samples must be clamped"
    return cases


def main() -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        cases = code2wav_cases() | audio_decoder_cases()
    save_file({name: tensor.contiguous() for name, tensor in cases.items()}, FIXTURES / "vocoders.safetensors")


if __name__ == "__main__":
    main()
