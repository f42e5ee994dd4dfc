import copy
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import nbformat
import pytest
import toy
from nbformat.v4 import new_code_cell, new_markdown_cell
from playwright.sync_api import expect
from running import command, jupyterlab, open_notebook

from labcourse.notebooks import folders, release, update
from labcourse.notebooks.merge import merge
from labcourse.notebooks.source import role
from labcourse.paths import HANDOUTS, SOLUTIONS

RELEASES = ["ad361f9", "9c2915c"]


@pytest.fixture(autouse=True)
def only_our_own_jupyter(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "JUPYTER_RUNTIME_DIR"))


def texts(notebook):
    return ["".join(cell["source"]) for cell in notebook["cells"]]


def lesson():
    notebook = toy.solution()
    for n, place in enumerate((7, 5, 5, 3, 1)):
        notebook.cells.insert(place, new_markdown_cell(f"Prose {n}.", id=f"prose-{n}"))
    return notebook


def mended(rng):
    notebook = lesson()
    for n in range(rng.randint(1, 5)):
        free = [place for place, cell in enumerate(notebook.cells) if "nbgrader" not in cell.metadata]
        change, cell = rng.choice(["reword", "add", "drop", "retest"]), notebook.cells[rng.choice(free)]
        if change == "reword":
            cell.source += f" # mended {n}"
        elif change == "add":
            notebook.cells.insert(
                rng.randrange(len(notebook.cells)), new_markdown_cell(f"New {n}.", id=f"new-{n}")
            )
        elif change == "drop":
            notebook.cells.remove(cell)
        else:
            marked = rng.choice([each for each in notebook.cells if "nbgrader" in each.metadata])
            marked.source = f"# mended {n}\n{marked.source}"
    return release.make(notebook, toy.NAME)


def worked_on(handout, rng):
    """Each thing that the learner writes has MINE in it."""
    notebook = copy.deepcopy(handout)
    for n in range(rng.randint(0, 8)):
        place = rng.randrange(len(notebook.cells))
        cell, habit = notebook.cells[place], rng.choice(["answer", "add", "note", "edit", "paste", "delete"])
        if habit == "answer":
            for each in (each for each in notebook.cells if each.id == rng.choice(["double", "root"])):
                each.source = f"def {each.id}(x):\n    return x  # MINE {n}"
        elif habit in ("add", "note"):
            notebook.cells.insert(
                place, (new_code_cell if habit == "add" else new_markdown_cell)(f"# MINE {n}")
            )
        elif habit == "edit":
            cell.source += f"\n# MINE {n}"
        elif habit == "paste":
            notebook.cells.insert(
                place + 1,
                nbformat.from_dict(cell | {"id": f"copy-{n}", "source": f"{cell.source}\n# MINE {n}"}),
            )
        elif "MINE" not in cell.source:
            del notebook.cells[place]
    if rng.random() < 0.3:  # as some editors do
        for cell in notebook.cells:
            del cell["id"]
            cell["metadata"] = {} if rng.random() < 0.5 else cell.metadata
    return notebook


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_all_that_the_learner_wrote_is_kept_in_order_and_the_lesson_is_the_new_one(seed, tmp_path):
    rng, first = Random(seed), release.make(lesson(), toy.NAME)
    path = tmp_path / "work" / f"{toy.NAME}.ipynb"
    for _ in range(30):
        theirs, new = worked_on(first, rng), mended(rng)
        toy.write_files(tmp_path, {f"work/{path.name}": theirs, f"handout/{path.name}": new})
        before = path.read_bytes()
        update.update(path.parent, tmp_path / "handout")
        after = path.read_bytes()
        result = json.loads(after)
        nbformat.validate(result)
        assert [t for t in texts(result) if "MINE" in t] == [t for t in texts(theirs) if "MINE" in t]
        for cell in new.cells:  # each is there, unless the learner's own version stands in its place
            [there] = (each for each in result["cells"] if each["id"] == cell.id)
            is_unchanged = cell.source in texts(first) or cell.id in ("double", "root")
            assert there["source"] == cell.source or ("MINE" in there["source"] and is_unchanged)
        assert {t for t in texts(result) if "MINE" not in t} <= set(texts(new))
        assert max(path.parent.glob(f"{update.BACKUPS}/*/*")).read_bytes() == before
        assert "up to date" in update.update(path.parent) and path.read_bytes() == after


def test_a_cell_that_both_have_changed_stands_twice_and_a_helper_stays_above_its_answer():
    first = release.make(lesson(), toy.NAME)
    theirs, source = copy.deepcopy(first), lesson()
    for notebook, words in (theirs, " My note."), (source, " Mended."):
        notebook.cells[1].source += words
    theirs.cells.insert(
        next(n for n, c in enumerate(theirs.cells) if c.id == "root"), new_code_cell("HALF = 0.5")
    )
    source.cells = [*source.cells[:4], *source.cells[-3:], *source.cells[4:-3]]
    merged = merge(theirs.cells, release.make(source, toy.NAME).cells, first.metadata.lablib.cells)
    result = texts({"cells": merged.cells})
    assert result[1:3] == ["Prose 4. Mended.", "Prose 4. My note."] and merged.clashes == [
        "Prose 4. My note."
    ]
    assert result[result.index("HALF = 0.5") + 1].startswith("def root")


