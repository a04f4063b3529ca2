#!/usr/bin/env python3
"""Writes tests/fixtures/models: a tiny checkpoint of each family, with the log-probabilities of transformers.

    tools/make_model_fixtures.py tiny --llama-cpp PATH   # needs torch, transformers and a llama.cpp source tree
    tools/make_model_fixtures.py real                    # the expected values for the real models; downloads them

A family's folder is a complete model. Its cases are other configs for the same weights, so the weights file holds
tensors that the main config does not use. Other generators import `Family` and `write_families` from here, and
override those methods of `Family` that do not suit theirs. The tests find every folder and GGUF by themselves.
"""

import argparse
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "models"
REAL_MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TEXT = (
    "The sky is blue because the air scatters short waves of light more than long ones. "
    "At sunset the light crosses more air, and the reds are all that remain."
)
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENIZER_SIZE = 300
DROP = object()  # in a case, leaves the key out


@dataclass
class Family:
    config: Config
    dtype: torch.dtype
    cases: dict[str, Config]  # changes to the config
    gguf_case: str | tuple[str, ...]  # those that are also converted
    generation: Config = field(default_factory=lambda: {"eos_token_id": [2, 0]})
    prompt_length: int = 45
    counted_buffer: ClassVar[str] = ""  # stored, but no parameter to transformers

    def shapes(self, config: Config) -> Shapes:
        """The tensors of a checkpoint as published."""
        return shapes_by_expert(untrained(config).named_parameters())

    def tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        return random_tensor(name, shape)

    def write_tokenizer(self, folder: Path) -> None:
        write_tokenizer(folder, chat=self.config["model_type"] != "gpt2")

    def load(self, folder: Path) -> Any:
        model = load(folder)
        for module in model.modules():
            if hasattr(module, self.counted_buffer):
                setattr(module, self.counted_buffer, torch.nn.Parameter(getattr(module, self.counted_buffer)))
        return model

    def convert(self, source: Path, target: Path, config: Config) -> None:
        convert_to_gguf(source, target, config)


def dropped(*keys: str) -> Config:
    return dict.fromkeys(keys, DROP)


def changed(config: Config, changes: Config) -> Config:
    return {key: value for key, value in (config | changes).items() if value is not DROP}


def scaling(**settings: Any) -> Config:
    return {"rope_scaling": settings}


