"""Runs language, vision and speech models on this machine.

with reprise.Runtime("HuggingFaceTB/SmolLM2-135M-Instruct") as runtime:
    print(runtime.generate("Why is the sky blue?", max_tokens=100).text)
"""

from ._errors import (
    CapacityError,
    Error,
    InternalError,
    InvalidInputError,
    IoError,
    NotFoundError,
    UnsupportedError,
)
from ._media import Audio, Frames
from ._native import VERSION
from ._options import Options
from ._pipeline import Pipeline, PipelineResult, PipelineStream
from ._requests import Prompt, Request, Settings
from ._results import CacheReport, Chunk, Logprob, Metrics, Result, SavedPrompt, ToolCall, Usage
from ._runtime import Runtime, Stream

__version__ = VERSION
__all__ = [
    "Audio",
    "CacheReport",
    "CapacityError",
    "Chunk",
    "Error",
    "Frames",
    "InternalError",
    "InvalidInputError",
    "IoError",
    "Logprob",
    "Metrics",
    "NotFoundError",
    "Options",
    "Pipeline",
    "PipelineResult",
    "PipelineStream",
    "Prompt",
    "Request",
    "Result",
    "Runtime",
    "SavedPrompt",
    "Settings",
    "Stream",
    "ToolCall",
    "UnsupportedError",
    "Usage",
]
