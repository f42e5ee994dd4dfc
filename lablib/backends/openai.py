"""The back end for any server that speaks OpenAI's chat API: vLLM, llama-server, Ollama, OpenAI itself.

They differ in what they accept, and most say nothing of a setting that they ignore. So it first finds out
which server it has.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import httpx

from lablib.backends.connection import Connection, ServerError, address_of
from lablib.backends.protocol import Request
from lablib.backends.server import (
    BEGUN,
    LLAMA,
    NO_STOP,
    OLLAMA,
    OPENAI,
    UNKNOWN,
    VLLM,
    Options,
    Server,
    prompt_bytes,
)
from lablib.backends.stream import Stream
from lablib.errors import BadInput, require, require_whole
from lablib.models.model import Messages
from lablib.sampling import GREEDY

OWNERS = {"llamacpp": LLAMA, "vllm": VLLM}  # what a list of models says under `owned_by`
WORDS = {LLAMA: {"repetition_penalty": "repeat_penalty"}, OPENAI: {"max_tokens": "max_completion_tokens"}}
BEYOND_THE_API = ("top_k", "min_p", "repetition_penalty")
OPENAI_HOST = "api.openai.com"
ASSUMED_WINDOW = 8192
# What llama-server has cached changes its rounding, and so its reply. A short prompt can do without.
READ_AFRESH_BYTES = 200
MOST_STOPS = 4  # OpenAI's limit. Any others are applied here
ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
REMEDIES = {
    None: "Check that it runs, and that the address is right.",
    401: "It needs a valid key. Pass api_key=, or set OPENAI_API_KEY, with this address in OPENAI_BASE_URL.",
    403: "The key has no right to this. Check api_key or OPENAI_API_KEY.",
    404: "Check the model's name, and that the address ends in /v1.",
    429: "It is busy, or the account is over its limit. Wait, or connect with a lower `parallel`.",
    503: "It is busy, or still loading. Wait, or connect with a lower `parallel`.",
}
REMARKS = {
    OLLAMA: "Through /v1, Ollama applies its own top-k (40 by default) and repetition penalty. "
    'lablib.connect("ollama") turns them off.',
    UNKNOWN: "This server may apply a top-k or a penalty of its own, and lablib cannot tell.",
}
NO_WINDOW = "The server does not give its window, so that is assumed. Pass window= to set it."


def _connect(base_url: str | None, key: str | None, timeout: float) -> Connection:
    try:
        usual = httpx.URL(os.environ.get("OPENAI_BASE_URL", "").strip() or f"https://{OPENAI_HOST}/v1")
        url = httpx.URL(base_url.strip()) if base_url else usual
    except httpx.InvalidURL:
        raise BadInput("That is not a server's address. Correct base_url, or OPENAI_BASE_URL.") from None
    require(url.scheme in ("http", "https") and url.host, "base_url must begin with http:// or https://.")
    require(not url.query, "base_url cannot have a query. Pass a key as api_key=.")
    # The environment's key and account belong to the environment's address, and go to no other.
    own: Mapping[str, str] = os.environ if address_of(url) == address_of(usual) else {}
    key = (key or own.get("OPENAI_API_KEY", "")).strip()
    require(key or url.host != OPENAI_HOST, "Give your server's base_url, or set OPENAI_API_KEY for OpenAI.")
    account = {header: own[name] for header, name in ACCOUNT.items() if own.get(name)}
    # A proxy could not reach a local server, and a client with a transport of its own uses none.
    transport = httpx.HTTPTransport() if url.host in ("localhost", "127.0.0.1", "::1") else None
    return Connection(url, key, timeout, "server", REMEDIES, headers=account, transport=transport)


class OpenAICompatible(Server):
    """`window` is needed only where the server does not give its own. `timeout` is the longest silence."""

    def __init__(
        self,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        window: int | None = None,
        parallel: int = 4,
        timeout: float = 300,
    ) -> None:
        if window is not None:
            require_whole("window", window, 2)
        super().__init__(_connect(base_url, api_key, timeout), parallel)
        listed = self._list_models(is_needed=not model)
        names = ", ".join(list(listed)[:10])
        require(model or len(listed) == 1, f"Say which model to use. {self.address} has: {names or 'none'}.")
        self.model = model or next(iter(listed))
        self.listing = listed.get(self.model) or listed.get(f"{self.model}:latest") or {}
        self.kind = self._identify(listed)
        if self.kind not in (UNKNOWN, OPENAI) and not self.listing:  # llama-server answers under any name
            aliases = [alias for each in listed.values() for alias in each.get("aliases") or ()]
            require(self.model in aliases, f"{self.address} has no model {model!r}. It has: {names}.")
        where = "Ollama /v1" if self.kind == OLLAMA else self.kind
        self.name = f"{PureWindowsPath(self.model).name} ({where})"  # it may be a path on any system
        self.cuts_in_silence = self.kind in (OLLAMA, UNKNOWN)
        self.may_ignore = () if self.kind in (LLAMA, VLLM) else BEYOND_THE_API
        self.thinks = None if self.kind in (VLLM, UNKNOWN) else False  # the others send thinking apart
        self.words = WORDS.get(self.kind, {})

        self._slots = self._about().get("total_slots") or self.parallel
        stated = self.own_window()
        self.is_window_assumed = not (window or stated)
        self.window = min(filter(None, [window, stated]), default=ASSUMED_WINDOW)
        self.remarks = [REMARKS[self.kind]] if self.kind in REMARKS else []
        self.remarks += [NO_WINDOW] if self.is_window_assumed else []

    def _list_models(self, is_needed: bool) -> dict[str, dict[str, Any]]:
        try:
            listed = next(self.connection.parts("models", seconds=20))
            return {str(each["id"]): each for each in listed.get("data") or ()}
        except (KeyError, TypeError):
            raise self.connection.fault("sent something that is not a list of models") from None
        except ServerError as error:
            if is_needed or error.status not in (400, 403, 404, 405, 501):
                raise
        return {}  # a gateway may offer nothing but the chat itself

    def _identify(self, listed: dict[str, dict[str, Any]]) -> str:
        if httpx.URL(self.address).host == OPENAI_HOST:
            return OPENAI
        owners = [OWNERS[each["owned_by"]] for each in listed.values() if each.get("owned_by") in OWNERS]
        if owners:
            return owners[0]
        return OLLAMA if "version" in self.connection.page("api/version") else UNKNOWN

    @cached_property
    def can_begin(self) -> bool:  # type: ignore[override]
        """Whether a last assistant turn is continued. If not, the tokens that close it get counted too."""
        if self.kind in (LLAMA, VLLM, OPENAI):
            return self.kind != OPENAI and super().can_begin
        with suppress(ServerError):
            plain, begun = (
                self._exchange(BEGUN[:turns], self._options({}, 1, 0)).prompt_tokens or 0 for turns in (1, 2)
            )
            return 1 <= begun - plain <= 2
        return False

    def _object_to(self, settings: str) -> None:
        advice = ', or use lablib.connect("ollama")' if self.kind == OLLAMA else ""
        require(self.kind == UNKNOWN, f"{self.name} would ignore {settings}. Leave it out{advice}.")
        self._warn(f"OpenAI's API has no {settings}, and lablib cannot tell whether {self.address} obeys it.")

    def _at_once(self, requests: Sequence[Request], max_new_tokens: int) -> int:
        if self.kind != LLAMA:
            return self.parallel
        # Its slots may share one window. A token is seldom under two bytes.
        longest = max(map(prompt_bytes, requests), default=0) // 2
        return max(1, min(self.parallel, self._slots, self.window // (longest + 50 + max_new_tokens)))

    def count_tokens(self, request: str | Messages | Request) -> int:
        """The prompt's length. llama-server can count without running the model."""
        prompt = self.rendered(request) if self.kind == LLAMA else None
        counted = self.connection.page("tokenize", {"content": prompt, "add_special": True}) if prompt else {}
        return len(counted.get("tokens") or ()) or super().count_tokens(request)

    def _options(self, settings: Mapping[str, Any], max_new_tokens: int, top: int) -> Options:
        options = super()._options(settings, max_new_tokens, top)
        if self.kind == VLLM and options.get("top_k") == 0:
            options["top_k"] = -1
        return options | {"stream_options": {"include_usage": True}}

    def _overruling(self, options: Options, request: Request) -> Options:
        if "stop" in options:
            options["stop"] = options["stop"][:MOST_STOPS]
        if request.schema:
            wanted = {"name": "reply", "strict": True, "schema": request.schema.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": wanted}
        if self.kind == LLAMA:  # its own order has temperature last
            order = ["penalties", "temperature", "top_k", "top_p", "min_p"]
            off = {"stop": NO_STOP, "mirostat": 0, "dynatemp_range": 0, "ignore_eos": False}
            off["cache_prompt"] = prompt_bytes(request) > READ_AFRESH_BYTES
            return off | options | {"repeat_last_n": self.window, "samplers": order}
        # A server that has no such setting may refuse its very name.
        unused = [name for name in self.may_ignore if options[name] == getattr(GREEDY, name)]
        return {name: value for name, value in options.items() if name not in unused}

    def _post(self, messages: Messages, stream: Stream) -> None:
        # Streamed, so that a silence can be timed, and because llama-server then echoes no begun reply.
        body = {**stream.sent, "model": self.model, "messages": messages, "stream": True}
        if self.kind == VLLM and messages[-1]["role"] == "assistant":
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        with closing(self.connection.parts("chat/completions", body, retries=3)) as parts:
            for part in parts:
                stream.add_openai(part)
        # Ollama gives up a reply that repeats one token, and then ends the stream with no reason.
        if not (stream.finish_reason or (self.kind == OLLAMA and stream.is_looping)):
            raise self.connection.fault("broke off")
