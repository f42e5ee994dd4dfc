import math

import torch
from torch import tensor

from labcourse.checks.spec import Cases, Check, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES
from labcourse.checks.toys import VOCABULARY, logs
from lablib.confidence import logit_gap, top2_margin


def cases(rng: Rng) -> Cases:
    return {
        "subtracts the second probability from the first": [
            (logs(0.1, 0.6, 0.3),),
            *((rng.normal(n),) for n in (3, 4, 7)),
        ],
        "gives one value for each row": [(rng.normal(*shape),) for shape in [(2, 3), (1, 4), (2, 3, 4)]],
        "gives 0 for a tie": [(tensor([2.0, 1.0, 2.0]),), (torch.zeros(2, 2),)],
        "handles extreme logits and a large vocabulary": [
            (tensor([1000.0, 999.0, 0.0]),),
            (tensor([-math.inf, 3.0]),),
            (rng.with_holes(2, 6),),
            (tensor([-1000.0, -999.0]),),
            (rng.normal(2, 3).double(),),
            (rng.normal(VOCABULARY, scale=4),),
        ],
    }


MISTAKES = {
    "subtracts logits": Mistake("That is the logit gap. The margin is between probabilities.", logit_gap),
    "takes the softmax of two tokens": Mistake(
        "The other tokens hold probability too. Take the softmax before you pick the top two.",
        lambda x: top2_margin(x.topk(2).values),
    ),
    "has the wrong sign": Mistake("The top token comes first.", lambda x: -top2_margin(x)),
    "never sorts": Mistake(
        "The likeliest tokens can be anywhere in a row.",
        lambda x: x.softmax(-1)[..., 0] - x.softmax(-1)[..., 1],
    ),
    "skips a tied runner-up": Mistake(
        "When two tokens share the top, the second of them is the runner-up.",
        lambda x: x.softmax(-1).amax(-1) - x.softmax(-1).where(x < x.amax(-1, keepdim=True), 0).amax(-1),
    ),
    "returns the top probability": Mistake(
        "How close behind is the runner-up?", lambda x: x.softmax(-1).amax(-1)
    ),
    "takes the two least likely": Mistake(
        "sort goes from small to large unless you say otherwise.",
        lambda x: x.softmax(-1).sort().values[..., :2].diff()[..., 0].neg(),
        lambda x: x.softmax(-1).sort().values[..., :2].diff()[..., 0],
    ),
    "subtracts the least likely": Mistake(
        "The runner-up is the second highest.", lambda x: x.softmax(-1).amax(-1) - x.softmax(-1).amin(-1)
    ),
    "picks rows, and not columns": Mistake(
        "In a batch, top[0] is the first row. top[..., 0] is each row's first number.",
        lambda x: torch.sub(*(x.softmax(-1).topk(2).values[i] for i in (0, 1))),
    ),
    "keeps the last dimension": Mistake(
        "Index with [..., 0], and not with a slice.", lambda x: top2_margin(x)[..., None]
    ),
}
CHECK = Check(top2_margin, cases, MISTAKES | LOGIT_EDGES)
