"""A tiny model behind a server that shows only the chat API, with one fault at a time."""

import string
import threading
from contextlib import contextmanager

import pytest
import tiny
import torch
import transformers as hf
from backends.servers import stand_in
from tokenizers import Tokenizer, decoders, models
from typer.testing import CliRunner

import lablib
from labcourse.cli import app
from lablib import Sampler
from lablib.backends.openai import OpenAICompatible
from lablib.diagnosis.causes import IGNORED, PENALTY, SAMPLING, STOP, TEMPLATE, TRUNCATION, WEIGHTS
from lablib.errors import BadInput, LabError

CHAT = (
    "{% if messages[0].role != 'system' %}system: Be kind and tell the truth.\n{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
)
RULES = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokens = ["<pad>", "<s>", "</s>", *string.printable[:97], " s", " so"]
    vocabulary = {token: n for n, token in enumerate(tokens)}
    characters = Tokenizer(models.BPE(vocabulary, [(" ", "s"), (" s", "o")]))
    characters.decoder = decoders.Fuse()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="</s>", chat_template=CHAT)
    sizes = {"vocab_size": len(tokens), "max_position_embeddings": 4096, "num_hidden_layers": 1}
    model = tiny.load(tmp_path_factory.mktemp("model"), "llama", tokenizer, **sizes)
    model.network.lm_head.weight[:3] = 0  # so that it seldom ends
    return model


@contextmanager
def serving(model, defaults=(), forced=(), edit=str, window=None, logprobs=True, refuses=(), says=str):
    """lablib's own loop. `defaults` fill the gaps in a request, and `forced` overrule it."""
    requests = []

    def answer(path, body, _):
        requests.append(path)
        if path == "/v1/models":
            return 200, {"data": [{"id": "tiny", "max_model_len": window}]}
        if path != "/v1/chat/completions":
            return 404, {}
        if set(refuses) & set(body):
            return 400, {"error": {"message": "Unknown field."}}
        body = dict(defaults) | body | dict(forced)
        ids = model.encode(edit(model.chat(body["messages"])))[-(window or 4000) :]
        sampler = Sampler(**{name: body[name] for name in RULES if name in body})
        trace = lablib.generate(
            model, ids, sampler, body["max_tokens"], stop=body.get("stop", ()), seed=body.get("seed")
        )
        entries = [
            {"token": says(step.piece), "logprob": step.logprob}
            | {
                "top_logprobs": [
                    {"token": says(c.piece), "logprob": torch.tensor(c.prob).log().item()} for c in step.top
                ]
            }
            for step in trace.steps[: None if trace.ended == "length" else -1]
        ]
        choice = {"delta": {"content": says(trace.text)}, "finish_reason": trace.ended.replace("eos", "stop")}
        choice["logprobs"] = {"content": entries} if logprobs and body.get("logprobs") else None
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(trace.steps)}
        return 200, [{"choices": [choice], "usage": usage}]

    with stand_in(answer) as url:
        yield f"{url}/v1", requests


def diagnosed(model, served=None, prompts=(), **fault):
    with serving(served or model, **fault) as (url, requests):
        server = OpenAICompatible(base_url=url)
        requests.clear()
        result = lablib.diagnose(server, model, prompts)
    assert len(requests) <= result.requests
    return result


def test_a_healthy_server_has_no_cause_and_gets_no_more_requests_than_it_was_told(model, capsys):
    result = diagnosed(model)
    assert not result.causes and "No greedy reply parts" in result.summary
    assert [doubt.cause for doubt in result.doubts] == [TRUNCATION]  # it states no window
    assert result.requests <= int(capsys.readouterr().out.split("at most ")[1].split()[0])


FAULTS = {
    "a longer prompt": (TEMPLATE, {"edit": lambda text: "Hush. " + text}, "The server read"),
    "a prompt as long": (
        TEMPLATE,
        {"edit": lambda text: text.replace("Be kind", "BE RUDE")},
        "system prompt is sent",
    ),
    "a default penalty": (PENALTY, {"defaults": {"frequency_penalty": 1}}, "penalt"),
    "a forced penalty": (PENALTY, {"forced": {"repetition_penalty": 1.5}}, "At temperature 0 it took"),
    "a default temperature": (SAMPLING, {"defaults": {"temperature": 0.5}}, "Send temperature"),
    "a default top-k": (SAMPLING, {"defaults": {"top_k": 3}}, "--top-k"),
    "top_p": (IGNORED, {"forced": {"top_p": 1}}, "top_p=0.001"),
    "temperature": (IGNORED, {"forced": {"temperature": 1}}, "temperature=0"),
    "a penalty": (IGNORED, {"forced": {"presence_penalty": 0}}, "presence_penalty=2"),
    "seed": (IGNORED, {"forced": {"seed": None}}, "rely on seed"),
    "the limit": (IGNORED, {"forced": {"max_tokens": 20}}, "cut a reply at 20"),
    "a window": (TRUNCATION, {"window": 300}, "read 300 tokens"),
    "a window shorter than every prompt": (TRUNCATION, {"window": 40}, "did not fit"),
}


