from collections.abc import Callable
from statistics import mean
from typing import Any

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from lablib.prompting import majority_vote


def cases(rng: Rng) -> Cases:
    def votes(count: int) -> Args:
        return (rng.choices([None, 0.0, 3.0, 7.5, -2.0, 12.0], k=count),)

    return {
        "picks the commonest answer": [([9, 2, 2],), ([1.0, 5.0, 1.0, 8.0, 9.0],), ([4.0],)],
        "compares the numbers as they are": [([0.124, 0.125, 0.125],), ([3, 7, 7.0],)],
        "gives a tie to the earliest": [
            ([7.0, 3.0],),
            ([3.0, 7.0],),
            ([n / 2 for n in rng.sample(range(999), 200)],),
            ([5.0, 2.0, 2.0, 5.0],),
            ([2.0, 5.0, 5.0, 2.0],),
        ],
        "lets None cast no vote": [([None, None, 4.0],), ([None],), ([],)],
        "counts 0 like any answer": [([0.0, 5.0, 0.0],), *(votes(count) for count in (4, 6, 8, 12, 200))],
    }


def leaders(answers: list[Any]) -> list[Any]:
    most = answers.count(majority_vote(answers))
    return [a for a in answers if a is not None and answers.count(a) == most]


def tie_break(pick: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    return lambda answers: pick(leaders(answers)) if leaders(answers) else None


EARLIEST = "Among equals, the answer that appears first wins."
MISTAKES = {
    "returns the count": Mistake(
        "Return the answer that has the most votes.", tie_break(lambda tied: tied.count(tied[0]))
    ),
    "returns the answer with its count": Mistake(
        "most_common gives pairs. Take the first part of the first.",
        tie_break(lambda tied: (tied[0], tied.count(tied[0]))),
    ),
    "takes the largest answer": Mistake(
        "max of a Counter compares its keys, and not their counts.",
        lambda a: max((x for x in a if x is not None), default=None),
    ),
    "gives a tie to the latest": Mistake(
        EARLIEST, tie_break(lambda tied: [*dict.fromkeys(tied)][-1]), tie_break(lambda tied: tied[-1])
    ),
    "lets None win": Mistake(
        "A reply with no answer should not outvote one that has one.",
        lambda a: max(a, key=a.count, default=None),
    ),
    "throws away 0": Mistake(
        "`if answer` is false for 0 as well as for None.", lambda a: majority_vote([x for x in a if x])
    ),
    "breaks ties by value": Mistake(EARLIEST, tie_break(min), tie_break(max)),
    "gives a tie to the first to reach the count": Mistake(
        EARLIEST, tie_break(lambda tied: max(tied, key=tied[::-1].index))
    ),
    "averages": Mistake(
        "The mean of several answers is usually none of them.",
        lambda a: mean(x for x in a if x is not None) if leaders(a) else None,
    ),
    "fails when there are no votes": Edge(
        "The list may be empty, or hold only None. Return None then.", lambda a: majority_vote(a[0]) is None
    ),
    "fails when every answer is None": Edge(
        "Look for an empty list after you have left the Nones out.", lambda a: set(a[0]) == {None}
    ),
    "fails on an empty list": Edge("With no votes, return None.", lambda a: not a[0]),
    "breaks a tie wrongly": Edge(EARLIEST, lambda a: len(set(leaders(a[0]))) > 1),
}
CHECK = Check(majority_vote, cases, MISTAKES, may_give_none=True)
