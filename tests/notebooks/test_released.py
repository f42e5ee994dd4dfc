"""Notebooks that were filled in on a released handout, against today's lessons."""

import json
import zipfile
from pathlib import Path

import pytest
import toy

from labcourse.notebooks import release
from labcourse.notebooks.source import grade_id
from labcourse.notebooks.submission import Notebook, identify
from labcourse.paths import SOLUTIONS
from labcourse.runner.doubts import with_doubts


def handouts(commit):
    with zipfile.ZipFile(Path(__file__).parents[1] / f"data/{commit}_handouts.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith(".ipynb") and "00_" not in name]
        return {(commit, Path(name).stem): archive.read(name) for name in sorted(names)}


RELEASED = handouts("ad361f9") | handouts("9c2915c")


@pytest.fixture(scope="module")
def lessons():
    return release.read_lessons(SOLUTIONS, private=True)


def test_each_is_known_and_has_no_work_in_it_until_it_is_filled_in(lessons):
    for (_, name), data in RELEASED.items():
        notebook = Notebook(data)
        assert [each.name for each in identify(notebook, lessons.values())] == [name]
        assert not notebook.work(lessons[name]), name


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "name"), RELEASED)
def test_filled_in_it_gets_full_marks(commit, name, lessons, pool):
    lesson, theirs = lessons[name], json.loads(RELEASED[commit, name])
    answers = {grade_id(cell): cell.source for cell in lesson.notebook.cells}
    for cell in theirs["cells"]:
        flags = cell["metadata"].get("nbgrader", {})
        if flags.get("solution") and cell["cell_type"] == "code":
            cell["source"] = answers[flags["grade_id"]]
    result = toy.judge(pool, Notebook(toy.saved(theirs)).as_handed_out(lesson), theirs)
    theirs_had = {cell["metadata"].get("nbgrader", {}).get("grade_id") for cell in theirs["cells"]}
    new = [exercise for exercise in lesson.exercises if exercise.name not in theirs_had]
    added = {test.id: "not attempted" for exercise in new for test in exercise.tests}
    assert len(result.verdicts) == len(lesson.tests) and toy.mistakes(result) == added and not result.doubts
    flagged = with_doubts(lesson, Notebook(toy.saved(theirs)), result).doubts
    assert list(flagged) == [exercise.name for exercise in new]  # its handout never asked for those
