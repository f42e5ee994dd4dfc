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


def flags(case: Case, total: Total, most: float | None, by_tests: float | None) -> dict[str, str]:
    """What has changed since it was given."""
    found = {} if case.was_seen_by(total) else {"total": "more work came after your total or excusal"}
    place = max(n for n, each in enumerate(case.decisions) if each is total)
    if total.out_of not in (None, most):
        found["out of"] = f"your total was out of {total.out_of:g}, and the lesson no longer is; set it again"
    has_changed = total.by_tests is not None and by_tests not in (None, total.by_tests)
    if has_changed and found.keys() <= case.accepted:
        since = f"the tests gave {total.by_tests:g} when you set the total, which still counts"
        found[f"tests {by_tests}"] = f"{since}, and now give {by_tests:g}"
    marks = {each.question: each for each in case.decisions[place:] if isinstance(each, HandMark)}
    for name in (name for name in marks if marks[name].cells and total.score != "excused"):
        since = f"{name} was marked after your total, which still counts; an empty --mark takes either back"
        found[f"since {name} {marks[name].cells}"] = since
    return found


def lateness(case: Case, total: Total, score: float, counted: HandIn | None) -> Lateness:
    """A total has the time of the work that it was given for, and not of any that came afterwards."""
    work = [*case.in_play, *case.attempts, *filter(None, [counted])]
    seen = [each for each in work if each.digest in total.seen] or work
    late = case.lateness(seen[-1], score) if seen else Lateness()
    strays = [each.name for each in case.strays if case.penalty and not seen and case.is_late(each)]
    if strays:
        advice = "grade that with --lesson, or --accept this row"
        return Lateness(review=f"your total is taken as on time, but may be for {strays[-1]}; {advice}")
    if late.penalty:
        others = [h for h in seen if h.order and h.kind not in ("blank", "helper") and not case.is_late(h)]
    else:
        rivals = [*case.passed_over, *case.damaged, *(h for h in case.attempts if h.work != seen[-1].work)]
        others = [h for h in rivals if h in seen and case.is_late(h)]
    other = others[-1].name if others else "work that came sooner" if late.penalty and not total.seen else ""
    if other and case.penalty and not (late.review or case.given_times):
        verdict = "is charged as late" if late.penalty else "is taken as on time"
        return replace(late, review=f"your total {verdict}, but may be for {other}; {GIVE_TIME}")
    return late
