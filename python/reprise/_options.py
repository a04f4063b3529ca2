"""How models are loaded."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._errors import UnsupportedError

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The flags of the `reprise` command. A size is bytes, or text such as "800M"."""

    weights: Literal["auto", "stored", "q8", "q4"]
    kv: Literal["f32", "f16", "q8"]
    device: Literal["auto", "cpu", "cuda"]
    tensor_parallel: int
    graphs: bool
    threads: int
    window: int
    sink_tokens: int
    memory: int | str
    reserved: int | str
    context: int
    max_batch: int
    prefill_chunk: int
    page_size: int
    cache_pages: int
    cache_dir: PathLike
    cache_disk: int | str
    reuse: bool
    partial_reuse: bool
    reuse_policy: Literal["all_reusable", "per_request", "per_conversation"]
    max_num_turns: int
    swa_endpoint_rewind_tokens: int
    swa_scratch: bool
    branch_snapshot: bool
    snapshots: Literal["auto", "manual"]
    snapshot_interval: int
    snapshot_from_start: Sequence[int]
    snapshot_from_end: Sequence[int]
    lora: Mapping[str, PathLike]
    mmproj: PathLike
    image_max_tokens: int
    transcriber: PathLike
    draft: PathLike
    draft_tokens: int


def refuse_unknown(given: Mapping[str, Any], keywords: type) -> None:
    known = keywords.__annotations__
    if unknown := given.keys() - known.keys():
        raise TypeError(f'there is no keyword "{min(unknown)}". Use any of {", ".join(known)}.')


def refuse_fork(owner: int) -> None:
    """A child of `fork` has none of the threads that compute, and would wait for ever."""
    if os.getpid() != owner:
        raise UnsupportedError("the model was loaded before this process was forked. Load it in each process.")
