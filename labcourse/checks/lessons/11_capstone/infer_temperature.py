import math
from collections import Counter
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch

from labcourse.checks.sealed import (
    Hidden,
    Words,
    sampling,
    sealed_check,
    words,
)
from labcourse.checks.spec import Args, Cases, Edge, Fault, Mistake, Rng
from lablib.inference import DRAWS, infer_temperature
from lablib.sampling import Sampler

TEMPERATURE_ERROR = 0.25


def temperature_case(rng: Rng, temperature: float, count: int) -> Args:
    probs = words(rng, [rng.uniform(3, 3.5), 1.0, *(rng.uniform(0.02, 0.6) for _ in range(count - 2))])
    opened = sampling(Sampler(temperature), {"": probs})

    def one_prompt(rng: Rng) -> Callable[[int], list[str]]:
        sample = opened(rng)
        return lambda n: sample("", n)

    return Hidden(rng, temperature, one_prompt), probs


def cases(rng: Rng) -> Cases:
    toy, probs = temperature_case(rng, 0.4, 3)
    return {
        "finds a low temperature": [temperature_case(rng, rng.uniform(0.4, 0.6), n) for n in (3, 6)],
        "finds a high temperature": [temperature_case(rng, rng.uniform(1.6, 2), n) for n in (3, 8)],
        "finds one near 1": [temperature_case(rng, rng.uniform(0.9, 1.1), 5)],
        "copes with two words, and with one that never comes": [
            temperature_case(rng, rng.uniform(0.6, 0.7), 2),
            (toy, {"aa": 2e-9, "ab": 1e-9} | probs | {"zzz": 1e-9}),
        ],
    }


def judge(args: Args, _: Any, got: Any) -> Fault | None:
    got = got.item() if isinstance(got, torch.Tensor) and got.numel() == 1 else got
    if not isinstance(got, Real):
        return Fault("wrong type", f"The result should be a number, not a {type(got).__name__}.")
    if abs(float(got) / args[0].truth - 1) <= TEMPERATURE_ERROR:
        return None
    return Fault(
        "is too far off",
        "T divides the log of the ratio of two single words, and not of one word to all the rest. If your "
        "formula holds on the statement's example, use more draws, or commoner words.",
    )


def without_logs(sample: Callable[[int], list[str]], probs: Words) -> float:
    first, second = sorted(probs, key=lambda word: -probs[word])[:2]
    counts = Counter(sample(DRAWS))
    return (probs[first] / probs[second]) / (counts[first] / counts[second])


MISTAKES = {
    "gives 1 / T": Mistake(
        "Logits are divided by T. So a ratio that shrinks towards 1 means a temperature above 1.",
        lambda *args: 1 / infer_temperature(*args),
    ),
    "has the wrong sign": Mistake(
        "Take both ratios the same way up.", lambda *args: -infer_temperature(*args)
    ),
    "compares ratios, and not their logs": Mistake("It is the log of a ratio that T divides.", without_logs),
    "mixes two kinds of log": Mistake(
        "Any base will do, if both logs have the same one.",
        *(lambda *args, base=base: infer_temperature(*args) * math.log(base) for base in (2, 10)),
        *(lambda *args, base=base: infer_temperature(*args) / math.log(base) for base in (2, 10)),
    ),
    "always gives about 1": Mistake("Compare what you count with `probs`.", lambda *_: 1.0),
    "fails on a word that never comes": Edge(
        "0 has no log, and `probs` is in no order. Use frequent words.", lambda a: "zzz" in a[1]
    ),
}
CHECK = sealed_check(infer_temperature, cases, MISTAKES, judge=judge)
