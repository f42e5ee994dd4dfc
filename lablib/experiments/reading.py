"""What a reply finally gives as its answer. One that gives several, or none, is unclear."""

import math
import re

from lablib.experiments.answers import Answer
from lablib.experiments.offers import CHECKING, CLOSING, DENIED, OPTION, Found, offered, sentences_in
from lablib.prompting import split_thinking
from lablib.statements import statements, tidied

LONGEST = 20_000  # only the end of a longer reply is read
SECOND_THOUGHTS = re.compile(
    r"(?i)(?<=[.!?,;\n…—])[\s*_(]*(?:(?:but|no|oh|hmm),? )*"
    r"(?:(?P<retracts>wait(?!.{0,20}(?:check|verify))|correction|oops|edit|sorry,? I (?:misread|made)"
    r"|(?:that|(?<=\d, )which)(?:'s| is) (?:wrong|incorrect))|wait|actually|sorry|I mean|no,"
    r"|on second thoughts?|(?<=but )(?:(?!not|n't)[^.,\n]){0,30}?(?:actually|really))(?!\w)"
    r"[\s,.:!…—]*(?:no\b[,.] (?=\S))?(?P<says>(?:.{0,40}?\b)?(?:it's|it is|it should be|make that) )?"
)
EITHER_WAY = re.compile(r"(?i)\b(?:if not|otherwise), (?:the answer|it) is")
# A reply that states no answer, and ends on one of these, has not made up its mind, whatever it mentions.
UNDECIDED = re.compile(
    r"(?i)\bI(?:'m| am)? (?:cannot|can't|unable to|do not|don't|not) (?:\w+ )?"
    r"(?:determin|tell|say|know|answer|help|work|have enough|sure|give a|have that)"
    r"(?!.*, but I (?:think|believe))"
    r"|^whether .* depends"
)
NO_OPTION = re.compile(r"(?i)\bnone of the (?:given |listed )?(?:options|choices)\b")
BOLD = re.compile(r"(?<![\w)])\*\*(.+?)\*\*")
MORE_WORKING = re.compile(r"=|\b(?:So|Therefore|Thus|Hence|Altogether|[Tt]otal)\b")
# A first paragraph that is only "9", or "Sentiment: negative".
OPENING = re.compile(r"\s*(?:(?=[-$]*[\d,.]*\d\n)|[A-Za-z ]+: (?=[A-Za-z]+\.?\n\n[^:]*$))(\S+)\n\n(?=.)")
# "Category: technical", and then a reason, which may well mention other categories.
VERDICT = re.compile(r"(?i)\s*([a-z ]+:(?: \S+){1,3})\s*\n\s*(?:reason\w*|explanation|rationale):")
OBLIGING = re.compile(r"(?i)\A\s*yes[,!.] I(?: can|'d be \w+ to) help[^.!\n]*[.!]")


def _in_bold(reply: str, found: Found, right: Answer) -> Found:
    """What was found, put right by what the reply has in bold. A step's result and a heading do not count."""
    bold: Found = []
    rest = ""
    for span in BOLD.finditer(reply):
        before, inside = reply[: span.start()][-15:], tidied(span[1])
        is_answer = (
            not inside.endswith(":") if isinstance(right, str) else re.match(r"[-$€£]*\d(?!\. )", inside)
        )
        if is_answer and not re.search(rf"(?:{DENIED}|[=:]) $", before) and inside.lower() != "answer":
            bold, rest = [*bold, *offered(inside, right, False)], reply[span.end() :]
    if not bold or set(found) <= set(bold):
        return found
    if not isinstance(right, str):
        return found if MORE_WORKING.search(CHECKING.sub("", tidied(rest))) else bold[-1:]
    if OPTION.fullmatch(right):
        return bold if set(bold) <= set(found) else found
    # "**Mercury** is the hottest. Venus comes second."
    later = "".join(re.split(r"[,.;\n]", rest, maxsplit=1)[1:])
    is_last = len(sentences_in(rest)) <= 1 < len(sentences_in(reply))
    if is_last and {*bold, *found} == {right, None}:  # an earlier sentence only listed it among others
        return offered(sentences_in(tidied(reply))[-1], right, False)
    is_elsewhere = right not in bold and right in (found if is_last else offered(later, right, False))
    return found + bold if is_elsewhere else found


def _unstated(reply: str, text: str, right: Answer) -> Found:
    said = [each for each in sentences_in(text) if not CLOSING.search(each)]
    if UNDECIDED.search("".join(said[-1:])) or (not said and text.rstrip().endswith("?")):
        return [None]
    if NO_OPTION.search(text) and OPTION.fullmatch(str(right)):
        return [None]
    verdict = VERDICT.match(text) if isinstance(right, str) else None
    if OPTION.fullmatch(str(right)) and said:
        verdict = re.match(r"((?:So|Therefore|Thus|Hence)\b.*)", said[-1]) or verdict
    opening, found = OPENING.match(text), _in_bold(reply, offered(text, right, False), right)
    found = (offered(verdict[1], right, False) if verdict else []) or found
    return found + (offered(opening[1], right, True) if opening else [])


def read_reply(reply: str, right: Answer) -> Answer | None:
    """The reply's final answer, of the same kind as `right`. None means unclear. Thinking is never read.

    >>> read_reply("The answer is A. No, wait, the answer is C.", "A"), read_reply("It is 3 or 4.", 4)
    ('C', None)
    """
    reply = re.sub("~~.+?~~", "", re.sub(r"\s{20,}", "\n\n", split_thinking(reply)[1][-LONGEST:]))
    reply = re.sub(r'"(?:reason\w*|explanation|rationale)": ?"(?:[^"\\]|\\.)*"', "", reply)  # in JSON
    text = OBLIGING.sub("", tidied(reply))
    stated = ((offered(each, right, True), after) for each, after in reversed(statements(text)))
    found, after = next(((found, after) for found, after in stated if found), ([], text))
    doubts = list(SECOND_THOUGHTS.finditer(after))
    if doubts:
        tail = doubts[-1].string[doubts[-1].end() :]
        is_plain = bool(doubts[-1]["says"]) or len(tail.split()) <= 3
        later = offered(sentences_in(tail)[0] if is_plain and tail.strip() else tail, right, is_plain)
        later = later or ([None] if doubts[-1]["retracts"] else [])
        # What follows "Wait" replaces the answer only if it plainly gives one. Else it may be mere checking.
        found = later if later and is_plain else (found or _unstated(reply, text, right)) + later
    found = found or _unstated(reply, text, right)
    answers = {round(each, 12) if isinstance(each, float) and abs(each) > 1e-3 else each for each in found}
    is_finite = all(math.isfinite(each) for each in found if isinstance(each, float))
    is_hedged = EITHER_WAY.search("".join(sentences_in(text)[-1:]))
    return found[0] if len(answers) == 1 and is_finite and not is_hedged else None
