"""Checkpoints that AWQ, GPTQ, compressed-tensors or ModelOpt wrote."""

import shutil
from pathlib import Path

import pytest
from driver import FIXTURES, LLAMA, Terminal, reprise


@pytest.fixture
def awq():
    folder = Path(shutil.copytree(FIXTURES / "quantized/awq", "awq"))
    for file in LLAMA.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "AWQ INT4 kept as Q4_1, the rest Q8_0"),
        (["--weights", "stored"], "AWQ INT4 kept as Q4_1, the rest F16"),
        (["--weights", "q4"], "AWQ INT4 rounded to Q4_0"),
    ],
)
def test_info_and_the_load_line_say_what_became_of_the_weights(awq, flags, words):
    assert words in reprise("info", "-m", awq, *flags).out
    assert f"weights {words}" in Terminal("run", "-m", awq, "--max-tokens", 1, *flags, "The sky").finish()


def test_info_counts_the_quantised_parameters(awq):
    # All of the layer's matrices but k_proj, which its maker was told to leave.
    parameters = 2 * 64 * 64 + 32 * 64 + 3 * 64 * 128
    assert reprise("info", "-m", awq, "--json").json["quantized"] == [
        {"format": "AWQ INT4", "action": "kept", "type": "Q4_1", "parameters": parameters}
    ]
    assert reprise("info", "-m", LLAMA, "--json").json["quantized"] == []


def test_a_gguf_written_from_it_keeps_the_integers_and_the_answer(awq):
    reprise("quantize", "-m", awq, "-o", "awq.gguf")
    assert "Q4_1" in reprise("info", "-m", "awq.gguf", "--json").json["stored_types"]
    greedy = ["--temperature", 0, "--max-tokens", 12, "--ignore-eos", "The sky"]
    assert reprise("run", "-m", "awq.gguf", *greedy).out == reprise("run", "-m", awq, *greedy).out
