import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, tensor

from labcourse.checks.compare import equal_parts
from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Fault, Mistake, Rng
from labcourse.checks.toys import Draw, Table, logs
from lablib.patterns import constrained_generate
from lablib.sampling import top_p_filter

REFUSED = "a ValueError"
DEAD_END = "If no token is allowed, there is nothing to draw. Raise ValueError."
UNLIKELY = "The allowed tokens' probabilities may round to 0. Mask the logits, with -inf."


def call(function: Callable[..., Any], model: Table, allowed: Table, *rest: Any) -> Any:
    try:
        return function(model, allowed, *rest)
    except ValueError:
        if not allowed.was_empty:
            raise
        return REFUSED
    except Diagnosed as stop:
        if allowed.was_empty and stop.fault.name == "draws from NaN":
            raise Diagnosed("goes on at a dead end", DEAD_END) from None
        if stop.fault.name == "draws from NaN" and model.rows.min() < -99:
            raise Diagnosed("masks after the softmax", UNLIKELY) from None
        raise


def judge(args: Args, want: Any, got: Any) -> Fault | None:
    if want is REFUSED:
        return None if got is REFUSED else Fault("does not raise at a dead end", DEAD_END)
    if got is REFUSED:
        return Fault("looks past the limit", "A reply that is at its limit needs no further mask.")
    return equal_parts("reply", "finished")(args, want, got)


def cases(rng: Rng) -> Cases:
    def masks(*rows: str) -> Table:
        return Table(tensor([[c == "y" for c in each] for each in rows]))

    def made(top_p: float) -> Args:
        allowed = masks(*("".join(rng.sample("yyy..", 5)) + "." for _ in range(4)), ".....y")
        draw = Draw(rng.uniform(0.1, 0.9))
        return Table(rng.normal(5, 6, scale=1), turn=True), allowed, top_p, draw, rng.randint(5, 99), 5

    keen = logs([0.6, 0.25, 0.1, 0.05])
    return {
        "draws only allowed tokens, until the end token": [
            (Table(keen), masks(".yy.", "...y"), 1.0, Draw(0.8), 5, 3),
            (Table(keen), masks(".y..", "y..."), 1.0, Draw(0.5), 5, 0),
            (Table(keen), masks("y..."), 1.0, Draw(0.5), 5, 0),
            *(made(1.0) for _ in range(4)),
        ],
        "masks before top-p": [
            (Table(keen), masks("y.yy", "...y"), 0.9, Draw(0.95), 5, 3),
            (Table(keen), masks(".yy.", "...y"), 0.5, Draw(0.8), 5, 3),
            *(made(top_p) for top_p in (0.5, 0.6, 0.7, 0.8)),
        ],
        "draws an allowed token, however unlikely": [
            (Table(tensor([[0.0, -200, -201]])), masks(".yy"), 1.0, Draw(0.5), 2, 0)
        ],
        "calls draw once for each token": [
            (Table(keen), masks("yyy."), 1.0, Draw(0.2, n), 20, 3) for n in (0, 0.37)
        ],
        "ends at the limit, and says that it is unfinished": [
            *((Table(keen), masks("y..y"), 1.0, Draw(0.5), limit, 3) for limit in (3, 1, 0)),
            *((Table(keen), masks(".y..", "...y"), 1.0, Draw(0.5), limit, 3) for limit in (1, 2)),
            (Table(keen), masks(".y..", "...."), 1.0, Draw(0.5), 1, 3),
        ],
        "raises ValueError at a dead end": [
            (Table(keen), masks(".y..", "...."), 1.0, Draw(0.5), 3, 3),
            (Table(keen), masks("...."), 0.9, Draw(0.5), 2, 3),
        ],
    }


def in_order(logits: Tensor, mask: Tensor, top_p: float) -> Tensor:
    return top_p_filter(logits.masked_fill(~mask, -math.inf), top_p)


def generated(
    *args: Any, cut: Callable[..., Tensor] = in_order, at_dead_end: str = "raise", keeps_end: bool = False
) -> tuple[list[int], bool]:
    model, allowed, top_p, draw, limit, eos_id = args
    reply: list[int] = []
    for _ in range(limit):
        mask = allowed(reply)
        if not mask.any() and at_dead_end == "raise":
            raise ValueError
        if not mask.any() and at_dead_end == "return":
            break
        token = draw(cut(model(reply), mask, top_p).softmax(-1)) if mask.any() else 0
        if token == eos_id:
            return [*reply, token] if keeps_end else reply, True
        reply.append(token)
    return reply, False


run = constrained_generate
ROUNDS = "Count the rounds of your loop."
MISTAKES = {
    "masks after top-p": Mistake(
        "Top-p may keep only forbidden tokens, and then nothing is left. Mask first.",
        partial(generated, cut=lambda x, mask, p: in_order(top_p_filter(x, p), mask, 1)),
    ),
    "goes on at a dead end": Mistake(DEAD_END, partial(generated, at_dead_end="go on")),
    "returns quietly at a dead end": Mistake(
        "The caller would blame the limit. Raise ValueError.", partial(generated, at_dead_end="return")
    ),
    "does not apply the mask": Mistake(
        "masked_fill returns a new tensor: did you keep it?",
        partial(generated, cut=lambda x, mask, p: top_p_filter(x, p)),
    ),
    "cuts the allowed tokens": Mistake(
        "masked_fill acts where the mask is True. Use ~mask.",
        partial(generated, cut=lambda x, mask, p: in_order(x, ~mask, p)),
    ),
    "masks with 0": Mistake(
        "A logit of 0 still has a probability. Use -inf.",
        partial(generated, cut=lambda x, mask, p: top_p_filter(x * mask, p)),
    ),
    "uses one mask throughout": Mistake(
        "What is allowed depends on the reply so far.",
        lambda f, allowed, *rest: run(f, lambda _: allowed([]), *rest),
    ),
    "never feeds its output back": Mistake(
        "Give the model the reply so far.", lambda f, *rest: run(lambda _: f([]), *rest)
    ),
    "leaves out top-p": Mistake(
        "It comes after the mask, and before the draw.", lambda f, m, _, *rest: run(f, m, 1, *rest)
    ),
    "does not use draw": Mistake(
        "Let `draw` pick the token.", lambda f, m, p, _, *rest: run(f, m, p, lambda x: int(x.argmax()), *rest)
    ),
    "keeps the end token": Mistake(
        "It ends the reply without being part of it.", partial(generated, keeps_end=True)
    ),
    "calls a cut-off reply finished": Mistake(
        "Only the end token finishes a reply.", lambda *a: (run(*a)[0], True)
    ),
    "writes one token too many": Mistake(ROUNDS, lambda f, m, p, d, n, e: run(f, m, p, d, n + 1, e)),
    "writes one token too few": Mistake(ROUNDS, lambda f, m, p, d, n, e: run(f, m, p, d, n - 1, e)),
    "calls draw more than once for a token": Edge(
        "It is random, so a second call can give another token. Keep its result.", lambda a: a[3].stride > 0
    ),
    "fails when the allowed tokens are very unlikely": Edge(UNLIKELY, lambda a: a[0].rows.min() < -99),
}
CHECK = Check(
    constrained_generate,
    cases,
    MISTAKES,
    judge=judge,
    call=call,
    tells_nothing=lambda a: a[3].stride > 0 or a[0].rows.min() < -99,
)
