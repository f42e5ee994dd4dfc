"""What a person decides, on the command line or in formgrader, and what the pages then say."""

import shutil

import nbformat
import pytest
import toy
from nbgrader.api import Gradebook
from toy import attempt

from labcourse.ledger.outcomes import likeness
from labcourse.notebooks import folders, release
from labcourse.runner import sandbox
from lablib.errors import BadInput

RIGHT, HALF = toy.worked(), toy.worked(toy.WRONG)
PENALTY = "--lesson 01 --time-zone UTC --due '2026-10-02 17:00' --late-penalty 10"


@pytest.fixture
def page(tmp_path):
    return lambda path: (tmp_path / "marks" / path).read_text("utf-8")


def test_a_pdf_gets_a_total_with_a_comment_and_keeps_its_lateness(send, lablib, results, page):
    send({attempt("s", 4, "lab.pdf"): b"%"}, PENALTY)
    lablib("grade --out marks --lesson 01 --mark s=2.5 --comment 'Send the **notebook** <b>.'")
    assert results("status", "raw_score", "score", "review") == {("s", "01"): ("graded", "2.5", "2", "")}
    assert "Send the <strong>notebook</strong> &lt;b&gt;." in page("feedback/s/01_toy.html")
    assert "Pages in" in lablib("export marks") and "Held back" not in lablib("export marks")
    send({attempt("s", 5): RIGHT})
    assert "more work came" in results("review")["s", "01"][0] and "2.5" not in page("feedback/s/01_toy.html")
    lablib("grade --out marks --lesson 01 --mark s=")
    assert results("score", "review") == {("s", "01"): ("2.1", "")}


def test_a_total_keeps_the_time_of_the_work_that_it_was_for(send, lablib, results):
    send({attempt("s", 1): HALF}, f"{PENALTY} --mark s=2.5")
    send({attempt("s", 4): RIGHT})
    lablib("grade --out marks --lesson 01 --accept s")
    assert results("score", "review") == {("s", "01"): ("2.5", "")}
    lablib("grade --out marks --lesson 01 --mark s=2.5")
    assert "charged as late" in results("review")["s", "01"][0]
    lablib("grade --out marks --lesson 01 --handed-in s=2026-10-01T12:00")
    assert results("score", "review") == {("s", "01"): ("2.5", "")}


def test_a_total_that_may_be_for_a_late_pdf_is_not_free_in_silence(send, lablib, results):
    send({attempt("s", 1): HALF, attempt("s", 5, "lab.pdf"): b"%"}, f"{PENALTY} --mark s=3")
    assert "may be for Lab" in results("review")["s", "01"][0]
    lablib("grade --out marks --lesson 01 --handed-in s=2026-10-05T12:00")
    assert results("score", "review") == {("s", "01"): ("2.1", "")}


def test_one_decision_undoes_no_other(send, lablib, results, page):
    send({"s/a.ipynb": HALF}, "--lesson 01 --mark s=1 --comment Kept")
    lablib("grade --out marks --lesson 01 --mark s:root=0")
    assert "root was marked after your total" in results("review")["s", "01"][0]
    for decision in "--mark s=2.5", "--excuse s", "--mark s=":
        lablib(f"grade --out marks --lesson 01 {decision}")
    assert results("score", "review") == {("s", "01"): ("2.5", "")} and "Kept" in page(
        "feedback/s/01_toy.html"
    )
    lablib("grade --out marks --without root")
    assert "was out of 3" in results("review")["s", "01"][0]


def test_one_exercises_mark_goes_to_formgrader_and_back(send, lablib, results, tmp_path):
    send({"s/a.ipynb": HALF})
    assert "s, 01_toy: 2 -> 2.5" in lablib(
        "grade --out marks --lesson 1 --mark s:double=0.5 --comment Nearly"
    )
    with Gradebook(f"sqlite:///{tmp_path / 'marks/gradebook.db'}") as book:
        assert book.find_submission(toy.NAME, "s").score == 2.5
        assert book.find_comment("double", toy.NAME, toy.NAME, "s").manual_comment == "Nearly"
    toy.set_by_hand(tmp_path / "marks", "s", score=0.75)
    lablib("grade --out marks")
    (tmp_path / "marks/gradebook.db").unlink()
    lablib("grade --out marks")
    assert results("score", "note") == {("s", "01"): ("2.75", "double was set by hand")}


