"""The transport, the server's own routes and its life as a process."""

import json
import signal
import socket
import subprocess

import pytest
from serving import ENDLESS, PATIENCE, PROGRAM, completion, events_of, read_all, wait_until

CHAT = {"messages": [{"role": "user", "content": "Tell me about the sea. " * 4}], "max_tokens": 8, "ignore_eos": True}


def test_health_and_version(server):
    assert server.get("/health").status == 200
    told = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True).stdout.split()[-1]
    assert server.get("/version?x=1").json == {"version": told}


def test_head_options_and_wrong_methods(server):
    head = server.request("HEAD", "/")
    assert (head.status, head.body) == (200, b"")
    assert int(head.headers["Content-Length"]) == len(server.get("/").body)
    assert server.request("OPTIONS", "/v1/completions").status == 204
    wrong = server.get("/v1/completions")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST, OPTIONS")


def test_an_unknown_path_gets_advice(server):
    missing = server.post("/chat/completions", CHAT)
    assert missing.status == 404 and "Add /v1" in missing.json["error"]["message"]
    assert server.get("/%ff%00/../index.html").json["error"]["message"]


def test_one_connection_serves_streams_chunked_bodies_and_errors(server):
    connection = server.send("POST", "/v1/completions", completion(stream=True))
    first = connection.sock
    streamed = "".join(event["choices"][0]["text"] for event in events_of(connection.getresponse()))
    connection.request("POST", "/v1/completions", b"{")
    assert "error" in json.load(connection.getresponse())
    connection.request("POST", "/v1/completions", (bytes([byte]) for byte in json.dumps(completion()).encode()))
    assert json.load(connection.getresponse())["choices"][0]["text"] == streamed
    assert connection.sock is first


def test_expect_continue(server):
    body = json.dumps(completion()).encode()
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
    with server.connect() as client:
        client.sendall(head % len(body))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 200")
    with server.connect() as client:
        client.sendall(head % 10**9)
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_http_1_0_streams_without_chunks(server):
    body = json.dumps(completion(stream=True)).encode()
    with server.connect() as client:
        client.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        head, events = read_all(client).split(b"\r\n\r\n")
    assert b"chunked" not in head and events.startswith(b"data: {") and events.endswith(b"data: [DONE]\n\n")


def test_ipv6(serve):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = serve("--host", "::1")
    assert server.url.startswith("http://[::1]:") and server.get("/health").status == 200
    assert server.get("/health", {"Host": "example.com"}).status == 403


def test_metrics_agree_with_the_responses(serve):
    server = serve("--served-model-name", 'tiny "one"')
    usages = [server.post("/v1/chat/completions", CHAT).json["usage"] for _ in range(2)]
    server.get("/nowhere")
    metrics = server.metrics()
    reused = usages[1]["prompt_tokens_details"]["cached_tokens"]
    assert metrics["reprise_prompt_tokens_reused_total"] == reused > 0
    assert metrics["reprise_prompt_tokens_computed_total"] == 2 * usages[0]["prompt_tokens"] - reused
    assert metrics["reprise_generated_tokens_total"] == 16
    assert metrics['reprise_answers_total{reason="length"}'] == 2
    assert metrics['reprise_cache_lookups_total{source="memory"}'] == 1
    assert metrics['reprise_http_responses_total{route="/v1/chat/completions",status="200"}'] == 2
    assert metrics['reprise_http_responses_total{route="other",status="404"}'] == 1
    assert metrics['reprise_time_to_first_token_seconds_bucket{le="+Inf"}'] == 2
    assert 0 < metrics["reprise_time_to_first_token_seconds_sum"] < metrics["reprise_answer_seconds_sum"]
    assert 0 < metrics["reprise_cache_cached_bytes"] < metrics["reprise_cache_capacity_bytes"]
    assert metrics['vllm:kv_cache_usage_perc{model_name="tiny \\"one\\""}'] == 0


def test_a_waiting_stream_is_kept_alive_and_leaves_the_queue_when_closed(serve):
    server = serve(*ENDLESS, "--max-batch", 1)
    running = server.send("POST", "/v1/completions", completion(None))
    server.await_load(running=1, waiting=0)
    assert 0 < server.metrics()["vllm:kv_cache_usage_perc"] <= 1

    waiting = server.send("POST", "/v1/completions", completion(stream=True))
    stream = waiting.getresponse()
    assert stream.status == 200 and stream.readline().startswith(b":")
    server.await_load(running=1, waiting=1)
    waiting.close()
    server.await_load(running=1, waiting=0)
    running.close()
    server.await_load(running=0, waiting=0)
    assert server.metrics()["reprise_cache_held_bytes"] == 0


@pytest.mark.parametrize("stream", [False, True])
def test_closing_during_prefill_stops_it_and_keeps_the_prefix(serve, stream):
    server = serve(*ENDLESS, "--prefill-chunk", 64)
    prompt = [3 + i % 251 for i in range(200_000)]
    client = server.send("POST", "/v1/completions", completion(prompt=prompt, stream=stream))
    wait_until(lambda: server.metrics()["reprise_prompt_tokens_computed_total"])
    client.close()
    server.await_load(running=0, waiting=0)
    computed = int(server.metrics()["reprise_prompt_tokens_computed_total"])
    assert computed < len(prompt)
    again = server.post("/v1/completions", completion(1, prompt=prompt[: computed + 1])).json
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == computed


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_drains_and_then_flushes_the_cache(serve, tmp_path, number, code):
    server = serve("--cache-dir", tmp_path)
    with server.connect() as idle:
        request = {**CHAT, "max_tokens": 1500, "stream": True, "stream_options": {"include_usage": True}}
        stream = server.send("POST", "/v1/chat/completions", request).getresponse()
        server.process.send_signal(number)
        assert read_all(idle) == b""
    assert list(events_of(stream))[-1]["usage"]["completion_tokens"] == 1500
    assert server.process.wait(PATIENCE) == code
    assert serve("--cache-dir", tmp_path).post("/v1/chat/completions", CHAT).json["cache"]["source"] == "disk"


def test_a_drain_has_its_limit(serve):
    server = serve(*ENDLESS, "--drain-timeout", 1)
    client = server.send("POST", "/v1/completions", completion(None))
    server.await_load(running=1, waiting=0)
    assert server.stop() == 0 and "--drain-timeout" in server.log
    client.close()


def refusal(*flags):
    """No model is loaded before a flag or the port is refused."""
    done = subprocess.run([PROGRAM, "serve", "-m", "./missing", *map(str, flags)], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_port_in_use_fails_first(server):
    code, message = refusal("--port", server.port)
    assert code == 1 and "already in use" in message and "--port" in message


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--port", 65536), ("--cors", "example.com"), ("--allow-host", "http://box"), ("--max-body", "1G")],
)
def test_bad_flags_are_named(flag, value):
    code, message = refusal("--port", 0, flag, value)
    assert code == 2 and flag in message


def test_an_empty_key_is_refused():
    assert refusal("--port", 0, "--api-key", "")[0] == 2


def test_an_adapter_cannot_have_the_models_name():
    code, message = refusal("--port", 0, "--served-model-name", "twin", "--lora", "twin=./adapter")
    assert code == 2 and "--served-model-name" in message
