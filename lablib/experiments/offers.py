"""The answers that a piece of text offers: numbers, options or words, as the right answer is."""

import re
import unicodedata
from itertools import pairwise

from lablib.experiments.answers import Answer
from lablib.prompting import without_asides
from lablib.statements import LURE, NUMBER, WORKING, tidied, value_of, with_plain_numbers

# Digits that are no quantity: a unit's power, as in cm^2, an atom's count, as in CO2, and a footnote.
NO_QUANTITY = re.compile(
    r"(?<=[A-Za-z])\^-?\d\b|(?<=[A-Z])\d(?![\d.,]\d|\d)|(?<=[a-z.]) ?\[\d\d?\]|to \d+ (?:decimal|signif)"
)
BELOW_ZERO = re.compile(
    r"(?i)\b(?:negative|(?:^|(?<=is ))minus) ([\d.]+)|(?<![\d.])([\d.]+)(?= ?°?[CF]?(?: \w+)? below zero)"
)
# With one of these before it or after it, a number is part of a formula, or only a bound.
BEFORE_A_PART = re.compile(r"(?:[√±≤≥≠]|\b[a-z] [<>]|^at (?:least|most)) ?[$€£]?$")
AFTER_A_PART = re.compile(r" ?(?:[√π]|pi\b|sqrt\b)|[a-z] ?[-+] ?\d")
OR = r",? (?:or|and)(?: maybe| possibly| perhaps)? |/"
DENIED = r"(?:\bnot(?! only)|n't|\bnever|\bneither|\bnor|\brather than|\binstead of"
DENIED += r"|\brule[sd]? out|\beliminate|\bopposite is)"
DISMISSED = (
    r"\)?(?: \w+)? (?:is|was|would be|are)(?:n't| not(?! only)| never| wrong| incorrect)|\)? can(?:not|'t)"
)
CIRCUMSTANCE = r"(?i)\b(?:after|for|over|per|within|during|all|each|every|step|version|(?:of|for) the)"
CIRCUMSTANCE += r"(?: \w+ing(?: the)?)? $|\d \w+(?: old)? in $"
# "It ended in 1945, six years after it began in 1939" does not answer 1939.
AFTERTHOUGHT = re.compile(
    r", (?:including|bringing|compared|(?:al)?though|whereas|\w+ \w+ (?:after|before)"
    r"|which is \S+(?: \w+)? (?:more|less|fewer)) .*"
)
# A sentence that is beside the answer: a closing remark, a source, an example, or what others think.
CLOSING = re.compile(
    r"(?i)\b(?:this answer|let me know|I hope|feel free|if you(?:'d)? like|for example|misconception"
    rf"|{LURE} answer)\b|^\W*(?:source|reference|fun fact)s?:|\?$"
)
CONCLUDES = re.compile(
    r"(?i)=|\d ?[-+*/×÷x] ?\$?\d|\b(?:so|therefore|thus|hence|then|now|left|remain\w*|total\w*|altogether"
    r"|in all|finally|answer|result\w*|giv\w+|get\w*|mak\w+|means|leav\w+|that(?:'s| is))\b"
)
CHECKING = re.compile(
    r"(?i)(?<=\n)[# ]*(?:(?:check|verification|verify):|to (?:double-)?(?:check|verify)\b)\s*.*"
)
NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
SCALES = {"k": 1e3, " thousand": 1e3, " million": 1e6, " billion": 1e9}
SHARES = {"%": 0.01, " percent": 0.01}
# "The answer is 12 apples in 3 bags" begins with its answer. "Answer: 3 pens cost $15" may not.
GOES_ON_TO_SAY = re.compile(
    r"(?i)(?:after [^,]*,)?(?:(?!\b(?:and|because|since|so|as|which|that|if|when|where)\b| - )[^,;(]|,\d)*?"
    r"(?<=[\d%a-z]) (?:is|are|costs?|equals|makes?|holds?|weighs?) (?=[-$€£]*\d)"
)
OPTION = re.compile(r"(?i)\(?([a-z]|yes|no|true|false)[).]?")
CHOOSES = r"(?i)(?:choose|pick|select|go with) (?:option )?\(?$"
OPPOSITES = (("yes", "no"), ("true", "false"))
# These scripts put no spaces between words, so an answer in one has no edges to look for.
WORD_CHARACTER = r"[^\W\u0e00-\u0eff\u2e80-\ud7ff]"

