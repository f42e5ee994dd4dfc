"""Reading a lesson's source: what each cell is for, and what is wrong with it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.nbgraderformat import MetadataValidator, SchemaTooNewError, SchemaTooOldError, ValidationError

from labcourse.notebooks.lesson import Exercise, Test, Written
from labcourse.notebooks.statements import split
from labcourse.paths import CHECKS
from lablib.errors import BadInput, require

HIDDEN = re.compile(r"^.*BEGIN HIDDEN TESTS(?s:.*?)END HIDDEN TESTS.*\n?", re.MULTILINE)
MARKER = re.compile(r"(?im)^[ \t]*(?:#+|=+)[ \t]*(BEGIN|END)[ _-]+(HIDDEN|SOLUTION|MARK[ _-]*SCHEME).*")
# Each kind of marked region, the cells that may hold one, and those cells' name in nbgrader's panel.
REGIONS = {
    "HIDDEN TESTS": (("test", "written"), "Autograded tests"),
    "SOLUTION": (("answer", "written"), "Autograded answer"),
    "MARK SCHEME": (("task", "written"), "Manually graded task"),
}
PANEL = "in nbgrader's Create Assignment panel"


def read(path: Path) -> NotebookNode:
    """One of the course's own notebooks, which must be valid. `submission` reads the students'."""
    try:
        return nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise BadInput(f"{path} is not a valid notebook: {str(error).splitlines()[0]}") from error


def grade_id(cell: NotebookNode) -> str:
    return cell.metadata.get("nbgrader", {}).get("grade_id", "")


def points(cell: NotebookNode) -> float:
    return float(cell.metadata.nbgrader.points)


def role(cell: NotebookNode) -> str:
    """One of "answer", "test", "written" and "task", or "" for a cell that is not marked."""
    flags = cell.metadata.get("nbgrader", {})
    if flags.get("task"):
        return "task"
    if flags.get("solution"):
        return "written" if flags.get("grade") else "answer"
    return "test" if flags.get("grade") else ""


def tests_by_answer(notebook: NotebookNode) -> dict[str, list[NotebookNode]]:
    """Each answer's test cells. A test belongs to the nearest answer above it that it uses."""
    tests: dict[str, list[NotebookNode]] = {}
    for cell in notebook.cells:
        if role(cell) == "answer":
            tests[grade_id(cell)] = []
        elif role(cell) == "test":
            reads = {name for statement in split(cell.source)[1] for name in statement.reads}
            used = [name for name in tests if name in reads]
            if not reads and tests:  # a handout's test whose every line is hidden
                used = list(tests)
            if used:
                tests[used[-1]].append(cell)
    return tests


def visible_part(test: str) -> str:
    """A test cell's source without its hidden tests, or "" if that leaves no statement."""
    shown = HIDDEN.sub("", test)
    return shown if ast.parse(shown).body else ""


def questions(notebook: NotebookNode, private: bool) -> tuple[str, tuple[Exercise, ...], tuple[Written, ...]]:
    """A notebook's setup, exercises and written questions. A `private` source hides further tests.

    An exercise with no points is for practice. It is left out, so marking can neither flag it nor list it.
    """
    exercises = []
    for name, cells in tests_by_answer(notebook).items():
        visible = ["" if private and n else visible_part(cell.source) for n, cell in enumerate(cells)]
        tests = tuple(map(Test, map(grade_id, cells), map(points, cells), (c.source for c in cells), visible))
        exercises += [Exercise(name, tests)] if any(test.points for test in tests) else []
    by_hand = [cell for cell in notebook.cells if role(cell) in ("written", "task")]
    written = tuple(Written(grade_id(cell), points(cell), role(cell) == "task") for cell in by_hand)
    setups = [cell.source for cell in notebook.cells if grade_id(cell) == "setup"]
    return "".join(setups), tuple(exercises), written


def slow_cells(notebook: NotebookNode) -> tuple[str, ...]:
    return tuple(cell.source.strip() for cell in notebook.cells if "slow" in cell.metadata.get("tags", ()))


