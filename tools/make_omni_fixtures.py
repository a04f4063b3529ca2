#!/usr/bin/env python3
"""Writes tests/fixtures/omni: a tiny Qwen3-Omni in the published layout, with what transformers makes of it.

    tools/make_omni_fixtures.py   # needs torch, torchvision and transformers

`tiny` is a complete model. For each case, expected.json holds the turns, the prompt's tokens, the greedy answer and its
codes. expected.safetensors holds the encoders' features, the hidden states that the talker reads, and the waveforms.
`published` has the settings of Qwen3-Omni-30B-A3B-Instruct, and lists the tensors that the reference makes for them.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from make_model_fixtures import FIXTURES as MODEL_FIXTURES
from make_model_fixtures import (
    TOKENIZER_SIZE,
    Config,
    Shapes,
    random_kernel,
    random_tensor,
    shapes_by_expert,
    write_json,
    write_lines,
    write_tokenizer,
)
from make_speech_fixtures import warble
from make_vision_fixtures import PIXELS, QWEN_VISION, picture
from published_layout import write_listing
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import AutoProcessor, Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

Part = str | float | tuple[int, int]  # text, the seconds of a clip, or an image's size
Turns = list[tuple[str, list[Part]]]

FIXTURES = MODEL_FIXTURES.parent / "omni"
MAX_TOKENS = 14
MAX_FRAMES = 40
SMALL_CHUNKS = {"chunk_size": 8, "left_context_size": 3}
LEAST_MARGIN = 5e-4  # between the two best logits of any choice, so that rounding cannot change it
CASES: dict[str, tuple[str, Turns]] = {
    "text": ("ethan", [("system", ["Be brief."]), ("user", ["Why is the sky blue?"])]),
    "audio": ("chelsie", [("user", [2.537, "What is that?"])]),
    "short_audio": ("ethan", [("user", [0.57])]),
    "image": ("aiden", [("user", [(83, 61), "What is in the sky?"])]),
    "mixed": (
        "ethan",
        [
            ("system", ["Be brief."]),
            ("user", ["Look: ", (40, 131), " and hear: ", 2.0]),
            ("assistant", ["I did."]),
            ("user", [(9, 9), "And now?"]),
        ],
    ),
}

ROLES = ["system", "user", "assistant"]
CONTROLS = {
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
    "audio": "<|audio_pad|>",
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "audio_start": "<|audio_start|>",
    "audio_end": "<|audio_end|>",
    "tts_pad": "<tts_pad>",
    "tts_bos": "<tts_text_bos>",
    "tts_eos": "<tts_text_eod>",
}
IDS = {f"{name}_token_id": TOKENIZER_SIZE + index for index, name in enumerate([*ROLES, *CONTROLS])}
MEDIA_IDS = {key: value for key, value in IDS.items() if key.startswith(("image", "video", "audio", "vision"))}
END_OF_TURN = 2
CODEBOOK = 40
GROUPS = 5
CODEC_END = CODEBOOK + 102
END_ROW = 2
ATTENTION = {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 32, "rms_norm_eps": 0.01}
MIXTURE = {
    **ATTENTION,
    "max_position_embeddings": 2048,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "rope_scaling": {"rope_type": "default", "interleaved": True, "mrope_section": [7, 5, 4]},
}
CONFIG: Config = {
    "model_type": "qwen3_omni_moe",
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "enable_audio_output": True,
    "im_start_token_id": 1,
    "im_end_token_id": END_OF_TURN,
    **{key: value for key, value in IDS.items() if key not in MEDIA_IDS},
    "thinker_config": {
        **MEDIA_IDS,
        "position_id_per_seconds": 13,
        "audio_config": {
            "num_mel_bins": 20,
            "d_model": 96,
            "encoder_layers": 2,
            "encoder_attention_heads": 3,
            "encoder_ffn_dim": 32,
            "downsample_hidden_size": 32,
            "n_window": 50,
            "n_window_infer": 200,
            "output_dim": 96,
        },
        "vision_config": {**QWEN_VISION, "deepstack_visual_indexes": [1]},
        "text_config": {
            **MIXTURE,
            "vocab_size": TOKENIZER_SIZE + 30,
            "hidden_size": 96,
            "intermediate_size": 32,
            "num_hidden_layers": 3,
            "rope_theta": 300.0,
        },
    },
    "talker_config": {
        **MEDIA_IDS,
        "accept_hidden_layer": 2,
        "thinker_hidden_size": 96,
        "num_code_groups": GROUPS,
        "position_id_per_seconds": 13,
        "spatial_merge_size": 2,
        "codec_pad_id": CODEBOOK + 100,
        "codec_bos_id": CODEBOOK + 101,
        "codec_eos_token_id": CODEC_END,
        "codec_nothink_id": CODEBOOK + 107,
        "codec_think_bos_id": CODEBOOK + 108,
        "codec_think_eos_id": CODEBOOK + 109,
        "speaker_id": {"chelsie": CODEBOOK + 253, "ethan": CODEBOOK + 254, "aiden": CODEBOOK + 255},
        "text_config": {
            **MIXTURE,
            "vocab_size": CODEBOOK + 1024,  # the reference takes the last 1,024 for control codes
            "hidden_size": 32,
            "intermediate_size": 160,
            "shared_expert_intermediate_size": 96,
            "num_hidden_layers": 2,
            "rope_theta": 200.0,
        },
        "code_predictor_config": {
            **ATTENTION,
            "vocab_size": CODEBOOK,
            "hidden_size": 32,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_code_groups": GROUPS,
            "rope_theta": 50.0,
        },
    },
    "code2wav_config": {
        "codebook_size": CODEBOOK,
        "num_quantizers": GROUPS,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "sliding_window": 7,
        "rms_norm_eps": 0.01,
        "rope_theta": 100.0,
        "decoder_dim": 48,
        "upsample_rates": [5, 4, 3],
        "upsampling_ratios": [2, 2],
    },
}
PROCESSOR = {
    "processor_class": "Qwen3OmniMoeProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 20,
    "hop_length": 160,
    "n_fft": 400,
    "sampling_rate": 16000,
    "image_processor_type": "Qwen2VLImageProcessor",
    **PIXELS,
    "patch_size": 4,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "min_pixels": 3 * 8 * 8,
    "max_pixels": 12544 * 8 * 8,
}
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% elif part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


PUBLISHED_ROPE = {
    "head_dim": 128,
    "max_position_embeddings": 65536,
    "norm_topk_prob": True,
    "rope_theta": 1000000,
    "rope_scaling": {"rope_type": "default", "interleaved": True, "mrope_section": [24, 20, 20]},
}
# What differs from the defaults of transformers.
PUBLISHED: Config = {
    "model_type": "qwen3_omni_moe",
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "thinker_config": {
        "audio_config": {"output_dim": 2048},
        "vision_config": {"out_hidden_size": 2048},
        "text_config": {
            **PUBLISHED_ROPE,
            "vocab_size": 152064,
            "intermediate_size": 768,
            "num_hidden_layers": 48,
            "num_attention_heads": 32,
        },
    },
    "talker_config": {
        "accept_hidden_layer": 24,
        "num_code_groups": 16,
        "spatial_merge_size": 2,
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": 2150,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
        "speaker_id": {"chelsie": 2301, "ethan": 2302, "aiden": 2303},
        "text_config": {**PUBLISHED_ROPE, "num_experts_per_tok": 6, "shared_expert_intermediate_size": 768},
        "code_predictor_config": {"num_code_groups": 16, "rope_theta": 1000000},
    },
    "code2wav_config": {"rope_theta": 10000},
}
PUBLISHED_PROCESSOR = {"patch_size": 16, "merge_size": 2, "min_pixels": 3136, "max_pixels": 12845056}


def published_shapes(config: Config) -> Shapes:
    """What the reference creates, under the published files' names: a tensor for each matrix of each expert."""
    with torch.device("meta"):
        model = Qwen3OmniMoeForConditionalGeneration(Qwen3OmniMoeConfig(**json.loads(json.dumps(config))))
    return shapes_by_expert(
        (name.replace("thinker.model.", "thinker.").replace("thinker.language_model.", "thinker.model."), tensor)
        for name, tensor in model.state_dict().items()
    )


