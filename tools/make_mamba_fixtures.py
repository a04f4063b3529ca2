#!/usr/bin/env python3
"""Writes the tiny checkpoints of Mamba-2, Granite 4 and Nemotron-H, as make_model_fixtures.py does for the others.

tools/make_mamba_fixtures.py --llama-cpp PATH   # needs torch, transformers and a llama.cpp source tree
"""

import math
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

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
    write_families,
    yarn,
)

COMMON = {
    "vocab_size": TOKENIZER_SIZE + 4,  # llama.cpp's converter wants a multiple of 16
    "bos_token_id": 1,
    "eos_token_id": 2,
}
CHUNK = 8  # of the reference's scan, which a prompt crosses many times
SELECTION_BIAS = "e_score_correction_bias"
GRANITE_MULTIPLIERS = {
    "embedding_multiplier": 6,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
GRANITE_ROPE = {"position_embedding_type": "rope", "rope_theta": 300.0}
NEMOTRON_EXPERTS = {
    "hybrid_override_pattern": "ME*",
    "num_hidden_layers": 3,
    "n_routed_experts": 5,
    "n_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 96,
    "routed_scaling_factor": 2.5,
    "norm_topk_prob": True,
    "n_group": 1,
    "topk_group": 1,
}


@dataclass
class MambaFamily(Family):
    prompt_length: int = 150
    counted_buffer = SELECTION_BIAS

    def shapes(self, config: Config) -> Shapes:
        """Under the published names, which transformers changes as it loads."""
        shapes = super().shapes(changed(config, dropped("time_step_limit")))
        if config["model_type"] == "nemotron_h":
            routers = [name.removesuffix("weight") for name in shapes if name.endswith("mixer.gate.weight")]
            shapes |= {router + SELECTION_BIAS: (config["n_routed_experts"],) for router in routers}
            return {name.replace("model.", "backbone."): shape for name, shape in shapes.items()}
        for scope in [name.removesuffix("router.weight") for name in shapes if name.endswith("router.weight")]:
            experts, width = shapes[scope + "router.weight"]
            shapes = {name: shape for name, shape in shapes.items() if not name.startswith(scope)} | {
                scope + "router.layer.weight": (experts, width),
                scope + "input_linear.weight": (experts, 2 * config["intermediate_size"], width),
                scope + "output_linear.weight": (experts, width, config["intermediate_size"]),
            }
        return shapes

    def tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        values = super().tensor(name, shape)
        if name.endswith(".A_log"):  # from heads that remember the whole prompt to heads that forget at once
            return values + torch.linspace(-5, 1, shape[0]).round().bfloat16()
        return values + 1 if name.endswith(".D") else values

    def convert(self, source: Path, target: Path, config: Config) -> None:
        # transformers would add its defaults for experts, by which the converter takes any Nemotron-H to have some.
        with patch("conversion.base.ModelBase.load_hparams", return_value=dict(config)):
            super().convert(source, target, config)


FAMILIES: dict[str, Family] = {
    "mamba2": MambaFamily(
        {
            "model_type": "mamba2",
            "architectures": ["Mamba2ForCausalLM"],
            **COMMON,
            "hidden_size": 96,
            "num_hidden_layers": 2,
            "expand": 2,
            "num_heads": 6,
            "head_dim": 32,
            "n_groups": 2,
            "state_size": 24,
            "conv_kernel": 4,
            "chunk_size": CHUNK,
            "layer_norm_epsilon": 0.01,
            "norm_before_gate": True,  # as in Codestral Mamba, which is nonetheless normalised after the gate
            "time_step_limit": [0.0, math.inf],
            "tie_word_embeddings": True,
        },
        torch.bfloat16,
        {
            "defaults": dropped("expand", "conv_kernel", "layer_norm_epsilon", "time_step_limit"),
            "projection_bias": {"use_bias": True},
            "no_conv_bias": {"use_conv_bias": False},
            "step_limit": {"time_step_limit": [0.2, 0.9]},
            "tagged_infinity": {"time_step_limit": [0.3, {"__float__": "Infinity"}]},
        },
        "main",
    ),
    "granitemoehybrid": MambaFamily(
        {
            "model_type": "granitemoehybrid",
            "architectures": ["GraniteMoeHybridForCausalLM"],
            **COMMON,
            "hidden_size": 64,
            "num_hidden_layers": 3,
            "layer_types": ["mamba", "attention", "mamba"],
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 8192,
            "position_embedding_type": "nope",
            "intermediate_size": 96,
            "shared_intermediate_size": 96,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "mamba_expand": 2,
            "mamba_n_heads": 4,
            "mamba_d_head": 32,
            "mamba_n_groups": 2,
            "mamba_d_state": 20,
            "mamba_d_conv": 4,
            "mamba_chunk_size": CHUNK,
            "rms_norm_eps": 0.01,
            **GRANITE_MULTIPLIERS,
            "tie_word_embeddings": True,
        },
        torch.bfloat16,
        {
            "defaults": {
                **dropped(*GRANITE_MULTIPLIERS, "position_embedding_type", "rms_norm_eps", "mamba_d_conv"),
                "mamba_d_head": "auto",
            },
            "experts": {
                "num_hidden_layers": 2,
                "layer_types": ["mamba", "attention"],
                "intermediate_size": 32,
                "num_local_experts": 5,
                "num_experts_per_tok": 3,
            },
            "rope": {**GRANITE_ROPE, "layer_types": ["linear_attention", "full_attention", "linear_attention"]},
            "yarn": {**GRANITE_ROPE, **yarn()},
            "attention_only": {**GRANITE_ROPE, "num_hidden_layers": 2, "layer_types": ["attention", "attention"]},
            "mamba_only": {"num_hidden_layers": 1, "layer_types": DROP, "use_cache": False},
            "attention_bias": {"attention_bias": True},
            "mamba_biases": {"mamba_proj_bias": True, "mamba_conv_bias": False},
            "step_limit": {"time_step_limit": [0.2, 0.9]},
        },
        ("attention_bias", "experts", "attention_only"),
    ),
    "nemotron_h": MambaFamily(
        {
            "model_type": "nemotron_h",
            "architectures": ["NemotronHForCausalLM"],
            **COMMON,
            "hidden_size": 64,
            "num_hidden_layers": 5,
            "hybrid_override_pattern": "M-*M-",
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 24,
            "max_position_embeddings": 8192,
            "intermediate_size": 96,
            "mlp_hidden_act": "relu2",
            "expand": 2,  # which the mixer does not heed
            "mamba_num_heads": 12,
            "mamba_head_dim": 16,
            "n_groups": 3,
            "ssm_state_size": 12,
            "conv_kernel": 3,
            "chunk_size": CHUNK,
            "layer_norm_epsilon": 0.01,
            "time_step_min": 0.3,  # only for initialisation
            "time_step_limit": [0.0, math.inf],
        },
        torch.bfloat16,
        {
            "defaults": dropped("mlp_hidden_act", "layer_norm_epsilon", "time_step_limit", "num_hidden_layers"),
            "biases": {"use_bias": True, "mlp_bias": True},
            "mamba_keys": {
                **dropped("n_groups", "conv_kernel"),
                "mamba_n_groups": 3,
                "mamba_d_conv": 3,
                "mamba_conv_bias": False,
                "mamba_dt_limit": [0.2, 0.9],
            },
            "experts": NEMOTRON_EXPERTS,
            "experts_unnormalized": {**NEMOTRON_EXPERTS, "norm_topk_prob": False, "mlp_bias": True},
            "experts_latent": {**NEMOTRON_EXPERTS, "hybrid_override_pattern": "M*E", "moe_latent_size": 32},
            "block_types": {
                **NEMOTRON_EXPERTS,
                **dropped("hybrid_override_pattern", "num_hidden_layers"),
                "layers_block_type": ["mamba", "moe", "attention", "linear_attention", "mlp"],
            },
        },
        ("main", "experts_latent"),
    ),
}


if __name__ == "__main__":
    parse_llama_cpp(__doc__)
    write_families(FAMILIES)
