import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from labcourse.checks.report import table
from labcourse.checks.spec import Args, Cases, Check, Diagnosed, Edge, Mistake, Rng
from lablib.transformer import cached_attention, transformer_block


@dataclass
class Attend:
    """Attention with a cache, as in the lesson, so nothing can stand in for its one call."""

    shape: tuple[int, ...]
    past: Tensor
    was_called: bool = False

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if {tuple(getattr(each, "shape", ())) for each in (q, k, v)} != {self.shape}:
            raise Diagnosed(
                "gives attend the wrong shape",
                "It takes all the heads at once: q, k and v are each (heads, tokens, width / heads). Reshape "
                "to (tokens, heads, -1), and then swap the first two dimensions.",
            )
        if self.was_called:
            raise Diagnosed("calls attend more than once", "Each call adds the tokens to the cache again.")
        self.was_called = True
        return cached_attention(q, k, v, *self.past)[0]

    def __repr__(self) -> str:
        return "attention, with two tokens in its cache"


def call(block: Callable[..., Any], x: Tensor, w: dict[str, Tensor], heads: int, attend: Attend) -> Any:
    result = block(x, w, heads, attend)
    if result is not None and not attend.was_called:
        raise Diagnosed("never calls attend", "Only attend has the cache, and so the earlier tokens.")
    return result


