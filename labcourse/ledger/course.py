"""A marks folder, opened. Nothing on disk changes until `commit`, so a command may be refused until then."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError
from sqlalchemy.exc import DBAPIError

from labcourse import files
from labcourse.ledger import lateness
from labcourse.ledger.cases import Case, cases
from labcourse.ledger.facts import Edition, Facts, HandIn, RowKey
from labcourse.ledger.gradebook import Gradebook
from labcourse.ledger.outcomes import Outcome
from labcourse.ledger.rows import Row, rows_of
from labcourse.notebooks import release
from labcourse.notebooks.lesson import Lesson
from lablib.errors import LabError, require

FORMAT = 3
OUTCOME = TypeAdapter(Outcome)
NOT_RUN = "it has not been run yet: `lablib grade --out` with this folder will run it"
CONTENTS = (
    *("records", "source", "release", "submitted", "autograded", "feedback", "review", "gradebook.db"),
    *("nbgrader_config.py", "grades.csv", "exercises.csv", "term.csv", "files.csv", "report.html"),
)
CONFIG = """\
import os

c = get_config()
c.CourseDirectory.course_id = "default_course"
c.Exchange.root = os.path.abspath("exchange")
"""
GUARDS = """\
# nbgrader's own steps would run notebooks with no sandbox, show hidden tests, or overwrite lablib's files.
c.BaseConverter.exporter_class = "labcourse.reports.plugins.NoConverter"
c.ExchangeFactory.release_assignment = c.ExchangeFactory.collect = "labcourse.reports.plugins.NoExchange"
c.ExchangeFactory.release_feedback = "labcourse.reports.plugins.NoExchange"
c.ExportApp.plugin_class = "labcourse.reports.plugins.Export"
"""


class Notes(BaseModel):
    """What one run leaves for the next. No mark depends on it."""

    format: int = 1
    warning: str = ""
    shown: list[tuple[str, str, str]] = []  # each row's student, lesson and score, to tell what changes
    tables: dict[str, str] = {}  # each CSV file's digest, to tell when a person has typed in it
    works: dict[str, dict[str, str]] = {}  # by a notebook's digest, the digest of its answers to each lesson


def load(kind: Any, path: Path) -> Any:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (ValidationError, FileNotFoundError) as error:
        raise LabError(f"{path} is damaged or gone: restore it from a backup, and run this again.") from error


class Course:
    def __init__(self, root: Path, lock: BaseFileLock) -> None:
        self.root, self.records, self._lock = root, root / "records", lock
        self.ledger, self._new, self._staged = Facts(), Facts(), dict[Path, bytes | Path]()
        self.outcomes: dict[Path, Outcome | str] = {}  # or why this run has none to put there
        self._sources: dict[Path, Lesson] = {}
        self._trimmed = cache(lambda path, left_out: release.trimmed(self.source_at(path), left_out))
        if self.records.is_dir():
            lock.acquire()
        notes = self.records / "course.json"
        self.notes: Notes = load(Notes, notes) if notes.exists() else Notes()
        require(self.notes.format <= FORMAT, f"{root} was written by a newer lablib, so upgrade this one.")
        self.entries = len([*self.records.glob("ledger-*.json")])
        for number in range(max(self.entries, self.notes.format == FORMAT)):
            self.ledger.add(load(Facts, self._entry(number)))
        self._configs = root / "nbgrader_config.py", self.records / "nbgrader_config.py"  # and its backup
        self.config = next((p.read_text("utf-8") for p in self._configs if p.exists()), CONFIG + GUARDS)
        self.gradebook = Gradebook(root)

    def _entry(self, number: int) -> Path:
        return self.records / f"ledger-{number + 1:05}.json"

    def add(self, facts: Facts) -> None:
        new = facts.without(self.ledger)
        self.ledger.add(new)
        self._new.add(new)

    def stage(self, path: Path, content: bytes | Path, again: bool = False) -> None:
        if again or not path.exists():
            self._staged[path] = content

    def write_staged(self) -> None:
        while self._staged:
            path, content = self._staged.popitem()
            files.write(path, content.read_bytes() if isinstance(content, Path) else content)

    def commit(self) -> None:
        """The entry is written after all that it names, in one step: a command is recorded whole, or not."""
        if not self._lock.is_locked:
            self.records.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            require(not self._entry(0).exists(), f"Another command has begun {self.root}. Run this again.")
        self.write_staged()
        if self._new != Facts() or not self.entries:
            files.write(self._entry(self.entries), self._new.model_dump_json().encode())
            self._new, self.entries = Facts(), self.entries + 1
        self.notes.format = FORMAT
        files.write(self.records / "course.json", self.notes.model_dump_json().encode())
        for path in self._configs:
            files.write(path, self.config.encode())

    def file(self, digest: str) -> Path:
        return self.records / "files" / digest

    def source_at(self, path: Path) -> Lesson:
        if path not in self._sources:
            kept = self.source_path(path.stem, files.digest(path.read_bytes()))
            self._sources[path] = self._sources.get(kept) or release.read_lesson(path)
        return self._sources[path]

    def source_path(self, name: str, digest: str) -> Path:
        return self.records / "lessons" / digest / f"{name}.ipynb"

    def keep_source(self, path: Path) -> str:
        """Copy a lesson's source into the folder, and return its digest."""
        if path.is_relative_to(self.records):
            return path.parent.name
        data = path.read_bytes()
        kept = self.source_path(path.stem, files.digest(data))
        self._sources[kept] = self.source_at(path)
        self.stage(kept, data)
        return kept.parent.name

    def lesson(self, name: str, edition: Edition) -> Lesson:
        return self._trimmed(self.source_path(name, edition.digest), edition.left_out)

    def lessons(self) -> dict[str, Lesson]:
        """Each lesson as it is marked here."""
        return {name: self.lesson(name, edition) for name, edition in sorted(self.ledger.editions.items())}

    def outcome_path(self, key: RowKey, attempt: HandIn) -> Path:
        """Its name holds all that the job of `grade.job_for` depends on, so equal notebooks are run once."""
        fingerprint = self.ledger.editions[key.lesson].fingerprint
        return self.records.joinpath("outcomes", fingerprint, f"{attempt.content}.json")

    def outcome(self, case: Case, attempt: HandIn) -> Outcome | str:
        path = self.outcome_path(case.key, attempt)
        if path not in self.outcomes:
            with suppress(FileNotFoundError, ValidationError):
                self.outcomes[path] = OUTCOME.validate_json(path.read_bytes())
        return self.outcomes.get(path, NOT_RUN)

    def keep_outcome(self, path: Path, outcome: Outcome) -> None:
        self.outcomes[path], self._staged[path] = outcome, OUTCOME.dump_json(outcome)

    def cases(self) -> dict[RowKey, Case]:
        return cases(self.ledger, lateness.penalty_in(self.config, self._configs[0]))

    def rows(self) -> dict[RowKey, Row]:
        return rows_of(self.cases(), self.lessons(), self.outcome)

    def take_edits(self) -> None:
        """What markers have changed in formgrader since it was last read becomes decisions."""
        self.add(self.gradebook.edits(self.lessons()))


@contextmanager
def opened(root: Path) -> Iterator[Course]:
    """The marks folder, for this process alone, and with the database's troubles put in a sentence."""
    from labcourse.ledger import migrate

    lock = FileLock(root.resolve() / "records" / ".lock", timeout=0)
    try:
        course = Course(root.resolve(), lock)
        migrate.to_present(course)
        course.take_edits()
        yield course
    except Timeout as error:
        raise LabError(f"Another `lablib grade` is at work in {root}. Wait for it to finish.") from error
    except DBAPIError as error:
        book, cause = root / "gradebook.db", str(error.orig).splitlines()[0]
        remedies = {"locked": "close the program that has it open", "full": "make room", "I/O": "make room"}
        remedy = next((r for sign, r in remedies.items() if sign in cause), "mend it or restore it")
        raise LabError(f"{book} cannot be used ({cause}): {remedy}, and run this again.") from None
    finally:
        lock.release()
