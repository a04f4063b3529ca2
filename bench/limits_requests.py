"""An input past each limit of the server: its connections, its bodies, and what a request may ask for."""

from collections.abc import Callable

from limits_trials import Call, Case
from made_files import LLAMA, RECURRENT, SMOLVLM, WHISPER, image_part, png, wav_header
from programs import MIB
from servers import post

TEXT = ("-m", LLAMA)
ROOMY = ("-m", RECURRENT, "--context", 2_000_000, "--memory", "400M", "--max-body", "1M")
CHAT, COMPLETE, TRANSCRIBE = "/v1/chat/completions", "/v1/completions", "/v1/audio/transcriptions"
HELLO = [{"role": "user", "content": "Hello"}]
BODY = 16 * MIB


def sent(past: str, says: str, path: str, body: Callable[[], object], flags: tuple[object, ...] = TEXT) -> Case:
    return Case(past, says, lambda _: Call(flags, post(path, body())))


def chat(past: str, says: str, **keys: object) -> Case:
    return sent(past, says, CHAT, lambda: {"messages": HELLO, "max_tokens": 1, **keys})


def begun(length: int) -> bytes:
    """The head of a request, to which the server answers that it waits for the body."""
    return post(CHAT, b"", "Expect: 100-continue", length=length)


def chunked(size: int) -> bytes:
    head = post(CHAT, b"").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    return head + (b"10000\r\n" + b" " * 0x10000 + b"\r\n") * (size // 0x10000) + b"0\r\n\r\n"


LONG_STREAMS = post(COMPLETE, {"prompt": "a", "n": 128, "max_tokens": 2000, "ignore_eos": True, "stream": True})

TRANSPORT = [
    sent("A detokenized text", "1.0 MiB", "/detokenize", lambda: {"tokens": [0] * 100_000}, ROOMY),
    Case("A body's declared size", "16.0 MiB", lambda _: Call(TEXT, post(CHAT, b"{", length=1 << 40), 413)),
    Case("A chunked body's size", "16.0 MiB", lambda _: Call(TEXT, chunked(BODY + MIB), 413)),
    Case(
        "All bodies under way",
        "--max-body",
        lambda _: Call(TEXT, post(CHAT, b" " * BODY), 429, [begun(BODY) + b" " * 13 * MIB] * 4),
    ),
    Case("The headers' count", "100 headers", lambda _: Call(TEXT, post(CHAT, {}, *["A: b"] * 101), 431)),
    Case("The headers' size", "32.0 KiB", lambda _: Call(TEXT, post(CHAT, {}, "A: " + "b" * MIB), 431)),
    Case("The queue", "--max-queue", lambda _: Call(TEXT, LONG_STREAMS, 429, [LONG_STREAMS] * 3)),
    Case(
        "`--max-connections`",
        "--max-connections",
        lambda _: Call((*TEXT, "--max-connections", 8), post(CHAT, {}), 503, [begun(9)] * 8),
    ),
    sent("A body's depth", "64 levels", CHAT, lambda: b"[" * BODY),
    sent("A body's values", "1,048,576", CHAT, lambda: b"[" + b"0," * 8_000_000 + b"0]"),
]

SETTINGS = [
    sent(
        "A body's values, as an `enum`",
        "1,048,576",
        CHAT,
        lambda: {"messages": HELLO, "guided_json": {"enum": [1] * 7_000_000}},
    ),
    sent("A body's values, as stop strings", "1,048,576", CHAT, lambda: {"messages": HELLO, "stop": ["a"] * 3_000_000}),
    sent(
        "A request's parts",
        "65,536",
        CHAT,
        lambda: {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}] * 300_000}]},
    ),
    chat("`chat_template_kwargs`", "1000 variables", chat_template_kwargs={f"k{index}": 1 for index in range(1001)}),
    sent("The context, by 65,536 messages", "2048", CHAT, lambda: {"messages": HELLO * 65_536}),
    sent("The context, by 15 MiB of words", "2048", COMPLETE, lambda: {"prompt": "ab " * 5 * MIB}),
    sent("The context, by one word of 15 MiB", "2048", COMPLETE, lambda: {"prompt": "a" * 15 * MIB}),
    sent("The context, by a million ids", "2048", COMPLETE, lambda: b'{"prompt":[' + b"5," * 1_000_000 + b"5]}"),
    sent("A request's messages", "65,536", CHAT, lambda: {"messages": HELLO * 300_000}),
    sent("A request's prompts", "128 answers", COMPLETE, lambda: {"prompt": ["a"] * 1_000_000}),
    chat("A request's answers", "to 128", n=129),
    chat("Top logprobs", "to 20", logprobs=True, top_logprobs=21),
    sent(
        "An echo's logprobs",
        "1,048,576 logprobs",
        COMPLETE,
        lambda: {"prompt": [[5] * 2000] * 128, "echo": True, "logprobs": 20, "max_tokens": 0},
    ),
    chat("Stop strings", "may have 256", stop=[str(index) for index in range(257)]),
    chat("A stop string's bytes", "4096", stop="a" * 4097),
    chat("Stop strings over all answers", "16.0 MiB", n=128, stop=["a" * 4096] * 33),
    chat("`temperature`", "to 100", temperature=101),
    chat("`logit_bias`", "to 100", logit_bias={"5": 101}),
    chat("`repetition_penalty`", "to 100", repetition_penalty=101),
    chat("`presence_penalty`", "to 2", presence_penalty=3),
]


