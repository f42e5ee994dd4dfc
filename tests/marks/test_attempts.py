"""Which attempt counts, and what its lateness costs."""

import shutil

import pytest
import toy
from toy import attempt

from labcourse.notebooks import release
from lablib.errors import BadInput

RIGHT, HALF, CUT = toy.worked(), toy.worked(toy.WRONG), toy.saved(toy.worked())[:-60]
NOISY = toy.worked(after=["print('again')"])
CHANGED = toy.worked("def double(x):\n    print(x)\n    return x + x")
DUE = "--lesson 01 --time-zone Europe/London --due '2026-10-02 17:00'"
PENALTY = f"{DUE} --late-penalty 10"
CANVAS, LATE = "s_11_501_a.ipynb", "s_LATE_11_502_a-1.ipynb"


def stamped(time):
    return {"s/w/a.ipynb": RIGHT, "s/w/timestamp.txt": f"2026-10-02 {time}".encode()}


# The options, the downloads in order, the score, and some words of the review or "" for none.
STORIES = {
    "saved again and sent late": (PENALTY, [{attempt("s", 1): RIGHT}, {attempt("s", 5): NOISY}], "3", ""),
    "a worse late attempt": (PENALTY, [{attempt("s", 1): RIGHT}, {attempt("s", 3): HALF}], "3", ""),
    "a better late attempt": (PENALTY, [{attempt("s", 1): HALF}, {attempt("s", 3): RIGHT}], "2.7", ""),
    "better, but too late": (PENALTY, [{attempt("s", 1): HALF}, {attempt("s", 9): RIGHT}], "2", ""),
    "a worse attempt in time": (PENALTY, [{attempt("s", 1): RIGHT}, {attempt("s", 2): HALF}], "2", ""),
    "late with no penalty": (DUE, [{attempt("s", 1): HALF}, {attempt("s", 9): RIGHT}], "3", "set a penalty"),
    "a late file is cut": (
        PENALTY,
        [{attempt("s", 1): RIGHT}, {attempt("s", 3): CUT}],
        "3",
        "cannot be read",
    ),
    "the last in time is cut": (PENALTY, [{attempt("s", 1): RIGHT}, {attempt("s", 2): CUT}], "", "has 3"),
    "the last in time is a PDF": (
        PENALTY,
        [{attempt("s", 1): HALF}, {attempt("s", 2, "a.pdf"): b"%"}],
        "2",
        "a.pdf",
    ),
    "the last in time is a script": (
        PENALTY,
        [{attempt("s", 1): HALF}, {attempt("s", 2, "a.py"): b"f = lablib.yours_or_ours()\nlablib.check()"}],
        "2",
        "a.py: it is not a notebook",
    ),
    "a PDF beside the notebook": (
        PENALTY,
        [{attempt("s", 1): HALF}, {attempt("s", 1, "a.pdf"): b"%"}],
        "2",
        "",
    ),
    "a copy of either of two PDFs": (
        PENALTY,
        [{attempt("s", day, "a.pdf"): b"%" for day in (1, 5)}, {"s/x.ipynb": RIGHT}],
        "2.1",
        "no time of its own",
    ),
    "two attachments": (
        "--layout canvas",
        [{"s_11_500_final.ipynb": RIGHT, CANVAS: HALF}],
        "2",
        "final.ipynb earns more",
    ),
    "a resubmission under another name": (
        "--layout canvas",
        [{"s_11_500_draft.ipynb": toy.worked(root="def root(x):\n    return x")}, {CANVAS: HALF}],
        "2",
        "",
    ),
    "a late link": (PENALTY, [{CANVAS: HALF}, {"s_LATE_11_link.html": b""}], "2", "link.html"),
    "a picture after full marks": (
        PENALTY,
        [{attempt("s", 1): RIGHT}, {attempt("s", 2, "a.png"): b"%"}],
        "3",
        "",
    ),
    "only the glossary": ("--lesson 01", [{"s/glossary.md": b"#"}], "", "not a notebook"),
    "the better attachment is last": (
        "--layout canvas",
        [{"s_11_500_draft.ipynb": HALF, CANVAS: RIGHT}],
        "3",
        "",
    ),
    "a late PDF is mended": (PENALTY, [{attempt("s", 5, "a.pdf"): b"%"}, {"s/x.ipynb": RIGHT}], "2.1", ""),
    "a late cut file is mended": (PENALTY, [{attempt("s", 5): CUT}, {"s/x.ipynb": RIGHT}], "2.1", ""),
    "mended in time, and then sent again": (
        PENALTY,
        [{attempt("s", 1): CUT}, {"s/x.ipynb": RIGHT}, {attempt("s", 5): RIGHT}],
        "2.1",
        "the same work in a folder",
    ),
    "mended late, and then sent again": (
        PENALTY,
        [{attempt("s", 4): CUT}, {"s/x.ipynb": RIGHT}, {attempt("s", 5): RIGHT}],
        "2.1",
        "",
    ),
    "a folder's cut file is mended": ("", [{"s/a.ipynb": CUT}, {"s/x.ipynb": RIGHT}], "3", ""),
    "one more print": (PENALTY, [{attempt("s", 4): RIGHT}, {"s/x.ipynb": NOISY}], "2.4", ""),
    "one more print, inside": (PENALTY, [{attempt("s", 4): RIGHT}, {"s/x.ipynb": CHANGED}], "2.4", ""),
    "a better copy with no time": (
        PENALTY,
        [{attempt("s", 4): HALF}, {"s/x.ipynb": RIGHT}],
        "2.4",
        "no time",
    ),
    "corrected in a folder": (DUE, [{"s/a.ipynb": HALF}, {"s/a.ipynb": RIGHT}], "3", "no time of its own"),
    "begun after a blank": (DUE, [{"s/a.ipynb": toy.UNTOUCHED}, {"s/a.ipynb": RIGHT}], "3", "no time of its"),
    "corrected, with no due time": ("", [{"s/a.ipynb": HALF}, {"s/a.ipynb": RIGHT}], "3", ""),
    "spoilt, with no due time": ("", [{"s/a.ipynb": RIGHT}, {"s/a.ipynb": HALF}], "2", "one that had 3"),
    "the first download again": (
        "",
        [{"s/a.ipynb": HALF}, {"s/a.ipynb": RIGHT}, {"s/a.ipynb": HALF}],
        "3",
        "",
    ),
    "a handout comes last": ("", [{CANVAS: HALF}, {LATE: toy.UNTOUCHED}], "2", "no exercise was attempted"),
    "a handout beside the work": (
        "--layout canvas",
        [{CANVAS: HALF}, {"s_11_502_b.ipynb": toy.UNTOUCHED}],
        "2",
        "",
    ),
    "a copy beside the work": ("", [{CANVAS: RIGHT, "s_11_502_a (1).ipynb": HALF}], "2", "that they meant"),
    "cut in time, whole late": (PENALTY, [{attempt("s", 1): CUT, attempt("s", 3): RIGHT}], "2.7", "in time"),
    "a PDF in time": (PENALTY, [{attempt("s", 1, "a.pdf"): b"%"}, {attempt("s", 3): RIGHT}], "2.7", "a.pdf"),
    "the older comes last": ("", [{"s_11_502_a-1.ipynb": HALF}, {CANVAS: RIGHT}], "2", ""),
    "Canvas says late": (PENALTY, [{LATE: RIGHT}], "3", "calls it late"),
    "Canvas says late, no due time": ("--late-penalty 10", [{LATE: RIGHT}], "3", "calls it late"),
    "Canvas says late, and worse": (PENALTY, [{CANVAS: RIGHT}, {LATE: HALF}], "3", ""),
    "Canvas says nothing": (PENALTY, [{CANVAS: RIGHT}], "3", ""),
    "the course's summer time": (PENALTY, [stamped("17:30:00.25 BST")], "2.7", ""),
    "in time by summer time": (PENALTY, [stamped("16:30:00 BST")], "3", ""),
    "an offset": (PENALTY, [stamped("13:00:00 -0400")], "2.7", ""),
    "another zone's name": (PENALTY, [stamped("13:00:00 EDT")], "3", "EDT, is unclear"),
    "no time that can be read": (PENALTY, [stamped("teatime")], "3", "is unclear"),
    "two copies, and one is picked": (
        PENALTY,
        [{attempt("s", 4, "a.ipynb"): RIGHT, attempt("s", 4, "b.ipynb"): HALF}, {"s/x.ipynb": HALF}],
        "1.6",
        "",
    ),
    "two in a folder, and one is picked": (
        "",
        [
            {"s/a.ipynb": RIGHT, "s/b.ipynb": HALF},
            {"s/x.ipynb": HALF},
            {"s/a.ipynb": RIGHT, "s/b.ipynb": HALF},
        ],
        "2",
        "",
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_mark_after_several_downloads(story, send, results):
    options, downloads, score, words = STORIES[story]
    for contents in downloads:
        send(contents, options)
    [(found, review)] = results("score", "review").values()
    assert found == score and words in review and bool(words) == bool(review)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(("day", "score"), [(1, "3"), (3, "2.7")])
def test_a_helper_counts_from_when_it_came(day, score, is_split, send, results):
    notebook = {attempt("s", 1): toy.worked("def double(x):\n    return K * x")}
    helper = {attempt("s", day, "mine.py"): b"K = 2"}
    for contents in [helper, notebook] if is_split else [notebook | helper]:
        send(contents, PENALTY)
    assert results("score", "review") == {("s", "01"): (score, "")}


def test_replace_lets_any_copy_count_until_a_newer_one_comes(send, lablib, results):
    send({attempt("s", 1): RIGHT, attempt("s", 3): HALF}, PENALTY)
    send({attempt("s", 3): HALF}, "--replace")
    lablib("grade in1 --out marks")
    assert results("score", "review") == {("s", "01"): ("1.8", "")}
    send({attempt("s", 4): CHANGED})
    assert results("score") == {("s", "01"): ("2.4",)}


def test_a_late_essay_is_not_passed_over_in_silence(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private", essay=True)
    send({attempt("s", 1): cubes(), attempt("s", 3): cubes(essay="At last.")}, PENALTY.replace("01", "03"))
    assert "03-12-00-00_work.ipynb may earn more, for essay" in results("review")["s", "03"][0]


def test_nor_is_an_essay_that_was_on_time(send, lablib, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private", essay=True)
    first = cubes(cube="def cube(x):\n    return x", essay="Good.")
    send({attempt("s", 1): first, attempt("s", 9): cubes(essay="Bad.")}, PENALTY.replace("01", "03"))
    lablib("grade --out marks --lesson 03 --mark s:essay=0")
    [(score, review)] = results("score", "review").values()
    assert score == "1.2" and "01-12-00-00_work.ipynb may earn more, for essay" in review


def test_work_by_mail_in_a_class_that_has_times_needs_one(send, lablib, results):
    send({attempt("a", 1): RIGHT}, PENALTY)
    send({"s/x.ipynb": RIGHT})
    assert "--handed-in" in results("review")["s", "01"][0]
    lablib("grade --out marks --lesson 01 --handed-in 's=2026-10-03 18:00'")
    assert results("score", "review")["s", "01"] == ("2.4", "")


@pytest.mark.parametrize("options", ["--lesson 03", ""])
def test_the_wrong_lesson_or_a_pdf_is_flagged_under_its_assignment(options, send, lablib, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    (tmp_path / "class.csv").write_text("id,Toy,Cubes\n" + "".join(f"{each},,\n" for each in "abcde"))
    week = {attempt(each, 1): cubes() for each in "ab"} | {
        attempt("c", 1): RIGHT,
        attempt("d", 1, "3.pdf"): b"%",
    }
    send(week, f"--roster class.csv {options}")
    send({attempt("a", 2, lab=2): RIGHT, attempt("c", 2, lab=2): RIGHT}, "--lesson 01")
    rows = results("status", "review", "note")
    assert "sent lesson 01_toy" in rows["c", "03"][1] and "not a notebook" in rows["d", "03"][1]
    assert rows["d", "01"] == rows["e", "03"] == ("missing", "", "")
    lablib("export marks class.csv --zero-missing")
    assert (tmp_path / "marks/export/filled-class.csv").read_text().split()[3:] == ["c,3,", "d,0,", "e,0,0"]


def test_a_file_of_no_known_lesson_stays_flagged_and_keeps_every_zero_back(send, lablib, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    (tmp_path / "class.csv").write_text("id,Toy,Cubes\na,,\nb,,\n")
    send({"a/lab.pdf": b"%"}, "--roster class.csv")
    send({"b/a.ipynb": RIGHT})
    send({"a/c.ipynb": cubes()})
    assert results("review")["a", ""][0] and "Not sent, missing: a" in lablib(
        "export marks class.csv --zero-missing"
    )
    lablib("grade in1 --out marks --lesson 01")
    assert ("a", "") not in results() and results("status")["a", "01"] == ("unreadable",)


def test_a_whole_class_under_the_wrong_lesson_is_refused(send, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    send({attempt("a", 1): RIGHT}, PENALTY)
    before = toy.snapshot(tmp_path / "marks")
    week = {attempt(each, 9, lab=3): cubes() for each in "abc"}
    for muddled, count in ({}, "none"), ({attempt("d", 9, lab=3): RIGHT}, 1):
        with pytest.raises(BadInput, match=f"holds 03_cubes from 3 students, and 01_toy from {count}"):
            send(week | muddled, "--lesson 01")
    assert toy.snapshot(tmp_path / "marks") == before


def test_a_match_does_not_take_the_next_file_of_that_name(lablib, results, tmp_path):
    (tmp_path / "class.csv").write_text("id\nann\nbo\n")
    toy.write_files(
        tmp_path, {"1/lab.ipynb": HALF, "2/lab.ipynb": RIGHT, "3/lab.ipynb": RIGHT, "2/bo.ipynb": RIGHT}
    )
    lablib("grade 1/lab.ipynb --out marks --solutions private --roster class.csv --match lab=ann")
    for download in "2/lab.ipynb", "3":
        with pytest.raises(BadInput, match="Name this one for its student"):
            lablib(f"grade {download} --out marks")
    for file in "1/lab", "2/bo":
        lablib(f"grade {file}.ipynb --out marks")
    assert results("score") == {("ann", "01"): ("2",), ("bo", "01"): ("3",)}


def test_nor_the_next_zip_of_a_work_folder(lablib, tmp_path):
    (tmp_path / "class.csv").write_text("id\nann\nbo\n")
    toy.write_files(tmp_path, {"1/work/01_toy.ipynb": HALF, "2/work/01_toy.ipynb": RIGHT})
    for folder in tmp_path / "1", tmp_path / "2":
        shutil.make_archive(folder / "work", "zip", folder, "work")
    lablib("grade 1/work.zip --out marks --solutions private --roster class.csv --match work=ann")
    with pytest.raises(BadInput, match="Name this one for its student"):
        lablib("grade 2/work.zip --out marks")


def test_a_handout_beside_the_work_does_not_begin_its_lesson(send, results, tmp_path):
    toy.add_cubes(tmp_path / "private")
    handout = release.read_lesson(tmp_path / "private/03_cubes.ipynb").handout
    send({attempt("a", 1): RIGHT, attempt("a", 1, "next.ipynb"): handout, attempt("b", 1): HALF})
    assert results("review") == {("a", "01"): ("",), ("b", "01"): ("",)}


@pytest.mark.parametrize("has_both", [False, True])
def test_work_in_the_wrong_assignment_gets_no_0_in_its_own(send, lablib, tmp_path, has_both):
    cubes = toy.add_cubes(tmp_path / "private")
    (tmp_path / "class.csv").write_text("id,Toy,Cubes\na,,\nb,,\nc,,\n")
    send({attempt("a", 1): RIGHT}, "--lesson 01 --roster class.csv")
    handout = release.read_lesson(tmp_path / "private/01_toy.ipynb").handout
    files = {attempt(who, 8, lab=3): cubes() for who in "ac" + "b" * has_both}
    files |= {attempt("b", 8, "old.ipynb", lab=3): RIGHT, attempt("c", 8, "old.ipynb", lab=3): handout}
    send(files, "--lesson 03")
    said = lablib("export marks class.csv --zero-missing")
    assert "Not sent, in another assignment: b\n" in said and "Given 0, as nothing came: c\n" in said
    lablib("grade --out marks --lesson 01 --mark b=0")
    assert "another assignment" not in lablib("export marks class.csv --zero-missing")


def test_a_mistyped_or_forgotten_due_time_shows_in_the_summary(send, lablib):
    said = send({attempt("a", 1): RIGHT, attempt("b", 9): RIGHT}, "--time-zone UTC --late-penalty 20")
    assert "01_toy has no due time, so nothing was deducted" in said
    said = lablib("grade --out marks --lesson 01 --due '2026-09-30 17:00'")
    assert "01_toy, newly charged as late: 2. Left with 0: b." in said
    assert "as late" not in lablib("grade --out marks")


def test_a_backup_of_the_records_holds_the_penalty(send, lablib, results, tmp_path):
    send({attempt("s", 5): RIGHT}, PENALTY)
    (tmp_path / "marks").rename(tmp_path / "lost")
    shutil.copytree(tmp_path / "lost/records", tmp_path / "marks/records")
    lablib("grade --out marks")
    assert results("score") == {("s", "01"): ("2.1",)}


def test_accepted_work_by_mail_is_not_charged_in_silence_when_it_is_uploaded(send, lablib, results):
    send({attempt("a", 1): RIGHT}, PENALTY)
    send({"s/x.ipynb": RIGHT}, "--lesson 01 --accept s")
    send({attempt("s", 5): RIGHT})
    assert "the same work in a folder" in results("review")["s", "01"][0]
    lablib("grade --out marks --lesson 01 --handed-in 's=2026-10-01 18:00'")
    assert results("score", "review")["s", "01"] == ("3", "")


def test_a_given_time_is_for_the_late_attempt_that_counts(send, lablib, results):
    send({attempt("s", 3): RIGHT, attempt("s", 5): HALF}, PENALTY)
    lablib("grade --out marks --lesson 01 --handed-in 's=2026-10-01 18:00'")
    assert results("score", "review") == {("s", "01"): ("3", "")}


@pytest.mark.parametrize("late", [{LATE: HALF}, {LATE: toy.worked(root="")}, {"s_LATE_11_502_a.pdf": b"%"}])
def test_a_late_time_does_not_go_to_the_file_that_canvas_had_in_time(late, send, lablib, results):
    send({CANVAS: HALF}, f"{PENALTY} --layout canvas")
    send(late, "--lesson 01")
    assert "_502_" in lablib("grade --out marks --lesson 01 --handed-in 's_11=2026-10-05 10:00'")
    assert results("score", "penalty") == {("s_11", "01"): ("2", "0")}


def test_a_given_time_is_taken_back(send, lablib, results):
    send({attempt("s", 5): RIGHT}, f"{PENALTY} --handed-in 's=2026-10-01 18:00'")
    lablib("grade --out marks --lesson 01 --handed-in s=")
    assert results("score") == {("s", "01"): ("2.1",)}
    with pytest.raises(BadInput, match="no total to take back"):
        lablib("grade --out marks --lesson 01 --mark s=")


@pytest.mark.parametrize("command", ["grade --out marks", "export marks"])
def test_mended_tests_and_typed_marks_are_not_passed_over_in_silence(command, send, lablib, tmp_path):
    send({"s/a.ipynb": HALF})
    source, grades = tmp_path / "private/01_toy.ipynb", tmp_path / "marks/grades.csv"
    source.write_text(source.read_text().replace("A toy lesson", "A small lesson"))
    assert "older tests" not in lablib(command)
    source.write_text(source.read_text().replace(toy.HIDDEN_INPUT, "5"))
    grades.write_bytes(typed := grades.read_bytes().replace(b"graded,2", b"graded,3"))
    said = lablib(command)
    assert "01_toy is marked on older tests" in said and "grades.csv was edited" in said
    assert [each.read_bytes() for each in grades.parent.glob("edited-*")] == [typed]
    said = lablib("grade --out marks --solutions private") + lablib(command)
    assert "older tests" not in said and "edited" not in said


def test_a_total_is_not_given_either_attempts_time_in_silence(send, results):
    send({attempt("a", 1): RIGHT, attempt("a", 5): HALF}, f"{PENALTY} --mark a=2")
    assert "is taken as on time, but may be for" in results("review")["a", "01"][0]


def test_nor_is_a_total_charged_in_silence_for_a_file_that_came_after_it(send, results, tmp_path):
    (tmp_path / "class.csv").write_text("id\na\ns\n")
    send({attempt("a", 1): RIGHT}, f"{PENALTY} --roster class.csv --mark s=3")
    send({attempt("s", 5, "a.pdf"): b"%"}, "--lesson 01")
    assert "is charged as late, but may be for work that came sooner" in results("review")["s", "01"][0]


def test_blackboards_receipt_is_no_new_work_when_it_shows_the_mark(send, results):
    pdf = {attempt("s", 1, "a.pdf"): b"%"}
    receipt = attempt("s", 1, "").removesuffix("_") + ".txt"
    send(pdf | {receipt: b"Name: S (s)\nCurrent Grade: Needs Grading"}, "--lesson 01 --mark s=2")
    send(pdf | {receipt: b"Name: S (s)\nCurrent Grade: 2"}, "--lesson 01")
    assert results("score", "review") == {("s", "01"): ("2", "")}


def test_a_zip_of_all_the_work_changes_no_lesson_but_the_chosen_one(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    send({"s/01_toy.ipynb": HALF}, DUE)
    send({"s/01_toy.ipynb": RIGHT, "s/03_cubes.ipynb": cubes()}, "--lesson 03")
    assert results("score", "review") == {("s", "01"): ("2", ""), ("s", "03"): ("4", "")}


def test_a_later_assignments_tag_does_not_make_an_old_lesson_punctual(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    send({CANVAS: HALF}, f"{PENALTY} --layout canvas")
    send({"s_11_601_01_toy.ipynb": RIGHT, "s_11_602_03_cubes.ipynb": cubes()})
    rows = results("score", "review")
    assert "no time of its own" in rows["s_11", "01"][1] and rows["s_11", "03"] == ("4", "")


def test_nbgraders_folders_say_which_assignment_a_file_is_for(send, results, tmp_path):
    cubes, time = toy.add_cubes(tmp_path / "private"), b"2026-10-01 12:00:00 UTC"
    contents = {"a/01_toy/x.ipynb": RIGHT, "a/01_toy/timestamp.txt": time}
    send(contents | {"b/03_cubes/x.ipynb": cubes(), "b/03_cubes/timestamp.txt": time}, "--lesson 03")
    assert results("score") == {("b", "03"): ("4",)}


def test_the_glossary_beside_one_lesson_is_no_work_for_another(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    send({"a/x.ipynb": RIGHT, "b/x.ipynb": cubes(), "a/glossary.md": b"#", "b/glossary.md": b"#"})
    assert results("review") == {("a", "01"): ("",), ("b", "03"): ("",)}


def test_another_assignments_folder_is_no_later_attempt(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    contents = {"a/lab1/x.ipynb": HALF, "a/lab3/x.ipynb": cubes()}
    send(
        contents | {f"a/lab{n}/timestamp.txt": b"2026-10-0%d 12:00:00 UTC" % n for n in (1, 3)}, "--lesson 01"
    )
    assert results("score", "review") == {("a", "01"): ("2", "")}


def test_a_stated_layout_parts_students_who_were_taken_for_one(send, lablib, results):
    send({"all/s1.ipynb": RIGHT, "all/s2.ipynb": HALF})
    assert "--layout files" in results("review")["all", "01"][0]
    lablib("grade in1 --out marks --layout files")
    assert list(results("score", "review").values()) == [("3", ""), ("2", "")]
