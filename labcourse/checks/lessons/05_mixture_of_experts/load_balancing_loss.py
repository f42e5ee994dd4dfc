from collections.abc import Callable

from torch import Tensor, tensor

from labcourse.checks.filters import chosen
from labcourse.checks.gradients import gradient_checked
from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from labcourse.checks.toys import logs
from lablib.moe import load_balancing_loss, sparse_routing


def cases(rng: Rng) -> Cases:
    first, second = [30.0, 0.0], [0.0, 30.0]
    return {
        "follows the formula": [
            (logs([0.9, 0.1], [0.9, 0.1]), 1),
            (rng.normal(3, 3), 1),
            (rng.normal(4, 3), 1),
        ],
        "gives 1 when even and more when collapsed": [
            (tensor([first, second]), 1),
            (tensor([first, first]), 1),
        ],
        "works for any top_k": [
            (logs([0.5, 0.3, 0.2], [0.6, 0.1, 0.3]), 2),
            (rng.normal(3, 4), 2),
            (rng.normal(1, 3), 2),
            (rng.normal(2, 1), 1),
            (rng.normal(4, 3), 3),
            (rng.normal(200, 32), 8),
            (tensor([[500.0, 499, 491], [491, 498, 500], [500, 497, 499]]), 2),
        ],
        "scores each layer alone": [
            (tensor([[first], [second]]), 1),
            (rng.normal(3, 4, 4), 2),
            (rng.normal(1, 3, 4), 1),
            (rng.normal(2, 5, 3), 2),
        ],
        "is right, with its gradient, in training": [
            (rng.normal(*shape).requires_grad_(), 2) for shape in [(5, 4), (2, 3, 4)]
        ],
    }


def loss(
    f: Callable[[Tensor, int], Tensor] = lambda x, k: chosen(x, k).mean(-2) / k,
    probs: Callable[[Tensor, int], Tensor] = lambda x, k: x.softmax(-1),
) -> Callable[[Tensor, int], Tensor]:
    return lambda x, k: x.shape[-1] * (f(x, k) * probs(x, k).mean(-2)).sum(-1).mean()


MISTAKES = {
    "counts only each token's best expert": Mistake(
        "Each token makes top_k assignments.", loss(f=lambda x, k: chosen(x, 1).mean(-2))
    ),
    "uses counts for f": Mistake(
        "f is a share, so divide the counts by the number of assignments.",
        loss(f=lambda x, k: chosen(x, k).sum(-2)),
    ),
    "adds up over the tokens": Mistake(
        "f and P are both means over the tokens.", loss(f=lambda x, k: chosen(x, k).sum(-2) / k)
    ),
    "uses weights for f": Mistake(
        "f counts assignments, however small their weights.",
        loss(f=lambda x, k: sparse_routing(x, k).mean(-2)),
    ),
    "uses P twice": Mistake(
        "f is the share of the assignments, which comes from the top_k.",
        loss(f=lambda x, k: x.softmax(-1).mean(-2)),
    ),
    "uses the logits for P": Mistake("P is the mean of the softmax.", loss(probs=lambda x, k: x)),
    "takes the softmax after the mean": Mistake(
        "Take each token's softmax first, and then the mean.",
        loss(probs=lambda x, k: x.mean(-2, keepdim=True).softmax(-1)),
    ),
    "gives a loss for each layer": Mistake(
        "Take their mean, so that the result is one number.",
        lambda x, k: x.shape[-1] * (chosen(x, k).mean(-2) / k * x.softmax(-1).mean(-2)).sum(-1),
    ),
    "returns a Python number": Mistake(
        "Keep it a tensor, or no gradient can flow from it.", lambda x, k: load_balancing_loss(x, k).item()
    ),
    "is constant": Mistake(
        "Your loss is the same however the tokens are routed. f and P need one number for each expert, "
        "and are multiplied expert by expert before anything is added up.",
        lambda x, k: tensor(1.0),
        lambda x, k: tensor(float(k)),
        lambda x, k: tensor(float(x.shape[-1])),
        lambda x, k: tensor(1 / x.shape[-1]),
    ),
    "uses the top-k weights": Mistake(
        "P is the mean of the full softmax, over every expert.", loss(probs=sparse_routing)
    ),
    "takes the softmax twice": Mistake(
        "Your P is too even. Was the softmax's input still logits?",
        loss(probs=lambda x, k: x.softmax(-1).softmax(-1)),
    ),
    "does not divide by top_k": Mistake(
        "Each token makes top_k assignments, and the shares should add up to 1.",
        lambda x, k: k * load_balancing_loss(x, k),
    ),
    "leaves out the number of experts": Mistake(
        "That factor makes even routing score 1.", lambda x, k: load_balancing_loss(x, k) / x.shape[-1]
    ),
    "pools the layers": Mistake(
        "Opposite imbalances cancel. Score each layer, then average.",
        lambda x, k: load_balancing_loss(x.flatten(end_dim=-2), k),
    ),
    "adds up the layers": Mistake(
        "Take their mean, so that even routing scores 1 at any depth.",
        lambda x, k: load_balancing_loss(x, k) * (len(x) if x.ndim == 3 else 1),
    ),
    "fails with layers": Edge(
        "With layers, the tokens are dimension -2 and the experts -1. Score each layer, then average.",
        lambda a: a[0].ndim == 3,
    ),
    "fails with several layers": Edge(
        "Score each layer alone, and then take the mean.", lambda a: a[0].ndim == 3 and len(a[0]) > 1
    ),
    "fails without layers": Edge(
        "The logits may have just two dimensions. Count dimensions from the end: -2 and -1.",
        lambda a: a[0].ndim == 2,
    ),
    "fails when an expert is idle": Edge(
        "f needs an entry for every expert. bincount gives that only with minlength.",
        lambda a: bool((chosen(*a).sum(-2)[..., -1] == 0).any()),
    ),
}
CHECK = Check(
    load_balancing_loss,
    cases,
    MISTAKES,
    call=gradient_checked(load_balancing_loss),
    tells_nothing=lambda args: args[0].requires_grad,
)
