import re
from functools import partial

from labcourse.checks.spec import Args, Cases, Check, Edge, Mistake, Rng
from lablib.thinking import verify_steps


def working(rng: Rng, steps: int, slip: int = -1, jump: int = -1, off: int = 0) -> Args:
    """Step number `slip` gets its sum wrong, step `jump` starts elsewhere, and the answer is `off`."""
    start = total = rng.randint(60, 99)
    text = ""
    for step in range(steps):
        first, change = total + int(step == jump), rng.choice([-1, 1]) * rng.randint(3, 19)
        total = first + change + 10 * int(step == slip)
        text += f"Then {abs(change)}: {first} {'-' if change < 0 else '+'} {abs(change)} = {total}. "
    return f"{text}The answer is {total + off}.", start


def cases(rng: Rng) -> Cases:
    return {
        "passes sound working": [("5 + 2 = 7. 7 - 3 = 4. The answer is 4.", 5), working(rng, 3)],
        "refuses a wrong sum": [("5 + 2 = 8.", 5), *(working(rng, 3, slip=n) for n in range(3))],
        "refuses a step that starts from another number": [
            ("5 + 2 = 7. 5 - 3 = 2.", 5),
            ("2 + 5 = 7.", 5),
            *(working(rng, 3, jump=n) for n in range(3)),
        ],
        "refuses an answer that is not the last result": [
            ("5 + 2 = 7. The answer is 72.", 5),
            ("The answer is 6.", 5),
            working(rng, 2, off=-1),
        ],
        "passes working that is unfinished, or absent": [
            ("5 + 2 = 7. It sells 3.", 5),
            ("", 5),
            ("The answer is 5.", 5),
        ],
        "reads 0 and negative numbers": [
            ("5 - 9 = -4. -4 + 1 = -3. The answer is -3.", 5),
            ("5 - 9 = 4.", 5),
            ("5 - 9 = -4. The answer is -3.", 5),
            ("5 - 5 = 0. 0 + 1 = 1. The answer is 0.", 5),
            ("5 - 5 = 0. 3 + 1 = 4.", 5),
        ],
    }


def lenient(text: str, start: int, skip: str, part: slice = slice(None)) -> bool:
    """A verifier that leaves out one of its tests, or some of the steps."""
    steps = re.findall(r"(-?\d+) ([+-] \d+) = (-?\d+)", text)
    rows = [[int(number.replace(" ", "")) for number in step] for step in steps]
    totals = [start, *(result for _, _, result in rows)]
    links = [first == total for (first, _, _), total in zip(rows, totals, strict=False)]
    tests = {
        "sums": [first + change == result for first, change, result in rows][part],
        "start": links[:1],
        "links": links[1:][part],
        "answer": [int(stated) == totals[-1] for stated in re.findall(r"answer is (-?\d+)", text)],
    }
    return all(all(results) for name, results in tests.items() if name not in skip)


MISTAKES = {
    "ignores the start": Mistake("The first step must begin with `start`.", partial(lenient, skip="start")),
    "checks each step alone": Mistake(
        "A step can be a true sum, and still begin with the wrong number.",
        partial(lenient, skip="links"),
        partial(lenient, skip="start links"),
    ),
    "does not check the sums": Mistake("Work out each result yourself.", partial(lenient, skip="sums")),
    "ignores the stated answer": Mistake("It must be the last result.", partial(lenient, skip="answer")),
    "checks only one step": Mistake(
        "One bad step anywhere fails the reply. Where is your `return`?",
        partial(lenient, skip="", part=slice(-1, None)),
        lambda text, start: verify_steps("".join(re.findall(r"-?\d+ [+-] \d+ = -?\d+", text)[:1]), start),
    ),
    "looks for the answer as text": Mistake(
        '"answer is 7" is also found in "answer is 72". Read the whole number.',
        lambda text, start: any(verify_steps(t, start) for t in (text, re.sub(r"(is \d)\d", r"\1", text))),
    ),
    "skips a negative answer": Mistake(
        "The stated answer may have a minus sign too.",
        lambda text, start: verify_steps(text.replace("answer is -", ""), start),
    ),
    "demands an answer": Mistake(
        "Working that is right so far passes. The search needs that.",
        lambda text, start: "answer is" in text and verify_steps(text, start),
    ),
    "fails on a negative number": Edge("A result may have a minus sign.", lambda a: "5 - 9" in a[0]),
    "fails with no steps": Edge("The last result is then `start`.", lambda a: "=" not in a[0]),
}
CHECK = Check(verify_steps, cases, MISTAKES)
