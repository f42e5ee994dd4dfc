"""One student's own folder, marked with no ledger: for `lablib check`, and on Gradescope."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from labcourse.jobs import NOT_ATTEMPTED, Job, Result, Verdict
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import HELPER_BYTES, MOST_HELPERS, NOTEBOOK_MB, Notebook, identify
from labcourse.runner.doubts import with_doubts
from labcourse.runner.pool import Pool, Settings
from lablib.errors import BadInput, require

Chosen = dict[Lesson, tuple[Path, Notebook]]
NOT_BEGUN = Verdict(NOT_ATTEMPTED, "This notebook, as last saved, has no answer in it yet.")


def read(path: Path) -> Notebook:
    require(path.stat().st_size <= NOTEBOOK_MB * 1000**2, f"it is over the limit of {NOTEBOOK_MB} MB")
    return Notebook(path.read_bytes())


def _helpers(folder: Path) -> dict[str, bytes]:
    """The `.py` files in a notebook's folder and one folder down, by their paths from it."""
    found = [each for pattern in ("[!.]*.py", "[!.]*/*.py") for each in sorted(folder.glob(pattern))]
    small = [each for each in found[:MOST_HELPERS] if each.is_file() and each.stat().st_size <= HELPER_BYTES]
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in small}


def choose(paths: Iterable[Path], lessons: Mapping[str, Lesson]) -> tuple[Chosen, list[str]]:
    """The file to mark for each lesson, and a sentence on each file or lesson that cannot be marked.

    A worked copy counts before an untouched one. Two copies with different answers are not guessed between.
    """
    copies, chosen, problems = defaultdict(list), {}, []
    for path in paths:
        try:
            notebook = read(path)
            found = identify(notebook, lessons.values())
            require(found, "it holds no exercise of this course")
        except (BadInput, OSError) as error:
            problems.append(f"{path.name} was not marked: {error}.")
            continue
        for lesson in (each for each in found if each.questions):
            copies[lesson.name].append((path, notebook, notebook.work(lesson)))
    for name, theirs in sorted(copies.items()):
        worked = [each for each in theirs if each[2]] or theirs
        if len({work for _, _, work in worked}) == 1:
            chosen[lessons[name]] = worked[0][:2]
        else:
            names = " and ".join(path.name for path, _, _ in worked)
            problems.append(f"{name} was not marked: {names} hold different answers. Give just one.")
    return chosen, problems


def _is_untouched(lesson: Lesson, notebook: Notebook) -> bool:
    """Whether it holds only the handout's cells and stubs. With no `fork`, running one takes many seconds."""
    names = {exercise.name for exercise in lesson.exercises}
    are_stubs = all(each.is_stub for each in notebook.statements if each.binds & names)
    return are_stubs and set(notebook.code) <= {"", *lesson.given}


def mark(
    chosen: Chosen, settings: Settings, timeout: int, data_only: frozenset[str] = frozenset()
) -> list[tuple[Lesson, Result | str]]:
    """Each lesson's result, or why it has none."""
    work, results = {}, dict[Lesson, Result | str]()
    for lesson, (path, notebook) in chosen.items():
        results[lesson] = Result({test.id: NOT_BEGUN for test in lesson.tests})
        if not _is_untouched(lesson, notebook):
            given, cells = notebook.as_handed_out(lesson), notebook.to_run(lesson)
            work[lesson] = partial(Job, given, cells, _helpers(path.parent), timeout, data_only)
    with Pool(settings, jobs=1) as pool:  # starting a second judge takes longer than marking every lesson
        results.update(pool.mark(work))
    return [(e, r if isinstance(r, str) else with_doubts(e, chosen[e][1], r)) for e, r in results.items()]
