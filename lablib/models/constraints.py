"""Holding a reply to a list of choices, a regular expression, a JSON schema or a tool call.

At each step, llguidance says which tokens would keep the reply valid, and the loop cuts all the others.
`lablib.patterns` has the same idea in plain code.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import llguidance.hf
import numpy
import referencing.exceptions
import torch
from llguidance import LLMatcher
from torch import Tensor
from transformers.utils import get_json_schema

from lablib.errors import BadInput, LabError, require
from lablib.models.model import Model, as_messages

# With any whitespace allowed, a model that likes new lines could write them for ever.
ONE_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_vocabularies: WeakKeyDictionary[Model, dict[Any, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class OneOf:
    """The reply is exactly one of these texts."""

    choices: Sequence[str]

    def __post_init__(self) -> None:
        require(not isinstance(self.choices, str), 'OneOf takes a list, as in OneOf(["yes", "no"]).')
        object.__setattr__(self, "choices", tuple(self.choices))
        are_texts = all(isinstance(choice, str) and choice for choice in self.choices)
        require(self.choices and are_texts, "OneOf needs at least one choice, and each must be some text.")

    def grammar(self, model: Model) -> str:
        """The same in llguidance's language."""
        quoted = [json.dumps(choice, ensure_ascii=False) for choice in self.choices]
        return LLMatcher.grammar_from_lark(f"start: CHOICE\nCHOICE: {' | '.join(quoted)}")


@dataclass(frozen=True)
class Regex:
    """The whole reply matches this regular expression. It can have no look-around and no back-reference."""

    pattern: str

    def grammar(self, model: Model) -> str:
        """The same in llguidance's language."""
        require(isinstance(self.pattern, str), "Regex takes the pattern as a string.")
        return LLMatcher.grammar_from_regex(self.pattern)


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary inside a schema."""
    if isinstance(node, dict):
        yield node
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _objects(inner)


def _require_tags(schema: dict[str, Any]) -> None:
    """Make each tagged union write its tag, even one with a default. Its choices then cannot overlap."""
    for union in list(_objects(schema)):
        tag = isinstance(union.get("discriminator"), dict) and union["discriminator"].get("propertyName")
        if tag and isinstance(union.get("oneOf"), list):
            union["anyOf"] = union.pop("oneOf")
            del union["discriminator"]
            for choice in union["anyOf"]:
                choice = schema.get("$defs", {}).get(choice.get("$ref", "").removeprefix("#/$defs/"), choice)
                choice["required"] = list(dict.fromkeys([*choice.get("required", ()), tag]))


@dataclass(frozen=True, init=False)
class JsonSchema:
    """The reply is JSON that fits a schema: a dictionary, its text, or a pydantic model."""

    text: str

    def __init__(self, schema: Mapping[str, Any] | str | type) -> None:
        import jsonschema  # beside Jupyter it takes seconds to import, which a plain reply should not pay

        try:
            if hasattr(schema, "model_json_schema"):
                schema = whole = schema.model_json_schema()
                for each in whole, *whole.get("$defs", {}).values():
                    if "properties" in each:  # or the model could add fields that the class would drop
                        each.setdefault("additionalProperties", False)
            read = json.loads(schema if isinstance(schema, str) else json.dumps(schema))
            require(isinstance(read, dict), 'it must be an object, such as {"type": "string"}')
            read = read.get("json_schema", read)  # as OpenAI's API wraps it
            read = read["schema"] if isinstance(read.get("schema"), dict) else read
            kind = jsonschema.validators.validator_for(read)
            kind.check_schema(read)
            allows_all = 'it would allow anything. Put its fields under "properties", beside "type": "object"'
            require(not read or read.keys() & kind.VALIDATORS.keys(), allows_all)
        except (TypeError, ValueError, RuntimeError, jsonschema.SchemaError) as error:
            raise BadInput(f"This is not a JSON schema: {getattr(error, 'message', error)}.") from None
        _require_tags(read)
        object.__setattr__(self, "text", json.dumps(read))

    @property
    def schema(self) -> dict[str, Any]:
        """The schema as a dictionary."""
        return json.loads(self.text)

    def grammar(self, model: Model) -> str:
        """The same in llguidance's language."""
        return LLMatcher.grammar_from_json_schema(self.text, overrides=ONE_LAYOUT)

    def accepts(self, text: str) -> bool:
        """Whether this text is JSON that fits. jsonschema decides, and not llguidance."""
        import jsonschema

        kind = jsonschema.validators.validator_for(self.schema)
        with suppress(ValueError, referencing.exceptions.Unresolvable):
            # With an empty registry, a "$ref" to a web address is never fetched.
            return kind(self.schema, registry=referencing.Registry()).is_valid(json.loads(text))
        return False


