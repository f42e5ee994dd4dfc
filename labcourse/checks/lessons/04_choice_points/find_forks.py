from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.confidence import find_forks


def cases(rng: Rng) -> Cases:
    def margins(n: int) -> list[float]:
        return [rng.randrange(17) / 16 for _ in range(n)]

    return {
        "finds unsure positions, the least sure first": [
            ([0.9, 0.2, 0.8, 0.1], 0.5, 4),
            ([0.4999, 0.0002, 0.0001, 0.5001], 0.5, 4),
            *((margins(n), 0.6, n) for n in (5, 7)),
        ],
        "keeps to the limit": [
            ([0.3, 0.2, 0.9, 0.1], 0.5, 2),
            ([0.1], 0.5, 0),
            ([0.2, 0.1], 0.5, 1),
            ([0.3, 0.25], 0.5, 5),
        ],
        "leaves out a margin on the threshold": [([0.5, 0.25], 0.5, 2)],
        "counts a margin of 0": [([0.3, 0.0], 0.5, 5)],
        "puts the earlier of a tie first": [([0.25, 0.75, 0.25], 0.5, 2), ([0.25] * 40, 0.5, 3)],
        "works on a long reply": [(margins(40), 0.25, 40), (margins(200), 0.4, 20)],
        "may find nothing": [([0.9, 0.8], 0.5, 3), ([], 0.5, 3)],
    }


def earliest(margins: list[float], threshold: float, limit: int) -> list[int]:
    return sorted([i for i, m in enumerate(margins) if m < threshold][:limit], key=lambda i: margins[i])


MISTAKES = {
    "counts positions from 1": Mistake(
        "The first token is at position 0.", lambda m, t, n: [i + 1 for i in find_forks(m, t, n)]
    ),
    "puts the surest first": Mistake(
        "A small margin is a close call.",
        lambda m, t, n: sorted(sorted(find_forks(m, t, len(m))), key=lambda i: -m[i])[:n],
        lambda m, t, n: find_forks(m, t, len(m))[::-1][:n],
    ),
    "puts the later of a tie first": Mistake(
        "Among equal margins, the earlier position comes first.",
        lambda m, t, n: [len(m) - 1 - i for i in find_forks(m[::-1], t, n)],
    ),
    "keeps text order": Mistake(
        "The closest call should come first.",
        lambda m, t, n: sorted(find_forks(m, t, n)),
        lambda m, t, n: sorted(find_forks(m, t, len(m)))[:n],
    ),
    "numbers the shortened list": Mistake(
        "Take each position before you leave any margin out.",
        lambda m, t, n: find_forks([x for x in m if x < t], t, n),
    ),
    "returns pairs": Mistake(
        "Return only the positions.", lambda m, t, n: [(m[i], i) for i in find_forks(m, t, n)]
    ),
    "keeps the margins above the threshold": Mistake(
        "A close call has a small margin.",
        lambda m, t, n: [i for i in find_forks(m, 2, len(m)) if m[i] > t][:n],
    ),
    "returns one more than the limit": Mistake(
        "[:limit] already gives `limit` items.", lambda m, t, n: find_forks(m, t, n + 1)
    ),
    "returns margins": Mistake(
        "Return where they are, not what they are.", lambda m, t, n: [m[i] for i in find_forks(m, t, n)]
    ),
    "cuts before it sorts": Mistake("The limit should keep the least sure, not the earliest.", earliest),
    "ignores the limit": Mistake(
        "Return at most `limit` positions.", lambda m, t, n: find_forks(m, t, len(m))
    ),
    "ignores the threshold": Mistake(
        "A sure token is no fork, even with room to spare.", lambda m, t, n: find_forks(m, 2, n)
    ),
    "includes the threshold": Mistake(
        "The margin must be strictly below it.", lambda m, t, n: find_forks(m, t + 1e-9, n)
    ),
    "repeats a position": Mistake(
        "Looking a margin up by its value always finds the first of a tie. Keep the positions as you sort.",
        lambda m, t, n: [m.index(m[i]) for i in find_forks(m, t, n)],
    ),
    "mixes up ties": Edge(
        "Python's sorted keeps equals in order. argsort does so only with stable=True.",
        lambda a: len(set(a[0])) < len(a[0]),
    ),
    "fails at a limit of 0": Edge(
        "A limit of 0 means no positions, though `if 0` is false.", lambda a: a[2] == 0
    ),
    "fails when there is nothing to find": Edge(
        "Return an empty list then.", lambda a: not find_forks(a[0], a[1], 1)
    ),
}
CHECK = Check(find_forks, cases, MISTAKES)
