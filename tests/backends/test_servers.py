"""What every server must do, on a real llama-server and a real Ollama, by both of its APIs."""

import json
import re
from pathlib import Path

import httpx
import pytest
from backends.servers import MODEL, ask, llama_server
from needs import kill
from running import learners, printed, run_all
from toy import rows

import lablib
from lablib import Sampler
from lablib.backends.connection import ServerError
from lablib.backends.ollama import Ollama
from lablib.backends.protocol import Request
from lablib.diagnosis.causes import TEMPLATE, TOKENIZER
from lablib.errors import BadInput, LabWarning, TooLong
from lablib.experiments.filler import make_filler
from lablib.experiments.forks import force_text
from lablib.experiments.problems import make_problems
from lablib.experiments.sweep import sweep
from lablib.sampling import GREEDY
from lablib.spreadsheet import csv_bytes
from lablib.views import plot, show, widgets

pytestmark = pytest.mark.slow
COUNTING = Request("Count from 1 to 20.", begin="1, 2, 3,")


@pytest.fixture(scope="module", params=["llama-server", "Ollama /v1", "Ollama"])
def llm(request, host, llama_url):
    if request.param == "Ollama":
        return Ollama(MODEL, host, window=512)
    backend = lablib.connect(
        "openai", MODEL, base_url=f"http://{host}/v1" if "/" in request.param else llama_url
    )
    assert (backend.name, backend.window) == (
        f"smol ({request.param})",
        512 if "/" in request.param else 2048,
    )
    return backend


def test_a_reply_can_be_begun_stopped_and_cut_off(llm):
    reply = ask(llm, COUNTING)
    assert reply.text.strip().startswith("4, 5") and reply.hit_limit and reply.new_tokens == 8
    assert reply.prompt_tokens == llm.count_tokens(COUNTING)
    stopped = ask(llm, Request(COUNTING.message, COUNTING.begin, (*"vwxyz", "6")), limit=20)
    assert stopped.text.strip() == "4, 5," and not stopped.hit_limit


