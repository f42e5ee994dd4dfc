"""Each speed trick against the plain code, and what a user does to a model while the tricks are on."""

import math

import pytest
import tiny
import torch
from needs import need
from torch.nn.utils import prune
from transformers.pytorch_utils import Conv1D

import lablib
from labcourse.cli import checkup
from lablib import Sampler, confidence, settings
from lablib.fast import packed
from lablib.fast.direct import direct_step
from lablib.fast.in_blocks import forward_in_blocks
from lablib.fast.summary import summarise

PROMPTS = [[5, 6, 7, 8, 9], [5, 6, 20], [5, 6, 7, 8, 9]]


@pytest.fixture(
    params=["oneDNN, in place", *(pytest.param(name, marks=pytest.mark.slow) for name in ("MKL", "oneDNN"))]
)
def kernel(request, monkeypatch):
    kernel, usual = packed.MKL if request.param == "MKL" else packed.ONEDNN, packed.chosen_kernel
    need(packed.works(kernel), f"this torch has no {kernel.name} kernel")
    monkeypatch.setattr(packed, "chosen_kernel", lambda: usual() and kernel)
    monkeypatch.setattr(packed, "READS_IN_PLACE", "in place" in request.param)
    monkeypatch.setenv("LABLIB_FAST", "on")
    packed.release()
    return kernel


def results(model, prompts=PROMPTS):
    traces = [
        lablib.generate(model, prompts[0], max_new_tokens=10),
        *lablib.generate_batch(model, prompts, Sampler(top_p=0.9), 10, seed=0),
        lablib.beam_search(model, prompts[0], 3, 10).best,
    ]
    return [trace.ids for trace in traces], [step.logprob for trace in traces for step in trace.steps]


def require_as_plain(model, monkeypatch, *prompts):
    ids, logprobs = results(model, *prompts)
    with monkeypatch.context() as patch:
        patch.setenv("LABLIB_FAST", "off")
        plain_ids, plain_logprobs = results(model, *prompts)
    assert ids == plain_ids and logprobs == pytest.approx(plain_logprobs, abs=1e-3)
    return ids


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "small"])
def test_a_real_model_writes_the_same_on_both_paths(name, kernel, request, monkeypatch):
    require_as_plain(request.getfixturevalue(name), monkeypatch, ["Once upon a time", "Once I", "A"])
    assert direct_step(request.getfixturevalue(name).network)
    used = packed.HALF if name == "small" and packed.works(packed.HALF) else kernel  # it was saved in 16 bits
    assert packed._copies and all(copy.kernel is used for copy in packed._copies.values())
    packed.release()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("factor", [1.001, 1e-6, 1e6])
def test_a_layer_that_16_bits_would_change_is_not_packed_in_them(family, factor, tmp_path, monkeypatch):
    need(packed.works(packed.HALF), "this torch has no FBGEMM kernel")
    monkeypatch.setenv("LABLIB_FAST", "on")
    model = tiny.load(tmp_path, family)
    for weight in model.network.parameters():
        weight.copy_((weight + 0.01).bfloat16())
    layer = first_layer(model.network)
    require_as_plain(model, monkeypatch)
    assert packed._copies[layer].kernel is packed.HALF
    layer.weight.mul_(factor)
    require_as_plain(model, monkeypatch)
    assert layer not in packed._copies and packed._copies
    packed.release()


@pytest.mark.slow
def test_a_lone_reply_in_bfloat16_has_the_very_same_numbers_on_both_paths(fetched, monkeypatch):
    model = lablib.load(settings.SMALL_MODEL, dtype=torch.bfloat16)
    fast = lablib.generate(model, "Once upon a time", max_new_tokens=10)
    monkeypatch.setenv("LABLIB_FAST", "off")
    assert lablib.generate(model, "Once upon a time", max_new_tokens=10) == fast
    packed.release()


def test_a_lone_reply_in_place_makes_no_copy_and_repeats_to_the_last_digit(kernel, tmp_path):
    model = tiny.load(tmp_path, "gpt2")
    first = lablib.generate(model, PROMPTS[0], max_new_tokens=10)
    assert bool(packed._copies) == (kernel is packed.ONEDNN and not packed.READS_IN_PLACE)
    results(model)
    assert lablib.generate(model, PROMPTS[0], max_new_tokens=10) == first


