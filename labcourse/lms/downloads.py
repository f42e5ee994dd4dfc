"""Lists the files in a download, with its zips opened."""

import errno
import os
import re
import shutil
import time
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from tempfile import NamedTemporaryFile

from labcourse.notebooks.submission import NOTEBOOK_MB
from lablib.errors import BadInput, require

MOST_FILES = 100_000
MOST_BYTES = 10 * 1000**3
ZIP_DEPTH = 3
# zipfile raises RuntimeError for a password, and its subclass NotImplementedError for a rare compression.
UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)

LITTER = {"__MACOSX", ".ipynb_checkpoints", ".DS_Store", ".git", ".venv", "site-packages", "__pycache__"}
LITTER |= {".lablib-backups", ".lablib-origin", "Thumbs.db", "desktop.ini"}

Parts = tuple[str, ...]


@dataclass(frozen=True)
class File:
    parts: Parts  # its path in the download, where a zip counts as a folder
    path: Path | None = None  # where its bytes are, if it may be a notebook or a helper
    problem: str = ""
    is_litter: bool = False
    saved: float = 0  # when it was last changed, by its own account
    size: int = 0

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def is_helper(self) -> bool:
        """A Python file, which a notebook may import."""
        return self.parts[-1].endswith(".py") and self.path is not None


Entry = tuple[File, Callable[[], Path] | None]  # and how to get its bytes, which for a link there is not


def _is_litter(parts: Parts) -> bool:
    return any(part.startswith("._") or part in LITTER for part in parts)


def _is_wanted(parts: Parts) -> bool:
    # Browsers and mail programs add .txt or .json to a notebook's name, or take the ending off.
    name, endings = parts[-1].lower(), ("", ".json", ".txt", ".zip", ".py", ".yml")
    return not _is_litter(parts) and (".ipynb" in name or PurePath(name).suffix in endings)


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def clean(name: str) -> str:
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def _on_disk(path: Path, parts: Parts) -> Entry:
    return File(parts, saved=path.stat().st_mtime, size=path.stat().st_size), path.resolve


def _walk(folder: Path, above: Parts, skipped: Collection[Path]) -> Iterator[Entry]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        parts, path = (*above, clean(child.name)), Path(child.path)
        if not child.is_dir(follow_symlinks=False):
            yield _on_disk(path, parts) if child.is_file(follow_symlinks=False) else (File(parts), None)
        elif path not in skipped:
            yield from _walk(path, parts, skipped)


class Unpacker:
    """Nothing is unpacked under its own name, so no name in a zip can lead out of `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.count, self.size = scratch, 0, 0

    def _copy(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Path:
        with archive.open(member) as source, NamedTemporaryFile(dir=self.scratch, delete=False) as target:
            shutil.copyfileobj(source, target)
        return Path(target.name)

    def _zip(self, path: Path, above: Parts, depth: int) -> list[File]:
        require(depth < ZIP_DEPTH, f"zips may be nested {ZIP_DEPTH} deep at most")
        try:  # a Mac writes UTF-8, and does not say so
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
        with archive:
            entries: list[Entry] = []
            for member in archive.infolist():
                parts = [p for p in re.split(r"[/\\]", clean(member.filename)) if p not in ("", ".", "..")]
                if parts and not member.filename.endswith(("/", "\\")):
                    # Some programs give every member the year 1980, which says nothing.
                    saved = time.mktime((*member.date_time, 0, 0, -1)) if member.date_time[0] > 1980 else 0
                    file = File((*above, *parts), saved=saved, size=member.file_size)
                    entries.append((file, partial(self._copy, archive, member)))
            return self._files(entries, depth + 1)

    def _files(self, entries: list[Entry], depth: int) -> list[File]:
        count = self.count + len(entries)
        size = self.size + sum(file.size for file, _ in entries if _is_wanted(file.parts))
        require(count <= MOST_FILES, f"it holds more than the limit of {MOST_FILES:,} files")
        require(size <= MOST_BYTES, f"it unpacks to more than the limit of {MOST_BYTES // 1000**3} GB")
        self.count, self.size = count, size
        return [file for entry in entries for file in self._file(*entry, depth)]

    def _file(self, file: File, fetch: Callable[[], Path] | None, depth: int) -> list[File]:
        if _is_litter(file.parts):
            return [replace(file, problem="made by the system or by Jupyter", is_litter=True)]
        if fetch is None:
            return [replace(file, problem="it is a link or a special file, which marking does not follow")]
        try:
            require(_is_wanted(file.parts), "it is not a notebook")
            if is_zip(file.name):
                return self._zip(fetch(), file.parts, depth) or [replace(file, problem="it is empty")]
            too_large = f"it is over the limit of {NOTEBOOK_MB} MB; clear its outputs"
            require(file.size <= NOTEBOOK_MB * 1000**2, too_large)
            return [replace(file, path=fetch())]
        except UNREADABLE as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # a full disk is no fault of the file's
            return [replace(file, problem=str(error))]

    def download(self, source: Path, skipped: Collection[Path] = ()) -> list[File]:
        """Every file in a folder, a zip or a single notebook. `skipped` are folders, as resolved paths."""
        try:
            if source.is_dir():
                return self._files([*islice(_walk(source.resolve(), (), skipped), MOST_FILES + 1)], 0)
            if is_zip(source.name):
                return self._zip(source, (), 0)
            return self._files([_on_disk(source, (clean(source.name),))], 0)
        except UNREADABLE as error:
            raise BadInput(f"Cannot read {source}: {error}.") from error
