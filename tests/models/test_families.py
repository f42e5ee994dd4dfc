"""Any model writes the tokens that `generate` writes, or is refused."""

import random

import pytest
import tiny
import torch
import transformers as hf

import lablib
from lablib import Sampler
from lablib.errors import BadInput, LabError, LabWarning
from lablib.experiments.forks import force
from lablib.models import families, loading
from lablib.models.kv_cache import KVCache

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [7.0] * 4, "factor": 16.0}
MAMBA = dict(mamba_n_heads=4, mamba_d_head=16, mamba_d_state=4, mamba_chunk_size=8)
MODELS = {
    **{family: (family, {}) for family in families.TESTED},
    **{
        f"{family}, window {size}": (family, {"sliding_window": size})
        for family in ("gemma2", "gemma3_text", "mistral")
        for size in (8, 24)
    },
    "qwen2, window": ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    "phi3, longrope": ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16}),
    "llama, longrope": ("llama", {"rope_parameters": LONGROPE | {"original_max_position_embeddings": 16}}),
    "llama, yarn": (
        "llama",
        {"rope_parameters": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}},
    ),
    "llama, dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "mamba": ("mamba", {}),
    "mamba2": ("mamba2", {"num_heads": 8, "n_groups": 1, "state_size": 4, "chunk_size": 8}),
    "falcon_mamba": ("falcon_mamba", {}),
    "jamba": ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}),
    "bamba": ("bamba", MAMBA | {"attn_layer_indices": [1]}),
    "qwen3_next": (
        "qwen3_next",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
        },
    ),
    "recurrent_gemma": (
        "recurrent_gemma",
        {"num_hidden_layers": 3, "lru_width": 32, "attention_window_size": 8},
    ),
    "rwkv": ("rwkv", {"attention_hidden_size": 32}),
    "gpt_oss": ("gpt_oss", {"sliding_window": 8}),
    "llama4_text": ("llama4_text", {"attention_chunk_size": 8, "intermediate_size_mlp": 48}),
    "minimax": ("minimax", {}),
    "mpt": ("mpt", {}),
    "gemma3, with its vision tower": (
        "gemma3",
        {
            "text_config": tiny.config("gemma3_text", sliding_window=8).to_dict(),
            "vision_config": dict(
                hidden_size=16,
                intermediate_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                image_size=28,
                patch_size=14,
            ),
            "mm_tokens_per_image": 4,
        },
    ),
    "bloom": ("bloom", {}),
    "falcon": ("falcon", {"alibi": True}),
    "opt": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32}),
}
# transformers does not reorder all of their memory when beams change places.
LOSE_THEIR_BEAMS = ("minimax", "recurrent_gemma", "rwkv")
rng = random.Random(0)
START = rng.choices(range(4, 260), k=12)
PROMPTS = [START[:3], START, *(START + rng.choices(range(4, 260), k=more) for more in (1, 9, 20))]


def require_the_same_tokens(model, network):
    want = [tiny.generated(network, ids, 8) for ids in PROMPTS]

    def batch(rows, **options):
        traces = lablib.generate_batch(model, [PROMPTS[row] for row in rows], max_new_tokens=8, **options)
        assert [trace.ids for trace in traces] == [want[row] for row in rows]
        return traces

    for rows in [0], [4], [1, 2, 3, 4, 2], [0, 1], [1, 1]:
        batch(rows)
    for known in START[:9], PROMPTS[4]:
        prefix = families.read_prefix(model, known)
        for rows in [0], [3], [0, 1, 4]:
            trace = batch(rows, prefix=prefix)[0]
    [fork] = force(model, trace, [(1, 77)], 4)
    assert fork.ids[2:] == tiny.generated(network, [*PROMPTS[0], trace.ids[0], 77], 3)
    use_cache = network.config.model_type not in LOSE_THEIR_BEAMS
    beams = tiny.generated(network, START, 8, num_beams=3, early_stopping=True, use_cache=use_cache)
    assert lablib.beam_search(model, START, 3, 8).best.ids == beams