def stored_tensor(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = random_kernel(name, shape) if len(shape) > 2 else random_tensor(name, shape)
    if name.startswith("code2wav.decoder.") and len(shape) == 3:  # or every sample would be clipped
        return values / (8 if shape[0] == 1 else 2)
    if "embed" in name and len(shape) == 2:  # or the biases would drown the tokens
        return values * 4
    if name == "thinker.lm_head.weight":  # answers are plain text, and some end by themselves
        values[:END_OF_TURN] = values[TOKENIZER_SIZE:] = 0
        values[END_OF_TURN] *= 2
    if name == "talker.codec_head.weight":  # with this row, speech ends neither at once nor never
        values[CODEC_END] = values[CODEC_END + END_ROW]
    return values


def write_model(folder: Path) -> None:
    tensors = {name: stored_tensor(name, shape) for name, shape in published_shapes(CONFIG).items()}
    shards = ["thinker.model.", "thinker.", "talker.", "code2wav."]
    files = [f"model-{index + 1:05}-of-{len(shards):05}.safetensors" for index in range(len(shards))]
    places = {name: next(f for f, s in zip(files, shards, strict=True) if name.startswith(s)) for name in tensors}
    for file in files:
        save_file({name: tensors[name] for name in places if places[name] == file}, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}) + "\n")

    write_tokenizer(folder, chat=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(ROLES)  # the talker finds a turn's role by its one token
    tokenizer.add_special_tokens(list(CONTROLS.values()))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    named = {
        f"{name.replace('start', 'bos').replace('end', 'eos')}_token": token
        for name, token in CONTROLS.items()
        if not name.startswith("tts")
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    write_json(folder / "tokenizer_config.json", settings | {"extra_special_tokens": named})
    write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    write_json(folder / "preprocessor_config.json", PROCESSOR)
    write_json(folder / "config.json", CONFIG)


def write_published(folder: Path) -> None:
    shapes = published_shapes(PUBLISHED)
    tensors = {name: torch.empty(shape, dtype=torch.bfloat16, device="meta") for name, shape in shapes.items()}
    write_listing(folder / "model.safetensors", tensors)
    write_json(folder / "config.json", PUBLISHED)
    write_json(folder / "preprocessor_config.json", PUBLISHED_PROCESSOR)
    write_tokenizer(folder, chat=True)  # any will do


def inputs_of(processor: Any, turns: Turns) -> Any:
    def content(part: Part) -> Config:
        kind = "text" if isinstance(part, str) else "audio" if isinstance(part, float) else "image"
        return {"type": kind, "text": part}

    messages = [{"role": role, "content": [content(part) for part in parts]} for role, parts in turns]
    parts = [part for _, parts in turns for part in parts]
    return processor(
        text=[processor.apply_chat_template(messages, add_generation_prompt=True)],
        images=[picture(part) for part in parts if isinstance(part, tuple)] or None,
        audio=[warble(part) for part in parts if isinstance(part, float)] or None,
        return_tensors="pt",
    )


def spy(owner: Any, method: str, calls: list[tuple[Any, Any]], **extra: Any) -> None:
    """Notes the arguments and the result of each call."""
    original = getattr(owner, method)

    def watched(*arguments: Any, **options: Any) -> Any:
        calls.append((arguments, original(*arguments, **options | extra)))
        return calls[-1][1]

    setattr(owner, method, watched)


def write_expected(folder: Path) -> None:
    model, report = Qwen3OmniMoeForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    # With both an image and a clip, the reference's talker looks for this in its own config, which lacks it.
    model.talker.config.audio_config = model.thinker.config.audio_config
    processor = AutoProcessor.from_pretrained(folder)
    generated: list[tuple[Any, Any]] = []
    decoded: list[tuple[Any, Any]] = []
    for part in (model.thinker, model.talker, model.talker.code_predictor):
        spy(part, "generate", generated, output_scores=True)
    spy(model.code2wav, "chunked_decode", decoded)
    cases, tensors = {}, {}
    for name, (speaker, turns) in CASES.items():
        generated.clear()
        inputs = inputs_of(processor, turns)
        sequences, wave = model.generate(
            **inputs,
            speaker=speaker,
            thinker_do_sample=False,
            thinker_max_new_tokens=MAX_TOKENS,
            thinker_eos_token_id=END_OF_TURN,
            talker_do_sample=False,
            talker_max_new_tokens=MAX_FRAMES + 1,  # its last choice starts no frame
        )
        prompt, codes = inputs["input_ids"][0], decoded[-1][0][0]
        answer = sequences[0, len(prompt) :].tolist()
        best = torch.cat([scores.topk(2).values for _, result in generated for scores in result.scores])
        margin = (best[:, 0] - best[:, 1]).min().item()
        clipped = (wave.abs() == 1).float().mean().item()
        print(f"{name}: {len(answer)} tokens, {codes.shape[-1]} frames, margin {margin:.4f}, {clipped:.0%} clipped")
        assert codes.shape[-1] > SMALL_CHUNKS["chunk_size"]
        assert margin > LEAST_MARGIN and clipped < 0.05 and wave.std() > 0.05

        is_media = (prompt == IDS["audio_token_id"]) | (prompt == IDS["image_token_id"])
        states = generated[0][1].hidden_states[0]
        if is_media.any():
            tensors[f"{name}.features"] = states[0][0, is_media]
            tensors[f"{name}.hidden"] = states[CONFIG["talker_config"]["accept_hidden_layer"]][0, is_media]
        tensors[f"{name}.wave"] = wave.flatten()
        if name == "text":
            tensors[f"{name}.small_chunks"] = model.code2wav.chunked_decode(codes, **SMALL_CHUNKS).flatten()
        cases[name] = {
            "speaker": speaker,
            "turns": turns,
            "tokens": prompt.tolist(),
            "answer": answer,
            "text": processor.decode(answer, skip_special_tokens=True),
            "codes": codes[0].T.tolist(),
        }
        if name == "mixed":
            grids, lengths = inputs["image_grid_thw"], inputs["feature_attention_mask"].sum(1)
            places, _ = model.thinker.get_rope_index(
                prompt[None], grids, None, inputs["attention_mask"], False, lengths
            )
            cases[name]["positions"] = places[:, 0].int().tolist()
    assert {case["answer"][-1] == END_OF_TURN for case in cases.values()} == {False, True}
    assert {len(case["codes"]) == MAX_FRAMES for case in cases.values()} == {False, True}
    save_file(tensors, FIXTURES / "expected.safetensors")
    write_lines(FIXTURES / "expected.json", cases)


def main() -> None:
    torch.set_grad_enabled(False)
    folder = FIXTURES / "tiny"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_model(folder)
    write_expected(folder)
    write_published(FIXTURES / "published")


if __name__ == "__main__":
    main()
