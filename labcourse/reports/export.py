"""`lablib export`: marks into the LMS's own gradebook file, and feedback as a zip that it takes back."""

import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from labcourse import files
from labcourse.ledger import editions, intake, roster
from labcourse.ledger.course import Course, opened
from labcourse.ledger.facts import OTHER_LESSON, Facts, safe_id
from labcourse.ledger.rows import Row
from labcourse.lms import times
from labcourse.lms.tables import EXCUSED, Person, Table, read_number
from labcourse.notebooks import folders
from labcourse.reports.publishing import printable, publish
from lablib.errors import require

# Beside a lesson's name, any other word may make a title another assignment's, as in "Samplers quiz".
PLAIN_WORDS = r"\b(\d+|lab|lesson|week|assignment|homework|hw|notebook|exercises?|practical|real)\d*\b"
AGAIN = "grade its download again, and for a 0, name it with --lesson"


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str]  # the heading for each lesson that has been given one
    scale: bool = False
    zero_missing: bool = False


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _topic(title: str) -> str:
    return re.sub(PLAIN_WORDS, "", _words(title)).replace(" ", "")


def _column(table: Table, lesson: str, stated: str) -> int | None:
    """The one column that has the stated title, or else the lesson's name."""
    titles = table.mark_columns()
    if table.kind.name == "moodle":
        return next(iter(titles), None)
    if stated:
        found = [n for n, title in titles.items() if _words(stated) in map(_words, (title, table.keys[n]))]
    else:
        topic = _topic(lesson)
        found = [n for n, t in titles.items() if _words(t) == _words(lesson) or _topic(t) == topic != ""]
    listed = "; ".join(table.headings[n] for n in found or titles) or "none"
    advice = f'Use --column "{lesson}=TITLE". It has: {listed}.'
    is_clear = len(found) == 1 or not (found or stated)
    require(is_clear, f"No one column of {table.name} is {stated or lesson}. {advice}")
    return found[0] if found else None


def _places(ledger: Facts, rows: Sequence[Row], table: Table) -> dict[str, int]:
    """Each student's place in the table. One who fits two rows, or shares a row, has none."""
    tagged = ((n, (*each.ids, *filter(None, [table.ticket(n)])), each) for n, each in table.people())
    listed = {str(n): replace(each, ids=ids) for n, ids, each in tagged}
    index, known, senders = roster.Index(listed), ledger.people, defaultdict[str, set](set)
    for row in rows:
        senders[row.student].update(each.sender for each in row.case.sent)
    claimed, tickets, on_roster = defaultdict(list), defaultdict(list), roster.Index(known)
    for ticket, student in ledger.matches.items():
        tickets[student].append(ticket)
    for student in senders:
        person = known.get(student, Person((student, student.replace("Participant_", "Participant "))))
        own = [each for sender in senders[student] if sender.layout == table.kind.name for each in sender.ids]
        own += [ticket for ticket in tickets[student] if table.kind.name == "moodle"]
        if table.kind.name == ledger.settings.get("roster_kind") != "plain" and student in known:
            own += [student, *(person.ids[:1] if table.kind.ids[0] in table.keys else person.ids)]
        name = person.name or next((sender.name for sender in senders[student]), "")
        found, by_id = index.find(tuple(own), name, True)
        # A system's lasting id that is not in its own file is of someone who is not in the course.
        if not found and (not own or table.kind.name == "moodle"):
            ids = (*person.ids, *(each for sender in senders[student] for each in sender.ids))
            found, by_id = index.find(ids, name, False)
        # Work that came under a name alone may be that of a namesake who has joined since the roster.
        here, there = (len(each.find((), name, False)[0]) for each in (index, on_roster))
        if len(found) == 1 and not (
            here > there > 0 and any(s.layout and not s.ids for s in senders[student])
        ):
            claimed[found[0]].append((student, by_id))
    places: dict[str, int] = {}
    for place, claims in claimed.items():
        best = [student for student, by_id in claims if by_id] or [student for student, _ in claims]
        places |= {best[0]: int(place)} if len(best) == 1 else {}
    return places


