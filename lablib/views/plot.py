"""Still figures of numbers. Each returns a `Picture`, which shows when it is a cell's last line."""

from collections.abc import Callable, Mapping, Sequence
from textwrap import fill
from typing import Any

import torch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import Tensor

from lablib.moe import expert_load
from lablib.stats import Accuracy, Difference
from lablib.views.canvas import COLOURS, GREY, MONO, Picture, finish, literal, panels, visible
from lablib.views.diagrams import coloured, tree  # noqa: F401 (lessons call them from here)

Value = float | Accuracy
# Each series' colour, marker and dashes, so that none is told apart by colour alone.
LOOKS = list(zip(COLOURS * 2, "osD^vP" * 2, ("-", "--", "-.", ":") * 3, strict=True))


def distributions(
    piece: Callable[[int], str] | Mapping[str, Callable[[int], str]],
    logits: Mapping[str, Tensor],
    title: str,
    kept: Mapping[str, Tensor] | None = None,
    top: int = 8,
) -> Picture:
    """The likeliest tokens of each (vocabulary,) row of logits, and one bar for all the others.

    `piece` names a token, in every panel or by panel. `kept` holds the rows after a filter.
    """
    figure, axes = panels(len(logits), max(6.5, min(10.5, 4 * len(logits))), 1.9 + 0.26 * top, sharex=True)
    for ax, (name, row) in zip(axes, logits.items(), strict=True):
        probs = row.softmax(dim=-1)
        stays = kept[name].isfinite() if kept else torch.ones_like(row, dtype=torch.bool)
        ids = probs.topk(min(top, len(probs))).indices.tolist()
        rest = probs.index_fill(0, torch.tensor(ids), 0)
        text = piece[name] if isinstance(piece, Mapping) else piece
        labels = [literal(visible(text(i))) for i in ids] + [f"{len(probs) - len(ids):,} more"]
        inside = [*(probs * stays)[ids].tolist(), float(rest[stays].sum())]
        outside = [*(probs * ~stays)[ids].tolist(), float(rest[~stays].sum())]
        places = range(len(ids) + (len(probs) > top))
        ax.barh(places, inside[: len(places)], color=COLOURS[0], label="kept")
        ends = ax.barh(places, outside[: len(places)], left=inside[: len(places)], color=GREY, label="cut")
        ax.bar_label(ends, [f"{inside[n] + outside[n]:.2f}" for n in places], padding=2, fontsize=8)
        ax.set_yticks(places, labels[: len(places)], fontfamily=MONO, fontsize=9)
        for label, share in zip(ax.get_yticklabels(), inside, strict=False):
            label.set_color("black" if share else "#909090")  # a bar may be too thin to show that it is cut
        ax.set_title(literal(name) + (f"\n(tokens kept: {int(stays.sum()):,})" if kept else ""), fontsize=10)
        ax.set(xlabel="probability", xlim=(0, 1.15), xticks=[0, 0.5, 1], ylim=(len(places) - 0.4, -0.6))
    if kept:
        axes[-1].legend(loc="center right", frameon=False)
    return finish(figure, title)


def _heights(values: Sequence[Value]) -> tuple[list[float], list[list[float]] | None]:
    """The values, and the error bars of those that have an interval."""
    rates = [v for v in values if isinstance(v, Accuracy)]
    errors = [[max(0, v.rate - v.low) for v in rates], [max(0, v.high - v.rate) for v in rates]]
    return [v.rate if isinstance(v, Accuracy) else float(v) for v in values], errors if rates else None


def lines(
    series: Mapping[str, Mapping[Any, Value]],
    title: str,
    xlabel: str,
    ylabel: str,
    log: str = "",
    from_zero: bool = True,
) -> Picture:
    """A line for each {x: y}. An `Accuracy` is a point with its interval. `log` names axes, as in "y"."""
    figure, (ax,) = panels(1, 8.5, 3.8)
    for n, (name, points) in enumerate(series.items()):
        heights, errors = _heights(list(points.values()))
        colour, marker, dashes = LOOKS[n % len(LOOKS)]
        form = (marker if len(points) <= 25 else "") + ("" if errors else dashes)
        ax.errorbar(list(points), heights, errors, fmt=form, color=colour, capsize=3, label=literal(name))
    ax.set(xlabel=xlabel, ylabel=ylabel, **{f"{axis}scale": "log" for axis in log})
    ticks = sorted({x for points in series.values() for x in points}) if "x" in log else []
    if 0 < len(ticks) <= 10:
        ax.set_xticks(ticks, [f"{x:,g}" for x in ticks])
        ax.set_xticks([], minor=True)
    if "x" not in log and all(isinstance(x, int) for points in series.values() for x in points):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if from_zero and "y" not in log and ax.dataLim.ymin >= 0:
        ax.set_ylim(bottom=0)
    ax.grid(alpha=0.25)
    return finish(figure, title, legend=min(3, len(series)))


