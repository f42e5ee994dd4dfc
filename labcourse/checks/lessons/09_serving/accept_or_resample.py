from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labcourse.checks.compare import equal_parts
from labcourse.checks.report import table
from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Mistake, Rng
from labcourse.checks.toys import Draw, logs
from lablib.sampling import Sampler
from lablib.serving import accept_or_resample, leftover


@dataclass(frozen=True)
class Rules:
    """A sampler's rules, for one row of logits or several."""

    temperature: float = 1.0
    top_p: float = 1.0

    def __call__(self, logits: Any) -> Tensor:
        if not isinstance(logits, Tensor) or logits.ndim == 0:
            raise Diagnosed(
                "gives probabilities no row", "It takes a whole row of logits, and not one token's."
            )
        return Sampler(self.temperature, top_p=self.top_p).probabilities(logits)

    def __repr__(self) -> str:
        return f"softmax at temperature {self.temperature:g}, with top-p {self.top_p:g}"


def cases(rng: Rng) -> Cases:
    plain, far = Rules(), 99

    def made(k: int, accepted: int, rules: Rules = plain) -> Args:
        """A round whose guess number `accepted` is rejected. Each coin is near its chance."""
        while True:
            draft, target = rng.normal(k, 5, scale=1), rng.normal(k + 1, 5, scale=1)
            guesses = [rng.choices(range(5), row)[0] for row in rules(draft).tolist()]
            chances = (rules(target)[range(k), guesses] / rules(draft)[range(k), guesses]).tolist()
            coins = [0.999 * min(1, chance) for chance in chances]
            if accepted < k:
                coins[accepted] = chances[accepted] + 0.001
            if max(coins) < 1 and all(chances[:accepted]):
                return guesses, draft, target, rules, coins, Draw(rng.uniform(0.05, 0.95)), far, far

    halves, keen = logs([0.5, 0.5], [0.2, 0.8]), logs([0.9, 0.1])
    even, sure = torch.zeros(4, 4), logs([0.1, 0.1, 0.7, 0.1]).repeat(4, 1)
    return {
        "accepts by the coin, and else draws from the leftover": [
            ([0], keen, halves, plain, [0.7], Draw(0.3), far, far),
            *(made(1, 0) for _ in range(5)),
        ],
        "adds a bonus token when all are accepted": [
            ([0], keen, halves, plain, [0.52], Draw(0.3), far, far),
            ([1], keen, halves, plain, [0.99], Draw(0.1), far, far),
            *(made(k, k) for k in (1, 2, 3, 4)),
        ],
        "stops at the first rejection, and says how many to forget": [made(4, n) for n in (1, 0, 2, 3, 1)],
        "judges by the probabilities after temperature and top-p": [
            ([1], logs([0.5, 0.5]), logs([0.8, 0.2], [0.5, 0.5]), Rules(1, 0.7), [0.0], Draw(0.9), far, far),
            *(
                made(3, n, Rules(t, p))
                for n, t, p in [(0, 0.4, 1), (1, 2.5, 1), (1, 1, 0.7), (3, 0.5, 0.8)] * 2
            ),
            *(
                ([2, 2], sure[:2], sure[:3].roll(n, 1), Rules(0), [0.5, 0.5], Draw(0.5), far, far)
                for n in (0, 1)
            ),
        ],
        "stops at the end token, and at the limit": [
            ([2, 1, 3], even[:3], even, plain, [0.5] * 3, Draw(0.1), 1, far),
            ([2, 0], even[:2], even[:3], plain, [0.5] * 2, Draw(0.6), 0, far),
            ([1, 2], even[:2], sure[:3], plain, [0.9, 0.5], Draw(0.6), 1, far),
            *(([2, 1, 3], even[:3], even, plain, [0.5] * 3, Draw(0.1), far, n) for n in (1, 2, 3, 4)),
            *(([0], keen, halves, plain, [coin], Draw(0.3), 1, far) for coin in (0.5, 0.7)),
            *((*made(3, n)[:7], n + 1) for n in (0, 1)),
        ],
        "handles models that agree, and no guesses": [
            ([2, 2], sure[:2], torch.cat([sure[:1], even[:2]]), plain, [0.5, 0.5], Draw(0.5), far, far),
            ([0], logs([0.501, 0.499]), halves, plain, [0.999], Draw(0.3), far, far),
            ([2, 2], sure[:2], sure[:3], plain, [0.99, 0.99], Draw(0.5), far, far),
            ([2], sure[:1], torch.cat([sure[:1], even[:1]]), plain, [1.0], Draw(0.3), far, far),
            ([], even[:0], sure[:1], plain, [], Draw(0.5), far, far),
        ],
    }


def show(args: Args, want: Any, got: Any) -> list[str]:
    guesses, draft, target, rules, coins, draw, eos_id, limit = args
    shown = {"guesses": guesses, "draft, after rules": rules(draft), "target, after rules": rules(target)}
    shown |= {"probabilities": rules, "coins": coins, "draw": draw, "eos_id, limit": (eos_id, limit)}
    return table(shown | {"should give": want, "you gave": got}, 19)


