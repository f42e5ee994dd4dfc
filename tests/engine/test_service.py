"""The real model behind the engine, and the real `openai` client in front of it."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import openai
import pytest

import lablib
from lablib import Sampler, scheduling
from lablib.engine.core import Engine
from lablib.engine.paged import PagedModel
from lablib.engine.traffic import replay
from lablib.engine.web import Service
from lablib.errors import BadInput

HELLO = [{"role": "user", "content": "Why is the sky blue?"}]


@pytest.fixture(scope="module")
def runner(small):
    return PagedModel(small, blocks=32)


@pytest.fixture
def serve(runner):
    started = []

    def start(policy=scheduling.schedule, **options):
        started.append(Service(Engine(runner, schedule=policy), **options))
        direct = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=started[-1].url, api_key="none", max_retries=0, http_client=direct)
        return started[-1], lambda **more: client.chat.completions.create(
            **{"model": runner.model.name, "messages": HELLO, "temperature": 0, "max_tokens": 8} | more
        )

    yield start
    for service in started:
        service.stop()


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


@pytest.mark.slow
def test_replies_are_those_of_generate_through_chunks_sharing_and_preemption(small):
    runner = PagedModel(small, blocks=16, size=4)
    asked = [
        (small.chat("Why is the sky blue?"), Sampler(0), None),
        (small.chat("Tell a story."), Sampler(1.2, repetition_penalty=1.2), 7),
        ("One, two, three, four, five, six, seven, eight,", Sampler(0), None),
        (small.chat("Why is the sky blue?"), Sampler(1), 8),
    ]
    jobs = [runner.job(prompt, sampler, 10, seed=seed) for prompt, sampler, seed in asked]
    history = replay(Engine(runner, budget=20), jobs)
    for job, (prompt, sampler, seed) in zip(jobs, asked, strict=True):
        alone = lablib.generate(small, prompt, sampler, 10, seed=seed)
        assert job.reply.written == alone.ids
        assert job.reply.trace().logprob == pytest.approx(alone.logprob, abs=0.01)
    held = [[len(tables[job]) for _, tables in history if job in tables] for job in jobs]
    assert jobs[1].reused and any(sizes != sorted(sizes) for sizes in held)


def test_another_family_is_refused(gpt2):
    with pytest.raises(BadInput, match="only plain Llama"):
        PagedModel(gpt2)


@pytest.mark.parametrize("stop", [None, " a proc"])
def test_a_stream_and_a_whole_response_say_what_generate_does(serve, small, stop):
    (_, ask), options = serve(), {"stop": stop, "logprobs": True, "top_logprobs": 3, "max_tokens": 14}
    alone = lablib.generate(small, small.chat(HELLO), max_new_tokens=14, stop=stop or ())
    whole, chunks = ask(**options), list(ask(**options, stream=True, stream_options={"include_usage": True}))
    assert len(chunks) > 3 and (alone.ended == "stop") == bool(stop)
    for response, usage in (whole, whole.usage), (chunks, chunks[-1].usage):
        trace = lablib.read_response(response)
        assert trace.text == alone.text and len(trace.steps[0].top) == 3
        assert trace.steps[1].logprob == pytest.approx(alone.steps[1].logprob, abs=0.001)
        assert (usage.prompt_tokens, usage.completion_tokens) == (len(alone.prompt_ids), len(alone.steps))
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens == 32


def test_a_bad_request_gets_a_400_that_names_the_cause(serve):
    service, ask = serve()
    for options, cause in [
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 600}, "maximum context length is 512"),
        ({"messages": []}, "empty"),
        ({"messages": [{"role": "user"}]}, "content"),
        ({"messages": [{"role": "user", "content": "a" * 300_000}]}, "200,000 bytes"),
        ({"model": "another"}, "no model 'another'"),
        ({"logit_bias": {"1": 5}}, "logit_bias: unsupported"),
        ({"n": 2}, "n: "),
        ({"stop": [""]}, "stop string"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause) as refusal:
            ask(**options)
        assert refusal.value.type == "invalid_request_error"
    for content in b"{", b"[]", b"\xff":
        response = httpx.post(f"{service.url}/chat/completions", content=content, trust_env=False)
        assert response.status_code == 400 and response.json()["error"]["message"]
    assert httpx.get(f"{service.url}/nothing", trust_env=False).status_code == 404
    assert ask(max_tokens=1).choices[0].finish_reason == "length"


def test_a_full_queue_gets_a_429_and_a_client_that_leaves_frees_its_blocks(serve, runner):
    service, ask = serve(most_requests=1)
    with ask(
        messages=[{"role": "user", "content": "Write a long story."}], max_tokens=450, stream=True
    ) as stream:
        next(stream)
        (job,) = service.engine.jobs
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            ask()
    until(lambda: not service.engine.jobs)
    assert service.engine.free == runner.blocks and not job.reply.ended


def test_a_fault_in_the_policy_reaches_the_clients_and_the_server_goes_on(serve):
    is_broken = threading.Event()
    _, ask = serve(lambda *state: 1 / 0 if is_broken.is_set() else scheduling.schedule(*state))
    is_broken.set()
    with pytest.raises(openai.InternalServerError, match="ZeroDivisionError"):
        ask()
    with pytest.raises(openai.APIError, match="ZeroDivisionError"):
        list(ask(stream=True))
    is_broken.clear()
    assert ask(max_tokens=1).choices[0].message.content


def test_it_listens_on_loopback_until_it_is_stopped(serve):
    service, ask = serve()
    address = urlsplit(service.url)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            ask, messages=[{"role": "user", "content": "Write a long story."}], max_tokens=450
        )
        until(lambda: service.engine.jobs)
        service.stop()
        assert isinstance(waiting.exception(), openai.APIError)
    assert address.hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))
