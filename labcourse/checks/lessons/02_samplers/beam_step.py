from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same, tensor_fault
from labcourse.checks.filters import CUT
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from labcourse.checks.symptoms import has_ties
from labcourse.checks.toys import VOCABULARY, logs
from lablib.sampling import beam_step, top_k_filter


def cases(rng: Rng) -> Cases:
    def case(beams: int, vocabulary: int, width: int, done: int = 0) -> Args:
        finished = tensor(rng.sample([True, False], counts=[done, beams - done], k=beams))
        logprobs = rng.normal(beams, vocabulary).log_softmax(-1)
        return -rng.normal(beams).abs(), logprobs, finished, width, rng.randrange(vocabulary)

    going = tensor([False, False])
    return {
        "picks the best extensions over all beams": [
            (tensor([-1.0, -2.0]), tensor([[-3.0, -0.7, -0.8], [-0.1, -3.0, -3.1]]), going, 2, 0),
            *(case(beams, 4, 3) for beams in (2, 3, 3)),
        ],
        "lets a finished beam stand still": [
            (logs(0.4, 0.6), logs([0.3, 0.7], [0.45, 0.55]), tensor([True, False]), 2, 0),
            (logs(0.8, 0.2), logs([0.6, 0.4], [0.45, 0.55]), tensor([True, False]), 2, 0),
            *(case(3, 4, 3, done) for done in (1, 1, 2, 3)),
        ],
        "handles one beam, ties and a large vocabulary": [
            case(1, 5, 3),
            case(2, 3, 1),
            case(1, 3, 1, 1),
            case(2, 3, 6),
            (tensor([-150.0, -140.0, -160.0]), logs(*[[0.3, 0.7]] * 3), torch.zeros(3).bool(), 2, 0),
            (logs(0.3, 0.7).double(), logs([0.4, 0.6], [0.1, 0.9]).double(), going, 2, 1),
            (torch.zeros(2), logs([0.5, 0.5], [0.5, 0.5]), going, 3, 0),
            case(2, VOCABULARY, 5),
        ],
    }


GROWS = Fault(
    "grows a beam after its end",
    "A finished text cannot get longer. It offers only the end token, with its score unchanged.",
)


def judge(args: Args, want: tuple[Tensor, ...], got: Any) -> Fault | None:
    scores, logprobs, finished, width, eos_id = args
    if not isinstance(got, tuple | list) or len(got) != 3:
        return Fault("wrong type", "Return three tensors: the scores, the parent beams and the tokens.")
    if isinstance(got[0], Tensor) and got[0].is_floating_point():  # the statement leaves its dtype open
        got = (got[0].to(want[0].dtype), *got[1:])
    malformed = next(filter(None, map(tensor_fault, want, got)), None)
    if malformed:
        return malformed
    picks = list(zip(got[1].tolist(), got[2].tolist(), strict=True))
    lost = Fault(
        "loses track of the beams",
        "The scores are right, but not for those parents and tokens. In the flattened table, each beam has "
        "as many places as the vocabulary has tokens.",
    )
    right_scores = same(want[0], got[0])
    if not all(0 <= b < len(scores) and 0 <= t < logprobs.shape[1] for b, t in picks):
        return lost if right_scores else WRONG_VALUE
    grown = any(finished[b] and t != eos_id for b, t in picks)
    if not right_scores:
        return GROWS if grown else WRONG_VALUE
    earned = torch.stack([scores[b] + (0 if finished[b] else logprobs[b, t]) for b, t in picks])
    return lost if grown or len(set(picks)) < width or not same(earned, got[0]) else None


def stepped(
    scores: Tensor,
    logprobs: Tensor,
    finished: Tensor,
    width: int,
    eos_id: int,
    offers: Callable[[Tensor, Tensor], Tensor] = lambda logprobs, is_end: torch.where(is_end, 0, CUT),
    add: Callable[[Tensor, Tensor], Tensor] = torch.add,
    split: Callable[[Tensor, int, int], Args] = lambda i, beams, size: (i // size, i % size),
) -> Args:
    """`offers` gives a finished beam's row, and `split` turns flat indices into parents and tokens."""
    is_end = torch.arange(logprobs.shape[1]) == eos_id
    costs = torch.where(finished[:, None], offers(logprobs, is_end), logprobs)
    best, places = add(scores[:, None], costs).flatten().topk(width)
    return best, *split(places, *costs.shape)


INDEX = "In the flat table, each beam's row is as long as the vocabulary. // gives the row, and % the column."
MISTAKES = {
    "swaps the parents and the tokens": Mistake(
        INDEX, partial(stepped, split=lambda i, beams, size: (i % size, i // size))
    ),
    "splits the index by the wrong size": Mistake(
        INDEX, partial(stepped, split=lambda i, beams, size: (i // beams, i % beams))
    ),
    "returns the flat index as the token": Mistake(
        INDEX, partial(stepped, split=lambda i, beams, size: (i // size, i))
    ),
    "ignores `finished`": Mistake(GROWS.advice, partial(stepped, offers=lambda lp, is_end: lp)),
    "lets a finished beam take any token": Mistake(
        GROWS.advice,
        partial(stepped, offers=lambda lp, is_end: 0 * lp),
        partial(stepped, offers=lambda lp, is_end: lp.where(~is_end, 0)),
    ),
    "multiplies log-probabilities": Mistake(
        "Probabilities multiply, so their logarithms add.", partial(stepped, add=torch.mul)
    ),
    "adds the scores along the wrong dimension": Mistake(
        "Each score belongs to a row. scores[:, None] makes them a column.",
        partial(stepped, add=lambda s, lp: s[:, 0] + lp),
    ),
    "drops a finished beam": Mistake(
        "A finished text stays in the running. To write one column of some rows, use one pair of "
        "brackets: x[rows][:, column] = 0 changes only a copy.",
        partial(stepped, offers=lambda lp, is_end: lp + CUT),
    ),
    "charges for the end token again": Mistake(
        "A finished beam has paid for its end token already. Its score stays as it is.",
        partial(stepped, offers=lambda lp, is_end: lp.where(is_end, CUT)),
    ),
    "does not put the best first": Mistake(
        "These are the right extensions, in the wrong order.",
        lambda *args: tuple(part.flip(0) for part in beam_step(*args)),
    ),
    "forgets the beams' scores": Mistake(
        "A text's log-probability is its beam's score plus the new token's.",
        lambda s, lp, done, w, e: beam_step(0 * s, lp, done, w, e),
    ),
    "extends each beam once": Mistake(
        "Both of the best extensions may come from the same beam.",
        lambda s, lp, done, w, e: beam_step(s, top_k_filter(lp, 1), done, w, e),
    ),
    "fails on a long text": Edge("Its probability rounds to 0. Rank the logs.", lambda a: a[0].max() < -99),
    "fails when a beam has finished": Edge(
        "It offers just the end token, with its score unchanged.", lambda a: bool(a[2].any())
    ),
    "fails when width is not the number of beams": Edge(
        "Return `width` extensions, however many beams there are.", lambda a: a[3] != len(a[0])
    ),
}
CHECK = Check(beam_step, cases, MISTAKES, judge=judge, tells_nothing=has_ties)
