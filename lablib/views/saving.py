"""Any view as one HTML file, which needs no Jupyter, no network and no other file."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import ipywidgets as ui
from IPython.display import HTML
from matplotlib.figure import Figure

from lablib.errors import require
from lablib.views import show
from lablib.views.canvas import Picture
from lablib.views.live import LiveView


def _html(view: Any) -> HTML:
    if isinstance(view, Figure):
        view.savefig(png := io.BytesIO(), format="png")
        view = Picture(view.get_suptitle() or "A figure", png.getvalue())
    if isinstance(view, Picture):
        return show.render("picture", view.title, base64.b64encode(view.png).decode())
    if isinstance(view, LiveView) and view.data:
        state = {name: value for name, value in view.get_state().items() if not name.startswith("_")}
        return show.render("live", base64.b64encode(view._esm.encode()).decode(), view._css, state)
    if isinstance(view, ui.Box):
        return HTML("".join(_html(child).data for child in view.children))
    if isinstance(view, ui.HTML):
        return HTML(view.value or " ")
    if isinstance(view, ui.ValueWidget):  # a control needs a kernel, so only its setting is kept
        return show.render("continued", f"{view.description}: ", getattr(view, "label", view.value))
    if isinstance(view, ui.Widget):
        return HTML(" ")
    require(
        hasattr(view, "_repr_html_"),
        f"A {type(view).__name__} is not a view. Save what `show`, `plot`, `sketch` or `widgets` returns.",
    )
    return HTML(view._repr_html_())


def page_path(file: str | os.PathLike[str]) -> Path:
    """Where a page may be written. Its ending keeps it from taking the place of a notebook or a log."""
    path = Path(file).expanduser()
    require(path.suffix.lower() in (".html", ".htm"), f"A page's name must end in .html, unlike {path}.")
    require(path.parent.is_dir(), f"There is no folder {path.parent}.")
    return path


def save_html(view: Any, file: str | os.PathLike[str]) -> Path:
    """Write a view, a figure, a widget as it stands or a diagnosis to `file`. A list goes on one page."""
    path = page_path(file)
    parts = [_html(each) for each in (view if isinstance(view, list | tuple) else [view])]
    page = show.JINJA.get_template("page.html").render(title=path.stem, parts=parts)
    path.write_bytes(page.encode(errors="replace"))  # a token may hold half of a surrogate pair
    return path
