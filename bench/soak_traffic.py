"""The soak's clients: seeded conversations in four protocols, with adapters, images, schemas and dropped streams."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cache_traces import Writer
from made_files import image_part, png
from servers import Server

CHAT, COMPLETIONS, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
ROUTES = (CHAT, COMPLETIONS, MESSAGES, RESPONSES)
# A byte takes a token at most, so that with its images a conversation stays within this context.
CONTEXT, MOST_BYTES = 1024, 600
LONG_ANSWER = 200
Body = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    text: str
    logprobs: list[object]
    # These depend on what came before, or follow from the rest.
    cache: Body = field(compare=False)
    ended: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Exchange:
    route: str
    body: Body
    answer: Answer


def ask(server: Server, route: str, body: Body) -> Answer:
    if route == CHAT:
        return ask_chat(server, body)
    reply = server.call(route, body)
    if route == COMPLETIONS:
        return Answer(reply["choices"][0]["text"], [reply["choices"][0]["logprobs"]], reply["cache"])
    parts = reply["content"] if route == MESSAGES else [part for item in reply["output"] for part in item["content"]]
    return Answer("".join(part.get("text", "") for part in parts), [], reply["cache"])


def ask_chat(server: Server, body: Body) -> Answer:
    with server.open(CHAT, body) as response:
        if body["stream"]:
            chunks = [json.loads(line[5:]) for line in response if line.startswith(b"data: {")]
        else:
            chunks = [json.load(response)]
    choices = [chunk["choices"][0] for chunk in chunks]
    text = "".join(choice["delta" if body["stream"] else "message"].get("content") or "" for choice in choices)
    logprobs = [entry for choice in choices for entry in (choice.get("logprobs") or {}).get("content") or []]
    return Answer(text, logprobs, chunks[-1]["cache"], choices[-1]["finish_reason"] == "stop")


class Client:
    """Holds a few conversations, and now and then changes between them. So some come back after an eviction."""

    def __init__(self, seed: int, server: Server, models: list[str], sends_images: bool) -> None:
        self.writer, self.server, self.models, self.sends_images = Writer(seed), server, models, sends_images
        self.seen: Counter[str] = Counter()
        self.system = Writer(seed % 3).text(60)
        self.conversations = [self.converse() for _ in range(3)]

    def turn(self) -> Exchange:
        if self.chance(0.25):
            self.writer.shuffle(self.conversations)
        while (exchange := next(self.conversations[0], None)) is None:
            self.conversations[0] = self.converse()
        return exchange

    def chance(self, share: float) -> bool:
        return self.writer.random() < share

    def new_name(self) -> str:
        return self.writer.randbytes(8).hex()

    def converse(self) -> Iterator[Exchange]:
        route = self.writer.choices(ROUTES, [5, 1, 1, 1])[0]
        shared: Body = {"model": self.writer.choice(self.models)}
        shared["conversation_params"] = {"conversation_id": self.new_name()}
        if self.chance(0.3):
            shared["cache_salt"] = self.new_name()
        history: list[Body] = []
        size = len(self.system)
        while size < MOST_BYTES:
            question = self.writer.text(10, 60)
            content: object = question
            if route == CHAT and self.sends_images and self.chance(0.2):
                content, size = [self.image(), {"type": "text", "text": question}], size + 70
            history = [*history, {"role": "user", "content": content}]
            body = shared | self.request(route, history)
            if self.chance(0.15):
                self.drop(route, body)
            answer = ask(self.server, route, body)
            self.note(body, answer)
            yield Exchange(route, body, answer)
            if self.chance(0.1):
                history = history[:-1]  # so the next question is an edit of this one
                continue
            said = answer.text.encode()[:80].decode(errors="ignore").strip() or "Yes."
            history = [*history, {"role": "assistant", "content": said}]
            size += len(question) + len(said.encode()) + 24

    def image(self) -> object:
        width, height = self.writer.randint(8, 90), self.writer.randint(8, 90)
        return image_part(png(width, height, b"".join(b"\0" + self.writer.randbytes(width) for _ in range(height))))

    def request(self, route: str, history: list[Body]) -> Body:
        # Only a request that outgrows its pages by far is pre-empted.
        long = self.chance(0.15)
        length = LONG_ANSWER if long else self.writer.randint(4, 32)
        body: Body = {"temperature": self.writer.choice([0, 0, 0.8]), "seed": self.writer.getrandbits(31)}
        body["ignore_eos"] = long
        if route == MESSAGES:
            return body | {"system": self.system, "messages": history, "max_tokens": length}
        if route == RESPONSES:
            return body | {"instructions": self.system, "input": history, "max_output_tokens": length}
        if route == COMPLETIONS:
            prompt = "\n".join([self.system, *(message["content"] for message in history)])
            return body | {"prompt": prompt, "max_tokens": length, "logprobs": 2}
        body |= {"messages": [{"role": "system", "content": self.system}, *history], "max_tokens": length}
        if self.chance(0.15):
            key = self.new_name()
            schema = {"type": "object", "properties": {key: {"type": "boolean"}}, "required": [key]}
            body |= {"guided_json": schema, "max_tokens": 100}
        return body | {"logprobs": True, "top_logprobs": 2, "stream": self.chance(0.5)}

    def drop(self, route: str, body: Body) -> None:
        """Leaves a long stream while it waits, in its prefill or after some tokens."""
        long = {"max_output_tokens" if route == RESPONSES else "max_tokens": LONG_ANSWER, "ignore_eos": True}
        with self.server.open(route, body | long | {"stream": True}) as response:
            for _ in itertools.islice(response, self.writer.choice([0, 0, 4, 20])):
                pass

    def note(self, body: Body, answer: Answer) -> None:
        self.seen[answer.cache["reason"]] += 1
        if "guided_json" in body and answer.ended:
            kept = list(json.loads(answer.text)) == body["guided_json"]["required"]
            self.seen["schema kept" if kept else "schema broken"] += 1
