"""Reads a marks folder of format 1 or 2 as the first entry of a ledger, and leaves its records alone."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from labcourse import files
from labcourse.jobs import Result, Verdict
from labcourse.ledger import roster
from labcourse.ledger.course import GUARDS, OUTCOME, Course, load
from labcourse.ledger.facts import Basis, Comment, Edition, Facts, HandIn, HandMark, RowKey, safe_id
from labcourse.ledger.gradebook import Book, Submission
from labcourse.ledger.outcomes import Outcome, likeness
from labcourse.ledger.rows import BLANK, basis_of, cells_of, joined
from labcourse.lms import times
from labcourse.lms.layouts import Named, Sender, read_name
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import Notebook
from lablib.errors import BadInput, require

EARLIER = "earlier-"  # with a lesson's name, the fingerprint of the outcomes that an earlier release found


class _State(BaseModel):
    solutions: str = ""
    time_zone: str = ""
    roster_kind: str = ""
    is_canvas: bool = False
    left: list[str] = []
    matches: dict[str, str] = {}
    left_out: dict[str, tuple[str, ...]] = {}


@dataclass(frozen=True)
class _Copy:
    name: str = ""
    order: tuple[int, ...] = ()
    saved: float = 0
    time: str = ""


class _Record(BaseModel):
    """Format 1 has the fields up to `needs_human`, and format 2 all the others."""

    student: str
    lesson: str
    status: str
    note: str
    fingerprint: str
    timeout: int
    answers: dict[str, str]
    verdicts: dict[str, Verdict]
    needs_human: bool = False
    format: int = 1
    review: str = ""
    kept: _Copy = Field(_Copy(), alias="copy")
    sender: Sender | None = None
    unmarked_time: str = ""
    considered: list[tuple[str, str]] = []
    try_again: bool = False
    doubts: dict[str, str] = {}
    stale: dict[str, tuple[str, str, str]] = {}  # what changed, and the mark's and the comment's digests then


def _table(path: Path) -> list[dict[str, str]]:
    """One of our own CSV files, less the apostrophe before text that looks like a formula."""
    text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    rows = [row for row in csv.DictReader(text.splitlines(True)) if "student" in row]
    return [{key: re.sub(r"^'(?=\s*[=+\-@])", "", str(cell)) for key, cell in row.items()} for row in rows]


def _named(name: str) -> Named:
    return next(filter(None, map(read_name, name.split("/"))), Named(Sender("")))


def _keep(course: Course, path: Path) -> str:
    digest = files.digest(path.read_bytes())
    course.stage(course.file(digest), path)
    return digest


def _file(course: Course, record: _Record, lesson: Lesson | None, name: str, path: Path) -> HandIn:
    """One file, from the copy at `path` if the folder kept one."""
    named, plain = _named(name), Sender(record.student, name=record.student)
    sender = record.sender or (named.sender if named.sender.label == record.student else plain)
    inside = (named.rest,) if named.rest else tuple(name.split("/")[1:]) or (path.name,)
    digest = _keep(course, path) if path.is_file() else files.digest(name)
    each = HandIn(sender, record.lesson, "damaged" if lesson else "other", name or path.name, inside, digest)
    with suppress(BadInput, FileNotFoundError):
        if lesson:
            work = Notebook(path.read_bytes()).work(lesson)
            return replace(each, kind="worked" if work else "blank", work=work)
    return replace(each, problem=record.note.rpartition(" cannot be read: ")[2].removeprefix(f"{name}: "))


def _hand_ins(course: Course, record: _Record, lesson: Lesson | None) -> Iterator[HandIn]:
    """The copy that was marked, and then any files that came after it and could not be."""
    place, copy, counted = f"{safe_id(record.student)}/{record.lesson or '_'}", record.kept, None
    path = course.root / "submitted" / place / f"{record.lesson}.ipynb"
    if path.is_file():
        found = sorted(path.parent.rglob("*.py"), key=lambda each: (len(each.parts), each.as_posix()))
        helpers = tuple((each.relative_to(path.parent).as_posix(), _keep(course, each)) for each in found)
        order = copy.order or times.read(copy.time)[1]
        counted = replace(_file(course, record, lesson, copy.name, path), helpers=helpers, time=copy.time)
        counted = replace(counted, order=order and (*order, 1))  # it had won over any of the same order
        yield replace(counted, saved=copy.saved or path.stat().st_mtime, review=record.review)
    if record.status == "graded":
        require(counted, f"{path} is gone. Restore it, and run this again.")
        return
    names = [name for name, _ in record.considered] or [record.note.partition(" cannot be read")[0]]
    for number, name in enumerate(names, 1):
        each = _file(course, record, lesson, name, course.root / "review" / place / f"{number}.ipynb")
        time, later = record.unmarked_time or _named(name).time, counted and counted.order
        order = max(_named(name).order or times.read(time)[1], (*later, 1) if later else ())
        inside = counted.inside if counted and each.problem else each.inside
        yield replace(each, time=time, order=order, saved=copy.saved + 1, inside=inside)


def _records(course: Course) -> Iterator[_Record]:
    """Each record, with what its format said only in the CSV files."""
    grades = {(r["student"], r.get("lesson", "")): r for r in _table(course.root / "grades.csv")}
    shown = [(*key, row.get("score") or row.get("status", "")) for key, row in grades.items()]
    course.notes.shown = course.notes.shown or shown
    listing = [row for row in _table(course.root / "files.csv") if row["outcome"] == "marked"]
    records = [load(_Record, path) for path in sorted(course.records.glob("*/*.json"))]
    counts = Counter(each.student for each in records)
    for record in records:
        if record.format == 1:  # its listing is of the last download alone, which may be another lesson's
            marked = [r["file"] for r in listing if r["student"] == record.student]
            is_sure = len(marked) == counts[record.student] == 1
            name = next((each for each in marked if record.lesson in each or is_sure), "")
            record.kept = _Copy(name, _named(name).order)
            record.review = record.note.replace(BLANK, "").strip("; ") if record.needs_human else ""
        review = grades.get((record.student, record.lesson), {}).get("review", "")
        lower = re.findall("this copy replaced .*--replace", review)
        record.review = joined(record.review, *lower) if record.status == "graded" else ""
        yield record


def _add(course: Course, record: _Record, lesson: Lesson | None) -> Submission:
    """Add a record's hand-ins and outcome. Returns what formgrader was showing of it."""
    first, *others = _hand_ins(course, record, lesson)
    course.add(Facts(hand_ins=[first, *others]))
    if not (lesson and record.answers):
        return Submission(who=first.sender.label)
    outcome = Outcome(record.answers, record.verdicts, record.doubts, record.timeout, record.try_again)
    content = first.content if record.fingerprint else ""  # without one, a run was killed before this copy
    if content and all(test.id in record.verdicts for test in lesson.tests):
        path = course.outcome_path(RowKey(record.student, record.lesson), first)
        course.keep_outcome(path, replace(outcome, likeness=likeness(lesson, record.answers)))
    bases = {each.name: basis_of(each, content, outcome) for each in lesson.questions}
    return Submission(who=first.sender.label, bases=bases)


