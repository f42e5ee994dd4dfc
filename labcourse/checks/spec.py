"""What a check is made of: inputs that probe each clause of a contract, a judge, and known mistakes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor

Args = tuple[Any, ...]
Cases = Mapping[str, Sequence[Args]]  # a property's title, and the inputs that test it


class Rng(Random):
    """Python's generator, which also makes tensors."""

    def normal(self, *shape: int, scale: float = 2.0) -> Tensor:
        return scale * torch.randn(shape, generator=torch.Generator().manual_seed(self.getrandbits(32)))

    def with_holes(self, *shape: int) -> Tensor:
        """Logits that a filter has been through: about half are -inf, and never a row's top two."""
        logits, is_cut = self.normal(*shape), self.normal(*shape) > 0
        return logits.masked_fill(is_cut & (logits < logits.topk(2).values[..., 1:]), -torch.inf)


@dataclass(frozen=True)
class Fault:
    """`name` is what an instructor counts, so it is short and holds no input. `advice` is for the learner."""

    name: str
    advice: str
    _: KW_ONLY
    is_exact: bool = False  # the check saw the mistake itself, and no symptom
    is_fixed: bool = False  # the advice holds no input either, so a hidden test may give it


Judge = Callable[[Args, Any, Any], Fault | None]  # takes the arguments, the library's result and the answer's


class Diagnosed(Exception):
    """Raised by a check's own toy or `call`, where it knows better than a traceback what went wrong."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(advice)
        self.fault = Fault(name, advice, is_exact=True)


class Mistake:
    """Recognised because the answer gives the results of one of its `variants`: functions that make it."""

    kinds: Sequence[Callable[[Args], bool]] = ()

    def __init__(self, advice: str, *variants: Callable[..., Any]) -> None:
        self.advice, self.variants = advice, variants


class Edge(Mistake):
    """Recognised because the answer fails only on one of its `kinds`: tests of the tuple of arguments."""

    def __init__(self, advice: str, *kinds: Callable[[Args], bool]) -> None:
        self.advice, self.variants, self.kinds = advice, (), kinds


@dataclass(frozen=True, eq=False)
class Check:
    """An answer must return what `library` returns, unless a `judge` allows several results."""

    library: Callable[..., Any]
    cases: Callable[[Rng], Cases]
    mistakes: Mapping[str, Mistake]  # by name
    _: KW_ONLY
    # Where the library gives a tensor, these two see only results of its shape and dtype.
    judge: Judge | None = None
    show: Callable[[Args, Any, Any], list[str] | None] | None = None
    # Runs (answer, *arguments), where a plain call cannot observe enough.
    call: Callable[..., Any] | None = None
    off_limits: Sequence[str] = ()  # other functions that would do the whole job
    may_give_none: bool = False
    # Inputs on which two functions with one mistake may differ, by rounding or by a second, smaller slip.
    tells_nothing: Callable[[Args], bool] = lambda _: False
    # Whether (a mistake's variant, the arguments) could give this result, where results are random.
    resembles: Callable[[Any, Args, Any], bool] | None = None

    @property
    def name(self) -> str:
        return self.library.__name__


@dataclass(frozen=True)
class Outcome:
    """What a function did with one input. `fault` is None if that was right."""

    args: Args
    want: Any
    got: Any = None
    fault: Fault | None = None
    printed: str = ""
    error: str = ""  # what it raised, with the learner's own line
    afterwards: Args = ()  # the arguments as it left them


WRONG_VALUE = Fault("wrong value", "Work this input through by hand, one line of your code at a time.")
CHANGES_INPUT = Fault(
    "changes its input",
    "The caller still needs what it passed in. Change a copy, or build a new value.",
    is_fixed=True,
)
