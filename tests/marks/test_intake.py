"""Whose file is it, which lesson, and which attempt counts."""

import io
import json
import os
import zipfile

import pytest
import toy
from filelock import FileLock

from labcourse.jobs import Verdict
from labcourse.ledger import intake
from labcourse.ledger.cases import cases
from labcourse.ledger.course import Course
from labcourse.ledger.facts import Facts, safe_id
from labcourse.ledger.outcomes import Outcome
from labcourse.ledger.rows import rows_of
from labcourse.lms import downloads, owners
from labcourse.notebooks.submission import Notebook
from lablib.errors import BadInput

GOOD, BAD, BLANK = toy.saved(toy.worked()), toy.saved(toy.worked(toy.WRONG)), toy.saved(toy.UNTOUCHED)
CUT = GOOD[:-60]


def zipped(contents):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def take(tmp_path, toy_solutions, lesson_reader):
    """Each student's rows from one download, with nothing run or written."""
    known = {path.stem: lesson_reader(path) for path in toy_solutions.iterdir()}
    passes = Outcome({}, dict.fromkeys(("test_double", "test_root"), Verdict()))
    (tmp_path / "scratch").mkdir()

    def run(source, layout=""):
        if isinstance(source, dict):
            source = toy.write_files(tmp_path, {"class.zip": zipped(source)}) / "class.zip"
        found = downloads.Unpacker(tmp_path / "scratch").download(source)
        owned = owners.owners([file for file in found if not file.is_litter], source, known, layout)
        hand_ins = intake.read(Course(tmp_path / "marks", FileLock(tmp_path / "lock")), owned, known, ())
        students = {}
        for key, row in rows_of(cases(Facts(hand_ins=hand_ins), None), known, lambda *_: passes).items():
            students.setdefault(key.student, []).append(row)
        return students

    return run


