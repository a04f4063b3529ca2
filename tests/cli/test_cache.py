import json
import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from driver import FIXTURES, PATIENCE, TINY, Terminal, finish, read_responses, reprise, start, user, write_batch

FAMILIES = sorted(path.parent for path in FIXTURES.glob("models/*/config.json"))
SMALL = ["--page-size", 4, "--prefill-chunk", 16, "--threads", 1]
DISK = ["--cache-dir", "state"]
SYSTEM = "You guide visitors round a castle."
# One model for each kind of state.
KINDS = [FIXTURES / "models" / name for name in ("llama", "gemma3", "granitemoehybrid")]


def tokens(count, seed):
    return random.Random(seed).choices(range(3, 250), k=count)


def write_prompts(prompts, **top_level):
    write_batch([{"prompt_token_ids": ids} for ids in prompts], num_logprobs=3, ignore_eos=True, **top_level)


def run(*arguments, **options):
    return reprise("batch", "in.json", "-o", "-", *arguments, **options).json["responses"]


def answers(responses):
    return [(response["output_token_ids"], response["logprobs"]) for response in responses]


def reused(responses):
    return [response["cache"]["reused_tokens"] for response in responses]


def stored_files():
    return sorted(Path(folder, name) for folder, _, names in os.walk("state") for name in names)


def listing():
    return reprise("cache", "list", *DISK, "--json").json


def test_the_cache_object_explains_a_miss_and_a_rewind():
    write_prompts([tokens(8, 1), tokens(8, 1)], max_generate_length=1)
    miss, rewind = (response["cache"] for response in run(*TINY, *SMALL, "--partial-reuse", "off"))
    assert miss == {
        "mode": "vanilla",
        "kind": "no_reusable_prefix",
        "matched_tokens": 0,
        "reused_tokens": 0,
        "computed_tokens": 8,
        "source": "none",
        "reason": "new text",
    }
    assert list(rewind.values())[:6] == ["vanilla", "full_input_rewind", 8, 4, 4, "memory"]
    assert reused(run(*TINY, *SMALL)) == [0, 7]
    assert reused(run(*TINY, *SMALL, "--no-reuse")) == [0, 0]


@pytest.mark.parametrize(("turns", "expected"), [(1, 0), (2, 16)])
def test_per_conversation_keeps_the_snapshots_of_the_last_turns(turns, expected):
    history = tokens(32, 1)
    write_prompts([history[:16], history, history[:16] + tokens(8, 2)], max_generate_length=1, conversation_id=7)
    flags = ["--reuse-policy", "per_conversation", "--snapshots", "manual", "--snapshot-from-end", 0]
    responses = run("-m", KINDS[2], *SMALL, *flags, "--max-num-turns", turns)
    assert reused(responses) == [0, 16, expected]
    assert responses[0]["cache"]["mode"] == "hybrid"


def test_a_request_overrides_the_files_cache_keys():
    keys = [{}, {}, *[{"context_cache_lookup_policy": "use_cache", "cache_salt": salt} for salt in "aab"]]
    write_batch([{"prompt_token_ids": tokens(9, 1), **own} for own in keys], context_cache_lookup_policy="bypass")
    assert reused(run(*TINY)) == [0, 0, 0, 8, 0]


@pytest.mark.parametrize(
    ("key", "value", "wanted"),
    [
        ("context_cache_lookup_policy", "skip", "use_cache or bypass"),
        ("context_cache_commit_policy", 1, "including_generated_tokens or prefill_state_only"),
        ("save_system_prompt_kv_cache", "yes", "true or false"),
        ("cache_salt", [], "a string"),
        ("cache_salt", "tenant\ud800", "valid Unicode"),
    ],
)
def test_a_bad_cache_key_fails_its_request_alone(key, value, wanted):
    write_batch([{"messages": user("Hi"), key: value}, {"messages": user("Hi")}])
    bad, good = run(*TINY, code=1)
    assert f"{key} must be {wanted}" in bad["error"] and "error" not in good


def test_timing_is_there_only_on_request():
    write_prompts([tokens(9, 1)])
    (plain,), (timed,) = run(*TINY), run(*TINY, "--timing")
    assert set(timed) - set(plain) == {"queue_ms", "time_to_first_token_ms", "generation_ms"}
    assert timed["time_to_first_token_ms"] > 0


def test_a_window_runs_a_context_far_longer_than_its_pool():
    write_prompts([tokens(900, 1)])
    window = [*TINY, "--window", 16, "--sink-tokens", 4]
    tight = run(*window, "--page-size", 4, "--cache-pages", 12, "--context", 1000)
    assert answers(tight) == answers(run(*window)) != answers(run(*TINY))


def test_chat_reuses_its_conversation():
    chat = Terminal("chat", "-m", KINDS[1], "--max-tokens", 3)
    chat.expect("> ")
    chat.type("How old is the keep?\n")
    first = int(chat.expect(r"\[prompt: (\d+) tokens at.*?> ")[1])
    chat.type("And the gate?\n")
    assert int(chat.expect(r"(\d+) reused.*?> ")[1]) >= first - 1
    chat.type("/exit\n")
    chat.finish()


def test_warm_pins_a_prompt_that_list_shows_and_clear_removes():
    assert listing() == {"entries": 0, "bytes": 0, "saved_prompts": []}
    model = ["-m", KINDS[2]]
    count = int(reprise("cache", "warm", *model, *DISK, stdin=SYSTEM + "\n").out.split()[1])
    reprise("cache", "warm", *model, *DISK, "--system", SYSTEM)
    (saved,) = listing()["saved_prompts"]
    assert SYSTEM in saved["text"] and saved["bytes"] > 0
    assert "castle" in reprise("cache", "list", *DISK).out
    assert all(path.stat().st_mode & 0o077 == 0 for path in stored_files())

    ask = ["run", "Hi", *model, *DISK, "--system", SYSTEM, "--max-tokens", 1, "--json"]
    cache = reprise(*ask).json["cache"]
    assert (cache["source"], cache["reused_tokens"]) == ("disk", count)
    Path("state/mine.txt").write_text("not the cache's")
    assert "1 saved prompt" in reprise("cache", "clear", *DISK).out
    assert stored_files() == [Path("state/mine.txt")]
    assert reprise(*ask).json["cache"]["source"] == "none"


