"""Right answers, each a number or a text, and whether another answer is the same."""

import math
import re
import unicodedata
from numbers import Real

from lablib.errors import BadInput, require
from lablib.statements import latex_value, tidied

Answer = float | str

PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(/[1-9]\d*)?", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?")
WITH_COMMA = re.compile(r"[-+]?[\d.' ]*(,\d+)+(\.\d+)?(e[-+]?\d+)?", re.IGNORECASE)
DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
FAILED_FORMULA = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])|Err:\d+")
# A version or a code, such as 3.10 or 00501, would not come back from a number as it was typed.
KEPT_AS_TYPED = re.compile(r"0\d+|\d{16,}|-?\d+\.\d*[1-9]0+")


def _normal(text: str) -> str:
    """One spelling for characters that look alike. Left to Unicode alone, 10² would become 102."""
    return unicodedata.normalize("NFKC", re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)).replace("−", "-")


def read_answer(given: object, decimal_commas: bool = False) -> Answer:
    """A right answer as a person wrote it: a number if it is one, and otherwise its text.

    `decimal_commas` says that it comes from a country where 1,200 may be less than 2.

    >>> read_answer("$1,200"), read_answer("−3"), read_answer("2 + 2 = 4 #### 4"), read_answer("Paris")
    (1200.0, -3.0, 4.0, 'Paris')
    """
    if isinstance(given, Real) and not isinstance(given, bool):
        require(not (isinstance(given, int) and given.bit_length() > 1000), "the answer has too many digits.")
        require(math.isfinite(given), f"the answer is {given}, which no reply could match.")
        return float(given)
    require(isinstance(given, str | bool), "the answer must be a number or a text.")
    text = str(given).split("####")[-1].strip()
    require(text, "the answer is empty.")
    require(not FAILED_FORMULA.fullmatch(text), f"the answer is {text}, so a formula there has failed.")
    bare = re.sub(r"^([-+]?)[$€£₹¥] ?| ?[$€£°]$", r"\1", _normal(text))
    if WITH_COMMA.fullmatch(bare) and (decimal_commas or not THOUSANDS.fullmatch(bare)):
        raise BadInput(
            f"the comma in the answer {text!r} could be a decimal point or a separator. "
            "Write a number with no commas, as in 0.125, or a list with spaces, as in 1, 2."
        )
    if decimal_commas and DOTTED_THOUSANDS.fullmatch(bare):
        raise BadInput(
            f"the point in the answer {text!r} could mark thousands, as the file is not separated by commas. "
            "Write 1200, say, or 1.2, or save the file with commas."
        )
    if KEPT_AS_TYPED.fullmatch(text):
        return text
    text = re.sub(r"^(-?\d+) (\d\d?)/([1-9]\d?)$", r"\1\\frac{\2}{\3}", text)  # as in 1 1/2
    if "\\" in text:
        value = latex_value(re.sub(r"\\[()]|\\boxed|\$", "", tidied(text)))
        return text if value is None else value
    if THOUSANDS.fullmatch(bare):
        bare = re.sub("[,' ]", "", bare)
    if not PLAIN_NUMBER.fullmatch(bare):
        return text
    above, _, below = bare.partition("/")
    number = float(above) / float(below or 1)
    return number if math.isfinite(number) else text


def matches(given: Answer | None, right: Answer) -> bool:
    """Whether an answer, as `read_reply` gives it, is the right one.

    >>> matches(0.1 + 0.2, 0.3), matches(1234567891.0, 1234567890), matches(None, "Paris")
    (True, False, False)
    """
    if given is None or isinstance(given, str) or isinstance(right, str):
        return given == right
    if given % 1 == right % 1 == 0:  # whole numbers have no rounding to excuse
        return given == right
    return math.isclose(given, right, abs_tol=0 if right else 1e-9)
