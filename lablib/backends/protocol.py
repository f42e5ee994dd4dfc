"""What an experiment needs from a chat model, wherever that model runs."""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from typing import Any

from lablib.errors import require
from lablib.models.constraints import JsonSchema
from lablib.models.decoding import seed_or_fresh
from lablib.models.model import ChatPrompt, Messages, as_messages
from lablib.models.trace import Trace
from lablib.sampling import GREEDY, Sampler

SETTINGS = tuple(each.name for each in fields(Sampler) if each.name != "custom")


@dataclass(frozen=True)
class Request:
    """A user's message, or a conversation: a list of {"role": ..., "content": ...}.

    The reply starts with `begin`, as if the model had written that itself. A conversation that ends with
    the assistant's turn means the same. With a `schema`, the reply is JSON that fits it. One `seed` gives one
    text, as in `generate`, unless a server's rounding varies. With none, a sampler draws afresh.
    """

    message: str | Messages
    begin: str = ""
    stop: Sequence[str] = ()
    seed: int | None = None
    schema: Any = None

    def __post_init__(self) -> None:
        def amend(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        is_templated = isinstance(self.message, ChatPrompt)
        require(not is_templated, "A back end applies the chat template itself. Give it the messages.")
        stop = self.stop or ()
        amend("stop", (stop,) if isinstance(stop, str) else tuple(stop))  # and not one for each character
        if not isinstance(self.message, str):
            messages = as_messages(self.message)
            if messages[-1]["role"] == "assistant" and len(messages) > 1:
                require(not self.begin, "Begin the reply with a last assistant message or `begin`, not both.")
                require(
                    not messages[-1].get("tool_calls"), "This ends in a tool call. Add the tool's result."
                )
                amend("begin", messages.pop()["content"])
            amend("message", tuple(messages))
        if self.schema is not None:
            require(
                not (self.begin or self.stop),
                "A schema shapes the whole reply. Leave out `begin` and `stop`.",
            )
            amend("schema", self.schema if isinstance(self.schema, JsonSchema) else JsonSchema(self.schema))

    def __hash__(self) -> int:
        return hash((json.dumps(self.message, sort_keys=True), self.begin, self.seed))

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation up to the reply, as a new list."""
        return as_messages(self.message)

    @property
    def text(self) -> str:
        """The message, or the whole conversation with its roles, for a person to read."""
        if isinstance(self.message, str):
            return self.message
        return "\n\n".join(f"{m['role']}: {m['content']}{m.get('tool_calls') or ''}" for m in self.message)


def with_seed(prompt: str | Messages | Request, sampler: Sampler) -> Request:
    """The prompt as a request that has a seed: its own, or else a fresh one."""
    request = prompt if isinstance(prompt, Request) else Request(prompt)
    return replace(request, seed=seed_or_fresh(request.seed, sampler))


@dataclass(frozen=True)
class Reply:
    """What the model wrote, how it was asked, and what that cost in tokens and in time."""

    model: str
    text: str  # without the request's `begin`, and without any thinking
    prompt_tokens: int  # as the back end counted them
    new_tokens: int
    hit_limit: bool  # whether it was cut off, by the limit or by the server
    cached: bool = False
    thinking: str = ""
    is_refusal: bool = field(default=False, repr=False)
    finish_reason: str = field(default="", repr=False)  # in the back end's own word
    # The value that applied, for each of SETTINGS and "seed". None where the server chose, or may have.
    settings: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    seconds_to_first_token: float | None = field(default=None, repr=False, compare=False)
    seconds: float | None = field(default=None, repr=False, compare=False)
    remark: str = field(default="", repr=False)  # any other reason to doubt the text
    logprobs: Sequence[float] = field(default=(), repr=False, compare=False)  # of each token, where known

    @property
    def note(self) -> str:
        """Why the text is no answer, or a doubtful one, where the cause is not plain to see."""
        if self.is_refusal:
            return f"The model refused: {self.text}"
        if self.hit_limit and self.finish_reason not in ("", "length"):
            return f"The server cut the reply off, and gave the reason {self.finish_reason!r}."
        if self.finish_reason == "tool_calls" and not self.text.strip():
            return "It called a tool, and wrote no text."
        if self.text.strip() or not self.thinking:
            return self.remark
        if self.hit_limit:
            return f"It spent all {self.new_tokens} tokens on thinking. Allow more new tokens."
        return "It ended while it was still thinking, perhaps at a stop string."


class Backend:
    """A chat model, wherever it runs. `sweep` takes any object with `name`, `identity` and `replies`."""

    name: str  # the model and where it runs, for titles
    identity: str  # for the cache: it changes whenever the weights do
    window: int
    can_begin = True  # whether the model really continues a request's `begin`
    remarks: Sequence[str] = ()  # what a user should know before trusting a result

    def count_tokens(self, request: str | Messages | Request) -> int:
        """The prompt's length, chat template included. Past the window, any larger number will do."""
        raise NotImplementedError

    def as_finished(
        self, requests: Sequence[Request], sampler: Sampler, max_new_tokens: int
    ) -> Generator[tuple[int, Reply], None, None]:
        """Each request's place with its reply, as they finish. A subclass defines this, or else `replies`."""
        yield from zip(range(len(requests)), self.replies(requests, sampler, max_new_tokens), strict=True)

    def trace(
        self, prompt: str | Messages | Request, sampler: Sampler = GREEDY, max_new_tokens: int = 50
    ) -> Trace:
        """One reply, with what else was on offer at each step."""
        raise NotImplementedError

    def replies(self, requests: Sequence[Request], sampler: Sampler, max_new_tokens: int) -> Iterator[Reply]:
        """A reply to each request, in order. Raises TooLong rather than drop any of a prompt."""
        early: dict[int, Reply] = {}
        with closing(self.as_finished(requests, sampler, max_new_tokens)) as finishing:
            for place in range(len(requests)):
                while place not in early:
                    early.update([next(finishing)])
                yield early.pop(place)

    def smaller(self) -> "Backend":
        """A faster model on the same back end for wide sweeps, or this one if there is none."""
        return self
