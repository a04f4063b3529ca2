"""An input past each limit of the commands: their files, their standard input and their flags."""

import json
import struct
from pathlib import Path

from limits_trials import SMALL, Case, Command
from made_files import FIXTURES, LLAMA, SMOLVLM, WHISPER, edited, png, read_json, replaced, wav_header, written
from programs import MIB

ENDLESS = Path("/dev/zero")
ADAPTER, VIDEO = FIXTURES / "adapters/llama", FIXTURES / "video/minimax_h3"


def run(*flags: object, model: Path = LLAMA, stdin: Path = Command.stdin, status: int = 1) -> Command:
    return Command(["run", "-m", model, *SMALL, "--max-tokens", 1, *flags, "Hello"], stdin, status)


def batch(file: Path, *flags: object) -> Command:
    return Command(["batch", file, "-o", "out.json", "-m", LLAMA, *SMALL, *flags])


def batch_text(past: str, says: str, name: str, start: str, piece: str, times: int, end: str = "") -> Case:
    return Case(past, says, lambda d: batch(written(d / name, start + piece * times + end)))


def flag(name: str, value: int, says: str) -> Case:
    return Case(f"`{name}`", says, lambda _: run(name, value, status=2))


INPUTS = [
    Case("Endless input to `run`", "64.0 MiB", lambda _: run(stdin=ENDLESS)),
    Case("Endless input to `tokenize`", "64.0 MiB", lambda _: Command(["tokenize", "-m", LLAMA], ENDLESS)),
    Case("An endless line in `chat`", "16.0 MiB", lambda _: Command(["chat", "-m", LLAMA, *SMALL], ENDLESS)),
    Case(
        "Endless input to `cache warm`",
        "64.0 MiB",
        lambda d: Command(["cache", "warm", "-m", LLAMA, *SMALL, "--cache-dir", d / "state"], ENDLESS),
    ),
    Case(
        "Endless input to `pipeline run`",
        "64.0 MiB",
        lambda _: Command(["pipeline", "run", "-m", LLAMA, *SMALL, "--text", "-"], ENDLESS),
    ),
    Case("An endless text for `perplexity`", "64.0 MiB", lambda _: Command(["perplexity", ENDLESS, "-m", LLAMA])),
    Case("An endless schema", "128.0 MiB", lambda _: run("--json-schema", ENDLESS, status=2)),
    Case("The context, by 63 MiB of words", "2,048", lambda d: run(stdin=written(d / "in", "ab " * 21 * MIB))),
    Case("The context, by one word of 63 MiB", "2,048", lambda d: run(stdin=written(d / "in", "a" * 63 * MIB))),
    Case(
        "The context, by 63 MiB for `cache warm`",
        "2,048",
        lambda d: Command(
            ["cache", "warm", "-m", LLAMA, *SMALL, "--cache-dir", d / "state"], written(d / "in", "ab " * 21 * MIB)
        ),
    ),
    Case("`--memory`", "10.0 MiB", lambda _: run("--memory", "10M")),
    flag("--draft-tokens", 33, "to 32"),
    flag("--page-size", 512, "128, 256"),
    flag("--tensor-parallel", 17, "to 16"),
    Case("`--logprobs`", "to 1024", lambda _: run("--json", "--logprobs", 1025, status=2)),
]


def huge_output(folder: Path) -> Command:
    written(folder / "out.json", "{", 4096 * MIB)
    return batch(written(folder / "in.json", [{"prompt_token_ids": [5]}]), "--resume")


BATCHES = [
    Case("An output to resume", "not the output of a batch", huge_output),
    Case("A batch file's size", "128.0 MiB", lambda d: batch(written(d / "in.json", "{", 128 * MIB + 1))),
    Case("An endless batch file", "128.0 MiB", lambda _: batch(ENDLESS)),
    batch_text("A batch's lines", "1,000,000", "in.jsonl", "", '{"prompt_token_ids":[5]}\n', 1_000_001),
    # Its end is broken, so only a count that comes before the parser can name the limit.
    batch_text("A batch's requests", "1,000,000", "in.json", "[", '{"prompt_token_ids":[5]},', 1_000_000, "{}?"),
    batch_text("JSON's depth", "128 levels", "in.json", "", "[", 100 * MIB),
    batch_text("JSON's values", "8,000,000", "in.json", "[[", "0,", 8_000_000, "0]]"),
    batch_text("JSON's values, as lists", "8,000,000", "in.json", "[[", "[],", 8_000_000, "0]]"),
    batch_text(
        "The context, by a line of 60 MiB",
        "2,048",
        "in.jsonl",
        '{"messages":[{"role":"user","content":"',
        "ab ",
        20 * MIB,
        '"}]}\n',
    ),
]


