"""The capstone: its public set, its check, and a class that is marked on a private one."""

import base64
import json
import shutil
import sys
import zipfile
import zlib
from collections import Counter

import nbformat
import pytest
import toy
import typer.main

import lablib
from labcourse import incidents as recorder
from labcourse.checks.incidents import PUBLIC_KEY, check, is_near, read
from labcourse.cli import app
from labcourse.notebooks import folders
from labcourse.paths import HANDOUTS, SOLUTIONS
from lablib.errors import BadInput, CheckFailed
from lablib.experiments import incidents

sys.path.insert(0, str(SOLUTIONS / "incidents"))
import reference  # noqa: E402
import service  # noqa: E402


def unpacked(text):
    return json.loads(zlib.decompress(base64.b64decode(text)))


KEY = unpacked(PUBLIC_KEY.read_text())
with zipfile.ZipFile(incidents.PUBLIC) as archive:
    FILES = {name.removesuffix(".json"): json.loads(archive.read(name)) for name in archive.namelist()}


def answers_of(student, key=KEY):
    found = {each: key["findings"][name] for each, name in incidents.hand_of(student, key["hands"]).items()}
    return {each: (f["cause"], f["setting"], next(iter(f["requests"]), None)) for each, f in found.items()}


def test_a_file_holds_a_complaint_and_a_log_that_opens_and_nothing_else():
    for name in KEY["findings"]:
        assert list(FILES[name]) == ["complaint", "model", "log"]
        log = incidents.as_incident(FILES[name]).log
        assert [entry.number for entry in log] == list(range(23))
        assert all(
            len(entry.trace.steps[0].top) == 5 and entry.trace.text == entry.replies[0] for entry in log
        )
    shapes = {str([sorted(entry["request"]) for entry in FILES[name]["log"]]) for name in KEY["findings"]}
    assert len(shapes) == 1


def test_every_hand_has_four_causes_and_the_same_difficulty():
    hands = [[KEY["findings"][name]["cause"] for name in hand.values()] for hand in FILES["hands"]]
    assert {(len(set(hand)), sum(service.FAULTS[cause][1] for cause in hand)) for hand in hands} == {(4, 8)}
    counts = Counter(cause for hand in hands for cause in hand)
    assert counts.keys() == incidents.CAUSES.keys() and max(counts.values()) < len(hands) * 4 / 5


def test_a_name_gives_the_same_four_however_it_is_typed(tmp_path):
    def complaints(name):
        return [each.log[0].response for each in incidents.deal(name).values()]

    assert complaints("Ada  Byron ") == complaints("ada byron") != complaints("Bo")
    with pytest.raises(BadInput, match="name or id"):
        incidents.deal(" ")
    with pytest.raises(BadInput, match="missing or damaged"):
        incidents.deal("Ada", tmp_path / "class.incidents")


@pytest.mark.parametrize("student", [f"student {n}" for n in range(12)])
def test_a_wrong_diagnosis_is_told_its_evidence_and_not_the_answer(student):
    right = answers_of(student)
    check(student, right)
    for letter, (cause, setting, request) in right.items():
        wrong = {
            "names the wrong cause": ("nothing" if cause != "nothing" else "seed", setting, request or 9)
        }
        if cause != "nothing":
            wrong["misjudges the setting"] = (
                cause,
                "?" if cause == "stop string" else 2 * setting + 1,
                request,
            )
            wrong["points to the wrong request"] = cause, setting, 0
        for mistake, answer in (wrong | {"leaves an incident out": None, "wrong form": ("?", 1, 1)}).items():
            with pytest.raises(CheckFailed) as failure:
                check(student, right | {letter: answer})
            assert failure.value.mistake == mistake and failure.value.hint.startswith(letter)
            assert mistake == "wrong form" or cause not in str(failure.value).replace("setting", "")


def test_what_is_no_diagnosis_is_explained():
    for answer in None, {"A": 1}, ("Ada", []), ("", {}):
        with pytest.raises(CheckFailed, match="Return your name or id"):
            read(lambda answer=answer: answer)


@pytest.mark.slow
def test_the_reference_method_solves_every_public_incident(small):
    for name, truth in KEY["findings"].items():
        [found] = reference.findings(incidents.as_incident(FILES[name]), small)
        assert found.cause == truth["cause"] and is_near(found.cause, truth["setting"], found.setting), name


