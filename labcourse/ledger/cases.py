"""The facts that bear on each row, and which of its attempts compete, whatever the downloads' order."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from labcourse.ledger import facts, roster
from labcourse.ledger.facts import Acceptance, Claim, Decision, Facts, GivenTime, HandIn, RowKey, safe_id
from labcourse.ledger.lateness import IN_TIME, NO_TIME, Lateness, Penalty, shown, span
from labcourse.lms import times
from labcourse.notebooks.submission import MOST_HELPERS

Kind = TypeVar("Kind", bound=Decision)
SAFE_NAME = re.compile(r"\w[\w ().-]{0,100}")
GIVE_TIME = "give its time with --handed-in, or --accept it"


def rank(each: HandIn) -> tuple:
    """The LMS's order; then its files with no order, and last folder copies, each by their dates."""
    return not each.order, not each.sender.layout, each.order, each.saved


def _beside(notebook: HandIn, helpers: list[HandIn], last: HandIn) -> HandIn:
    """The notebook with these `.py` files, as of the hand-in `last`. One from elsewhere goes beside it."""
    folder, found = notebook.inside[:-1], dict(notebook.helpers)
    for each in sorted(helpers, key=lambda each: each.inside[: len(folder)] == folder):  # the best last
        parts = each.inside[len(folder) :] if each.inside[: len(folder)] == folder else each.inside[-1:]
        found |= {"/".join(parts): each.digest} if all(map(SAFE_NAME.fullmatch, parts)) else {}
    nearest = tuple(sorted(found.items(), key=lambda pair: (pair[0].count("/"), pair))[:MOST_HELPERS])
    return replace(notebook, helpers=nearest, order=last.order, time=last.time, sender=last.sender)


