from collections.abc import Callable
from typing import Any

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from lablib.haystack import accuracy_by_depth


def cases(rng: Rng) -> Cases:
    def case(count: int, bins: int) -> Args:
        return [rng.randrange(1, 97) / 97 for _ in range(count)], rng.choices([True, False], k=count), bins

    return {
        "counts right and total in each slice": [
            ([0.1, 0.9, 0.2, 0.3], [True, True, False, False], 2),
            case(6, 2),
            case(8, 3),
        ],
        "puts an edge in the later slice": [
            ([0.0, 0.5], [True, False], 2),
            ([0.25, 0.75], [True, True], 4),
            ([0.5], [True], 10),
            ([0.4999], [True], 2),
            ([0.0], [False], 1),
        ],
        "puts depth 1 in the last slice": [([0.2, 1.0], [False, True], 2), ([1.0], [True], 1)],
        "keeps empty slices": [([0.9], [True], 3), ([], [], 2), case(300, 5)],
    }


def moved(move: Callable[[float, int], float]) -> Callable[..., Any]:
    return lambda depths, correct, bins: accuracy_by_depth([move(d, bins) for d in depths], correct, bins)


def each_pair(change: Callable[[int, int], Any]) -> Callable[..., Any]:
    return lambda *args: [change(right, total) for right, total in accuracy_by_depth(*args)]


MISTAKES = {
    "puts an edge in the earlier slice": Mistake(
        "Multiply the depth by bins. Dividing by 1 / bins can come out just too low.",
        moved(lambda d, bins: (d // (1 / bins) + 0.5) / bins),
        moved(lambda d, bins: max(0, d - 1e-9)),
    ),
    "counts equal depths once": Mistake(
        "Several probes may share a depth, and a dict keeps only the last of them.",
        lambda d, c, bins: accuracy_by_depth(
            [*dict.fromkeys(d)], [*dict(zip(d, c, strict=True)).values()], bins
        ),
    ),
    "swaps right and total": Mistake(
        "The number that were right comes first.", each_pair(lambda r, t: (t, r))
    ),
    "shares one counter among the slices": Mistake(
        "[[0, 0]] * bins repeats one list. Make a new list for each slice.",
        lambda d, c, bins: [(sum(c), len(c))] * bins,
    ),
    "returns two lists": Mistake(
        "Return one list, with a pair for each slice.",
        lambda *a: tuple(map(list, zip(*accuracy_by_depth(*a), strict=True))),
    ),
    "counts only the right ones": Mistake(
        "Every probe adds to its slice's total.", each_pair(lambda r, t: (r, r))
    ),
    "multiplies by bins - 1": Mistake(
        "Then only a depth of 1 reaches the last slice.",
        moved(lambda d, bins: (int(d * (bins - 1)) + 0.5) / bins),
    ),
    "rounds to the nearest edge": Mistake(
        "A slice runs from its lower edge up to the next.", moved(lambda d, bins: d + 0.5 / bins)
    ),
    "returns rates": Mistake(
        "1 of 2 and 50 of 100 are different evidence. Return both counts.",
        each_pair(lambda r, t: r / t if t else 0),
    ),
    "counts the wrong ones": Mistake(
        "The second number is all the trials.", each_pair(lambda r, t: (r, t - r))
    ),
    "drops empty slices": Mistake(
        "Without them the rest shift to the wrong depth.",
        lambda *a: [pair for pair in accuracy_by_depth(*a) if pair[1]],
    ),
    "loses depth 1": Mistake(
        "The last slice includes its upper edge too.",
        lambda d, c, bins: accuracy_by_depth(
            [x for x in d if x < 1], [y for x, y in zip(d, c, strict=True) if x < 1], bins
        ),
    ),
    "fails at a depth of 1": Edge(
        "That belongs to the last slice, though 1 times bins is one past it.", lambda a: 1 in a[0]
    ),
    "fails at a depth of 0": Edge("That belongs to the first slice.", lambda a: 0 in a[0]),
    "fails on an empty slice": Edge(
        "An empty slice gives (0, 0).", lambda a: (0, 0) in accuracy_by_depth(*a)
    ),
    "fails on a border": Edge(
        "A depth on a border belongs to the later slice, and to that alone.",
        lambda a: any(0 < d < 1 and d * a[2] % 1 == 0 for d in a[0]),
    ),
}
CHECK = Check(accuracy_by_depth, cases, MISTAKES)
