"""Many clients at once."""

import json
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from protocols import peak_bytes
from serving import ENDLESS, completion, events_of

MEMORY = 96 << 20


def request_of(index):
    """Sampled, of varied lengths, and with one of four beginnings."""
    chance = random.Random(index)
    prompt = [3 + index % 4] * 100 + chance.choices(range(3, 300), k=chance.randrange(1, 300))
    return completion(chance.randrange(40, 120), prompt=prompt, temperature=1, seed=index, logprobs=1)


def answer_of(choices):
    scores = [score for choice in choices if choice["logprobs"] for score in choice["logprobs"]["token_logprobs"]]
    return "".join(choice["text"] for choice in choices), scores


def ask(server, index):
    """Every third client leaves: at once, or a few tokens into a stream."""
    streams = index % 2 == 0
    leaves = index % 3 == 0
    request = request_of(index) | {"stream": streams} | ({"max_tokens": 1500} if leaves else {})
    client = server.send("POST", "/v1/completions", request)
    if leaves:
        if streams:
            list(zip(range(index % 7), events_of(client.getresponse()), strict=False))
        return client.close()
    response = client.getresponse()
    return answer_of([each["choices"][0] for each in (events_of(response) if streams else [json.load(response)])])


# The small pool makes requests pre-empt each other.
@pytest.mark.parametrize(("model", "flags"), [("llama", ["--cache-pages", 96]), ("qwen3_5", [])])
def test_64_clients_and_1000_idle_connections(serve, model, flags):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    server = serve("--memory", MEMORY, *flags, model=model)
    with ExitStack() as stack, ThreadPoolExecutor(64) as pool:
        for _ in range(1000):
            stack.enter_context(server.connect())
        answers = list(pool.map(lambda index: ask(server, index), range(64)))
        server.await_load(running=0, waiting=0)
        metrics = server.metrics()
    assert metrics["reprise_http_connections"] > 1000
    assert metrics["reprise_cache_held_bytes"] == 0

    alone = serve("--no-reuse", model=model)
    for index, answer in enumerate(answers):
        if index % 3 != 0:
            assert answer == answer_of(alone.post("/v1/completions", request_of(index)).json["choices"])
    assert peak_bytes(server) <= MEMORY


def test_the_largest_bodies_stay_within_the_memory(serve):
    server = serve("--memory", MEMORY, "--cache-pages", 64, "--max-body", "256K")
    before = peak_bytes(server)
    room = (256 << 10) - 100
    bodies = [
        b'{"prompt":"%s"}' % (b"a" * room),
        b'{"prompt":"%s"}' % (b"a b," * (room // 4)),
        b'{"prompt":[%s3]}' % (b"3," * (room // 2)),
        b'{"unknown":[%s0]}' % (b"[0]," * (room // 4)),
        b'{"messages":[%s]}' % b",".join([b'{"role":"user","content":""}'] * (room // 29)),
    ]

    def status_of(body):
        return server.post("/v1/chat/completions" if b"messages" in body else "/v1/completions", body).status

    with ThreadPoolExecutor(32) as pool:
        statuses = set(pool.map(status_of, bodies * 8))
    assert 400 in statuses and statuses <= {400, 429}
    # What the manual promises for bodies.
    assert peak_bytes(server) - before <= 112 * (256 << 10)


def test_a_long_prompt_pauses_other_streams_for_one_chunk_at_most(serve):
    chunk, length = 128, 4096
    server = serve(*ENDLESS, "--prefill-chunk", chunk, "--draft", "none")
    other = server.send("POST", "/v1/completions", completion(None, stream=True))
    next(events_of(other.getresponse()))
    names = ["reprise_prompt_tokens_computed_total", "reprise_generated_tokens_total"]
    start = server.metrics()[names[0]]

    long = server.send("POST", "/v1/completions", completion(1, prompt=[3 + i % 251 for i in range(length)]))
    samples = []
    while not samples or samples[-1][0] < start + length:
        metrics = server.metrics()
        samples.append([metrics[name] for name in names])
    assert long.getresponse().status == 200

    # Each sample is of one moment between two steps, and only the other stream generates until the prompt is done.
    during = [sample for sample in samples if start < sample[0] < start + length]
    assert len({computed for computed, _ in during}) > 1
    for (computed, generated), (computed_next, generated_next) in zip(during, during[1:], strict=False):
        assert computed_next - computed <= chunk * (generated_next - generated)
