from __future__ import annotations

import json
import math
import os
import weakref
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from ._errors import InvalidInputError
from ._media import Audio, Frames, mono
from ._options import Options, PathLike, refuse_fork, refuse_unknown

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_OUTPUTS = ("text", "audio", "video")


class Inputs(TypedDict, total=False):
    """A request's fields, and the outputs that it wants, which choose its route."""

    text: str
    messages: Sequence[Mapping[str, str]]
    audio: Audio
    image: Frames
    params: Mapping[str, Any]
    outputs: Collection[Literal["text", "audio", "video"]]


@dataclass(frozen=True)
class PipelineResult:
    """All that a request gave, or in a stream what is new."""

    text: str = ""
    audio: Audio | None = None
    video: Frames | None = None
    report: dict[str, Any] = field(default_factory=dict)  # at the end: finish_reason, route, timings and diagnostics


class PipelineStream:
    """A request under way, and an iterator of its pieces. Ctrl-C, leaving `with` or dropping it cancels the request."""

    def __init__(self, run: _native.Run) -> None:
        self._run = run
        self._pieces = _pieces(run)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> PipelineResult:
        return next(self._pieces)

    def cancel(self) -> None:
        """Returns at once. Each stage stops with the step that it is in."""
        self._run.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


def _pieces(run: _native.Run) -> Iterator[PipelineResult]:
    try:
        report = None
        while report is None:
            ((text, _, _), (pcm, sound, sample_rate), (rgb, size, frame_rate)), report, error = run.next()
            if error:
                raise error
            if text or pcm or rgb or report:
                yield PipelineResult(
                    text.decode(errors="replace"),
                    Audio(array("f", pcm), sample_rate, math.prod(sound[1:])) if pcm else None,
                    Frames(rgb, size[2], size[1], frame_rate) if rgb else None,
                    json.loads(report or "{}"),
                )
    finally:
        run.cancel()


class Pipeline:
    """Loaded stages. Any number of threads may call it, and requests join while others run."""

    def __init__(
        self,
        source: PathLike,
        *,
        runner: str = "",
        config: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Loads a pipeline's file, a multi-stage model's folder, or with `runner` one model as the only stage.

        `config` is that one stage's, or for a multi-stage model the `params` of the largest request to come.
        """
        refuse_unknown(options, Options)
        self._loaded = _native.Pipeline(source, runner, json.dumps(dict(config or {})), dict(options))
        self._process = os.getpid()
        self._fields = {name.removeprefix("request:") for name in self._loaded.sources()}
        self._streams: weakref.WeakSet[PipelineStream] = weakref.WeakSet()

    def run(self, **inputs: Unpack[Inputs]) -> PipelineResult:
        with self.stream(**inputs) as stream:
            pieces = list(stream)
        sounds = [piece.audio for piece in pieces if piece.audio]
        clips = [piece.video for piece in pieces if piece.video]
        samples = array("f", b"".join(sound.samples.tobytes() for sound in sounds))
        return PipelineResult(
            "".join(piece.text for piece in pieces),
            replace(sounds[0], samples=samples) if sounds else None,
            replace(clips[0], rgb=b"".join(clip.rgb for clip in clips)) if clips else None,
            pieces[-1].report,
        )

    def stream(self, **inputs: Unpack[Inputs]) -> PipelineStream:
        refuse_fork(self._process)
        stream = PipelineStream(self._loaded.submit(self._native_fields(inputs)))
        self._streams.add(stream)
        return stream

    def close(self) -> None:
        """Cancels the requests under way. The models are freed once their streams have ended or been dropped."""
        refuse_fork(self._process)
        for stream in list(self._streams):
            stream.cancel()
        self._loaded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _native_fields(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in inputs.items() if value is not None}
        refuse_unknown(inputs, Inputs)
        outputs = fields.pop("outputs", _OUTPUTS)
        if not outputs or not set(outputs) <= set(_OUTPUTS):
            raise InvalidInputError(f"outputs is {outputs!r}, but must list some of {', '.join(_OUTPUTS)}.")
        if "text" in fields and "text" not in self._fields and "messages" in self._fields:
            fields["messages"] = [*fields.get("messages", []), {"role": "user", "content": fields.pop("text")}]
        if unread := fields.keys() - self._fields:
            raise InvalidInputError(f"no stage reads request:{min(unread)}. Leave it out, or add such an input.")

        fields |= {name: json.dumps(fields[name]) for name in ("messages", "params") if name in fields}
        for name, kind in {"audio": Audio, "image": Frames}.items():
            if name in fields and not isinstance(fields[name], kind):
                raise TypeError(f"{name} must be reprise.{kind.__name__}, not {type(fields[name]).__name__}.")
        if audio := fields.get("audio"):
            fields |= {"audio": mono(audio).tobytes(), "sample_rate": audio.rate}
        if image := fields.get("image"):
            fields |= {"image": image.rgb, "width": image.width, "height": image.height, "frame_rate": image.rate}
        return fields | {f"{output}_sink": True for output in outputs}