@dataclass
class Case:
    key: RowKey
    ledger: Facts
    penalty: Penalty | None
    others_have_times: bool = False
    sent: list[HandIn] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    doubt: str = ""  # about whose it is
    is_expected: bool = False
    not_downloaded: set[str] = field(default_factory=set)  # the times of submissions that a worksheet lists
    shared: list[HandIn] = field(default_factory=list)  # what a group sent that they are in
    strays: list[HandIn] = field(default_factory=list)  # their files whose lesson nothing tells

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [each for each in self.decisions if isinstance(each, kind)]

    @property
    def seen(self) -> tuple[str, ...]:
        return tuple(sorted({each.digest for each in self.sent}))

    def was_seen_by(self, decision: facts.Total | Acceptance) -> bool:
        return set(self.seen) <= set(decision.seen)

    @cached_property
    def accepted(self) -> set[str]:
        return {flag for each in self.all(Acceptance) if self.was_seen_by(each) for flag in each.flags}

    @cached_property
    def hand_ins(self) -> list[HandIn]:
        """In order. A file that came again with no order is no new attempt."""
        found: dict[tuple, HandIn] = {}
        read = {each.digest for each in self.sent if each.kind in ("worked", "blank")}
        digests, ranked = set(), sorted(self.sent, key=lambda h: (h.saved, h.name, h.digest, h.time))
        for each in sorted(ranked, key=lambda each: (rank(each)[:3], not each.time, each.is_astray)):
            known = each.digest, each.inside if each.kind == "helper" else ()
            if (each.order or known not in digests) and not (each.problem and each.digest in read):
                found.setdefault((*known, each.order), each)
            digests.add(known)
        return list(found.values())

    def _attempts(self, hand_ins: list[HandIn]) -> list[HandIn]:
        """Each worked notebook, with the `.py` files that had come by then. A later one is a new attempt."""
        worked, helpers = ([h for h in hand_ins if h.kind == kind] for kind in ("worked", "helper"))
        if not (worked and helpers):
            return worked
        steps = [(each, each) for each in worked]
        steps += [(worked[-1], h) for h in helpers if h.moment > worked[-1].moment and worked[-1].order]
        found = [
            _beside(notebook, [h for h in helpers if h.moment <= last.moment or not last.order], last)
            for notebook, last in steps
        ]
        first = _beside(worked[0], helpers[::-1], worked[0])  # with no order, before any was replaced
        return found if first.order or first in found else [first, *found]

    @cached_property
    def in_play(self) -> list[HandIn]:
        aside = {digest for decision in self.all(facts.SetAside)[-1:] for digest in decision.digests}
        return [each for each in self.hand_ins if each.digest not in aside]

    @cached_property
    def attempts(self) -> list[HandIn]:
        """An untouched handout counts only where nothing else came that might hold answers."""
        has_damage = any(each.kind == "damaged" for each in self.in_play)
        blank = [each for each in self.in_play if each.kind == "blank" and not has_damage]
        return self._attempts(self.in_play) or blank[-1:]

    @cached_property
    def contenders(self) -> list[HandIn]:
        """The last attempt that is known to be on time, and all after it."""
        in_time = [n for n, each in enumerate(self.attempts) if each.order and not self.is_late(each)]
        in_time = [n for n in in_time if not (self.due and self.attempts[n].is_astray)]
        return self.attempts[max(in_time, default=0) :]

    @cached_property
    def rivals(self) -> list[HandIn]:
        """Files with different answers that nothing puts in order, if the row hangs on them."""
        first = [rank(each)[:3] for each in self.contenders[:1]]
        latest = {each.inside: each for each in self.attempts if rank(each)[:3] in first}
        return list(latest.values()) if len({each.work for each in latest.values()}) > 1 else []

    @property
    def damaged(self) -> list[HandIn]:
        """The unreadable notebooks that no worked one has followed."""
        last = max(map(rank, self.attempts), default=())
        return [each for each in self.in_play if each.kind == "damaged" and rank(each) >= last]

    @cached_property
    def attachments(self) -> list[HandIn]:
        """Earlier files that may have come with the first contender: Canvas numbers both alike."""
        if not (self.contenders and self.contenders[0].sender.layout == "canvas"):
            return []
        first = self.contenders[0]
        earlier = [
            each for each in self.attempts if each not in self.contenders and each.moment == first.moment
        ]
        return [each for each in earlier if each.inside[-1] != first.inside[-1]]

    @property
    def to_run(self) -> list[HandIn]:
        return self.contenders + self.attachments

    @property
    def passed_over(self) -> list[HandIn]:
        """Later attempts that hold nothing to mark, such as a PDF. nbgrader keeps no attempt but the last."""
        last = max(map(rank, self.attempts), default=())
        marked = {each.moment for each in self.hand_ins if each.kind not in ("other", "blank")}
        placed = [h for h in self.in_play if h.sender.is_called_late or (h.order and not h.sender.receipts)]
        return [each for each in placed if rank(each) > last and each.moment not in marked]

    @cached_property
    def due(self) -> datetime | None:
        due = self.ledger.due.get(self.key.lesson)
        return due and max([due, *(each.until or due for each in self.all(facts.Extension)[-1:])])

    @cached_property
    def given_times(self) -> dict[str, datetime]:
        """By the work's content."""
        given: dict[str, datetime] = {}
        for each in self.all(GivenTime):
            given = given | {each.content: each.time} if each.time else {}
        return given

    def _given_time(self, each: HandIn) -> datetime | None:
        """Where one file came both in time and late, it is for the late one."""
        late = [other.digest for other in self.sent if other.sender.is_called_late]
        came_again = each.order and not each.sender.is_called_late and each.digest in late
        return None if came_again else self.given_times.get(each.content)

    def time(self, each: HandIn) -> datetime | None:
        return self._given_time(each) or times.in_utc(each.time, self.ledger.zone)

    def is_late(self, each: HandIn) -> bool:
        time = self.time(each) if self.due else None
        return time > self.due if time and self.due else each.sender.is_called_late

    def _timed_by(self, attempt: HandIn) -> tuple[HandIn, bool]:
        """The hand-in whose time an attempt has, and whether it surely came no later."""
        if self._given_time(attempt):
            return attempt, True
        everything = self._attempts(self.hand_ins)
        same = (each for each in everything if (each.work, each.helpers) == (attempt.work, attempt.helpers))
        first = next(same, attempt)
        if (first.order and not first.is_astray) or first.time or self.time(first):
            return first, True
        before = everything[: everything.index(first)] if first in everything else []
        before += [h for h in self.hand_ins if h.kind == "blank" and (h.order or h.inside == first.inside)]
        before = sorted((each for each in before if each != first), key=rank)
        # A marker's folder copy stands for the file that could not be marked.
        failed = [h for h in self.hand_ins if h.kind in ("damaged", "other") and (h.order or self.time(h))]
        failed = [h for h in failed if all(h.kind == "damaged" or h.moment != b.moment for b in before)]
        if failed and not first.sender.layout:
            is_plain = len({h.moment for h in failed}) == 1 or not any(map(self.is_late, failed))
            return failed[-1], is_plain and all(rank(h) <= rank(failed[-1]) and h.order for h in before)
        return [first, *(each for each in before if each.order)][-1], not before

    def may_have_come_sooner(self, attempt: HandIn) -> str:
        """Why work that the LMS has as late might count as on time, if it might."""
        is_copied = any(not each.sender.layout and each.work == attempt.work for each in self.sent)
        worked = {each.moment for each in self.hand_ins if each.kind == "worked"}
        failed = [each for each in self.hand_ins if each.order and each.moment not in worked]
        in_time = [each for each in failed if not self.is_late(each)]
        if self.given_times or not attempt.sender.layout:
            return ""
        if is_copied and (in_time or any("late" in each.flags for each in self.all(Acceptance))):
            return "you had the same work in a folder"
        return f"{in_time[-1].name} came in time" if in_time else ""

    def lateness(self, attempt: HandIn, score: float) -> Lateness:
        """Lateness is charged or flagged. It is only noted where nothing points to it."""
        (source, is_sure), due = self._timed_by(attempt), self.due
        time, penalty, reason, review = self.time(source), 0.0, "", ""
        is_tagged = source.sender.is_called_late
        is_ruled = self._given_time(source) or self.all(facts.Extension)
        if due and time and time > due:
            if self.penalty:
                asked = self.penalty(safe_id(self.key.student), score, (time - due).total_seconds())
                penalty = min(max(asked or 0, 0), score)
            elif not all(map(self.is_late, self.contenders)):
                review = "it is late, and replaces work that was on time; set a penalty, or --accept it"
            stamp = self.ledger.stamps.get("".join(source.sender.ids))
            if penalty and stamp and stamp.is_extended and not (stamp.is_late and self.all(facts.Extension)):
                review = "the worksheet says that they have an extension; give it with --extend"
            elif penalty and stamp and not (is_tagged or is_ruled):
                review = (
                    "the worksheet's status does not say “late”; check --due, and --extend or --accept it"
                )
            which = "due time" if due == self.ledger.due[self.key.lesson] else "extended due time"
            reason = f"handed in at {shown(time, self.ledger.zone)}, {span(time - due)} after the {which}"
            reason += f", {shown(due, self.ledger.zone)}"
        elif not (due and time) and is_tagged:
            reason = f"the LMS calls it late, but {'no due time is set' if time else NO_TIME}"
            if self.penalty or (due and not all(map(self.is_late, self.contenders))):
                review = f"{reason}; {'give one with --due' if time else GIVE_TIME}"
        elif is_tagged:
            reason = "" if is_ruled else IN_TIME
        elif due and not time and source.time:
            review = f"its time, {source.time}, is unclear: check --time-zone, or {GIVE_TIME}"
        elif due and not time:
            reason = NO_TIME
            if self.penalty and self.others_have_times and source.sender.layout != "canvas":
                review = f"it has no time, as the others have; {GIVE_TIME}"
        if due and not is_sure:
            review = f"it changes earlier work, and has no time of its own; {GIVE_TIME}"
        return Lateness(time, penalty, reason, review)


