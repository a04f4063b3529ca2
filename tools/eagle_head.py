"""An EAGLE-3 head in PyTorch, with the tensor names and the config of the speculators format."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-5
ROPE_THETA = 10_000.0
HEAD_DIM = 64
QUERIES_PER_KEY = 3


def projection(inputs: int, outputs: int, silent: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    if silent:
        nn.init.zeros_(layer.weight)
    return layer


def rotate(x: Tensor, first_position: int) -> Tensor:
    """`x` is [sequence, head, token, channel]."""
    frequencies = ROPE_THETA ** -(torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    angles = (first_position + torch.arange(x.shape[2]))[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    low, high = x.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key_heads = max(1, width // (HEAD_DIM * QUERIES_PER_KEY))
        self.heads = QUERIES_PER_KEY * self.key_heads
        self.q_proj = projection(2 * width, self.heads * HEAD_DIM)
        self.k_proj = projection(2 * width, self.key_heads * HEAD_DIM)
        self.v_proj = projection(2 * width, self.key_heads * HEAD_DIM)
        self.o_proj = projection(self.heads * HEAD_DIM, width, silent=True)

    def forward(self, x: Tensor, keys: list[Tensor], values: list[Tensor]) -> Tensor:
        """Row i is one step of the draft that starts at position i. `keys` and `values` hold the steps before."""
        step, length = len(keys), x.shape[1]
        q, k, v = (p(x).unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2) for p in (self.q_proj, self.k_proj, self.v_proj))
        keys.append(rotate(k, step))
        values.append(v)
        # A draft sees the text up to its start, and its own steps.
        own = torch.eye(length, dtype=torch.bool)
        mask = torch.cat([torch.ones_like(own).tril(), *[own] * step], dim=1)
        y = functional.scaled_dot_product_attention(
            rotate(q, step), torch.cat(keys, dim=2), torch.cat(values, dim=2), mask, enable_gqa=True
        )
        return self.o_proj(y.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_proj = projection(width, 2 * width)
        self.up_proj = projection(width, 2 * width)
        self.down_proj = projection(2 * width, width, silent=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(width, EPSILON)
        self.hidden_norm = nn.RMSNorm(width, EPSILON)
        self.self_attn = Attention(width)
        self.post_attention_layernorm = nn.RMSNorm(width, EPSILON)
        self.mlp = Mlp(width)

    def forward(self, embeddings: Tensor, hidden: Tensor, keys: list[Tensor], values: list[Tensor]) -> Tensor:
        x = self.hidden_norm(hidden.float())
        x = x + self.self_attn(torch.cat([self.input_layernorm(embeddings.float()), x], dim=-1), keys, values)
        return x + self.mlp(self.post_attention_layernorm(x))


class Head(nn.Module):
    """Shares the target's embeddings, and the rows of its output projection for `vocabulary`. Neither is trained."""

    def __init__(self, target: Any, taps: list[int], vocabulary: Tensor) -> None:
        super().__init__()
        self.taps = taps
        self.vocabulary = vocabulary
        self.embeddings: Tensor = target.get_input_embeddings().weight.detach()
        self.output: Tensor = target.get_output_embeddings().weight.detach()[vocabulary]
        width = self.embeddings.shape[1]
        # The residual stream grows a hundredfold with depth, so each tap has a norm of its own.
        self.fc_norm = nn.ModuleList(nn.RMSNorm(width, EPSILON) for _ in taps)
        self.fc = projection(len(taps) * width, width)
        self.layer = Layer(width)
        self.norm = nn.RMSNorm(width, EPSILON)

    def forward(self, tokens: Tensor, taps: Tensor, steps: int) -> list[Tensor]:
        """Row i of step s has read the target's state at i and the tokens up to i + s + 1."""
        hidden = self.fc(torch.cat([norm(taps[:, :, n].float()) for n, norm in enumerate(self.fc_norm)], dim=-1))
        keys: list[Tensor] = []
        values: list[Tensor] = []
        outputs = []
        for step in range(steps):
            hidden = self.norm(self.layer(self.embeddings[tokens.roll(-step - 1, dims=1)], hidden, keys, values))
            outputs.append(hidden)
        return outputs

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden.to(self.output.dtype), self.output).float()

    def config(self, target_name: str, target: Any) -> dict[str, Any]:
        size, width = self.embeddings.shape
        return {
            "architectures": ["Eagle3DraftModel"],
            "speculators_model_type": "eagle3",
            "speculators_config": {
                "algorithm": "eagle3",
                "default_proposal_method": "greedy",
                "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": 3}],
                "verifier": {"name_or_path": target_name, "architectures": target.config.architectures},
            },
            "draft_vocab_size": len(self.vocabulary),
            "eagle_aux_hidden_state_layer_ids": self.taps,
            "fc_norm": True,
            "norm_before_residual": True,
            "norm_output": True,
            "transformer_layer_config": {
                "model_type": "llama",
                "vocab_size": size,
                "hidden_size": width,
                "intermediate_size": self.layer.mlp.up_proj.out_features,
                "num_hidden_layers": 1,
                "num_attention_heads": self.layer.self_attn.heads,
                "num_key_value_heads": self.layer.self_attn.key_heads,
                "head_dim": HEAD_DIM,
                "rms_norm_eps": EPSILON,
                "rope_theta": ROPE_THETA,
                "max_position_embeddings": target.config.get_text_config().max_position_embeddings,
            },
        }

    def save(self, folder: Path, target_name: str, target: Any) -> None:
        tensors = {name.replace("layer.", "layers.0."): value.bfloat16() for name, value in self.state_dict().items()}
        # Reprise could do without this copy, but speculators would read zeros.
        tensors["embed_tokens.weight"] = self.embeddings.bfloat16()
        tensors["lm_head.weight"] = self.output.bfloat16()
        tensors["d2t"] = self.vocabulary - torch.arange(len(self.vocabulary))
        tensors["t2d"] = torch.isin(torch.arange(len(self.embeddings)), self.vocabulary)
        (folder / "config.json").write_text(json.dumps(self.config(target_name, target), indent=2) + "\n")
        # A running model may have the old file mapped.
        save_file(tensors, folder / "model.part", {"format": "pt"})
        (folder / "model.part").replace(folder / "model.safetensors")
