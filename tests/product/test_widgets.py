"""Every widget, worked in JupyterLab in a real browser, in a window 800 px wide. They share one kernel."""

import re
from contextlib import contextmanager

import psutil
import pytest
import tiny
from playwright.sync_api import expect
from running import KERNEL, command, jupyterlab, open_notebook, write_notebook

import lablib
from lablib import settings

pytestmark = pytest.mark.slow

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> costs $x$ and $$y$$"
HISTORY = [
    {"role": "system", "content": "You are a pirate."},
    {"role": "user", "content": "I am Ada."},
    {"role": "assistant", "content": "Ahoy."},
    {"role": "user", "content": "Who am I?"},
]
SET_UP = f"""
import os, pathlib, time, lablib
from lablib import background
from lablib.experiments import incidents, problems, recorded
from lablib.views import show, widgets
pathlib.Path("pid").write_text(str(os.getpid()))
gpt2, chat, moe = map(lablib.load, [{settings.BASE_MODEL!r}, {settings.SMALL_MODEL!r}, "../moe"])
llm = lablib.connect("transformers", {settings.SMALL_MODEL!r})
logs = {{"A": incidents.worked()}} | incidents.deal("Ada")
tries = recorded.read_recordings("thinking")["SmolLM2-360M"].attempts()["sampled"][:32]
policies = {{"continuous": lablib.scheduling.schedule, "one at a time": lablib.scheduling.in_batches(1)}}
mine = problems.read_problems((f"Which is it, A: {{n}} or B: {{n + 1}}?", n + 1) for n in range(40))

class Stalling:
    name, identity, window = "A server that gives one reply, and stalls", "stalling", 2000

    def replies(self, requests, sampler, limit):
        yield from llm.replies(requests[:1], sampler, limit)
        while True:
            background.stop_if_asked()
            time.sleep(0.05)
"""
CALLS = [
    "token_by_token(chat, 'The capital of Turkey is')",
    "sampler(gpt2, 'For dinner I had a', ['temperature', 'top_p', 'min_p'])",
    "inspector({'A reply': lablib.generate(chat, chat.chat('Hello'), max_new_tokens=5)})",
    f"forks(chat, {HISTORY}, 5)",
    "forks(chat, 'Tell me a very long story about a dragon.', 2000)",
    "simulated_routing()",
    "real_routing(moe, 'A cat')",
    "template(llm, 'Q: {question} A: The answer is ', 4, mine, source='mine.csv')",
    "template(Stalling(), 'Q: {question} A:', 4)",
    "haystack(llm, [f'My own sentence number {n} is here.' for n in range(900)], 'mine.txt')",
    "cache_steps(gpt2, 'The cat sat on the mat')",
    "speculation(chat, chat, 'Copy this: a b c d e f a b c d e f', 7)",
    "constrained(chat, 'Hello', {'enum': ['<b>x</b>', 1234]})",
    "log(logs)",
    "samples([tries[:16], tries[16:]], {'first': lambda some: some[0], 'last': lambda some: some[-1]})",
    "traffic(policies)",
]
# A run may be over before a busy machine looks, so the page itself notes that there was one.
NOTE_A_RUN = """(box) => {
  delete box.dataset.hasRun;
  new MutationObserver((changes, observer) => {
    if (![box.className, ...changes.map((each) => each.oldValue)].join().includes("lablib-working")) return;
    box.dataset.hasRun = "yes";
    observer.disconnect();
  }).observe(box, { attributeFilter: ["class"], attributeOldValue: true });
}"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("lab") / "work"


@pytest.fixture(scope="module")
def page(chromium, work, gpt2, small):
    tiny.save(work.parent / "moe", "granitemoe")
    last = f"show.table([[{HOSTILE!r}]], 'hostile')"
    write_notebook(work / "widgets.ipynb", [SET_UP, *(f"widgets.{call}" for call in CALLS), last])
    variables = {"LABLIB_CACHE": str(work.parent / "cache"), "HF_HUB_OFFLINE": "1"}
    with jupyterlab(work.parent, **variables) as url:
        page = open_notebook(chromium, url, "widgets.ipynb", width=800)
        command(page, "notebook:run-all-cells")
        errors = page.locator("[data-mime-type$=stderr], [data-mime-type$=error]")
        expect(page.locator("table", has_text="hostile").or_(errors).first).to_be_attached()
        assert errors.all_inner_texts() == []
        expect(page.locator(".lablib-widget:has(.lab-live)")).to_have_count(len(CALLS))
        yield page


def execute(page, code):
    """Start some code, as a cell would."""
    page.evaluate(f"(code) => void {KERNEL}.requestExecute({{ code }})", code)


@contextmanager
def a_cell_that_holds_the_model(page, work):
    execute(
        page,
        "with background.ONE_PASS_AT_A_TIME:\n"
        "    pathlib.Path('held').touch()\n"
        "    while os.path.exists('held'): time.sleep(0.05)",
    )
    for _ in range(1200):
        if (work / "held").exists():
            break
        page.wait_for_timeout(100)
    try:
        yield
    finally:
        (work / "held").unlink()


class Widget:
    def __init__(self, page, name, nth=0):
        self.box = page.locator(f".lablib-{name}").nth(nth)
        self.view = self.box.locator(".lablib-view, .lab-picture").first
        self.message, self.age = self.box.locator(".lablib-message"), self.box.locator(".lablib-age")
        self.progress, self.clock = self.box.locator(".lablib-busy"), self.box.locator(".lablib-clock")
        self.tries = self.box.locator(".lablib-extra tbody tr")

    def button(self, label):
        return self.box.get_by_role("button", name=label).first

    def begin(self, label):
        self.box.evaluate(NOTE_A_RUN)
        self.button(label).press("Enter")

    def wait(self):
        expect(self.box).to_have_attribute("data-has-run", "yes")
        expect(self.box).not_to_contain_class("lablib-working")
        assert self.box.locator(".lablib-crash").all_inner_texts() == []

    def press(self, label):
        self.begin(label)
        self.wait()

    def set(self, name, value):
        """Type a number into one of ipywidgets' sliders."""
        readout = self.box.locator(".widget-slider", has_text=name).locator(".widget-readout")
        readout.fill(str(value))
        readout.press("Enter")

    def type(self, text):
        self.box.locator("textarea").fill(text)


