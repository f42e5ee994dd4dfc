"""Rules that turn logits into a token. Each filter takes (..., vocabulary) and returns a new tensor.

A filter cuts a token by setting its logit to -inf, which softmax turns into a probability of 0.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from lablib.errors import is_whole, require
from lablib.fast.top_p import can_use_threshold, top_p_by_threshold

Generators = torch.Generator | Sequence[torch.Generator] | None


def _widened(logits: Tensor) -> Tensor:
    """At least float32, because sums of many small numbers go wrong in 16 bits."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def apply_temperature(logits: Tensor, temperature: float) -> Tensor:
    """Divide (..., vocabulary) logits by the temperature. Each row's top goes to 0 first, against overflow.

    >>> apply_temperature(torch.tensor([2.0, 1.0, 0.0]), 0.5)
    tensor([ 0., -2., -4.])
    """
    require(0 < temperature < math.inf, f"temperature must be above 0 and finite, not {temperature}.")
    wide = _widened(logits)
    shifted = wide - wide.amax(dim=-1, keepdim=True)
    return (shifted / max(temperature, torch.finfo(wide.dtype).tiny)).to(logits.dtype)


def top_k_filter(logits: Tensor, k: int) -> Tensor:
    """Keep exactly k tokens in each row of (..., vocabulary). transformers also keeps ties with the k-th.

    >>> top_k_filter(torch.tensor([1.0, 3.0, 2.0]), 2)
    tensor([-inf, 3., 2.])
    """
    require(is_whole(k) and k >= 1, f"k must be a whole number of at least 1, not {k}.")
    top = logits.topk(min(k, logits.shape[-1]), dim=-1)
    return torch.full_like(logits, -math.inf).scatter(-1, top.indices, top.values)


def top_p_filter(logits: Tensor, p: float) -> Tensor:
    """In each row of (..., vocabulary), keep the fewest likeliest tokens whose probability reaches p.

    >>> top_p_filter(torch.tensor([0.1, 0.5, 0.15, 0.25]).log(), 0.6).exp()
    tensor([0.0000, 0.5000, 0.0000, 0.2500])
    """
    require(0 < p <= 1, f"p must be above 0 and at most 1, not {p}.")
    if p == 1:
        return logits.clone()
    if can_use_threshold(logits):
        return top_p_by_threshold(logits, p)  # the same result as below, sooner
    ordered, ids = logits.detach().sort(dim=-1, descending=True)
    # Thousands of small terms will be added up, which needs float64. Apple's GPUs have none, hence the CPU.
    probs = _widened(ordered).softmax(dim=-1).cpu().double()
    total_before = probs.cumsum(dim=-1) - probs
    cut_in_order = (total_before >= p).to(logits.device)
    cut = torch.empty_like(cut_in_order).scatter(-1, ids, cut_in_order)
    return logits.masked_fill(cut, -math.inf)


def min_p_filter(logits: Tensor, min_p: float) -> Tensor:
    """In each row of (..., vocabulary), keep the tokens at least min_p times as probable as the top one.

    >>> min_p_filter(torch.tensor([0.1, 0.6, 0.3]).log(), 0.25).exp()
    tensor([0.0000, 0.6000, 0.3000])
    """
    require(0 <= min_p <= 1, f"min_p must be from 0 to 1, not {min_p}.")
    wide = _widened(logits)
    share_of_top = (wide - wide.amax(dim=-1, keepdim=True)).exp()
    return logits.where(share_of_top >= min_p, -math.inf)


def repetition_penalty(logits: Tensor, seen: Tensor, penalty: float) -> Tensor:
    """Lower the logit (..., vocabulary) of each token in `seen` (..., n), once however often it was seen.

    >>> repetition_penalty(torch.tensor([-1.0, 4.0, 4.0]), torch.tensor([0, 1, 1]), 2.0)
    tensor([-2.,  2.,  4.])
    """
    require(0 < penalty < math.inf, f"The repetition penalty must be above 0 (1 is off), not {penalty}.")
    old = logits.gather(-1, seen)
    return logits.scatter(-1, seen, torch.where(old > 0, old / penalty, old * penalty))