def _expected(ledger: Facts, tickets: set[str]) -> Iterator[str]:
    """Who should hand in a lesson, for which these tickets of Moodle's have come."""
    blind = [ticket for sheet in ledger.anonymous if tickets.intersection(sheet) for ticket in sheet]
    yield from (ledger.matches.get(ticket, ticket.replace(" ", "_")) for ticket in blind)
    yield from (student for student in ledger.people if not (blind or ledger.has_left.get(student)))


def _not_downloaded(
    ledger: Facts, sent: list[HandIn], tickets: dict[str, set[str]]
) -> Iterator[tuple[Claim, str]]:
    """Each submission that a worksheet lists and no download has brought, by its label or its ticket."""
    from_moodle = [each for each in sent if each.sender.layout == "moodle"]
    brought = {(each.sender.ids[0], each.time) for each in from_moodle}
    claims = {(each.sender.ids[0], Claim(each.sender.label, each.lesson)) for each in from_moodle}
    for sheet in ledger.worksheets:  # it is for the lesson that most of its students sent
        shared = {lesson: len(theirs.intersection(sheet)) for lesson, theirs in tickets.items() if lesson}
        for lesson in (name for name, count in shared.items() if 2 * count > sum(shared.values())):
            claims |= {(ticket, Claim(ticket, lesson)) for ticket in sheet if ticket not in tickets[lesson]}
    for ticket, claim in claims:
        stamp = ledger.stamps.get(ticket)
        if stamp and (ticket, times.read(stamp.time)[0]) not in brought:
            yield claim, stamp.time


