"""What a marks folder's `nbgrader_config.py` puts in the place of nbgrader's own steps."""

from pathlib import Path
from typing import Any

from nbconvert.exporters import Exporter
from nbgrader.exchange.abc import ExchangeCollect, ExchangeReleaseAssignment, ExchangeReleaseFeedback
from nbgrader.plugins import ExportPlugin

from labcourse import files
from labcourse.ledger.course import CONTENTS, opened
from labcourse.ledger.facts import safe_id
from labcourse.reports.publishing import printable, publish
from lablib.errors import LabError, require
from lablib.spreadsheet import csv_bytes

REFUSAL = (
    "Nothing was done. In this folder, `lablib build` makes the handout, `lablib grade` takes work in, marks "
    "it and writes the feedback, and `lablib export` packs that for return."
)
COLUMNS = "assignment duedate timestamp student_id last_name first_name email"
COLUMNS += " raw_score late_submission_penalty score max_score review"


class NoConverter(Exporter):
    """Stops Generate, Autograde and Generate Feedback, before they change anything."""

    def __init__(self, **_: Any) -> None:
        raise LabError(REFUSAL)


class NoExchange(ExchangeCollect, ExchangeReleaseAssignment, ExchangeReleaseFeedback):
    """Stops Release, Collect and Release Feedback, which would report success with no student to reach."""

    def start(self) -> None:
        self.fail(REFUSAL)


class Export(ExportPlugin):
    """`nbgrader export`, with the marks of grades.csv. Its own would overwrite that, and invent zeros."""

    def export(self, gradebook: Any) -> None:
        root = Path(gradebook.engine.url.database).resolve().parent
        target = Path(self.to or root / "export" / "nbgrader.csv").resolve()
        is_ours = target.parent == root and target.name in CONTENTS
        require(not is_ours, f"{target.name} is lablib's own file. Give --to another name.")
        with opened(root) as course:
            rows, lines = course.rows(), []
            news = publish(course, rows)
        wanted = [r for r in rows.values() if r.lesson in (self.assignment or [r.lesson])]
        wanted = [r for r in wanted if safe_id(r.student) in map(str, self.student or [safe_id(r.student)])]
        for row in (row for row in wanted if row.score is not None):
            student, due = safe_id(row.student), course.ledger.due.get(row.lesson)
            first, last, email, _ = course.gradebook.known.students.get(student, [None] * 4)
            marks = row.raw_score, row.late.penalty, row.score, row.max_score, row.review
            lines.append((row.lesson, due, row.late.time, student, last, first, email, *marks))
        files.write(target, csv_bytes(COLUMNS.split(), lines))
        left_out = len(wanted) - len(lines)
        self.log.warning(
            printable([f"Rows in {target}: {len(lines)}. Left out, with no mark: {left_out}.", *news])
        )
