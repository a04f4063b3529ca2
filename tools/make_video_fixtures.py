#!/usr/bin/env python3
"""Writes tests/fixtures/video: a tiny MiniMax-H3 in the published layout, with the results of diffusers.

Needs torch, torchvision, transformers and diffusers. The folder `published` lists the tensors of the real model.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKLMiniMaxH3,
    AutoencoderKLMiniMaxH3Audio,
    MiniMaxH3Blocks,
    MiniMaxH3Scheduler,
    MiniMaxH3Transformer3DModel,
)
from diffusers.modular_pipelines.minimax_h3.modular_pipeline import resolve_canvas_size
from make_model_fixtures import FIXTURES as MODEL_FIXTURES
from make_model_fixtures import TOKENIZER_SIZE, Config, random_tensor, write_json, write_tokenizer
from published_layout import write_listing
from safetensors.torch import save_file
from transformers import AutoProcessor, AutoTokenizer, Qwen3VLConfig, Qwen3VLForConditionalGeneration

FIXTURES = MODEL_FIXTURES.parent / "video"
WEIGHTS = "diffusion_pytorch_model.safetensors"
PROMPT = "The sky is blue because the air scatters<|im_end|> short waves. A red fox, at 24 frames a second."
REQUEST = {"height": 24, "width": 40, "num_frames": 120, "num_inference_steps": 4, "seed": 7}
TILES = {"tile_size": 16, "tile_overlap": 4}  # two rows of three tiles, which overlap by 8 and by 4 pixels
LONG_PROMPT = PROMPT * 5 + "<d>Hi</d>"
PIXEL_STRIDE = 13  # of the frames, every such value is kept


def text_encoder(text: Config, vision: Config) -> Config:
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": text.pop("mrope_section")}
    return {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": {"model_type": "qwen3_vl_text", "rope_scaling": rope, **text},
        "vision_config": {"out_hidden_size": text["hidden_size"], **vision},
    }


def spread(count: int, first: float, last: float) -> list[float]:
    return [round(value, 3) for value in torch.linspace(first, last, count).tolist()]


# The denoiser reads the state after layer 50, whatever the encoder's size.
TINY_TEXT = text_encoder(
    {
        "vocab_size": TOKENIZER_SIZE + 4,
        "hidden_size": 32,
        "intermediate_size": 10,
        "num_hidden_layers": 51,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 8,
        "rms_norm_eps": 0.01,
        "rope_theta": 300.0,
        "mrope_section": [2, 1, 1],
    },
    {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
    | {"num_position_embeddings": 4, "deepstack_visual_indexes": []},
)
PUBLISHED_TEXT = text_encoder(
    {
        "vocab_size": 151936,
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_hidden_layers": 64,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 262144,
        "rope_theta": 5000000,
        "mrope_section": [24, 20, 20],
    },
    {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16}
    | {"num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]},
)

# The defaults of these classes are the published sizes.
PARTS: dict[str, tuple[Any, Config]] = {
    "transformer": (
        MiniMaxH3Transformer3DModel,
        {
            "num_attention_heads": 3,
            "attention_head_dim": 32,
            "hidden_size": 64,
            "num_layers": 2,
            "num_refiner_layers": 1,
            "ffn_dim": 96,
            "in_channels": 6,
            "audio_in_channels": 8,
            "text_dim": 32,
            "freq_dim": 10,
            "time_embed_hidden_dim": 20,
            "time_embed_dim": 12,
            "rope_freq_dim": 4,
            "rope_theta": 300.0,
            "norm_eps": 0.02,
            "qk_norm_eps": 0.05,
            "final_norm_eps": 0.2,
        },
    ),
    "vae": (
        AutoencoderKLMiniMaxH3,
        {
            "latent_channels": 6,
            "block_out_channels": [2, 2],
            "layers_per_block": 1,
            "spatial_downsample_factors": [2, 2],
            "temporal_downsample_factors": [2, 2],
            "norm_num_groups": 1,
            "decoder_num_layers": 2,
            "decoder_num_attention_heads": 2,
            "decoder_attention_head_dim": 16,
            "decoder_num_register_tokens": 3,
            "decoder_ffn_mult": 3,
            "decoder_rope_theta": 50.0,
            "decoder_norm_eps": 0.02,
            "latents_mean": spread(6, -0.5, 0.7),
            "latents_std": spread(6, 1.4, 0.5),
        },
    ),
    "audio_vae": (
        AutoencoderKLMiniMaxH3Audio,
        {
            "encoder_dim": 1,
            "encoder_rates": [2, 2, 5],
            "latent_dim": 24,
            "latent_channels": 8,
            "num_attention_heads": 2,
            "decoder_dim": 40,
            "decoder_rates": [5, 2, 2],
            "decoder_kernel_sizes": [9, 4, 4],
            "resblock_kernel_sizes": [3, 7],
            "resblock_dilation_sizes": [[1, 3, 5], [1, 3]],
            "sampling_rate": 800,
            "latents_mean": spread(8, 0.4, -0.3),
            "latents_std": spread(8, 0.5, 1.2),
        },
    ),
}


def randomize(model: Any) -> Any:
    """Branches are damped where there are many, and outputs where they would be clipped."""
    damping = {"o_proj": 0.25, "down_proj": 0.25, "adaln_proj": 0.5, "weight_g": 0.5, "conv_post.weight_g": 0.25}
    for name, parameter in model.named_parameters():
        gain = name.endswith("weight_g")
        values = random_tensor(f"{name}.weight", (len(parameter),)) if gain else random_tensor(name, parameter.shape)
        for part, factor in damping.items():
            values = values * (factor if part in name else 1)
        parameter.data = values.float().reshape(parameter.shape)
    return model.eval()


def as_published(name: str, model: Any) -> dict[str, torch.Tensor]:
    """The autoencoders are fp32, and so are the denoiser's ends."""
    exact = getattr(model, "_keep_in_fp32_modules", None) or []
    return {
        key: value if name.endswith("vae") or any(part in key for part in exact) else value.bfloat16()
        for key, value in model.state_dict().items()
    }


