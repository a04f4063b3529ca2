"""Answers JSON Lines of requests on a Ray cluster, as `reprise batch` does on one machine.

    python examples/ray_batch.py requests.jsonl answers/ --model MODEL --workers 8 --threads 4 --memory 4G

The input is a file, a folder or a URL that every node can read, and the output a folder that every node can write.
"""

import argparse
import json
from typing import Any

import ray
import reprise

# A batch file does not take its sampling from the model, and has other names for two settings.
DEFAULTS: reprise.Settings = {
    "temperature": 1.0,
    "top_p": 0.8,
    "top_k": 50,
    "min_p": 0,
    "repetition_penalty": 1.0,
    "max_tokens": 256,
}
KEYWORDS = {"messages": "prompt", "prompt_token_ids": "prompt", "max_generate_length": "max_tokens"}
KEYWORDS |= {"sampling_seed": "seed"}


def read_request(line: str) -> Any:
    """The key "id" is the caller's own."""
    request = {KEYWORDS.get(key, key): value for key, value in json.loads(line).items() if key != "id"}
    if request.get("logit_bias"):
        request["logit_bias"] = {int(token): bias for token, bias in request["logit_bias"].items()}
    return request


class Answerer:
    """Ray keeps one in each worker, and makes another where a worker dies."""

    def __init__(self, model: str, threads: int, memory: str) -> None:
        self.runtime = reprise.Runtime(model, threads=threads, memory=memory)

    def __call__(self, rows: dict[str, Any]) -> dict[str, Any]:
        lines = [str(line) for line in rows["text"]]
        requests, results = {}, {}
        for index, line in enumerate(lines):
            try:
                requests[index] = read_request(line)
            except (ValueError, AttributeError) as error:
                results[index] = reprise.Result("error", error=ValueError(f"the line is no request: {error}"))
        answers = self.runtime.generate_batch(requests.values(), keep_errors=True, **DEFAULTS)
        results.update(zip(requests, answers, strict=True))
        ordered = [results[index] for index in range(len(lines))]
        return {
            "request": lines,
            "output_text": [result.text for result in ordered],
            "output_token_ids": [result.token_ids for result in ordered],
            "finish_reason": [result.finish_reason for result in ordered],
            "error": [str(result.error or "") for result in ordered],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--model", required=True, help="a hub name, or a path that every node has")
    parser.add_argument("--workers", type=int, default=1, help="copies of the model")
    parser.add_argument("--threads", type=int, default=1, help="cores for each")
    parser.add_argument("--memory", default="4G", help="the limit for each")
    parser.add_argument("--block", type=int, default=256, help="requests that a worker takes at once, and can lose")
    arguments = parser.parse_args()

    lines = ray.data.read_text(arguments.input).repartition(target_num_rows_per_block=arguments.block)
    answers = lines.map_batches(
        Answerer,
        fn_constructor_args=(arguments.model, arguments.threads, arguments.memory),
        batch_size=arguments.block,
        num_cpus=arguments.threads,
        # Fewer will do while a node is down.
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=arguments.workers, max_size=arguments.workers),
    )
    answers.write_json(arguments.output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
