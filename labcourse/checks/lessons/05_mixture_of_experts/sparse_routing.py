import math

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same
from labcourse.checks.filters import chosen, is_top, rows, side_by_side, tie_note
from labcourse.checks.gradients import gradient_checked
from labcourse.checks.report import row
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES, has_ties
from labcourse.checks.toys import logs
from lablib.moe import sparse_routing


def cases(rng: Rng) -> Cases:
    return {
        "takes the softmax over the top_k": [
            (logs(0.1, 0.5, 0.1, 0.3), 2),
            (tensor([2.0, -1.0, 1.0]), 2),
            *((rng.normal(n), 2) for n in (4, 5, 8)),
        ],
        "works for any top_k, and 2 by default": [
            (rng.normal(4),),
            (tensor([3.0]), 1),
            *((rng.normal(5), k) for k in (1, 3, 5)),
        ],
        "routes each token alone, in any batch": [
            (rng.normal(*shape), 2) for shape in [(2, 3), (1, 4), (4, 4), (2, 3, 5), (20, 256)]
        ],
        "chooses exactly top_k among ties": [
            (torch.zeros(4), 2),
            (tensor([1.0, 3.0, 1.0]), 2),
            (torch.ones(2, 3), 1),
        ],
        "survives extreme logits and keeps the dtype": [
            (rng.normal(4) + 1000, 2),
            (rng.normal(4) - 1000, 2),
            (tensor([0.0, -math.inf, -30.0, -31.0]), 2),
            (tensor([-2e9, -3e9, -2e9]), 2),
            (rng.normal(4).double(), 2),
        ],
        "is right, with its gradient, in training": [
            (rng.normal(2, 4).requires_grad_(), 2),
            (rng.normal(5).requires_grad_(), 3),
        ],
    }


def token_fault(logits: Tensor, want: Tensor, got: Tensor) -> Fault | None:
    used = got != 0
    if used.sum() != want.count_nonzero():
        return Fault("gives weight to the wrong number of experts", "All but top_k weights should be 0.")
    if not is_top(logits, used):
        return Fault("chooses the wrong experts", "You passed over an expert with a larger logit.")
    return None if same(logits[used].softmax(-1), got[used], 5e-4) else WRONG_VALUE


def judge(args: Args, want: Tensor, got: Tensor) -> Fault | None:
    return next(filter(None, map(token_fault, rows(args[0]), rows(want), rows(got))), None)


def show(args: Args, want: Tensor, got: Tensor) -> list[str] | None:
    for number, (logits, right, yours) in enumerate(zip(rows(args[0]), rows(want), rows(got), strict=True)):
        if token_fault(logits, right, yours) and len(logits) <= 10:
            lines = [f"token {number} of logits with shape {tuple(want.shape)}"] if want.ndim > 1 else []
            cells = (f"{x:.4g}" if abs(x) > 99 else f"{x:.2f}" for x in logits)
            lines.append(row("logits", cells, f"top_k = {args[1]}" if args[1:] else "top_k not given"))
            return lines + side_by_side(right, yours) + tie_note(logits, right > 0)
    return None


def kept(logits: Tensor, top_k: int, others: float = -math.inf) -> Tensor:
    return logits.where(chosen(logits, top_k) > 0, others)


MISTAKES = {
    "does not renormalise": Mistake(
        "Your weights add up to less than 1. Some models do route like this, but here the softmax is over "
        "the chosen experts alone.",
        lambda x, k=2: x.softmax(-1) * chosen(x, k),
    ),
    "leaves the other experts their logits": Mistake(
        "An expert that was not chosen gets 0. Put the weights into a tensor of zeros.",
        lambda x, k=2: kept(x, k).softmax(-1).where(chosen(x, k) > 0, x),
    ),
    "chooses the smallest logits": Mistake(
        "The best experts have the largest logits.",
        lambda x, k=2: x.where(chosen(-x, k) > 0, -math.inf).softmax(-1),
    ),
    "gives every expert 0": Mistake(
        "scatter returns a new tensor, and leaves the old one as it was. Did you return its result?",
        lambda x, k=2: torch.zeros_like(x),
    ),
    "sets unchosen logits to 0": Mistake(
        "exp(0) is 1, so those experts still get weight. Which logit has a weight of exactly 0?",
        lambda x, k=2: kept(x, k, 0).softmax(-1),
        lambda x, k=2: (x * chosen(x, k)).softmax(-1),
    ),
    "returns logits": Mistake(
        "The right experts, but their logits must become weights.",
        lambda x, k=2: kept(x, k, 0),
        lambda x, k=2: x * chosen(x, k),
    ),
    "routes densely": Mistake(
        "Every expert has a weight, so every expert would run.", lambda x, k=2: x.softmax(-1)
    ),
    "takes the softmax twice": Mistake(
        "Your weights are too even. Was the softmax's input still logits?",
        lambda x, k=2: sparse_routing(x.softmax(-1), k),
    ),
    "weights the chosen equally": Mistake(
        "The better expert should count for more.", lambda x, k=2: chosen(x, k) / k
    ),
    "returns only the chosen weights": Mistake(
        "Put each weight at its expert's place among zeros.", lambda x, k=2: x.topk(k).values.softmax(-1)
    ),
    "leaves the result sorted": Mistake(
        "A weight's place says which expert it is for.",
        lambda x, k=2: sparse_routing(x, k).sort(descending=True).values,
    ),
    "keeps every tie": Mistake(
        "A threshold cannot separate equal logits. Choose by position instead of by value.",
        lambda x, k=2: x.where(x >= x.topk(k).values[..., -1:], -math.inf).softmax(-1),
    ),
    "takes the softmax across tokens": Mistake(
        "Each token's own weights should add up to 1. The experts are the last dimension, dim=-1.",
        lambda x, k=2: torch.zeros_like(x).scatter(-1, x.topk(k).indices, x.topk(k).values.softmax(0)),
    ),
    "divides logits by their sum": Mistake(
        "Logits can be negative, and shares cannot. Which step of the softmax is missing?",
        lambda x, k=2: kept(x, k, 0) / x.topk(k).values.sum(-1, keepdim=True),
    ),
    "ignores top_k": Mistake("You always choose two experts.", lambda x, k=2: sparse_routing(x, 2)),
    "masks with a finite number": Mistake(
        "Your stand-in for -inf is larger than these logits.",
        lambda x, k=2: kept(x, k, -1e9).softmax(-1),
    ),
    "fails when top_k is not given": Edge("top_k is 2 unless it is given.", lambda a: len(a) == 1),
}
CHECK = Check(
    sparse_routing,
    cases,
    MISTAKES | LOGIT_EDGES,
    judge=judge,
    show=show,
    call=gradient_checked(sparse_routing),
    tells_nothing=lambda args: args[0].requires_grad or has_ties(args),
)