def config(past: str, says: str, **keys: object) -> Case:
    return Case(past, says, lambda d: run(model=edited(LLAMA, d, "config.json", **keys)))


def model_file(past: str, says: str, name: str, start: bytes, size: int) -> Case:
    return Case(past, says, lambda d: run(model=replaced(LLAMA, d, name, start, size)))


def vocabulary(past: str, says: str, spelling: str, token: int) -> Case:
    def make(folder: Path) -> Command:
        model = read_json(LLAMA / "tokenizer.json")["model"]
        model["vocab"][spelling] = token
        return Command(["tokenize", "-m", edited(LLAMA, folder, "tokenizer.json", model=model)])

    return Case(past, says, make)


def gguf(past: str, says: str, tensors: int, keys: int, entries: bytes = b"") -> Case:
    start = b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + entries
    return Case(past, says, lambda d: run(model=written(d / "model.gguf", start, 1024 * MIB)))


def adapter(past: str, says: str, **keys: object) -> Case:
    return Case(past, says, lambda d: run("--lora", edited(ADAPTER, d, "adapter_config.json", **keys)))


def pull(past: str, says: str, padding: int) -> Case:
    revision = json.dumps({"sha": "a" * 40}).encode()
    return Case(past, says, lambda _: Command(["pull", "owner/name"], hub_reply=revision + b" " * padding))


def endless_config(folder: Path) -> Command:
    model = replaced(LLAMA, folder, "config.json", "")
    (model / "config.json").unlink()
    (model / "config.json").symlink_to(ENDLESS)
    return run(model=model)


MODELS = [
    pull("A reply of the hub", "16.0 MiB", 16 * MIB),
    pull("A listing of the hub", "100 pages", 0),
    Case("An endless config", "128.0 MiB", endless_config),
    config("A model's layers", "4,096", num_hidden_layers=4097),
    config("A model's heads", "4,096", num_attention_heads=4098),
    config("A head's channels", "4,096", head_dim=4098),
    config("A model's channels", "4,194,304", hidden_size=(1 << 22) + 1),
    config("A model's vocabulary", "4,194,304", vocab_size=(1 << 22) + 1),
    config("A model's context", "1,073,741,824", max_position_embeddings=(1 << 30) + 1),
    model_file("A config's size", "128.0 MiB", "config.json", b"{", 128 * MIB + 1),
    model_file("A tokenizer's size", "128 MiB", "tokenizer.json", b"{", 128 * MIB + 1),
    model_file(
        "A safetensors header", "95.4 MiB", "model.safetensors", struct.pack("<Q", 100_000_001) + b"{", 128 * MIB
    ),
    vocabulary("A tokenizer's tokens", "2097151", "last", 1 << 21),
    vocabulary("A token's bytes", "65535", "a" * (1 << 16), 300),
    gguf("A GGUF's keys", "65536", 0, (1 << 16) + 1),
    gguf("A GGUF's tensors", "262144", (1 << 18) + 1, 0),
    gguf("A GGUF's array", "16777216", 0, 1, struct.pack("<QcIIQ", 1, b"k", 9, 0, (1 << 24) + 1)),
    adapter("An adapter's rank", "1,024", r=1025),
    adapter("An adapter's pattern", "up to 4,096", rank_pattern={f"layer{index}": 2 for index in range(4097)}),
]


def template(past: str, says: str, source: str) -> Case:
    return Case(past, says, lambda d: run(model=replaced(LLAMA, d, "chat_template.jinja", source)))


def repeating(times: int, statement: str) -> str:
    return f"{{% set n = namespace(v=[]) %}}{{% for i in range({times}) %}}{statement}{{% endfor %}}"


