"""A mutant of a solution may pass its check only if it keeps the contract, and works where it is used."""

from dataclasses import replace
from functools import cache

import nbformat
import pytest
import torch
from checks.inputs import INPUTS
from checks.mutants import mutants
from checks.uses import Uses

from labcourse.checks.assess import assess
from labcourse.checks.compare import same
from labcourse.checks.engine import exercises, load
from labcourse.checks.spec import Rng
from labcourse.notebooks.source import grade_id
from labcourse.paths import SOLUTIONS

pytestmark = pytest.mark.slow
CELLS = [cell for path in SOLUTIONS.glob("*.ipynb") for cell in nbformat.read(path, 4).cells]
SOURCES = {grade_id(cell): cell.source for cell in CELLS if grade_id(cell) in exercises()}
IMPORTS = (
    "import math, re, statistics, torch, lablib, torch.nn.functional as F\nfrom collections import Counter\n"
)
SLOW = ("sample_next", "infer_temperature", "infer_cutoff")


def defined(name, source):
    namespace = {}
    exec(IMPORTS + source, namespace)
    return namespace[name]


def on(name, inputs):
    """The check, on these inputs alone. With no mistakes to compare with, a failure is quick."""
    return replace(load(name), cases=lambda _: {"keeps the contract": inputs}, mistakes={})


@cache
def survivors(name):
    sources = found = mutants(SOURCES[name])
    for inputs in load(name).cases(Rng(0)).values():
        check = on(name, inputs)
        found = [each for each in found if not assess(check, defined(name, each)).smallest]
    assert len(found) < len(sources) / 2
    return found


@pytest.mark.parametrize("name", SOURCES)
def test_a_mutant_that_passes_keeps_the_contract_on_other_inputs(name):
    r = Rng(0)
    wide = on(name, [INPUTS[name](r, r.randint(1, 4)) for _ in range(20 if name in SLOW else 100)])
    assert not assess(wide, defined(name, SOURCES[name])).smallest
    assert [each for each in survivors(name) if assess(wide, defined(name, each)).smallest] == []


@pytest.fixture(scope="module")
def uses(gpt2, small):
    return Uses(gpt2, small)


@pytest.mark.parametrize("name", [name for name in SOURCES if name in vars(Uses)])
def test_a_mutant_that_passes_works_on_a_real_model(name, uses):
    def used(function):
        torch.manual_seed(0)
        with torch.no_grad():
            return getattr(uses, name)(function)

    want = used(load(name).library)
    sources = [SOURCES[name], *survivors(name)]
    assert [each for each in sources if not same(want, used(defined(name, each)), 1e-2)] == []
