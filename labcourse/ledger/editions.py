"""Which source a lesson is marked on. It keeps its exercises and points once a student has been marked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from labcourse.ledger.course import Course
from labcourse.ledger.facts import Edition, Facts
from labcourse.notebooks import folders
from labcourse.notebooks.lesson import Lesson
from lablib.errors import LabError, require


def sources(course: Course, given: Path | None) -> tuple[dict[str, Path], list[str]]:
    """Each lesson's newest source, with anything to say about that. `given` is remembered."""
    paths = {name: course.source_path(name, each.digest) for name, each in course.ledger.editions.items()}
    remembered = course.ledger.settings.get("solutions", "")  # format 1 did not record it
    if paths and not given and not (remembered and Path(remembered).is_dir()):
        gone = f"{remembered} is gone, so the" if remembered else "The"
        return paths, [f"{gone} tests that {course.root} holds were used. For others, give --solutions."]
    folder = Path(given or remembered or folders.solutions_dir()).resolve()
    require(folder.is_dir(), f"{folder} is not a folder. Name the lessons' sources with --solutions.")
    course.add(Facts(settings={"solutions": str(folder)}))
    return dict(sorted((paths | {path.stem: path for path in folders.lessons_in(folder)}).items())), []


def _points(lesson: Lesson) -> Mapping[str, float]:
    return {question.name: question.points for question in lesson.questions}


def _tests(lesson: Lesson) -> dict[str, str]:
    return lesson.digests() | {"the setup cell": lesson.setup}


def mended_since(course: Course) -> Iterator[str]:
    """For a command that leaves the tests as they are: which are no longer those of the solutions."""
    folder = course.ledger.settings.get("solutions", "")
    for name, edition in course.ledger.editions.items() if folder else ():
        path = Path(folder, f"{name}.ipynb")
        with suppress(OSError, LabError):  # it is gone, or half edited
            if not _tests(course.lesson(name, edition)).items() <= _tests(course.source_at(path)).items():
                yield f"{name} is marked on older tests than {folder} has. For those, give --solutions again."


def renew(course: Course, path: Path, left_out: Sequence[str], is_frozen: bool) -> list[str]:
    """Mark a lesson on this source from now on, and say what that changes. Its fingerprint is set later."""
    name, old, news = path.stem, course.ledger.editions.get(path.stem), []
    new = Edition(course.keep_source(path), tuple(left_out), "")
    if old and is_frozen:
        before, offered = _points(course.lesson(name, old)), _points(course.lesson(name, new))
        stated = course.ledger.left_out.get(name, ())
        added = [each for each in dict.fromkeys([*old.left_out, *offered]) if each not in (*before, *stated)]
        new = replace(new, left_out=(*left_out, *added))
        if any(offered.get(each) != points for each, points in before.items() if each not in left_out):
            new = replace(old, left_out=tuple(dict.fromkeys((*left_out, *added))))
            news.append(f"{name} now has other exercises or points, so it keeps its earlier tests.")
        elif added:
            news.append(f"{name} has gained {', '.join(added)}, which the class began without.")
        others = f" --without {','.join(left_out)}" if left_out else ""
        news = [f"{line} To mark it as it is now, give --lesson {name} --all{others}." for line in news]
    if old:
        new = replace(old, digest=new.digest, left_out=new.left_out)
        was, now = (_tests(course.lesson(name, each)) for each in (old, new))
        changed = ", ".join(each for each in was | now if was.get(each) != now.get(each))
        news += [f"The tests of {name} have changed ({changed}), so it was marked again."] if changed else []
    course.add(Facts(editions={name: new}))
    return news
