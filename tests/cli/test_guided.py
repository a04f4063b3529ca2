"""Guides, through `reprise batch`. A random model tries every corner of a grammar, and Python judges its answers."""

import json
import random
import re

import jsonschema
import pytest
from driver import LLAMA, TINY, read_responses, reprise, user, write_batch

VOCABULARY = json.loads((LLAMA / "tokenizer.json").read_text())["model"]["vocab"]
# Without these, a random model would seldom end a string, a list or a number.
CLOSERS = {VOCABULARY[text]: bias for text, bias in {'"': 3.5, "]": 1.5, "}": 1.5, ",": 1.5, "\\": 2}.items()}


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties if required is None else required)}


def string(**keywords):
    return {"type": "string", **keywords}


def integer(**keywords):
    return {"type": "integer", **keywords}


def number(**keywords):
    return {"type": "number", **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


SCHEMAS = [
    record(zeta=string(), alpha=integer(), mid={"type": "boolean"}, none={"type": "null"}),
    record(["b"], a=number(), b=string(maxLength=3), c=array({"enum": [1, "two", None, [3], {"k": 4.5}]})),
    record([], **{'qu"ote': integer(), "ünï\n": string(minLength=2, maxLength=4), "never": False}),
    string(minLength=5, maxLength=5),
    string(minLength=1, maxLength=1_000_000),
    array(string(pattern=r'^[A-Z]{2}-\d{1,3}(\.[a-f"\\]+)?\s[^a-z]$'), minItems=2, maxItems=3),
    record(a=string(pattern="^[a-z]+$", minLength=3, maxLength=6), b=string(pattern="^https://", maxLength=12)),
    record(d=string(format="date"), u=string(format="uuid"), i=string(format="ipv4"), x=string(format="colour")),
    array(integer(minimum=-17, exclusiveMaximum=1234), minItems=3, maxItems=6),
    record(a=integer(exclusiveMinimum=99.5), b=integer(maximum=-3), c=integer(minimum=-20, maximum=33, multipleOf=7)),
    array(number(exclusiveMinimum=-0.25, maximum=1.75), minItems=3, maxItems=5),
    record(a=number(minimum=0), b=number(exclusiveMaximum=0), c=number(minimum=0.001, exclusiveMaximum=0.002)),
    {"type": "array", "prefixItems": [integer(), string(maxLength=2)], "items": {"type": "boolean"}, "minItems": 3},
    {"type": ["string", "null", "integer"], "maxLength": 4, "minimum": 10},
    {"anyOf": [record(a=integer()), record(a=string(), b={"const": "x"}), {"type": "null"}]},
    {"oneOf": [record(kind={"const": "cat"}, lives=integer()), record(kind={"const": "dog"}), string(maxLength=1)]},
    {**record([], a=integer(), b=integer()), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"allOf": [record(a=integer(minimum=3)), record(a=number(maximum=5), b=string(enum=["x", "yy", 3], minLength=2))]},
    {"$ref": "#/$defs/t", "$defs": {"t": record(["n"], n=integer(), kids=array({"$ref": "#/$defs/t"}, maxItems=1))}},
    record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    {**record(a={"$ref": "#/definitions/a~1b", "maximum": 4}), "definitions": {"a/b": integer(minimum=2)}},
    {**record(["", "extra"], **{"": string(maxLength=1)}), "additionalProperties": {"type": "boolean"}},
    {"propertyNames": {"pattern": "^[a-c]{2}$"}, "additionalProperties": integer(), "minProperties": 1},
    array({"type": "null"}, minItems=130, maxItems=131),
    record(anything={}),
]  # fmt: skip


def answers(guides, seeds=1, code=0, **settings):
    requests = [
        {"messages": user("Go."), "guided_decoding": guide, "sampling_seed": seed + 1000 * place}
        for place, guide in enumerate(guides)
        for seed in range(seeds)
    ]
    sampling = {"temperature": 2, "top_k": 0, "top_p": 1, "max_generate_length": 1500, "logit_bias": CLOSERS}
    write_batch(requests, batch_size=8, **{**sampling, **settings})
    reprise("batch", "in.json", "-o", "out.json", *TINY, "--threads", 1, "--context", 2048, code=code)
    responses = read_responses()
    return [responses[start : start + seeds] for start in range(0, len(responses), seeds)]


def texts(guide, seeds=20, **settings):
    responses = answers([guide], seeds, **settings)[0]
    assert {response["finish_reason"] for response in responses} == {"end-of-sequence"}
    return [response["output_text"] for response in responses]


def test_500_seeded_samples_validate():
    samples = answers([{"json_schema": schema} for schema in SCHEMAS], seeds=20)
    assert sum(map(len, samples)) == 500
    for schema, responses in zip(SCHEMAS, samples, strict=True):
        validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
        for response in responses:
            assert response["finish_reason"] == "end-of-sequence", (schema, response["output_text"])
            value = json.loads(response["output_text"])
            validator.validate(value)
            if named := schema.get("properties"):
                assert [key for key in value if key in named] == [key for key in named if key in value]
        assert len({response["output_text"] for response in responses}) > 2, schema


def test_a_json_object_is_an_object():
    assert all(isinstance(json.loads(text), dict) for text in texts({"json_object": True}))


def test_a_discriminated_union_has_its_tag_even_where_it_recurs():
    choices = [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}]
    union = {"oneOf": choices, "discriminator": {"propertyName": "kind"}}
    kinds = {"a": record([], kind={"const": "a"}, next=union), "b": record([], kind={"const": "b"})}
    schema = {**union, "$defs": kinds}
    for value in map(json.loads, texts({"json_schema": schema})):
        jsonschema.validate(value, schema)
        assert "kind" in value and "kind" in value.get("next", value)


