"""Putting a server's reply together from the parts in which it comes. A saved response is one large part."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from lablib.backends.connection import Json, ServerError
from lablib.backends.protocol import Reply
from lablib.background import stop_if_asked
from lablib.basics import cut_at_stop
from lablib.models.text import is_partial
from lablib.models.trace import Candidate, Step, Trace
from lablib.prompting import split_thinking

LOOP = 30  # Ollama gives up a reply after this many repeats of one token, and no option turns that off
# Any other reason for a reply's end, such as "abort" or "content_filter", means that it was cut off.
NATURAL_ENDS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "function_call")
UNSCORED = "The server gave no logprobs for {!r}, so no colour or number here is for that text."
NO_END = "The response gives no reason for its end, so it may have broken off."
FEW_STEPS = (
    "The server sent logprobs for only some tokens, as llama-server does when a character takes several. "
    "Such a character looks surer than it was, and so does the whole reply."
)


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise ServerError(f"This is not {kind}: a field is missing, or of the wrong kind.") from error


def _offer(entry: Json) -> tuple[str, float]:
    """A token's text and its log-probability. JSON has no -inf, so a server writes null or -9999."""
    raw = bytes(list(entry["bytes"])) if entry.get("bytes") else entry["token"].encode(errors="replace")
    logprob = -math.inf if entry["logprob"] is None else float(entry["logprob"])
    if not logprob < 0.01:
        raise ValueError("a probability above 1, or NaN")
    return raw.decode(errors="backslashreplace"), -math.inf if logprob <= -9999 else min(logprob, 0.0)


def _step(entry: Json) -> Step:
    offers = sorted(map(_offer, entry.get("top_logprobs") or ()), key=lambda offer: -offer[1])
    top = tuple(Candidate(None, piece, None, math.exp(logprob)) for piece, logprob in offers)
    piece, logprob = _offer(entry)
    probs = [each.prob for each in top] or [math.exp(logprob)]
    probs.append(1 - sum(probs))  # all the other tokens, as one
    entropy = sum(-prob * math.log2(prob) for prob in probs if prob > 0)
    return Step(None, logprob, entropy, top, piece=piece)


def _with_text(steps: list[Step], content: str) -> list[Step]:
    """Share the text out. Tokens that hold part of a character match none of it: it goes to the last."""
    texts, unmatched = [""] * len(steps), 0
    for place, step in enumerate(steps):
        start = content.find(step.piece, 0, len(step.piece) + 8 * unmatched) if step.piece else -1
        unmatched = unmatched + 1 if start < 0 else 0
        if start >= 0:
            texts[place - 1] += content[:start]
            texts[place], content = step.piece, content[start + len(step.piece) :]
    if steps:
        texts[max((n for n, step in enumerate(steps) if step.piece), default=-1)] += content
    return [replace(step, text=text) for step, text in zip(steps, texts, strict=True)]


def _size(piece: str) -> int:
    """In bytes, which a token that holds part of a character has as escapes."""
    return len(re.sub(r"\\x[89a-f][0-9a-f]", "?", piece).encode(errors="replace"))


def _after_thinking(steps: list[Step], thinking: str, content: str) -> list[Step]:
    """A whole response may have logprobs for the thinking and its tags too, before those for the answer."""
    joined = "".join(step.piece for step in steps)
    opening = joined.find(re.split(r"[^\0-~]", thinking[:10])[0] or thinking[:10], 0, 50)
    if opening < 0 or joined.strip() == content.strip():
        return steps
    ends = accumulate(_size(step.piece) for step in steps)
    later = [step for step, end in zip(steps, ends, strict=True) if end > opening + _size(thinking)]
    starts = [n for n, s in enumerate(later) if content.startswith(s.piece) or is_partial(s.piece)]
    starts += [n for n, s in enumerate(later) if s.piece.strip() and content.startswith(s.piece.lstrip())]
    return later[min(starts, default=len(later)) :]


def _blocks(content: Any, *kinds: str) -> str:
    """The text of the blocks of these kinds, in a list of blocks. A plain text is of the kind "text"."""
    if content is None or isinstance(content, str):
        return (content or "") if "text" in kinds else ""
    wanted = [block for block in content if block.get("type") in kinds]
    insides = [block.get("text") or block.get(block["type"]) or block.get("summary") for block in wanted]
    return "".join(_blocks(inside, "text", "summary_text") for inside in insides)


