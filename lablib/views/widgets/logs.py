"""The capstone's widget."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from IPython.display import HTML

from lablib.experiments.incidents import Incident
from lablib.views import show
from lablib.views.panel import Panel, menu, row, slider


def log(incidents: Mapping[str, Incident]) -> Any:
    """Step through an incident's log. A request that was sent earlier too is shown beside that one."""
    panel, which = Panel(), menu("incident", list(incidents))
    number = slider("request", 0, 0, min(len(each.log) for each in incidents.values()) - 1)

    def draw() -> HTML:
        incident = incidents[panel.read(which)]
        entry = incident.log[panel.read(number)]
        earlier = [each for each in incident.log[: entry.number] if each.request == entry.request]
        shown = [*earlier[-1:], entry]
        parts = {"The complaint": show.render("continued", incident.complaint, ""), "": show.log(shown)}
        for each in shown:
            parts[f"Request {each.number}, {each.when} the change"] = show.coloured(each.trace)
        if len(entry.replies) > 1:
            counts = Counter(map(repr, entry.replies))
            heading = f"The commonest of {len(counts)} different replies"
            parts[heading] = show.table(counts.most_common(8), "reply", "times")
        return show.render("noted", "", [show.beside({name: part}) for name, part in parts.items()])

    panel.run(draw)
    panel.follow(draw, which, number)
    return panel.box("log", row(which, number))