def test_an_ambiguous_grammar_fails_before_it_holds_others_up_for_long():
    guide = {"ebnf": "root ::= root root | [a-z]"}
    ((response,),) = answers([guide], code=1, ignore_eos=True, logit_bias={})
    assert "takes too long" in json.dumps(response["error"])


def test_a_model_that_loves_white_space_still_ends():
    spaces = {VOCABULARY[spelling]: 100 for spelling in "ĠĊĉ"}
    for text in texts({"json_schema": record(a={"type": "null"})}, 3, logit_bias=spaces, max_generate_length=80):
        assert json.loads(text) == {"a": None}


@pytest.mark.parametrize(
    "pattern", [r"(?:ab|c){2,4}?x?", r" \n[^\x00-\x7f]{3}\S.", r"[\u4e00-\u9fff😀-😎]{2}|", r"<\|im_end\|>\d{,2}{"]
)
def test_a_regex_matches_the_whole_answer(pattern):
    assert [text for text in texts({"regex": pattern}) if not re.fullmatch(pattern, text)] == []


def random_expression(rng, depth):
    """The same language as a regex and in GBNF."""
    kind = rng.choice(["letter", "sequence", "choice", "repeat"]) if depth else "letter"
    if kind == "letter":
        return rng.choice([("a", '"a"'), ("b", '"b"'), ("ab", '"ab"'), ("[bc]", "[bc]"), ("", '""')])
    if kind == "repeat":
        count = rng.choice(["?", "*", "+", "{2}", "{2,}", "{0,2}", "{1,3}"])
        return tuple(f"({part}){count}" for part in random_expression(rng, depth - 1))
    regexes, grammars = zip(*(random_expression(rng, depth - 1) for _ in range(rng.randint(2, 3))), strict=True)
    if kind == "choice":
        return f"({'|'.join(regexes)})", f"({' | '.join(grammars)})"
    return "".join(regexes), " ".join(grammars)


