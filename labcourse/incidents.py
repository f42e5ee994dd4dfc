"""`lablib incidents`: record a set for the capstone, and make a private lesson that is marked on it.

The faults and the reference method are in the solutions' `incidents/` folder, so no student's wheel has them.
"""

import json
import secrets
import shutil
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

import nbformat
from tqdm import tqdm

import lablib
from labcourse import files
from labcourse.checks.incidents import CLASS_LETTERS, is_near, packed
from labcourse.notebooks import folders, source
from labcourse.paths import SOLUTIONS
from lablib import settings
from lablib.errors import BadInput, LabError, require
from lablib.experiments.incidents import CAUSES, as_incident, hand_of

ONE_ROUND = [*CAUSES, "nothing"]
ROUNDS, TRIES = 9, 12


def _module(solutions: Path, name: str) -> Any:
    if str(solutions / "incidents") not in sys.path:
        sys.path.insert(0, str(solutions / "incidents"))
    return import_module(name)


def _fair(solutions: Path, cause: str, rng: Random) -> dict[str, Any]:
    """An incident in which the reference method finds this cause and its setting, and nothing else."""
    model = lablib.load(settings.SMALL_MODEL, "cpu")
    for _ in range(TRIES):
        incident, setting = _module(solutions, "service").record(model, cause, rng)
        incident = json.loads(json.dumps(incident), parse_float=lambda text: round(float(text), 4))
        try:
            finding, *others = _module(solutions, "reference").findings(as_incident(incident), model)
        except BadInput:  # a reply with no token in it, which cannot be opened
            continue
        if not others and finding.cause == cause and is_near(cause, setting, finding.setting):
            return {"incident": incident, "finding": finding._replace(setting=setting)._asdict()}
    raise LabError(f"No fair incident came of {cause!r} in {TRIES} tries. Run the command again to go on.")


def record(
    solutions: Path, scratch: Path, causes: list[str], seed: int | None = None
) -> list[dict[str, Any]]:
    """An incident for each cause. Each is kept in `scratch` as soon as it is made."""
    paths = [scratch / f"{number}.json" for number in range(len(causes))]
    for path, cause in zip(tqdm(paths, "Recording", unit="incident"), causes, strict=True):
        if not path.exists():
            rng = Random(secrets.randbits(128) if seed is None else f"{seed} {path.stem}")
            files.write(path, json.dumps(_fair(solutions, cause, rng)).encode())
    return [json.loads(path.read_bytes()) for path in paths]


def publish(solutions: Path, made: list[Any], path: Path, letters: str, **extra: Any) -> dict[str, Any]:
    """Write the students' file, in which names and order are by chance. Returns the key."""
    rng = Random(files.digest(made))  # only whoever has the findings could repeat it
    named = dict(zip(map(str, range(len(made))), rng.sample(made, len(made)), strict=True))
    findings = {name: each["finding"] for name, each in named.items()}
    hands = _module(solutions, "service").hands({n: f["cause"] for n, f in findings.items()}, letters, rng)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (
            {n: each["incident"] for n, each in named.items()} | extra | {"hands": hands}
        ).items():
            archive.writestr(zipfile.ZipInfo(f"{name}.json"), json.dumps(content), zipfile.ZIP_DEFLATED)
    return {"hands": hands, "findings": findings}


def write_lesson(path: Path, key: dict[str, Any], letters: str, file: str | None) -> None:
    """Point the capstone at a set: its model answer and its tests. `file` is None for the public set."""
    notebook = source.read(path)
    cells = {cell.id: cell for cell in notebook.cells}
    found = {each: key["findings"][name] for each, name in hand_of("Your Name", key["hands"]).items()}
    lines = [cells["diagnoses"].source.partition("    ### BEGIN SOLUTION")[0] + "    ### BEGIN SOLUTION"]
    lines.append("    return my_id, {")
    for letter, each in found.items():
        row = each["cause"], each["setting"], next(iter(each["requests"]), None)
        lines.append(f"        {letter!r}: {row!r},".replace("'", '"'))
    cells["diagnoses"].source = "\n".join([*lines, "    }", "    ### END SOLUTION"])
    if file:
        cells["dealing"].source = cells["dealing"].source.replace("deal(my_id)", f'deal(my_id, "{file}")')
        begin = "from labcourse.checks import incidents as key\n\n"
        begin += f'marked_as, said = key.read(diagnoses, "{letters}")'
        check = f'key.check(marked_as, said, "{{}}", "{packed(key)}")'
        hidden = f"### BEGIN HIDDEN TESTS\n{check.format(letters)}\n### END HIDDEN TESTS"
        cells["test_diagnoses"].source = f'{begin}\nkey.check(marked_as, said, "{letters}", None)\n{hidden}'
        for number, letter in enumerate(letters, 1):
            cells[f"test_diagnoses_{number}"].source = f"{begin}\n{check.format(letter)}"
    files.write(path, nbformat.writes(notebook).encode() + b"\n")


def private_set(solutions: Path) -> None:
    """Give a private copy of the solutions its own incidents, once. A missing copy is made first."""
    require(
        not solutions.resolve().is_relative_to(SOLUTIONS), "Name a folder of your own, outside the course's."
    )
    if not solutions.exists():
        shutil.copytree(folders.solutions_dir(), solutions)
    lesson, scratch = solutions / "11_capstone.ipynb", solutions / "incidents" / "recorded"
    is_current = (solutions / "incidents/service.py").is_file() and lesson.is_file()
    require(is_current, f"{solutions} lacks the capstone. Copy 11_capstone.ipynb and incidents/ into it.")
    if not (solutions / folders.INCIDENTS).exists():  # a second set would change what students were dealt
        unfinished = scratch / folders.INCIDENTS
        key = publish(solutions, record(solutions, scratch, ONE_ROUND * ROUNDS), unfinished, CLASS_LETTERS)
        write_lesson(lesson, key, CLASS_LETTERS, folders.INCIDENTS)
        unfinished.replace(solutions / folders.INCIDENTS)
