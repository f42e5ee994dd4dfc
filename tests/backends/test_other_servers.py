"""Servers that cannot be run here, and faults that the real ones cannot be made to have."""

import signal
import socket
import threading
import time
import traceback
from contextlib import contextmanager
from contextvars import copy_context

import httpx
import pytest
from backends.servers import ask, stand_in
from openai.types.chat import ChatCompletionMessage

import lablib
from lablib import Sampler
from lablib.backends.connection import Connection, ServerError, streamed_objects
from lablib.backends.ollama import Ollama, _url
from lablib.backends.protocol import Request
from lablib.backends.server import CANARY
from lablib.backends.stream import Stream
from lablib.background import STOP, Stopped
from lablib.errors import BadInput, LabWarning, TooLong
from lablib.experiments import context
from lablib.experiments.problems import Problem
from lablib.experiments.prompts import run_arm
from lablib.experiments.sweep import sweep

KEY = "made-up-secret"


def events(body, *deltas, window=10**6, finish="stop"):
    """A streamed reply. Each word is a token, and closing a turn takes four."""
    closed = len(body["messages"]) - bool(body.get("continue_final_message"))
    tokens = min(window, sum(len(each["content"].split()) for each in body["messages"]) + 4 * closed)
    parts = [
        {"choices": [{"delta": delta}]} for delta in deltas or [{"content": body["messages"][-1]["content"]}]
    ]
    usage = {"prompt_tokens": tokens, "completion_tokens": len(parts)}
    return 200, [
        *parts,
        {"choices": [{"delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]


@contextmanager
def connected(chat, listed=None, **options):
    def answer(path, body, headers):
        assert headers["Authorization"] == f"Bearer {KEY}"
        if path == "/v1/models":
            return 200, {"data": [{"id": "m", **(listed or {})}]}
        return chat(body) if path == "/v1/chat/completions" else (404, {})

    with stand_in(answer) as url:
        yield lablib.connect("openai", "m", base_url=f"{url}/v1", api_key=KEY, **options)


def test_a_redirect_takes_no_prompt_elsewhere():
    reached = []

    def answer(request):
        reached.append(request.url.host)
        return httpx.Response(307, headers={"Location": "http://other.test/v1/chat?key=k"})

    connection = Connection(
        httpx.URL("http://ours.test"), KEY, 5, "server", {}, transport=httpx.MockTransport(answer)
    )
    with pytest.raises(ServerError, match=r"redirects to http://other.test/v1/chat\. "):
        next(connection.parts("chat", {"messages": []}))
    assert reached == ["ours.test"]


@pytest.mark.parametrize(("url", "key"), [("http://bob:made-up@ours.test", ""), ("http://ours.test", "x")])
def test_a_secret_is_hidden_in_an_error_and_nothing_else_is(url, key):
    echo = httpx.MockTransport(
        lambda sent: httpx.Response(400, text=f"Next: {sent.headers['Authorization']}")
    )
    with pytest.raises(ServerError, match=r"Next: \w+ \[key\]"):
        next(Connection(httpx.URL(url), key, 5, "server", {}, transport=echo).parts("chat"))


@pytest.mark.parametrize("given", ["sk-0123456789abcdefghij", "Bearer sk-0123456789abcdefghij"])
def test_the_start_of_a_key_is_hidden_too(given):
    echo = httpx.MockTransport(lambda sent: httpx.Response(400, text=sent.headers["Authorization"][:25]))
    with pytest.raises(ServerError, match=r"400: Bearer \[key\]"):
        next(Connection(httpx.URL("http://ours.test"), given, 5, "server", {}, transport=echo).parts("chat"))


def test_a_history_may_hold_the_clients_own_objects_and_parts():
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    called = ChatCompletionMessage(role="assistant", tool_calls=[call])
    asked = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    bodies, history = [], [asked, called, {"role": "tool", "content": "7"}]
    with connected(lambda body: bodies.append(body) or events(body)) as llm:
        ask(llm, Request(history))
        for bad, cause in (
            (history[:2], "tool's result"),
            ([asked | {"at": object()}], "plain"),
            ("\ud83d", "plain"),
        ):
            with pytest.raises(BadInput, match=cause):
                ask(llm, Request(bad))
    assert bodies[0]["messages"][:2] == [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
    ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("top_p", "`temperature` and `top_p` cannot both be specified"),
        ("top_p", "top_p must be above 0 and below 1"),
        ("presence_penalty", "This model does not support parameter presencePenalty"),
    ],
)
def test_a_setting_that_was_sent_only_to_turn_it_off_may_be_refused(name, words):
    def chat(body):
        return (400, {"error": words}) if body.get(name, 0.5) != 0.5 else events(body)

    with connected(chat) as llm, pytest.warns(LabWarning, match=f"refuses {name}"):
        assert ask(llm, Request("Hello")).settings[name] is None
        assert ask(llm, Request("Hello"), Sampler(top_p=0.5)).settings["top_p"] == 0.5


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0}])
@pytest.mark.parametrize("models", [(200, ({"id": "m"},)), (405, {})])
def test_a_bare_gateway_takes_short_prompts_and_says_why_it_takes_no_long_one(usage, models):
    def answer(path, body, _):
        if path == "/v1/chat/completions":
            return 200, [*events(body)[1][:-1], {"choices": [], "usage": usage}]
        return models if path == "/v1/models" else (404, {})

    with stand_in(answer) as url:
        llm = lablib.connect("openai", "m", base_url=f"{url}/v1")
        assert ask(llm, Request("Hello")).text == "Hello"
        with pytest.raises(ServerError, match="does not say how many tokens"):
            ask(llm, Request("a " * 2000))