def test_random_regexes_and_grammars_allow_only_their_language():
    rng = random.Random(1)
    pairs = [("1|1a|2", '"1" | "1a" | "2"'), *(random_expression(rng, 3) for _ in range(100))]
    guides = [guide for regex, body in pairs for guide in ({"regex": f"({regex})"}, {"ebnf": f"root ::= {body}"})]
    ended = 0
    for place, responses in enumerate(answers(guides, 8, logit_bias={}, max_generate_length=12)):
        for response in responses:
            if response["finish_reason"] == "end-of-sequence":
                assert re.fullmatch(pairs[place // 2][0], response["output_text"]), guides[place]
                ended += 1
    assert ended > 1200


def test_choices_and_grammars():
    assert set(texts({"choice": ["yes", "yes!", 'n"ö\n']}, 40)) == {"yes", "yes!", 'n"ö\n'}
    for text in texts({"ebnf": 'root ::= sum "=" # a comment (\nsum ::= [1-9] | "(" sum "+" [1-9] ")"'}):
        assert re.fullmatch(r"\(*[1-9](\+[1-9]\))*=", text) and text.count("(") == text.count(")")


def test_a_structural_tag_holds_what_follows_its_trigger():
    schema = record(a=string(maxLength=2))
    older = {"structures": [{"begin": "@f", "schema": schema, "end": "!"}], "triggers": ["@"]}
    bias = {**CLOSERS, VOCABULARY["@"]: 100}
    for response in answers([{"structural_tag": older}], 5, logit_bias=bias, max_generate_length=150)[0]:
        text = response["output_text"]
        value, end = json.JSONDecoder().raw_decode(text, 2)
        jsonschema.validate(value, schema)
        assert text[:2] + text[end : end + 3] == "@f!@f"
    parts = [{"type": "const_string", "value": "n="}, {"type": "regex", "pattern": r"\d{2}"}]
    newer = {"type": "structural_tag", "format": {"type": "sequence", "elements": parts}}
    assert all(re.fullmatch(r"n=\d\d", text) for text in texts({"structural_tag": newer}, 3))


def test_with_ignore_eos_an_answer_ends_only_where_nothing_can_follow():
    bias = {VOCABULARY["<|im_end|>"]: 100}
    assert texts({"regex": "a{1,5}"}, 1, logit_bias=bias) == ["a"]
    assert texts({"regex": "a{1,5}"}, 1, logit_bias=bias, ignore_eos=True) == ["aaaaa"]


def nested(depth):
    return array(nested(depth - 1)) if depth else {}


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 8} for n in range(12)} | {"d12": {}}
REFUSED = [
    *(({"json_schema": {key: {}}}, key) for key in ("not", "if", "contains", "patternProperties", "dependentRequired")),
    ({"json_schema": array({}, uniqueItems=True)}, "uniqueItems"),
    ({"json_schema": number(multipleOf=0.1)}, "multipleOf"),
    ({"json_schema": {"oneOf": [integer(), number()]}}, "oneOf"),
    ({"json_schema": {"type": "object", "minProperties": 2}}, "minProperties"),
    ({"json_schema": string(pattern="^(ab)+$", maxLength=5)}, "maxLength"),
    ({"json_schema": string(minLength=10**9)}, "minLength"),
    ({"json_schema": {"$ref": "other.json"}}, "$ref"),
    ({"json_schema": {"$ref": "#/$defs/gone"}}, "leads nowhere"),
    ({"json_schema": {"anyOf": [{"$ref": "#"}]}}, "defined by itself"),
    ({"json_schema": {"$ref": "#/$defs/d0", "$defs": DOUBLING}}, "too large"),
    ({"json_schema": record(**{f"k{n}": string(pattern=f".{{1,99}}{n}") for n in range(400)})}, "20000 elements"),
    ({"json_schema": nested(40)}, "32 levels"),
    ({"json_schema": integer(minimum=2, maximum=1)}, "allows no value"),
    ({"json_schema": {"type": "text"}}, "unknown type"),
    ({"json_schema": string(maxLength="3")}, "malformed"),
    ({"regex": "a(?=b)"}, "lookahead"),
    ({"regex": r"(a)\1"}, "backreference"),
    ({"regex": r"\bx"}, "word boundary"),
    ({"regex": "a(b"}, "no )"),
    ({"regex": "(" * 5000}, "32 levels"),
    ({"regex": "((a{100}){100}){100}"}, "written out"),
    ({"regex": "a" * 300_000}, "256 KiB"),
    ({"ebnf": "root ::= missing"}, "missing"),
    ({"ebnf": "root ::= root"}, "allows no answer"),
    ({"ebnf": "root ::= Token(1)"}, "Token"),
    ({"ebnf": 'root ::= "a"{2000000000}'}, "10000 times"),
    ({"ebnf": "root ::= " + "(" * 5000}, "32 levels"),
    ({"structural_tag": {"type": "token", "token": 1}}, '"token"'),
    ({"structural_tag": {"type": "poem"}}, "poem"),
    ({"structural_tag": {"structures": [{}]}}, "malformed"),
]


def test_what_cannot_be_enforced_is_refused_by_name():
    for (guide, words), (response,) in zip(REFUSED, answers([guide for guide, _ in REFUSED], code=1), strict=True):
        assert words in json.dumps(response.get("error")).replace('\\"', '"'), str(guide)[:200]


def test_guides_at_the_limits_run():
    chain = "root ::= r0\n" + "".join(f'r{n} ::= r{n + 1} "b"\n' for n in range(1990)) + 'r1990 ::= "a"'
    guides = [
        {"json_schema": record([], **{f"key{n}": string(maxLength=n + 1) for n in range(500)})},
        {"json_schema": nested(31)},
        {"choice": [f"choice {n}" for n in range(5000)]},
        {"regex": "(a|b)*a(a|b){100}c{10000}"},
        {"ebnf": chain},
    ]
    for (response,) in answers(guides, max_generate_length=4):
        assert response["output_text"] and "error" not in response