def count_penalties(logits: Tensor, written: Tensor, frequency: float, presence: float) -> Tensor:
    """Lower the logits (..., vocabulary) of the tokens in `written` (..., n), as OpenAI's API does.

    A token loses `frequency` for each time that it was written, and `presence` once.

    >>> count_penalties(torch.zeros(3), torch.tensor([1, 2, 2]), frequency=1.0, presence=0.5)
    tensor([ 0.0000, -1.5000, -2.5000])
    """
    for name, penalty in ("frequency", frequency), ("presence", presence):
        require(
            math.isfinite(penalty), f"The {name} penalty must be a finite number (0 is off), not {penalty}."
        )
    wide = _widened(logits)
    counts = torch.zeros_like(wide).scatter_add(-1, written, torch.ones_like(written, dtype=wide.dtype))
    return (wide - frequency * counts - presence * counts.clamp(max=1)).to(logits.dtype)


def draw(logits: Tensor, generator: Generators) -> Tensor:
    """(..., vocabulary) to (...) ids, each by its probability. Draw a block of tokens, then a token in it.

    torch.multinomial takes a random number for each choice on offer, so two small draws beat one large one.
    With a list of generators, each row has its own, and the other rows cannot change what it draws.

    >>> draw(torch.tensor([[0.0, 1.0, 0.0]]).log(), torch.Generator())
    tensor([1])
    """

    def pick(weights: Tensor) -> Tensor:
        if not isinstance(generator, Sequence):
            return torch.multinomial(weights, 1, generator=generator)[:, 0]
        # multinomial's own method: each choice waits a random time, less if it is heavy, and the first wins.
        waits = torch.empty_like(weights)
        for row, own in zip(waits, generator, strict=True):
            row.exponential_(generator=own)
        return (weights / waits).argmax(dim=-1)

    probs = _widened(logits).softmax(dim=-1).reshape(-1, logits.shape[-1])
    size = math.isqrt(probs.shape[1])
    blocks = functional.pad(probs, (0, -probs.shape[1] % size)).unflatten(1, (-1, size))
    block = pick(blocks.sum(dim=-1))
    place = pick(blocks[torch.arange(len(blocks)), block])
    return (block * size + place).reshape(logits.shape[:-1])


