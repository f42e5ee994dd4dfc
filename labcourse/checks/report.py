"""The message that a learner reads when a check fails."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from labcourse.checks.assess import Assessment
from labcourse.checks.compare import NAN, same, tensor_fault
from labcourse.checks.spec import CHANGES_INPUT, Check, Outcome


def brief(value: Any) -> str:
    """A value as a learner could type it, or its shape where it is too large to read."""
    if isinstance(value, Tensor):
        kind = str(value.dtype).removeprefix("torch.")
        note = "" if kind in ("float32", "int64", "bool") else f" in {kind}"
        shown = brief(value.tolist()) if value.numel() <= 30 else f"a tensor of shape {tuple(value.shape)}"
        return shown + note
    if isinstance(value, list | tuple):
        items = ", ".join(map(brief, value[:16])) + (f", ... {len(value)} in all" if len(value) > 16 else "")
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, dict) and any(isinstance(each, Tensor) for each in value.values()):
        return f"a dictionary of {len(value)} tensors"
    if isinstance(value, dict) and len(repr(value)) > 400:
        return f"a dictionary of {len(value)} entries"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}" if abs(float(value)) >= 100 else f"{value:.4g}"
    if inspect.isfunction(value):
        return value.__doc__ or "a function"
    return re.sub(r" at 0x\w+>", ">", repr(value))[:400]


def row(title: str, cells: Iterable[str], note: str = "") -> str:
    return (f"{title:<14}" + "".join(f" {cell:>7}" for cell in cells) + f"      {note}").rstrip()


def table(values: Mapping[str, Any], width: int = 15) -> list[str]:
    return [f"{title:<{width}} {brief(value)}" for title, value in values.items()]


def _evidence(check: Check, failure: Outcome) -> list[str]:
    """The input, and what the answer did with it."""
    names = inspect.signature(check.library).parameters
    given = dict(zip(names, failure.args, strict=False))
    if failure.error:
        return [*table(given), "", *failure.error.splitlines()]
    if failure.fault is CHANGES_INPUT:
        left = zip(given, failure.afterwards, strict=False)
        changed = {name: now for name, now in left if not callable(now) and not same(given[name], now, 0)}
        return [*table(given), "", "Your result is right, but after the call:", *table(changed)]
    if check.show and tensor_fault(failure.want, failure.got) in (None, NAN):
        lines = check.show(failure.args, failure.want, failure.got)
        if lines:
            return lines
    want, got = brief(failure.want), brief(failure.got)
    if want == got:  # they differ in type, or past the digits that are shown
        want, got = (" ".join(repr(each).split())[:400] for each in (failure.want, failure.got))
    return [*table(given), f"{'should give':<15} {want}", f"{'you gave':<15} {got}"]


def _not_passing(assessment: Assessment) -> str:
    """An answer that fails on the plainest inputs fails on others too, whatever those are there to test."""
    broken = assessment.broken[:1] if assessment.broken[0] == assessment.properties[0] else assessment.broken
    return (
        f"Not yet passing: {'; '.join(broken)}{'. Begin with that' if broken != assessment.broken else ''}."
    )


def explain(check: Check, assessment: Assessment) -> str:
    failure = assessment.smallest
    assert failure is not None and failure.fault is not None
    lines = _evidence(check, failure)
    if failure.printed:
        lines += ["", "On this input you printed:", *failure.printed[:600].splitlines()]

    held, total = len(assessment.properties) - len(assessment.broken), len(assessment.properties)
    advice = textwrap.fill(failure.fault.advice, 96)
    return "\n\n".join(
        [
            f"{check.name}: not yet ({held} of {total} properties hold)",
            textwrap.indent("\n".join(lines), "  "),
            f"Diagnosis: {failure.fault.name}.\n{advice}".rstrip(),
            textwrap.fill(_not_passing(assessment), 96),
        ]
    )


def hint(assessment: Assessment) -> str:
    """What can be said of a failure without its input: the properties, and a known mistake's fixed advice."""
    assert assessment.smallest is not None and assessment.smallest.fault is not None
    fault = assessment.smallest.fault
    advice = f"{fault.advice} " if fault.is_fixed else ""
    return advice + _not_passing(assessment)
