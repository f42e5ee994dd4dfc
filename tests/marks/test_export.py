"""Rosters and gradebooks as each system writes them, and the marks that go back into them."""

import pytest
import toy

from lablib.errors import BadInput

RIGHT, HALF = toy.worked(), toy.worked(toy.WRONG)
TERM = "--lesson 01 --time-zone Europe/Berlin --late-penalty 10"
DUE = "--due '2026-10-02 17:00'"
moodle = "{}_assignsubmission_file/a.ipynb".format
HEADINGS = {
    "en": 'Identifier,"Full name","Email address",Status,Grade,"Maximum Grade","Grade can be changed",'
    '"Last modified (submission)","Last modified (grade)"',
    "de": 'ID,"Vollständiger Name",E-Mail-Adresse,Status,Bewertung,Bestwertung,'
    '"Bewertung kann geändert werden",'
    '"Zuletzt geändert (Abgabe)","Zuletzt geändert (Bewertung)"',
    "fr": 'Identifiant,"Nom complet","Adresse de courriel",Statut,Note,"Note maximale",Modifiable,'
    '"Dernière modification (travail remis)","Dernière modification (note)"',
}
WORDS = {
    "en": ("Participant ", "Submitted - 2 days 19 hours late", "Monday, 5 October 2026, 12:00 PM", "10.00"),
    "de": ("Teilnehmer/in", "Abgegeben - 2 Tage zu spät", "Montag, 5. Oktober 2026, 12:00", "10,00"),
    "fr": ("Participant", "Remis - en retard de 2 jours", "lundi 5 octobre 2026, 12:00", "10,00"),
}


def worksheet(language="en", time=None):
    prefix, status, late, most = WORDS[language]
    first = f'{prefix}501,"Ann Lee",a@x.test,"{status}",-,"{most}",Yes,"{time or late}",-'
    return f'{HEADINGS[language]}\n{first}\n{prefix}502,"Bo Roe",b@x.test,None,-,"{most}",Yes,-,-\n'


@pytest.fixture
def export(lablib, tmp_path):
    def run(text, options="", encoding="utf-8"):
        (tmp_path / "book.csv").write_bytes(text.encode(encoding))
        lablib(f"export marks book.csv {options}")
        return (tmp_path / "marks/export/filled-book.csv").read_bytes().decode(encoding)

    return run


@pytest.mark.parametrize("language", HEADINGS)
def test_a_worksheet_in_any_language_gives_students_times_and_a_scale(
    language, send, export, results, tmp_path
):
    (tmp_path / "sheet.csv").write_text(text := worksheet(language), "utf-8")
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv")
    assert results("score", "review", "name") == {
        ("a@x.test", "01"): ("2.1", "", "Ann Lee"),
        ("b@x.test", "01"): ("", "", "Bo Roe"),
    }
    with pytest.raises(BadInput, match="out of 10"):
        export(text)
    filled = export(text, "--scale --zero-missing")
    assert filled.count(",7,") == filled.count(",0,") == 1


@pytest.mark.parametrize("when", ["before", "after", "only to export"])
def test_a_worksheets_time_counts_whenever_it_is_given(when, send, lablib, export, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet())
    lablib(f"grade --out marks --solutions private {TERM} {DUE} {'--roster sheet.csv' * (when == 'before')}")
    send({moodle("Ann Lee_501"): RIGHT})
    lablib(f"grade --out marks {'--roster sheet.csv' * (when == 'after')}")
    assert ",7," in export(worksheet(), "--scale")


@pytest.mark.parametrize(("time", "due"), [("05/10/2026 12:00", DUE), (None, ""), ("-", DUE)])
def test_late_by_the_worksheet_with_no_way_to_charge_it_is_flagged(time, due, send, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet(time=time))
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {due} --roster sheet.csv")
    assert "calls it late" in results("review")["a@x.test", "01"][0]


def test_a_newer_copy_does_not_get_the_time_of_the_older(send, lablib, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet(time="Thursday, 1 October 2026, 9:00 AM"))
    send({moodle("Ann Lee_501"): HALF}, f"{TERM} {DUE} --roster sheet.csv")
    send({moodle("Ann Lee_501"): RIGHT}, "--roster sheet.csv")
    assert "no time of its own" in results("review")["a@x.test", "01"][0]
    (tmp_path / "sheet.csv").write_text(worksheet())
    lablib("grade --out marks --roster sheet.csv")
    assert results("score", "review")["a@x.test", "01"] == ("2.1", "")


