import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, tensor

from labcourse.checks.attention import attention_check
from labcourse.checks.spec import Args, Cases, Edge, Mistake, Rng
from lablib.transformer import cached_attention


def cases(rng: Rng) -> Cases:
    def made(heads: int, old: int, new: int, width: int, scale: float = 1) -> Args:
        """Not contiguous, as in the lesson, where they have been split into heads."""
        return tuple(
            rng.normal(n, heads, width, scale=scale).transpose(0, 1) for n in (new, new, new, old, old)
        )

    return {
        "reads a prompt, with nothing in the cache": [made(1, 0, 2, 2), made(1, 0, 4, 3)],
        "reads one new token after the cache": [made(1, 2, 1, 2), made(1, 1, 1, 4)],
        "reads several new tokens after the cache": [made(1, 3, 2, 2), made(1, 1, 4, 3)],
        "keeps the heads apart": [made(2, 3, 2, 4), made(3, 0, 3, 3), made(4, 5, 1, 2)],
        "takes a score of 0 like any other": [
            tuple(tensor([[[x]]]) for x in (1.0, 0.0, 4.0, 0.0, 2.0)),
            (torch.zeros(1, 2, 2), *made(1, 1, 2, 2)[1:]),
        ],
        "reads a long text": [made(1, 1022, 2, 2)],
        "handles a lone token, large scores and float64": [
            made(1, 0, 1, 1),
            made(2, 2, 3, 4, scale=12),
            (torch.full((1, 2, 1), 200.0), tensor([[[-200.0], [200.0]]]), *made(1, 0, 2, 1)[2:]),
            tuple(each.double() for each in made(2, 2, 2, 3)),
        ],
    }


def weights(scores: Tensor, hidden: Tensor, dim: int = -1) -> Tensor:
    return scores.masked_fill(hidden, -math.inf).softmax(dim)


def attended(
    q: Tensor,
    *rest: Tensor,
    divisor: Callable[..., float] = lambda heads, new, width, old: math.sqrt(width),
    offset: Callable[[int], int] = lambda old: old,
    weigh: Callable[[Tensor, Tensor], Tensor] = weights,
) -> Args:
    """Attention whose weights are `weigh(scores, hidden)`, with its mask shifted by `offset(old)`."""
    old, (_, keys, values) = rest[2].shape[1], cached_attention(q, *rest)
    scores = q @ keys.mT / divisor(*q.shape, old)
    return weigh(scores, torch.ones_like(scores).tril(offset(old)) == 0) @ values, keys, values


def mixing(change: Callable[..., Args]) -> Callable[..., Any]:
    """Attention that returns the right cache, but attends to `change(k, v, past_k, past_v)`."""
    return lambda q, *rest: (cached_attention(q, *change(*rest))[0], *cached_attention(q, *rest)[1:])


def cache_last(q: Tensor, k: Tensor, v: Tensor, past_k: Tensor, past_v: Tensor) -> Any:
    old, keys, values = past_k.shape[1], torch.cat([k, past_k], 1), torch.cat([v, past_v], 1)
    return cached_attention(q, keys[:, old:], values[:, old:], keys[:, :old], values[:, :old])


SCALE = "Divide the scores by the square root of `width`, the last dimension of q."
MISTAKES = {
    "does not offset the mask by the cache": Mistake(
        "If there are 3 tokens in the cache, the first new token is at position 3, and sees 4 keys. "
        "Your mask treats it as the first token of the text.",
        partial(attended, offset=lambda old: 0),
    ),
    "shifts the mask by a fixed 1": Mistake(
        "Shift it by the number of tokens in the cache.", partial(attended, offset=lambda old: 1)
    ),
    "has no mask": Mistake(
        "Where several tokens are new, each must not see those after it.",
        partial(attended, weigh=lambda s, h: s.softmax(-1)),
    ),
    "sees one token ahead": Mistake(
        "New token i stands at position old + i, and sees up to there.",
        partial(attended, offset=lambda old: old + 1),
    ),
    "hides a token from itself": Mistake(
        "A token sees its own key too.",
        partial(attended, offset=lambda old: old - 1),
        partial(attended, offset=lambda old: old - 1, weigh=lambda s, h: weights(s, h).nan_to_num()),
    ),
    "hides what is allowed": Mistake(
        "masked_fill acts where the mask is True.", partial(attended, weigh=lambda s, h: weights(s, ~h))
    ),
    "masks with 0": Mistake(
        "A score of 0 still gets weight from softmax. Which score gets none?",
        partial(attended, weigh=lambda s, h: s.masked_fill(h, 0).softmax(-1)),
    ),
    "hides a score of 0": Mistake(
        "0 is an ordinary score, so it cannot mark what is hidden. Build the mask from the positions.",
        partial(attended, weigh=lambda s, h: weights(s, h | (s == 0))),
    ),
    "masks after the softmax": Mistake(
        "The weights no longer add up to 1. Mask the scores.",
        partial(attended, weigh=lambda s, h: s.softmax(-1) * ~h),
    ),
    "leaves out the scale": Mistake(SCALE, partial(attended, divisor=lambda *_: 1)),
    "uses the wrong scale": Mistake(
        SCALE,
        partial(attended, divisor=lambda heads, new, width, old: width),
        partial(attended, divisor=lambda heads, new, width, old: math.sqrt(heads * width)),
        partial(attended, divisor=lambda heads, new, width, old: math.sqrt(old + new)),
        partial(attended, divisor=lambda heads, new, width, old: math.sqrt(heads)),
        partial(attended, divisor=lambda heads, new, width, old: math.sqrt(new)),
        partial(attended, divisor=lambda heads, new, width, old: 1 / math.sqrt(width)),
        partial(attended, divisor=lambda *_: math.sqrt(2)),
    ),
    "takes the softmax down the columns": Mistake(
        "Each query's weights over the keys add up to 1.",
        partial(attended, weigh=lambda s, h: weights(s, h, 1)),
    ),
    "ignores the cache": Mistake(
        "A new token attends to the old keys and values too.",
        mixing(lambda k, v, *_: (k, v, k[:, :0], v[:, :0])),
    ),
    "puts the cache last": Mistake("The old tokens come first in the text, and so in the cache.", cache_last),
    "returns only the new keys and values": Mistake(
        "The next step needs all of them, old and new.", lambda *a: (cached_attention(*a)[0], *a[1:3])
    ),
    "mixes the keys": Mistake(
        "The keys decide the weights. It is the values that are mixed.",
        mixing(lambda k, v, pk, pv: (k, k, pk, pk)),
    ),
    "fails on an empty cache": Edge("For a prompt, old is 0.", lambda a: a[3].shape[1] == 0),
    "fails when the cache holds tokens": Edge(
        "The scores, and so the mask, have `new` rows and `old + new` columns.", lambda a: a[3].shape[1] > 0
    ),
    "fails on several new tokens": Edge("Each has its own row of the mask.", lambda a: a[0].shape[1] > 1),
    "fails with several heads": Edge("The heads are dimension 0, and never mix.", lambda a: len(a[0]) > 1),
    "fails on large scores": Edge(
        "exp overflows, and a hidden score must be below any other. Use softmax, and -inf.",
        lambda a: bool(a[0].abs().max() > 9),
    ),
    "does not keep the dtype": Edge("Keep the inputs' dtype.", lambda a: a[0].dtype != torch.float32),
}
CHECK = attention_check(cached_attention, cases, MISTAKES)
