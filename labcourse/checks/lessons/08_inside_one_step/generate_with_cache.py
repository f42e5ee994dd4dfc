from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same
from labcourse.checks.spec import Cases, Check, Diagnosed, Edge, Mistake, Rng
from lablib.transformer import generate_with_cache


@dataclass
class Forward:
    """A model whose scores depend on the whole text. Its cache says nothing of the text's length."""

    vocabulary: int
    add: int = 0
    read: tuple[int, ...] = field(default=(), repr=False)

    def __call__(self, ids: Any, positions: Any, cache: Any) -> tuple[Tensor, list[str]]:
        if not isinstance(ids, list) or not ids or not isinstance(positions, list | range):
            raise Diagnosed(
                "gives forward no list", "ids and positions are lists, even for one token: [token]."
            )
        if self.read and cache is None:
            raise Diagnosed(
                "does not pass the cache back", "Give each call the cache that the last one returned."
            )
        if self.read and cache != [str(self.read)]:
            raise Diagnosed("passes an old cache", "Each call returns a new cache. Keep it for the next.")
        if self.read and len(ids) > 1:
            raise Diagnosed("reads old tokens again", "They are in the cache. Pass only the newest token.")
        if len(self.read) > 100:
            raise Diagnosed("ignores the limit", "The loop has two ways out: the end token, and the limit.")
        start = len(self.read)
        if list(positions) != list(range(start, start + len(ids))):
            if start and list(positions) == [0]:
                raise Diagnosed(
                    "restarts the positions at 0",
                    "After a prompt of 5 tokens, at positions 0 to 4, the next token is at position 5.",
                )
            raise Diagnosed(
                "gives the wrong positions",
                f"After {start} tokens you passed {len(ids)} more, at {list(positions)[:9]}. A position is "
                "the number of tokens before it in the whole text.",
            )
        self.read += tuple(map(int, ids))
        favourites = (tensor(self.read).cumsum(0)[start:, None] + self.add) % self.vocabulary
        return -1.0 - (torch.arange(self.vocabulary) - favourites) % self.vocabulary, [str(self.read)]

    def __repr__(self) -> str:
        return f"a toy whose top token is (the sum of all ids so far + {self.add}) % {self.vocabulary}"


@dataclass
class Choose:
    """Takes the token of each of these ranks in turn. Like a draw, it then differs from call to call."""

    ranks: tuple[int, ...] = (0,)

    def __call__(self, logits: Any) -> int:
        if not isinstance(logits, Tensor) or logits.ndim != 1:
            raise Diagnosed("gives choose no single row", "Only the last row scores the next token.")
        if not same(len(logits) - 1.0, logits.max() - logits.min()):  # the toy's logits are 1 apart
            raise Diagnosed("changes the logits for choose", "It does its own temperature and softmax.")
        rank, self.ranks = self.ranks[0], (*self.ranks[1:], self.ranks[0])
        return int(logits.argsort(descending=True)[rank])

    def __repr__(self) -> str:
        return f"takes the token whose rank is {', then '.join(map(str, self.ranks))}, where 0 is the top"


def cases(rng: Rng) -> Cases:
    def prompt() -> list[int]:
        return [rng.randrange(1, 7) for _ in range(rng.randint(2, 5))]

    return {
        "reads each token once, at its position": [
            (Forward(101), Choose(), [1, 2, 1, 3, 1], 3, 100),
            *((Forward(101, rng.randrange(9)), Choose(), prompt(), rng.randint(3, 9), 100) for _ in range(3)),
        ],
        "lets choose pick the token": [
            (Forward(101), Choose((1,)), prompt(), 4, 101),
            (Forward(11), Choose((1,)), [1, 2], 5, 8),
        ],
        "calls choose once for each token": [(Forward(101), Choose((0, 1, 2)), prompt(), 4, 101)],
        "writes a long text, in which 0 is a token": [(Forward(11, 1), Choose(), [4, 6], 60, 11)],
        "stops at the end token and leaves it out": [
            (Forward(11), Choose(), [1, 2], 5, 6),
            (Forward(8), Choose(), [1, 1], 5, 0),
            (Forward(11), Choose(), [1, 2], 5, 3),
            (Forward(11), Choose(), [1, 5], 2, 5),
        ],
        "works at a limit of 0 or 1, and on one token": [
            (Forward(11), Choose(), prompt(), 0, 0),
            (Forward(11), Choose(), [3], 1, 0),
            (Forward(11), Choose(), [3], 3, 0),
        ],
    }


def first_row(forward: Forward, *args: Any) -> Any:
    logits, cache = forward(*args)
    return logits.flip(0), cache


run = generate_with_cache
ROUNDS = "Count the rounds of your loop."
MISTAKES = {
    "chooses from the first row": Mistake(
        "Row i scores the token after id i. The next token's row is the last.",
        lambda f, *rest: run(partial(first_row, f), *rest),
    ),
    "does not use choose": Mistake(
        "The caller decides how a token is picked. It need not be the top one.",
        lambda f, _, *rest: run(f, Choose(), *rest),
    ),
    "returns the prompt too": Mistake("Return the new tokens only.", lambda *a: a[2] + run(*a)),
    "keeps the end token": Mistake("Test for it before you add.", lambda *a: [*run(*a), a[4]][: a[3]]),
    "runs past the end token": Mistake(
        "The model said that it had finished.", lambda f, c, p, n, e: run(f, c, p, n, -1)
    ),
    "writes one token too many": Mistake(ROUNDS, lambda f, c, p, n, e: run(f, c, p, n + 1, e)),
    "writes one token too few": Mistake(ROUNDS, lambda f, c, p, n, e: run(f, c, p, n - 1, e)),
    "counts the prompt in the limit": Mistake(
        "It is on new tokens.", lambda f, c, p, n, e: run(f, c, p, n - len(p), e)
    ),
    "fails at a limit of 0": Edge("Test the limit before you add a token.", lambda a: a[3] == 0),
    "calls choose more than once for a token": Edge(
        "It may draw at random, so a second call can give another token. Keep its result.",
        lambda a: len(a[1].ranks) > 1,
    ),
}
CHECK = Check(generate_with_cache, cases, MISTAKES, tells_nothing=lambda a: len(a[1].ranks) > 1)
