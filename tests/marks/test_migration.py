"""Marks folders that the earlier releases wrote, each with the downloads and solutions that it came from."""

import json
import shutil
from pathlib import Path

import pytest
import toy

from labcourse import files
from labcourse.jobs import Verdict
from labcourse.ledger.gradebook import Gradebook
from lablib.errors import BadInput


@pytest.fixture
def unpack(tmp_path):
    def run(number):
        shutil.unpack_archive(Path(__file__).parents[1] / f"data/format_{number}.zip", tmp_path)

    return run


def tables(marks):
    """All that the tables say, less the wording of notes and flags."""
    rows = [row for name in ("grades.csv", "exercises.csv") for row in toy.rows(marks / name)]
    return [row | {name: bool(row[name]) for name in ("note", "review") if name in row} for row in rows]


def assert_same(marks, before):
    assert [
        {name: row[name] for name in old} for old, row in zip(before, tables(marks), strict=True)
    ] == before


@pytest.mark.parametrize(("number", "folder"), [(1, "marks"), (2, "marks"), (2, "moodle")])
def test_it_opens_whole_and_runs_nothing(number, folder, unpack, lablib, judges, tmp_path):
    unpack(number)
    before = tables(tmp_path / folder)
    for _ in range(2):
        assert "changed" not in lablib(f"grade --out {folder}") and not judges.ran
        assert_same(tmp_path / folder, before)
    assert "lablib.grading" not in (tmp_path / folder / "nbgrader_config.py").read_text()
    assert json.loads((tmp_path / folder / "records/course.json").read_text())["format"] == 3


def test_format_1_keeps_its_comment_and_flags_and_knows_its_attempt(unpack, lablib, tmp_path):
    unpack(1)
    toy.write_files(tmp_path / "older", {"first_1101_4000_01_toy.ipynb": toy.worked(toy.WRONG)})
    lablib("grade older --out marks --lesson 01")
    rows = toy.rows(tmp_path / "marks/grades.csv")
    assert [row["score"] for row in rows] == ["3", "2", "0", "2.5", ""]
    assert [row["student"] for row in rows if row["review"]] == ["fourth_1104", "third_1103"]
    assert (
        "Half a mark: it is right at 1." in (tmp_path / "marks/feedback/second_1102/01_toy.html").read_text()
    )


@pytest.mark.slow
def test_format_1_is_marked_the_same_by_real_judges(unpack, tmp_path):
    unpack(1)
    before = tables(tmp_path / "marks")
    assert "Ran 4 now" in toy.grade(tmp_path / "download", tmp_path / "marks", None)[0]
    assert_same(tmp_path / "marks", before)


def test_format_2_is_marked_the_same_again_and_goes_on(unpack, lablib, results, judges, tmp_path):
    unpack(2)
    lablib("grade --out marks")
    before = results("status", "score", "penalty", "late", "review")
    for line in "week1 --lesson 01", "again --lesson 01", "copies", "week3 --lesson 03":
        lablib(f"grade {line} --out marks --solutions solutions")
    after = results("status", "score", "penalty", "late", "review")
    # The PDF has found its lesson, and these judges word a failure in their own way.
    assert (
        judges.ran
        and after.pop(("pdf", "01"))[0] == "unreadable"
        and "passed in" in after.pop(("doubt", "01"))[4]
    )
    assert after == {key: before[key] for key in after} and len(after) == len(before) - 2
    toy.write_files(
        tmp_path / "new", {toy.attempt("waiting", 19): toy.worked(), toy.attempt("absent", 3): toy.worked()}
    )
    lablib("grade new --out marks --lesson 01 --accept stale")
    rows = results("score", "review")
    assert [rows[each, "01"] for each in ("waiting", "absent", "stale")] == [
        ("3", ""),
        ("2.7", ""),
        ("2", ""),
    ]


def test_a_roster_can_still_claim_the_rows_that_moodles_names_had_joined(unpack, lablib, tmp_path):
    unpack(2)
    (tmp_path / "class.csv").write_text("id,name\nl,Lone Name\no,Other Name\n")
    lablib("grade --out moodle --roster class.csv")
    assert [(r["student"], r["01_toy"], r["03_cubes"]) for r in toy.rows(tmp_path / "moodle/term.csv")] == [
        ("l", "1", "pending"),
        ("o", "0", "missing"),
    ]


@pytest.mark.parametrize(
    "at", ["files/", "gradebook-before", "ledger-", "course.json", "config", "autograded", "db"]
)
def test_a_migration_that_is_cut_short_loses_nothing(at, unpack, lablib, monkeypatch, tmp_path):
    unpack(2)
    before, write = tables(tmp_path / "marks"), files.write

    def die(*_):
        raise SystemExit(137)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            files,
            "write",
            lambda path, data: die() if at in path.as_posix().split("/marks/")[1] else write(path, data),
        )
        patch.setattr(Gradebook, "write", die)
        lablib("grade --out marks")
    lablib("grade --out marks")
    assert_same(tmp_path / "marks", before)


def test_a_refused_command_migrates_nothing_and_a_later_format_is_refused(unpack, lablib, tmp_path):
    unpack(2)
    before = toy.snapshot(tmp_path)
    with pytest.raises(BadInput, match="no file"):
        lablib("grade --out marks --late-penalty 30 --roster absent.csv")
    assert toy.snapshot(tmp_path) == before
    (tmp_path / "marks/records/course.json").write_text('{"format": 99}')
    with pytest.raises(BadInput, match="newer lablib"):
        lablib("grade --out marks")


def test_an_answer_that_a_stricter_check_now_fails_is_flagged(unpack, lablib, results, judges):
    def stricter(job, usual=judges.judge):
        result = usual(job)
        result.verdicts |= {} if job.reveal else {"test_root": Verdict("is too loose")}
        return result

    unpack(2)
    judges.judge = stricter
    lablib("grade --out marks --lesson 01 --solutions solutions")
    assert results("score", "review")["extended", "01"] == (
        "1",
        "root passed before the upgrade, but now fails (is too loose)",
    )


def test_no_0_is_sent_unasked_where_an_earlier_release_may_have_lost_a_pdf(unpack, lablib, tmp_path):
    unpack(2)
    (tmp_path / "book.csv").write_text("id,Cubes\nextended,\nabsent,\nlate,\n")
    rows = [row for row in toy.rows(tmp_path / "marks/grades.csv") if row["lesson"] == "03_cubes"]
    toy.write_files(tmp_path / "more", {toy.attempt(row["student"], 9, "a.pdf"): b"%" for row in rows[1:5]})
    lablib("grade more --out marks --lesson 03")  # or so many are missing that all are held
    for options, zeros in ("", ["", "0"]), ("--lesson 03", ["0", "0"]):
        lablib(f"export marks book.csv --zero-missing {options}")
        assert [row["Cubes"] for row in toy.rows(tmp_path / "marks/export/filled-book.csv")][:2] == zeros


def test_format_1_gives_no_lesson_the_file_of_another(unpack, lablib, results, tmp_path):
    unpack(1)
    listing = "file,student,outcome\nfirst_1101_6000_work.ipynb,first_1101,marked\n"
    (tmp_path / "marks/files.csv").write_text(listing)
    lablib("grade --out marks")
    assert "first_1101_6000" not in (tmp_path / "marks/records/ledger-00001.json").read_text()
