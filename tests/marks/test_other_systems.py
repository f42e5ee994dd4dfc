"""Downloads and gradebooks of Gradescope, nbgrader, Brightspace and Blackboard, in their less usual forms."""

import pytest
import toy

from lablib.errors import BadInput

RIGHT, HALF = toy.worked(), toy.worked(toy.WRONG)
TERM = "--lesson 01 --time-zone UTC --late-penalty 10 --due '2026-10-09 17:00'"
BRIGHTSPACE = "OrgDefinedId,Username,Last Name,First Name,Toy Points Grade,End-of-Line Indicator\n"


def gradescope(work, day, other_days=(), names=("Ann Lee",)):
    """An export whose one active submission is from this day of October."""
    time = "':created_at': 2026-10-{:02} 12:00:00.000000000 Z".format
    people = ", ".join(f"{{':name': {name}, ':email': {name[0].lower()}@x.test}}" for name in names)
    history = ", ".join(f"{{{time(each)}}}" for each in other_days)
    listing = f"submission_{day}: {{':submitters': [{people}], {time(day)}, ':history': [{history}]}}"
    return {"submission_metadata.yml": listing.encode(), f"submission_{day}/a.ipynb": work}


def collected(folder, day, work):
    return {f"{folder}/a.ipynb": work, f"{folder}/timestamp.txt": f"2026-10-{day:02} 12:00:00 UTC".encode()}


@pytest.fixture
def export(lablib, tmp_path):
    def run(text, options=""):
        (tmp_path / "book.csv").write_text(text)
        return lablib(f"export marks book.csv {options}"), (
            tmp_path / "marks/export/filled-book.csv"
        ).read_text()

    return run


@pytest.mark.parametrize(("others", "is_flagged"), [([8], True), ([10], True), ([12], False), ([], False)])
def test_gradescopes_late_work_is_not_charged_over_a_less_late_attempt(others, is_flagged, send, results):
    send(gradescope(RIGHT, 11, others), TERM)
    score, review = results("score", "review")["a@x.test", "01"]
    assert score == "2.4" and ("less late" in review) == is_flagged


@pytest.mark.parametrize(("others", "is_flagged"), [([7, 8], False), ([8, 9], True)])
def test_only_the_last_attempt_in_time_must_have_been_downloaded(others, is_flagged, send, results):
    send(gradescope(HALF, 8), TERM)
    send(gradescope(RIGHT, 11, others))
    score, review = results("score", "review")["a@x.test", "01"]
    assert score == "2.4" and bool(review) == is_flagged


@pytest.mark.parametrize(("kept", "score"), [(0, "2"), (1, "3")])
def test_an_earlier_submission_that_is_made_active_again_is_asked_about(kept, score, send, results):
    exports = gradescope(HALF, 8, [7]), gradescope(RIGHT, 7, [8])
    for each in exports:
        send(each, TERM)
    assert "changed back" in results("review")["a@x.test", "01"][0]
    send(exports[kept], "--replace")
    assert results("score", "review")["a@x.test", "01"] == (score, "")


@pytest.mark.parametrize("member", ["b7,b@x.test,Robert Roe", "b7,,Bo Roe"])
@pytest.mark.parametrize("decision", ["--accept 'a@x.test & b@x.test'", "--match 'a@x.test & b@x.test=a'"])
def test_a_member_of_a_settled_group_gets_no_0(member, decision, send, lablib, export, tmp_path):
    (tmp_path / "class.csv").write_text(book := f"id,email,name,Toy\na,,Ann Lee,\n{member},\nc,,Cy Doe,\n")
    send(gradescope(RIGHT, 8, names=("Ann Lee", "Bo Roe")), "--roster class.csv")
    lablib(f"grade --out marks --lesson 01 {decision}")
    assert export(book, "--zero-missing")[1].endswith("Roe,\nc,,Cy Doe,0\n")


def test_a_members_own_work_is_flagged_beside_their_groups(send, results):
    send(gradescope(HALF, 7))
    send(gradescope(RIGHT, 8, names=("Ann Lee", "Bo Roe")))
    assert "their group handed in other work" in results("review")["a@x.test", "01"][0]
    send({"a@x.test/a.ipynb": RIGHT}, "--replace")
    assert results("score", "review")["a@x.test", "01"] == ("3", "")


