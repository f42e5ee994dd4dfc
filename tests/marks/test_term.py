"""A term, through the commands of the manual."""

import csv
import io
import json
import zipfile

import nbformat
import pytest
import toy
from nbformat.v4 import new_markdown_cell
from nbgrader.api import Gradebook
from toy import add_lesson, filled

from lablib.errors import BadInput

RIGHT, HALF = toy.worked(), toy.worked(toy.WRONG)  # 3 and 2 of 3


def table(path, **options):
    return list(csv.reader(io.StringIO(path.read_text("utf-8-sig")), **options))


def blackboard(*users):
    head = '\ufeff"Last Name","First Name","Username","Student ID","Last Access",'
    head += (
        '"Toy [Total Pts: 3 Score] |11","Lab 2 [Total Pts: 4 Score] |12","Cubes [Total Pts: 6 Score] |13"\r\n'
    )
    return (
        head
        + "".join(f'"Student","{u.title()}","{u}","00{n}","=1+1","","",""\r\n' for n, u in enumerate(users))
    ).encode()


def test_three_weeks_of_a_class(lablib, tmp_path, results):
    private, marks = tmp_path / "private", tmp_path / "marks"
    add_lesson(private, "02_squares", "square", "return x * x", "square(2) == 4", "square(0) == 0")
    add_lesson(private, "03_cubes", "cube", "return x**3", "cube(2) == 8", "cube(3) == 27", essay=True)

    def download(week, attempts):
        names = {
            f"Lab_{week}_{user}_attempt_2026-10-{time}_work.ipynb": each
            for (user, time), each in attempts.items()
        }
        names |= {name.removesuffix("_work.ipynb") + ".txt": b"Name: A Student" for name in names}
        toy.write_files(tmp_path / f"week{week}", names)

    # Week 1: one student resubmits in time, one is a minute late, and one sends nothing.
    (tmp_path / "class.csv").write_bytes(blackboard("a_one", "b_one", "c", "d"))
    lablib("build --solutions private --lesson 01 --out handout")
    lablib("init work --from handout")
    assert [path.name for path in (tmp_path / "work").glob("*.ipynb")] == ["01_toy.ipynb"]
    download(
        1,
        {
            ("a_one", "01-10-00-00"): HALF,
            ("a_one", "02-16-59-59"): RIGHT,
            ("b_one", "02-17-01-00"): RIGHT,
            ("c", "02-09-00-00"): HALF,
        },
    )
    lablib(
        "grade week1 --out marks --solutions private --lesson 01 --roster class.csv "
        "--time-zone Europe/London --late-penalty 10 --due '2026-10-02 17:00'"
    )
    assert results("status", "raw_score", "penalty", "score") == {
        ("a_one", "01"): ("graded", "3", "0", "3"),
        ("b_one", "01"): ("graded", "3", "0.3", "2.7"),
        ("c", "01"): ("graded", "2", "0", "2"),
        ("d", "01"): ("missing", "", "", ""),
    }
    page = (marks / "feedback/b_one/01_toy.html").read_text()
    assert "You earned 3, less a late penalty of 0.3" in page and "17:00 (Europe/London)" in page
    toy.set_by_hand(marks, "c", score=0.5)

    # Week 2: e joins, c leaves, b has an extension, and a weak test is mended after students have begun.
    (tmp_path / "class.csv").write_bytes(blackboard("a_one", "b_one", "d", "e"))
    lablib("build --solutions private --lesson 02 --out handout")
    lablib("init work")
    begun, adds = tmp_path / "work/02_squares.ipynb", "def square(x):\n    return x + x"
    nbformat.write(filled(begun, square=adds), begun)
    said = lablib(
        "grade --out marks --lesson 02 --roster class.csv --due '2026-10-09 17:00' "
        "--extend 'b_one=2026-10-12 09:00'"
    )
    assert "Joined: e (E Student). Left: c (C Student)." in said
    add_lesson(private, "02_squares", "square", "return x * x", "square(3) == 9", "square(5) == 25")
    lablib("build --solutions private --lesson 02 --out handout")
    assert "Your answers, kept: square" in lablib("update work")
    assert "square(3) == 9" in begun.read_text() and "x + x" in begun.read_text()
    good = filled(begun, square="def square(x):\n    return x**2")
    download(
        2,
        {
            ("a_one", "09-12-00-00"): begun.read_bytes(),
            ("b_one", "11-23-00-00"): good,
            ("d", "11-17-00-01"): good,
            ("e", "09-08-00-00"): good,
        },
    )
    lablib("grade week2 --out marks --lesson 02")

    # Week 3: a written answer, which is marked for one student only. The clocks have gone back.
    lablib("build --solutions private --lesson 03 --out handout")
    both = filled(
        tmp_path / "handout/03_cubes.ipynb", cube="def cube(x):\n    return x**3", essay="It grows."
    )
    download(3, {("a_one", "25-12-30-00"): both, ("b_one", "24-09-00-00"): both})
    lablib("grade week3 --out marks --lesson 03 --due '2026-10-24 13:00'")
    toy.set_by_hand(marks, "a_one", "essay", 1, lesson="03_cubes")
    said = lablib("export marks class.csv --column '02=Lab 2'")

    # a: 3 + 0 + (4 + 1) less 20%, as 24.5 hours are two days.  b: 3 less 10% + 4.  d: 4 less 30%.
    assert [row[:1] + row[2:7] for row in table(marks / "term.csv")] == [
        ["student", "01_toy", "02_squares", "03_cubes", "total", "max_total"],
        ["a_one", "3", "0", "4", "7", "13"],
        ["b_one", "2.7", "4", "pending", "6.7", "13"],
        ["c", "2.5", "", "", "2.5", "13"],
        ["d", "missing", "2.8", "missing", "2.8", "13"],
        ["e", "missing", "4", "missing", "4", "13"],
    ]
    sent, original = table(marks / "export/filled-class.csv"), table(tmp_path / "class.csv")
    assert [row[5:] for row in sent[1:]] == [
        ["3", "0", "4"],
        ["2.7", "4", ""],
        ["", "2.8", ""],
        ["", "4", ""],
    ]
    assert [row[:5] for row in sent] == [row[:5] for row in original] and sent[0] == original[0]
    assert "Not sent, pending: b_one" in said and "Not sent, missing: d (D Student), e (E Student)" in said
    with Gradebook(f"sqlite:///{marks / 'gradebook.db'}") as book:
        assert sorted(student.id for student in book.students) == ["a_one", "b_one", "c", "d", "e"]
        assert book.find_submission("02_squares", "d").late_submission_penalty == pytest.approx(1.2)
        assert book.find_submission("02_squares", "b_one").total_seconds_late == 0


