"""The class, and which of its students each piece of work belongs to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest

from labcourse.ledger.facts import Claim, Facts, HandIn, safe_id
from labcourse.lms.layouts import Sender
from labcourse.lms.tables import Person, Table
from lablib.errors import require

SETTLE = "say whose it is with --match"
GROUP = "it is a group's work; grade a copy in a folder of each member's name, and --accept this row"


def _comparable(text: str) -> str:
    """A spreadsheet drops a number's leading zeros, and systems differ in their capitals."""
    return text.lstrip("0") if text.isdigit() else text.casefold()


def _words(name: str) -> list[str]:
    letters = (c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", "".join(letters))


def _spellings(person: Person) -> set[str]:
    """Canvas writes Jane Doe as doejane."""
    words = _words(person.first) + _words(person.last)
    return {"".join(words[n:] + words[:n]) for n in range(len(words))}


def _share_a_word(written: str, name: str) -> bool:
    """As a nickname and a surname would. Where Canvas has run the words together, only the ends can tell."""
    words = _words(written)
    if len(words) > 1:
        return bool({*words} & {*_words(name)})
    return any(each.startswith(word) or each.endswith(word) for each in words for word in _words(name))


class Index:
    """Finds people by their ids or their names."""

    def __init__(self, people: Mapping[str, Person]) -> None:
        self.people = people
        self.by_id: dict[str, set[str]] = defaultdict(set)
        self.by_name: dict[str, set[str]] = defaultdict(set)
        for student, person in people.items():
            for each in person.ids:
                self.by_id[_comparable(each)].add(student)
            for each in _spellings(person):
                self.by_name[each].add(student)

    def find(self, ids: tuple[str, ...], name: str, has_these_ids: bool) -> tuple[list[str], bool]:
        """Who it may be, and whether an id says so. `has_these_ids` is true if both are from one system."""
        found = sorted({student for each in ids for student in self.by_id.get(_comparable(each), ())})
        namesakes = sorted(self.by_name.get("".join(_words(name)), ()))
        both = [student for student in found if student in namesakes]
        if has_these_ids or (both and any(map(str.isdigit, ids))):
            return both or found, True
        # One system's number for a student may be another's for someone else, so the name must bear it out.
        is_sure = name in ids or not _words(name) or not any(map(str.isdigit, ids))
        sure = [student for student in found if is_sure or not self.people[student].name]
        similar = [student for student in found if _share_a_word(name, self.people[student].name)]
        if sure or similar:
            return sure or similar + namesakes, True
        username, _, rest = name.partition(" ")  # some Brightspace sites put it before the name
        for student in self.by_id.get(_comparable(username), ()) if _words(rest) and not namesakes else ():
            theirs = self.people[student].name
            if _share_a_word(rest, theirs) if theirs else username == username.lower():
                return [student], True
        # A namesake with another address is another person.
        others = {each for each in namesakes if "@" in "".join(ids) and "@" in "".join(self.people[each].ids)}
        return [each for each in namesakes if each not in others], False


def with_name(student: str, name: str) -> str:
    return f"{student} ({name})" if name and name not in student else student


def read(ledger: Facts, table: Table) -> tuple[Facts, str]:
    """This table as the roster, and what it changes. One who is no longer on it keeps their marks."""
    before, index, new = ledger.people, Index(ledger.people), Facts(stamps=table.stamps(ledger.stamps))
    listed = dict(table.people())
    require(listed, f"{table.name} lists no students.")
    if not any(row.ids or row.name for row in listed.values()):
        new.anonymous = [tuple(map(table.ticket, listed))]
        return new, f"Anonymous students in the worksheet: {len(listed)}."
    names = [row.name for row in listed.values()]
    claimed = {each for row in listed.values() for each in index.find(row.ids[:1], "", True)[0]}
    for place, row in listed.items():
        ticket = table.ticket(place)
        is_same_system = bool(row.ids) and table.kind.name == ledger.settings.get("roster_kind") != "plain"
        found, by_id = index.find(row.ids[:1] if is_same_system else row.ids, row.name, is_same_system)
        if is_same_system and not found:  # a username can change, and a student's number does not
            found, by_id = index.find(row.ids[1:], row.name, False)
            found = [s for s in found if s not in claimed]
            found = [s for s in found if not row.name or _share_a_word(row.name, before[s].name)]
        if table.kind.name != ledger.settings.get("roster_kind"):  # two systems may share only the names
            by_id = by_id or (names.count(row.name) == 1 and claimed.isdisjoint(found))
        safe = safe_id(row.ids[0] if row.ids else row.name)
        student = found[0] if len(found) == 1 and (by_id or not row.ids) else safe[:43] + safe[43:][-7:]
        if ticket and not row.ids and names.count(row.name) > 1:
            student = safe_id(f"{row.name}_{ticket.split()[-1]}")
        twice = f"{table.where(place)}: {student} is there twice. Each student needs an id of their own."
        require(student not in new.people, twice)
        ids = tuple(dict.fromkeys((*row.ids, *(before[student].ids if student in before else [student]))))
        new.people[student] = replace(row if row.name else before.get(student, row), ids=ids)
        if ticket:
            new.matches[ticket], new.listed_as[ticket] = student, row.name
    new.worksheets = [tuple(new.matches)] if new.matches else []
    new.has_left = {student: student not in new.people for student in before}
    new.settings["roster_kind"] = table.kind.name
    present = {student for student in before if not ledger.has_left.get(student)}
    changes = {"Joined": new.people.keys() - present if before else (), "Left": present - new.people.keys()}
    said = f"Students on the roster: {len(new.people)}."
    for word, students in changes.items():
        named = [with_name(each, (before | new.people)[each].name) for each in sorted(students)]
        said += f" {word}: {', '.join(named)}." if named else ""
    return new, said


def student_named(ledger: Facts, students: Collection[str], text: str) -> str:
    """The one student whom an instructor means by this id or name. `students` are those who have a row."""
    if text in ledger.people or text in students:
        return text
    found, _ = Index(ledger.people).find((text,), text, False)
    choices = f"It could be {' or '.join(found)}" if found else "Use a `student` of grades.csv"
    require(len(found) == 1, f"{text!r} is not one student. {choices}.")
    return found[0]


def members(ledger: Facts, hand_ins: Collection[HandIn]) -> Iterator[tuple[str, HandIn]]:
    """Each hand-in of a group on Gradescope, with each student whom it may name."""
    groups = [each for each in hand_ins if each.sender.layout == "gradescope" and " & " in each.sender.label]
    index = Index(ledger.people if groups else {})
    for each in groups:
        for label, name in zip_longest(
            *(t.split(" & ") for t in (each.sender.label, each.sender.name)), fillvalue=""
        ):
            yield from ((student, each) for student in index.find((label,), name, False)[0] or [label])


def place(ledger: Facts, hand_ins: Collection[HandIn]) -> dict[Claim, tuple[str, str]]:
    """For each claim: whose it is, and why a person must say, if one must."""
    index, senders = Index(ledger.people), {each.sender.label: each.sender for each in hand_ins}
    anonymous = {ticket for tickets in ledger.anonymous for ticket in tickets}

    def whose(sender: Sender, may_follow: bool = True) -> tuple[list[str], bool]:
        # Moodle numbers a team's folder as it does a student's, so the name must bear a ticket out.
        listed = ledger.listed_as.get("".join(sender.ids))
        is_team = listed and " " in sender.name and not _share_a_word(sender.name, listed)
        keys = [sender.label] if is_team else [sender.label, *sender.ids]
        for student in (ledger.matches[key] for key in keys if key in ledger.matches):
            is_a_label = may_follow and student in senders and student not in ledger.people
            found = whose(senders[student], False)[0] if is_a_label else []
            return found if len(found) == 1 else [student or sender.label], True
        if sender.layout == "gradescope" and " & " in sender.label:
            return [], False
        if not ledger.people or anonymous.intersection(sender.ids):
            return [sender.label], True
        is_same_system = bool(sender.ids) and sender.layout == ledger.settings.get("roster_kind") != "moodle"
        return index.find((sender.label, *sender.ids), sender.name, is_same_system)

    claims = {Claim(each.sender.label, each.lesson): each.sender for each in hand_ins}
    found = {sender: whose(sender) for sender in set(claims.values())}
    by_name: dict[tuple[str, ...], list[Claim]] = defaultdict(list)
    for claim, sender in claims.items():
        by_name[*found[sender][0], sender.layout] += [] if found[sender][1] else [claim]
    placed = {}
    for claim, sender in claims.items():
        students, by_id = found[sender]
        # Only Moodle gives one person a new label, and only for a new assignment.
        is_shared = sender.layout and any(
            label != claim.label
            and (lesson == claim.lesson or (lesson < claim.lesson and sender.layout != "moodle"))
            for label, lesson in by_name[*students, sender.layout]
        )
        if not students:
            doubt = GROUP if " & " in claim.label else f"it matches nobody on the roster; {SETTLE}"
        elif len(students) > 1:
            could_be = " or ".join(with_name(each, ledger.people[each].name) for each in students[:5])
            doubt = f"it could be {could_be}; {SETTLE}"
        else:
            doubt = f"two students have this name; {SETTLE}" if is_shared and not by_id else ""
        placed[claim] = claim.label if doubt else students[0], doubt
    return placed
