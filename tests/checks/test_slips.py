"""Answers that are one small edit from a right one. A model wrote and labelled them."""

import inspect
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lablib
from lablib.errors import CheckFailed

RIGHT, WRONG = [], []


def edited(answer, *edits):
    """The answer with each (old, new) pair of texts replaced."""
    source, namespace = inspect.getsource(answer), globals() | {"np": np}
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    exec(source, namespace)
    return namespace[answer.__name__]


def right(answer, *edits):
    RIGHT.append((answer, edits))


def wrong(answer, diagnosis, *edits):
    WRONG.append((answer, edits, diagnosis))


def bpe_merge(symbols, ranks):
    out = symbols[:]
    while len(out) > 1:
        best, at = math.inf, None
        for i in range(len(out) - 1):
            rank = ranks.get((out[i], out[i + 1]), math.inf)
            if rank < best:
                best, at = rank, i
        if at is None:
            break
        out = out[:at] + [out[at] + out[at + 1]] + out[at + 2 :]
    return out


right(bpe_merge, "math.inf", "10**9")
right(bpe_merge, "math.inf", "max(ranks.values(), default=0) + 1")
wrong(bpe_merge, "fails on a high rank", "math.inf", "9999")
wrong(bpe_merge, "fails on a high rank", "math.inf", "50257")
wrong(bpe_merge, "takes the rightmost of equal pairs", "rank < best", "rank <= best and rank < math.inf")
wrong(bpe_merge, "gives too many items", "len(out) > 1", "len(out) > 2")
wrong(bpe_merge, "gives too many items", "while len(out) > 1", "for _ in range(20)")
wrong(bpe_merge, "gives too many items", "while len(out) > 1", "for _ in ranks")
wrong(
    bpe_merge,
    "skips rank 0",
    "ranks.get((out[i], out[i + 1]), math.inf)",
    "ranks.get((out[i], out[i + 1])) or math.inf",
)
wrong(
    bpe_merge,
    "gives too few items",
    "ranks.get((out[i], out[i + 1]), math.inf)",
    "{a + b: r for (a, b), r in ranks.items()}.get(out[i] + out[i + 1], math.inf)",
)
wrong(
    bpe_merge,
    "wrong value",
    "out = out[:at] + [out[at] + out[at + 1]] + out[at + 2 :]",
    "out = ' '.join(out).replace(out[at] + ' ' + out[at + 1], out[at] + out[at + 1]).split(' ')",
)
wrong(
    bpe_merge,
    "wrong value",
    "out = out[:at] + [out[at] + out[at + 1]] + out[at + 2 :]",
    "out[at] += out[at + 1]; out.remove(out[at + 1])",
)
wrong(
    bpe_merge,
    "wrong value",
    "out = out[:at] + [out[at] + out[at + 1]] + out[at + 2 :]",
    "at = out.index(out[at]); out[at : at + 2] = [out[at] + out[at + 1]]",
)
wrong(bpe_merge, "gives too many items", "symbols[:]", "list(''.join(symbols))")
wrong(bpe_merge, "gives too many items", "symbols[:]", "[s.lower() for s in symbols]")
wrong(
    bpe_merge,
    "wrong value",
    "ranks.get((out[i], out[i + 1]), math.inf)",
    "ranks.get((out[i][-1], out[i + 1][0]), math.inf)",
)


def cached_attention(q, k, v, past_k, past_v):
    K, V = torch.cat((past_k, k), dim=-2), torch.cat((past_v, v), dim=-2)
    n, total = q.size(1), K.size(1)
    bias = torch.full((n, total), -math.inf, dtype=q.dtype).triu(total - n + 1)
    s = torch.bmm(q, K.permute(0, 2, 1)) * q.size(-1) ** -0.5
    p = torch.softmax(s + bias, dim=2)
    return p @ V, K, V


