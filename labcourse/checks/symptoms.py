"""For a failure that matches no known mistake: how the result differs, or what the error means."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from labcourse.checks.compare import same
from labcourse.checks.spec import CHANGES_INPUT, Args, Edge, Fault

CARET = Fault("uses ^ for a power", "In Python, a power is written **.")
# Errors that beginners meet, by a pattern in their type and text.
ERRORS = {
    r"torch\.return_types|'tuple' object has no attribute": Fault(
        "uses a pair as if it were a tensor",
        "With a `dim`, max gives both values and indices, as topk and sort do. Take `.values` or `.indices`.",
    ),
    r"Boolean value of Tensor with more than one": Fault(
        "uses a whole tensor in an `if`",
        "`if`, `and`, `min` and `max` want one number. Pick it out by its index, or use torch.where.",
    ),
    r"must match the (existing )?size|cannot be broadcast|doesn't match the broadcast": Fault(
        "combines shapes that do not line up",
        "Print each shape on that line. Are the brackets right? A number for each row needs keepdim=True.",
    ),
    r"Dimension out of range|too many indices for tensor": Fault(
        "uses a dimension that is not there",
        "The number of dimensions varies. dim=-1 and [..., 0] always mean the last one.",
    ),
    r"same number of dimensions": Fault(
        "gives indices of the wrong shape", "gather and scatter need as many dimensions in both tensors."
    ),
    r"cannot be converted to Scalar|only one element tensors": Fault(
        "takes several numbers for one", ".item(), int() and float() need a tensor of just one number."
    ),
    r"could not infer output dtype|only support floating point|not implemented for '(Long|Bool)'": Fault(
        "does arithmetic on whole numbers that needs floats", "Convert them first, with .float()."
    ),
    r"probability tensor contains|invalid multinomial distribution": Fault(
        "draws from numbers that are not probabilities", "multinomial needs the softmax of the logits."
    ),
    r"only supports boolean masks": Fault(
        "gives masked_fill a mask of numbers",
        "It needs True and False. `mask == 0` is True where a mask has 0.",
    ),
    r"same shape as normalized_shape": Fault(
        "gives layer_norm a fixed width", "The width varies. Take it from x, as in `x.shape[-1:]`."
    ),
    r"expected sequence of length": Fault(
        "makes a tensor from rows of different lengths",
        "Every row must be as long as the longest. Print the lengths, and the number that you pad them to.",
    ),
    r"leaf Variable that requires grad": Fault(CHANGES_INPUT.name, CHANGES_INPUT.advice),
    r"view size is not compatible": Fault(
        "uses view where it cannot work", "After a transpose, use reshape.", is_exact=True
    ),
    r"could not convert string to float: ''": Fault(
        "gives float() an empty text",
        "Print what your search found. If a pattern has a group in brackets, findall gives only that group. "
        "Write (?:...) to keep the whole match.",
    ),
    r"unsupported operand type\(s\) for \^": CARET,
    r"could not convert string to float": Fault(
        "gives float() more than a number", "Look at the quoted text. What must come out of it first?"
    ),
    r"^NameError": Fault("uses a name that does not exist", "Check its spelling, and run the cells above."),
}


def meaning_of(error: BaseException) -> Fault | None:
    """What a common error means for a learner."""
    text = f"{type(error).__name__}: {error}"
    return next((fault for pattern, fault in ERRORS.items() if re.search(pattern, text)), None)


def _numbers(value: Any) -> Tensor | None:
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if isinstance(value, Tensor | Real | list | tuple):
            return torch.as_tensor(value, dtype=torch.float64).detach()
    return None


def _of_numbers(pairs: Sequence[tuple[Any, Any]]) -> Fault | None:
    wants, gots = [], []
    for want, got in ((_numbers(want), _numbers(got)) for want, got in pairs):
        if want is None or got is None or want.shape != got.shape:
            return None
        wants.append(want.flatten())
        gots.append(got.flatten())
    want, got = torch.cat(wants), torch.cat(gots)
    want, got = (each[want.isfinite() & (want != got)] for each in (want, got))
    if not len(want) or got.isnan().any():
        return None
    if same(-want, got):
        return Fault("has the wrong sign", "Each of your numbers is minus the right one.")
    if len(want.unique()) > 2:
        shift, factor = float(got[0] - want[0]), float((got / want).nanmedian())
        if math.isfinite(shift) and same(want + shift, got, 1e-6):
            return Fault("is off by a constant", f"Each wrong number is off by {shift:+.4g}.")
        if factor and math.isfinite(factor) and same(want * factor, got):
            return Fault(
                "is off by a constant factor", f"Each wrong number is {factor:.4g} times the right one."
            )
    # In a list of ids or a mask, the size of a number means nothing.
    has_size = isinstance(pairs[0][0], Real) or getattr(pairs[0][0], "is_floating_point", bool)()
    if has_size and not isinstance(pairs[0][0], bool) and ((got > want).all() or (got < want).all()):
        size = "large" if got[0] > want[0] else "small"
        return Fault(f"gives too {size} a value", f"Every wrong number that you gave is too {size}.")
    return None


def _of_sequences(pairs: Sequence[tuple[Any, Any]]) -> Fault | None:
    if not all(isinstance(each, list | tuple | str) for pair in pairs for each in pair):
        return None
    if all(sorted(map(repr, want)) == sorted(map(repr, got)) for want, got in pairs):
        return Fault("has the wrong order", "You have the right items, in another order.")
    if all(len(got) < len(want) and same(want[: len(got)], got) for want, got in pairs):
        return Fault("stops too early", "Your result begins rightly, but its end is missing.")
    if all(len(got) > len(want) and same(want, got[: len(want)]) for want, got in pairs):
        return Fault("goes on too long", "Your result begins rightly, but has more at its end.")
    if all(len(got) < len(want) for want, got in pairs):
        return Fault("gives too few items", "Your result is shorter than it should be.")
    if all(len(got) > len(want) for want, got in pairs):
        return Fault("gives too many items", "Your result is longer than it should be.")
    return None


def difference_in(pairs: Sequence[tuple[Any, Any]]) -> Fault | None:
    """One way in which all these (right, wrong) results differ."""
    return _of_sequences(pairs) or _of_numbers(pairs)


def _logits(args: Args) -> Tensor:
    return args[0].detach()


def has_ties(args: Args) -> bool:
    """Whether the first argument is a tensor with two equal finite numbers in one row."""
    if not (args and isinstance(args[0], Tensor) and args[0].ndim and args[0].numel() < 1000):
        return False
    return bool((_logits(args).sort().values.diff() == 0).any())


# For an exercise whose first argument is (..., vocabulary) logits.
LOGIT_EDGES = {
    "fails on a batch of one": Edge(
        "A bare squeeze() drops every dimension of size 1. Name the one that you mean, as in squeeze(-1).",
        lambda args: 1 in _logits(args).shape[:-1],
    ),
    "fails on a dimension of size 1": Edge(
        "There may be just one row, or one token. A bare squeeze() drops every dimension of size 1.",
        lambda args: 1 in _logits(args).shape,
    ),
    "fails on a single row": Edge(
        "A single row has no dimension 1. Use dim=-1, and index with [..., i].",
        lambda args: _logits(args).ndim == 1,
    ),
    "assumes exactly two dimensions": Edge(
        "The rows may be alone, or stacked in any number of dimensions. Use dim=-1, and index with [..., i].",
        lambda args: _logits(args).ndim != 2,
    ),
    "fails with three dimensions": Edge(
        "There may be any number of dimensions before the last. Does each step work along dim=-1?",
        lambda args: _logits(args).ndim > 2,
    ),
    "fails on batches": Edge(
        "You got every single row right. In a batch, does each step work along the last dimension?",
        lambda args: _logits(args).ndim > 1 and _logits(args)[..., 0].numel() > 1,
        lambda args: _logits(args).ndim > 1,
    ),
    "fails on a logit of -inf": Edge(
        "A token that was cut has a logit of -inf, and a probability of 0. What does each step make of it?",
        lambda args: bool(_logits(args).isinf().any()),
    ),
    "fails on logits far from 0": Edge(
        "In float32, exp is inf above about 88, and 0 below about -104. Softmax must shift each row first.",
        lambda args: bool((_logits(args).nan_to_num(neginf=0).abs() > 80).any()),
    ),
    "fails on ties": Edge("Read again what the statement says about equal values.", has_ties),
    "does not keep the dtype": Edge(
        "The result should have the input's dtype. .float() and torch.zeros(...) both give float32.",
        lambda args: _logits(args).dtype != torch.float32,
    ),
}
