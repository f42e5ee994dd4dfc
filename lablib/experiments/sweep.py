"""Running many requests with a progress line, keeping each reply on disk so that none is made twice."""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from lablib import settings
from lablib.backends.protocol import Backend, Reply, Request, with_seed
from lablib.errors import require
from lablib.models.decoding import check_limit
from lablib.sampling import GREEDY, Sampler

CACHE_VERSION = 3  # raise it when the same request would get another reply, or `Reply` changes


@contextmanager
def _progress_line(is_wanted: bool) -> Iterator[Callable[[str], object]]:
    """A function that shows one line of plain text in place of the last. It leaves nothing behind."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if is_wanted and hasattr(shell, "kernel"):
        line = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)
        try:
            yield lambda text: line.update({"text/plain": text}, raw=True)
        finally:
            line.update({"text/plain": ""}, raw=True)
    else:
        with tqdm(
            bar_format="{desc}", leave=False, file=sys.stdout, disable=None if is_wanted else True
        ) as bar:
            yield bar.set_description_str


def _cache_file(identity: str, request: Request, sampler: Sampler, max_new_tokens: int) -> Path:
    key = [CACHE_VERSION, identity, asdict(request), type(sampler).__name__, asdict(sampler), max_new_tokens]
    return settings.cache_dir() / f"{hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()}.json"


def _stored(file: Path) -> Reply | None:
    try:
        return Reply(**json.loads(file.read_bytes()) | {"cached": True})
    except (FileNotFoundError, ValueError, TypeError):  # never made, or interrupted while it was written
        return None


def sweep(
    backend: Backend,
    requests: Sequence[Request],
    max_new_tokens: int,
    sampler: Sampler = GREEDY,
    title: str = "",
    on_reply: Callable[[Request, Reply], object] | None = None,
) -> list[Reply]:
    """A reply to each request. After an interruption, calling it again goes on from what was finished.

    Under a sampler, that holds for requests with a `seed`: one without is a new draw each time.
    `on_reply` gets each request with its reply as soon as there is one, and then nothing is printed.
    """
    check_limit(max_new_tokens, sampler)
    require(sampler.custom is None, "A sweep cannot cache the replies of a custom filter. Leave it out.")
    require(not isinstance(requests, str | Request), "sweep takes a list of requests.")
    require(hasattr(backend, "replies"), 'This takes a back end, such as lablib.connect("transformers").')
    given = list(requests)
    seeded = [with_seed(request, sampler) for request in given]
    as_given, identity, title = dict(zip(seeded, given, strict=True)), backend.identity, title or backend.name
    files = {request: _cache_file(identity, request, sampler, int(max_new_tokens)) for request in seeded}
    stored = {request: _stored(file) for request, file in files.items()}
    done = {request: reply for request, reply in stored.items() if reply}
    missing = [request for request in files if request not in done]
    if on_reply:
        for request, reply in done.items():
            on_reply(as_given[request], reply)
    elif done:
        print(f"{title}: {len(done)} of {len(files)} replies are cached.")
    started = time.monotonic()

    def meter(count: int) -> str:
        return tqdm.format_meter(count, len(missing), time.monotonic() - started, prefix=title, unit="reply")

    # A user's back end may have no base class.
    as_finished = getattr(type(backend), "as_finished", Backend.as_finished)
    with (
        _progress_line(bool(missing) and not on_reply) as show,
        closing(as_finished(backend, missing, sampler, max_new_tokens)) as finishing,
    ):
        show(meter(0))
        for count, (place, reply) in enumerate(finishing, 1):
            request = missing[place]
            is_aborted = reply.hit_limit and reply.finish_reason not in ("", "length")
            if not is_aborted and (reply.text or reply.new_tokens):  # the others are asked again
                files[request].write_text(json.dumps(asdict(reply)), encoding="utf-8")
            done[request] = reply
            show(meter(count))
            if on_reply:
                on_reply(as_given[request], reply)
    notes = [reply.note for reply in done.values() if reply.note]
    if notes and not on_reply:
        print(f"{title}: {len(notes)} of {len(done)} replies have a note. The first: {notes[0]}")
    return [done[request] for request in seeded]