@dataclass
class Stream:
    """One reply as it arrives. `stops` are applied here, since not every server acts on them."""

    stops: Sequence[str] = ()
    sent: Json = field(default_factory=dict)  # the request's options
    started: float | None = None  # when it was sent, by time.perf_counter

    content: str = ""
    thinking: str = ""
    refusal: str = ""
    steps: list[Step] = field(default_factory=list)
    unscored: str = ""  # text that came with no logprobs. It goes to the step before it
    parts: list[str] = field(default_factory=list)  # a server sends about one for each token
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    finish_reason: str = ""
    seconds_to_first_token: float | None = None
    seconds: float | None = None

    def add_openai(self, part: Json) -> None:
        """Take a chat-completions response, or one chunk of it."""
        with _reading("a chat-completions response"):
            usage, timings = part.get("usage") or {}, part.get("timings") or {}  # the second is llama.cpp's
            written = usage.get("completion_tokens", timings.get("predicted_n"))
            self._count(usage.get("prompt_tokens"), written)
            for choice in list(part.get("choices") or ())[:1]:
                whole = None if self.parts and "delta" in choice else choice.get("message")
                message = choice.get("delta") or whole or {}
                logprobs = (choice.get("logprobs") or {}).get("content")
                content = message.get("content") or choice.get("text")
                apart = message.get("reasoning_content") or message.get("reasoning")
                thinking = _blocks(apart, "text") + _blocks(content, "thinking", "reasoning")
                self.refusal += _blocks(message.get("refusal"), "text") + _blocks(content, "refusal")
                self._add(_blocks(content, "text", "output_text"), thinking, logprobs, message)
                if self.finish_reason != "length":  # a gateway may close every stream with its own "stop"
                    self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)

    def add_ollama(self, part: Json) -> None:
        """Take a response of Ollama's /api/chat or /api/generate, or one line of it."""
        with _reading("an Ollama response"):
            message = part.get("message") or {**part, "content": part.get("response")}
            content, thinking = (_blocks(message.get(name), "text") for name in ("content", "thinking"))
            self._add(content, thinking, part.get("logprobs"), message)
            if part.get("done"):
                self._count(part.get("prompt_eval_count", 0), part.get("eval_count"))
                self.finish_reason = str(part.get("done_reason") or "stop")

    def _count(self, prompt_tokens: Any, new_tokens: Any) -> None:
        self.prompt_tokens = self.prompt_tokens if prompt_tokens is None else int(prompt_tokens)
        self.new_tokens = self.new_tokens if new_tokens is None else int(new_tokens)

    def _add(self, content: str, thinking: str, logprobs: Sequence[Json] | None, message: Json) -> None:
        stop_if_asked()  # leaving a stream makes the server stop work on it
        steps = [_step(entry) for entry in logprobs or ()]
        if message.get("tool_calls"):  # show it as the model wrote it, from the tokens that came with no text
            while self.steps and not self.steps[-1].text:
                steps.insert(0, self.steps.pop())
            content = split_thinking("".join(step.piece for step in steps))[1] or content
        self.seconds = None if self.started is None else time.perf_counter() - self.started
        if not self.parts and (content or thinking or self.refusal):
            self.seconds_to_first_token = self.seconds_to_first_token or self.seconds
        self.content += content
        self.thinking += thinking
        if content or thinking:
            self.parts.append(content or thinking)
        if thinking:  # the steps are those of the answer
            steps = _after_thinking(steps, thinking.strip(), content) if content else []
        start = "".join(step.piece for step in steps).strip()[:40]
        if not (self.steps or content.lstrip().startswith(start)) and start in content:
            echo = content[: content.rindex(start)].rstrip()  # of a reply that was begun for the model
            self.unscored, content = self.unscored + echo, content.removeprefix(echo)
        # For a draft's token, llama-server gives a probability of 1 and no alternatives, and neither is real.
        has_top = any(step.top for step in (*self.steps[:1], *steps))
        for step in _with_text(steps, content) or [Step(None, 0, 0, (), content)]:
            if steps and (step.top or step.logprob or not has_top):
                self.steps.append(step)
            else:
                self.unscored += step.text
                self.steps[-1:] = [replace(last, text=last.text + step.text) for last in self.steps[-1:]]

    @property
    def lacks_steps(self) -> bool:
        """Whether the answer took more tokens than it has logprobs for. An end token may have none."""
        return (self.new_tokens or 0) > len(self.steps) + 1 > 1 and not (self.split()[0] or self.refusal)

    @property
    def is_looping(self) -> bool:
        """Whether it ends in one token, over and over."""
        return len(self.parts) >= LOOP and len({part.strip() for part in self.parts[-LOOP:]}) == 1

    def split(self) -> tuple[str, str]:
        """The thinking, and the answer before any stop string is applied to it."""
        thinking, answer = split_thinking(self.content)
        return self.thinking + thinking, answer.lstrip("\n") if self.thinking else answer

    @property
    def has_stopped(self) -> bool:
        """Whether the answer holds a stop string."""
        return any(stop in self.split()[1] for stop in self.stops)

    @property
    def hit_limit(self) -> bool:
        """Whether it was cut off."""
        return self.finish_reason.lower() not in NATURAL_ENDS and not self.has_stopped

    def reply(self, model: str) -> Reply:
        """The finished reply."""
        thinking, answer = self.split()
        return Reply(
            model,
            self.refusal or cut_at_stop([answer], self.stops),
            self.prompt_tokens or 0,
            len(self.parts) if self.new_tokens is None else self.new_tokens,
            self.hit_limit,
            thinking=thinking,
            is_refusal=bool(self.refusal),
            finish_reason="stop" if self.has_stopped else self.finish_reason,
            seconds_to_first_token=self.seconds_to_first_token,
            seconds=self.seconds,
            remark="" if self.parts or self.new_tokens else "The server sent no token at all.",
            logprobs=[step.logprob for step in self.steps],
        )

    def trace(self, model: str) -> Trace:
        """The finished reply with its steps, up to the one that completes a stop string."""
        reply, steps, answer = self.reply(model), self.steps, self.split()[1]
        if self.has_stopped:
            ends = [answer.index(stop) + len(stop) for stop in self.stops if stop in answer]
            lengths = accumulate(len(step.text) for step in steps)
            steps = steps[: 1 + sum(length < self.content.rindex(answer) + min(ends) for length in lengths)]
        doubt = UNSCORED.format(self.unscored[:40]) if steps and self.unscored.strip() else ""
        doubt = doubt or (NO_END if reply.hit_limit and not (self.finish_reason or self.is_looping) else "")
        return Trace(
            *(model, (), tuple(steps), reply.text),
            ended="stop" if self.has_stopped else "length" if reply.hit_limit else "eos",
            top_only=max(1, min((len(step.top) for step in steps), default=1)),
            thinking=reply.thinking,
            remark=reply.note or doubt or (FEW_STEPS if self.lacks_steps else ""),
            prompt_tokens=self.prompt_tokens,
            seconds_to_first_token=self.seconds_to_first_token,
            seconds=self.seconds,
        )
