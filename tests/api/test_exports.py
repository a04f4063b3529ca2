"""The shared library exports what the public headers declare, and nothing else."""

import os
import re
import subprocess
from pathlib import Path

LIBRARY = Path(os.environ["REPRISE_BIN"]).parents[1] / "packaging/libreprise.so"
HEADERS = "".join(file.read_text() for file in (Path(__file__).parents[2] / "include/reprise").glob("*.h"))
CODE = re.sub(r"//.*|/\*.*?\*/|\bfriend .*", "", HEADERS)


def exported():
    lines = subprocess.check_output(["nm", "-DCj", "--defined-only", LIBRARY], text=True).splitlines()
    return [re.sub(r"^\w+ for |\[abi:\w+\]|\(.*", "", line).split("::") for line in lines]


def test_every_declared_function_is_exported():
    declared = re.findall(r"^ *(?:\S+ ){0,3}(~?\w+)\([^;]*?\)(?: const| noexcept)?;$", CODE, re.MULTILINE)
    assert {"submit", "readPipelineFile", "stepCohort", "~Pipeline"} <= set(declared)
    assert set(declared) <= {path[-1] for path in exported()}


def test_nothing_else_is():
    words = set(re.findall(r"\w+", CODE))
    strays = [path for path in exported() if not set(re.findall(r"\w+", " ".join(path[:3]))) <= words]
    assert strays == []
