"""What an instructor says on the command line, checked and made into facts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from zoneinfo import available_timezones

from labcourse.ledger import facts, lateness, roster
from labcourse.ledger.cases import Case
from labcourse.ledger.course import Course
from labcourse.ledger.facts import AnyDecision, Facts, HandIn, RowKey
from labcourse.ledger.lateness import shown, typed_time
from labcourse.ledger.rows import NOT_ACCEPTABLE, Row, cells_of, row_of
from labcourse.lms.tables import Table, read_number
from labcourse.notebooks.lesson import Lesson
from lablib.errors import BadInput, require


@dataclass(frozen=True)
class Term:
    """The options that hold for the whole folder."""

    roster: Path | None = None
    matches: Mapping[str, str] = field(default_factory=dict)
    time_zone: str = ""
    late_penalty: float | None = None


@dataclass(frozen=True)
class Rulings:
    """The options that are about `--lesson`. All but `due` are by student."""

    due: str = ""
    extensions: Mapping[str, str] = field(default_factory=dict)
    handed_in: Mapping[str, str] = field(default_factory=dict)
    marks: Mapping[str, str] = field(default_factory=dict)
    comment: str = ""
    excused: Sequence[str] = ()
    accepted: Sequence[str] = ()


def set_term(course: Course, term: Term) -> list[str]:
    """Take in all that must be known before a download is read, and say what changed."""
    news, ledger, zone = [], course.ledger, term.time_zone
    if zone and zone != ledger.zone:
        require(zone in available_timezones(), f"There is no time zone {zone!r}. Write it as Europe/London.")
        course.add(Facts(settings={"time_zone": zone}))
        for name, due in ((name, due) for name, due in ledger.due.items() if due):
            news.append(f"{name} is still due at {shown(due, zone)}. --due would move it.")
        if any(isinstance(each, facts.Extension | facts.GivenTime) for each in ledger.decisions):
            news.append("The times of --extend and --handed-in have not moved either. Give them again.")
    if term.late_penalty is not None:
        require(0 <= term.late_penalty <= 100, "--late-penalty takes a number from 0 to 100.")
        course.config = lateness.with_penalty(course.config, term.late_penalty)
    if term.roster:
        new, said = roster.read(ledger, Table(term.roster))
        course.add(new)
        news.append(said)
    return news


def match(course: Course, matches: Mapping[str, str]) -> None:
    labels = {each.sender.label for each in course.ledger.hand_ins}
    for label, student in matches.items():
        require(label in labels, f"No download has named {label!r}. Give --match a `student` of grades.csv.")
        course.add(Facts(matches={label: student and roster.student_named(course.ledger, labels, student)}))


def set_aside(course: Course, download: Sequence[HandIn], is_asked: bool, new: Sequence[HandIn]) -> None:
    """Let a download's copies count over all others, as `--replace` asks.

    So does a new folder copy of one of the files that made a row ambiguous, which is how a marker picks it.
    """
    sent, fresh = set(download), {each for each in new if each.kind == "worked" and not each.sender.layout}
    for case in course.cases().values() if is_asked or fresh else ():
        theirs = [each for each in case.sent if each in sent]
        rivals = replace(case, sent=[each for each in case.sent if each not in fresh]).rivals
        is_pick = len(theirs) == 1 and theirs[0] in fresh and theirs[0].work in [h.work for h in rivals]
        if is_pick or (is_asked and any(each.kind in ("worked", "blank") for each in theirs)):
            kept = {each.digest for each in theirs}
            others = tuple(sorted({h.digest for h in case.sent if h.kind != "helper"} - kept))
            course.add(Facts(decisions=[facts.SetAside(theirs[0].sender.label, case.key.lesson, others)]))


def _score(text: str, most: float) -> float | None:
    score = read_number(text)
    require(not text or (score is not None and score <= most), f"{text!r} is not a mark from 0 to {most:g}.")
    return score


def _marks(row: Row, who: str, lesson: Lesson, name: str, text: str, comment: str) -> Iterator[AnyDecision]:
    if not name:
        require(text or row.total, f"{row.who} has no total to take back. Did you mean STUDENT:EXERCISE=?")
        is_corrected = row.total and row.status == "graded" and row.case.was_seen_by(row.total)
        comment = comment or (row.total.comment if row.total and is_corrected else "")
        score = _score(text, lesson.points)
        who = row.student if row.status == "excused" and not text else who  # as the excusal was recorded
        yield facts.Total(who, lesson.name, row.case.seen, score, comment, lesson.points, row.by_tests)
        return
    advice = "Grade it first, or set a total: STUDENT=MARK"
    require(row.questions, f"{row.who} has no marked notebook for {lesson.name}. {advice}.")
    marked = next(each for each in row.questions if each.name == name)
    is_disputed = text and marked.by_hand and name in row.flags.get("other", "").partition(" more, for ")[2]
    require(not is_disputed, f"{row.who} has two answers to {name}: {row.review}, or --accept this row.")
    question = lesson.question(name)
    left, cells = _score(text, question.points), dict[str, tuple[float | None, float | None]]()
    for cell, points in cells_of(question).items():
        if left is not None:
            cells[cell], left = (min(left, points), None), round(left - min(left, points), 6)
    yield facts.HandMark(who, lesson.name, name, marked.basis, cells)
    yield from [facts.Comment(who, lesson.name, name, marked.basis, comment)] if comment or not text else []


def _to_be_timed(row: Row) -> HandIn:
    """The attempt that counts, if it is late or may be. Else the last, or a PDF that is tagged late."""
    case, last = row.case, (row.case.attempts or row.case.in_play)[-1]
    is_late = row.late.reason not in ("", lateness.NO_TIME) and "other late" not in row.flags
    if row.attempt and (is_late or "late" in row.flags):
        return row.attempt
    tagged = [each for each in case.passed_over + case.damaged if each.sender.is_called_late]
    return tagged[-1] if tagged and not last.sender.is_called_late else last


def rule(course: Course, rulings: Rulings, name: str) -> list[str]:
    """Record the rulings on one lesson, or on the rows that have none (""), and say how they were read."""
    ledger, zone, lesson, news = course.ledger, course.ledger.zone, course.lessons().get(name), []
    require(lesson or not name or rulings == Rulings(), f"{name} has nothing to mark.")
    if rulings.due:
        due = typed_time(rulings.due, zone)
        course.add(Facts(due={name: due}))
        news.append(f"{name} is due at {shown(due, zone)}.")

    def find(text: str) -> tuple[Row, str]:
        """A student's row as it now stands, and the name to record a decision about their work under."""
        cases = course.cases()
        key = RowKey(roster.student_named(ledger, {each.student for each in cases}, text), name)
        row = row_of(cases.get(key) or Case(key, ledger, None), lesson, course.outcome)
        return row, next((each.sender.label for each in row.case.hand_ins), key.student)

    def record(said: str, *decisions: AnyDecision) -> None:
        course.add(Facts(decisions=list(decisions)))
        news.append(said)

    for text, typed in rulings.extensions.items():
        (row, _), until, first = find(text), typed_time(typed, zone), ledger.due.get(name)
        if not first:
            raise BadInput(f"{name} has no due date to extend. Give one with --due.")
        require(until >= first, f"That is before {name} is due, at {shown(first, zone)}.")
        said = f"{row.who} has until {shown(until, zone)} for {name}."
        record(said, facts.Extension(row.student, name, until))
    for text, typed in rulings.handed_in.items():
        (row, who), time = find(text), typed_time(typed, zone) if typed else None
        require(row.case.sent, f"{row.who} has handed in nothing for {name}.")
        file = _to_be_timed(row)
        said = f"handed in {file.name} at {shown(time, zone)}" if time else "has no time given by hand"
        record(f"{row.who} {said}.", facts.GivenTime(who, name, file.content, time))
    for text, typed in rulings.marks.items():
        assert lesson
        student, _, question = text.rpartition(":")
        require(not student or question in lesson.digests(), f"{name} has no exercise {question!r}.")
        (row, who), question = find(student or text), question if student else ""
        said = f"{row.who}, {question or name}: {f'set to {typed}' if typed else 'no longer set'} by hand."
        record(said, *_marks(row, who, lesson, question, typed, rulings.comment))
    for row, _ in map(find, rulings.excused):  # like an extension, it is the student's, and not the work's
        excusal = facts.Total(row.student, name, row.case.seen, "excused", rulings.comment)
        record(f"{row.who} is excused from {name}.", excusal)
    for row, who in map(find, rulings.accepted):
        require(row.case.sent or row.flags, f"{row.who} has no such work to accept. Check --lesson.")
        flags = {flag: text for flag, text in row.flags.items() if not flag.startswith(NOT_ACCEPTABLE)}
        require(flags or not row.flags, f"{row.who} has no mark to accept: {row.review}.")
        said = f"{row.who}, accepted: {'; '.join(flags.values()) or 'it had no flag'}."
        record(said, facts.Acceptance(who, name, row.case.seen, tuple(flags)))
    return news
