"""A total or an excusal that a person gave for a whole row: which stands, its time, and when to ask again."""

from dataclasses import replace

from labcourse.ledger.cases import GIVE_TIME, Case
from labcourse.ledger.facts import HandIn, HandMark, Total
from labcourse.ledger.lateness import Lateness


def standing(case: Case) -> Total | None:
    """The last one. When an excusal is taken back, the total before it stands again."""
    given: list[Total] = []
    for each in case.all(Total):
        if each.score is None and given and given[-1].score == "excused":
            given = [earlier for earlier in given if earlier.score != "excused"]
        else:
            given.append(each)
    return given[-1] if given and given[-1].score is not None else None


def flags(case: Case, total: Total, most: float | None) -> dict[str, str]:
    """What has changed since it was given."""
    found = {} if case.was_seen_by(total) else {"total": "more work came after your total or excusal"}
    place = max(n for n, each in enumerate(case.decisions) if each is total)
    if total.out_of not in (None, most):
        found["out of"] = f"your total was out of {total.out_of:g}, and the lesson no longer is; set it again"
    for n, each in enumerate(case.decisions[place:], place):
        if isinstance(each, HandMark) and each.cells and total.score != "excused":
            since = f"{each.question} was marked after your total, which still counts"
            found[f"since {n}"] = f"{since}; an empty --mark takes that back"
    return found


def lateness(case: Case, total: Total, score: float, counted: HandIn | None) -> Lateness:
    """A total has the time of the work that it was given for, and not of any that came afterwards."""
    seen = [each for each in (*case.in_play, *case.attempts, counted) if each and each.digest in total.seen]
    late = case.lateness(seen[-1], score) if seen else Lateness()
    if late.penalty:
        others = [h for h in seen if h.order and h.kind not in ("blank", "helper") and not case.is_late(h)]
    else:
        others = [h for h in (*case.passed_over, *case.damaged) if h in seen and case.is_late(h)]
    if others and case.penalty and not late.review:
        verdict = "is charged as late" if late.penalty else "is taken as on time"
        return replace(late, review=f"your total {verdict}, but may be for {others[-1].name}; {GIVE_TIME}")
    return late
