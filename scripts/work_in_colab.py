"""Work lessons 1 to 7 in a browser, on Colab's versions, and hand them in. try_colab.sh runs this.

Colab's own page cannot be had outside Colab. Notebook 6 is the nearest: it has the same ipywidgets 7.
"""

import os
import re
import secrets
import shutil
import sys
from pathlib import Path

import nbformat
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from needs import free_port, serving  # noqa: E402

RECIPE = re.search(r"(?s)```python\n(%pip .*?)```", (ROOT / "docs/learner.md").read_text("utf-8"))[1]


def answered(handout: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(handout, 4)
    solved = {cell.id: cell.source for cell in nbformat.read(ROOT / "solutions" / handout.name, 4).cells}
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("solution"):
            cell.source = re.sub(r"(?m)^ *### (BEGIN|END) SOLUTION\n?", "", solved[cell.id])
    return notebook


def work(page: Page, name: str, pictures: Path) -> str:
    """Run every cell, press each widget's first button, and save."""
    page.wait_for_function("window.Jupyter?.notebook?.kernel?.is_connected()")
    page.wait_for_function("'jupyter.widget' in Jupyter.notebook.kernel.comm_manager.targets")
    page.wait_for_timeout(5000)  # the widgets' manager drops all that is made while it starts
    page.evaluate("Jupyter.notebook.execute_all_cells()")
    page.wait_for_function("!document.querySelector('.cell.running')")
    assert not page.locator(".output_error").count(), page.locator(".output_error").first.inner_text()
    assert "Using lablib's" not in "".join(page.locator(".output_area").all_inner_texts()), "a check failed"
    cells = page.locator(".code_cell").filter(has=page.locator(".lablib-not-saved")).all()
    for number, cell in enumerate(cells):
        cell.locator(".lab-live").first.wait_for(state="attached")
        for button in cell.locator(".lablib-button").all()[:1]:
            button.click()
            page.wait_for_timeout(1000)
            cell.locator(".lablib-working").wait_for(state="detached")
        assert not cell.locator(".lab-said").count(), cell.locator(".lab-said").inner_text()
        assert cell.locator(".lab-picture, .lablib-view .mathjax_ignore").first.inner_text().strip()
        cell.locator(".output").screenshot(path=pictures / f"{name}-{number}.png")
    page.evaluate("Jupyter.notebook.save_notebook()")
    return f"{name}: ran, and its widgets drew: {len(cells)}"


def main(colab: Path, top: Path) -> None:
    folder, port, token = top / "work" / "student", free_port(), secrets.token_hex()
    folder.mkdir(parents=True)
    env = os.environ | {"PATH": f"{colab / 'bin'}:{os.environ['PATH']}", "LABLIB_CACHE": str(top / "cache")}
    env |= {"LABLIB_SIZE": "quick", "LABLIB_BACKEND": "transformers", "JUPYTER_TOKEN": token}
    command = [colab / "bin/jupyter-notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    url = f"http://127.0.0.1:{port}"
    with (
        serving([*command, f"--port={port}", "--port-retries=0"], url, top / "log", env=env, cwd=folder),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for handout in sorted(ROOT.glob("notebooks/0[1-7]_*.ipynb")):
            path, page = folder / handout.name, browser.new_page()
            nbformat.write(answered(handout), path)
            page.set_default_timeout(400_000)
            page.goto(f"{url}/notebooks/{path.name}?token={token}")
            print(work(page, path.stem, top), flush=True)
            page.evaluate("new Promise(done => Jupyter.notebook.session.delete(done))")
            page.close()
            saved = nbformat.read(path, 4)  # a learner's has the recipe on top, which only Colab can run
            saved.cells.insert(0, nbformat.v4.new_code_cell(RECIPE))
            nbformat.write(saved, path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