def test_a_submission_that_only_the_worksheet_has_is_not_passed_over(send, lablib, export, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet(time="Thursday, 1 October 2026, 9:00 AM"))
    send({moodle("Ann Lee_501"): HALF}, f"{TERM} {DUE} --roster sheet.csv")
    newer = worksheet().replace("Yes,-,-", 'Yes,"Friday, 2 October 2026, 9:00 AM",-')
    assert export(newer, "--scale --zero-missing") == newer
    assert "submission of Monday, 5 October" in results("review")["a@x.test", "01"][0]
    lablib("grade --out marks --roster sheet.csv")  # the older worksheet clears nothing
    assert all("the worksheet has" in review for (review,) in results("review").values())
    assert export("id,Toy\nb@x.test,\n", "--zero-missing").endswith(",\n")
    send({moodle("Ann Lee_501"): RIGHT}, "--lesson 01 --accept b@x.test")
    assert list(results("score", "review").values()) == [("2.1", ""), ("", "")]


def test_an_unchanged_notebook_with_a_later_time_keeps_its_first(send, results, tmp_path):
    for time in "Thursday, 1 October 2026, 9:00 AM", None:
        (tmp_path / "sheet.csv").write_text(worksheet(time=time))
        send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv")
    assert results("score", "review")["a@x.test", "01"] == ("3", "")


def test_a_stray_notebook_or_a_new_name_flags_no_other_week(send, results, tmp_path):
    cubes = toy.add_cubes(tmp_path / "private")
    first = worksheet().replace("Yes,-,-", 'Yes,"Friday, 2 October 2026, 9:00 AM",-')
    (tmp_path / "1.csv").write_text(first)
    send({moodle("Ann Lee_501"): RIGHT, moodle("Bo Roe_502"): RIGHT}, "--roster 1.csv")
    (tmp_path / "3.csv").write_text(first.replace(" 50", " 60").replace("Bo Roe", "Kai Moreno"))
    stray = {moodle("Ann Lee_601").replace("a.ipynb", "old.ipynb"): RIGHT}
    send({moodle("Ann Lee_601"): cubes(), moodle("Kai Moreno_602"): cubes()} | stray, "--roster 3.csv")
    assert list(results("score", "review").values()) == [("3", ""), ("4", "")] * 2


def test_a_teams_number_is_no_students_ticket(send, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet())
    send({moodle("Team Red_502"): RIGHT}, "--roster sheet.csv")
    assert "matches nobody" in results("review")["Team Red_502", "01"][0]


