from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from labcourse.checks.sealed import (
    Hidden,
    Words,
    sampling,
    sealed_check,
    words,
)
from labcourse.checks.spec import Args, Cases, Edge, Fault, Mistake, Rng
from lablib.inference import DRAWS, infer_cutoff
from lablib.sampling import Sampler

TOP_P_ERROR = 0.05


def cutoff_case(rng: Rng, kind: str, value: Any, turn: int = 0) -> Args:
    """Three prompts with 40 words each: with a clear favourite, with a mild one, and with none."""
    shapes = [(45.0, 0.15), (12.0, 0.3), (1.5, 0.5)]  # the top word's weight, and the others' spread around 1
    probs = {
        prompt: words(rng, [top, *(rng.uniform(1 - spread, 1 + spread) for _ in range(39))])
        for prompt, (top, spread) in zip(("Once", "So", "Then"), shapes[turn:] + shapes[:turn], strict=True)
    }
    sampler = Sampler(**{kind.replace("-", "_"): value} if value else {})
    return Hidden(rng, (kind, value), sampling(sampler, probs)), probs


def cases(rng: Rng) -> Cases:
    return {
        "finds top-k": [cutoff_case(rng, "top-k", k) for k in (rng.randint(2, 9), rng.randint(10, 30), 1)],
        "finds top-p": [
            cutoff_case(rng, "top-p", rng.uniform(low, low + 0.1), n % 3)
            for n, low in enumerate([0.3, 0.3, 0.3, 0.6, 0.8])
        ],
        "finds that there is no cut-off": [cutoff_case(rng, "none", None) for _ in range(2)],
    }


def judge(args: Args, _: Any, got: Any) -> Fault | None:
    kind, value = args[0].truth
    if not isinstance(got, tuple | list) or len(got) != 2 or got[0] not in ("top-k", "top-p", "none"):
        return Fault("wrong type", 'The result should be ("top-k", k), ("top-p", p) or ("none", None).')
    if got[0] != kind:
        advice = {
            "top-k": "Here equally many words can come after each prompt, though not the same words. Do you "
            "compare how many there are, and draw enough to see them all?",
            "top-p": "Here the number of different words depends on the prompt. Compare the prompts.",
            "none": "Here all 40 words can come. Test for that first, and draw enough to see the rare ones.",
        }
        return Fault(f"takes {kind} for {got[0]}".replace("none", "no cut-off"), advice[kind])
    if kind == "top-p" and not (isinstance(got[1], Real) and abs(float(got[1]) - value) <= TOP_P_ERROR):
        return Fault(
            "misjudges p", "Each prompt's kept words add up to p or more. Which total is the nearest?"
        )
    if kind == "none" and got[1] is not None:
        return Fault("wrong value", "Give None.")
    if kind == "top-k" and got[1] != value:
        return Fault("misjudges k", "Count the different words.")
    return None


def with_totals(pick: Callable[[list[float]], float]) -> Callable[..., Any]:
    def infer(sample: Callable[[str, int], list[str]], probs: Mapping[str, Words]) -> Any:
        drawn = {prompt: sample(prompt, DRAWS // len(probs)) for prompt in probs}
        kind, value = infer_cutoff(lambda prompt, _: drawn[prompt], probs)
        totals = [sum(probs[prompt][word] for word in set(drawn[prompt])) for prompt in probs]
        return kind, pick(totals) if kind == "top-p" else value

    return infer


OVERSHOOT = "The word that crosses p is kept, so a total may be far past it. Take the least."
MISTAKES = {
    "takes the largest total for p": Mistake(OVERSHOOT, with_totals(max)),
    "averages the totals for p": Mistake(OVERSHOOT, with_totals(lambda totals: sum(totals) / len(totals))),
    "fails where there is no cut-off": Edge(
        'Give ("none", None) if all words come.', lambda a: not a[0].truth[1]
    ),
}
CHECK = sealed_check(infer_cutoff, cases, MISTAKES, judge=judge)
