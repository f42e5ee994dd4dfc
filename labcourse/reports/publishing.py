"""From the rows to all that a person sees: formgrader's files, the gradebook, and the reports."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nbformat.v4 import new_notebook

from labcourse import files
from labcourse.ledger import shown
from labcourse.ledger.course import Course
from labcourse.ledger.facts import RowKey, safe_id
from labcourse.ledger.lateness import IN_TIME, NO_TIME
from labcourse.ledger.rows import Row
from labcourse.notebooks import release
from labcourse.notebooks.submission import Notebook
from labcourse.reports import pages


def printable(lines: Sequence[str]) -> str:
    """A student's name could hold a terminal's control codes."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _for_formgrader(course: Course, rows: Mapping[RowKey, Row]) -> None:
    """The folder as an nbgrader course. The gradebook is written last, and says which files are done."""
    root, lessons, known = course.root, course.lessons(), course.gradebook.known
    renewed = {name for name in lessons if known.editions.get(name) != repr(course.ledger.editions[name])}
    (root / "exchange").mkdir(exist_ok=True)  # unused, but formgrader complains without one
    for name, lesson in lessons.items():
        if name in renewed:
            files.write(root / "source" / name / f"{name}.ipynb", files.notebook_bytes(lesson.notebook))
            files.write(root / "release" / name / f"{name}.ipynb", files.notebook_bytes(lesson.handout))
        for gone in known.submissions.get(name, {}).keys() - {safe_id(s) for s, each in rows if each == name}:
            for step in "submitted", "autograded":
                shutil.rmtree(root / step / gone / name, ignore_errors=True)
    for (student, name), row in rows.items():
        place, was = f"{safe_id(student)}/{name}", known.submission(name, student)
        if row.attempt and row.outcome and (name in renewed or not was or was.bases != row.bases):
            shutil.rmtree(root / "submitted" / place, ignore_errors=True)
            for file, digest in (f"{name}.ipynb", row.attempt.digest), *row.attempt.helpers:
                files.write(root / "submitted" / place / file, course.file(digest).read_bytes())
            theirs = Notebook(course.file(row.attempt.digest).read_bytes())
            cells = list(shown.cells(lessons[name], row.outcome, theirs))
            notebook = new_notebook(metadata={"kernelspec": release.KERNELSPEC}) | {"cells": cells}
            files.write(root / "autograded" / place / f"{name}.ipynb", json.dumps(notebook).encode())
    course.gradebook.write(course.ledger, lessons, rows.values())


def _about_lateness(course: Course, rows: Mapping[RowKey, Row]) -> Iterator[str]:
    """What would show a mistyped or a forgotten --due."""
    for why in NO_TIME, IN_TIME:
        for name, count in Counter(r.lesson for r in rows.values() if r.late.reason.endswith(why)).items():
            yield f"{name}, {count} of its rows: {why}."
    before = set(course.notes.shown)
    new = [row for key, row in rows.items() if (*key, row.shown) not in before]
    for name, count in Counter(row.lesson for row in new if row.late.penalty).items():
        zeros = ", ".join(
            row.who for row in new if row.lesson == name and row.late.penalty and row.score == 0
        )
        yield f"{name}, newly charged as late: {count}." + (f" Left with 0: {zeros}." if zeros else "")
    for name in sorted({r.lesson for r in new if r.case.penalty and r.late.time and not r.case.due}):
        yield f"{name} has no due time, so nothing was deducted. --due gives it one."


def _keep_edited_tables(course: Course) -> Iterator[str]:
    """A mark that was typed into a table is no decision, but it is not overwritten in silence."""
    while course.notes.tables:
        name, written = course.notes.tables.popitem()
        data = (course.root / name).read_bytes() if (course.root / name).exists() else b""
        if data and files.digest(data) != written:
            kept = f"edited-{files.digest(data)[:6]}-{name}"
            course.stage(course.root / kept, data)
            yield f"{name} was edited, which changes no mark: use --mark. Your copy is kept as {kept}."


def publish(course: Course, rows: Mapping[RowKey, Row], news: Sequence[str] = ()) -> list[str]:
    """Record what is not recorded yet, and write everything. Returns the news, with all that has changed."""
    news = [*news, *_keep_edited_tables(course)]
    course.commit()
    _for_formgrader(course, rows)
    changes = [
        f"  {row.who if row else student}, {lesson}: {before} -> {row.shown if row else 'no row'}"
        for student, lesson, before in course.notes.shown
        for row in [rows.get(RowKey(student, lesson))]
        if lesson and (not row or row.shown != before)
    ]
    news += _about_lateness(course, rows)
    if not course.ledger.people and any(each.sender.layout == "moodle" for each in course.ledger.hand_ins):
        news.append("Moodle's worksheet, as --roster, gives the times and joins each student's weeks.")
    news += [f"Marks that changed: {len(changes)}.", *changes] if changes else []
    pages.write(course, list(rows.values()), news)
    course.notes.shown = [(*key, row.shown) for key, row in rows.items()]
    course.commit()
    return news


def summary(course: Course, rows: Mapping[RowKey, Row], news: Sequence[str], ran: int) -> str:
    counts = Counter(row.status for row in rows.values()).most_common()
    statuses = ", ".join(f"{count} {status}" for status, count in counts) or "No marks yet"
    first = f"{statuses}. Ran {ran} now. {sum(bool(row.flags) for row in rows.values())} need a human."
    return printable([first, *news, f"See {course.root / 'report.html'} and {course.root / 'grades.csv'}."])
