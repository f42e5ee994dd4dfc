import torch
from torch import Tensor, tensor

from labcourse.checks.compare import same
from labcourse.checks.report import brief, table
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES
from labcourse.checks.toys import VOCABULARY
from lablib.sampling import apply_temperature


def cases(rng: Rng) -> Cases:
    def t() -> float:
        return round(rng.uniform(0.2, 3), 2)

    return {
        "sharpens below 1 and flattens above": [
            (tensor([2.0, 0.0, 1.0]), 0.5),
            (tensor([2.0, 0.0, 1.0]), 1.0),
            (rng.normal(4), 2.0),
            (rng.normal(5), 100.0),
            (rng.normal(5), t()),
        ],
        "works on batches, cut tokens and a large vocabulary": [
            (rng.normal(2, 3), t()),
            (rng.normal(1, 3).double(), t()),
            (rng.normal(3, 3), t()),
            (tensor([2.0]), t()),
            (rng.with_holes(2, 2, 5), t()),
            (rng.normal(VOCABULARY), t()),
        ],
        "can lift a token that is far behind": [(tensor([0.0, -120.0]), 100.0)],
        "survives a tiny temperature": [
            (tensor([1.0, 2.0]).half(), 1e-5),
            (tensor([[1.0, 2.0], [-8.0, -9.0]]).half(), 1e-5),
            (tensor([1.0, 1.0, 0.0]).half(), 1e-5),
            (tensor([1.0, 1.001]), 1e-4),
            (tensor([0.0, 1e-5]), 1e-5),
            (tensor([0.0, 1e-30]), 1e-30),
            (rng.normal(4, scale=100), 1e-37),
        ],
    }


def judge(args: Args, want: Tensor, got: Tensor) -> Fault | None:
    """Logits that differ by a constant are the same distribution, so compare what they stand for."""
    is_near = same(want.double().softmax(-1), got.double().softmax(-1), 2e-3)
    return None if is_near and got[args[0].isinf()].isinf().all() else WRONG_VALUE


def show(args: Args, want: Tensor, got: Tensor) -> list[str]:
    probs = {"whose softmax is": got.float().softmax(-1), "and should be": want.float().softmax(-1)}
    return [f"logits {brief(args[0])}, temperature {args[1]:g}", *table({"you gave": got, **probs}, 19)]


def shifted(logits: Tensor) -> Tensor:
    return logits - logits.amax(-1, keepdim=True)


UPSIDE_DOWN = "A low temperature should widen the gaps between logits, and yours narrows them."
OVERFLOW = (
    "The quotient is too large for this dtype, and softmax needs the top of each row to be finite. -inf is "
    "harmless anywhere else. Which top logit would no temperature change?"
)
MISTAKES = {
    "raises a tiny temperature": Mistake(
        "Use the temperature as it is. Shifting each row first is what prevents overflow.",
        *(lambda x, t, least=least: shifted(x) / max(t, least) for least in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)),
        *(lambda x, t, least=least: x / max(t, least) for least in (1e-3, 1e-4)),
    ),
    "multiplies by the temperature": Mistake(UPSIDE_DOWN, lambda x, t: x * t, lambda x, t: shifted(x) * t),
    "brings a cut token back": Mistake(
        "-inf must stay -inf, or the next filter cannot see the cut. nan_to_num makes it finite.",
        lambda x, t: (shifted(x) / t).nan_to_num(),
    ),
    "overflows at a tiny temperature": Mistake(
        OVERFLOW, lambda x, t: x / t, lambda x, t: shifted(x / t), lambda x, t: x.log_softmax(-1) / t
    ),
    "clamps the logits": Mistake(
        "Clamping makes different logits equal. Shift each row before you divide.",
        lambda x, t: (x / t).clamp(max=65504),
    ),
    "shifts every row by one maximum": Mistake(
        "A lower row turns into -inf throughout. Each row needs its own maximum.",
        lambda x, t: (x - x.max()) / t,
    ),
    "returns probabilities": Mistake(
        "Return logits, so that a filter can follow.",
        lambda x, t: (x / t).softmax(-1),
        lambda x, t: (shifted(x) / t).softmax(-1),
    ),
    "divides the probabilities": Mistake(
        "Temperature acts before the softmax.",
        lambda x, t: x.softmax(-1) / t,
        lambda x, t: shifted(x.softmax(-1)) / t,
    ),
    "ignores the temperature": Mistake(
        "Shifting a row changes nothing by itself. Is the division's result returned?",
        lambda x, t: shifted(x),
    ),
    "divides only the maximum": Mistake(
        "Division comes before subtraction. Put brackets round the difference.",
        lambda x, t: x - x.amax(-1, keepdim=True) / t,
    ),
    "shifts by the minimum": Mistake(
        "Then the top logit is above 0, and can overflow. Which shift makes it 0?",
        lambda x, t: (x - x.amin(-1, keepdim=True)) / t,
    ),
    "loses a dimension": Mistake(
        "Each row's maximum must line up with its own row: keepdim=True.", lambda x, t: (x - x.amax(-1)) / t
    ),
    "goes by way of probabilities": Mistake(
        "A tiny one rounds to 0, and no log brings it back. Work on the logits themselves.",
        lambda x, t: shifted(x.softmax(-1).log()) / t,
    ),
    "does not keep the dtype": Edge(
        "Convert the result back to the dtype of the logits.", lambda a: a[0].dtype != torch.float32
    ),
    "fails at a tiny temperature": Edge(
        "Shift each row so that its top logit is 0, and only then divide. Use the temperature as it is.",
        lambda a: a[1] < 0.001,
    ),
}
CHECK = Check(apply_temperature, cases, MISTAKES | LOGIT_EDGES, judge=judge, show=show)
