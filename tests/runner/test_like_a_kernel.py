"""The rule itself, on notebooks made at random: the mark is what a real kernel showed."""

import random

import pytest
import toy
from jupyter_client.manager import start_new_kernel

CHECK = toy.stub("test_double")
# Each is (cells before the answer, the answer's cell). {n} is 2 in a right answer, and 3 in a wrong one.
STYLES = [
    ([], "def double(x):\n    return {n} * x"),
    (["K = {n}"], "def double(x):\n    return K * x"),
    (["def helper(x):\n    return {n} * x"], "def double(x):\n    return helper(x)"),
    (["calls = 0"], "def double(x):\n    global calls\n    calls += 1\n    return {n} * x"),
    (["T = dict()", "T.update(k={n})"], "def double(x):\n    return T['k'] * x"),
    (["class Times:\n    def __call__(self, x):\n        return {n} * x"], "double = Times()"),
    (["from functools import partial\nfrom operator import mul"], "double = partial(mul, {n})"),
    (["%%writefile mine{seed}.py\nK = {n}"], "import mine{seed}\ndouble = lambda x: mine{seed}.K * x"),
    ([], "%%time\ndef double(x):\n    return sum([x] * {n})"),
    ([], "try:\n    from absent import double\nexcept ImportError:\n    def double(x): return {n} * x"),
    ([], "exec('def double(x): return {n} * x')"),
    ([], "def double(x):\n    return max({n} * x, 0)"),
]
HABITS = [
    *("K = 2", "K = 7", "del K", "T['k'] = 2", "T.clear()", "helper = None", "sum = 0", "calls = 'many'"),
    *("def helper(x):\n    return x + x", "from numpy import *", "print(double(4))", "1 / 0", "def oops(:"),
    *("if False:\n    def double(x): return 0", toy.WRONG, toy.DOUBLE, toy.stub("double"), "del double"),
    "import functools\ndouble = functools.wraps(double)(lambda x, old=double: print(x) or old(x))",
    *("%env A=1", "%who", "%%capture\nK = 2", "double?", "%time K = 2", "for K in range(3): pass"),
    *(CHECK, CHECK, CHECK),
]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(cwd=str(tmp_path_factory.mktemp("kernel")))

    def succeeds(cell):
        reply = client.execute_interactive(cell, output_hook=id, stop_on_error=False, timeout=300)
        return reply["content"]["status"] == "ok"

    yield succeeds
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def notebook(seed):
    rng = random.Random(seed)
    above, answer = rng.choice(STYLES)
    values = {"n": rng.choice([2, 2, 3]), "seed": seed}
    before, between, after = (rng.choices(HABITS, k=rng.randrange(most)) for most in (3, 2, 5))
    own = [cell.format(**values) for cell in (*above, answer)]
    return [toy.SETUP, *before, *own, *between, CHECK, *after, CHECK]


@pytest.mark.slow
def test_the_mark_is_what_the_notebook_showed(kernel, pool, lesson):
    seen = []
    for seed in range(60):
        cells = notebook(seed)
        assert kernel("%reset -f")
        outcomes = [(cell, kernel(cell)) for cell in cells]
        seen.append(any(passed for cell, passed in outcomes if cell == CHECK))
        saved = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
        result = toy.judge(pool, lesson, saved, timeout=120)
        assert ("test_double" not in toy.mistakes(result)) == seen[-1], (seed, outcomes, result)
    assert 15 < sum(seen) < 50
