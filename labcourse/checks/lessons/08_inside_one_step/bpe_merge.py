from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.transformer import bpe_merge

Ranks = Mapping[tuple[str, str], int]


def merge_table(rng: Rng) -> Ranks:
    """As in a trained tokenizer, a piece is made in one way only, and before any merge that uses it."""
    pieces = list("abc")
    pairs: list[tuple[str, str]] = []
    while len(pairs) < 12:
        pair = rng.choice(pieces[:7]), rng.choice(pieces[:5])
        if "".join(pair) not in pieces:
            pieces.append("".join(pair))
            pairs.append(pair)
    return {pairs[rank]: rank for rank in rng.sample(range(12), 12)}


def cases(rng: Rng) -> Cases:
    return {
        "joins a pair that has a rank": [
            (list("abc"), {("a", "b"): 1}),
            (list("abc"), {("b", "c"): 1}),
            (list("abc"), {("b", "a"): 1}),
            (list("AĠ"), {("A", "Ġ"): 1}),
        ],
        "takes the lowest rank first": [
            (list("abc"), {("a", "b"): 2, ("b", "c"): 1}),
            (list("abc"), {("b", "c"): 2, ("a", "b"): 1}),
            (list("abc"), {("a", "b"): 1, ("b", "c"): 0}),
        ],
        "goes on until no pair has a rank": [
            (list("abcd"), {("ab", "c"): 2, ("a", "b"): 1}),
            (list("abcab"), {("a", "b"): 1}),
            (list("abcd"), {("a", "b"): 1, ("ab", "c"): 2, ("c", "d"): 3}),
            *((rng.choices("abc", k=rng.randint(5, 12)), merge_table(rng)) for _ in range(12)),
        ],
        "takes ranks as high as a real tokenizer's": [
            (list("abc"), {("a", "b"): 199_999, ("b", "c"): 199_998})
        ],
        "joins whole symbols, however many there are": [
            (["a", "bc", "x", "ab", "c", "xa", "bc"], {("a", "bc"): 0}),
            (list("ab" * 40), {("a", "b"): 0, ("ab", "ab"): 1}),
        ],
        "takes the leftmost of equal pairs": [(list("aaa"), {("a", "a"): 1})],
        "handles one symbol or none": [(["a"], {("a", "a"): 1}), ([], {("a", "b"): 1}), (list("ab"), {})],
    }


def merged(
    symbols: list[str],
    ranks: Ranks,
    order: Callable[[int, int], Any] = lambda rank, place: rank,
    rounds: int = 99,
    replaces: int = 2,
    first_place: int = 0,
) -> list[str]:
    for _ in range(rounds):
        found = [(order(ranks[pair], n), n) for n, pair in enumerate(pairwise(symbols)) if pair in ranks]
        if not found or min(found)[1] < first_place:
            break
        _, n = min(found)
        symbols = [*symbols[:n], symbols[n] + symbols[n + 1], *symbols[n + replaces :]]
    return symbols


def best_pair_only(symbols: list[str], ranks: Ranks) -> list[str]:
    present = sorted((ranks[pair], pair) for pair in pairwise(symbols) if pair in ranks)
    return bpe_merge(symbols, {pair: rank for rank, pair in present[:1]})


MISTAKES = {
    "merges from left to right": Mistake(
        "The pair with the lowest rank goes first, wherever it stands.", partial(merged, order=lambda r, p: p)
    ),
    "takes the highest rank": Mistake(
        "Rank 0 was learnt first, so it goes first.", partial(merged, order=lambda rank, place: -rank)
    ),
    "stops after one merge": Mistake(
        "A merge makes new neighbours. Look at all the pairs again, until none has a rank.",
        partial(merged, rounds=1),
        best_pair_only,
    ),
    "takes the rightmost of equal pairs": Mistake(
        "Where the best pair occurs twice, join the one on the left.",
        partial(merged, order=lambda r, p: (r, -p)),
    ),
    "skips rank 0": Mistake(
        "0 is a rank like any other, though `if 0` is false.",
        lambda symbols, ranks: bpe_merge(symbols, {pair: rank for pair, rank in ranks.items() if rank}),
    ),
    "follows the dictionary's order": Mistake(
        "The dictionary is in no particular order. Its values say which pair goes first.",
        lambda symbols, ranks: reduce(bpe_merge, ({pair: 0} for pair in ranks), symbols),
    ),
    "stops when the best pair is the first": Mistake(
        "Its place is 0, and `if 0` is false. Test `is None`.", partial(merged, first_place=1)
    ),
    "never looks at the last pair": Mistake(
        "n symbols have n - 1 pairs.", lambda symbols, ranks: bpe_merge(symbols[:-1], ranks) + symbols[-1:]
    ),
    "keeps half of a pair that it joined": Mistake(
        "The new symbol replaces both. What follows it begins two places on.", partial(merged, replaces=1)
    ),
    "fails with no pair to look at": Edge("min() of nothing is an error.", lambda a: len(a[0]) < 2),
    "fails on a high rank": Edge(
        "Is your starting value above any rank? math.inf is.", lambda a: 199_999 in a[1].values()
    ),
}
CHECK = Check(bpe_merge, cases, MISTAKES)
