"""The spreadsheets, the feedback pages and the class report, all from the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from urllib.parse import quote

import jinja2

from labcourse import files
from labcourse.jobs import NOT_ATTEMPTED
from labcourse.ledger.course import Course
from labcourse.ledger.facts import HandIn, RowKey
from labcourse.ledger.rows import Row, joined
from labcourse.ledger.shown import MARKDOWN
from labcourse.lms.downloads import File
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import Notebook
from labcourse.paths import COURSE
from lablib.errors import BadInput
from lablib.spreadsheet import csv_bytes

PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("labcourse.reports"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: f"{value:g}" if isinstance(value, float) else value,
)
PAGES.globals |= {"quote": quote, "markdown": MARKDOWN.render}
WRITERS = "reports/templates/*.html", "reports/pages.py", "ledger/*.py"  # a page depends on their code
GRADES = "student lesson status score max_score note review name raw_score penalty late"
EXERCISES = "student lesson exercise score max_score diagnosis comment"


def _alike(rows: Sequence[Row]) -> list[tuple[list[str], list[str]]]:
    """Each group of students who share long answers, with those answers, unless it is most of a class."""
    having, groups = defaultdict(list), defaultdict(list)
    for row in rows:
        for answer in row.outcome.likeness.items() if row.outcome else ():
            having[answer].append(row.who)
    for (name, _), students in having.items():
        if 1 < len(students) <= max(5, len(rows) / 2):
            groups[tuple(students)].append(name)
    return [(list(students), names) for students, names in sorted(groups.items(), key=lambda g: -len(g[1]))]


def _summary(lesson: Lesson, rows: Sequence[Row]) -> dict[str, object]:
    """Totals are counted as in grades.csv, and questions as in exercises.csv, where pending rows are too."""
    totals = [row.score for row in rows if row.score is not None]
    spread = Counter(map(math.floor, totals))
    results = [question for row in rows for question in row.questions]
    mistakes = Counter((each.name, mistake) for each in results for mistake in each.mistakes)
    for each in (each for each in results if not each.failures and not each.has_full_marks):
        if not each.answer or each.score is not None:
            mistakes[each.name, "lost marks by hand" if each.answer else NOT_ATTEMPTED] += 1
    passed = Counter(each.name for each in results if each.has_full_marks)
    scored = Counter(each.name for each in results if each.score is not None)
    skipped = {each.name: mistakes.pop((each.name, NOT_ATTEMPTED), 0) for each in lesson.questions}
    return {
        "name": lesson.name,
        "count": len(totals),
        "pending": sum(row.status == "pending" for row in rows),
        "points": lesson.points,
        "mean": round(sum(totals) / len(totals), 1) if totals else None,
        "spread": [(n, spread[n]) for n in sorted({*range(int(lesson.points) + 1), *spread})],
        "questions": [(name, scored[name], passed[name], count) for name, count in skipped.items()],
        "mistakes": mistakes.most_common(),
        "alike": _alike(rows),
    }


def _work(course: Course, row: Row) -> Iterator[tuple[str, str, Notebook | None]]:
    """For a marker's page: each file's name, a link to a copy of it, and its cells if it has any."""
    for each in [each for each in row.case.hand_ins if each.kind != "helper"][-10:]:
        path, link, notebook = course.file(each.digest), "", None
        with suppress(BadInput, FileNotFoundError):
            data, link = path.read_bytes(), f"{row.lesson or '_'}/{each.digest}.ipynb"
            files.write((course.root / row.page("review")).parent / link, data)
            notebook = Notebook(data)
        yield each.name, link, notebook


def _term(course: Course, rows: Sequence[Row], points: Mapping[str, float]) -> Iterator[Sequence[object]]:
    """A row for each student. A cell with no score holds its status, and adds nothing to the total."""
    for student, group in groupby(rows, key=lambda row: row.student):
        theirs = {row.lesson: row for row in group}
        cells = [r and (r.status if r.score is None else r.score) for r in map(theirs.get, points)]
        notes = [f"{r.lesson or 'a file'} needs a human" for r in theirs.values() if r.flags]
        notes += ["has left"] if course.ledger.has_left.get(student) else []
        most = sum(each for each, cell in zip(points.values(), cells, strict=True) if cell != "excused")
        total = round(sum(r.score or 0 for r in theirs.values()), 6)
        yield student, next(iter(theirs.values())).name, *cells, total, most, "; ".join(notes)


def _write_tables(course: Course, rows: Sequence[Row]) -> None:
    grades, exercises, in_use = [], [], {row.lesson for row in rows}
    for row in rows:
        key, penalty = (row.student, row.lesson), None if row.score is None else row.late.penalty
        late = row.raw_score, penalty, row.late.reason
        grades.append((*key, row.status, row.score, row.max_score, row.note, row.review, row.name, *late))
        for q in row.questions:
            exercises.append((*key, q.name, q.score, q.max_score, joined(*q.mistakes), q.comment))
    points = {name: lesson.points for name, lesson in course.lessons().items() if name in in_use}
    header = "student", "name", *points, "total", "max_total", "note"
    tables = {"grades.csv": csv_bytes(GRADES.split(), grades)}
    tables["exercises.csv"] = csv_bytes(EXERCISES.split(), exercises)
    tables["term.csv"] = csv_bytes(header, _term(course, rows, points))
    for name, data in tables.items():
        files.write(course.root / name, data)
        course.notes.tables[name] = files.digest(data)


def write(course: Course, rows: Sequence[Row], news: Sequence[str]) -> None:
    """Write every page and table, and remove the pages of rows that have none now. `news` is this run's."""
    root, marked = course.root, defaultdict(list)
    old = {*root.glob("feedback/*/*.html"), *root.glob("review/*/*.html")}
    code = [files.digest(path.read_bytes()) for pattern in WRITERS for path in sorted(COURSE.glob(pattern))]

    def page(kind: str, row: Row, **values: object) -> None:
        """A term's pages take seconds to make, so each ends in a digest of all that it was made from."""
        path, sources = root / row.page(kind), [code, row.name, row.case.seen, repr(row)]
        stamp = f"\n<!-- {files.digest(sources)} -->".encode()
        if not (path in old and path.read_bytes().endswith(stamp)):
            files.write(path, PAGES.get_template(f"{kind}.html").render(row=row, **values).encode() + stamp)
        old.discard(path)

    for row in rows:
        if row.questions or row.score is not None:
            marked[row.lesson].append(row)
        if row.lesson and row.status != "missing":
            page("feedback", row)
        if row.flags:
            page("review", row, work=_work(course, row))
    for stale in old:
        stale.unlink()
    summaries = [_summary(lesson, marked[name]) for name, lesson in course.lessons().items() if marked[name]]
    report = {"rows": rows, "lessons": summaries, "warning": course.notes.warning, "news": news}
    files.write(root / "report.html", PAGES.get_template("report.html").render(report).encode())
    _write_tables(course, rows)


def _fate(each: HandIn, row: Row | None) -> str:
    if row and row.attempt and each.digest == row.attempt.digest:
        return "marked"
    if row and row.attempt and each.digest in dict(row.attempt.helpers).values():
        return "put beside the notebook"
    return f"not marked: {each.problem or (row.status if row and not row.attempt else 'another copy counts')}"


def write_files(course: Course, found: list[File], offered: list[HandIn], rows: Mapping[RowKey, Row]) -> None:
    """What became of each file of a download."""
    unused = "it is no work for the lessons marked"
    fates = {f.name: (f.name, "", f"ignored: {f.problem if f.is_litter else unused}") for f in found}
    places = {(each.sender.label, row.lesson): row for row in rows.values() for each in row.case.sent}
    for each in offered:
        row = places.get((each.sender.label, each.lesson))
        if fates[each.name][2] != "marked":
            fates[each.name] = each.name, row.student if row else each.sender.label, _fate(each, row)
    files.write(course.root / "files.csv", csv_bytes(("file", "student", "outcome"), sorted(fates.values())))
