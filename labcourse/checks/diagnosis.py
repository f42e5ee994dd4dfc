"""Saying what is wrong with an answer. A wrong name is worse than none, so each must fit all the evidence."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from labcourse.checks.compare import same
from labcourse.checks.spec import CHANGES_INPUT, WRONG_VALUE, Args, Check, Fault, Outcome
from labcourse.checks.symptoms import difference_in, has_ties

SMALL = 1200  # in a larger input, rounding may decide which wrong result a mistake gives
Attempt = Callable[[Callable[..., Any], Args, Any], Outcome]  # runs a function, given the right result


def size(value: Any) -> int:
    if isinstance(value, Tensor):
        return value.numel()
    if isinstance(value, str):
        return 1 + len(value) // 8
    return sum(map(size, value)) if isinstance(value, list | tuple) else 1


def _is_wrong(outcome: Outcome) -> bool:
    return outcome.fault not in (None, CHANGES_INPUT)


def _same_result(args: Args, ours: Any, theirs: Any) -> bool:
    with suppress(Exception):  # the answer may have returned something that cannot be compared
        if same(ours, theirs, 1e-3) or same(theirs, ours, 1e-3):
            return True
        return has_ties(args) and same(ours.sort().values, theirs.sort().values)
    return False


def _acts_alike(check: Check, variant: Callable[..., Any], attempt: Attempt, theirs: Outcome) -> bool:
    if check.resembles:
        return not theirs.error and check.resembles(variant, theirs.args, theirs.got)
    ours = attempt(variant, theirs.args, theirs.want)
    if ours.error or theirs.error:
        # Two ways to write one mistake may raise different errors, but a toy knows what it saw.
        seen = {each.fault and each.fault.is_exact and each.fault.name for each in (ours, theirs)}
        return bool(ours.error and theirs.error) and len(seen) == 1
    if _is_wrong(ours) == _is_wrong(theirs) and (not _is_wrong(ours) or size(theirs.args) > SMALL):
        return True
    return _same_result(theirs.args, ours.got, theirs.got)


def _known_mistake(
    check: Check, shown: Outcome, outcomes: Sequence[Outcome], attempt: Attempt
) -> Fault | None:
    """A mistake that explains the failure that is shown, and gives the answer's own result elsewhere."""
    evidence = [each for each in outcomes if not check.tells_nothing(each.args)]
    # A crash at an edge is a second fault, which does not make the first any less true.
    spare = 0 if shown.error else len(evidence) // 4
    for name, mistake in check.mistakes.items():
        for variant in mistake.variants:
            fits = partial(_acts_alike, check, variant, attempt)
            if (
                fits(shown)
                and all(fits(each) for each in evidence if not each.error)
                and sum(not fits(each) for each in evidence if each.error) <= spare
                and _is_wrong(attempt(variant, shown.args, shown.want))
            ):
                return Fault(name, mistake.advice, is_fixed=True)
    return None


def _edge(check: Check, outcomes: Sequence[Outcome]) -> Fault | None:
    """The kind of input that takes in all the failures, and few passes. Of several, the narrowest."""
    failures = sum(map(_is_wrong, outcomes))
    found = []
    for name, edge in check.mistakes.items():
        for applies in edge.kinds:
            with suppress(Exception):  # a hidden test may bring inputs of another form
                there = [each for each in outcomes if applies(each.args)]
                if sum(map(_is_wrong, there)) == failures and len(there) <= 2 * failures:
                    found.append((len(there), Fault(name, edge.advice, is_fixed=True)))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def diagnose(check: Check, smallest: Outcome, outcomes: Sequence[Outcome], attempt: Attempt) -> Outcome:
    """The smallest failure, with the most exact account of it that holds on all the inputs."""
    assert smallest.fault is not None
    if not _is_wrong(smallest):
        return smallest
    mistake = _known_mistake(check, smallest, outcomes, attempt)
    if mistake:
        return replace(smallest, fault=mistake)
    edge = None if smallest.fault.is_exact else _edge(check, outcomes)
    if edge:
        return replace(smallest, fault=edge)
    if smallest.fault is WRONG_VALUE:
        pairs = [(each.want, each.got) for each in outcomes if _is_wrong(each) and not each.error]
        return replace(smallest, fault=difference_in(pairs) or WRONG_VALUE)
    return smallest