def test_a_short_prompt_is_read_in_place_in_float32_alone(kernel, tmp_path):
    network = tiny.load(tmp_path, "gpt2").network
    for dtype in torch.float32, torch.bfloat16:
        with packed.PackedLayers(network.to(dtype), steps=1).in_use(rows=5, cached_tokens=5):
            is_replaced = "forward" in vars(first_layer(network))
        assert is_replaced == (kernel is packed.ONEDNN and dtype == torch.float32)


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 64])
def test_a_layer_in_blocks_gives_the_stock_result_on_any_number_of_threads(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(threads)
    for layer in torch.nn.Linear(12, 35), torch.nn.Linear(7, 1, bias=False), Conv1D(35, 12), Conv1D(4, 7):
        layer.requires_grad_(False)
        forward = forward_in_blocks(layer)
        for weight in layer.parameters():  # an edit that comes later is seen too
            weight.normal_()
        width = getattr(layer, "in_features", len(layer.weight))
        for x in torch.randn(1, width), torch.randn(2, 3, width), torch.randn(width, 3, 2).permute(2, 1, 0):
            torch.testing.assert_close(forward(x), layer(x.contiguous()))


def first_layer(network):
    return next(each for name, each in network.named_modules() if name.endswith(("c_fc", "up_proj")))


EDITS = {
    "in place": lambda network: first_layer(network).weight.mul_(-3),
    "through .data": lambda network: first_layer(network).weight.data[:12].zero_(),
    "a new weight": lambda network: setattr(
        first_layer(network), "weight", torch.nn.Parameter(-first_layer(network).weight)
    ),
    "a hook": lambda network: first_layer(network).register_forward_hook(lambda _, __, out: -out),
    "a hook on a block": lambda network: next(
        each for name, each in network.named_modules() if name.endswith(".mlp")
    ).register_forward_hook(lambda _, __, out: -out),
    "a new forward": lambda network: setattr(
        first_layer(network), "forward", lambda x: x.new_zeros(*x.shape[:-1], 48)
    ),
    "another activation": lambda network: [
        setattr(each, name, torch.nn.Tanh())
        for each in list(network.modules())
        for name in ("act", "act_fn")
        if hasattr(each, name)
    ],
    "pruning": lambda network: prune.l1_unstructured(first_layer(network), "weight", 0.9),
    "float64": lambda network: network.double() and first_layer(network).weight.neg_(),
}


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow
def test_an_edit_to_the_model_is_never_missed(edit, family, kernel, tmp_path, monkeypatch):
    model = tiny.load(tmp_path, family, **({"n_inner": 48} if family == "gpt2" else {}))
    before, _ = results(model)
    EDITS[edit](model.network)
    assert require_as_plain(model, monkeypatch) != before


def test_weights_and_gradients_are_the_stock_models(kernel, tmp_path):
    model = tiny.load(tmp_path, "llama")
    results(model)
    networks = model.network.requires_grad_(True), tiny.stock(model)
    for network in networks:
        network(torch.tensor(PROMPTS[:1]), labels=torch.tensor(PROMPTS[:1])).loss.backward()
    torch.testing.assert_close(*(network.state_dict() for network in networks))
    torch.testing.assert_close(*([weight.grad for weight in network.parameters()] for network in networks))
    assert results(model)


def test_the_copies_stay_within_their_budget(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("LABLIB_FAST", "auto")
    monkeypatch.setattr(packed, "BUDGET", 80_000)
    for family in "llama", "gpt2":
        model = tiny.load(tmp_path / family, family)
        require_as_plain(model, monkeypatch)
        lablib.generate_batch(model, ["ab", "ab"], max_new_tokens=8)  # a small cache leaves room for some
        assert 0 < sum(copy.size for copy in packed._copies.values()) < 80_000


def test_a_build_with_no_kernel_takes_the_plain_path_and_doctor_says_which(tmp_path, monkeypatch):
    assert any("Fast path" in line for line in checkup.report()) == bool(packed.chosen_kernel())
    monkeypatch.setattr(packed, "works", lambda _: False)
    assert "ok  Plain path: no packed kernel suits this machine" in list(checkup.report())
    packed.release()
    require_as_plain(tiny.load(tmp_path, "llama"), monkeypatch)
    assert not packed._copies


@pytest.mark.parametrize("size", [3, 700, 5000, 50257])
def test_the_summary_is_softmax_topk_and_entropy(size):
    logits = 4 * torch.randn(6, size, generator=torch.manual_seed(size))
    logits[1, -1], logits[2, 1:], logits[3, :5] = 50, -math.inf, logits[3, :5] + 40
    tops, log_totals, entropies = summarise(logits, 5)
    assert [[logit for _, logit in row] for row in tops] == logits.topk(min(5, size)).values.tolist()
    assert all(logits[n, token] == logit for n, row in enumerate(tops) for token, logit in row)
    assert log_totals == pytest.approx(logits.logsumexp(-1).tolist(), abs=1e-4)
    assert entropies == pytest.approx(confidence.entropy(logits).tolist(), abs=1e-4)