def test_a_failure_names_its_cause_and_a_refused_prompt():
    for failure, cause in [
        ((400, {"error": "filtered"}), "filtered.*ends in 'Hello'"),
        ((200, [{"object": "error", "message": "out of memory"}]), "out of memory"),
    ]:
        with connected(lambda _, failure=failure: failure) as llm, pytest.raises(ServerError, match=cause):
            ask(llm, Request("Hello"))
    with connected(lambda body: events(body, {"tool_calls": [{}]}, finish="tool_calls")) as llm:
        assert "called a tool" in ask(llm, Request("Hello")).note


def test_vllm_is_told_to_continue_and_given_every_setting():
    bodies = []
    with connected(
        lambda body: bodies.append(body) or events(body), {"owned_by": "vllm", "max_model_len": 99}
    ) as llm:
        ask(llm, Request("Hello", "Yes"), Sampler(min_p=0.1, presence_penalty=0.5))
    wanted = {"continue_final_message": True, "add_generation_prompt": False, "top_k": -1, "min_p": 0.1}
    assert llm.window == 99 and bodies[0].items() >= (wanted | {"presence_penalty": 0.5}).items()


def test_an_unknown_server_is_reported_for_all_that_it_may_ignore(capsys):
    with connected(events) as llm:
        assert "that is assumed" in capsys.readouterr().out
        with pytest.warns(LabWarning, match="cannot continue"):
            assert ask(llm, Request("Hello", "Yes")).text == "Hello Yes"
        with pytest.warns(LabWarning, match="cannot tell whether"):
            ask(llm, Request("Hello"), Sampler(top_k=5))
        assert ask(llm, Request("one two", stop=" t")).text == "one"
        with pytest.raises(ServerError, match="did not send logprobs"):
            llm.trace("Hello")
    with (
        connected(lambda body: events(body, *[{"content": "a"}] * 20)) as llm,
        pytest.warns(LabWarning, match="ignores the limit"),
    ):
        ask(llm, Request("Hello"))


def test_an_unknown_server_that_cuts_a_prompt_is_caught():
    with connected(lambda body: events(body, window=2048)) as llm:
        assert ask(llm, Request("a " * 1500)).prompt_tokens == 1504
        with pytest.raises(TooLong, match="read only 2,048"):
            ask(llm, Request("a " * 3000))


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning": "Maybe 12."}, {"content": "13"}],
        [{"reasoning_content": "Maybe 12."}, {"content": "13"}],
        [{"content": "<think>Maybe"}, {"content": " 12.</think>\n13"}],
        [{"content": [{"type": "thinking", "thinking": "Maybe 12."}, {"type": "text", "text": "13"}]}],
        [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Maybe 12."}]}]},
            {"content": "13"},
        ],
    ],
)
def test_thinking_is_kept_apart_from_the_answer(deltas):
    with connected(lambda body: events(body, *deltas)) as llm:
        reply = ask(llm, Request("Hello"))
    assert (reply.thinking, reply.text, reply.note) == ("Maybe 12.", "13", "")