def test_an_extension_in_the_worksheet_is_asked_about(send, lablib, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(
        worksheet().replace("2 days 19 hours late", "Extension granted until")
    )
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv")
    (tmp_path / "sheet.csv").write_text(worksheet())
    lablib("grade --out marks --roster sheet.csv")
    assert "--extend" in results("review")["a@x.test", "01"][0]
    lablib("grade --out marks --lesson 01 --extend a@x.test=2026-10-09T17:00")
    assert results("score", "review")["a@x.test", "01"] == ("3", "")


@pytest.mark.parametrize("order", ["12", "21"])
def test_a_worksheets_time_goes_to_the_newest_file(order, lablib, results, tmp_path):
    (tmp_path / "sheet.csv").write_text(worksheet(time="Thursday, 1 October 2026, 9:00 AM"))
    for day, work in (1, HALF), (2, RIGHT):
        toy.write_files(tmp_path / str(day), {moodle("Ann Lee_501"): work}, date=1.7e9 + 86400 * day)
    for day in order:
        lablib(f"grade {day} --out marks --solutions private {TERM} {DUE}")
    lablib("grade --out marks --roster sheet.csv")
    assert results("score", "review")["a@x.test", "01"] == ("3", "")


def test_a_new_username_is_the_same_student(send, lablib, export, tmp_path):
    book = "Last Name,First Name,Username,Student ID,Toy [Total Pts: 3 Score] |1\n{},Ann,{},4001,\n".format
    (tmp_path / "old.csv").write_text(book("Lee", "alee"))
    send({toy.attempt("alee", 1): RIGHT}, "--roster old.csv")
    (tmp_path / "new.csv").write_text(book("Kim", "akim"))
    assert "Joined" not in lablib("grade --out marks --roster new.csv")
    assert export(book("Kim", "akim"), "--zero-missing").endswith("4001,3\n")


def test_a_placeholder_for_a_number_joins_no_two_students(lablib, tmp_path):
    for name, row in ("old", "Lee,Ann,alee"), ("new", "Roe,Bo,broe"):
        (tmp_path / name).write_text(f"Last Name,First Name,Username,Student ID,Toy |1\n{row},none,\n")
        said = lablib(f"grade --out marks --solutions private --roster {name}")
    assert "Joined: broe" in said


def test_no_zero_is_sent_during_an_extension_and_each_zero_is_named(send, lablib, tmp_path):
    (tmp_path / "class.csv").write_text("id,Toy\na,\nb,\nc,\n")
    send({"a/a.ipynb": RIGHT}, f"{TERM} {DUE} --roster class.csv --extend b=2999-01-01T09:00")
    said = lablib("export marks class.csv --zero-missing")
    assert "not due yet: b" in said and "nothing came: c" in said
    assert (tmp_path / "marks/export/filled-class.csv").read_text() == "id,Toy\na,3\nb,\nc,0\n"


def test_blind_marking(send, export, results, tmp_path):
    text = 'Identifier,Status,Grade,"Maximum Grade"\n"Participant 501",x,,3.00\n"Participant 502",x,,3.00\n'
    (tmp_path / "sheet.csv").write_text(text)
    send({moodle("Participant_501"): RIGHT}, "--roster sheet.csv")
    assert list(results("status", "review").values()) == [("graded", ""), ("missing", "")]
    assert export(text, "--zero-missing").split("\n")[1:3] == [
        "Participant 501,x,3,3.00",
        "Participant 502,x,0,3.00",
    ]


def test_brightspace_with_usernames_and_blackboard_in_utf_16(send, export, results, tmp_path):
    text = '"Last Name"\t"First Name"\t"Username"\t"Toy [Total Pts: 3 Score] |1"\r\n'
    text += '"Doe"\t"Jane"\t"jdoe01"\t""\r\n'
    text += '"Doe"\t"Jane"\t"jdoe02"\t"Needs Grading"\r\n'
    (tmp_path / "class.xls").write_bytes(text.encode("utf-16"))
    send({"202020-29393 - jdoe01 Jane Doe - Sep 20, 2024 1035 PM/a.ipynb": RIGHT}, "--roster class.xls")
    assert results("score", "review")["jdoe01", "01"] == ("3", "")
    assert export(text, encoding="utf-16") == text.replace('""', '"3"')


@pytest.mark.parametrize("title", ["Toy", "01_toy", "Lab 1: Toy", "Week 3 - toy (lab)"])
def test_a_column_with_the_lessons_name_is_filled(title, send, export):
    send({"s/a.ipynb": RIGHT})
    assert export(f"Term 1\nid,Toy quiz,{title}\ns,88,\n") == f"Term 1\nid,Toy quiz,{title}\ns,88,3\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,Tolstoy lab\ns,", "no column"),
        ("id,Toy essay\ns,", "no column"),
        ("id,Toy,Toy lab\ns,,", "No one column"),
        ("id,Toy\ns,88", "holds 88"),
        ("id,Toy\ns,\nt,85%", "does not hold points"),
        ("Student,ID,Section,Toy (7)\nPoints Possible,,,3.00\nS,s,x,B+", "does not hold points"),
        ("Section,Toy (7),SIS Login ID,ID,Student\n,10,,,Mögliche Punkte\nx,,s,1,S", "out of 10"),
        ("LastName,FirstName,ID,Section,Toy (7)\nPoints Possible,,,,10.00\nS,,s,x,", "out of 10"),
        ("Identifier,Full name,Grade,Scale\nParticipant 1,s,,Pass", "does not hold points"),
    ],
)
def test_a_column_that_is_in_doubt_is_never_written(text, words, send, export, tmp_path):
    send({"s/a.ipynb": RIGHT})
    toy.set_by_hand(tmp_path / "marks", "s", score=0.5)
    before = toy.snapshot(tmp_path / "marks")
    with pytest.raises(BadInput, match=words):
        export(text)
    assert toy.snapshot(tmp_path / "marks") == before