def trade_off(
    series: Mapping[str, Mapping[str, tuple[float, float]]], title: str, xlabel: str, ylabel: str
) -> Picture:
    """Two measures against each other: a line through each series' labelled points, {label: (x, y)}."""
    figure, (ax,) = panels(1, 8.5, 4.6)
    for n, (name, points) in enumerate(series.items()):
        colour, marker, dashes = LOOKS[n % len(LOOKS)]
        ax.plot(*zip(*points.values(), strict=True), marker + dashes, color=colour, label=literal(name))
        side = -1 if n % 2 else 1  # neighbouring lines have their labels on opposite sides
        for place, (label, point) in enumerate(points.items(), 1):
            offset = 7 * side, -12 if place == len(points) > 1 else 4
            text = ax.annotate(
                literal(label), point, offset, textcoords="offset points", size=9, color=colour
            )
            text.set(
                ha="left" if side > 0 else "right", path_effects=[withStroke(linewidth=3, foreground="w")]
            )
    ax.set(xlabel=xlabel, ylabel=ylabel, xmargin=0.12, ymargin=0.1)
    ax.grid(alpha=0.25)
    return finish(figure, title, legend=min(3, len(series)))


def bars(series: Mapping[str, Mapping[Any, Value]], title: str, xlabel: str, ylabel: str) -> Picture:
    """A colour of bar for each {category: height}. An `Accuracy` gets its count and its interval."""
    categories = list(next(iter(series.values())))
    figure, (ax,) = panels(1, min(10.5, max(7, 0.45 * len(series) * len(categories))), 3.9)
    width = 0.8 / len(series)
    for n, (name, group) in enumerate(series.items()):
        values = [group[category] for category in categories]
        heights, errors = _heights(values)
        places = [i - 0.4 + (n + 0.5) * width for i in range(len(categories))]
        style = dict.fromkeys(("color", "edgecolor"), COLOURS[n % len(COLOURS)])  # an edge shows a bar of 0
        drawn = ax.bar(places, heights, width * 0.92, yerr=errors, label=literal(name), capsize=2, **style)
        labels = [f"{v.right}/{v.total}" if isinstance(v, Accuracy) else f"{v:.3g}" for v in values]
        ax.bar_label(drawn, labels, padding=2, fontsize=9 if len(series) * len(categories) < 16 else 7)
        ax.margins(y=0.12)
        if errors:
            ax.set(ylim=(0, 1.12), yticks=[0, 0.25, 0.5, 0.75, 1])
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xticks(range(len(categories)), [literal(fill(str(category), 13)) for category in categories])
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return finish(figure, title, legend=min(4, len(series)))


def differences(gaps: Mapping[str, Difference], title: str) -> Picture:
    """Each difference in accuracy, with its confidence interval. A significant one is clear of 0."""
    figure, (ax,) = panels(1, 9, 1.4 + 0.45 * len(gaps))
    for n, gap in enumerate(gaps.values()):
        colour, verdict = (COLOURS[0], "significant") if gap.is_significant else ("#777", "not significant")
        ax.plot([100 * gap.low, 100 * gap.high], [n, n], "|-", color=colour)
        ax.plot(100 * gap.value, n, "o", color=colour, mfc=colour if gap.is_significant else "white")
        ax.text(1.01, n, verdict, va="center", transform=ax.get_yaxis_transform())
    ax.axvline(0, color="black", linewidth=1, linestyle="--")
    ax.set_yticks(range(len(gaps)), [literal(name) for name in gaps])
    ax.set_xlabel("difference in accuracy (percentage points), with its 95% confidence interval")
    ax.set_ylim(len(gaps) - 0.5, -0.5)
    return finish(figure, title)


