#!/usr/bin/env python3
"""Writes tests/fixtures/vision: a tiny checkpoint of each vision-language family, with the results of transformers.

    tools/make_vision_fixtures.py --llama-cpp PATH   # a llama.cpp source tree
    tools/make_vision_fixtures.py --real             # only what the real SmolVLM says of a drawing

Needs torch, torchvision, transformers and sentencepiece.

A family's folder is a complete model. Its gguf folder holds the same as llama.cpp's converter writes it.
"""

import argparse
import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from make_model_fixtures import FIXTURES as MODEL_FIXTURES
from make_model_fixtures import (
    TOKENIZER_SIZE,
    Config,
    load,
    random_kernel,
    random_tensor,
    text_converter,
    untrained,
    use_llama_cpp,
    write_json,
    write_lines,
    write_tokenizer,
)
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torchvision.transforms.v2 import functional
from transformers import AutoModelForImageTextToText, AutoProcessor

Size = tuple[int, int]  # width and height

FIXTURES = MODEL_FIXTURES.parent / "vision"
ROWS = 4  # the last of a prompt, whose log-probabilities are kept
DEFAULT_MAX_TOKENS = 1024
MESSAGES: dict[str, list[str | Size]] = {
    "text": ["Why is the sky blue?"],
    "one": [(83, 61), "What is in the sky?"],
    "several": ["The first ", (40, 131), " and the second ", (150, 101), (9, 9), " differ in what?"],
    "sliver": [(150, 1), "What is this line?"],
    "limited": [(140, 120), "What is in the sky?"],
}
LIMITED_TOKENS = 30
REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
RESIZES: list[tuple[Size, Size]] = [
    ((83, 61), (37, 50)),
    ((20, 35), (71, 90)),
    ((300, 17), (7, 17)),
    ((33, 40), (33, 9)),
    ((150, 1), (48, 2)),
    ((1, 1), (5, 3)),
]

TEXT = {
    "vocab_size": TOKENIZER_SIZE + 30,
    "hidden_size": 96,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 0.01,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": True,
}
PIXELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}
QWEN_TOKENS = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
QWEN_ROPE = {"rope_type": "default", "rope_theta": 300.0, "mrope_section": [7, 5, 4], "mrope_interleaved": True}
QWEN_VISION = {
    "depth": 3,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_heads": 2,
    "patch_size": 4,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "num_position_embeddings": 49,
    "out_hidden_size": 96,
}
QWEN_IMAGES = {
    "image_processor_type": "Qwen2VLImageProcessor",
    **PIXELS,
    "patch_size": 4,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "size": {"shortest_edge": 64 * 8 * 8, "longest_edge": 16384 * 8 * 8},  # in tokens, as published
}


@dataclass
class Family:
    config: Config
    control_tokens: list[str]  # the image's first
    marker: str
    files: dict[str, Config]  # of the processor
    limited_size: dict[str, int]  # with which the processor keeps to LIMITED_TOKENS


def qwen(model_type: str, architecture: str, text: Config, deepstack: list[int], nested: bool = False) -> Family:
    ids = ["image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id"]
    config = {
        "model_type": model_type,
        "architectures": [architecture],
        **{key: TOKENIZER_SIZE + index for index, key in enumerate(ids)},
        "tie_word_embeddings": True,
        "text_config": {"model_type": f"{model_type}_text", **TEXT, "rope_parameters": QWEN_ROPE, **text},
        "vision_config": {**QWEN_VISION, "deepstack_visual_indexes": deepstack},
    }
    processor = {"processor_class": "Qwen3VLProcessor"}
    video = {"video_processor_type": "Qwen3VLVideoProcessor"}
    files = (
        {"processor_config.json": {**processor, "image_processor": QWEN_IMAGES, "video_processor": video}}
        if nested
        else {"preprocessor_config.json": {**processor, **QWEN_IMAGES}}
    )
    limited = dict.fromkeys(["shortest_edge", "longest_edge"], LIMITED_TOKENS * 8 * 8)
    return Family(config, QWEN_TOKENS, "<|vision_start|><|image_pad|><|vision_end|>", files, limited)


