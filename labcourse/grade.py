"""`lablib grade`, in five steps: validate, read, choose, run, publish. The first three write nothing."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from labcourse.jobs import TIMEOUT, Job
from labcourse.ledger import decisions, editions, intake, migrate, roster
from labcourse.ledger.course import CONTENTS, Course, opened
from labcourse.ledger.decisions import Rulings, Term
from labcourse.ledger.facts import Facts, HandIn, RowKey
from labcourse.ledger.outcomes import outcome_of
from labcourse.lms.downloads import File, Unpacker
from labcourse.lms.owners import owners
from labcourse.notebooks import folders, release
from labcourse.notebooks.submission import Notebook
from labcourse.paths import SOLUTIONS
from labcourse.reports import pages
from labcourse.reports.publishing import publish, summary
from labcourse.runner import sandbox
from labcourse.runner.doubts import with_doubts
from labcourse.runner.fingerprint import fingerprint_of
from labcourse.runner.pool import Pool, Settings
from labcourse.runner.proof import prove
from lablib.errors import require

NO_SANDBOX = "NO SANDBOX: students' code could use your files and the network, as --no-sandbox asked."
Work = dict[Path, tuple[RowKey, HandIn]]  # what must be run, by where its outcome goes


@dataclass(frozen=True)
class Options:
    out: Path
    download: Path | None = None
    solutions: Path | None = None
    lessons: Sequence[str] = ()
    without: Sequence[str] = ()
    core: bool | None = None  # False puts every exercise back
    layout: str = ""
    replace: bool = False
    jobs: int | None = None
    timeout: int = TIMEOUT
    no_sandbox: bool = False
    term: Term = Term()
    rulings: Rulings = Rulings()

    @property
    def renews_tests(self) -> bool:
        """A command that only records decisions leaves the tests, and so all other marks, as they are."""
        return bool(self.download or self.solutions or self.without) or self.core is not None


def _require_sandbox(options: Options) -> None:
    require(
        options.no_sandbox or sandbox.find(),
        f"Nothing was marked: there is no sandbox for the students' code. {sandbox.status()[1]}\n"
        "--no-sandbox runs that code with your files and your network.",
    )


def _validate(options: Options) -> None:
    out, download, rulings = options.out.resolve(), options.download, options.rulings
    if download:
        _require_sandbox(options)
        require(download.exists(), f"{download} does not exist.")
    require(download or not (options.layout or options.replace), "--layout and --replace need a download.")
    require(options.lessons or replace(rulings, accepted=()) == Rulings(), "Say which lesson with --lesson.")
    is_placed = rulings.marks or rulings.excused or not rulings.comment
    require(is_placed, "--comment goes with --mark or --excuse.")
    ours = [out / name for name in CONTENTS]
    for given in (path.resolve() for path in (download, options.solutions) if path):
        overlaps = given == out or any(given.is_relative_to(path) for path in ours)
        require(not overlaps, f"Marking would write to {given}. Choose another folder for --out.")
    if not (out / "records").is_dir():
        begins = options.renews_tests or options.lessons or options.term != Term()
        require(begins, f"{options.out} is not a marks folder. Name a download to mark into it.")
        taken = ", ".join(path.name for path in ours if path.exists())
        require(not taken, f"{out} holds {taken}, which marking would overwrite. Choose another --out.")


def _require_a_name(ledger: Facts, offered: Sequence[HandIn], download: Path) -> None:
    """A file in no student's folder goes by its own name, such as Untitled, which another may choose too."""
    index, came = roster.Index(ledger.people), {(each.sender, each.digest) for each in ledger.hand_ins}
    used = {sender for sender, _ in came if not sender.layout and ledger.matches.get(sender.label) != ""}
    for each in (each for each in offered if each.sender in used and (each.sender, each.digest) not in came):
        label = each.sender.label
        is_a_folder = f"{label}/" in each.name and label != download.stem
        advice = "Name this one for its student, or give --layout if it is the same student's"
        require(
            is_a_folder or index.find((label,), label, False)[0], f"Other work has come as {label}. {advice}."
        )


