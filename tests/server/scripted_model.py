"""A model whose next token depends only on the last, so that a test knows its every word and logprob.

Where no script goes on, as at the end of a prompt, all tokens are equally likely, and `say` picks one by its bias.
"""

import json
import math
import struct
from itertools import pairwise

from serving import MODELS

END = "<|im_end|>"
SCRIPTS = {
    "hello": ["Hello", ", wor", "ld! ST", "OP here", END],
    # Characters that span tokens, and ones that some clients take for line ends.
    "accents": [b"caf\xc3", b"\xa9 \xf0\x9f", b"\x98", b"\x80!", '\u2028"\\\x01', END],
    "broken": [b"ok\xe2", b"\xffno", "<|im_start|>", b"end\xe2\x82", END],
    "thought": ["<think>", "\nLet me", " think.\n", "</think>", "\n\n", "hi", " there", END],
    "endless": ["a", "a"],
    "calls": [
        "Looking.",
        '<tool_call>\n{"name": "weather"',
        ', "arguments": {"city": "',
        "  Os",
        'lo\\n"}}\n</tool_call>',
        '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Ro',
        'me"}}\n</tool_call>',
        END,
    ],
    "damaged": ["So far", " so bad"],  # whose last token has no finite logits
    "edit": ["greeting.py\n```\n", 'print("Goodbye")\n```\n', END],
    "custom": ['<tool_call>\n{"name": "patch", "arguments": {"input": "', '+ \\"a\\"\\n"}}\n</tool_call>', END],
}
WIDTH = 64
PAGE, CONTEXT = 4, 1024  # as the fixture `scripted` serves it

TEMPLATE = """
{%- if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool.function.name }}({{ tool.function.parameters.properties | join(', ') }})
{% endfor %}<|im_end|>
{% endif %}
{%- for turn in messages %}<|im_start|>{{ turn.role }}
{% if turn.reasoning_content %}<think>{{ turn.reasoning_content }}</think>{% endif %}{{ turn.content }}
{%- for call in turn.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ mood }}
{% if enable_thinking %}<think>
{% elif enable_thinking is defined %}<think></think>
{% endif %}{% endif %}"""


def as_bytes(piece):
    return piece if isinstance(piece, bytes) else piece.encode()


def spell(piece):
    """In the alphabet of byte-level vocabularies."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    return "".join(chr(byte if byte in plain else 256 + others.index(byte)) for byte in as_bytes(piece))


def make_tokenizer():
    tokenizer = json.loads((MODELS / "llama/tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for script in SCRIPTS.values():
        for piece in script:
            vocabulary.setdefault(spell(piece), len(vocabulary))
    for tag in ("<think>", "</think>"):
        added = tokenizer["added_tokens"]
        added.append({**added[0], "id": vocabulary[tag], "content": tag, "special": False})
    return tokenizer


TOKENIZER = make_tokenizer()
VOCABULARY_SIZE = len(TOKENIZER["model"]["vocab"])


def token(piece):
    return TOKENIZER["model"]["vocab"][spell(piece)]


def say(script):
    return {"temperature": 0, "logit_bias": {token(SCRIPTS[script][0]): 30}}


def make_tensors(unasked):
    """The layer adds nothing, so each scripted token's own axis reaches the head, which names its successor."""
    successors = {token(first): token(second) for script in SCRIPTS.values() for first, second in pairwise(script)}
    if unasked:
        successors[token("\n")] = token(SCRIPTS[unasked][0])
    embedding, head = ([0.0] * (VOCABULARY_SIZE * WIDTH) for _ in range(2))
    for axis, (first, second) in enumerate(successors.items()):
        embedding[first * WIDTH + axis] = 1
        head[second * WIDTH + axis] = 10
    embedding[token(SCRIPTS["damaged"][-1]) * WIDTH] = math.nan
    tensors = {"model.embed_tokens": embedding, "lm_head": head, "model.norm": [1] * WIDTH}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = [1] * WIDTH
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj"] = [0] * WIDTH**2
    return tensors


def write_scripted_model(folder, unasked=None):
    """`unasked` names a script that answers every chat, for clients that send no bias."""
    header, data = {}, b""
    for name, values in make_tensors(unasked).items():
        shape = [WIDTH] if len(values) == WIDTH else [len(values) // WIDTH, WIDTH]
        offsets = [len(data), len(data) + 4 * len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

    config = json.loads((MODELS / "llama/config.json").read_text())
    config.update(vocab_size=VOCABULARY_SIZE, hidden_size=WIDTH, intermediate_size=WIDTH, rms_norm_eps=1e-6)
    config.update(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2)
    files = {
        "config": config,
        "tokenizer": TOKENIZER,
        "tokenizer_config": {"eos_token": END, "chat_template": TEMPLATE},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