def test_warm_says_when_the_folder_did_not_take_the_prompt():
    assert "--cache-disk" in reprise("cache", "warm", SYSTEM, *TINY, *DISK, "--cache-disk", "1K", code=1).err


def test_a_folder_that_cannot_be_made_is_a_clear_failure():
    Path("state").write_text("a file")
    assert "state" in reprise("run", "Hi", *TINY, *DISK, code=1).err


def test_an_interrupt_flushes_what_was_computed():
    model = ["-m", KINDS[2], "--context", 1_000_000, *DISK]
    process = start("run", "Tell me all.", "--ignore-eos", *model)
    assert process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    cache = reprise("run", "Tell me all.", *model, "--max-tokens", 1, "--json").json["cache"]
    assert (cache["source"], cache["computed_tokens"]) == ("disk", 1)


@pytest.mark.parametrize("model", KINDS, ids=lambda path: path.name)
def test_damaged_entries_cost_only_a_miss(model):
    write_prompts([tokens(45, seed) for seed in range(4)])
    flags = ["-m", model, *SMALL]
    cold = answers(run(*flags, "--no-reuse"))
    run(*flags, *DISK)
    assert reused(run(*flags, *DISK)) == [44] * 4
    chance = random.Random(1)

    def flip(data):
        place = chance.randrange(len(data))
        return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]

    def swap(_):
        return chance.choice(stored_files()).read_bytes()

    for damage in (flip, swap, lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), lambda _: b""):
        for path in stored_files():
            if path.stat().st_size > 0 and chance.random() < 0.5:
                path.write_bytes(damage(path.read_bytes()))
        responses = run(*flags, *DISK)
        assert answers(responses) == cold and sum(reused(responses)) < 4 * 44


@pytest.mark.parametrize("model", KINDS, ids=lambda path: path.name)
def test_a_disk_that_takes_no_entry_costs_only_a_miss(model):
    write_prompts([tokens(200, 1), tokens(200, 1)], max_generate_length=2)
    flags = ["-m", model, "--page-size", 64, "--kv", "f32"]
    # The output fits under this limit, and a page does not.
    full = run(*flags, *DISK, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)))
    after = run(*flags, *DISK)
    assert answers(full) == answers(after) == answers(run(*flags, "--no-reuse"))
    assert reused(full) == reused(after) == [0, 199]


def test_kills_during_writes_cost_only_a_miss():
    """Set REPRISE_KILLS for more."""
    chance = random.Random(1)
    kills = hits = attempts = 0
    while kills < int(os.environ.get("REPRISE_KILLS", "20")):
        attempts += 1
        assert attempts < 5 * kills + 20, "the runs end before they can be killed"
        flags = ["-m", KINDS[attempts % len(KINDS)], *SMALL]
        write_prompts([tokens(120, 10 * attempts + i) for i in range(6)], batch_size=2)
        # A small folder also has the kills land in its evictions.
        disk = [*DISK, "--cache-disk", "8M"]
        before, wanted = set(stored_files()), chance.randrange(1, 100)
        process = start("batch", "in.json", "-o", "out.json", *flags, *disk)
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and len(set(stored_files()) - before) < wanted:
            assert time.monotonic() < deadline
        process.kill()
        process.communicate()
        assert process.returncode in (0, -signal.SIGKILL)
        kills += process.returncode != 0
        responses = run(*flags, *disk)
        assert answers(responses) == answers(run(*flags, "--no-reuse"))
        hits += any(response["cache"]["source"] == "disk" for response in responses)
    assert hits > 0


def test_processes_share_a_folder():
    write_prompts([tokens(100, seed) for seed in range(6)])
    flags = ["-m", KINDS[2], *SMALL]
    cold = answers(run(*flags, "--no-reuse"))
    processes = [start("batch", "in.json", "-o", f"{i}.json", *flags, *DISK) for i in range(3)]
    for i, process in enumerate(processes):
        finish(process, 0)
        assert answers(read_responses(f"{i}.json")) == cold
    assert reused(run(*flags, *DISK)) == [99] * 6


def test_info_lists_the_pools():
    pools = reprise("info", KINDS[1], "--cache-pages", 9, "--json").json["pools"]
    window = json.loads((KINDS[1] / "config.json").read_text())["sliding_window"]
    assert [(pool["kind"], pool["window"], pool["blocks"]) for pool in pools] == [("full", 0, 9), ("window", window, 9)]
    assert "recurrent state" in reprise("info", KINDS[2]).out


@pytest.mark.parametrize("model", FAMILIES, ids=lambda path: path.name)
def test_bench_and_perplexity_run_every_kind_of_layer(model):
    sizes = ["--prefill", 40, "--decode", 20, "--depth", 50, "--streams", 3, "--repeat", 1, "--no-ceilings"]
    assert len(reprise("bench", "-m", model, *SMALL, *sizes, "--json").json["tests"]) == 4
    Path("text.txt").write_text(" ".join(map(str, tokens(120, 1))))
    score = ["perplexity", "text.txt", "-m", model, "--context", 100, "--no-reference", "--json"]
    # With small pages and chunks a window goes round its pages several times.
    assert reprise(*score, *SMALL).json["perplexity"] == reprise(*score).json["perplexity"]
