"""Other people's programs, unchanged, against the server. Each is installed under build/ on first use."""

import json
import os
import subprocess

import pytest
from other_programs import installed, only_in_full
from scripted_model import write_scripted_model
from serving import MODELS

pytestmark = only_in_full

REQUIREMENTS = {"lm-eval": "lm-eval[api]==0.4.13", "guidellm": "guidellm==0.8.1", "aider": "aider-chat==0.86.2"}
# So that they talk to nothing but the server.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}

# The right choice comes first. The log-likelihoods are those of transformers, in fp32.
QUIZ = [
    ("The capital of France is", {"Paris": -0.7565, "a banana": -19.7327}),
    ("Water freezes at zero degrees", {"Celsius": -0.4184, "of freedom in café": -38.6078}),
    ("Two plus two equals", {"four": -2.3527, "nineteen thousand": -11.6979}),
]


@pytest.fixture
def run(tmp_path):
    def run_program(name, *arguments):
        environment = {**os.environ, **OFFLINE, "HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hub")}
        command = [installed(name, REQUIREMENTS[name]) / name, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_program


def test_lm_eval_gets_the_scores_of_transformers(serve, real_model, run, tmp_path):
    server = serve("--weights", "stored", "--kv", "f32", model=real_model)
    rows = [json.dumps({"text": text, "choices": list(choices)}) for text, choices in QUIZ]
    (tmp_path / "quiz.jsonl").write_text("\n".join(rows))
    common = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "quiz.jsonl"}}, "test_split": "test"}
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
        "write": {"doc_to_target": "{{choices[0]}}", "generation_kwargs": {"until": [".", ","], "max_gen_toks": 4}},
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name, "doc_to_text": "text", **common, **task}))

    model = ["--model", "local-completions", "--model_args", f"model=any,base_url={server.url}/v1/completions"]
    output = ["--output_path", "out", "--log_samples"]
    run("lm-eval", *model, "--include_path", ".", "--tasks", "choose,write", "--batch_size", 4, *output)

    def samples(task):
        (path,) = tmp_path.glob(f"out/*/samples_{task}_*.jsonl")
        return [json.loads(line)["filtered_resps"] for line in path.read_text().splitlines()]

    for (_, choices), scores in zip(QUIZ, samples("choose"), strict=True):
        assert [float(score) for score, _ in scores] == pytest.approx(list(choices.values()), abs=0.01)
    assert samples("write")[0] == [" Paris"]


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_guidellm(serve, run, tmp_path, route):
    server = serve()
    options = {
        "backend": f"openai_http,target={server.url},request_format={route}",
        "tokenizer": f"huggingface_auto,model={MODELS / 'llama'}",
        "profile": "concurrent,streams=4",
        "constraint": "max_requests,count=12",
        "data": "synthetic_text,prompt_tokens=64,output_tokens=16",
        "output": "json,path=report.json",
    }
    run("guidellm", "run", *(f"--{name}=kind={value}" for name, value in options.items()))
    requests = json.loads((tmp_path / "report.json").read_text())["benchmarks"][0]["requests"]
    assert requests["errored"] == []
    assert [request["output_tokens"] for request in requests["successful"]] == [16] * 12


def ask_aider(run, tmp_path, server):
    (tmp_path / "greeting.py").write_text('print("Hello")\n')
    # Without it, aider downloads a list of models.
    facts = {"openai/local": {"max_input_tokens": 8000, "litellm_provider": "openai", "mode": "chat"}}
    (tmp_path / ".aider.model.metadata.json").write_text(json.dumps(facts))
    quiet = "analytics check-update show-release-notes detect-urls suggest-shell-commands auto-lint git pretty"
    model = ["--model", "openai/local", "--openai-api-base", f"{server.url}/v1", "--openai-api-key", "none"]
    task = ["--yes-always", "--message", "Say Goodbye instead.", "greeting.py"]
    return run("aider", *model, *(f"--no-{name}" for name in quiet.split()), *task)


def test_aider_applies_the_edit_that_the_model_writes(serve, run, tmp_path, tmp_path_factory):
    model = write_scripted_model(tmp_path_factory.mktemp("scripted"), unasked="edit")
    ask_aider(run, tmp_path, serve("--context", 8192, model=model))
    assert (tmp_path / "greeting.py").read_text() == 'print("Goodbye")\n'


def test_aider_on_a_real_model_reuses_its_prompt(serve, real_model, run, tmp_path):
    server = serve("--temperature", 0, "--max-tokens", 40, model=real_model)
    for _ in range(2):
        assert "Tokens: " in ask_aider(run, tmp_path, server)
    assert server.metrics()["reprise_prompt_tokens_reused_total"] > 400
