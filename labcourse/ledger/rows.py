"""The rule: a row of marks, from its hand-ins, the decisions about it, and its notebooks' outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from labcourse import files
from labcourse.jobs import Verdict
from labcourse.ledger import facts, inactive, totals
from labcourse.ledger.cases import GIVE_TIME, Case, rank
from labcourse.ledger.facts import Basis, Comment, HandIn, HandMark, RowKey, Total, safe_id
from labcourse.ledger.lateness import Lateness, shown
from labcourse.ledger.outcomes import Outcome
from labcourse.ledger.roster import with_name
from labcourse.lms.owners import plain_name
from labcourse.notebooks.lesson import Lesson, Question, Written

ByHand = TypeVar("ByHand", HandMark, Comment)
Outcomes = Callable[[Case, HandIn], Outcome | str]  # or why there is none
BLANK = "no exercise was attempted"
REPLACE = "grade the one that should count with --replace"
NOT_ACCEPTABLE = ("pending", "error")  # flags that only a mark, or a run, can clear


@dataclass(frozen=True)
class QuestionMark:
    name: str
    max_score: float
    answer: str
    verdicts: dict[str, Verdict]  # by test
    basis: Basis
    by_tests: dict[str, float | None]  # for each of the gradebook's cells; None for a written answer
    by_hand: dict[str, tuple[float | None, float | None]]
    comment: str
    stale: dict[str, str]  # for "mark" and "comment", what has changed since: "answer" or "tests"

    @cached_property
    def score(self) -> float | None:
        """None while it waits for a marker."""
        total = 0.0
        for cell, earned in self.by_tests.items():
            given, extra = self.by_hand.get(cell, (None, None))
            if given is None and earned is None:
                return None
            total += ((earned if given is None else given) or 0) + (extra or 0)
        return total

    @property
    def has_full_marks(self) -> bool:
        return (self.score or 0) >= self.max_score

    @cached_property
    def failures(self) -> list[Verdict]:
        """What the tests found, unless a marker has overruled them with full marks."""
        is_overruled = self.by_hand and self.has_full_marks
        return [] if is_overruled else [each for each in self.verdicts.values() if each.mistake]

    @property
    def mistakes(self) -> list[str]:
        return list(dict.fromkeys(verdict.mistake for verdict in self.failures))


@dataclass
class Row:
    """Its `repr` has all that its pages show of the marks."""

    case: Case = field(repr=False)
    status: str
    max_score: float | None
    explanation: str = ""  # the student reads it too
    flags: dict[str, str] = field(default_factory=dict)  # for the marker alone, each under a lasting name
    attempt: HandIn | None = field(default=None, repr=False)  # the one that counts
    outcome: Outcome | None = field(default=None, repr=False)
    questions: tuple[QuestionMark, ...] = ()
    raw_score: float | None = None
    late: Lateness = Lateness()
    total: Total | None = None

    def __post_init__(self) -> None:
        self.student, self.lesson = self.case.key
        person = self.case.ledger.people.get(self.student)
        self.name = person.name if person else ""
        self.who = with_name(self.student, self.name)
        self.bases = {each.name: each.basis for each in self.questions}

    @property
    def score(self) -> float | None:
        return None if self.raw_score is None else round(self.raw_score - self.late.penalty, 6)

    @property
    def by_tests(self) -> float | None:
        return (
            sum(n or 0 for each in self.questions for n in each.by_tests.values()) if self.attempt else None
        )

    @property
    def shown(self) -> str:
        return self.status if self.score is None else f"{self.score:g}"

    @property
    def review(self) -> str:
        return joined(*self.flags.values())

    @property
    def note(self) -> str:
        by_hand = [each.name for each in self.questions if each.by_hand and each.verdicts]
        by_hand += ["the total"] if self.total and self.status == "graded" else []
        return joined(self.explanation, *(f"{name} was set by hand" for name in by_hand))

    def page(self, folder: str) -> str:
        return f"{folder}/{safe_id(self.student)}/{self.lesson or '_'}.html"


def joined(*parts: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, parts)))


def cells_of(question: Question) -> dict[str, float]:
    """The ids under which the gradebook holds a question's marks, with their points."""
    if isinstance(question, Written):
        return {question.name: question.points}
    return {test.id: test.points for test in question.tests}