def _basis(entry: HandMark | Comment, record: _Record, lesson: Lesson, was: Submission) -> Basis | None:
    """A mark or a comment that was flagged as out of date stays so. Any other is about this answer."""
    cells = cells_of(lesson.question(entry.question))
    grades = {cell: was.grades[cell] for cell in sorted(cells) if cell in was.grades}
    marks = files.digest([[cell, each.manual_score, each.extra_credit] for cell, each in grades.items()])
    change, *then = record.stale.get(entry.question, ("answer", marks if record.format == 1 else "", ""))
    is_same = then[0] == marks if isinstance(entry, HandMark) else then[1] == files.digest(entry.text)
    if entry.basis and is_same and any(each.needs_manual_grade for each in grades.values()):
        return Basis("", "", "") if change == "answer" else entry.basis._replace(result="")
    return entry.basis


def _config(text: str) -> str:
    """The instructor's own lines stay."""
    text = text.replace("lablib.grading.lateness.PerDay", "labcourse.ledger.lateness.PerDay")
    text = re.sub(r"(?m)^(# Stock marking would.*|.*lablib\.grading\.gradebook\.Refusal.*)\n?", "", text)
    return text if "labcourse.reports.plugins" in text else f"{text}\n{GUARDS}"


def with_losses(course: Course, lesson: Lesson, attempt: HandIn, result: Result) -> Result:
    """A doubt for each answer that now fails, and passed the checks that the student had."""
    path = course.records.joinpath("outcomes", EARLIER + lesson.name, f"{attempt.content}.json")
    try:
        before = OUTCOME.validate_json(path.read_bytes()).verdicts
    except (FileNotFoundError, ValidationError):
        return result
    passed = {test for test, verdict in before.items() if not verdict.mistake}
    lost = {
        exercise.name: f"passed before the upgrade, but now fails ({result.verdicts[test.id].mistake})"
        for exercise in lesson.exercises
        for test in exercise.tests
        if test.id in passed and result.verdicts[test.id].mistake
    }
    return replace(result, doubts=lost | result.doubts)


def to_present(course: Course) -> None:
    """All of it is staged, and written with the next entry. Cut short before that, it is done again."""
    course.config, book = _config(course.config), course.gradebook
    if course.entries or not book.path.exists():
        return
    path = course.records / "course.json"
    state = load(_State, path) if path.exists() else _State()
    facts = Facts(matches=state.matches, left_out=state.left_out, has_left=dict.fromkeys(state.left, True))
    facts.settings = {"solutions": state.solutions, "time_zone": state.time_zone}
    facts.settings |= {"roster_kind": state.roster_kind, "layout": "canvas" if state.is_canvas else ""}
    for path in course.root.glob("source/*/*.ipynb"):
        facts.editions[path.stem] = Edition(course.keep_source(path), (), EARLIER + path.stem)
    course.add(facts)
    lessons, book.known, records = course.lessons(), Book(), {}
    for record in _records(course):
        was = _add(course, record, lessons.get(record.lesson))
        book.known.submissions.setdefault(record.lesson, {})[safe_id(record.student)] = was
        records[was.who, record.lesson] = record
    edits = book.edits(lessons)  # to an empty copy, all that the gradebook holds is an edit
    for number, each in enumerate(edits.decisions):
        about = records.get((each.who, each.lesson))
        if about and isinstance(each, HandMark | Comment):
            was = book.known.submissions[each.lesson][safe_id(about.student)]
            edits.decisions[number] = replace(each, basis=_basis(each, about, lessons[each.lesson], was))
    course.add(edits)
    for claim, (student, _) in roster.place(course.ledger, course.ledger.hand_ins).items():
        if records[claim].student not in (student, claim.label):  # Moodle's weeks were joined by name
            course.add(Facts(matches={claim.label: records[claim].student}))
    course.stage(book.before, book.known.model_dump_json().encode(), again=True)
