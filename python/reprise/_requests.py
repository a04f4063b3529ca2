"""Prompts and settings, from the shapes that a caller writes to the one that the native module reads."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import InvalidInputError, UnsupportedError
from ._options import PathLike, refuse_unknown

# A user's turn, a conversation, or token ids.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]


class Settings(TypedDict, total=False):
    """What is left out comes from the model's generation_config.json."""

    system: str
    raw: bool
    images: Sequence[PathLike | bytes]
    audio: PathLike | bytes
    tools: Sequence[Mapping[str, Any]]
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    guided_decoding: Mapping[str, Any]

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    stop: str | Sequence[str]
    logit_bias: Mapping[int, float]
    ignore_eos: bool
    num_logprobs: int
    add_generation_prompt: bool
    enable_thinking: bool
    thinking_budget: int
    separate_reasoning: bool
    chat_template_kwargs: Mapping[str, Any]
    lora_name: str
    disable_spec_decode: bool
    context_cache_lookup_policy: Literal["use_cache", "bypass"]
    context_cache_commit_policy: Literal["including_generated_tokens", "prefill_state_only"]
    save_system_prompt_kv_cache: bool
    conversation_id: str
    cache_salt: str


class Request(Settings):
    """A member of a batch, with settings of its own."""

    prompt: Prompt


def native_request(prompt: Prompt, given: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown(given, Settings)
    settings = {name: value for name, value in given.items() if value is not None}
    fields = _prompt_fields(prompt, settings) | _tool_fields(settings) | _guide_fields(settings)
    if isinstance(settings.get("stop"), str):
        settings["stop"] = [settings["stop"]]
    if "chat_template_kwargs" in settings:
        settings["chat_template_kwargs"] = json.dumps(dict(settings["chat_template_kwargs"]))
    return settings | fields


def _prompt_fields(prompt: Any, settings: dict[str, Any]) -> dict[str, Any]:
    system, raw, images = settings.pop("system", None), settings.pop("raw", False), settings.pop("images", [])
    if not isinstance(images, list | tuple):
        raise TypeError(f"images must be a list, not {type(images).__name__}.")
    media = [{"type": "image", "image": image} for image in images]
    if "audio" in settings:
        media.append({"type": "audio", "audio": settings.pop("audio")})

    if isinstance(prompt, str) and not raw:
        turn = {"role": "user", "content": [*media, {"type": "text", "text": prompt}]}
        prompt, media = [turn], []
    if media:
        raise InvalidInputError("images and audio go with a prompt of text. Put them in a message's content.")
    if isinstance(prompt, Mapping | bytes) or not hasattr(prompt, "__len__"):
        raise TypeError(f"a prompt is text, a list of messages or a list of token ids, not {type(prompt).__name__}.")
    if isinstance(prompt, str) or not any(isinstance(item, Mapping) for item in prompt):
        if system is not None:
            raise InvalidInputError("a raw prompt or one of token ids has no system message. Drop system.")
        if not isinstance(prompt, str) and any(isinstance(item, str) for item in prompt):
            raise TypeError("a list of texts is a batch. Give it to generate_batch.")
        return {"text" if isinstance(prompt, str) else "prompt": prompt}
    if raw:
        raise InvalidInputError("raw goes with a prompt of text, not with messages.")
    opening = [] if system is None else [{"role": "system", "content": system}]
    return {"messages": [_message(message) for message in [*opening, *prompt]]}


def _entry(holder: Any, key: str, what: str) -> Any:
    if not isinstance(holder, Mapping) or holder.get(key) is None:
        raise InvalidInputError(f'{what} must be a dict with "{key}", but one is {holder!r:.80}.')
    return holder[key]


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _function(outer: Any, what: str) -> dict[str, Any]:
    """OpenAI's shapes come with or without the level called "function"."""
    function = outer.get("function") or outer if isinstance(outer, Mapping) else outer
    _entry(function, "name", what)
    return dict(function)


def _part(part: Any) -> dict[str, Any]:
    kind = _entry(part, "type", "a part of a message")
    if kind not in ("text", "image", "audio"):
        raise UnsupportedError(f"a message has a part of type {kind!r}. Use text, image or audio.")
    value = _entry(part, kind, f"a part of type {kind}")
    return {"type": kind, "bytes" if kind != "text" and isinstance(value, bytes) else "content": value}


def _message(message: Any) -> dict[str, Any]:
    _entry(message, "role", "a message")
    calls = []
    for call in message.get("tool_calls") or []:
        function = _function(call, "a tool call")
        calls.append({**function, "id": call.get("id"), "arguments": _as_json(function.get("arguments") or {})})
    content = (message.get("content") or []) if calls else _entry(message, "content", "a message")
    parts = content if isinstance(content, list | tuple) else [{"type": "text", "text": content}]
    return {**message, "content": [_part(part) for part in parts], "tool_calls": calls}


def _tool_fields(settings: dict[str, Any]) -> dict[str, Any]:
    tools = [_function(tool, "a tool") for tool in settings.pop("tools", [])]
    for tool in tools:
        tool["parameters"] = _as_json(tool.get("parameters") or "")
    choice = settings.pop("tool_choice", None)
    fields = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": settings.pop("parallel_tool_calls", None)}
    if isinstance(choice, Mapping):
        fields |= {"tool_choice": "required", "tool_name": _function(choice, "tool_choice")["name"]}
    return fields


def _guide_fields(settings: dict[str, Any]) -> dict[str, Any]:
    guide = settings.pop("guided_decoding", None)
    if guide is None or guide == {"json_object": False}:
        return {}
    if not isinstance(guide, Mapping) or len(guide) != 1:
        raise InvalidInputError('guided_decoding must be a dict with one entry, such as {"regex": "[0-9]+"}.')
    ((kind, value),) = guide.items()
    return {"guided_decoding": kind, "guide": "" if kind == "json_object" else _as_json(value)}
