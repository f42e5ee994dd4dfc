from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from labcourse.checks.spec import Cases, Check, Edge, Mistake, Rng
from lablib.basics import cut_at_stop


def cases(rng: Rng) -> Cases:
    def words(count: int, shortest: int) -> list[str]:
        return ["".join(rng.choices("abc ", k=rng.randint(shortest, 3))) for _ in range(count)]

    return {
        "cuts where the stop begins": [
            (["a", "END", "b"], ["END"]),
            (["aENDb"], ["END"]),
            (["END", "a"], ["END"]),
            (["a", "END"], ["END"]),
        ],
        "finds a stop that spans pieces": [(["aE", "ND", "b"], ["END"]), (["x", "E", "N", "Dy"], ["END"])],
        "takes the earliest stop": [
            (["a;b", "!c"], ["!", ";"]),
            (["a!b!c"], ["!"]),
            (["abcd"], ["c", "bcd"]),
            (["abc", "d"], ["c", "bcd"]),
        ],
        "keeps a text with no stop whole": [(["a ", "EN"], ["END"]), (["a", "b"], []), ([], ["END"])],
        "takes any text literally": [
            (["a b", ".c"], ["."]),
            (["a b ", "(", "c"], ["("]),
            (["a", " x", " y"], [" y"]),
            ([" a ", "END"], ["END"]),
            (["end ", "é\n", "\nEND"], ["END", "\n\n"]),
            *((words(8, 0), words(2, 2)) for _ in range(12)),
        ],
    }


def piece_by_piece(pieces: list[str], stops: list[str]) -> str:
    for i, piece in enumerate(pieces):
        if any(stop in piece for stop in stops):
            return "".join(pieces[:i]) + cut_at_stop([piece], stops)
    return "".join(pieces)


def streamed(pieces: list[str], stops: list[str], whole_pieces: bool = False) -> str:
    for i in range(len(pieces)):
        if any(stop in "".join(pieces[: i + 1]) for stop in stops):
            return "".join(pieces[:i]) if whole_pieces else cut_at_stop(pieces[: i + 1], stops)
    return "".join(pieces)


def cut_by(pick: Callable[..., Any], find: Callable[[str, str], int] = str.find) -> Callable[..., str]:
    """Cuts at `pick(places)`. Each stop that occurs has one place, `find(text, stop)`."""

    def imitation(pieces: list[str], stops: list[str]) -> str:
        text = "".join(pieces)
        places = [find(text, stop) for stop in stops if stop in text]
        return text[: pick(places)] if places else text

    return imitation


def keeps_stop(pieces: list[str], stops: list[str]) -> str:
    kept = cut_at_stop(pieces, stops)
    return kept + next((stop for stop in stops if "".join(pieces).startswith(kept + stop)), "")


MISTAKES = {
    "misses a stop across tokens": Mistake(
        "No single piece holds the stop string, but the text does.", piece_by_piece
    ),
    "takes the first stop in the list": Mistake(
        "Which stop comes first in the text?", cut_by(lambda places: places[0])
    ),
    "lets the stop string through": Mistake(
        "Cut where the stop begins, not where it ends.",
        keeps_stop,
        cut_by(min, lambda text, stop: text.find(stop) + len(stop)),
    ),
    "cuts between pieces": Mistake(
        "A stop can begin in the middle of a piece. Cut the text, not the list.",
        partial(streamed, whole_pieces=True),
    ),
    "misses an earlier stop that ends later": Mistake(
        "The stop that begins first counts, even if another is complete sooner. Find them all, then cut.",
        streamed,
        lambda pieces, stops: reduce(lambda text, stop: text.split(stop)[0], stops, "".join(pieces)),
    ),
    "takes find's -1 for a place": Mistake(
        "find gives -1 for a stop that is not there, and [:-1] drops a character.",
        lambda p, stops: "".join(p)[: min(map("".join(p).find, stops), default=None)],
        lambda p, stops: cut_at_stop(p, stops)[: len("".join(p)) - 1],
    ),
    "cuts at the latest stop": Mistake("The stop that begins first counts.", cut_by(max)),
    "cuts at a stop's last occurrence": Mistake(
        "A stop may occur twice. Its first time counts.", cut_by(min, str.rfind)
    ),
    "takes the last stop in the list": Mistake(
        "Which stop comes first in the text?", cut_by(lambda places: places[-1])
    ),
    "ignores case": Mistake(
        "END and end are different stops.",
        lambda p, stops: "".join(p)[: len(cut_at_stop(["".join(p).lower()], [s.lower() for s in stops]))],
    ),
    "joins the pieces with spaces": Mistake(
        "Tokens carry their own spaces.", lambda pieces, stops: cut_at_stop([" ".join(pieces)], stops)
    ),
    "strips spaces": Mistake(
        "Return the text exactly as it is.",
        lambda *a: cut_at_stop(*a).strip(),
        lambda *a: cut_at_stop(*a).rstrip(),
    ),
    "fails on an empty list": Edge(
        "Either list may be empty, and min() of nothing is an error.", lambda a: not (a[0] and a[1])
    ),
    "fails when no stop occurs": Edge(
        "Then there is nothing to cut, and the whole text is the result.",
        lambda a: cut_at_stop(*a) == "".join(a[0]),
    ),
    "misses a stop at the very start": Edge(
        "A stop at place 0 leaves an empty text. `if 0` is false, and so is `0 > 0`.",
        lambda a: bool(a[0]) and not cut_at_stop(*a),
    ),
    "reads a stop as a pattern": Edge(
        "In a regular expression, . and ( are special. A stop is plain text.",
        lambda a: any(stop in ".(" for stop in a[1]),
    ),
    "fails when one of the stops is absent": Edge(
        "For a stop that is not there, find gives -1 and index raises an error.",
        lambda a: any(stop not in "".join(a[0]) for stop in a[1]),
    ),
}
CHECK = Check(cut_at_stop, cases, MISTAKES)