def write_settings(folder: Path, text: Config, parts: dict[str, Any], schedulers: dict[str, Any]) -> None:
    for name, part in (parts | schedulers).items():
        part.save_config(folder / name)
    (folder / "text_encoder").mkdir()
    write_json(folder / "text_encoder" / "config.json", text)
    index = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks"}
    write_json(folder / "modular_model_index.json", index)


def write_denoiser_shards(folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    stem = WEIGHTS.removesuffix(".safetensors")
    shards = {name: f"{stem}-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: value for name, value in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}) + "\n")


def write_expected(folder: Path, components: dict[str, Any]) -> None:
    pipe = MiniMaxH3Blocks().get_workflow("t2va").init_pipeline()
    # Text alone asks it only for the types of tokens.
    processor = AutoProcessor.from_pretrained(MODEL_FIXTURES.parent / "vision" / "qwen3_vl")
    pipe.update_components(**components, tokenizer=AutoTokenizer.from_pretrained(folder / "tokenizer"))
    pipe.update_components(processor=processor)
    vae = components["vae"]
    vae.enable_tiling(*[TILES["tile_size"]] * 2, *[TILES["tile_overlap"]] * 2)
    request = {key: value for key, value in REQUEST.items() if key != "seed"}
    state = pipe(prompt=PROMPT, generator=torch.Generator().manual_seed(REQUEST["seed"]), output_type="pt", **request)
    frames = state.get("videos")[0].permute(0, 2, 3, 1)
    waveform = state.get("audio")[0].T
    assert ((frames == 0) | (frames == 1)).float().mean() < 0.3 and (waveform.abs() == 1).float().mean() < 0.1
    assert waveform.std() > 0.05
    encoder = pipe.blocks.sub_blocks["text_encoder"].init_pipeline()
    encoder.update_components(text_encoder=pipe.text_encoder, tokenizer=pipe.tokenizer, processor=processor)
    expected = {
        "end_of_long_hidden": encoder(prompt=LONG_PROMPT).get("prompt_embeds")[0, -4:],
        "hidden": state.get("prompt_embeds")[0],
        "video_latents": state.get("latents")[0].permute(1, 2, 3, 0),
        "audio_latents": state.get("audio_latents").permute(0, 2, 1),
        "pixels": frames.flatten()[::PIXEL_STRIDE],
        "waveform": waveform,
    }
    for name, value in expected.items():
        print(name, list(value.shape), f"deviation {value.std():.3f}, peak {value.abs().max():.3f}")
    save_file({name: value.contiguous() for name, value in expected.items()}, f"{folder}.safetensors")

    with torch.device("meta"):
        published = AutoencoderKLMiniMaxH3()
    scheduler = components["scheduler"]
    scheduler.set_timesteps(50)
    facts = {
        "prompt": PROMPT,
        "long_prompt": LONG_PROMPT,
        "params": REQUEST | TILES,
        "frames": list(frames.shape),
        "pixel_stride": PIXEL_STRIDE,
        "published_canvas": resolve_canvas_size(16, 9, 32, 768, 768 * 1344),
        "published_tiles": {side: published._split_tiles(side, 256, 64)[0] for side in (96, 256, 288, 480, 768, 1344)},
        "published_sigmas": scheduler.sigmas.tolist(),
    }
    Path(f"{folder}.json").write_text(json.dumps(facts) + "\n")


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    schedulers = {"scheduler": MiniMaxH3Scheduler(shift=12.0), "audio_scheduler": MiniMaxH3Scheduler(shift=3.0)}

    folder = FIXTURES / "published"
    with torch.device("meta"):
        parts = {name: kind() for name, (kind, _) in PARTS.items()}
        encoder = Qwen3VLForConditionalGeneration(Qwen3VLConfig(**json.loads(json.dumps(PUBLISHED_TEXT))))
    parts["audio_vae"].register_to_config(latents_mean=[0.0] * 32, latents_std=[1.0] * 32)
    write_settings(folder, PUBLISHED_TEXT, parts, schedulers)
    write_listing(folder / "text_encoder" / "model.safetensors", as_published("text_encoder", encoder))
    for name, part in parts.items():
        write_listing(folder / name / WEIGHTS, as_published(name, part))

    folder = FIXTURES / "minimax_h3"
    parts = {name: randomize(kind(**config)) for name, (kind, config) in PARTS.items()}
    encoder = randomize(Qwen3VLForConditionalGeneration(Qwen3VLConfig(**json.loads(json.dumps(TINY_TEXT)))))
    write_settings(folder, TINY_TEXT, parts, schedulers)
    (folder / "tokenizer").mkdir()
    write_tokenizer(folder / "tokenizer", chat=True)
    # As published, these are listed but have no ids in any file.
    file = folder / "tokenizer" / "tokenizer_config.json"
    write_json(file, json.loads(file.read_text()) | {"additional_special_tokens": ["<|im_end|>", "<d>", "</d>"]})
    save_file(as_published("text_encoder", encoder), folder / "text_encoder" / "model.safetensors")
    write_denoiser_shards(folder / "transformer", as_published("transformer", parts["transformer"]))
    for name in ("vae", "audio_vae"):
        save_file(as_published(name, parts[name]), folder / name / WEIGHTS)
    write_expected(folder, parts | schedulers | {"text_encoder": encoder})


if __name__ == "__main__":
    main()
