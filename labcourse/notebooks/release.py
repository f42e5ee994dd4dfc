"""The learner's notebooks, made from the solutions by nbgrader's own preprocessors."""

import copy
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader import preprocessors as steps

from labcourse import files
from labcourse.notebooks import folders, source
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.merge import digest_of
from labcourse.notebooks.source import grade_id, questions, role, slow_cells, tests_by_answer
from labcourse.paths import SOLUTIONS
from lablib.errors import BadInput, require

# `nbgrader generate_assignment`, less the steps that need a gradebook or a course folder.
STEPS = (
    steps.LockCells,
    steps.ClearSolutions,
    steps.ClearOutput,
    steps.ClearHiddenTests,
    steps.ClearMarkScheme,
    steps.ComputeChecksums,
)
KERNELSPEC = {"display_name": "Python 3", "language": "python", "name": "python3"}


def text_digest(notebook: NotebookNode) -> str:
    # Running the last cell adds an empty one, which is nobody's work.
    return files.digest([cell.source for cell in notebook.cells if cell.source.strip()])


def _visible_tests(notebook: NotebookNode, name: str) -> dict:
    """A copy that no edit to a cell can change, for `lablib check`. `selfcheck` reads it."""
    setup, exercises, written = questions(notebook, private=False)
    return {
        "lesson": Path(name).stem,
        "setup": setup,
        "tests": [[e.name, test.id, test.points, test.visible] for e in exercises for test in e.tests],
        "slow": list(slow_cells(notebook)),
        "by_hand": [[each.name, each.points] for each in written],
    }


def make(solution: NotebookNode, name: str) -> NotebookNode:
    """The handout for one source. An answer's second and later test cells are wholly hidden."""
    source.proofread(solution, name)
    notebook = copy.deepcopy(solution)
    hidden = {id(cell) for cells in tests_by_answer(notebook).values() for cell in cells[1:]}
    notebook.cells = [cell for cell in notebook.cells if id(cell) not in hidden]
    # The rest of the metadata records the last run: its Python, its widgets, its timings.
    about = notebook.metadata.get("lablib", {})
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNELSPEC, "lablib": about})
    for cell in notebook.cells:
        for key in ("execution", "ExecuteTime", "trusted", "live"):
            cell.metadata.pop(key, None)
        if role(cell) == "written":
            cell.pop("attachments", None)  # a picture in the model answer
    try:
        for step in STEPS:
            notebook, _ = step().preprocess(notebook, {})
    except RuntimeError as error:
        raise BadInput(f"nbgrader cannot release {name}: {error}") from error
    # With this, a later build can tell a stale release from one that somebody has worked in.
    notebook.metadata.lablib["release"] = text_digest(notebook)
    notebook.metadata.lablib["handout"] = _visible_tests(notebook, name)
    notebook.metadata.lablib["cells"] = [[cell.get("id", ""), digest_of(cell)] for cell in notebook.cells]
    return notebook


def holds_work(path: Path) -> bool:
    try:
        notebook = source.read(path)
    except BadInput:
        return True  # a damaged file may be all that is left of someone's answers
    return notebook.metadata.get("lablib", {}).get("release") != text_digest(notebook)


def _statement(notebook: NotebookNode, name: str) -> NotebookNode | None:
    """The Markdown cell nearest above a question, or a task's own."""
    at = next(n for n, cell in enumerate(notebook.cells) if grade_id(cell) == name)
    above = reversed(notebook.cells[: at + (role(notebook.cells[at]) == "task")])
    return next((cell for cell in above if cell.cell_type == "markdown"), None)


def left_out(lessons: Mapping[str, Lesson], without: Sequence[str], core: bool) -> dict[str, list[str]]:
    """For each lesson, its exercises that are named, and with `core` those whose statement says *Further*."""
    named = {name.strip() for listed in without for name in listed.split(",")}
    unknown = named - {question.name for lesson in lessons.values() for question in lesson.questions}
    require(not unknown, f"There is no exercise {', '.join(sorted(unknown))} in {', '.join(lessons)}.")

    def is_further(lesson: Lesson, name: str) -> bool:
        statement = _statement(lesson.notebook, name)
        return bool(statement and re.search(r"(?m)^\*Further\b", statement.source))

    return {
        name: [q.name for q in lesson.questions if q.name in named or (core and is_further(lesson, q.name))]
        for name, lesson in lessons.items()
    }


