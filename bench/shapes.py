"""The sizes of some published models, and the tensors that their GGUF files hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

Tensors = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Mixer:
    """What a hybrid has in place of attention. Without heads it is a convolution alone."""

    attention_layers: tuple[int, ...] = ()  # where it is absent
    taps: int = 0
    heads: int = 0
    head_dim: int = 0
    key_heads: int = 0
    key_dim: int = 0


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    context: int
    window: int = 0
    experts: int = 0
    chosen_experts: int = 0
    mixer: Mixer = Mixer()

    def attends(self, layer: int) -> bool:
        return not self.mixer.taps or layer in self.mixer.attention_layers

    def miniature(self) -> "Shape":
        """The same kinds of state with next to no arithmetic, so that the runtime's own work shows."""
        return replace(self, layers=6, width=64, hidden=64, heads=2, kv_heads=1, head_dim=32, vocabulary=1024)


LFM2 = Mixer((2, 5, 8, 10, 12, 14), taps=3)
MAMBA2 = Mixer((10, 13, 17, 27), taps=4, heads=48, head_dim=32, key_heads=1, key_dim=128)
DELTA_RULE = Mixer((3, 7, 11, 15, 19, 23), taps=4, heads=16, head_dim=128, key_heads=16, key_dim=128)
SHAPES = {
    "smollm2-135m": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960),
    "gemma3-270m": Shape("gemma3", 18, 640, 2048, 4, 1, 256, 262144, 32768, window=512),
    # The sizes of Granite's 1B with 400M active, in the layers of Qwen3-MoE, whose smallest model has 30B.
    "moe-1b-a400m": Shape("qwen3moe", 24, 1024, 512, 16, 8, 64, 49152, 32768, experts=32, chosen_experts=8),
    "lfm2-350m": Shape("lfm2", 16, 1024, 4608, 16, 8, 64, 65536, 128000, mixer=LFM2),
    "granite4-h-350m": Shape("granitehybrid", 32, 768, 2048, 12, 4, 64, 100352, 32768, mixer=MAMBA2),
    "qwen3.5-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 248320, 262144, mixer=DELTA_RULE),
}


def attention_shapes(shape: Shape) -> Tensors:
    queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    gates = queries if shape.architecture == "qwen35" else 0
    tensors: Tensors = {
        "attn_q": (queries + gates, shape.width),
        "attn_k": (keys, shape.width),
        "attn_v": (keys, shape.width),
        "attn_output": (shape.width, queries),
    }
    if shape.architecture in ("llama", "granitehybrid"):
        return tensors
    return tensors | {"attn_q_norm": (shape.head_dim,), "attn_k_norm": (shape.head_dim,)}


def mixer_shapes(shape: Shape) -> Tensors:
    mixer, width = shape.mixer, shape.width
    if shape.architecture == "lfm2":
        return {
            "shortconv.in_proj": (3 * width, width),
            "shortconv.conv": (width, mixer.taps),
            "shortconv.out_proj": (width, width),
        }
    inner = mixer.heads * mixer.head_dim
    convolved = inner + 2 * mixer.key_heads * mixer.key_dim
    shared: Tensors = {"ssm_conv1d": (convolved, mixer.taps), "ssm_dt.bias": (mixer.heads,), "ssm_out": (width, inner)}
    if shape.architecture == "qwen35":
        return shared | {
            "attn_qkv": (convolved, width),
            "attn_gate": (inner, width),
            "ssm_alpha": (mixer.heads, width),
            "ssm_beta": (mixer.heads, width),
            "ssm_a": (mixer.heads,),
            "ssm_norm": (mixer.head_dim,),
        }
    return shared | {
        "ssm_in": (inner + convolved + mixer.heads, width),
        "ssm_conv1d.bias": (convolved,),
        "ssm_a": (mixer.heads, 1),
        "ssm_d": (mixer.heads, 1),
        "ssm_norm": (mixer.key_heads, inner // mixer.key_heads),
    }


def feed_forward_shapes(shape: Shape) -> Tensors:
    up, down = (shape.hidden, shape.width), (shape.width, shape.hidden)
    tensors: Tensors = {"ffn_gate": up, "ffn_up": up, "ffn_down": down}
    if not shape.experts:
        return tensors
    stacked = {f"{name}_exps": (shape.experts, *size) for name, size in tensors.items()}
    return {"ffn_gate_inp": (shape.experts, shape.width), **stacked}


def layer_shapes(shape: Shape, index: int) -> Tensors:
    norms = ["attn_norm", "post_attention_norm" if shape.architecture == "qwen35" else "ffn_norm"]
    if shape.architecture == "gemma3":
        norms += ["post_attention_norm", "post_ffw_norm"]
    mixing = attention_shapes(shape) if shape.attends(index) else mixer_shapes(shape)
    return {**dict.fromkeys(norms, (shape.width,)), **mixing, **feed_forward_shapes(shape)}


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd", (shape.vocabulary, shape.width)
    yield "token_embd_norm" if shape.architecture == "lfm2" else "output_norm", (shape.width,)
    for index in range(shape.layers):
        yield from ((f"blk.{index}.{name}", size) for name, size in layer_shapes(shape, index).items())
