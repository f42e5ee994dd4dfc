"""A linear layer on its own weight, with a block of that weight for each thread.

On AMD processors the stock layer gives a few tokens to one thread, which cannot keep the memory busy.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

STREAMS = 8
Multiply = Callable[[Tensor], Tensor]


def _one_token_linear(weight: Tensor) -> Multiply:
    """Each block is a few rows that lie far apart, and the next block's follow them in memory.

    The processor can fetch such long runs ahead. Neighbouring rows, read side by side, are too short.
    """
    size = len(weight) // STREAMS
    whole, rest = weight[: size * STREAMS], weight[size * STREAMS :].T
    blocks = whole.unflatten(0, (STREAMS, size)).permute(1, 2, 0)
    return lambda x: torch.cat([*x.expand(size, 1, -1).bmm(blocks).permute(2, 1, 0), x @ rest], dim=1)


def _one_token_conv1d(weight: Tensor, threads: int) -> Multiply:
    """GPT-2's weights are (inputs, outputs), so a block of rows takes some of the inputs."""
    count = math.gcd(threads, len(weight))
    blocks = weight.unflatten(0, (count, -1))
    return lambda x: reduce(Tensor.add_, x.view(count, 1, -1).bmm(blocks).unbind())


def forward_in_blocks(layer: Any) -> Multiply:
    """For a Linear or a Conv1D. It copies nothing, so it cannot miss an edit to a weight."""
    weight, bias, threads = layer.weight.detach(), layer.bias, torch.get_num_threads()
    is_linear = isinstance(layer, nn.Linear)
    one_token = _one_token_linear(weight) if is_linear else _one_token_conv1d(weight, threads)
    matrix = weight.T if is_linear else weight
    size = matrix.shape[1] // threads
    blocks = matrix[:, : size * threads].unflatten(1, (threads, size)).transpose(0, 1)
    rest = matrix[:, size * threads :]

    def forward(x: Tensor) -> Tensor:
        if x.ndim != 2:
            return forward(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)
        if x.shape[0] == 1:
            y = one_token(x)
        else:  # each block gives some of the outputs
            y = torch.cat([*x.expand(threads, -1, -1).bmm(blocks), x @ rest], dim=1)
        return y if bias is None else y.add_(bias)

    return forward
