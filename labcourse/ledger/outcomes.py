"""What running a notebook showed. It is a cache: all of it can be had again from the hand-ins."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, field

from labcourse import files
from labcourse.jobs import TOO_SLOW, Result, Verdict, cut
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import Notebook

WRITTEN_CHARS = 50_000
# Shorter answers than these are written alike by people who never met.
LONG_CODE_STATEMENTS, LONG_CODE_NODES, LONG_TEXT_WORDS = 6, 70, 25
MARKER = re.compile(r"^\s*###\s*(BEGIN|END) (SOLUTION|HIDDEN TESTS)", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    answers: dict[str, str]  # each question's code or text, to show
    verdicts: dict[str, Verdict]  # by test
    doubts: dict[str, str] = field(default_factory=dict)
    timeout: int = 0
    try_again: bool = False
    has_markers: bool = False  # the lines that only the solutions have
    likeness: dict[str, str] = field(default_factory=dict)  # a digest of each long answer, which copies share

    def needs_more_than(self, timeout: int) -> bool:
        """Whether another run, with this much time, might find more."""
        has_timed_out = any(verdict.mistake == TOO_SLOW for verdict in self.verdicts.values())
        return self.try_again or ((has_timed_out or bool(self.doubts)) and timeout > self.timeout)


def _shape(code: str) -> list[str]:
    """Long functions' bodies, without comments, docstrings, or the names of their own variables."""
    with suppress(SyntaxError, ValueError, RecursionError):
        functions = [each for each in ast.parse(code).body if isinstance(each, ast.FunctionDef)]
        lines = [line for each in functions for line in each.body[ast.get_docstring(each) is not None :]]
        nodes = [node for line in lines for node in ast.walk(line) if not isinstance(node, ast.expr_context)]
        names = [node for node in nodes if isinstance(node, ast.Name)]
        given = [argument.arg for each in functions for argument in each.args.args]
        own = list(dict.fromkeys(given + [name.id for name in names if isinstance(name.ctx, ast.Store)]))
        for name in names:
            name.id = str(own.index(name.id)) if name.id in own else name.id
        statements = sum(isinstance(node, ast.stmt) for node in nodes)
        if len(nodes) >= LONG_CODE_NODES and statements >= LONG_CODE_STATEMENTS:
            return [ast.dump(line) for line in lines]
    return []


def likeness(lesson: Lesson, answers: dict[str, str]) -> dict[str, str]:
    long = {each.name: _shape(answers.get(each.name, "")) for each in lesson.exercises}
    text = {each.name: re.findall(r"\w+", answers.get(each.name, "").casefold()) for each in lesson.written}
    long |= {name: words for name, words in text.items() if len(words) >= LONG_TEXT_WORDS}
    return {name: files.digest(each) for name, each in long.items() if each}


def outcome_of(lesson: Lesson, notebook: Notebook, result: Result, timeout: int) -> Outcome:
    answers = dict(result.answers)
    for each in lesson.written:
        text = "\n\n".join(cell.text for cell in notebook.written(lesson, each))
        rest = text[WRITTEN_CHARS:]  # a change in it is still a new answer
        answers[each.name] = cut(text, WRITTEN_CHARS) + (f" {files.digest(rest)[:8]}" if rest else "")
    given = {cell.source for cell in lesson.handout.cells}
    has_markers = any(MARKER.search(cell.source) for cell in notebook.cells if cell.source not in given)
    alike = likeness(lesson, answers)
    return Outcome(answers, result.verdicts, result.doubts, timeout, result.try_again, has_markers, alike)
