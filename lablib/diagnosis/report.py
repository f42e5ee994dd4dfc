"""Running the experiments, and saying what they found."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import jinja2
from tqdm import tqdm

from lablib.backends.connection import ServerError
from lablib.backends.protocol import Request
from lablib.backends.server import Server
from lablib.diagnosis.bench import REFUSED, Bench, Finding, Pair
from lablib.diagnosis.causes import EXPERIMENTS
from lablib.errors import BadInput, require
from lablib.models.decoding import check_limit
from lablib.models.loading import load
from lablib.models.model import Messages, Model
from lablib.models.text import BROKEN
from lablib.sampling import GREEDY
from lablib.views import show

MOST_PROMPTS = 20
# Between them, their replies hold line breaks, digits, punctuation and repeated words.
PROMPTS = ["Write a story about a dragon.", "List five fruits, with a few words on each."]
CONVERSATION = [
    {"role": "system", "content": "You are a patient teacher."},
    {"role": "user", "content": "Hello!"},
    {"role": "assistant", "content": "Hello. What shall we study?"},
    {"role": "user", "content": "Why is the sky blue?"},
]


def parting(pair: Pair) -> tuple[int, str] | None:
    """The reference's first token that the server did not write: its position, and the text before it."""
    theirs = pair.reply.content.strip()  # a server may trim white space, and half a character at the limit
    texts = ["", *(text.rstrip(BROKEN) for text in accumulate(step.text for step in pair.wanted.steps))]
    for position, text in enumerate(texts[1:]):
        if not (theirs.startswith(text.lstrip()) or theirs == text.strip()):
            return position, texts[position].lstrip()
    went_on = pair.wanted.ended == "eos" and theirs != texts[-1].strip()
    return (len(texts) - 2, texts[-1].lstrip()) if went_on else None


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Print it, let a notebook show it, or give it to `lablib.save_html`."""

    server: str
    reference: str
    findings: list[Finding]
    doubts: list[Finding]  # what could not be told, and why
    requests: int
    pairs: list[Pair] = field(repr=False)

    @property
    def causes(self) -> list[str]:
        """The names of the causes that were found."""
        return list(dict.fromkeys(finding.cause for finding in self.findings))

    @property
    def summary(self) -> str:
        """The verdict, and the first token at which the two sides part."""
        verdict = f"Found: {'; '.join(self.causes)}." if self.causes else "No cause was found."
        for number, pair in enumerate(self.pairs, 1):
            position, shared = parting(pair) or (None, "")
            if position is not None and not pair.reply.thinking:
                step, theirs = pair.wanted.steps[position], pair.reply.content.lstrip()[len(shared) :][:20]
                return (
                    f"{verdict}\nThe greedy replies to prompt {number} part at token {position}, after "
                    f"{shared[-40:]!r}. The model writes {step.piece!r}, with a margin of {step.margin:.2f}, "
                    f"and the server {f'writes {theirs!r}' if theirs else 'ends'}."
                ) + ("" if self.causes else " Rounding alone can turn a margin near 0, but not a wide one.")
        return f"{verdict}\nNo greedy reply parts from the model's."

    def __str__(self) -> str:
        found = [f"\nCause: {f.cause}.\nEvidence: {f.evidence}\nChange: {f.change}" for f in self.findings]
        doubts = [f"\nCannot tell: {doubt.cause}. {doubt.evidence}" for doubt in self.doubts]
        text = "\n".join([self.summary, *found, *doubts])
        # A terminal would obey an escape sequence in a server's text.
        return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

    def _repr_html_(self) -> str:
        noted = {each.cause for each in self.findings + self.doubts}
        clear = [cause for _, cause, *_ in EXPERIMENTS if cause not in noted]
        rows = []
        for pair in self.pairs:
            ours = show.coloured(pair.wanted, mark=(parting(pair) or [None])[0])
            theirs = show.coloured(pair.reply.trace(self.server))
            rows.append((pair.prompt.text, show.beside({"The model": ours, "The server": theirs})))
        return show.render("diagnosis", self, clear, rows).data


def diagnose(
    server: Server,
    reference: Model | str | os.PathLike[str],
    prompts: str | Sequence[str | Messages] = (),
    max_new_tokens: int = 32,
) -> Diagnosis:
    """Where a server from `lablib.connect` departs from the model that it should be serving, and why.

    `reference` is that model, or its name. Your `prompts`, each a text or a list of messages, are tried
    before three of lablib's, for `max_new_tokens` each.
    """
    require(isinstance(server, Server), 'Give a server: lablib.connect("openai", ...) or ("ollama", ...).')
    check_limit(max_new_tokens)
    is_one = isinstance(prompts, str) or any(isinstance(each, dict) for each in prompts)
    asked: list[Any] = [prompts] if is_one else list(prompts)
    require(len(asked) <= MOST_PROMPTS, f"diagnose takes at most {MOST_PROMPTS} prompts, not {len(asked)}.")
    model = reference if isinstance(reference, Model) else load(reference)
    require(model.tokenizer.chat_template, f"{model.name} is no chat model, so the server holds another.")
    asked += PROMPTS
    for prompt in asked:
        model.prompt_ids(model.chat(prompt), max_new_tokens)  # a bad prompt is refused before any request
    with suppress(jinja2.TemplateError, BadInput):  # some templates allow no system prompt
        asked += [CONVERSATION] if model.chat(CONVERSATION) else []

    server.check([Request(prompt) for prompt in asked], GREEDY, max_new_tokens)
    most = 5 + 4 * len(asked) + sum(requests for _, _, requests, _ in EXPERIMENTS)
    print(f"Sending at most {most} requests, all to {server.address}.", flush=True)
    file = sys.stdout if "ipykernel" in sys.modules else sys.stderr  # a notebook shows stderr as an error
    with tqdm(desc="Asking both sides", total=most, unit="request", leave=False, file=file) as progress:
        bench = Bench(server, model, max_new_tokens, progress)
        bench.pairs = pairs = [bench.compare(Request(prompt)) for prompt in asked]
        thinks = any(pair.reply.thinking for pair in pairs)
        for experiment, cause, _, needs_greedy in EXPERIMENTS:
            progress.set_description(f"Looking for {cause}")
            try:
                if not bench.pairs:
                    bench.note(cause, "No prompt fitted in the server's window.")
                elif needs_greedy and (thinks or "temperature" in bench.ignored):
                    bench.note(cause, f"The server {'thinks aloud' if thinks else 'cannot be made greedy'}.")
                else:
                    experiment(bench)
            except ServerError as error:
                if error.status not in (*REFUSED, 500):
                    raise
                bench.note(cause, f"An experiment failed. {error}")
    findings = [each for each in bench.findings if each.change]
    doubts = [each for each in dict.fromkeys(bench.findings) if each.cause not in [f.cause for f in findings]]
    return Diagnosis(server.name, model.name, findings, doubts, progress.n, pairs)