@pytest.mark.parametrize(
    ("status", "cause"),
    [(401, "api_key"), (429, "busy"), (500, "500: bad"), (400, "400: bad"), (200, "broke off")],
)
def test_an_error_gives_its_cause_and_never_the_key(status, cause):
    error = (
        {"error": {"message": f"bad {KEY}"}}
        if status != 200
        else [{"choices": [{"delta": {"content": "a"}}]}]
    )
    with connected(lambda _: (status, error)) as llm, pytest.raises(ServerError, match=cause) as raised:
        ask(llm, Request("Hello"))
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_busy_server_is_tried_again():
    statuses = [429, 503]
    with connected(lambda body: (statuses.pop(), {}) if statuses else events(body)) as llm:
        assert ask(llm, Request("Hello")).text == "Hello"


def test_a_hung_server_is_waited_for_once():
    asked, released = [], threading.Event()
    with connected(lambda body: asked.append(body) or (released.wait(20) and events(body))) as llm:
        llm.connection.timeout = 0.3
        with pytest.raises(ServerError, match="sent nothing"):
            ask(llm, Request("Hello"))
        released.set()
    assert len(asked) <= 1


def test_stop_is_heard_while_the_server_is_still_silent():
    button, released = threading.Event(), threading.Event()

    def asking(llm):
        STOP.set(button)
        ask(llm, Request("Hello"))

    with connected(lambda body: button.set() or (released.wait(20) and events(body))) as llm:
        with pytest.raises(Stopped):
            copy_context().run(asking, llm)
        released.set()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_stream_is_read_wherever_its_chunks_end(size):
    text = ': ping\r\n\r\nevent: part\nid: 1\ndata: {"a": "\x85"}\r\n\r\n'
    text += 'data:{"b": 2}\n\ndata: [DONE]\r\n{"c": 3}'
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert list(streamed_objects(chunks)) == [{"a": "\x85"}, {"b": 2}, {"c": 3}]


def test_requests_go_side_by_side_up_to_the_limit():
    together, under_way, most = threading.Barrier(3, timeout=20), [], []

    def chat(body):
        if body["messages"][0]["content"] == CANARY:
            return events(body)
        under_way.append(body)
        together.wait()
        most.append(len(under_way))
        together.wait()
        under_way.remove(body)
        return events(body)

    with connected(chat, parallel=3) as llm:
        assert [reply.text for reply in sweep(llm, [Request(str(n)) for n in range(9)], 5)] == list(
            "012345678"
        )
    assert max(most) == 3
    with pytest.raises(BadInput, match="from 1 to 32"), connected(chat, parallel=33):
        pass


def test_an_interrupt_keeps_replies_that_finished_before_an_earlier_one(tmp_path):
    released = threading.Event()

    def chat(body):
        if body["messages"][0]["content"] == "slow" and not released.is_set():
            while len(list((tmp_path / "cache").glob("*.json"))) < 2:
                time.sleep(0.01)
            time.sleep(0.2)
            signal.raise_signal(signal.SIGINT)
            released.wait(20)
        return events(body)

    requests = [Request("slow"), Request("a"), Request("b")]
    with connected(chat) as llm:
        with pytest.raises(KeyboardInterrupt):
            sweep(llm, requests, 5)
        released.set()
        assert [reply.cached for reply in sweep(llm, requests, 5)] == [False, True, True]


def test_an_address_that_cannot_be_right_is_refused_before_any_request():
    for url, cause in ("127.0.0.1/v1", "http://"), ("http://127.0.0.1:0/v1?key=a", "query"):
        with pytest.raises(BadInput, match=cause):
            lablib.connect("openai", "m", base_url=url)
    with pytest.raises(BadInput, match="base_url="):
        lablib.connect("openai", "m", "http://127.0.0.1:0/v1")


@pytest.mark.parametrize("backend", ["openai", "ollama"])
@pytest.mark.parametrize("set_for", ["it", "another", "the default"])
def test_a_key_from_the_environment_goes_only_to_the_address_it_was_set_for(backend, set_for, monkeypatch):
    heard = []
    for name in "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OLLAMA_API_KEY":
        monkeypatch.setenv(name, KEY)
    with (
        stand_in(lambda _, __, headers: heard.append(str(headers)) or (200, {"data": []})) as url,
        stand_in(None) as another,
    ):
        for name in "OPENAI_BASE_URL", "OLLAMA_HOST":
            monkeypatch.setenv(name, {"it": url, "another": another, "the default": ""}[set_for])
        lablib.connect(backend, "m", **{"base_url" if backend == "openai" else "host": url})
    assert heard and {KEY in each for each in heard} == {set_for == "it"}


