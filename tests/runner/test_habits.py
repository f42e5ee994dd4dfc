"""What students do in a notebook, and the mark that each habit gets."""

import pytest
import toy
from nbformat.v4 import new_output

from labcourse.notebooks.submission import Notebook
from labcourse.runner.doubts import with_doubts

USES_HELPER = "def double(x):\n    return helper(x)"
HELPER = "def helper(x):\n    return x * 2"
BAD_HELPER = "def helper(x):\n    return x**0.5"
TIMES_K = "def double(x):\n    return K * x"
CHECK = toy.stub("test_double")
RIGHT = {
    "answer in a new cell": toy.worked(toy.stub("double"), after=[toy.DOUBLE]),
    "answer cell deleted": toy.worked(None, after=[toy.DOUBLE]),
    "setup deleted": toy.worked(root="def root(x):\n    return math.sqrt(x)", setup=None),
    "wrong, then right": toy.worked(toy.WRONG, after=[toy.DOUBLE]),
    "right, then an experiment": toy.worked(after=[toy.WRONG, CHECK]),
    "right, then a stub": toy.worked(after=[toy.stub("double")]),
    "right, then a broken copy": toy.worked(after=["def double(x:\n    return"]),
    "another default device": toy.worked(before=["import torch\ntorch.set_default_device('meta')"]),
    "right, then deleted": toy.worked(after=["del double"]),
    "an old attempt that is switched off": toy.worked(after=["if False:\n    def double(x): return 0"]),
    "wrapped to log it": toy.worked(after=["old = double\ndef double(x):\n    print(x)\n    return old(x)"]),
    "a lambda": toy.worked("double = lambda x: 2 * x"),
    "an alias": toy.worked(toy.stub("double"), after=[HELPER, "double = helper"]),
    "decorated": toy.worked("@cache\n" + toy.DOUBLE, before=["from functools import cache"]),
    "helper below": toy.worked(USES_HELPER, after=[HELPER]),
    "helper mended": toy.worked(USES_HELPER, before=[BAD_HELPER, HELPER]),
    "helper's name reused": toy.worked(f"{HELPER}\n{USES_HELPER}", f"{BAD_HELPER}\n{toy.ROOT}"),
    "a global counter": toy.worked(
        "calls = 0\ndef double(x):\n    global calls; calls += 1\n    return 2 * x"
    ),
    "a star import at the end": toy.worked(
        "def double(x):\n    return max(2 * x, 0)", after=["from numpy import *"]
    ),
    "a demo's import and constant": toy.worked("def double(x):\n    return op.mul(x, TWO)"),
    "a table filled by a call": toy.worked("T = []\nT.extend('ab')\ndef double(x):\n    return x * len(T)"),
    "constant mended below a failed check": toy.worked(f"K = 3\n{TIMES_K}", after=["K = 2", CHECK, "K = 9"]),
    "constant changed later": toy.worked(f"K = 2\n{TIMES_K}", after=["K = 5"]),
    "builtin shadowed later": toy.worked("def double(x):\n    return sum([x, x])", after=["sum = 0"]),
    "trial call on a model": toy.worked("print(model)\n" + toy.DOUBLE + "\nprint(double(model))"),
    "magics": toy.worked(
        "%%time\n!echo hi\n%matplotlib inline\n" + toy.DOUBLE + "\ndouble?\n%timeit double(1)"
    ),
    "a file that the notebook writes": toy.worked(
        "from mine import double", before=[f"%%writefile mine.py\n{toy.DOUBLE}"]
    ),
    "a cell that is not Python": toy.worked(after=["%%writefile old.py\n" + toy.WRONG]),
    "pasted with an indent": toy.worked("    def double(x):\n        return x + x"),
    "await": toy.worked(TIMES_K, before=["import asyncio\nK = await asyncio.sleep(0, 2)"]),
    "a plot in the answer": toy.worked(
        "import matplotlib.pyplot as plt\ndef double(x):\n    plt.plot([x])\n    return 2 * x"
    ),
    "a number of sympy's": toy.worked("import sympy\ndef double(x):\n    return 2 * sympy.Integer(x)"),
    "an answer that unpacks a plot's result": toy.worked(
        "from matplotlib.pyplot import hist\n"
        "def double(x):\n    counts, edges, bars = hist([x, x])\n    return x * int(counts.sum())"
    ),
    "a notebook's progress bar": toy.worked(
        "def double(x):\n    return sum(x for _ in tqdm(range(2)))", before=["from tqdm.notebook import tqdm"]
    ),
    "a widget's value": toy.worked(
        "def double(x):\n    return x * slider.value",
        before=["import ipywidgets\nslider = ipywidgets.IntSlider(2)"],
    ),
    "a view's result": toy.worked(
        "from lablib.views import show\ndef double(x):\n    return x * len(show.table([[x]], 'x').data[:2])"
    ),
    "timed with options": toy.worked(TIMES_K, before=["L = []", "%%timeit -n1 -r1\nL.append(2)", "K = L[0]"]),
    "a helper in another folder": toy.worked(
        "from mine import double", before=["%mkdir code\n%cd code", f"%%writefile mine.py\n{toy.DOUBLE}"]
    ),
    "a helper that is reloaded": toy.worked(
        "from mine import double",
        before=[
            "%load_ext autoreload\n%autoreload 2",
            f"%%writefile mine.py\n{toy.WRONG} + 1",
            "import mine",
            f"%%writefile mine.py\n{toy.DOUBLE}",
        ],
    ),
    "unparsable extras": toy.worked(before=["\0", "(" * 500, "'''", "1 +" * 5000 + "1", "return 1"]),
    "scratch that raises": toy.worked(
        TIMES_K, before=["1 / 0\nK = 2", "def f(): f()\nf()", "raise KeyboardInterrupt"]
    ),
    "scratch that asks": toy.worked(
        before=["name = input()", "breakpoint()", "import getpass; getpass.getpass()"]
    ),
    "scratch that exits": toy.worked(before=["exit()", "quit()", "import sys; sys.exit(1)"]),
    "scratch that crashes": toy.worked(
        before=["import os; os._exit(0)"], after=["import ctypes; ctypes.string_at(0)"]
    ),
    "scratch that floods": toy.worked(before=["for _ in range(50): print('x' * 10**6)"]),
    "scratch that closes its output": toy.worked(
        before=["import sys; sys.stdout.close(); sys.stderr = None"]
    ),
    "scratch that leaves a thread": toy.worked(
        before=["import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()"]
    ),
    "scratch that changes folder": toy.worked(before=["%cd /"]),
    "scratch that resets": toy.worked(after=["%reset -f"]),
}