Found = list[Answer | None]  # the answers on offer. None stands for a doubt


def sentences_in(text: str) -> list[str]:
    """Each sentence or line. A displayed formula stays in one piece."""
    text = re.sub(r"(?s)\\\[.{0,300}?\\\]", lambda formula: formula[0].replace("\n", " "), text)
    return [each for each in re.split(r"(?<=[.!?])\s+|\n", text) if each.strip()]


def _number(number: re.Match[str], right: Answer) -> Answer | None:
    """Its value. That is in doubt where the right answer fits one way of reading it, but not the other."""
    value, before, after = value_of(number), number.string[: number.start()], number.string[number.end() :]
    if BEFORE_A_PART.search(before, max(0, len(before) - 12)) or AFTER_A_PART.match(after):
        return None
    if isinstance(right, str):  # a code or a version, such as 00501 or 3.10
        return right if re.sub("[$€£,]", "", number[0]) == right else None if value == float(right) else value
    scales = SCALES | (SHARES if 0 < abs(right) < 1 else {})
    scale = re.match(rf"({'|'.join(scales)})(?!\w)", after)
    return value if not scale else None if value == right else value * scales[scale[1]]


def _are_rivals(first: re.Match[str], second: re.Match[str], is_stated: bool) -> bool:
    """Whether two numbers are offered together: as choices, as a list or range, or as an unfinished sum."""
    between = first.string[first.end() : second.start()]
    is_date = re.search(r"\b[A-Z][a-z]+ $", first.string[: first.start()][-12:]) and value_of(second) > 999
    joins = rf"%?(?: \w+){{0,2}}(?:{OR})| ?[-–+*×x,;: ] ?"
    return (
        bool(re.fullmatch(joins, between) or (is_stated and re.fullmatch(" to | in ", between)))
        and not is_date
    )


def _result(sentence: str, is_stated: bool) -> list[re.Match[str]]:
    """The first number of a statement or after the last "=", or else the last number; with its rivals."""
    last_digit = max(map(sentence.rfind, "0123456789"))
    start = 0 if is_stated else max(0, sentence.rfind("=", 0, last_digit))
    takes_the_first = is_stated or start > 0

    def follows(words: str, number: re.Match[str]) -> bool:
        return bool(re.search(words, sentence[max(0, number.start() - 40) : number.start()]))

    numbers = [each for each in NUMBER.finditer(sentence, start) if not follows(f"(?:{DENIED}|than) $", each)]
    if not takes_the_first:  # "It has 12 left after 3 days" does not answer 3
        numbers = [each for each in numbers if not follows(CIRCUMSTANCE, each)] or numbers
    groups = [numbers[:1]]
    for previous, number in pairwise(numbers):
        if not _are_rivals(previous, number, is_stated):
            groups.append([])
        groups[-1].append(number)
    return groups[0 if takes_the_first else -1]


def _numbers(text: str, right: Answer, is_stated: bool) -> Found:
    """The result of a statement, or else that of the last sentence that has one."""
    word, words = text.lower().strip(" .!\n"), NUMBER_WORDS.split()
    spelt = re.findall(rf"(?<![\w-])(?<!y )({'|'.join(words)})(?![\w-]| hundred| thousand| \w+illion)", word)
    if word in words or (len(spelt) == 1 and spelt != ["one"] and re.fullmatch(r"[a-z ]{,60}", word)):
        return [None if re.search(DENIED, word) else float(words.index(spelt[0]))]
    if not is_stated:  # a check of the answer has results of its own
        text = CHECKING.sub("", text)
    sentences = [text] if is_stated else sentences_in(without_asides(text))
    sentences = [each for each in sentences if not CLOSING.search(each)] or sentences
    numbered = [each for each in sentences if NUMBER.search(NO_QUANTITY.sub("", each))]
    is_a_pair = len(numbered) == 2 and len(NUMBER.findall(numbered[0])) == 1
    if is_a_pair and not CONCLUDES.search("\n".join(sentences[sentences.index(numbered[0]) :])):
        # With no sign of working, the second may as well be a remark on the first as its result.
        return [number for each in numbered for number in _numbers(each, right, False)]
    for written in reversed(sentences):
        sentence = with_plain_numbers(written)
        bare = BELOW_ZERO.sub(r"-\1\2", re.sub(r"(?<=\d) and a half", " 1/2", NO_QUANTITY.sub("", sentence)))
        bare = AFTERTHOUGHT.sub("", bare) if re.search(r"\d", AFTERTHOUGHT.sub("", bare)) else bare
        subject = GOES_ON_TO_SAY.match(bare) if is_stated else None
        result = _result(WORKING.sub("", bare, count=1) if is_stated else bare, is_stated)
        if subject:
            result = (result if NUMBER.match(bare) else []) + _result(bare[subject.end() :], is_stated)
        if result:
            return [_number(number, right) for number in result]
        if NUMBER.search(NO_QUANTITY.sub("", written)) or (
            is_stated and sentence != written
        ):  # denied, or no number at all
            return [None]
    return []