CANVAS = (
    "Student,ID,SIS User ID,SIS Login ID,Section,Toy (71),Other (72),Current Score\n"
    "    Points Possible,,,,,3.00,9.00,(read only)\n"
    '"One, Same",1001,s1,one,A,,5.00,55.6\n"One, Same",1002,s2,two,A,1.00,EX,\n'
    '"Né, Third",1003,s3,three,A,,,\n'
    '"Student, Test",9,,x,A,,,\n'
)


def test_canvas_goes_by_its_ids_and_takes_back_marks_and_feedback(lablib, tmp_path, send, results):
    (tmp_path / "class.csv").write_text(CANVAS, "utf-8")
    names = {
        "onesame_1001_51_a.ipynb": RIGHT,
        "onesame_LATE_1002_52_a.ipynb": HALF,
        "nethird_1004_53_a.ipynb": RIGHT,
    }
    said = send(
        names,
        "--roster class.csv --lesson 1 --time-zone UTC --late-penalty 50 --due 2020-01-01T09:00",
    )
    assert "gives no time" in said
    rows = results("score", "review", "late", "name")
    assert rows["1002", "01"][::3] == ("2", "Same One") and "calls it late" in rows["1002", "01"][2]
    assert "matches nobody" in rows["nethird_1004", "01"][1] and len(rows) == 4
    lablib("grade --out marks --lesson 1 --accept 1002")
    lablib("export marks class.csv --zero-missing")  # not while a file may be the missing student's
    assert (tmp_path / "marks/export/filled-class.csv").read_text("utf-8") == CANVAS.replace(
        "A,,5", "A,3,5"
    ).replace("1.00,EX", "2,EX")
    names = zipfile.ZipFile(tmp_path / "marks/export/01_toy-feedback.zip").namelist()
    assert names == ["onesame_1001_51_feedback-01_toy.html", "onesame_LATE_1002_52_feedback-01_toy.html"]

    toy.set_by_hand(tmp_path / "marks", "nethird_1004", score=0.25, comment="Kept.")
    lablib("grade --out marks --match nethird_1004=three")
    assert results("score", "review")["1003", "01"] == ("2.25", "")
    assert "Ran 0" in lablib("grade in1 --out marks") and len(results()) == 3
    assert "Kept." in (tmp_path / "marks/feedback/1003/01_toy.html").read_text()
    (tmp_path / "ten.csv").write_text(CANVAS.replace("3.00,9", "10.00,9"), "utf-8")
    with pytest.raises(BadInput, match="out of 10"):
        lablib("export marks ten.csv")
    lablib("export marks ten.csv --scale")
    assert [row[5] for row in table(tmp_path / "marks/export/filled-ten.csv")[2:5]] == ["10", "6.67", "7.5"]


