import math

import pytest
import torch

import lablib
from lablib import Sampler, confidence, settings
from lablib.errors import BadInput, LabError, TooLong
from lablib.experiments.forks import force, force_text
from lablib.fast.roomy_cache import SPARE_TOKENS
from lablib.models import hub
from lablib.models.families import read_prefix
from lablib.models.reply import GrowingReply
from lablib.models.trace import Step

PROMPTS = [
    "The key innovation of the transformer architecture is",
    "Once upon a time",
    "def add(a, b):",
    "The capital of Turkey is",
    "1, 2, 3,",
    "Q: Why is the sky blue?\nA:",
    "Türkiye'nin başkenti",
    "I",
    # Beams end early on these two.
    "Thanks for reading. Follow us on Twitter",
    "This material may not be published, broadcast, rewritten or",
]


def theirs(model, prompt, limit, **options):
    ids = torch.tensor([model.prompt_ids(prompt)])
    options |= {"attention_mask": torch.ones_like(ids), "pad_token_id": model.eos_ids[0], "do_sample": False}
    output = model.network.generate(ids, max_new_tokens=limit, return_dict_in_generate=True, **options)
    return output.sequences[0, ids.shape[1] :].tolist(), output


@pytest.mark.parametrize("prompts", [PROMPTS[-3:], pytest.param(PROMPTS, marks=pytest.mark.slow)])
def test_greedy_equals_generate_alone_and_in_a_batch(gpt2, prompts):
    want = [theirs(gpt2, prompt, 12)[0] for prompt in prompts]
    assert [lablib.generate(gpt2, prompt, max_new_tokens=12).ids for prompt in prompts] == want
    batch = lablib.generate_batch(gpt2, prompts, max_new_tokens=12)
    assert [trace.ids for trace in batch] == want
    assert {trace.ended for trace in batch} == {"length", "eos"}


@pytest.mark.parametrize(
    "prompt", [PROMPTS[0], *(pytest.param(p, marks=pytest.mark.slow) for p in PROMPTS[1:])]
)
def test_five_beams_equal_generate(gpt2, prompt):
    want, output = theirs(gpt2, prompt, 10, num_beams=5, early_stopping=True, output_scores=True)
    search = lablib.beam_search(gpt2, prompt, 5, 10)
    assert search.best.ids == want
    assert search.score == pytest.approx(output.sequences_scores.item(), abs=1e-3)
    assert search.score == pytest.approx(
        search.best.logprob / len(want), abs=1e-3
    )  # the prompt does not count


def test_the_trace_holds_generates_own_raw_numbers_whatever_the_sampler(small):
    prompt = small.chat("What is 14+5*34?")
    ids, output = theirs(small, prompt, 8, output_logits=True)
    logits = torch.cat(output.logits)
    trace = lablib.generate(small, prompt, Sampler(temperature=0.3, top_k=1), 8)
    assert trace.ids == ids
    for name, measure in ("margin", confidence.top2_margin), ("entropy", confidence.entropy):
        assert [getattr(s, name) for s in trace.steps] == pytest.approx(measure(logits).tolist(), abs=1e-3)
    assert trace.logprob == pytest.approx(logits.log_softmax(-1).amax(-1).sum().item(), abs=1e-3)


@pytest.mark.slow
def test_a_reply_that_outgrows_the_caches_spare_room_equals_generate(gpt2):
    length = SPARE_TOKENS + 6
    assert lablib.generate(gpt2, PROMPTS[0], max_new_tokens=length).ids == theirs(gpt2, PROMPTS[0], length)[0]


def test_a_seed_repeats_a_batch_and_its_rows_differ(gpt2):
    def run(seed):
        return [t.text for t in lablib.generate_batch(gpt2, ["I"] * 3, Sampler(top_p=0.9), 5, seed=seed)]

    assert run(1) == run(1) != run(2)
    assert len(set(run(1))) == 3


def test_a_stop_string_across_tokens_ends_the_text_and_is_never_streamed(gpt2):
    streamed = []
    trace = lablib.generate(gpt2, "1, 2, 3,", stop=", 6", on_text=streamed.append)
    assert (trace.text, trace.ended) == (" 4, 5", "stop")
    assert "".join(streamed) == trace.text and len(streamed) > 1


def test_a_character_that_spans_tokens_comes_whole(gpt2):
    halves = gpt2.tokenizer.convert_tokens_to_ids(["Ã", "©"])  # the bytes C3 and A9
    reply = GrowingReply(gpt2, gpt2.encode("caf"), 10)
    for token in halves:
        reply.add(Step(token, 0, 0, ()))
    assert [step.text for step in reply.steps] == ["", "é"]


@pytest.mark.slow
def test_a_prefix_changes_nothing_and_can_be_used_again(small):
    start = "The code of the amber harbor is 482. The code of the silver tower is 917. "
    prompts = [start + "The amber harbor has the code", start + "Silver", start.strip(), "Something else"]
    fresh = [lablib.generate(small, prompt, max_new_tokens=5) for prompt in prompts]
    prefix = read_prefix(small, small.encode(start))
    for _ in range(2):
        shared = lablib.generate_batch(small, prompts, max_new_tokens=5, prefix=prefix)
        assert [t.ids for t in shared] == [t.ids for t in fresh]
        assert [t.logprob for t in shared] == pytest.approx([t.logprob for t in fresh], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shared, read", [(6, [60]), (40, [20]), (60, [])])
def test_only_a_long_shared_start_is_reused_and_the_keys_are_the_same(small, shared, read):
    ids, widths = list(range(500, 560)), []
    earlier = read_prefix(small, ids[:shared])
    with small.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: widths.append(inputs[0].shape[1])
    ):
        keys = read_prefix(small, ids, earlier).cache.layers[-1].keys
    assert widths == read
    torch.testing.assert_close(keys, read_prefix(small, ids).cache.layers[-1].keys, atol=1e-3, rtol=0)


