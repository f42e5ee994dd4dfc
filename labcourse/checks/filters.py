"""What the checks of filters share. A filter's contract allows any choice among tied tokens."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from labcourse.checks.report import row
from labcourse.checks.spec import Args, Cases, Check, Fault, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES, has_ties
from labcourse.checks.toys import VOCABULARY

CUT = -math.inf
Filter = Callable[[Tensor, Any], Tensor]
# From one row of logits and the setting, the fewest and the most tokens that a right answer may keep.
Bounds = Callable[[Tensor, Any], tuple[int, int]]

ALTERED = Fault(
    "alters the logits",
    "Each token should come back with its own logit in its own place, or with -inf. Nothing else.",
)
FINITE = Fault(
    "cuts to a large number, not -inf", "Use -math.inf, so that the next step can see what was cut."
)
EMPTY = Fault(
    "keeps no token",
    "The likeliest token always stays. If you use scatter, it returns a new tensor: did you keep it?",
)
NOT_THE_TOP = Fault("keeps the wrong tokens", "You kept a token and cut a likelier one.")
TOO_FEW = Fault("keeps too few tokens", "The tokens that you kept are the likeliest, but you stopped early.")
TOO_MANY = Fault(
    "keeps too many tokens", "The tokens that you kept are the likeliest, but you went on too long."
)


def rows(values: Tensor) -> Tensor:
    return values.detach().reshape(-1, values.shape[-1])


def chosen(logits: Tensor, k: int) -> Tensor:
    """1 at the places of each row's k largest, and 0 elsewhere."""
    return torch.zeros_like(logits).scatter(-1, logits.topk(k).indices, 1)


def is_top(logits: Tensor, kept: Tensor) -> bool:
    return bool(logits.where(kept, math.inf).min() >= logits.where(~kept, CUT).max())


def tie_note(logits: Tensor, kept: Tensor) -> list[str]:
    splits_a_tie = logits.where(kept, math.inf).min() == logits.where(~kept, CUT).max()
    return ["(Among ties, any choice is right.)"] if splits_a_tie else []


def side_by_side(want: Tensor, got: Tensor) -> list[str]:
    return [row("should give", (f"{x:.3g}" for x in want)), row("you gave", (f"{x:.3g}" for x in got))]


def _row_fault(bounds: Bounds, logits: Tensor, setting: Any, got: Tensor) -> Fault | None:
    kept = got != CUT
    if not kept.any():
        return EMPTY
    altered = got[kept & (got != logits)]
    if len(altered):
        return FINITE if altered.max() <= -1e4 else ALTERED
    if not is_top(logits, kept):
        return NOT_THE_TOP
    fewest, most = bounds(logits, setting)
    return TOO_FEW if kept.sum() < fewest else TOO_MANY if kept.sum() > most else None


def _judge(bounds: Bounds, args: Args, want: Tensor, got: Any) -> Fault | None:
    faults = (_row_fault(bounds, a, args[1], b) for a, b in zip(rows(args[0]), rows(got), strict=True))
    return next(filter(None, faults), None)


def _show(bounds: Bounds, setting: str, args: Args, want: Tensor, got: Any) -> list[str] | None:
    for number, (logits, right, yours) in enumerate(zip(rows(args[0]), rows(want), rows(got), strict=True)):
        fault = _row_fault(bounds, logits, args[1], yours)
        if not fault:
            continue
        probs, narrow = logits.double().softmax(-1), len(logits) <= 10
        lines = [f"row {number} of logits with shape {tuple(want.shape)}"] if want.ndim > 1 else []
        if narrow:
            lines.append(row("logits", (f"{x:.2f}" for x in logits)))
        cells = [f"{p:.2f}" for p in probs] if narrow else [f"of {len(logits):,} tokens"]
        lines.append(row("probabilities", cells, f"{setting} = {args[1]:g}"))
        if narrow and fault in (ALTERED, FINITE):
            lines += side_by_side(right, yours)
        else:
            for title, kept in ("should keep", right != CUT), ("you kept", yours != CUT):
                cells = ["yes" if k else "." for k in kept] if narrow else [f"{int(kept.sum()):,}"]
                lines.append(row(title, cells, f"total {probs[kept].sum():.4g}"))
        return lines + tie_note(logits, right != CUT)
    return None


