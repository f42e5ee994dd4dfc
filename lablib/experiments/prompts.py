"""Putting the same problems to a model under different prompts, and marking the replies."""

import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from lablib.backends.protocol import SETTINGS, Backend, Reply, Request
from lablib.errors import require, require_whole
from lablib.experiments.answers import Answer, matches
from lablib.experiments.problems import Problem, read_problems
from lablib.experiments.reading import read_reply
from lablib.experiments.sweep import sweep
from lablib.models.decoding import check_limit, derived_seed, seed_or_fresh
from lablib.models.model import Messages
from lablib.prompting import split_thinking
from lablib.sampling import GREEDY, Sampler
from lablib.spreadsheet import csv_bytes
from lablib.stats import Accuracy, difference, wilson_interval

Extract = Callable[[str], Answer | None]

COLUMNS = [
    *("arm", "kind", "question", "right_answer", "answer", "correct", "reply", "thinking", "hit_limit"),
    *("prompt_tokens", "new_tokens", "model", "prompt", "begin", "stop", "seed", "max_new_tokens", *SETTINGS),
    *("verdict", "note", "other_settings", "seconds_to_first_token", "seconds", "comparison"),
]


@dataclass(frozen=True)
class Attempt:
    """One reply to one problem. An arm is one way of asking, whose results are compared with another's."""

    arm: str
    problem: Problem
    request: Request
    reply: Reply
    answer: Answer | None  # None too for a reply that was cut off: its last number is not its answer
    sampler: Sampler = GREEDY
    max_new_tokens: int | None = None

    @property
    def correct(self) -> bool:
        """Whether the answer is the problem's."""
        return matches(self.answer, self.problem.answer)

    @property
    def verdict(self) -> str:
        """One of "right", "wrong", "cut off", and "unclear": it gives several answers, or none."""
        if self.answer is None:
            return "cut off" if self.reply.hit_limit else "unclear"
        return "right" if self.correct else "wrong"


def answer_in(request: Request, reply: Reply, right: Answer, extract: Extract | None = None) -> Answer | None:
    """A finished reply's answer. `extract` finds it, in place of `read_reply`."""
    if reply.hit_limit or reply.is_refusal or (reply.thinking and not reply.text.strip()):
        return None
    # Where a server could not continue the beginning, the reply starts afresh.
    begin = "" if "begin" in reply.settings else split_thinking(request.begin)[1]
    text = begin + reply.text
    found = extract(text) if extract else text
    is_answer = isinstance(found, str | None) or hasattr(found, "__float__")
    require(is_answer, f"`extract` must give a number, a text or None, and not a {type(found).__name__}.")
    reads_only_numbers = getattr(extract, "__name__", "") == "extract_answer"  # lesson 6's, whoever wrote it
    if isinstance(found, str | bool):
        found = read_reply(str(found), right)
    elif isinstance(right, str) and (found is not None or reads_only_numbers):
        found = read_reply(text, right)
    is_ours = begin and read_reply(begin, right) == found != read_reply(reply.text, right)  # as in "Step 1:"
    return None if is_ours else found


def as_request(
    prompt: str | Messages, stop: str | Sequence[str] = (), seed: int | None = None, question: str = ""
) -> Request:
    """A Q-and-A prompt for a chat model: whatever follows the last "A:" begins the model's own reply.

    An "A:" inside the `question` or before it is only text, and so is an option that has a "B:" after it.

    >>> as_request("Q: 2 + 2?\\nA: It is").begin
    'It is'
    """
    if not isinstance(prompt, str):
        return Request(prompt, "", stop, seed)
    # An arm may hold its question twice, and the beginning of a reply may repeat it.
    after = prompt.index(question) + len(question) if question and question in prompt else 0
    own_text = prompt[:after] + prompt[after:].replace(question, "_" * len(question)) if after else prompt
    start = max([after, *(option.end() for option in re.finditer(r"(?s)\sA:(?:(?!\sA:).)*?\sB:", own_text))])
    labels = [m.end() for m in re.compile(r"\nA:").finditer(own_text, start)]
    if after and not labels and ("Q:" in prompt[:after] or re.search(r"(^|[.?!])\s+A:", prompt[after:])):
        labels = [m.end() for m in re.compile(r"(?<=\s)A:").finditer(own_text, start)]
    if not labels:
        return Request(prompt, "", stop, seed)
    return Request(prompt[: labels[-1]], prompt[labels[-1] :].lstrip(), stop, seed)


def run_arm(
    backend: Backend,
    arm: str,
    template: Callable[[str], str | Messages],
    problems: Sequence[Problem],
    max_new_tokens: int,
    *,
    stop: str | Sequence[str] = (),
    sampler: Sampler = GREEDY,
    samples: int = 1,
    seed: int | None = 0,
    extract: Extract | None = None,
    on_attempt: Callable[[Attempt], object] | None = None,
) -> list[Attempt]:
    """`samples` attempts at each problem, in order. `template` turns a question into a text or messages.

    The same `seed` gives the same samples, so that a run can go on from the cache. `extract` reads the answer
    in a reply, in place of `read_reply`. Where the right answer is text and it gives a number, the reply's
    own words are used. `on_attempt` gets each attempt as soon as it is made, in place of the progress line.
    """
    require(callable(template), 'A template is a function, such as lambda question: f"{question} Be brief."')
    problems = read_problems(problems)
    require(problems, "There must be at least one problem.")
    require_whole("samples", samples, 1)
    check_limit(max_new_tokens, sampler)
    asked, seed = [], seed_or_fresh(seed, sampler)
    for problem in problems:
        for sample in range(samples):
            # With one seed for all the problems, their replies would all be lucky or unlucky together.
            own_seed = derived_seed(seed, sample, problem.question) if sampler.temperature else 0
            asked.append((problem, as_request(template(problem.question), stop, own_seed, problem.question)))

    def marked(problem: Problem, request: Request, reply: Reply) -> Attempt:
        answer = answer_in(request, reply, problem.answer, extract)
        return Attempt(arm, problem, request, reply, answer, sampler, max_new_tokens)

    def pass_on(answered: Request, reply: Reply) -> None:
        for problem, request in asked:
            if on_attempt and request == answered:
                on_attempt(marked(problem, request, reply))

    requests = [request for _, request in asked]
    replies = sweep(backend, requests, max_new_tokens, sampler, arm, pass_on if on_attempt else None)
    return [marked(*pair, reply) for pair, reply in zip(asked, replies, strict=True)]