def test_a_bigger_batch_makes_no_copies_of_the_output_weights():
    model = lablib.load(settings.SMALL_MODEL, dtype=torch.bfloat16)
    with torch.profiler.profile(record_shapes=True) as profile:
        lablib.generate_batch(model, [[100 + n, 5, 6] for n in range(8)], max_new_tokens=1)
    largest = max(math.prod(shape) for event in profile.events() for shape in event.input_shapes)
    assert largest == model.network.get_output_embeddings().weight.numel()


def test_a_fork_that_would_drop_a_constraint_or_has_the_wrong_kind_of_model_is_refused(small):
    trace = lablib.generate(small, "Tea?", max_new_tokens=2, constraint=lablib.OneOf(["yes", "no"]))
    with pytest.raises(BadInput, match="constraint"):
        force(small, trace, [(0, 5)])
    with pytest.raises(BadInput, match="use force_text"):
        force(object(), trace, [(0, 5)])
    with pytest.raises(BadInput, match="use force"):
        force_text(small, "Tea?", trace, 0, "no")


def test_a_fork_is_what_the_model_writes_after_the_forced_token(small):
    trace = lablib.generate(small, small.chat("What is 14+5*34?"), max_new_tokens=6)
    changes = [(n, trace.steps[n].top[1].token) for n in (0, 3, 5)]
    for (position, token), fork in zip(changes, force(small, trace, changes, 5), strict=True):
        begun = [*trace.ids[:position], token]
        rest = lablib.generate(small, [*trace.prompt_ids, *begun], max_new_tokens=4)
        assert fork.ids == begun + rest.ids
        assert fork.text == small.decode(begun) + rest.text
        assert fork.steps[position].prob == pytest.approx(trace.steps[position].top[1].prob, abs=1e-3)


@pytest.mark.parametrize(
    "call, error, advice",
    [
        (lambda m: lablib.generate(m, ""), BadInput, "prompt is empty"),
        (lambda m: lablib.generate(m, "a " * 1000), TooLong, "window of 1,024. Shorten"),
        (lambda m: lablib.beam_search(m, "a " * 1000), TooLong, "window of 1,024. Shorten"),
        (lambda m: lablib.generate(m, "a", max_new_tokens=0), BadInput, "at least 1"),
        (lambda m: lablib.generate(m, "a", stop=""), BadInput, "cannot be empty"),
        (lambda m: lablib.generate_batch(m, "abc"), BadInput, "list of prompts"),
        (lambda m: lablib.beam_search(m, "a", beams=0), BadInput, "from 1 to 64"),
        (lambda m: m.chat("Hello"), BadInput, "not a chat model"),
        (lambda m: lablib.load(m.name, device="abacus"), BadInput, "Use: .*cpu"),
    ],
)
def test_bad_input_gets_a_plain_message(gpt2, call, error, advice):
    with pytest.raises(error, match=advice):
        call(gpt2)


def test_a_model_loads_once_by_name_and_also_from_a_folder(gpt2):
    assert lablib.load(gpt2.name) is gpt2
    assert torch.equal(lablib.load(hub.on_disk(gpt2.name)).next_logits("I"), gpt2.next_logits("I"))


def test_a_model_that_cannot_be_had_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(LabError, match="start.py fetch"):
        lablib.load("nobody/nothing")
    with pytest.raises(BadInput, match="could not be loaded"):
        lablib.load(tmp_path)


def test_the_frequency_and_presence_penalties_count_the_reply_and_not_the_prompt(gpt2):
    ids, want = gpt2.encode("no no no no no no"), []
    for _ in range(12):
        logits = gpt2.next_logits(ids + want)
        for token in set(want):
            logits[token] -= 0.9 * want.count(token) + 0.5
        want.append(int(logits.argmax()))
    sampler = Sampler(0, frequency_penalty=0.9, presence_penalty=0.5)
    assert (
        lablib.generate(gpt2, ids, sampler, 12).ids
        == want
        != lablib.generate(gpt2, ids, max_new_tokens=12).ids
    )


def test_with_no_seed_each_call_draws_afresh_from_torchs_generator(gpt2):
    def draws():
        return [lablib.generate(gpt2, "I", Sampler(1.0), 4).text for _ in range(3)]

    torch.manual_seed(0)
    first = draws()
    torch.manual_seed(0)
    lablib.generate(gpt2, "Greedy decoding takes no random number", max_new_tokens=1)
    assert len(set(first)) == 3 and draws() == first


def test_a_seeded_reply_is_the_same_alone_and_in_company(gpt2):
    alone = lablib.generate(gpt2, "I", Sampler(1.0), 5, seed=7)
    batch = lablib.generate_batch(gpt2, ["It was a dark", "I"], Sampler(1.0), 5, seed=[1, 7])
    assert batch[1].text == alone.text


def test_a_limit_in_the_samplers_place_gets_a_learners_message(gpt2):
    for arguments in (20,), (20, Sampler()), (0.7, 20), (Sampler, 20):
        with pytest.raises(BadInput, match="max_new_tokens=20"):
            lablib.generate(gpt2, "hi", *arguments)
