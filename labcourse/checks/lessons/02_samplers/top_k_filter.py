import torch
from torch import Tensor, tensor

from labcourse.checks.filters import CUT, any_filter_cases, filter_check
from labcourse.checks.spec import Cases, Edge, Mistake, Rng
from lablib.sampling import top_k_filter


def cases(rng: Rng) -> Cases:
    return {
        "keeps the k largest in place": [
            (tensor([1.0, 3.0, 0.5, 2.0]), 2),
            (tensor([-1.0, -3.0, -0.5, 0.0]), 1),
            *((rng.normal(n), rng.randint(1, n - 1)) for n in (4, 5, 6, 8)),
        ],
        "keeps exactly k among ties": [
            (tensor([2.0, 2.0, 1.0]), 1),
            (tensor([1.0, 3.0, 1.0, 1.0]), 2),
            (torch.zeros(2, 4), 3),
        ],
        "keeps everything when k is large": [
            (rng.normal(3), 3),
            (rng.normal(3), 5),
            (rng.normal(2, 3), 4),
            (tensor([2.0]), 1),
            (tensor([1.0, CUT, CUT]), 2),
        ],
        **any_filter_cases(rng, lambda: rng.randint(1, 3)),
    }


def bounds(logits: Tensor, k: int) -> tuple[int, int]:
    count = min(k, int(logits.isfinite().sum()))
    return count, count


def kth(logits: Tensor, k: int) -> Tensor:
    return logits.topk(min(k, logits.shape[-1])).values[..., -1:]


MISTAKES = {
    "cuts a logit of 0": Mistake(
        "0 is an ordinary score, so it cannot mark the tokens to cut.",
        lambda x, k: top_k_filter(x, k).where(x != 0, CUT),
    ),
    "keeps k + 1": Mistake(
        "Positions count from 0. Which one holds the k-th largest?",
        lambda x, k: top_k_filter(x, k + 1),
        lambda x, k: x.where(x >= kth(x, k + 1), CUT),
    ),
    "keeps k - 1": Mistake(
        "The k-th largest token is one of the k.",
        lambda x, k: x.where(x > kth(x, k), CUT),
        lambda x, k: top_k_filter(x, k - 1) if k > 1 else x + CUT,
    ),
    "caps k by the wrong dimension": Mistake(
        "len() counts the rows of a batch. The vocabulary's size is shape[-1].",
        lambda x, k: top_k_filter(x, min(k, len(x))),
        lambda x, k: x if k >= len(x) else top_k_filter(x, k),
    ),
    "takes argsort for the ranks": Mistake(
        "argsort lists the ids in order. It does not give each id its rank.",
        lambda x, k: x.where(x.argsort(descending=True) < k, CUT),
    ),
    "keeps every tie": Mistake(
        "A threshold cannot separate equal logits. Choose by position instead of by value.",
        lambda x, k: x.where(x >= kth(x, k), CUT),
    ),
    "keeps the smallest": Mistake(
        "The likeliest tokens have the largest logits.", lambda x, k: x.where(top_k_filter(-x, k) > CUT, CUT)
    ),
    "fails when k is above the vocabulary's size": Edge(
        "topk refuses such a k. Cap it first.", lambda a: a[1] > a[0].shape[-1]
    ),
    "fails when k is the vocabulary's size or more": Edge(
        "Then every token stays.", lambda a: a[1] >= a[0].shape[-1]
    ),
    "fails at k = 1": Edge("One token stays: the likeliest.", lambda a: a[1] == 1),
}
CHECK = filter_check(top_k_filter, cases, bounds, MISTAKES)