def any_filter_cases(rng: Rng, setting: Callable[[], Any]) -> Cases:
    return {
        "works row by row on batches": [
            (rng.normal(*shape), setting()) for shape in [(2, 4), (1, 5), (3, 5), (4, 4), (2, 3, 6)]
        ],
        "keeps cut tokens cut": [(rng.with_holes(6), setting()), (rng.with_holes(3, 7), setting())],
        "survives extreme logits and keeps the dtype": [
            (rng.normal(5) + 1000, setting()),
            (rng.normal(5) - 1000, setting()),
            (rng.normal(5).double(), setting()),
        ],
        "handles a large vocabulary": [(rng.normal(VOCABULARY, scale=3), setting())],
    }


def _any_filter_mistakes(right: Filter) -> dict[str, Mistake]:
    return {
        "cuts nothing": Mistake(
            "Your result is the input. masked_fill and scatter return a new tensor, and leave the old one as "
            "it was. Did you assign their result, or return it?",
            lambda x, s: x,
        ),
        "returns only the kept tokens": Mistake(
            "The result has the input's shape, with -inf in the cut places.",
            lambda x, s: x.topk(int((right(x.nan_to_num(), s) > CUT).sum(-1).max())).values,
            lambda x, s: x[right(x, s) > CUT],
        ),
        "returns the mask": Mistake(
            "Use the mask to cut the logits, and return those.", lambda x, s: right(x, s) > CUT
        ),
        "cuts to 0, not -inf": Mistake(
            "A logit of 0 is an ordinary score, since exp(0) = 1.",
            lambda x, s: x * (right(x, s) > CUT),
            lambda x, s: right(x, s).nan_to_num(neginf=0),
            lambda x, s: x.where(right(x.nan_to_num(), s) > CUT, 0),
        ),
        "cuts to +inf, not -inf": Mistake(
            "A logit of +inf would win every draw.", lambda x, s: right(x, s).nan_to_num(neginf=math.inf)
        ),
        "returns probabilities": Mistake(
            "Decide with the probabilities, but return logits, so that another filter can follow.",
            lambda x, s: right(x, s).softmax(-1),
            lambda x, s: x.softmax(-1).where(right(x, s) > CUT, CUT),
            lambda x, s: x.softmax(-1) * (right(x, s) > CUT),
        ),
        "returns log-probabilities": Mistake(
            "The tokens are right. Give each its own logit back.",
            lambda x, s: right(x, s).log_softmax(-1),
            lambda x, s: x.log_softmax(-1).where(right(x, s) > CUT, CUT),
        ),
        "cuts the same tokens in every row": Mistake(
            "Indexing with a list of ids applies it to all rows. Each row has its own tokens to cut.",
            lambda x, s: x.where((rows(right(x, s)) > CUT).all(0), CUT),
        ),
        "leaves the result sorted": Mistake(
            "A logit's place says which token it belongs to. How do you get back to the original order?",
            lambda x, s: right(x, s).sort(descending=True).values,
        ),
        "has the mask backwards": Mistake(
            "You kept exactly the tokens to cut.", lambda x, s: x.where(right(x, s) == CUT, CUT)
        ),
        "works down the columns": Mistake(
            "The vocabulary is the last dimension, dim=-1.",
            lambda x, s: right(x.transpose(0, -1), s).transpose(0, -1),
        ),
        "treats the batch as one row": Mistake(
            "Each row is a distribution of its own. Work along dim=-1.",
            lambda x, s: right(x.flatten(), s).view_as(x),
        ),
    }


def filter_check(
    right: Filter, cases: Callable[[Rng], Cases], bounds: Bounds, own: Mapping[str, Mistake]
) -> Check:
    """The check of a filter. Its `own` mistakes come before those that any filter can have."""
    return Check(
        right,
        cases,
        {**own, **_any_filter_mistakes(right), **LOGIT_EDGES},
        judge=partial(_judge, bounds),
        show=partial(_show, bounds, right.__code__.co_varnames[1]),
        off_limits=["top_p_by_threshold"],
        tells_nothing=lambda args: isinstance(args[1], float) and args[1] in (1, 1e-9) and not has_ties(args),
    )
