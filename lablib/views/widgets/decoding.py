"""Widgets for choosing tokens: by hand, with a sampler, and against the model's own choice."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any

import ipywidgets as ui
from IPython.display import HTML

from lablib.backends.protocol import Backend
from lablib.errors import require
from lablib.experiments.forks import force, force_text
from lablib.models.decoding import generate
from lablib.models.model import Messages, Model, as_messages
from lablib.models.trace import Trace
from lablib.sampling import GREEDY, Sampler
from lablib.views import colouring, show
from lablib.views.canvas import visible
from lablib.views.live import InspectorView, SamplerView, cut_off
from lablib.views.panel import Panel, end_of, folded, menu, row, text_box

SLIDERS = {
    "temperature": (1.0, 0.05, 3, 0.05),
    "top_k": (0, 0, 100, 1),
    "top_p": (0.9, 0.05, 1, 0.01),
    "min_p": (0.0, 0, 0.5, 0.01),
}


def token_by_token(model: Model, prompt: str, choices: int = 8) -> Any:
    """Be the sampler: pick each next token from the model's likeliest."""
    panel, box = Panel(), text_box("prompt", prompt)
    state = SimpleNamespace(prompt="", chosen=[], offered=[])

    def offer(prompt: str, chosen: list[int]) -> HTML:
        has_ended = bool(chosen) and chosen[-1] in model.eos_ids
        offered, labels = [], []
        if not has_ended:
            top = model.next_logits(model.prompt_ids(prompt) + chosen).softmax(dim=-1).topk(choices)
            offered = top.indices.tolist()
            for token, prob in zip(offered, top.values.tolist(), strict=True):
                name = "[end]" if token in model.eos_ids else visible(model.piece(token))
                labels.append(f"{name}  {prob:.1%}")
        state.prompt, state.chosen, state.offered = prompt, chosen, offered
        for button, label in zip(buttons, labels or ["–"] * choices, strict=True):
            button.description = label
        text = "".join(model.pieces(model.encode(prompt) + chosen[: len(chosen) - has_ended]))
        note = colouring.bytes_note([model.piece(token) for token in offered])
        if has_ended:
            note = "You chose the end-of-sequence token, so the text is over. Undo, or start again."
        return show.render("continued", prompt, text.removeprefix(prompt), note)

    def pick(place: int) -> HTML | None:
        require(state.prompt, "Press Start again first.")
        return offer(state.prompt, [*state.chosen, state.offered[place]]) if state.offered else None

    def start() -> HTML:
        return offer(panel.read_text(box), [])

    buttons = [panel.button("", partial(pick, place)) for place in range(choices)]
    actions = {"Start again": start, "Undo": lambda: offer(state.prompt, state.chosen[:-1])}
    panel.run(start)
    return panel.box("tokens", box, panel.buttons(actions), row(*buttons))


def sampler(model: Model, prompt: str, settings: Sequence[str] = ("top_k", "top_p", "min_p")) -> Any:
    """Sliders over one real distribution. The browser reshapes logits that were read once."""
    require(set(settings) <= set(SLIDERS), f"The settings can be any of: {', '.join(SLIDERS)}.")
    view = SamplerView({name: SLIDERS[name] for name in SLIDERS if name in settings})
    panel, box, seeds = Panel(view), text_box("prompt", prompt), count()

    def read() -> None:
        text = panel.read_text(box)
        view.show(end_of(text), model.next_logits(text), model.piece)
        panel.draw()

    def write() -> None:
        used, text, note, seed = dict(view.settings), panel.read_text(box), "Stopped.", next(seeds)
        read()
        try:
            note = cut_off(generate(model, text, Sampler(**used), 40, seed=seed, on_text=panel.stream))
        finally:
            if panel.written or not note:
                written = show.render("continued", end_of(text), panel.written, note)
                panel.record(used | {"seed": seed, "text": written})

    panel.run(read)
    return panel.box("sampler", box, panel.buttons({"Read the prompt": read, "Generate": write}))


def inspector(replies: Mapping[str, Trace], position: int = 0) -> Any:
    """Each {heading: reply} coloured by confidence, with all the numbers of the token that you choose."""
    require(isinstance(replies, Mapping), 'Give each reply a heading, as in inspector({"Mine": trace}).')
    view = InspectorView()
    view.show(replies, position)
    return view.add_class("lablib-widget").add_class("lablib-inspector")


def forks(model: Model | Backend, question: str | Messages, max_new_tokens: int = 40) -> Any:
    """Get a greedy reply, put another token in at any place, and see how the model goes on from there.

    `model` is from `lablib.load`, or a back end from `lablib.connect`. `question` may be a list of messages,
    with a system prompt and earlier turns. The last of them is the one to edit.
    """
    *earlier, last = as_messages(question)
    view = InspectorView()
    panel, box, other = Panel(view), text_box("question", last["content"]), menu("replace with")
    state = SimpleNamespace(messages=[], shown=[])  # `shown` holds (heading, reply)

    def offer(*_: object) -> None:
        number, place = view.chosen
        step, where = state.shown[number][1].steps[place], f"token {place}{' of the fork' if number else ''}"
        rivals = [each for each in step.top if not step.chose(each)]
        other.options = [(f"{visible(c.piece)}  {c.prob:.3f}  ({where})", (number, place, c)) for c in rivals]
        other.index = 0

    def answer() -> None:
        text = panel.read_text(box)
        messages = [*earlier, {**last, "content": text}]
        if isinstance(model, Model):
            reply = generate(model, model.chat(messages), GREEDY, max_new_tokens, on_text=panel.stream)
        else:
            reply = model.trace(messages, max_new_tokens=max_new_tokens)
            require(reply.steps, "The model wrote no answer. If it thinks first, allow more new tokens.")
        state.messages, state.shown = messages, [(f"The reply to “{end_of(text)}”", reply)]
        view.show(dict(state.shown), min(range(len(reply.steps)), key=lambda n: reply.steps[n].margin))
        offer()
        panel.draw()

    def regenerate() -> None:
        require(state.shown, "Press Answer first.")
        number, place, candidate = other.value
        heading, reply = state.shown[number]
        if isinstance(model, Model):
            (fork,) = force(model, reply, [(place, candidate.token)], max_new_tokens, on_text=panel.stream)
        else:
            fork = force_text(model, state.messages, reply, place, candidate.piece, max_new_tokens)
        change = f"“{visible(candidate.piece)}” as token {place}"
        change = f"{heading}, then {change}" if heading.startswith("With") else f"With {change}"
        state.shown = [(heading, reply), (change, fork)]
        view.show(dict(state.shown), place)
        panel.draw()
        panel.record({"question": folded(state.messages[-1]["content"]), "fork": change, "reply": fork.text})

    view.observe(offer, "chosen")
    turns = show.table([(each["role"], folded(each["content"])) for each in earlier], "role", "said")
    history = [ui.HTML(turns.data).add_class("jp-RenderedHTMLCommon")] if earlier else []
    forking = row(other, panel.button("Regenerate", regenerate))
    return panel.box("forks", *history, box, panel.buttons({"Answer": answer}), forking)
