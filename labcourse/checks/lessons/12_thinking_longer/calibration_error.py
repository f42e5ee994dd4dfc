from collections.abc import Callable
from functools import partial
from statistics import fmean

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from lablib.thinking import calibration_error


def cases(rng: Rng) -> Cases:
    def drawn(count: int, bins: int) -> Args:
        return (
            [round(rng.uniform(0, 0.99), 3) for _ in range(count)],
            rng.choices([True, False], k=count),
            bins,
        )

    return {
        "weights each bin's gap by its size": [
            ([0.2, 0.6, 0.7, 0.8], [True, True, False, False], 2),
            *(drawn(40, bins) for bins in (1, 3, 4)),
        ],
        "counts a confidence of 1 in the last bin": [([1.0, 0.6, 0.1], [False, True, False], 2)],
        "puts a border in the later bin": [([0.5, 0.25, 0.0, 0.3, 0.6], [True, False, True, True, False], 4)],
        "skips empty bins": [([0.95], [True], 10), drawn(4, 15)],
    }


def variant(
    confidences: list[float],
    correct: list[bool],
    bins: int,
    place: Callable[[float, int], int | None] = lambda c, bins: min(int(c * bins), bins - 1),
    gap: Callable[[float], float] = abs,
    weighted: bool = True,
) -> float:
    members: dict[int | None, list[float]] = {}
    for confidence, is_right in zip(confidences, correct, strict=True):
        members.setdefault(place(confidence, bins), []).append(confidence - is_right)
    gaps = [(gap(fmean(each)), len(each)) for key, each in members.items() if key is not None]
    return sum(g * size for g, size in gaps) / len(correct) if weighted else fmean(g for g, _ in gaps)


MISTAKES = {
    "does not weight the bins": Mistake(
        "A bin of 90 answers matters more than a bin of 2.", partial(variant, weighted=False)
    ),
    "leaves a confidence of 1 out of the last bin": Mistake(
        "It belongs there, and a unanimous vote is common.",
        partial(variant, place=lambda c, bins: int(c * bins) if c < 1 else None),
        partial(variant, place=lambda c, bins: int(c * bins)),
    ),
    "rounds to the nearest border": Mistake(
        "With 4 bins, 0.2 is in the first.", partial(variant, place=lambda c, n: min(round(c * n), n - 1))
    ),
    "lets gaps cancel": Mistake(
        "Too sure in one bin does not make up for too unsure in another.",
        *(partial(variant, gap=gap) for gap in (lambda g: g, lambda g: -g)),
        lambda confidences, correct, _: calibration_error(confidences, correct, 1),
    ),
    "takes each answer's own gap": Mistake(
        "One answer is only right or wrong. Average within a bin first, and then take the gap.",
        lambda confidences, correct, _: fmean(abs(c - r) for c, r in zip(confidences, correct, strict=True)),
    ),
    "puts a border in the earlier bin": Mistake(
        "With 4 bins, 0.25 begins the second.", partial(variant, place=lambda c, bins: int(c * bins - 1e-9))
    ),
    "fails on a confidence of 1": Edge("Which bin does your formula give it?", lambda a: 1.0 in a[0]),
    "fails on an empty bin": Edge("It has no mean, and no weight.", lambda a: len(a[0]) <= 2 * a[2]),
}
CHECK = Check(calibration_error, cases, MISTAKES)
