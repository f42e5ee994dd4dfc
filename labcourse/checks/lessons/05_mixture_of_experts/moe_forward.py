from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same
from labcourse.checks.filters import chosen
from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Mistake, Rng
from lablib.moe import apply_capacity, expert_load, moe_forward, sparse_routing


@dataclass
class Expert:
    """Squares and scales, and counts the numbers that it is given."""

    factor: int
    work: int = field(default=0, compare=False)

    def __call__(self, tokens: Tensor) -> Tensor:
        self.work += tokens.numel()
        return self.factor * tokens.square()

    def __repr__(self) -> str:
        return f"lambda x: {self.factor} * x**2"


def call(forward: Callable[..., Any], x: Tensor, weights: Tensor, experts: list[Expert], *rest: Any) -> Any:
    # A token that finds its expert full is still that expert's own, so it may be dropped after the run.
    own = expert_load(weights) * x.shape[1]
    want = moe_forward(x, weights, [replace(each) for each in experts], *rest)
    got = forward(x, weights, list(experts), *rest)
    if same(want, got) and (tensor([each.work for each in experts]) > own).any():
        raise Diagnosed(
            "runs experts on tokens that are not theirs",
            "The output is right, but nothing was saved. Pick the rows first.",
        )
    return got


def cases(rng: Rng) -> Cases:
    def case(tokens: int, experts: int, capacity: int | None = None) -> Args:
        x, weights = rng.normal(tokens, 2), sparse_routing(rng.normal(tokens, experts))
        return x, weights, [Expert(factor) for factor in rng.sample(range(2, 99), experts)], capacity

    three = [Expert(10), Expert(20), Expert(30)]
    return {
        "mixes the chosen experts and runs no others": [
            (tensor([[1.0], [2.0]]), tensor([[0.75, 0.25, 0], [0, 1.0, 0]]), three, None),
            case(3, 3),
            case(3, 4),
        ],
        "drops the tokens that find an expert full": [
            (torch.ones(4, 1), tensor([[1.0, 0]] * 4), three[:2], 2),
            case(4, 3, 1),
            case(3, 3, 0),
            case(6, 3, 2),
            case(3, 3, 9),
        ],
        "handles one token or many": [
            (tensor([[1.0]]), tensor([[1.0, 1e-6]]), [Expert(1), Expert(10**6)], None),
            case(1, 4),
            case(100, 16),
            case(100, 16, 10),
        ],
    }


def overwrites(x: Tensor, weights: Tensor, experts: list[Any], capacity: int | None) -> Tensor:
    out = torch.zeros_like(x)
    for expert, column in zip(experts, apply_capacity(weights, capacity).T, strict=True):
        out[column > 0] = column[column > 0, None] * expert(x[column > 0])
    return out


def with_weights(change: Callable[[Tensor, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda x, w, e, c: moe_forward(x, change(w, c), e)


def rescaled(weights: Tensor, capacity: int | None) -> Tensor:
    served = apply_capacity(weights, capacity)
    return (served / served.sum(-1, keepdim=True)).nan_to_num()


def heaviest(weights: Tensor, capacity: int | None) -> Tensor:
    ranks = weights.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    return weights if capacity is None else weights * (ranks < capacity)


MISTAKES = {
    "takes a capacity of 0 for no limit": Mistake(
        "`if capacity` is false for 0 as well as for None.",
        with_weights(lambda w, c: apply_capacity(w, c or None)),
    ),
    "rescales after a drop": Mistake(
        "A dropped token's other weights stay as they were.", with_weights(rescaled)
    ),
    "serves the largest weights first": Mistake(
        "An expert takes its first tokens, in their order.", with_weights(heaviest)
    ),
    "serves the last tokens first": Mistake(
        "An expert takes its first tokens, in their order.",
        with_weights(lambda w, c: apply_capacity(w.flip(0), c).flip(0)),
    ),
    "applies the capacity to the whole batch": Mistake(
        "Each expert counts only the tokens that chose it.",
        with_weights(lambda w, c: w if c is None else w * (torch.arange(len(w))[:, None] < c)),
    ),
    "takes one token too many": Mistake(
        "An expert takes at most `capacity` tokens.",
        with_weights(lambda w, c: apply_capacity(w, None if c is None else c + 1)),
    ),
    "uses only each token's best expert": Mistake(
        "Every expert with a weight above 0 adds its part.",
        with_weights(lambda w, c: apply_capacity(w * chosen(w, 1), c)),
    ),
    "adds the token's own vector": Mistake(
        "Start from zeros. The model adds the vector afterwards.",
        lambda x, w, e, c: x + moe_forward(x, w, e, c),
    ),
    "keeps only the last expert's output": Mistake(
        "A token's experts add up. Look at your = or +=.", overwrites
    ),
    "does not enforce capacity": Mistake(
        "An expert takes only its first `capacity` tokens.", lambda x, w, e, c: moe_forward(x, w, e)
    ),
    "ignores the weights": Mistake(
        "Scale each output by its weight.", lambda x, w, e, c: moe_forward(x, (w > 0).float(), e, c)
    ),
    "fails when capacity is None": Edge(
        "None means no limit. A slice to None keeps everything.", lambda a: a[3] is None
    ),
    "fails when an expert has one token": Edge(
        "A bare squeeze() turns one index into a number. Use squeeze(1).",
        lambda a: bool((expert_load(a[1]) == 1).any()),
    ),
    "fails when there is a capacity": Edge(
        "Each expert takes its own first `capacity` tokens.",
        lambda a: a[3] is not None and a[3] < expert_load(a[1]).max(),
    ),
}
CHECK = Check(moe_forward, cases, MISTAKES, call=call)