TEMPLATES = [
    model_file("A template's source", "1.0 MiB", "chat_template.jinja", b"a", MIB + 1),
    template("A template's output", "64.0 MiB", repeating(100_000, "{{ '" + "a" * 1000 + "' }}")),
    template("A template's string", "64.0 MiB", "{{ 'a' * 100000000 }}"),
    template("A template's memory", "256.0 MiB", repeating(999, "{% set n.v = n.v + ['a' * 1000 * 1000] %}")),
    template("A template's steps", "steps", repeating(100_000, "{% for j in range(100000) %}{% endfor %}")),
    template("A template's syntax", "100 levels", "{{ " + "(" * 101 + "1" + ")" * 101 + " }}"),
    template("A template's values", "200 levels", repeating(201, "{% set n.v = [n.v] %}")),
    template("A template's calls", "600 levels", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
    template("A template's `range`", "100,000 items", "{{ range(100001) | length }}"),
]


def image(past: str, says: str, content: bytes, *flags: object, size: int = 0) -> Case:
    return Case(past, says, lambda d: run("--image", written(d / "image", content, size), *flags, model=SMOLVLM))


def recording(past: str, says: str, rate: int, samples: int) -> Case:
    return Case(
        past, says, lambda d: run("--audio", written(d / "a", wav_header(rate, samples), 44 + samples), model=WHISPER)
    )


def many_scans(folder: Path) -> Command:
    whole = (FIXTURES / "media/progressive.jpg").read_bytes()
    last = whole[whole.rindex(b"\xff\xda") : -2]
    return run("--image", written(folder / "image", whole[:-2] + last * 100 + whole[-2:]), model=SMOLVLM)


def many_pixels(folder: Path) -> Command:
    """Nine images, of which each is allowed."""
    flags: list[object] = []
    for height in range(10_001, 10_010):
        black = png(11_200, height, bytes(1401 * height), depth=1)
        flags += ["--image", written(folder / f"{height}.png", black)]
    return run(*flags, "--image-max-tokens", 64, model=SMOLVLM)


MEDIA = [
    Case("Endless audio on standard input", "64.0 MiB", lambda _: run("--audio", "-", model=WHISPER, stdin=ENDLESS)),
    Case(
        "An endless image for `pipeline run`",
        "256.0 MiB",
        lambda _: Command(["pipeline", "run", "-m", SMOLVLM, *SMALL, "--text", "a", "--image", ENDLESS]),
    ),
    image("An image's pixels", "120,000,000", png(12_000, 10_001)),
    image("An image's side", "65,535", png(65_536, 1)),
    image("An image's file", "256.0 MiB", png(1, 1), size=256 * MIB + 1),
    image("An image under `--memory`", "96.0 MiB", png(5000, 4000), "--memory", "400M"),
    Case("An endless image", "256.0 MiB", lambda _: run("--image", ENDLESS, model=SMOLVLM)),
    Case("A JPEG's scans", "100 scans", many_scans),
    Case(
        "A prompt's images",
        "may have 256",
        lambda _: run(*["--image", FIXTURES / "media/grey.png"] * 257, model=SMOLVLM),
    ),
    Case("A prompt's pixels", "1,000,000,000", many_pixels),
    Case(
        "A prompt's clips",
        "may have 256",
        lambda _: run("--transcriber", WHISPER, *["--audio", FIXTURES / "media/u8_8000.wav"] * 257),
    ),
    recording("A recording's length", "7,200 seconds", 8000, 8000 * 7201),
    recording("A recording's rate, below", "between 1000", 999, 999),
    recording("A recording's rate, above", "and 768000", 768_001, 1000),
    recording("A recording's file", "2.0 GiB", 768_000, 2048 * MIB),
]


def stage(name: str = "think", **keys: object) -> dict[str, object]:
    inputs, emits = [{"name": "text", "from": "request:text"}], [{"id": "text", "kind": "text", "terminal": True}]
    return {"id": name, "runner": "llm", "artifact": "hf:owner/name", "inputs": inputs, "emits": emits, **keys}


def pipeline(past: str, says: str, *stages: object, size: int = 0) -> Case:
    content = {"schema_version": 1, "stages": stages}
    return Case(past, says, lambda d: Command(["pipeline", "check", written(d / "pipeline.json", content, size)]))


def video(past: str, says: str, text: str = "A fox", **params: int) -> Case:
    flags = ["-m", VIDEO, "--threads", 1, "--text", text, "--out-video", "frames"]
    return Case(past, says, lambda _: Command(["pipeline", "run", *flags, "--params", json.dumps(params)]))


PIPELINES = [
    pipeline("A pipeline's file", "1.0 MiB", stage(), size=MIB + 1),
    pipeline("A pipeline's stages", "to 64", *(stage(f"s{index}") for index in range(65))),
    pipeline("A stage's inputs", "to 32", stage(inputs=[{"name": f"i{i}", "from": "request:text"} for i in range(33)])),
    pipeline("A stage's outputs", "to 32", stage(emits=[{"id": f"o{i}", "kind": "text"} for i in range(33)])),
    pipeline("A stage's `max_batch`", "to 256", stage(max_batch=257)),
    pipeline("A stage's lane", "to 63", stage(stream_lane=64)),
    pipeline("A stage's name", "to 64", stage("a" * 65)),
    video("A clip's prompt", "2,048", "x " * 3000),
    video("A clip's side", "4,096", width=4128, height=32),
    video("A clip's frames", "345", num_frames=346),
    video("A clip's levels of noise", "1,000", num_inference_steps=1001),
    video("A clip's tiles", "1,024", tile_size=1040),
    video("A clip's rows", "131,072", width=4096, height=4096),
]

CASES = [*INPUTS, *BATCHES, *MODELS, *TEMPLATES, *MEDIA, *PIPELINES]