@pytest.mark.parametrize(
    "words", ["Unsupported parameter: '{}' is not supported with this model.", "Unrecognized argument: {}"]
)
def test_settings_that_a_reasoning_model_refuses_are_left_out_and_reported(words):
    def chat(body):
        for name in {"temperature", "stop", "max_tokens"} & body.keys():
            return 400, {"error": {"message": words.format(name)}}
        if body["top_p"] < 0.1:
            return 400, {"error": {"message": "top_p must be at least 0.1"}}
        assert body["max_completion_tokens"] == 8
        return events(body)

    with connected(chat) as llm:
        with pytest.warns(LabWarning) as warned:
            reply = ask(llm, Request("one, two", stop=","))
        with pytest.raises(ServerError, match="at least 0.1"):
            ask(llm, Request("Hello"), Sampler(top_p=0.05))
    assert all(
        f"refuses {name}" in str([each.message for each in warned]) for name in ("temperature", "stop")
    )
    assert (reply.text, reply.settings["temperature"], reply.settings["top_p"]) == ("one", None, 1)


@pytest.mark.parametrize("form", ["apart", "in tags", "opened by the template"])
def test_a_stop_string_in_the_thinking_does_not_end_the_reply(form):
    def chat(body):
        thinking, answer = ("Maybe 12.", "") if "stop" in body else ("Maybe 12.\nNo.", "13\nQ: next")
        if form == "apart":
            return events(body, {"reasoning": thinking}, {"content": answer})
        opening = "<think>" if form == "in tags" else ""
        return events(body, {"content": opening + thinking}, {"content": answer and f"</think>\n{answer}"})

    with connected(chat) as llm:
        assert [ask(llm, Request("Hello", stop="\n")).text for _ in range(2)] == ["13", "13"]


@pytest.mark.parametrize("finish", ["abort", "error", "content_filter"])
def test_a_reply_that_the_server_gave_up_is_cut_off_and_not_cached(finish):
    with connected(lambda body: events(body, finish=finish)) as llm:
        _, reply = (sweep(llm, [Request("12")], 8)[0] for _ in range(2))
    assert reply.hit_limit and finish in reply.note and not reply.cached


@pytest.mark.parametrize("rule", ["our content management policy", "a usage policy", "ContentPolicy 7"])
def test_a_prompt_that_a_filter_turns_away_does_not_stop_its_arm(rule):
    def chat(body):
        is_barred = body["messages"][-1]["content"] == "13"
        return (
            (400, {"error": {"message": f"It breaks {rule}", "param": "prompt"}})
            if is_barred
            else events(body)
        )

    with connected(chat) as llm:
        barred, other = run_arm(llm, "arm", str, [Problem("13", 13), Problem("12", 12)], 8)
    assert other.correct and not barred.correct and "content_filter" in barred.reply.note


def test_a_reply_that_quotes_the_key_is_an_error_and_a_stand_in_for_a_key_is_not():
    key = "made-up-secret-of-a-real-length"
    with stand_in(lambda path, body, _: events(body) if body else (404, {})) as url:
        with pytest.raises(ServerError, match=r"No credit on \[key\]") as caught:
            ask(lablib.connect("openai", "m", base_url=url, api_key=key), Request(f"No credit on {key}"))
        llm = lablib.connect("openai", "m", base_url=url, api_key="not-needed")
        assert ask(llm, Request("not-needed")).text == "not-needed" and key not in str(caught.value)


def test_a_gateway_cannot_pass_off_a_cut_reply_or_double_a_whole_one():
    def ending(last, **options):
        def chat(body):
            return 200, [*events(body, {"content": "4"}, {"content": "2"}, **options)[1], {"choices": [last]}]

        return connected(chat)

    with ending({"delta": {}, "finish_reason": "stop"}, finish="length") as llm:
        assert ask(llm, Request("Hello")).hit_limit
    with ending({"delta": {}, "message": {"content": "42"}}) as llm:
        whole, at_the_limit = (ask(llm, Request("Hello"), limit=limit) for limit in (3, 2))
    assert (whole.text, whole.hit_limit, at_the_limit.hit_limit) == ("42", False, True)