def test_building_a_text_token_by_token_keeps_the_keyboards_focus(page):
    widget = Widget(page, "tokens")
    widget.press("␣")
    expect(widget.view).not_to_have_text("The capital of Turkey is")
    expect(widget.box.locator("button:focus")).to_have_count(1)
    widget.press("Undo")
    expect(widget.view).to_have_text("The capital of Turkey is")


def test_a_double_click_is_one_press(page):
    widget = Widget(page, "tokens")
    widget.button("␣").dispatch_event("click", {"detail": 2})  # the second half of one
    widget.press("␣")
    widget.press("Undo")
    expect(widget.view).to_have_text("The capital of Turkey is")


def test_the_end_token_ends_the_text(page):
    widget = Widget(page, "tokens")
    widget.type("<|im_start|>user\nSay yes.<|im_end|>\n<|im_start|>assistant\nYes.")
    widget.press("Start")
    widget.press("[end]")
    expect(widget.view).to_contain_text("the text is over")
    ended = widget.view.inner_text()
    widget.press("–")
    assert widget.view.inner_text() == ended


def test_a_text_is_listed_under_the_settings_and_the_seed_that_repeat_it(page, work, gpt2):
    widget = Widget(page, "sampler")
    widget.type("My dog likes")
    expect(widget.age).to_contain_text("before you changed “prompt”")
    widget.box.get_by_label("temperature").fill("1.5")
    with a_cell_that_holds_the_model(page, work):
        widget.begin("Generate")
        # Whether the kernel hears the press meanwhile depends on its version.
        expect(widget.clock).to_contain_text(re.compile("a cell running|A cell is running"))
        widget.box.get_by_label("temperature").fill("0.5")
    widget.wait()
    expect(widget.view).to_contain_text("After “My dog likes”")
    expect(widget.age).to_have_count(0)
    expect(widget.clock).to_be_empty()
    widget.press("Generate")
    expect(widget.tries).to_have_count(2)
    for row, seed in zip(widget.tries.all(), (1, 0), strict=True):
        temperature, top_p, min_p, listed = map(float, row.locator("td").all_inner_texts()[:4])
        sampler = lablib.Sampler(temperature, top_p=top_p, min_p=min_p)
        again = lablib.generate(gpt2, "My dog likes", sampler, 4, seed=seed)
        assert listed == seed and row.locator("b").text_content().startswith(again.text)


