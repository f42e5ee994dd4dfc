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
    rows = logits.to("cpu", torch.promote_types(logits.dtype, torch.float32)).reshape(-1, logits.shape[-1])
    probs, result = rows.softmax(dim=-1), torch.full_like(rows, -math.inf)
    totals = probs.sum(dim=-1).tolist()  # on a long row, rounding leaves each far enough from 1 to matter
    for values, shares, total, kept in zip(rows.numpy(), probs.numpy(), totals, result.numpy(), strict=True):
        # The few tokens above the first floor mostly reach p. Those below the second cannot hold 1 - p.
        for floor in 3e-5, (1 - p) / len(values) / 2:
            ids = numpy.flatnonzero(shares >= floor)
            if shares[ids].sum(dtype=float) >= p * total:
                break
        count = 1 + numpy.sort(shares[ids])[:0:-1].cumsum(dtype=float).searchsorted(p * total)
        near = values[ids]
        last = numpy.partition(near, -count)[-count]
        best = numpy.concatenate([ids[near > last], ids[near == last]])[:count]  # as many ties as p needs
        kept[best] = values[best]
    return result.reshape(logits.shape).to(logits.device, logits.dtype)
