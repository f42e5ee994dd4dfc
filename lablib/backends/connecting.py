"""Choosing a back end. The choice is made once, so an experiment never changes model part-way."""

import inspect
import os
from typing import Any

from lablib import settings
from lablib.backends.connection import ServerError
from lablib.backends.ollama import Ollama
from lablib.backends.openai import OpenAICompatible
from lablib.backends.protocol import Backend
from lablib.backends.transformers import Transformers
from lablib.errors import require


def _make(kind: type[Backend], model: str | None, options: dict[str, Any]) -> Backend:
    known = list(inspect.signature(kind).parameters)[1:]
    unknown = ", ".join(name for name in options if name not in known)
    require(not unknown, f"This back end takes no {unknown}. It takes: {', '.join(known)}.")
    return kind(model, **options)  # type: ignore[call-arg]


def connect(
    backend: str | None = None,
    model: str | None = None,
    device: str | None = None,
    *,
    base_url: str | None = None,
    **options: Any,
) -> Backend:
    """A chat model for the experiments. `backend` says where it runs:

    "transformers"  in this process, on `device`
    "ollama"        on an Ollama server
    "openai"        on any server with OpenAI's API, at `base_url`
    "auto"          on Ollama if that answers and has the model, and otherwise in this process

    A server takes the options `window`, `parallel` and `timeout`, and "openai" also takes `api_key`.
    """
    choice = settings.backend(backend)
    require(choice == "openai" or not base_url, 'base_url is for lablib.connect("openai", ...).')
    require("://" not in str(device), "The third argument is the device. Give an address as base_url=.")
    require(choice != "auto" or not options, f"Name a back end to give it {', '.join(options)}.")
    if choice == "openai":
        model = model or os.environ.get("LABLIB_OPENAI_MODEL")
        chosen = _make(OpenAICompatible, model, options | {"base_url": base_url})
    elif choice == "transformers":
        chosen = _make(Transformers, model, options | {"device": device})
    else:
        try:
            chosen = _make(Ollama, model, options)
        except ServerError:
            if choice == "ollama":
                raise
            chosen = Transformers(model, device)
    other = "ollama" if isinstance(chosen, Transformers) else "transformers"
    print(f"Using {chosen.name}, with a window of {chosen.window:,} tokens.", *chosen.remarks, sep="\n")
    print(f'To switch, call lablib.connect("{other}"), or pass model="..." for another model.')
    return chosen