def cases(ledger: Facts, penalty: Penalty | None) -> dict[RowKey, Case]:
    """A case for each student who sent something, should have, or has a decision, in each lesson."""
    stated = ledger.senders
    sent = [h for h in ledger.hand_ins if stated.get(h.digest + h.name, h.sender.label) == h.sender.label]
    with_lesson = {(each.sender.label, each.digest) for each in sent if each.lesson}
    sent = [each for each in sent if each.lesson or (each.sender.label, each.digest) not in with_lesson]
    placed, found, tickets = roster.place(ledger, sent), dict[RowKey, Case](), defaultdict[str, set[str]](set)
    timed = {each.lesson for each in sent if each.order}

    def case(student: str, lesson: str) -> Case:
        key = RowKey(student, lesson)
        return found.setdefault(key, Case(key, ledger, penalty, lesson in timed))

    for each in sent:
        student, doubt = placed[Claim(each.sender.label, each.lesson)]
        theirs = case(student, each.lesson)
        theirs.sent.append(each)
        theirs.doubt = max(theirs.doubt, doubt)
        tickets[each.lesson].update(each.sender.ids)
    for student, each in roster.members(ledger, sent):
        case(student, each.lesson).shared.append(each)
    for lesson in tickets.keys() - {""}:
        for student in _expected(ledger, tickets[lesson]):
            case(student, lesson).is_expected = True
    for claim, time in _not_downloaded(ledger, sent, tickets):
        student = placed[claim][0] if claim in placed else ledger.matches[claim.label]
        case(student, claim.lesson).not_downloaded.add(time)
    by_label = {label: whose for (label, _), whose in sorted(placed.items()) if label not in ledger.people}
    for decision in ledger.decisions:
        student, _ = placed.get(Claim(decision.who, decision.lesson)) or by_label.get(decision.who, ("", ""))
        case(student or decision.who, decision.lesson).decisions.append(decision)
    for key, theirs in found.items():
        theirs.strays = found[RowKey(key.student, "")].sent if (key.student, "") in found else []
    return dict(sorted(found.items()))
