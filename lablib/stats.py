"""Confidence intervals, a paired test, and a measure of how varied a text is."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from lablib.errors import require

# Student's t for 95%, by degrees of freedom. An unlisted number takes the entry below it, which errs wide.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09}
T_95 |= {29: 2.05, 39: 2.02, 59: 2.00, 119: 1.98, 499: 1.96}


def _t(count: int) -> float:
    return T_95[max(degrees for degrees in T_95 if degrees < count)]


def _effective_size(values: Sequence[float], groups: Sequence[Hashable] | None) -> tuple[float, int]:
    """How many independent values would give as uncertain a mean as these do, and how many groups there are.

    Values in one group, such as results on one text, tend to be alike, so each tells less than a new one.
    """
    require(groups is None or len(groups) == len(values), "There must be one group label for each case.")
    members: dict[Hashable, list[float]] = {}
    for group, value in zip(range(len(values)) if groups is None else groups, values, strict=True):
        members.setdefault(group, []).append(value)
    total, count = len(values), len(members)
    if count in (1, total):
        return count, count
    centre = fmean(values)
    surpluses = [sum(group) - centre * len(group) for group in members.values()]
    variance_of_mean = count * variance(surpluses) / total**2
    if not (variance_of_mean and variance(values)):
        return total, count
    return min(total, variance(values) / variance_of_mean), count


def wilson_interval(right: float, total: float, z: float = 1.96) -> tuple[float, float]:
    """The accuracies that fit `right` out of `total`. With no trials, any accuracy does.

    >>> [round(end, 2) for end in wilson_interval(8, 10)]
    [0.49, 0.94]
    """
    require(0 <= right <= total, f"{right} right out of {total} is not possible.")
    centre = (right + z * z / 2) / (total + z * z)
    half = z * math.sqrt((right * (total - right) / total if total else 0) + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


@dataclass(frozen=True)
class Accuracy:
    """How many were right out of how many, and the 95% confidence interval for the true rate."""

    right: int
    total: int
    low: float
    high: float

    @property
    def rate(self) -> float:
        """The share that were right."""
        return self.right / self.total if self.total else math.nan

    def __str__(self) -> str:
        return f"{self.right}/{self.total} ({self.low:.0%} to {self.high:.0%})"


def accuracy(correct: Sequence[bool], groups: Sequence[Hashable] | None = None) -> Accuracy:
    """A count with its 95% confidence interval, which is Wilson's.

    Trials in one group, such as questions on one text, tend to succeed or fail together. With `groups`, the
    interval is for the effective sample size, and uses Student's t, as few groups give a rough idea of that.

    >>> print(accuracy([True, True, True, False]))
    3/4 (30% to 95%)
    """
    right, total = int(sum(correct)), len(correct)
    size, count = _effective_size([float(each) for each in correct], groups)
    if count == total:
        return Accuracy(right, total, *wilson_interval(right, total))
    if count == 1:
        return Accuracy(right, total, 0.0, 1.0)  # one text says nothing of how texts differ
    return Accuracy(right, total, *wilson_interval(right / total * size, size, _t(count)))


@dataclass(frozen=True)
class Paired:
    """Two ways of answering, tried on the same problems. Only those on which they differ tell them apart."""

    only_first: int
    only_second: int
    total: int
    p_value: float

    def __str__(self) -> str:
        return (
            f"of {self.total} problems, {self.only_first} right under the first only and "
            f"{self.only_second} under the second only (p = {self.p_value:.2g})"
        )


def paired(first: Sequence[bool], second: Sequence[bool]) -> Paired:
    """McNemar's exact test: could a fair coin split the disagreements on the same problems this unevenly?

    >>> paired([False] * 6, [True] * 6).p_value
    0.03125
    """
    require(len(first) == len(second), "A paired comparison needs the same problems on both sides.")
    pairs = list(zip(first, second, strict=True))
    a, b = pairs.count((True, False)), pairs.count((False, True))
    tail = sum(math.comb(a + b, k) for k in range(min(a, b) + 1)) / 2 ** (a + b)
    return Paired(a, b, len(pairs), min(1.0, 2 * tail))


@dataclass(frozen=True)
class Difference:
    """How much larger one mean is than another, with its 95% confidence interval."""

    value: float
    low: float
    high: float
    in_points: bool = False  # whether the means are accuracies, which are shown in percentage points

    @property
    def is_significant(self) -> bool:
        """Whether it is statistically significant at the 5% level: the interval leaves out 0."""
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        scale, places, unit = (100, 0, " points") if self.in_points else (1, 2, "")

        def shown(number: float) -> str:
            rounded = f"{scale * number:+.{places}f}"
            # An end that is printed as 0 would hide which side of 0 it is on.
            return f"{scale * number:+.1g}" if abs(number) > 1e-12 and not float(rounded) else rounded

        verdict = "statistically significant" if self.is_significant else "not statistically significant"
        interval = f"95% confidence interval {shown(self.low)} to {shown(self.high)}"
        return f"{shown(self.value)}{unit} ({interval}): {verdict}"


def difference(
    first: Sequence[float],
    second: Sequence[float],
    groups: Sequence[Hashable] | None = None,
    are_shares: bool = False,
) -> Difference:
    """The mean of `first` minus that of `second`, where the two hold the same cases in the same order.

    Every case counts alike. The interval is Student's, over the gaps between the two, case by case. With
    `groups`, as for `accuracy`, it is for the effective sample size. `are_shares` says that each value is
    the share of a case's samples that were right.

    >>> print(difference([True] * 9 + [False], [True] + [False] * 9))
    +80 points (95% confidence interval +26 to +100): statistically significant
    """
    require(
        len(first) == len(second) > 0, "A difference needs the same cases on both sides, and at least one."
    )
    gaps = [float(a) - float(b) for a, b in zip(first, second, strict=True)]
    require(all(map(math.isfinite, gaps)), "A difference needs finite numbers, and these hold NaN or inf.")
    value, (size, count) = fmean(gaps), _effective_size(gaps, groups)
    are_marks = are_shares or all(each in (0, 1) for each in (*first, *second))
    limit = 1.0 if are_marks else math.inf
    if count == 1:
        return Difference(value, -limit, limit, are_marks)
    if are_marks:
        # Add a disagreement each way. Without them, a run with no disagreements would claim to be certain.
        centre = value * size / (size + 2)
        disagreeing = (fmean(gap**2 for gap in gaps) * size + 2) / (size + 2)
        standard_error = math.sqrt((disagreeing - centre**2) / (size + 2))
    else:
        centre, standard_error = value, math.sqrt(variance(gaps) / size)
    half = _t(count) * standard_error
    return Difference(value, max(-limit, centre - half), min(limit, centre + half), are_marks)


def distinct(texts: Sequence[Sequence[int]], n: int) -> float:
    """The share of the runs of n tokens, over all the texts, that are not repeats of an earlier run.

    >>> distinct([[1, 2, 1, 2, 1]], n=2)
    0.5
    """
    runs = [tuple(ids[i : i + n]) for ids in texts for i in range(len(ids) - n + 1)]
    return len(set(runs)) / len(runs) if runs else 1.0
