from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Mistake, Rng
from lablib.basics import greedy_generate


@dataclass
class Toy:
    """A model whose favourite token depends on the whole text."""

    vocabulary: int
    add: int = 0
    calls: int = 0
    length: int = 0

    def __call__(self, ids: list[int]) -> Tensor:
        self.calls += 1
        has_grown, self.length = len(ids) > self.length, len(ids)
        if self.calls > 100 and not has_grown:
            raise Diagnosed(
                "never leaves the loop",
                "You called the model 100 times, and the text that you give it has stopped growing. Each "
                "round must add a token to that text, or leave the loop with `break`.",
            )
        if self.calls > 100:
            raise Diagnosed(
                "ignores the limit",
                "You called the model 100 times and were still going. The loop has two ways out: the end "
                "token, and the limit.",
            )
        favourite = (int(sum(ids)) + self.add) % self.vocabulary
        return -1 - 0.05 * ((torch.arange(self.vocabulary) - favourite) % self.vocabulary)

    def __repr__(self) -> str:
        return f"a toy whose top token is (sum(ids) + {self.add}) % {self.vocabulary}"


def cases(rng: Rng) -> Cases:
    def prompt() -> list[int]:
        return [rng.randrange(1, 7) for _ in range(rng.randint(1, 4))]

    return {
        "feeds the whole text back, up to the limit": [
            (Toy(11), [1, 2], 3, 0),
            *((Toy(101, rng.randrange(9)), prompt(), rng.randint(2, 9), 100) for _ in range(4)),
        ],
        "stops at the end token and leaves it out": [
            (Toy(11), [1, 2], 5, 6),
            (Toy(8), [1, 1], 5, 0),
            (Toy(11), [1, 2], 5, 3),
            *((Toy(7, rng.randrange(7)), prompt(), 9, rng.randrange(7)) for _ in range(6)),
        ],
        "ignores an end token in the prompt": [(Toy(11), [1, 5], 2, 5), (Toy(11), [5, 1], 2, 5)],
        "works at a limit of 0 or 1": [
            (Toy(11), prompt(), 0, 0),
            (Toy(11), [3], 1, 0),
            (Toy(11), [1, 2], 1, 3),
        ],
    }


def looks_at(part: Callable[[list[int], list[int]], list[int]]) -> Callable[..., list[int]]:
    return lambda toy, prompt, n, eos: greedy_generate(lambda ids: toy(part(prompt, ids)), prompt, n, eos)


def meets_the_end(args: Args) -> bool:
    return len(greedy_generate(replace(args[0]), *args[1:])) < args[2]


MISTAKES = {
    "returns the prompt when it wrote nothing": Mistake(
        "ids[-0:] is the whole list. Slice from the prompt's length instead.",
        lambda f, p, n, e: greedy_generate(f, p, n, e) or p,
    ),
    "returns the prompt too": Mistake(
        "Return the new tokens only.", lambda f, p, n, e: p + greedy_generate(f, p, n, e)
    ),
    "keeps the end token": Mistake(
        "It ends the text without being part of it. Test before you add.",
        lambda f, p, n, e: [*greedy_generate(f, p, n, e), e][:n],
    ),
    "runs past the end token": Mistake(
        "The model said that it had finished.", lambda f, p, n, e: greedy_generate(f, p, n, -1)
    ),
    "ignores the limit": Mistake(
        "Stop after max_new_tokens, even if the end token has not come.",
        lambda f, p, n, e: greedy_generate(f, p, 1000, e),
    ),
    "writes one token too many": Mistake(
        "Count the rounds of your loop.", lambda f, p, n, e: greedy_generate(f, p, n + 1, e)
    ),
    "counts the prompt in the limit": Mistake(
        "The limit is on new tokens, however long the prompt is.",
        lambda f, p, n, e: greedy_generate(f, p, n - len(p), e),
    ),
    "never feeds its output back": Mistake(
        "The model must see what it has just written.", looks_at(lambda p, ids: p)
    ),
    "passes only the last token": Mistake(
        "The model has no memory. Give it the whole text.", looks_at(lambda p, ids: ids[-1:])
    ),
    "leaves the prompt out of later calls": Mistake(
        "Each call needs the prompt and all the new tokens.", looks_at(lambda p, ids: ids[len(p) :] or p)
    ),
    "leaves the prompt out": Mistake(
        "Each call needs the prompt and all the new tokens.", looks_at(lambda p, ids: ids[len(p) :])
    ),
    "writes one token too few": Mistake(
        "Count the rounds of your loop.", lambda f, p, n, e: greedy_generate(f, p, n - 1, e)
    ),
    "returns after one token": Mistake(
        "Is your `return` inside the loop?", lambda f, p, n, e: greedy_generate(f, p, min(n, 1), e)
    ),
    "takes the lowest logit": Mistake(
        "Greedy decoding takes the highest.", lambda f, p, n, e: greedy_generate(lambda ids: -f(ids), p, n, e)
    ),
    "takes the top logit, and not its id": Mistake(
        "max gives the score. argmax gives the token that has it.", lambda f, p, n, e: [-1] * n
    ),
    "skips the end token and goes on": Mistake(
        "The end token ends the loop: `break`, and not `continue`.",
        lambda f, p, n, e: [token for token in greedy_generate(f, p, n, -1) if token != e],
    ),
    "fails at a limit of 0": Edge(
        "Test the limit before you call the model, and not after.", lambda a: a[2] == 0
    ),
    "stops for an end token in the prompt": Edge(
        "Only a token that the model has just chosen can end the text.",
        lambda a: a[3] in a[1],
        lambda a: a[3] == a[1][-1],
    ),
    "misses an end token of 0": Edge(
        "0 is an id like any other, though `if 0` is false.", lambda a: a[3] == 0 and meets_the_end(a)
    ),
    "fails when the end token comes": Edge(
        "Leave the loop at once, and return the new ids without it.", meets_the_end
    ),
    "fails when it reaches the limit": Edge(
        "What does your function return if the end token never comes?", lambda a: not meets_the_end(a)
    ),
}
CHECK = Check(greedy_generate, cases, MISTAKES)
