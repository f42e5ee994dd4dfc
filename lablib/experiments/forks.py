"""What a reply would have become, had one of its tokens been another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lablib.backends.protocol import Backend, Request
from lablib.errors import require
from lablib.models.decoding import generate_batch
from lablib.models.families import read_prefix
from lablib.models.model import Messages, Model
from lablib.models.reply import GrowingReply
from lablib.models.text import is_partial
from lablib.models.trace import Trace
from lablib.sampling import GREEDY


def force(
    model: Model,
    trace: Trace,
    changes: Sequence[tuple[int, int]],
    max_new_tokens: int = 50,
    *,
    on_text: Callable[[int, str], object] | None = None,
) -> list[Trace]:
    """For each (position, token): the reply up to there, that token, then greedy decoding. Whole replies.

    The original is read once, and every fork starts from that cache.
    `max_new_tokens` counts from the forced token, and no stop string applies.
    """
    require(isinstance(model, Model), "force takes a model from lablib.load. For a back end, use force_text.")
    is_free = all(step.allowed_mass is None for step in trace.steps)
    require(is_free, "A reply under a constraint cannot be forked.")
    for position, _ in changes:
        require(0 <= position < len(trace.steps), f"The reply has no position {position}.")
    forks = generate_batch(
        model,
        [[*trace.prompt_ids, *trace.ids[:position]] for position, _ in changes],
        max_new_tokens=max_new_tokens,
        prefix=read_prefix(model, [*trace.prompt_ids, *trace.ids]),
        first_tokens=[token for _, token in changes],
        on_text=on_text,
    )
    whole = []
    for (position, _), fork in zip(changes, forks, strict=True):
        reply = GrowingReply(model, trace.prompt_ids, position + max_new_tokens)
        for step in (*trace.steps[:position], *fork.steps):
            reply.add(step)
        whole.append(reply.trace())
    return whole


def force_text(
    backend: Backend,
    question: str | Messages | Request,
    trace: Trace,
    position: int,
    piece: str,
    max_new_tokens: int = 50,
) -> Trace:
    """`force` for a server, which takes no token ids: it is asked to go on from the changed text.

    It cuts that text into tokens afresh, so it may not read `piece` as the one token that was on offer.
    """
    require(not isinstance(backend, Model), "force_text takes a back end. For a model, use force.")
    require(0 <= position < len(trace.steps), f"The reply has no position {position}.")
    request = question if isinstance(question, Request) else Request(question)
    require(not request.schema, "A reply under a schema cannot be forked.")
    step = trace.steps[position]
    offered = [each for each in step.top if each.piece == piece]
    require(offered, f"{piece!r} was not among the top tokens at position {position}.")
    ends = getattr(getattr(backend, "model", None), "eos_ids", ())  # a server's end token has no text
    is_text = piece and not is_partial(piece) and offered[0].token not in ends
    require(is_text, "A back end cannot go on from an end token, or part of a character.")
    require(backend.can_begin, f"{backend.name} cannot continue a reply that is begun for it.")
    logprob = math.log(offered[0].prob) if offered[0].prob else -math.inf
    forced = replace(step, token=offered[0].token, logprob=logprob, text=piece, piece=piece)
    steps = (*trace.steps[:position], forced)
    begin = "".join(each.text for each in steps)
    rest = backend.trace(replace(request, begin=request.begin + begin), GREEDY, max(1, max_new_tokens - 1))
    return replace(rest, prompt_ids=trace.prompt_ids, steps=(*steps, *rest.steps), text=begin + rest.text)