def test_a_mark_set_in_formgrader_while_the_class_is_running_is_kept(send, results, judges, tmp_path):
    send({"s/a.ipynb": HALF})
    judge = judges.judge
    judges.judge = lambda job: toy.set_by_hand(tmp_path / "marks", "s", score=0.5) or judge(job)
    send({"t/a.ipynb": RIGHT})
    assert results("score") == {("s", "01"): ("2.5",), ("t", "01"): ("3",)}


def test_formgraders_due_date_and_students_are_decisions_too(send, lablib, results, tmp_path):
    send({attempt("s", 4): RIGHT}, PENALTY)
    with Gradebook(f"sqlite:///{tmp_path / 'marks/gradebook.db'}") as book:
        book.update_or_create_assignment(toy.NAME, duedate="2026-10-03 17:00 UTC")
        book.update_or_create_student("s", first_name="Sam", last_name="Roe")
        book.update_or_create_student("t", last_name="Other")
    assert "s (Sam Roe), 01_toy: 2.4 -> 2.7" in lablib("grade --out marks")
    assert results("status")["t", "01"] == ("missing",)


def test_an_excused_student_has_a_smaller_total_and_is_sent_no_zero(send, lablib, results, tmp_path):
    (tmp_path / "c.csv").write_text("Student,ID,Section,Toy (7)\nA,11,x,\nB,12,x,\n")
    (tmp_path / "plain.csv").write_text("id,Toy\n11,\n12,\n")
    send({"a_11_5_x.ipynb": RIGHT}, "--roster c.csv")
    lablib("grade --out marks --lesson 01 --excuse B")
    assert results("status", "score")["12", "01"] == ("excused", "")
    assert [row["max_total"] for row in toy.rows(tmp_path / "marks/term.csv")] == ["3", "0"]
    assert "Not sent, excused: 12 (B)" in lablib("export marks plain.csv --zero-missing")
    lablib("export marks c.csv --zero-missing")
    assert (tmp_path / "marks/export/filled-c.csv").read_text().endswith("A,11,x,3\nB,12,x,EX\n")


def test_an_acceptance_holds_until_other_work_comes(send, lablib, results):
    send({attempt("s", 1): toy.worked("def double(x):\n    limit")})
    lablib("grade --out marks --lesson 01 --accept s")
    lablib("grade in1 --out marks")
    assert results("score", "review") == {("s", "01"): ("2", "")}
    send({attempt("s", 2): toy.worked("def double(x):\n    limit, x")})
    assert "limit" in results("review")["s", "01"][0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--mark s=1", "--lesson"),
        ("--lesson 3 --mark s=7", "from 0 to 6"),
        ("--lesson 3 --mark s=-1", "from 0 to 6"),
        ("--lesson 3 --mark s:essay=nan", "from 0 to 2"),
        ("--lesson 3 --mark s:poem=1", "no exercise 'poem'"),
        ("--lesson 3 --mark nobody=1", "not one student"),
        ("--lesson 3 --comment Good", "goes with --mark"),
        ("--lesson 3 --accept s", "essay awaits its mark"),
        ("--lesson 1 --mark s:root=1", "no marked notebook"),
        ("--lesson 1 --time-zone UTC --handed-in s=2026-10-01T09:00", "handed in nothing"),
        ("--lesson 1 --time-zone America/Lima --due 9999-12-31T23:59", "not a date"),
        ("--no-sandbox --require-sandbox", "contradict"),
    ],
)
def test_a_decision_that_cannot_be_meant_is_refused(options, words, send, lablib, tmp_path):
    send({"s/a.ipynb": toy.add_cubes(tmp_path / "private", essay=True)()})
    before = toy.snapshot(tmp_path)
    with pytest.raises(BadInput, match=words):
        lablib(f"grade --out marks {options}")
    assert toy.snapshot(tmp_path) == before


def test_with_no_sandbox_only_what_runs_code_is_refused(send, lablib, results, judges, monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "find", lambda: None)
    monkeypatch.setattr(sandbox, "status", lambda: (False, "Install it."))
    with pytest.raises(BadInput, match="(?s)no sandbox.*Install it.*--no-sandbox"):
        send({"s/a.ipynb": HALF})
    assert not judges.ran and not (tmp_path / "marks").exists()
    assert "NO SANDBOX" in lablib("grade in1 --out marks --solutions private --no-sandbox")
    lablib("grade --out marks --lesson 01 --mark s=1")
    shutil.rmtree(tmp_path / "marks/records/outcomes")
    with pytest.raises(BadInput, match="no sandbox"):
        lablib("grade --out marks")
    assert judges.ran == [toy.NAME] and results("score") == {("s", "01"): ("1",)}


