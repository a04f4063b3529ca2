"""The GIL, Ctrl-C, forks and exits."""

import pytest
from tiny import run_python

RUNTIME = "held = reprise.Runtime(LLAMA, max_batch=1, **ENDLESS)\n"
PIPELINE = "held = reprise.Pipeline(LLAMA, runner='llm', **ENDLESS)\n"
SHORT = {RUNTIME: "held.generate('Hi', **GREEDY)", PIPELINE: "held.run(text='Hi', params={'max_generate_length': 2})"}
WAITS = {
    "generate": (RUNTIME, "held.generate('Hi', ignore_eos=True)"),
    "stream": (RUNTIME, "list(held.stream('Hi', ignore_eos=True))"),
    "batch": (RUNTIME, "held.generate_batch(['Hi'] * 3, ignore_eos=True)"),
    "pipeline": (PIPELINE, "held.run(text='Hi', params={'ignore_eos': True})"),
}
# The timer's thread runs only if the wait has released the GIL.
CTRL_C = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
CTRL_C += "threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()\n"


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_raises_and_frees_the_only_slot_while_its_traceback_lives(name):
    load, wait = WAITS[name]
    code = (
        f"{load}{CTRL_C}try: {wait}\nexcept KeyboardInterrupt as error: kept = error\n{SHORT[load]}\nprint(repr(kept))"
    )
    assert run_python(code) == "KeyboardInterrupt()\n"


def test_ctrl_c_raises_while_a_download_hangs(tmp_path):
    hub = f"""
import socket
hub = socket.create_server(("127.0.0.1", 0))
os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{{hub.getsockname()[1]}}", HF_HOME="{tmp_path}", no_proxy="*")
os.environ.pop("HF_HUB_OFFLINE", None)
"""
    code = f"{hub}{CTRL_C}try: reprise.Runtime('some/model')\nexcept KeyboardInterrupt: print('interrupted')"
    assert run_python(code) == "interrupted\n"


@pytest.mark.parametrize("name", WAITS)
def test_the_interpreter_exits_while_a_daemon_thread_waits(name):
    load, wait = WAITS[name]
    slow_exit = "class Slow:\n  def __del__(self, sleep=time.sleep): sleep(0.15)\nimport sys; sys.slow = Slow()"
    run_python(f"{load}threading.Thread(target=lambda: {wait}, daemon=True).start()\ntime.sleep(0.1)\n{slow_exit}")


@pytest.mark.parametrize("load", SHORT, ids=["runtime", "pipeline"])
def test_a_forked_child_is_refused_and_can_exit(load):
    child = f"try: {SHORT[load]}\n  except reprise.UnsupportedError as error: print(error)"
    assert "forked" in run_python(f"{load}if os.fork() == 0:\n  {child}\nelse:\n  assert os.wait()[1] == 0")
