"""One decoding step of GPT-2 or Llama, with the same arithmetic as transformers' and far fewer calls.

For one new token, a fifth of a stock pass goes on Python: module calls, reshapes and masks. This is used only
while the network is exactly as transformers built it, so a hook or a swapped layer is never passed over.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.nn.modules import module as modules

from lablib import fast
from lablib.fast import attention

DirectStep = Callable[[Any, Tensor, Tensor, Tensor | None], Tensor]
SLOPE = torch.tensor(math.sqrt(8 / math.pi), dtype=torch.float32, device="cpu")


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU. Its (1 + tanh(u)) / 2 equals sigmoid(2u), which takes half as long."""
    return torch.addcmul(SLOPE, x, x, value=0.044715 * math.sqrt(8 / math.pi)).mul_(x).sigmoid_().mul_(x)


def _gpt2(network: Any) -> DirectStep:
    def norm(module: Any) -> Callable[[Tensor], Tensor]:
        options = module.normalized_shape, module.weight, module.bias, module.eps
        return lambda x: torch.layer_norm(x, *options)

    body = network.transformer
    blocks = [
        (norm(b.ln_1), b.attn, b.attn.c_attn, b.attn.c_proj, norm(b.ln_2), b.mlp.c_fc, b.mlp.c_proj)
        for b in body.h
    ]

    def step(cache: Any, ids: Tensor, positions: Tensor, mask: Tensor | None) -> Tensor:
        x, rows = body.wte.forward(ids) + body.wpe.forward(positions), len(ids)
        for (ln_1, heads, qkv, out, ln_2, up, down), layer in zip(blocks, cache.layers, strict=True):
            query, key, value = qkv.forward(ln_1(x)).view(rows, 3, heads.num_heads, 1, -1).unbind(1)
            keys, values = layer.update(key, value)
            x += out.forward(sdpa(query, keys, values, mask, scale=heads.scaling).flatten(1))
            x += down.forward(_gelu(up.forward(ln_2(x))))
        return network.lm_head.forward(body.ln_f.forward(x))

    return step


def _llama(network: Any, cache: Any, ids: Tensor, positions: Tensor, mask: Tensor | None) -> Tensor:
    body, rows = network.model, len(ids)
    x = body.embed_tokens(ids)
    cos, sin = (each[:, None] for each in body.rotary_emb(x, positions[:, None]))
    width = cos.shape[-1]
    sin = torch.cat([-sin[..., : width // 2], sin[..., width // 2 :]], dim=-1)

    def norm(module: Any) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], module.weight, module.variance_epsilon)

    def rotated(heads: Tensor) -> Tensor:
        return (heads * cos).addcmul_(heads.roll(width // 2, -1), sin)

    for block, layer in zip(body.layers, cache.layers, strict=True):
        heads, mlp, normed = block.self_attn, block.mlp, norm(block.input_layernorm)
        key, value = (each.forward(normed).view(rows, -1, 1, width) for each in (heads.k_proj, heads.v_proj))
        # The heads that share keys pose as several tokens of one head.
        query = rotated(heads.q_proj.forward(normed).view(rows, key.shape[1], -1, width))
        keys, values = layer.update(rotated(key), value)
        x += heads.o_proj.forward(sdpa(query, keys, values, mask, scale=heads.scaling).flatten(1))
        normed = norm(block.post_attention_layernorm)
        gate = functional.silu(mlp.gate_proj.forward(normed), inplace=True)
        x += mlp.down_proj.forward(gate.mul_(mlp.up_proj.forward(normed)))
    return network.lm_head.forward(norm(body.norm))


# What makes each network's step, and the class of each of its parts, by the last word of the part's name.
STEPS: dict[str, tuple[Callable[[Any], DirectStep], dict[str, str]]] = {
    "GPT2LMHeadModel": (
        _gpt2,
        {"transformer": "GPT2Model", "h": "ModuleList", "#": "GPT2Block", "attn": "GPT2Attention"}
        | {"mlp": "GPT2MLP", "act": "NewGELUActivation", "lm_head": "Linear"}
        | dict.fromkeys(("wte", "wpe"), "Embedding")
        | dict.fromkeys(("ln_1", "ln_2", "ln_f"), "LayerNorm")
        | dict.fromkeys(("c_attn", "c_proj", "c_fc"), "Conv1D")
        | dict.fromkeys(("drop", "dropout", "attn_dropout", "resid_dropout"), "Dropout"),
    ),
    "LlamaForCausalLM": (
        lambda network: partial(_llama, network),
        {"model": "LlamaModel", "layers": "ModuleList", "#": "LlamaDecoderLayer", "lm_head": "Linear"}
        | {"self_attn": "LlamaAttention", "mlp": "LlamaMLP", "act_fn": "SiLUActivation"}
        | {"embed_tokens": "Embedding", "rotary_emb": "LlamaRotaryEmbedding"}
        | dict.fromkeys(("norm", "input_layernorm", "post_attention_layernorm"), "LlamaRMSNorm")
        | {f"{name}_proj": "Linear" for name in ("q", "k", "v", "o", "gate", "up", "down")},
    ),
}


def _is_stock(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith(("torch.", "transformers."))


def direct_step(network: Any) -> DirectStep | None:
    """A function from (rows,) new tokens to (rows, vocabulary) logits, if one is right for this network."""
    make, classes = STEPS.get(type(network).__name__, (None, {}))
    is_usual = network.dtype == torch.float32 and network.device.type == "cpu"
    is_usual = is_usual and network.config._attn_implementation in ("sdpa", attention.NAME)
    is_watched = modules._global_forward_hooks or modules._global_forward_pre_hooks
    if not (make and is_usual and fast.is_on()) or is_watched or torch.is_autocast_enabled("cpu"):
        return None
    for name, part in network.named_modules():
        word = name.rpartition(".")[2]
        is_expected = not name or type(part).__name__ == classes.get("#" if word.isdigit() else word)
        # transformers leaves hooks of its own behind once attention weights have been asked for.
        hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        is_changed = "forward" in vars(part) or not all(map(_is_stock, [type(part).forward, *hooks]))
        if not is_expected or is_changed or part.training or part._forward_pre_hooks:
            return None
    return make(network)
