"""Trains a small tokenizer of each kind, and records what `transformers` makes of some hard texts.

Writes tests/fixtures/tokenizers. Needs `transformers` 5 and two models from the hub.
"""

import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

OUTPUT = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "tokenizers"
REAL_MODELS = {"real_smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "real_gpt2": "openai-community/gpt2"}
MARK = "\u2581"

CORPUS = """The ferry leaves the harbour at 7:45, and it's back by 11:30 when the weather holds.
We've counted 1234567 gulls; they'll say there were 2025 or 100000. I'm sure THEY'RE wrong, aren't they?
The other keeper thinks that the light in the tower is the thing that brings the herring in.

def tide(hour):
    if hour == 12:
        return "high"  # twice a day
\treturn readTideTable(hour) / 3.14

Un café près de la forêt, déjà fermé. Über die Brücke. Маяк стоит на скале. 港の灯台は白い。灯台 🌊🌊 ...!!
"""

TEXTS = [
    "",
    " ",
    "the",
    " the",
    "   the  other   ",
    "The ferry's late, and THEY'RE sure we'll wait; it'\u017f I'M",
    "At 7:45, 1234567 gulls and  12 terns\n\n1. \u0663\u0664 \u00bd \u2167",
    "if hour == 12:\n        return readTideTable(HTTPServer)/\n\t\r\n\r\n  \n",
    "cafe\u0301 caf\u00e9 \u212b a\u0323\u0307 a\u0307\u0323 \u1112\u1161\u11ab \ufb01n \uff21",
    "a\u00a0\u00a0b \u180e\u180ec\u0085\u0085d\u2028\u3000 e\u200b\x0b\x1c\x1c f",
    "Маяк 港の灯台 🌊 👩\u200d🚀 ʬʬ ʬ",
    "\x00\x01\x7f\u00ad\ufffd\U0010ffff",
    f"{MARK}the{MARK}{MARK} tide <0x41> Ġthe",
    "aaaaaaa ....... !!!!! -- a-b--c-",
    "<s>the tide</s> the<s> <s></s>\n",
    "<|im_start|>user\nthe tide<|im_end|>\n<|im_start|><|im_end<|endoftext|>",
    "<think> the</think>\u0301 <thin <think>>",
    "a  <left>  b \u3000<right> \n c <both> <both> d",
    "gull gulls _gull (gull) égull gull",
    "a \ufb01sh, a fish",
    " lighthouse lighthouses",
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = "|".join([CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])
TEKKEN = "|".join([f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*", r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES])

Json = dict[str, Any]


def train(cutter: pre.PreTokenizer, size: int, **options: Any) -> tuple[list[str], list[tuple[str, str]]]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = cutter
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, max_token_length=8, **options)
    tokenizer.train_from_iterator([CORPUS], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [(left, right) for left, right in model["merges"]]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def byte_level(*steps: pre.PreTokenizer, ignore_merges: bool = False) -> Tokenizer:
    # Merges that cross words make a wrong cut show in the ids.
    uncut = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens, merges = train(uncut, 440, initial_alphabet=pre.ByteLevel.alphabet())
    tokens.append("Ġlighthouse")  # No merge leads to it.
    tokenizer = Tokenizer(models.BPE(numbered(tokens), merges, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "</think>")])
    return tokenizer


def sentence_piece(*, byte_fallback: bool = True, fuse_unk: bool = True, normalized: bool = False) -> Tokenizer:
    pieces, _ = train(pre.Metaspace(split=False), 240, initial_alphabet=list("<>/"))
    # As in a converted SentencePiece model, every way to cut a piece in two is a merge.
    cuts = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [(left, right) for left, right in cuts if left in pieces and right in pieces]
    special = ["<unk>", "<s>", "</s>"]
    vocab = numbered(special + [f"<0x{byte:02X}>" for byte in range(256) if byte_fallback] + pieces)
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=fuse_unk, byte_fallback=byte_fallback))
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([AddedToken(text, normalized=normalized, special=True) for text in special])
    return with_bos(tokenizer)


def with_bos(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", tokenizer.token_to_id("<s>"))])
    return tokenizer


def digits_first() -> Tokenizer:
    return byte_level(pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False))


def tiktoken_style(pattern: str) -> Tokenizer:
    steps = pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = with_bos(byte_level(*steps, ignore_merges=True))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), tokenizer.post_processor])
    return tokenizer


def prepending(*, normalized: bool = False) -> Tokenizer:
    tokenizer = sentence_piece(normalized=normalized)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    return tokenizer


def metaspace(scheme: str, *, split: bool, **options: bool) -> Tokenizer:
    tokenizer = sentence_piece(**options)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    if not options.get("byte_fallback", True):
        tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def added_options() -> Tokenizer:
    tokenizer = byte_level(pre.ByteLevel(add_prefix_space=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(r"!{2,}"), "!")])
    tokenizer.add_special_tokens([AddedToken("<end>", normalized=True, special=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True),
            AddedToken("gull", single_word=True),
            AddedToken("\ufb01sh", normalized=True),
            AddedToken("<thin", normalized=False),
        ]
    )
    return tokenizer


