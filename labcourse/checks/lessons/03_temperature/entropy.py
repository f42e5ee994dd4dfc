import math

import torch
from torch import tensor

from labcourse.checks.compare import near
from labcourse.checks.spec import Cases, Check, Mistake, Rng
from labcourse.checks.symptoms import LOGIT_EDGES
from labcourse.checks.toys import VOCABULARY, logs
from lablib.confidence import entropy


def cases(rng: Rng) -> Cases:
    return {
        "measures bits": [(torch.zeros(2),), (logs(0.25, 0.5, 0.25),), (rng.normal(4),), (rng.normal(7),)],
        "gives one value for each row": [(rng.normal(*shape),) for shape in [(2, 3), (1, 4), (2, 3, 4)]],
        "lets impossible tokens add nothing": [
            (tensor([0.0, -math.inf, 0.0]),),
            (tensor([500.0, 0.0, 500.0]),),
            (tensor([-500.0, -501.0]),),
            (rng.with_holes(3, 6),),
        ],
        "handles float64, and one token or many": [
            (rng.normal(2, 3).double(),),
            (tensor([4.0]),),
            (rng.normal(VOCABULARY),),
        ],
    }


MISTAKES = {
    "measures nats": Mistake(
        "A fair coin is 1 bit. Which base is your logarithm in?", lambda x: entropy(x) * math.log(2)
    ),
    "has the wrong sign": Mistake("The logarithm of a probability is negative.", lambda x: -entropy(x)),
    "takes the logarithm of 0": Mistake(
        "0 times -inf is NaN. A token that cannot be drawn should add 0.",
        lambda x: -(x.softmax(-1) * x.softmax(-1).log2()).sum(-1),
        lambda x: -(x.softmax(-1) * x.log_softmax(-1)).sum(-1) / math.log(2),
    ),
    "removes the NaN too late": Mistake(
        "One NaN has spoilt the whole sum by then. Make that term 0 before you add up.",
        lambda x: -(x.softmax(-1) * x.softmax(-1).log2()).sum(-1).nan_to_num(),
    ),
    "adds up the whole batch": Mistake("Each row has an entropy of its own.", lambda x: entropy(x).sum()),
    "averages over tokens": Mistake(
        "The probabilities are already the weights, so add.", lambda x: entropy(x) / x.shape[-1]
    ),
    "uses base 10": Mistake(
        "A fair coin is 1 bit. Which base is your logarithm in?", lambda x: entropy(x) * math.log10(2)
    ),
    "converts to bits the wrong way": Mistake(
        "A natural logarithm is divided by log 2 to give bits.", lambda x: entropy(x) * math.log(2) ** 2
    ),
    "takes the logits for probabilities": Mistake(
        "Take the softmax first.", lambda x: torch.where(x > 0, -x * x.log2(), 0).sum(-1)
    ),
    "does not weight by probability": Mistake(
        "Each token's surprise counts as often as it is drawn: multiply by p.",
        lambda x: -x.softmax(-1).log2().nan_to_num(neginf=0).sum(-1),
    ),
    "keeps the last dimension": Mistake(
        "The result has one dimension fewer: no keepdim in the last sum.", lambda x: entropy(x)[..., None]
    ),
    "does not add up": Mistake(
        "Sum the tokens' terms along the last dimension.",
        lambda x: torch.special.entr(x.softmax(-1)) / math.log(2),
    ),
    "averages over the batch": Mistake("Each row has an entropy of its own.", lambda x: entropy(x).mean()),
}
# Adding a small number inside the logarithm is a fair way round log(0), and costs a little accuracy.
CHECK = Check(entropy, cases, MISTAKES | LOGIT_EDGES, judge=near(1e-3))