@pytest.mark.parametrize(
    "name",
    [name if name == "a longer prompt" else pytest.param(name, marks=pytest.mark.slow) for name in FAULTS],
)
def test_a_fault_is_named_and_nothing_else_is(name, model):
    cause, fault, said = FAULTS[name]
    torch.manual_seed(0)
    result = diagnosed(model, **fault)
    also = {IGNORED} if name == "a forced penalty" else set()  # what is forced is also ignored
    assert set(result.causes) - also == {cause} and said in str(result)


def test_a_cut_off_that_no_request_can_lift_is_measured(model):
    result = diagnosed(model, forced={"top_k": 4})
    assert set(result.causes) == {SAMPLING, IGNORED} and "the model's top 4." in str(result)


def test_a_stop_string_is_found_at_the_token_where_the_replies_part(model):
    steps = lablib.generate(model, model.chat("Hi"), max_new_tokens=32).steps
    texts = [step.text for step in steps]
    position = next(n for n in range(3, 32) if texts[n].strip() and texts[n] not in "".join(texts[:n]))
    result = diagnosed(model, prompts=["Hi"], defaults={"stop": [texts[position]]}, logprobs=False)
    assert result.causes == [STOP] and f"prompt 1 part at token {position}," in result.summary


@pytest.mark.parametrize("logprobs", [True, False])
def test_rounded_weights_are_named_with_logprobs_and_without(logprobs, model):
    rounded = lablib.models.loading._load(model.name, "cpu", torch.float32)
    for ours, theirs in zip(model.network.parameters(), rounded.network.parameters(), strict=True):
        theirs.copy_((ours * 10).round() / 10)
    assert diagnosed(model, rounded, logprobs=logprobs).causes == [WEIGHTS]


def test_a_strict_server_with_no_logprobs_gets_what_text_allows(model):
    refuses = ["logprobs", "top_k", "min_p"]
    result = diagnosed(model, refuses=refuses, defaults={"temperature": 0.5})
    assert result.causes == [SAMPLING] and "cannot be measured without logprobs" in str(result)


def test_the_command_writes_one_page_in_which_the_servers_text_stays_text(model, tmp_path):
    with serving(model, says=lambda text: f"<script>\x1b[2J{text}") as (url, _):
        run = CliRunner().invoke(app, ["diagnose", url, model.name, "--out", str(tmp_path / "page.html")])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert run.exit_code == 0 and "<script>" in run.stdout and "\x1b" not in run.stdout
    assert "part at token 0" in page and "&lt;script&gt;" in page and "<script" not in page


@pytest.mark.parametrize(
    ("reply", "message"),
    [([{"choices": [{"delta": 7}]}], "not a chat-completions response"), (None, "sent nothing for 0.2 s")],
)
def test_a_malformed_reply_or_a_hang_gets_one_sentence(reply, message, model):
    is_over = threading.Event()

    def answer(path, *_):
        if path.endswith("completions") and reply is None:
            is_over.wait()
        return 200, reply if path.endswith("completions") else {"data": [{"id": "tiny"}]}

    with stand_in(answer) as url:
        server = OpenAICompatible(base_url=f"{url}/v1")
        server.connection.timeout = 0.2 if reply is None else 60
        with pytest.raises(LabError, match=message):
            lablib.diagnose(server, model)
        is_over.set()


def test_a_server_with_another_tokenizer_gets_one_sentence(model, monkeypatch):
    monkeypatch.setattr(OpenAICompatible, "rendered", lambda _, request: model.chat(request.message))
    with pytest.raises(BadInput, match=r"^The server holds another model: its prompt is \d+ tokens"):
        diagnosed(model, edit=lambda text: text[::2])


def test_bad_arguments_are_refused_before_any_request(model, tmp_path):
    with serving(model) as (url, requests):
        server = OpenAICompatible(base_url=url)
        requests.clear()
        for arguments, message in [
            ((model, model), "Give a server"),
            ((server, tiny.load(tmp_path, "gpt2")), "no chat model"),
            ((server, model, ["Hi"] * 21), "at most 20"),
            ((server, model, [" "]), "empty"),
        ]:
            with pytest.raises(BadInput, match=message):
                lablib.diagnose(*arguments)
    assert not requests
