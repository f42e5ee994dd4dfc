"""`lablib update`: which of a folder's notebooks are out of date, and from where to renew them."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from labcourse import files
from labcourse.notebooks import folders, migrate, tabs
from labcourse.notebooks.merge import digest_of, merge
from labcourse.paths import HANDOUTS
from lablib.errors import BadInput, require

BACKUPS = ".lablib-backups"
IS_OPEN = (
    "it is open in Jupyter, where it may hold work that is not saved. Save it, close its tab, and run update "
    "again. If you have closed the browser already, stop Jupyter too"
)
# For the editors that cannot be asked. The file holds no work that such a tab lacks, so Overwrite is safe.
IF_STILL_OPEN = (
    "Is one of them still open in an editor, or an old browser tab? Do not reload or revert it there. "
    "Save it, choose Overwrite, close it, and run update again."
)


@dataclass(frozen=True)
class Stale:
    """A notebook that differs from the handout. `obstacle` says why it must be left alone, if it must."""

    path: Path
    theirs: dict[str, Any]
    new: dict[str, Any]
    obstacle: str = ""


def _read(path: Path) -> dict[str, Any] | None:
    try:
        notebook = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            digest_of(cell), cell["cell_type"], dict(cell.get("metadata", {}).get("nbgrader", {}))
        dict(_about(notebook))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    return notebook


def _about(notebook: dict[str, Any]) -> dict[str, Any]:
    return notebook.get("metadata", {}).get("lablib", {})


def _marked_cells(notebook: dict[str, Any]) -> set[str]:
    flags = (cell.get("metadata", {}).get("nbgrader", {}) for cell in notebook["cells"])
    return {str(each.get("grade_id")) for each in flags if each.get("grade")}


def _is_from_a_class(theirs: dict[str, Any], public: dict[str, Any]) -> bool:
    about = _about(theirs)
    if "release" not in about:  # an editor has dropped the notebook's metadata
        return not _marked_cells(theirs) <= _marked_cells(public)
    return bool(migrate.listing(about, _about(public).get("lesson", "")).get("is_for_a_class"))


def _lesson(path: Path, theirs: dict[str, Any] | None, lessons: Collection[str]) -> str:
    """Which of the lessons a notebook is, by its metadata or else by its name, or ""."""
    about = _about(theirs or {})
    names = about.get("handout", {}).get("lesson") or about.get("lesson"), path.stem
    return next((str(name) for name in names if name in lessons), "")


def stale(folder: Path, source: Path) -> Iterator[Stale]:
    """The notebooks in `folder` that were handed out in another version than `source` has."""
    handouts = {path.stem: _read(path) for path in folders.lessons_in(source)}
    for path in sorted(folder.glob("[!.]*.ipynb")):
        theirs = _read(path)
        about, name = _about(theirs or {}), _lesson(path, theirs, handouts)
        if not name:
            continue
        new = handouts[name]
        if not (new and "release" in _about(new)):
            raise BadInput(f"{source / name}.ipynb is no handout. `lablib build` makes those.")
        if theirs is None:
            yield Stale(path, {}, new, "it is not a valid notebook")
        elif any(about.get(key) != _about(new).get(key) for key in ("release", "handout")):
            is_anothers = source == HANDOUTS and _is_from_a_class(theirs, new)
            obstacle = "it is from an instructor's handout. Name the new one with --from DIR"
            yield Stale(path, theirs, new, obstacle if is_anothers else "")


def _renew(each: Stale, backups: Path) -> str:
    lesson = _about(each.new).get("lesson", each.path.stem)
    base = migrate.listing(_about(each.theirs), lesson)["cells"]
    merged = merge(each.theirs["cells"], each.new["cells"], base)
    had_old_import = migrate.mend_imports(merged.cells)
    metadata = each.new["metadata"] | each.theirs.get("metadata", {}) | {"lablib": _about(each.new)}
    notebook = {"cells": merged.cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    files.write(backups / each.path.name, each.path.read_bytes())
    text = json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n"
    files.write(each.path, text.encode(errors="backslashreplace"))
    lines = [
        f"{each.path.name}: cells that are new or changed: {merged.renewed}. "
        f"Your answers, kept: {', '.join(merged.answers) or 'none'}. Your other cells, kept: {merged.own}."
    ]
    for name in merged.restarted:
        lines.append(f"  The starting code of {name} has changed. Yours is kept: read its statement again.")
    for name in merged.elsewhere:
        lines.append(f"  You define {name} in another cell or a file, so its empty one was not put back.")
    for start in merged.clashes:
        lines.append(f"  You had edited {start!r}, which the lesson changed or dropped. Yours is kept too.")
    if had_old_import:
        lines.append(f"  In your cells, {migrate.OLD_MODULE} now has its new name, {migrate.NEW_MODULE}.")
    return "\n".join(lines)


def update(folder: Path, source: Path | None = None) -> str:
    """Bring the lessons in `folder` up to date, and say what changed."""
    require(folder.is_dir(), f"{folder} is not a folder. Name the one that holds your lessons.")
    origin = folders.origin(folder, source)
    lessons, notebooks = [path.stem for path in folders.lessons_in(origin)], folders.lessons_in(folder)
    unknown = [path.name for path in notebooks if not _lesson(path, _read(path), lessons)]
    found, backups = list(stale(folder, origin)), folder / BACKUPS / f"{datetime.now():%Y-%m-%d-%H%M%S-%f}"
    # Changing a file under its tab would leave the learner one press of Revert away from losing an answer.
    are_open, lines = tabs.open_notebooks(folder) if found else set(), []
    for each in found:
        obstacle = each.obstacle or (IS_OPEN if each.path.resolve() in are_open else "")
        lines.append(f"{each.path.name} was left alone: {obstacle}." if obstacle else _renew(each, backups))
    for path in folders.companions(origin):
        theirs = folder / path.name
        if theirs.exists() and theirs.read_bytes() != path.read_bytes():
            files.write(backups / path.name, theirs.read_bytes())
        files.write(theirs, path.read_bytes())
    folders.remember_origin(folder, source)
    if backups.exists():
        lines += [f"The old copies are in {backups}.", IF_STILL_OPEN]
    if not lines and len(unknown) < len(notebooks):
        lines.append(f"Every lesson in {folder} is up to date.")
    if unknown:
        lines.append(f"Left alone, as no lesson in {origin} has its name: {', '.join(unknown)}.")
    return "\n".join(lines)