def basis_of(question: Question, content: str, outcome: Outcome) -> Basis:
    passed = [not outcome.verdicts.get(cell, Verdict()).mistake for cell in cells_of(question)]
    answer = outcome.answers.get(question.name, "").split()
    return Basis(content, files.digest(answer), files.digest([cells_of(question), passed]))


def _entered(entries: list[ByHand], name: str, now: Basis) -> tuple[ByHand | None, str]:
    """The last entry on this very answer, or else the last on any, and what has changed since."""
    theirs = [each for each in entries if each.question == name]
    for each in reversed(theirs):
        then = each.basis or now
        if then.content == now.content or then.answer == now.answer:
            return each, "" if then.result == now.result else "tests"
    return (theirs[-1], "answer") if theirs else (None, "")


def _question(case: Case, question: Question, basis: Basis, outcome: Outcome) -> QuestionMark:
    name, cells = question.name, cells_of(question)
    mark, since_mark = _entered(case.all(HandMark), name, basis)
    comment, since_comment = _entered(case.all(Comment), name, basis)
    verdicts = {cell: outcome.verdicts[cell] for cell in cells if cell in outcome.verdicts}
    by_tests = dict.fromkeys(cells) | {c: 0 if v.mistake else cells[c] for c, v in verdicts.items()}
    by_hand = {cell: scores for cell, scores in mark.cells.items() if cell in cells} if mark else {}
    answer, text = outcome.answers.get(name, ""), comment.text if comment else ""
    changes = {"mark": since_mark if mark and mark.cells else "", "comment": text and since_comment}
    is_accepted = f"stale {name} {basis.result}" in case.accepted
    stale = {what: it for what, it in changes.items() if it and not is_accepted}
    return QuestionMark(name, question.points, answer, verdicts, basis, by_tests, by_hand, text, stale)


def _anothers(case: Case, outcome: Outcome) -> str:
    """A flag, where the work is on what was dealt to an id that is none of this student's."""
    person = case.ledger.people.get(case.key.student)
    own = [name.casefold().split() for name in (case.key.student, *(person.ids if person else ()))]
    own += [person.name.casefold().split()] if person else []
    claimed = sorted({each.marked_as for each in outcome.verdicts.values()} - {""})
    others = [name for name in claimed if name.casefold().split() not in own]
    return f"it is marked on the incidents of {others[0]!r}, which is not their id" if others else ""


def _marked(case: Case, lesson: Lesson, attempt: HandIn, outcome: Outcome) -> Row:
    """The row as it would be if this attempt counted. Answers that await their marks add nothing yet."""
    content = attempt.content
    questions = tuple(_question(case, q, basis_of(q, content, outcome), outcome) for q in lesson.questions)
    flags = {}
    for each in questions:
        if each.score is None:
            flags[f"pending {each.name}"] = f"{each.name} awaits its mark"
        if each.stale:
            change, entries = min(each.stale.values()), " and ".join(each.stale)
            text = f"{each.name}: the {change} changed after your {entries}"
            flags[f"stale {each.name} {each.basis.result}"] = text
        if each.name in outcome.doubts and not each.by_hand:
            flags[f"doubt {each.name}"] = f"{each.name} {outcome.doubts[each.name]}"
    score, is_untouched = sum(each.score or 0 for each in questions), not any(q.by_hand for q in questions)
    note = BLANK if attempt.kind == "blank" and not score else ""
    flags["blank"] = note if is_untouched else ""
    flags["copied"] = "it holds marker lines that only the solutions have" if outcome.has_markers else ""
    flags["dealt"] = _anothers(case, outcome)
    flags["earlier"] = attempt.review
    status = "pending" if any(each.score is None for each in questions) else "graded"
    late = case.lateness(attempt, score)
    return Row(case, status, lesson.points, note, flags, attempt, outcome, questions, score, late)