def judged(
    guesses: list[int],
    *rest: Any,
    accepts: Callable[..., Any] = lambda coin, p, q: coin < p / q,
    owed: Callable[[Tensor, Tensor], Tensor] = leftover,
) -> tuple[list[int], int]:
    draft, target, rules, coins, draw, eos_id, limit = rest
    for n, (guess, p, q) in enumerate(zip(guesses, rules(target), rules(draft), strict=False)):
        if not accepts(coins[n], p[guess], q[guess]):
            return [*guesses[:n], draw(owed(p, q))], len(guesses) - n
        if guess == eos_id or n + 1 == limit:
            return guesses[: n + 1], len(guesses) - n - 1
    return [*guesses, draw(rules(target[-1]))], 0


def with_rows(change: Callable[..., Args]) -> Callable[..., Any]:
    """A round in which the draft's and the target's probabilities are `change(draft, target, rules)`."""
    return lambda g, draft, target, rules, *rest: judged(g, *change(draft, target, rules), torch.clone, *rest)


def returning(change: Callable[..., Args]) -> Callable[..., Any]:
    """A right round that returns `change(tokens, forget, k)`."""
    return lambda guesses, *rest: change(*accept_or_resample(guesses, *rest), len(guesses))


MISTAKES = {
    "draws from the target after a rejection": Mistake(
        "The rejected token has had its share already. Draw from what the draft gives too little of.",
        partial(judged, owed=lambda p, q: p),
    ),
    "draws from the draft after a rejection": Mistake(
        "Draw from the leftover, target minus draft.", partial(judged, owed=lambda p, q: q)
    ),
    "takes the leftover the wrong way round": Mistake(
        "It is the target minus the draft.", partial(judged, owed=lambda p, q: leftover(q, p))
    ),
    "takes the softmax of the leftover": Mistake(
        "These are not logits. Divide them by their total.",
        partial(judged, owed=lambda p, q: (p - q).relu().softmax(-1)),
    ),
    "takes the size of each difference": Mistake(
        "A token that the draft overdoes is owed 0. Use clamp.",
        partial(judged, owed=lambda p, q: leftover(p.maximum(q), p.minimum(q))),
    ),
    "swaps the two models": Mistake(
        "p is the target's row, and q is the draft's.",
        partial(judged, accepts=lambda coin, p, q: coin < q / p, owed=lambda p, q: leftover(q, p)),
    ),
    "draws nothing after a rejection": Mistake(
        "A rejected guess is replaced.", returning(lambda t, f, k: (t[: k - f] if f else t, f))
    ),
    "uses probabilities from before temperature and top-p": Mistake(
        "Put both models' logits through `probabilities`. A token that top-p cuts must never be accepted.",
        with_rows(lambda q, p, rules: (q.softmax(-1), p.softmax(-1))),
        with_rows(lambda q, p, rules: (rules(q), p.softmax(-1))),
        with_rows(lambda q, p, rules: (q.softmax(-1), rules(p))),
    ),
    "has the ratio upside down": Mistake(
        "The chance is the target's over the draft's.",
        partial(judged, accepts=lambda coin, p, q: coin < q / p),
    ),
    "leaves the draft out of the chance": Mistake(
        "Divide by the draft's probability.", partial(judged, accepts=lambda coin, p, q: coin < p)
    ),
    "ignores the coin": Mistake(
        "A guess that the draft favours too much is still accepted sometimes.",
        partial(judged, accepts=lambda coin, p, q: coin < float(p >= q)),
    ),
    "accepts when the coin equals the chance": Mistake(
        "A chance of 0 must never win. Use <.", partial(judged, accepts=lambda coin, p, q: coin <= p / q)
    ),
    "gives no bonus token": Mistake(
        "If all k guesses are accepted, the last row gives one more.", returning(lambda t, f, k: (t[:k], f))
    ),
    "takes the bonus from the wrong row": Mistake(
        "The target has k + 1 rows. Use the last.",
        with_rows(lambda q, p, rules: (rules(q), rules(torch.cat([p[:-1], p[-2:][:1]])))),
    ),
    "keeps tokens past the end token": Mistake(
        "Once the end token is accepted, the round is over.", lambda *a: judged(*a[:6], -1, a[7])
    ),
    "keeps tokens past the limit": Mistake(
        "Return at most `limit` tokens, the bonus included.", lambda *a: judged(*a[:7], -1)
    ),
    "leaves rejected tokens in the cache": Mistake(
        "The target read every guess. Those not accepted must go: reject the second of four, and 3 go.",
        returning(lambda t, f, k: (t, 0)),
        returning(lambda t, f, k: (t, min(1, f))),
        returning(lambda t, f, k: (t, max(0, k - len(t)))),
        returning(lambda t, f, k: (t, k - len(t))),
        returning(lambda t, f, k: (t, 0 if len(t) == k - f else f)),
    ),
    "returns how many were accepted": Mistake(
        "`forget` is how many guesses were not.", returning(lambda t, f, k: (t, k - f))
    ),
    "fails with no guesses": Edge("The round is then just the bonus token.", lambda a: not a[0]),
    "fails at the limit": Edge(
        "At most `limit` tokens stay. Guesses past it are forgotten.", lambda a: a[7] < 9
    ),
    "fails at the end token": Edge(
        "An accepted end token stays, and is the last. The guesses after it are forgotten.",
        lambda a: a[6] in a[0],
    ),
}
CHECK = Check(accept_or_resample, cases, MISTAKES, judge=equal_parts("tokens", "forget"), show=show)
