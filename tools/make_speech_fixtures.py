#!/usr/bin/env python3
"""Writes tests/fixtures/speech: a tiny Whisper, spoken clips, and what transformers makes of them.

tools/make_speech_fixtures.py tiny    # the checkpoint, its features, logits and tokens
tools/make_speech_fixtures.py clips   # needs espeak-ng and ffmpeg
tools/make_speech_fixtures.py real    # the tokens of openai/whisper-tiny for those clips; downloads it
tools/make_speech_fixtures.py real --model openai/whisper-base   # a model that only the full test run uses
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from make_model_fixtures import random_tensor
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoTokenizer,
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

Case = dict[str, Any]

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "speech"
RATE = 16000
WINDOW_SECONDS = 2
LANGUAGES = ["en", "de", "fr"]
CONTROLS = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
CONTROLS += ["startoflm", "startofprev", "nocaptions", "notimestamps"]
IDS = {name: 256 + index for index, name in enumerate(CONTROLS)}
TIMESTAMPS = 50 * WINDOW_SECONDS + 1
FRAME_STEP = 11  # of the stored features

CONFIG = {
    "model_type": "whisper",
    "architectures": ["WhisperForConditionalGeneration"],
    "vocab_size": 256 + len(CONTROLS) + TIMESTAMPS,
    "num_mel_bins": 80,
    "d_model": 48,
    "encoder_layers": 2,
    "encoder_attention_heads": 3,
    "encoder_ffn_dim": 96,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 64,
    "max_source_positions": 50 * WINDOW_SECONDS,
    "max_target_positions": 40,
    "pad_token_id": IDS["endoftext"],
    "bos_token_id": IDS["endoftext"],
    "eos_token_id": IDS["endoftext"],
    "decoder_start_token_id": IDS["startoftranscript"],
}

TINY_CASES: dict[str, Case] = {
    "plain": {"seconds": 1.3},
    "german": {"seconds": 1.3, "language": "de"},
    "translated": {"seconds": 1.3, "language": "fr", "task": "translate"},
    "prompt": {"seconds": 1.3, "prompt": "names"},
    "timestamps": {"seconds": 2, "timestamps": True},
    "long": {"seconds": 13.37},
    "long_with_prompt": {"seconds": 7.5, "prompt": "names", "language": "en"},
    "english_only": {"seconds": 1.3, "english_only": True},
    "english_only_long": {"seconds": 5, "english_only": True},
}

SPOKEN = {
    "question": ("en-us", "What is the capital of France?"),
    "german": ("de", "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten."),
    "story": (
        "en-us",
        "The morning train left the station at seven. Most of the people on board were going to work in the city. "
        "A young woman opened her computer and began to write a letter. Outside the window, the river was full of "
        "yellow leaves. An old man asked the conductor about the next stop. The conductor looked at his watch and "
        "smiled. Two children were counting the animals in the fields. Their mother told them to be quiet. "
        "After an hour, the mountains disappeared behind the clouds. Everybody picked up their bags and moved to "
        "the doors. It was the beginning of another beautiful day.",
    ),
}

REAL_CASES: dict[str, Case] = {
    "plain": {"clip": "question"},
    "timestamps": {"clip": "question", "timestamps": True},
    "prompt": {"clip": "question", "prompt": "A quiz about Europe:"},
    "german": {"clip": "german"},
    "translated": {"clip": "german", "language": "de", "task": "translate"},
    "long": {"clip": "story"},
}


def warble(seconds: float) -> np.ndarray:
    """Two gliding tones that swell and fade. tests/support/speech_fixtures.h has the same formula."""
    t = np.arange(round(seconds * RATE)) / RATE
    low = np.sin(2 * np.pi * (700 * t + 90 * np.sin(4.3 * t)))
    high = np.sin(2 * np.pi * (4000 * t + 1900 * np.sin(1.7 * t)))
    return ((0.3 + 0.2 * np.sin(0.4 * t - 1)) * (low * np.cos(7 * t) + 0.5 * high)).astype(np.float32)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def write_tokenizer(folder: Path) -> list[int]:
    """Gives the tokens that are no letter or space."""
    vocabulary = {symbol: index for index, symbol in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in CONTROLS])
    tokenizer.add_tokens([AddedToken(f"<|{index / 50:.2f}|>") for index in range(TIMESTAMPS)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|startoftranscript|> <|notimestamps|> $A <|endoftext|>",
        special_tokens=[(f"<|{name}|>", IDS[name]) for name in ["startoftranscript", "notimestamps", "endoftext"]],
    )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "WhisperTokenizer"})
    return [
        index for symbol, index in vocabulary.items() if symbol != "Ġ" and not (symbol.isascii() and symbol.isalpha())
    ]


def write_checkpoint(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", CONFIG)
    english = {key: value for key, value in CONFIG.items() if key.endswith("token_id")} | {
        "is_multilingual": False,
        "max_length": CONFIG["max_target_positions"],
        "max_initial_timestamp_index": 10,
        "no_timestamps_token_id": IDS["notimestamps"],
        "prev_sot_token_id": IDS["startofprev"],
        "suppress_tokens": write_tokenizer(folder) + [IDS[name] for name in CONTROLS[1:-1]],
        "begin_suppress_tokens": [220, IDS["endoftext"]],
    }
    write_json(FIXTURES / "english_only_generation_config.json", english)
    languages = {
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": IDS[code] for code in LANGUAGES},
        "task_to_id": {task: IDS[task] for task in ["transcribe", "translate"]},
    }
    write_json(folder / "generation_config.json", english | languages)

    shapes = WhisperForConditionalGeneration(WhisperConfig(**CONFIG)).state_dict()
    tensors = {
        name: random_tensor(name, tuple(value.shape)) for name, value in shapes.items() if "proj_out" not in name
    }
    # These keep the signal's level through the convolutions, and let the text hold its own among the timestamps.
    for name in ["conv1", "conv2"]:
        tensors[f"model.encoder.{name}.weight"] /= 8
    tensors["model.decoder.embed_positions.weight"] *= 2
    tensors["model.decoder.layer_norm.weight"] *= 4
    tensors["model.decoder.embed_tokens.weight"][-TIMESTAMPS:] *= 0.75
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def features(extractor: Any, audio: np.ndarray) -> torch.Tensor:
    whole = {"truncation": False, "padding": "longest"} if len(audio) > extractor.n_samples else {}
    return extractor(audio, sampling_rate=RATE, return_tensors="pt", **whole).input_features


def transcribe(model: Any, tokenizer: Any, extractor: Any, audio: np.ndarray, case: Case) -> Case:
    heard = features(extractor, audio)
    timed = case.get("timestamps", False) or len(audio) > extractor.n_samples
    options: Case = {"return_timestamps": timed, "return_segments": True}
    language = "en"
    if model.generation_config.is_multilingual:
        language = case.get("language") or tokenizer.decode(
            model.detect_language(heard, num_segment_frames=extractor.nb_max_frames)
        ).strip("<|>")
        options |= {"language": language, "task": case.get("task", "transcribe")}
    if "prompt" in case:
        options["prompt_ids"] = tokenizer.get_prompt_ids(case["prompt"], return_tensors="pt")
    parts = model.generate(heard, force_unique_generate_call=not timed, **options)["segments"][0]
    end = model.generation_config.eos_token_id
    segments = [
        {
            "start": round(float(part["start"]), 2),
            "end": round(float(part["end"]), 2),
            "tokens": part["tokens"].tolist(),
        }
        for part in parts
    ]
    if not timed:
        # A random model writes timestamps unasked, at which transformers cuts its answer.
        segments = [{"tokens": [token for token in parts[0]["result"][parts[0]["idxs"][0] :].tolist() if token != end]}]
    text = tokenizer.decode(
        [token for part in segments for token in part["tokens"] if token < end], clean_up_tokenization_spaces=False
    )
    return {"given": case, "language": language, "text": text.lstrip(" "), "timed": timed, "segments": segments}


def make_tiny() -> None:
    folder = FIXTURES / "whisper"
    write_checkpoint(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    extractors = {bins: WhisperFeatureExtractor(bins, chunk_length=WINDOW_SECONDS) for bins in [80, 128]}

    arrays = {
        f"mel_{bins}_{name}": features(extractor, warble(seconds))[0].T.flip(0)[::FRAME_STEP].flip(0).contiguous()
        for bins, extractor in extractors.items()
        for name, seconds in [("padded", 1.3), ("whole", 2)]
    }
    tokens = torch.arange(3, 366, 33)
    arrays["tokens"] = tokens.float()
    arrays["logits"] = model(features(extractors[80], warble(1.3)), decoder_input_ids=tokens[None]).logits[0]
    save_file(arrays, FIXTURES / "tiny.safetensors")

    results = {}
    for name, case in TINY_CASES.items():
        file = "../english_only_generation_config.json" if case.get("english_only") else "generation_config.json"
        model.generation_config = GenerationConfig(**json.loads((folder / file).read_text()))
        results[name] = transcribe(model, tokenizer, extractors[80], warble(case["seconds"]), case)
    assert len({result["text"] for result in results.values()}) == len(results), "a wrong option would go unseen"
    write_json(FIXTURES / "tiny.json", results)


def make_clips() -> None:
    for name, (voice, text) in SPOKEN.items():
        speak = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
        wav = subprocess.run(speak, check=True, capture_output=True).stdout
        encode = ["ffmpeg", "-v", "error", "-y", "-i", "-", "-ar", str(RATE), "-b:a", "16k", "-bitexact"]
        subprocess.run([*encode, str(FIXTURES / f"{name}.opus")], input=wav, check=True)


def make_real(name: str) -> None:
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    extractor = WhisperFeatureExtractor.from_pretrained(name)
    results = {}
    for title, case in REAL_CASES.items():
        audio, rate = soundfile.read(FIXTURES / f"{case['clip']}.opus", dtype="float32")
        assert rate == RATE
        results[title] = transcribe(model, tokenizer, extractor, audio, case)
    write_json(FIXTURES / f"{name.split('/')[-1]}.json", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["tiny", "clips", "real"])
    parser.add_argument("--model", action="append", help="for `real`; may be repeated")
    arguments = parser.parse_args()
    FIXTURES.mkdir(exist_ok=True)
    torch.set_grad_enabled(False)
    if "tiny" in arguments.parts:
        make_tiny()
    if "clips" in arguments.parts:
        make_clips()
    if "real" in arguments.parts:
        for name in arguments.model or ["openai/whisper-tiny"]:
            make_real(name)


if __name__ == "__main__":
    main()
