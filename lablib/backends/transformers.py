"""The back end that needs no server: a transformers model in lablib's own loop, with batches and prefixes."""

import hashlib
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from lablib import settings
from lablib.backends.protocol import SETTINGS, Backend, Reply, Request, with_seed
from lablib.background import ONE_PASS_AT_A_TIME
from lablib.fast import packed
from lablib.models.decoding import check_limit, decode, generate
from lablib.models.families import read_prefix
from lablib.models.kv_cache import shared_length
from lablib.models.loading import load
from lablib.models.model import Messages
from lablib.models.own_rules import OwnRules
from lablib.models.reply import GrowingReply
from lablib.models.trace import Trace
from lablib.prompting import OPENS_THINKING, split_thinking
from lablib.sampling import GREEDY, Sampler

BATCH_TOKENS = 20_000  # about 1.6 GB of keys and values for SmolLM2-360M in float32
OWN_TOKENS = 200  # a prompt with more than this to itself is a new text, and starts a new batch


def _fit_one_batch(prompts: list[list[int]], new_tokens: int) -> bool:
    longest = max(map(len, prompts))
    small_enough = len(prompts) * (longest + new_tokens) <= BATCH_TOKENS
    return small_enough and longest - shared_length(prompts[0], prompts[-1]) <= OWN_TOKENS


def _batches(prompts: list[list[int]], new_tokens: int) -> Iterator[slice]:
    first = 0
    for end in range(1, len(prompts) + 1):
        if end == len(prompts) or not _fit_one_batch(prompts[first : end + 1], new_tokens):
            yield slice(first, end)
            first = end


def _checksum(network: Any) -> str:
    """Changes with any weight. Hashing them all would take seconds, so it hashes the sums of short runs."""
    digest = hashlib.sha256()
    for tensor in (*network.parameters(), *network.buffers()):
        raw = tensor.detach().flatten().view(torch.uint8)
        whole = len(raw) - len(raw) % (8 * 127)
        digest.update(raw[:whole].view(torch.int64).view(-1, 127).sum(dim=1).cpu().numpy())
        digest.update(raw[whole:].cpu().numpy())
    return digest.hexdigest()


def _has_hooks(network: Any) -> bool:
    """Whether the user has hooked a layer or put in code of their own, as one does to steer a model."""
    layers, stock = list(network.modules()), ("torch.nn.", "transformers.", "lablib.")
    code = [h for m in layers for h in (type(m).forward, *(m._forward_hooks | m._forward_pre_hooks).values())]
    is_patched = any("forward" in vars(layer) for layer in layers)
    return is_patched or any(not str(getattr(each, "__module__", "")).startswith(stock) for each in code)


class Transformers(Backend):
    """A chat model that is loaded in this process. In 16 bits, a reply can depend on its batch."""

    def __init__(
        self, model: str | None = None, device: str | None = None, dtype: torch.dtype = torch.float32
    ) -> None:
        self.model = load(model, device, dtype)
        self.name = f"{self.model.name.rstrip('/').split('/')[-1]} (transformers)"
        self.window = self.model.window

    @property
    def identity(self) -> str:  # type: ignore[override]
        """The model as it is now, with any edits. What a hook does cannot be known, so it is never reused."""
        network, tokenizer = self.model.network, self.model.tokenizer
        with ONE_PASS_AT_A_TIME:
            weights = secrets.token_hex() if _has_hooks(network) else _checksum(network)
        parts = network.config.to_json_string(), network.generation_config.to_json_string()
        return f"{self.name} {weights} {network} {parts} {len(tokenizer)} {tokenizer.chat_template}"

    def smaller(self) -> "Transformers":
        """The course's small model in place of its usual one. Any other model stays."""
        if self.model.name != settings.CHAT_MODEL:
            return self
        packed.release()
        return Transformers(settings.SMALL_MODEL, self.model.network.device.type, self.model.network.dtype)

    def count_tokens(self, request: str | Messages | Request) -> int:
        """The prompt's length, chat template included."""
        return len(self.model.encode(self._prompt(with_seed(request, GREEDY))))

    def _prompt(self, request: Request) -> str:
        return self.model.chat(request.message, request.begin)

    def _split(self, request: Request, text: str) -> tuple[str, str]:
        """The thinking and the answer. Some templates open the thinking for the model."""
        if request.schema:
            return "", text
        is_open = OPENS_THINKING.split(self.model.chat(request.message).rstrip())[-1] == ""
        return split_thinking(f"<think>{text}" if is_open else text)

    def trace(
        self, prompt: str | Messages | Request, sampler: Sampler = GREEDY, max_new_tokens: int = 50
    ) -> Trace:
        """One reply, with what else was on offer at each step."""
        check_limit(max_new_tokens, sampler)
        request = with_seed(prompt, sampler)
        options: dict[str, Any] = {"stop": request.stop, "seed": request.seed, "constraint": request.schema}
        trace = generate(self.model, self._prompt(request), sampler, max_new_tokens, **options)
        thinking, answer = self._split(request, trace.text)
        return replace(trace, text=answer, thinking=thinking)

    def as_finished(
        self, requests: Sequence[Request], sampler: Sampler, max_new_tokens: int
    ) -> Generator[tuple[int, Reply], None, None]:
        """Each request's place with its reply, as soon as it leaves its batch. Times are from its start."""
        check_limit(max_new_tokens, sampler)
        model, prefix = self.model, None
        requests = [with_seed(request, sampler) for request in requests]
        prompts = [model.prompt_ids(self._prompt(request), max_new_tokens) for request in requests]
        applied = {name: getattr(sampler, name) for name in SETTINGS}
        applied |= OwnRules(model, max_new_tokens, sampler).saved
        for batch in _batches(prompts, max_new_tokens):
            started, first_token = time.perf_counter(), 0.0
            # The prefix outlives the batch, because the next one often asks about the same text.
            shared = prompts[batch][0][: max(1, shared_length(*prompts[batch]))]
            prefix = read_prefix(model, shared, prefix)
            growing = [
                GrowingReply(model, ids, max_new_tokens, request.stop, request.schema)
                for ids, request in zip(prompts[batch], requests[batch], strict=True)
            ]
            for number in decode(model, growing, sampler, [r.seed or 0 for r in requests[batch]], prefix):
                place, reply = batch.start + number, growing[number]
                first_token = first_token or time.perf_counter() - started
                if reply.ended:
                    thinking, text = self._split(requests[place], reply.text)
                    finished = Reply(
                        *(self.name, text, len(prompts[place]), len(reply.steps), reply.ended == "length"),
                        thinking=thinking,
                        finish_reason=reply.ended,
                        logprobs=[step.logprob for step in reply.steps],
                        remark=reply.trace().overruling,
                        settings=applied | {"seed": requests[place].seed},
                        seconds_to_first_token=first_token,
                        seconds=time.perf_counter() - started,
                    )
                    yield place, finished