class ToolCall:
    """The reply is one call to one of these tools, in the model's own format, with its own marker tokens.

    `tools` are those given to `model.chat`: JSON schemas as OpenAI's API takes them, or functions.
    """

    def __init__(self, tools: Sequence[Mapping[str, Any] | Callable[..., Any]]) -> None:
        self.tools, self.arguments = tools, {}
        try:
            for tool in tools:
                about: Any = get_json_schema(tool) if callable(tool) else tool
                about = about.get("function", about)
                given = about.get("parameters") or about.get("input_schema") or about.get("inputSchema") or {}
                JsonSchema(given or {"type": "object"})  # it refuses fields that are not under "properties"
                closed = {} if "$ref" in given else {"type": "object", "additionalProperties": False}
                self.arguments[about["name"]] = JsonSchema(closed | given).schema
        except Exception as error:  # transformers has several errors for a function that it cannot describe
            raise BadInput(f"ToolCall takes a list of schemas or documented functions: {error!r}.") from error
        require(self.arguments, "ToolCall needs at least one tool.")

    def _frame(self, model: Model) -> tuple[str, ...]:
        """What the chat template writes before a call's name, between that and its arguments, and after."""
        call = {"id": "call00001", "type": "function", "function": {"name": "NAME", "arguments": {"KEY": 1}}}
        asked, called = {"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}
        prompt = model.chat([asked], tools=self.tools)
        whole = model.tokenizer.apply_chat_template(
            as_messages([asked, called]), list(self.tools), tokenize=False, enable_thinking=False
        )
        ends = "|".join(re.escape(model.decode([token])) for token in model.eos_ids)
        reply = whole[len(os.path.commonprefix([prompt, whole])) :]
        found = re.match(rf'(.*?)NAME(.*?)\{{"KEY": ?1\}}(.*?)(?:{ends}|$)', reply, re.DOTALL)
        if not found:
            raise BadInput(f"The chat template of {model.name} does not write a call as a name and JSON.")
        return found.groups()

    def grammar(self, model: Model) -> str:
        """The same in llguidance's language."""
        before, between, after = self._frame(model)
        calls = [
            f"{json.dumps(before + name + between)} %json {json.dumps(schema | {'x-guidance': ONE_LAYOUT})}"
            for name, schema in self.arguments.items()
        ]
        ending = json.dumps(after) if after else ""
        return LLMatcher.grammar_from_lark(f"start: ({' | '.join(calls)}) {ending}")

    def read(self, model: Model, text: str) -> tuple[str, dict[str, Any]]:
        """The tool's name and its arguments, from a finished reply."""
        before, between, after = self._frame(model)
        for name in self.arguments:
            if text.startswith(before + name + between):
                with suppress(ValueError):
                    return name, json.loads(text.removeprefix(before + name + between).removesuffix(after))
        raise BadInput("This is not a whole call to one of the tools. Was the reply cut off?")


Constraint = OneOf | Regex | JsonSchema | ToolCall


def _vocabulary(model: Model, grammar: str) -> Any:
    """The model's tokens, laid out for llguidance. That takes a second, so it is done once.

    llguidance never allows a marker token such as <tool_call>. One that the grammar spells out becomes text.
    """
    require(model.eos_ids, f"{model.name} has no end token, so a constrained reply could never end.")
    known, ends = _vocabularies.setdefault(model, {}), tuple(model.eos_ids)
    size = max(len(model.tokenizer), model.network.config.get_text_config().vocab_size)
    if ends not in known:
        try:
            known[ends] = llguidance.hf.from_tokenizer(model.tokenizer, size, list(ends))
        except ValueError as error:
            raise BadInput(f"Constraints cannot use the tokenizer of {model.name}: {error}") from None
    plain, spelt = known[ends], grammar.replace("\\", "")
    added = model.tokenizer.get_added_vocab().items()
    markers = {text: n for text, n in added if text in spelt and plain.is_special_token(n) and n not in ends}
    if markers and (ends, *markers) not in known:
        known[ends, *markers] = _with_markers(plain, markers, ends)
    return known[ends, *markers] if markers else plain


def _with_markers(plain: Any, markers: dict[str, int], ends: tuple[int, ...]) -> Any:
    def tokenize(text: str | bytes) -> list[int]:
        pattern = f"({'|'.join(map(re.escape, markers))})"
        parts = re.split(pattern, text if isinstance(text, str) else text.decode())
        return [
            n for part in parts for n in ([markers[part]] if part in markers else plain.tokenize_str(part))
        ]

    ids = range(plain.vocab_size)
    wrapper: Any = tokenize  # llguidance wants a function that carries the vocabulary
    wrapper.tokens = [plain.decode_bytes([n]) for n in ids]
    wrapper.special_token_ids = [n for n in ids if plain.is_special_token(n) and n not in markers.values()]
    wrapper.eos_token_id, wrapper.bos_token_id = ends[0], None
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(wrapper), eos_token=list(ends))


