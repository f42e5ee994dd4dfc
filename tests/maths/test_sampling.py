import math
from random import Random

import numpy as np
import pytest
import torch
import transformers as hf

from lablib import basics, sampling
from lablib.errors import BadInput
from lablib.sampling import Sampler


def logs(*probs):
    return torch.tensor(probs).log()


def kept(logits):
    return logits.isfinite().nonzero().flatten().tolist()


def random_logits(seed):
    """Any batch shape and spread, with no ties, and sometimes with tokens that are already cut."""
    rng, generator = Random(seed), torch.Generator().manual_seed(seed)
    shape = (*rng.choice([(), (1,), (4,), (2, 3)]), rng.choice([2, 7, 100, 5000]))
    logits = rng.choice([0.01, 1, 3, 20]) * torch.randn(shape, generator=generator, dtype=torch.float64)
    if seed % 3 == 0:
        logits[..., 1::3] = -math.inf
    return rng, logits + rng.choice([0, -100])


def theirs(processor, logits, seen=None):
    return processor(seen, logits.reshape(-1, logits.shape[-1]).clone()).reshape(logits.shape)


@pytest.mark.parametrize("seed", range(60))
def test_each_rule_equals_transformers_own(seed):
    rng, logits = random_logits(seed)
    before = logits.clone()
    k, p, floor, t = rng.randint(1, 120), rng.uniform(0.01, 0.999), rng.random(), rng.uniform(0.05, 3)
    assert torch.equal(sampling.top_k_filter(logits, k), theirs(hf.TopKLogitsWarper(k), logits))
    assert torch.equal(sampling.top_p_filter(logits, p), theirs(hf.TopPLogitsWarper(p), logits))
    assert torch.equal(sampling.min_p_filter(logits, floor), theirs(hf.MinPLogitsWarper(floor), logits))
    heated = theirs(hf.TemperatureLogitsWarper(t), logits)
    torch.testing.assert_close(sampling.apply_temperature(logits, t).softmax(-1), heated.softmax(-1))
    seen = torch.randint(logits.shape[-1], (*logits.shape[:-1], 9), generator=torch.manual_seed(seed))
    penalised = theirs(hf.RepetitionPenaltyLogitsProcessor(1 + t), logits, seen.reshape(-1, 9))
    assert torch.equal(sampling.repetition_penalty(logits, seen, 1 + t), penalised)
    assert torch.equal(logits, before)


@pytest.mark.parametrize("seed", range(10))
def test_the_chain_is_in_transformers_order(seed):
    logits = 3 * torch.randn(3, 500, generator=torch.manual_seed(seed), dtype=torch.float64)
    seen = logits.topk(4).indices
    rules = [
        hf.RepetitionPenaltyLogitsProcessor(1.3),
        hf.TemperatureLogitsWarper(1.4),
        hf.TopKLogitsWarper(60),
    ]
    chain = hf.LogitsProcessorList([*rules, hf.TopPLogitsWarper(0.9), hf.MinPLogitsWarper(0.05)])
    ours = Sampler(1.4, 60, 0.9, 0.05, 1.3).filter(logits, seen.tolist())
    torch.testing.assert_close(ours.softmax(-1), chain(seen, logits).softmax(-1))


@pytest.mark.parametrize("temperature", [1.0, 1.5])
def test_top_p_on_real_logits_keeps_what_exact_arithmetic_keeps(gpt2, temperature):
    logits = gpt2.logits("For dinner I had a") / temperature  # lesson 2's figure and its widget must agree
    want = hf.TopPLogitsWarper(0.9)(None, logits.double()).isfinite().sum(-1)
    missed = sampling.top_p_filter(logits, 0.9).isfinite().sum(-1) - want
    assert missed.abs().max() <= 1 and (temperature != 1 or missed[-1] == 0)


@pytest.mark.parametrize(
    "result, ids",
    [
        (sampling.top_p_filter(logs(0.5, 0.41, 0.09), 0.9), [0, 1]),
        (sampling.top_p_filter(logs(0.2, 0.1, 0.7), 0.8), [0, 2]),
        (sampling.top_p_filter(logs(0.1, 0.7, 0.2), 0.01), [1]),
        (sampling.top_p_filter(torch.tensor([0.0, -90.0]), 1), [0, 1]),
        (sampling.min_p_filter(logs(0.1, 0.6, 0.3), 0.25), [1, 2]),
        (Sampler(temperature=0.5, top_p=0.6).filter(logs(0.5, 0.3, 0.2)), [0]),
    ],
)
def test_known_cuts(result, ids):
    assert kept(result) == ids


def test_ties_are_cut_too():
    assert len(kept(sampling.top_p_filter(torch.zeros(4), 0.5))) == 2
    assert len(kept(sampling.top_k_filter(torch.tensor([2.0, 2.0, 1.0]), 1))) == 1


def test_a_tiny_temperature_does_not_overflow():
    cold = sampling.apply_temperature(torch.tensor([1.0, 2.0], dtype=torch.float16), 1e-5)
    assert cold.dtype == torch.float16 and cold.float().softmax(-1).tolist() == [0, 1]


