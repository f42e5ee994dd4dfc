"""Pictures of how a mechanism works, drawn from the numbers and tokens that a lesson gives them."""

import math
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, Patch
from torch import Tensor

from lablib.views.canvas import COLOURS, DPI, MONO, Picture, drawable, finish, literal, panels, visible

# Light fills, on which black text reads. The third is for what is cut, hidden or skipped.
BLUE, ORANGE, PALE, GREEN, PINK = FILLS = ("#bcdcf2", "#fbd08a", "#f2f2f2", "#b5e3d0", "#efcfe1")
CHARACTER = 0.08  # inches, in 9-point type
LINE = 0.17
Strip = Sequence[tuple[str, str]]  # each box's text and kind


def _sheet(width: float, height: float, legend: Mapping[str, str] | None = None) -> tuple[Figure, Any]:
    """Axes in inches from the top left, with room for a title above and for {label: fill} below."""
    above, below, margin = 0.6, 0.45 if legend else 0.1, max(0.1, (7 - width) / 2)
    across, down = width + 2 * margin, height + above + below
    figure = Figure(figsize=(across, down), dpi=DPI)
    ax = figure.add_axes((margin / across, below / down, width / across, height / down))
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.axis("off")
    if legend:
        keys = [Patch(label=literal(label), **_style(fill)) for label, fill in legend.items()]
        figure.legend(handles=keys, loc="lower center", ncols=len(keys), frameon=False, fontsize=9)
    return figure, ax


def _style(fill: str) -> dict[str, Any]:
    """Each fill has an edge of its own too, so that none is told apart by colour alone."""
    dashes, width = {PALE: ":", GREEN: "--", PINK: "-."}.get(fill, "-"), 1.8 if fill == ORANGE else 0.7
    return {"facecolor": fill, "edgecolor": "#555", "linestyle": dashes, "linewidth": width}


def _say(ax: Any, x: float, y: float, text: str, **options: Any) -> None:
    ax.text(x, y, drawable(text), **{"size": 9, "va": "center", "parse_math": False} | options)


def _box(ax: Any, x: float, y: float, text: str, fill: str, width: float = 0, height: float = 0.28) -> float:
    """A box whose left edge is at x, and whose middle is at y. Returns its right edge."""
    width, corners = width or _width(text), "round,pad=0,rounding_size=0.04"
    ax.add_patch(FancyBboxPatch((x, y - height / 2), width, height, corners, clip_on=False, **_style(fill)))
    _say(ax, x + width / 2, y, text, ha="center", family=MONO, color="#666" if fill == PALE else "black")
    return x + width


def _width(text: str) -> float:
    return CHARACTER * max(map(len, drawable(text).split("\n"))) + 0.14


def _arrow(ax: Any, start: tuple[float, float], end: tuple[float, float], **options: Any) -> None:
    style = {"arrowstyle": "->", "color": "#333", "shrinkA": 1, "shrinkB": 1} | options
    ax.annotate("", end, start, arrowprops=style, annotation_clip=False)


def strips(rows: Mapping[str, Strip], kinds: Sequence[str], title: str, aligned: bool = False) -> Picture:
    """A row of boxes for each name. `kinds` are, in order: the ordinary, the one to notice, and the absent.

    `aligned` makes the boxes of a column equally wide. A kind of "" is left blank.
    """
    fills = dict(zip(kinds, FILLS, strict=False))
    indent = 0.068 * max(len(drawable(name)) for name in rows) + 0.25
    widths = [[_width(text) for text, _ in row] for row in rows.values()]
    if aligned:
        columns = [max(row[n] for row in widths if len(row) > n) for n in range(max(map(len, widths)))]
        widths = [columns[: len(row)] for row in widths]
    seen = {kind for row in rows.values() for _, kind in row if kind}
    used = {kind: fill for kind, fill in fills.items() if kind in seen}
    figure, ax = _sheet(indent + max(sum(row) + 0.05 * len(row) for row in widths), 0.4 * len(rows), used)
    for n, (name, row) in enumerate(rows.items()):
        x, y = indent, 0.2 + 0.4 * n
        _say(ax, x - 0.12, y, name, ha="right")
        for (text, kind), width in zip(row, widths[n], strict=True):
            if kind:
                _box(ax, x, y, text, fills[kind], width)
            x += width + 0.05
    return finish(figure, title)


