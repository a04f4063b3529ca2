"""What a runtime gives back. The native module hands over each small class's fields in their order here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["end-of-sequence", "max-length", "stop-words", "cancelled", "error"]


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0  # of the prompt's

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True)
class CacheReport:
    """What the context cache did for the prompt."""

    mode: Literal["vanilla", "hybrid", "spec"] = "vanilla"
    kind: Literal["standard", "no_reusable_prefix", "full_input_rewind"] = "no_reusable_prefix"
    matched_tokens: int = 0
    reused_tokens: int = 0
    computed_tokens: int = 0
    source: Literal["none", "memory", "disk"] = "none"
    reason: str = ""  # why reuse stopped there


@dataclass(frozen=True)
class Timing:
    prompt_seconds: float = 0  # formatting and tokenizing
    queue_seconds: float = 0
    prefill_seconds: float = 0
    generation_seconds: float = 0


@dataclass(frozen=True)
class Speculation:
    steps: int = 0
    drafted: int = 0
    accepted: int = 0


@dataclass(frozen=True)
class Logprob:
    token_id: int
    logprob: float
    piece: bytes  # may be part of a character


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class ToolCallDelta:
    """Only a call's first piece has its id and name. The pieces' arguments add up to the call's."""

    index: int
    part: ToolCall
    complete: bool


@dataclass(frozen=True)
class Chunk:
    """What was generated since the chunk before."""

    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None  # only on the last
    reasoning: str
    logprobs: list[list[Logprob]]
    tool_calls: list[ToolCallDelta]


@dataclass(frozen=True)
class Result:
    finish_reason: FinishReason
    text: str = ""
    token_ids: list[int] = field(default_factory=list)  # with the end token, or those of the stop string
    reasoning: str = ""
    logprobs: list[list[Logprob]] = field(default_factory=list)  # for each token, best first
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = Usage()
    cache: CacheReport = CacheReport()
    timing: Timing = Timing()
    speculation: Speculation = Speculation()
    formatted_prompt: str = ""
    formatted_system_prompt: str = ""
    error: Exception | None = None

    @property
    def message(self) -> dict[str, Any]:
        """The answer as a conversation's next message."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


@dataclass(frozen=True)
class SavedPrompt:
    id: str
    text: str  # as the chat template wrote it
    token_ids: list[int]
    state_bytes: int


@dataclass(frozen=True)
class PrefillMetrics:
    total_runs: int
    reused_tokens: int
    computed_tokens: int
    seconds: float


@dataclass(frozen=True)
class GenerationMetrics:
    total_runs: int
    generated_tokens: int
    preemptions: int
    seconds: float
    draft_steps: int
    drafted_tokens: int
    accepted_tokens: int


@dataclass(frozen=True)
class MultimodalMetrics:
    total_images: int
    total_image_tokens: int
    encoded_images: int
    total_audios: int
    total_audio_tokens: int
    image_seconds: float
    audio_seconds: float


@dataclass(frozen=True)
class Metrics:
    """Totals since the model was loaded."""

    prefill: PrefillMetrics
    generation: GenerationMetrics
    multimodal: MultimodalMetrics


def _logprobs(steps: list[list[Any]]) -> list[list[Logprob]]:
    return [[Logprob(*entry) for entry in step] for step in steps]


def chunk_from(fields: dict[str, Any]) -> Chunk:
    fields["logprobs"] = _logprobs(fields["logprobs"])
    fields["tool_calls"] = [ToolCallDelta(index, ToolCall(*part), done) for index, part, done in fields["tool_calls"]]
    return Chunk(**fields)


def result_from(fields: dict[str, Any]) -> Result:
    fields["logprobs"] = _logprobs(fields["logprobs"])
    fields["tool_calls"] = [ToolCall(*call) for call in fields["tool_calls"]]
    for name, kind in {"usage": Usage, "cache": CacheReport, "timing": Timing, "speculation": Speculation}.items():
        fields[name] = kind(*fields[name])
    return Result(**fields)