def test_a_reply_of_no_tokens_is_noted_and_asked_for_again():
    with connected(lambda _: (200, [{"choices": [{"delta": {}, "finish_reason": "stop"}]}])) as llm:
        _, reply = (sweep(llm, [Request("12")], 8)[0] for _ in range(2))
    assert "no token" in reply.note and not reply.cached


def test_an_untrusted_certificate_is_not_called_a_missing_server():
    def answer(request):
        raise httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate")

    url, transport = httpx.URL("https://ours.test"), httpx.MockTransport(answer)
    with pytest.raises(ServerError, match="not trusted.*SSL_CERT_FILE"):
        next(Connection(url, KEY, 5, "server", {}, transport=transport).parts("models"))


def test_a_refusal_is_the_reply_and_is_not_marked():
    with connected(lambda body: events(body, {"refusal": "I cannot"}, {"refusal": " add 12."})) as llm:
        (attempt,) = run_arm(llm, "arm", str, [Problem("Hello", 12)], 8)
    assert (
        attempt.reply.text == "I cannot add 12." and "refused" in attempt.reply.note and not attempt.correct
    )


@pytest.mark.parametrize("choice", [3, {"delta": {"content": 5}}, {"logprobs": {"content": [{"token": 1}]}}])
def test_a_malformed_response_gets_one_sentence(choice):
    with (
        connected(lambda _: (200, [{"choices": [choice]}])) as llm,
        pytest.raises(ServerError, match="not a chat-completions response"),
    ):
        ask(llm, Request("Hello"))


def entry(token, logprob=-0.1):
    offer = {"token": "?", "bytes": list(token), "logprob": logprob}
    return offer | {"top_logprobs": [offer, {"token": "other", "logprob": -9999}]}


def test_a_whole_response_shares_its_text_out_among_the_answers_tokens():
    tokens = [b"<think>", b"So", b"</think>", b"So", b" \xce", b"\xb1", b" it", b" is", b""]
    message = {"reasoning_content": "So", "content": "So α it is"}
    stream = Stream()
    stream.add_openai({"choices": [{"message": message, "logprobs": {"content": [*map(entry, tokens)]}}]})
    assert [step.text for step in stream.steps] == ["So", "", " α", " it", " is", ""]
    assert stream.steps[1].piece == r" \xce"


@pytest.mark.parametrize("first", [b"4", b" 4"])
def test_no_token_of_the_thinking_stands_for_the_answer(first):
    tokens = [b"<think>", b"Take ", *[b"\xe2\x88", b"\x9a"] * 3, b"16 ", b"= ", b"4", b".", b"</think>"]
    logprobs = {"content": [*map(entry, tokens), entry(first, -2)]}
    message, stream = {"reasoning": "Take √√√16 = 4.", "content": "4"}, Stream()
    stream.add_openai({"choices": [{"message": message, "logprobs": logprobs}]})
    assert [(step.text, step.logprob) for step in stream.steps] == [("4", -2)]


def test_text_that_came_with_no_logprobs_is_kept_and_named():
    stream = Stream()
    for text, entries in ("It", [entry(b"It")]), (" is not", None), (" so", [entry(b" so")]):
        stream.add_openai({"choices": [{"delta": {"content": text}, "logprobs": {"content": entries}}]})
    trace = stream.trace("m")
    assert "".join(step.text for step in trace.steps) == "It is not so" and "' is not'" in trace.note


def test_new_weights_behind_an_old_name_do_not_get_the_old_replies():
    weights = []
    with connected(lambda body: events(body, {"content": weights[-1]})) as llm:
        replies = [weights.append(each) or sweep(llm, [Request("Hello")], 8)[0] for each in "aabb"]
    assert [(r.text, r.cached) for r in replies] == [("a", False), ("a", True), ("b", False), ("b", True)]


def test_lesson_7_leaves_room_for_a_server_that_must_write_the_lead_itself():
    fact = context.Fact("red tower", "123", 0.5)

    def chat(body):
        words = f"Going by the text: {fact.sentence}".split()
        deltas = [{"content": f" {word}"} for word in words[: body["max_tokens"]]]
        return events(body, *deltas, finish="stop" if len(deltas) == len(words) else "length")

    with connected(chat) as llm, pytest.warns(LabWarning, match="cannot continue"):
        (probe,) = context.probe(llm, [context.Haystack(0, 10, (fact.sentence,), (fact,), (fact,))])
    assert probe.correct