@dataclass(frozen=True)
class Sampler:
    """A chain of rules, in transformers' order. Every default is "off", and temperature 0 means greedy.

    The penalties come first. Last is `custom`, a filter of your own, (batch, vocabulary) in and out.

    >>> Sampler(temperature=0.5, top_k=2).filter(torch.tensor([[2.0, 1.0, 0.0]]))
    tensor([[ 0., -2., -inf]])
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    custom: Callable[[Tensor], Tensor] | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, numpy.generic | Tensor):  # as in a loop over numpy.linspace
                object.__setattr__(self, name, value.item())
        # Each rule refuses its own impossible settings, and it is kinder to hear that before a model runs.
        self._built_in(torch.zeros(1, 1), [[0]], [[0]])

    def _built_in(
        self, logits: Tensor, seen: Sequence[Sequence[int]], written: Sequence[Sequence[int]]
    ) -> Tensor:
        def each_row(rule: Callable[..., Tensor], texts: Sequence[Sequence[int]], *settings: float) -> Tensor:
            ids = [torch.tensor(text, dtype=torch.long, device=logits.device) for text in texts]
            return torch.stack([rule(*pair, *settings) for pair in zip(logits, ids, strict=True)])

        if self.repetition_penalty != 1 and seen:
            logits = each_row(repetition_penalty, seen, self.repetition_penalty)
        if (self.frequency_penalty or self.presence_penalty) and written:
            logits = each_row(count_penalties, written, self.frequency_penalty, self.presence_penalty)
        if self.temperature not in (0, 1):
            logits = apply_temperature(logits, self.temperature)
        if self.top_k != 0:
            logits = top_k_filter(logits, self.top_k)
        if self.top_p != 1:
            logits = top_p_filter(logits, self.top_p)
        if self.min_p != 0:
            logits = min_p_filter(logits, self.min_p)
        return logits

    def filter(
        self,
        logits: Tensor,
        seen: Sequence[Sequence[int]] = (),
        written: Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """(batch, vocabulary) logits after every rule.

        `seen` holds each row's tokens so far, for the repetition penalty. The frequency and presence
        penalties count only those in `written`, the reply without its prompt; by default, all of `seen`.
        """
        require(logits.amax(dim=-1).isfinite().all(), "These logits hold a NaN or +inf, or leave no token.")
        logits = self._built_in(logits, seen, seen if written is None else written)
        if self.custom is None:
            return logits
        result = self.custom(logits.clone())  # it may write in place, and the trace needs the original
        is_tensor = isinstance(result, Tensor)
        given = f"{result.dtype} of shape {tuple(result.shape)}" if is_tensor else type(result).__name__
        require(
            is_tensor and result.shape == logits.shape and result.is_floating_point(),
            f"The custom filter must return logits of shape {tuple(logits.shape)}, and it returned {given}.",
        )
        require(result.amax(dim=-1).isfinite().all(), "The custom filter left no token, or made a NaN.")
        return result

    def probabilities(
        self,
        logits: Tensor,
        seen: Sequence[Sequence[int]] = (),
        written: Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """(batch, vocabulary): the chance that `choose` gives each token. It draws nothing.

        >>> Sampler(top_k=2).probabilities(torch.tensor([[0.6, 0.2, 0.1]]).log())
        tensor([[0.7500, 0.2500, 0.0000]])
        """
        logits = _widened(self.filter(logits, seen, written))
        if self.temperature == 0:
            return torch.zeros_like(logits).scatter(-1, logits.argmax(dim=-1, keepdim=True), 1)
        return logits.softmax(dim=-1)

    def choose(
        self,
        logits: Tensor,
        generator: Generators,
        seen: Sequence[Sequence[int]] = (),
        written: Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """(batch, vocabulary) logits to (batch,) token ids."""
        logits = self.filter(logits, seen, written)
        return logits.argmax(dim=-1) if self.temperature == 0 else draw(logits, generator)


GREEDY = Sampler(temperature=0)


def sample_next(
    logits: Tensor, temperature: float, top_k: int, top_p: float, generator: torch.Generator
) -> Tensor:
    """(batch, vocabulary) logits to (batch,) ids: temperature, top-k, top-p, then a draw."""
    return Sampler(temperature, top_k, top_p).choose(logits, generator)


def beam_step(
    scores: Tensor, logprobs: Tensor, finished: Tensor, width: int, eos_id: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The `width` best one-token extensions, best first, as (scores, parent beams, tokens), each (width,).

    `scores` and `finished` are (beams,), `logprobs` is (beams, vocabulary). A finished beam has one
    extension, the end token, which is free.

    >>> logprobs = torch.tensor([[-1.0, -4.0], [-3.0, -0.5]])
    >>> beam_step(torch.tensor([-1.0, -2.0]), logprobs, torch.tensor([False, False]), 2, eos_id=0)
    (tensor([-2.0000, -2.5000]), tensor([0, 1]), tensor([0, 1]))
    """
    vocabulary = logprobs.shape[1]
    only_the_end = torch.full_like(logprobs[0], -math.inf)
    only_the_end[eos_id] = 0
    costs = torch.where(finished[:, None], only_the_end, logprobs)
    totals = scores[:, None] + costs
    best = totals.flatten().topk(width)
    return best.values, best.indices // vocabulary, best.indices % vocabulary
