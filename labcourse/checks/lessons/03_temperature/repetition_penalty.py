import math
from collections.abc import Callable

import torch
from torch import Tensor, tensor

from labcourse.checks.spec import Args, Cases, Check, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES
from labcourse.checks.toys import VOCABULARY
from lablib.sampling import repetition_penalty


def cases(rng: Rng) -> Cases:
    def case(*shape: int) -> Args:
        logits, seen = rng.normal(*shape), rng.normal(*shape[:-1], 4, scale=99).long() % shape[-1]
        return logits, seen, rng.choice([1.2, 1.5, 3.0])

    return {
        "lowers seen tokens of either sign": [
            (tensor([4.0, 3.0]), tensor([0]), 2.0),
            (tensor([-1.0, 3.0]), tensor([0]), 2.0),
            (tensor([1.0, -2.0, 0.0, -3.0]), tensor([2, 1, 0]), 1.5),
        ],
        "counts a token once": [(tensor([4.0, 3.0]), tensor([0, 0]), 2.0), case(3), case(6)],
        "uses each row's own tokens": [
            (tensor([[4.0, 2.0], [6.0, 8.0]]), tensor([[0], [1]]), 2.0),
            case(2, 6),
            case(2, 2, 5),
            case(2, VOCABULARY),
        ],
        "changes nothing else": [
            (rng.normal(4), tensor([1, 2]), 1.0),
            (rng.normal(1, 3).double(), tensor([[2]]), 2.0),
            (tensor([0.5]), tensor([0]), 2.0),
            (tensor([-math.inf, 1.0, -math.inf]), tensor([0, 1]), 2.0),
        ],
    }


def compounding(logits: Tensor, seen: Tensor, penalty: float) -> Tensor:
    for column in seen.unbind(-1):
        logits = repetition_penalty(logits, column[..., None], penalty)
    return logits


def by(rule: Callable[[Tensor, float], Tensor]) -> Callable[..., Tensor]:
    """A penalty that gives each seen token `rule(its logit, penalty)`."""
    return lambda x, seen, penalty: x.scatter(-1, seen, rule(x.gather(-1, seen), penalty))


MISTAKES = {
    "rewards a negative logit": Mistake(
        "Dividing moves a negative logit up towards 0, which makes the token likelier.", by(torch.div)
    ),
    "compounds the penalty": Mistake("A token that was seen twice is still penalised once.", compounding),
    "mixes the rows": Mistake(
        "Each row is penalised for every row's tokens. It should be for its own alone.",
        lambda x, seen, penalty: repetition_penalty(x, seen.flatten().expand(*x.shape[:-1], -1), penalty),
    ),
    "rewards a positive logit": Mistake(
        "Multiplying moves a positive logit up, which makes the token likelier.", by(torch.mul)
    ),
    "swaps the two rules": Mistake(
        "A penalty above 1 must lower a logit of either sign.",
        by(lambda x, p: torch.where(x > 0, x * p, x / p)),
    ),
    "subtracts the penalty": Mistake("This penalty divides or multiplies.", by(torch.sub)),
    "leaves a negative logit alone": Mistake(
        "A negative logit is multiplied by the penalty.", by(lambda x, p: torch.where(x > 0, x / p, x))
    ),
    "penalises every token": Mistake(
        "Only the tokens in `seen` change.", lambda x, seen, p: torch.where(x > 0, x / p, x * p)
    ),
    "changes nothing": Mistake(
        "scatter returns a new tensor, and leaves the old one as it was. Did you return its result?",
        lambda x, seen, penalty: x,
    ),
    "returns only the seen tokens": Mistake(
        "Scatter them back among the others.",
        lambda x, seen, p: repetition_penalty(x, seen, p).gather(-1, seen),
    ),
}
CHECK = Check(repetition_penalty, cases, MISTAKES | LOGIT_EDGES)
