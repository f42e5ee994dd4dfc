import torch
from torch import Tensor, tensor

from labcourse.checks.spec import Cases, Check, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES
from labcourse.checks.toys import VOCABULARY
from lablib.basics import stable_softmax


def cases(rng: Rng) -> Cases:
    return {
        "gives the right probabilities": [
            (tensor([1.0, 2.0, 0.0]),),
            *((rng.normal(n),) for n in (3, 5, 8)),
        ],
        "works row by row on batches": [
            (tensor([[1.0, 2.0], [3.0, 0.0]]),),
            *((rng.normal(*shape),) for shape in [(2, 3), (1, 4), (3, 3), (2, 3, 4)]),
        ],
        "survives extreme logits": [
            (tensor([1000.0, 999.0]),),
            (tensor([-1000.0, -999.0]),),
            (tensor([500.0, -500.0]),),
            (tensor([[0.0, 1.0], [900.0, 901.0]]),),
            (rng.normal(3, 4) + rng.normal(3, 1, scale=900),),
        ],
        "gives -inf no probability": [(rng.with_holes(6),), (rng.with_holes(2, 5),)],
        "handles ties, float64, and one token or many": [
            (rng.normal(2, 3).double(),),
            (tensor([[3.0], [1.0]]),),
            (torch.zeros(4),),
            (tensor([3.0]),),
            (rng.normal(VOCABULARY),),
        ],
    }


def normalised(weights: Tensor, dim: int | None = -1) -> Tensor:
    return weights / weights.sum(dim=dim, keepdim=True)


def shifted(logits: Tensor, keepdim: bool = True) -> Tensor:
    return (logits - logits.amax(-1, keepdim=keepdim)).exp()


ONE_TOTAL = "Your numbers add up to 1 over the whole tensor. Each row is a distribution of its own."
KEEPDIM = "Each row's maximum or total has been lined up with a column. What does keepdim=True do?"
SHIFT = "After the shift, no logit may be above 0, and one must be exactly 0. Which number does that?"
MISTAKES = {
    "exp overflows": Mistake(
        "In float32, exp is inf above about 88 and 0 below about -104. What can you subtract from a whole "
        "row without changing its probabilities?",
        lambda x: normalised(x.exp()),
    ),
    "shifts every row by one maximum": Mistake(
        "A row far below the others turns into 0 / 0. Each row needs its own maximum.",
        lambda x: normalised((x - x.max()).exp()),
    ),
    "normalises the whole batch": Mistake(
        ONE_TOTAL, lambda x: x.flatten().softmax(0).view_as(x), lambda x: normalised(shifted(x), None)
    ),
    "loses a dimension": Mistake(
        KEEPDIM,
        lambda x: shifted(x) / shifted(x).sum(-1),
        lambda x: shifted(x, False) / shifted(x, False).sum(-1),
        lambda x: normalised(shifted(x, False)),
    ),
    "works down the columns": Mistake(
        "The vocabulary is the last dimension, dim=-1.", lambda x: x.softmax(0)
    ),
    "leaves out exp": Mistake("Logits can be negative. What makes them all positive first?", normalised),
    "does not normalise": Mistake("These are the right proportions, but they do not add up to 1.", shifted),
    "shifts by the wrong number": Mistake(
        SHIFT,
        lambda x: normalised((x - x.amin(-1, keepdim=True)).exp()),
        lambda x: normalised((x - x.mean(-1, keepdim=True)).exp()),
    ),
    "shifts only the top of the fraction": Mistake(
        "Divide by the total of the very numbers that you divide.",
        lambda x: shifted(x) / x.exp().sum(-1, keepdim=True),
    ),
    "divides by the maximum": Mistake(
        "Subtracting a number keeps the gaps between logits. Dividing changes them.",
        lambda x: normalised((x / x.amax(-1, keepdim=True)).exp()),
    ),
    "clamps the logits": Mistake(
        "Clamping makes different logits equal. Shift each row instead.",
        *(lambda x, top=top: normalised(x.clamp(-top, top).exp()) for top in (50, 80, 88)),
        *(lambda x, top=top: normalised(x.clamp(max=top).exp()) for top in (50, 80, 88)),
    ),
}
BUILT_IN = [prefix + name for prefix in ("", "special_") for name in ("softmax", "log_softmax", "logsumexp")]
CHECK = Check(stable_softmax, cases, MISTAKES | LOGIT_EDGES, off_limits=BUILT_IN)
