"""The user's own questions: reading them, marking the replies, and saving the results."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest
from toy import rows

from lablib import Sampler
from lablib.backends.protocol import SETTINGS, Backend, Reply, Request
from lablib.errors import BadInput
from lablib.experiments.filler import read_filler
from lablib.experiments.problems import Problem, read_problems
from lablib.experiments.prompts import answer_in, as_request, compare, run_arm, save_attempts
from lablib.prompting import extract_answer
from lablib.spreadsheet import Sheet
from lablib.views import show

TABLE = [
    ["Question", " Answer ", "notes"],
    ['Say "a", then;\nb?', "-2.5", "x"],
    ["", "", ""],
    ["Kaç?", "İzmir, TR", ""],
]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_csv_reads_alike_however_a_spreadsheet_saved_it(separator, encoding, end, quoting, tmp_path):
    lines = [f"sep={separator}", 'Week 3, "hard', "# columns: id, question, answer", ""][: 4 * bool(quoting)]
    for row in TABLE:
        csv.writer(line := io.StringIO(), delimiter=separator, quoting=quoting).writerow([*row, ""])
        lines.append(line.getvalue().removesuffix("\r\n"))
    (tmp_path / "p.csv").write_bytes(end.join(lines).encode(encoding))
    assert read_problems(tmp_path / "p.csv") == [
        Problem('Say "a", then;\nb?', -2.5),
        Problem("Kaç?", "İzmir, TR"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1\nb,2", "must name the columns"),
        ("question,answer\n", "holds no problems"),
        ("question,answer\na,1\nb,", "row 3: the answer is empty"),
        ("question,answer\na, or b,1", "row 2: it has more cells"),
        ("question,answer,kind\nc,2,x\na, or b,1,", "row 3: it has more cells"),
        ("question,answer,kind\na, or b,1", "row 2: the question seems to go on"),
        ("Title\nquestion,answer,kind\nWhat is 1,000 + 1?,1001", "row 3: the question seems to go on"),
        ("answer,question,notes\n1,If so, then why", "row 2: the question seems to go on"),
        ('question,answer\n"a,1\nb,2', "row 2: a quote"),
        ('question,answer\na,"0,125"', "row 2: the comma"),
        ('question,answer\na,"3,5"', "row 2: the comma"),
        ("question;answer\na;1,200", "row 2: the comma"),
        ("question;answer\na;1.200", "row 2: the point"),
        ("question,answer\na,#DIV/0!", "row 2: .* a formula"),
        ("question,answer\na,#SPILL!", "row 2: .* a formula"),
        ("question,answer,kind\na,1,200\nb,4,sum", "row 2: the answer seems to go on"),
        ("question,answer,notes\nPrice?,$1,200\nb,2", "row 2: the answer seems to go on"),
        ("question,answer,kind\nWhen?,July 4, 1776", "row 2: the answer seems to go on"),
        ("question,A,B,C,answer\nWhich is a fruit?,cat,apple,car,B", "row 2: its choices are in other"),
        ('{"question": "Which?", "choices": ["cat", "fig"], "answer": "B"}', "line 1: its choices"),
        ("question,answer,kind\nHalf of 7?,3,5\nb,2,sum", "row 2: the answer seems to go on"),
        ("question,answer,kind\nCapital?,Washington, D.C.", "row 2: the answer seems to go on"),
        ("question,answer,kind\nRound 1,499 to the nearest ten,1500", "row 2: the question seems to go on"),
        ("question,Option A,Option B,answer\nA fruit?,cat,fig,B", "row 2: its choices"),
        ("question,choice_1,choice_2,answer\nA fruit?,cat,fig,2", "row 2: its choices"),
        ("question,choices,answer\nA fruit?,\"['cat', 'fig']\",B", "row 2: its choices"),
        ('{"question": "Which?", "choices": {"text": ["cat", "fig"]}, "answer": "B"}', "its choices"),
        ('{"question": "Which?", "options": {"A": "cat", "B": "fig"}, "answer": "B"}', "its choices"),
        ('{"question": "Which?", "choices": ["1", "2", "4"], "answer": 1}', "its choices"),
        ("Context,question,answer\nAnn went to Rome in May.,Where did she go?,Rome", "sees its `context`"),
        ("question,answer,answer\na,1,2", "two columns"),
        ("question,right_answer,answer\na,1,1\nb,2,3", "row 3: `answer` and `right answer` differ"),
        ("question,answer_a,answer_b,answer\nA fruit?,cat,fig,B", "row 2: its choices"),
        ("text,question,answer\nAnn went to Rome in May.,Where did she go?,Rome", "sees its `text`"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(text, cause, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_problems(tmp_path / "p.csv")


ANSWERS = {0.00001: 1e-5, "0.00001": 1e-5, "1E-05": 1e-5, "−3": -3, "+3": 3, 1e21: 1e21, "3/4": 0.75}
ANSWERS |= {
    "$1,200.50": 1200.5,
    "70\u00a0000": 70000,
    "３": 3,
    "x #### Paris": "Paris",
    "1, 2": "1, 2",
    "nan": "nan",
    "10²": "10²",
    **{
        "3.10": "3.10",
        "00501": "00501",
        "3.0": 3,
        "0.5": 0.5,
        "12345678901234567891": "12345678901234567891",
    },
    r"\frac{3}{4}": 0.75,
}


@pytest.mark.parametrize(("written", "read"), ANSWERS.items())
def test_an_answer_is_read_as_it_was_meant(written, read):
    assert read_problems([("q", written)])[0].answer == read


class Echo:
    """A back end of a user's own, which replies with the question."""

    name = identity = "echo"

    def replies(self, requests, sampler, max_new_tokens):
        return (Reply(self.name, request.messages[-1]["content"], 1, 1, False) for request in requests)


