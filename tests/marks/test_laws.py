"""The ledger's eight laws, over random terms."""

import random
from dataclasses import dataclass

import nbformat
import pytest
import toy

from lablib.errors import LabError

STUDENTS = ["ann", "bo", "cy", "di", "ed"]
DUE_DAY = 5
REFUSED = [
    "grade {} --late-penalty 30 --roster absent.csv",
    "grade {} --lesson 01 --time-zone Asia/Tokyo --due 2026-01-01T09:00 --extend nobody=2026-02-01T09:00",
    "grade {} --lesson 03 --excuse ann --mark bo=99",
    "grade {} --lesson 01 --without root --match nobody=ann",
    "grade {} --lesson 01 --solutions broken",
]


@dataclass(frozen=True)
class Sent:
    student: str
    lesson: str  # the assignment that it was sent to
    day: int
    kind: str
    name: str
    data: bytes
    earns: float | None  # None for a file that holds no answer to that lesson


def random_files(rng, layout, cubes):
    """What a class sends over a term, under one system's names."""
    toys = {"right": (toy.worked(), 3), "wrong": (toy.worked(toy.WRONG), 2), "blank": (toy.UNTOUCHED, None)}
    toys["limit"] = toy.worked("def double(x):\n    limit"), 2
    others = {"right": (cubes(), 4), "wrong": (cubes(cube="def cube(x):\n    return x"), 0)}
    others["limit"] = cubes(cube="def cube(x):\n    limit"), 0
    for lesson, own, other in ("01", toys, others), ("03", others, toys):
        own = own | {
            "other lesson": (other["right"][0], None),
            "cut": (own["right"][0], None),
            "pdf": ({}, None),
        }
        for number, student in enumerate(STUDENTS):
            for day in sorted(rng.sample(range(1, 12), rng.choice([0, 1, 1, 2, 3, 4]))):
                kind = rng.choice([*own, "right", "wrong"])
                data = toy.saved(own[kind][0]) + b" " * day  # saved again, it is another file
                file = {"pdf": "lab.pdf"}.get(kind, rng.choice(["a.ipynb", "a.ipynb", f"copy{day}.ipynb"]))
                tag = "LATE_" * (day > DUE_DAY)
                name = {
                    "blackboard": toy.attempt(student, day, file, lesson),
                    "canvas": f"{student}_{tag}{number + 10}_{lesson.strip('0')}{number}{day:02}_{file}",
                    "folders": f"{student}/{file}",
                }[layout]
                yield Sent(
                    student, lesson, day, kind, name, data[:-70] if kind == "cut" else data, own[kind][1]
                )


def split(rng, files, most):
    """Downloads of one lesson each, in a random order. Two files of one name cannot share a download."""
    downloads = {}
    for each in files:
        part = rng.randrange(most)
        while each.name in {other.name for other in downloads.get((each.lesson, part), [])}:
            part += 1
        downloads.setdefault((each.lesson, part), []).append(each)
    return rng.sample(list(downloads.values()), len(downloads))


def check_against_what_was_sent(row, sent, layout):
    assert (row["status"] == "missing") == (not sent), "law 5"
    worked = [each for each in sent if each.earns is not None]
    if not sent or row["review"]:
        return
    assert worked and row["status"] == "graded", "law 5"
    on_time = [each for each in worked if each.day <= DUE_DAY]
    if layout == "folders":  # with no times, work that changed for the better must have been flagged
        counted = worked[0]
        assert float(row["score"]) == counted.earns, "law 6"
    else:

        def net(each):
            days = min(other.day for other in worked if other.kind == each.kind) - DUE_DAY
            return round(each.earns * (1 - 0.1 * max(0, days)), 2)

        counted = max([*on_time[-1:], *(each for each in worked if each.day > DUE_DAY)], key=net)
        assert float(row["score"]) == net(counted), "law 6"
        assert layout != "canvas" or counted.kind in [each.kind for each in on_time], "law 6"
    assert all(each.kind != "limit" for each in worked if each.day >= counted.day), "law 7"


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 6))])
def test_the_laws_hold_over_a_random_term(seed, lablib, tmp_path):
    rng, private = random.Random(seed), tmp_path / "private"
    layout = rng.choice(["blackboard", "blackboard", "canvas", "folders"])
    files = list(random_files(rng, layout, toy.add_cubes(private)))
    broken = toy.solution()
    broken.cells[4].source += "\nassert double(1) == 0"
    toy.write_solutions(tmp_path / "broken", broken)
    (tmp_path / "class.csv").write_text("id,name\n" + "".join(f"{each},{each}\n" for each in STUDENTS))
    downloads = 0

    def rows(out):
        return {(row["student"], row["lesson"][:2]): row for row in toy.rows(tmp_path / out / "grades.csv")}

    def write(sent):
        nonlocal downloads
        downloads += 1
        for each in sent:
            toy.write_files(
                tmp_path / f"in{downloads}", {each.name: each.data}, date=1.7e9 + 86400 * each.day
            )
        return f"in{downloads} --layout {layout}"

    for out, most in ("whole", 1), ("parts", 3):
        term = "--solutions private --roster class.csv --time-zone UTC --late-penalty 10"
        lablib(f"grade --out {out} {term} --lesson 01,03 --due '2026-10-{DUE_DAY:02} 12:00'")
        so_far = []
        for sent in split(rng, files, most):
            before, lesson = rows(out), sent[0].lesson
            lablib(f"grade {write(sent)} --out {out} --lesson {lesson}")
            so_far += sent
            after, senders = rows(out), {each.student for each in sent}
            for key, row in before.items():
                assert key[1] == lesson or after[key] == row, "law 2"
                assert key[0] in senders or after[key]["review"] == row["review"], "law 4"
            for key, row in after.items():
                theirs = [each for each in files if each in so_far and (each.student, each.lesson) == key]
                check_against_what_was_sent(row, theirs, layout)
    for table in "grades.csv", "exercises.csv", "term.csv":
        assert toy.rows(tmp_path / "whole" / table) == toy.rows(tmp_path / "parts" / table), "law 1"

    new = Sent("ann", "01", 1, "right", toy.attempt("ann", 1), toy.saved(toy.worked()), 3)
    command = rng.choice(REFUSED).format(write([new]).split()[0]) + " --out parts"
    before = toy.snapshot(tmp_path)
    with pytest.raises(LabError):
        lablib(command)
    assert toy.snapshot(tmp_path) == before, "law 3"

    before, changed = rows("parts"), toy.solution()
    changed.cells += [
        toy.answer_cell("half", "return x / 2"),
        toy.cell("assert half(2) == 1", "test_half", points=5),
    ]
    changed.cells[4].metadata.nbgrader.points = rng.choice([1, 2])
    nbformat.write(changed, private / "01_toy.ipynb")
    lablib("grade --out parts --solutions private")
    if any(each.lesson == "01" and (each.earns is not None or each.kind == "blank") for each in files):
        assert rows("parts") == before, "law 8"
    for student, lesson in rng.sample(
        flagged := [key for key in before if before[key]["review"]], len(flagged[:1])
    ):
        before = rows("parts")
        lablib(f"grade --out parts --lesson {lesson} --accept {student}")
        assert [key for key, row in rows("parts").items() if row != before[key]] == [(student, lesson)], (
            "law 4"
        )
        assert not rows("parts")[student, lesson]["review"], "law 4"