def test_a_schema_goes_through_the_servers_own_option(llm, recwarn):
    fields = {"z": {"enum": ["tea", "rum"]}, "a": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": ["z", "a"], "additionalProperties": False}
    reply = ask(llm, Request("Tell me a story.", schema=schema), limit=40)
    assert list(json.loads(reply.text)) == ["z", "a"] and json.loads(reply.text)["z"] in ("tea", "rum")
    assert ask(llm, Request("Tell me a story.", schema=schema), limit=2).hit_limit
    assert not [each for each in recwarn if "schema" in str(each.message)]


def test_a_part_of_a_schema_that_the_server_ignores_is_reported(llm):
    twins = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    with pytest.warns(LabWarning, match="does not fit the schema"):
        assert "does not fit" in ask(llm, Request("Count.", schema=twins), limit=30).note


def test_replies_side_by_side_come_back_in_order(llm):
    requests = [
        Request(COUNTING.message, ", ".join(map(str, range(1, n))) + ",", (",",)) for n in range(4, 10)
    ]
    assert [int(reply.text) for reply in llm.replies(requests, GREEDY, 5)] == list(range(4, 10))


@pytest.mark.parametrize("begin", ["", "The code is"])
def test_a_prompt_past_the_window_is_an_error(begin, llm):
    request = Request(" ".join(make_filler(llm.window // 12)), begin)
    with pytest.raises(TooLong):
        ask(llm, request)
    with pytest.raises(TooLong, match="fewer new tokens"):
        ask(llm, Request("Hello", begin, stop=" "), limit=llm.window - 3)


def test_each_setting_is_obeyed_or_refused(llm):
    def texts(sampler):
        return {ask(llm, Request("Tell me a story.", seed=seed), sampler, 5).text for seed in range(1, 4)}

    assert len(texts(Sampler(2))) == 3 and texts(Sampler(2, top_p=0.001)) == texts(GREEDY)
    for narrow in Sampler(2, top_k=1), Sampler(2, min_p=1.0):
        if "/v1" in llm.name:
            with pytest.raises(BadInput, match="would ignore (top_k|min_p)"):
                texts(narrow)
        else:
            assert texts(narrow) == texts(GREEDY)
    loop = Request("Repeat.", begin="no no no no no no no no")
    assert (
        ask(llm, loop, Sampler(0, frequency_penalty=2)).text.split()
        != ask(llm, loop).text.split()
        == ["no"] * 8
    )


def test_a_servers_trace_has_the_models_own_numbers_and_feeds_the_views(llm, small):
    question = "What is the capital of Turkey?"
    trace = llm.trace(question, Sampler(0.3, top_p=0.01), 8)
    assert "".join(step.text for step in trace.steps) == trace.text and trace.top_only == 5
    # The tests' template for Ollama has no system message.
    prompt = small.chat(question)
    prompt = prompt[prompt.index("<|im_start|>user") :] if "Ollama" in llm.name else prompt
    for place, step in enumerate(trace.steps[:4]):
        logits = small.next_logits(prompt + "".join(each.text for each in trace.steps[:place]))
        assert step.margin == pytest.approx(float(lablib.confidence.top2_margin(logits)), abs=0.1)
        assert step.entropy < lablib.confidence.entropy(logits) + 0.2
    page = show.coloured(trace, "logit_gap").data
    assert "only the top 5 tokens" in page and page.count("(chosen)") == len(trace.steps)
    assert plot.coloured({"reply": trace}, "title")
    with pytest.raises(BadInput, match="needs logits"):
        show.coloured(trace, "percent_gap")

    [position] = lablib.confidence.find_forks([step.margin for step in trace.steps], 1, 1)
    other = trace.steps[position].top[1]
    fork = force_text(llm, question, trace, position, other.piece, 4)
    assert fork.steps[position].prob == pytest.approx(other.prob) and fork.text != trace.text
    assert "".join(step.text for step in fork.steps) == fork.text


@pytest.mark.filterwarnings("ignore:.*logprobs for only some tokens")
def test_a_trace_keeps_characters_whole_and_ends_at_a_stop(llm):
    trace = llm.trace(Request("Repeat: 😀 字 😀 字 😀 字", "😀 字 😀"), max_new_tokens=6)
    assert "字" in trace.text and "".join(step.text for step in trace.steps) == trace.text
    trace = llm.trace(Request(COUNTING.message, COUNTING.begin, ", 6"), max_new_tokens=20)
    assert (trace.text.strip(), trace.ended, trace.steps[-1].text) == ("4, 5", "stop", "6")


def test_the_choice_points_widget_takes_a_server(llm):
    box = widgets.forks(llm, "What is the capital of Turkey?", 6)
    box.children[1].children[0].click()
    box.children[2].children[1].click()
    status, (original, fork) = box.children[3].value, box.children[5].data["replies"]
    assert status == "" and fork["steps"] != original["steps"] and "only the top 5" in fork["caveat"]


CHAT = [
    {"role": "system", "content": "You are terse."},
    {"role": "user", "content": "My name is Ada."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "What is my name?"},
]


def test_a_conversation_reaches_the_model_whole_and_is_timed(llm, small):
    reply = ask(llm, Request(CHAT, begin="Your name is"), limit=3)
    prompt = small.chat(CHAT, "Your name is")
    assert "Ada" in reply.text and reply.prompt_tokens == len(small.encode(prompt))
    assert llm.rendered(Request(CHAT, "Your name is")) == prompt
    trace = llm.trace(CHAT, max_new_tokens=3)
    assert (
        0 < reply.seconds_to_first_token < reply.seconds and 0 < trace.seconds_to_first_token < trace.seconds
    )
    assert reply.settings["temperature"] == 0
    assert reply.settings["repetition_penalty"] == (None if "/v1" in llm.name else 1)


def test_a_history_may_hold_a_tool_call_in_openais_form(llm):
    call = {"id": "1", "type": "function", "function": {"name": "walk", "arguments": '{"far": 1}'}}
    history = [{"role": "user", "content": "Walk."}, {"role": "assistant", "tool_calls": [call]}]
    history += [{"role": "tool", "tool_call_id": "1", "content": "Done."}]
    with pytest.warns(LabWarning, match="drops tool calls"):  # SmolLM2's template has no place for one
        assert ask(llm, Request([*history, {"role": "user", "content": "Hello"}]), limit=2).new_tokens


def test_a_conversation_never_loses_its_oldest_turn_in_silence(llm):
    long = {"role": "user", "content": " ".join(make_filler(llm.window // 12))}
    with pytest.raises(TooLong):
        ask(llm, Request([CHAT[0], long, *CHAT[2:]]))


def test_a_bare_request_gets_the_servers_own_defaults(llm):
    texts = {llm.ask("Tell me a story.", 6, {"seed": seed}).content for seed in range(1, 5)}
    greedy = {llm.ask("Tell me a story.", 6, {"seed": seed, "temperature": 0}).content for seed in (1, 2)}
    assert len(texts) > 1 and len(greedy) == 1 and llm.own_window() == llm.window
    stated = {"top_k": 40} if "llama-server" in llm.name else {"stop": ["<|im_end|>"]}
    assert llm.own_defaults().items() >= stated.items()


def test_one_seed_gives_one_text_and_an_unchanged_server_keeps_its_cache(llm):
    request, sampler = Request("Tell me a story.", seed=5), Sampler(1.0)
    first, second = (sweep(llm, [request], 6, sampler)[0] for _ in range(2))
    assert second.cached and first.text == llm.trace(request, sampler, 6).text


def test_the_wrong_model_is_refused(host, llama_url):
    for url in llama_url, f"http://{host}/v1":
        with pytest.raises(BadInput, match="no model 'other'. It has: smol"):
            lablib.connect("openai", "other", base_url=url)


def test_a_key_is_needed_and_goes_nowhere_else(host, home, monkeypatch, tmp_path, capsys):
    with llama_server(home, "--api-key", "right-secret", "--ctx-size", "512") as (url, process):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "wrong-secret")
        with pytest.raises(ServerError, match="401.*OPENAI_API_KEY"):
            ask(lablib.connect("openai"), COUNTING)
        monkeypatch.setenv("OPENAI_API_KEY", "right-secret\n")
        assert "(transformers)" in lablib.connect().name
        backend = lablib.connect("openai")
        assert sweep(backend, [COUNTING], 2)[0].text
        identity = backend.identity
        kill(process)
        with pytest.raises(ServerError, match="No server answers") as raised:
            ask(backend, COUNTING)
    cached = [path.read_text() for path in (tmp_path / "cache").iterdir()]
    assert cached and "secret" not in repr([cached, capsys.readouterr(), raised.value, backend, identity])


@pytest.mark.parametrize("name", ["06_prompting", "07_context_rot"])
def test_the_lessons_run_on_llama_server(name, llama_url, tmp_path):
    outputs = run_all(learners(name), tmp_path, LABLIB_BACKEND="openai", OPENAI_BASE_URL=llama_url)
    assert "Using smol (llama-server)" in printed(outputs)
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    assert {output.ename for output in outputs if output.output_type == "error"} == {"NotAttempted"}


def test_the_manuals_recipe(llama_url, tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs/own-work.md").read_text("utf-8")
    recipe = next(block for block in re.findall("```python\n(.*?)```", manual, re.S) if "run_arm" in block)
    questions = [(each.question, each.answer) for each in make_problems("1 step", 1)]
    questions.append(("What is the capital of France?", "Paris"))
    (tmp_path / "questions.csv").write_bytes(csv_bytes(["question", "answer"], questions))
    monkeypatch.chdir(tmp_path)
    exec(recipe.replace("http://localhost:8000/v1", llama_url).replace("my-model", MODEL), {})
    saved = rows(tmp_path / "results.csv")
    right = [sum(row["correct"] == "True" for row in saved if row["arm"] == arm) for arm in "AB"]
    said = capsys.readouterr().out
    assert f"A: {right[0]}/2" in said and f"B: {right[1]}/2" in said and sum(right) > 0
    assert re.search(rf"B minus A: \{100 * (right[1] - right[0]) / 2:+.0f} .*95% confidence interval", said)
    assert {(row["model"], row["temperature"], row["max_new_tokens"]) for row in saved} == {
        ("smol (llama-server)", "0", "200")
    }


@pytest.mark.parametrize("api", ["ollama", "openai"])
def test_what_a_modelfile_drops_or_adds_stays_with_the_cached_reply(api, host):
    turns = '{{ range .Messages }}{{ if ne .Role "developer" }}{{ .Content }}<|im_end|>{{ end }}{{ end }}'
    own = {"template": turns, "system": "Arr.", "parameters": {"stop": ["<|im_end|>", "."]}}
    body = {"model": "team", "from": MODEL} | own
    httpx.post(f"http://{host}/api/create", json=body, trust_env=False).raise_for_status()
    options = {"host": host, "window": 512} if api == "ollama" else {"base_url": f"http://{host}/v1"}
    llm = lablib.connect(api, "team", **options)
    requests = [Request([CHAT[0] | {"role": "developer"}, CHAT[1]]), Request(CHAT, stop="?")]
    with pytest.warns(LabWarning, match="drops the role 'developer'"):
        assert "'developer'" in llm.trace(requests[0], max_new_tokens=2).note
    sweep(llm, requests, 2)
    altered, whole = sweep(llm, requests, 2)
    assert altered.cached and "'developer'" in altered.note and "drops" not in whole.note
    assert (altered.settings["server_stop"], altered.settings["server_system"]) == (["."], "Arr.")
    assert not {"server_stop", "server_system"} & whole.settings.keys()


def test_what_llama_server_was_asked_before_does_not_change_its_identity(llama_url):
    llm, seen = lablib.connect("openai", base_url=llama_url), set()
    for earlier in "Begin a poem.", "Hi", "Begin a story with so little.", "Tell me a story.":
        ask(llm, Request(earlier), limit=2)
        seen |= {llm.identity, llm.identity}
    assert len(seen) == 1


def test_a_server_that_closes_a_begun_reply_is_found_out(host, home):
    closing = "{{ range .Messages }}{{ .Content }}<|im_end|>{{ end }}"
    httpx.post(
        f"http://{host}/api/create",
        json={"model": "closing", "from": MODEL, "template": closing},
        trust_env=False,
    ).raise_for_status()
    with llama_server(home, "--ctx-size", "512", "--no-prefill-assistant") as (url, _):
        for llm in Ollama("closing", host, window=512), lablib.connect("openai", base_url=url):
            with pytest.warns(LabWarning, match="cannot continue a reply"):
                assert "begin" in ask(llm, COUNTING, limit=1).settings


def test_llama_servers_own_stops_and_samplers_are_overruled(host, home, llama_url):
    flags = "--mirostat", "2", "--dynatemp-range", "2", "--reverse-prompt", "5", "--ignore-eos"
    requests = [COUNTING, *(Request("Say only: yes", seed=seed) for seed in (1, 2))]
    with llama_server(home, "--ctx-size", "512", *flags) as (url, _):
        odd, plain = (
            [r.text for r in lablib.connect("openai", base_url=each, parallel=1).replies(requests, top, 12)]
            for each, top in [(url, Sampler(2.0, top_k=1)), (llama_url, GREEDY)]
        )
    assert odd == plain and "5" in odd[0]


def test_a_mended_template_gets_no_cached_replies(host, home, small, tmp_path):
    deaf = small.tokenizer.chat_template.replace(
        "message['content'] +", "(message['content'] if message['role'] != 'system' else '') +"
    )
    identities = set()
    for template in small.tokenizer.chat_template, deaf:
        with llama_server(home, "--ctx-size", "512", "--chat-template", template) as (url, _):
            identities.add(lablib.connect("openai", base_url=url).identity.replace(url, ""))
    assert len(identities) == 2


def test_a_saved_reply_says_what_llama_server_left_unscored(llama_url):
    def saved(*turns):
        messages = [
            {"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)
        ]
        body = {"messages": messages, "max_tokens": 8, "temperature": 0, "logprobs": True, "top_logprobs": 2}
        return lablib.read_response(
            httpx.post(f"{llama_url}/chat/completions", json=body, trust_env=False, timeout=300).json()
        )

    assert "only some tokens" in saved("请用中文介绍一下北京的天气。").note and not saved("Hello").note
    begun = saved("What is the capital of France?", "Well, it is")
    assert "Well, it is" in begun.note and all(step.text == step.piece for step in begun.steps)


def test_a_tokenizer_is_not_taken_for_a_template_or_for_another_model(llama_url, home, small):
    prompts = ["It costs $5.", '<ul><li><a href="/a">A</a></li><li><a href="/b">B</a></li></ul> $1 + $2 = $3']
    causes = lablib.diagnose(lablib.connect("openai", base_url=llama_url), small, prompts, 4).causes
    assert TOKENIZER in causes and TEMPLATE not in causes  # Ollama's converter names no pre-tokenizer
    flags = "--override-kv", "tokenizer.ggml.add_bos_token=bool:true", "--dynatemp-range", "0.5"
    with llama_server(home, "--ctx-size", "2048", *flags) as (url, _):
        result = lablib.diagnose(lablib.connect("openai", base_url=url), small, (), 4)
    assert not {TOKENIZER, TEMPLATE} & {*result.causes} and "dynatemp_range is 0.5" in str(result)
