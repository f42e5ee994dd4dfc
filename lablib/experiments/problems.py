"""Questions with right answers: generated from a seed, from a short list of facts, or your own."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from lablib.errors import BadInput, require
from lablib.experiments.answers import Answer, read_answer
from lablib.experiments.problem_files import COLUMNS, json_lines, require_whole, sheet_rows
from lablib.spreadsheet import Sheet, read_text

MAX_GENERATED = 2000


@dataclass(frozen=True)
class Problem:
    """A question and its right answer, which is a number or a text."""

    question: str
    answer: Answer
    kind: str = "yours"

    def __post_init__(self) -> None:
        if isinstance(self.answer, str | bool):  # "42" is a number too
            object.__setattr__(self, "answer", read_answer(self.answer))


STOCK = [("shop", "lamps"), ("farm", "goats"), ("library", "maps"), ("bakery", "pies"), ("school", "desks")]
FACTS = {
    "In what year did the Second World War end?": 1945,
    "How many degrees are there in a right angle?": 90,
    "In what year did people first walk on the Moon?": 1969,
    "How many days are there in a leap year?": 366,
    "What is the atomic number of oxygen?": 8,
    "In what year did the Berlin Wall fall?": 1989,
    "How many bones does an adult human have?": 206,
    "At how many degrees Celsius does water boil at sea level?": 100,
    "In what year did the Titanic sink?": 1912,
    "How many keys does a standard piano have?": 88,
    "How many squares are there on a chessboard?": 64,
    "What is the atomic number of gold?": 79,
    "In what year did the French Revolution begin?": 1789,
    "How many chromosomes does a human body cell have?": 46,
    "How many cards are in a standard deck, without jokers?": 52,
    "In what year was the Battle of Hastings?": 1066,
}


def _arithmetic(rng: Random, steps: int) -> tuple[str, int]:
    place, things = rng.choice(STOCK)
    count = rng.randint(12, 49)
    story = [f"A {place} has {count} {things}."]
    for step in range(steps):
        change = rng.randint(3, 29)
        change *= rng.choice([1, -1]) if change < count else 1
        verb = f"buys {change} more" if change > 0 else f"sells {-change}"
        story.append(f"{'Then it' if step else 'It'} {verb}.")
        count += change
    return f"{' '.join(story)} How many {things} does it have now?", count


def _logic(rng: Random) -> tuple[str, int]:
    colours = rng.sample(["red", "blue", "green", "black", "white"], 3)
    coins = dict(zip(colours, rng.sample(range(11, 99), 3), strict=True))
    story = [f"The {colour} box holds {count} coins." for colour, count in coins.items()]
    first, second = rng.sample(colours, 2)
    coins[first], coins[second] = coins[second], coins[first]
    asked = rng.choice(colours)
    story.append(f"The {first} and {second} boxes swap contents. How many coins are in the {asked} box now?")
    return " ".join(story), coins[asked]


KINDS = {"1 step": 1, "2 steps": 2, "3 steps": 3, "4 steps": 4, "logic": 0}


def make_problems(kind: str, count: int, seed: int = 0, avoid: Sequence[Problem] = ()) -> list[Problem]:
    """`count` different problems, none of them among `avoid`. There are only 16 of the kind "facts"."""
    require(kind in (*KINDS, "facts"), f"There is no kind {kind!r}. Choose from: {', '.join(KINDS)}, facts.")
    require(0 <= count <= MAX_GENERATED, f"count must be from 0 to {MAX_GENERATED:,}, not {count}.")
    taken = {problem.question for problem in avoid}
    if kind == "facts":
        return [Problem(q, answer, kind) for q, answer in FACTS.items() if q not in taken][:count]
    rng = Random(f"{kind} {seed}")
    made: dict[str, int] = {}
    while len(made) < count:
        question, answer = _arithmetic(rng, KINDS[kind]) if KINDS[kind] else _logic(rng)
        if question not in taken:
            made[question] = answer
    return [Problem(question, answer, kind) for question, answer in made.items()]


def _problem(entry: object, where: str, decimal_commas: bool = False) -> Problem:
    if isinstance(entry, Problem):
        return entry
    if isinstance(entry, dict):  # a key's capitals count no more than a heading's
        entry = {str(key).lower(): value for key, value in entry.items()} | entry
    match entry:
        case {"question": str(question), "answer": answer} | (str(question), answer) if question.strip():
            fields = entry if isinstance(entry, dict) else {}
            try:
                require_whole(question, fields)
                return Problem(
                    question, read_answer(answer, decimal_commas), str(fields.get("kind") or "yours")
                )
            except BadInput as error:
                raise BadInput(f"{where}: {error}") from None
    raise BadInput(f'{where}: expected a "question" and an "answer".')


def read_problems(source: str | os.PathLike | Iterable[object]) -> list[Problem]:
    """Your own problems: (question, answer) pairs, or a file.

    A file is JSON Lines, or CSV from a spreadsheet, with the fields `question`, `answer` and, if you like,
    `kind`. An answer may end in "#### 42", as GSM8K's do.
    """
    if not isinstance(source, str | os.PathLike):
        return [_problem(entry, f"Problem {number}") for number, entry in enumerate(source, 1)]
    text, name = read_text(source), Path(source).name
    require(text.strip(), f"{source} holds no problems.")
    if name.lower().endswith((".json", ".jsonl")) or re.match(r'\s*(\{|\[\s*["{\[])', text):
        return [_problem(entry, where) for where, entry in json_lines(text, name)]
    sheet = Sheet(source, lambda keys: set(COLUMNS) <= set(keys), "the columns `question` and `answer`")
    problems = [_problem(row, where, sheet.separator == ";") for where, row in sheet_rows(sheet)]
    require(problems, f"{source} holds no problems.")
    return problems