def _options(text: str, right: str, is_stated: bool) -> Found:
    """The letters, or the yes and no, that stand as answers: not "A cat", "vitamin C" or "no doubt"."""
    pair: tuple[str, ...] = next((pair for pair in OPPOSITES if right.lower() in pair), ())
    goes_on = r"(?! (?!(?:because|since|as|is|and|or|which|for|given|due|so|but|with|here)\b)[a-z])"
    letter = rf"[AI]{goes_on}|(?<=ption )A|[B-HJ-Z][#+]*|(?:(?<=\()|(?<=: ))[a-z](?=\))|^[a-z](?=\)|\W*$)"
    option = rf"(?i:{'|'.join(pair)})(?:(?<![Nn]o)|{goes_on})" if pair else letter
    leads = r"(?i)(?:^|[^\w\s]|\n|'s|\b(?:is|be|option|choice|answer(?: to)?|choose|pick|select|say|with|so"
    leads += r"|either|or|and|both|maybe|possibly|perhaps))\s*$"
    text, found, affirmed = re.sub(r"\\[()]|\$", "", text).strip(), [], []
    for each in re.finditer(rf"(?<![\w'°-])(?<!\w\.)(?:{option})(?![\w'#+-]|\.\w)", text):
        before, after = text[: each.start()][-30:], text[each.end() :]
        if re.search(rf"{DENIED} (?:option |be )?\(?$", before) or re.match(DISMISSED, after):
            found += [other for other in pair[::-1] if pair[0] == "true" and other != each[0].lower()]
        elif not is_stated and re.match(r" is (?!(?:the )?(?:correct|right|best|answer))", after):
            continue  # a remark on one option, as in "B is too small"
        elif re.search(leads, before) or each[0][-1] in "#+":
            found.append(each[0])
            is_named = re.search(r"(?i)\b(?:correct|right|best) (?:choice|option) is:?\s*\(?$", before)
            affirmed += (
                [each[0]]
                if is_named or re.match(r"\)? is correct\b|[).:] Correct\b(?! [a-z])", after)
                else []
            )
            is_first_of_several = re.match(rf"\)?(?:{OR}|, )\(?(?:{option})(?![\w']| is\b)", after)
            opens = re.fullmatch(r"(?:Th\w+ \w+ is )?", before) and (pair or after.startswith(" is "))
            is_chosen = re.match(r"\)?(?:\.|,? since |,? because )", after) and re.search(CHOOSES, before)
            if (is_stated or opens or is_chosen) and not is_first_of_several:
                break
    return [right if each.lower() == right.lower() else each.upper() for each in affirmed or found]


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKC", re.sub(r"\\[()]", "", tidied(text))).casefold()
    text = re.sub(
        r"(?<=\b\w\.) (?=\w\.)|(?<=\d)[a-z]{2}(?=, \d{4})", "", text
    )  # J. K. Rowling; July 4th, 1776
    text = re.sub(r"(?<=\d)(?:\.0+)? ?(?:%|per ?cent)", "%", text.replace("i\u0307", "i"))
    return re.sub(r"[^\S\n]+", " ", text).strip()


def _unaccented(text: str) -> str:
    return re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))