@pytest.mark.slow
def test_the_model_still_writes_what_was_logged(small):
    for entry in incidents.worked().log[:2]:
        reply = lablib.generate(small, small.chat(entry.request["messages"]), max_new_tokens=12)
        assert [step.logprob for step in reply.steps] == pytest.approx(
            [step.logprob for step in entry.trace.steps[:12]], abs=0.01
        )


@pytest.mark.slow
def test_a_class_is_marked_on_a_private_set(tmp_path, monkeypatch, small):
    private, handout = tmp_path / "private", tmp_path / "handout"
    shutil.copytree(SOLUTIONS, private)
    # As after an interrupt: all but the first are there already, and here they are the public ones.
    made = [{"incident": FILES[name], "finding": finding} for name, finding in KEY["findings"].items()]
    toy.write_files(
        private / "incidents/recorded", {f"{n}.json": json.dumps(made[n]).encode() for n in range(1, 22)}
    )
    monkeypatch.setattr(recorder, "ROUNDS", 2)
    line = ["incidents", "--solutions", str(private), "--out", str(handout)]
    typer.main.get_command(app).main(line, standalone_mode=False)
    before = {path.name: path.read_bytes() for path in handout.iterdir()}
    typer.main.get_command(app).main(line, standalone_mode=False)
    assert before == {path.name: path.read_bytes() for path in handout.iterdir()}

    hidden = next(
        c for c in nbformat.read(private / "11_capstone.ipynb", 4).cells if c.id == "test_diagnoses_1"
    )
    packed = hidden.source.split('"')[-2]
    key = unpacked(packed)
    assert before.keys() == {"11_capstone.ipynb", folders.INCIDENTS, folders.GLOSSARY}
    assert packed[:40].encode() not in before["11_capstone.ipynb"]
    with zipfile.ZipFile(handout / folders.INCIDENTS) as archive:
        assert sorted(archive.namelist()) == sorted(f"{name}.json" for name in [*range(22), "hands"])
    folders.copy_lessons(tmp_path / "work", source=handout)
    assert list(incidents.deal("ada", tmp_path / "work" / folders.INCIDENTS)) == list("WXYZ")

    def sent(my_id, answers, folder=handout):
        notebook = nbformat.read(folder / "11_capstone.ipynb", 4)
        cells = {cell.id: cell for cell in notebook.cells}
        cells["dealing"].source = cells["dealing"].source.replace("Your Name", my_id)
        cells["diagnoses"].source = f"def diagnoses():\n    return my_id, {answers!r}"
        return notebook

    adas = answers_of("ada", key)
    copier = next(
        n for n in map("s{}".format, range(99)) if all(answers_of(n, key)[e][0] != adas[e][0] for e in adas)
    )
    work = {
        "ada": sent("Ada", adas),
        "bo": sent("bo", answers_of("bo", key) | {"W": None}),
        copier: sent(copier, adas),
        "cy": sent("ada", adas),
        "di": sent("di", answers_of("di"), HANDOUTS),
    }
    sent_files = {f"{student}/11_capstone.ipynb": notebook for student, notebook in work.items()}
    sent_files |= {f"ada/{path.name}": path.read_bytes() for path in folders.companions(handout)}
    toy.write_files(tmp_path / "in", sent_files)
    _, rows = toy.grade(tmp_path / "in", tmp_path / "marks", private)
    marks = {
        r["student"]: r["score"]
        for r in toy.rows(tmp_path / "marks/exercises.csv")
        if r["exercise"] == "diagnoses"
    }
    assert marks == {"ada": "8", "bo": "4.5", copier: "0", "cy": "8", "di": "0"}
    assert {student for student, row in rows.items() if "not their id" in row["review"]} == {"cy", "di"}
    assert "public set" in rows["di"]["review"] and rows["ada"]["review"] == "report awaits its mark"
    assert len(toy.rows(tmp_path / "marks/grades.csv")) == 5
    _, rows = toy.grade(tmp_path / "in", tmp_path / "no key", SOLUTIONS)
    assert {student for student, row in rows.items() if "--solutions" not in row["review"]} == {"di"}


def test_a_private_set_is_never_recorded_into_the_course_or_the_handout(tmp_path):
    for solutions, out in (SOLUTIONS, tmp_path), (tmp_path / "private", tmp_path):
        with pytest.raises(BadInput, match="outside"):
            line = ["incidents", "--solutions", str(solutions), "--out", str(out)]
            typer.main.get_command(app).main(line, standalone_mode=False)