right(cached_attention, "-math.inf", "-1e9")
right(cached_attention, "-math.inf", "torch.finfo(q.dtype).min")
right(cached_attention, "s + bias", "s if n == 1 else s + bias")
right(
    cached_attention,
    "torch.softmax(s + bias, dim=2)",
    "torch.softmax(s + bias, dim=2, dtype=torch.float32).to(q.dtype)",
)
wrong(cached_attention, "fails on large scores", "-math.inf", "-100")
wrong(cached_attention, "fails on large scores", "-math.inf", "-1000")
wrong(cached_attention, "fails when the cache holds tokens", "s + bias", "s + bias if total == n else s")
wrong(
    cached_attention,
    "hides a score of 0",
    "s + bias",
    "s.tril(total - n).masked_fill(s.tril(total - n) == 0, -math.inf)",
)
wrong(
    cached_attention,
    "fails on large scores",
    "torch.softmax(s + bias, dim=2)",
    "(s + bias).exp() / (s + bias).exp().sum(2, True)",
)
wrong(
    cached_attention,
    "fails on large scores",
    "torch.softmax(s + bias, dim=2)",
    "F.normalize((s - s.amax(2, True) + bias).exp(), p=1, dim=2)",
)
wrong(
    cached_attention,
    "fails on large scores",
    "torch.softmax(s + bias, dim=2)",
    "F.normalize((s - s.max() + bias).exp(), p=1, dim=2)",
)
wrong(cached_attention, "fails on large scores", "s + bias", "s.clamp(-50, 50) + bias")
wrong(cached_attention, "wrong shape", "p @ V, K, V", "(p @ V).squeeze(1), K, V")
wrong(cached_attention, "has the wrong order", "p @ V, K, V", "p @ V, V, K")
wrong(cached_attention, "wrong shape", "p @ V, K, V", "p @ V, K[:, -512:], V[:, -512:]")
wrong(cached_attention, "gets `mixed` wrong", "* q.size(-1) ** -0.5", "/ int(math.sqrt(q.size(-1)))")
wrong(cached_attention, "gets `mixed` wrong", "* q.size(-1) ** -0.5", "/ 8")
wrong(
    cached_attention,
    "uses view where it cannot work",
    "torch.bmm(q, K",
    "torch.bmm(q.view(-1, q.size(2)).view(q.shape), K",
)
wrong(cached_attention, "does not keep the dtype", "p @ V, K, V", "(p @ V).float(), K, V")
wrong(cached_attention, "gets `mixed` wrong", "K.permute(0, 2, 1)", "K.reshape(len(K), -1, total)")


