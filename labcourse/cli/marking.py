"""The commands of marking. nbgrader is slow to import, so each imports it when it runs."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from labcourse.jobs import TIMEOUT
from labcourse.notebooks import folders
from labcourse.paths import HANDOUTS
from lablib.errors import require

SOLUTIONS = "The lessons' sources. Default: the course's solutions/, or for `grade` those of its last run."
Solutions = Annotated[Path | None, typer.Option(metavar="DIR", help=SOLUTIONS)]
Timeout = Annotated[int, typer.Option(metavar="S", min=1, help="Seconds for one statement or test.")]
LESSON = "Only this lesson, by number or name. Repeat it for more."
Lessons = Annotated[list[str] | None, typer.Option("--lesson", metavar="NN", help=LESSON)]
Without = Annotated[list[str] | None, typer.Option(metavar="EXERCISE", help="Leave this exercise unmarked.")]
Core = Annotated[bool, typer.Option("--core", help="Leave all but the core exercises unmarked.")]
Layout = Literal[
    "canvas", "moodle", "blackboard", "brightspace", "gradescope", "nbgrader", "folders", "files"
]


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def _term(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="The term (remembered)")


def _ruling(text: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Decisions about --lesson (remembered)")


def _pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or ()]
    require(all(left and sign for left, sign, _ in parts), f'{option} takes two things, joined by "=".')
    require(len({left for left, _, _ in parts}) == len(parts), f"{option} names one thing twice.")
    return {left.strip(): right.strip() for left, _, right in parts}


def _once(option: str, values: list[Any] | None, default: Any = "") -> Any:
    """A second would take the first's place, so that one student's comment went to another."""
    require(len(values or ()) < 2, f"Give {option} once: it holds for the whole command.")
    return values[0] if values else default


def check(
    path: Annotated[Path | None, typer.Argument(help="A notebook or a folder. Default: work/.")] = None,
    timeout: Timeout = TIMEOUT,
) -> None:
    """Mark your own saved work on the visible tests, and say what to try next."""
    from labcourse.selfcheck import score_table

    print(score_table(path or folders.work_dir(), timeout))


def grade(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the marks go. Reuse it to run again.")],
    submissions: Annotated[Path | None, typer.Argument(help="A folder, an LMS's zip, or a notebook.")] = None,
    solutions: Solutions = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Notebooks at a time. Default: one a core.")] = None,
    timeout: Timeout = TIMEOUT,
    require_sandbox: Annotated[bool, typer.Option("--require-sandbox", hidden=True)] = False,  # the default
    no_sandbox: Annotated[bool, _flag("--no-sandbox", "Let their code use your files and network.")] = False,
    layout: Annotated[Layout | None, typer.Option(help="How the download names its students.")] = None,
    replace: Annotated[bool, _flag("--replace", "These copies count, even over later attempts.")] = False,
    lessons: Lessons = None,
    without: Annotated[list[str] | None, _term("Leave this exercise unmarked.", "EXERCISE")] = None,
    core: Annotated[bool | None, _term("Mark only the core exercises, or all.", "", "--core/--all")] = None,
    roster: Annotated[list[Path] | None, _term("The LMS's gradebook export, or a plain list.", "CSV")] = None,
    match: Annotated[list[str] | None, _term("Say whose an unmatched row is.", "ROW=STUDENT")] = None,
    time_zone: Annotated[str, _term("As in Europe/London.", "ZONE")] = "",
    late_penalty: Annotated[float | None, _term("Per cent of the mark for each day begun.", "P")] = None,
    due: Annotated[list[str] | None, _ruling('When it is due, as in "2026-10-02 17:00".', "TIME")] = None,
    extend: Annotated[list[str] | None, _ruling("A student's own due time.", "STUDENT=TIME")] = None,
    handed_in: Annotated[list[str] | None, _ruling("When their work came.", "STUDENT=TIME")] = None,
    mark: Annotated[list[str] | None, _ruling("Set a total, or one mark.", "STUDENT[:EXERCISE]=MARK")] = None,
    comment: Annotated[list[str] | None, _ruling("For each student of --mark or --excuse.", "TEXT")] = None,
    excuse: Annotated[list[str] | None, _ruling("The lesson does not count for them.", "STUDENT")] = None,
    accept: Annotated[list[str] | None, _ruling("Their flagged row is right as it is.", "STUDENT")] = None,
) -> None:
    """Mark a class, on the hidden tests too.

    With no submissions, it records decisions, brings in marks from formgrader, and finishes a killed run.
    """
    from labcourse.grade import Options, grade
    from labcourse.ledger.decisions import Rulings, Term

    require(not (require_sandbox and no_sandbox), "--require-sandbox and --no-sandbox contradict each other.")
    term = Term(_once("--roster", roster, None), _pairs("--match", match), time_zone, late_penalty)
    times = _once("--due", due), _pairs("--extend", extend), _pairs("--handed-in", handed_in)
    rulings = Rulings(*times, _pairs("--mark", mark), _once("--comment", comment), excuse or (), accept or ())
    tests, running = (solutions, lessons or (), without or (), core), (jobs, timeout, no_sandbox)
    print(grade(Options(out, submissions, *tests, layout or "", replace, *running, term, rulings)))


def build(
    check: Annotated[bool, _flag("--check", "Write nothing, and fail if a build is due.")] = False,
    solutions: Solutions = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: the course's notebooks/.")] = None,
    lessons: Lessons = None,
    without: Without = None,
    core: Core = False,
) -> None:
    """Make the learner's notebooks from the solutions. A notebook that holds answers is never overwritten."""
    from labcourse.notebooks import release

    require(out or not (solutions or without or core), "Say with --out DIR where your class's notebooks go.")
    solutions, out = solutions or folders.solutions_dir(), out or HANDOUTS
    built = release.build(solutions, out, check, lessons or (), without or (), core)
    names = ", ".join(path.name for path in built)
    require(not (check and names), f"Out of date in {out}: {names}. Run `lablib build`.")
    print(f"Updated in {out}: {names}." if names else f"{out} is up to date.")