def ollama(chat, **about):
    about |= {"version": "0.34.1"}
    return stand_in(lambda path, body, _: chat(body) if path == "/api/chat" else (200, about))


@pytest.mark.filterwarnings("ignore:.*refuses typical_p")
@pytest.mark.parametrize("parameters", ["", "typical_p 0.5"])
def test_an_ollama_that_refuses_typical_p_works(parameters):
    def chat(body):
        if "typical_p" in body["options"]:
            return 400, {"error": "typical_p is no longer supported"}
        return 200, {"message": {"content": "Hi\x85"}, "done": True, "prompt_eval_count": 3}

    with ollama(chat, parameters=parameters) as url:
        assert ask(Ollama("m", url), Request("Hello")).text == "Hi\x85"


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "signin"), (429, "busy"), (503, "busy"), (500, "crashed")]
)
def test_an_ollamas_refusal_is_given_its_real_cause(status, cause):
    with (
        ollama(lambda _: (status, {"error": "no"})) as url,
        pytest.raises(ServerError, match=cause) as raised,
    ):
        ask(Ollama("m", url), Request("Hello"))
    assert ("crashed" in str(raised.value)) == (status == 500)


def test_only_a_loop_excuses_a_reply_without_an_end():
    def reply(words, *error):
        parts = [{"message": {"content": word}} for word in words] + [{"error": each} for each in error]
        with ollama(lambda _: (200, parts)) as url:
            return Ollama("m", url).ask("Hello", 200, {})

    received = reply("ab" * 50, "prediction aborted, token repeat limit reached")
    assert received.content == "ab" * 50 and received.hit_limit
    for arguments in ("a" * 30, "the runner has stopped"), ("",), ("a" * 29,), ("ab" * 50,):
        with pytest.raises(ServerError):
            reply(*arguments)


def test_a_model_that_only_thinks_keeps_its_thinking_and_says_why_it_is_empty(capsys):
    part = {"message": {"thinking": "Maybe 12"}, "done": True, "done_reason": "length", "eval_count": 8}
    with (
        ollama(lambda _: (200, part), model_info={"general.architecture": "gptoss"}) as url,
        pytest.warns(UserWarning, match="ignore the penalties"),
    ):
        [reply] = sweep(Ollama("m", url), [Request("Hello")], 8, Sampler(repetition_penalty=2))
    assert (reply.text, reply.thinking, reply.settings["repetition_penalty"]) == ("", "Maybe 12", None)
    assert "spent all 8 tokens on thinking" in reply.note and reply.note in capsys.readouterr().out


def test_something_else_on_the_port_is_not_waited_for():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(ServerError, match="sent nothing"):
        Ollama("m", f"127.0.0.1:{mute.getsockname()[1]}", timeout=0.2)


def test_a_host_is_read_as_ollamas_own_tools_read_it():
    hosts = {"0.0.0.0": "127.0.0.1:11434", ":5": "127.0.0.1:5", "[::1]": "[::1]:11434", "box:80/a": "box/a"}
    assert {host: str(_url(host)).removeprefix("http://") for host in hosts} == hosts


@pytest.mark.parametrize("thinking", ["Not 5.", "", "A `<b>` and a stray ` mark."])
def test_a_reply_that_was_begun_with_a_thinking_tag_is_read_after_its_thinking(thinking):
    def template(question):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": "<think>\n"}]

    reply = {"content": f"{thinking}\n</think>\nThe answer is 4."}
    with connected(lambda body: events(body, reply), {"owned_by": "vllm"}) as llm:
        [attempt] = run_arm(llm, "begun", template, [Problem(kind="", question="2 + 2?", answer=4)], 20)
    assert (attempt.verdict, attempt.reply.thinking) == ("right", thinking)


MENTIONS = ['{"tag": "</think>"}', '["</think>"]', "Write `<think>x</think>`.", "Wrap it in <thinking> tags."]


@pytest.mark.parametrize("text", [*MENTIONS, "Use:\n```xml\n<thinking>plan</thinking>\n```\nDone."])
def test_a_reply_that_only_mentions_a_thinking_tag_stays_whole(text):
    with connected(events) as llm:
        [reply] = llm.replies([text], Sampler(0), 20)
    assert (reply.text, reply.thinking) == (text, "")