def _best(case: Case, rows: list[Row]) -> Row:
    """Where there is a due time, a later attempt counts only if it earns more. Otherwise the latest does."""
    if case.due or any(map(case.is_late, case.contenders)):
        best = max(rows, key=lambda row: row.score or 0)
    else:
        best = max(rows, key=lambda row: (rank(row.attempt) if row.attempt else (), row.score))
    assert best.attempt
    for other in (row for row in rows if row is not best):
        assert other.attempt and other.outcome
        could_count = rank(other.attempt) > rank(best.attempt) or case.is_late(best.attempt)
        unjudged = {
            theirs.name: theirs.max_score - (theirs.score or 0)
            for ours, theirs in zip(best.questions, other.questions, strict=True)
            if (ours.basis.answer, ours.basis.result) != (theirs.basis.answer, theirs.basis.result)
            and (theirs.score is None or "mark" in theirs.stale or f"doubt {theirs.name}" in other.flags)
        }
        if could_count and unjudged and (other.score or 0) + sum(unjudged.values()) > (best.score or 0):
            advice = "to mark it, grade it with --replace, and then the other if that earned more"
            best.flags["other"] = f"{other.attempt.name} may earn more, for {', '.join(unjudged)}; {advice}"
        elif (other.score or 0) > (best.score or 0) and not any(each.by_hand for each in best.questions):
            lower = f"this copy replaced one that had {other.score:g}, with only its date to go by"
            best.flags["lower"] = f"{lower}; {REPLACE}"
        elif other.late.review and not best.late.review and (other.raw_score or 0) > (best.raw_score or 0):
            best.flags["other late"] = f"{other.attempt.name} may earn more: {other.late.review}"
    count = len({(each.name, each.content) for each in case.attempts})  # a migrated file may come again
    if count > 1:
        which = "latest worked attempt" if best.attempt == case.attempts[-1] else "attempt that earns most"
        best.explanation = f"{count} files; marked the {which}, {best.attempt.name}"
    return best


def _problems(hand_ins: list[HandIn]) -> Iterator[str]:
    for each in hand_ins[:5]:
        yield f"{each.name}{' cannot be read' if each.kind == 'damaged' else ''}: {each.problem or BLANK}"


def _several(case: Case) -> str:
    """A flag, where a folder's notebooks look less like copies than like several students' files."""
    notebooks = [each for each in case.sent if each.kind == "worked"]
    is_settled = case.key.student in case.ledger.people or case.all(facts.SetAside)
    if is_settled or any(each.is_sure for each in notebooks):
        return ""
    places = {(each.inside[:-1], plain_name(each.inside[-1])) for each in notebooks}
    if sum(name != case.key.lesson for _, name in places) < 2 and len({folder for folder, _ in places}) < 2:
        return ""
    return (
        f"{', '.join(sorted({each.name for each in notebooks})[:5])} were taken for one student's; "
        "say with `--layout folders` that they are, or with `--layout files` that they are not"
    )