def half_done(commit, folder):
    """A release's real handouts, with every other answer written. Returns them by path."""
    shutil.unpack_archive(Path(__file__).parents[1] / f"data/{commit}_handouts.zip", folder)
    notebooks = {path: nbformat.read(path, 4) for path in sorted(folder.glob("*.ipynb"))}
    for path, notebook in notebooks.items():
        right = {cell.id: cell.source for cell in nbformat.read(SOLUTIONS / path.name, 4).cells}
        for cell in [cell for cell in notebook.cells if role(cell) == "answer"][::2]:
            cell.source, cell.execution_count = f"{right[cell.id]}\n# MINE", 1
        for cell in [cell for cell in notebook.cells if role(cell) == "written"]:
            cell.source = "A report of MINE."
        nbformat.write(notebook, path)
    return notebooks


def mine(notebook):
    return [cell for cell in notebook.cells if "MINE" in cell.source]


@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_lesson_becomes_todays_with_its_answers_and_nothing_else(commit, tmp_path):
    before = half_done(commit, tmp_path / "work")
    update.update(tmp_path / "work")
    assert len(before) >= 7 and sum(len(mine(notebook)) for notebook in before.values()) >= 14
    for path, theirs in before.items():
        answers = {cell.id: cell.source for cell in mine(theirs)}
        new, result = nbformat.read(HANDOUTS / path.name, 4), nbformat.read(path, 4)
        assert {cell.id: cell.source for cell in mine(result)} == answers
        wanted = [answers.get(cell.id, cell.source).strip() for cell in new.cells]
        assert [text.strip() for text in texts(result)] == wanted
    assert "up to date" in update.update(tmp_path / "work")


@pytest.mark.parametrize("commit", RELEASES)
def test_notes_and_edited_demos_survive_in_a_released_lesson(commit, tmp_path):
    before, rng = half_done(commit, tmp_path / "work"), Random(0)
    for path, theirs in before.items():
        demos = [cell for cell in theirs.cells if cell.cell_type == "code" and not role(cell)]
        for n, cell in enumerate(demos):
            if rng.random() < 0.2 or "models.interface" in cell.source:
                cell.source += f"\n# MINE, demo {n}"
                cell.outputs = [nbformat.v4.new_output("stream", text=f"Result {n}")]
        for n in range(3):
            theirs.cells.insert(rng.randrange(len(theirs.cells)), new_markdown_cell(f"MINE, note {n}"))
        nbformat.write(theirs, path)
    said = update.update(tmp_path / "work")
    assert ("has its new name" in said) == (commit == "ad361f9")

    def work(notebook):
        return {cell.source: cell.get("outputs") for cell in mine(notebook)}

    for path, theirs in before.items():
        for cell in theirs.cells:
            cell.source = cell.source.replace("lablib.models.interface", "lablib.backends.protocol")
        new, result = nbformat.read(HANDOUTS / path.name, 4), nbformat.read(path, 4)
        nbformat.validate(result)
        assert work(result) == work(theirs) and len(mine(result)) == len(mine(theirs))
        assert {cell.id for cell in new.cells} <= {cell.id for cell in result.cells}
        todays = {text.strip() for text in texts(new)}
        assert all("MINE" in text or text.strip() in todays for text in texts(result))


@pytest.mark.slow
def test_a_first_release_notebook_is_marked_though_it_imports_a_module_that_is_gone(tmp_path):
    path, notebook = half_done("ad361f9", tmp_path / "work").popitem()
    assert any("lablib.models.interface" in cell.source for cell in notebook.cells)
    check = [sys.executable, "-m", "lablib", "check", path]
    said = subprocess.run(check, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"(?m)^ +(\w+) .* passed$", said) == [cell.id for cell in mine(notebook)] != []


def test_a_classs_lesson_is_never_swapped_for_the_public_one_and_a_damaged_file_is_left(tmp_path):
    release.build(folders.solutions_dir(), tmp_path, chosen=["2"], without=["beam_step"])
    (tmp_path / "03_temperature.ipynb").write_text("{")
    bare = nbformat.read(HANDOUTS / "04_choice_points.ipynb", 4)
    bare.cells.append(toy.cell("Because.", "essay", solution=True, points=2))
    toy.write_files(tmp_path, {"04_choice_points.ipynb": bare | {"metadata": {}}})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    said = update.update(tmp_path)
    assert said.count("instructor's handout") == 2 and "not a valid notebook" in said
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def updated(theirs, first, source):
    return merge(theirs.cells, release.make(source, toy.NAME).cells, first.metadata.lablib.cells)