def test_a_longer_extension_in_the_worksheet_is_not_charged_in_silence(send, results, tmp_path):
    longer = "Submitted - Extension granted until: Friday, 9 October 2026, 5:00 PM"
    (tmp_path / "sheet.csv").write_text(worksheet().replace(WORDS["en"][1], longer))
    send(
        {moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv --extend 'Ann Lee=2026-10-03 17:00'"
    )
    assert "give it with --extend" in results("review")["a@x.test", "01"][0]


def test_where_moodle_and_the_due_time_disagree_a_person_is_told(send, lablib, results, tmp_path):
    head, ann, _ = worksheet().splitlines()
    bo = ann.replace("501", "502").replace("Ann Lee", "Bo Roe").replace("a@", "b@")
    (tmp_path / "sheet.csv").write_text("\n".join([head, ann, bo.replace(WORDS["en"][1], "Submitted")]))
    send({moodle("Ann Lee_501"): RIGHT, moodle("Bo Roe_502"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv")
    assert ["does not say “late”" in review for (review,) in results("review").values()] == [False, True]
    said = lablib("grade --out marks --lesson 01 --due '2026-10-16 17:00'")
    assert "1 of its rows: the LMS calls it late, but it came by the due time" in said


def test_nor_is_an_override_that_would_let_a_later_attempt_count(send, lablib, results, tmp_path):
    def sheet(time):
        rows = worksheet(time=time).replace(WORDS["en"][1], "Submitted").splitlines()
        rows.append(rows[-1].replace("502", "503").replace("Bo Roe", "Cy Doe").replace("b@", "c@"))
        dues = "Due date", "16 October 2026, 5:00 PM", *["2 October 2026, 5:00 PM"] * 2
        text = "".join(f'{row},"{due}"\n' for row, due in zip(rows, dues, strict=True))
        (tmp_path / "sheet.csv").write_text(text)

    for time, work in ("1 October 2026, 9:00 AM", HALF), ("15 October 2026, 9:00 AM", RIGHT):
        sheet(time)
        send({moodle("Ann Lee_501"): work}, f"{TERM} {DUE} --roster sheet.csv")
    assert "may earn more: the worksheet says" in results("review")["a@x.test", "01"][0]
    lablib("grade --out marks --lesson 01 --extend 'Ann Lee=2026-10-16 17:00'")
    assert results("score", "review")["a@x.test", "01"] == ("3", "")


@pytest.mark.parametrize(("until", "zeros"), [("3 October 2025", 1), ("3 October 2226", 0), ("3/10/26", 0)])
def test_no_0_is_sent_during_an_extension_that_only_the_worksheet_has(until, zeros, send, export, tmp_path):
    text = worksheet().replace("None", f'"No submission - Extension granted until: Friday, {until}, 5:00 PM"')
    (tmp_path / "sheet.csv").write_text(text)
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} --roster sheet.csv")
    assert export(text, "--scale --zero-missing").count(",0,") == zeros


def test_a_roster_from_another_system_keeps_each_students_decisions(send, lablib, results, tmp_path):
    (tmp_path / "office.csv").write_text("email,name\nann.lee@x.test,Ann Lee\n")
    (tmp_path / "lms.csv").write_text("Last Name,First Name,Username,Toy |11\nLee,Ann,al7,\n")
    extension = "--extend 'Ann Lee=2026-10-09 17:00'"
    lablib(f"grade --out marks --solutions private {TERM} {DUE} --roster office.csv {extension}")
    send({toy.attempt("al7", 5): RIGHT}, "--roster lms.csv")
    assert results("score", "review") == {("ann.lee@x.test", "01"): ("3", "")}


def test_a_plain_heading_may_say_what_it_is_out_of(send, export):
    send({"a/x.ipynb": RIGHT})
    for most in "(100)", "/100", "(out of 100)", "(100 pts)", "[100]", "(100.0)", "(max 100)", "(0-100)":
        with pytest.raises(BadInput, match="is out of 100"):
            export(f"id,Toy {most}\na,\n")
        assert export(f"id,Toy {most}\na,\n", "--scale").endswith("a,100\n")


def test_a_date_in_a_heading_is_no_maximum(send, export):
    send({"a/x.ipynb": RIGHT})
    for date in "(2026/27)", "(9.10)":
        with pytest.raises(BadInput, match="does not say what it is out of"):
            export(f"id,Toy {date}\na,\n", "--scale")


def test_a_plain_column_of_percentages_is_refused_and_a_weight_is_not(send, export):
    send({"a/x.ipynb": RIGHT})
    for heading in "Toy %", "Toy (%)", "Toy [%]":
        with pytest.raises(BadInput, match="does not hold points"):
            export(f"id,{heading}\na,\n")
    assert export("id,Toy (10%)\na,\n").endswith("a,3\n")


@pytest.mark.parametrize(
    ("language", "status"), [("en", "Submitted"), ("fr", "Remis"), ("fr", "Remis - jusqu'au 14 octobre 2026")]
)
def test_a_penalty_that_moodle_does_not_bear_out_is_held_back(language, status, send, export, tmp_path):
    sheet = worksheet(language).replace(WORDS[language][1], status)
    (tmp_path / "sheet.csv").write_text(sheet, "utf-8")
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE} --roster sheet.csv")
    assert export(sheet, "--scale") == sheet


def test_an_export_says_which_marks_its_worksheet_changed(send, lablib, tmp_path):
    send({moodle("Ann Lee_501"): RIGHT}, f"{TERM} {DUE}")
    (tmp_path / "sheet.csv").write_text(worksheet())
    said = lablib("export marks sheet.csv --scale")
    assert "newly charged as late: 1" in said and "3 -> 2.1" in said


@pytest.mark.parametrize(("options", "zeros"), [("", 0), ("--lesson 01", 5)])
def test_one_early_notebook_gives_the_class_no_zeros_unasked(options, zeros, send, export, tmp_path):
    book = "id,Toy\n" + "".join(f"{student},\n" for student in "abcdef")
    (tmp_path / "class.csv").write_text(book)
    send({"a/x.ipynb": RIGHT}, "--roster class.csv")
    filled = export(book, f"--zero-missing {options}")
    assert "a,3" in filled and filled.count(",0") == zeros
