from functools import reduce

from labcourse.checks.machines import AB, DIGITS, JSON, ONE_SPACE, QUOTED, WALKS, random_machine
from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.patterns import Machine, advance


def cases(rng: Rng) -> Cases:
    return {
        "follows an arrow for each character": [(AB, 0, "a"), (ONE_SPACE, 0, "1 2"), (QUOTED, 0, '"x"')],
        "gives None where there is no arrow": [
            (AB, 0, "b"),
            (DIGITS, 0, "1a"),
            (DIGITS, 0, "1a2"),
            (QUOTED, 2, "x"),
        ],
        "starts from the given state, and passes through 0": [
            (AB, 1, "b"),
            (AB, 0, "aba"),
            *((random_machine(rng), rng.randrange(4), "".join(rng.choices("abc", k=3))) for _ in range(12)),
        ],
        "treats a space as any other character": [(DIGITS, 0, " 1"), (DIGITS, 1, "\n"), (ONE_SPACE, 1, "  ")],
        "takes any character as it is": [(JSON, 0, "{é{Nn\\"), (JSON, 10, "n"), (AB, 0, "ab" * 40 + "a")],
        "stays where it is for no text": [(AB, 1, ""), (AB, 0, "")],
    }


def until_stuck(machine: Machine, state: int, text: str) -> int | None:
    ends = [advance(machine, state, text[:n]) for n in range(len(text) + 1)]
    return [end for end in ends if end is not None][-1]


MISTAKES = WALKS | {
    "skips a character with no arrow": Mistake(
        "One such character makes the whole text wrong.",
        lambda m, s, t: reduce(lambda at, c: m[at].get(c, at), t, s),
    ),
    "returns the state where it stuck": Mistake(
        "If a character has no arrow, the result is None.", until_stuck
    ),
    "never finds an arrow": Mistake(
        "`machine` is keyed by states. Look for the character in `machine[state]`.",
        lambda m, s, t: None if t else s,
    ),
    "fails where there is no arrow": Edge("Return None there, at once.", lambda a: advance(*a) is None),
    "fails on an empty text": Edge("With nothing to read, the state stays.", lambda a: not a[2]),
}
CHECK = Check(advance, cases, MISTAKES, may_give_none=True, tells_nothing=lambda a: not a[2])
