"""Runs clang-tidy on each compiled file that has not already passed as it is.

Usage, from the root: run_tidy.py CLANG_TIDY COMPILE_COMMANDS.json...
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Outside the build folder, so that a fresh clone profits too.
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reprise-lint"

# GCC's flags are in the databases, and a cross build's GCC is not inside its sysroot.
OPTIONS = [
    "--quiet",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-ignored-optimization-argument",
    "--extra-arg=--gcc-toolchain=/usr",
]


@dataclass(frozen=True)
class Unit:
    file: str
    folder: Path
    command: list[str]


def read_units(databases: list[str]) -> list[Unit]:
    """A file that several builds compile is checked as the first compiles it."""
    units: dict[str, Unit] = {}
    for database in map(Path, databases):
        for entry in json.loads(database.read_text()):
            if Path(entry["file"]).parent.name != "Unity":  # where CMake writes the files that join others
                units.setdefault(entry["file"], Unit(entry["file"], database.parent, shlex.split(entry["command"])))
    return list(units.values())


def fingerprint(unit: Unit, settings: str) -> str:
    """Covers the linter, the flags, and the text of the file and of the project's headers that it includes."""
    output = unit.command.index("-o")
    command = unit.command[:output] + unit.command[output + 2 :]
    rule = subprocess.run([*command, "-MM"], cwd=unit.folder, capture_output=True, text=True).stdout
    digest = hashlib.sha256(f"{settings}{command}".replace(str(Path.cwd()), "").encode())
    for source in shlex.split(rule.replace("\\\n", ""))[1:]:
        digest.update(hashlib.sha256((unit.folder / source).read_bytes()).digest())
    return digest.hexdigest()


def check(unit: Unit, clang_tidy: str, settings: str) -> bool:
    key = fingerprint(unit, settings)
    if (PASSED / key).exists():
        return True
    result = subprocess.run([clang_tidy, *OPTIONS, "-p", unit.folder, unit.file], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    elif key == fingerprint(unit, settings):  # the file may have been edited meanwhile
        (PASSED / key).touch()
    return result.returncode == 0


def main() -> int:
    clang_tidy, *databases = sys.argv[1:]
    version = subprocess.run([clang_tidy, "--version"], capture_output=True, text=True, check=True).stdout
    settings = f"{version}{OPTIONS}{Path('.clang-tidy').read_text()}"
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, clang_tidy, settings), read_units(databases)))
    print(f"{sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