def test_with_a_silent_kernel_the_browsers_views_work_and_a_press_says_that_it_waits(page, work):
    kernel, tokens = psutil.Process(int((work / "pid").read_text())), Widget(page, "tokens")
    kernel.suspend()
    try:
        for name, slider in ("sampler", "temperature"), ("simulation", "skew"), ("routers", "layer"):
            widget = Widget(page, name)
            before = widget.view.inner_text()
            widget.box.get_by_label(slider).press("End")
            assert widget.view.inner_text() != before
        Widget(page, "inspector").box.locator(".lab-reply").press("ArrowRight")
        assert "Token 1," in Widget(page, "inspector").view.inner_text()
        tokens.begin("Undo")
        expect(tokens.clock).to_contain_text("Waiting for the kernel")
    finally:
        kernel.resume()
    tokens.wait()
    expect(tokens.clock).to_be_empty()


def test_a_reply_to_a_conversation_is_forked_by_keyboard_and_its_fork_by_a_click(page, small):
    widget = Widget(page, "forks")
    expect(widget.box).to_contain_text("You are a pirate.")
    widget.press("Answer")
    replies, rivals = widget.box.locator(".lab-reply"), widget.box.get_by_label("replace with")
    expect(replies).to_contain_text([lablib.generate(small, small.chat(HISTORY), max_new_tokens=5).text])
    expect(widget.view).to_contain_text("Cut off by the token limit, after 5 tokens.")
    replies.press("Home")
    replies.press("ArrowRight")
    expect(rivals).to_contain_text("(token 1)")
    widget.press("Regenerate")
    expect(widget.button("Regenerate")).to_be_focused()
    original, fork = widget.view.locator(".lab-chosen").all_inner_texts()
    assert original != fork and "as token 1" in widget.view.inner_text()

    forked = replies.last.locator("span").all_inner_texts()
    replies.last.locator("span").nth(3).click()
    expect(rivals).to_contain_text("(token 3 of the fork)")
    widget.press("Regenerate")
    expect(widget.view).to_contain_text(re.compile("as token 1, then “.+” as token 3"))
    again = replies.last.locator("span").all_inner_texts()
    assert again[:3] == forked[:3] and again[3] != forked[3]


@pytest.mark.parametrize("way", ["Stop", "Interrupt"])
def test_a_long_run_can_be_stopped_even_after_a_second_press(page, way):
    widget = Widget(page, "forks", 1)
    widget.begin("Answer")
    expect(widget.progress).to_contain_text(re.compile(r"Writing: \w+ \w+"))
    widget.button("Answer").click()
    widget.button("Stop").click() if way == "Stop" else command(page, "notebook:interrupt-kernel")
    widget.wait()
    expect(widget.message).to_contain_text(re.compile(r"Stopped. It had written: \w+ \w+"))


def test_a_template_runs_on_the_learners_own_problems_and_their_text_stays_text(page):
    widget = Widget(page, "template")
    widget.press("Run")
    expect(widget.view).to_contain_text("Accuracy on mine.csv")
    expect(widget.view).to_contain_text(re.compile("135M.*greedy decoding and a limit of 4 new tokens"))
    expect(widget.view.locator("details")).to_have_count(3)
    expect(widget.view.locator("details").first).to_contain_text("A: 0 or B: 1? A: The answer is")
    widget.type("No place for the problem")
    widget.press("Run")
    expect(widget.message).to_contain_text("needs {question}")
    expect(widget.box).to_contain_class("lablib-old")


