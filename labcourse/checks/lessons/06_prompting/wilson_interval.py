import math
from numbers import Real
from typing import Any

from labcourse.checks.compare import equal_to_library, same
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from lablib.stats import wilson_interval


def cases(rng: Rng) -> Cases:
    return {
        "follows the formula": [(8, 10, 1.96), *((rng.randint(1, n - 1), n, 1.96) for n in (5, 24, 1000))],
        "has width when all are right or wrong": [(0, 10, 1.96), (10, 10, 1.96), (1, 1, 1.96)],
        "uses z, and 1.96 by default": [(rng.randint(1, 9), 10, 2.58), (rng.randint(1, 9), 10)],
        "allows anything after no trials": [(0, 0, 1.96)],
    }


def wald(right: int, total: int, z: float = 1.96) -> tuple[float, float]:
    if not total:
        return 0, 1
    half = z * math.sqrt(right * (total - right) / total**3)
    return right / total - half, right / total + half


TEXTBOOK = "p ± z·√(p(1-p)/n) has no width at 0 of 10. Wilson's does."


def judge(args: Args, want: tuple[float, float], got: Any) -> Fault | None:
    fault = equal_to_library(args, want, got)
    if fault is not WRONG_VALUE or len(got) != 2 or not all(isinstance(end, Real) for end in got):
        return fault
    if not args[1]:
        return Fault("is wrong for no trials", "With a total of 0, return (0.0, 1.0).")
    if same(sum(want), sum(got)):
        return Fault(
            "gets the half-width wrong",
            "The centre is right. Check the square root: that you take it, what is in it, and its factor.",
        )
    if same(want[1] - want[0], got[1] - got[0]):
        return Fault(
            "gets the centre wrong",
            "The half-width is right. Check the brackets in the centre, and z squared over 2.",
        )
    return fault


MISTAKES = {
    "puts the high end first": Mistake(
        "The low end comes first.", lambda *args: wilson_interval(*args)[::-1] if args[1] else (0, 1)
    ),
    "is the textbook interval": Mistake(
        TEXTBOOK, wald, lambda *args: [min(1, max(0, end)) for end in wald(*args)]
    ),
    "ignores z": Mistake(
        "z sets how sure the interval is.", lambda right, total, z=0: wilson_interval(right, total)
    ),
    "fails with no trials": Edge(
        "With a total of 0, return (0.0, 1.0) before you divide by it.", lambda a: a[1] == 0
    ),
    "fails when none is right": Edge("The formula holds for 0 right too.", lambda a: a[0] == 0),
}
CHECK = Check(wilson_interval, cases, MISTAKES, judge=judge, off_limits=["accuracy"])
