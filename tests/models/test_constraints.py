import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest
import tiny
import torch

import lablib
from lablib import Draft, JsonSchema, OneOf, Regex, Sampler
from lablib.backends.protocol import Request
from lablib.backends.transformers import Transformers
from lablib.errors import BadInput, LabError
from lablib.experiments.sweep import sweep
from lablib.models.constraints import ToolCall
from lablib.models.trace import Candidate, Step, Trace
from lablib.views import show

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["é", "b\n", None]}, "maxItems": 2},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
CHOICES = ["yes", "yes, but", 'a "b" \\ /c/', "İ🦙\n"]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return tiny.load(tmp_path_factory.mktemp("toy"), "llama")


@pytest.fixture(scope="module")
def babbler(small, tmp_path_factory):
    """Random weights behind a real vocabulary, so that every odd token gets its turn."""
    sizes = {"vocab_size": len(small.tokenizer) + 8, "hidden_size": 16, "head_dim": 4}
    return tiny.load(tmp_path_factory.mktemp("babbler"), "llama", small.tokenizer, **sizes)


@pytest.mark.slow
def test_of_many_hot_samples_all_that_end_are_valid_and_the_others_say_so(babbler):
    traces = lablib.generate_batch(
        babbler, ["Go"] * 60, Sampler(1.5), 60, constraint=JsonSchema(SCHEMA), seed=0
    )
    ended = [trace for trace in traces if trace.ended == "eos"]
    assert len({trace.text for trace in ended}) >= 45
    for trace in ended:
        jsonschema.validate(json.loads(trace.text), SCHEMA)
    assert all(("cut off" in trace.note) == (trace.ended == "length") for trace in traces)


def test_each_row_has_its_own_constraint_and_state(toy):
    rules = [OneOf(CHOICES), Regex(r"[0-9]{2,5}(-é)?"), None, JsonSchema({"type": "boolean"})] * 20
    traces = lablib.generate_batch(toy, ["a", "bc"] * 40, Sampler(3.0), 20, constraint=rules, seed=0)
    assert {trace.text for trace in traces[::4]} == set(CHOICES)
    assert all(re.fullmatch(r"[0-9]{2,5}(-é)?", trace.text) for trace in traces[1::4])
    assert all(step.allowed_mass is None and not trace.note for trace in traces[2::4] for step in trace.steps)
    assert {trace.text for trace in traces[3::4]} == {"true", "false"}


@pytest.mark.parametrize("sampler", [Sampler(top_k=1), Sampler(top_p=0.01), Sampler(min_p=1.0)])
@pytest.mark.slow
def test_the_mask_comes_before_the_filters_and_the_trace_holds_the_allowed_mass(small, sampler):
    prompt, digits = "The capital of France is", [small.encode(str(n))[0] for n in range(10)]
    trace = lablib.generate(small, prompt, sampler, 3, constraint=Regex("[0-9]"))
    probs, first = small.next_logits(prompt).softmax(-1), trace.steps[0]
    assert trace.ids == [digits[probs[digits].argmax()], small.eos_ids[0]]
    assert first.allowed_mass == pytest.approx(probs[digits].sum().item(), rel=1e-3)
    assert first.prob == pytest.approx(probs[digits].max().item(), rel=1e-3)
    assert not first.top[0].allowed and f"<s>␣{first.top[0].piece[1:]}</s>" in show.masked(trace, 0).data


def likes(token):
    """A sampler that takes this token wherever it may."""
    return Sampler(0, custom=lambda logits: logits + 1e4 * (torch.arange(logits.shape[1]) == token))


def test_a_model_that_likes_new_lines_still_ends(toy):
    schema = JsonSchema({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2})
    for space in "\n", " ":
        trace = lablib.generate(toy, "a", likes(toy.encode(space)[0]), 30, constraint=schema)
        assert trace.ended == "eos" and len(json.loads(trace.text)) == 2


def test_a_model_that_likes_to_end_cannot_end_in_a_string(toy):
    schema = JsonSchema({"type": "string", "minLength": 3, "maxLength": 5})
    trace = lablib.generate(toy, "a", likes(toy.eos_ids[0]), 40, constraint=schema)
    assert len(json.loads(trace.text)) >= 3


