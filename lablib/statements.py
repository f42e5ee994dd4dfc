"""Finding where a reply states its answer, and reading the numbers that it holds."""

import math
import re
from functools import lru_cache

# A dash is a minus sign unless it follows a word or a bracket, as in "10-3" or "(4)-2".
NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£]?(?:(?P<whole>\d+)(?: | and )(?=\d{1,2}/[1-9]\d?\b))?"
    r"(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<power>[eE][-+]?\d{1,2}\b)?(?:/(?P<under>[1-9]\d*))?"
)
# What LaTeX and typesetters put between thousands: {,} or ,\! or a narrow space.
BETWEEN_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,?\\[,;:! ] ?|~|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
FORMULA = re.compile(
    r"\\\((?P<round>.{1,300}?)\\\)|\\\[(?P<square>(?s:.{1,300}?))\\\]"
    r"|\$\$?(?P<dollars>(?=[^$\n]*[\\^])[^$\n]{1,300})\$\$?(?!\d)|\$\$(?P<display>[^$]{1,300})\$\$"
    rf"|(?P<bare>(?:(?<![\w.])\d+ ?)?\\(?:[dt]?frac(?:{BRACES}|\d)(?:{BRACES}|\d)|sqrt{BRACES})"
    r"|(?<![\w.])(?:\d+(?:\.\d+)? ?[x×*] ?)?\d+(?:\.\d+)?\^(?:\{-?\d+\}|-?\d+))"
)
ARITHMETIC = re.compile(
    r"(?:[\d.{}()+\-*/ ]|\\(?:[dt]?frac|sqrt|times|cdot|div|pi)|\^\{-?\d{1,3}(?:/\d)?\})+"
)
CUE = re.compile(
    r"answer(?: to [^.\n]{0,60}?)?\s*(?:(?:is|(?:sh|w)ould be|must be)\b|\"?:|=)|<answer>|####|\\boxed", re.I
)
# "This answer is based on step 2" and "Check whether the answer is 5" state nothing.
REMARK = re.compile(
    r"(?:\w+ly )?(?:[a-z]{3,}ed|(?:in)?correct|right|wrong|consistent|valid|given|shown|found) \w"
)
LURE = r"(?:intuitive|tempting|naive|common|popular|wrong|incorrect)"
SUPPOSING = re.compile(
    rf"\b(?:(?:if|whether|suppose|assume|unless|my (?:first|previous|earlier))(?: \w+){{0,2}}|{LURE}) $", re.I
)
# After a direct statement, such as "The answer is 12", one that goes on in words is a remark too.
WORDY = re.compile(r"(?!(?:about|approximately|actually|really|probably|now|not|[a-z]|yes|no)\b)[a-z]+ \w")
# As in "The answer is 3 cups + 4 cups = 7".
WORKING = re.compile(r"^(?:(?:[-+*/x×÷()$€£\d.,% ]|(?<=\d )[a-wyz][a-z]*(?= [-+*/×÷=]))*+=\s*+)*")
MOST_STATEMENTS = 30  # a model in a loop can make thousands
SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
FRACTIONS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4"}


def tidied(text: str) -> str:
    """The text without Markdown's and LaTeX's decorations, and with one spelling for a minus or a power."""
    text = BETWEEN_THOUSANDS.sub(",", text.replace("−", "-").replace("’", "'"))
    text = re.sub(r"\*\*|__|`|\\(?=[$%])|\\(?:left|right|displaystyle)\b|\^\\circ|\^\{\\circ\}", "", text)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r" \1", re.sub(r"\\[,;! ]", " ", text))
    text = re.sub(r" ?([½⅓⅔¼¾])", lambda found: f" {FRACTIONS[found[1]]}", text)
    return re.sub("[⁻⁰¹²³⁴-⁹]+", lambda found: f"^{found[0].translate(SUPERSCRIPTS)}", text)


def statements(text: str) -> list[tuple[str, str]]:
    """Each place where a tidied text says what its answer is, as (that statement, the text from it on).

    >>> statements("The answer is 12. This answer is based on step 2.")
    [('12.', '12. This answer is based on step 2.')]
    """
    found: list[tuple[str, str]] = []
    for cue in list(CUE.finditer(text))[-MOST_STATEMENTS:]:
        rest = text[cue.end() :].lstrip(": \n")
        boxes = re.match(rf"{BRACES}(?:[\s$\\()]*(?:,|or|and)[\s$\\()]*boxed{BRACES})*", rest)
        if cue[0] == "\\boxed" and boxes:
            insides = [box[1:-1].strip() for box in re.findall(BRACES, boxes[0])]
            said = " or ".join(rf"\({inside}\)" for inside in insides)
            if found and found[-1][0].endswith(f" or {said}"):
                continue
        elif cue[0] == "\\boxed":
            said = r"\(\unreadable\)"
        else:
            sentence = re.match(
                r"(?:(?:\\\[|\$\$)(?s:.{0,300}?)(?:\\\]|\$\$)|.)*?(?:[.!?](?= )|$)", rest, re.M
            )
            said = sentence[0] if sentence else ""
        is_supposed = SUPPOSING.search(text, max(0, cue.start() - 40), cue.start())
        is_remark = REMARK.match(said) or (WORDY.match(said) and found and not WORDY.match(found[-1][0]))
        if said and not (is_supposed or (is_remark and cue[0].lower().endswith("is"))):
            found.append((said, rest))
    return found


@lru_cache(maxsize=1000)
def latex_value(formula: str) -> float | None:
    """The number that a piece of LaTeX arithmetic stands for, as math-verify reads it; or None."""
    formula = re.sub(r"\^(-?\d+)", r"^{\1}", re.sub(r"(?<=\d),(?=\d{3})", "", formula))
    formula = re.sub(r"(?<=\d) ?[x×] ?(?=\d)", r" \\times ", formula)
    # Its time limit needs signals, which a widget's thread cannot have. So it gets only what is quick.
    if not ARITHMETIC.fullmatch(formula) or formula.count("^") > 2 or len(formula) > 200:
        return None
    from math_verify import LatexExtractionConfig, parser  # it takes a second to import

    parser.TIMEOUT_WARNING_SHOWN = True
    try:
        value = float(parser.parse(f"${formula}$", [LatexExtractionConfig()], parsing_timeout=0)[0])
    except (IndexError, TypeError, ValueError, OverflowError):
        return None
    return value if math.isfinite(value) else None


def _as_plain_number(found: re.Match[str]) -> str:
    formula = re.split(r"=|\\approx", found[found.lastgroup or 0])[-1].replace("\\boxed", "").strip(" \n.")
    formula = re.sub(r"(?<=[\d}])( ?%| +[A-Za-z][A-Za-z ]*(\^\d)?)$", "", formula).lstrip("$")  # its unit
    if not re.search(r"[\\^]|\d ?[-+*A-Za-z(!]|^[a-z] ?[-+]", formula):
        return formula.strip("{}")
    value = latex_value(formula)
    return "(a formula)" if value is None else f"{value:.15g}"


def with_plain_numbers(text: str) -> str:
    """The text with each formula replaced by its value. An equation's value is its right side's."""
    return FORMULA.sub(_as_plain_number, text)


def value_of(number: re.Match[str]) -> float:
    """What a match of NUMBER stands for."""
    value = float(number["digits"].replace(",", "") + (number["power"] or "")) / float(number["under"] or 1)
    value += float(number["whole"] or 0)
    return -value if number["sign"] else value
