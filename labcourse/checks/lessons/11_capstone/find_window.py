from collections.abc import Callable
from functools import partial
from typing import Any

from labcourse.checks.compare import equal_to_library
from labcourse.checks.report import table
from labcourse.checks.sealed import Hidden, call_sealed, show_truth
from labcourse.checks.spec import WRONG_VALUE, Args, Cases, Check, Diagnosed, Edge, Fault, Mistake, Rng
from lablib.errors import is_whole
from lablib.inference import find_window

MOST_QUESTIONS = 20


def window_case(rng: Rng, window: int, longest: int) -> Args:
    code = str(rng.randrange(1000, 5000))

    def opened(rng: Rng) -> Callable[[int], str]:
        asked = []

        def ask(n: int) -> str:
            asked.append(n)
            if not is_whole(n) or not 1 <= n <= longest:
                raise Diagnosed("asks about an impossible length", "n is a whole number from 1 to `longest`.")
            if len(asked) > MOST_QUESTIONS:
                advice = "Does each one halve the range, to the very end?"
                if len(set(asked[-3:])) == 1:
                    advice = f"You keep asking about {n}. What is your middle when the ends are 1 apart?"
                raise Diagnosed("asks too many questions", f"You have {MOST_QUESTIONS}. {advice}")
            said = code if n <= window else rng.choice([str(rng.randrange(5000, 9999)), "not known to me"])
            return rng.choice(["The code is {}.", "It was {}, I think.", "{}"]).format(said)

        return ask

    return Hidden(rng, window if window < longest else None, opened), code, longest


def cases(rng: Rng) -> Cases:
    return {
        "finds the window exactly": [window_case(rng, rng.randint(50, 7000), 8000) for _ in range(6)],
        "finds that nothing is dropped": [window_case(rng, 8000, 8000), window_case(rng, 9, 1)],
        "finds the smallest and the largest": [
            window_case(rng, *sizes) for sizes in [(1, 8000), (7999, 8000), (1, 2), (2, 3), (2, 8)]
        ],
    }


def judge(args: Args, want: int | None, got: Any) -> Fault | None:
    if is_whole(got) and want and abs(got - want) == 1:
        return Fault(
            "ends next to the window",
            "Your search stops one place off. Is the last length that is left ever tried? Do you return the "
            "longest that is known to fit?",
        )
    fault = equal_to_library(args, want, got)
    if fault is WRONG_VALUE and is_whole(got):
        return Fault(
            "misjudges the window",
            "Print each n, its reply, and what you make of it. The code may stand anywhere in a reply, so "
            "test `code in reply`: `==` misses it, and `find` gives 0 or -1, of which -1 is true.",
        )
    return fault


def shifted(by: int, *args: Any) -> int | None:
    window = find_window(*args)
    return None if window is None else window + by


LAST = "The window is the longest prompt that still works."


def show(args: Args, want: Any, got: Any) -> list[str]:
    toy, code, longest = args
    ask = toy()
    replies = ", ".join(repr(ask(n)) for n in (1, 1, longest))
    return [
        *table({"code": code, "longest": longest}),
        f"some replies    {replies}",
        *show_truth(args, want, got),
    ]


MISTAKES = {
    "never finds a window": Mistake("Do you test `code in reply`, and return the result?", lambda *_: None),
    "never tries the longest prompt": Mistake(
        "If that one works, you have found no window. Give None.",
        lambda ask, code, longest: find_window(ask, code, longest) or longest - 1,
    ),
    "gives the first length that fails": Mistake(LAST, partial(shifted, 1)),
    "is one short": Mistake(LAST, partial(shifted, -1)),
    "reports a window where nothing is dropped": Mistake(
        "If even the longest prompt works, you have found no window. Give None.",
        lambda ask, code, longest: find_window(ask, code, longest) or longest,
    ),
    "fails on a window of 1": Edge("A prompt of 1 token always works.", lambda args: args[0].truth == 1),
}
CHECK = Check(find_window, cases, MISTAKES, judge=judge, may_give_none=True, call=call_sealed, show=show)