def test_an_arm_with_no_seed_draws_afresh():
    def seed(given):
        return run_arm(Echo(), "A", str, [("1", 1)], 5, sampler=Sampler(1.0), seed=given)[0].request.seed

    assert seed(None) != seed(None) and seed(1) == seed(1)


def test_a_conversations_text_shows_its_tool_calls():
    called = {"role": "assistant", "tool_calls": [{"function": {"name": "walk"}}]}
    assert "walk" in Request([called, {"role": "tool", "content": "Done."}]).text


def test_a_subclass_of_backend_may_set_its_identity():
    class Own(Backend):
        replies = Echo.replies

        def __init__(self):
            self.name = self.identity = "own"

    assert run_arm(Own(), "arm", str, [("It is 3", 3)], 5)[0].correct


def test_a_run_is_marked_by_the_reader_and_shown_so():
    problems = [Problem("It is **paris**.", "Paris"), Problem("12 or 13", 12), Problem("It is 3", 4)]
    attempts = run_arm(Echo(), "arm", str, problems, 5)
    assert [each.verdict for each in attempts] == ["right", "unclear", "wrong"]
    assert show.transcripts(attempts).data.count("✓ right") == 1
    assert "1/3 (6% to 79%) right, 1 unclear" in compare(attempts, attempts)


def test_a_number_in_the_templates_own_words_is_no_answer():
    class Shrug(Echo):
        name = identity = "shrug"

        def replies(self, requests, *_):
            return (Reply(self.name, " Hmm.", 1, 1, False) for _ in requests)

    [attempt] = run_arm(Shrug(), "arm", "Q: {}\nA: Step 1:".format, [("What is 3 - 2?", 1)], 5)
    assert attempt.verdict == "unclear"


def test_an_extract_is_never_given_half_a_reply():
    def extract(text):
        return json.loads(text)["answer"]

    assert answer_in(Request("q", '{"answer":'), Reply("m", " 12}", 1, 1, False), 12, extract) == 12


def test_what_an_extract_gives_is_the_answer():
    def answer(extract, right):
        return answer_in(Request("q"), Reply("m", "It is billing, true.", 1, 1, False), right, extract)

    assert answer(lambda _: None, "billing") is None and answer(lambda _: False, "true") == "FALSE"
    assert answer(extract_answer, "billing") == "billing"  # it can give no text
    with pytest.raises(BadInput, match="not a list"):
        answer(str.split, "billing")


