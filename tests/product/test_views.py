import math
import re
import warnings

import pytest
import torch
from IPython.core.formatters import DisplayFormatter

import lablib
from lablib.errors import BadInput
from lablib.models.trace import Candidate, Step, Trace
from lablib.stats import accuracy, difference
from lablib.views import colouring, plot, show, sketch
from lablib.views.live import InspectorView
from lablib.views.panel import MOST_RECORDS, Panel, slider

AWKWARD = '<script>"&$\\frac{$ 🦙字\n'


def step(text, margin):
    top = Candidate(0, text, 2.0, 0.5 + margin / 2), Candidate(1, AWKWARD, 1.0, 0.5 - margin / 2)
    return Step(0, -0.1, 1.0, top, text)


TRACE = Trace("model", (1,), (step(AWKWARD, 1), step("", 0), step("é", 1), step("", 1)), AWKWARD + "é", "eos")


def test_a_character_in_two_tokens_is_one_span_with_the_colour_of_the_less_sure():
    spans = colouring.spans(TRACE, "margin")
    swatches = dict(colouring.legend("margin")[1])
    assert [(span.text, span.colour) for span in spans[1:]] == [
        ("é", swatches["0"]),
        ("[end]", swatches["1"]),
    ]


def test_the_default_colours_show_an_unlucky_draw_and_a_close_call():
    def drawn(token, first):
        top = Candidate(0, "a", 0.0, first), Candidate(1, "b", 0.0, 1 - first)
        return Step(token, math.log(top[token].prob), 1.0, top, top[token].piece)

    trace = Trace("model", (), (drawn(1, 0.78), drawn(0, 0.51), drawn(0, 0.78), drawn(0, 0.99)), "", "length")
    html = show.coloured(trace).data
    fills = [bytes.fromhex(fill) for fill in re.findall(r"background-color:#(\w{6})", html)[:4]]
    unlucky, close, favourite, sure = [red - blue for red, _, blue in fills]
    assert unlucky > close > 60 > favourite > sure  # orange, pale orange, and on to blue
    assert html.count("text-decoration:underline") == 1 and "chosen over a likelier token" in html


def test_high_entropy_is_the_unsure_end_and_an_unknown_measure_is_refused():
    assert [label for label, _ in colouring.legend("entropy")[1]] == ["4+", "3", "2", "1", "0"]
    with pytest.raises(BadInput, match="Choose from: prob, margin"):
        show.coloured(TRACE, "vibes")


@pytest.mark.parametrize(
    "view",
    [
        lambda: show.coloured(TRACE),
        lambda: show.table([[AWKWARD]], AWKWARD),
        lambda: show.beside({AWKWARD: show.coloured(TRACE)}),
        lambda: show.drafted(TRACE),
    ],
)
def test_a_models_text_stays_text_in_html(view):
    html = view().data
    assert "<script" not in html and "&lt;script&gt;&#34;&amp;$" in html and "&lt;div" not in html


@pytest.mark.parametrize(
    "figure",
    [
        lambda: plot.coloured({AWKWARD: TRACE}, AWKWARD),
        lambda: plot.tree([[AWKWARD, "a"], [AWKWARD, "b"], [AWKWARD]], AWKWARD, merge=True),
        lambda: plot.distributions(lambda _: AWKWARD, {AWKWARD: torch.zeros(3)}, AWKWARD),
        lambda: plot.grids({AWKWARD: torch.ones(1, 1)}, AWKWARD, "x", "y", pieces=[AWKWARD[10:]]),
        lambda: plot.trade_off({AWKWARD: {AWKWARD: (1, 2)}, "b": {"c": (2, 1)}}, AWKWARD, "x", "y"),
        lambda: plot.token_bars([AWKWARD[10:]], [1], [AWKWARD], AWKWARD, "y"),
        lambda: plot.bars({AWKWARD: {AWKWARD: accuracy([True]), "none": accuracy([])}}, AWKWARD, "x", "y"),
        lambda: plot.differences({AWKWARD: difference([True], [False])}, AWKWARD),
        lambda: sketch.strips({AWKWARD: [(AWKWARD, AWKWARD)]}, [AWKWARD], AWKWARD),
        lambda: sketch.cards({AWKWARD: [(AWKWARD, AWKWARD)]}, [AWKWARD], AWKWARD),
        lambda: sketch.stages([AWKWARD[10:]], {AWKWARD[10:]: torch.zeros(1)}, AWKWARD),
        lambda: sketch.loop(lambda _: AWKWARD, [([0], torch.ones(5) / 5)], AWKWARD),
        lambda: sketch.window({AWKWARD: 5, "b": 5}, 7, AWKWARD),
    ],
)
@pytest.mark.slow
def test_awkward_text_breaks_no_figure(figure):
    with warnings.catch_warnings(action="error"):
        assert figure().png.startswith(b"\x89PNG")


def test_a_figure_gives_its_title_as_alt_text():
    picture = plot.lines({"a": {1: 2.0}}, "Time by length\n3 runs each", "length", "seconds")
    _, metadata = DisplayFormatter().format(picture)
    assert metadata["image/png"]["alt"] == "Time by length. 3 runs each"


def test_the_list_of_tries_is_short_and_its_text_stays_text():
    panel = Panel()
    for n in range(MOST_RECORDS + 3):
        panel.record({"try": f"number {n}.", "plain": AWKWARD, "text": show.render("continued", "", AWKWARD)})
    assert re.findall(r"number (\d+)", panel.extra.value) == [str(n) for n in range(MOST_RECORDS + 2, 2, -1)]
    assert "<script" not in panel.extra.value and "&lt;div" not in panel.extra.value


def test_part_of_a_character_is_explained_where_it_is_shown():
    step = Step(
        0, -0.1, 1.0, (Candidate(0, "\\xce", 1.0, 0.9), Candidate(1, "a", 0.0, 0.1)), "", "\\xce", 0.5
    )
    trace = Trace("model", (), (step,), "", "length")
    for view in (
        show.coloured(trace),
        show.masked(trace, 0),
        show.render("cache_step", ["\\xce"], [1.0], 1.0, 0, 0),
    ):
        assert "\\xce is one byte" in view.data
    assert "one byte" not in show.coloured(TRACE).data + show.render("cache_step", ["\\x"], [1], 1, 0, 0).data


@pytest.mark.parametrize(
    ("view", "name", "message"),
    [
        (TRACE, "a.html", "not a view"),
        (show.coloured(TRACE), "lesson.ipynb", "must end in .html"),
        (show.coloured(TRACE), "absent/a.html", "no folder"),
    ],
)
def test_a_page_that_cannot_be_saved_is_refused(view, name, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        lablib.save_html(view, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_saved_page_works_offline_and_its_text_stays_text(chromium, tmp_path):
    hostile, live, panel = "</script><img src=x onerror='window.ran = 1'> λ", InspectorView(), Panel()
    live.show({hostile: TRACE})
    panel.draw(show.table([["in a widget"]], hostile))
    widget = panel.box("test", slider("top-k", 7, 1, 9))
    views = [show.coloured(TRACE), plot.coloured({"a": TRACE}, hostile), live, widget]
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(lablib.save_html(views, tmp_path / "views.html").as_uri())
        page.locator(".lab-reply span").nth(1).click()
        assert page.locator(".lab-details").inner_text().startswith("Token 1,")
        text = page.locator("body").inner_text()
        assert text.count(hostile) == 2 and "in a widget" in text and "top-k: 7" in text
        assert page.locator("img").evaluate("image => image.naturalWidth") > 100
        assert page.evaluate("window.ran") is None
