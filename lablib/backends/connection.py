"""Sending JSON to one server, and reading its answer. Each way in which that fails gets a plain message."""

import json
import math
import re
import time
from base64 import b64encode
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count
from typing import Any

import httpx

from lablib.errors import LabError, TooLong, require

Json = Mapping[str, Any]
Remedies = Mapping[int | None, str]  # what to do about each HTTP status, and under None about any other fault

TOO_LONG = re.compile(r"context.(size|length|window)|maximum model length|max_model_len", re.IGNORECASE)
STAND_IN_LENGTH = 20  # a key that is no longer, such as "not-needed", may be a model's own words
NO_DATA = re.compile(r":|event:|id:|retry:|(data:)?\s*(\[DONE\]\s*)?$")


class ServerError(LabError):
    """A server is not there, or refuses. If it refused, `status` is HTTP's, and `said` is its own words."""

    def __init__(self, message: str, status: int | None = None, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said


def streamed_objects(chunks: Iterable[str]) -> Iterator[Any]:
    """A streamed response has an object on each line, which OpenAI's API puts after "data:"."""
    unfinished = ""
    for chunk in chain(chunks, ["\n"]):
        # httpx's own iter_lines would also split a reply's text, at a character such as U+0085.
        *lines, unfinished = (unfinished + chunk).split("\n")
        yield from (json.loads(line.removeprefix("data:")) for line in lines if not NO_DATA.match(line))


def address_of(url: httpx.URL) -> str:
    """An address that may be shown: it has no password, and no query, which may hold a key."""
    return str(url.copy_with(userinfo=b"", query=None)).rstrip("/")


class Connection:
    """`timeout` is the longest silence to put up with. `kind` is for messages, and `options` are httpx's."""

    def __init__(
        self, url: httpx.URL, key: str, timeout: float, kind: str, remedies: Remedies, **options: Any
    ) -> None:
        require(key.isascii() and key.isprintable(), "The key holds a character that no key has.")
        self.address, self.timeout, self._kind, self._remedies = address_of(url), timeout, kind, remedies
        require(isinstance(timeout, int | float) and timeout > 0, "timeout must be a number of seconds.")
        key, login = (
            key.removeprefix("Bearer "),
            b64encode(f"{url.username}:{url.password}".encode()).decode(),
        )
        self._secrets = {key, url.password, login} - {""}
        self._client = httpx.Client(base_url=url, **options)
        self._client.headers["Connection"] = "close"  # a server may drop an idle one just as it is used again
        if key:
            self._client.headers["Authorization"] = f"Bearer {key}"

    def _refusal(self, status: int | None, error: Any) -> LabError:
        """A server's error as a plain message. It may quote the key: whole, or in part when it refuses it."""
        with suppress(ValueError, AttributeError):
            error = json.loads(error)
            error = error.get("error", error)
        about = error if isinstance(error, dict) else {"message": error}
        said = str(about.get("message", about or ""))
        for secret in self._secrets:  # a stand-in for a key, such as "x", is part of many words
            start = re.escape(secret[:12])
            pattern = rf"{re.escape(secret)}|{start}\S*" if secret[7:] else rf"(?<!\w){start}(?!\w)"
            said = re.sub(pattern, "[key]", said)
        said = "" if status in (401, 403) else " ".join(said.split())[:300].rstrip(".")
        if status not in (429, 503) and TOO_LONG.search(said):
            return TooLong(f"The prompt does not fit in the window of {self.address}: {said}. Shorten it.")
        cause = ": ".join(str(each) for each in (status, said) if each)
        message = f"{self.address} answered {cause}. {self._remedies.get(status, '')}".strip()
        return ServerError(message, status, f"{about.get('param') or ''} {said}")

    def _exchange(self, path: str, body: Json | None, seconds: float, retries: int) -> Iterator[Any]:
        method, timeout = "POST" if body else "GET", httpx.Timeout(seconds, connect=5)
        for tried in count():
            with self._client.stream(method, path, json=body, timeout=timeout) as response:
                if response.is_success:
                    text, is_streamed = response.iter_text(), body and body.get("stream")
                    yield from streamed_objects(text) if is_streamed else [json.loads("".join(text))]
                    return
                if response.next_request:  # a prompt goes only to the address that was given
                    other = address_of(response.next_request.url)
                    raise ServerError(
                        f"{self.address} redirects to {other}. If you trust that, connect to it."
                    )
                if tried == retries or not (response.status_code == 429 or response.is_server_error):
                    raise self._refusal(response.status_code, response.read().decode(errors="replace"))
            wait = response.headers.get("retry-after", "")
            time.sleep(min(int(wait), 60) if wait.isdecimal() else 2**tried)

    def parts(
        self, path: str, body: Json | None = None, seconds: float = math.inf, retries: int = 0
    ) -> Generator[dict[str, Any], None, None]:
        """The objects that it answers with: one, unless the body asks for a stream.

        `seconds` shortens the timeout. A busy or failing server is tried again, `retries` times.
        """
        seconds = min(seconds, self.timeout)
        try:
            for part in self._exchange(path, body, seconds, retries):
                part = {"data": part} if isinstance(part, list) else part  # as some list their models
                # Some gateways send their own error as a reply. It must not be cached with the key in it.
                has_key = any(each[STAND_IN_LENGTH:] and each in json.dumps(part) for each in self._secrets)
                if part.get("error") or part.get("object") == "error" or has_key:
                    raise self._refusal(None, json.dumps(part))
                yield part
        except (json.JSONDecodeError, AttributeError):
            raise self.fault("sent something that is not a model server's answer") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "If your own authority signed it, name that one's file in SSL_CERT_FILE."
                raise ServerError(f"The certificate of {self.address} is not trusted. {advice}") from None
            raise ServerError(f"No {self._kind} answers at {self.address}. {self._remedies[None]}") from None
        except httpx.TimeoutException:
            raise self.fault(f"sent nothing for {seconds:g} s") from None
        except httpx.HTTPError:
            raise self.fault("broke off") from None

    def fault(self, what: str) -> ServerError:
        """The error for a server that is there, and did this."""
        return ServerError(f"The {self._kind} at {self.address} {what}. {self._remedies[None]}")

    def page(self, path: str, body: Json | None = None) -> dict[str, Any]:
        """One of the server's own pages, which lie outside /v1. Gives {} where it has no such page."""
        root = str(self._client.base_url).rstrip("/").removesuffix("/v1")
        with suppress(LabError):
            return next(self.parts(f"{root}/{path}", body, seconds=math.inf if body else 20))
        return {}