FAMILIES = {
    "smolvlm": Family(
        {
            "model_type": "idefics3",
            "architectures": ["Idefics3ForConditionalGeneration"],
            "image_token_id": TOKENIZER_SIZE,
            "pad_token_id": 0,
            "scale_factor": 3,
            "tie_word_embeddings": True,
            "text_config": {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **TEXT, "rope_theta": 300.0},
            "vision_config": {
                "model_type": "idefics3",
                "hidden_size": 24,
                "intermediate_size": 40,
                "num_hidden_layers": 2,
                "num_attention_heads": 2,
                "image_size": 26,  # two pixels are left over, as six are in the published 384
                "patch_size": 4,
                "layer_norm_eps": 0.01,
            },
        },
        ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
        + [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)],
        "<image>",
        {
            "preprocessor_config.json": {
                "image_processor_type": "Idefics3ImageProcessor",
                **PIXELS,
                "max_image_size": {"longest_edge": 26},
                "size": {"longest_edge": 104},
                "resample": 1,
            },
            "processor_config.json": {"processor_class": "Idefics3Processor", "image_seq_len": 4},
        },
        {"longest_edge": 52},
    ),
    "qwen3_vl": qwen("qwen3_vl", "Qwen3VLForConditionalGeneration", {}, [0, 2]),
    "qwen3_vl_moe": qwen(
        "qwen3_vl_moe",
        "Qwen3VLMoeForConditionalGeneration",
        {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        [1],
    ),
    "qwen3_5": qwen(
        "qwen3_5",
        "Qwen3_5ForConditionalGeneration",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "rope_parameters": {**QWEN_ROPE, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
            "linear_conv_kernel_dim": 4,
            "mtp_num_hidden_layers": 1,  # the converter insists on it
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 2,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
        },
        [],
        nested=True,
    ),
}


def picture(size: Size) -> torch.Tensor:
    """Slopes with sharp edges, as [colour][y][x]. tests/support/test_picture.h draws the same."""
    color, y, x = torch.meshgrid(torch.arange(3), torch.arange(size[1]), torch.arange(size[0]), indexing="ij")
    return ((x * (3 + color) + y * (7 - 2 * color) + x * y % 23 + 90 * color + size[0]) % 256).to(torch.uint8)


def chat_template(marker: str) -> str:
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        f"{{% if part.type == 'image' %}}{marker}{{% else %}}{{{{ part.text }}}}{{% endif %}}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def stored_tensor(model_type: str, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    if len(shape) > 3:
        return random_kernel(name, shape)
    values = random_tensor(name, shape)
    if model_type == "qwen3_vl_moe" and ".experts." in name:  # as published
        return values.transpose(1, 2).contiguous()
    is_gain = "language_model" in name and name.endswith("norm.weight") and "linear_attn" not in name
    return values - 1 if model_type == "qwen3_5" and is_gain else values


