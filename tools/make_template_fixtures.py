"""Records what `transformers` renders, in tests/fixtures/templates.

usage: python tools/make_template_fixtures.py FOLDER

FOLDER holds the popular models' templates. The tests put them in build/tests/popular_templates/templates.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "templates"
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
REFERENCE = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)

Message = dict[str, Any]
Chat = dict[str, Any]

LANGUAGE_VARIABLES = {
    "text": "héllo 世界 😀",
    "list": [3, 1, 4, 1, 5],
    "data": {"b": [1, 2.5, None, True, {}], "a": {"é": 'say "it\'s"\n', "none": []}, "items": -1},
    "people": [{"name": "a", "age": 30, "pet": "cat"}, {"name": "b", "age": 25}, {"name": "c", "age": 30}],
}

# Put before a template, this stops its clock.
FIXED_DATE = (
    "{% macro strftime_now(f) %}{{ f.replace('%Y', '2025').replace('%m', '03').replace('%d', '14')"
    ".replace('%b', 'Mar').replace('%B', 'March') }}{% endmacro %}\n"
)

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'The weather in a "city" <today> & später.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Its name"},
                    "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "The scale"},
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "Days ahead"},
                    "area": {"type": "object", "properties": {"km": {"type": "number"}}, "description": "Around it"},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "The time.", "parameters": {"type": "object", "properties": {}}},
    },
]


def say(role: str, content: str | None, **fields: Any) -> Message:
    return {"role": role, "content": content, **fields}


def call(number: int, name: str, **arguments: Any) -> dict[str, Any]:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int, name: str, content: str) -> Message:
    return say("tool", content, name=name, tool_call_id=f"call0000{number}")


def make_chats() -> list[Chat]:
    system = say("system", "Answer briefly.")
    question = say("user", "Why is the sky blue?")
    turns = [question, say("assistant", "Scattering."), say("user", "And at dusk?")]
    odd = say("user", "  Ünï 世界 😀 \"q\" 'a' \\ {{ x }} <b>&\r\n\tend\u3000\n")
    weather = call(1, "get_weather", city="Zürich", days=[0, 1], area={"km": 2.5}, exact=True, note=None)
    used = [question, say("assistant", "", tool_calls=[weather]), result(1, "get_weather", '{"sky": "blue"}')]
    both = say("assistant", "Let me look.", tool_calls=[weather, call(2, "now")], reasoning_content="Two calls.")
    tagged = say("assistant", "<think>\nShort waves.\n</think>\n\nScattering.")
    reasoned = say("assistant", "Scattering.", reasoning="Short waves.")

    def chat(*messages: Message, prompt: bool = True, **options: Any) -> Chat:
        return {"messages": list(messages), "add_generation_prompt": prompt, **options}

    return [
        chat(question),
        chat(question, prompt=False),
        chat(system, question),
        chat(system, question, enable_thinking=True),
        chat(system, question, enable_thinking=False),
        chat(*turns),
        chat(system, *turns, say("assistant", "Red."), prompt=False),
        chat(say("system", " Sé breve.\n"), odd, say("assistant", "\n Ω \n"), odd),
        chat(question, question),
        chat(question, tagged, turns[2], enable_thinking=True),
        chat(question, tagged, prompt=False),
        chat(system, question, reasoned, turns[2], reasoned, prompt=False),
        chat(question, tools=TOOLS),
        chat(system, *turns, tools=TOOLS, enable_thinking=False),
        chat(*used, tools=TOOLS),
        chat(system, *used, say("assistant", "Blue."), odd, tools=TOOLS, enable_thinking=True),
        chat(question, both, used[2], result(2, "now", "12:00"), tools=TOOLS),
        chat(question, say("assistant", None, tool_calls=[weather]), tools=TOOLS, prompt=False),
    ]


def apply(tokenizer: Any, chat: Chat, **options: Any) -> Any:
    variables = {key: value for key, value in chat.items() if key != "messages"}
    return tokenizer.apply_chat_template(chat["messages"], **variables, **options)


def render(template: str, chat: Chat) -> str | None:
    """None where the reference raises."""
    try:
        return apply(REFERENCE, chat, chat_template=template, tokenize=False)
    except Exception:
        return None


def as_parts(message: Message) -> Message:
    content = message["content"]
    return message if content is None else {**message, "content": [{"type": "text", "text": content}]}


def render_chats(template: str, chats: list[Chat]) -> list[str | None]:
    """A template that loses a string gets its content as parts, as a vision model's processor would give it."""
    question = say("user", "Why?")
    loses_string = "Why?" not in (render(template, {"messages": [question]}) or "")
    if loses_string and "Why?" in (render(template, {"messages": [as_parts(question)]}) or ""):
        chats = [{**chat, "messages": [as_parts(message) for message in chat["messages"]]} for chat in chats]
    return [render(template, chat) for chat in chats]


def digest(text: str | None) -> str:
    return "error" if text is None else hashlib.sha256(text.encode()).hexdigest()[:8]


def language_cases() -> list[dict[str, Any]]:
    chat = {"messages": [say("user", "Hi")], **LANGUAGE_VARIABLES}
    text = "\n" + (FIXTURES / "language_cases.txt").read_text(encoding="utf-8").removesuffix("\n")
    cases = [case.split("\n", 1) for case in text.split("\n== ")[1:]]
    cases.append(["line endings", "a\r\n  {% if true %}\r\nb\rc{{ 'd\r\ne' }}{% endif %}x\r\n\r\n"])
    return [{"name": name, "template": template, "expected": render(template, chat)} for name, template in cases]


def popular_digests(folder: Path, chats: list[Chat]) -> dict[str, str]:
    paths = [path for path in sorted(folder.glob("*.jinja")) if not path.stem.endswith("_training")]
    if not paths:
        sys.exit(f"{folder} holds no templates")
    return {
        path.stem: " ".join(map(digest, render_chats(FIXED_DATE + path.read_text(encoding="utf-8"), chats)))
        for path in paths
    }


def real_model_cases(chats: list[Chat]) -> list[dict[str, Any]]:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return [
        {
            "messages": chat["messages"],
            "add_generation_prompt": chat["add_generation_prompt"],
            "text": apply(tokenizer, chat, tokenize=False),
            "ids": apply(tokenizer, chat, return_dict=False),
        }
        for chat in chats[:8]
    ]


def write(name: str, **sections: Any) -> None:
    """Writes one item a line, so that a change shows as a small diff."""

    def dump(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def lay_out(value: Any) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(dump, value)) + "\n]"
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"{dump(key)}: {dump(item)}" for key, item in value.items()) + "\n}"
        return dump(value)

    body = ",\n".join(f"{dump(key)}: {lay_out(value)}" for key, value in sections.items())
    (FIXTURES / name).write_text("{" + body + "}\n", encoding="utf-8")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    chats = make_chats()
    digests = popular_digests(Path(sys.argv[1]), chats)
    write("language.json", special_tokens=SPECIAL_TOKENS, variables=LANGUAGE_VARIABLES, cases=language_cases())
    write("popular.json", special_tokens=SPECIAL_TOKENS, fixed_date=FIXED_DATE, chats=chats, digests=digests)
    write("smollm2.json", cases=real_model_cases(chats))


if __name__ == "__main__":
    main()
