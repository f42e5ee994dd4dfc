"""A linear layer on its own weight, with a block of that weight's rows for each thread.

On AMD processors the stock layer gives a few tokens to one thread, which cannot keep the memory busy.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def forward_in_blocks(layer: Any) -> Callable[[Tensor], Tensor]:
    """For a Linear or a Conv1D. It copies nothing, so it cannot miss an edit to a weight."""
    weight, bias, threads = layer.weight.detach(), layer.bias, torch.get_num_threads()
    is_linear = isinstance(layer, nn.Linear)
    count = min(threads, len(weight)) if is_linear else math.gcd(threads, len(weight))
    whole = len(weight) // count * count
    blocks, rest = weight[:whole].unflatten(0, (count, -1)), weight[whole:]

    def forward(x: Tensor) -> Tensor:
        if is_linear:  # each block gives some of the outputs
            rows = x.reshape(-1, x.shape[-1])
            y = torch.cat([*rows.expand(count, -1, -1).bmm(blocks.mT), rows @ rest.T], dim=1)
        else:  # GPT-2's weights are (inputs, outputs), so each block takes some of the inputs
            y = x.reshape(-1, count, whole // count).transpose(0, 1).bmm(blocks).sum(dim=0)
        return (y if bias is None else y.add_(bias)).view(*x.shape[:-1], -1)

    return forward
