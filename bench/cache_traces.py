"""Seeded traces of chat requests, and the least that any cache could compute for them."""

import random
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

Message = dict[str, str]


@dataclass(frozen=True)
class Request:
    kind: str
    messages: list[Message]


def message(role: str, *parts: str) -> Message:
    return {"role": role, "content": " ".join(parts)}


class Writer(random.Random):
    def text(self, least: int, most: int = 0) -> str:
        """About so many tokens of make_shape.py's vocabulary, where a pair of letters is one and a space another."""
        tokens = self.randint(least, max(least, most))
        return " ".join("".join(self.choices(string.ascii_lowercase, k=2)) for _ in range(tokens // 2))

    def edit(self, original: Message) -> Message:
        """People change a message somewhere in its middle, and leave the start."""
        words = original["content"].split()
        return message(original["role"], *words[: self.randrange(len(words))], self.text(8, 30))

    def interleave(self, *sessions: Iterator[Request]) -> list[Request]:
        queues = [list(session) for session in sessions]
        turns = [queue for queue in queues for _ in queue]
        self.shuffle(turns)
        return [queue.pop(0) for queue in turns]


def conversation(writer: Writer, system: Message, titler: Message, events: list[str]) -> Iterator[Request]:
    history = [system, message("user", writer.text(20, 120))]
    yield Request("new conversation", history)
    for event in events:
        if event in ("next turn", "pasted text"):
            question = writer.text(400, 600) if event == "pasted text" else writer.text(10, 80)
            history = [*history, message("assistant", writer.text(60, 220)), message("user", question)]
        elif event == "edit of the last message":
            history = [*history[:-1], writer.edit(history[-1])]
        elif event == "edit of an earlier message":
            history = [*history[:-3], writer.edit(history[-3])]
        is_aside = event == "side request"
        yield Request(event, [titler, message("user", history[1]["content"])] if is_aside else history)


def chat(writer: Writer) -> list[Request]:
    """Three conversations in one application, which asks for a title for each."""
    system, titler = message("system", writer.text(200)), message("system", writer.text(40))
    turn, title = "next turn", "side request"
    scripts = [
        [title, turn, "retry", turn, turn, "edit of the last message", turn],
        [title, "pasted text", turn, "edit of the last message", "retry", turn],
        [title, turn, turn, turn, "edit of an earlier message", turn],
    ]
    return writer.interleave(*(conversation(writer, system, titler, events) for events in scripts))


def agent_loop(writer: Writer, system: Message, events: list[str]) -> Iterator[Request]:
    history = [system, message("user", writer.text(60, 140))]
    yield Request("new task", history)
    for event in events:
        if event == "tool result":
            history = [*history, message("assistant", writer.text(20, 70)), message("tool", writer.text(30, 300))]
        elif event == "trimmed history":
            history = [*history[:-5], message("tool", "trimmed"), *history[-4:]]
        aside = [message("user", writer.text(30, 50))] if event == "side request" else []
        yield Request(event, history + aside)


def agent(writer: Writer) -> list[Request]:
    """An agent and a second one with the same tools. The first sums up its progress, and drops an old tool result."""
    system, step = message("system", writer.text(900)), "tool result"
    main = [step, step, "retry", step, "side request", step, step, step, "trimmed history", step]
    return writer.interleave(agent_loop(writer, system, main), agent_loop(writer, system, [step] * 3))


def shared(writer: Writer) -> list[Request]:
    """One long system prompt, which ends with the date, for many users. Some ask about the same documents."""
    rules = writer.text(1200)
    today, tomorrow = (message("system", rules, writer.text(12)) for _ in range(2))

    def ask(kind: str, system: Message, *document: str) -> Request:
        return Request(kind, [system, message("user", *document, writer.text(12, 60))])

    def reader(document: str) -> Iterator[Request]:
        return (ask(kind, today, document) for kind in ("new document", "same document", "same document"))

    first_day = writer.interleave(
        (ask("new user", today) for _ in range(6)),
        (Request("unrelated", [message("user", writer.text(60, 200))]) for _ in range(2)),
        *(reader(writer.text(400, 600)) for _ in range(2)),
    )
    return [*first_day, ask("new date", tomorrow), *(ask("new user", tomorrow) for _ in range(3))]


TRACES: dict[str, Callable[[Writer], list[Request]]] = {"chat": chat, "agent": agent, "shared": shared}


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def new_tokens(prompts: list[list[int]]) -> list[int]:
    """For each prompt, the tokens after the longest start that it shares with an earlier one."""
    return [
        len(prompt) - max((common_length(prompt, earlier) for earlier in prompts[:index]), default=0)
        for index, prompt in enumerate(prompts)
    ]
