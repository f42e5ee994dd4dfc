"""An instructor's written questions, tasks and exercises."""

import re
from pathlib import Path

import nbformat
import pytest
import toy
from nbformat.v4 import new_markdown_cell, new_notebook

from labcourse.notebooks import release

MANUAL = Path(__file__).parents[2] / "docs/instructor.md"


def by_hand(source, name, points, task=False):
    metadata = toy.cell("", name, solution=not task, points=points).metadata
    metadata.nbgrader.update(task=task, grade=not task)
    return new_markdown_cell(source, id=name, metadata=metadata)


def handout(source, folder):
    release.build(toy.write_solutions(folder / "private", source), folder / "handout")
    return nbformat.read(folder / f"handout/{toy.NAME}.ipynb", 4)


def test_a_written_answer_and_a_task_wait_for_a_person(tmp_path):
    source, out = toy.solution(), tmp_path / "out"
    scheme = "=== BEGIN MARK SCHEME ===\nTwo for the axes.\n=== END MARK SCHEME ==="
    source.cells += [
        by_hand("The model essay.", "why", 4),
        by_hand(f"Draw it.\n{scheme}", "draw", 2, task=True),
    ]
    theirs = handout(source, tmp_path)
    assert "model essay" not in str(theirs) and "axes" not in str(theirs)
    theirs.cells[3].source, theirs.cells[7].source = toy.DOUBLE, "Because <b>of this</b>."
    theirs.cells.append(new_markdown_cell("My drawing."))
    download = toy.write_files(tmp_path / "in", {"s/a.ipynb": theirs})

    row = toy.grade(download, out, tmp_path / "private")[1]["s"]
    assert (row["status"], row["score"], row["max_score"]) == ("pending", "", "9")
    shown = (out / "autograded/s/01_toy/01_toy.ipynb").read_text()
    assert "Because &lt;b&gt;of this&lt;/b&gt;." in shown and "My drawing." in shown
    toy.set_by_hand(out, "s", "why", 3, "Say why.", on="why")
    toy.refresh(out)
    assert toy.grades(out)["s"]["review"] == "draw awaits its mark"
    toy.set_by_hand(out, "s", "draw", 0, "No axes?", on="draw")
    assert "s, 01_toy: pending -> 4" in toy.refresh(out)
    assert [row["comment"] for row in toy.rows(out / "exercises.csv")] == ["", "", "Say why.", "No axes?"]
    page = (out / "feedback/s/01_toy.html").read_text()
    assert "Say why." in page and "No axes?" in page and "model essay" not in page and "Two for" not in page


@pytest.mark.parametrize(
    ("body", "score", "diagnosis"),
    [
        ("return len(dict.fromkeys(tokens)) / len(tokens) if tokens else 0.0", "2", ""),
        ("return len(set(tokens))", "0", "does not divide"),
        ("return len(set(tokens)) / 4 if tokens else 0.0", "0", "wrong value"),
    ],
)
@pytest.mark.slow
def test_the_manuals_own_exercise(body, score, diagnosis, tmp_path):
    answer, test = (
        each
        for each in re.findall("```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
        if "variety" in each
    )
    cells = [
        toy.cell("import lablib", "setup"),
        toy.cell(answer, "variety", True),
        toy.cell(test, "test_variety", points=2),
    ]
    theirs = handout(new_notebook(cells=cells), tmp_path)
    theirs.cells[1].source = f"def variety(tokens):\n    {body}"
    toy.grade(
        toy.write_files(tmp_path / "in", {"s/a.ipynb": theirs}), tmp_path / "out", tmp_path / "private", 30
    )
    [row] = toy.rows(tmp_path / "out/exercises.csv")
    assert (row["score"], row["diagnosis"]) == (score, diagnosis)
