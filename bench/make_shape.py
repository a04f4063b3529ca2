"""Writes a 16-bit GGUF with a published model's shape and seeded random weights, for timing."""

import argparse
import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np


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
    attention_layers: tuple[int, ...] = ()  # of a hybrid; its other layers are convolutions

    def attends(self, layer: int) -> bool:
        return not self.attention_layers or layer in self.attention_layers

    def miniature(self) -> "Shape":
        """The same kinds of state with next to no arithmetic, so that the runtime's own work shows."""
        return replace(self, layers=6, width=64, hidden=64, heads=2, kv_heads=1, head_dim=32, vocabulary=1024)


SHAPES = {
    "smollm2-135m": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960),
    "gemma3-270m": Shape("gemma3", 18, 640, 2048, 4, 1, 256, 262144, 32768, window=512),
    "lfm2-350m": Shape("lfm2", 16, 1024, 4608, 16, 8, 64, 65536, 128000, attention_layers=(2, 5, 8, 10, 12, 14)),
}
CONVOLUTION_TAPS = 3
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def layer_shapes(shape: Shape, index: int) -> dict[str, tuple[int, ...]]:
    queries, keys = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (shape.width,)}
    if shape.attends(index):
        layer |= {
            "attn_q": (queries, shape.width),
            "attn_k": (keys, shape.width),
            "attn_v": (keys, shape.width),
            "attn_output": (shape.width, queries),
        }
    else:
        layer |= {
            "shortconv.in_proj": (3 * shape.width, shape.width),
            "shortconv.conv": (shape.width, CONVOLUTION_TAPS),
            "shortconv.out_proj": (shape.width, shape.width),
        }
    layer |= {
        "ffn_norm": (shape.width,),
        "ffn_gate": (shape.hidden, shape.width),
        "ffn_up": (shape.hidden, shape.width),
        "ffn_down": (shape.width, shape.hidden),
    }
    if shape.architecture != "llama" and shape.attends(index):
        layer |= {"attn_q_norm": (shape.head_dim,), "attn_k_norm": (shape.head_dim,)}
    if shape.architecture == "gemma3":
        layer |= {"post_attention_norm": (shape.width,), "post_ffw_norm": (shape.width,)}
    return layer


def tensor_shapes(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "token_embd", (shape.vocabulary, shape.width)
    yield "token_embd_norm" if shape.architecture == "lfm2" else "output_norm", (shape.width,)
    for index in range(shape.layers):
        yield from ((f"blk.{index}.{name}", size) for name, size in layer_shapes(shape, index).items())


def add_vocabulary(writer: gguf.GGUFWriter, size: int, chat: bool) -> None:
    """A byte-level vocabulary with a merge for every longer token, so that it takes as long to load as a real one."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    spellings = (
        letters for length in (2, 3, 4) for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"] if chat else ["<|endoftext|>"]
    words = ["".join(letters) for letters in itertools.islice(spellings, size - len(alphabet) - len(controls))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*alphabet, *words, *controls])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - len(controls)) + [gguf.TokenType.CONTROL] * len(controls))
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in words])
    writer.add_eos_token_id(size - 1)
    if chat:
        writer.add_chat_template(CHATML)


def write_shape(shape: Shape, path: Path, chat: bool) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    if shape.attention_layers:
        writer.add_head_count_kv([shape.kv_heads * shape.attends(index) for index in range(shape.layers)])
        writer.add_shortconv_l_cache(CONVOLUTION_TAPS)
    else:
        writer.add_head_count_kv(shape.kv_heads)
    if shape.window:
        writer.add_sliding_window(shape.window)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    add_vocabulary(writer, shape.vocabulary, chat)
    random = np.random.default_rng(0)
    for name, size in tensor_shapes(shape):
        noise = 0.02 * random.standard_normal(size, dtype=np.float32)
        if len(size) == 1:
            noise += 1
        # llama.cpp takes norms and convolution taps in 32 bits only.
        wide = len(size) == 1 or name.endswith(".conv")
        writer.add_tensor(f"{name}.weight", noise if wide else noise.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--chat", action="store_true", help="add the ChatML template and its tokens")
    parser.add_argument("--miniature", action="store_true", help="keep the kinds of layer, and shrink every size")
    arguments = parser.parse_args()
    chosen = SHAPES[arguments.shape]
    write_shape(chosen.miniature() if arguments.miniature else chosen, arguments.output, arguments.chat)
