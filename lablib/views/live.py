"""The views that are drawn in the browser, by the modules in js/. Once made, they need no kernel."""

import base64
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display
from matplotlib.colors import to_hex
from torch import Tensor

from lablib.models.trace import Step, Trace
from lablib.views import colouring
from lablib.views.canvas import visible

JS = Path(__file__).parent / "js"
Sliders = Mapping[str, tuple[float, float, float, float]]  # each one's start, lowest, highest and step


def module_text(name: str) -> str:
    """anywidget loads a module from its text, so it cannot import its neighbour. That goes in its place."""
    lines = (JS / name).read_text("utf-8").splitlines()
    shared = (JS / "dom.js").read_text("utf-8")
    return "\n".join(shared if line.endswith('from "./dom.js";') else line for line in lines)


def cut_off(trace: Trace) -> str:
    """A sentence for a reply that reached its limit, or ""."""
    cause = "" if trace.remark else " by the token limit,"  # a server has other ways to cut a reply
    return f"Cut off{cause} after {len(trace.steps)} tokens." if trace.ended == "length" else ""


class Displayed:
    """How the outermost part of a widget goes into a cell's output."""

    model_id: str

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"  # the default holds all the data, which a notebook would save

    def _ipython_display_(self) -> None:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
        note = (JS / "not_saved.html").read_text("utf-8")
        display({"text/html": note}, raw=True, metadata={"widget_note": True})


class LiveView(Displayed, anywidget.AnyWidget):
    """`data` is all that the module draws from, and `settings` is where its sliders stand."""

    _css = (JS / "live.css").read_text("utf-8")
    data = traitlets.Dict().tag(sync=True)
    sliders = traitlets.Dict().tag(sync=True)
    settings = traitlets.Dict().tag(sync=True)

    def __init__(self, sliders: Sliders | None = None, **values: Any) -> None:
        ranges = {name: limits for name, (_, *limits) in (sliders or {}).items()}
        starts = {name: start for name, (start, *_) in (sliders or {}).items()}
        super().__init__(sliders=ranges, settings=starts, **values)


class StatusLine(LiveView):
    """A panel's progress or error, and the time that its work has taken so far."""

    _esm = module_text("status.js")
    value = traitlets.Unicode().tag(sync=True)
    kind = traitlets.Unicode().tag(sync=True)
    is_working = traitlets.Bool().tag(sync=True)
    cell_is_running = traitlets.Bool().tag(sync=True)


class SamplerView(LiveView):
    """One distribution, before and after a sampler."""

    _esm = module_text("sampler.js")

    def show(self, prompt: str, logits: Tensor, piece: Callable[[int], str], top: int = 12) -> None:
        """Draw these (vocabulary,) logits."""
        ordered, ids = logits.float().sort(descending=True)
        pieces = [piece(token) for token in ids[:top].tolist()]
        self.data = {
            "prompt": prompt,
            "pieces": [visible(each) for each in pieces],
            "note": colouring.bytes_note(pieces),
            "logits": base64.b64encode(ordered.numpy().astype("<f4").tobytes()).decode(),
        }


class RoutingView(LiveView):
    """Which experts each token goes to, and each expert's load."""

    _esm = module_text("routing.js")
    note = traitlets.Unicode().tag(sync=True)

    def show(self, title: str, pieces: list[str], weights: Tensor) -> None:
        """Draw (layers, tokens, experts) weights, a layer at a time."""

        def choices(token: list[float]) -> list[tuple[int, float]]:
            chosen = [(expert, round(weight, 4)) for expert, weight in enumerate(token) if weight]
            return sorted(chosen, key=lambda choice: -choice[1])

        self.data = {
            "title": title,
            "pieces": [visible(piece) for piece in pieces],
            "experts": weights.shape[-1],
            "note": colouring.bytes_note(pieces),
            "layers": [[choices(token) for token in layer] for layer in weights.tolist()],
        }


def _numbers(step: Step, measures: list[str]) -> dict[str, Any]:
    values = {key: getattr(step, key) for key in measures}
    return {
        **{key: value if math.isfinite(value) else None for key, value in values.items()},  # JSON has no inf
        "piece": visible(step.piece),
        "note": colouring.bytes_note([step.piece, *(each.piece for each in step.top)]),
        "top": [{"piece": visible(c.piece), "prob": c.prob, "chosen": step.chose(c)} for c in step.top],
    }


def _reply(trace: Trace, measures: list[str]) -> dict[str, Any]:
    spans = colouring.spans(trace, colouring.DEFAULT)
    return {
        "model": trace.model,
        "caveat": f"{cut_off(trace)} {colouring.caveat(trace)}",
        "spans": [{"text": span.text, "steps": list(span.steps), "unlucky": span.unlucky} for span in spans],
        "steps": [_numbers(step, measures) for step in trace.steps],
    }


class InspectorView(LiveView):
    """Coloured replies. `chosen` is the reply's number and the position of the token last clicked."""

    _esm = module_text("inspector.js")
    chosen: Any = traitlets.List([0, 0]).tag(sync=True)

    def show(self, replies: Mapping[str, Trace], start: int = 0) -> None:
        """Draw each {heading: reply}, with the token at `start` chosen."""
        has_logits = not any(trace.top_only for trace in replies.values())
        keys = [key for key in colouring.MEASURES if has_logits or key != "percent_gap"]
        measures = [
            {"key": key, "name": name, "unsure": unsure, "sure": sure, "legend": colouring.legend(key)[1]}
            for key, (name, unsure, sure) in colouring.MEASURES.items()
            if key in keys
        ]
        drawn = [_reply(trace, keys) | {"heading": name, "start": start} for name, trace in replies.items()]
        shades = [to_hex(colouring.SHADES(n)) for n in range(colouring.SHADES.N)]
        with self.hold_sync():
            self.data, self.chosen = {"measures": measures, "shades": shades, "replies": drawn}, [0, start]