def block_case(rng: Rng, tokens: int, width: int, heads: int, scale: float = 2) -> Args:
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    w = {f"ln_{n}.{part}": rng.normal(width, scale=1) for n in (1, 2) for part in ("weight", "bias")}
    for name, (inputs, outputs) in sizes.items():
        w[f"{name}.weight"] = rng.normal(inputs * width, outputs * width, scale=(inputs * width) ** -0.5)
        w[f"{name}.bias"] = rng.normal(outputs * width, scale=0.5)
    w |= {name: w[name] * scale / 2 for name in w if "attn.c_proj" in name}
    attend = Attend((heads, tokens, width // heads), rng.normal(2, heads, 2, width // heads, scale=1))
    return rng.normal(tokens, width, scale=scale), w, heads, attend


def cases(rng: Rng) -> Cases:
    return {
        "works on one token": [block_case(rng, 1, 4, 1), block_case(rng, 1, 6, 2)],
        "works on several tokens": [block_case(rng, 3, 4, 1), block_case(rng, 5, 6, 1)],
        "keeps the heads apart": [block_case(rng, *sizes) for sizes in [(3, 8, 2), (2, 12, 3), (4, 16, 4)]],
        "works on small vectors": [block_case(rng, 2, 6, 2, scale=0.01)],
    }


def show(args: Args, want: Tensor, got: Tensor) -> list[str]:
    sizes = f"{len(want)} token(s) of width {want.shape[1]}, with {args[2]} head(s) and random weights"
    return [sizes, *table({"should give": want, "you gave": got})]


def split(vectors: Tensor, heads: int) -> Tensor:
    return vectors.unflatten(1, (heads, -1)).transpose(0, 1)


def bare_split(qkv: Tensor, heads: int) -> list[Tensor]:
    return [each.reshape(heads, len(qkv), -1) for each in qkv.chunk(3, -1)]


def bare_join(mixed: Tensor) -> Tensor:
    return mixed.reshape(mixed.shape[1], -1)


def added(x: Tensor, norm: Callable[..., Tensor], half: Callable[..., Tensor], old: Tensor) -> Tensor:
    """One half of a block, wired rightly. `old` is what went into the whole block."""
    return x + half(norm(x))


def block(
    x: Tensor,
    w: dict[str, Tensor],
    heads: int,
    attend: Callable[..., Tensor],
    first: Callable[..., Tensor] = added,
    second: Callable[..., Tensor] = added,
    to_heads: Callable[[Tensor, int], Iterable[Tensor]] = lambda v, n: split(v, 3 * n).chunk(3),
    join: Callable[[Tensor], Tensor] = lambda mixed: mixed.transpose(0, 1).flatten(1),
    spread: Callable[[Tensor], Tensor] = lambda x: x.var(-1, correction=0, keepdim=True),
    bend: Callable[[Tensor], Tensor] = lambda x: functional.gelu(x, approximate="tanh"),
) -> Tensor:
    def norm(name: str, v: Tensor) -> Tensor:
        return (v - v.mean(-1, True)) / (spread(v) + 1e-5).sqrt() * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(name: str, v: Tensor) -> Tensor:
        return v @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def attention(v: Tensor) -> Tensor:
        return linear("attn.c_proj", join(attend(*to_heads(linear("attn.c_attn", v), heads))))

    middle = first(x, partial(norm, "ln_1"), attention, x)
    return second(
        middle, partial(norm, "ln_2"), lambda v: linear("mlp.c_proj", bend(linear("mlp.c_fc", v))), x
    )


def in_either_half(wiring: Callable[..., Tensor]) -> list[Callable[..., Tensor]]:
    return [
        partial(block, first=a, second=b) for a, b in [(wiring, added), (added, wiring), (wiring, wiring)]
    ]


def with_weights(change: Callable[..., Tensor], pattern: str) -> Callable[..., Tensor]:
    """A block that has `change(w, name)` in the place of each tensor whose name fits the pattern."""
    return lambda x, w, *rest: transformer_block(
        x, w | {name: change(w, name) for name in w if re.search(pattern, name)}, *rest
    )


def idle(w: dict[str, Tensor], name: str) -> Tensor:
    """A tensor with which its layer changes nothing."""
    return 0 * w[name] if "bias" in name else w[name] ** 0 if "ln" in name else torch.eye(len(w[name]))


HEADS = "reshape never moves a number, so it cannot swap tokens with heads. That takes transpose(0, 1)."
ADD = "Each half of the block adds its result to the vectors that went into that half."
MISTAKES = {
    "splits the heads without a transpose": Mistake(
        HEADS, partial(block, to_heads=bare_split), partial(block, to_heads=bare_split, join=bare_join)
    ),
    "joins the heads without a transpose": Mistake(HEADS, partial(block, join=bare_join)),
    "splits the heads before q, k and v": Mistake(
        "First cut into thirds, and then each into heads.",
        partial(block, to_heads=lambda v, n: split(v, n).chunk(3, -1)),
    ),
    "swaps queries and keys": Mistake(
        "The three parts are q, k and v, in that order.",
        lambda x, w, heads, attend: block(x, w, heads, lambda q, k, v: attend(k, q, v)),
    ),
    "replaces the vectors": Mistake(ADD, *in_either_half(lambda x, norm, half, old: half(norm(x)))),
    "loses what attention added": Mistake(
        ADD, partial(block, second=lambda x, norm, half, old: old + half(norm(x)))
    ),
    "adds to the normalised vectors": Mistake(
        "Only the half itself gets the normalised copy.",
        *in_either_half(lambda x, norm, half, old: norm(x) + half(norm(x))),
    ),
    "gives the second half the old vectors": Mistake(
        "It reads them after attention was added.",
        partial(block, second=lambda x, norm, half, old: x + half(norm(old))),
    ),
    "leaves out a layer norm": Mistake(
        "Each half begins with one.", *in_either_half(lambda x, norm, half, old: x + half(x))
    ),
    "uses ln_1 twice": Mistake(
        "The second half has its own weights, ln_2.",
        with_weights(lambda w, name: w["ln_1" + name[4:]], "ln_2"),
    ),
    "leaves out the norm's weights": Mistake(
        "Pass its weight and its bias to layer_norm.", with_weights(idle, "ln")
    ),
    "divides by the wrong spread": Mistake(
        "var and std divide by n - 1. Use layer_norm.",
        partial(block, spread=lambda x: x.var(-1, keepdim=True)),
    ),
    "leaves out the biases": Mistake("A linear layer is x @ weight + bias.", with_weights(idle, r"c_.*bias")),
    "leaves out attn.c_proj": Mistake(
        "The joined heads go through one more linear layer.", with_weights(idle, "attn.c_proj")
    ),
    "leaves out GELU": Mistake(
        "It goes between the two linear layers of the second half.",
        partial(block, bend=torch.relu),
        partial(block, bend=torch.clone),
    ),
    "uses the other GELU": Mistake(
        'GPT-2 was trained with approximate="tanh".', partial(block, bend=functional.gelu)
    ),
    **{
        f"leaves out the bias of {name}": Mistake(
            "All six boxes with weights have one.", with_weights(idle, f"{name}.bias")
        )
        for name in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    },
    "fails on several tokens": Edge("Only attend may mix one token with another.", lambda a: len(a[0]) > 1),
    "fails with several heads": Edge("Check how you split and join them.", lambda a: a[2] > 1),
    "fails on small vectors": Edge("Use layer_norm, with its own eps.", lambda a: a[0].abs().max() < 0.05),
}
CHECK = Check(transformer_block, cases, MISTAKES, show=show, call=call)