def split_behaviors() -> Tokenizer:
    tokenizer = byte_level(
        pre.Split(Regex(r"[^\r-]+"), "removed", invert=True),
        pre.Split(".", "contiguous"),
        pre.Split(" ", "merged_with_previous"),
        pre.Split(Regex("[eh]"), "merged_with_next"),
        pre.Split(Regex(r"(?=\p{Lu})"), "isolated"),
        pre.Digits(individual_digits=False),
        pre.ByteLevel(add_prefix_space=False, use_regex=False),
    )
    tokenizer.normalizer = normalizers.NFD()
    return tokenizer


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def save_pairs(tokenizer: Tokenizer, folder: Path) -> None:
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))


def save_strings(tokenizer: Tokenizer, folder: Path) -> None:
    """Merges as strings, with sorted keys and escapes: merges come first, and tokens are out of order."""
    file = json.loads(tokenizer.to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    (folder / "tokenizer.json").write_text(json.dumps(file, sort_keys=True) + "\n", encoding="utf-8")


def save_older_files(tokenizer: Tokenizer, folder: Path) -> None:
    tokenizer.model.save(str(folder))
    added = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}
    write_json(folder / "added_tokens.json", added)
    others = ["<|im_start|>", "<|im_end|>"]
    write_json(folder / "special_tokens_map.json", {"pad_token": others[0], "sep_token": others[1]})


def write_kinds(root: Path) -> list[Path]:
    folders = []

    def kind(
        name: str,
        tokenizer: Tokenizer,
        model_type: str = "llama",
        save: Callable[[Tokenizer, Path], None] = save_pairs,
        **settings: object,
    ) -> None:
        folder = root / name
        folder.mkdir(parents=True)
        save(tokenizer, folder)
        defaults = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
        write_json(folder / "tokenizer_config.json", defaults | settings)
        write_json(folder / "config.json", {"model_type": model_type})
        folders.append(folder)

    kind("gpt2_older_files", digits_first(), "gpt2", save_older_files, tokenizer_class=None, add_bos_token=True)
    kind("gpt2_class", digits_first(), tokenizer_class="GPT2Tokenizer", add_bos_token=True)
    kind("digits", digits_first(), save=save_strings)
    kind("llama3", tiktoken_style(LLAMA3), tokenizer_class="LlamaTokenizerFast")
    kind("tekken", tiktoken_style(TEKKEN), "mistral")
    kind("qwen", digits_first(), "qwen3", tokenizer_class="Qwen2Tokenizer", bos_token=None, eos_token="<|im_end|>")
    kind("qwen35", digits_first(), "qwen3_5", tokenizer_class="Qwen2Tokenizer", bos_token=None)
    kind("llama2", prepending(), save=save_strings, tokenizer_class="LlamaTokenizer")
    kind("llama2_legacy", prepending(), tokenizer_class="LlamaTokenizer", legacy=True)
    kind("mistral_prepend", prepending(), "mistral", tokenizer_class="LlamaTokenizer")
    kind("mistral_metaspace", metaspace("first", split=False), "mistral", tokenizer_class="LlamaTokenizer")
    kind("gemma", sentence_piece(), "gemma", tokenizer_class="GemmaTokenizer", pad_token=None, mask_token=None)
    kind("normalized_controls", prepending(normalized=True))
    kind("fused_unknown", metaspace("always", split=True, byte_fallback=False))
    kind("single_unknown", metaspace("never", split=True, byte_fallback=False, fuse_unk=False))
    kind("added_options", added_options())
    kind("split_behaviors", split_behaviors())
    return folders


def expectations(source: str, texts: list[str]) -> Json:
    tokenizer = AutoTokenizer.from_pretrained(source)
    all_plain = AutoTokenizer.from_pretrained(source, split_special_tokens=True)
    ids = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    plain_ids = [all_plain.encode(text, add_special_tokens=False) for text in texts]
    # Random tokens break characters in every way. Byte fallback is left out, where the reference cannot be streamed.
    chance = random.Random(0)
    usable = sorted(index for token, index in tokenizer.get_vocab().items() if not token.startswith("<0x"))
    noise = chance.choices(usable[:400], k=150)
    # skip_special_tokens overlooks those that the normalizer changes.
    control = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return {
        "size": len(tokenizer),
        "special": {role: getattr(tokenizer, f"{role}_token") or "" for role in ("bos", "eos", "pad", "unk")},
        "added_bos": tokenizer.encode(""),
        "ids": ids,
        "plain_ids": [None if plain == usual else plain for plain, usual in zip(plain_ids, ids, strict=True)],
        "noise": noise,
        "decoded": [tokenizer.decode([index for index in row if index not in control]) for row in [*ids, noise]],
    }


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    for folder in write_kinds(OUTPUT):
        write_json(folder / "expected.json", expectations(str(folder), TEXTS))
    for name, model in REAL_MODELS.items():
        (OUTPUT / name).mkdir()
        write_json(OUTPUT / name / "expected.json", expectations(model, TEXTS))
    write_json(OUTPUT / "texts.json", TEXTS)


if __name__ == "__main__":
    main()
