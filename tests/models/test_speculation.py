import math
from collections import Counter

import pytest
import tiny
import torch

import lablib
from lablib import Draft, Sampler
from lablib.errors import BadInput
from lablib.models import speculation
from lablib.models.kv_cache import KVCache

EDIT = "def f(a, b):\n    return a + b\n\ndef g(a, b):\n    return a - b\n\ndef f(a,"


def pair(folder, family, **options):
    """A target, and a draft that often agrees with it."""
    target, draft = (tiny.load(folder / name, family, **options) for name in ("target", "draft"))
    for weight in draft.network.parameters():
        weight.add_(0.03 * torch.randn(weight.shape, generator=torch.manual_seed(1)))
    return target, draft


@pytest.mark.parametrize("fast", ["on", "off"])
@pytest.mark.parametrize(
    "family",
    ["gpt2", "llama", *(pytest.param(name, marks=pytest.mark.slow) for name in ("qwen3", "mixtral"))],
)
def test_greedy_gives_the_tokens_that_transformers_gives(family, fast, tmp_path, monkeypatch):
    monkeypatch.setenv("LABLIB_FAST", fast)
    target, small = pair(tmp_path, family)
    prompt, origins = [5, 6, 7, 5, 6, 8, 5, 6], set()
    theirs = tiny.generated(tiny.stock(target), prompt, 40)
    for draft in Draft(), Draft(small, 1), Draft(small, 5), Draft(target, 3):
        for limit in 1, 2, 7, 40:
            trace = lablib.generate(target, prompt, max_new_tokens=limit, draft=draft)
            assert trace.ids == theirs[:limit]
            origins |= {step.origin for step in trace.steps}
    assert origins == {"plain", "accepted", "resampled", "bonus"}


@pytest.mark.slow
def test_a_real_model_writes_the_same_trace_in_fewer_passes(small):
    passes = []
    plain = lablib.generate(small, EDIT, max_new_tokens=30, stop="a - b")
    hook = small.network.lm_head.register_forward_hook(lambda *_: passes.append(1))
    try:
        trace = lablib.generate(small, EDIT, max_new_tokens=30, stop="a - b", draft=Draft(length=8))
    finally:
        hook.remove()
    assert (trace.text, trace.ended, trace.ids) == (plain.text, plain.ended, plain.ids)
    assert trace.logprob == pytest.approx(plain.logprob, abs=1e-3)
    assert len(passes) == trace.passes < plain.passes * 0.7


def test_an_end_token_among_the_guesses_ends_the_reply(tmp_path):
    target, _ = pair(tmp_path, "llama")
    ids = lablib.generate(target, [5, 6], max_new_tokens=9).ids
    target.network.generation_config.eos_token_id = ids[3]
    trace = lablib.generate(target, [5, 6], max_new_tokens=9, draft=Draft(target, 6))
    assert trace.ids == ids[: ids.index(ids[3]) + 1] and trace.ended == "eos"


def test_after_a_rewind_the_logits_are_those_of_a_fresh_read(tmp_path):
    model = tiny.load(tmp_path, "llama")
    cache = KVCache(model, [[5, 6, 7]], steps=9)
    torch.testing.assert_close(cache.read([[8, 9, 10, 11]], 4)[0], model.logits([5, 6, 7, 8, 9, 10, 11])[3:])
    cache.rewind(3)
    torch.testing.assert_close(cache.read([[20]])[0, 0], model.next_logits([5, 6, 7, 8, 20]))


def every_outcome(run, monkeypatch):
    """Each result's exact probability. All chance goes through `draw`, so try every way that it can fall."""
    outcomes, waiting = Counter(), [([], 1.0)]
    while waiting:
        path, chance = waiting.pop()
        taken = []

        def draw(logits, _, path=path, taken=taken):
            nonlocal chance
            if len(taken) == len(path):
                probs = logits.flatten().double().softmax(0)
                first, *others = probs.nonzero()[:, 0].tolist()
                waiting.extend(([*path, token], chance * probs[token].item()) for token in others)
                path.append(first)
                chance *= probs[first].item()
            taken.append(path[len(taken)])
            return torch.tensor(taken[-1]).reshape(logits.shape[:-1])

        monkeypatch.setattr(speculation, "draw", draw)
        result = run()
        outcomes[result] += chance
    return outcomes


def three_tokens(logits):
    return logits.masked_fill(~torch.isin(torch.arange(logits.shape[-1]), torch.tensor([2, 5, 6])), -math.inf)


@pytest.mark.parametrize("by_model", [True, False])
@pytest.mark.parametrize(
    "sampler",
    [Sampler(), Sampler(2.0, top_p=0.75), Sampler(0.7, repetition_penalty=1.5, presence_penalty=0.5)],
)
def test_sampling_gives_exactly_the_targets_distribution(sampler, by_model, tmp_path, monkeypatch):
    """Only the end token and two others can come, so every reply of up to four tokens can be listed."""
    target, small = pair(tmp_path, "llama", num_hidden_layers=1)
    small.network.lm_head.weight.copy_(small.network.lm_head.weight.flip(1))
    for model in target, small:
        model.network.lm_head.register_forward_hook(lambda _, __, logits: three_tokens(logits / 3))
    prompt, exact, growing = [5, 6, 6, 5, 5, 6], {}, [((), 1.0)]
    while growing:
        reply, chance = growing.pop()
        if len(reply) == 4 or 2 in reply:
            exact[reply] = chance
            continue
        text = [*prompt, *reply]
        probs = sampler.filter(target.next_logits(text)[None], [text], [reply]).softmax(-1)[0]
        growing += [((*reply, token), chance * probs[token].item()) for token in (2, 5, 6) if probs[token]]

    draft, origins = Draft(small if by_model else None, 2), set()

    def run():
        trace = lablib.generate(target, prompt, sampler, 4, draft=draft)
        origins.update(step.origin for step in trace.steps)
        return tuple(trace.ids)

    assert every_outcome(run, monkeypatch) == pytest.approx(exact, abs=1e-6)
    assert len(exact) > 4 and {"accepted", "resampled"} <= origins


def test_a_batch_with_a_draft_draws_each_reply_afresh(tmp_path):
    target, small = pair(tmp_path, "llama")
    traces = lablib.generate_batch(target, ["ab"] * 4, Sampler(), 6, draft=Draft(small))
    assert len({tuple(trace.ids) for trace in traces}) == 4


def test_a_draft_may_have_spare_rows_after_its_vocabulary(tmp_path):
    target, wider = tiny.load(tmp_path / "a", "llama"), tiny.load(tmp_path / "b", "llama", vocab_size=300)
    for model, other in (target, wider), (wider, target):
        plain = lablib.generate(model, "abc", max_new_tokens=40)
        assert lablib.generate(model, "abc", max_new_tokens=40, draft=Draft(other)).ids == plain.ids


def test_what_cannot_be_done_exactly_is_refused(tmp_path, small):
    model = tiny.load(tmp_path, "mistral", sliding_window=8)
    for draft, words in [
        (Draft(), "cannot take tokens back"),
        (Draft(small), "same vocabulary"),
        (model, "Draft"),
    ]:
        with pytest.raises(BadInput, match=words):
            lablib.generate(model, "abc", max_new_tokens=20, draft=draft)
    with pytest.raises(BadInput, match="from 1 to 64"):
        Draft(length=0)
