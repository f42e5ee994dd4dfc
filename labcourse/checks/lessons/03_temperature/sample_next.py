from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import tensor_fault
from labcourse.checks.report import brief, row, table
from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Fault, Mistake, Rng
from labcourse.checks.toys import logs
from lablib.sampling import Sampler, sample_next


@dataclass(frozen=True)
class Draws:
    """What a sampler did with many copies of some rows of logits."""

    counts: Tensor  # (rows, vocabulary)
    repeatable: bool
    moves_on: bool
    draws_once: bool  # takes as much randomness for a large batch as for a small one

    def __repr__(self) -> str:
        return f"these counts of each token: {brief(self.counts)}"


def draw_many(sample: Callable[..., Any], logits: Tensor, *settings: float) -> Any:
    # Enough copies to tell the wrong chains apart, and few enough for an answer that loops over rows.
    copies = max(1, min(600 // len(logits), 6000 // logits.numel()))
    batch, few = logits.repeat(copies, 1), logits.repeat(min(copies, 40), 1)
    large, one, other, unused = (torch.Generator().manual_seed(1) for _ in range(4))
    tokens = sample(batch, *settings, large)
    if tensor_fault(torch.zeros(len(batch), dtype=torch.long), tokens):
        return tokens
    outside = tokens[(tokens < 0) | (tokens >= logits.shape[1])]
    if len(outside):
        raise Diagnosed(
            "gives an id outside the vocabulary",
            f"You gave {outside[0]}, and these tokens' ids run from 0 to {logits.shape[1] - 1}.",
        )
    first, twin, second = (sample(few.clone(), *settings, g) for g in (one, other, one))
    lone = sample(logits[:1].clone(), *settings, torch.Generator().manual_seed(1))
    if isinstance(lone, Tensor) and lone.shape != (1,):
        raise Diagnosed(
            "fails on a batch of one",
            f"For logits of shape {(1, logits.shape[1])} you gave shape {tuple(lone.shape)}, and not (1,). A "
            "bare squeeze() drops every dimension of size 1. Name the one that you mean.",
        )
    logits.copy_(batch[: len(logits)])  # so that a change to the input is noticed
    counts = torch.stack([ids.bincount(minlength=logits.shape[1]) for ids in tokens.reshape(copies, -1).T])
    state = large.get_state()
    once = torch.equal(state, other.get_state()) and not torch.equal(state, unused.get_state())
    return Draws(counts, torch.equal(first, twin), not torch.equal(first, second), once)


def cases(rng: Rng) -> Cases:
    def shuffled(*probs: float) -> Tensor:
        return logs(rng.sample(probs, len(probs))) + rng.randint(-3, 3)

    return {
        "draws by probability, from the generator": [(logs([0.2, 0.7, 0.1]), 1.0, 0, 1.0)],
        "applies the temperature": [
            (shuffled(0.8, 0.1, 0.1), 3.0, 0, 1.0),
            (tensor([[1.0, 1.001]]), 0.001, 0, 1.0),
        ],
        "applies top-k and top-p": [
            (shuffled(0.4, 0.3, 0.2, 0.1), 1.0, 2, 1.0),
            (shuffled(0.4, 0.3, 0.3), 1.0, 1, 1.0),
            (shuffled(0.5, 0.3, 0.2), 1.0, 5, 1.0),
            (shuffled(0.4, 0.3, 0.2, 0.1), 1.0, 0, 0.01),
            (shuffled(0.4, 0.3, 0.2, 0.1), 1.0, 2, 0.95),
            (shuffled(0.4, 0.3, 0.2, 0.1), 1.0, 0, 0.6),
        ],
        "goes in order": [
            (shuffled(0.5, 0.3, 0.2), 0.5, 0, 0.6),
            (shuffled(0.28, 0.26, 0.2, 0.14, 0.12), 1.0, 4, 0.6),
        ],
        "uses all three settings at once": [
            (shuffled(0.85, 0.1, 0.05), 3.0, 2, 1.0),
            (shuffled(0.85, 0.1, 0.05), 3.0, 0, 0.95),
            (shuffled(0.85, 0.1, 0.03, 0.02), 3.0, 3, 0.7),
        ],
        "is greedy at temperature 0": [
            (shuffled(0.4, 0.3, 0.3), 0.0, 0, 1.0),
            (rng.normal(3, 5), 0.0, 3, 0.9),
        ],
        "gives each row its own token": [
            (rng.with_holes(2, 5), 1.0, 4, 1.0),
            (rng.normal(1, 3).double(), 1.0, 0, 1.0),
            (tensor([[2.0]]), 1.0, 0, 1.0),
            (rng.normal(2, 3000), 1.0, 5, 1.0),
        ],
    }


def chances(logits: Tensor, temperature: float, top_k: int, top_p: float) -> Tensor:
    sampler = Sampler(temperature, top_k if temperature else 1, top_p)
    return sampler.filter(logits).softmax(-1)


def fits(counts: Tensor, probs: Tensor) -> bool:
    """By Bernstein's inequality, right code misses this range less than once in a billion counts."""
    expected = counts.sum(-1, keepdim=True) * probs
    allowed = 7.2 + (7.2**2 + 43.2 * expected * (1 - probs)).sqrt()
    return counts.shape == probs.shape and bool(((counts - expected).abs() <= allowed * (probs > 0)).all())


@dataclass(frozen=True)
class Chain:
    """A sampler that draws with the chances that a function of (logits, temperature, top_k, top_p) gives."""

    chances: Callable[..., Tensor]

    def __call__(self, *args: Any) -> Tensor:
        return torch.multinomial(self.chances(*args[:-1]), 1, generator=args[-1])[:, 0]


def draws_like(variant: Chain, args: Args, got: Any) -> bool:
    return isinstance(got, Draws) and got.repeatable and fits(got.counts, variant.chances(*args))


PASSED_ON = "Filters return a new tensor, and both may be on at once. Is each result passed on?"
# Each variant gives the chances with which a sampler that has the mistake draws.
WRONG_CHANCES = {
    "ignores top_k = 1": Mistake(
        "Only 0 turns top-k off. A top_k of 1 keeps the top token alone.",
        lambda x, t, k, p: chances(x, t, 0 if k == 1 else k, p),
    ),
    "ignores top-k": Mistake(PASSED_ON, lambda x, t, k, p: chances(x, t, 0, p)),
    "skips top-p when top-k is on": Mistake(
        "Both filters may be on at once: `if`, and not `elif`.",
        lambda x, t, k, p: chances(x, t, k, 1 if k else p),
    ),
    "keeps only the last filter's result": Mistake(
        PASSED_ON, lambda x, t, k, p: chances(x, t, k if p == 1 else 0, p)
    ),
    "applies the temperature twice": Mistake(
        "apply_temperature has already divided by it.", lambda x, t, k, p: chances(x, t * t, k, p)
    ),
    "takes the softmax twice": Mistake(
        "The filters take logits. Take the softmax once, just before the draw.",
        lambda x, t, k, p: chances(chances(x, t, k, p), t and 1, 0, 1),
    ),
    "filters probabilities": Mistake(
        "The filters take logits. Take the softmax once, just before the draw.",
        lambda x, t, k, p: chances(chances(x, t, 0, 1), t and 1, k, p),
    ),
    "always takes the top token": Mistake(
        "Above temperature 0 the last step is a draw, and top_k = 0 cuts nothing.",
        lambda x, t, k, p: chances(x, 0, k, p),
    ),
    "draws at temperature 0": Mistake(
        "Temperature 0 means the top token, every time.", lambda x, t, k, p: chances(x, t or 1, k, p)
    ),
    "ignores the temperature": Mistake(
        "Is the temperature's result passed on?", lambda x, t, k, p: chances(x, t and 1, k, p)
    ),
    "loses the temperature when top-k is on": Mistake(
        "Give the filter the temperature's result, and not the logits that came in.",
        lambda x, t, k, p: chances(x, t and (1 if k else t), k, p),
    ),
    "multiplies by the temperature": Mistake(
        "Logits are divided by it.", lambda x, t, k, p: chances(x * t if t else x, t and 1, k, p)
    ),
    "ignores both filters": Mistake(PASSED_ON, lambda x, t, k, p: chances(x, t, 0, 1)),
    "ignores top-p": Mistake(PASSED_ON, lambda x, t, k, p: chances(x, t, k, 1)),
    "applies top-p before the temperature": Mistake(
        "The nucleus is chosen from the heated or cooled distribution.",
        lambda x, t, k, p: chances(Sampler(1, k, p).filter(x), t, 0, 1),
    ),
    "applies top-p before top-k": Mistake(
        "Top-p works on what top-k leaves.",
        lambda x, t, k, p: chances(Sampler(t, 0, p).filter(x), t and 1, k, 1),
    ),
    "returns a rank, not an id": Mistake(
        "You drew a place in the sorted or shortened row. Which token was at that place?",
        lambda x, t, k, p: chances(x, t, k, p).sort(descending=True).values if t else chances(x, t, k, p),
        lambda x, t, k, p: chances(x, t, k, p).sort(descending=True).values,
    ),
}


def judge(args: Args, want: Draws, got: Any) -> Fault | None:
    if not isinstance(got, Draws):
        return tensor_fault(torch.zeros(int(want.counts.sum()), dtype=torch.long), got)
    probs = chances(*args)
    if not got.repeatable:
        advice = "Two generators with one seed drew differently. Pass it to the draw."
        return Fault("ignores the generator", advice, is_exact=True)
    if not fits(got.counts, probs):
        if got.draws_once and got.counts.count_nonzero() == len(probs):
            advice = "Each row needs a random number of its own."
            return Fault("draws once for the whole batch", advice, is_exact=True)
        return Fault("draws with the wrong chances", "Print your probabilities just before the draw.")
    if len(probs) == 1 and probs.max() < 0.75 and not got.moves_on:
        advice = "Two calls in a row drew the same tokens. The caller does the seeding."
        return Fault("reseeds the generator", advice, is_exact=True)
    return None


def show(args: Args, want: Draws, got: Any) -> list[str] | None:
    if not isinstance(got, Draws):
        batch = int(want.counts.sum())
        return [
            f"logits          a batch of shape {(batch, args[0].shape[1])}",
            f"should give     a tensor of shape {(batch,)}: one token id for each row",
            f"you gave        {brief(got)}",
        ]
    if not got.repeatable:  # its counts would differ each time
        return table({"logits": args[0]})
    if len(args[0]) > 1:
        return None
    shares = args[0][0].softmax(-1), chances(*args)[0], got.counts[0] / got.counts.sum()
    plain, right, drawn = ([f"{p:.2f}" for p in each] for each in shares)
    return [
        row("probabilities", plain, "temperature {:g}, top_k {}, top_p {:g}".format(*args[1:])),
        row("should draw", right),
        row("you drew", drawn, f"over {got.counts.sum():,} copies of this row"),
    ]


MISTAKES = {
    **{name: Mistake(each.advice, *map(Chain, each.variants)) for name, each in WRONG_CHANCES.items()},
    "fails at temperature 0": Edge(
        "That means greedy: return each row's top token before any division.", lambda a: a[1] == 0
    ),
    "fails when top_k is 0": Edge(
        "That means that top-k is off, so leave its filter out.", lambda a: a[2] == 0 and a[1] != 0
    ),
}
CHECK = Check(
    sample_next,
    cases,
    MISTAKES,
    resembles=draws_like,
    judge=judge,
    show=show,
    call=draw_many,
    off_limits=["Sampler.choose", "Sampler.filter"],
)
