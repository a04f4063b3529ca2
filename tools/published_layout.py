"""Lists the tensors of a model that is too large to hold, for tests/support/published_layout.h."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch

TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.int64: "I64", torch.int32: "I32"}
INDEX = re.compile(r"(?<=\.)\d+(?=[. ])")


def _with_ranges(lines: list[str]) -> list[str]:
    """Joins the lines that differ only in their last lone index, where that counts up."""
    runs: dict[tuple[str, str], list[int]] = defaultdict(list)
    joined = []
    for line in lines:
        if found := list(INDEX.finditer(line)):
            runs[line[: found[-1].start()], line[found[-1].end() :]].append(int(found[-1].group()))
        else:
            joined.append(line)
    for (before, after), indexes in runs.items():
        firsts = [index for index in sorted(indexes) if index - 1 not in indexes]
        lasts = [index for index in sorted(indexes) if index + 1 not in indexes]
        joined += [f"{before}{{{first}-{last}}}{after}" for first, last in zip(firsts, lasts, strict=True)]
    return joined


def write_listing(file: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """Writes `file`.txt, with lines such as `layers.{0-47}.mlp.weight BF16 [768,2048]`."""
    lines = [f"{name} {TYPES[value.dtype]} [{','.join(map(str, value.shape))}]" for name, value in tensors.items()]
    while any(INDEX.search(line) for line in lines):
        lines = _with_ranges(lines)
    file.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{file}.txt").write_text("".join(re.sub(r"\{(\d+)-\1\}", r"\1", line) + "\n" for line in sorted(lines)))
