import re
import signal

from driver import ENDLESS, EXACT, EXPECTED, GPT2, TINY, Terminal, reprise

SYSTEM, QUESTION = (message["content"] for message in EXPECTED["messages"])
SHORT = ["--temperature", 0, "--max-tokens", 8, "--ignore-eos"]


def open_chat(*arguments):
    chat = Terminal("chat", *TINY, *arguments)
    chat.expect("Ctrl-C stops.*> ")
    return chat


def prompt_tokens(chat):
    """Of the answer that is under way, once it has ended and the next prompt is up."""
    return int(chat.expect(r"\[prompt: ([\d,]+) tokens[^\n]*\n.*?> ")[1].replace(b",", b""))


def ask(chat, keys):
    chat.type(keys + "\n")
    return prompt_tokens(chat)


def test_piped_lines_are_messages_and_clear_starts_again():
    outcome = reprise("chat", *EXACT, *SHORT, "--system", SYSTEM, stdin=f"{QUESTION}\r\n\n/clear\n{QUESTION}")
    assert (outcome.out, outcome.err) == ((EXPECTED["chat"]["text"] + "\n") * 2, "")


def test_a_backslash_continues_a_message():
    assert reprise("chat", *TINY, *SHORT, stdin="one\\\ntwo\n").out == reprise("run", "one\ntwo", *TINY, *SHORT).out


def test_editing_keys_take_whole_characters_even_without_a_locale(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    wanted = reprise("run", "é日本!", *TINY, *SHORT, "--json").json["prompt_tokens"]
    chat = open_chat(*SHORT)
    left, up, backspace = "\x1b[D", "\x1b[A", "\x7f"
    assert ask(chat, f"é日語!{left}{backspace}本") == wanted
    chat.type("/clear\n")
    chat.expect("\n> ")
    assert ask(chat, up + up) == wanted
    chat.type("\x04")
    chat.finish()


def test_ctrl_c_stops_the_answer_and_keeps_the_conversation():
    chat = open_chat(*ENDLESS)
    counts = []
    for _ in range(2):
        chat.type("hello\n")
        chat.expect(r"hello\r+\n.{200}")
        chat.type("\x03")
        counts.append(prompt_tokens(chat))
    assert counts[1] > 2 * counts[0]
    chat.type("/exit\n")
    chat.finish()


def test_ctrl_c_at_the_prompt_drops_the_line_and_twice_leaves():
    chat = open_chat(*SHORT)
    chat.type("abc")
    chat.expect("abc")
    chat.type("\x03")
    chat.expect("Ctrl-C again.*> ")
    assert ask(chat, "hi") == reprise("run", "hi", *TINY, *SHORT, "--json").json["prompt_tokens"]
    chat.type("\x03")
    chat.expect("Ctrl-C again.*> ")
    chat.type("\x03")
    chat.finish(130)


def test_sigterm_ends_it():
    chat = open_chat(*SHORT)
    chat.process.send_signal(signal.SIGTERM)
    chat.finish(143)


def test_a_full_context_forgets_the_oldest_turns_and_says_so():
    outcome = reprise("chat", *TINY, *SHORT, "--context", 100, stdin="hello\n" * 8)
    assert "forgotten" in outcome.err and "error" not in outcome.err


def test_a_long_message_pushes_out_several_turns_but_not_all():
    outcome = reprise("chat", *TINY, *SHORT, "--context", 1000, stdin="hello\n" * 12 + "x" * 800 + "\n")
    (forgotten,) = re.findall(r"the oldest (\d+) turns are forgotten", outcome.err)
    assert 1 < int(forgotten) < 12


def test_a_message_that_is_too_long_fails_alone():
    without = reprise("chat", *TINY, *SHORT, "--context", 200, stdin="one\ntwo\n")
    outcome = reprise("chat", *TINY, *SHORT, "--context", 200, stdin=f"one\n{'x' * 300}\ntwo\n", code=1)
    assert "context holds 200" in outcome.err
    assert outcome.out == without.out


def test_a_model_without_a_template_is_refused():
    assert "no chat template" in reprise("chat", "-m", GPT2, code=1).err
