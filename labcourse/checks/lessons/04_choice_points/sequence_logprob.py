import math
from collections.abc import Callable

import torch
from torch import Tensor, tensor

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from labcourse.checks.toys import VOCABULARY, logs
from lablib.confidence import sequence_logprob


def cases(rng: Rng) -> Cases:
    def case(n: int, vocabulary: int, start: int, scale: float = 2) -> Args:
        return rng.normal(n, vocabulary, scale=scale), tensor(rng.choices(range(vocabulary), k=n)), start

    return {
        "scores each token by the row before it": [
            (logs([0.5, 0.5], [0.2, 0.8], [0.9, 0.1]), tensor([0, 1, 1]), 1),
            *(case(n, 3, 1) for n in (3, 4, 5)),
        ],
        "leaves the prompt out": [case(4, 3, 2), case(5, 3, 4), case(6, 4, rng.randint(2, 4))],
        "gives 0 for no tokens": [case(4, 3, 4), case(1, 3, 1)],
        "survives long texts and tiny probabilities": [
            (tensor([[0.0, -200.0], [0.0, 0.0]]), tensor([0, 1]), 1),
            case(200, 20, 5),
            (rng.normal(2, 3).double(), tensor([2, 0]), 1),
            (tensor([[900.0, 901.0], [0.0, 0.0]]), tensor([0, 0]), 1),
            (torch.zeros(2, 1), tensor([0, 0]), 1),
            case(4, VOCABULARY, 1),
        ],
    }


def picked(scores: Tensor, ids: Tensor, start: int) -> Tensor:
    return scores[start - 1 : -1].gather(-1, ids[start:, None])


def sum_of(score: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """Adds up the reply's entries in `score(logits)`."""
    return lambda x, ids, start: picked(score(x), ids, start).sum()


def over(positions: Callable[[int, int], range]) -> Callable[..., float]:
    """Scores the tokens at `positions(start, n)`."""
    return lambda x, ids, s: sum(float(x[i - 1].log_softmax(-1)[ids[i]]) for i in positions(s, len(ids)))


MISTAKES = {
    "picks every token from every row": Mistake(
        "Indexing with a slice and with ids gives a whole table. gather takes one number from each row.",
        lambda x, ids, start: x.log_softmax(-1)[start - 1 : -1, ids[start:]].sum(),
    ),
    "skips the reply's first token": Mistake(
        "ids[start] is scored too, by row start - 1.", over(lambda start, n: range(start + 1, n))
    ),
    "scores only the last token": Mistake(
        "Add each token's log-probability to the total, with +=.",
        over(lambda start, n: range(max(start, n - 1), n)),
    ),
    "skips the reply's last token": Mistake(
        "Every token up to the end is scored.", over(lambda start, n: range(start, n - 1))
    ),
    "scores the prompt's last token too": Mistake(
        "The reply begins at `start`.", over(lambda start, n: range(start - 1, n))
    ),
    "uses base 2": Mistake(
        "A log-probability is a natural logarithm.", lambda *args: sequence_logprob(*args) / math.log(2)
    ),
    "returns the probability": Mistake(
        "Return its logarithm.", lambda *args: math.exp(sequence_logprob(*args))
    ),
    "takes the softmax down the columns": Mistake(
        "Each row is one distribution: dim=-1.", sum_of(lambda x: x.log_softmax(0))
    ),
    "scores the top tokens": Mistake(
        "Score the tokens in `ids`, whether or not they were the likeliest.",
        lambda x, ids, start: x[start - 1 : -1].log_softmax(-1).amax(-1).sum(),
    ),
    "underflows": Mistake(
        "A tiny probability rounds to 0 before you take its log. log_softmax never forms it.",
        sum_of(lambda x: x.softmax(-1).log()),
        lambda x, ids, start: picked(x.softmax(-1), ids, start).prod().log(),
        lambda x, ids, start: picked(x.double().softmax(-1), ids, start).prod().log(),
    ),
    "averages": Mistake(
        "The log of a product is a sum.",
        lambda x, ids, start: sequence_logprob(x, ids, start) / max(1, len(ids) - start),
        lambda x, ids, start: picked(x.log_softmax(-1), ids, start).mean(),
    ),
    "is off by one row": Mistake(
        "Row i was computed after reading token i, so it predicts token i + 1.",
        sum_of(lambda x: x.roll(-1, 0).log_softmax(-1)),
    ),
    "scores the prompt too": Mistake(
        "The tokens before `start` were given, not chosen.", lambda x, ids, start: sequence_logprob(x, ids, 1)
    ),
    "adds up logits": Mistake(
        "A logit is not a log-probability. Apply log_softmax to each row before you pick from it.",
        sum_of(torch.clone),
    ),
    "adds up probabilities": Mistake(
        "Probabilities multiply. It is their logs that add.", sum_of(lambda x: x.softmax(-1))
    ),
    "has the wrong sign": Mistake(
        "That is the loss. A log-probability is 0 or less.", lambda *args: -sequence_logprob(*args)
    ),
    "fails on an empty reply": Edge("With no tokens to score, the sum is 0.", lambda a: a[2] == len(a[1])),
    "overflows or underflows": Edge(
        "exp and log lose extreme logits. log_softmax does not.", lambda a: bool((a[0].abs() > 80).any())
    ),
}
CHECK = Check(sequence_logprob, cases, MISTAKES)
