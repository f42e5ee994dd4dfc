"""`lablib run`. Each lesson starts with an empty cache of replies, and expects the models on disk."""

import os
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import psutil
from nbclient import NotebookClient
from nbformat import NotebookNode

from labcourse.notebooks import folders

WIDGET = "application/vnd.jupyter.widget-view+json"
STATE = "application/vnd.jupyter.widget-state+json"
LIVE_VALUES = ("data", "sliders", "settings", "note")


def run(notebook: NotebookNode) -> tuple[float, float, float]:
    """Seconds in all, seconds for the slowest cell, and the kernel's peak resident GB."""
    peak, over, starts = 0, threading.Event(), []

    def watch() -> None:
        nonlocal peak
        while not over.wait(0.1):
            with suppress(psutil.Error):
                peak = max([peak, *(each.memory_info().rss for each in psutil.Process().children(True))])

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        folders.copy_lessons(Path(scratch))
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {"LABLIB_CACHE": scratch, "HF_HUB_OFFLINE": "1", "PATH": path}
        env.setdefault("LABLIB_BACKEND", "transformers")
        client = NotebookClient(notebook, timeout=None, record_timing=False, coalesce_streams=True)
        client.on_cell_execute = lambda **_: starts.append(time.perf_counter())
        begun = time.perf_counter()
        client.execute(cwd=scratch, env=env)
    over.set()
    ends = [*starts[1:], time.perf_counter()]
    return ends[-1] - begun, max(end - start for start, end in zip(starts, ends, strict=True)), peak / 1e9


def _live_view(models: dict[str, Any], name: str) -> dict[str, Any] | None:
    """The view in this widget that needs no kernel, if there is one with numbers in it."""
    state = models.get(name.removeprefix("IPY_MODEL_"), {}).get("state", {})
    kind = re.fullmatch(r"lablib\.views\.live\.(\w+)View", state.get("_anywidget_id", ""))
    if kind and state.get("data"):
        return {"view": kind[1].lower(), "values": {key: state[key] for key in LIVE_VALUES if key in state}}
    return next(filter(None, (_live_view(models, child) for child in state.get("children", ()))), None)


def _needs_a_kernel(output: NotebookNode) -> bool:
    """A widget, the note that stands for one in a reopened notebook, or what is left of a progress bar."""
    data = output.get("data", {})
    return WIDGET in data or "widget_note" in output.get("metadata", {}) or data == {"text/plain": ""}


def save(notebook: NotebookNode, path: Path) -> None:
    """Store the outputs, less the widgets and progress bars, which mean nothing without a kernel.

    A view that is drawn in the browser keeps its numbers, in its cell's metadata, for the web edition.
    """
    models = notebook.metadata.pop("widgets", {}).get(STATE, {}).get("state", {})
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.metadata.pop("live", None)
        shown = [each.data[WIDGET]["model_id"] for each in cell.outputs if WIDGET in each.get("data", {})]
        for view in filter(None, (_live_view(models, name) for name in shown)):
            cell.metadata["live"] = view
        cell.outputs = [output for output in cell.outputs if not _needs_a_kernel(output)]
        for output in cell.outputs:
            if output.output_type == "error" or output.get("name") == "stderr":
                sys.exit(f"{path.name} was not saved, as cell {cell.id} failed or warned:\n{output}")
    nbformat.write(notebook, path)


def run_solutions(starts: list[str], store: bool) -> None:
    """Run each lesson whose name has one of these starts, and print what it took."""
    for path in sorted(folders.solutions_dir().glob("*.ipynb")):
        if path.name.startswith(tuple(starts)):
            notebook = nbformat.read(path, 4)
            seconds, slowest, memory = run(notebook)
            took = f"{seconds:5.0f} s, slowest cell {slowest:4.0f} s, peak {memory:.1f} GB"
            print(f"{path.stem:<24}{took}", flush=True)
            if store:
                save(notebook, path)