def test_progress_moves_with_each_reply_and_stop_keeps_what_was_finished(page, work):
    widget = Widget(page, "template", 1)
    widget.box.get_by_label("problems").select_option(label="facts")
    widget.set("how many", 16)
    widget.begin("Run")
    expect(widget.progress).to_contain_text("1 of 16 replies are finished")
    expect(widget.clock).to_have_text(re.compile(r"^\d+ s so far.$"))
    with a_cell_that_holds_the_model(page, work):
        expect(widget.clock).to_contain_text("A cell is running too")
    widget.button("Stop").click()
    widget.wait()
    expect(widget.tries).to_contain_text(["with 15 unfinished"])
    expect(widget.view.locator("details")).to_have_count(1)


def test_a_haystack_is_made_of_the_learners_own_file(page):
    widget = Widget(page, "haystack")
    widget.set("length", 200)
    widget.press("Ask")
    expect(widget.view).to_contain_text("The filler is from mine.txt")
    assert "My own sentence" in widget.view.locator("details").text_content()
    widget.set("depth", 0.1)
    expect(widget.age).to_contain_text("“depth”")
    widget.press("Ask")
    expect(widget.tries.locator("td:nth-child(2)")).to_have_text(["0.1", "0.5"])
    widget.set("distractors", 60)
    widget.press("Ask")
    expect(widget.message).to_contain_text("use fewer")


def test_stepping_through_a_prompt_grows_the_cache(page):
    widget = Widget(page, "cache")
    for name, value in ("layer", 4), ("head", 11), ("position", 3):
        widget.set(name, value)
    expect(widget.view).to_contain_text("cache holds 4 tokens, or 0.29 MB")
    expect(widget.view).to_contain_text(re.compile(r"layer 4, head 11.*␣sat\s*cached\s*(1.00|0.9)", re.S))
    widget.type("Hi")
    widget.set("head", 3)
    expect(widget.view).to_contain_text("head 3")
    expect(widget.age).to_contain_text("“prompt”")
    widget.press("Read")
    expect(widget.view).to_contain_text("cache holds 1 token,")


def test_a_drafts_guesses_are_coloured_and_listed_under_their_settings(page):
    widget = Widget(page, "speculation")
    widget.box.get_by_label("drafter").select_option(label="draft model")
    widget.set("draft length", 2)
    widget.press("Write")
    expect(widget.tries.locator("td")).to_contain_text(["draft model", "2", "7, cut off", "4 of 4"])
    expect(widget.view).to_contain_text("Cut off by the token limit")
    kinds = widget.view.locator("span[title]").evaluate_all("(all) => all.map((each) => each.title)")
    assert kinds[:4] == ["plain", "accepted", "accepted", "bonus"]  # here the model drafts for itself
    widget.set("draft length", 3)
    expect(widget.age).to_contain_text("“draft length”")


def test_stepping_through_a_constrained_reply_strikes_out_what_was_forbidden(page):
    widget = Widget(page, "constrained")
    widget.press("Write")
    expect(widget.view).to_contain_text("Step 0")
    expect(widget.view.locator("s").first).to_have_text("Hello")
    widget.set("step", 2)
    expect(widget.view).to_contain_text("Step 2")
    widget.box.get_by_label("schema").fill('{"type": ')
    widget.press("Write")
    expect(widget.message).to_contain_text("not a JSON schema")
    expect(widget.age).to_contain_text("“schema”")


def test_a_log_shows_a_request_beside_its_twin_and_counts_a_probes_replies(page):
    widget = Widget(page, "log")
    widget.set("request", 15)
    expect(widget.view).to_contain_text(re.compile("Request 5, before.*Request 15, after", re.S))
    widget.box.get_by_label("incident").select_option(label="B")
    widget.set("request", 19)
    expect(widget.view).to_contain_text(re.compile("Tea or coffee.*different replies", re.S))


