"""Running again: after a change, after a kill, and into the wrong folder."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import psutil
import pytest
import toy
from filelock import FileLock

from labcourse import grade
from labcourse.jobs import TOO_SLOW, Verdict
from labcourse.reports import pages
from lablib.errors import BadInput, LabError

RIGHT, HALF = toy.worked(), toy.worked(toy.WRONG)


@pytest.fixture
def marked(send, tmp_path):
    """A class in which s1 has 3, and s2 has 2 and half a mark by hand."""
    send({"s1/a.ipynb": RIGHT, "s2/a.ipynb": HALF})
    toy.set_by_hand(tmp_path / "marks", "s2", score=0.5)
    return tmp_path / "marks"


def scores(out):
    return {student: row["score"] for student, row in toy.grades(out).items()}


def test_a_real_marking_and_the_same_again(tmp_path, toy_solutions):
    toy.write_files(tmp_path / "in", {"s1/a.ipynb": RIGHT, "s2/a.ipynb": HALF, "s3/a.ipynb": HALF})
    out = tmp_path / ("a class#" if os.name == "nt" else "a class?")  # neither may be read as in a URL
    for ran in 2, 0:
        assert f"Ran {ran} now" in toy.grade(tmp_path / "in", out, toy_solutions, jobs=1)[0]
        assert scores(out) == {"s1": "3", "s2": "2", "s3": "2"}


def test_a_page_is_made_again_only_when_what_it_shows_has_changed(marked, lablib, monkeypatch, tmp_path):
    def made_by(command):
        made, get = [], pages.PAGES.get_template
        with monkeypatch.context() as patch:
            patch.setattr(pages.PAGES, "get_template", lambda name, *_: made.append(name) or get(name))
            lablib(f"grade --out marks {command}")
        kept = toy.snapshot(marked / "feedback")
        shutil.rmtree(marked / "feedback")
        lablib("grade --out marks")
        assert toy.snapshot(marked / "feedback") == kept
        return made.count("feedback.html")

    (tmp_path / "class.csv").write_text("id,name\ns1,Ann Lee\ns2,\n")
    assert made_by("") == 1 and made_by("") == 0  # the first takes in the mark from formgrader
    for decision in "s1=1", "s1=1 --comment Good", "s1:root=1", "s1=":
        assert made_by(f"--lesson 01 --mark {decision}") == 1
    assert made_by("--roster class.csv") == 1
    (marked / "feedback/s1/01_toy.html").write_text("<!doctype html>")
    assert made_by("") == 1


def test_more_time_runs_only_what_timed_out(marked, send, lablib, judges):
    judge = judges.judge
    judges.judge = lambda job: replace(
        result := judge(job), verdicts=result.verdicts | {"test_root": Verdict(TOO_SLOW)}
    )
    send({"s3/a.ipynb": toy.worked(after=["slow = 1"])})
    judges.judge = judge
    assert "Ran 0 now" in lablib("grade in2 --out marks") and scores(marked)["s3"] == "1"
    assert "Ran 1 now" in lablib("grade --out marks --timeout 60") and scores(marked)["s3"] == "3"


def test_an_upgrade_marks_again_only_the_lessons_that_it_touches(
    marked, send, lablib, judges, monkeypatch, tmp_path
):
    send({"s1/c.ipynb": toy.add_cubes(tmp_path / "private")()})
    fingerprint_of = grade.fingerprint_of
    monkeypatch.setattr(
        grade, "fingerprint_of", lambda each: fingerprint_of(each) + "2" * (each.name == toy.NAME)
    )
    judges.ran.clear()
    assert "Ran 0 now" in lablib("grade --out marks --lesson 01 --excuse s1")
    assert "0 need a human" in lablib("grade in2 --out marks") and judges.ran == [toy.NAME] * 2


def test_a_lesson_keeps_its_total_but_not_a_weak_test(marked, lablib, results, tmp_path):
    private = toy.solution()
    private.cells += [
        toy.answer_cell("half", "return x / 2"),
        toy.cell("assert half(2) == 1", "test_half", points=5),
    ]
    private.cells[6].source += "\nassert root.__doc__"
    toy.write_solutions(tmp_path / "private", private)
    said = lablib("grade in1 --out marks")
    assert "has gained half" in said and "The tests of 01_toy have changed (root)" in said
    assert list(results("score", "max_score", "review").values()) == [("1", "3", ""), ("0.5", "3", "")]
    private.cells[4].metadata.nbgrader.points = 2
    toy.write_solutions(tmp_path / "private", private)
    assert "other exercises or points" in lablib("grade in1 --out marks") and scores(marked)["s1"] == "1"
    lablib("grade --out marks --all")
    lacking = "half is not marked in the handout that they have; give `grade` the choice of `build`"
    assert results("score", "max_score", "review") == {
        ("s1", "01"): ("2", "9", lacking),
        ("s2", "01"): ("0.5", "9", f"double: the tests changed after your mark; {lacking}"),
    }
    shutil.rmtree(tmp_path / "private")
    assert "private is gone" in lablib("grade in1 --out marks") and scores(marked)["s1"] == "2"


def test_a_mark_on_a_test_that_was_renamed_is_flagged(marked, lablib, results, tmp_path):
    private = toy.solution()
    private.cells[4].metadata.nbgrader.grade_id = "test_renamed"
    toy.write_solutions(tmp_path / "private", private)
    lablib("grade in1 --out marks")
    assert results("score", "review")["s2", "01"] == ("2", "double: the tests changed after your mark")
    lablib("grade --out marks --lesson 01 --mark s2:double=1")
    assert results("score", "review")["s2", "01"] == ("3", "")


def test_a_judges_failure_is_told_and_the_next_command_runs_it(marked, send, lablib, judges):
    judge, judges.judge = judges.judge, lambda job: "Python did not start"
    send({"s3/a.ipynb": toy.worked(after=["new = 1"])})
    assert [toy.grades(marked)["s3"][each] for each in ("status", "review")] == [
        "error",
        "Python did not start",
    ]
    judges.judge = judge
    assert "s3, 01_toy: error -> 3" in lablib("grade --out marks")


def test_an_output_folder_that_would_lose_something_is_refused(marked, lablib, tmp_path):
    toy.write_files(tmp_path / "theirs", {"grades.csv": b"last year's"})
    with pytest.raises(BadInput, match="holds grades.csv"):
        lablib("grade in1 --out theirs")
    with pytest.raises(BadInput, match="would write to"):
        lablib("grade marks/submitted --out marks")
    with pytest.raises(BadInput, match="not a marks folder"):
        lablib("grade --out mraks")
    with FileLock(marked / "records/.lock"), pytest.raises(LabError, match="Another `lablib grade`"):
        lablib("grade in1 --out marks")


def test_this_weeks_solutions_leave_last_weeks_marks_alone(marked, lablib, results, tmp_path):
    (tmp_path / "week3").mkdir()
    toy.write_files(tmp_path / "new", {"s1/a.ipynb": toy.add_cubes(tmp_path / "week3")()})
    lablib("grade new --out marks --solutions week3")
    assert results("score") == {("s1", "01"): ("3",), ("s1", "03"): ("4",), ("s2", "01"): ("2.5",)}


@contextmanager
def locked_gradebook(out):
    with closing(sqlite3.connect(out / "gradebook.db")) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def emptied_entry(out):
    saved = (entry := out / "records/ledger-00001.json").read_bytes()
    entry.write_bytes(b"")
    yield
    entry.write_bytes(saved)


@contextmanager
def no_room(_):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        pytest.param(locked_gradebook, "locked", marks=pytest.mark.slow),  # SQLite waits 5 s
        (emptied_entry, "damaged"),
        (no_room, "room|large"),
    ],
)
def test_a_trouble_with_the_folder_is_one_sentence_and_loses_nothing(
    trouble, cause, marked, lablib, tmp_path
):
    toy.write_files(tmp_path / "in1", {"s3/a.ipynb": RIGHT})
    with trouble(marked), pytest.raises((LabError, OSError)) as caught:
        lablib("grade in1 --out marks")
    assert re.fullmatch(f".*({cause}).*", str(caught.value))
    lablib("grade in1 --out marks")
    assert scores(marked) == {"s1": "3", "s2": "2.5", "s3": "3"}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a worker that holds the GIL")
@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_killed_run_keeps_its_marks_and_leaves_no_worker(sandboxed, tmp_path, toy_solutions, request):
    if sandboxed:
        request.getfixturevalue("bubblewrap")
    hangs = "def double(x):\n    held = open('spinning', 'w')\n    return sum(range(10**12))"
    toy.write_files(
        tmp_path / "in", {"s3/a.ipynb": RIGHT, "s4/a.ipynb": toy.worked(hangs), "s5/a.ipynb": HALF}
    )
    words = [sys.executable, "-m", "lablib", "grade", "in", "--out", "out", "--jobs", "1", "--timeout", "600"]
    words += ["--solutions", toy_solutions, *(() if sandboxed else ["--no-sandbox"])]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE) as run:

        def spinning():
            try:
                family = psutil.Process(run.pid).children(recursive=True)
                return any(toy.has_open(each, "spinning") for each in family) and family
            except psutil.Error:
                return False

        try:
            wait_until(lambda: [*tmp_path.glob("out/records/outcomes/*/*.json")])
            family = wait_until(spinning)
        finally:
            run.kill()
        assert (b"NO SANDBOX" in run.stderr.read()) != sandboxed

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, family)))
    summary = toy.grade(None, tmp_path / "out", None, timeout=8, jobs=1)[0]
    assert "Ran 2 now" in summary and scores(tmp_path / "out") == {"s3": "3", "s4": "2", "s5": "2"}