@pytest.mark.parametrize("habit", ["two answers in one cell", "an alias", "an answer moved below its helper"])
def test_the_notebook_still_gives_the_learners_own_functions(habit):
    first, source = release.make(lesson(), toy.NAME), lesson()
    source.cells[1].source += " Mended."
    theirs = copy.deepcopy(first)
    cells = {cell.id: cell for cell in theirs.cells}
    theirs.cells.remove(cells["root"])
    if habit == "two answers in one cell":
        cells["double"].source = f"{toy.DOUBLE}\n{toy.ROOT}"
    elif habit == "an alias":
        theirs.cells.insert(1, new_code_cell("root = lambda x: x**0.5"))
    else:
        cells["root"].source = "def root(x, power=HALF):\n    return x**power"
        theirs.cells += [new_code_cell("HALF = 0.5"), cells["root"]]
    merged, namespace = updated(theirs, first, source), {}
    for text in texts({"cells": merged.cells}):
        if text.startswith(("def ", "root =", "HALF")):
            exec(text, namespace)
    assert namespace["root"](9) == 3 and merged.elsewhere == ([] if "moved" in habit else ["root"])


@pytest.mark.parametrize(
    ("line", "is_kept_out"),
    [("from mine import *", True), ("%run -i mine.py", True), ("from math import *", False)],
)
def test_a_stub_does_not_come_back_over_an_answer_from_a_file(line, is_kept_out):
    source = lesson()
    first = release.make(source, toy.NAME)
    theirs = copy.deepcopy(first)
    theirs.cells = [nbformat.v4.new_code_cell(line) if cell.id == "root" else cell for cell in theirs.cells]
    merged = updated(theirs, first, source)
    assert any(text.startswith("def root") for text in texts({"cells": merged.cells})) != is_kept_out


def test_written_answers_with_no_ids_stay_under_their_reworded_questions():
    source = lesson()
    for name in "ab":
        flags = toy.cell("", f"essay-{name}", solution=True, points=2).metadata
        source.cells.append(new_markdown_cell(f"Why {name}?", id=f"why-{name}"))
        source.cells.append(new_markdown_cell("Because.", id=f"essay-{name}", metadata=flags))
    first = release.make(source, toy.NAME)
    theirs = copy.deepcopy(first)
    theirs.cells[-3].source, theirs.cells[-1].source = "Mine a.", "Mine b."
    for cell in theirs.cells:
        del cell["id"]
        cell["metadata"] = {}
    source.cells[-4].source, source.cells[-2].source = "How a?", "How b?"
    merged = updated(theirs, first, source)
    assert texts({"cells": merged.cells})[-4:] == ["How a?", "Mine a.", "How b?", "Mine b."]
    assert merged.answers == ["essay-a", "essay-b"]


def test_a_notebook_that_is_not_known_is_not_called_up_to_date(tmp_path):
    toy.write_files(tmp_path, {"mine.ipynb": nbformat.v4.new_notebook()})
    said = update.update(tmp_path)
    assert "mine.ipynb" in said and "up to date" not in said


@pytest.mark.slow
def test_following_the_advice_never_loses_an_answer_that_is_unsaved_in_jupyterlab(chromium, tmp_path):
    work, name = tmp_path / "work", f"{toy.NAME}.ipynb"
    toy.write_files(work, {name: release.make(lesson(), toy.NAME)})

    def offer(words):
        source = lesson()
        source.cells[1].source = words
        toy.write_files(tmp_path, {f"handout/{name}": release.make(source, toy.NAME)})
        return update.update(work, tmp_path / "handout")

    def type_into_the_answer(words):
        page.locator(".jp-Cell .cm-content", has_text="def double").click()
        page.keyboard.press("Control+End")
        page.keyboard.type(f"  # {words}")
        expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(1)

    def close_and_update(words):
        expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
        command(page, "application:close")
        for _ in range(600):  # JupyterLab takes a moment to tell its server
            if "left alone" not in update.update(work):
                break
            page.wait_for_timeout(200)
        assert words in (work / name).read_text("utf-8")

    with jupyterlab(tmp_path) as url:
        page = open_notebook(chromium, url, name, width=1000)
        type_into_the_answer("First thought")
        before = (work / name).read_bytes()
        assert "Save it, close its tab" in offer("Second edition.")
        command(page, "notebook:shutdown-kernel")  # the tab is no less open for that
        page.wait_for_function("!jupyterapp.shell.currentWidget.sessionContext.session")
        assert "Save it, close its tab" in update.update(work)
        assert (work / name).read_bytes() == before
        page.keyboard.press("Control+s")  # with the file as it was, there is no Revert to press
        close_and_update("Second edition.")

        command(page, "docmanager:open", path=name)
        type_into_the_answer("Second thought")
        with pytest.MonkeyPatch.context() as patch:  # as in an editor that update cannot see
            patch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "elsewhere"))
            assert "Save it, choose Overwrite, close it, and run update again" in offer("Third edition.")
        page.keyboard.press("Control+s")
        page.get_by_role("button", name="Overwrite").click()
        close_and_update("Third edition.")
    assert "# First thought  # Second thought" in (work / name).read_text("utf-8")
