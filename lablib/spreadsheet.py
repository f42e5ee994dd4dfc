"""Files to and from a spreadsheet."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lablib.errors import BadInput, require

MAX_FILE_MB = 20
SEPARATORS = ",;\t"
LINES_ABOVE_HEADER = 30


def _decoded(file: str | os.PathLike, most_mb: int = MAX_FILE_MB) -> tuple[str, str]:
    path = Path(file).expanduser()
    require(
        os.path.isfile(path), f"There is no file {str(file)[:200]!r}. Paths start from the current folder."
    )
    require(path.stat().st_size <= most_mb * 2**20, f"{path.name} is over the limit of {most_mb} MB.")
    data = path.read_bytes()
    encoding = json.detect_encoding(data)  # it honours a byte-order mark, and else says UTF-8
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{path.name} is not UTF-8 text. Save it again with that encoding: in Excel, as “CSV UTF-8”."
        ) from error


def read_text(file: str | os.PathLike, most_mb: int = MAX_FILE_MB) -> str:
    """The text of a file in UTF-8, or in UTF-16 with a byte-order mark. Every line ends in a line feed."""
    return io.StringIO(_decoded(file, most_mb)[0], newline=None).read()


def _keys(cells: Sequence[str]) -> list[str]:
    return [" ".join(cell.replace("\ufeff", "").replace("_", " ").lower().split()) for cell in cells]


class Sheet:
    """A table with commas, semicolons or tabs. A title, comments or a `sep=` line may stand above its header.

    `known(keys)` says how many of a row's cells are headings that the caller knows, and `wanted` names them
    for a message. A key is a heading in lower case, with single spaces for its spaces and underscores.
    """

    def __init__(self, file: str | os.PathLike, known: Callable[[list[str]], int], wanted: str) -> None:
        self.name = Path(file).name
        text, self.encoding = _decoded(file)
        require(text.strip(), f"{self.name} is empty.")
        lines = io.StringIO(text, newline="").readlines()
        self.top, self.separator = self._find_header(lines, known, wanted)
        self.lines = lines[: self.top]  # each row as it stands in the file
        self.rows: list[list[str]] = [[] for _ in self.lines]  # each row's cells; none above the header
        reader, read = self._reader(lines[self.top :], self.separator, strict=True), self.top
        try:
            for row in reader:
                self.rows.append(row)
                self.lines.append("".join(lines[read : self.top + reader.line_num]))
                read = self.top + reader.line_num
        except csv.Error as error:
            raise BadInput(
                f"{self.where(len(self.rows))}: a quote is out of place, or a cell is too long ({error})."
            ) from error
        self._as_read = [list(row) for row in self.rows]
        self.headings = self.rows[self.top]
        self.keys = _keys(self.headings)

    @staticmethod
    def _reader(lines: Sequence[str], separator: str, strict: bool = False) -> Any:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def _find_header(
        self, lines: list[str], known: Callable[[list[str]], int], wanted: str
    ) -> tuple[int, str]:
        """The line that names the most known headings, the first among equals, and what separates them."""
        ranks = {}
        for top, line in enumerate(lines[: LINES_ABOVE_HEADER + 1]):
            for separator in SEPARATORS:
                with suppress(csv.Error):
                    keys = _keys(next(self._reader(lines[top : top + 20], separator)))
                    ranks[top, separator] = known(keys), not line.startswith("#"), -top, len(keys)
        first = next(line.strip() for line in lines if line.strip())[:60]
        require(
            any(count for count, *_ in ranks.values()),
            f"A row at the top of {self.name} must name {wanted}. The first is {first!r}.",
        )
        return max(ranks, key=ranks.__getitem__)

    def where(self, place: int) -> str:
        """A place in `rows`, as a spreadsheet would number it."""
        return f"{self.name}, row {place + 1}"

    def body(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that has something in it, with its place in `rows`."""
        below = list(enumerate(self.rows))[self.top + 1 :]
        # The header comes again where two files have been joined.
        filled = [(place, row) for place, row in below if "".join(row).strip() and _keys(row) != self.keys]
        widths = Counter(len(row) for _, row in filled)
        usual = max(len(self.keys), min(widths, key=lambda width: (-widths[width], width), default=0))
        for place, row in filled:
            # One separator too many shifts the cells after it, even if only an empty one falls off the end.
            require(
                len(row) <= usual and not "".join(row[len(self.keys) :]).strip(),
                f"{self.where(place)}: it has more cells than the header. Put quotes around a cell with "
                f"{'a comma' if self.separator == ',' else repr(self.separator)}.",
            )
            yield place, row

    def to_bytes(self) -> bytes:
        """The file with the changes made to the cells of `rows`, and with all else as it came."""
        header = self.lines[self.top].rstrip("\r\n")
        is_all_quoted = header.count(f'"{self.separator}"') == len(self.keys) - 1 and header.startswith('"')
        quoting: Any = csv.QUOTE_ALL if is_all_quoted else csv.QUOTE_MINIMAL
        written = []
        for line, before, row in zip(self.lines, self._as_read, self.rows, strict=True):
            text = io.StringIO()
            csv.writer(text, delimiter=self.separator, quoting=quoting).writerow(row)
            ending = line[len(line.rstrip("\r\n")) :]
            written.append(line if row == before else text.getvalue().removesuffix("\r\n") + ending)
        return "".join(written).encode(self.encoding)


def _cell(value: object) -> str:
    if isinstance(value, str):
        # A spreadsheet runs what starts like a formula, unless an apostrophe comes first.
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """A table in UTF-8 with a byte-order mark, without which Excel garbles all but ASCII."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_cell(value) for value in row] for row in rows)])
    return text.getvalue().encode("utf-8-sig", errors="replace")
