"""The web edition's sources. A lesson's page is the learner's notebook, with the saved run's outputs."""

import base64
import html
import json
import re
import shutil
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_markdown_cell

from labcourse import files
from labcourse.notebooks import release
from labcourse.notebooks.folders import GLOSSARY
from labcourse.notebooks.lesson import Lesson
from labcourse.notebooks.source import role
from labcourse.paths import ROOT
from lablib.views.live import JS, module_text

NEEDS_A_KERNEL = "*This widget needs the model, so it works only in the notebook.*"
SAVED_NUMBERS = "*This view has the saved run's numbers. Controls that run the model are in the notebook.*"
# It stands in for anywidget's model, which holds the values and tells of changes.
MOUNT = """
const box = document.getElementById("%s"), values = JSON.parse(box.firstElementChild.textContent);
const changes = new EventTarget();
render({ el: box, model: {
  get: (name) => values[name],
  set: (name, value) => { values[name] = value; changes.dispatchEvent(new Event(`change:${name}`)); },
  on: (event, call) => changes.addEventListener(event, () => call()),
  off() {},
  save_changes() {},
} });
"""


def _raw(markup: str) -> str:
    return f"``````{{raw}} html\n{markup}\n``````"


def _figure(output: nbformat.NotebookNode, source: Path) -> nbformat.NotebookNode:
    """A saved figure as HTML, with its alt text, in a frame that book.js can enlarge."""
    if "image/png" not in output.get("data", {}):
        return output
    png = base64.b64decode(output.data["image/png"])
    name = f"figures/{files.digest(png)}.png"
    files.write(source / name, png)
    alt = html.escape(output.metadata.get("image/png", {}).get("alt", "A figure"))
    markup = f'<div class="figure-frame"><img src="{name}" alt="{alt}"></div>'
    return nbformat.v4.new_output("display_data", {"text/html": markup})


def _download(lesson: Lesson) -> str:
    """The notebook is in the link itself, since a page that is read from disk may download no other file."""
    data = base64.b64encode(files.notebook_bytes(lesson.handout)).decode()
    link = f'<a download="{lesson.name}.ipynb" href="data:application/x-ipynb+json;base64,{data}">'
    return _raw(
        f"<p>{link}Download this notebook</a> to work in it. The outputs here are from one real run.</p>"
    )


def _live(saved: dict[str, Any], name: str) -> str:
    """A view that `lablib run --save` kept, with its numbers and its program in the page itself."""
    values = json.dumps(saved["values"]).replace("<", "\\u003c")
    return _raw(
        f"<style>{(JS / 'live.css').read_text('utf-8')}</style>"
        f'<div class="live" id="{name}"><script type="application/json">{values}</script></div>'
        f'<script type="module">{module_text(saved["view"] + ".js")}{MOUNT % name}</script>'
    )


def _slug(link: re.Match[str]) -> str:
    """Jupyter keeps a heading's capitals and punctuation in its anchor, and MyST does not."""
    return ".ipynb#" + re.sub(r"[^\w-]", "", link[1].lower()) + ")"


def _page(lesson: Lesson, source: Path) -> nbformat.NotebookNode:
    ran, cells = {cell.get("id"): cell for cell in lesson.notebook.cells}, []
    for number, cell in enumerate(lesson.handout.cells):
        saved = ran.get(cell.get("id"), cell)
        if cell.cell_type != "code":
            cells.append(new_markdown_cell(re.sub(r"\.ipynb#([^)]+)\)", _slug, cell.source)))
        elif "live" in saved.metadata:
            cells.append(new_markdown_cell(_live(saved.metadata.live, f"live-{number}")))
            cells.append(new_markdown_cell(SAVED_NUMBERS))
        else:
            # What an answer or a test printed could give away either.
            outputs = [] if role(cell) else [_figure(output, source) for output in saved.outputs]
            cells.append(nbformat.v4.new_code_cell(cell.source, outputs=outputs))
            if re.search(r"(?m)^widgets\.", cell.source):
                cells.append(new_markdown_cell(NEEDS_A_KERNEL))
    cells.insert(1, new_markdown_cell(_download(lesson)))
    return nbformat.v4.new_notebook(cells=cells, metadata=lesson.notebook.metadata)


def _index(readme: str, lessons: list[str], manual: list[str]) -> str:
    """The README, with the lessons' table leading to these pages, which hold no answers."""
    text = re.sub(r"(?s)(## The lessons\n\n).*?(?=\*\*Lessons)", r"\1", readme)
    text = text.replace("(solutions/", "(").replace(
        "In a clone of this repository", "In a clone of the repository"
    )
    for caption, names in ("Lessons", lessons), ("Manual", manual):
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n" + "\n".join(names) + "\n```\n"
    return text


def write(solutions: Path, source: Path) -> None:
    """Put every page's source in `source`."""
    lessons, readme = release.read_lessons(solutions, private=True), (ROOT / "README.md").read_text("utf-8")
    shutil.copytree(ROOT / "docs", source / "docs")
    for page in (source / "docs").glob("*.md"):
        page.write_text(page.read_text("utf-8").replace("(../solutions/", "(../"), "utf-8")
    for name in "LICENSE", "CHANGELOG.md":
        shutil.copy(ROOT / name, source)
    for name, lesson in lessons.items():
        files.write(source / f"{name}.ipynb", files.notebook_bytes(_page(lesson, source)))
    glossary = re.sub(r"\.ipynb#([^)]+)\)", _slug, (solutions / GLOSSARY).read_text("utf-8"))
    files.write(source / GLOSSARY, glossary.encode())
    manual = list(dict.fromkeys(re.findall(r"(?m)^\| \[[^]]+\]\(([\w/-]+)\.md\)", readme)))
    files.write(source / "index.md", _index(readme, [*lessons, "glossary"], manual).encode())