def _held(row: Row, options: Options, old: str, table: Table, cells: list[str]) -> str:
    """Why a row is not sent, or "". `old` is the one of its `cells` that the mark would replace."""
    if EXCUSED.fullmatch(old):
        return "excused"
    if row.status == "missing":
        if table.cell(cells, "last modified (submission)").strip("-"):
            return "submitted by this file, but in no download"
        now, extension = datetime.now(UTC).replace(tzinfo=None), table.extension(cells)
        if row.case.due and row.case.due > now:
            return "not due yet"
        if extension and (times.in_utc(times.read(extension)[0], row.case.ledger.zone) or now) >= now:
            return "has an extension by this file"
        is_empty = old == "-" or not old.strip("0.,")
        return "" if options.zero_missing and is_empty and not (row.note or row.flags) else "missing"
    can_be_sent = row.status == "graded" or (row.status == "excused" and table.kind.name == "canvas")
    return row.status if not can_be_sent else "review" if row.flags else ""


def _fill(ledger: Facts, table: Table, column: int, rows: Sequence[Row], options: Options) -> Iterator[str]:
    """Enter one lesson's marks, and say what was not entered."""
    lesson, ours, places = rows[0].lesson, rows[0].max_score or 0, _places(ledger, rows, table)
    heading, theirs = table.headings[column], table.most(column)
    differs = f"{lesson} is out of {ours:g}, and “{heading}” is out of {theirs or 0:g}"
    require(options.scale or theirs in (None, ours), f"{differs}. Change it in the LMS, or add --scale.")
    unstated = f"“{heading}” does not say what it is out of, so --scale cannot fill it"
    require(theirs or not options.scale, f"{unstated}. Export it with its maximum, or leave out --scale.")
    highest = max((read_number(each) or 0 for each in table.marks_in(column)), default=0)
    differs = f"“{heading}” holds {highest:g}, so it is not out of {ours:g}, as {lesson} is"
    fits = theirs or highest <= max([ours, *(row.score or 0 for row in rows)])
    require(fits, f"{differs}. Give it an empty column.")
    held, replaced, zeros, sent = defaultdict(list), [], [], 0
    has_commas = table.has_decimal_commas(column)
    for row in rows:
        cells = table.rows[places[row.student]] if row.student in places else []
        old = "".join(cells[column : column + 1]).strip()
        why = _held(row, options, old, table, cells) or ("" if cells else "no one row in the file")
        if why:
            held[why].append(row.who + (f" (the file keeps {old})" if old.strip("-") else ""))
            continue
        score = round((row.score or 0) * (theirs / ours if theirs and ours else 1), 2)
        text = "EX" if row.status == "excused" else f"{score:g}"
        if re.search(r"\d", old) and read_number(old) != read_number(text):
            replaced.append(f"{row.who} ({old} -> {text})")
        zeros += [row.who] if row.status == "missing" else []
        cells += [""] * (column + 1 - len(cells))
        cells[column], sent = text.replace(".", ",") if has_commas else text, sent + 1
    scaled = f" They were scaled from {ours:g} to {theirs:g}." if theirs not in (None, ours) else ""
    yield f"{lesson}: marks entered in “{heading}”: {sent}.{scaled}"
    if zeros:
        yield f"  Given 0, as nothing came: {', '.join(zeros)}"
    if replaced:
        yield f"  The file had other marks for: {', '.join(replaced)}"
    yield from (f"  Not sent, {why}: {', '.join(students)}" for why, students in held.items())


def _gradebook(ledger: Facts, lessons: Mapping[str, list[Row]], table: Table, options: Options) -> list[str]:
    if table.kind.name == "moodle":  # a worksheet is for one assignment, and its tickets say which
        require(not options.columns, "A Moodle worksheet has one column of marks. Leave out --column.")
        tickets = set(map(table.ticket, table.filled))
        sent = [each for each in ledger.hand_ins if each.sender.layout == "moodle"]
        fits = Counter(h.lesson for h in sent if tickets.intersection(h.sender.ids) and h.lesson in lessons)
        names = [name for name in fits if 2 * fits[name] > max(fits.values())]
        lessons = {name: lessons[name] for name in names or lessons.keys() - {each.lesson for each in sent}}
        require(lessons, f"By its ids, {table.name} is for another assignment. Check --lesson too.")
        require(len(lessons) == 1, "A Moodle worksheet takes one lesson. Say which with --lesson.")
    columns = {name: _column(table, name, options.columns.get(name, "")) for name in lessons}
    found = {name: column for name, column in columns.items() if column is not None}
    require(found, f'{table.name} has no column for {", ".join(lessons)}. Name one: --column "02=Lab 2".')
    require(len(set(found.values())) == len(found), "Two lessons would go into one column. Check --column.")
    lines = [f"{name} was left out: no column has just its name." for name in lessons if name not in found]
    for name, column in found.items():
        lines += _fill(ledger, table, column, lessons[name], options)
    return lines


