"""Putting a learner's cells into a new version of their lesson.

A cell is dropped only if its text is exactly one that was handed out. All others are the learner's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from labcourse import files
from labcourse.notebooks.migrate import matches_checksum
from labcourse.notebooks.statements import split

RawCell = dict[str, Any]


def text_of(cell: RawCell) -> str:
    return "".join(cell.get("source", "")).replace("\r\n", "\n").strip()


def digest_of(cell: RawCell) -> str:
    return files.digest(text_of(cell))


def _flags(cell: RawCell) -> dict[str, Any]:
    return cell.get("metadata", {}).get("nbgrader", {})


def _name(cell: RawCell) -> str:
    return _flags(cell).get("grade_id") or cell.get("id") or ""


@dataclass
class Merged:
    cells: list[RawCell] = field(default_factory=list)
    renewed: int = 0  # the lesson's cells that are new or changed
    answers: list[str] = field(default_factory=list)
    restarted: list[str] = field(default_factory=list)  # answers whose starting code has changed
    own: int = 0  # cells that the learner added or edited
    clashes: list[str] = field(default_factory=list)  # how each cell begins that both sides have changed
    elsewhere: list[str] = field(default_factory=list)  # answers that they have written in some other cell


class _Merge:
    """`base` lists the cells that the learner was given, as (id, digest)."""

    def __init__(self, theirs: list[RawCell], new: list[RawCell], base: Sequence[Sequence[str]]) -> None:
        self.theirs, self.new, self.base = theirs, new, {name: digest for name, digest in base}
        self.texts, self.new_texts = [*map(digest_of, theirs)], [*map(digest_of, new)]
        self.given = Counter(digest for _, digest in base)
        self.answers = [slot for slot, cell in enumerate(new) if _flags(cell).get("solution")]
        # A cell that has lost its name is still known by its text.
        by_text = {digest: name for name, digest in base if self.given[digest] == 1}
        self.names = [
            _name(cell) if _name(cell) in self.base else by_text.get(text, _name(cell))
            for cell, text in zip(theirs, self.texts, strict=True)
        ]
        self.slots: dict[int, int] = {}  # the place in the new lesson that each of their cells takes

    def _claim(self, places: Sequence[int], slots: Sequence[int]) -> None:
        """Give the first of these cells that has no slot the first of these slots that is free."""
        place = next((each for each in places if each not in self.slots), None)
        slot = next((each for each in slots if each not in self.slots.values()), None)
        if place is not None and slot is not None:
            self.slots[place] = slot

    def _with_text(self, digest: str) -> list[int]:
        return [slot for slot, text in enumerate(self.new_texts) if text == digest]

    def find_slots(self) -> None:
        for slot in self.answers:
            name = _name(self.new[slot])
            named = [n for n, cell in enumerate(self.theirs) if name in (_name(cell), cell.get("id"))]
            start = re.compile(rf"^def {re.escape(name)}\(", re.MULTILINE)
            defining = [n for n, cell in enumerate(self.theirs) if start.search(text_of(cell))]
            # A pasted copy has the original's name in nbgrader, and another id.
            self._claim(sorted(named, key=lambda n: self.theirs[n].get("id") != name) or defining, [slot])
        matcher = SequenceMatcher(None, self.texts, self.new_texts, autojunk=False)
        for place, slot, count in matcher.get_matching_blocks():
            for n in range(count):
                self._claim([place + n], [slot + n])
        for slot in self.answers:  # a written answer that has lost its name still follows its question
            below = [place + 1 for place, its in self.slots.items() if its == slot - 1]
            above = _name(self.new[slot - 1])
            below += [n + 1 for n, name in enumerate(self.names) if name and name == above]
            own = [n for n in below if n < len(self.texts) and not self.given[self.texts[n]]]
            self._claim(own if _flags(self.new[slot]).get("grade") else [], [slot])
        for place, cell in enumerate(self.theirs):
            self._claim([place], self._with_text(self.texts[place]))  # it has only moved
            if cell.get("id") in self.base and not self.given[self.texts[place]]:
                # Only the learner has changed it. If they have also moved it, it stays where they put it.
                before = self.slots.get(max((n for n in self.slots if n < place), default=-1), -1)
                after = self.slots.get(min((n for n in self.slots if n > place), default=-1), len(self.new))
                unchanged = self._with_text(self.base[cell["id"]])
                self._claim([place], [slot for slot in unchanged if before < slot < after])

    def outdated(self) -> set[int]:
        """Their cells that are as they were handed out, and that the new lesson does not have."""
        left = self.given - Counter(self.texts[place] for place in self.slots)
        found = set()
        for place, cell in enumerate(self.theirs):
            text, is_same = self.texts[place], self.texts[place] in self.new_texts
            if place in self.slots:
                is_replaced = text != self.new_texts[self.slots[place]]
                is_outdated = is_replaced and (self.given[text] or matches_checksum(cell))
            else:
                is_outdated = left[text] or (not (self.given[text] or is_same) and matches_checksum(cell))
                left -= Counter([text])
            if is_outdated:
                found.add(place)
        return found

    def moved(self) -> set[int]:
        """The lesson's cells that the learner has put in another order. What they need may be above them."""
        ids = {place: self.new[slot].get("id") for place, slot in sorted(self.slots.items())}
        places = [place for place, name in ids.items() if name in self.base]
        matcher = SequenceMatcher(None, [ids[place] for place in places], list(self.base), autojunk=False)
        blocks = matcher.get_matching_blocks()
        return set(places).difference(*(places[at : at + size] for at, _, size in blocks))

    def anchors(self, moved: set[int]) -> dict[int, int]:
        """`slots`, and for a cell that has changed, the new cell of its name, if that is in order."""
        slots = {place: slot for place, slot in self.slots.items() if place not in moved}
        anchors, names, before = dict(slots), [*map(_name, self.new)], -1
        for place, name in enumerate(self.names):
            if place not in self.slots and name and name in names:
                after = next((slots[n] for n in sorted(slots) if n > place), len(names))
                if before <= names.index(name) < after:
                    anchors[place] = names.index(name)
            before = anchors.get(place, before)
        return anchors

    def answered_elsewhere(self, outdated: set[int]) -> set[int]:
        """The answer cells that they have deleted, and whose empty function would overwrite their own."""
        code = [c for n, c in enumerate(self.theirs) if c["cell_type"] == "code" and n not in outdated]
        statements = [each for cell in code for each in split(text_of(cell))[1]]
        defined = {name for each in statements for name in each.binds}
        defined |= set(self.base) if any(each.loads_own_code for each in statements) else set()
        unclaimed = (slot for slot in self.answers if slot not in self.slots.values())
        return {slot for slot in unclaimed if _name(self.new[slot]) in defined}


