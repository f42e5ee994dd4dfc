from collections.abc import Callable

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from labcourse.checks.toys import WORDS
from lablib.haystack import fit_to_budget


def characters(text: str) -> int:
    """a toy that counts one token for each character, spaces too"""
    return len(text)


def threes(text: str) -> int:
    """a toy that counts one token for every three characters, rounded up"""
    return -(-len(text) // 3)


def spaced(text: str) -> int:
    """a toy that counts one token for each word"""
    return len(text.split())


def cases(rng: Rng) -> Cases:
    return {
        "keeps as many chunks as fit": [
            (["ab", "cd", "efg"], 6, characters),
            (["ab", "cd", "ef"], 7, characters),
        ],
        "may use the whole budget": [(["ab", "cd", "ef"], 5, characters), (["abc"], 3, characters)],
        "stops at the first chunk that is too much": [(["ab", "cdefgh", "i"], 5, characters)],
        "may keep everything or nothing": [
            (["ab", "cd"], 99, characters),
            (["abc"], 2, characters),
            ([], 5, characters),
            (["a"], 0, characters),
        ],
        "counts the joined text with the given function": [
            (["a", "b", "c", "d"], 2, threes),
            (["red fox", "oak", "a"], 3, spaced),
            *((rng.choices(WORDS, k=n), rng.randint(n // 2, n), threes) for n in (4, 6, 9, 300)),
        ],
    }


def skips(chunks: list[str], budget: int, count: Callable[[str], int]) -> list[str]:
    kept: list[str] = []
    for chunk in chunks:
        if count(" ".join([*kept, chunk])) <= budget:
            kept.append(chunk)
    return kept


def added_up(cost: Callable[[list[str], Callable[[str], int]], int]) -> Callable[..., list[str]]:
    return lambda c, b, count: [chunk for i, chunk in enumerate(c) if cost(c[: i + 1], count) <= b]


MISTAKES = {
    "counts the chunks one by one": Mistake(
        "Tokens do not add up, as the statement warns. Join the chunks first, and count that text.",
        added_up(lambda c, count: sum(map(count, c)) + len(c) - 1),
        added_up(lambda c, count: sum(map(count, c)) + len(c)),
        added_up(lambda c, count: sum(map(count, c)) + (len(c) - 1) * count(" ")),
        added_up(lambda c, count: count(c[0]) + sum(count(" " + chunk) for chunk in c[1:])),
        added_up(lambda c, count: sum(count(chunk + " ") for chunk in c)),
        added_up(lambda c, count: count(" ".join(c[:-1])) + count(c[-1])),
        added_up(lambda c, count: sum(map(count, c))),
    ),
    "joins without spaces": Mistake(
        "The chunks are joined with single spaces.", added_up(lambda c, count: count("".join(c)))
    ),
    "counts a space too many": Mistake(
        "A space goes between chunks, and not before the first or after the last.",
        added_up(lambda c, count: count(" ".join(c) + " ")),
    ),
    "compares each chunk with the budget": Mistake(
        "The budget is for all the kept chunks together.", added_up(lambda c, count: max(map(count, c)))
    ),
    "returns one string": Mistake("Return the list of chunks.", lambda *args: " ".join(fit_to_budget(*args))),
    "keeps the chunk that overflows": Mistake(
        "Test a chunk before you keep it.", lambda c, b, count: c[: len(fit_to_budget(c, b, count)) + 1]
    ),
    "stops short of the budget": Mistake(
        "A text of exactly `budget` tokens fits.", lambda c, b, count: fit_to_budget(c, b - 1, count)
    ),
    "skips a chunk and goes on": Mistake("The result should be an unbroken start of the text.", skips),
    "does not use count_tokens": Mistake(
        "Only the tokenizer knows how long a text is.", lambda c, b, count: fit_to_budget(c, b, len)
    ),
    "keeps the end": Mistake(
        "Keep chunks from the start.", lambda c, b, count: fit_to_budget(c[::-1], b, count)[::-1]
    ),
    "fails when every chunk fits": Edge(
        "What does your function return if the loop reaches its end?", lambda a: fit_to_budget(*a) == a[0]
    ),
    "fails when no chunk fits": Edge("The result is then an empty list.", lambda a: not fit_to_budget(*a)),
    "fails on an empty list": Edge("The result is then an empty list.", lambda a: not a[0]),
}
CHECK = Check(fit_to_budget, cases, MISTAKES)