def stages(labels: Sequence[str], rows: Mapping[str, Tensor], title: str, arrows: bool = True) -> Picture:
    """A bar chart for each {stage: (labels,) numbers}, from left to right. -inf is drawn as "cut"."""
    width = max(7, min(10.5, 0.8 + 2.3 * len(rows)))
    figure, axes = panels(len(rows), width, 1.7 + 0.3 * len(labels), sharey=True)
    lengths = [row.nan_to_num(0, 0, 0).tolist() for row in rows.values()]
    # All panels of probabilities share one scale, and all the others share another.
    wide = [x for own in lengths if min(own) < 0 or max(own) > 1.001 for x in own]
    for n, (ax, (name, row), own) in enumerate(zip(axes, rows.items(), lengths, strict=True)):
        drawn = ax.barh(range(len(own)), own, color=COLOURS[0], height=0.65)
        texts = [f"{value:.2f}" if math.isfinite(value) else "cut" for value in row.tolist()]
        ax.bar_label(drawn, texts, padding=3, fontsize=9)
        low, high = (min(0, *wide), max(1, *wide)) if min(own) < 0 or max(own) > 1.001 else (0, 1)
        room = 0.3 * (high - low)
        ax.set(xlim=(low - (room + 0.1 * (high - low) if low else 0), high + room), xticks=[])
        ax.set_title(literal(name), fontsize=10)
        ax.axvline(0, color="#555", linewidth=0.8)
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0)
        if arrows and n:
            ax.set_ylabel("→", rotation=0, fontsize=20, va="center", labelpad=12)
    axes[0].set_yticks(range(len(labels)), [literal(label) for label in labels], fontfamily=MONO)
    axes[0].invert_yaxis()
    return finish(figure, title)


def loop(piece: Callable[[int], str], rounds: Sequence[tuple[Sequence[int], Tensor]], title: str) -> Picture:
    """Greedy decoding. Each round is the ids that the model reads, and the probabilities that it gives."""
    texts = [[visible(piece(token)) for token in ids] for ids, _ in rounds]
    model_at = max(sum(_width(text) + 0.04 for text in row) for row in texts) + 0.45
    legend = {"text that the model reads": BLUE, "the newest token": ORANGE}
    figure, ax = _sheet(model_at + 5.2, 1.1 * len(rounds) + 0.1, legend)
    _say(ax, 0, 0.05, "1. Read all the text so far", weight="bold")
    _say(ax, model_at, 0.05, "2. Score every next token", weight="bold")
    _say(ax, model_at + 4, 0.05, "3. Choose one", weight="bold")
    for n, (row, (_, probs)) in enumerate(zip(texts, rounds, strict=True)):
        x, y = 0.0, 0.65 + 1.1 * n
        for place, text in enumerate(row):
            x = _box(ax, x, y, text, ORANGE if n and place == len(row) - 1 else BLUE) + 0.04
        _arrow(ax, (x, y), (model_at, y))
        _arrow(ax, (_box(ax, model_at, y, "model", GREEN, 0.7, 0.5), y), (model_at + 1.05, y))
        top = probs.topk(3)
        for rank, (token, prob) in enumerate(zip(top.indices.tolist(), top.values.tolist(), strict=True)):
            level = y + 0.21 * (rank - 1)
            _say(ax, model_at + 2, level, visible(piece(token))[:12], ha="right", family=MONO)
            ax.barh(level, 1.1 * prob, 0.15, model_at + 2.05, color=COLOURS[0])
            _say(ax, model_at + 2.1 + 1.1 * prob, level, f"{prob:.2f}", size=8)
        chosen = visible(piece(int(top.indices[0])))
        _arrow(ax, (model_at + 3.55, y), (model_at + 4, y))
        middle = (model_at + 4 + _box(ax, model_at + 4, y, chosen, ORANGE)) / 2
        if n + 1 < len(rounds):
            target = x + _width(chosen) / 2
            ax.plot([middle, middle, target], [y + 0.15, y + 0.58, y + 0.58], color=COLOURS[5], linewidth=1.2)
            _arrow(ax, (target, y + 0.57), (target, y + 0.95), color=COLOURS[5], linewidth=1.2)
            _say(ax, middle - 0.08, y + 0.48, "4. Add it, and go again", ha="right", color=COLOURS[5])
    return finish(figure, title)


