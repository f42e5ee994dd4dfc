"""An LMS's gradebook file, or a plain list of students. A new LMS is one more entry in KINDS."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from labcourse.lms import times
from lablib.errors import require
from lablib.spreadsheet import Sheet


@dataclass(frozen=True)
class Kind:
    """Headings are in lower case here."""

    name: str
    sign: str  # a pattern that one of its headings fits
    ids: tuple[str, ...]  # the columns that say who a row is, the best first
    marks: str  # a pattern for the heading of a column of marks


BRIGHTSPACE = r"(?P<title>.+) points grade(?:.*maxpoints:\s*(?P<most>[\d.]+))?.*"
BLACKBOARD = r"(?P<title>.+?)\s*(?:\[total pts: (?P<most>[\d.,]+).*\])?\s*\|\d+"
OUT_OF = r"(?:[(\[](?:0-)?|(?<!\d{4})/|[(\[]?(?:out of|max\.?:?)) ?(?P<most>\d{1,3}(?:[.,]00?)?)"
PLAIN = rf"(?P<title>.+?)(?:\s*{OUT_OF}(?: ?(?:pts|points|marks))?[)\]]?)?"
PLAIN_IDS = "id", "student id", "id number", "username", "login", "email", "email address", "student"
MOODLE_IDS = "email address", "id number", "username", "identifier"
KINDS = (
    Kind("canvas", "section", ("id", "sis login id", "sis user id"), r"(?P<title>.+) \(\d+\)"),
    Kind("moodle", "identifier", MOODLE_IDS, "grade(?P<title>)"),
    Kind("brightspace", "end-of-line indicator", ("username", "orgdefinedid", "email"), BRIGHTSPACE),
    Kind("blackboard", r".*\|\d+", ("username", "student id"), BLACKBOARD),
    Kind("plain", "", PLAIN_IDS, PLAIN),
)
NAME_COLUMNS = ("name", "full name", "student name", "student")
FIRST_NAMES, LAST_NAMES = ("first name", "firstname", "given name"), ("last name", "lastname", "surname")
WHO = {*NAME_COLUMNS, *FIRST_NAMES, *LAST_NAMES, *(key for kind in KINDS for key in kind.ids)}
GERMAN = {"id": "identifier", "vollständiger name": "full name", "e-mail-adresse": "email address"}
GERMAN |= {"bewertung": "grade", "bestwertung": "maximum grade"}
GERMAN |= {"zuletzt geändert (abgabe)": "last modified (submission)", "fälligkeitsdatum": "due date"}
TICKET = re.compile(r"([^\d,;]{6,})(\d+)")  # "Participant 501", which Moodle gives anew for each assignment
# How Moodle's gradebook, a person and Blackboard head a column that does not show points. 10% is a weight.
NOT_POINTS = r"\((percentage|letter)\)$|[^\d ] ?%[])]?$|\[total pts: \S+ (percentage|letter|text|complete)"
EXCUSED = re.compile("ex|excused|exempt", re.IGNORECASE)
NO_MARK = re.compile(rf"|-|n/a|needs grading.*|in progress.*|{EXCUSED.pattern}", re.IGNORECASE)


def read_number(text: str) -> float | None:
    """As 1,200.50 or 1.200,50 is meant. None for any other text, and for 1,200, which could be either."""
    for thousands, point in ",.", ".,":
        is_number = re.fullmatch(rf"\d+([{point}]\d+)?|\d+([{thousands}]\d{{3}})+[{point}]\d+", text)
        if is_number and not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            return float(text.replace(thousands, "").replace(point, "."))
    return None


@dataclass(frozen=True)
class Person:
    ids: tuple[str, ...]  # the first is the best
    first: str = ""
    last: str = ""  # or the whole name

    @property
    def name(self) -> str:
        return f"{self.first} {self.last}".strip()


class Stamp(NamedTuple):
    """What a Moodle worksheet says of a submission."""

    time: str
    is_late: bool
    is_extended: bool = False


class Table(Sheet):
    """All the cells, as they were, so that the file can be written back with only the marks changed."""

    def __init__(self, path: Path) -> None:
        def known(keys: list[str]) -> int:  # a worksheet in any language has brackets in two headings
            return len(WHO.intersection(keys)) or sum(key.endswith(")") for key in keys) >= 2

        super().__init__(path, known, "a column such as id, username, email or name")
        self.filled = dict(self.body())
        self.keys = self._in_english()
        self.kind = next(kind for kind in KINDS if self._is(kind))

    def _in_english(self) -> list[str]:
        """Moodle translates its worksheet's headings, but not the order of its columns."""
        if "bestwertung" in self.keys:
            return [GERMAN.get(key, key) for key in self.keys]
        columns = [set(cells) for cells in zip(*self.filled.values(), strict=False)]
        if "identifier" in self.keys or not (columns and all(map(TICKET.fullmatch, columns[0]))):
            return self.keys
        for at in range(3, min(len(columns), len(self.keys)) - 3):
            is_most = len(columns[at]) == 1 and re.fullmatch(r"\d+[.,]\d+", min(columns[at]))
            if is_most and self.keys[at + 2].endswith(")"):
                found = {n: "email address" for n in range(at) if "@" in max(columns[n])}
                found |= {1: "full name"} if at > 3 else {}
                found |= {0: "identifier", at - 2: "translated status", at - 1: "grade", at: "maximum grade"}
                found[at + 2] = "last modified (submission)"
                return [found.get(n, key) for n, key in enumerate(self.keys)]
        return self.keys

    def _is(self, kind: Kind) -> bool:
        start = ",".join(self.keys[:4]).replace("lastname,firstname", "student")
        if kind.name == "canvas" and not (start.startswith("student,id,") or "sis login id" in self.keys):
            return False
        return not kind.sign or any(re.fullmatch(kind.sign, key) for key in self.keys)

    def cell(self, row: list[str], *keys: str) -> str:
        """The first of these columns that has something in this row."""
        cells = dict(zip(self.keys, row, strict=False))
        return next(filter(None, (cells.get(key, "").strip() for key in keys)), "")

    def ticket(self, place: int) -> str:
        """A Moodle worksheet's number for this row, as a download has it."""
        match = TICKET.fullmatch(self.cell(self.rows[place], "identifier"))
        return f"Participant {match[2]}" if match and "grade" in self.keys else ""

    @cached_property
    def _usual_due(self) -> str:
        return mode([self.cell(row, "due date") for row in self.filled.values()] or [""])

    def extension(self, row: list[str]) -> str:
        """What a Moodle worksheet says of a student's own due time. An override has a column to itself."""
        granted = re.search("(Extension|Verläng).*", self.cell(row, "status"))
        due = self.cell(row, "due date")
        return granted[0] if granted else due if due != self._usual_due else ""

    def stamps(self, known: Mapping[str, Stamp]) -> dict[str, Stamp]:
        """By ticket, less any that is older than the one `known`."""
        found = {}
        for place, row in self.filled.items():
            time, status = self.cell(row, "last modified (submission)").strip("-"), self.cell(row, "status")
            # In any language, a late status holds a span such as "2 days 3 hours", and an extension a year.
            has_a_span = time and re.fullmatch(r"(\D+\d{1,3})+\D*", self.cell(row, "translated status"))
            is_late = bool(re.search(r"\b(late|spät)\b", status) or has_a_span)
            order, before = times.read(time)[1], known.get(self.ticket(place))
            is_older = order and before and order < times.read(before.time)[1]
            if self.ticket(place) and (time or is_late) and not is_older:
                is_extended = self.extension(row) or (before and before.is_extended)
                found[self.ticket(place)] = Stamp(time or status, is_late, bool(is_extended))
        return found

    def people(self) -> Iterator[tuple[int, Person]]:
        """Each student's place in `rows`, and who they are. Under blind marking they have only a ticket."""
        for place, row in self.filled.items():
            keys = [key for key in self.kind.ids if key != "identifier" or not self.ticket(place)]
            ids = tuple(filter(None, (self.cell(row, key).removeprefix("#") for key in keys)))
            first, last = self.cell(row, *FIRST_NAMES), self.cell(row, *LAST_NAMES)
            if not (first or last):
                last, _, first = (part.strip() for part in self.cell(row, *NAME_COLUMNS).partition(","))
            # Canvas has rows about the columns, and one for an instructor's view of the course.
            is_nobody = self.kind.name == "canvas" and (not ids or (first, last) == ("Test", "Student"))
            if (ids or first or last or self.ticket(place)) and not is_nobody:
                yield place, Person(ids, first, last)

    def mark_columns(self) -> dict[int, str]:
        """The title of each column that can take marks."""
        matches = (key not in WHO and re.fullmatch(self.kind.marks, key) for key in self.keys)
        return {column: match["title"] for column, match in enumerate(matches) if match}

    def marks_in(self, column: int) -> list[str]:
        """What a column's cells hold, less the signs for no mark."""
        cells = (self.rows[place][column : column + 1] for place, _ in self.people())
        return [each.strip() for cell in cells for each in cell if not NO_MARK.fullmatch(each.strip())]

    def _stated_most(self, column: int) -> str:
        match = re.fullmatch(self.kind.marks, self.keys[column])
        stated = [match.groupdict().get("most") if match else ""]
        for row in self.filled.values():
            # Canvas's row of points is the one with no student, and with digits in this column.
            cell = "".join(row[column : column + 1]).strip()
            is_about = self.kind.name == "canvas" and not self.cell(row, "id") and re.search(r"\d", cell)
            stated.append(cell if is_about else self.cell(row, "maximum grade"))
        return next(filter(None, stated), "")

    def most(self, column: int) -> float | None:
        """What a column is out of, where the file says."""
        heading, stated = self.headings[column], self._stated_most(column)
        is_numeric = all(re.fullmatch(r"-?[\d.,]+", each) for each in self.marks_in(column))
        is_points = is_numeric and not re.search(NOT_POINTS, self.keys[column]) and "scale" not in self.keys
        require(is_points, f"“{heading}” does not hold points. Export that column shown as a score.")
        is_clear = not stated or read_number(stated) is not None
        require(is_clear, f"It is not clear what “{heading}” is out of. Write {stated} in digits alone.")
        return read_number(stated)

    def has_decimal_commas(self, column: int) -> bool:
        """By this column's own numbers, or else by the other marks, or else by the file's separator."""
        # In a plain file, the other columns may hold anything.
        others = self.mark_columns() if self.kind.name != "plain" or self.separator == ";" else {}
        for columns in [column], others:
            cells = [row[n] for row in self.rows for n in columns if n < len(row)]
            cells.append(self._stated_most(column))
            found = (re.fullmatch(r"[\d.,]+([.,])\d+", each.strip()) for each in cells)
            signs = {match[1] for match in found if match}
            if len(signs) == 1:
                return signs == {","}
        return self.separator == ";"