def test_the_tree_of_samples_follows_the_budget_and_the_way_of_picking(page):
    widget = Widget(page, "samples")
    expect(widget.view).to_contain_text("Picked:")
    before = widget.view.inner_text()
    widget.set("samples", 1)
    expect(widget.view.locator("b")).to_have_count(2)  # the pick, and one sample's verdict
    assert widget.view.inner_text() != before
    widget.box.get_by_label("pick by").select_option(label="last")
    expect(widget.age).to_have_count(0)


def test_traffic_is_drawn_for_the_settings_that_it_ran_with(page):
    widget = Widget(page, "traffic")
    widget.box.get_by_label("policy").select_option(label="one at a time")
    widget.set("blocks", 12)
    expect(widget.age).to_contain_text("“policy”")
    widget.press("Run")
    expect(widget.view.locator("img")).to_have_attribute(
        "alt", re.compile("one at a time, 2 requests.* 12 blocks")
    )
    expect(widget.tries).to_contain_text(["one at a time", "continuous"])


def test_a_widget_is_old_once_a_cell_replaces_what_it_was_made_from(page):
    widget = Widget(page, "log")
    execute(page, "log = sampler = 1; earlier, logs = logs, incidents.deal('Bo')")
    expect(widget.age).to_contain_text("before a cell changed “logs”. Run its own cell again")
    expect(page.locator(".lablib-age", has_text="a cell changed")).to_have_count(1)
    execute(page, "logs = earlier")
    expect(widget.age).to_have_count(0)


@pytest.mark.parametrize(
    "name, button", [("tokens", "Start"), ("sampler", "Read"), ("forks", "Answer"), ("routers", "Read")]
)
def test_an_empty_long_or_foreign_prompt_is_handled_inside_the_widget(page, name, button):
    widget = Widget(page, name)
    for text, words in (" ", "is empty"), ("word " * 1000, "Shorten it"):
        widget.type(text)
        widget.press(button)
        expect(widget.message).to_contain_text(words)
        expect(widget.age).to_contain_text("is old")
    widget.type("你好 🦙 مرحبا <b>$x$")
    widget.press(button)
    expect(widget.box.locator("[role=status]:visible")).to_have_count(0)
    assert "�" not in "".join(widget.box.locator(".lab-token, button").all_inner_texts())


def test_text_from_a_user_or_a_model_is_never_run_or_typeset(page):
    widget = Widget(page, "tokens")
    widget.type(HOSTILE)
    widget.press("Start")
    expect(widget.view).to_have_text(HOSTILE)
    cell = page.locator("table", has_text="hostile").locator("td")
    cell.scroll_into_view_if_needed()
    expect(cell).to_have_text(HOSTILE)
    assert page.evaluate("window.ran") is None and page.locator(".jp-OutputArea mjx-container").count() == 0


# Each piece of text that is too faint on what lies behind it, or that sticks out of its widget.
UNREADABLE = """(widget) => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const over = ([r, g, b, a = 1], under) => [r, g, b].map((c, i) => a * c + (1 - a) * under[i]);
  const behind = (el) =>
    el ? over(parts(getComputedStyle(el).backgroundColor), behind(el.parentElement)) : [255, 255, 255];
  const light = (rgb) => rgb.reduce((sum, c, i) => sum + [0.21, 0.72, 0.07][i] * (c / 255) ** 2.2, 0.05);
  const isFaint = (el) => {
    const [a, b] = [light(over(parts(getComputedStyle(el).color), behind(el))), light(behind(el))];
    return Math.max(a / b, b / a) < 3;
  };
  const sticksOut = (el) => el.getBoundingClientRect().right > widget.getBoundingClientRect().right + 8;
  const hasText = (el) => [...el.childNodes].some((node) => node.nodeType == 3 && /\\w/.test(node.data));
  const texts = [...widget.querySelectorAll("*")].filter((el) => hasText(el) && el.checkVisibility());
  return texts.filter((el) => isFaint(el) || sticksOut(el)).map((el) => el.outerHTML);
}"""


@pytest.mark.parametrize("theme", ["Light", "Dark"])
def test_every_widget_is_readable_in_a_narrow_window(page, theme):
    command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
    for widget in page.locator(".lablib-widget").all():
        widget.scroll_into_view_if_needed()
        assert widget.evaluate(UNREADABLE) == []
    bars = Widget(page, "sampler").view.locator(".lab-wide")
    assert bars.first.bounding_box()["width"] > 90