def token_bars(
    pieces: Sequence[str], heights: Sequence[float], kinds: Sequence[str], title: str, ylabel: str
) -> Picture:
    """A bar for each token of a text, with a colour and a pattern for each kind."""
    figure, (ax,) = panels(1, 9.5, 3.9)
    for n, kind in enumerate(sorted(set(kinds))):
        places = [place for place, each in enumerate(kinds) if each == kind]
        colour, hatch = (("#882255", ""), (GREY, "//"), (COLOURS[2], ".."))[n % 3]
        ax.bar(places, [heights[p] for p in places], label=literal(kind), fc=colour, hatch=hatch, ec="white")
    ax.set_xticks(range(len(pieces)), [literal(visible(p)) for p in pieces], fontfamily=MONO)
    ax.tick_params(axis="x", rotation=0 if max(map(len, pieces)) <= 3 else 90)
    ax.set(xlabel="token", ylabel=ylabel)
    return finish(figure, title, legend=3)


def _grid(ax: Any, values: Tensor, top: float, xlabel: str, ylabel: str, name: str = "") -> Any:
    ax.set_title(literal(name), fontsize=10)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[:].set_visible(True)
    return ax.imshow(values.detach().float().numpy(), cmap="Blues", vmin=0, vmax=top, aspect="auto")


def grids(
    matrices: Mapping[str, Tensor],
    title: str,
    xlabel: str,
    ylabel: str,
    scale: str = "",
    pieces: Sequence[str] = (),
) -> Picture:
    """Matrices side by side on one colour scale. `pieces` names the rows and columns of square ones."""
    figure, axes = panels(len(matrices), min(10.5, 1.5 + 4 * len(matrices)), 4.2, sharey=True)
    top = max(float(matrix.max()) for matrix in matrices.values())
    for n, (ax, (name, matrix)) in enumerate(zip(axes, matrices.items(), strict=True)):
        image = _grid(ax, matrix, top, xlabel, "" if n else ylabel, name)
        if pieces:
            labels = [literal(visible(piece)) for piece in pieces]
            ax.set_xticks(range(len(labels)), labels, rotation=90, fontfamily=MONO, fontsize=9)
            ax.set_yticks(range(len(labels)), labels, fontfamily=MONO, fontsize=9)
    if scale:
        figure.colorbar(image, ax=axes, label=scale)
    return finish(figure, title)


def routing(sparse: Tensor, dense: Tensor, title: str) -> Picture:
    """Sparse and dense (tokens, experts) weights, and the tokens that each expert gets under the sparse."""
    figure, (left, middle, right) = panels(3, 10.5, 4)
    _grid(left, sparse, 1, "expert", "token", "Sparse weights (dots: chosen)")
    image = _grid(middle, dense, 1, "expert", "token", "Dense weights")
    figure.colorbar(image, ax=middle, label="weight")
    load = expert_load(sparse).numpy()
    left.scatter(*sparse.nonzero().flip(1).T.tolist(), s=8, color=COLOURS[1])  # a weight may be too faint
    right.bar_label(right.bar(range(len(load)), load, color=COLOURS[0]))
    right.axhline(load.mean(), color=COLOURS[1], linestyle="--", label="an even share")
    right.set(xlabel="expert", ylabel="tokens", xticks=range(len(load)), ymargin=0.2)
    right.set_title("Tokens per expert", fontsize=10)
    right.legend(frameon=False, loc="upper right")
    return finish(figure, title)


def accuracy_grid(
    rows: Mapping[Any, Mapping[Any, Accuracy]], title: str, xlabel: str, ylabel: str
) -> Picture:
    """A heatmap whose every cell shows its count and its interval."""
    figure, (ax,) = panels(1, 9, 1.6 + 0.65 * len(rows))
    rates = torch.tensor([[cell.rate for cell in row.values()] for row in rows.values()])
    image = _grid(ax, rates, 1, xlabel, ylabel)
    for y, row in enumerate(rows.values()):
        for x, cell in enumerate(row.values()):
            text = f"{cell.right}/{cell.total}\n{cell.low:.0%} to {cell.high:.0%}"
            ax.text(x, y, text, ha="center", va="center", color="white" if cell.rate > 0.6 else "black")
    ax.set_xticks(range(rates.shape[1]), list(next(iter(rows.values()))))
    ax.set_yticks(range(len(rows)), list(rows))
    figure.colorbar(image, ax=ax, label="share right", format=PercentFormatter(1))
    return finish(figure, title)
