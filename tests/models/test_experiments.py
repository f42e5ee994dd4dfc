import json
import re
from dataclasses import replace
from functools import partial

import pytest
import tiny
import torch

import lablib
from lablib import Sampler
from lablib.backends.protocol import Request
from lablib.backends.transformers import Transformers
from lablib.errors import BadInput, TooLong
from lablib.experiments import context
from lablib.experiments.filler import make_filler, read_filler
from lablib.experiments.forks import force_text
from lablib.experiments.problems import KINDS, Problem, make_problems, read_problems
from lablib.experiments.prompts import as_request, run_arm
from lablib.experiments.sweep import sweep
from lablib.prompting import extract_answer


@pytest.fixture(scope="module")
def backend():
    return Transformers(dtype=torch.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_generated_problems_are_seeded_distinct_and_have_the_right_answers(kind):
    problems = make_problems(kind, 100, seed=1)
    assert problems == make_problems(kind, 100, seed=1) != make_problems(kind, 100, seed=2)
    assert len(set(problems)) == 100 and not set(problems) & set(make_problems(kind, 50, 1, avoid=problems))
    for problem in problems:
        if kind == "logic":
            boxes = dict(re.findall(r"(\w+) box holds (\d+)", problem.question))
            a, b, asked = re.search(r"The (\w+) and (\w+) boxes.*the (\w+) box", problem.question).groups()
            assert problem.answer == int(boxes[{a: b, b: a}.get(asked, asked)])
        else:
            moves = re.findall(r"(has|buys|sells) (\d+)", problem.question)
            assert len(moves) == KINDS[kind] + 1
            assert problem.answer == sum(-int(n) if verb == "sells" else int(n) for verb, n in moves) > 0


LINES = [
    json.dumps({"question": "Kaç?", "answer": "1 + 1 = 2\n#### 1,200"}),
    '{"question": "b", "answer": -2.5}',
]


@pytest.mark.parametrize("encoding, end", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\n\n")])
def test_a_problem_file_reads_alike_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "p.jsonl").write_bytes((end.join(LINES) + end).encode(encoding))
    want = [Problem("Kaç?", 1200), Problem("b", -2.5)]
    assert read_problems(tmp_path / "p.jsonl") == read_problems([("Kaç?", 1200), ("b", "-2.5")]) == want


@pytest.mark.parametrize("line", ["{", "[]", '{"question": "c"}', '{"question": "c", "answer": null}'])
def test_a_bad_line_is_reported_by_its_number(tmp_path, line):
    (tmp_path / "p.jsonl").write_text("\n".join([*LINES, "", line]))
    with pytest.raises(BadInput, match="p.jsonl, line 4"):
        read_problems(tmp_path / "p.jsonl")


@pytest.mark.parametrize("read", [read_problems, read_filler])
@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "no file"),
        (b" \n", "holds no"),
        ("café au lait".encode("latin-1"), "not UTF-8"),
        (b"a" * 21_000_000, "limit"),
    ],
    ids=["missing", "empty", "latin-1", "huge"],
)
def test_an_unusable_file_names_the_cause(tmp_path, read, content, cause):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read(tmp_path / "file")


def test_a_filler_file_keeps_all_its_text_in_short_chunks(tmp_path):
    text = "One. Two?\r\nThree " + "word " * 100 + "字" * 500
    (tmp_path / "f.txt").write_bytes(text.encode("utf-8-sig"))
    chunks = read_filler(tmp_path / "f.txt")
    assert chunks[:2] == ["One.", "Two?"] and max(map(len, chunks)) <= 201
    assert "".join("".join(chunks).split()) == "".join(text.split())


def test_the_end_of_a_prompt_begins_the_reply():
    assert as_request("Q: a\nA: 1\n\nQ: b\nA: So ") == Request("Q: a\nA: 1\n\nQ: b\nA:", begin="So ")
    assert as_request("Just this") == Request("Just this")


def test_a_reply_that_was_cut_off_has_no_answer(backend):
    count = partial(run_arm, backend, "arm", "{}\nA: 1, 2, 3,".format, extract=extract_answer)
    (cut,) = count([Problem("Count from 1 to 20.", 4)], 2)
    assert cut.reply.text == " 4" and cut.reply.hit_limit and not cut.correct
    (whole,) = count([cut.problem], 9, stop=[","])
    assert whole.correct and not whole.reply.hit_limit


@pytest.mark.slow
def test_shared_prefixes_and_batches_give_the_replies_of_fresh_reads(backend):
    builder = context.Builder(backend)
    probes = context.probe(backend, [builder.haystack(250, 8, seed, ask=4) for seed in (0, 1)])
    for probe in probes:
        prompt = backend.model.chat(probe.request.message, probe.request.begin)
        assert probe.reply.text == lablib.generate(backend.model, prompt, max_new_tokens=4).text
    assert any(probe.correct for probe in probes)


@pytest.mark.slow
def test_a_sweep_in_bfloat16_finds_the_facts_and_keeps_its_own_cache(backend):
    stack = context.Builder(backend).haystack(150, 2, seed=0)
    assert all(probe.correct for probe in context.probe(backend, [stack]))
    probes = context.probe(Transformers(dtype=torch.bfloat16), [stack])
    assert [(probe.correct, probe.reply.cached) for probe in probes] == [(True, False)] * 2


