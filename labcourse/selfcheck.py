"""A learner's score table. It marks as `grade` does, on the visible tests of their own handout."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nbformat
from nbgrader.utils import compute_checksum

from labcourse.jobs import NOT_ATTEMPTED, TIMEOUT, Result
from labcourse.notebooks import release, source
from labcourse.notebooks.lesson import Exercise, Lesson, Test, Written
from labcourse.notebooks.submission import Notebook, identify
from labcourse.paths import HANDOUTS
from labcourse.runner import own_work, sandbox
from labcourse.runner.pool import Settings
from lablib.errors import require


def _recorded(notebook: nbformat.NotebookNode) -> Lesson:
    """The lesson that `release.make` recorded in a handout."""
    record, tests = notebook.metadata.lablib.handout, defaultdict(list)
    for name, test, points, visible in record.tests:
        tests[str(name)].append(Test(str(test), float(points), visible, source.visible_part(visible)))
    exercises = tuple(Exercise(name, tuple(found)) for name, found in tests.items())
    written = tuple(Written(str(name), float(points), False) for name, points in record.by_hand)
    return Lesson(str(record.lesson), str(record.setup), exercises, written, slow=(*map(str, record.slow),))


def _from_cells(notebook: nbformat.NotebookNode, name: str, public: Lesson | None) -> Lesson | None:
    """For an older handout: its own cells, if nbgrader's checksums show that it was not the course's own."""
    ours = {test.id: test for test in public.tests} if public else {}
    differs = False
    for cell in (cell for cell in notebook.cells if source.role(cell) == "test"):
        usual = ours.get(source.grade_id(cell))
        if compute_checksum(cell) == cell.metadata.nbgrader.get("checksum"):
            differs |= not usual or (usual.source, usual.points) != (cell.source, source.points(cell))
        elif usual:
            cell.source = usual.source
    return Lesson(name, *source.questions(notebook, private=False)) if differs else None


def _handout(path: Path, public: dict[str, Lesson]) -> Lesson | None:
    """The lesson as this notebook was handed out, where the notebook can say."""
    # The metadata is whatever an editor, or its owner, has left of it.
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, SyntaxError):
        theirs = own_work.read(path)
        notebook = nbformat.from_dict(theirs.raw)
        for cell, read in zip(notebook.cells, theirs.cells, strict=True):
            cell.update(source=read.source, metadata=cell.get("metadata", {}))
        usual = next(iter(identify(theirs, public.values())), None)
        if "handout" in theirs.about:
            lesson: Lesson | None = _recorded(notebook)
        else:
            lesson = _from_cells(notebook, usual.name if usual else path.stem, usual)
        if lesson:
            like = public.get(lesson.name) or replace(lesson, handout=nbformat.v4.new_notebook())
            return replace(lesson, given=like.given, slow=lesson.slow or like.slow, handout=like.handout)
    return None


def _rows(lesson: Lesson, notebook: Notebook, result: Result) -> Iterator[str]:
    for exercise in lesson.exercises:
        outcome = "passed" if any(test.visible for test in exercise.tests) else "has only hidden tests"
        outcome = next((each.mistake for each in result.failures(exercise)), outcome)
        yield f"  {exercise.name:<30} {result.score(exercise):>3g} / {exercise.points:<3g} {outcome}"
        if exercise.name in result.doubts and notebook.shows_a_pass(exercise):
            yield "    (It passed in your notebook. Marking runs all cells in order, with no models.)"
        elif exercise.name in result.doubts:
            yield f"    (It {result.doubts[exercise.name]}.)"


def _advice(results: list[tuple[Lesson, Result]]) -> str:
    """Mending an answer that is under way comes before starting another."""
    failed = [(v, e, lesson) for lesson, got in results for e in lesson.exercises for v in got.failures(e)]
    if not failed:
        return "Every exercise that was marked passes."
    verdict, exercise, lesson = min(failed, key=lambda each: each[0].mistake == NOT_ATTEMPTED)
    return f"Next: {exercise.name}, in {lesson.name}.\n\n{textwrap.indent(verdict.message, '  ')}"


def score_table(path: Path, timeout: int = TIMEOUT) -> str:
    """The marks of the notebooks in `path`, and what to try next."""
    require(path.exists(), f"{path} does not exist. Name your notebook or its folder, or run `lablib lab`.")
    paths = sorted(path.glob("[!.]*.ipynb")) if path.is_dir() else [path]
    require(paths, f"{path} holds no notebooks. `lablib init DIR` copies the lessons to a folder.")
    public = release.read_lessons(HANDOUTS, private=False)
    handouts = list(filter(None, (_handout(each, public) for each in paths)))
    own = {exercise.name for lesson in handouts for exercise in lesson.exercises}
    known = {name: each for name, each in public.items() if own.isdisjoint(e.name for e in each.exercises)}
    known |= {each.name: replace(each, written=()) for each in handouts}
    by_hand = {each.name: each.written for each in [*public.values(), *handouts]}

    chosen, problems = own_work.choose(paths, known)
    lines, results, total, most = [f"{problem}\n" for problem in problems], [], 0.0, 0.0
    for lesson, result in own_work.mark(chosen, Settings(sandbox.find(), trusts_tests=False), timeout):
        if isinstance(result, str):
            lines.append(f"{lesson.name} was not marked: {result}\n")
            continue
        name, (file, notebook) = lesson.name, chosen[lesson]
        score, points = sum(map(result.score, lesson.exercises)), sum(e.points for e in lesson.exercises)
        lines += [f"{name:<32} {score:>3g} / {points:g}", *_rows(lesson, notebook, result)]
        lines += [f"  {each.name:<30}     / {each.points:<3g} marked by a person" for each in by_hand[name]]
        lines.append(f"  (from {file.name})\n" if len(paths) > 1 and file.stem != name else "")
        results.append((lesson, result))
        total, most = total + score, most + points
    if most:
        lines.append(f"Total: {total:g} / {most:g} on the visible tests, for the notebooks as last saved.")
        lines.append(_advice(results))
    return "\n".join(lines).rstrip()