def test_an_old_mark_and_comment_are_no_verdict_on_new_work(send, lablib, results, page, tmp_path):
    send({"s/a.ipynb": HALF})
    toy.set_by_hand(tmp_path / "marks", "s", score=0, comment="Adding 1 is not doubling.")
    toy.set_by_hand(tmp_path / "marks", "s", comment="Neat.", on="root")
    send({"s/a.ipynb": RIGHT})
    assert results("review")["s", "01"] == ("double: the answer changed after your mark and comment",)
    shown = page("feedback/s/01_toy.html")
    assert "Neat." in shown and "waits for your instructor" in shown and "Adding 1" in page("exercises.csv")
    assert "Adding 1" not in shown and "You lost" not in shown and "2 / 3" not in shown
    toy.set_by_hand(tmp_path / "marks", "s", score=1, comment="Mended.")
    assert "s, 01_toy: 2 -> 3" in lablib("grade --out marks") and results("review")["s", "01"] == ("",)


def test_a_flag_on_a_comment_alone_can_be_accepted(send, lablib, results, page, tmp_path):
    send({"s/a.ipynb": HALF})
    toy.set_by_hand(tmp_path / "marks", "s", comment="Mind the sign.")
    send({"s/a.ipynb": RIGHT})
    assert "after your comment" in results("review")["s", "01"][0]
    lablib("grade --out marks --lesson 01 --accept s")
    assert results("score", "review")["s", "01"] == ("3", "") and "Mind the" in page("feedback/s/01_toy.html")


