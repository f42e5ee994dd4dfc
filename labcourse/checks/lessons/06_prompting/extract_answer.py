import re
from collections.abc import Callable
from typing import Any

from labcourse.checks.compare import same
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from lablib.prompting import extract_answer


def cases(rng: Rng) -> Cases:
    a, b, c = rng.sample(range(11, 99), 3)
    texts = {
        "takes the last number": [
            "3 + 4 = 7",
            f"First {a}, then {b}.",
            f"{a} bags hold {b}, so {c} are left",
            "Now 0",
            f"I can answer in {a} steps: it makes {b}",
            f"It sells for USD{a}",
        ],
        "prefers a stated answer": [
            "The answer is 7, from 3 and 4.",
            f"The answer is {b}, after {c} tries.",
            "The answer is 0, not 5.",
            f"The answer is:\n{a}, in {b} steps.",
            f"{a} and {b}: I do not know what the answer is.",
            f"The Answer Is **{a}** after {b} days.",
            f"THE ANSWER IS ${c}, with {a} to spare.",
            f"The answer is {a}. No, the answer is {b}, not {c}.",
            f"It makes {a}, and that is what the answer is.",
        ],
        "reads separators, decimals and currency": [
            "It is 1,200.",
            "It costs $0.05.",
            f"So {a},{b}0,{c}5.5 in all",
            f"Sizes {a}, {b}",
            f"The sizes that the shop has in stock this week are {a},{b},{c}",
        ],
        "reads a minus sign": [
            "It falls to -4.",
            f"The answer is -{a}.5",
            f"Over the whole of the year, the change in price is -${b}.",
            f"Pages {a}-{b}",
            f"Take the A-{c}",
            f"It ends at -**{a}**",
            "-3",
        ],
        "gives None for no number": ["I cannot say.", "", "Well, the answer is unclear - sorry."],
    }
    return {title: [(text,) for text in group] for title, group in texts.items()}


def judge(args: Args, want: float | None, got: Any) -> Fault | None:
    if isinstance(got, str):
        return Fault("returns text", "As text, '7' and '7.0' differ. Return a number.")
    if want is None and got is not None:
        return Fault("gives an answer where there is none", "With no number in the reply, return None.")
    return None if same(want, got, 1e-12) else WRONG_VALUE


def reads(pattern: str, replacement: str = "") -> Callable[[str], float | None]:
    """A right reader of the text in which this pattern has been replaced."""
    return lambda text: extract_answer(re.sub(pattern, replacement, text))


def holds(pattern: str) -> Callable[[Args], bool]:
    return lambda args: bool(re.search(pattern, args[0]))


def takes_the_first(text: str) -> float | None:
    is_stated = any(re.search(r"\d", part) for part in stated(text)[-1:])
    return extract_answer(text if is_stated else "answer is " + text.lower().replace("answer is", ""))


def stated(text: str) -> list[str]:
    return text.lower().split("answer is")[1:]


MISTAKES = {
    "loses an answer of 0": Mistake(
        "0 is an answer, though `if 0` is false and `0 or None` is None.", lambda t: extract_answer(t) or None
    ),
    "misses digits after a letter": Mistake(
        "Only the minus must not follow a letter or a digit. Keep that test inside the minus's group.",
        reads(r"(?<=[A-Za-z])\d+"),
    ),
    "drops the decimal part": Mistake(
        "Return a float.", lambda t: None if extract_answer(t) is None else int(extract_answer(t) or 0)
    ),
    "takes the first number": Mistake("A reply usually starts by repeating the question.", takes_the_first),
    "takes the last number, even after a stated answer": Mistake(
        "Models often go on talking after 'the answer is'. The first number after it counts.",
        reads("(?i)answer"),
    ),
    "misses capitals": Mistake("'Answer Is' counts too.", reads("Answer|ANSWER")),
    "takes the first stated answer": Mistake(
        "A model may correct itself, so its last statement counts.",
        reads("(?is)(answer is.*?)answer is.*", r"\1"),
    ),
    "splits at a thousands separator": Mistake("1,200 is one number.", reads(",", " ")),
    "joins a list into one number": Mistake(
        "A thousands comma has exactly three digits after it.", reads(",")
    ),
    "splits at a decimal point": Mistake("0.05 is one number.", reads(r"\.", " ")),
    "drops the minus sign": Mistake("-4 and 4 are different answers.", reads("-", " ")),
    "reads a hyphen as a minus": Mistake(
        "A dash straight after a digit or letter is no sign.", reads("-", " -"), reads("(?<=[A-Za-z])-", " -")
    ),
    "gives 0 for no answer": Mistake(
        "0 could be the right answer, and would then be marked right.", lambda t: extract_answer(t) or 0.0
    ),
    "fails when there is no number": Edge(
        "Return None then. An empty list has no last item.", lambda a: extract_answer(a[0]) is None
    ),
    "fails when no number follows 'answer is'": Edge(
        "Then take the last number in the whole text.",
        lambda a: any(not re.search(r"\d", part) for part in stated(a[0])[-1:]),
    ),
    "fails on a thousands separator": Edge(
        "1,200 is one number. Take its commas out before float().", holds(r"\d,\d{3}")
    ),
    "fails on a decimal part": Edge("0.05 is one number, and int() cannot read it.", holds(r"\d\.\d")),
    "loses a minus before $ or **": Edge("Take those marks out before you look for numbers.", holds("-[$*]")),
}
CHECK = Check(extract_answer, cases, MISTAKES, judge=judge, may_give_none=True, tells_nothing=holds("-[$*]"))
