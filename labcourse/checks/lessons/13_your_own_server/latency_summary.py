from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from labcourse.checks.compare import equal_parts
from labcourse.checks.spec import Args, Cases, Check, Edge, Fault, Mistake, Rng
from lablib.scheduling import latency_summary


def cases(rng: Rng) -> Cases:
    def requests(count: int) -> Args:
        arrivals = [round(rng.uniform(5, 20), 2) for _ in range(count)]
        waits = [sorted(rng.uniform(0.1, 9) for _ in range(rng.randint(2, 4))) for _ in arrivals]
        return ([(at, [round(at + w, 2) for w in own]) for at, own in zip(arrivals, waits, strict=True)],)

    return {
        "sums up a few requests": [
            ([(1.0, [2.0, 3.0, 5.0]), (2.0, [4.0, 4.5]), (3.0, [9.0, 10.0])],),
            requests(5),
        ],
        "sums up an even number of them": [requests(2), requests(6)],
        "sums up many": [requests(20), requests(32), requests(61)],
        "handles replies of one token": [([(0.0, [2.0])],), ([(4.0, [5.0]), (1.0, [3.0, 8.0])],)],
    }


def judge(args: Args, want: Any, got: Any) -> Fault | None:
    if not isinstance(got, dict) or got.keys() != want.keys():
        return Fault("wrong type", f"The result should be a dict with the keys {', '.join(want)}.")
    return equal_parts(*want)(args, list(want.values()), [got[key] for key in want])


def with_other(key: str, measure: Callable[[list[Any], list[float]], float]) -> Callable[..., Any]:
    """The summary with one figure replaced by `measure(requests, sorted times to first token)`."""
    return lambda rs: latency_summary(rs) | {key: measure(rs, sorted(ts[0] - at for at, ts in rs))}


MISTAKES = {
    "leaves out the time of arrival": Mistake(
        "A user waits from their own arrival, and not from time 0.",
        lambda rs: (
            latency_summary([(0, ts) for _, ts in rs]) | {"throughput": latency_summary(rs)["throughput"]}
        ),
    ),
    "takes the mean for the median": Mistake(
        "The median is the middle one.", with_other("median_ttft", lambda _, waits: fmean(waits))
    ),
    "takes one of the two middle values": Mistake(
        "Their mean is the median.", with_other("median_ttft", lambda _, waits: waits[len(waits) // 2])
    ),
    "takes the wrong rank for the 95th percentile": Mistake(
        "Of 20 it is the 19th, and of 32 the 31st. Ranks count from 1.",
        with_other("p95_ttft", lambda _, waits: waits[int(0.95 * len(waits))]),
        with_other("p95_ttft", lambda _, waits: waits[int(0.95 * len(waits)) - 1]),
        with_other("p95_ttft", lambda _, waits: waits[-1]),
        with_other("p95_ttft", lambda _, waits: float(np.percentile(waits, 95))),
    ),
    "averages the requests' own gaps": Mistake(
        "Every gap counts alike, so a long reply counts for more.",
        with_other(
            "between_tokens",
            lambda rs, _: fmean([(ts[-1] - ts[0]) / (len(ts) - 1) for _, ts in rs if ts[1:]] or [0]),
        ),
    ),
    "times the throughput from 0": Mistake(
        "The clock starts at the first arrival.",
        with_other("throughput", lambda rs, _: sum(len(ts) for _, ts in rs) / max(ts[-1] for _, ts in rs)),
    ),
    "fails with no gaps": Edge("The mean gap is then 0.", lambda a: not any(ts[1:] for _, ts in a[0])),
}
CHECK = Check(latency_summary, cases, MISTAKES, judge=judge)