def trimmed(lesson: Lesson, names: Collection[str]) -> Lesson:
    """The lesson with these exercises as practice. They stay in it, because later cells use their names."""
    names = [question.name for question in lesson.questions if question.name in names]
    if not names:
        return lesson
    notebook = copy.deepcopy(lesson.notebook)
    tests = tests_by_answer(notebook)
    dropped: list[NotebookNode] = []
    for name in names:
        statement = _statement(notebook, name)
        if statement:
            statement.source += "\n\n**In this class, this is for practice, and is not marked.**"
        for cell in tests.get(name, [])[:1]:
            cell.source = source.visible_part(cell.source)
            del cell.metadata["nbgrader"]
        dropped += tests[name][1:] if name in tests else [c for c in notebook.cells if grade_id(c) == name]
    notebook.cells = [cell for cell in notebook.cells if not any(cell is each for each in dropped)]
    notebook.metadata["lablib"] = notebook.metadata.get("lablib", {}) | {"left_out": names}
    return _lesson(lesson.name, notebook, private=True)


def chosen_lessons(
    solutions: Path, wanted: Sequence[str] = (), without: Sequence[str] = (), core: bool = False
) -> dict[str, Lesson]:
    """These lessons, or all, as they are to be handed out. Raises BadInput with every fault in them."""
    sources = {path.stem: path for path in folders.lessons_in(solutions)}
    lessons, faults = {}, []
    for name in folders.choose(sources, wanted):
        try:
            lessons[name] = read_lesson(sources[name])
            source.require_checks(lessons[name].notebook, sources[name].name)
        except BadInput as error:
            faults.append(str(error))
    require(not faults, "Nothing was built.\n" + "\n".join(faults))
    require_distinct(lessons)
    for lesson in lessons.values():
        for remark in source.remarks(lesson.notebook, f"{lesson.name}.ipynb"):
            print(remark, file=sys.stderr)
    return {name: trimmed(lessons[name], names) for name, names in left_out(lessons, without, core).items()}


def build(
    solutions: Path,
    out: Path,
    check: bool = False,
    chosen: Sequence[str] = (),
    without: Sequence[str] = (),
    core: bool = False,
) -> list[Path]:
    """Make the handout of each lesson in `solutions`, and return those that differed. `check` writes nothing.

    Any other notebook in `out` is left alone.
    """
    lessons = chosen_lessons(solutions, chosen, without, core)
    for each in lessons.values():  # so that `lablib update` never swaps a class's lesson for the public one
        if solutions.resolve() != SOLUTIONS or "left_out" in each.handout.metadata.lablib:
            each.handout.metadata.lablib["is_for_a_class"] = True
    wanted = {out / f"{name}.ipynb": files.notebook_bytes(each.handout) for name, each in lessons.items()}
    wanted |= {out / path.name: path.read_bytes() for path in folders.companions(solutions)}
    # Git may have given the files Windows line ends.
    present = {path: path.read_bytes().replace(b"\r\n", b"\n") for path in wanted if path.exists()}
    stale = [path for path in wanted if wanted[path].replace(b"\r\n", b"\n") != present.get(path)]
    if check:
        return stale
    worked = [path for path in stale if path in present and path.suffix == ".ipynb" and holds_work(path)]
    for path in (path for path in stale if path not in worked):
        files.write(path, wanted[path])
    said = f"Left alone, because somebody has worked in them: {', '.join(map(str, worked))}."
    require(not worked, f"{said} Move them out of {out}, and build again.")
    return stale


def read_lesson(path: Path, private: bool = True) -> Lesson:
    """One lesson. `private` says that this is the instructor's source, and not a handout."""
    return _lesson(path.stem, source.read(path), private)


def _lesson(name: str, notebook: NotebookNode, private: bool) -> Lesson:
    handout = make(notebook, f"{name}.ipynb") if private else notebook
    given = tuple(cell.source for cell in handout.cells if cell.cell_type == "code")
    return Lesson(name, *questions(notebook, private), given, slow_cells(handout), notebook, handout)


def require_distinct(lessons: dict[str, Lesson]) -> None:
    """A notebook may be known only by its functions, so no two lessons may share one."""
    owners: dict[str, str] = {}
    for name, exercise in ((name, e.name) for name, lesson in lessons.items() for e in lesson.exercises):
        owner = owners.setdefault(exercise, name)
        require(owner == name, f"{exercise} is an exercise in both {owner} and {name}.")


def read_lessons(folder: Path, private: bool) -> dict[str, Lesson]:
    """Every lesson in `folder`, by name."""
    lessons = {path.stem: read_lesson(path, private) for path in sorted(folder.glob("[!.]*.ipynb"))}
    require_distinct(lessons)
    require(any(each.questions for each in lessons.values()), f"{folder} holds no lesson with exercises.")
    return lessons