def _from_work(case: Case, lesson: Lesson | None, outcomes: Outcomes) -> Row:
    most, damage = lesson.points if lesson else None, joined(*_problems(case.damaged))
    if not case.sent:
        return Row(case, "missing", most)
    if case.rivals:
        names = ", ".join(each.name for each in case.rivals)
        note = f"different answers, and no way to tell the latest, in: {names}"
        return Row(case, "ambiguous", most, note, {"unmarked": note})
    if not (case.attempts and lesson):
        note = damage or joined(*_problems(case.in_play))
        return Row(case, "unreadable", most, note, {"unmarked": note})
    rows = []
    for attempt in case.to_run:
        outcome = outcomes(case, attempt)
        if isinstance(outcome, str):
            return Row(case, "error", most, flags={"error": outcome})
        rows.append(_marked(case, lesson, attempt, outcome))
    row, last = _best(case, rows[: len(case.contenders)]), case.attempts[-1]
    # A file that was sent in time to replace this one leaves no mark, until a person says that this counts.
    replacing = [h for h in case.damaged if rank(h) > rank(last) and (h.order or h.inside == last.inside)]
    if not all(map(case.is_late, replacing)) and "damage" not in case.accepted:
        note = joined(damage, f"an earlier attempt has {row.score:g}")
        return Row(case, "unreadable", most, note, {"damage": f"{note}, which --accept would let count"})
    row.explanation, row.flags["damage"] = joined(row.explanation, damage), damage
    sooner = case.may_have_come_sooner(row.attempt) if row.late.penalty and row.attempt else ""
    row.flags["sooner"] = sooner and f"it is charged as late, but {sooner}; {GIVE_TIME}"
    for each in inactive.put_back(case, row.attempt) if row.attempt else ():
        row.flags["put back"] = f"Gradescope's active submission was changed back to {each.name}; {REPLACE}"
    if row.score != most:
        for time in inactive.less_late(case):
            left_out = f"Gradescope's export leaves out a submission of {shown(time, case.ledger.zone)}"
            row.flags["inactive"] = (
                f"{left_out}, which is less late; activate and export it, or --accept this row"
            )
        for each in (h for h in case.shared if h.work and h.work not in [own.work for own in case.sent]):
            row.flags["shared"] = f"their group handed in other work, {each.name}; {REPLACE}"
        row.flags["later"] = joined(*(f"a later attempt, {each}" for each in _problems(case.passed_over)))
    for attempt, other in zip(case.attachments, rows[len(case.contenders) :], strict=True):
        if (other.score or 0) > (row.score or 0):
            row.flags["attached"] = (
                f"{attempt.name} earns more, and may be the one that they meant; {REPLACE}"
            )
    row.raw_score = row.raw_score if row.status == "graded" else None
    return row


def row_of(case: Case, lesson: Lesson | None, outcomes: Outcomes) -> Row:
    """A person's decision holds for the hand-ins that they had seen."""
    row = _from_work(case, lesson, outcomes)
    total = totals.standing(case)
    if total:
        if isinstance(total.score, float | int):
            late = totals.lateness(case, total, total.score, row.attempt)
            row = replace(row, status="graded", raw_score=total.score, late=late)
        else:
            row = replace(row, status="excused", raw_score=None, late=Lateness())
        changes = totals.flags(case, total, row.max_score, row.by_tests)
        row = replace(row, explanation="", flags=changes, total=total)
    flags = {"whose": case.doubt, **row.flags, "several": _several(case), "late": row.late.review}
    for time in sorted(case.not_downloaded) if case.sent or not total else ():
        advice = "download it, or --accept this row, after --handed-in if that is this work's time"
        flags[f"sent {time}"] = f"the worksheet has a submission of {time}; {advice}"
    row.flags = {name: text for name, text in flags.items() if text and name not in case.accepted}
    return row


def rows_of(cases: dict[RowKey, Case], lessons: dict[str, Lesson], outcomes: Outcomes) -> dict[RowKey, Row]:
    """Every row. Work is not called missing without a warning while an unsettled file may be it."""
    listed = [case for case in cases.values() if case.sent or case.is_expected or case.all(Total)]
    rows = {case.key: row_of(case, lessons.get(case.key.lesson), outcomes) for case in listed}
    unplaced = {key.lesson for key, row in rows.items() if "whose" in row.flags}
    for key, row in rows.items():
        stray = rows.get(RowKey(key.student, ""))
        if row.status == "missing" and row.case.shared:
            row.explanation = "it may be in a group's hand-in"
        elif row.status == "missing" and (unplaced & {key.lesson, ""} or (stray and stray.flags)):
            row.explanation = "it may be among the files that need a human"
    return rows
