"""A student's notebook as it was saved. Editors differ, so no id or metadata is relied on."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from labcourse import files
from labcourse.notebooks import source
from labcourse.notebooks.lesson import Exercise, Lesson, Written
from labcourse.notebooks.statements import Statement, split
from lablib.errors import BadInput, require

CODE_CHARS = 1_000_000
NOTEBOOK_MB = 50
# Limits on the `.py` files that are put beside a notebook.
HELPER_BYTES = 1_000_000
MOST_HELPERS = 200
FILE_MAGICS = (
    "writefile",
    "file",
    "run",
)  # any other bare expression, such as a print, is no part of the work
# As in `lablib.check("top_p_filter", top_p)`.
CHECKS_ANOTHER = re.compile(r"""lablib\.check\(\s*["'](\w+)["'],\s*(?!\1\b)\S""")
PASTED = re.compile(r"data:image/[\w+]+;base64,[\w+/=]+|(?<=\]\()attachment:[^)\n]+")  # by Colab, or Jupyter


@dataclass(frozen=True)
class Cell:
    kind: str
    source: str
    names: tuple[str, ...]  # its id, and its id in nbgrader
    has_run: bool
    outputs: list[dict[str, Any]] = field(repr=False)
    attachments: dict[str, Any] = field(repr=False)

    @property
    def text(self) -> str:
        """Its source, with a digest in place of each picture that was pasted in."""
        attached = [self.attachments] if self.attachments else []
        return PASTED.sub(lambda found: f"picture {files.digest([found[0], *attached])[:8]}", self.source)

    @property
    def printed(self) -> str:
        texts = (each.get("text") or _mapping(each.get("data")).get("text/plain") for each in self.outputs)
        return "".join(map(_text, texts))

    @property
    def pictures(self) -> list[str]:
        """Its saved and pasted PNG figures, in base64 and nothing else."""
        bundles = [*(each.get("data") for each in self.outputs), *self.attachments.values()]
        found = [_text(_mapping(each).get("image/png")) for each in bundles]
        found += [each.removeprefix("data:image/png;base64,") for each in PASTED.findall(self.source)]
        return [text for text in found if re.fullmatch(r"[A-Za-z0-9+/=\n]+", text)]


def _mapping(value: Any) -> dict:
    return value if isinstance(value, dict) else {}


def _texts(value: Any) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _text(lines: Any) -> str:
    text = lines if isinstance(lines, str) else "".join(_texts(lines))
    return text.encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n")


def _cell(cell: dict[str, Any]) -> Cell:
    kind, outputs = cell["cell_type"], cell.get("outputs")
    require(kind in ("code", "markdown", "raw"), f"it has a cell of the unknown type {kind!r:.40}")
    ids = cell.get("id"), _mapping(_mapping(cell.get("metadata")).get("nbgrader")).get("grade_id")
    saved = [*map(_mapping, outputs)] if isinstance(outputs, list) else []
    has_run, attached = bool(cell.get("execution_count")), _mapping(cell.get("attachments"))
    return Cell(kind, _text(cell.get("source")), tuple(map(_text, ids)), has_run, saved, attached)


def _may_answer(statement: Statement, names: set[str]) -> bool:
    is_star = isinstance(statement.node, ast.ImportFrom) and statement.node.names[0].name == "*"
    is_offer = "lablib" in statement.reads and CHECKS_ANOTHER.search(statement.source)
    return (
        bool(statement.binds & names or is_star or is_offer or statement.loads_own_code)
        and not statement.is_stub
    )


class Notebook:
    def __init__(self, data: bytes) -> None:
        try:
            self.raw = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"it is not valid JSON, so it is cut short or is no notebook ({error})") from error
        try:
            self.cells = [_cell(cell) for cell in self.raw["cells"]]
        except (TypeError, KeyError, AttributeError) as error:
            raise BadInput("it is JSON, but not a Jupyter notebook of format 4") from error
        self.code = [cell.source for cell in self.cells if cell.kind == "code"]
        size = sum(map(len, self.code))
        require(size <= CODE_CHARS, f"its code is over the limit of {CODE_CHARS:,} characters")
        # What its handout recorded of itself, as far as an editor has kept that.
        self.about = _mapping(_mapping(self.raw.get("metadata")).get("lablib"))
        self.left_out = _texts(self.about.get("left_out"))  # the exercises that were said to be practice

    @cached_property
    def statements(self) -> list[Statement]:
        return [statement for cell in self.code for statement in split(cell)[1]]

    def as_handed_out(self, lesson: Lesson) -> Lesson:
        """The lesson, with the slow demos of the handout that this began as, which may be an earlier one."""
        theirs = _texts(_mapping(self.about.get("handout")).get("slow"))
        return replace(lesson, slow=tuple(dict.fromkeys([*lesson.slow, *theirs])))

    def to_run(self, lesson: Lesson) -> tuple[str, ...]:
        """The code cells, after the lesson's setup if the notebook has lost that."""
        has_setup = any("setup" in cell.names or cell.source == lesson.setup for cell in self.cells)
        return tuple(self.code if has_setup else [lesson.setup, *self.code])

    def work(self, lesson: Lesson) -> str:
        """A digest of what the student wrote that could bear on a mark, or "" if nothing like an answer is.

        Two copies that agree on this are one attempt. A handout that was only run, or played with, has "".
        """
        given = {statement.key for cell in lesson.given for statement in split(cell)[1]}
        own = [each for each in self.statements if each.key not in given]
        names = {exercise.name for exercise in lesson.exercises}
        written = {each: [cell.text for cell in self.written(lesson, each)] for each in lesson.written}
        has_code = any(_may_answer(each, names) for each in own) or any(map(self.in_prose, names))
        has_text = any(cells and not (each.is_task and names) for each, cells in written.items())
        code = [each.key for each in own if not isinstance(each.node, ast.Expr) or each.magic in FILE_MAGICS]
        return files.digest(sum(written.values(), code)) if has_code or has_text else ""

    def lacks(self, exercise: str) -> bool:
        """Whether its handout, by its own record, had other exercises and not this one."""
        tests = _mapping(self.about.get("handout")).get("tests")
        return bool(tests) and repr(exercise) not in repr(tests)

    def in_prose(self, name: str) -> bool:
        """Whether an answer's cell has become Markdown, as one stray key will make it."""
        texts = (cell.source for cell in self.cells if cell.kind != "code" and "```" not in cell.source)
        cells = (text for text in texts if f"\ndef {name}(" in f"\n{text}")
        return any(name in each.binds and not each.is_stub for cell in cells for each in split(cell)[1])

    def checks_another(self, name: str) -> bool:
        """Whether it offers a function of another name as this exercise's answer."""
        return any(name in CHECKS_ANOTHER.findall(cell) for cell in self.code)

    def shows_a_pass(self, exercise: Exercise) -> bool:
        """Whether the saved outputs say that the visible test passed."""
        # Anywhere in a line, as the answer may have printed or shown something just before.
        said = re.compile(rf"(?<!_){exercise.name}: correct \(|Using your {exercise.name}\.")
        visible = exercise.tests[0].visible.strip()
        for cell in self.cells:
            is_plain_test = visible and "lablib.check" not in visible and visible in cell.source
            has_failed = any(each.get("output_type") == "error" for each in cell.outputs)
            if said.search(cell.printed) or (is_plain_test and cell.has_run and not has_failed):
                return True
        return False

    def written(self, lesson: Lesson, question: Written) -> list[Cell]:
        """The cells that the student wrote for a question: in its place, or for a task, anywhere below it."""
        handout = lesson.handout.cells
        at = next(n for n, cell in enumerate(handout) if source.grade_id(cell) == question.name)
        names = {question.name, handout[at].get("id") or question.name}
        starts = [n for n, cell in enumerate(self.cells) if names.intersection(cell.names)]
        for above in reversed(handout[: at + question.is_task]):  # with no ids, it follows the text above it
            starts = starts or [n + 1 for n, cell in enumerate(self.cells) if cell.source == above.source]
        return list(self._own_cells(lesson, question, starts[0] if starts else 0))

    def _own_cells(self, lesson: Lesson, question: Written, start: int) -> Iterator[Cell]:
        given = {cell.source: source.grade_id(cell) for cell in lesson.handout.cells}
        by_hand = {each.name for each in lesson.written} - {question.name}
        earlier = str(self.about.get("cells"))  # the digests of its own handout, which may be an older one
        marked = set(given.values()) - {"", question.name}
        for place, cell in enumerate(self.cells[start:]):
            if by_hand.intersection([*cell.names, given.get(cell.source, "") if place else ""]):
                return
            is_given = cell.source in given or files.digest(cell.source.strip()) in earlier
            if is_given or marked.intersection(cell.names):
                if place and not question.is_task:
                    return
            elif cell.source.strip():
                yield cell


def identify(notebook: Notebook, lessons: Collection[Lesson]) -> list[Lesson]:
    """The lessons in a notebook: by their text, or else by their functions, which get copied around more."""
    prose = {cell.source for cell in notebook.cells if cell.kind == "markdown"}

    def share_of_text(lesson: Lesson) -> float:
        ours = {cell.source for cell in lesson.handout.cells if cell.cell_type == "markdown"}
        return len(ours & prose) / max(1, len(ours))

    written = [each for each in notebook.statements if not isinstance(each.node, ast.Import | ast.ImportFrom)]
    bound = {name for each in written for name in each.binds}
    ids = {cell.names[1] for cell in notebook.cells}
    defined = {each.name: sum(q.name in bound or q.name in ids for q in each.questions) for each in lessons}
    best = max([1, *defined.values()])
    return [each for each in lessons if share_of_text(each) > 0.5] or [
        each for each in lessons if defined[each.name] == best or 2 * defined[each.name] > len(each.questions)
    ]