def test_the_penalty_lowers_a_negative_logit_and_does_not_compound():
    assert sampling.repetition_penalty(torch.tensor([-1.0, 4.0]), torch.tensor([0, 1, 1]), 2).tolist() == [
        -2,
        2,
    ]


def test_draws_follow_the_probabilities_and_never_take_a_cut_token():
    tokens = sampling.draw(logs(0, 0.2, 0, 0.5, 0.3, 0).expand(20_000, -1), torch.manual_seed(0))
    shares = tokens.bincount(minlength=6) / len(tokens)
    assert shares[[0, 2, 5]].tolist() == [0, 0, 0]
    assert shares[[1, 3, 4]].tolist() == pytest.approx([0.2, 0.5, 0.3], abs=0.012)


def test_a_finished_beam_does_not_grow_and_can_win():
    finished = torch.tensor([True, False])
    scores, parents, tokens = sampling.beam_step(logs(0.4, 0.6), logs([0.9, 0.1], [0.5, 0.5]), finished, 2, 1)
    assert (parents.tolist(), tokens[0]) == ([0, 1], 1)
    assert scores.exp().tolist() == pytest.approx([0.4, 0.3])


def test_a_stop_across_tokens_is_found_and_never_shown():
    assert basics.cut_at_stop(["aE", "ND", "b"], ["END"]) == "a"
    assert basics.safe_to_show("aEN", ["END"]) == "a"


@pytest.mark.parametrize(
    "setting",
    [
        *({"temperature": value} for value in (-1, math.nan, math.inf)),
        *({"top_p": value} for value in (0, 1.5, math.nan)),
        *({"top_k": value} for value in (-1, 2.5)),
        {"min_p": 2},
        {"repetition_penalty": 0},
    ],
    ids=str,
)
def test_an_impossible_setting_is_refused_at_once(setting):
    with pytest.raises(BadInput, match="must be"):
        Sampler(**setting)


def test_a_custom_filter_that_cuts_everything_is_reported():
    with pytest.raises(BadInput, match="left no token"):
        Sampler(custom=lambda logits: logits - math.inf).filter(torch.zeros(1, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_long_row_splits_ties_and_keeps_its_dtype(dtype):
    logits = torch.cat([torch.zeros(2048), torch.full((100,), -math.inf)]).to(dtype)
    for p, count in (0.25, 512), (1e-9, 1), (1 - 1e-12, 2048):
        filtered = sampling.top_p_filter(logits, p)
        assert filtered.dtype == dtype and len(kept(filtered)) == count


@pytest.mark.parametrize("p", [1e-9, 0.5, 0.99, 1 - 1e-12])
def test_long_rows_of_unlike_shapes_are_cut_in_a_batch_as_they_are_alone(p):
    spreads = torch.tensor([0, 0.001, 1, 5, 1e4, 1e30])[:, None]
    logits = (spreads * torch.randn(3000, 6, generator=torch.manual_seed(0)).T).index_fill(
        1, torch.arange(0, 3000, 7), torch.finfo().min
    )
    before, together = logits.clone(), sampling.top_p_filter(logits, p)
    assert torch.equal(logits, before)
    assert torch.equal(together, torch.stack([sampling.top_p_filter(row, p) for row in logits]))
    probs = logits.double().softmax(-1).where(together.isfinite(), math.nan)
    assert (probs.nansum(-1) >= p - 1e-6).all()
    assert (probs.nansum(-1) - probs.nan_to_num(1).amin(-1) < p + 1e-6).all()


def test_gradients_reach_the_kept_logits_of_a_long_row():
    logits = torch.randn(2, 2000, generator=torch.manual_seed(0)).requires_grad_()
    sampling.top_p_filter(logits, 0.5).exp().sum().backward()
    assert torch.equal(logits.grad > 0, sampling.top_p_filter(logits.detach(), 0.5).isfinite())


def test_a_custom_filter_may_write_in_place():
    logits = torch.zeros(1, 3)
    assert Sampler(custom=lambda row: row.add_(1)).filter(logits).sum() == 3 and logits.sum() == 0


def test_numpys_and_torchs_numbers_are_the_same_settings_as_pythons():
    sampler = Sampler(np.float32(0.5), top_k=np.int64(5), top_p=torch.tensor(0.25))
    assert repr(sampler) == repr(Sampler(0.5, 5, 0.25))


@pytest.mark.parametrize(
    "custom",
    [lambda z: z[0], lambda z: z[:, :2], lambda z: z.T, lambda z: z > 0, lambda z: None, lambda z: z.numpy()],
)
def test_a_custom_filter_must_return_logits_of_the_same_shape(custom):
    with pytest.raises(BadInput, match=r"logits of shape \(2, 3\)"):
        Sampler(custom=custom).choose(torch.zeros(2, 3), None)


@pytest.mark.parametrize("sampler", [Sampler(0), Sampler(), Sampler(top_p=0.9)])
def test_a_nan_chooses_no_token(sampler):
    with pytest.raises(BadInput, match="NaN"):
        sampler.choose(torch.tensor([[0.0, math.nan]]), None)
