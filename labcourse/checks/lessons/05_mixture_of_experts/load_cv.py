import torch
from torch import Tensor, tensor

from labcourse.checks.filters import rows
from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from lablib.moe import expert_load, load_cv, sparse_routing


def cases(rng: Rng) -> Cases:
    def routed(*shape: int) -> Args:
        return (sparse_routing(rng.normal(*shape)),)

    return {
        "compares the experts' token counts": [
            (tensor([[0.9, 0.1, 0], [0.6, 0, 0.4]]),),
            routed(4, 3),
            routed(5, 4),
        ],
        "counts an idle expert": [(tensor([[1.0, 0], [1.0, 0]]),), routed(2, 8)],
        "gives 0 for an even load": [(torch.eye(3),), (tensor([[0.999999, 0.000001]]),)],
        "takes any batch shape": [
            routed(5),
            routed(1, 4),
            (routed(3, 4)[0].double(),),
            (torch.ones(2, 1),),
            routed(2, 3, 5),
            routed(500, 32),
        ],
    }


def spread(load: Tensor, correction: int = 0) -> Tensor:
    return load.float().std(correction=correction) / load.float().mean()


RESHAPE = "Every dimension but the last holds tokens. Reshape to (-1, experts) first."
MISTAKES = {
    "uses the variance": Mistake(
        "The standard deviation is its square root.",
        lambda w: load_cv(w) ** 2 * expert_load(w).float().mean(),
    ),
    "divides the wrong way round": Mistake(
        "The standard deviation goes on top.", lambda w: 1 / spread(expert_load(w))
    ),
    "divides by the total": Mistake("Divide by the mean load.", lambda w: load_cv(w) / w.shape[-1]),
    "counts only each token's best expert": Mistake(
        "A token is work for every expert whose weight is above 0.",
        lambda w: spread(rows(w).argmax(-1).bincount(minlength=w.shape[-1])),
    ),
    "finds every load equal": Mistake(
        "Count the tokens for each expert, and not the other way round. Only a weight above 0 counts.",
        lambda w: 0.0,
    ),
    "uses the sample standard deviation": Mistake(
        "torch's std divides by n - 1 by default. These are all the experts that there are, so divide by n.",
        lambda w: spread(expert_load(w), 1),
    ),
    "adds up weights": Mistake(
        "A token with a small weight is as much work as any other. Count tokens.",
        lambda w: spread(rows(w).sum(0)),
    ),
    "does not divide by the mean": Mistake(
        "That is the standard deviation.", lambda w: expert_load(w).float().std(correction=0)
    ),
    "leaves out idle experts": Mistake(
        "A load of 0 is a load too.", lambda w: spread(expert_load(w)[expert_load(w) > 0])
    ),
    "assumes exactly two dimensions": Edge(RESHAPE, lambda a: a[0].ndim != 2),
    "fails with three dimensions": Edge(RESHAPE, lambda a: a[0].ndim > 2),
    "fails on a single token": Edge(
        "One token's weights have shape (experts,). Reshape to (-1, experts) first.", lambda a: a[0].ndim == 1
    ),
}
CHECK = Check(load_cv, cases, MISTAKES)
