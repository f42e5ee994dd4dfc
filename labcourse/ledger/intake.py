"""A download's files as hand-ins. All that came is a fact: which of it counts is for `cases` to say."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from labcourse import files
from labcourse.ledger.course import Course
from labcourse.ledger.facts import OTHER_LESSON, Facts, HandIn
from labcourse.lms import times
from labcourse.lms.downloads import File, is_zip
from labcourse.lms.owners import Owner
from labcourse.notebooks.folders import GLOSSARY, INCIDENTS
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.submission import HELPER_BYTES, Notebook, identify
from lablib.errors import BadInput, require


def _read(course: Course, file: File, owner: Owner, lessons: Mapping[str, Lesson]) -> list[HandIn]:
    """The file, once for each lesson that it holds or seems to, or else once with no lesson."""
    data, named = file.path.read_bytes() if file.path else b"", owner.named
    digest = files.digest(data if file.path else [owner.inside, file.size, named.order])
    if named.sender.layout == "blackboard" and not named.rest:  # a receipt, whose text has the current mark
        digest = files.digest([owner.inside, named.order])
    stray = HandIn(named.sender, "", "other", file.name, owner.inside, digest, "", "it is not a notebook")
    saved = 0 if named.order else file.saved
    stray = replace(stray, order=named.order, time=named.time, saved=saved, is_sure=owner.is_sure)
    is_the_lesson = b"\nlablib.check(" in data and b"= lablib.yours_or_ours(" in data  # exported as a script
    if file.is_helper and not is_the_lesson:
        return [replace(stray, kind="helper" if len(data) <= HELPER_BYTES else "other")]
    works = course.notes.works  # reading a term's notebooks again would take minutes
    try:
        if not works.get(digest) or works[digest].keys() - lessons.keys():
            notebook = Notebook(data)
            works[digest] = {e.name: notebook.work(e) for e in identify(notebook, lessons.values())}
    except BadInput as error:
        if ".ipynb" in file.parts[-1].lower() or is_zip(file.name):
            stray = replace(stray, kind="damaged", problem=file.problem or str(error))
        hits = {n: sum(f"def {e.name}(".encode() in data for e in lessons[n].exercises) for n in lessons}
        by_name = next((name for name in lessons if name in file.name), "")
        return [replace(stray, lesson=max(hits, key=hits.__getitem__) if any(hits.values()) else by_name)]
    return [
        replace(stray, lesson=name, kind="worked" if work else "blank", work=work, problem="")
        for name, work in works[digest].items()
    ] or [replace(stray, problem="it holds no exercise of this course")]


def _require_its_lesson(found: Sequence[HandIn], right: Collection[str], chosen: Sequence[str]) -> None:
    """`right` are those who sent a chosen lesson. Folders may hold a term, in which few have reached it."""
    held = [each for each in found if each.kind == "worked" and (each.sender.layout or not right)]
    others = {(each.lesson, each.sender.label) for each in held if each.sender.label not in right}
    for name, senders in Counter(lesson for lesson, _ in others).most_common(1):
        holds = f"{name} from {senders} students, and {', '.join(chosen)} from {len(right) or 'none'}"
        require(senders < 3 * max(len(right), 1), f"This download holds {holds}. Check --lesson.")


def _assignments(found: Mapping[File, list[HandIn]], owned: Mapping[File, Owner]) -> dict[str, set[str]]:
    """Where a download has several of nbgrader's assignments, such as lab2 and lab3, the lessons of each."""
    held = Counter((owned[f].named.assignment, h.lesson) for f in found for h in found[f] if h.work)
    lessons, most = dict[str, set[str]](), dict[str, int]()
    for (folder, lesson), count in held.most_common():
        is_taken = any(lesson in each for each in lessons.values())
        if folder and not is_taken and 3 * count >= most.setdefault(folder, count):
            lessons.setdefault(folder, set()).add(lesson)
    return lessons if len(lessons) > 1 else {}


