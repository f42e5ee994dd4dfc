import math
from collections.abc import Callable

import torch
from torch import Tensor, tensor

from labcourse.checks.filters import CUT, Filter, any_filter_cases, filter_check
from labcourse.checks.spec import Cases, Edge, Mistake, Rng
from labcourse.checks.toys import logs
from lablib.sampling import top_p_filter


def cases(rng: Rng) -> Cases:
    def p() -> float:
        return round(rng.uniform(0.3, 0.95), 2)

    return {
        "keeps the smallest set that reaches p": [
            (logs(0.1, 0.5, 0.15, 0.25), 0.6),
            (logs(0.09, 0.5, 0.41), 0.9),
            (logs(0.2, 0.1, 0.7), 0.8),
            (logs(0.15, 0.25, 0.1, 0.5), 0.8),
            *((rng.normal(n, scale=1), p()) for n in (4, 5, 5, 6, 7, 8)),
        ],
        "works for a tiny p and for p = 1": [
            (logs(0.1, 0.7, 0.2), 0.01),
            (logs(0.25, 0.5, 0.25), 1e-9),
            (torch.zeros(4), 1e-9),
            (tensor([2.0]), 0.5),
            *((rng.normal(n, scale=1), 1.0) for n in (3, 7)),
            # Enough rows that, however an answer adds up, some total is rounded to just under 1.
            (rng.normal(80, 8, scale=1), 1.0),
        ],
        "stops at an exact boundary, and splits ties": [
            (torch.zeros(4), 0.5),
            (torch.zeros(4), 0.6),
            (torch.ones(8), rng.randint(1, 7) / 8),
            (tensor([0.0, CUT, 0.0]), 0.5),
            (logs(0.2, 0.4, 0.2, 0.2), 0.5),
        ],
        **any_filter_cases(rng, p),
        "handles a wide nucleus": [(rng.normal(4000, scale=0.5), 0.95), (rng.normal(2, 300, scale=1), p())],
    }


def bounds(logits: Tensor, p: float) -> tuple[int, int]:
    finite = logits[logits.isfinite()].double()
    # 2, 4, 8, ... equal tokens add up with no rounding at all, so nothing excuses a miss there.
    exact = len(finite).bit_count() == 1 and finite.min() == finite.max()
    slack = 0 if exact else 1e-4
    totals = finite.softmax(-1).sort(descending=True).values.cumsum(-1)[:-1]
    return int((totals < p - slack).sum()) + 1, int((totals < p + slack).sum()) + 1


def nucleus(
    keeps: Callable[[Tensor, Tensor, float], Tensor] = lambda q, total, p: total - q < p,
    weigh: Callable[[Tensor], Tensor] = lambda logits: logits.softmax(-1),
    unsort: Callable[[Tensor, Tensor], Tensor] = lambda mask, order: mask.scatter(-1, order, mask),
    descending: bool = True,
) -> Filter:
    """A top-p whose mask is `keeps(probability, running total, p)`, in sorted order."""

    def imitation(logits: Tensor, p: float) -> Tensor:
        values, order = logits.sort(descending=descending)
        return logits.where(unsort(keeps(weigh(values), weigh(values).cumsum(-1), p), order), CUT)

    return imitation


def unsorted(logits: Tensor, p: float) -> Tensor:
    return logits.where(logits.softmax(-1).cumsum(-1) - logits.softmax(-1) < p, CUT)


def gathers_twice(logits: Tensor, p: float) -> Tensor:
    values, order = logits.sort(descending=True)
    return unsorted(values, p).gather(-1, order)


def overflows(logits: Tensor, p: float) -> Tensor:
    weights = logits.exp().sum(-1, keepdim=True)
    return top_p_filter(logits, p).where(weights.isfinite() & (weights > 0), logits)


CROSSING = "Your set stops short of p. Which side of the cut does the token that crosses p belong on?"
GATHER = "Gathering by the sort's indices shuffles a second time. Which operation is its inverse?"
MISTAKES = {
    "drops the token that crosses p": Mistake(
        CROSSING,
        nucleus(lambda q, total, p: total <= p),
        nucleus(lambda q, total, p: (total <= p) | (total == q)),
        nucleus(lambda q, total, p: total < p),
        nucleus(lambda q, total, p: (total < p) | (total == q)),
    ),
    "keeps one more at an exact boundary": Mistake(
        "A total equal to p has reached p, so no more is needed. Look at your < or <=.",
        nucleus(lambda q, total, p: total - q <= p),
    ),
    "keeps every tie": Mistake(
        "A threshold cannot separate equal tokens, and the smallest set needs only some of them.",
        lambda x, p: x.where(x >= top_p_filter(x, p).nan_to_num(neginf=math.inf).amin(-1, keepdim=True), CUT),
    ),
    "never sorts": Mistake(
        "You added the tokens up in vocabulary order. The likeliest must come first.", unsorted
    ),
    "starts from the least likely": Mistake(
        "torch.sort goes from small to large unless you say otherwise.", nucleus(descending=False)
    ),
    "applies the sorted mask to unsorted logits": Mistake(
        "Your mask says which ranks to keep. It has to be carried back to the tokens' own places.",
        nucleus(unsort=lambda mask, order: mask),
    ),
    "unsorts with gather": Mistake(
        GATHER, nucleus(unsort=lambda mask, order: mask.gather(-1, order)), gathers_twice
    ),
    "keeps one token too many": Mistake(
        "Once the total has reached p, the next token is not needed.",
        nucleus(lambda q, total, p: total - q - q.roll(1, -1) * (total > q) < p),
    ),
    "does not normalise": Mistake(
        "exp alone does not give probabilities. They must add up to 1.",
        nucleus(lambda q, total, p: ~(total - q >= p), torch.exp),
    ),
    "exp overflows": Mistake(
        "exp of these logits is inf or 0. torch's softmax is safe from that.", overflows
    ),
    "compares each token with p": Mistake(
        "p limits the total, not each token.", nucleus(lambda q, total, p: q >= p)
    ),
    "adds up logits": Mistake(
        "p is a probability, so the running total must be one too.", nucleus(weigh=torch.clone)
    ),
    "uses 1 - p": Mistake(
        "p is the probability to keep, not the probability to cut.", lambda x, p: top_p_filter(x, 1 - p)
    ),
    "expects the total to reach 1": Edge(
        "Rounding can leave the last total at 0.9999999. What does your code do when no total reaches p?",
        lambda a: a[1] == 1 and a[0].numel() > 100,
        lambda a: a[1] == 1,
    ),
    "fails at a tiny p": Edge("However small p is, the likeliest token stays.", lambda a: a[1] < 0.02),
}
CHECK = filter_check(top_p_filter, cases, bounds, MISTAKES)