def yarn(**settings: Any) -> Config:
    return scaling(**{"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, **settings})


DECODER = {
    "vocab_size": TOKENIZER_SIZE,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "hidden_act": "silu",
    "rms_norm_eps": 0.01,
    "rope_theta": 300.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DEFAULTS = dropped("max_position_embeddings", "hidden_act", "rms_norm_eps", "rope_theta")
MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
LLAMA3 = scaling(
    rope_type="llama3", factor=8.0, low_freq_factor=1.5, high_freq_factor=6.0, original_max_position_embeddings=100
)
SLIDING = {"use_sliding_window": True, "sliding_window": 7}

FAMILIES = {
    "llama": Family(
        {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **DECODER},
        torch.bfloat16,
        {
            "defaults": DEFAULTS,
            "attention_bias": {"attention_bias": True},
            "mlp_bias": {"mlp_bias": True},
            "gelu": {"hidden_act": "gelu_pytorch_tanh"},
            "linear": scaling(type="linear", factor=2.5),
            "llama3_biases": {**LLAMA3, "attention_bias": True, "mlp_bias": True},
            "rope_parameters": {"rope_theta": DROP, "rope_parameters": {"rope_theta": 50.0, **LLAMA3["rope_scaling"]}},
            "yarn": yarn(),
            "yarn_betas": yarn(beta_fast=8, beta_slow=2, truncate=False),
            "yarn_attention_factor": yarn(attention_factor=0.8),
            "yarn_mscale": yarn(mscale=2.0, mscale_all_dim=0.5),
            "yarn_implied_factor": yarn(factor=None),
            "yarn_implied_context": scaling(rope_type="yarn", factor=4.0),
            "mistral": {**MISTRAL, "sliding_window": 7},
            "mistral_layer_types": {
                **MISTRAL,
                "head_dim": 24,
                "sliding_window": 7,
                "layer_types": ["full_attention", "sliding_attention"],
            },
        },
        "llama3_biases",
    ),
    "qwen2": Family(
        {
            "model_type": "qwen2",
            "architectures": ["Qwen2ForCausalLM"],
            **DECODER,
            "num_attention_heads": 6,
            "tie_word_embeddings": True,
            "sliding_window": 7,  # switched off, as in the published configs
            "max_window_layers": 1,
        },
        torch.float16,
        {
            "defaults": DEFAULTS,
            "sliding": SLIDING,
            "layer_types": {**SLIDING, "layer_types": ["sliding_attention", "full_attention"]},
            "yarn": yarn(),
        },
        "yarn",
    ),
    "qwen3": Family(
        {
            "model_type": "qwen3",
            "architectures": ["Qwen3ForCausalLM"],
            **DECODER,
            "vocab_size": TOKENIZER_SIZE + 11,  # padded, as in the published checkpoints
            "head_dim": 48,
            "tie_word_embeddings": True,
        },
        torch.bfloat16,
        {
            "defaults": DEFAULTS,
            "attention_bias": {"attention_bias": True},
            "sliding": {**SLIDING, "max_window_layers": 1},
            "linear": scaling(rope_type="linear", factor=2.0),
        },
        "linear",
        {"eos_token_id": [2, 0], "do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95},
    ),
    "qwen3_moe": Family(
        {
            "model_type": "qwen3_moe",
            "architectures": ["Qwen3MoeForCausalLM"],
            **DECODER,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "intermediate_size": 40,
            "moe_intermediate_size": 32,
            "num_experts": 5,
            "num_experts_per_tok": 3,
            "norm_topk_prob": True,
        },
        torch.bfloat16,
        {
            "defaults": {**DEFAULTS, "norm_topk_prob": DROP},
            "unnormalized": {"norm_topk_prob": False, "num_experts": DROP, "num_local_experts": 5},
            "mlp_only_layers": {"mlp_only_layers": [1]},
            "sparse_step": {"decoder_sparse_step": 2},
            "sliding": SLIDING,
        },
        "main",
    ),
    "gpt2": Family(
        {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "vocab_size": TOKENIZER_SIZE,
            "n_embd": 96,
            "n_inner": 160,
            "n_layer": 2,
            "n_head": 4,
            "n_ctx": 1024,
            "n_positions": 1024,
            "layer_norm_epsilon": 0.01,
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        torch.float16,
        {
            "defaults": {"n_positions": DROP, "layer_norm_epsilon": DROP},
            "unscaled": {"scale_attn_weights": False},
            "scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True},
        },
        "main",
        {"eos_token_id": 0},
    ),
}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def write_lines(path: Path, values: dict[str, Any]) -> None:
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    path.write_text(f"{{\n{lines}\n}}\n")


def write_tokenizer(folder: Path, chat: bool) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=CONTROL_TOKENS if chat else CONTROL_TOKENS[:1],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": CONTROL_TOKENS[2 if chat else 0]}
    write_json(folder / "tokenizer_config.json", settings | ({"chat_template": CHAT_TEMPLATE} if chat else {}))


def shapes_by_expert(tensors: Iterable[tuple[str, torch.Tensor]]) -> Shapes:
    """Published files have a tensor for each matrix of each expert, where transformers stacks them."""
    shapes = {}
    for name, tensor in tensors:
        scope, _, leaf = name.rpartition(".")
        if not scope.endswith(".experts"):
            shapes[name] = tuple(tensor.shape)
            continue
        experts, rows, cols = tensor.shape
        parts = ["gate_proj", "up_proj"] if leaf == "gate_up_proj" else [leaf]
        shapes |= {f"{scope}.{i}.{part}.weight": (rows // len(parts), cols) for i in range(experts) for part in parts}
    return shapes


def untrained(config: Config, kind: Any = AutoModelForCausalLM) -> Any:
    # transformers would write its defaults into the config's nested parts.
    return kind.from_config(AutoConfig.for_model(**json.loads(json.dumps(config))))


def random_tensor(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Large enough that every layer matters, and exact in fp16 and bf16 alike, so that tests can change the type."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) > 1:
        values = noise * 1.5 / shape[-1] ** 0.5
    else:
        values = noise * 0.3 + (1 if name.endswith(".weight") else 0)
    return ((values * 2**12).round() / 2**12).bfloat16()


def random_kernel(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """A convolution sums over all but its first axis."""
    return random_tensor(name, (shape[0], torch.Size(shape[1:]).numel())).view(shape)


def load(source: Path | str, kind: Any = AutoModelForCausalLM) -> Any:
    model, report = kind.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model


def write_expected(folder: Path, cases: dict[str, Any], tokens: list[int], rows: list[int], ids: list[int]) -> None:
    """For each case's model, the log-probabilities of `ids` after the tokens at `rows`."""
    with torch.no_grad():
        logits = {name: model(torch.tensor([tokens])).logits[0] for name, model in cases.items()}
    expected = {name: value.log_softmax(-1)[rows][:, ids].contiguous() for name, value in logits.items()}
    for name, value in expected.items():
        assert name == "main" or (value - expected["main"]).abs().max() > 0.02, f"{name} would pass as the main case"
    save_file(expected, folder / "expected.safetensors")
    parameters = {name: model.num_parameters() for name, model in cases.items()}
    (folder / "expected.json").write_text(
        json.dumps({"tokens": tokens, "rows": rows, "ids": ids, "parameters": parameters}) + "\n"
    )


def use_llama_cpp(tree: Path) -> None:
    sys.path[:0] = [str(tree), str(tree / "gguf-py")]


def parse_llama_cpp(description: str) -> None:
    """The command line of a generator whose one flag is a llama.cpp source tree."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    use_llama_cpp(parser.parse_args().llama_cpp)


def text_converter(architecture: str) -> Any:
    import conversion  # from the llama.cpp tree

    converter = conversion.get_model_class(architecture)
    # The converter knows a pre-tokenizer only by a hash of its output on a published vocabulary.
    converter.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
    return converter


def convert_to_gguf(source: Path, target: Path, config: Config) -> None:
    import gguf

    converter = text_converter(config["architectures"][0])
    job = converter(source, gguf.LlamaFileType.MOSTLY_F16, target, model_name="tiny")
    if "n_inner" in config:  # which the converter takes to be four times the width
        add_length = job.gguf_writer.add_feed_forward_length
        job.gguf_writer.add_feed_forward_length = lambda length: add_length(config["n_inner"])
    job.write()


def write_family(name: str, family: Family) -> None:
    folder = FIXTURES / name
    reference = FIXTURES / "reference" / name
    for path in (folder, reference):
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
    configs = {case: changed(family.config, changes) for case, changes in {"main": {}, **family.cases}.items()}
    shapes = {case: family.shapes(config) for case, config in configs.items()}
    tensors = {
        key: family.tensor(key, shape).to(family.dtype) for used in shapes.values() for key, shape in used.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", family.config)
    write_json(folder / "generation_config.json", family.generation)
    family.write_tokenizer(folder)

    cases = {}
    converted = [family.gguf_case] if isinstance(family.gguf_case, str) else family.gguf_case
    for case, config in configs.items():
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(folder, Path(scratch) / name))
            write_json(copy / "config.json", config)
            save_file({key: tensors[key] for key in shapes[case]}, copy / "model.safetensors", {"format": "pt"})
            cases[case] = family.load(copy)
            if case in converted:
                family.convert(copy, reference / f"{case}.gguf", config)
    write_lines(reference / "configs.json", configs)
    tokens = torch.randint(TOKENIZER_SIZE, (family.prompt_length,), generator=torch.Generator().manual_seed(1)).tolist()
    ids = list(range(family.config.get("text_config", family.config)["vocab_size"]))
    write_expected(reference, cases, tokens, [0, 9, 30, family.prompt_length - 1], ids)


def write_families(families: dict[str, Family]) -> None:
    for name, family in families.items():
        write_family(name, family)


def write_real(name: str, hub_name: str) -> None:
    folder = FIXTURES / "reference" / f"real_{name}"
    folder.mkdir(parents=True, exist_ok=True)
    model = load(hub_name)
    tokens = AutoTokenizer.from_pretrained(hub_name)(TEXT).input_ids
    ids = sorted({*tokens, *range(0, model.config.vocab_size, 499)})
    write_expected(folder, {"main": model}, tokens, list(range(len(tokens))), ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tiny").add_argument("--llama-cpp", type=Path, required=True)
    commands.add_parser("real")
    arguments = parser.parse_args()
    if arguments.command == "tiny":
        use_llama_cpp(arguments.llama_cpp)
        write_families(FAMILIES)
    else:
        for name, hub_name in REAL_MODELS.items():
            write_real(name, hub_name)


if __name__ == "__main__":
    main()
