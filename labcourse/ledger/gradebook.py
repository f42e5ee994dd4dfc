"""nbgrader's gradebook, which formgrader edits. We write the rows into it, with a copy of what we wrote.

Whatever differs from that copy later is a marker's edit. This uses nbgrader's tables, since its
objects would take minutes for a term.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from nbgrader import api
from nbgrader.dbutil import ALEMBIC_DIR
from pydantic import BaseModel
from sqlalchemy import URL, Connection, NullPool, create_engine, delete, inspect, select
from sqlalchemy.dialects.sqlite import insert

from labcourse.ledger.facts import AnyDecision, Basis, Comment, Extension, Facts, HandMark, safe_id
from labcourse.ledger.rows import Row, cells_of
from labcourse.lms.tables import Person
from labcourse.notebooks import release
from labcourse.notebooks.lesson import Lesson, Written
from labcourse.notebooks.source import grade_id

TABLES = api.Base.metadata.tables


class Grade(NamedTuple):
    auto_score: float | None = None
    manual_score: float | None = None
    extra_credit: float | None = None
    needs_manual_grade: bool = False


class Student(NamedTuple):
    first_name: str | None = None
    last_name: str | None = None  # None for one whom only a download has named
    email: str | None = None
    lms_user_id: str | None = None


@dataclass
class Submission:
    timestamp: datetime | None = None
    extension: timedelta | None = None
    penalty: float | None = None
    grades: dict[str, Grade] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    # Only in our copy: whose work formgrader shows, and each answer in it.
    who: str = ""
    bases: dict[str, Basis] = field(default_factory=dict)


class Book(BaseModel):
    students: dict[str, Student] = {}
    due: dict[str, datetime | None] = {}
    editions: dict[str, str] = {}  # only in our copy
    submissions: dict[str, dict[str, Submission]] = {}  # by lesson, and by safe id

    def submission(self, lesson: str, student: str) -> Submission | None:
        return self.submissions.get(lesson, {}).get(safe_id(student))


def _read(connection: Connection) -> Book:
    run, book, by_id = connection.execute, Book(), {}
    for each in run(select(TABLES["student"])).mappings():
        book.students[each["id"]] = Student(*map(each.get, Student._fields))
    book.due = {each.name: each.duedate for each in run(select(TABLES["assignment"]))}
    whole, notebook, name = api.SubmittedAssignment, api.SubmittedNotebook, api.BaseCell.name
    lateness = whole.timestamp, whole.extension, notebook.late_submission_penalty
    sent = select(notebook.id, api.Assignment.name, whole.student_id, *lateness).join_from(notebook, whole)
    for id_, lesson, student, time, extension, penalty in run(sent.join(api.Assignment)):
        by_id[id_] = book.submissions.setdefault(lesson, {})[student] = Submission(time, extension, penalty)
    query = select(api.Grade.notebook_id, name, *(TABLES["grade"].c[each] for each in Grade._fields))
    for id_, cell, *values in run(query.join_from(api.Grade, api.BaseCell)):
        by_id.get(id_, Submission()).grades[cell] = Grade(*values)
    comments = select(api.Comment.notebook_id, name, api.Comment.manual_comment)
    for id_, cell, text in run(comments.join_from(api.Comment, api.BaseCell)):
        by_id.get(id_, Submission()).comments[cell] = text or ""
    return book


def _edits(lesson: Lesson, who: str, old: Submission, new: Submission) -> Iterator[AnyDecision]:
    for question in lesson.questions if (old.grades, old.comments) != (new.grades, new.comments) else ():
        name, basis, text = question.name, old.bases.get(question.name), new.comments.get(question.name, "")
        now = {cell: new.grades[cell] for cell in cells_of(question) if cell in new.grades}
        pairs = [(old.grades.get(cell, Grade()), grade) for cell, grade in now.items()]
        # Saving a mark, or pressing Resolve, says that the marker has looked at the answer as it is now.
        has_looked = any(was.needs_manual_grade and not grade.needs_manual_grade for was, grade in pairs)
        if has_looked or any(was[1:3] != grade[1:3] for was, grade in pairs):
            cells = {c: g[1:3] for c, g in now.items() if g.manual_score is not None or g.extra_credit}
            yield HandMark(who, lesson.name, name, basis, cells)
        if (has_looked and text) or text != old.comments.get(name, ""):
            yield Comment(who, lesson.name, name, basis, text)


def _submission(row: Row) -> Submission:
    assert row.attempt
    due = row.case.ledger.due.get(row.lesson)
    extension = (row.case.due - due or None) if due and row.case.due else None
    grades = {
        cell: Grade(earned, *each.by_hand.get(cell, (None, None)), each.score is None or bool(each.stale))
        for each in row.questions
        for cell, earned in each.by_tests.items()
    }
    comments, penalty = {each.name: each.comment for each in row.questions}, row.late.penalty or None
    who = row.attempt.sender.label
    return Submission(row.late.time, extension, penalty, grades, comments, who, row.bases)


def _student(student: str, person: Person) -> Student:
    email = next((each for each in person.ids if "@" in each), None)
    others = " ".join(each for each in person.ids if each not in (student, email))
    return Student(person.first, person.last, email, others or None)


class _Writer:
    def __init__(self, connection: Connection) -> None:
        self.run = connection.execute

    def put(self, table: str, key: dict[str, Any], **values: Any) -> str:
        """Add or change the row with this key. Its id stays, since a marker may have its page open."""
        statement = insert(TABLES[table]).on_conflict_do_update(index_elements=[*key], set_=values or key)
        return self.run(statement.returning(TABLES[table].c.id), key | values).scalar_one()

    def drop(self, table: str, *conditions: Any) -> None:
        self.run(delete(TABLES[table]).where(*conditions))

    def lesson(self, lesson: Lesson, due: datetime | None) -> tuple[str, str, dict[tuple[str, str], str]]:
        """Enter a lesson. Returns the ids of its assignment, its notebook and its cells."""
        assignment = self.put("assignment", {"name": lesson.name}, duedate=due, course_id="default_course")
        place = {"name": lesson.name, "assignment_id": assignment}
        notebook, ids = self.put("notebook", place, kernelspec=json.dumps(release.KERNELSPEC)), {}
        types = {grade_id(cell): cell.cell_type for cell in lesson.notebook.cells}

        def cell(kind: str, name: str, **values: Any) -> str:
            key = {"name": name, "notebook_id": notebook, "type": f"{kind.title()}Cell"}
            return self.put(f"{kind}_cells", {"id": self.put("base_cell", key)}, **values)

        for question in lesson.questions:
            is_task, name = isinstance(question, Written) and question.is_task, question.name
            kind = "task" if is_task else "grade"
            for each, points in cells_of(question).items():
                ids["grade", each] = cell(kind, each, max_score=points, cell_type=types[each])
            ids["comment", name] = ids["grade", name] if is_task else cell("solution", name)
        self.drop("base_cell", api.BaseCell.notebook_id == notebook, api.BaseCell.id.not_in(ids.values()))
        return assignment, notebook, ids

    def submission(self, ids: tuple[str, str, dict], student: str, old: Submission, new: Submission) -> None:
        """Only what differs is written, so that an edit made in these very seconds stays."""
        place = {"assignment_id": ids[0], "student_id": student}
        whole = self.put("submitted_assignment", place, timestamp=new.timestamp, extension=new.extension)
        place = {"notebook_id": ids[1], "assignment_id": whole}
        place = {"notebook_id": self.put("submitted_notebook", place, late_submission_penalty=new.penalty)}
        # A new written answer gets new ids, so that a page which still shows the old one cannot mark it.
        for name in new.grades.keys() & old.bases.keys():
            if old.bases[name].answer != new.bases[name].answer:
                for kind, known in ("grade", old.grades), ("comment", old.comments):
                    row, cell = TABLES[kind].c, ids[2][kind, name]
                    self.drop(kind, row.notebook_id == place["notebook_id"], row.cell_id == cell)
                    known.pop(name, None)
        for name, grade in new.grades.items() - old.grades.items():
            self.put("grade", place | {"cell_id": ids[2]["grade", name]}, **grade._asdict())
        for name, text in new.comments.items() - old.comments.items():
            self.put("comment", place | {"cell_id": ids[2]["comment", name]}, manual_comment=text or None)

    def sweep(self) -> None:
        """Remove what hung on a row that was dropped."""
        for table in api.Base.metadata.sorted_tables:
            for key in table.foreign_keys:
                self.drop(table.name, key.parent.not_in(select(key.column)))


class Gradebook:
    def __init__(self, root: Path) -> None:
        self.path, self.before = root / "gradebook.db", root / "records" / "gradebook-before.json"
        self.engine = create_engine(URL.create("sqlite", database=str(self.path)), poolclass=NullPool)
        self.stored = ""  # our copy, as it is stored
        if self._has("lablib"):
            with self.engine.connect() as connection:
                self.stored = connection.exec_driver_sql("SELECT book FROM lablib").scalar() or ""
        # What we have written or read there. A migration leaves the file, for the time until we write.
        copy = self.stored or (self.before.read_bytes() if self.before.exists() else "{}")
        self.known = Book.model_validate_json(copy)

    def _has(self, table: str) -> bool:
        return self.path.exists() and inspect(self.engine).has_table(table)

    def edits(self, lessons: Mapping[str, Lesson]) -> Facts:
        old, new, facts = self.known, Book(), Facts()
        if self._has("grade"):
            with self.engine.connect() as connection:
                new = _read(connection)
        for student, (first, last, email, others) in new.students.items() - old.students.items():
            if last is not None or first or email:
                ids = tuple(dict.fromkeys(filter(None, (student, email, *(others or "").split()))))
                facts.people[student] = Person(ids, first or "", last or "")
        facts.due = {name: due for name, due in new.due.items() if due != old.due.get(name)}
        for name in new.submissions.keys() & lessons.keys():
            for student, now in new.submissions[name].items():
                was = old.submissions.get(name, {}).get(student, Submission())
                now.who, now.bases, due = was.who, was.bases, new.due[name]
                facts.decisions += _edits(lessons[name], was.who or student, was, now)
                if due and now.extension != was.extension:
                    until = due + now.extension if now.extension else None
                    facts.decisions.append(Extension(was.who or student, name, until))
        new.editions, self.known = old.editions, new
        return facts

    def write(self, ledger: Facts, lessons: Mapping[str, Lesson], rows: Iterable[Row]) -> None:
        """Bring it up to date, in one transaction. A row that has no marked work now keeps what it had."""
        old, new = self.known, self.known.model_copy(deep=False)
        new.submissions = old.submissions | {name: {} for name in lessons}
        new.students = {student: _student(student, person) for student, person in ledger.people.items()}
        new.due = old.due | {name: ledger.due.get(name) for name in lessons}
        new.editions = {name: repr(edition) for name, edition in ledger.editions.items()}
        for row in rows:
            now = _submission(row) if row.attempt else old.submission(row.lesson, row.student)
            if now:
                new.submissions[row.lesson][safe_id(row.student)] = now
        new.students = {s: Student() for theirs in new.submissions.values() for s in theirs} | new.students
        copy = new.model_dump_json()
        if copy == self.stored and new == old:
            return
        with self.engine.begin() as connection:
            api.Base.metadata.create_all(connection)
            connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS lablib (id INTEGER PRIMARY KEY, book)")
            schema, writer = MigrationContext.configure(connection), _Writer(connection)
            if schema.get_current_revision() is None:  # nbgrader would run `alembic` from PATH for this
                schema.stamp(ScriptDirectory(ALEMBIC_DIR), "head")
            writer.put("course", {"id": "default_course"})
            for id_, values in new.students.items() - old.students.items():
                writer.put("student", {"id": id_}, **values._asdict())
            writer.drop("student", api.Student.id.in_(old.students.keys() - new.students.keys()))
            for name, lesson in lessons.items():
                ids, were = writer.lesson(lesson, new.due[name]), old.submissions.get(name, {})
                kept = were if old.editions.get(name) == new.editions[name] else {}  # its cells may be new
                for id_, now in new.submissions[name].items():
                    if now is not were.get(id_) and now != kept.get(id_):
                        writer.submission(ids, id_, kept.get(id_, Submission()), now)
                whole, gone = api.SubmittedAssignment, were.keys() - new.submissions[name].keys()
                writer.drop("submitted_assignment", whole.assignment_id == ids[0], whole.student_id.in_(gone))
            writer.sweep()
            connection.exec_driver_sql("REPLACE INTO lablib VALUES (1, ?)", (copy,))
        self.known, self.stored = new, copy
