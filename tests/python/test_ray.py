import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from other_programs import installed, only_in_full
from tiny import LLAMA

pytestmark = only_in_full

HERE = Path(__file__).resolve().parent
REQUESTS = 800
# Ray listens on every address, and its processes outlive a failure. So it gets a network and processes of its own.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
APART += ["sh", "-c", 'PATH=$PATH:/usr/sbin; ip link set lo up && "$@"', "sh"]
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "AWS_EC2_METADATA_DISABLED": "true"}


def request(number):
    prompt = {"messages": [{"role": "user", "content": f"Count to {number}."}]}
    own = [{}, {"temperature": 0}, {"stop": "ab", "logit_bias": {"2": -100}}, {"top_k": 5}][number % 4]
    return {**prompt, "sampling_seed": number, "max_generate_length": 48, **own}


def test_the_ray_job_equals_the_batch_command_also_when_a_node_is_killed(tmp_path):
    if subprocess.run([*APART, "true"]).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    lines = [*(json.dumps(request(number)) for number in range(REQUESTS)), '{"prompt_token_ids": [99999]}', "{oops"]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    command = [os.environ["REPRISE_BIN"], "batch", "in.jsonl", "-o", "out.jsonl", "-m", LLAMA, "--batch-size", "16"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 1

    def essence(answer):
        return answer.get("output_text", ""), answer.get("output_token_ids") or [], answer["finish_reason"]

    responses = map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())
    expected = sorted(zip(lines, map(essence, responses), strict=True))

    python = installed("ray", "ray[data]==2.61.0") / "python"
    job = [HERE.parents[1] / "examples/ray_batch.py", *(tmp_path / name for name in ("in.jsonl", "whole", "killed"))]
    with tempfile.TemporaryDirectory() as home:  # short enough for a socket's name
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        done = subprocess.run(
            [*APART, python, "-B", HERE / "ray_cluster.py", *job, "--model", LLAMA, "--workers", "2", "--block", "40"],
            env={**os.environ, **QUIET, "HOME": home, "RAY_TMPDIR": home},
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    killed = re.search(r"killed a node after (\d+) answers", done.stdout)
    print(killed[0])
    assert int(killed[1]) < REQUESTS
    for folder in ("whole", "killed"):
        rows = [json.loads(line) for file in (tmp_path / folder).iterdir() for line in file.read_bytes().splitlines()]
        assert sorted((row["request"], essence(row)) for row in rows) == expected