def _words(text: str, right: str, is_stated: bool) -> Found:
    """The right answer if the text affirms it and nothing else; the text itself if it never affirms it."""
    spelt = _unaccented if right[0].isupper() else str  # a name is still that name without its accents
    text, wanted = (
        spelt(text),
        _folded(re.sub(r"^(?:the |The (?=\w+ ))", "", spelt(right))).rstrip(".") or right,
    )
    if re.sub(r"[\s$]", "", _folded(text)).rstrip(".") == re.sub(r"[\s$]", "", wanted):
        return [right]
    # It must be whole words, and no part of a number: 5% is not in 2.5%, or in -5%.
    edge = f"(?<!{WORD_CHARACTER})" if re.match(WORD_CHARACTER, wanted[0]) else ""
    edge += r"(?<!\d[.,])(?<!\s[-.])(?<!^[-.])" if wanted[0].isdigit() else ""
    edge += r"(?<!\bnon-)(?<!\banti-)"
    end = rf"(?!{WORD_CHARACTER}|[#^]|\+\+|(?<=\d)[.,]\d)" if re.match(WORD_CHARACTER, wanted[-1]) else ""
    marked = re.sub(edge + re.escape(wanted) + end, "\0", _folded(text))
    aside = (
        r"\b(?:which|who|near|than|because|(?:al)?though|whereas|while|despite|unlike|followed by|if|whether"
    )
    aside += r"|(?:north|south|east|west) of)\b"
    hearsay = r"\b(?:some|many|people|often)\b.{0,20}\b(?:say|think|thought|believe|assume)|used to be"
    listed = (
        r"(?:\w|\w,) (?:or|vs\.?) (?:\w+ )?\0|\0,? (?:or|vs\.?) \w|\w/\0|\0/\w|\0(?:, \w+(?: \w+)?){2}\W*$"
    )
    listed += r"|(?:^|: |is )(?:\w+(?: \w+)?, )+\0, (?!of )\w+|(?:\b\w+, ){2}\0|(?:\w and \0|\0 and \w+)\W*$"
    listed += r"|\0, \w+,? or \w|\b(?:new|north|south|east|west) \0"  # New York is not York
    listed += r"|\bboth \0|\b(?:mov|chang|switch|shift)\w+ from \0 to "
    if right[0].islower():  # nor is carbon dioxide carbon
        listed += r"|(?:^|is )\0 (?!(?:is|does|did|here|itself|too|overall|sentiment)\b)[a-z]+\W*$"
    names_another = re.match(r"\w+, (?:(?!\b(?:is|was)\b)[^\0])+\0", marked)  # "Lyon, two hours from Paris"
    found: Found = [None] if is_stated and names_another and text[0].isupper() else []
    for clause in (each for each in re.split(r"(?<=[.!?;:])\s+|\n|\bbut\b", marked) if "\0" in each):
        before, _, after = clause.partition("\0")
        if re.search(rf"{DENIED}[^,]*$", before) or re.match(DISMISSED, after):
            found.append(text.strip())
        else:
            is_doubtful = re.search(f"(?:{aside})[^,]*$|{hearsay}", before) or re.search(listed, clause)
            is_an_item = re.match(r"\s*[-*•] ", clause) and len(re.findall(r"(?m)^\s*[-*•] ", marked)) > 1
            found.append(None if is_doubtful or is_an_item or clause.endswith("?") else right)
    # "Paris is lovely. The capital is Lyon."
    rivals = re.findall(r"(?:\bis|\bit's)(?: \w+ly)? ([A-Z]\w+(?: [A-Z]\w+)*)[.!]|\b([A-Z]\w+) is[.!]", text)
    if found and right[0].isupper():
        names = map("".join, rivals)
        found += [name for name in names if set(_folded(name).split()).isdisjoint(wanted.split())]
    return found or ([text.strip()] if text.strip() else [])


def offered(text: str, right: Answer, is_stated: bool) -> Found:
    """`is_stated` says that the text follows words such as "the answer is"."""
    if not isinstance(right, str) or re.fullmatch(r"-?\d+(\.\d+)?", right):
        return _numbers(text, right, is_stated)
    option = OPTION.fullmatch(right)
    if option:
        return [right if each == option[1] else each for each in _options(text, option[1], is_stated)]
    found, measure = _words(text, right, is_stated), re.fullmatch(r"(\d+(?:\.\d+)?) ?(%|[a-z]+)", right)
    if measure and right not in found:  # "5 kilograms" may well be 5 kg, and 0.25 be 25%
        amounts = {float(measure[1]), float(measure[1]) / (100 if measure[2] == "%" else 1)}
        return [None] if amounts.intersection(_numbers(text, max(amounts), is_stated)) else found
    return found
