import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPRISE_BIN", ROOT / "build/bin/reprise")).resolve().parents[1]
CHAT = json.loads((ROOT / "tests/fixtures/cli/expected.json").read_text())["chat"]  # by transformers


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=3600, **{"input": b"", **options})
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode(errors="replace")


def require(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def assert_answers(*command):
    """The main job, on the model in the working folder."""
    flags = ["-m", "model", "--weights", "stored", "--kv", "f32", "--temperature", 0, "--max-tokens", 8, "--json"]
    answer = run(*command, "run", "--system", "Be brief.", "Why is the sky blue?", *flags)
    assert json.loads(answer)["output_token_ids"] == CHAT["ids"]


def assert_loads_its_own_onnx_runtime(*command):
    """Only ONNX Runtime itself can say that a voice is damaged."""
    ids = {"_": [0], "^": [1], "$": [2]}
    voice = {"audio": {"sample_rate": 16000}, "phoneme_type": "text", "phoneme_id_map": ids}
    Path("voice.onnx.json").write_text(json.dumps(voice))
    Path("voice.onnx").write_text("no model")
    speak = ["pipeline", "run", "-m", "voice.onnx", "--text", "Hi", "--out-audio", "hi.wav"]
    done = subprocess.run([*command, *speak], capture_output=True, text=True, env={**os.environ, "LD_DEBUG": "files"})
    assert "is no Piper voice that ONNX Runtime can load" in done.stderr
    loaded = [line for line in done.stderr.splitlines() if "calling init" in line and "onnxruntime" in line]
    assert len(loaded) == 1 and "/lib/reprise/" in loaded[0] and str(BUILD) not in loaded[0]