def test_a_reply_that_is_cut_off_says_so(toy):
    for options, cause in ({"max_new_tokens": 2}, "limit of 2"), ({"stop": "b"}, "stop string"):
        trace = lablib.generate(toy, "a", constraint=OneOf(["abc"]), **options)
        assert cause in trace.note and cause in show.coloured(trace).data


def test_a_constraint_holds_with_a_draft(toy):
    rule = Regex("(ab|c){4,9}")
    for draft in Draft(), Draft(toy):
        trace = lablib.generate(toy, "ababc", constraint=rule, draft=draft)
        assert trace.text == lablib.generate(toy, "ababc", constraint=rule).text


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: OneOf("yes"), "takes a list"),
        (lambda: OneOf([]), "at least one"),
        (lambda: OneOf(["a", ""]), "some text"),
        (lambda: ["yes", "no"], "OneOf"),
        (lambda: {"type": "string"}, "JsonSchema"),
        (lambda: Regex("(a"), "cannot be used"),
        (lambda: Regex("(?=a)b"), "cannot be used"),
        (lambda: JsonSchema("{'a'"), "not a JSON schema"),
        (lambda: JsonSchema(int), "not a JSON schema"),
        (lambda: JsonSchema({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "anyOf"),
        (lambda: ToolCall([print]), "documented functions"),
        (lambda: JsonSchema({"type": "text"}), "not a JSON schema"),
        (lambda: JsonSchema({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (lambda: JsonSchema({"type": "integer", "minimum": 3, "maximum": 2}), "cannot be used"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(toy, make, words):
    with pytest.raises(BadInput, match=words):
        lablib.generate(toy, "a", constraint=make())


def test_a_dead_end_is_an_error(toy):
    with pytest.raises(LabError, match="dead end|cannot be used"):
        lablib.generate(toy, "a", constraint=Regex(r"a[^\s\S]"))
    with pytest.raises(LabError, match="does not allow"):
        lablib.generate(toy, "a", constraint=OneOf(["a"]), first_tokens=toy.encode("b"))


@pytest.mark.slow
def test_the_transformers_back_end_keeps_each_requests_schema_and_caches_them_apart(fetched):
    ask = "Is the sea wet?"
    requests = [Request(ask, schema={"type": "boolean"}), Request(ask, schema={"enum": [7]}), Request(ask)]
    texts = [reply.text for reply in sweep(Transformers(), requests, 4)]
    assert texts[0] in ("true", "false") and texts[1] == "7" and texts[2] not in texts[:2]
    with pytest.raises(BadInput, match="Leave out"):
        Request(ask, begin="{", schema=SCHEMA)


@pytest.mark.slow
def test_a_reply_says_when_its_constraint_overruled_the_model_and_only_then(small):
    def order(most):
        fields = {"quantity": {"type": "integer", "maximum": most}}
        schema = {
            "type": "object",
            "properties": fields,
            "required": ["quantity"],
            "additionalProperties": False,
        }
        prompt = small.chat('We need 150 routers. Give the order as JSON, with the field "quantity".')
        return lablib.generate(small, prompt, max_new_tokens=12, constraint=JsonSchema(schema))

    roomy = order(999)
    assert (roomy.text, roomy.note) == ('{"quantity": 150}', "")
    assert re.search("15' the model wanted '0'.*allowed mass was", order(99).note)


@pytest.mark.parametrize(
    ("wanted", "written", "is_noted"),
    [
        ('",', ",", True),  # the string runs on
        ('",', '"]}', True),  # the list is cut short
        ('"]}', '",', True),
        ("\n   ", '""', True),
        ('",', '"}', False),  # a field that the schema has no place for
        ('"]}', '"],', False),
        ("\n   ", '"', False),
    ],
)
def test_a_string_or_a_list_that_must_end_elsewhere_gets_a_note(wanted, written, is_noted):
    step = Step(1, -9, 1, (Candidate(2, wanted, 0, 0.99),), written, written, allowed_mass=0.001)
    assert bool(Trace("m", (), (step,), written, "eos").note) == is_noted


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    is_wild: bool = False


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Home(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


def test_a_pydantic_model_is_a_schema_even_with_a_union_whose_tag_has_a_default(toy):
    traces = lablib.generate_batch(toy, ["a"] * 12, Sampler(3.0), 60, constraint=JsonSchema(Home), seed=0)
    assert {type(Home.model_validate_json(trace.text).pet) for trace in traces} == {Cat, Dog}
    assert lablib.generate(toy, "a", max_new_tokens=8, constraint=JsonSchema(Home.model_json_schema())).text


def set_alarm(hour: int, is_loud: bool):
    """Set an alarm.

    Args:
        hour: From 0 to 23.
        is_loud: Whether it rings loudly.
    """


def test_a_constraint_that_spells_a_marker_out_gets_the_models_own_token(babbler):
    marker = babbler.encode("<|im_start|>")
    for rule in Regex(r"<\|im_start\|>[0-9]"), OneOf(["<|im_start|>7"]):
        trace = lablib.generate(babbler, "Go", constraint=rule)
        assert trace.ids[:1] == marker and trace.ended == "eos"


CALLED = [
    {"role": "user", "content": "Go"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "walk", "arguments": '{"far": 1}'}}]},
]


def test_a_role_that_the_template_drops_is_refused(tmp_path):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.chat_template = "{% for m in messages if m.role != 'developer' %}{{ m.content }}{% endfor %}"
    model = tiny.load(tmp_path, "llama", tokenizer)
    assert model.chat([{"role": "system", "content": "Hi"}, CALLED[0]]) == "HiGo"
    with pytest.raises(BadInput, match="ignores the role 'developer'"):
        model.chat([{"role": "developer", "content": "Go"}, CALLED[0]])


@pytest.mark.parametrize("none", [None, [], ()])
def test_no_tools_may_be_given_as_none_or_as_an_empty_list(small, none):
    assert small.chat("Wake me at 7.", tools=none) == small.chat("Wake me at 7.")


def test_a_tool_whose_fields_are_not_under_properties_is_refused():
    with pytest.raises(BadInput, match="properties"):
        lablib.ToolCall([{"name": "walk", "parameters": {"far": {"type": "integer"}}}])


def test_tools_are_refused_by_a_template_that_would_drop_them(small):
    with pytest.raises(BadInput, match="ignores tools"):
        small.chat("Wake me at 7.", tools=[set_alarm])
    with pytest.raises(BadInput, match="ignores tool calls"):
        small.chat([{"role": "system", "content": "You can walk."}, *CALLED])
    with pytest.raises(BadInput, match="tools is a list"):
        small.chat("Wake me at 7.", tools=set_alarm)


@pytest.mark.parametrize("key", ["parameters", "input_schema", "inputSchema"])
def test_a_tools_arguments_are_found_in_any_apis_form(key):
    assert ToolCall([{"name": "go", key: {"required": ["city"]}}]).arguments["go"]["required"] == ["city"]


@pytest.mark.parametrize("given", [{"name": {"type": "string"}}, {"name": "go", "parameters": {}}])
def test_a_schema_with_no_keyword_is_refused(given):
    with pytest.raises(BadInput, match="would allow anything"):
        JsonSchema(given)


def test_a_tool_call_takes_its_form_from_the_chat_template(babbler, monkeypatch):
    template = """{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}\
<|im_start|>{{ c.function.name }}={{ c.function.arguments | tojson }};{{ eos_token }}\
{% endfor %}{% endfor %}"""
    monkeypatch.setattr(babbler.tokenizer, "chat_template", template)
    monkeypatch.setattr(babbler.network.generation_config, "eos_token_id", babbler.tokenizer.eos_token_id)
    assert 'walk={"far": 1};' in babbler.chat(CALLED)
    nested = {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/A"}, "b": {"const": 1}},
        "required": ["b"],
    }
    recursive = ToolCall([{"name": "nest", "parameters": {"$ref": "#/$defs/A", "$defs": {"A": nested}}}])
    assert lablib.generate(babbler, "Go", max_new_tokens=2, constraint=recursive).steps
    call = ToolCall([{"name": "stop"}, {"name": "go", "parameters": Cat.model_json_schema()}])
    traces = lablib.generate_batch(babbler, ["Go"] * 8, Sampler(), 40, constraint=call, seed=0)
    assert {call.read(babbler, trace.text)[0] for trace in traces} == {"stop", "go"}
    assert all(trace.steps[0].piece == "<|im_start|>" and trace.text.endswith("};") for trace in traces)
