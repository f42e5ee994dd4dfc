"""What the ledger holds. Each command adds one entry of facts, and no entry is ever changed."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Annotated, Literal, NamedTuple, NewType

from pydantic import BaseModel, Field

from labcourse import files
from labcourse.lms.layouts import Sender
from labcourse.lms.tables import Person, Stamp

SafeId = NewType("SafeId", str)
OTHER_LESSON = "sent lesson "  # how the `problem` of a notebook in the wrong assignment begins


class RowKey(NamedTuple):
    student: str
    lesson: str  # "" for files whose lesson nothing tells


class Claim(NamedTuple):
    """Work under the name that its download gave it."""

    label: str
    lesson: str


@cache
def safe_id(name: str) -> SafeId:
    """A name made safe as a folder, and for formgrader, which escapes nothing."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" or c in " .@'()-" else "_" for c in name[:50])
    safe = re.sub(r"^[ .@'-]|[ .]$", "_", kept)
    return SafeId(name if safe == name else f"{safe}-{files.digest(name)[:6]}")


@dataclass(frozen=True)
class HandIn:
    """One file, sent for one lesson. "other" is all that is no notebook of that lesson, and no `.py` file."""

    sender: Sender
    lesson: str
    kind: Literal["worked", "blank", "damaged", "helper", "other"]
    name: str  # its path in the download
    inside: tuple[str, ...]  # its path as the student had it
    digest: str
    work: str = ""  # a digest of the answers alone
    problem: str = ""
    order: tuple[int, ...] = ()  # its place among the sender's attempts, where the LMS gives one
    time: str = ""  # as `lms.times` writes it
    saved: float = 0  # the file's own date, where there is no order
    is_sure: bool = True  # false where a folder was taken for one student
    is_astray: bool = False  # it may have been sent to another assignment, whose LATE tag says nothing of it
    helpers: tuple[tuple[str, str], ...] = ()  # the path and digest of each `.py` file beside a notebook
    review: str = ""  # a flag from an earlier format
    download: str = field(default="", compare=False)

    @property
    def content(self) -> str:
        """A digest of all that is run."""
        return files.digest([self.digest, self.helpers]) if self.helpers else self.digest

    @property
    def moment(self) -> tuple[bool, tuple[int, ...]]:
        """Files are of one attempt if they agree on this. Canvas tells only the late from the rest."""
        return self.sender.is_called_late, self.order if self.time else ()


class Basis(NamedTuple):
    """What a marker had before them: digests of the notebook, of one answer, and of its tests' results."""

    content: str
    answer: str
    result: str


@dataclass(frozen=True)
class Decision:
    """About one row. `who` is a student or a sender's label, so that it follows the work to its student."""

    who: str
    lesson: str


@dataclass(frozen=True)
class Extension(Decision):
    until: datetime | None  # in UTC, as are all times that have been read
    kind: Literal["extension"] = "extension"


@dataclass(frozen=True)
class GivenTime(Decision):
    content: str
    time: datetime | None  # None takes back all that were given for the row
    kind: Literal["time"] = "time"


@dataclass(frozen=True)
class SetAside(Decision):
    digests: tuple[str, ...]
    kind: Literal["set aside"] = "set aside"


@dataclass(frozen=True)
class HandMark(Decision):
    question: str
    basis: Basis | None
    cells: dict[str, tuple[float | None, float | None]]  # the score and extra credit of each that has either
    kind: Literal["mark"] = "mark"


@dataclass(frozen=True)
class Comment(Decision):
    question: str
    basis: Basis | None
    text: str
    kind: Literal["comment"] = "comment"


@dataclass(frozen=True)
class Total(Decision):
    """A mark for the whole lesson. None takes back an earlier one."""

    seen: tuple[str, ...]  # the digests of the row's hand-ins at the time
    score: float | Literal["excused"] | None
    comment: str = ""
    out_of: float | None = None
    by_tests: float | None = None  # what the tests gave the work at the time
    kind: Literal["total"] = "total"


@dataclass(frozen=True)
class Acceptance(Decision):
    seen: tuple[str, ...]
    flags: tuple[str, ...]
    kind: Literal["acceptance"] = "acceptance"


AnyDecision = Extension | GivenTime | SetAside | HandMark | Comment | Total | Acceptance


@dataclass(frozen=True)
class Edition:
    """The source that a lesson is marked on."""

    digest: str
    left_out: tuple[str, ...]
    fingerprint: str  # of its tests, and of the code that ran them
    data_only: tuple[str, ...] | None = None  # see `Job`; None until its solution has passed its tests


class Facts(BaseModel):
    """An entry, or the sum of all entries: lists grow, and in a dict the later value holds."""

    hand_ins: list[HandIn] = []
    decisions: list[Annotated[AnyDecision, Field(discriminator="kind")]] = []
    settings: dict[Literal["solutions", "time_zone", "roster_kind", "layout"], str] = {}
    people: dict[str, Person] = {}
    has_left: dict[str, bool] = {}
    anonymous: list[tuple[str, ...]] = []  # the tickets in each blind-marking worksheet
    worksheets: list[tuple[str, ...]] = []  # and in each other one
    listed_as: dict[str, str] = {}  # the name beside each ticket
    stamps: dict[str, Stamp] = {}  # by Moodle's ticket
    matches: dict[str, str] = {}  # whose a label or a ticket is; "" for nobody's
    senders: dict[str, str] = {}  # by a file's digest and name, its label under a stated layout
    due: dict[str, datetime | None] = {}
    left_out: dict[str, tuple[str, ...]] = {}  # the exercises that the instructor has made practice
    editions: dict[str, Edition] = {}

    @property
    def zone(self) -> str:
        return self.settings.get("time_zone", "")

    def add(self, later: "Facts") -> None:
        for name, facts in later:
            ours = getattr(self, name)
            (ours.update if isinstance(ours, dict) else ours.extend)(facts)

    def without(self, known: "Facts") -> "Facts":
        """What of this is new. A decision always is, since it may undo a later one."""
        new = self.model_copy()
        for name, facts in self:
            if facts and isinstance(facts, dict):
                setattr(new, name, dict(facts.items() - getattr(known, name).items()))
        seen = set(known.hand_ins if self.hand_ins else ())
        new.hand_ins = [each for each in self.hand_ins if each not in seen]
        return new