def read(
    course: Course, owned: Mapping[File, Owner], lessons: Mapping[str, Lesson], chosen: Sequence[str]
) -> list[HandIn]:
    """Every file, under each lesson that it was sent for: those `chosen`, or else those of the download."""
    found = {file: _read(course, file, owner, lessons) for file, owner in owned.items()}
    wanted = {name for name in chosen or lessons if lessons[name].questions}
    if not chosen:  # a zipped work folder holds the handouts of lessons that are still to come
        begun = {each.lesson for listed in found.values() for each in listed if each.kind != "blank"}
        wanted = wanted & (begun | {owner.named.assignment for owner in owned.values()}) or wanted
    counted = [each for listed in found.values() for each in listed if each.lesson in wanted]
    own, counts = defaultdict(set), Counter(each.lesson for each in counted)
    for each in counted:
        own[each.sender.label].add(each.lesson)
    if not any(owner.named.assignment for owner in owned.values()):
        _require_its_lesson([each for listed in found.values() for each in listed], own.keys(), chosen)
    # An LMS's download is for one assignment, which most of its notebooks show.
    main = {name for name, count in counts.items() if 3 * count >= 2 * len(counted)}
    hand_ins, lessons_of = [], _assignments(found, owned) | {name: {name} for name in lessons}
    for file, listed in found.items():
        first, folder = listed[0], lessons_of.get(owned[file].named.assignment, set())
        if file.parts[-1] in (GLOSSARY, INCIDENTS) and own[first.sender.label]:
            continue
        assignment = wanted if chosen else main if first.sender.layout else set()
        assignment = folder & wanted if folder else assignment
        theirs = [each for each in listed if each.lesson in wanted]
        if first.sender.layout == "canvas":
            lone = assignment if len(assignment) == 1 else own[first.sender.label]
            theirs = [replace(each, is_astray=lone != {each.lesson}) for each in theirs]
        if first.lesson:
            others = assignment - own[first.sender.label] if theirs else assignment
            others = others or ({""} if not (own[first.sender.label] or folder) else set())
            first = replace(first, kind="other", problem=OTHER_LESSON + first.lesson)
        else:
            others = own[first.sender.label] & (folder or wanted) if first.kind == "helper" else set()
            others = others or assignment or (set() if folder else set(counts) or {""})
        hand_ins += [*theirs, *(replace(first, lesson=name) for name in sorted(others))]
        if file.path and (theirs or first.kind != "other"):
            course.stage(course.file(first.digest), file.path)
    return hand_ins


def worth_keeping(ledger: Facts, hand_ins: Sequence[HandIn], download: str) -> list[HandIn]:
    """Less what only lay beside a worked notebook, such as a picture or a lesson that has come before."""
    worked = {(each.sender.label, each.lesson, each.moment) for each in hand_ins if each.kind == "worked"}
    came = {(h.sender.name or h.sender.label, OTHER_LESSON + h.lesson) for h in ledger.hand_ins}
    return [
        replace(each, download=download)
        for each in hand_ins
        if each.kind != "other"
        or (each.sender.label, each.lesson, each.moment) not in worked
        or (each.work and (each.sender.name or each.sender.label, each.problem) not in came)
    ]


def stamped(ledger: Facts, new: Collection[HandIn] = ()) -> Iterator[HandIn]:
    """Moodle's hand-ins again, with a worksheet's time. It is for the newest, and is used once.

    A file that has a time already gets a second only if it has just come again, among the `new`.
    """
    by_ticket = defaultdict(list)
    for each in (each for each in ledger.hand_ins if each.sender.layout == "moodle"):
        by_ticket[each.sender.ids[0]].append(each)
    for ticket in sorted(by_ticket.keys() & ledger.stamps.keys()):
        theirs, stamp = by_ticket[ticket], ledger.stamps[ticket]
        (time, order), placed = times.read(stamp.time), {h.digest for h in theirs if h.order or h.time}
        untimed = sorted(
            (each for each in theirs if each.digest not in placed or each in new), key=lambda each: each.saved
        )
        for number, each in enumerate([] if any(h.time == time for h in theirs) else untimed):
            if each.download == untimed[-1].download:
                sender = replace(each.sender, is_called_late=stamp.is_late)
                yield replace(each, sender=sender, time=time, order=order)
            elif order:
                yield replace(each, order=(order[0] - 1, number))