def test_a_moodle_student_is_one_person_and_two_of_one_name_are_two(lablib, tmp_path, send, results):
    add_lesson(
        tmp_path / "private", "02_squares", "square", "return x * x", "square(2) == 4", "square(0) == 0"
    )
    squares = {"cells": [{"cell_type": "code", "source": "def square(x):\n    return x * x"}]}
    file = "{}_assignsubmission_file/a.ipynb".format
    send(
        {file("Lone Name_11"): RIGHT, file("Same Name_12"): RIGHT, file("Same Name_13"): HALF},
    )
    send({file("Lone Name_21"): squares, file("Same Name_22"): squares})
    rows = results("score", "review")
    assert len({student for student, _ in rows}) == 5  # without a worksheet, nothing says who is who

    def worksheet(name, ids, most):
        people = zip(
            ids, ["Lone Name", "Same Name", "Same Name"], ["l@x.test", "a@x.test", "b@x.test"], strict=True
        )
        lines = [f'"Participant {n}","{who}",{mail},,{most}' for n, who, mail in people]
        (tmp_path / name).write_text(
            "\n".join(['Identifier,"Full name","Email address",Grade,"Maximum Grade"', *lines])
        )
        lablib(f"grade --out marks --roster {name}")

    worksheet("1.csv", [11, 12, 13], 3)
    worksheet("2.csv", [21, 23, 22], 4)
    assert [row[:1] + row[2:5] for row in table(tmp_path / "marks/term.csv")[1:]] == [
        ["a@x.test", "3", "missing", "3"],
        ["b@x.test", "2", "4", "6"],
        ["l@x.test", "3", "4", "7"],
    ]
    (tmp_path / "3.csv").write_text(
        (tmp_path / "1.csv").read_text().replace("Participant 1", "Participant 3")
    )
    with pytest.raises(BadInput, match="another assignment"):
        lablib("export marks 3.csv --lesson 1")
    lablib("export marks 2.csv --zero-missing")
    assert [row[3] for row in table(tmp_path / "marks/export/filled-2.csv")[1:]] == ["4", "0", "4"]
    names = zipfile.ZipFile(tmp_path / "marks/export/02_squares-feedback.zip").namelist()
    assert names[0] == "Same Name_22_assignsubmission_file/02_squares.html"


def test_brightspace_goes_by_names_and_asks_where_two_are_alike(lablib, tmp_path, send, results):
    text = (
        "OrgDefinedId;Username;Last Name;First Name;Toy Points Grade <Numeric MaxPoints:3>;"
        "End-of-Line Indicator\r\n"
        "#01;#u1;Öne;Lone;;#\r\n#02;#u2;Name;Same;;#\r\n#03;#u3;Name;Same;;#\r\n"
    )
    (tmp_path / "class.csv").write_bytes(text.encode("utf-8-sig"))
    names = {
        "71-5 - Lone Öne - Oct 6, 2026 100 PM - a.ipynb": RIGHT,
        "71-5 - Lone Öne - Oct 6, 2026 1000 AM/a.ipynb": HALF,
        "72-5 - Same Name - Oct 6, 2026 1205 AM - a - b.ipynb": HALF,
        "index.html": b"",
    }
    send(
        names,
        "--roster class.csv --lesson toy --time-zone Asia/Tokyo --due '2026-10-06 12:00' --late-penalty 25",
    )
    rows = results("score", "review")
    assert (
        rows["u1", "01"] == ("2.25", "")
        and "u2 (Same Name) or u3 (Same Name)" in rows["Same Name_72", "01"][1]
        and len(rows) == 4
    )
    lablib("grade --out marks --match 'Same Name_72=3'")
    lablib("export marks class.csv")
    wanted = text.replace("Lone;;", "Lone;2,25;").replace("#u3;Name;Same;;", "#u3;Name;Same;2;")
    assert (tmp_path / "marks/export/filled-class.csv").read_bytes() == wanted.encode("utf-8-sig")