def _read(course: Course, options: Options, found: list[File], sources: dict[str, Path]) -> list[HandIn]:
    """Record a download's hand-ins. Returns all of them, new or not."""
    assert options.download
    ledger, layout, work = course.ledger, options.layout, [file for file in found if not file.is_litter]
    require(work, f"{options.download} holds no files.")
    lessons = {name: course.source_at(path) for name, path in sources.items()}
    release.require_distinct(lessons)
    require(any(each.questions for each in lessons.values()), "The solutions hold no lesson with exercises.")
    is_canvas = ledger.settings.get("layout") == "canvas"
    earlier = None if is_canvas else [each.name for each in ledger.hand_ins if each.order]
    students = {each.sender.label for each in ledger.hand_ins} | ledger.people.keys()
    owned = owners(work, options.download, lessons, layout, earlier, students)
    chosen = folders.choose(lessons, options.lessons) if options.lessons else []
    offered = intake.read(course, owned, lessons, chosen)
    download = f"{course.entries + 1}: {options.download.name!a}"
    facts = Facts(hand_ins=intake.worth_keeping(ledger, offered, download))
    if ledger.people and not layout:
        _require_a_name(ledger, facts.hand_ins, options.download)
    facts.senders = {each.digest + each.name: each.sender.label for each in facts.hand_ins if layout}
    facts.settings = {"layout": layout} if layout == "canvas" else {}
    course.add(facts)
    if sys.platform != "linux":  # where a disk takes Ann's feedback page for ann's
        names = {key.student for key in course.cases()}
        require(len(set(map(str.casefold, names))) == len(names), "Two students' names differ only in case.")
    return offered


def _renew(course: Course, options: Options, sources: dict[str, Path], marked: set[str]) -> list[str]:
    """Settle the tests of each lesson in use. `marked` are those that had work before this command."""
    ledger, news = course.ledger, []
    lessons = {name: course.source_at(sources[name]) for name in folders.choose(sources, options.lessons)}
    stated = release.left_out(lessons, options.without, bool(options.core))
    in_use = {each.lesson for each in ledger.hand_ins} | ledger.editions.keys()
    for name in (name for name in lessons if lessons[name].questions):
        before, is_frozen = ledger.left_out.get(name, ()), name in marked and options.core is not False
        left_out = tuple(dict.fromkeys([*(() if options.core is False else before), *stated[name]]))
        if (name in in_use or options.lessons) and (options.renews_tests or name not in ledger.editions):
            news += editions.renew(course, sources[name], left_out, is_frozen)
        course.add(Facts(left_out={name: left_out} if left_out != before else {}))
    return news


def _choose(course: Course, options: Options, chosen: list[str]) -> Work:
    """Each attempt that competes and has no outcome. A lesson is never marked by two versions of the code."""
    may_retry = options.renews_tests or options.timeout != TIMEOUT
    cases = [case for key, case in course.cases().items() if key.lesson in chosen and not case.rivals]

    def unrun() -> Work:
        return {
            course.outcome_path(case.key, attempt): (case.key, attempt)
            for case in cases
            for attempt in case.to_run
            for outcome in [course.outcome(case, attempt)]
            if isinstance(outcome, str) or (may_retry and outcome.needs_more_than(options.timeout))
        }

    for name in chosen if options.renews_tests else {key.lesson for key, _ in unrun().values()}:
        edition = course.ledger.editions.get(name)
        now = fingerprint_of(course.lesson(name, edition)) if edition else ""
        if edition and edition.fingerprint != now:
            course.add(Facts(editions={name: replace(edition, fingerprint=now, data_only=None)}))
    return unrun()


