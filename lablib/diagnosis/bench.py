"""A server and its reference model, side by side, and what has been found about them."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from tqdm import tqdm

from lablib.backends.connection import ServerError
from lablib.backends.protocol import Request
from lablib.backends.server import Server
from lablib.backends.stream import Stream
from lablib.models.decoding import generate
from lablib.models.model import Messages, Model
from lablib.models.trace import Step, Trace, record_steps
from lablib.sampling import GREEDY

REFUSED = (400, 422)  # what a server answers to a setting that it does not have
OFF = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
OFF_BEYOND_THE_API = {"top_k": 0, "min_p": 0, "repetition_penalty": 1}


@dataclass(frozen=True)
class Finding:
    """A cause, what shows it, and what to change. With no `change` it is a doubt, and not a finding."""

    cause: str
    evidence: str
    change: str = ""


@dataclass(frozen=True)
class Pair:
    """Each side's greedy reply to one prompt. The server was sent no other rule, so its own applied."""

    prompt: Request
    reply: Stream  # the server's
    wanted: Trace  # the reference's
    rendered: str | None  # what the server's template made of the prompt, if it says
    read: list[int] | None  # the prompt's tokens as the server read them, if they are known
    logits: Tensor  # (tokens + 1, vocabulary): the reference's, when it reads the server's reply
    steps: list[Step]  # the server's. If it gives no logprobs, the reference's numbers stand in for its own


class Bench:
    """Every request goes through here, and is counted. `length` is the limit of a pair's replies."""

    def __init__(self, server: Server, reference: Model, length: int, progress: tqdm) -> None:
        self.server, self.reference, self.length, self.progress = server, reference, length, progress
        self.pairs: list[Pair] = []
        self.findings: list[Finding] = []
        self.ignored: set[str] = set()  # settings on which no later experiment may rely
        self.top = 5
        first = self._try()
        if not (first.thinking or any(step.top for step in first.steps)):
            self.top = 0  # it has no logprobs
        self.off = OFF | (OFF_BEYOND_THE_API if self._try(**OFF_BEYOND_THE_API).finish_reason else {})
        self.window, self.defaults = server.own_window(), server.own_defaults()
        progress.update(3)

    def ask(self, prompt: str | Messages | Request, tokens: int, **settings: Any) -> Stream:
        """One request, with these settings and no others but a seed. It is greedy unless they say not."""
        self.progress.update()
        settings = {"temperature": 0, "seed": 1} | settings
        sent = {name: value for name, value in settings.items() if value is not None}
        return self.server.ask(prompt, tokens, sent, self.top)

    def _try(self, **settings: Any) -> Stream:
        try:
            return self.ask("Hello", 2, **settings)
        except ServerError as error:
            if error.status not in REFUSED:
                raise
            return Stream()

    def follow(self, prompt: list[int], reply: Stream) -> tuple[Tensor, Tensor]:
        """Have the reference read a reply. Gives its (tokens,) ids, and (tokens + 1, vocabulary) logits."""
        model = self.reference
        ids = [token for step in reply.steps for token in model.encode(step.text)]
        if model.decode(ids) != reply.content:  # no logprobs, or a tokenizer that must see the whole text
            ids = model.encode(reply.content)
        logits = model.logits(prompt + ids, last=len(ids) + 1)
        return logits.new_tensor(ids).long(), logits

    def compare(self, asked: Request) -> Pair:
        """Ask both sides the same."""
        model, prompt = self.reference, Request(self.server.messages(asked))
        self.progress.update()
        rendered, reply = self.server.rendered(prompt), self.ask(prompt, self.length)
        count = reply.prompt_tokens
        # Some templates have a switch for thinking, and either of its positions is the model's own.
        texts = [model.chat(prompt.message, prompt.begin, think) for think in (False, True)]
        text = min(texts, key=lambda each: abs(len(model.encode(each)) - (count or 0)))
        wanted = generate(model, text, GREEDY, self.length)
        # A server may show its prompt without the start token that it then adds.
        whole = text if f"{model.tokenizer.bos_token}{rendered}" == text else rendered or text
        guesses = model.encode(rendered or text), model.prompt_ids(whole)
        read = next((ids for ids in guesses if count in (len(ids), None)), None)
        ids, logits = self.follow(read or list(wanted.prompt_ids), reply)
        steps = [step for step in reply.steps if step.top]
        if read and len(ids) and not steps:
            steps = record_steps(model, logits[:-1], ids)
        return Pair(prompt, reply, wanted, rendered, read, logits, steps)

    def before(self, pair: Pair, position: int) -> set[str]:
        """The tokens that came before this step of the server's reply, which a penalty would lower."""
        prompt = map(self.reference.piece, pair.read or pair.wanted.prompt_ids)
        return {*prompt, *(step.piece for step in pair.steps[:position])}

    def note(self, cause: str, evidence: str, change: str = "") -> None:
        """Write down a finding, or a doubt."""
        self.findings.append(Finding(cause, evidence, change))
