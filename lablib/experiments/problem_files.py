"""Reading a learner's own files of questions and answers."""

import json
import re
from collections.abc import Iterator, Mapping

from lablib.errors import BadInput, require
from lablib.spreadsheet import Sheet

COLUMNS = ("question", "answer")
CHOICE = re.compile(r"(choice|option)(s|[ _]?\w)|(answer[ _]?|op)[a-e]")
KEY = re.compile(r"(right|correct|expected|gold|true|reference)[ _]answer|expected|gold|ground[ _]truth")


def json_lines(text: str, name: str) -> Iterator[tuple[str, object]]:
    """Each line's place, for a message, and its value. One JSON list of objects will do as well."""
    if re.match(r"\s*\[\s*\{", text):
        try:
            entries = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not JSON: {error}.") from error
        yield from ((f"{name}, problem {number}", entry) for number, entry in enumerate(entries, 1))
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield where, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise BadInput(
                    f"{where}: this is not one JSON object. Give one a line, or one list."
                ) from error


def require_whole(question: str, fields: Mapping[str, object]) -> None:
    """Only the question is put to the model, which could only guess without its passage or its choices."""
    for name in "context", "passage", "article", "paragraph", "document", "text":
        words = str(fields.get(name, "")).split()  # a few words are a label, such as "Quiz 3"
        is_seen = len(words) < 6 or " ".join(words) in " ".join(question.split())
        is_seen |= name == "text" and question in str(fields.get(name))  # the same example, written out
        require(is_seen, f"no model sees its `{name}`. Put that text in the question, or rename the field.")
    answer, texts = str(fields.get("answer")), []
    for name, given in fields.items():
        is_a_key = KEY.fullmatch(str(name)) and str(given) not in (answer, "", "None")  # as in saved results
        require(
            not is_a_key, f"`answer` and `{name}` differ. Keep the right one alone, and call it `answer`."
        )
        if CHOICE.fullmatch(str(name)) or (name in ("a", "b") and answer.isalpha()):
            given = given.get("text", [*given.values()]) if isinstance(given, dict) else given
            if isinstance(given, str) and name in ("choices", "options"):  # a list, in one cell
                given = re.split(r"[,;|\n]", given)
            texts += [str(each).strip("[]'\" ") for each in (given if isinstance(given, list) else [given])]
    texts = [re.sub(r"^\(?\w[.)] ", "", each) for each in texts if each not in ("", "None")]
    # Among choices such as "1" and "2", the number 1 is a place in the list.
    is_a_place = fields.get("answer") in range(len(texts)) and repr(answer) in repr([*fields.values()])
    is_unseen = any(each not in question for each in texts) and (answer not in texts or is_a_place)
    require(not is_unseen, "its choices are in other fields, which no model sees. Put them in the question.")


def sheet_rows(sheet: Sheet) -> Iterator[tuple[str, object]]:
    """Each row's place, for a message, and its cells by heading."""
    for heading in COLUMNS:
        require(sheet.keys.count(heading) == 1, f"{sheet.name} has two columns named `{heading}`.")
    column, mark = sheet.keys.index("question"), sheet.separator
    key, rows = sheet.keys.index("answer"), dict(sheet.body())
    following = ["".join(row[key + 1 : key + 2]).strip() for row in rows.values()]
    is_kind, are_numbers = sheet.keys[key + 1 : key + 2] == ["kind"], all(f[:1].isdigit() for f in following)
    for place, row in rows.items():
        # Where a row leaves out its last cell, a question that was split in two still fits under the header.
        question, after, *_ = [*row[column:], "", ""]
        line = sheet.lines[place]
        is_prose = f"{question}{mark} {after}" in line and f"{mark} " not in sheet.lines[sheet.top]
        has_other_cells = len(list(filter(None, row))) > 2 and line.count(f"{mark} ") < len(row) - 1
        asks_on = after.endswith("?") and question[-1:].isalnum() and f"{question}{mark}{after}" in line
        asks_on |= question[-1:].isdigit() and bool(re.match(r"\d{3} [a-z]+ \w", after))  # "Round 1,499 to a"
        require(
            mark == "\t" or not (asks_on or (is_prose and (has_other_cells or after.endswith("?")))),
            f"{sheet.where(place)}: the question seems to go on after {mark!r}. Put quotes around it.",
        )
        # So does an answer such as 1,200 or July 4, 1776, unless the next column holds numbers of its own.
        answer, after, *_ = [*row[key:], "", ""]
        digits = r"\d,\d+$" if is_kind and not are_numbers else r"\d,\d{3}$"
        is_split = f"{answer},{after}" in line and re.search(digits, f"{answer},{after}")
        is_spaced = after and f"{answer}, {after}" in line and f", {answer}, " not in line
        require(
            not (is_split or (is_spaced and mark == ",")) or (are_numbers and not is_kind),
            f"{sheet.where(place)}: the answer seems to go on after ','. Put quotes around it.",
        )
        cells = (cell.strip().replace("\r\n", "\n").replace("\r", "\n") for cell in row)
        yield sheet.where(place), dict(zip(sheet.keys, cells, strict=False))
