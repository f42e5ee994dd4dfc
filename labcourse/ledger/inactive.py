"""Gradescope exports only each student's active submission, and lists the times of their others."""

from datetime import datetime

from labcourse.ledger.cases import Case
from labcourse.ledger.facts import HandIn, safe_id
from labcourse.lms import times


def put_back(case: Case, attempt: HandIn) -> list[HandIn]:
    """Earlier work that was the active submission after this attempt had been sent."""
    others = {each.digest for each in case.attempts if each.work != attempt.work}
    listing = [each for each in case.sent if each.digest in others and attempt.time in each.sender.history]
    return [each for each in listing if each.order < attempt.order]


def less_late(case: Case) -> list[datetime]:
    """The times of those that no export has brought, and that would cost less than the last that one has."""
    listed = {time for each in case.sent for time in each.sender.history} - {h.time for h in case.sent}
    first, last = (case.time(case.contenders[n]) if listed else None for n in (0, -1))
    due, penalty = case.due, case.penalty
    if not (due and penalty and first and last):
        return []

    def cost(time: datetime) -> float:
        return time > due and penalty(safe_id(case.key.student), 100, (time - due).total_seconds()) or 0

    found = filter(None, (times.in_utc(time, "") for time in listed))
    return sorted(time for time in found if cost(time) < cost(last) and not time < first <= due)
