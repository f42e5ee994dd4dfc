"""HTML for a notebook or a widget. Jinja escapes every value, so a model's text stays text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2
from IPython.display import HTML

from lablib.errors import require
from lablib.experiments.context import Probe
from lablib.experiments.incidents import Entry
from lablib.experiments.prompts import Attempt
from lablib.models.trace import Trace
from lablib.views import colouring
from lablib.views.canvas import visible

JINJA = jinja2.Environment(
    loader=jinja2.PackageLoader("lablib.views"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
JINJA.filters["visible"] = visible
JINJA.filters["bytes_note"] = colouring.bytes_note


def render(macro: str, *values: Any) -> HTML:
    """One macro of templates/views.html."""
    body = getattr(JINJA.get_template("views.html").module, macro)(*values)
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return HTML(f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.6">{body}</div>')


def table(rows: Iterable[Sequence[object]], *headings: str) -> HTML:
    """Rows of values under their headings. Line breaks are kept."""
    cells = [[f"{value:.3g}" if isinstance(value, float) else value for value in row] for row in rows]
    return render("table", headings, cells)


def coloured(trace: Trace, measure: str = colouring.DEFAULT, mark: int | None = None) -> HTML:
    """A reply coloured by confidence, with its numbers folded below it, and a frame on position `mark`."""
    legend = colouring.legend(measure)
    return render("coloured", trace, colouring.spans(trace, measure), *legend, mark, colouring.caveat(trace))


def drafted(trace: Trace) -> HTML:
    """A reply that was written with a draft, coloured by where each token came from."""
    return render("drafted", trace)


def masked(trace: Trace, position: int) -> HTML:
    """One step of a constrained reply: the model's favourites, with the forbidden ones struck out."""
    require(trace.steps[position].allowed_mass is not None, "This reply had no constraint, or a server's.")
    return render("masked", trace, position % len(trace.steps))


def beside(parts: Mapping[str, HTML]) -> HTML:
    """Views side by side, each under its heading."""
    are_text = all(isinstance(each, str | HTML) for each in parts.values())
    require(are_text, "beside takes views from `show`. To save figures or widgets, give save_html a list.")
    return render("beside", parts)


def transcripts(attempts: Sequence[Attempt], unfolded: bool = False) -> HTML:
    """Each prompt with its reply, and its verdict."""
    return render("transcripts", attempts, unfolded)


def log(entries: Sequence[Entry]) -> HTML:
    """A row for each logged request. A long text is cut short."""
    rows = []
    for each in entries:
        request, response = each.request, each.response
        asked = [message["content"] for message in request["messages"] if message["role"] == "user"]
        text = asked[-1] + (f" (turn {len(asked)})" if asked[1:] else "")
        settings = [f"{key} {request[key]}" for key in ("temperature", "max_tokens", "n") if key in request]
        reply, ending = each.replies[0], response["choices"][0]["finish_reason"]
        reply = repr(reply if len(reply) < 60 else f"{reply[:25]}…{reply[-30:]}")
        counts = response["usage"].values()
        rows.append((each.number, each.when, text, ", ".join(settings), reply, *counts, ending, each.seconds))
    return table(rows, "", "", "asked", "settings", "reply", "tokens read", "written", "finish", "seconds")


def probe(result: Probe) -> HTML:
    """A map of the prompt, with the asked fact and its distractors, and the reply."""
    stack, fact = result.haystack, result.fact
    kinds = {each.sentence: "distractor" for each in stack.facts} | {fact.sentence: "asked"}
    return render("probe", result, [(chunk, kinds.get(chunk, "filler")) for chunk in stack.chunks])
