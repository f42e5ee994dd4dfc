"""The check of the capstone's diagnoses. It needs the key, which a class's handout does not hold."""

import base64
import json
import math
import zlib
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any

from labcourse.checks import OTHER_SET
from lablib.errors import CheckFailed, NotAttempted, is_untouched, is_whole
from lablib.experiments.incidents import CAUSES, hand_of

PUBLIC_KEY = Path(__file__).with_name("public.key")
# How far off a setting may be, as a share of it. The others must be exact.
TOLERANCES = {"penalty": 0.04, "temperature": 0.25, "top-k": 0.1, "template": 0.1, "window": 0.02}
CLASS_LETTERS = "WXYZ"  # not the public set's, so that work on the wrong set can be told
FORM = "Return your name or id, and a dict from each of your four letters to (cause, setting, request)."


def packed(key: dict[str, Any]) -> str:
    """A key as one line of text, for a hidden test. It has the hands, and each incident's finding."""
    return base64.b64encode(zlib.compress(json.dumps(key).encode(), 9)).decode()


def is_near(cause: str, truth: Any, setting: Any) -> bool:
    if cause == "stop string":  # a log shows how the string begins, and seldom how it goes on
        return isinstance(setting, str) and 0 < len(setting) <= 3 and setting[0] == truth[0]
    is_number = isinstance(setting, Real) and truth is not None
    return truth is None or (is_number and math.isclose(setting, truth, rel_tol=TOLERANCES.get(cause, 0)))


def _fail(mistake: str, advice: str) -> CheckFailed:
    return CheckFailed(f"diagnoses: not yet.\n{advice}", "diagnoses", mistake, advice)


def read(diagnoses: Callable[[], Any], letters: str = "ABCD") -> tuple[str, dict[str, Any]]:
    """Whose diagnoses these are, and the diagnoses. Those of the public set, in a class's, say so."""
    try:
        student, answers = diagnoses()
    except (NotImplementedError, TypeError, ValueError) as error:
        if is_untouched(error):
            raise NotAttempted("diagnoses: not attempted yet.", "diagnoses", "not attempted") from None
        raise _fail("wrong form", f"{FORM} Yours gave: {error}") from None
    if not (isinstance(student, str) and student.strip() and isinstance(answers, dict)):
        raise _fail("wrong form", FORM)
    if answers.keys() & set(CLASS_LETTERS) and not answers.keys() & set(letters):
        raise _fail(
            OTHER_SET, "These letters are a class's own, and this test has only the public set's key."
        )
    is_astray = answers.keys() & set("ABCD") and not answers.keys() & set(letters)
    return f"{student}, in the public set" if is_astray else student, answers


def _fault(letter: str, answer: Any, finding: dict[str, Any] | None) -> tuple[str, str] | None:
    if not (isinstance(answer, tuple | list) and len(answer) == 3):
        return (
            "wrong form" if answer else "leaves an incident out",
            f"{letter} needs (cause, setting, request).",
        )
    cause, setting, request = answer
    if not (isinstance(cause, str) and cause in CAUSES):
        return "wrong form", f"{letter}: a cause is one of: {', '.join(CAUSES)}."
    if cause != "nothing" and not is_whole(request):
        return "wrong form", f"{letter}: give the number of a request."
    if finding and cause != finding["cause"]:
        return "names the wrong cause", f"{letter}: that does not explain the log. {finding['evidence']}"
    if finding and not is_near(cause, finding["setting"], setting):
        return "misjudges the setting", f"{letter}: the cause fits, but your setting would give another log."
    if finding and finding["requests"] and request not in finding["requests"]:
        return "points to the wrong request", f"{letter}: request {request} does not show it. Which one does?"
    return None


def check(student: str, answers: dict[str, Any], letters: str = "ABCD", key: str | None = "") -> None:
    """Raise CheckFailed unless these letters' diagnoses are right.

    `key` is a packed key, or "" for the public one. With None, only their form is checked.
    """
    findings: dict[str, Any] = {}
    if key is not None:
        whole = json.loads(zlib.decompress(base64.b64decode(key or PUBLIC_KEY.read_text("utf-8"))))
        findings = {each: whole["findings"][name] for each, name in hand_of(student, whole["hands"]).items()}
    faults = [
        found for each in letters for found in [_fault(each, answers.get(each), findings.get(each))] if found
    ]
    if faults:
        raise _fail(faults[0][0], "\n".join(advice for _, advice in faults))
    if len(letters) > 1:
        said = "correct (all four hold)" if findings else "in the right form. Your instructor has the key"
        print(f"diagnoses: {said}")
