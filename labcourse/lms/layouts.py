"""How each system names the files in its download. A new one is one more entry in LAYOUTS."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from labcourse.lms import times
from labcourse.lms.downloads import File, Parts, is_zip
from lablib.errors import BadInput

RECEIPTS = ("timestamp.txt", "submission_secret.txt")  # what nbgrader's exchange adds to a submission
AGAIN = re.compile(r"-(\d+)(?=\.\w+$)")  # Canvas numbers a name that it has had from this student before


@dataclass(frozen=True)
class Sender:
    """Who handed a file in, as far as the download says."""

    label: str  # their row's name, unless a roster gives another
    layout: str = ""
    name: str = ""
    ids: tuple[str, ...] = ()  # what a roster may know them by
    reply_to: str = ""  # how the name of a file of feedback must begin, where the system takes those back
    is_called_late: bool = False
    receipts: tuple[tuple[str, str], ...] = ()  # small files, by name, that must go back with the feedback
    history: tuple[str, ...] = ()  # the times of their other submissions, which Gradescope lists and keeps


@dataclass(frozen=True)
class Layout:
    """`label`, `id`, `reply_to` and `time` are filled in from the pattern's groups."""

    name: str
    pattern: str
    label: str
    id: str = ""
    reply_to: str = ""
    time: str = ""  # on the clock of whoever downloaded it

    def sender(self, fields: Mapping[str, str]) -> Sender:
        ids = (self.id.format(**fields),) if self.id else ()
        label, reply_to = self.label.format(**fields), self.reply_to.format(**fields)
        return Sender(label, self.name, fields.get("name", ""), ids, reply_to, bool(fields.get("late")))


LATE = r"(?P<late>(?i:late)_)?"
NAMED = rf"(?P<name>[^\W\d].*?)_{LATE}(?P<user>[1-9]\d*)_"
CANVAS = re.compile(rf"{NAMED}(?P<file>[1-9]\d*)_(?P<rest>.+)")
LAYOUTS = (
    Layout(
        "moodle",
        r"(?P<name>.+?)_(?P<user>\d+)_assignsubmission_(?:file(?P<bar>_?))?(?P<rest>.*)",
        "{name}_{user}",
        "Participant {user}",  # another for each assignment
        "{name}_{user}_assignsubmission_file{bar}/",
    ),
    Layout(
        "blackboard",
        r"(?P<user>.+_.+)_attempt_(?P<day>\d{4}-\d\d-\d\d)-(?P<hour>\d\d)-(?P<minute>\d\d)-(?P<second>\d\d)"
        r"(?:_(?P<rest>.+)|\.txt)",
        "{user}",
        "{user}",
        time="{day} {hour}:{minute}:{second}",
    ),
    Layout(
        "brightspace",
        r"(?P<user>\d+)-\d+ - (?P<name>.+?) - (?P<day>\w+\.? \w+\.?,? \d{4}) "
        r"(?P<hour>\d\d?)[_:]?(?P<minute>\d\d)(?:\s(?P<half>(?i:[ap]m)))?(?: ?- (?P<rest>.+))?",
        "{name}_{user}",
        time="{day} {hour}:{minute} {half}",
    ),
    Layout(
        "canvas",
        rf"{LATE}anon_(?P<user>[A-Za-z0-9]+)_(?:(?P<file>\d+)_|(?=(?:link|text)\.html))(?P<rest>.+)",
        "anon_{user}",
        reply_to="{late}anon_{user}_{file}_",
    ),
    Layout("canvas", CANVAS.pattern, "{name}_{user}", "{user}", "{name}_{late}{user}_{file}_"),
    Layout("canvas", rf"{NAMED}(?P<rest>(?:link|text)\.html)", "{name}_{user}", "{user}"),
)


@dataclass(frozen=True)
class Named:
    """What one name in a download says."""

    sender: Sender
    rest: str = ""  # the student's own name for the file
    time: str = ""
    order: tuple[int, ...] = ()
    assignment: str = ""