@pytest.mark.parametrize("names", ["AAB", "BAA"])
def test_two_ways_to_ask_under_one_name_are_saved_and_not_compared(names, tmp_path):
    arms = [run_arm(Echo(), name, f"{'So ' * n}{{}}".format, [("1", 1)], 5) for n, name in enumerate(names)]
    save_attempts(sum(arms, []), tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text("utf-8")
    assert text.count("\n") == 4 and "both called 'A'" in text and "minus" not in text


def test_a_misused_run_gets_a_sentence(tmp_path):
    a, b = (run_arm(Echo(), "A", form.format, [("1", 1)], 5) for form in ("{}", "So {}"))
    with pytest.raises(BadInput, match="one list"):
        save_attempts([a, b], tmp_path / "out.csv")
    with pytest.raises(BadInput, match="is a function"):
        run_arm(Echo(), "A", "{question} Be brief.", [("1", 1)], 5)
    with pytest.raises(BadInput, match="not a list"):
        run_arm(Echo(), "A", str, [("1", 1)], 5, extract=str.split)
    for options, cause in ({"sampler": 0.7}, "lablib.Sampler"), ({"samples": 2.0}, "whole number"):
        with pytest.raises(BadInput, match=cause):
            run_arm(Echo(), "A", str, [("1", 1)], 5, **options)


def test_only_the_templates_own_label_begins_the_reply():
    options = "Which?\nA: red\nB: blue"
    assert as_request(options, question=options) == Request(options)
    assert as_request(f"Q: {options}\nA: It", question=options) == Request(f"Q: {options}\nA:", "It")
    assert as_request("Q: Why? A: It is ", question="Why?") == Request("Q: Why? A:", "It is ")
    assert as_request("Why? A: It", question="Why?").begin == "It"
    assert as_request("Why? Use Appendix A: it helps.", question="Why?").begin == ""
    assert as_request("Q: x\nA: y\n\nNow: Why?", question="Why?").begin == ""


@pytest.mark.parametrize(
    "options", ["\nA: yes\nB: no\nOne letter.", " A: yes B: no", "\n A: x\n B: y\n C: z"]
)
@pytest.mark.parametrize("question", ["Blue?", ""])
def test_a_templates_options_do_not_begin_the_reply(options, question):
    prompt = f"Blue?{options}"
    assert as_request(prompt, question=question) == Request(prompt)
    assert as_request(f"{prompt}\nA: It is", question=question) == Request(f"{prompt}\nA:", "It is")


def test_saved_results_hold_their_settings_and_overwrite_nothing_else(tmp_path):
    attempts = run_arm(Echo(), "arm", str, [Problem("=1234567", 1234567)], 5, sampler=Sampler(0.7), stop="\n")
    for _ in range(2):
        save_attempts(attempts, tmp_path / "out.csv")
    [row] = rows(tmp_path / "out.csv")
    wanted = {
        "reply": "'=1234567",
        "answer": "1234567",
        "correct": "True",
        "temperature": "0.7",
        "stop": r"['\n']",
    }
    assert row.items() >= wanted.items()
    (tmp_path / "mine.csv").write_text("question,answer")
    with pytest.raises(BadInput, match="Choose another name"):
        save_attempts(attempts, tmp_path / "mine.csv")
    noted = (tmp_path / "out.csv").read_bytes().replace(b"\r\n", b",my note\r\n")
    (tmp_path / "out.csv").write_bytes(noted)
    for given, name in (attempts, "out.csv"), ([], "new.csv"), (attempts, "."), (attempts, "new.xlsx"):
        with pytest.raises(BadInput):
            save_attempts(given, tmp_path / name)
    assert (tmp_path / "out.csv").read_bytes() == noted and not list(tmp_path.glob("new*"))


def test_what_is_saved_holds_the_whole_conversation_what_applied_and_the_verdict(tmp_path):
    class Unsure(Echo):
        def replies(self, *arguments):
            applied = dict.fromkeys(SETTINGS, 0) | {"seed": 0, "repetition_penalty": None}
            return (replace(reply, settings=applied) for reply in super().replies(*arguments))

    def chat(question):
        return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]

    problems = [Problem("1", 1), Problem("2", 3)]
    attempts = run_arm(Unsure(), "A", str, problems, 5) + run_arm(Unsure(), "B", chat, problems, 5)
    save_attempts(attempts, tmp_path / "out.csv")
    row = rows(tmp_path / "out.csv")[2]
    assert json.loads(row["prompt"]) == chat("1") and "B minus A" in row["comparison"]
    assert (row["repetition_penalty"], row["verdict"]) == ("unknown", "right")


