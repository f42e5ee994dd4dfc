from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.serving import expected_tokens


def cases(rng: Rng) -> Cases:
    return {
        "adds up the chances of each run": [(0.5, 2), *((rng.uniform(0.3, 0.9), k) for k in (1, 4, 9))],
        "handles a chance of 0 or 1": [(0.0, 3), (1.0, 3), (0.999, 10)],
        "handles no guesses": [(0.7, 0), (0.0, 0)],
    }


MISTAKES = {
    "forgets the target's own token": Mistake(
        "Every round ends with one, so even a useless draft gives 1.", lambda a, k: expected_tokens(a, k) - 1
    ),
    "lets a guess survive an earlier rejection": Mistake(
        "The second guess counts only if the first was accepted too.", lambda a, k: 1 + a * k
    ),
    "leaves out the last guess": Mistake(
        "The powers run from 0 to k.", lambda a, k: expected_tokens(a, k - 1)
    ),
    "counts one guess too many": Mistake(
        "The powers run from 0 to k.", lambda a, k: expected_tokens(a, k + 1)
    ),
    "uses the same power each time": Mistake(
        "The first guess needs one acceptance, the second two, and so on.", lambda a, k: (k + 1) * a**k
    ),
    "divides the total": Mistake(
        "Each chance is already the mean number of tokens from that place. Just add them up.",
        lambda a, k: expected_tokens(a, k) / (k + 1),
    ),
    "divides by 0 at a chance of 1": Mistake(
        "The short formula fails there. What does a draft that is never wrong give?",
        lambda a, k: (1 - a ** (k + 1)) / (1 - a),
    ),
    "fails at a chance of 1": Edge(
        "A draft that is never wrong gives all its guesses, and the target's own token too.",
        lambda args: args[0] == 1,
    ),
}
CHECK = Check(expected_tokens, cases, MISTAKES)
