"""Saved responses. Those in responses/ are as llama-server and Ollama sent them, for SmolLM2-135M."""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from openai.types.chat import ChatCompletion

import lablib
from lablib.errors import BadInput
from lablib.views import live, plot, show

SAVED = Path(__file__).parent / "responses"
WHOLE = json.loads((SAVED / "llama-server.json").read_bytes())
[CHOICE] = WHOLE["choices"]


@pytest.mark.parametrize("file", sorted(SAVED.iterdir()), ids=lambda file: file.name)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_response_opens_however_it_was_saved(file, encoding, tmp_path):
    (tmp_path / "saved").write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    trace = lablib.read_response(tmp_path / "saved")
    assert [step.text for step in trace.steps] == ["Once", " upon", " a"] and trace.text == "Once upon a"
    assert trace.steps[0].prob == pytest.approx(0.3, abs=0.02) and trace.steps[1].margin > 0.95
    assert (trace.ended, trace.top_only, trace.model) == ("length", 2, "smol")


def test_a_dictionary_a_clients_object_and_one_choice_of_several_open_alike():
    trace = lablib.read_response(WHOLE)
    other = {**CHOICE, "message": {"content": "No"}}
    assert lablib.read_response(ChatCompletion.model_validate(WHOLE)) == trace
    assert lablib.read_response(json.dumps(WHOLE)) == lablib.read_response(iter([WHOLE])) == trace
    assert lablib.read_response(WHOLE | {"choices": [other, CHOICE | {"index": 1}]}, choice=1) == trace


@pytest.mark.parametrize("reply", [{"message": {"tool_calls": [{}]}}, {"text": "Once upon a"}])
def test_a_tool_call_and_a_plain_completion_keep_their_text(reply):
    choice = {"logprobs": CHOICE["logprobs"], "finish_reason": "stop"} | reply
    assert lablib.read_response({"choices": [choice]}).text == "Once upon a"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_tool_call_of_ollamas_is_shown_as_it_was_written(is_streamed):
    *early, last = tokens = CHOICE["logprobs"]["content"]
    parts = [{"done": False, "message": {"content": ""}, "logprobs": [each]} for each in early if is_streamed]
    parts += [{"done": True, "message": {"tool_calls": [{}]}, "logprobs": [last] if is_streamed else tokens}]
    assert [step.text for step in lablib.read_response(parts).steps] == ["Once", " upon", " a"]


def test_ollama_has_no_second_choice():
    with pytest.raises(BadInput, match="no reply with index 3"):
        lablib.read_response(SAVED / "ollama-generate.json", choice=3)


def test_half_a_character_does_not_spoil_a_saved_page(tmp_path):
    logprobs = {"content": [{"token": "a\ud83d", "logprob": -1}]}
    trace = lablib.read_response({"choices": [{"message": {"content": "a\ud83d"}, "logprobs": logprobs}]})
    assert "a?" in lablib.save_html(show.coloured(trace), tmp_path / "page.html").read_text("utf-8")


def test_a_figure_of_ones_own_is_saved_as_a_picture(tmp_path):
    assert "image/png" in lablib.save_html(Figure(), tmp_path / "page.html").read_text("utf-8")


def test_logprobs_with_no_alternatives_are_coloured_by_probability_alone():
    entries = [entry | {"top_logprobs": []} for entry in CHOICE["logprobs"]["content"]]
    trace = lablib.read_response(WHOLE | {"choices": [CHOICE | {"logprobs": {"content": entries}}]})
    assert (
        "gave no alternatives" in show.coloured(trace).data and plot.coloured({"a": trace}, "b", "prob").png
    )
    with pytest.raises(BadInput, match="top_logprobs"):
        show.coloured(trace, "margin")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(WHOLE)[:-20], "cut short"),
        ("[" * 100_000, "not JSON"),
        ("", "holds no reply"),
        ("7", "not a chat-completions or Ollama response"),
        ('{"messages": []}', "not a chat-completions or Ollama response"),
        ('{"error": {"message": "Busy."}}', "holds an error.*Busy"),
        ('{"choices": [7]}', "malformed"),
        ('{"done": true, "response": "a", "logprobs": [{"token": "a", "logprob": "high"}]}', "malformed"),
        ('{"done": true, "response": "a"}', "no logprobs"),
        (f"{json.dumps(WHOLE)}\n{json.dumps(WHOLE)}", "several responses"),
        (json.dumps([{"id": n, "choices": [{"delta": {"content": n}}]} for n in "aab"]), "several responses"),
        ('{"done": true, "message": {"thinking": "Hmm"}}', "ended in its thinking"),
        ('{"object": "error", "message": "Busy.", "code": 400}', "holds an error.*Busy"),
        ('{"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}', "refused: 'No.'"),
    ],
    ids=range(14),
)
def test_anything_else_gets_one_sentence(text, message, tmp_path):
    (tmp_path / "saved").write_text(text)
    with pytest.raises(BadInput, match=message):
        lablib.read_response(tmp_path / "saved")


def test_a_drafted_tokens_placeholder_is_no_probability():
    first, second, third = CHOICE["logprobs"]["content"]
    drafted = second | {"logprob": 0, "top_logprobs": []}
    choice = CHOICE | {"logprobs": {"content": [first, drafted, third]}}
    trace = lablib.read_response(WHOLE | {"choices": [choice]})
    assert [step.text for step in trace.steps] == ["Once upon", " a"] and "' upon'" in trace.note


def test_the_tokens_of_other_choices_are_not_missed_in_this_one():
    usage = {"usage": {"completion_tokens": 6}}
    assert "only some tokens" in lablib.read_response(WHOLE | usage).note
    assert not lablib.read_response(WHOLE | usage | {"choices": [CHOICE, CHOICE | {"index": 1}]}).note


def test_a_stream_says_when_it_broke_off_or_lacks_steps_and_opens_from_its_text():
    text = (SAVED / "llama-server.sse").read_text("utf-8")
    assert not lablib.read_response(text).note and not lablib.read_response(json.dumps([WHOLE])).note
    broken = lablib.read_response("\n\n".join(text.split("\n\n")[:3]))
    assert "broken off" in broken.note and "limit" not in live.cut_off(broken)
    assert "only some tokens" in lablib.read_response(text.replace('"predicted_n":3', '"predicted_n":9')).note


def test_a_figure_beside_a_view_is_refused_and_not_shown_as_its_name():
    with pytest.raises(BadInput, match="save_html"):
        show.beside({"figure": plot.coloured({"a": lablib.read_response(WHOLE)}, "title")})
