"""Opening a response that a server gave earlier, and that someone saved."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lablib.backends.connection import ServerError, streamed_objects
from lablib.backends.stream import Stream
from lablib.errors import BadInput, require
from lablib.models.trace import Trace
from lablib.spreadsheet import read_text


def _read_parts(file: str | os.PathLike[str]) -> Any:
    is_text = isinstance(file, str) and re.match(r"\s*(data: ?|\[\s*)?\{", file)
    text = str(file) if is_text else read_text(file, most_mb=50)
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, RecursionError):
        return list(streamed_objects([text]))
    raise BadInput(f"{str(file)[:200]} is not a saved response: it is not JSON, or it was cut short.")


def read_response(source: str | os.PathLike[str] | Mapping[str, Any] | Any, choice: int = 0) -> Trace:
    """A saved chat-completions or Ollama response, streamed or whole, as a `Trace`.

    `source` is a file, its JSON, a dictionary or a client's own object. `choice` picks among several replies.
    """
    found: Any = _read_parts(source) if isinstance(source, str | os.PathLike) else source
    stream, name, ids, has_others = Stream(), "a saved response", Counter[str](), False
    for each in found if isinstance(found, list | Iterator) else [found]:
        part = each.model_dump() if hasattr(each, "model_dump") else each
        require(isinstance(part, Mapping), "This is not a chat-completions or Ollama response.")
        error = part.get("message") if part.get("object") == "error" else part.get("error")
        require(not error, f"This response holds an error: {str(error)[:300]!r}.")
        ids.update([str(part["id"])] if part.get("id") else [])
        before, name = stream.finish_reason and len(stream.content), str(part.get("model") or name)
        try:
            if isinstance(part.get("choices"), list):
                ours = [each for each in part["choices"] if each.get("index", 0) == choice]
                stream.add_openai({**part, "choices": ours})
                has_others = has_others or ours != part["choices"]
            else:
                require("done" in part, "This is not a chat-completions or Ollama response.")
                stream.add_ollama({} if choice else part)
        except (ServerError, AttributeError):
            raise BadInput("This response is malformed: a field is missing, or of the wrong kind.") from None
        is_new = 1 < len(ids) < ids.total()  # some servers give each chunk an id of its own
        is_one = not is_new and before in ("", len(stream.content))
        require(is_one, "This holds several responses. Open one at a time.")
    require(stream.steps or stream.parts or stream.finish_reason, f"This holds no reply with index {choice}.")
    require(stream.steps or not stream.refusal, f"The model refused: {stream.refusal[:300]!r}.")
    require(stream.content or not stream.thinking, "This reply ended in its thinking. Allow more tokens.")
    require(
        stream.steps, 'This has no logprobs in the chat form: ask with "logprobs": true, "top_logprobs": 5.'
    )
    stream.new_tokens = None if has_others else stream.new_tokens  # the count is of all its replies together
    return stream.trace(name)
