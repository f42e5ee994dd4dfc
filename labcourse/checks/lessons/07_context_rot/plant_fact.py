import math
from collections.abc import Callable

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from labcourse.checks.toys import WORDS
from lablib.haystack import plant_fact


def cases(rng: Rng) -> Cases:
    def case(count: int) -> Args:
        return rng.choices(WORDS, k=count), "FACT", rng.randrange(1, 97) / 97

    return {
        "puts the fact at its depth": [
            (["a", "b"], "FACT", 0.5),
            (["a", "b", "c"], "FACT", 0.6),
            (["a", "b", "c"], "FACT", 0.4),
        ],
        "reaches both ends": [(["a", "b"], "FACT", 0.0), (["a", "b"], "FACT", 1.0)],
        "works for any number of chunks": [
            ([], "FACT", 0.5),
            (["a"], "FACT", 0.5),
            (["a", "b", "c"], "FACT", 0.5),
            (["a", "b"], "FACT", 0.75),
            *(case(count) for count in (1, 4, 7, 9, 500)),
        ],
    }


def inserted(place: Callable[[float, int], int], over: int = 0) -> Callable[..., list[str]]:
    """Puts the fact at `place(depth, number of chunks)`, over this many chunks."""
    return lambda c, fact, depth: [*c[: place(depth, len(c))], fact, *c[place(depth, len(c)) + over :]]


MISTAKES = {
    "rounds up": Mistake("The nearest gap is wanted: use round.", inserted(lambda d, n: math.ceil(d * n))),
    "rounds a half up": Mistake(
        "Use Python's round, which takes a half to the even number.", inserted(lambda d, n: int(d * n + 0.5))
    ),
    "counts back from the end": Mistake(
        "A half can then round the other way. Count the chunks before the fact.",
        inserted(lambda d, n: n - round((1 - d) * n)),
    ),
    "rounds before it multiplies": Mistake(
        "round goes around the whole product.", inserted(lambda d, n: round(d) * n)
    ),
    "puts the fact one place late": Mistake(
        "The place is the number of chunks before the fact.", inserted(lambda d, n: round(d * n) + 1)
    ),
    "puts the fact one place early": Mistake(
        "The place is the number of chunks before the fact.", inserted(lambda d, n: round(d * n) - 1)
    ),
    "counts the fact among the chunks": Mistake(
        "Multiply the depth by the number of chunks that you were given.",
        inserted(lambda d, n: round(d * (n + 1))),
    ),
    "splits the fact into letters": Mistake(
        "A string is not a list of one string. Write [fact].",
        lambda c, f, d: [*c[: round(d * len(c))], *f, *c[round(d * len(c)) :]],
    ),
    "returns one string": Mistake("Return the list.", lambda *args: " ".join(plant_fact(*args))),
    "rounds down": Mistake(
        "int() cuts off the fraction. The nearest gap is wanted.", inserted(lambda d, n: int(d * n))
    ),
    "never reaches the end": Mistake(
        "n chunks have n + 1 gaps, numbered 0 to n.", inserted(lambda d, n: round(d * (n - 1)))
    ),
    "replaces a chunk": Mistake(
        "The fact goes between chunks, and all of them stay.", inserted(lambda d, n: round(d * n), over=1)
    ),
    "measures from the end": Mistake(
        "Depth 0 is the start of the text.", inserted(lambda d, n: round((1 - d) * n))
    ),
    "fails with no chunks": Edge("The result is then the fact alone.", lambda a: not a[0]),
    "fails when the fact goes last": Edge(
        "There is no chunk for it to go before, and it must still be added.",
        lambda a: round(a[2] * len(a[0])) == len(a[0]),
    ),
}
CHECK = Check(plant_fact, cases, MISTAKES)
