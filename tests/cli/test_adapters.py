import shutil
from pathlib import Path

from driver import EXACT, FIXTURES, read_responses, reprise, user, write_batch

FIRST, SECOND = (FIXTURES / "adapters" / name for name in ("llama", "llama_patterns"))
ASK = ["run", "Hello", "--json", "--logprobs", 3, "--temperature", 0, "--max-tokens", 6, *EXACT]


def asked(*arguments):
    return reprise(*ASK, *arguments).json["logprobs"]


def test_run_uses_the_only_adapter_and_asks_which_of_several():
    both = ["--lora", f"first={FIRST}", "--lora", f"second={SECOND}"]
    assert asked("--lora", FIRST) == asked(*both, "--lora-name", "first") != asked()
    assert asked(*both, "--lora-name", "") == asked()
    assert "--lora-name" in reprise(*ASK, *both, code=2).err
    assert "two adapters" in reprise(*ASK, "--lora", f"a={FIRST}", "--lora", f"a={SECOND}", code=2).err
    assert "NAME=PATH" in reprise(*ASK, "--lora", "a=", code=2).err
    assert 'the adapter "a"' in reprise(*ASK, "--lora", "a=./nowhere", code=1).err


def test_a_batch_file_names_its_adapters_and_loads_only_those_in_use():
    Path("job").mkdir()
    shutil.copytree(FIRST, "job/beside")
    write_batch(
        [{"messages": user("Hello"), "lora_name": name} for name in ("first", "", "second")],
        available_lora_weights={"first": "beside", "second": str(SECOND), "unused": "/another/machine"},
        num_logprobs=3,
        batch_size=3,
    )
    Path("in.json").rename("job/in.json")
    assert reprise("batch", "job/in.json", "-o", "out.json", *EXACT).err == ""
    assert [each["logprobs"] for each in read_responses()] == [asked("--lora", FIRST), asked(), asked("--lora", SECOND)]


def test_a_batch_warns_of_an_adapter_that_no_request_uses():
    write_batch([{"messages": user("Hello")}])
    assert (
        'no request uses the adapter "a"' in reprise("batch", "in.json", "-o", "-", *EXACT, "--lora", f"a={FIRST}").err
    )


def test_resuming_keeps_no_answer_of_another_adapter_under_the_same_name():
    write_batch([{"messages": user("Hello"), "lora_name": "a"}, {}], num_logprobs=3)
    reprise("batch", "in.json", "-o", "out.json", *EXACT, "--lora", f"a={FIRST}", code=1)
    refused = reprise("batch", "in.json", "-o", "out.json", *EXACT, "--lora", f"a={SECOND}", "--resume", code=1)
    assert "request 0 or its settings have changed" in refused.err


def test_a_warmed_prompt_serves_only_its_adapter():
    folder, system = ["--cache-dir", "state"], ["--system", "Answer in one short sentence."]
    reprise("cache", "warm", *system, *EXACT, *folder, "--lora", FIRST)
    assert reprise(*ASK, *system, *folder, "--lora", FIRST).json["cache"]["source"] == "disk"
    assert reprise(*ASK, *system, *folder).json["cache"]["reused_tokens"] == 0