def _unlocked(cell: RawCell) -> dict[str, Any]:
    locks = "nbgrader", "editable", "deletable"
    return {key: value for key, value in cell.get("metadata", {}).items() if key not in locks}


def _as_own(cell: RawCell, taken: set[str]) -> RawCell:
    """The cell with an id of its own, and without the marks of a cell of the lesson."""
    name = cell.get("id") or ""
    while not name or name in taken:
        name = files.digest([name, text_of(cell)])
    taken.add(name)
    return cell | {"id": name, "metadata": _unlocked(cell)}


def merge(theirs: list[RawCell], new: list[RawCell], base: Sequence[Sequence[str]]) -> Merged:
    """The new lesson's cells, with the learner's answers in theirs, and their other cells in place."""
    work, result = _Merge(theirs, new, base), Merged()
    work.find_slots()
    outdated = work.outdated()
    moved, elsewhere = work.moved() - outdated, work.answered_elsewhere(outdated)
    anchors, result.elsewhere = work.anchors(moved), [_name(new[slot]) for slot in sorted(elsewhere)]
    cells, taken = list(new), {cell.get("id", "") for cell in new} | set(work.base)
    after: dict[int, list[RawCell]] = defaultdict(list)  # by slot. -1 is the top
    before: dict[int, list[RawCell]] = defaultdict(list)
    run: list[RawCell] = []  # their own cells since the last of the lesson's
    last = -1
    for place, cell in enumerate(theirs):
        slot = work.slots.get(place)
        is_answer = slot in work.answers
        if place in anchors or place in outdated:
            # Helpers that stand just above an answer stay above it, wherever the answer has gone.
            (before[anchors[place]] if is_answer else after[last]).extend(run)
            run, last = [], anchors.get(place, last)
        if place in outdated:
            continue
        if slot is None:
            run.append(_as_own(cell, taken))
            result.own += 1
            if _name(cell) and _name(cell) in {*work.base, *map(_name, new)}:
                result.clashes.append(text_of(cell).partition("\n")[0][:50])
            continue
        cells[slot] = cell | {"id": new[slot].get("id"), "metadata": _unlocked(cell) | new[slot]["metadata"]}
        run += [cells[slot]] if place in moved else []
        if work.texts[place] != work.new_texts[slot]:
            result.answers += [_name(new[slot])] if is_answer else []
            if is_answer and work.base.get(new[slot].get("id", "")) not in (None, work.new_texts[slot]):
                result.restarted.append(_name(new[slot]))
            result.own += 0 if is_answer else 1
    after[last].extend(run)
    result.renewed = sum(cell is original for cell, original in zip(cells, new, strict=True)) - len(elsewhere)
    result.cells, vacant = after[-1], elsewhere | {work.slots[place] for place in moved}
    for slot, cell in enumerate(cells):
        here = [] if slot in vacant else [cell if cell.get("id") else cell | {"id": f"lesson-{slot}"}]
        result.cells += [*before[slot], *here, *after[slot]]
    return result