def test_written_answers_in_the_report_and_in_formgrader(send, lablib, results, page, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private", essay=True)
    blank = cubes(cube="def cube(x):\n    raise NotImplementedError()")
    send({"a/a.ipynb": cubes(essay="It **grows** <script>."), "b/a.ipynb": blank})
    toy.set_by_hand(tmp_path / "marks", "a", "essay", 1, lesson="03_cubes")
    toy.set_by_hand(tmp_path / "marks", "b", "essay", 0, lesson="03_cubes")
    lablib("grade --out marks")
    assert results("score", "review") == {("a", "03"): ("5", ""), ("b", "03"): ("0", "")}
    report = "".join(page("report.html").split())
    assert "<code>essay</code></td><td>lostmarksbyhand</td>" in report
    assert '<code>essay</code></td><tdclass="number">1</td>' in report
    rubric, answer = nbformat.read(tmp_path / "marks/autograded/a/03_cubes/03_cubes.ipynb", 4).cells[-2:]
    assert "Because." in rubric.source and answer.cell_type == "markdown"
    assert "<strong>grows</strong> &lt;script&gt;" in answer.source


def test_an_answer_in_a_markdown_cell_is_called_that(send, page):
    notebook = toy.worked()
    notebook.cells[3].cell_type = "markdown"
    toy_cells = {"cells": [{"cell_type": each.cell_type, "source": each.source} for each in notebook.cells]}
    send({"s/a.ipynb": toy_cells})
    assert "is in a Markdown cell" in page("exercises.csv") and "not attempted" not in page(
        "feedback/s/01_toy.html"
    )


def test_copied_work_is_named_and_no_mark_changes(send, results, page, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private", essay=True)
    (tmp_path / "class.csv").write_text("id,name\na,Ann Lee\nb,Bo Roe\nc,Cy\nd,Di\n")
    essay = "A cube has three sides that all grow at once, so " * 3
    essays = {"a": essay, "b": essay.upper().replace(" ", "\n"), "c": essay + "No.", "d": "It grows."}
    contents = {f"{who}/a.ipynb": cubes(essay=text) for who, text in essays.items()}
    send(
        contents | {"c/b.ipynb": toy.solution(), "d/b.ipynb": RIGHT, "a/b.ipynb": RIGHT}, "--roster class.csv"
    )
    [alike] = page("report.html").split('class="alike"')[1:]
    assert alike.split("</table>")[0].count("<bdi>") == 2
    assert "<bdi>a (Ann Lee)</bdi>, <bdi>b (Bo Roe)</bdi></td><td>essay" in alike
    rows = results("score", "review")
    assert rows["c", "01"] == ("3", "it holds marker lines that only the solutions have")
    assert rows["a", "01"] == rows["d", "01"] == ("3", "")


def test_a_page_that_shows_an_earlier_answer_cannot_mark_the_new_one(send, tmp_path):
    cubes, ids = toy.add_cubes(tmp_path / "private", essay=True), []
    for day, text in enumerate(["To do.", "To do.", "It grows."], 1):
        send({toy.attempt("a", day): cubes(essay=text, title=f"Day {day}")})
        with Gradebook(f"sqlite:///{tmp_path / 'marks/gradebook.db'}") as book:
            place = "essay", "03_cubes", "03_cubes", "a"
            ids.append({book.find_grade(*place).id, book.find_comment(*place).id})
    assert ids[0] == ids[1] and ids[1].isdisjoint(ids[2])


def test_only_long_functions_are_compared_whatever_their_variables_are_called():
    def answers(name):
        lesson = release.read_lesson(folders.solutions_dir() / f"{name}.ipynb")
        return lesson, {
            cell.metadata.get("nbgrader", {}).get("grade_id"): cell.source for cell in lesson.notebook.cells
        }

    assert likeness(*answers("02_samplers")) == {}
    assert {"rope", "transformer_block"} & {*likeness(*answers("08_inside_one_step"))} == {
        "transformer_block"
    }
    lesson, _ = answers("02_samplers")
    long = "def beam_step(x):\n    total = 0\n" + "".join(f"    total += x[{n}] * {n}\n" for n in range(20))
    copies = (
        long,
        long.replace("total", "mine").replace("x", "y").replace(":\n", ':\n    """Mine."""\n    # new\n'),
        long.replace("+=", "-="),
    )
    first, renamed, other = (likeness(lesson, {"beam_step": each})["beam_step"] for each in copies)
    assert first == renamed != other


def test_a_total_is_asked_about_once_mended_tests_change_the_marks_under_it(send, lablib, results, tmp_path):
    send({"s/a.ipynb": HALF, "t/a.ipynb": RIGHT})
    lablib("grade --out marks --lesson 01 --mark s=2.5 --mark t=2.5")
    source = tmp_path / "private/01_toy.ipynb"
    notebook = nbformat.read(source, 4)
    next(cell for cell in notebook.cells if cell.id == "test_double").source = "assert double(1) == 2"
    nbformat.write(notebook, source)
    lablib("grade --out marks --solutions private")
    assert ["now give 3" in review for (review,) in results("review").values()] == [True, False]
    lablib("grade --out marks --lesson 01 --accept s")
    assert set(results("score", "review").values()) == {("2.5", "")}


@pytest.mark.parametrize("option", ["--comment", "--due", "--roster"])
def test_a_second_value_never_takes_the_firsts_place(option, send, lablib):
    send({"s/a.ipynb": HALF, "t/a.ipynb": HALF})
    with pytest.raises(BadInput, match=f"Give {option} once"):
        lablib(f"grade --out marks --lesson 01 --mark s=1 {option} one --mark t=0 {option} two")


def test_a_mark_that_is_taken_back_takes_its_comment_with_it(send, lablib, page):
    send({"s/a.ipynb": RIGHT})
    lablib("grade --out marks --lesson 01 --mark s:root=0 --comment 'Meant for another.'")
    assert "Meant for another" in page("feedback/s/01_toy.html")
    lablib("grade --out marks --lesson 01 --mark s:root=")
    assert "Meant for another" not in page("feedback/s/01_toy.html")


def test_a_match_gives_nobody_the_next_file_of_that_name(send, lablib, results, tmp_path):
    (tmp_path / "class.csv").write_text("id\ns\nt\nu\n")
    send({"s.ipynb": RIGHT, "Untitled.ipynb": HALF}, "--roster class.csv --match Untitled=t")
    with pytest.raises(BadInput, match="Other work has come as Untitled"):
        send({"s.ipynb": HALF, "Untitled.ipynb": RIGHT})
    send({"s.ipynb": RIGHT, "Untitled.ipynb": HALF})
    assert results("score")["t", "01"] == ("2",)
    send({"Untitled.ipynb": RIGHT}, "--layout files")
    assert results("score")["t", "01"] == ("3",)


def test_a_total_that_may_be_for_a_late_file_of_no_lesson_is_flagged(send, lablib, results):
    send({attempt("other", 1): RIGHT}, PENALTY)
    send({attempt("late", 5, "lab.pdf"): b"%", attempt("early", 1, "lab.pdf"): b"%%"})
    lablib("grade --out marks --lesson 01 --mark late=3 --mark early=3")
    assert "may be for Lab" in results("review")["late", "01"][0] and not results("review")["early", "01"][0]
    lablib("grade --out marks --lesson 01 --accept late")
    assert results("score", "review")["late", "01"] == ("3", "")


def test_an_excusal_stays_with_its_student_when_a_match_is_corrected(send, lablib, results, page, tmp_path):
    (tmp_path / "class.csv").write_text("id,name\njane,Jane Doe\njohn,John Doe\nann,Ann Poe\n")
    send({"jd/a.ipynb": RIGHT, "ann/a.ipynb": RIGHT}, "--roster class.csv --match jd=jane")
    lablib("grade --out marks --lesson 01 --excuse jane --comment Ill")
    lablib("grade --out marks --match jd=john")
    assert [results("status")[each, "01"] for each in ("jane", "john")] == [("excused",), ("graded",)]
    assert "Ill" not in page("feedback/john/01_toy.html")
    for line in "--match jd=jane", "--lesson 01 --mark jane=", "--match jd=john":
        lablib(f"grade --out marks {line}")
    assert results("status")["jane", "01"] == ("missing",)


def test_a_mark_does_not_hide_a_late_mend_in_a_py_file(send, lablib, results):
    def sent(day, code):
        return {
            attempt("s", day): toy.worked(root="from mine import root"),
            attempt("s", day, "mine.py"): code,
        }

    send(sent(1, b"def root(x):\n    return x"), PENALTY)
    lablib("grade --out marks --lesson 01 --mark s:root=0.5")
    send(sent(3, toy.ROOT.encode()))
    assert "may earn more, for root" in results("review")["s", "01"][0]


@pytest.mark.parametrize("mark", ["s:root=1", "s=2"])
def test_an_accepted_mark_is_flagged_again_when_its_tests_are_mended(mark, send, lablib, results, tmp_path):
    strict = toy.solution()
    strict.cells[-1].source += "\nassert type(root(4)) is float"
    toy.write_solutions(tmp_path / "private", strict)
    rounding = "def root(x):\n    return round(x**0.5)"
    send({attempt("s", 1): toy.worked(root=rounding)})
    lablib(f"grade --out marks --lesson 01 --mark {mark}")
    send({attempt("s", 2): toy.worked(root=rounding.replace("x", "y"))}, "--lesson 01")
    lablib("grade --out marks --lesson 01 --accept s")
    assert results("score", "review") == {("s", "01"): ("2", "")}
    toy.write_solutions(tmp_path / "private")
    lablib("grade --out marks --solutions private")
    assert results("review")["s", "01"][0].endswith(("after your mark", "now give 3"))


@pytest.mark.parametrize("form", ["Colab", "Jupyter", "long"])
def test_a_change_in_or_after_a_picture_is_a_new_answer(form, send, lablib, results, page, tmp_path):
    make = toy.add_cubes(tmp_path / "private", essay=True)

    def essay(letter):
        png = "A" * 60_000 + letter * 4
        links = {"Colab": f"![](data:image/png;base64,{png})", "Jupyter": "![](attachment:a.png)"}
        notebook = make(essay=f"{links.get(form, png)} It rises.")
        notebook.cells[-1]["attachments"] = {"a.png": {"image/png": png}} if form == "Jupyter" else {}
        return notebook

    send({attempt("s", 1, lab=3): essay("B")})
    shown = page("autograded/s/03_cubes/03_cubes.ipynb")
    assert form == "long" or ("It rises." in shown and "image/png" in shown and "[cut]" not in shown)
    lablib("grade --out marks --lesson 03 --mark s:essay=0")
    send({attempt("s", 2, lab=3): essay("C")})
    assert "the answer changed" in results("review")["s", "03"][0]
    lablib("grade --out marks --lesson 03 --mark s=5 --comment Better")
    assert "5 / 6" in page("feedback/s/03_cubes.html") and "Better" in page("feedback/s/03_cubes.html")


def test_a_mark_for_a_late_rewrite_is_not_put_on_the_answer_that_was_on_time(send, lablib, results, tmp_path):
    make = toy.add_cubes(tmp_path / "private", essay=True)
    send({attempt("s", 1, lab=3): make(essay="Thin.")}, PENALTY.replace("01", "03"))
    lablib("grade --out marks --lesson 03 --mark s:essay=0")
    send({attempt("s", 3, lab=3): make(essay="Full.")})
    with pytest.raises(BadInput, match="two answers to essay"):
        lablib("grade --out marks --lesson 03 --mark s:essay=2")
    lablib("grade in2 --out marks --lesson 03 --replace")
    lablib("grade --out marks --lesson 03 --mark s:essay=2")
    assert results("score", "review") == {("s", "03"): ("5.4", "")}


def test_a_new_time_zone_says_that_extensions_stay(send, lablib):
    send({attempt("s", 1): RIGHT}, f"{PENALTY} --extend s=2026-10-05T17:00")
    assert "--extend" in lablib("grade --out marks --time-zone America/New_York")