def experts(weights: Tensor, title: str) -> Picture:
    """One token's way through a Mixture of Experts block, given its (experts,) weights."""
    legend = {"runs": ORANGE, "skipped: its weight is 0": PALE}
    figure, ax = _sheet(8.6, 0.48 * len(weights) + 0.55, legend)
    middle = 0.55 + 0.24 * len(weights)
    _box(ax, 0, middle, "a token's\nvector", BLUE, 1, 0.5)
    _box(ax, 1.45, middle, "router:\nscores each\nexpert", GREEN, 1.15, 0.7)
    _box(ax, 5.75, middle, "add up", GREEN, 0.8, 0.5)
    _box(ax, 7.05, middle, "the token's\nnew vector", BLUE, 1.4, 0.5)
    for start, end in (1, 1.45), (6.55, 7.05):
        _arrow(ax, (start, middle), (end, middle))
    ax.plot([0.5, 0.5, 6.15], [middle - 0.25, 0.25, 0.25], color="#333", linewidth=1)
    _arrow(ax, (6.15, 0.24), (6.15, middle - 0.25))
    _say(ax, 3.3, 0.12, "the vector itself is carried along too", ha="center")
    for n, weight in enumerate(weights.tolist()):
        y = 0.79 + 0.48 * n
        _box(ax, 3.4, y, f"expert {n}", ORANGE if weight else PALE, 1, 0.34)
        if weight:
            _arrow(ax, (2.6, middle), (3.4, y))
            _say(ax, 4.47, y, f"× {weight:.3g}")
            _arrow(ax, (5.05, y), (5.75, middle))
    return finish(figure, title)


def window(turns: Mapping[str, int], size: int, title: str) -> Picture:
    """A chat that grows by {turn: tokens}, in a window of `size` tokens that drops the oldest whole turns."""
    names, counts = list(turns), list(turns.values())
    scale, indent = 8 / max(size, sum(counts)), 1.1
    legend = {"the model reads this": BLUE, "the first turn, still there": ORANGE, "dropped": PALE}
    figure, ax = _sheet(indent + 8.1, 0.62 * len(turns) + 0.15, legend)
    for sent in range(1, len(turns) + 1):
        first = next(n for n in range(sent + 1) if sum(counts[n:sent]) <= size)
        y = 0.62 * sent - 0.25
        _say(ax, indent - 0.15, y, f"after turn {sent}", ha="right")
        for n in range(sent):
            fill = PALE if n < first else BLUE if n else ORANGE
            text = textwrap.shorten(names[n], max(1, int(scale * counts[n] / CHARACTER) - 1), placeholder="…")
            _box(ax, indent + scale * sum(counts[:n]) + 0.02, y, text, fill, scale * counts[n] - 0.04)
        left = indent + scale * max(0, sum(counts[:sent]) - size)
        ax.barh(y, scale * size, 0.44, left, fill=False, edgecolor="black", linewidth=2, clip_on=False)
    _say(ax, indent + scale * size, 0.03, f"the window: {size} tokens", ha="right", weight="bold")
    return finish(figure, title)


def cards(texts: Mapping[str, Strip], kinds: Sequence[str], title: str, columns: int = 26) -> Picture:
    """Texts side by side, each a stack of its parts. `kinds` gives the parts' colours, as for `strips`."""
    fills = dict(zip(kinds, FILLS, strict=False))

    def wrapped(text: str) -> list[str]:
        return [line for part in drawable(text).splitlines() for line in textwrap.wrap(part, columns) or [""]]

    width = CHARACTER * columns + 0.2
    tallest = max(sum(LINE * len(wrapped(text)) + 0.17 for text, _ in parts) for parts in texts.values())
    figure, ax = _sheet(len(texts) * (width + 0.15), tallest + 0.3, fills)
    for n, (name, parts) in enumerate(texts.items()):
        x, y = n * (width + 0.15), 0.3
        _say(ax, x, 0.12, name, weight="bold", size=10)
        for text, kind in parts:
            lines = wrapped(text)
            height = LINE * len(lines) + 0.12
            _box(ax, x, y + height / 2, "", fills[kind], width, height)
            for number, line in enumerate(lines):
                _say(ax, x + 0.08, y + 0.06 + LINE * (number + 0.5), line, family=MONO)
            y += height + 0.05
    return finish(figure, title)


