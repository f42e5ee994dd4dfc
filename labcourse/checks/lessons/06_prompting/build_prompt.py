import re
from collections.abc import Callable
from os.path import commonprefix
from typing import Any

from labcourse.checks.compare import equal_to_library
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Edge, Fault, Mistake, Rng
from lablib.prompting import THINK, build_prompt


def cases(rng: Rng) -> Cases:
    def solved(count: int) -> list[tuple[str, str]]:
        pairs = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(count)]
        return [(f"{a}+{b}?", str(a + b)) for a, b in pairs]

    question = f"{rng.randint(1, 9)}*{rng.randint(1, 9)}?"
    return {
        "writes each style exactly": [
            (question, "zero-shot", []),
            (question, "few-shot", solved(1)),
            (question, "chain-of-thought", []),
        ],
        "keeps any number of examples in order": [
            *((question, "few-shot", solved(count)) for count in (0, 2, 5)),
            (question, "few-shot", [("Next?", "1"), ("Next?", "2")]),
        ],
        "uses examples for few-shot only": [
            (question, style, solved(1)) for style in ("zero-shot", "chain-of-thought")
        ],
        "leaves the text as it is": [
            ("Is {x} in\n{1, 2}?", "few-shot", [("{0}%s?", "é")]),
            (question, "zero-shot"),
            ("Q: or\nA: first?", "chain-of-thought", []),
            (" Why? ", "few-shot", [(" a\n", "b ")]),
        ],
    }


def edited(old: str, new: str) -> Callable[..., str]:
    return lambda *args: build_prompt(*args).replace(old, new)


def with_examples(change: Callable[[list[Any]], list[Any]]) -> Callable[..., str]:
    return lambda q, style, examples=(): build_prompt(q, style, change(list(examples)))


def judge(args: Args, want: str, got: Any) -> Fault | None:
    fault = equal_to_library(args, want, got)
    if fault is not WRONG_VALUE:
        return fault
    shared = commonprefix([want, got])
    where = f"after {shared[-20:]!r}" if shared else "at the very start"
    return Fault("wrong text", f"The two first differ {where}.")


MISTAKES = {
    "ends in a space": Mistake(
        "Nothing follows the last `A:`. A word's token brings its own space.",
        lambda *args: re.sub(f"A:(?=$| {THINK})", "A: ", build_prompt(*args)),
        lambda *args: re.sub("A:$", "A: ", build_prompt(*args)),
    ),
    "ends in a line break": Mistake(
        "There is nothing after the last line.", lambda *args: build_prompt(*args) + "\n"
    ),
    "has no space before the cue": Mistake("It follows `A:` after one space.", edited(" " + THINK, THINK)),
    "leaves out the cue's full stop": Mistake("Copy the cue exactly.", edited(THINK, THINK[:-1])),
    "keeps only the last example": Mistake(
        "Add each example to the text so far: += and not =.", with_examples(lambda e: e[-1:])
    ),
    "keeps only the first example": Mistake(
        "Is your `return` inside the loop?", with_examples(lambda e: e[:1])
    ),
    "loses a repeated question": Mistake(
        "A dict keeps one answer for each question. Loop over the pairs as they are.",
        with_examples(lambda e: [*dict(e).items()]),
    ),
    "reverses the examples": Mistake(
        "Add each after the last, and not in front of it.", with_examples(lambda e: e[::-1])
    ),
    "asks the last example's question": Mistake(
        "Does your loop reuse the name `question`?",
        lambda q, style, e=(): build_prompt(e[-1][0] if e and style == "few-shot" else q, style, e),
    ),
    "has no blank line between examples": Mistake("Each example ends in two newlines.", edited("\n\n", "\n")),
    "leaves out the examples": Mistake(
        "Few-shot shows them before the question.", with_examples(lambda e: [])
    ),
    "shows examples in every style": Mistake(
        "The styles could not be compared if they all had examples.",
        lambda q, style, e=(): build_prompt(q, "few-shot", e) + build_prompt(q, style).rpartition("A:")[2],
    ),
    "puts the cue on its own line": Mistake(
        "It follows `A:` after one space.", edited(" " + THINK, "\n" + THINK)
    ),
    "fails with no examples": Edge(
        "With none, few-shot is just the zero-shot prompt.", lambda a: a[1] == "few-shot" and not a[2]
    ),
    "reads braces in the text as fields": Edge(
        "Text that has been filled in must not go through format() again.", lambda a: "{" in a[0]
    ),
    "edits the question": Edge("It may hold `A:` too. Add the cue at the end.", lambda a: "A:" in a[0]),
    "strips the text": Edge("Questions and answers go in as they are.", lambda a: a[0] != a[0].strip()),
    "miswrites the chain-of-thought cue": Edge(
        "Compare it with the table, letter by letter.", lambda a: a[1] == "chain-of-thought"
    ),
    "fails with several examples": Edge(
        "Each one, in order, is followed by a blank line.", lambda a: len(a) > 2 and len(a[2]) > 1
    ),
}
CHECK = Check(build_prompt, cases, MISTAKES, judge=judge, tells_nothing=lambda a: a[0][0] in " Q")
