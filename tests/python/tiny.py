import json
import os
import subprocess
import sys

from made_media import FIXTURES

LLAMA = FIXTURES / "models/llama"
EXPECTED = json.loads((FIXTURES / "cli/expected.json").read_text())  # by transformers
MESSAGES, CHAT = EXPECTED["messages"], EXPECTED["chat"]
EXACT = {"weights": "stored", "kv": "f32", "threads": 1}
GREEDY = {"temperature": 0, "max_tokens": 8}
# With `ignore_eos`, an answer then lasts until it is stopped, so that no test races the model.
ENDLESS = {"context": 1_000_000, "threads": 1}
PATIENCE = 120


def run_python(code):
    """Runs it in an interpreter of its own, which must end well, and gives its output."""
    start = "import os, signal, threading, time, reprise; from tiny import *\n"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-B", "-c", start + code], env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
