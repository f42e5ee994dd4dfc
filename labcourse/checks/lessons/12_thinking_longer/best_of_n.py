import math
from collections.abc import Callable
from statistics import fmean

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.thinking import best_of_n


def cases(rng: Rng) -> Cases:
    def replies(mean: float) -> list[list[float]]:
        return [[-rng.expovariate(1 / mean) for _ in range(rng.randint(1, 6))] for _ in range(5)]

    return {
        "ranks by the mean logprob": [
            ([[-0.5], [-0.3, -0.3, -0.3]],),
            ([[-0.6, -0.6], [-0.01, -2.0]],),
            ([[-0.4], [-0.5, -0.5, -0.5]],),
            *((replies(mean),) for mean in (0.001, 0.3, 1, 1, 1, 3, 3, 2000)),
        ],
        "takes the first among equals": [([[-2.0], [-1.0, -1.0], [-1.0]],), ([[0.0], [0.0]],), ([[-3.0]],)],
        "ranks an empty reply last": [
            ([[], [-4.0]],),
            ([[], [-900.0]],),
            ([[-2.0], [], [-1.0]],),
            ([[], []],),
            ([[-1.0], []],),
        ],
    }


def by(score: Callable[[list[float]], float], empty: float = -math.inf) -> Callable[..., int]:
    return lambda replies: best_of_n([[score(reply) if reply else empty] for reply in replies])


MISTAKES = {
    "ranks by the summed logprob": Mistake(
        "Every token lowers a sum, so a short reply wins for being short.", by(sum), by(sum, 0)
    ),
    "takes the least sure reply": Mistake("Nearer to 0 is surer.", by(lambda r: -fmean(r))),
    "averages the probabilities": Mistake(
        "That forgives one very unlikely token. Average their logs.", by(lambda r: fmean(map(math.exp, r)))
    ),
    "ranks by one token": Mistake("Every token counts.", by(min), by(max), by(lambda r: r[-1])),
    "lets an empty reply win": Mistake("A score of 0 is the best that there is.", by(fmean, 0)),
    "scores an empty reply too high": Mistake("A real reply may score lower still.", by(fmean, -100)),
    "drops the empty replies": Mistake(
        "That moves the others' indices.", lambda replies: best_of_n([r for r in replies if r] or [[]])
    ),
    "takes the last among equals": Mistake(
        "A later reply must be strictly better.", lambda replies: len(replies) - 1 - best_of_n(replies[::-1])
    ),
    "fails on an empty reply": Edge("It has no mean, and ranks last.", lambda args: [] in args[0]),
}
CHECK = Check(best_of_n, cases, MISTAKES)
