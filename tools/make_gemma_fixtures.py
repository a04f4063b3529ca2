#!/usr/bin/env python3
"""Writes the tiny Gemma 3 and Gemma 4 checkpoints of tests/fixtures/models, as make_model_fixtures.py describes."""

import json
from pathlib import Path

import torch
from make_model_fixtures import (
    CHAT_TEMPLATE,
    CONTROL_TOKENS,
    DROP,
    TEXT,
    TOKENIZER_SIZE,
    Config,
    Family,
    Shapes,
    dropped,
    parse_llama_cpp,
    untrained,
    write_families,
)
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import GemmaTokenizer

SLIDING, FULL = "sliding_attention", "full_attention"
PIECES = 70
SPECIAL = [*CONTROL_TOKENS, "<unk>", "<bos>"]
PROMPT_LENGTH = 70


class Gemma3(Family):
    def tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        # A norm stores its gain less 1, so it is drawn like a bias.
        return super().tensor(name.replace("norm.weight", "norm"), shape)


class Gemma4(Family):
    counted_buffer = "layer_scalar"

    def shapes(self, config: Config) -> Shapes:
        """As published: the experts stacked, and the layer scalars, which are no parameters to transformers."""
        model = untrained(config)
        return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items() if name != "lm_head.weight"}

    def tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        # Scales are drawn like gains.
        return super().tensor(f"{name}.weight" if name.endswith(("scale", "scalar")) else name, shape)

    def write_tokenizer(self, folder: Path) -> None:
        trained = Tokenizer(models.BPE())
        trained.pre_tokenizer = pre_tokenizers.Metaspace()
        trained.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=PIECES, show_progress=False))
        model = json.loads(trained.to_str())["model"]
        tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
        GemmaTokenizer(
            {token: index for index, token in enumerate(tokens)},
            [tuple(merge) for merge in model["merges"]],
            pad_token=CONTROL_TOKENS[0],
            eos_token=CONTROL_TOKENS[2],
            mask_token=None,
            extra_special_tokens=[CONTROL_TOKENS[1]],
            add_bos_token=True,
            chat_template="{{ bos_token }}" + CHAT_TEMPLATE,
        ).save_pretrained(folder, save_jinja_files=False)


def ropes(sliding: Config, full: Config) -> Config:
    return {"rope_parameters": {SLIDING: sliding, FULL: full}}


COMMON = {
    "hidden_size": 96,
    "intermediate_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "max_position_embeddings": 2048,
    "sliding_window": 11,
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 0.01,
    "eos_token_id": 2,
}
DEFAULTS = dropped("max_position_embeddings", "hidden_activation", "rms_norm_eps")
OLDER_ROPE_KEYS = dropped("rope_theta", "rope_local_base_freq", "rope_scaling")
GEMMA4 = {
    "model_type": "gemma4_text",
    "architectures": ["Gemma4ForCausalLM"],
    **COMMON,
    "vocab_size": len(SPECIAL) + 256 + PIECES,
    "bos_token_id": SPECIAL.index("<bos>"),
    "global_head_dim": 24,
    "final_logit_softcapping": 5.0,
    **ropes(
        {"rope_type": "default", "rope_theta": 50.0},
        {"rope_type": "proportional", "rope_theta": 300.0, "partial_rotary_factor": 0.4},
    ),
}

FAMILIES: dict[str, Family] = {
    "gemma3": Gemma3(
        {
            "model_type": "gemma3_text",
            "architectures": ["Gemma3ForCausalLM"],
            **COMMON,
            "vocab_size": TOKENIZER_SIZE,
            "bos_token_id": 1,
            "num_hidden_layers": 6,  # a GGUF implies five sliding layers to a full one
            "query_pre_attn_scalar": 12,
            "rope_theta": 300.0,
            "rope_local_base_freq": 50.0,
            "rope_scaling": {"rope_type": "linear", "factor": 2.5},
        },
        torch.bfloat16,
        {
            "defaults": {**DEFAULTS, **OLDER_ROPE_KEYS, "query_pre_attn_scalar": DROP, "sliding_window": DROP},
            "pattern": {"sliding_window_pattern": 2},
            "layer_types": {"layer_types": [FULL, SLIDING, SLIDING, FULL, FULL, SLIDING]},
            "rope_parameters": {
                **OLDER_ROPE_KEYS,
                **ropes({"rope_type": "linear", "factor": 2.0}, {"rope_type": "default", "rope_theta": 80.0}),
            },
            "softcap": {"final_logit_softcapping": 5.0},
            "attention_bias": {"attention_bias": True},
        },
        "softcap",
        prompt_length=PROMPT_LENGTH,
    ),
    # Like E2B.
    "gemma4": Gemma4(
        {
            **GEMMA4,
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 12,
            "vocab_size_per_layer_input": GEMMA4["vocab_size"],
        },
        torch.bfloat16,
        {
            "defaults": {**DEFAULTS, "rope_parameters": DROP, "final_logit_softcapping": DROP, "sliding_window": DROP},
            "attention_bias": {"attention_bias": True},
            "rope_factors": ropes(
                {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0},
                {"rope_type": "proportional", "rope_theta": 300.0, "partial_rotary_factor": 0.5, "factor": 3.0},
            ),
            "no_layer_inputs": {"hidden_size_per_layer_input": 0},
        },
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
    # Like 26B-A4B.
    "gemma4_moe": Gemma4(
        {
            **GEMMA4,
            "num_hidden_layers": 3,
            "layer_types": [SLIDING, SLIDING, FULL],
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 5,
            "top_k_experts": 3,
            "moe_intermediate_size": 20,
        },
        torch.bfloat16,
        {
            "defaults": {**DEFAULTS, "layer_types": DROP, "enable_moe_block": DROP},
            "per_layer_config": {
                "global_head_dim": DROP,
                "num_global_key_value_heads": DROP,
                "per_layer_config": {"2": {"head_dim": 24, "num_key_value_heads": 1}},
                "top_k_experts": 2,
            },
        },
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
}

if __name__ == "__main__":
    parse_llama_cpp(__doc__)
    write_families(FAMILIES)
