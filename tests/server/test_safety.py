"""Who may call the server, and its limits."""

import json
import resource
import time

import pytest
from serving import ENDLESS, completion, read_all, wait_until

MESSAGE = {"model": "tiny", "max_tokens": 2, "messages": [{"role": "user", "content": "Hello"}]}
FRIEND = "https://app.example.com"


@pytest.fixture(scope="module")
def guarded(serve_module):
    flags = ["--allow-host", "Box.lan", "--cors", FRIEND, "--max-body", "64K", "--max-json-depth", 8]
    return serve_module(*flags, env={"REPRISE_API_KEY": "first-key,second-key", "REPRISE_LOG": "debug"})


def bearer(key="first-key"):
    return {"Authorization": f"Bearer {key}"}


def test_it_listens_on_loopback(server):
    assert server.host == "127.0.0.1"


@pytest.mark.parametrize("host", ["localhost:1", "127.0.0.1", "[::1]:8000", "host.docker.internal:8000", "BOX.lan"])
def test_known_names_pass(guarded, host):
    assert guarded.get("/health", {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize(
    "name", ["example.com", "localhost.example.com", "127.0.0.1.example.com", "localhost:1@example.com", "192.0.2.1"]
)
def test_other_names_are_refused(guarded, name):
    for header, value, fix in [("Host", name, "--allow-host"), ("Origin", f"http://{name}", "--cors")]:
        response = guarded.post("/v1/completions", completion(), {header: value, **bearer()})
        assert response.status == 403 and fix in response.json["error"]["message"]


def test_a_page_cannot_drive_the_default_server(server):
    for origin in ["null", FRIEND]:
        response = server.post("/v1/completions", completion(), {"Origin": origin, "Content-Type": "text/plain"})
        assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert server.get("/health", {"Host": "box.lan"}).status == 403


def test_cors_names_the_origins_allowed(guarded):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    allowed = guarded.request("OPTIONS", "/v1/completions", headers={"Origin": FRIEND, **asking})
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    streamed = guarded.post("/v1/completions", completion(stream=True), {"Origin": FRIEND, **bearer()})
    refused = guarded.post("/v1/completions", completion(), {"Origin": FRIEND})
    assert [each.headers["Access-Control-Allow-Origin"] for each in (allowed, streamed, refused)] == [FRIEND] * 3
    for origin in [FRIEND + ":8443", "http://localhost:3000"]:
        other = guarded.request("OPTIONS", "/v1/completions", headers={"Origin": origin, **asking})
        assert "Access-Control-Allow-Origin" not in other.headers


def test_keys(guarded):
    for headers in [bearer(), {"authorization": "bearer  second-key"}, {"x-api-key": "second-key", **bearer("stale")}]:
        assert guarded.get("/v1/models", headers).status == 200
    for headers in [{}, bearer(""), bearer("first"), bearer("first-key2"), {"Authorization": "first-key"}]:
        assert [guarded.get(path, headers).status for path in ("/v1/models", "/metrics")] == [401, 401]
    assert [guarded.get(path).status for path in ("/health", "/")] == [200, 200]


def test_each_key_has_its_own_cache(guarded):
    request = completion(prompt="A secret that only the first key's holder has told. " * 3)
    reports = [
        guarded.post("/v1/completions", request, bearer(key)).json["cache"]
        for key in ("first-key", "second-key", "first-key")
    ]
    assert reports[1] == reports[0] and reports[2]["computed_tokens"] < reports[0]["computed_tokens"]


def test_refusals_take_the_routes_shape(guarded):
    anthropic = guarded.post("/v1/messages?beta=true", MESSAGE).json
    assert (anthropic["type"], anthropic["error"]["type"]) == ("error", "authentication_error")
    assert guarded.post("/v1/messages", b" " * 70_000, bearer()).json["error"]["type"] == "request_too_large"
    assert guarded.get("/v1/nothing", {"anthropic-version": "2023-06-01"}).json["error"]["type"] == "not_found_error"
    assert list(guarded.post("/v1/chat/completions", MESSAGE).json) == ["error"]


def test_body_size(guarded):
    body = json.dumps(completion()).encode().ljust(64 << 10)
    assert guarded.post("/v1/completions", body, bearer()).status == 200
    assert guarded.post("/v1/completions", body + b" ", bearer()).status == 413
    # This client reads nothing before it has sent everything.
    assert guarded.post("/v1/completions", body * 256, bearer()).status == 413
    chunked = guarded.send("GET", "/health")
    chunked.getresponse().read()
    chunked.request("POST", "/v1/completions", iter([body, b" "]), bearer())
    assert chunked.getresponse().status == 413


def test_json_depth(guarded):
    assert guarded.post("/v1/completions", completion(unknown=[[[[[[[0]]]]]]]), bearer()).status == 200
    assert guarded.post("/v1/completions", completion(unknown=[[[[[[[[0]]]]]]]]), bearer()).status == 400
    assert guarded.post("/v1/completions", b"[" * 60_000, bearer()).status == 400


def test_neither_prompts_nor_keys_are_logged(guarded):
    guarded.post("/v1/completions?q=aardvark", completion(prompt="aardvark"), bearer())
    guarded.post("/v1/completions", b'{"prompt": "aardvark', bearer())
    guarded.post("/aardvark", {}, bearer("aardvark"))
    assert "/v1/completions" in guarded.log and "aardvark" not in guarded.log and "first-key" not in guarded.log


def test_queue_length(serve):
    server = serve(*ENDLESS, "--max-batch", 1, "--max-queue", 2)
    clients = [server.send("POST", "/v1/completions", completion(None)) for _ in range(3)]
    server.await_load(running=1, waiting=2)
    full = server.post("/v1/messages", MESSAGE)
    assert (full.status, full.json["error"]["type"]) == (429, "rate_limit_error") and int(full.headers["Retry-After"])
    assert server.get("/v1/models").status == 200
    for client in clients:
        client.close()
    server.await_load(running=0, waiting=0)
    assert server.post("/v1/messages", MESSAGE).status == 200


def test_each_choice_takes_a_place_in_the_queue(serve):
    server = serve(*ENDLESS, "--max-batch", 1, "--max-queue", 2)
    client = server.send("POST", "/v1/completions", completion(None, n=3, stream=True))
    stream = client.getresponse()
    assert stream.status == 200
    assert server.post("/v1/completions", completion()).status == 429
    client.close()


def test_idle_slow_and_stalled_connections_end(serve):
    server = serve(*ENDLESS, "--idle-timeout", 1, "--slow-timeout", 1)
    stalled = server.send("POST", "/v1/completions", completion(150_000, stream=True, logprobs=5))
    unread = stalled.getresponse()
    assert unread.status == 200
    with server.connect() as idle, server.connect() as slow:
        slow.sendall(b"POST /v1/completions HTTP/1.1\r\nHo")
        assert server.post("/v1/completions", completion()).status == 200
        assert read_all(idle) == b"" and read_all(slow).startswith(b"HTTP/1.1 408")
    server.await_load(running=0, waiting=0)
    assert server.metrics()["reprise_generated_tokens_total"] < 150_000
    stalled.close()


def test_connections_beyond_the_limit(serve):
    server = serve("--max-connections", 2)
    with server.connect() as busy, server.connect() as other:
        for client in (busy, other):
            client.sendall(b"GET /health HTTP/1.1\r\n")
        full = server.get("/health")
        assert full.status == 503 and "--max-connections" in full.json["error"]["message"]

        # An idle one makes room.
        other.sendall(b"Host: localhost\r\n\r\n")
        wait_until(lambda: time.sleep(0.2) or server.get("/health").status == 200)
        assert read_all(other).endswith(b'"ok"}')


def test_it_lives_within_the_limit_on_open_files(serve):
    server = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 160)))
    assert "ulimit -n" in server.log
    clients = [server.connect() for _ in range(300)]
    assert read_all(clients[-1]) == b""
    clients[0].sendall(b"GET /health HTTP/1.0\r\n\r\n")
    assert read_all(clients[0]).startswith(b"HTTP/1.1 200")
