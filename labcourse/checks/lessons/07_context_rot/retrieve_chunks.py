import re
from collections.abc import Callable

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from labcourse.checks.toys import WORDS
from lablib.haystack import retrieve_chunks


def cases(rng: Rng) -> Cases:
    def case(count: int, k: int) -> Args:
        return [" ".join(rng.choices(WORDS, k=4)) for _ in range(count)], " ".join(rng.sample(WORDS, 3)), k

    return {
        "picks the chunks that share most words": [(["oak", "red fox", "red box"], "red fox", 1)],
        "keeps the original order": [
            (["red box", "oak", "red fox"], "red fox", 2),
            case(4, 1),
            case(6, 3),
            case(200, 9),
        ],
        "ignores case and punctuation": [
            (["red box", "Red FOX"], "red fox", 1),
            (["red box", "red fox"], "red Fox", 1),
            (["red box", "red fox."], "red fox?", 1),
            (["red box", "red-fox"], "red fox", 1),
        ],
        "matches whole words": [(["cloak", "oak"], "oak", 1)],
        "counts a word once": [
            (["red red red", "red fox"], "red fox", 1),
            (["red", "oak fox"], "red red red oak fox", 1),
        ],
        "gives a tie to the earlier chunk": [
            (["red oak", "red box"], "red", 1),
            (["red", "oak", "red"], "red", 1),
        ],
        "works for any k": [case(3, 0), case(3, 5), ([], "red", 2), (["oak", "red", "box"], "red", 2)],
    }


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def ranked_by(score: Callable[[str, str], int]) -> Callable[[list[str], str, int], list[str]]:
    return lambda chunks, question, k: [
        chunks[i] for i in sorted(sorted(range(len(chunks)), key=lambda i: -score(chunks[i], question))[:k])
    ]


def shared(chunk: str, question: str) -> int:
    return len(set(words(chunk)) & set(words(question)))


MISTAKES = {
    "picks the lowest scores": Mistake(
        "sorted goes from small to large unless you say otherwise.", ranked_by(lambda c, q: -shared(c, q))
    ),
    "counts the words of both": Mistake(
        "& keeps the words that are in both sets, and | those in either.",
        ranked_by(lambda c, q: len(set(words(c)) | set(words(q)))),
    ),
    "keeps capitals": Mistake(
        "'Fox' and 'fox' are one word, in the chunk and in the question.",
        ranked_by(lambda c, q: len(set(words(c)) & set(re.findall(r"\w+", q)))),
        ranked_by(lambda c, q: len(set(re.findall(r"\w+", c)) & set(words(q)))),
        ranked_by(lambda c, q: len(set(re.findall(r"\w+", c)) & set(re.findall(r"\w+", q)))),
    ),
    "leaves out chunks that score 0": Mistake(
        "Return k chunks if there are that many, whatever their scores.",
        lambda c, q, k: [each for each in retrieve_chunks(c, q, k) if shared(each, q)],
    ),
    "returns positions": Mistake(
        "Return the chunks themselves.",
        lambda c, q, k: sorted(sorted(range(len(c)), key=lambda i: -shared(c[i], q))[:k]),
    ),
    "counts a word more than once": Mistake(
        "A shared word scores 1, however often it appears.",
        ranked_by(lambda c, q: sum(w in words(q) for w in words(c))),
        ranked_by(lambda c, q: sum(w in words(c) for w in words(q))),
    ),
    "keeps punctuation": Mistake(
        "Splitting at spaces leaves 'fox.' and 'fox?' as different words.",
        ranked_by(lambda c, q: len(set(c.lower().split()) & set(q.lower().split()))),
    ),
    "matches part of a word": Mistake(
        "`in` on a string finds 'oak' inside 'cloak'. Compare words with words.",
        ranked_by(lambda c, q: sum(w in c.lower() for w in set(words(q)))),
    ),
    "returns the best first": Mistake(
        "Put the chosen chunks back in the text's order.",
        lambda c, q, k: sorted(retrieve_chunks(c, q, k), key=lambda chunk: -shared(chunk, q)),
    ),
    "keeps every copy of a chunk": Mistake(
        "Equal chunks are still separate chunks. Choose by position.",
        lambda c, q, k: [chunk for chunk in c if chunk in retrieve_chunks(c, q, k)],
    ),
    "gives a tie to the later chunk": Mistake(
        "Among equals, the earlier wins.", lambda c, q, k: retrieve_chunks(c[::-1], q, k)[::-1]
    ),
    "fails at k = 0": Edge("That asks for no chunks. [-0:] is the whole list.", lambda a: a[2] == 0),
    "fails when k is above the number of chunks": Edge("Return them all then.", lambda a: a[2] > len(a[0])),
}
CHECK = Check(retrieve_chunks, cases, MISTAKES)
