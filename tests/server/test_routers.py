"""Three replicas behind each router, as the files under deploy/ set them up."""

import hashlib
import http.client
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from other_programs import installed, only_in_full
from serving import ENDLESS, PATIENCE, ROOT, Client, events_of, wait_until

pytestmark = only_in_full

CHAT = "/v1/chat/completions"
CONVERSATIONS, TURNS = 12, 4
SYSTEM = {"role": "system", "content": "You help the driver of a delivery van."}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def haproxy(port, replicas, folder):
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("haproxy is not installed")
    env = {f"REPLICA_{n}": f"127.0.0.1:{replica.port}" for n, replica in enumerate(replicas, 1)}
    env |= {"LISTEN": f"127.0.0.1:{port}", "ADMIN_SOCKET": str(folder / "admin")}
    return [program, "-f", ROOT / "deploy/haproxy.cfg"], env


def vllm_router(port, replicas, folder):
    env = {"PATH": f"{installed('vllm-router', 'vllm-router==0.1.17')}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    flags = ["--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    return [ROOT / "deploy/vllm-router.sh", *flags, "--worker-urls", *(replica.url for replica in replicas)], env


@pytest.fixture
def replicas(serve):
    return [serve(*ENDLESS) for _ in range(3)]


@pytest.fixture(params=[haproxy, vllm_router])
def router(request, replicas, tmp_path_factory):
    client = Client("127.0.0.1", free_port())
    client.folder = tmp_path_factory.mktemp("router")  # short enough for a socket's name
    command, env = request.param(client.port, replicas, client.folder)
    process = subprocess.Popen(list(map(str, command)), env={**os.environ, **env})

    def answers():
        assert process.poll() is None
        with suppress(OSError):
            return client.get("/health").status == 200

    try:
        wait_until(answers)
        yield client
    finally:
        process.kill()
        process.wait()


def question(conversation, turn):
    return {"role": "user", "content": hashlib.sha512(f"{conversation} {turn}".encode()).hexdigest()}


def body(messages, **fields):
    return {"model": "any", "messages": messages, "max_tokens": 32, "temperature": 1, "seed": 5, **fields}


def converse(clients, opening=(SYSTEM,)):
    """Holds the conversations at once, and gives them with the tokens reused. Each turn goes to the next client."""
    histories = [list(opening) for _ in range(CONVERSATIONS)]

    def take_turn(number, turn):
        history, client = histories[number], clients[(turn + number) % len(clients)]
        history.append(question(number, turn))
        response = client.post(CHAT, body(history, ignore_eos=True))
        assert response.status == 200, response.body
        history.append({"role": "assistant", "content": response.json["choices"][0]["message"]["content"]})
        return response.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        turns = [sum(pool.map(take_turn, range(CONVERSATIONS), [turn] * CONVERSATIONS)) for turn in range(TURNS)]
    return histories, sum(turns)


def answered(replica):
    return replica.metrics().get("reprise_answers_total", 0)


class Listener(threading.Thread):
    """Reads an answer that never ends by itself."""

    def __init__(self, client, messages):
        super().__init__(daemon=True)
        self.messages, self.text = messages, ""
        self.connection = client.send("POST", CHAT, body(messages, stream=True, max_tokens=900_000, ignore_eos=True))
        self.socket = self.connection.sock
        self.start()
        wait_until(lambda: len(self.text) > 100)

    def run(self):
        with suppress(OSError, ValueError, http.client.HTTPException):
            for event in events_of(self.connection.getresponse()):
                self.text += "".join(choice["delta"].get("content") or "" for choice in event.get("choices", []))

    def assert_goes_on(self):
        length = len(self.text)
        wait_until(lambda: len(self.text) > length or not self.is_alive())
        assert self.is_alive()

    def leave(self):
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.join(PATIENCE)


@pytest.fixture
def listeners(router, replicas):
    """Streams under way, on every replica."""
    with ExitStack() as stack:
        started = []
        while not all(running(replica) for replica in replicas):
            assert len(started) < CONVERSATIONS, "a replica gets no requests"
            started.append(Listener(router, [SYSTEM, question(len(started), 0)]))
            stack.callback(started[-1].leave)
        yield started


def running(replica):
    return replica.metrics()["vllm:num_requests_running"]


@pytest.mark.parametrize("opening", [(SYSTEM,), ()], ids=["system", "no_system"])
def test_conversations_keep_the_reuse_of_a_single_server(router, replicas, serve, opening):
    expected, alone = converse([serve()], opening)
    histories, reused = converse([router], opening)
    shares = [answered(replica) for replica in replicas]
    _, by_turns = converse([serve() for _ in replicas], opening)
    print(f"reused {reused} tokens of a single server's {alone}; by turns {by_turns}; shares {shares}")
    assert histories == expected
    assert reused >= 0.9 * alone > by_turns
    assert all(shares)


def test_killing_a_replica_loses_only_its_streams_and_retries_give_the_same(router, replicas, listeners, serve):
    doomed = running(replicas[0])
    replicas[0].kill()
    wait_until(lambda: sum(not listener.is_alive() for listener in listeners) >= doomed)
    lost = [listener for listener in listeners if not listener.is_alive()]
    assert len(lost) == doomed
    for listener in lost:
        retried = router.post(CHAT, body(listener.messages, max_tokens=200, ignore_eos=True))
        assert retried.json["choices"][0]["message"]["content"][:100] == listener.text[:100]
    for listener in set(listeners) - set(lost):
        listener.assert_goes_on()
        listener.leave()
    assert converse([router])[0] == converse([serve()])[0]
    for replica in replicas[1:]:
        replica.await_load(0, 0)


def test_a_replica_that_is_told_to_stop_finishes_its_streams_and_loses_no_request(router, replicas, listeners):
    replicas[0].process.terminate()
    for number in range(CONVERSATIONS):
        assert router.post(CHAT, body([SYSTEM, question(number, 0)])).status == 200
    for listener in listeners:
        listener.assert_goes_on()
        listener.leave()
    assert replicas[0].process.wait(PATIENCE) == 0


@pytest.mark.parametrize("router", [haproxy], indirect=True)
def test_haproxy_follows_a_session_id_and_drains_on_command(router, replicas):
    def ask(number):
        assert router.post(CHAT, body([question(number, 0)]), {"x-session-id": "one"}).status == 200

    for number in range(CONVERSATIONS):
        ask(number)
    (chosen,) = [n for n, replica in enumerate(replicas) if answered(replica)]
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect(str(router.folder / "admin"))
        admin.sendall(f"set server replicas/replica{chosen + 1} state drain\n".encode())
        assert admin.recv(1000).strip() == b""
    ask(0)
    assert answered(replicas[chosen]) == CONVERSATIONS
