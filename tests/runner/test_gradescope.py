"""The autograder's two scripts, in Gradescope's layout."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
import toy

from labcourse.gradescope import autograder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Gradescope's scripts are for Linux")
PATH = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"


@pytest.fixture(scope="module")
def root(lesson, tmp_path_factory):
    root = tmp_path_factory.mktemp("autograder")
    autograder.write_zip(lesson, root / "autograder.zip")
    zipfile.ZipFile(root / "autograder.zip").extractall(root / "source")
    (root / "run_autograder").write_bytes((root / "source/run_autograder").read_bytes())
    subprocess.run(["bash", root / "source/setup.sh"], env={"PATH": PATH}, check=True)
    return root


def run(root, content):
    toy.write_files(root / "submission", {"mine.ipynb": content})
    subprocess.run(["bash", root / "run_autograder"], env={"PATH": PATH}, check=True)
    return json.loads((root / "results/results.json").read_text())


@pytest.mark.slow
def test_the_zip_holds_no_solution(root):
    with zipfile.ZipFile(root / "autograder.zip") as archive:
        assert not [name for name in archive.namelist() if b"math.sqrt(x)" in archive.read(name)]


@pytest.mark.slow
def test_marks_are_shown_and_a_doubt_is_for_the_instructor(root):
    found = run(root, toy.with_saved_pass(toy.worked(root="def root(x):\n    return 3")))
    assert [(t["name"], t["score"], t["max_score"], t["visibility"]) for t in found["tests"]] == [
        ("double", 1, 1, "visible"),
        ("root", 0, 2, "visible"),
        ("Needs review", 0, 0, "hidden"),
    ]
    assert toy.HIDDEN_INPUT not in json.dumps(found)
    assert "not valid JSON" in run(root, b"{")["output"]


@pytest.mark.slow
def test_nothing_that_an_answer_writes_is_shown(root):
    double = "def double(x):\n    print('LEAK')\n    raise type('LEAK', (Exception,), {})('LEAK')"
    found = run(root, toy.worked(double, "def LEAK():\n    pass\nroot = 1 / len('LEAK'[:0])"))
    assert [test["score"] for test in found["tests"]] == [0, 0] and "LEAK" not in json.dumps(found)
