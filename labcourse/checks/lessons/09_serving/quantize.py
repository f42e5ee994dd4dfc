from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from labcourse.checks.symptoms import CARET
from lablib.serving import quantize


def cases(rng: Rng) -> Cases:
    def made(rows: int, groups: int, size: int, bits: int, scale: float = 1) -> Args:
        """No weight is near the middle between two steps, where rounding could go either way."""
        top = 2 ** (bits - 1) - 1
        weights = []
        for _ in range(rows * groups):
            group = [rng.randrange(-top, top) + rng.choice([0.2, 0.35, 0.65, 0.8]) for _ in range(size)]
            group[rng.randrange(size)] = rng.choice([top, -top])
            weights.append(tensor(group) * scale * rng.uniform(1, 4) / top)
        return torch.stack(weights).reshape(rows, -1), bits, size

    return {
        "rounds to the nearest whole number": [
            (tensor([[3.0, -1.2, 0.3, 1.8]]), 3, 4),
            made(1, 1, 6, 4),
            made(1, 1, 6, 8),
        ],
        "takes the scale from the largest size, of either sign": [(tensor([[-6.0, 2.4, 1.2, -3.4]]), 3, 4)],
        "gives each group its own scale": [
            made(1, 2, 3, 3),
            made(2, 1, 4, 4),
            made(3, 4, 2, 4),
            made(2, 3, 4, 5),
        ],
        "leaves a group of zeros as it is, and no other": [
            (tensor([[0.0, 0.0, 3.0, 1.2]]), 3, 2),
            (tensor([[0.0, 6.0, -6.0, 2.4, -2.4]]), 3, 5),
        ],
        "keeps tiny weights": [made(1, 1, 4, 8, scale=1e-6)],
        "handles 2 bits or 9, groups of any size, and float64": [
            made(2, 2, 4, 2),
            made(2, 3, 1, 4),
            made(1, 1, 300, 4),
            made(1, 1, 4, 9),
            (made(2, 2, 3, 4)[0].double(), 4, 3),
        ],
    }


def judge(args: Args, want: Tensor, got: Tensor) -> Fault | None:
    """Weights are compared with the largest, however small that is."""
    size = want.abs().max()
    return None if same(want / size, got / size, 1e-3) else WRONG_VALUE


def quantized(
    weights: Tensor,
    bits: int,
    size: int,
    largest: Callable[[Tensor], Tensor] = lambda groups: groups.abs().amax(1, True),
    scale: Callable[[Tensor, int], Tensor] = lambda largest, bits: largest / (2 ** (bits - 1) - 1),
    whole: Callable[[Tensor], Tensor] = torch.round,
    for_zeros: float = 1,
    multiplies: bool = True,
) -> Tensor:
    groups = weights.reshape(-1, size)
    step = scale(largest(groups), bits)
    counts = whole(groups / step.masked_fill(step == 0, for_zeros))
    return (counts * step if multiplies else counts).reshape(weights.shape)


MISTAKES = {
    "uses one scale for the whole tensor": Mistake(
        "Each group has its own largest weight.", lambda w, bits, _: quantized(w, bits, w.numel())
    ),
    "uses one scale for each row": Mistake(
        "A row may hold several groups.", lambda w, bits, _: quantize(w, bits, w.shape[1])
    ),
    "ignores negative weights": Mistake(
        "The largest size may be a negative weight's. Take abs before the maximum.",
        partial(quantized, largest=lambda g: g.amax(1, True)),
    ),
    "has the wrong largest whole number": Mistake(
        "One bit is for the sign. With 3 bits the whole numbers run from -3 to 3, so divide by 3.",
        partial(quantized, scale=lambda x, b: x / (2**b - 1)),
        partial(quantized, scale=lambda x, b: x / 2 ** (b - 1)),
        partial(quantized, scale=lambda x, b: x / 2**b),
    ),
    "does not round to the nearest": Mistake(
        "Use round.", partial(quantized, whole=torch.floor), partial(quantized, whole=torch.trunc)
    ),
    CARET.name: Mistake(
        CARET.advice,
        partial(quantized, scale=lambda x, b: x / ((2 ^ (b - 1)) - 1)),
        partial(quantized, scale=lambda x, b: x / (2 ^ (b - 1) - 1)),
    ),
    "takes the largest across the groups": Mistake(
        "With one group in each row, take it along dim=1.",
        partial(quantized, largest=lambda g: g.abs().amax(0)),
    ),
    "always uses 3 bits": Mistake(
        "The largest whole number depends on `bits`.", partial(quantized, scale=lambda x, b: x / 3)
    ),
    "subtracts 1 after dividing": Mistake(
        "Put brackets around 2 ** (bits - 1) - 1.",
        partial(quantized, scale=lambda x, b: x / 2 ** (b - 1) - 1),
    ),
    "raises small scales to 1": Mistake(
        "Replace only a scale of exactly 0. Most are far below 1.",
        partial(quantized, scale=lambda x, b: (x / (2 ** (b - 1) - 1)).clamp(min=1)),
    ),
    "does not round": Mistake(
        "Dividing and multiplying again changes nothing. Round in between.", lambda w, *_: w
    ),
    "returns the whole numbers": Mistake(
        "Multiply them by the scale again, to get weights.", partial(quantized, multiplies=False)
    ),
    "divides 0 by 0": Mistake(
        "A group of zeros has a scale of 0. Use 1 for it instead.", partial(quantized, for_zeros=0)
    ),
    "fails on tiny weights": Edge(
        "A small number that guards against 0 / 0 is large beside them. Replace only a scale of 0.",
        lambda a: bool(a[0].abs().max() < 1e-5),
    ),
}
CHECK = Check(quantize, cases, MISTAKES, judge=judge, tells_nothing=lambda a: a[0].abs().max() < 1e-5)
