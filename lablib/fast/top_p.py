"""Top-p for a long row. It sorts bare numbers, which is far quicker than sorting them with their ids."""

import math

import numpy
import torch
from torch import Tensor

SORT_UP_TO = 1000  # the longest row for which top_p_filter takes the plain sort


def can_use_threshold(logits: Tensor) -> bool:
    """It pays only on long rows, and it carries no gradient."""
    return logits.shape[-1] > SORT_UP_TO and not logits.requires_grad


def top_p_by_threshold(logits: Tensor, p: float) -> Tensor:
    """`sampling.top_p_filter` for (..., vocabulary) logits. It runs on the CPU, which has float64."""
    wide = torch.promote_types(logits.dtype, torch.float32)
    rows = logits.to("cpu", wide, copy=True).reshape(-1, logits.shape[-1])
    probs = rows.softmax(dim=-1)  # on a long row, rounding leaves its total far enough from 1 to matter
    tops, top_probs = rows.amax(dim=-1).tolist(), (probs.amax(dim=-1) / probs.sum(dim=-1)).tolist()
    for row, values, top, top_prob in zip(rows, rows.numpy(), tops, top_probs, strict=True):
        # The tokens below this cannot hold 1 - p between them, so none of them is needed.
        floor = top + min(0, math.log((1 - p) / top_prob / len(values)))
        ordered = numpy.sort(values.compress(values >= floor))[::-1]
        count = 1 + numpy.exp(ordered[:-1] - top).cumsum(dtype=float).searchsorted(p / top_prob)
        # Cut the last kept value and all below it, and then put back as many of its ties as p needs.
        last = float(ordered[count - 1])
        ties = numpy.flatnonzero(values == last)[: numpy.count_nonzero(ordered[:count] == last)]
        torch.threshold_(row, last, -math.inf)
        values[ties] = last
    return rows.reshape(logits.shape).to(logits.device, logits.dtype)