QUICK = ("gpt2", "llama")  # the two with a decoding step of lablib's own are in the plain run


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_a_family_writes_what_generate_does(name, tmp_path, monkeypatch):
    monkeypatch.setenv("LABLIB_FAST", "on")
    family, options = MODELS[name]
    model = tiny.load(tmp_path, family, **options)
    require_the_same_tokens(model, tiny.stock(model))
    assert isinstance(families.read_prompts(model, PROMPTS, 8), KVCache) or name not in families.TESTED


RULES = [
    {"repetition_penalty": 1.5},
    {"no_repeat_ngram_size": 1},
    {"suppress_tokens": list(range(100, 260))},
    {"begin_suppress_tokens": list(range(30, 260))},
    {"bad_words_ids": [[n] for n in range(4, 150)]},
    {"sequence_bias": [[[9], 5.0]]},
    {"min_new_tokens": 5, "eos_token_id": list(range(2, 60))},
    {"forced_eos_token_id": 2},
]


@pytest.mark.parametrize("rules", RULES, ids=lambda rules: next(iter(rules)))
@pytest.mark.slow
def test_rules_that_were_saved_with_a_model_are_applied_and_announced(rules, tmp_path, capsys):
    tiny.save(tmp_path, "gpt2")
    hf.GenerationConfig(**{"eos_token_id": 2, "pad_token_id": 0} | rules).save_pretrained(tmp_path)
    model = lablib.load(tmp_path)
    assert next(iter(rules)) in capsys.readouterr().out
    network = tiny.stock(model)
    want = [tiny.generated(network, ids, 8) for ids in PROMPTS]
    assert [trace.ids for trace in lablib.generate_batch(model, PROMPTS, max_new_tokens=8)] == want
    assert lablib.beam_search(model, START, 3, 8).best.ids == tiny.generated(
        network, START, 8, num_beams=3, early_stopping=True
    )
    setattr(model.network.generation_config, next(iter(rules)), None)
    assert [trace.ids for trace in lablib.generate_batch(model, PROMPTS, max_new_tokens=8)] != want


def without_tokenizer(folder):
    for file in tiny.save(folder, "gpt2").glob("tokenizer*"):
        file.unlink()


def without_its_head(folder):
    hf.AutoModel.from_config(tiny.config("llama")).save_pretrained(tiny.save(folder, "llama"))


def cut_short(folder):
    weights = tiny.save(folder, "gpt2") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda folder: tiny.save(folder, "bert"), "look at later ones"),
        (
            lambda folder: tiny.save(folder, "gemma3_text", use_bidirectional_attention=True),
            "look at later ones",
        ),
        (lambda folder: hf.T5Config().save_pretrained(folder), "has an encoder"),
        (
            lambda folder: hf.GenerationConfig(guidance_scale=2).save_pretrained(tiny.save(folder, "gpt2")),
            "guidance_scale",
        ),
        (without_tokenizer, "tokenizer"),
        (without_its_head, "lack weights, such as lm_head"),
        (cut_short, "could not be loaded"),
    ],
)
def test_what_cannot_be_run_faithfully_is_refused(make, reason, tmp_path):
    make(tmp_path)
    with pytest.raises(BadInput, match=reason):
        lablib.load(tmp_path)


@pytest.mark.parametrize("family", ["llama", "mamba"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_broken_logits_are_an_error(family, value, tmp_path):
    model = tiny.load(tmp_path, family)
    model.network.get_output_embeddings().weight[7] = value
    for call in lablib.generate, lablib.beam_search, lambda *args: lablib.generate(*args, Sampler(top_p=0.9)):
        with pytest.raises(LabError, match="NaN"):
            call(model, START)


def test_a_gpu_that_cannot_compute_gives_way_to_the_cpu_unless_it_was_asked_for(monkeypatch):
    def ones(*size, device, usual=torch.ones):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")
        return usual(*size)

    monkeypatch.delenv("LABLIB_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(loading, "_fault", loading._fault.__wrapped__)
    with pytest.warns(
        LabWarning, match=r"on cuda \(CUDA error: no kernel image .* device\). Models run on the CPU"
    ):
        assert loading.pick_device() == "cpu"
    with pytest.raises(BadInput, match="cannot compute on cuda"):
        loading.pick_device("cuda")