def read_name(part: str, layout: str = "", usernames: Mapping[str, str] | None = None) -> Named | None:
    """What a file's or a folder's name says, by the first layout that fits it."""
    for entry in LAYOUTS:
        match = re.fullmatch(entry.pattern, part) if layout in ("", entry.name) else None
        if not match:
            continue
        fields = match.groupdict("")
        fields["user"] = (usernames or {}).get(fields["user"], fields["user"])
        sender, rest, again = entry.sender(fields), fields["rest"], AGAIN.search(fields["rest"])
        if fields.get("file"):
            order = int(fields["file"]), int(again[1]) if again else 0
            return Named(sender, AGAIN.sub("", rest), order=order)
        return Named(sender, rest, *times.read(entry.time.format(**fields)))
    return None


def _head(path: Path | None, size: int) -> str:
    return path.read_text("utf-8-sig", "replace")[:size] if path else ""


def blackboard_usernames(files: Iterable[File], known: Collection[str]) -> dict[str, str]:
    """The username in each `title_username`. Either may hold `_`, so one name alone cannot tell."""
    stems: dict[str, set[str]] = {}
    for file in files:
        for named in filter(None, (read_name(part, "blackboard") for part in file.parts)):
            receipt = "" if named.rest else _head(file.path, 500)
            stems.setdefault(named.sender.label, set()).update(re.findall(r"\(([^()]+)\)", receipt))
    title = os.path.commonprefix(list(stems)).rpartition("_")[0]
    found = {}
    for stem, in_receipt in stems.items():
        ends = [stem[n + 1 :] for n, character in enumerate(stem) if character == "_"]
        rest = stem.removeprefix(f"{title}_") if title else stem
        # Two stems never give one username by the last rule, so a short name may not undercut it.
        sure = [end for end in ends if end in in_receipt]
        found[stem] = [*sure, *(end for end in ends if end in known and end.endswith(rest)), rest][0]
    return found


def _gradescope(file: File) -> dict[Parts, Named]:
    assert file.path
    found = {}
    try:
        # This loader makes only strings, lists and dictionaries, whatever Ruby tags the file has.
        for folder, entry in yaml.load(file.path.read_bytes(), yaml.BaseLoader).items():
            people = entry.get(":submitters") or [{}]
            labels = [p.get(":email") or p.get(":sid") or f"{p.get(':name', '')}_{folder}" for p in people]
            # A group's work matches no one student, so that it is left to a person.
            ids = tuple(str(people[0][k]) for k in (":email", ":sid") if people[0].get(k) and not people[1:])
            name, submissions = " & ".join(p.get(":name", "") for p in people), entry.get(":history") or ()
            time, *others = (times.read(str(s.get(":created_at", "")), "UTC") for s in (entry, *submissions))
            sender = Sender(" & ".join(labels), "gradescope", name, ids, history=tuple(t for t, _ in others))
            found[*file.parts[:-1], folder] = Named(sender, folder, *time)
    except (yaml.YAMLError, AttributeError, TypeError, KeyError) as error:
        raise BadInput(f"{file.name} is not Gradescope's list of submissions. Export it again.") from error
    return found


def described_folders(files: Collection[File], layout: str) -> dict[Parts, Named]:
    """Folders that another file describes: Gradescope's by one list, and nbgrader's by their timestamps."""
    found: dict[Parts, Named] = {}
    paths = {file.parts: file.path for file in files}
    # Only a file outside every student's own folder is believed.
    common = tuple(os.path.commonprefix([file.parts[:-1] for file in files]))  # type: ignore[arg-type]
    for file in (file for file in files if file.path):
        *above, name = file.parts
        if name == "submission_metadata.yml" and layout in ("", "gradescope") and tuple(above) == common:
            found |= _gradescope(file)
        is_collected = above[-3:-2] == ["submitted"] and tuple(above[:-3]) == common[: len(above) - 3]
        is_collected = is_collected or len(above) == 2 or tuple(above[:-2]) == common != ()
        if name == "timestamp.txt" and layout in ("", "nbgrader") and is_collected:
            receipts = tuple((n, _head(paths[*above, n], 200)) for n in RECEIPTS if paths.get((*above, n)))
            reply_to = f"feedback/{above[-2]}/{above[-1]}/"
            sender = Sender(above[-2], "nbgrader", above[-2], (), reply_to, receipts=receipts)
            if layout or not any(is_zip(part) or read_name(part) for part in above[-2:]):
                found[tuple(above)] = Named(sender, "", *times.read(receipts[0][1], "UTC"), above[-1])
    return found