def test_nbgraders_times_are_read_under_any_name_for_the_folder(send, results):
    send(collected("week 1/a/toy", 8, RIGHT) | collected("week 1/b/toy", 12, RIGHT), TERM)
    assert results("score", "review") == {("a", "01"): ("3", ""), ("b", "01"): ("2.1", "")}


def test_nbgraders_other_assignments_are_not_sent_for_this_one(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    contents = collected("a/lab1", 12, RIGHT) | collected("c/lab1", 8, cubes())
    for student in "abc":
        contents |= collected(f"{student}/lab0", 1, cubes())
    (tmp_path / "class.csv").write_text("id\na\nb\nc\n")
    send(contents, f"{TERM} --roster class.csv")
    rows = results("status", "score", "review")
    assert [rows[each, "01"] for each in "ab"] == [("graded", "2.1", ""), ("missing", "", "")]
    assert "sent lesson 03" in rows["c", "01"][2]


def test_an_assignment_may_hold_two_lessons_and_keeps_its_own_helpers(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    other = toy.add_lesson(tmp_path / "private", "04_half", "half", "return x / 2", "half(2)", "half(4)")
    contents = collected("a/lab1", 8, cubes()) | collected("b/lab1", 8, cubes()) | {"b/lab1/b.pdf": b"%PDF"}
    contents |= collected("a/lab2", 9, toy.filled(other, half="def half(x):\n    return 1"))
    send(contents | {"a/lab1/b.ipynb": RIGHT, "a/lab2/scratch.py": b"x = 1"}, TERM)
    assert results("status") == {("a", "01"): ("graded",), ("b", "01"): ("unreadable",)}
    assert not [*tmp_path.glob("marks/submitted/**/*.py")]


def test_a_roster_that_gains_usernames_and_has_no_names_is_the_same_class(lablib, tmp_path):
    for columns, cells in ("Last Name", "Lee"), ("Username", "#alee"):
        (tmp_path / "class.csv").write_text(f"OrgDefinedId,{columns},End-of-Line Indicator\n#001,{cells},#\n")
        assert "Joined" not in lablib("grade --out marks --solutions private --roster class.csv")


@pytest.fixture
def brightspace(send, tmp_path):
    (tmp_path / "class.csv").write_text(f"{BRIGHTSPACE}#001,#alee,Lee,Ann,,#\n")
    send({"15-900 - Ann Lee - Oct 8, 2026 900 AM - a.ipynb": RIGHT}, "--roster class.csv")


def test_work_known_by_a_name_is_held_when_a_namesake_has_joined(brightspace, export):
    book = f"{BRIGHTSPACE}#001,#alee,Lee,Ann,,#\n#002,#alee2,Lee,Ann,,#\n"
    said, filled = export(book)
    assert filled == book and "Not sent" in said


def test_brightspaces_export_may_leave_out_the_names_or_the_usernames(brightspace, lablib, export, tmp_path):
    (tmp_path / "ids.csv").write_text("OrgDefinedId,Username,End-of-Line Indicator\n#001,#alee,#\n")
    lablib("grade --out marks --roster ids.csv")
    assert export("OrgDefinedId,Toy Points Grade,End-of-Line Indicator\n#001,,#\n")[1].endswith("#001,3,#\n")


def test_scale_refuses_a_column_that_states_no_maximum(brightspace, export):
    with pytest.raises(BadInput, match="does not say what it is out of"):
        export(f"{BRIGHTSPACE}#001,#alee,Lee,Ann,,#\n", "--scale")


def test_blackboards_mark_behind_needs_grading_is_listed_when_it_is_replaced(send, export):
    send({toy.attempt("alee", 1): RIGHT})
    said, _ = export("Username,Toy [Total Pts: 3 Score] |1\nalee,Needs Grading(2.50)\n")
    assert "(Needs Grading(2.50) -> 3)" in said


def test_a_registrars_list_with_sections_is_not_canvass(send, export):
    send({"101/a.ipynb": RIGHT})
    assert export("Student ID,Name,Section,Toy\n101,Ann Lee,A,\n")[1].endswith("A,3\n")
