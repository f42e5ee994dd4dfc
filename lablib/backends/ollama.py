"""The back end for an Ollama server, with every default that could skew an experiment overruled."""

import os
import re
from contextlib import closing
from typing import Any

import httpx
from tqdm.auto import tqdm

from lablib import settings
from lablib.backends.connection import Connection, ServerError, address_of
from lablib.backends.protocol import Request
from lablib.backends.server import OLLAMA, Options, Server
from lablib.backends.stream import Stream
from lablib.models.model import Messages, open_calls

HONOURS_TRUNCATE = (0, 12, 6)
# These run on Ollama's own engine, which in 0.24 has no penalties.
OWN_ENGINE = ("gemma3", "gptoss", "gpt-oss", "qwen3")
PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
BESIDE_OPTIONS = ("format", "think", "truncate", "shift", "logprobs", "top_logprobs")
REMEDIES: dict[int | None, str] = {
    None: "Start or restart it with `python start.py ollama` or `ollama serve`, or correct OLLAMA_HOST.",
    **dict.fromkeys((401, 403), "Run `ollama signin` for a cloud model, or ask whoever runs the server."),
    **dict.fromkeys((429, 503), "It is busy, or you are over your limit. Wait, and run this again."),
    500: "If it has crashed, restart it with `ollama serve`.",
}


def _url(host: str | None) -> httpx.URL:
    """A host as Ollama's own tools read it: with no scheme, its port is 11434 unless it says otherwise."""
    host = (host or os.environ.get("OLLAMA_HOST") or "").strip()
    try:
        url = httpx.URL(host if "://" in host else f"http://{host}")
    except httpx.InvalidURL:
        raise ServerError("That is not an Ollama server's address. Correct OLLAMA_HOST.") from None
    if "://" not in host and not re.search(r":\d+(/|$)", host):
        url = url.copy_with(port=11434)
    # Where a server listens is not an address to call.
    return url.copy_with(host="127.0.0.1") if url.host in ("", "0.0.0.0", "::") else url


def _connect(host: str | None, model: str, timeout: float) -> Connection:
    url = _url(host)
    is_named = os.environ.get("OLLAMA_HOST") and url == _url(None)
    key = os.environ.get("OLLAMA_API_KEY", "") if is_named or address_of(url) == "https://ollama.com" else ""
    fetch = " or `python start.py fetch --ollama`" if model == settings.ollama_model() else ""
    remedies = REMEDIES | {404: f"Get the model with `ollama pull {model}`{fetch}."}
    # A client with a transport of its own ignores proxy variables, as a local server needs.
    return Connection(url, key.strip(), timeout, "Ollama server", remedies, transport=httpx.HTTPTransport())


def pull(model: str, host: str | None = None) -> None:
    """Have the server download a model."""
    with tqdm(desc=model, unit="B", unit_scale=True) as bar:
        for news in _connect(host, model, 300).parts("api/pull", {"model": model, "stream": True}):
            bar.total = news.get("total")
            bar.update(news.get("completed", 0) - bar.n)


class Ollama(Server):
    """`timeout` is the longest silence to put up with. Reading a long prompt on a CPU can take minutes.

    The server takes one request at a time unless its OLLAMA_NUM_PARALLEL is set, hence the low `parallel`.
    """

    kind = OLLAMA
    words = {"repetition_penalty": "repeat_penalty", "max_tokens": "num_predict"}

    def __init__(
        self,
        model: str | None = None,
        host: str | None = None,
        window: int = 8192,
        timeout: float = 300,
        parallel: int = 1,
    ) -> None:
        self.model = model or settings.ollama_model()
        super().__init__(_connect(host, self.model, timeout), parallel)
        self.name = f"{self.model} (Ollama)"
        about = next(self.connection.parts("api/show", {"model": self.model}, seconds=10))
        facts = about.get("model_info") or {}
        self.window = min([window, *(size for key, size in facts.items() if key.endswith(".context_length"))])
        version = re.findall(r"\d+", str(self.connection.page("api/version").get("version", "")))
        self.cuts_in_silence = tuple(map(int, version[:3])) < HONOURS_TRUNCATE
        self.may_ignore = PENALTIES if str(facts.get("general.architecture")).startswith(OWN_ENGINE) else ()
        # It is off unless the Modelfile sets it, and newer servers refuse a request that so much as names it.
        self._typical_p = {"typical_p": 1.0} if "typical_p" in str(about.get("parameters")) else {}

    def _object_to(self, settings: str) -> None:
        self._warn(f"Some versions of Ollama ignore the penalties for {self.model}, and 0.24 is one.")

    def _overruling(self, options: Options, request: Request) -> Options:
        # Without `truncate` and `shift`, a long prompt silently loses its front.
        options |= {"num_ctx": self.window, "repeat_last_n": self.window, "truncate": False, "shift": False}
        schema = {"format": request.schema.schema} if request.schema else {}
        return options | {"think": False} | self._typical_p | schema

    def messages(self, request: Request) -> list[dict[str, Any]]:
        """What is sent. Ollama takes a tool call's arguments as data, and not as text."""
        messages = super().messages(request)
        open_calls(messages)
        return messages

    def _post(self, messages: Messages, stream: Stream) -> None:
        body = {name: value for name, value in stream.sent.items() if name in BESIDE_OPTIONS}
        body["options"] = {name: value for name, value in stream.sent.items() if name not in BESIDE_OPTIONS}
        body |= {"model": self.model, "messages": messages, "stream": True}
        try:
            with closing(self.connection.parts("api/chat", body)) as parts:
                for part in parts:
                    stream.add_ollama(part)
        except ServerError as error:
            if stream.parts and "token repeat limit" in error.said:
                return
            raise
        if not (stream.finish_reason or stream.is_looping):  # at a loop, 0.24 only ends the stream
            raise self.connection.fault("broke off")