def nested(levels: int) -> object:
    return {"type": "array", "items": nested(levels - 1)} if levels else {}


def with_properties(count: int, each: object) -> dict[str, object]:
    return {"type": "object", "properties": {f"p{index}": each for index in range(count)}}


def doubling(levels: int) -> object:
    """Each definition demands the one before it twice."""
    chain = {f"d{level + 1}": {"allOf": [{"$ref": f"#/$defs/d{level}"}] * 2} for level in range(levels)}
    return {"$defs": {"d0": with_properties(100, {}), **chain}, "$ref": f"#/$defs/d{levels}"}


def tools(
    past: str, says: str, count: int, parameters: Callable[[int], object], flags: tuple[object, ...] = TEXT
) -> Case:
    def body() -> object:
        functions = ({"name": f"f{index}", "parameters": parameters(index)} for index in range(count))
        return {"messages": HELLO, "tools": [{"type": "function", "function": each} for each in functions]}

    return sent(past, says, CHAT, body, flags)


GUIDES = [
    chat("A guide's size", "256 KiB", guided_json={"description": "a" * (256 << 10)}),
    chat("A schema's depth", "32 levels", guided_json=nested(33)),
    chat("A pattern's depth", "32 levels", guided_regex="(" * 33 + "a" + ")" * 33),
    chat("A pattern's count", "10000", guided_regex="a{10001}"),
    chat("`minLength`", "10000", guided_json={"type": "string", "minLength": 10_001}),
    chat("`minItems`", "10000", guided_json={"type": "array", "minItems": 10_001}),
    chat("A pattern, written out", "2000 characters", guided_regex="((a{100}b){100}c){100}"),
    chat("`multipleOf`", "1000", guided_json={"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 10**9}),
    chat(
        "A grammar's rules",
        "2000 rules",
        guided_grammar="root ::= r0\n" + "".join(f'r{i} ::= "a" r{i + 1}\n' for i in range(2000)) + 'r2000 ::= "a"',
    ),
    chat("A grammar, written out", "50000", guided_grammar='root ::= (("a"{100} "b"){100} "c"){100}'),
    chat(
        "A structural tag's strings",
        "16 KiB",
        guided_decoding={"structural_tag": {"format": {"type": "const_string", "value": "a" * 16_385}}},
    ),
    chat("An object's properties", "500 properties", guided_json=with_properties(501, {})),
    chat("An `enum`", "5000", guided_json={"enum": list(range(5001))}),
    chat("A `choice`", "5000", guided_choice=[str(index) for index in range(5001)]),
    chat(
        "All of a guide's patterns",
        "20000",
        guided_json={"anyOf": [{"type": "string", "pattern": f"^{i}(a{{40}}b){{40}}$"} for i in range(100)]},
    ),
    chat("A schema, expanded", "too large once", guided_json=doubling(14)),
    sent(
        "The name of a namespace of tools",
        "128 bytes",
        "/v1/responses",
        lambda: {"input": "Hello", "tools": [{"type": "namespace", "name": "a" * 15 * MIB, "tools": []}]},
    ),
    tools("Tools", "512 tools", 513, lambda _: {}),
    tools("The tools' schemas", "1 MiB", 100, lambda _: {"description": "a" * 11_000}),
    tools("The tools' grammar", "2 MiB", 100, lambda tool: with_properties(400, {"const": tool}), ROOMY),
]


def form(past: str, says: str, *fields: tuple[str, bytes]) -> Case:
    head = '--edge\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    body = b"".join(head.format(name).encode() + content + b"\r\n" for name, content in fields) + b"--edge--\r\n"
    request = post(TRANSCRIBE, body, "Content-Type: multipart/form-data; boundary=edge")
    return Case(past, says, lambda _: Call(("-m", WHISPER, "--max-audio", 60), request))


def images(past: str, says: str, count: int, content: bytes) -> Case:
    part = image_part(content)
    return sent(past, says, CHAT, lambda: {"messages": [{"role": "user", "content": [part] * count}]}, ("-m", SMOLVLM))


SECOND = ("file", wav_header(1000, 1000) + bytes(1000))

MEDIA = [
    form("`--max-audio`", "60 seconds", ("file", wav_header(1000, 61_000) + bytes(61_000))),
    form("A form's fields", "64 fields", SECOND, *[("model", b"any")] * 64),
    form("A form's text", "16.0 KiB", SECOND, ("prompt", b"a" * 16_385)),
    images("A sent image's pixels", "120,000,000", 1, png(12_000, 10_001)),
    images("A request's images", "may have 256", 50_000, png(1, 1, bytes(2))),
]

CASES = [*TRANSPORT, *SETTINGS, *GUIDES, *MEDIA]