def incidents(
    solutions: Annotated[Path, typer.Option(metavar="DIR", help="Your private copy. It is made if need be.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the class's handout goes.")],
    without: Without = None,
    core: Core = False,
) -> None:
    """Record a private set of the capstone's incidents, and build the class's handout."""
    from labcourse.incidents import private_set

    require(not solutions.resolve().is_relative_to(out.resolve()), "Keep --solutions outside the handout.")
    private_set(solutions)
    build(False, solutions, out, ["11_capstone"], without, core)
    print(f"Hand out all of {out}. The key is in {solutions}: keep that, and give it to `grade --solutions`.")


def export(
    marks: Annotated[Path, typer.Argument(help="The marks folder. The files go in its export/.")],
    gradebook: Annotated[Path | None, typer.Argument(help="The LMS's gradebook file, to fill in.")] = None,
    lessons: Lessons = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NN=TITLE", help="A lesson's column.")] = None,
    scale: Annotated[bool, _flag("--scale", "Scale marks to what the column is out of.")] = False,
    zero_missing: Annotated[bool, _flag("--zero-missing", "Send 0 for missing work.")] = False,
) -> None:
    """Write the marks into the LMS's gradebook file, and the feedback as a zip that it takes back."""
    from labcourse.reports.export import Options, export

    print(export(marks, gradebook, lessons or (), Options(_pairs("--column", column), scale, zero_missing)))


def autograder(
    out: Annotated[Path, typer.Option(metavar="ZIP", help="Where it goes.")],
    lessons: Lessons = None,
    solutions: Solutions = None,
    without: Without = None,
    core: Core = False,
) -> None:
    """Make a Gradescope autograder for one lesson."""
    from labcourse.gradescope import autograder
    from labcourse.notebooks import release

    chosen = release.chosen_lessons(solutions or folders.solutions_dir(), lessons or (), without or (), core)
    marked = [lesson for lesson in chosen.values() if lesson.exercises]
    require(len(marked) == 1, "An autograder marks one lesson with exercises. Choose it with --lesson.")
    autograder.write_zip(marked[0], out)
    print(f"Upload {out} as the autograder of {marked[0].name}. It holds your hidden tests, and no solution.")