def _feedback(course: Course, rows: Sequence[Row]) -> str:
    lesson, data, sent = rows[0].lesson, io.BytesIO(), [row for row in rows if row.case.sent or row.total]
    # A file that could not be read gets its page too, which says why.
    unread = ("unreadable", "ambiguous")
    ready = [row for row in sent if not row.flags or (row.status in unread and "whose" not in row.flags)]
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for row in ready:
            senders = [h.sender for h in (*row.case.hand_ins, row.attempt) if h and h.sender.reply_to]
            start = senders[-1].reply_to if senders else f"{safe_id(row.student)}/"
            for name, text in senders[-1].receipts if senders else ():
                archive.writestr(start + name, text)
            name = lesson if start.endswith("/") else f"feedback-{lesson}"
            archive.write(course.root / row.page("feedback"), f"{start}{name}.html")
    target, waiting = course.root / "export" / f"{lesson}-feedback.zip", len(sent) - len(ready)
    files.write(target, data.getvalue())
    held = f" Held back, as they need a human: {waiting}." if waiting else ""
    return f"Pages in {target}: {len(ready)}.{held}"


def export(out: Path, path: Path | None, chosen: Sequence[str], options: Options) -> str:
    """Bring in what was set by hand, write the files in `out`/export, and say what was left out."""
    require((out / "records").is_dir(), f"{out} is not a marks folder.")
    with opened(out) as course:
        table = Table(path) if path else None
        course.add(Facts(stamps=table.stamps(course.ledger.stamps) if table else {}))  # it may show late work
        course.add(Facts(hand_ins=list(intake.stamped(course.ledger))))
        rows, lessons = course.rows(), defaultdict(list)
        strays = {(row.student, each.problem) for row in rows.values() for each in row.case.sent if each.work}
        came = Counter((row.lesson, bool(row.case.sent)) for row in rows.values())
        # One early notebook makes everybody else missing, though the lesson's download has not been graded.
        unmarked = {name for name, _ in came if came[name, False] > 4 * came[name, True] and not chosen}
        # Before format 3, a student's next notebook erased all record of a PDF that they had sent.
        migrated = [key for key in rows if not (chosen or all(h.download for h in rows[key].case.sent))]
        old_students, old_lessons = {key.student for key in migrated}, {key.lesson for key in migrated}
        for row in (row for row in rows.values() if row.lesson):
            if row.status == "missing" and (row.student, OTHER_LESSON + row.lesson) in strays:
                row = replace(row, status="in another assignment")
            elif row.status == "missing" and row.lesson in unmarked:
                row = replace(row, status="missing, as nearly all are (for a 0, name it with --lesson)")
            elif row.status == "missing" and row.student in old_students and row.lesson in old_lessons:
                row = replace(row, status=f"missing by records that may have lost a PDF ({AGAIN})")
            lessons[row.lesson].append(row)
        require(lessons, f"{out} holds no marks yet.")
        stated = {folders.choose(lessons, [name])[0]: title for name, title in options.columns.items()}
        picked = {name: lessons[name] for name in folders.choose(lessons, chosen)}
        lines = _gradebook(course.ledger, picked, table, replace(options, columns=stated)) if table else []
        lines += publish(course, rows, list(editions.mended_since(course)))
        if table:
            target = course.root / "export" / f"filled-{table.name}"
            files.write(target, table.to_bytes())
            lines.append(f"Upload {target}.")
        lines += [_feedback(course, theirs) for theirs in picked.values()]
    return printable(lines)
