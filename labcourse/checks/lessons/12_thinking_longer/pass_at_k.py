from math import comb

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.thinking import pass_at_k


def cases(rng: Rng) -> Cases:
    drawn = [(rng.randint(12, 20), rng.randint(1, 5), rng.randint(2, 6)) for _ in range(6)]
    return {
        "counts every way to take k samples": [(4, 1, 2), (5, 2, 2), *drawn],
        "handles one sample, and all of them": [(8, 3, 1), (1, 1, 1), (1, 0, 1), (6, 1, 6)],
        "handles none right, and too few wrong to fill k": [(6, 0, 3), (6, 0, 6), (6, 4, 3), (6, 6, 2)],
        "copes with thousands of samples": [(2000, 1, 1000), (2000, 3, 700)],
    }


MISTAKES = {
    "draws with replacement": Mistake(
        "That formula can take one sample twice. Once a wrong sample is taken, one fewer is left.",
        lambda n, c, k: 1 - (1 - c / n) ** k,
    ),
    "looks at one choice of k samples": Mistake(
        "The result is a chance, over every way to take k of the n.",
        lambda n, c, k: float(c > 0),
        lambda n, c, k: float(k > n - c),
    ),
    "gives the chance that none is right": Mistake("One step is left.", lambda *args: 1 - pass_at_k(*args)),
    "gives the chance that all are right": Mistake(
        "One right sample is enough.", lambda n, c, k: comb(c, k) / comb(n, k)
    ),
    "swaps right and wrong": Mistake("c counts the right samples.", lambda n, c, k: pass_at_k(n, n - c, k)),
    "adds up the k chances": Mistake(
        "That counts a choice twice if it holds two right samples.",
        lambda n, c, k: k * c / n,
        lambda n, c, k: min(1, k * c / n),
    ),
    "ignores k": Mistake("c / n is pass@1.", lambda n, c, k: c / n),
    "fails on thousands of samples": Edge(
        "The counts are too large for a float. Keep them as ints until you divide.", lambda a: a[0] > 170
    ),
    "fails with fewer than k wrong samples": Edge(
        "Then every choice holds a right one.", lambda a: a[0] - a[1] < a[2]
    ),
}
CHECK = Check(pass_at_k, cases, MISTAKES)