def _marker_faults(cell: NotebookNode) -> Iterator[str]:
    """nbgrader passes over a marker that is not spelt exactly, and would hand out what it should hide."""
    for marker in MARKER.finditer(cell.source):
        is_prose = not marker[0].strip().startswith(("###", "===")) and not marker[1].isupper()
        if not is_prose and not re.search(f"(BEGIN|END) ({'|'.join(REGIONS)})", marker[0]):
            yield f"`{marker[0].strip()}` is no marker. BEGIN and END take one of: {', '.join(REGIONS)}."
    for kind, (roles, panel_name) in REGIONS.items():
        ends = re.findall(f"(BEGIN|END) {kind}", cell.source)
        if ends != ["BEGIN", "END"] * (len(ends) // 2):
            yield f"each BEGIN {kind} needs its END {kind} after it."
        elif ends and role(cell) not in roles and kind != "MARK SCHEME":
            yield f"it holds BEGIN {kind}, so make it an “{panel_name}” cell {PANEL}."


def _answer_faults(cell: NotebookNode) -> Iterator[str]:
    name, statements = grade_id(cell), split(cell.source)[1]
    defined = sorted(bound for each in statements for bound in each.binds)
    if cell.cell_type != "code":
        yield f"an answer in Markdown is marked by hand, so make it a “Manually graded answer” {PANEL}."
    elif name not in defined:
        which = "is nbgrader's default" if name.startswith("cell-") else "is no name that the cell defines"
        yield f"its id {which}. Set the id to the function's name ({', '.join(defined) or 'none'}) {PANEL}."


def _test_faults(cell: NotebookNode, has_answer: bool) -> Iterator[str]:
    try:
        is_empty = not ast.parse(cell.source).body
        visible_part(cell.source)
    except SyntaxError as error:
        yield f"a test must be plain Python, with its hidden lines and without them ({error.msg})."
        return
    if is_empty:
        yield "it tests nothing."
    elif not has_answer:
        yield (
            "this test has no answer: it uses no function of an “Autograded answer” cell above it. "
            f"Give the answer's cell that type, and its function's name as its id, {PANEL}."
        )


def _where(number: int, cell: NotebookNode) -> str:
    return f"cell {number} ({grade_id(cell) or cell.source.strip().partition(chr(10))[0][:40]})"


def proofread(notebook: NotebookNode, name: str) -> None:
    """Raise BadInput that explains every fault, each with its cell."""
    faults: list[str] = []
    ids: set[str] = set()
    tested = {id(cell) for cells in tests_by_answer(notebook).values() for cell in cells}
    misnamed = False  # then its tests have no answer either, which is no further fault
    for number, cell in enumerate(notebook.cells, 1):
        found = list(_marker_faults(cell))
        try:
            MetadataValidator().validate_cell(cell)
        except (ValidationError, SchemaTooOldError, SchemaTooNewError) as error:
            found.append(f"its nbgrader metadata is bad: {str(error).splitlines()[0]}.")
        if grade_id(cell) in ids - {""}:
            found.append(f"an earlier cell has the same id. Change one {PANEL}.")
        ids.add(grade_id(cell))
        if role(cell) == "answer":
            own = list(_answer_faults(cell))
            found, misnamed = found + own, bool(own)
        elif role(cell) == "test" and not found:
            found += _test_faults(cell, misnamed or id(cell) in tested)
        faults += [f"{name}, {_where(number, cell)}: {fault}" for fault in found]
    require(not faults, "\n".join(faults))


def require_checks(notebook: NotebookNode, name: str) -> None:
    """`lablib.check` with no `examples` needs a check of the course's, or no answer could pass."""
    for number, cell in enumerate(notebook.cells, 1):
        for node in ast.walk(ast.parse(cell.source if role(cell) == "test" else "")):
            match node:
                case ast.Call(
                    ast.Attribute(ast.Name("lablib"), "check"), [ast.Constant(exercise), *_], named
                ):
                    has_examples = any(each.arg in ("examples", None) for each in named)
                    fault = f"lablib has no check for {exercise!r}. Give the call examples=."
                    is_ours = any(file.stem == exercise for file in CHECKS.glob("*/*.py"))
                    require(has_examples or is_ours, f"{name}, {_where(number, cell)}: {fault}")


def _is_meant(test: NotebookNode) -> bool:
    """nbgrader's panel starts a test at 0 points, so a 0 may only have been forgotten."""
    return bool(points(test)) or "practice" in test.metadata.get("tags", ())


def remarks(notebook: NotebookNode, name: str) -> Iterator[str]:
    """What works, but is probably not what the author meant."""
    tests = tests_by_answer(notebook)
    for number, cell in enumerate(notebook.cells, 1):
        where = f"{name}, {_where(number, cell)}"
        if role(cell) == "answer" and not tests[grade_id(cell)]:
            yield f"{where}: this answer has no test, so it earns no marks."
        elif role(cell) == "answer" and not any(map(_is_meant, tests[grade_id(cell)])):
            advice = f"Give them points {PANEL}, or the tag `practice` if that is what you meant."
            yield f"{where}: its tests have no points, so it is not marked. {advice}"
        elif role(cell) and grade_id(cell).startswith("cell-"):
            advice = f"Give it a name {PANEL} before you mark."
            yield f"{where}: its id is nbgrader's default, which markers and students will see. {advice}"