def test_length_and_interference_vary_alone(backend):
    builder = context.Builder(backend)
    stacks = [
        builder.haystack(length, facts, seed=3) for length, facts in [(1200, 10), (3000, 10), (1200, 70)]
    ]
    assert stacks[0].asked == stacks[1].asked == stacks[2].asked
    for stack in stacks:
        text = " ".join(stack.chunks)
        tokens = backend.count_tokens(context.plain(stack.chunks, stack.asked[0]))
        assert tokens == pytest.approx(stack.length, rel=0.08)
        assert text.count("The code of") == len({fact.code for fact in stack.facts}) == len(stack.facts)
        for fact in stack.asked:
            assert text.index(fact.sentence) / len(text) == pytest.approx(fact.depth, abs=0.06)


def test_the_secret_is_fitted_by_real_tokens_and_to_the_window(backend):
    builder = context.Builder(backend)
    assert 470 < backend.count_tokens(builder.secret(500)) <= 500
    room = backend.window - context.SECRET_REPLY_TOKENS
    assert room - 30 < backend.count_tokens(builder.secret(20_000)) <= room
    with pytest.raises(BadInput, match="Give a longer text"):
        context.Builder(backend, make_filler(20)).secret(4000)


def test_overflow_is_an_error(backend):
    with pytest.raises(TooLong):
        sweep(backend, [Request(" ".join(make_filler(900)))], 4)


def test_a_reply_is_kept_as_soon_as_it_leaves_its_batch(backend):
    requests = [Request("Count from 1 to 20.", begin, ("5",)) for begin in ("1, 2,", "1, 2, 3, 4,")]

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(backend, requests, 20, on_reply=interrupt)
    assert [reply.cached for reply in sweep(backend, requests, 20)] == [False, True]


def test_one_stop_string_is_one_stop(backend):
    [attempt] = run_arm(
        backend,
        "arm",
        lambda q: f"{q}\nA: 1, 2, 3,",
        [Problem("Count to 20.", 5)],
        9,
        stop=", 6",
        extract=extract_answer,
    )
    assert attempt.reply.text == " 4, 5" and attempt.correct


def test_the_cache_is_keyed_by_model_prompt_and_settings(backend):
    request = Request("Hello")
    (first,) = sweep(backend, [request], 2)
    assert sweep(backend, [request], 2) == [replace(first, cached=True)]
    others = [sweep(backend, [request], 3), sweep(backend, [request], 2, Sampler(top_k=2))]
    others.append(sweep(backend, [replace(request, begin="Hi")], 2))
    assert not any(reply.cached for (reply,) in others)


def test_an_edited_or_hooked_model_neither_reads_nor_spoils_the_cache_of_the_original(backend):
    def ask():
        (reply,) = sweep(backend, [Request("Hello")], 2)
        return reply.text, reply.cached

    layer = backend.model.network.model.layers[-1].mlp.down_proj
    layer.weight.data.neg_()
    try:
        edited, _ = ask()
    finally:
        layer.weight.data.neg_()
    original, was_cached = ask()
    assert original != edited and not was_cached and ask() == (original, True)
    with layer.register_forward_hook(lambda _, __, output: -output):
        assert ask() == (edited, False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(layer), "forward", lambda x: -x @ layer.weight.T)
        assert ask() == (edited, False)
    stock = backend.identity
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backend.model.network.model.layers[-1].mlp._modules, "act_fn", torch.nn.ReLU())
        assert backend.identity != stock


def test_a_folder_that_is_saved_again_is_loaded_again(tmp_path):
    first = tiny.load(tmp_path, "llama")
    assert lablib.load(tmp_path) is first
    assert tiny.load(tmp_path, "llama", num_hidden_layers=1).network.config.num_hidden_layers == 1


def test_a_model_and_a_back_end_in_each_others_place_get_a_sentence(backend):
    model = backend.model
    assert backend.count_tokens("Hi") == len(model.encode(model.chat("Hi")))
    with pytest.raises(BadInput, match="applies the chat template itself"):
        backend.trace(model.chat("Hi"))
    with pytest.raises(BadInput, match="model.chat"):
        lablib.generate(model, CHAT)
    with pytest.raises(BadInput, match="takes a back end"):
        sweep(model, [Request("Hi")], 2)


def test_text_is_not_forced_past_an_end_token(backend):
    request = Request("What is the capital of France?", "The capital of France is Paris.")
    trace = backend.trace(request, max_new_tokens=1)
    with pytest.raises(BadInput, match="end token"):
        force_text(backend, request, trace, 0, "<|im_end|>")


CHAT = [
    {"role": "system", "content": "You are a pirate."},
    {"role": "user", "content": "My name is Ada."},
    {"role": "assistant", "content": "Ahoy!"},
    {"role": "user", "content": "Tell me a story."},
]


@pytest.mark.slow
def test_one_seeded_request_gives_one_text_fresh_partly_cached_or_traced(backend):
    sampler = Sampler(1.0)
    requests = [Request(prompt, seed=seed) for prompt in ("Tell me a story.", CHAT) for seed in (1, 2)]
    fresh = [reply.text for reply in backend.replies(requests, sampler, 6)]
    sweep(backend, requests[1:2], 6, sampler)
    assert [reply.text for reply in sweep(backend, requests, 6, sampler)] == fresh and len(set(fresh)) == 4
    assert backend.trace(requests[3], sampler, 6).text == fresh[3]
    assert lablib.generate(backend.model, backend.model.chat(CHAT), sampler, 6, seed=1).text == fresh[2]


@pytest.mark.slow
def test_requests_with_no_seed_are_new_draws_that_torchs_seed_repeats(backend):
    def draws():
        return [reply.text for reply in sweep(backend, [Request("Tell me a story.")] * 3, 4, Sampler(1.5))]

    torch.manual_seed(0)
    first, second = draws(), draws()
    torch.manual_seed(0)
    assert len({*first, *second}) == 6 and draws() == first