def transformer_block(x, w, heads, attend):
    T, D = x.shape
    h = F.layer_norm(x, (D,), w["ln_1.weight"], w["ln_1.bias"])
    qkv = F.linear(h, w["attn.c_attn.weight"].T, w["attn.c_attn.bias"])
    q, k, v = [t.view(T, heads, D // heads).permute(1, 0, 2) for t in qkv.split(D, 1)]
    a = attend(q, k, v)
    y = x + a.permute(1, 0, 2).contiguous().view(T, D) @ w["attn.c_proj.weight"] + w["attn.c_proj.bias"]
    h = F.layer_norm(y, (D,), w["ln_2.weight"], w["ln_2.bias"])
    h = F.gelu(h @ w["mlp.c_fc.weight"] + w["mlp.c_fc.bias"], approximate="tanh")
    return y + h @ w["mlp.c_proj.weight"] + w["mlp.c_proj.bias"]


right(transformer_block, "attend(q, k, v)", "attend(q=q, k=k, v=v)")
right(transformer_block, "a.permute(1, 0, 2).contiguous().view(T, D)", "torch.hstack(a.unbind(0))")
wrong(
    transformer_block,
    "calls attend more than once",
    "attend(q, k, v)",
    "torch.stack([attend(q, k, v)[i] for i in range(heads)])",
)
wrong(
    transformer_block,
    "gives attend the wrong shape",
    "attend(q, k, v)",
    "torch.cat([attend(q[i:i+1], k[i:i+1], v[i:i+1]) for i in range(heads)])",
)
wrong(
    transformer_block,
    "never calls attend",
    "attend(q, k, v)",
    "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
)
wrong(transformer_block, "never calls attend", "attend(q, k, v)", "attend(q, k, v) if T > 1 else v")
wrong(transformer_block, "wrong value", "attend(q, k, v)", "attend(q / math.sqrt(D // heads), k, v)")
wrong(transformer_block, "wrong value", "attend(q, k, v)", "attend(q, v, k)")
wrong(transformer_block, "fails on small vectors", 'w["ln_1.bias"])', 'w["ln_1.bias"], eps=1e-12)')
wrong(transformer_block, "fails on small vectors", 'w["ln_2.bias"])', 'w["ln_2.bias"], eps=1e-6)')
wrong(transformer_block, "wrong value", '@ w["attn.c_proj.weight"]', '@ w["attn.c_proj.weight"].T')
wrong(
    transformer_block,
    "fails with several heads",
    "t.view(T, heads, D // heads).permute(1, 0, 2)",
    "t.view(T, D // heads, heads).permute(2, 0, 1)",
)
wrong(transformer_block, "uses view where it cannot work", ".contiguous()", "")
wrong(transformer_block, "wrong value", "F.gelu(", "F.silu(", ', approximate="tanh"', "")
wrong(transformer_block, "loses what attention added", "return y + h", "return x + h")


def generate_with_cache(forward, choose, prompt, max_new_tokens, eos_id):
    text, cache, done = list(prompt), None, 0
    while len(text) < len(prompt) + max_new_tokens:
        rows, cache = forward(text[done:], list(range(done, len(text))), cache)
        done = len(text)
        t = choose(rows[-1, :])
        if t == eos_id:
            break
        text.append(t)
    return text[len(prompt) :]


right(generate_with_cache, "list(range(done, len(text)))", "range(done, len(text))")
right(generate_with_cache, "rows[-1, :]", "rows[len(rows) - 1].clone()")
right(
    generate_with_cache,
    "forward(text[done:], list(range(done, len(text))), cache)",
    "forward(ids=text[done:], positions=list(range(done, len(text))), cache=cache)",
)
wrong(
    generate_with_cache,
    "calls choose more than once for a token",
    "text.append(t)",
    "text.append(choose(rows[-1]))",
)
wrong(generate_with_cache, "goes on too long", "t == eos_id", "rows[-1].argmax() == eos_id")
wrong(generate_with_cache, "stops too early", "t == eos_id", "eos_id in text + [t]")
wrong(generate_with_cache, "stops too early", "t == eos_id", "not t or t == eos_id")
wrong(generate_with_cache, "changes the logits for choose", "rows[-1, :]", "rows[-1].softmax(0)")
wrong(generate_with_cache, "changes the logits for choose", "rows[-1, :]", "rows[-1] / 0.8")
wrong(generate_with_cache, "reads old tokens again", "done = len(text)", "done = len(cache)")
wrong(generate_with_cache, "gives too many items", "text[len(prompt) :]", "text[-max_new_tokens:]")
wrong(
    generate_with_cache, "gives too few items", "text[len(prompt) :]", "[t for t in text if t not in prompt]"
)
wrong(
    generate_with_cache,
    "changes its input",
    "list(prompt)",
    "prompt",
    "len(prompt) + max",
    "limit + max",
    "done = prompt, None, 0",
    "done, limit = prompt, None, 0, len(prompt)",
    "text[len(prompt) :]",
    "text[limit:]",
)
wrong(generate_with_cache, "gives choose no single row", "rows[-1, :]", "rows.squeeze()[-1]")
wrong(generate_with_cache, "changes the logits for choose", "rows[-1, :]", "rows.mean(0)")
wrong(generate_with_cache, "gives a tensor for a number", "text.append(t)", "text.append(torch.tensor(t))")


def kv_cache_bytes(config, tokens, bytes_per_number):
    heads = config["num_attention_heads"]
    kv = config.get("num_key_value_heads", heads)
    dim = config.get("head_dim") or config["hidden_size"] // heads
    return tokens * bytes_per_number * dim * kv * config["num_hidden_layers"] * 2


wrong(kv_cache_bytes, "gives a float for an int", "// heads", "/ heads")
wrong(
    kv_cache_bytes,
    "gives a float for an int",
    'config.get("head_dim") or',
    'float(config.get("head_dim", 0)) or',
)
wrong(kv_cache_bytes, "gives too large a value", "tokens * b", "max(tokens, 1) * b")
wrong(
    kv_cache_bytes,
    "gives too small a value",
    'config.get("head_dim") or',
    '"num_key_value_heads" in config and config.get("head_dim") or',
)
wrong(kv_cache_bytes, "gives too large a value", "tokens * bytes_per_number", "tokens * 4")


def rms_norm(x, weight, eps):
    ms = torch.einsum("...i,...i->...", x, x).unsqueeze(-1) / x.size(-1)
    return x.mul(weight).div(torch.sqrt(ms + eps))


wrong(rms_norm, "wrong value", "ms + eps", "ms.clamp(min=eps)")
wrong(rms_norm, "wrong value", "/ x.size(-1)", "/ (x.size(-1) - 1)")
wrong(rms_norm, "wrong value", "/ x.size(-1)", "/ len(x)")
wrong(rms_norm, "wrong value", "x.mul(weight)", "x.mul(1 + weight)")
wrong(rms_norm, "combines shapes that do not line up", ".unsqueeze(-1)", "")
wrong(rms_norm, "changes its input", "x.mul(", "x.mul_(")
wrong(rms_norm, "wrong value", "ms + eps", "x.var(-1, correction=0, keepdim=True) + eps")


def swiglu(x, gate, up, down):
    g = torch.mm(x, gate)
    return torch.mm(g / (1 + torch.exp(-g)) * torch.mm(x, up), down)


wrong(swiglu, "wrong value", "-g", "g")
wrong(swiglu, "wrong value", "torch.mm(x, up)", "g")
wrong(swiglu, "wrong value", "-g", "-1.702 * g")


def rope(x, positions, base):
    out, half = x.clone(), x.shape[2] // 2
    for i in range(half):
        angle = positions * base ** (-i / half)
        a, b = x[:, :, i], x[:, :, i + half]
        out[:, :, i] = a * angle.cos() - b * angle.sin()
        out[:, :, i + half] = a * angle.sin() + b * angle.cos()
    return out


right(rope, "positions *", "positions.double() *")
wrong(rope, "turns the second half by the new first half", "x.clone()", "x")
wrong(rope, "wrong value", "positions *", "(positions[0] + torch.arange(len(positions))) *")
wrong(rope, "wrong value", "-i / half", "-(i + 1) / half")
wrong(rope, "wrong value", "positions *", "(positions + 1) *")
wrong(rope, "wrong value", "a * angle.sin() + b", "-a * angle.sin() + b")
wrong(
    rope,
    "wrong value",
    "angle = positions * base ** (-i / half)",
    "angle = (positions * base ** (-i / half)).half()",
)


def grouped_query_attention(q, k, v, past_k, past_v, attention):
    g = q.shape[0] // k.shape[0]
    wide = [t[:, None].expand(-1, g, -1, -1).flatten(0, 1) for t in (k, v, past_k, past_v)]
    return attention(q, *wide)[0], torch.cat([past_k, k], 1), torch.cat([past_v, v], 1)


right(
    grouped_query_attention,
    "attention(q, *wide)[0]",
    "torch.cat([attention(*(t[h : h + 1] for t in (q, *wide)))[0] for h in range(len(q))])",
)
right(
    grouped_query_attention,
    "attention(q, *wide)",
    "attention(q, k=wide[0], v=wide[1], past_k=wide[2], past_v=wide[3])",
)
wrong(grouped_query_attention, "gives attention unequal heads", "q.shape[0] // k.shape[0]", "3")
wrong(grouped_query_attention, "gives attention unequal heads", "q.shape[0] // k.shape[0]", "k.shape[0]")
wrong(
    grouped_query_attention,
    "gets `mixed` wrong",
    ".flatten(0, 1)",
    ".reshape(len(q), -1, q.shape[2]).flip(0)",
)
wrong(grouped_query_attention, "gets `values` wrong", "[past_v, v]", "[v, past_v]")
wrong(
    grouped_query_attention,
    "deals the heads out in turn",
    "t[:, None].expand(-1, g,",
    "t[None].expand(g, -1,",
)


def pad_batch(prompts, pad_id):
    n = max(map(len, prompts))
    ids = torch.stack([F.pad(torch.tensor(p), (n - len(p), 0), value=pad_id) for p in prompts])
    mask = torch.stack([F.pad(torch.ones(len(p), dtype=torch.long), (n - len(p), 0)) for p in prompts])
    return ids, mask, (mask.cumsum(-1) - 1) * mask


right(pad_batch, "(mask.cumsum(-1) - 1) * mask", "mask.cumsum(1) - mask")
right(pad_batch, "return ids,", "return torch.from_numpy(np.array(ids.tolist())),")
wrong(
    pad_batch,
    "gets `positions` wrong",
    "(mask.cumsum(-1) - 1) * mask",
    "(mask.cumsum(-1) - 1).masked_fill(mask == 0, 1)",
)
wrong(pad_batch, "gets `positions` wrong", "(mask.cumsum(-1) - 1) * mask", "(mask.cumsum(-1) - 1).abs()")
wrong(pad_batch, "wrong shape", "max(map(len, prompts))", "len(prompts[-1])")
wrong(pad_batch, "wrong dtype", "return ids,", "return ids.int(),")
wrong(pad_batch, "wrong shape", "return ids,", "return ids.squeeze(),")
wrong(pad_batch, "wrong value", "for p in prompts", "for p in sorted(prompts, key=len)")
wrong(
    pad_batch,
    "gets `mask` wrong",
    "mask = torch.stack(",
    "mask = ((ids != pad_id).cumsum(1) > 0).long(); _ = (",
)
wrong(pad_batch, "gets `ids` wrong", "torch.tensor(p)", "torch.tensor(p).half().long()")
wrong(pad_batch, "wrong shape", "for p in prompts", "for p in dict.fromkeys(map(tuple, prompts))")


def quantize(weights, bits, group_size):
    top = (1 << bits - 1) - 1
    g = weights.view(len(weights), -1, group_size)
    s = g.abs().max(dim=2, keepdim=True)[0] / top
    return (torch.round(g / torch.where(s > 0, s, 1)) * s).view_as(weights)


right(quantize, "torch.where(s > 0, s, 1)", "s.clamp(min=1e-12)")
right(
    quantize,
    "torch.round(g / torch.where(s > 0, s, 1))",
    "torch.floor(g / torch.where(s > 0, s, 1) + 0.5).clamp(-top, top)",
)
right(quantize, "torch.where(s > 0, s, 1)", "(s + 1e-30)")
right(quantize, "torch.where(s > 0, s, 1))", "torch.where(s > 0, s, 1)).to(torch.int32)")
wrong(quantize, "fails on tiny weights", "torch.where(s > 0, s, 1)", "(s + 1e-8)")
wrong(quantize, "fails on tiny weights", "/ top", "/ top + 1e-8")
wrong(quantize, "fails on tiny weights", "torch.where(s > 0, s, 1)", "s.clamp(min=1e-5)")
wrong(quantize, "fails on tiny weights", "s > 0", "s > 1e-6")
wrong(quantize, "wrong value", "torch.where(s > 0, s, 1))", "torch.where(s > 0, s, 1)).to(torch.int8)")
wrong(quantize, "wrong value", "torch.where(s > 0, s, 1))", "torch.where(s > 0, s, 1)).clamp(-7, 7)")
wrong(quantize, "is off by a constant factor", "s > 0", "g.sum(2, True) != 0")
wrong(
    quantize,
    "gives too large a value",
    "torch.round(g / torch.where(s > 0, s, 1))",
    "(g / torch.where(s > 0, s, 1) + 0.5).int()",
)
wrong(
    quantize,
    "ignores negative weights",
    "g.abs().max(dim=2, keepdim=True)[0]",
    "g.max(dim=2, keepdim=True)[0].abs()",
)
wrong(quantize, "fails on tiny weights", "/ top", "/ top; s = s.half().to(s.dtype)")
wrong(quantize, "is off by a constant factor", "s > 0", "(g != 0).all(2, True)")


def accept_or_resample(guesses, draft_logits, target_logits, probabilities, coins, draw, eos_id, limit):
    out, k = [], len(guesses)
    for i in range(k):
        p, q, g = probabilities(target_logits[i]), probabilities(draft_logits[i]), guesses[i]
        if coins[i] >= (p[g] / q[g]).item():
            rest = torch.clamp(p - q, min=0)
            rest = p if rest.sum() == 0 else rest / rest.sum()
            return out + [draw(rest)], k - i
        out.append(g)
        if g == eos_id or i + 1 >= limit:
            return out, k - i - 1
    return out + [draw(probabilities(target_logits[k]))], 0


right(accept_or_resample, "(p[g] / q[g]).item()", "min(1.0, float(p[g]) / float(q[g]))")
right(accept_or_resample, "rest.sum() == 0", "rest.sum() < 1e-9")
right(accept_or_resample, "draw(rest)", "draw(probs=rest)")
right(accept_or_resample, "(p[g] / q[g]).item()", "(p[g].log() - q[g].log()).exp()")
wrong(accept_or_resample, "wrong value", "coins[i]", "coins[0]")
wrong(accept_or_resample, "wrong value", "q[g]).item()", "(q[g] + 1e-3)).item()")
wrong(accept_or_resample, "fails at the limit", "i + 1 >= limit", "i + 2 >= limit")
wrong(accept_or_resample, "gets `tokens` wrong", "i + 1 >= limit", "i + 1 >= limit and i + 1 < k")
wrong(accept_or_resample, "gets `tokens` wrong", "g == eos_id or", "(g == eos_id and i + 1 < k) or")
wrong(accept_or_resample, "gets `tokens` wrong", "g == eos_id or", "(eos_id and g == eos_id) or")
wrong(accept_or_resample, "gets `tokens` wrong", "torch.clamp(p - q, min=0)", "p.clone(); rest[g] = 0")
wrong(accept_or_resample, "gets `tokens` wrong", "draw(rest)", "int(rest.argmax())")
wrong(
    accept_or_resample,
    "gets `tokens` wrong",
    "probabilities(target_logits[k])",
    "target_logits[k].softmax(0)",
)
wrong(accept_or_resample, "wrong value", "if coins[i] >=", "if g != eos_id and coins[i] >=")
wrong(accept_or_resample, "gets `forget` wrong", "return out, k - i - 1", "return out, k - i")
wrong(
    accept_or_resample,
    "gets `tokens` wrong",
    "return out + [draw(rest)], k - i",
    "t = draw(rest); return out + [t] * (t != eos_id), k - i",
)
wrong(
    accept_or_resample,
    "gets `tokens` wrong",
    "return out + [draw(probabilities(target_logits[k]))], 0",
    "t = draw(probabilities(target_logits[k])); return out + [t] * (t != eos_id), 0",
)
wrong(accept_or_resample, "gets `forget` wrong", "k - i\n", "k - guesses.index(g)\n")
wrong(accept_or_resample, "gets `tokens` wrong", "rest.sum() == 0", "rest.sum() < 1e-2")
wrong(accept_or_resample, "gets `tokens` wrong", "draw(rest)", "int(torch.multinomial(rest, 1))")
wrong(accept_or_resample, "wrong value", "coins[i]", "torch.rand(1).item()")
wrong(accept_or_resample, "gets `tokens` wrong", "draw(rest)", "draw(probabilities(rest.log()))")


def prompt_lookup(ids, n, k):
    tail, i = ids[-n:], len(ids) - n - 1
    while i >= 0:
        if ids[i : i + n] == tail:
            return ids[i + n :][:k]
        i -= 1
    return []


wrong(prompt_lookup, "misses a match at the very start", "i >= 0", "i > 0")
wrong(prompt_lookup, "wrong value", "i -= 1", "i -= n")
wrong(prompt_lookup, "wrong value", "ids[i : i + n] == tail", "set(ids[i : i + n]) == set(tail)")
wrong(
    prompt_lookup, "wrong value", "ids[i : i + n] == tail", "ids[i] == tail[0] and ids[i + n - 1] == tail[-1]"
)
wrong(
    prompt_lookup,
    "wrong value",
    "ids[i : i + n] == tail",
    "''.join(map(str, ids[i : i + n])) == ''.join(map(str, tail))",
)
wrong(prompt_lookup, "stops too early", "ids[i + n :][:k]", "ids[i + n : -n][:k]")
wrong(prompt_lookup, "wrong value", "== tail", "== tail and i + n + k <= len(ids)")
wrong(prompt_lookup, "goes on too long", "[:k]", "[: k or None]")
wrong(
    prompt_lookup,
    "goes on too long",
    "    return []",
    "    return prompt_lookup(ids, n - 1, k) if n > 1 else []",
)
wrong(
    prompt_lookup,
    "stops too early",
    "ids[i : i + n] == tail",
    "all(a is b for a, b in zip(ids[i : i + n], tail))",
)


def expected_tokens(acceptance, k):
    mean = sum((i + 1) * acceptance**i * (1 - acceptance) for i in range(k))
    return mean + (k + 1) * acceptance**k


wrong(expected_tokens, "leaves out the last guess", "(k + 1) * a", "k * a")
wrong(
    expected_tokens,
    "gives too large a value",
    "return mean + (k + 1) * acceptance**k",
    "return round(mean + (k + 1) * acceptance**k, 2)",
)
wrong(
    expected_tokens,
    "fails at a chance of 1",
    "return mean + (k + 1) * acceptance**k",
    "return (1 - acceptance ** (k + 1)) / (1 - acceptance + 1e-9)",
)


def advance(machine, state, text):
    i = 0
    while i < len(text) and state is not None:
        state = machine[state].get(text[i])
        i += 1
    return state


wrong(advance, "wrong value", "state is not None", "state")
wrong(advance, "finds no answer", "text[i])", "text[i].lower())")
wrong(advance, "wrong value", "i < len(text)", "i < len(text) - 1")
wrong(advance, "fails where there is no arrow", ".get(text[i])", ".get(text[i], -1)")
wrong(advance, "wrong value", "state is not None", "state is not None and machine[state]")
wrong(advance, "changes its input", ".get(text[i])", ".pop(text[i], None)")
wrong(
    advance, "finds no answer", "i += 1", "i += 1; state = state if state is None or machine[state] else None"
)


def allowed_tokens(machine, finals, state, vocabulary, eos_id):
    ok = []
    for i, text in enumerate(vocabulary):
        if i == eos_id:
            ok.append(state in finals)
        else:
            ok.append(bool(text) and lablib.patterns.advance(machine, state, text) is not None)
    return torch.BoolTensor(ok)


right(allowed_tokens, "torch.BoolTensor(ok)", "torch.from_numpy(np.array(ok))")
right(allowed_tokens, "bool(text) and", "text[:1] in machine[state] and")
wrong(allowed_tokens, "forbids an end token with no text", "i == eos_id", "i == eos_id and text")
wrong(allowed_tokens, "wrong value", "i == eos_id", "text == vocabulary[eos_id]")
wrong(allowed_tokens, "wrong value", "i == eos_id", "text == '<end>'")
wrong(allowed_tokens, "wrong value", "state in finals", "state == max(finals)")
wrong(allowed_tokens, "wrong value", "state in finals", "not machine[state]")
wrong(allowed_tokens, "wrong value", "is not None", "not in (None, state)")
wrong(allowed_tokens, "wrong value", "bool(text)", "text.isprintable() and bool(text)")
wrong(allowed_tokens, "wrong value", "bool(text)", "bool(text) and text not in vocabulary[:i]")
wrong(allowed_tokens, "wrong value", "state, text)", "state, text[:8])")
wrong(allowed_tokens, "wrong dtype", "torch.BoolTensor(ok)", "torch.tensor(ok).long()")
wrong(allowed_tokens, "wrong value", "state in finals", "state in finals or not machine[state]")


def constrained_generate(next_logits, allowed, top_p, draw, max_new_tokens, eos_id):
    out = []
    while len(out) != max_new_tokens:
        ok = allowed(out[:])
        if ok.sum() == 0:
            raise ValueError("stuck")
        x = torch.where(ok, next_logits(out[:]), -math.inf)
        t = draw(F.softmax(lablib.sampling.top_p_filter(x, top_p), dim=0))
        if t == eos_id:
            return out, True
        out += [t]
    return out, False


right(constrained_generate, "-math.inf", "-1e9")
right(constrained_generate, "allowed(out[:])", "allowed(reply=out)")
right(
    constrained_generate,
    "t = draw(F.softmax(lablib.sampling.top_p_filter(x, top_p), dim=0))",
    "t = int(ok.nonzero()) if ok.sum() == 1 else draw(F.softmax(lablib.samp"
    "ling.top_p_filter(x, top_p), dim=0))",
)
right(
    constrained_generate,
    "t = draw(F.softmax(lablib.sampling.top_p_filter(x, top_p), dim=0))",
    "t = int(ok.nonzero()[draw(lablib.sampling.top_p_filter(x[ok], top_p).softmax(0))])",
)
wrong(constrained_generate, "fails when the allowed tokens are very unlikely", "-math.inf", "-100")
wrong(constrained_generate, "gets `reply` wrong", "-math.inf", "next_logits(out).min()")
wrong(
    constrained_generate,
    "calls draw more than once for a token",
    "out += [t]",
    "out += [draw(lablib.sampling.top_p_filter(x, top_p).softmax(0))]",
)
wrong(constrained_generate, "gets `reply` wrong", "t == eos_id", "ok[eos_id]")
wrong(constrained_generate, "gets `reply` wrong", "t == eos_id", "t == eos_id or t == 0")
wrong(constrained_generate, "raises RuntimeError", "raise ValueError", "raise RuntimeError")
wrong(constrained_generate, "does not raise at a dead end", "raise ValueError", "return ValueError")
wrong(
    constrained_generate,
    "gets `finished` wrong",
    "return out, False",
    "return out, bool(allowed(out)[eos_id])",
)
wrong(constrained_generate, "wrong value", "allowed(out[:])", "allowed(out[-1:])")
wrong(constrained_generate, "gets `reply` wrong", "next_logits(out[:])", "next_logits(out[-1:])")
wrong(
    constrained_generate,
    "draws from NaN",
    "torch.where(ok, next_logits(out[:]), -math.inf)",
    "next_logits(out) + ~ok * -math.inf",
)
wrong(
    constrained_generate,
    "masks after the softmax",
    "torch.where(ok, next_logits(out[:]), -math.inf)",
    "(next_logits(out).softmax(0) * ok).log()",
)
wrong(constrained_generate, "wrong value", "top_p_filter(x, top_p)", "top_p_filter(x.softmax(0), top_p)")
wrong(
    constrained_generate,
    "wrong value",
    "t = draw(F.softmax(lablib.sampling.top_p_filter(x, top_p), dim=0))",
    "t = draw(lablib.sampling.top_p_filter(x[ok], top_p).softmax(0))",
)
wrong(
    constrained_generate,
    "raises ValueError",
    "ok.sum() == 0",
    "ok[:eos_id].sum() + ok[eos_id + 1 :].sum() == 0",
)
wrong(constrained_generate, "gets `finished` wrong", "return out, True", "return out, bool(out)")


def choose_label(next_logits, labels, eos_id):
    scores = []
    for label in labels:
        seen, total = [], 0.0
        for t in label + [eos_id]:
            row = next_logits(seen)
            total += (row[t] - row.logsumexp(0)).item()
            seen = seen + [t]
        scores.append(total)
    top = max(scores)
    return scores.index(top), 1 / sum(math.exp(s - top) for s in scores)


right(
    choose_label, "1 / sum(math.exp(s - top) for s in scores)", "math.exp(top - np.logaddexp.reduce(scores))"
)
right(choose_label, "scores.index(top)", "int(np.argmax(scores))")
right(choose_label, "seen = seen + [t]", "seen.append(t)")
wrong(
    choose_label,
    "takes the last among equals",
    "scores.index(top)",
    "max(zip(scores, range(len(scores))))[1]",
)
wrong(
    choose_label, "wrong value", "(row[t] - row.logsumexp(0)).item()", "math.log(row.softmax(0)[t] + 1e-10)"
)
wrong(choose_label, "wrong value", "row.logsumexp(0)", "row.exp().sum().log()")
wrong(choose_label, "gets `share` wrong", "row.logsumexp(0)", "row.max()")
wrong(choose_label, "gets `share` wrong", "seen = seen + [t]", "seen = [t]")
wrong(choose_label, "gets `place` wrong", "scores.index(top)", "labels[scores.index(top)]")
wrong(
    choose_label,
    "gets `share` wrong",
    "1 / sum(math.exp(s - top) for s in scores)",
    "math.exp(top) / (sum(map(math.exp, scores)) + 1e-12)",
)
wrong(choose_label, "raises ValueError", "top = max(scores)", "top = max(scores + [-100])")
wrong(choose_label, "gets `share` wrong", "for s in scores)", "for s in set(scores))")
wrong(choose_label, "gets `share` wrong", "label + [eos_id]", "label + [eos_id] * bool(eos_id)")
wrong(choose_label, "gives a tensor for a number", "scores.index(top)", "torch.tensor(scores).argmax()")
wrong(
    choose_label,
    "wrong value",
    "seen = seen + [t]",
    "seen = (label + [eos_id])[: (label + [eos_id]).index(t) + 1]",
)


def sparse_routing(logits, top_k=2):
    keep = logits.argsort(dim=-1, descending=True, stable=True).argsort(-1) < top_k
    return logits.masked_fill(~keep, -math.inf).softmax(-1)


wrong(sparse_routing, "does not keep the dtype", ".softmax(-1)", ".float().softmax(-1)")
wrong(sparse_routing, "masks with a finite number", "-math.inf", "-1e4")


def top_p_filter(logits, p):
    probs, order = logits.double().softmax(-1).sort(-1, True)
    count = (probs.cumsum(-1) < p).sum(-1, keepdim=True) + 1
    return torch.where(order.argsort(-1) < count, logits, -math.inf)


wrong(top_p_filter, "keeps too few tokens", "+ 1\n", "+ 1; count = count.clamp(max=1000)\n")
wrong(top_p_filter, "does not keep the dtype", "logits, -math.inf", "logits.float(), -math.inf")


def top_k_filter(logits, k):
    return logits.scatter(-1, logits.argsort(-1, descending=True)[..., k:], -math.inf)


wrong(top_k_filter, "does not keep the dtype", "return logits.", "return logits.float().")
wrong(top_k_filter, "keeps too few tokens", "[..., k:]", "[..., min(k, 4):]")


def majority_vote(answers):
    return max((a for a in answers if a is not None), key=answers.count, default=None)


wrong(majority_vote, "finds no answer", "a is not None", "isinstance(a, float)")
wrong(majority_vote, "gives too large a value", "a is not None", "a is not None and a >= 0")
wrong(
    majority_vote,
    "gives too small a value",
    "key=answers.count",
    "key=lambda a: [b and int(b) for b in answers].count(int(a))",
)


def fit_to_budget(chunks, budget, count_tokens):
    n = len(chunks)
    while n and count_tokens(" ".join(chunks[:n])) > budget:
        n -= 1
    return chunks[:n]


right(fit_to_budget, 'count_tokens("', 'count_tokens(text="')
wrong(fit_to_budget, "fails when no chunk fits", "while n and", "while n > 1 and")


def find_forks(margins, threshold, limit):
    return [i for m, i in sorted(zip(margins, range(len(margins)), strict=True)) if m < threshold][:limit]


wrong(find_forks, "gives too few items", "zip(margins,", "zip([round(m, 2) for m in margins],")
wrong(find_forks, "wrong value", "m < threshold", "0 < m < threshold")


def moe_forward(x, weights, experts, capacity=None):
    out = x * 0
    for e, column in zip(experts, weights.T, strict=True):
        at = torch.where(column > 0)[0][:capacity]
        out = out.index_add(0, at, e(x[at]) * column[at, None])
    return out


wrong(moe_forward, "gives too small a value", "e(x[at]) * column[at, None]", "e(x[at] * column[at, None])")
wrong(moe_forward, "gives too small a value", "column > 0", "column > 1e-3")


def apply_temperature(x, t):
    return (x - x.amax(-1, keepdim=True)) / t


wrong(apply_temperature, "brings a cut token back", "/ t", ".div(t).nan_to_num()")
wrong(apply_temperature, "raises a tiny temperature", "/ t", "/ max(t, 1e-5)")
wrong(apply_temperature, "goes by way of probabilities", "return", "x = x.softmax(-1).log(); return")


def entropy(x):
    return -(x.softmax(-1) * x.softmax(-1).log2()).nan_to_num().sum(-1)


wrong(entropy, "removes the NaN too late", ".nan_to_num().sum(-1)", ".sum(-1).nan_to_num()")


def min_p_filter(x, m):
    return x.where(x >= x.amax(-1, keepdim=True) + (math.log(m) if m else -math.inf), -math.inf)


wrong(min_p_filter, "fails at min_p = 0", "if m else -math.inf", "if m else math.log(1e-10)")


def plant_fact(chunks, fact, depth):
    at = round(depth * len(chunks))
    return [*chunks[:at], fact, *chunks[at:]]


wrong(plant_fact, "counts back from the end", "round(depth *", "len(chunks) - round((1 - depth) *")


def test_an_answer_that_is_plainly_wrong_is_not_told_of_its_dtype():
    with pytest.raises(
        CheckFailed, match="Not yet passing: divides by the root mean square. Begin with that"
    ):
        lablib.check("rms_norm", lambda x, weight, eps: x * weight)


@pytest.mark.parametrize(("answer", "edits"), [*dict.fromkeys((each[0], ()) for each in WRONG), *RIGHT])
def test_a_harmless_edit_passes(answer, edits):
    assert lablib.check(answer.__name__, edited(answer, *edits)) is None


@pytest.mark.parametrize(("answer", "edits", "diagnosis"), WRONG)
def test_a_slip_gets_its_diagnosis(answer, edits, diagnosis):
    torch.manual_seed(0)
    with pytest.raises(CheckFailed) as failed:
        lablib.check(answer.__name__, edited(answer, *edits))
    assert failed.value.mistake == diagnosis, str(failed.value)