def write_model(folder: Path, family: Family) -> None:
    config = family.config
    model = untrained(config, AutoModelForImageTextToText)
    tensors = {name: stored_tensor(config["model_type"], name, tuple(p.shape)) for name, p in model.named_parameters()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_tokenizer(folder, chat=True)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(family.control_tokens)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    files = {
        "config.json": config,
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"},
        "chat_template.json": {"chat_template": chat_template(family.marker)},
    }
    for name, content in (files | family.files).items():
        write_json(folder / name, content)


def write_expected(folder: Path, family: Family) -> None:
    model = load(folder, AutoModelForImageTextToText)
    processor = AutoProcessor.from_pretrained(folder)
    cases, expected = {}, {}
    for name, parts in MESSAGES.items():
        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        images = [picture(part) for part in parts if not isinstance(part, str)]
        limited = name == "limited"
        options = {"input_data_format": "channels_first"} | ({"size": family.limited_size} if limited else {})
        inputs = processor(text=[prompt], images=[images] if images else None, return_tensors="pt", **options)
        expected[name] = model(**inputs).logits[0, -ROWS:].log_softmax(-1).contiguous()
        cases[name] = {
            "parts": parts,
            "image_max_tokens": LIMITED_TOKENS if limited else DEFAULT_MAX_TOKENS,
            "prompt": prompt,
            "tokens": inputs["input_ids"][0].tolist(),
        }
    save_file(expected, FIXTURES / f"{folder.name}.safetensors")
    write_lines(FIXTURES / f"{folder.name}.json", cases)


def write_ggufs(folder: Path, config: Config) -> None:
    import conversion  # from the llama.cpp tree
    import gguf

    names = config["text_config"].get("architectures", config["architectures"])
    text = text_converter(names[0])
    projector = conversion.get_model_class(config["architectures"][0], mmproj=True)
    for converter, name in ((text, "tiny-F16.gguf"), (projector, "mmproj-tiny-F16.gguf")):
        converter(folder, gguf.LlamaFileType.MOSTLY_F16, folder / "gguf" / name, model_name="tiny").write()


def write_resizes() -> None:
    def case(before: Size, after: Size, mode: str) -> Config:
        pixels = functional.resize(picture(before), [after[1], after[0]], functional.InterpolationMode(mode))
        digest = hashlib.sha256(pixels.permute(1, 2, 0).contiguous().numpy().tobytes()).hexdigest()
        return {"from": before, "to": after, "sha256": digest}

    modes = ["bilinear", "bicubic", "lanczos"]
    write_lines(FIXTURES / "resize.json", {mode: [case(*sizes, mode) for sizes in RESIZES] for mode in modes})


def drawing() -> torch.Tensor:
    """A red circle and a blue square on white. tests/api/image_prompt_test.cpp draws the same."""
    y, x = torch.meshgrid(torch.arange(150), torch.arange(320), indexing="ij")
    circle = (x - 80) ** 2 + (y - 75) ** 2 < 55**2
    square = ((x - 240).abs() < 50) & ((y - 75).abs() < 50)
    return (255 * ~torch.stack([square, circle | square, circle])).to(torch.uint8)


def write_real() -> None:
    model = AutoModelForImageTextToText.from_pretrained(REAL_MODEL, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(REAL_MODEL)
    question = "Describe the shapes and their colors."
    content = [{"type": "image"}, {"type": "text", "text": question}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    # Two tiles and the whole.
    inputs = processor(text=[prompt], images=[[drawing()]], size={"longest_edge": 1024}, return_tensors="pt")
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=24, output_logits=True, return_dict_in_generate=True
    )
    length = inputs["input_ids"].shape[1]
    expected = {
        "question": question,
        "image_max_tokens": 3 * processor.image_seq_len,
        "tokens": output.sequences[0, :length].tolist(),
        "answer": output.sequences[0, length:].tolist(),
        "text": processor.decode(output.sequences[0, length:], skip_special_tokens=True),
        "logprobs": [round(logits.log_softmax(-1).max().item(), 6) for logits in output.logits],
    }
    write_lines(FIXTURES / "real_smolvlm.json", expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--llama-cpp", type=Path)
    choice.add_argument("--real", action="store_true")
    llama_cpp = parser.parse_args().llama_cpp
    torch.set_grad_enabled(False)
    if llama_cpp is None:
        write_real()
        return
    use_llama_cpp(llama_cpp)
    for name, family in FAMILIES.items():
        folder = FIXTURES / name
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "gguf").mkdir(parents=True)
        write_model(folder, family)
        write_expected(folder, family)
        write_ggufs(folder, family.config)
    write_resizes()


if __name__ == "__main__":
    main()
