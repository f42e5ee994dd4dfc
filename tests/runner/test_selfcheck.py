import asyncio

import nbformat
import pytest
import toy

from labcourse.notebooks import folders, release
from labcourse.selfcheck import score_table
from lablib.errors import BadInput
from lablib.grading import progress


@pytest.fixture(autouse=True)
def toy_course(toy_solutions, tmp_path, monkeypatch):
    release.build(toy_solutions, tmp_path / "notebooks")
    for module in "selfcheck", "notebooks.folders":
        monkeypatch.setattr(f"labcourse.{module}.HANDOUTS", tmp_path / "notebooks")


def test_the_table_gives_marks_and_what_to_try_next(tmp_path):
    toy.write_files(tmp_path, {"mine.ipynb": toy.worked(toy.WRONG)})
    lines = [" ".join(line.split()) for line in score_table(tmp_path / "mine.ipynb").splitlines()]
    assert lines[:3] == ["01_toy 2 / 3", "double 0 / 1 is not twice x", "root 2 / 2 passed"]
    assert lines[-3:] == ["Next: double, in 01_toy.", "", "double(3) should be 6"]


def test_progress_works_in_an_event_loop_and_runs_no_hidden_test(tmp_path, capfd):
    folders.copy_lessons(tmp_path / "work")
    toy.write_files(
        tmp_path, {"work/copy.ipynb": toy.worked("def double(x):\n    return 6", toy.stub("root"))}
    )

    async def cell():
        progress(tmp_path / "work")

    asyncio.run(cell())
    printed = capfd.readouterr()
    assert "Total: 1 / 3" in printed.out and "Next: root" in printed.out and "00_start" not in printed.out
    assert printed.err == ""


def test_an_untouched_notebook_is_not_run_and_gets_what_a_run_would_give(tmp_path, monkeypatch):
    [_, path] = folders.copy_lessons(tmp_path / "work")
    with monkeypatch.context() as patch:
        patch.setattr("labcourse.runner.own_work.Job", None)
        unrun = score_table(path)
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("x = 1"))
    nbformat.write(notebook, path)
    assert "Total: 0 / 3" in unrun and unrun.splitlines()[:-1] == score_table(path).splitlines()[:-1]


def test_a_needed_line_that_fails_is_shown(tmp_path):
    toy.write_files(tmp_path, {"mine.ipynb": toy.worked("K = model.size\ndef double(x):\n    return K * x")})
    table = score_table(tmp_path / "mine.ipynb")
    assert "raises NameError" in table and "could not run: `model = lablib.load('gpt2')`" in table


def test_an_answer_in_a_markdown_cell_is_called_that(tmp_path):
    notebook = toy.worked()
    notebook.cells[3].cell_type = "markdown"
    table = score_table(toy.write_files(tmp_path, {"mine.ipynb": notebook}) / "mine.ipynb")
    assert "is in a Markdown cell" in table and "press Y" in table


def test_a_private_handout_is_checked_on_its_own_tests(tmp_path):
    private = toy.solution()
    private.cells[6].source = "assert root(-4) is None"
    private.cells += [
        toy.answer_cell("half", "return x / 2"),
        toy.cell("assert half(1) == 0.5", "test_half", points=5),
    ]
    release.build(toy.write_solutions(tmp_path / "private", private), tmp_path / "handout")
    notebook = nbformat.read(tmp_path / "handout/01_toy.ipynb", 4)
    notebook.cells[3].source, notebook.cells[5].source, notebook.cells[6].source = (
        toy.DOUBLE,
        toy.ROOT,
        "pass",
    )
    toy.write_files(tmp_path, {"mine.ipynb": notebook})
    lines = [" ".join(line.split()) for line in score_table(tmp_path / "mine.ipynb").splitlines()]
    assert lines[:4] == [
        "01_toy 1 / 8",
        "double 1 / 1 passed",
        "root 0 / 2 fails a visible test",
        "half 0 / 5 not attempted",
    ]


def test_a_helper_beside_the_notebook_is_found_with_no_bubblewrap_too(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    toy.write_files(
        tmp_path, {"work/a.ipynb": toy.worked("from mine import double"), "work/mine.py": toy.DOUBLE.encode()}
    )
    assert "Total: 3 / 3" in score_table(tmp_path / "work")


def test_what_cannot_be_marked_says_why(tmp_path):
    toy.write_files(tmp_path, {"work/01_toy.ipynb": b"{"})
    assert "cut short" in score_table(tmp_path / "work")
    with pytest.raises(BadInput, match="does not exist"):
        score_table(tmp_path / "missing")
    with pytest.raises(BadInput, match="holds no notebooks"):
        score_table(tmp_path)