GRADESCOPE = """---
submission_1:
  :submitters:
  - {':name': Lone Name, ':sid': '007', ':email': l@x.test}
  :created_at: 2026-10-02 11:00:00.000000000 -07:00
submission_2:
  :submitters: [{':name': One, ':email': a@x.test}, {':name': Two, ':email': b@x.test}]
  :created_at: !ruby/object:Time 2026-10-02 11:00:00.000000000 Z
"""


@pytest.mark.parametrize(
    ("contents", "wanted"),
    [
        (
            {
                "x/submission_metadata.yml": GRADESCOPE.encode(),
                "x/submission_1/a.ipynb": RIGHT,
                "x/submission_2/a.ipynb": HALF,
            },
            {"l@x.test": ("3", "1 h"), "a@x.test & b@x.test": ("2", "")},
        ),
        (
            {
                "submitted/one/week/a.ipynb": RIGHT,
                "submitted/one/week/timestamp.txt": b"2026-10-02 17:05:00.0 UTC",
            },
            {"one": ("3", "5 min")},
        ),
        (
            {
                "anon_a1B2c_5_a.ipynb": HALF,
                "LATE_anon_a1B2c_6_a.ipynb": RIGHT,
                "anon_12345_7_a.ipynb": HALF,
                "anon_x_link.html": b"",
            },
            {"anon_a1B2c": ("3", "no time"), "anon_12345": ("2", "no time"), "anon_x": ("", "")},
        ),
        (
            {
                "week_2_a_b_attempt_2026-10-02-16-00-00_x.ipynb": RIGHT,
                "week_2_a_b_attempt_2026-10-03-16-00-00_x.ipynb": toy.with_saved_pass(toy.worked()),
                "week_2_a_b_attempt_2026-10-03-16-00-00.txt": b"Name: A (B) Student (a_b)\nAssignment",
            },
            {"a_b": ("3", "")},
        ),
    ],
    ids=["gradescope", "nbgrader", "anonymous canvas", "blackboard, the same work again"],
)
def test_each_layout_gives_its_students_attempts_and_times(contents, wanted, lablib, tmp_path, send):
    send(contents, "--lesson 01 --time-zone UTC --due '2026-10-02 17:00'")
    rows = toy.grades(tmp_path / "marks")
    assert {name: row["score"] for name, row in rows.items()} == {
        name: each[0] for name, each in wanted.items()
    }
    assert all(
        late in rows[name]["late"] and bool(late) == bool(rows[name]["late"])
        for name, (_, late) in wanted.items()
    )