def flow(steps: Strip, kinds: Sequence[str], title: str, skips: Sequence[tuple[int, int]] = ()) -> Picture:
    """Boxes with an arrow from each to the next. A skip (a, b) also carries box a's result over to box b."""
    fills = dict(zip(kinds, (BLUE, ORANGE, GREEN), strict=False))
    figure, ax = _sheet(sum(_width(text) + 0.25 for text, _ in steps) - 0.25, 1.25 if skips else 0.9, fills)
    x, y, middles = 0.0, 0.8 if skips else 0.45, []
    for n, (text, kind) in enumerate(steps):
        if n:
            _arrow(ax, (x - 0.25, y), (x, y))
        middles.append(x + _width(text) / 2)
        x = _box(ax, x, y, text, fills[kind], height=0.7) + 0.25
    for start, end in skips:
        left, right = middles[start] + 0.08, middles[end] - 0.08
        ax.plot([left, left, right], [y - 0.35, 0.2, 0.2], color="#333", linewidth=1)
        _arrow(ax, (right, 0.19), (right, y - 0.35))
        _say(ax, (left + right) / 2, 0.09, "carried along unchanged", ha="center")
    return finish(figure, title)


def machine(arrows: Mapping[int, Mapping[str, int]], finals: Collection[int], title: str) -> Picture:
    """A state machine, given as {state: {character: next state}}, with its states in a row."""
    legend = {"a state": BLUE, "a final state: the text may end here": ORANGE}
    figure, ax = _sheet(1.25 * len(arrows) + 0.1, 1.7, legend)
    places = {state: 1.0 + 1.25 * n for n, state in enumerate(arrows)}
    _say(ax, 0.1, 0.85, "start")
    _arrow(ax, (0.1, 1), (0.78, 1))
    for state, x in places.items():
        _box(ax, x - 0.22, 1, str(state), ORANGE if state in finals else BLUE, 0.44, 0.44)
        for target in dict.fromkeys(arrows[state].values()):
            label = visible("".join(c for c, leads_to in arrows[state].items() if leads_to == target))
            label, end = label.replace("0123456789", "0 to 9"), places[target]
            if target == state:
                _arrow(ax, (x - 0.13, 0.78), (x + 0.13, 0.78), connectionstyle="arc3,rad=-2.2")
                _say(ax, x, 0.35, label, ha="center", family=MONO)
            elif end - x == 1.25:
                _arrow(ax, (x + 0.22, 1), (end - 0.22, 1))
                _say(ax, x + 0.62, 0.87, label, ha="center", family=MONO)
            else:
                _arrow(ax, (x, 1.22), (end, 1.22), connectionstyle=f"arc3,rad={0.5 / (end - x)}")
                _say(ax, (x + end) / 2, 1.6, label, ha="center", family=MONO)
    return finish(figure, title)


def dials(faces: Mapping[str, Mapping[str, float]], title: str) -> Picture:
    """A dial for each {hand: angle}, in degrees anticlockwise from the right."""
    figure, ax = _sheet(2.8 * len(faces), 2.4)
    for n, (name, hands) in enumerate(faces.items()):
        x, y = 1.4 + 2.8 * n, 1.35
        _say(ax, x, 0.05, name, ha="center", weight="bold")
        ax.add_patch(Circle((x, y), 0.7, **_style(PALE)))
        for colour, (label, degrees) in zip(COLOURS, hands.items(), strict=False):
            right, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            _arrow(ax, (x, y), (x + 0.7 * right, y - 0.7 * up), color=colour, linewidth=2)
            _say(ax, x + 1.1 * right, y - 0.9 * up, f"{label}\n{degrees:g}°", ha="center")
    return finish(figure, title)