def job_for(course: Course, key: RowKey, attempt: HandIn, timeout: int) -> Job:
    """Whatever of the student's this comes to depend on must go into `Course.outcome_path` too."""
    edition = course.ledger.editions[key.lesson]
    lesson, notebook = course.lesson(key.lesson, edition), Notebook(course.file(attempt.digest).read_bytes())
    helpers = {name: course.file(digest).read_bytes() for name, digest in attempt.helpers}
    data_only = frozenset(edition.data_only or ())
    return Job(notebook.as_handed_out(lesson), notebook.to_run(lesson), helpers, timeout, data_only)


def _run(course: Course, options: Options, work: Work) -> None:
    """Prove the tests, record the command, and then keep each outcome as it comes."""
    _require_sandbox(options)
    lessons, editions = course.lessons(), course.ledger.editions
    box, course.notes.warning = (None, NO_SANDBOX) if options.no_sandbox else (sandbox.find(), "")
    print(course.notes.warning, file=sys.stderr, end="" if box else "\n")
    given = filter(None, [options.download, course.ledger.settings.get("solutions")])
    private = Path.home(), course.root, SOLUTIONS, *(Path(each).resolve() for each in given)
    with Pool(Settings(box, private), options.jobs) as pool:
        unproved = sorted({key.lesson for key, _ in work.values() if editions[key.lesson].data_only is None})
        for name, data_only in prove(pool, map(lessons.__getitem__, unproved), options.timeout).items():
            course.add(Facts(editions={name: replace(editions[name], data_only=tuple(sorted(data_only)))}))
        course.commit()
        jobs = {path: partial(job_for, course, *each, options.timeout) for path, each in work.items()}
        for path, result in tqdm(pool.mark(jobs), "Marking", len(work), unit="notebook", disable=None):
            if isinstance(result, str):
                course.outcomes.setdefault(path, result)
                continue
            key, attempt = work[path]
            lesson, notebook = lessons[key.lesson], Notebook(course.file(attempt.digest).read_bytes())
            result = migrate.with_losses(course, lesson, attempt, with_doubts(lesson, notebook, result))
            course.keep_outcome(path, outcome_of(lesson, notebook, result, options.timeout))
            course.write_staged()
    course.take_edits()  # markers may have been at work meanwhile


def grade(options: Options) -> str:
    """Record a download and any decisions, run what has not been run, write the reports, and sum up."""
    _validate(options)
    with opened(options.out) as course, tempfile.TemporaryDirectory(prefix="lablib-") as scratch:
        ledger, known = course.ledger, len(course.ledger.hand_ins)
        marked = {each.lesson for each in ledger.hand_ins if each.kind in ("worked", "blank")}
        chosen, found, offered = sorted(ledger.editions), [], []
        news = decisions.set_term(course, options.term)
        if options.renews_tests or options.lessons:
            sources, said = editions.sources(course, options.solutions)
            chosen = folders.choose(sources, options.lessons)
            news += said if options.renews_tests else []
            if options.download:
                skipped = {course.root, Path(ledger.settings.get("solutions") or course.root)}
                found = Unpacker(Path(scratch)).download(options.download, skipped)
                offered = _read(course, options, found, sources)
            news += _renew(course, options, sources, marked)
        new = ledger.hand_ins[known:]
        course.add(Facts(hand_ins=list(intake.stamped(ledger, set(new)))))
        decisions.match(course, options.term.matches)
        decisions.set_aside(course, offered, options.replace, new)
        for name in chosen if options.lessons else [""]:
            news += decisions.rule(course, options.rulings, name)
        work = _choose(course, options, chosen)
        if work:
            _run(course, options, work)
        news += () if options.renews_tests else editions.mended_since(course)
        rows = course.rows()
        said = publish(course, rows, news)
        if options.download:
            pages.write_files(course, found, offered, rows)
    return f"{summary(course, rows, said, len(work))}\n{course.notes.warning if work else ''}".rstrip()