class Guide:
    """One reply's place in its constraint."""

    def __init__(self, model: Model, constraint: Constraint) -> None:
        require(
            isinstance(constraint, Constraint),
            "A constraint is lablib.OneOf(choices), Regex(pattern), JsonSchema(schema) or ToolCall(tools).",
        )
        self.model = model
        grammar = constraint.grammar(model)
        self._matcher = LLMatcher(_vocabulary(model, grammar), grammar, log_level=0)
        require(not self._matcher.is_error(), f"This constraint cannot be used: {self._problem()}")

    def _problem(self) -> str:
        said = " ".join(self._matcher.get_error().partition("<state>")[0].split())[:300]
        return "the choices of a oneOf may overlap. Write anyOf instead." if "coerce_one_of" in said else said

    def allowed(self, size: int) -> Tensor:
        """(size,) bool: the tokens that may come next."""
        bits = numpy.frombuffer(self._matcher.compute_bitmask(), dtype=numpy.uint8)
        mask = torch.from_numpy(numpy.unpackbits(bits, count=size, bitorder="little")).bool()
        if self._matcher.is_error() or not mask.any():
            raise LabError(f"The constraint has reached a dead end: no token is allowed. {self._problem()}")
        return mask

    def has_choice(self) -> bool:
        """Whether the next character is open. In a JSON key, say, it is not."""
        return not self._matcher.compute_ff_bytes()

    def advance(self, token: int) -> None:
        """Move on by the token that was chosen."""
        if not self._matcher.consume_token(token):
            raise BadInput(f"The constraint does not allow {self.model.piece(token)!r}.")


def apply_guides(logits: Tensor, guides: Sequence[Guide | None]) -> tuple[Tensor, list[Tensor | None]]:
    """(rows, vocabulary) logits with all that is forbidden cut; and each row's mask, if it has a guide."""
    masks = [guide.allowed(logits.shape[1]) if guide else None for guide in guides]
    if any(guides):
        allowed = [torch.ones(logits.shape[1], dtype=torch.bool) if mask is None else mask for mask in masks]
        logits = logits.where(torch.stack(allowed), -math.inf)
    return logits, masks