def test_samples_of_one_problem_are_not_separate_evidence():
    problems = [Problem(str(n), n) for n in range(1, 13)]
    greedy = run_arm(Echo(), "A", "{} 0".format, problems, 5)

    def sampled(samples):
        template = {str(n): str(n * (n <= 3)) for n in range(1, 13)}.get
        return run_arm(Echo(), "B", template, problems, 5, sampler=Sampler(), samples=samples)

    assert len({each.request.seed for each in sampled(9)}) == 108
    assert all(
        "+25 points" in said and "cannot tell" in said
        for said in (compare(greedy, sampled(n)) for n in (1, 9))
    )


@pytest.mark.parametrize("samples", [(5, 5), (9, 10)])
@pytest.mark.parametrize("first", ["{}", "{} 0"])
def test_samples_that_all_agree_give_the_intervals_of_one_sample(samples, first):
    def intervals(counts):
        problems, forms = [Problem(str(n), n) for n in (1, 2, 3)], [first, "{}"]
        arms = (
            run_arm(Echo(), "A", f.format, problems, 5, samples=n) for f, n in zip(forms, counts, strict=True)
        )
        return re.findall(r"\(.*?\)|cannot tell", compare(*arms))

    assert intervals(samples) == intervals((1, 1)) and "cannot tell" in intervals(samples)[-1]


def test_a_repeated_question_counts_in_the_gain_as_it_does_in_the_accuracies():
    problems = [Problem("1", 1)] * 7 + [Problem("2", 2), Problem("3", 3), Problem("4", 4)]
    a, b = (
        run_arm(Echo(), "A", lambda q, n=n: q * ((q == "1") == n) or "0", problems, 5) for n in (False, True)
    )
    assert re.findall(r": (\S+)", compare(a, b))[:3] == ["3/10", "7/10", "+40"]


def test_a_comparison_says_only_what_the_problems_show():
    problems = [Problem(str(n), n) for n in range(1, 13)]
    right, wrong = (
        run_arm(Echo(), arm, form.format, problems, 5) for arm, form in (("B", "{}"), ("A", "{} 0"))
    )
    assert compare(wrong, right).endswith("B is better.") and compare(right, wrong).endswith("A is worse.")
    assert "cannot tell" in compare(wrong[:4], right[:4])
    with pytest.raises(BadInput, match="same problems"):
        compare(wrong, right[1:])


@pytest.mark.parametrize(
    "sentences", [["今天下雨。", "你好吗？", "“很好！”"], ["आज बारिश है।", "कल धूप होगी।"]]
)
def test_filler_is_split_at_any_scripts_stops(sentences, tmp_path):
    for gap in "", " ":
        (tmp_path / "f.txt").write_text(gap.join(sentences), encoding="utf-8")
        assert read_filler(tmp_path / "f.txt") == sentences


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\na,1\nQuestion,Answer\nb,2",
        '[\n {"Question": "a", "Answer": 1},\n {"question": "b", "answer": "2"}\n]',
        "question,answer,kind\na, 1\nb, 2, yours",
        '["a", 1]\n["b", 2]',
        "question,answer,working\na,1,100-99\nb,2,1+1",
        '{"question": "a", "answer": 1, "choices": [1, 2]}\n["b", 2]',
        "[Draft] Quiz 3\nquestion,answer\na,1\nb,2",
        "question,answer,options\na,1,\nb,2,1|2",
        "question,answer,context\na,1,Quiz 3\nb,2,",
        "question,answer,id\na,1,200\nb,2,201",
    ],
)
def test_other_usual_forms_of_a_file(text, tmp_path):
    (tmp_path / "p.txt").write_text(text)
    assert read_problems(tmp_path / "p.txt") == [Problem("a", 1), Problem("b", 2)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    ['Marks\r\n"Name"\t"Lab"\r\n"Doe, J"\t"0"\r\n', 'sep=;\nName;Lab\nDoe, J;0\n   Points; "10"'],
    ids=["all quoted", "plain"],
)
def test_a_sheet_is_written_back_with_only_the_changed_cell_changed(text, encoding, tmp_path):
    (tmp_path / "marks.csv").write_bytes(text.encode(encoding))
    sheet = Sheet(tmp_path / "marks.csv", lambda keys: "name" in keys, "a column `name`")
    place, row = next(sheet.body())
    assert (place, row) == (2, ["Doe, J", "0"])
    row[1] = "7"
    assert sheet.to_bytes() == text.replace("0", "7", 1).encode(encoding)
