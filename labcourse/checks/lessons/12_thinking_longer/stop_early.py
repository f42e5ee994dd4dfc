from collections.abc import Callable
from typing import Any

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.thinking import stop_early


def cases(rng: Rng) -> Cases:
    return {
        "stops once the lead is reached": [
            ([7, 3, 7, 7, 3, 7], 2),
            ([7, 3, 5, 7, 7, 7, 1], 2),
            ([7, 3, 3, 3, 7], 2),
            *((rng.choices([4, 4, 4, 9, 12], k=12), rng.randint(2, 4)) for _ in range(6)),
        ],
        "needs no rival": [([5, 5, 5, 5], 3), ([5, 6], 1)],
        "uses them all if no answer gets ahead": [([1, 2, 1, 2], 2), ([], 1)],
        "counts None as a sample, and not as a vote": [
            ([4, None, 4, 4], 2),
            ([None, None, 4, 4], 2),
            ([None, 5], 1),
        ],
        "takes 0 for an answer": [([0, 0, 0], 2), ([6, 0, 6, 6, 6], 2)],
    }


def once(is_clear: Callable[[list[int], int], bool]) -> Callable[..., int]:
    """Stops when `is_clear(the votes for each answer, largest first; lead)`."""

    def stop(answers: list[Any], lead: int) -> int:
        for used in range(1, len(answers) + 1):
            votes = [answers[:used].count(each) for each in set(answers[:used]) - {None}]
            if is_clear([*sorted(votes, reverse=True), 0, 0], lead):
                return used
        return len(answers)

    return stop


MISTAKES = {
    "counts votes, and not the lead": Mistake("Subtract the runner-up's.", once(lambda v, n: v[0] >= n)),
    "wants more than the lead": Mistake("Exactly `lead` is enough.", once(lambda v, n: v[0] - v[1] > n)),
    "measures the lead over all the others together": Mistake(
        "Only the runner-up can catch up.", once(lambda v, n: v[0] - sum(v[1:]) >= n)
    ),
    "waits for a rival": Mistake(
        "With no other answer, the runner-up has 0 votes.", once(lambda v, n: v[1] > 0 and v[0] - v[1] >= n)
    ),
    "lets None vote": Mistake(
        "It is no answer.", lambda answers, n: stop_early([-1 if a is None else a for a in answers], n)
    ),
    "does not count None as a sample": Mistake(
        "It was paid for.", lambda answers, n: stop_early([each for each in answers if each is not None], n)
    ),
    "drops an answer of 0": Mistake(
        "`if answer:` is false for 0.", lambda answers, n: stop_early([each or None for each in answers], n)
    ),
    "gives a place, and not a count": Mistake(
        "Stopping at the first sample uses 1.",
        lambda answers, n: min(stop_early([*answers, None], n) - 1, len(answers)),
    ),
    "fails with no samples": Edge("Then it uses 0.", lambda args: not args[0]),
}
CHECK = Check(stop_early, cases, MISTAKES)
