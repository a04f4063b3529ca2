"""An agent's history is computed once, also where the state is recurrent and cannot be rewound."""

import random

from protocols import CHAT, COMPLETIONS, MESSAGES, ask, fresh_salt, question, tool, user

RESULT_WORDS = ["file", "line", "error", "sky", "light", "the", "more", "\n", "{}", "42"]


def test_a_history_that_grows_to_32000_tokens_is_computed_once(serve):
    """The pool holds little more than the history, so towards the end each burst of side requests must evict."""
    server = serve("--context", 36_000, "--cache-pages", 1130, model="qwen3_5")
    generator = random.Random(1)

    def words(count):
        return " ".join(generator.choices(RESULT_WORDS, k=count))

    system, messages = words(400), [user("Fix the build.")]
    length = computed = 0
    while length < 32_000:
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={len(messages)};"}
        body = {"system": [header, {"type": "text", "text": system}], "messages": messages, "tools": [tool(MESSAGES)]}
        answer = ask(server, MESSAGES, {**body, "max_tokens": 8, "seed": 1}, stream=True)
        assert answer.whole["cache"]["mode"] == "hybrid"
        # All but the few tokens that opened the last answer, where the history may go on otherwise.
        assert answer.cached_tokens >= length - 12
        length = answer.prompt_tokens
        computed += length - answer.cached_tokens

        call = {"type": "tool_use", "id": f"call_{length}", "name": "weather", "input": {"city": words(2)}}
        messages.append({"role": "assistant", "content": [call]})
        messages.append(user([{"type": "tool_result", "tool_use_id": call["id"], "content": words(500)}]))
        for _ in range(3):
            ask(server, CHAT, question(CHAT, f"Write a title for: {words(500)}", 4))
    assert len(messages) > 30 and computed < 1.01 * length


def test_the_conversation_id_comes_from_the_body_or_else_the_header(serve):
    """A turn ends the one before it in its conversation, so a fork there finds no state."""
    server = serve("--reuse-policy", "per_conversation", "--snapshots", "manual", "--page-size", 4, model="qwen3_5")

    def fork_reuses(second_in_body, second_in_header):
        salt = fresh_salt()

        def send(prompt, in_body=None, in_header=None):
            keys = {"cache_salt": salt, "conversation_params": {"conversation_id": in_body}}
            body = question(COMPLETIONS, prompt, 1, context_cache_commit_policy="prefill_state_only", **keys)
            return server.post(COMPLETIONS, body, {"X-Session-Id": in_header} if in_header else {}).json["cache"]

        send([5] * 16, "a")
        send([5] * 16 + [6] * 16, second_in_body, second_in_header)
        return send([5] * 16 + [7] * 16)["reused_tokens"]

    assert [fork_reuses("a", None), fork_reuses(None, "a"), fork_reuses("a", "b")] == [0, 0, 0]
    assert [fork_reuses(None, "b"), fork_reuses("b", "a")] == [16, 16]