LAYOUTS = {
    "folders": (["s1/01_toy.ipynb", "s2/work/x.ipynb"], ["s1", "s2"]),
    "one folder": (["s1/01_toy.ipynb"], ["s1"]),
    "one folder, two copies": (["s1/a.ipynb", "s1/b.ipynb"], ["s1"]),
    "loose files": (["s1.ipynb", "s.2.ipynb"], ["s.2", "s1"]),
    "wrapped": (["week 1/all/s1/a.ipynb", "week 1/all/s2/a.ipynb"], ["s1", "s2"]),
    "wrapped loose files": (["class/s1.ipynb", "class/s2.ipynb"], ["s1", "s2"]),
    "one student's own": (["01_toy.ipynb"], ["class"]),
    "canvas": (["sone_11_501_01_toy.ipynb", "stwo_LATE_12_502_01_toy-1.ipynb"], ["sone_11", "stwo_12"]),
    "canvas namesakes": (["sone_11_501_a.ipynb", "sone_12_502_a.ipynb"], ["sone_11", "sone_12"]),
    "canvas, wrapped": (["x/sone_11_501_a.ipynb", "x/stwo_12_502_a.ipynb"], ["sone_11", "stwo_12"]),
    "dated, not canvas": (["s1/hw_2030_1201_a.ipynb", "s2/a.ipynb"], ["s1", "s2"]),
    "moodle": (
        ["x/Student One_71_assignsubmission_file_/a.ipynb", "x/Student Two_72_assignsubmission_file_a.ipynb"],
        ["Student One_71", "Student Two_72"],
    ),
    "windows": (["s1\\a.ipynb", "s2\\a.IPYNB"], ["s1", "s2"]),
    "renamed by a browser": (["s1/a.ipynb.txt", "s2/a.json"], ["s1", "s2"]),
    "litter": (["s1/a.ipynb", "__MACOSX/s1/._a.ipynb", "s1/.ipynb_checkpoints/a.ipynb", ".DS_Store"], ["s1"]),
    "any script": (
        ["学生一/a.ipynb", "طالب/a.ipynb", "e\u0301le\u0300ve/a.ipynb"],
        ["élève", "طالب", "学生一"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_students(layout, take):
    names, students = LAYOUTS[layout]
    found = take(dict.fromkeys(names, GOOD))
    assert sorted(found) == students
    assert all([(c.lesson, c.status) for c in rows] == [(toy.NAME, "graded")] for rows in found.values())


@pytest.mark.parametrize(
    "names",
    [
        ["lab_2_1001_a.ipynb", "lab_2_1002_b.ipynb"],
        ["week_3_5501_01_toy.ipynb", "week_3_5502_01_toy.ipynb"],
        ["cs_101_2001_first.ipynb", "cs_101_2002_second.ipynb"],
    ],
)
def test_names_that_can_be_read_in_two_ways_are_asked_about(names, take):
    download = dict(zip(names, (GOOD, BAD), strict=True))
    with pytest.raises(BadInput, match="two ways.*--layout canvas.*--layout files"):
        take(download)
    assert len(take(download, "files")) == 2 and len(take(download, "canvas")) == 1


def test_a_folder_that_may_hold_several_students_is_never_one_in_silence(take):
    download = {"group a/s1.ipynb": GOOD, "group a/s2.ipynb": GOOD, "group b/s3.ipynb": GOOD}
    assert "--layout" in take(download)["group a"][0].review
    assert sorted(take(download, "files")) == ["group a/s1", "group a/s2", "group b/s3"]
    assert take(download, "folders")["group a"][0].review == ""


@pytest.mark.parametrize(
    "names",
    [
        ("s/a.ipynb", "s/helper.py"),
        ("s/work/a.ipynb", "s/helper.py"),
        ("sone_11_501_a.ipynb", "sone_11_502_helper.py"),
        ("sone_11_501_a-1.ipynb", "sone_11_502_helper-1.py"),
        ("S One_71_assignsubmission_file_/a.ipynb", "S One_71_assignsubmission_file_/helper.py"),
    ],
)
def test_a_helper_goes_beside_its_notebook_under_its_own_name(names, take):
    [[row]] = take({names[0]: GOOD, names[1]: b"K = 2"}).values()
    assert list(dict(row.attempt.helpers)) == ["helper.py"]


def test_a_single_notebook_and_a_students_own_zip(take, tmp_path):
    assert list(take(toy.write_files(tmp_path, {"s1.ipynb": GOOD}) / "s1.ipynb")) == ["s1"]
    found = take(
        {"sone_11_501_work.zip": zipped({"work/a.ipynb": GOOD}), "s2.zip": zipped({"a.ipynb": GOOD})}
    )
    assert {name: rows[0].status for name, rows in found.items()} == {
        "sone_11": "graded",
        "s2": "graded",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_declare_its_encoding(encoding, take, tmp_path):
    name = "élève".encode(encoding)
    data = zipped({"Q" * len(name) + "/a.ipynb": GOOD}).replace(b"Q" * len(name), name)
    assert list(take(toy.write_files(tmp_path, {"a.zip": data}) / "a.zip")) == ["élève"]


ATTEMPTS = {
    "copy beside the original": (
        {"s/01_toy.ipynb": BLANK, "s/01_toy (1).ipynb": GOOD},
        "graded",
        "",
    ),
    "the same work twice": ({"s/a.ipynb": GOOD, "s/b.ipynb": GOOD + b"\n"}, "graded", "2 files"),
    "two worked copies": ({"s/a.ipynb": GOOD, "s/b.ipynb": BAD}, "ambiguous", "s/a.ipynb, s/b.ipynb"),
    "resubmitted": (
        {"s_11_99_a.ipynb": GOOD, "s_11_100_a-1.ipynb": BAD},
        "graded",
        "latest worked attempt, s_11_100",
    ),
    "late": ({"s_1_7_a.ipynb": GOOD, "s_LATE_1_8_a.ipynb": BAD}, "graded", "earns most, s_1_7"),
    "original uploaded last": ({"s_11_7_a.ipynb": GOOD, "s_11_8_a.ipynb": BLANK}, "graded", ""),
    "latest is cut short": ({"s_11_7_a.ipynb": GOOD, "s_11_8_a.ipynb": CUT}, "unreadable", "cut short"),
    "cut short beside the original": ({"s/a.ipynb": BLANK, "s/b.ipynb": CUT}, "unreadable", "s/b.ipynb"),
    "cut short beside a good copy": (
        {"s/a.ipynb": GOOD, "s/b.ipynb": CUT},
        "graded",
        "b.ipynb cannot be read",
    ),
    "empty": ({"s/01_toy.ipynb": b""}, "unreadable", "not valid JSON"),
    "other JSON": ({"s/01_toy.ipynb": b'{"cells": [1]}'}, "unreadable", "not a Jupyter notebook"),
    "odd cell": ({"s/a.ipynb": GOOD.replace(b'"code"', b'"Code"')}, "unreadable", "unknown type 'Code'"),
    "deep JSON": ({"s/01_toy.ipynb": b"[" * 100_000}, "unreadable", "not valid JSON"),
    "another course": ({"s/a.ipynb": b'{"cells": []}'}, "unreadable", "no exercise of this course"),
    "only a PDF": ({"s/01_toy.pdf": b"%PDF"}, "unreadable", "01_toy.pdf: it is not a notebook"),
    "a PDF as well": ({"s/a.pdf": b"%PDF", "s/a.ipynb": GOOD}, "graded", ""),
    "a broken zip": ({"s/a.zip": zipped({"a.ipynb": GOOD})[:-30]}, "unreadable", "not a zip file"),
    "too large": ({"s/01_toy.ipynb": b" " * 51_000_000}, "unreadable", "limit of 50 MB"),
    "too much code": (
        {"s/a.ipynb": toy.saved(toy.worked(after=["#" * 10**6]))},
        "unreadable",
        "limit of 1,000,000",
    ),
    "zips in zips": ({"s/a.zip": zipped({"b.zip": zipped({"c.zip": zipped({})})})}, "unreadable", "3 deep"),
}


@pytest.mark.parametrize("case", ATTEMPTS)
def test_the_attempt_that_counts_or_the_reason(case, take):
    contents, status, note = ATTEMPTS[case]
    [[row]] = take(contents).values()
    assert row.status == status and note in row.note
    assert status != "graded" or row.attempt.kind == "worked"


def test_a_lesson_with_no_exercises_is_passed_over(take, toy_solutions):
    found = take({"s/00_start.ipynb": (toy_solutions / "00_start.ipynb").read_bytes(), "s/a.ipynb": GOOD})
    assert [row.lesson for row in found["s"]] == [toy.NAME]


def test_functions_copied_into_another_lesson_do_not_make_it_this_one(take, toy_solutions):
    other = json.loads((toy_solutions / "00_start.ipynb").read_bytes())
    other["cells"].append({"cell_type": "code", "source": f"{toy.WRONG}\n{toy.ROOT}"})
    [row] = take({"s/other.ipynb": toy.saved(other), "s/a.ipynb": GOOD})["s"]
    assert (row.status, row.attempt.name) == ("graded", "s/a.ipynb")


def test_code_in_a_file_that_the_notebook_writes_or_runs_is_work(lesson):
    def work(*cells):
        return Notebook(toy.saved(toy.worked(toy.stub("double"), toy.stub("root"), after=cells))).work(lesson)

    right, wrong = (
        work(f"%%writefile mine.py\n{each}", "%run -i mine.py") for each in (toy.DOUBLE, toy.WRONG)
    )
    assert right and right != wrong and work("%run -i mine.py") and not work("%time 1")


def test_every_way_of_saving_gives_the_same_cells():
    windows = json.loads(GOOD)
    for cell in windows["cells"]:
        cell["source"] = cell["source"].replace("\n", "\r\n").splitlines(keepends=True)
    forms = GOOD, GOOD.decode().encode("utf-16"), GOOD.decode().encode("utf-8-sig"), toy.saved(windows)
    cells = [Notebook(data).code for data in forms]
    assert toy.DOUBLE in cells[0] and all(each == cells[0] for each in cells)


def test_a_zip_writes_nothing_outside_its_scratch_folder(take, tmp_path):
    found = take({"../s1/a.ipynb": GOOD, f"{tmp_path}/outside.ipynb": GOOD})
    assert found["s1"][0].status == "graded"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["class.zip", "scratch"]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_link_to_the_solution_is_not_followed(take, tmp_path, toy_solutions):
    (tmp_path / "class/s").mkdir(parents=True)
    (tmp_path / "class/s/01_toy.ipynb").symlink_to(toy_solutions / "01_toy.ipynb")
    [row] = take(tmp_path / "class")["s"]
    assert row.status == "unreadable" and "link" in row.note


def test_a_download_past_a_limit_is_refused_before_it_is_unpacked(take, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_FILES", 1000)
    with zipfile.ZipFile(tmp_path / "big.zip", "w") as archive:
        archive.writestr("s/a.ipynb", GOOD)
        archive.getinfo("s/a.ipynb").file_size = 11 * 1000**3
    with pytest.raises(BadInput, match="limit of 10 GB"):
        take(tmp_path / "big.zip")
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        archive.writestr("s/a.ipynb", GOOD)
        archive.filelist *= downloads.MOST_FILES + 1
    with pytest.raises(BadInput, match="limit of 1,000 files"):
        take(tmp_path / "many.zip")
    assert not any((tmp_path / "scratch").iterdir())


def test_ids_are_safe_and_stay_distinct():
    names = ["a,b", "a_b", 'a"b', "..", "=1+1", "-1", "<b>", "x" * 300, "x" * 301]
    ids = [safe_id(name) for name in names]
    assert len(set(ids)) == len(names)
    assert all(len(each) < 60 and each[0] not in ".=-" and not set(each) & set(',"<>+') for each in ids)
    assert safe_id("छात्र एक_71") == "छात्र एक_71"
