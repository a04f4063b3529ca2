"""Other people's Python programs, for the slow tier."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

only_in_full = pytest.mark.skipif(os.environ.get("REPRISE_FULL") != "1", reason="only with REPRISE_FULL=1")


def installed(name: str, requirement: str) -> Path:
    """The bin folder of an environment under build/, which is made on first use."""
    home = Path(__file__).resolve().parents[2] / "build/clients" / name
    stamp = home / "installed"
    if not stamp.exists() or stamp.read_text() != requirement:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, home], check=True)
        subprocess.run([*uv, "pip", "install", "--python", home / "bin/python", requirement], check=True)
        stamp.write_text(requirement)
    return home / "bin"
