"""Writes a 16-bit GGUF with a published model's shape and seeded random weights, for timing."""

import argparse
import itertools
import string
from pathlib import Path

import gguf
import numpy as np
from shapes import SHAPES, Shape, tensor_shapes

# llama.cpp takes these in 32 bits only, like all vectors.
WIDE = (".conv", "ssm_conv1d", "ssm_a", "ssm_d", "ssm_norm", "ffn_gate_inp")
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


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


def add_sizes(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_block_count(shape.layers)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    if shape.architecture in ("lfm2", "granitehybrid"):
        writer.add_head_count_kv([shape.kv_heads * shape.attends(index) for index in range(shape.layers)])
    else:
        writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_dim)
    writer.add_value_length(shape.head_dim)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.window:
        writer.add_sliding_window(shape.window)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen_experts)
        writer.add_expert_feed_forward_length(shape.hidden)


def add_mixer_sizes(writer: gguf.GGUFWriter, shape: Shape) -> None:
    mixer = shape.mixer
    if shape.architecture == "lfm2":
        writer.add_shortconv_l_cache(mixer.taps)
        return
    writer.add_ssm_conv_kernel(mixer.taps)
    writer.add_ssm_inner_size(mixer.heads * mixer.head_dim)
    writer.add_ssm_time_step_rank(mixer.heads)
    writer.add_ssm_group_count(mixer.key_heads)
    writer.add_ssm_state_size(mixer.key_dim)
    if shape.architecture == "qwen35":
        writer.add_rope_dimension_count(shape.head_dim // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    else:
        writer.add_rope_scaling_finetuned(False)  # no positions


def add_weights(writer: gguf.GGUFWriter, shape: Shape) -> None:
    random = np.random.default_rng(0)
    for name, size in tensor_shapes(shape):
        noise = 0.02 * random.standard_normal(size, dtype=np.float32)
        if name.endswith("norm"):
            noise += 1
        if name.endswith("ssm_a"):
            noise -= 1  # so that the state decays
        suffix = "" if name.endswith((".bias", "ssm_a", "ssm_d")) else ".weight"
        writer.add_tensor(name + suffix, noise if len(size) == 1 or name.endswith(WIDE) else noise.astype(np.float16))


def write_shape(shape: Shape, path: Path, chat: bool) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_sizes(writer, shape)
    if shape.mixer.taps:
        add_mixer_sizes(writer, shape)
    add_vocabulary(writer, shape.vocabulary, chat)
    add_weights(writer, shape)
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
