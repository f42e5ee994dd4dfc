import nbformat
import pytest
import toy
from nbformat.v4 import new_code_cell, new_output

from labcourse.notebooks.release import build
from lablib.errors import BadInput


@pytest.fixture
def solutions(tmp_path):
    return toy.write_solutions(tmp_path / "solutions")


@pytest.fixture
def out(solutions, tmp_path):
    build(solutions, tmp_path / "notebooks")
    return tmp_path / "notebooks"


def reword(solutions):
    notebook = toy.solution()
    notebook.cells[0].source = "# A new title"
    notebook.cells[3].source = notebook.cells[3].source.replace("Of x.", "Twice x.")
    toy.write_solutions(solutions, notebook)


def test_a_release_holds_no_answer_and_no_hidden_test(out):
    text = (out / "01_toy.ipynb").read_text()
    assert "NotImplementedError" in text and "double(3)" in text
    assert "the model answer" not in text and toy.HIDDEN_INPUT not in text
    assert (out / "00_start.ipynb").is_file()


def test_running_a_solution_leaves_its_release_the_same(solutions, out):
    notebook = toy.solution()
    notebook.metadata.update(language_info={"name": "python", "version": "3.99"}, widgets={"state": {}})
    notebook.metadata.kernelspec.display_name = "Python 3 (ipykernel)"
    demo = notebook.cells[2]
    demo.update(execution_count=7, outputs=[new_output("stream", text="hello")])
    demo.metadata.execution = {"iopub.status.busy": "2020-01-01T00:00:00Z"}
    toy.write_solutions(solutions, notebook)
    assert build(solutions, out, check=True) == []


def test_a_stale_release_is_reported_and_then_replaced(solutions, out):
    reword(solutions)
    for check in (True, True, False):
        assert build(solutions, out, check) == [out / "01_toy.ipynb"]
    assert "Twice x." in (out / "01_toy.ipynb").read_text()
    assert build(solutions, out, check=True) == []


def test_a_release_that_was_only_run_is_replaced(solutions, out):
    notebook = nbformat.read(out / "01_toy.ipynb", 4)
    notebook.cells[1].execution_count = 1
    notebook.cells.append(new_code_cell(""))
    nbformat.write(notebook, out / "01_toy.ipynb")
    assert build(solutions, out) == [out / "01_toy.ipynb"]


@pytest.mark.parametrize(
    "work",
    [
        toy.saved(toy.worked()),
        toy.saved(toy.worked(toy.stub("double"), toy.stub("root"), after=[toy.DOUBLE])),
        toy.saved(toy.worked())[:-40],
    ],
    ids=["in the answer cells", "in a new cell", "in a damaged file"],
)
def test_answers_are_never_overwritten(solutions, out, work):
    name = "01_toy.ipynb"
    (out / name).write_bytes(work)
    reword(solutions)
    with pytest.raises(BadInput, match=f"worked in them: .*{name}"):
        build(solutions, out)
    assert (out / name).read_bytes() == work


def test_building_onto_the_solutions_is_refused(solutions):
    with pytest.raises(BadInput, match="worked in them"):
        build(solutions, solutions)
    assert "the model answer" in (solutions / "01_toy.ipynb").read_text()


def test_other_notebooks_are_left_alone(solutions, out):
    (solutions / "00_start.ipynb").unlink()
    (out / "my copy.ipynb").write_bytes(toy.saved(toy.worked()))
    build(solutions, out)
    assert sorted(path.stem for path in out.iterdir()) == ["00_start", "01_toy", "my copy"]


def test_a_second_test_cell_is_not_handed_out(solutions, out):
    notebook = toy.solution()
    notebook.cells.append(toy.cell("assert root(123321**2) == 123321", "test_more", points=4))
    build(toy.write_solutions(solutions, notebook), out)
    assert "123321" not in (out / "01_toy.ipynb").read_text()


def replacing(old, new):
    return lambda cell: cell.update(source=cell.source.replace(old, new))


FAULTS = {
    "unclosed marker": (3, replacing("### END SOLUTION", ""), "cell 4 .double.: .*needs its END SOLUTION"),
    "misspelt marker": (4, replacing("HIDDEN TESTS", "HIDDEN TEST"), "cell 5 .test_double.: .*is no marker"),
    "default id": (3, lambda c: c.metadata.nbgrader.update(grade_id="cell-0a1b"), "cell 4 .*default"),
    "id of no function": (3, replacing("def double", "def twice"), "cell 4 .*no name that the cell defines"),
    "no answer": (4, replacing("double(", "triple("), "cell 5 .*this test has no answer"),
    "plain cell with a solution": (3, lambda c: c.metadata.clear(), "cell 4 .*Autograded answer"),
    "plain cell with hidden tests": (4, lambda c: c.metadata.clear(), "cell 5 .*Autograded tests"),
    "same id twice": (6, lambda c: c.metadata.nbgrader.update(grade_id="test_double"), "cell 7 .*same id"),
    "no points": (4, lambda c: c.metadata.nbgrader.pop("points"), "cell 5 .*points"),
    "no check": (4, lambda c: c.update(source="lablib.check('double', double)"), "cell 5 .*has no check"),
    "not Python": (6, replacing("root(9)", "root(9"), "cell 7 .*plain Python"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_source_is_explained_with_its_cell(fault, solutions, tmp_path):
    number, spoil, message = FAULTS[fault]
    notebook = toy.solution()
    spoil(notebook.cells[number])
    with pytest.raises(BadInput, match=f"01_toy.ipynb, {message}"):
        build(toy.write_solutions(solutions, notebook), tmp_path / "handout")
    assert not (tmp_path / "handout").exists()
