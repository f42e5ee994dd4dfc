from torch import Tensor, tensor

from labcourse.checks.filters import CUT, any_filter_cases, filter_check
from labcourse.checks.spec import Cases, Edge, Mistake, Rng
from labcourse.checks.toys import logs
from lablib.sampling import min_p_filter


def cases(rng: Rng) -> Cases:
    def share() -> float:
        return round(rng.uniform(0.05, 0.6), 2)

    return {
        "keeps what is near the top token": [
            (logs(0.1, 0.6, 0.3), 0.25),
            (logs(0.2, 0.5, 0.3), 0.5),
            *((rng.normal(n, scale=1), share()) for n in (4, 5, 6, 8)),
        ],
        "works at 0 and at 1, ties included": [
            (rng.normal(4), 0.0),
            (tensor([0.0, -60.0]), 0.0),
            (rng.normal(4), 1.0),
            (tensor([2.0]), 0.5),
            (tensor([1.0, 0.0, 1.0]), 1.0),
        ],
        **any_filter_cases(rng, share),
    }


def bounds(logits: Tensor, min_p: float) -> tuple[int, int]:
    shares = (logits.double() - logits.max())[logits.isfinite()].exp()
    return int((shares >= min(1, min_p * 1.0002)).sum()), int((shares >= min_p * 0.9998).sum())


MISTAKES = {
    "compares logits with a probability": Mistake(
        "Both sides of the comparison must be probabilities.",
        lambda x, m: x.where(x >= m * x.softmax(-1).amax(-1, keepdim=True), CUT),
    ),
    "compares probabilities with a logit": Mistake(
        "Both sides of the comparison must be probabilities.",
        lambda x, m: x.where(x.softmax(-1) >= m * x.amax(-1, keepdim=True), CUT),
    ),
    "loses a dimension": Mistake(
        "Each row's maximum must line up with its own row: keepdim=True.",
        lambda x, m: x.where(x.softmax(-1) >= m * x.softmax(-1).amax(-1), CUT),
    ),
    "scales the logits": Mistake(
        "Half the logit is not half the probability. Compare probabilities.",
        lambda x, m: x.masked_fill(x < m * x.amax(-1, keepdim=True), CUT),
    ),
    "uses a fixed threshold": Mistake(
        "The bar is a share of the top token's probability.", lambda x, m: x.where(x.softmax(-1) >= m, CUT)
    ),
    "cuts a token on the threshold": Mistake(
        "A token exactly on the bar stays. Look at your > or >=.",
        lambda x, m: x.where(x.softmax(-1) > m * x.softmax(-1).amax(-1, keepdim=True), CUT),
    ),
    "uses one maximum for the batch": Mistake(
        "Each row has its own top token.", lambda x, m: x.where(x.softmax(-1) >= m * x.softmax(-1).max(), CUT)
    ),
    "fails at min_p = 0": Edge(
        "The bar is then 0, and every token stays. The logarithm of 0 is an error.", lambda a: a[1] == 0
    ),
    "fails at min_p = 1": Edge("The top token is then exactly on the bar, and stays.", lambda a: a[1] == 1),
}
CHECK = filter_check(min_p_filter, cases, bounds, MISTAKES)