def _marks(arm: Sequence[Attempt]) -> dict[Problem, list[bool]]:
    marks: dict[Problem, list[bool]] = {}
    for attempt in arm:
        marks.setdefault(attempt.problem, []).append(attempt.correct)
    return marks


def compare(first: Sequence[Attempt], second: Sequence[Attempt]) -> str:
    """In words: is the second arm better than the first, and by how much?

    The evidence is each problem's share of right samples. More samples make it surer, and add no problems.
    """
    before, after = _marks(first), _marks(second)
    require(before and before.keys() == after.keys(), "A comparison needs the same problems on both sides.")
    lines = []
    for arm in first, second:
        verdicts = [each.verdict for each in arm]
        count = verdicts.count("right")
        right = Accuracy(count, len(arm), *wilson_interval(count * len(before) / len(arm), len(before)))
        others = [f", {verdicts.count(kind)} {kind}" for kind in ("unclear", "cut off") if kind in verdicts]
        lines.append(f"{arm[0].arm}: {right} right{''.join(others)}")
    samples = math.gcd(*map(len, before.values()))
    rows = [each for each in before for _ in range(len(before[each]) // samples)]  # a file may repeat one
    old, new = ([fmean(side[problem]) for problem in rows] for side in (before, after))
    gain = difference(new, old, rows, are_shares=True)
    verdict = f"{second[0].arm} is {'better' if gain.value > 0 else 'worse'}."
    verdict = verdict if gain.is_significant else f"These {len(before)} problems cannot tell which is better."
    lines.append(f"{second[0].arm} minus {first[0].arm}: {gain}. {verdict}")
    return "\n".join(lines)


def _row(attempt: Attempt) -> list[object]:
    request, reply, problem = attempt.request, attempt.reply, attempt.problem
    asked = {name: getattr(attempt.sampler, name) for name in SETTINGS} | {"seed": request.seed}
    applied = {name: "unknown" if used is None else used for name, used in (reply.settings or asked).items()}
    others = {name: value for name, value in applied.items() if name not in asked}
    is_text = isinstance(request.message, str)
    prompt = request.message if is_text else json.dumps(request.message, ensure_ascii=False)
    return [
        *(attempt.arm, problem.kind, problem.question, problem.answer, attempt.answer, attempt.correct),
        *(reply.text, reply.thinking, reply.hit_limit, reply.prompt_tokens, reply.new_tokens, reply.model),
        *(prompt, request.begin, list(request.stop), applied["seed"], attempt.max_new_tokens),
        *(applied[name] for name in SETTINGS),
        *(attempt.verdict, reply.note, json.dumps(others) if others else ""),
        *(None if each is None else round(each, 3) for each in (reply.seconds_to_first_token, reply.seconds)),
    ]


def save_attempts(attempts: Sequence[Attempt], file: str | os.PathLike) -> None:
    """Write a CSV file with a row for each attempt: its whole prompt, the settings that applied, its verdict.

    The first row of each later arm holds its comparison with the first arm.
    """
    attempts = list(attempts)
    is_flat = isinstance(file, str | os.PathLike) and all(isinstance(each, Attempt) for each in attempts)
    require(is_flat, 'Give one list of attempts and a file, as in save_attempts(a + b, "results.csv").')
    path = Path(file).expanduser()
    require(path.parent.is_dir(), f"There is no folder {str(path.parent)!r}.")
    require(attempts, "There are no attempts to save.")
    require(path.suffix not in (".xlsx", ".xls", ".ods") and not path.is_dir(), "Name a .csv file.")
    if path.exists() and path.stat().st_size:
        header = path.read_bytes().partition(b"\r\n")[0] + b"\r\n"  # ours, with no column of notes added
        is_ours = header in (csv_bytes(COLUMNS[:width], []) for width in (COLUMNS.index("verdict"), None))
        require(is_ours, f"{path.name} holds something other than saved attempts. Choose another name.")
    arms: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        arms.setdefault(attempt.arm, []).append(attempt)
    first, *later = arms.values()
    said = {arm[0].arm: compare(first, arm) for arm in later if _marks(arm).keys() == _marks(first).keys()}
    for name, arm in arms.items():
        ways = {(a.problem, a.request.text, a.request.begin, a.reply.model, a.sampler) for a in arm}
        if len(ways) != len(_marks(arm)):
            for each in arms if arm is first else [name]:
                said[each] = f"Not compared: two ways to ask are both called {name!r}."
    path.write_bytes(csv_bytes(COLUMNS, [[*_row(each), said.pop(each.arm, "")] for each in attempts]))
