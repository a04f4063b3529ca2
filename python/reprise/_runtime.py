from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import Error, InvalidInputError
from ._options import Options, PathLike, refuse_fork, refuse_unknown
from ._requests import Prompt, Request, Settings, native_request
from ._results import (
    Chunk,
    GenerationMetrics,
    Metrics,
    MultimodalMetrics,
    PrefillMetrics,
    Result,
    SavedPrompt,
    chunk_from,
    result_from,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Stream:
    """A request under way, and an iterator of its chunks. Ctrl-C, leaving `with` or dropping it cancels the request."""

    def __init__(self, runtime: Runtime, handle: _native.Handle) -> None:
        self._runtime = runtime  # whose end would cancel the request
        self._handle = handle
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if self._ended:
            raise StopIteration
        chunk = chunk_from(self._wait(self._handle.next))
        self._ended = chunk.finish_reason is not None
        if chunk.finish_reason == "error":
            self.result()
        return chunk

    def result(self) -> Result:
        """Waits for the end, and gives the whole answer, whatever was already read."""
        result = self._outcome()
        if result.error:
            raise result.error
        return result

    def cancel(self) -> None:
        """Returns at once. The request ends with the step that is running."""
        self._handle.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def _outcome(self) -> Result:
        return result_from(self._wait(self._handle.result))

    def _wait(self, call: Any) -> dict[str, Any]:
        try:
            return call()
        except BaseException:
            # A traceback may keep this object alive for long, as in a notebook.
            self.cancel()
            raise


class Runtime:
    """A loaded language model. Any number of threads may call it, and their requests run together."""

    def __init__(self, model: PathLike | None = None, **options: Unpack[Options]) -> None:
        """Loads a folder, a .gguf file or a hub name, which is downloaded if need be."""
        refuse_unknown(options, Options)
        self._loaded = _native.Runtime({**options, "model": model})
        self._process = os.getpid()
        # Enough to keep the engine full while the oldest request gives a long answer, and few enough for images.
        self._window = 4 * (options.get("max_batch") or 16)

    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> Result:
        """Answers a user's text or a list of messages, or goes on from token ids."""
        return self._submit(prompt, settings).result()

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Stream:
        """Starts what `generate` does, and returns without waiting for the answer."""
        return self._submit(prompt, settings)

    def generate_batch(
        self, prompts: Iterable[Prompt | Request], *, keep_errors: bool = False, **settings: Unpack[Settings]
    ) -> list[Result]:
        """Answers in the order of the prompts. A dict holds a "prompt", and settings that replace the shared ones.

        The first failure is raised and cancels the others, unless `keep_errors` leaves each in its result's `error`.
        """
        if isinstance(prompts, str | Mapping):
            raise TypeError("a batch is a list of prompts. Give a single one to generate.")
        results: list[Result] = []
        queued: deque[Stream | Result] = deque()

        def collect(down_to: int) -> None:
            while len(queued) > down_to:
                oldest = queued.popleft()
                if isinstance(oldest, Stream):
                    oldest = oldest._outcome() if keep_errors else oldest.result()
                results.append(oldest)

        try:
            for member in prompts:
                try:
                    queued.append(self._submit_member(member, settings))
                except (Error, TypeError, UnicodeError) as error:
                    if not keep_errors:
                        raise
                    queued.append(Result("error", error=error))
                collect(self._window)
            collect(0)
        finally:
            for rest in queued:
                if isinstance(rest, Stream):
                    rest.cancel()
        return results

    def save_prompt(self, system: str, *, lora_name: str = "", templated: bool = False) -> None:
        """Computes a system prompt, and pins its state in the context cache for the requests with that adapter."""
        if not templated:
            system = self.generate("?", system=system, lora_name=lora_name, max_tokens=1).formatted_system_prompt
        if not self._runtime.save_prompt(system, lora_name):
            raise Error("the system prompt is not saved. The warning on standard error gives the cause.")

    def saved_prompts(self) -> list[SavedPrompt]:
        """The oldest first."""
        return [SavedPrompt(*saved) for saved in self._runtime.saved_prompts()]

    def release_prompt(self, saved: SavedPrompt) -> bool:
        """Leaves its state to ordinary eviction. False if it is not saved."""
        return self._runtime.release_prompt(saved.id)

    def metrics(self) -> Metrics:
        prefill, generation, multimodal = self._runtime.metrics()
        return Metrics(PrefillMetrics(*prefill), GenerationMetrics(*generation), MultimodalMetrics(*multimodal))

    def close(self) -> None:
        """Cancels the requests under way, finishes the writes to `cache_dir`, and frees the model."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _runtime(self) -> _native.Runtime:
        refuse_fork(self._process)
        return self._loaded

    def _submit(self, prompt: Prompt, settings: Mapping[str, Any]) -> Stream:
        return Stream(self, self._runtime.submit(native_request(prompt, settings)))

    def _submit_member(self, member: Any, shared: Mapping[str, Any]) -> Stream:
        if not isinstance(member, Mapping):
            return self._submit(member, shared)
        own = {name: value for name, value in member.items() if value is not None}
        if "prompt" not in own:
            raise InvalidInputError('a dict in a batch needs "prompt". Give one conversation as [messages].')
        return self._submit(own.pop("prompt"), {**shared, **own})
