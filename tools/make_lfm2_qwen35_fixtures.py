#!/usr/bin/env python3
"""Writes the tiny LFM2 and Qwen3.5 checkpoints in tests/fixtures/models, in the form of make_model_fixtures.py.

tools/make_lfm2_qwen35_fixtures.py --llama-cpp PATH   # needs torch, transformers and a llama.cpp source tree
"""

from typing import Any

import torch
from make_model_fixtures import (
    DROP,
    TOKENIZER_SIZE,
    Config,
    Family,
    Shapes,
    changed,
    dropped,
    parse_llama_cpp,
    random_tensor,
    untrained,
    write_families,
)

PROMPT_LENGTH = 203  # transformers runs the delta rule in chunks of 64
SHARED = {
    "vocab_size": TOKENIZER_SIZE,
    "hidden_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_hidden_layers": 2, "num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
LFM2 = {**SHARED, "norm_eps": 0.01, "rope_theta": 300.0, "conv_L_cache": 3, "conv_bias": False}
LFM2_DEFAULTS = dropped("norm_eps", "rope_theta", "conv_L_cache", "conv_bias")
ROPE = {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
QWEN35 = {
    **SHARED,
    "head_dim": 32,
    "rms_norm_eps": 0.01,
    "rope_parameters": {**ROPE, "mrope_interleaved": True},
    "attn_output_gate": True,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "mtp_num_hidden_layers": 1,
}
QWEN35_DEFAULTS = dropped("rms_norm_eps", "rope_parameters", "linear_conv_kernel_dim")
QWEN35_DENSE: Config = {
    "model_type": "qwen3_5_text",
    **QWEN35,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "intermediate_size": 64,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "tie_word_embeddings": True,
}
# A sample of what a published Qwen3.5 holds besides its language model.
QWEN35_UNUSED: Shapes = {
    "model.visual.merger.norm.weight": (96,),
    "mtp.norm.weight": (96,),
    "mtp.layers.0.input_layernorm.weight": (96,),
}


class Lfm2(Family):
    counted_buffer = "expert_bias"

    def shapes(self, config: Config) -> Shapes:
        shapes = {}
        for name, shape in super().shapes(config).items():
            if name.endswith("feed_forward.gate.weight") and config.get("use_expert_bias", True):
                shapes[name.replace("gate.weight", "expert_bias")] = shape[:1]
            shapes[name.replace("gate_proj", "w1").replace("up_proj", "w3").replace("down_proj", "w2")] = shape
        return shapes


class Qwen35(Family):
    def shapes(self, config: Config) -> Shapes:
        """As published, with the experts stacked and the language model of a multimodal one nested."""
        text = config.get("text_config", config)
        model = untrained(text)
        prefix = "model." if text is config else "model.language_model."
        return QWEN35_UNUSED | {name.replace("model.", prefix): tuple(p.shape) for name, p in model.named_parameters()}

    def tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        values = random_tensor(name, shape)
        if name.endswith("A_log"):  # from heads that forget at once to heads that remember the whole prompt
            return (values + torch.linspace(1, -5, shape[0]).round()).bfloat16()
        is_offset = name.endswith("norm.weight") and not name.endswith("linear_attn.norm.weight")
        return values - 1 if is_offset else values


def dense_text(**changes: Any) -> Config:
    return {"text_config": changed(QWEN35_DENSE, changes)}


FAMILIES: dict[str, Family] = {
    "lfm2": Lfm2(
        {
            "model_type": "lfm2",
            "architectures": ["Lfm2ForCausalLM"],
            **LFM2,
            "num_hidden_layers": 3,
            "full_attn_idxs": [1],
            "intermediate_size": 500,  # which block_ff_dim overrides
            "block_ff_dim": 130,
            "block_ffn_dim_multiplier": 0.7,
            "block_multiple_of": 32,
            "block_auto_adjust_ff_dim": True,
        },
        torch.bfloat16,
        {
            "defaults": {**LFM2_DEFAULTS, "block_auto_adjust_ff_dim": DROP},
            "conv_bias": {"conv_bias": True, "block_ff_dim": 97, "block_ffn_dim_multiplier": 1, "block_multiple_of": 8},
            "newer_keys": {
                **dropped("full_attn_idxs", "block_ff_dim", "rope_theta"),
                "layer_types": ["conv", "full_attention", "conv"],
                "intermediate_size": 64,
                "block_auto_adjust_ff_dim": False,
                "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
    "lfm2_moe": Lfm2(
        {
            "model_type": "lfm2_moe",
            "architectures": ["Lfm2MoeForCausalLM"],
            **LFM2,
            **EXPERTS,
            "layer_types": ["full_attention", "conv"],
            "num_dense_layers": 1,
            "intermediate_size": 64,
        },
        torch.bfloat16,
        {
            "defaults": LFM2_DEFAULTS,
            "unbiased": {"use_expert_bias": False},
            "unnormalized": {"norm_topk_prob": False},
            "scaled": {"routed_scaling_factor": 2.5},
        },
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
    "qwen3_5": Qwen35(
        {
            "model_type": "qwen3_5",
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "tie_word_embeddings": True,
            **dense_text(),
        },
        torch.bfloat16,
        {
            "defaults": dense_text(**QWEN35_DEFAULTS, layer_types=DROP, full_attention_interval=2),
            "attention_bias": dense_text(attention_bias=True),
            "gelu": dense_text(hidden_act="gelu_pytorch_tanh"),
            "wide_keys": dense_text(linear_num_key_heads=1, linear_key_head_dim=32),
            "outer_rope_keys": dense_text(rope_parameters=DROP, rope_theta=50.0, partial_rotary_factor=0.75),
            "yarn": dense_text(
                rope_parameters={**ROPE, "rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
            ),
        },
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
    "qwen3_5_moe": Qwen35(
        {
            "model_type": "qwen3_5_moe_text",
            "architectures": ["Qwen3_5MoeForCausalLM"],
            **QWEN35,
            **EXPERTS,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "num_experts": 3,
            "num_experts_per_tok": 2,
            "shared_expert_intermediate_size": 64,
            "full_attention_interval": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 24,
            "linear_value_head_dim": 24,
        },
        torch.bfloat16,
        {"defaults": QWEN35_DEFAULTS},
        "main",
        prompt_length=PROMPT_LENGTH,
    ),
}


if __name__ == "__main__":
    parse_llama_cpp(__doc__)
    write_families(FAMILIES)