def test_a_roster_that_comes_after_the_marks_and_an_instructors_own_plugin(lablib, tmp_path, send, results):
    send(
        {
            "T_one_attempt_2026-10-03-16-00-00_x.ipynb": RIGHT,
            "T_x_attempt_2026-10-01-16-00-00_x.ipynb": RIGHT,
        },
    )
    (tmp_path / "class.csv").write_text(
        "\n Name \tStudent_ID\tUsername\n\nOne Student\t0042\tONE\nOther\t43\t\n"
    )
    with (tmp_path / "marks/nbgrader_config.py").open("a") as config:
        config.write("c.LateSubmissionPlugin.penalty_method = 'zero'\n")
    lablib(
        "grade --out marks --roster class.csv --lesson 1 --time-zone UTC --due '2026-10-02 17:00' --match x="
    )
    assert results("status", "score", "review") == {
        ("0042", "01"): ("graded", "0", ""),
        ("43", "01"): ("missing", "", ""),
        ("x", "01"): ("graded", "3", ""),
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--due '2026-10-02 17:00'", "--lesson"),
        ("--lesson 1 --due '2026-10-02 17:00'", "time zone"),
        ("--lesson 1 --time-zone UTC --due 2026-10-02", "date with a time"),
        ("--lesson 1 --time-zone UTC --due 2026-10-02+01:00", "date with a time"),
        ("--lesson 1 --time-zone Europe/London --due '2026-10-25 01:30'", "clocks change"),
        ("--time-zone London", "no time zone"),
        ("--lesson 9", "not one lesson"),
        ("--without triple", "no exercise triple"),
        ("--roster twice.csv", "there twice"),
        ("--roster old.csv", "not UTF-8"),
        ("--match nobody=x", "No download has named"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused(options, words, lablib, tmp_path):
    (tmp_path / "twice.csv").write_text("name\nSame\nSame\n")
    (tmp_path / "old.csv").write_text("name\nÖne\n", "latin-1")
    with pytest.raises(BadInput, match=words):
        lablib(f"grade --out marks --solutions private {options}")


def test_an_exercise_that_is_left_out_counts_nowhere_and_a_mismatch_is_told(lablib, tmp_path, send, results):
    source = toy.solution()
    source.cells.insert(5, new_markdown_cell("### Exercise\n\n*Further · easy*", id="about_root"))
    toy.write_solutions(tmp_path / "private", source)
    lablib("build --solutions private --out handout --core")
    theirs = filled(tmp_path / "handout/01_toy.ipynb", double=toy.DOUBLE)
    assert "is not marked" in theirs.cells[5].source and toy.HIDDEN_INPUT not in json.dumps(theirs)
    send({"one/a.ipynb": theirs})
    assert "not marked in the handout" in toy.grades(tmp_path / "marks")["one"]["review"]
    for line in "grade --out marks --without root", "grade in1 --out marks":
        lablib(line)
        assert results("score", "max_score", "review") == {("one", "01"): ("1", "1", "")}
    lablib("grade --out marks --all")
    assert results("max_score") == {("one", "01"): ("3",)}
    lablib("grade --out marks --core")
    assert results("score", "max_score", "review") == {("one", "01"): ("1", "1", "")}


def test_the_advice_on_a_new_exercise_keeps_what_was_left_out(lablib, tmp_path, send, results):
    send({"one/a.ipynb": RIGHT}, "--without root")
    changed = toy.solution()
    changed.cells += [toy.answer_cell("half", "return x / 2"), toy.cell("assert half(2) == 1", "t", points=5)]
    nbformat.write(changed, tmp_path / "private/01_toy.ipynb")
    advice = lablib("grade in1 --out marks").partition(", give ")[2].partition(".\n")[0]
    lablib(f"grade --out marks {advice}")
    assert results("max_score") == {("one", "01"): ("6",)}
    lablib("grade --out marks --without half")
    assert results("max_score") == {("one", "01"): ("1",)}


def test_init_from_a_handout_says_that_a_copy_of_another_must_be_updated(lablib, tmp_path):
    lablib("build --solutions private --out whole")
    lablib("build --solutions private --out handout --without root")
    assert "newer" not in lablib("init work --from whole")
    assert "update work" in lablib("init work --from handout")
    lablib("update work")
    assert "newer" not in lablib("init work")
    assert "is not marked" in (tmp_path / "work/01_toy.ipynb").read_text("utf-8")


def test_a_namesake_with_another_address_and_a_group_are_left_to_a_person(lablib, tmp_path, send):
    (tmp_path / "class.csv").write_text("id,name,email\n1,Lone Name,other@x.test\n2,One,a@x.test\n")
    contents = {
        "submission_metadata.yml": GRADESCOPE.encode(),
        "submission_1/a.ipynb": RIGHT,
        "submission_2/a.ipynb": HALF,
    }
    send(contents, "--roster class.csv")
    rows = toy.grades(tmp_path / "marks")
    assert rows["1"]["status"] == rows["2"]["status"] == "missing"
    assert "matches nobody" in rows["l@x.test"]["review"] and "group" in rows["a@x.test & b@x.test"]["review"]


def test_export_keeps_an_excusal_and_lists_each_mark_that_it_replaces(lablib, tmp_path, send):
    (tmp_path / "class.csv").write_text("id,Toy\na,EX\nb,1.5\nc,2\nd,\n")
    send({"a/a.ipynb": RIGHT, "b/a.ipynb": RIGHT}, "--roster class.csv")
    said = lablib("export marks class.csv --zero-missing")
    assert (tmp_path / "marks/export/filled-class.csv").read_text() == "id,Toy\na,EX\nb,3\nc,2\nd,0\n"
    assert "b (1.5 -> 3)" in said and "c (the file keeps 2)" in said


def test_a_new_due_date_or_zone_moves_no_extension_in_silence(lablib, tmp_path, send, results):
    contents = {"a/w/a.ipynb": RIGHT, "a/w/timestamp.txt": b"2026-10-04 17:00:00.4 UTC"}
    dates = "--due '2026-10-02 17:00' --extend 'a=2026-10-04 17:00'"
    send(contents, f"--lesson 1 --time-zone UTC --late-penalty 50 {dates}")
    lablib("grade --out marks --lesson 1 --due '2026-10-01 17:00'")
    assert results("score", "late") == {("a", "01"): ("3", "")}
    assert "2026-10-02 02:00 (Asia/Tokyo)" in lablib("grade --out marks --time-zone Asia/Tokyo")
