"""What a trace needs from a row of logits, with one `exp` where softmax and entropy would take three."""

import math

import torch
from torch import Tensor

BLOCK_ROWS = 8  # these stay in the processor's cache between the passes
GROUP = 128


def _top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, on the groups of tokens with the largest maxima, since only those can hold a top token."""
    rows, size = logits.shape
    whole = size // GROUP * GROUP
    if whole <= count * GROUP:
        return logits.topk(min(count, size), dim=-1)
    groups = logits[:, :whole].unflatten(1, (-1, GROUP)).amax(dim=-1).topk(count, dim=-1).indices
    inside = (groups[:, :, None] * GROUP + torch.arange(GROUP)).flatten(1)
    ids = torch.cat([inside, torch.arange(whole, size).expand(rows, -1)], dim=1)
    values, places = logits.gather(-1, ids).topk(count, dim=-1)
    return values, ids.gather(-1, places)


def summarise(logits: Tensor, count: int) -> tuple[list[list[tuple[int, float]]], list[float], list[float]]:
    """For each row of (rows, vocabulary): its top (token, logit) pairs, logsumexp, and entropy in bits."""
    values, ids = _top(logits, count)
    log_totals, entropies = [], []
    for block, highest in zip(logits.split(BLOCK_ROWS), values[:, :1].split(BLOCK_ROWS), strict=True):
        shifted = (block - highest).clamp_(min=-80)  # exp is slow where it underflows, and 0 × -inf is NaN
        weights = shifted.exp()
        totals = weights.sum(dim=-1).tolist()
        weighted = weights.mul_(shifted).sum(dim=-1).tolist()
        for top, total, product in zip(highest[:, 0].tolist(), totals, weighted, strict=True):
            log_totals.append(top + math.log(total))
            entropies.append((math.log(total) - product / total) / math.log(2))
    tops = [list(zip(*row, strict=True)) for row in zip(ids.tolist(), values.tolist(), strict=True)]
    return tops, log_totals, entropies
