"""Text in and text out: building a prompt, reading the answer in a reply, and voting."""

import re
from collections import Counter
from collections.abc import Sequence

from lablib.errors import require
from lablib.statements import NUMBER, WORKING, statements, tidied, value_of, with_plain_numbers

STYLES = ("zero-shot", "few-shot", "chain-of-thought")
THINK = "Let's think step by step."
OPENS_THINKING = re.compile(r"<(?:think|thinking|thought)>|\[THINK\]|<\|channel\|>analysis<\|message\|>")
CLOSES_THINKING = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]|<\|channel\|>final<\|message\|>")
# In JSON or in code, a tag is only mentioned.
QUOTED = re.compile(r'(?s)\A\s*[\[{]\s*["{].*|```.*?```|`[^`\n]*`')

ASIDE = re.compile(r"(?<!\\)\([^()=]*[A-Za-z°][^()=]*\)")


def build_prompt(question: str, style: str, examples: Sequence[tuple[str, str]] = ()) -> str:
    """A question in one of the three styles. Only few-shot uses the (question, answer) examples.

    >>> print(build_prompt("2 + 2?", "chain-of-thought"))
    Q: 2 + 2?
    A: Let's think step by step.
    """
    require(style in STYLES, f"There is no style {style!r}. Choose from: {', '.join(STYLES)}.")
    shown = "".join(f"Q: {q}\nA: {a}\n\n" for q, a in examples) if style == "few-shot" else ""
    return f"{shown}Q: {question}\nA:" + (f" {THINK}" if style == "chain-of-thought" else "")


def split_thinking(text: str) -> tuple[str, str]:
    """What a model thought, and what it then answered. It may have been cut off before the second.

    >>> split_thinking("<think>Maybe 12. No.</think> It is 13.")
    ('Maybe 12. No.', 'It is 13.')
    """
    opens = OPENS_THINKING.match(text.lstrip())  # or else the chat template may have opened it
    unquoted = QUOTED.sub(lambda quote: "_" * len(quote[0]), text)
    ends = [*CLOSES_THINKING.finditer(unquoted)] or [*CLOSES_THINKING.finditer(text if opens else "")]
    if not (opens or ends):
        return "", text
    thinking, answer = (text[: ends[-1].start()], text[ends[-1].end() :]) if ends else (text, "")
    return OPENS_THINKING.sub("", thinking).strip(), answer.lstrip()


def without_asides(text: str) -> str:
    """A number in an aside, as in "100 degrees (212 in Fahrenheit)", counts only if there is no other."""
    rest = ASIDE.sub(" ", text)
    return rest if NUMBER.search(rest) else text


def extract_answer(text: str) -> float | None:
    """A reply's final numeric answer: the last one that it states as such, or else its last number.

    >>> extract_answer("The answer is $1,200, after 3 years.")
    1200.0
    """
    text = tidied(split_thinking(text)[1])
    for said, _ in reversed(statements(text)):
        number = NUMBER.search(WORKING.sub("", with_plain_numbers(said), count=1))
        if number:
            return value_of(number)
    for line in reversed(without_asides(text).splitlines()):
        numbers = list(NUMBER.finditer(with_plain_numbers(line)))
        if numbers:
            return value_of(numbers[-1])
    return None


def majority_vote(answers: Sequence[float | None]) -> float | None:
    """The commonest answer, and the earliest among equals. None casts no vote.

    >>> majority_vote([None, None, 7.0, 3.0])
    7.0
    """
    votes = Counter(answer for answer in answers if answer is not None)
    return votes.most_common(1)[0][0] if votes else None