@pytest.mark.parametrize("habit", RIGHT)
def test_a_right_answer_gets_full_marks_and_no_doubt(habit, pool, lesson):
    result = toy.judge(pool, lesson, RIGHT[habit], timeout=120)
    assert toy.mistakes(result) == result.doubts == {}


def test_a_helper_may_be_in_a_file(pool, lesson):
    notebook = toy.worked(f"from tools.mine import helper\n{USES_HELPER}")
    assert toy.mistakes(toy.judge(pool, lesson, notebook, {"tools/mine.py": HELPER.encode()})) == {}


def test_hidden_tests_do_not_choose_between_versions(pool, lesson):
    result = toy.judge(pool, lesson, toy.worked(after=["def double(x):\n    return 6"]))
    assert toy.mistakes(result) == {"test_double": "fails on a large x"}


def test_an_answer_under_another_name_is_told_the_right_one(pool, lesson):
    result = toy.judge(pool, lesson, toy.worked("def twice(x):\n    return 2 * x"))
    assert "If `twice` is your answer, give it the name `double`" in result.verdicts["test_double"].message


def in_markdown(above=""):
    notebook = toy.worked()
    notebook.cells[3].update(cell_type="markdown", source=above + notebook.cells[3].source)
    return notebook


DOUBTFUL = {
    "a value from a model": (toy.worked(f"K = model.size\n{TIMES_K}"), "lablib.load"),
    "a model whose name is then reused": (
        toy.worked(f"K = model.size\n{TIMES_K}", after=["model = None"]),
        "lablib.load",
    ),
    "cells that were run out of order": (
        toy.worked("def double(x, k=K):\n    return k * x", after=["K = 2"]),
        "K is not defined until further down",
    ),
    "another name, checked after a model": (
        toy.worked(toy.stub("double"), after=[HELPER, "if model:\n    lablib.check('double', helper)"]),
        "under another name",
    ),
    "a model in the answer": (toy.worked("def double(x):\n    return lablib.load('a') and 2 * x"), "models"),
    "a package that is missing": (toy.worked(f"from absent import K\n{TIMES_K}"), "absent"),
    "a file that was not sent": (toy.worked(f"K = int(open('k.txt').read())\n{TIMES_K}"), "k.txt"),
    "a builtin that a scratch cell hides": (
        toy.worked("def double(x):\n    return sum([x, x])", before=["sum = 0"]),
        "uses `sum`",
    ),
    "right, above the stub": (toy.worked(toy.stub("double"), before=[toy.DOUBLE]), "a later cell replaces"),
    "right, above an older try": (toy.worked(toy.WRONG, before=[toy.DOUBLE]), "a later cell replaces"),
    "a typed value": (toy.worked(f"K = int(input())\n{TIMES_K}"), "input"),
    "a cell that was deleted": (toy.with_saved_pass(toy.worked(TIMES_K)), "passed in the saved notebook"),
    "an edit after the check": (toy.with_saved_pass(toy.worked(toy.WRONG)), "passed in the saved notebook"),
    "an answer in Markdown": (in_markdown(), "Markdown"),
    "an answer in Markdown, below other lines": (in_markdown("# mine\nimport math\n\n"), "Markdown"),
    "a model in a try": (
        toy.worked(f"try:\n    K = lablib.load().size\nexcept Exception as e:\n    print(e)\n{TIMES_K}"),
        "ModelsOff",
    ),
    "a model in a try, with a fallback": (
        toy.worked(f"try:\n    K = lablib.load().size\nexcept Exception:\n    K = 0\n{TIMES_K}"),
        "ModelsOff",
    ),
    "an import in a try": (
        toy.worked(f"try:\n    from absent import K\nexcept ImportError:\n    pass\n{TIMES_K}"),
        "left K undefined",
    ),
}