# The cells, and which are selected, once JupyterLab has had the frames in which it moves the focus.
NOTEBOOK = """async () => {
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  const notebook = jupyterapp.shell.currentWidget.content;
  const cells = notebook.widgets.map(({ model, isHidden }) => [
    model.id, model.type, model.sharedModel.source, model.executionCount, isHidden,
  ]);
  return { cells, selected: notebook.selectedCells.map((cell) => notebook.widgets.indexOf(cell)) };
}"""
SHORTCUTS = ["x", "d", "d", "b", "m", "ArrowLeft", "ArrowUp", "Shift+ArrowDown", "Shift+Enter"]


def click_from_another_cell(page, target):
    """The first click into a widget is the one after which JupyterLab takes the focus."""
    page.locator(".jp-Cell .cm-line").last.click()
    target.click()
    if target.evaluate("(el) => el.tagName == 'SELECT'"):
        page.keyboard.press("Escape")  # closes its list
    return page.evaluate(NOTEBOOK)


@pytest.mark.parametrize(
    "name, part",
    [
        *(("inspector", part) for part in (".lab-reply span", "select", ".lab-details", ".lab-legend")),
        *(("simulation", part) for part in ("input", ".lab-row:nth-child(3)", ".lab-sliders span")),
        *(("sampler", part) for part in ("input", "textarea", ".lablib-stop", ".lablib-extra th")),
        *(("haystack", part) for part in (".noUi-handle", ".noUi-base", ".widget-readout", "summary")),
        *(("log", part) for part in ("select", "label")),
    ],
)
def test_no_key_in_a_widget_edits_the_notebook_or_moves_its_selection(page, name, part):
    widget = Widget(page, name)
    before = click_from_another_cell(page, widget.box.locator(part).first)
    [cell] = before["selected"]
    assert before["cells"][cell][2].startswith("widgets.")
    for key in SHORTCUTS:
        page.keyboard.press(key)
    assert page.evaluate(NOTEBOOK) == before


def test_outside_a_widget_keys_are_still_jupyterlabs(page):
    before = click_from_another_cell(page, page.locator("th", has_text="hostile"))
    page.keyboard.press("ArrowUp")
    assert page.evaluate(NOTEBOOK)["selected"] == [before["selected"][0] - 1]


@pytest.mark.parametrize(
    "name, part, key, shown",
    [
        ("simulation", "input", "ArrowLeft", ".lab-sliders output"),
        ("inspector", "select", "ArrowDown", ".lab-legend"),
        ("cache", ".widget-slider:has-text('layer') .noUi-base", "ArrowLeft", ".widget-readout >> nth=1"),
        ("speculation", ".noUi-handle", "ArrowRight", ".widget-readout"),
        ("speculation", "select", "ArrowUp", ".lablib-age"),
    ],
)
def test_the_arrow_keys_move_the_control_that_was_clicked(page, name, part, key, shown):
    box = Widget(page, name).box
    click_from_another_cell(page, box.locator(part).first)
    before = box.locator(shown).first.text_content()
    page.keyboard.press(key)
    expect(box.locator(shown).first).not_to_have_text(before)


def test_saved_from_inside_a_widget_and_reopened_the_notebook_says_what_to_do(page):
    notes, unsaved = page.locator(".lablib-not-saved:visible"), page.locator(".lm-TabBar-tab.jp-mod-dirty")
    expect(notes).to_have_count(0)
    page.locator(".jp-Cell .cm-line").last.click()
    page.keyboard.type(" ")
    expect(unsaved).to_have_count(1)
    Widget(page, "inspector").box.locator(".lab-reply span").first.click()
    page.keyboard.press("Control+s")
    expect(unsaved).to_have_count(0)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    errors = page.get_by_text("model not found")
    expect(errors).to_have_count(len(CALLS))
    expect(errors.locator("visible=true")).to_have_count(0)
    expect(notes).to_have_count(len(CALLS))
