"""The record of a generated text: what was chosen at each step, and what else was on offer."""

import math
import re
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from lablib import confidence
from lablib.errors import require
from lablib.fast.summary import summarise
from lablib.models.model import Model

ALTERNATIVES = 5
OVERRULED = 0.05  # an allowed mass below this means that the model wanted to write something else


@dataclass(frozen=True)
class Candidate:
    """A token that was on offer. A server gives no ids and no logits, so from one those are None."""

    token: int | None
    piece: str
    logit: float | None
    prob: float
    allowed: bool = field(default=True, repr=False)  # by the reply's constraint


@dataclass(frozen=True)
class Step:
    """One choice. Its numbers are the model's own, from before any temperature or filter."""

    token: int | None
    logprob: float
    entropy: float  # in bits. From a server it is a lower bound, as all tokens outside `top` count as one
    top: tuple[Candidate, ...]  # the likeliest tokens, in order
    text: str = ""  # the whole characters that this token completes, which may be none
    piece: str = ""  # the chosen token, written as in `top`
    # Under a constraint: the total probability of the tokens that it allowed.
    allowed_mass: float | None = field(default=None, repr=False)
    had_choice: bool = field(default=True, repr=False)  # False where the constraint dictated the text
    # With a draft: "accepted", "resampled" in place of the `rejected` guesses, "bonus", or "plain".
    origin: str = field(default="plain", repr=False)
    rejected: tuple[str, ...] = field(default=(), repr=False)

    @property
    def prob(self) -> float:
        """The probability of the chosen token."""
        return math.exp(self.logprob)

    def _top_two(self) -> tuple[Candidate, ...]:
        require(len(self.top) >= 2, "This needs each step's top two tokens. Ask the server for top_logprobs.")
        return self.top[:2]

    @property
    def margin(self) -> float:
        """The top probability minus the second."""
        first, second = self._top_two()
        return first.prob - second.prob

    @property
    def logit_gap(self) -> float:
        """The top logit minus the second. That is also the log of the ratio of their probabilities."""
        first, second = self._top_two()
        if first.logit is not None and second.logit is not None:
            return first.logit - second.logit
        return math.log(first.prob / second.prob) if second.prob else math.inf

    @property
    def percent_gap(self) -> float:
        """The logit gap as a percentage of the top logit."""
        require(self.token is not None, "The percentage gap needs logits, and a server gives none.")
        return float(confidence.percent_gap(torch.tensor([candidate.logit for candidate in self.top])))

    def chose(self, candidate: Candidate) -> bool:
        """Whether this candidate is the token that was chosen."""
        return candidate.piece == self.piece if self.token is None else candidate.token == self.token


def _changes_meaning(wanted: str, written: str) -> bool:
    """Whether the model wanted other content, or a JSON string or list to end in another place."""
    runs_on = re.match(r'"[,\]}\n]', wanted) and not written.startswith('"')
    ends_elsewhere = runs_on or written.strip().startswith('""') or {wanted[:2], written[:2]} == {'",', '"]'}
    return bool(ends_elsewhere or re.match(r"\s*(\w|[-.]$)", wanted))


@dataclass(frozen=True)
class Trace:
    """A finished reply. An end token or a stop string is in its steps, and not in its text."""

    model: str
    prompt_ids: tuple[int, ...] = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)
    text: str
    ended: str  # "eos", "stop" or "length"
    top_only: int = field(default=0, repr=False)  # from a server: how many tokens it showed at each step
    thinking: str = field(default="", repr=False)  # from a back end: what the model wrote before its answer
    remark: str = field(default="", repr=False)  # from a server: why the text is no answer
    prompt_tokens: int | None = field(default=None, repr=False)  # from a server, which gives no `prompt_ids`
    seconds_to_first_token: float | None = field(default=None, repr=False, compare=False)  # from a server
    seconds: float | None = field(default=None, repr=False, compare=False)

    @property
    def ids(self) -> list[int]:
        """The reply's tokens."""
        require(not self.top_only, f"{self.model} gives no token ids. Use each step's `text`.")
        return [step.token for step in self.steps if step.token is not None]

    @property
    def logprob(self) -> float:
        """The log-probability of the whole reply."""
        return sum(step.logprob for step in self.steps)

    @property
    def passes(self) -> int:
        """How often the model ran. Without a draft, that is once for each token."""
        return 1 + sum(step.origin != "accepted" for step in self.steps[:-1])

    @property
    def overruling(self) -> str:
        """Where a constraint changed what the reply says, and not only its layout or its keys; or ""."""
        found = []
        for place, step in enumerate(self.steps):
            is_in_a_value = any(each.had_choice for each in self.steps[max(0, place - 1) : place + 1])
            is_unwanted = step.allowed_mass is not None and step.allowed_mass < OVERRULED
            if is_unwanted and is_in_a_value and _changes_meaning(step.top[0].piece, step.piece):
                found.append((step.allowed_mass, place))
        if not found:
            return ""
        mass, place = min(found)
        before = "".join(step.text for step in self.steps[:place])[-30:]
        return (
            f"{f'After {before!r}' if before else 'At the start'} the model wanted "
            f"{self.steps[place].top[0].piece!r}, which the constraint forbids: the allowed mass was "
            f"{mass:.1g}. So the reply fits the constraint, but may be wrong."
        )

    @property
    def note(self) -> str:
        """Why the reply may not be valid, or not what the model meant; or ""."""
        if self.ended == "eos" or not self.steps or self.steps[-1].allowed_mass is None:
            return self.remark or self.overruling
        cause = "a stop string" if self.ended == "stop" else f"the limit of {len(self.steps)} tokens"
        return f"The reply was cut off by {cause} before it ended, so it may not meet its constraint."


def record_steps(model: Model, logits: Tensor, tokens: Tensor) -> list[Step]:
    """A step for each row of logits (rows, vocabulary), given the (rows,) tokens that were chosen."""
    top, log_totals, entropies = summarise(logits, ALTERNATIVES)
    chosen_logits = logits.gather(-1, tokens[:, None])[:, 0].tolist()
    steps = []
    for row, token in enumerate(tokens.tolist()):
        # A logit minus the log of the row's total is a log-probability.
        offered = tuple(
            Candidate(other, model.piece(other), logit, math.exp(logit - log_totals[row]))
            for other, logit in top[row]
        )
        logprob = chosen_logits[row] - log_totals[row]
        steps.append(Step(token, logprob, entropies[row], offered, piece=model.piece(token)))
    return steps


def with_mask(step: Step, logits: Tensor, allowed: Tensor, had_choice: bool) -> Step:
    """The step, with what a (vocabulary,) mask left of its (vocabulary,) logits."""
    top = tuple(replace(candidate, allowed=bool(allowed[candidate.token])) for candidate in step.top)
    mass = min(1.0, float(logits.softmax(dim=-1) @ allowed.float()))
    return replace(step, top=top, allowed_mass=mass, had_choice=had_choice)