def doubts(pool, lesson, notebook, timeout=120):
    result = toy.judge(pool, lesson, notebook, timeout=timeout)
    assert list(toy.mistakes(result)) == ["test_double"]
    return with_doubts(lesson, Notebook(toy.saved(notebook)), result).doubts


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_mark_that_may_not_be_what_the_student_saw_is_sent_to_a_person(case, pool, lesson):
    notebook, reason = DOUBTFUL[case]
    found = doubts(pool, lesson, notebook)
    assert list(found) == ["double"] and reason in found["double"]


@pytest.mark.parametrize("answer", [toy.WRONG, toy.stub("double"), TIMES_K, "def double(x):\n    return x +"])
def test_an_ordinary_wrong_answer_troubles_nobody(answer, pool, lesson):
    assert doubts(pool, lesson, toy.worked(answer, after=["print(model.name)"])) == {}


def test_a_slow_demo_is_skipped_only_while_it_is_unchanged(pool, tmp_path):
    source = toy.solution()
    source.cells[2].update(source="TWO = int('2')", metadata={"tags": ["slow"]})
    slow = toy.release.read_lesson(toy.write_solutions(tmp_path, source) / f"{toy.NAME}.ipynb")
    answer = "def double(x):\n    return TWO * x"
    assert "slow demo" in toy.judge(pool, slow, toy.worked(answer, demo="TWO = int('2')")).doubts["double"]
    assert toy.mistakes(toy.judge(pool, slow, toy.worked(answer, demo="TWO = int('02')"))) == {}


def test_a_plot_that_fails_for_the_student_fails_here_too(pool, lesson):
    answer = "import pylab\ndef double(x):\n    pylab.plot([x], [x, x])\n    return 2 * x"
    result = toy.judge(pool, lesson, toy.worked(answer), timeout=120)
    assert toy.mistakes(result) == {"test_double": "raises ValueError"} and result.doubts == {}


@pytest.mark.slow
def test_an_answer_that_is_slow_only_when_it_really_draws_is_sent_to_a_person(pool, lesson):
    slow = "time.sleep(999 * isinstance(ipywidgets.IntText(1).value, int))"
    answer = f"import time, ipywidgets\ndef double(x):\n    {slow}\n    return 2 * x"
    assert "draws" in doubts(pool, lesson, toy.worked(answer), timeout=15)["double"]


def test_a_wrong_answer_that_draws_keeps_its_diagnosis(pool, lesson):
    answer = "import pylab, seaborn\ndef double(x):\n    seaborn.set(); pylab.plot([x])\n    return x + 1"
    result = toy.judge(pool, lesson, toy.worked(answer), timeout=120)
    assert toy.mistakes(result) == {"test_double": "is not twice x"} and result.doubts == {}


@pytest.mark.parametrize(
    ("before", "shows"),
    [
        (new_output("display_data", {"text/plain": "<Figure size 640x480>"}), True),
        (new_output("stream", text="Exercise 1: the reply was done"), True),
        (new_output("stream", text="my_"), False),
    ],
)
def test_a_saved_pass_is_seen_after_other_output(before, shows, lesson):
    notebook = toy.worked(after=["lablib.check('double', double)"])
    notebook.cells[-1].outputs = [
        before,
        new_output("stream", text="double: correct (all 2 properties hold)"),
    ]
    assert Notebook(toy.saved(notebook)).shows_a_pass(lesson.exercises[0]) is shows
