"""Checks that each folder under src/ includes only the layers that stand before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of one row may not include each other.
ROWS = [
    ["base"],
    ["formats"],
    ["text"],
    ["media"],
    ["program"],
    ["backends/reference", "backends/cpu", "backends/cuda"],
    ["device"],
    ["models"],
    ["cache"],
    ["engine"],
    ["pipeline"],
    ["api"],
    ["server"],
    ["cli"],
]
RANKS = {layer: rank for rank, row in enumerate(ROWS) for layer in row}
SUFFIXES = {".h", ".cpp", ".inc", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: str) -> str | None:
    return next((layer for layer in RANKS if path.startswith(layer + "/")), None)


def fault_of(owner: str | None, header: str) -> str | None:
    """Says why a file of the layer `owner`, or a public header if that is None, may not include `header`."""
    if header.startswith(("/", "./")) or ".." in header.split("/"):
        return f"write {header} as a path from src/"
    used = layer_of(header)
    if used is None or used == owner:
        return None
    if owner is None:
        return f"a public header may not include {header}"
    return f"{owner} may not include {header}: {used} does not stand before it" if RANKS[used] >= RANKS[owner] else None


def faults(root: Path) -> Iterator[str]:
    for folder in ("include", "src"):
        for file in sorted(path for path in (root / folder).rglob("*") if path.suffix in SUFFIXES):
            name = file.relative_to(root / folder).as_posix()
            owner = layer_of(name) if folder == "src" else None
            if folder == "src" and owner is None:
                yield f"src/{name}: is in no layer. Move it, or add its folder to {Path(__file__).name}"
                continue
            for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
                if (match := INCLUDE.match(line)) and (fault := fault_of(owner, match[1])):
                    yield f"{folder}/{name}:{number}: {fault}"


def main() -> int:
    found = list(faults(Path(sys.argv[1])))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
