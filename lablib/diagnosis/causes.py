"""One experiment for each cause. Each has a control, so that one fault is not taken for another."""

import math
from contextlib import suppress
from dataclasses import replace
from difflib import unified_diff
from statistics import median
from typing import Any

from lablib.backends.server import NO_STOP, OLLAMA, ends_a_turn
from lablib.backends.stream import Stream
from lablib.diagnosis.bench import Bench, Pair
from lablib.errors import TooLong, require
from lablib.models.model import Messages, as_messages

TEMPLATE = "a chat template or system prompt"
PENALTY = "a hidden penalty"
SAMPLING = "a hidden cut-off or temperature"
IGNORED = "a setting that is ignored"
TRUNCATION = "silent truncation"
STOP = "a stop string"
WEIGHTS = "lower precision or other weights"
TOKENIZER = "a tokenizer that splits text differently"

OWN_TEMPLATE = "Use the model's own: --chat-template-file for llama-server, TEMPLATE and SYSTEM for Ollama."
OWN_WEIGHTS = "Serve the reference's weights in float16, with an unquantized KV cache and no adapter."
OWN_TOKENIZER = "Serve the model's own tokenizer. In a GGUF file, check tokenizer.ggml.pre."
WIDER = "Widen the window: --ctx-size and --no-context-shift for llama-server, num_ctx for Ollama."
OBEY = "Check --samplers and --predict for llama-server. Ollama obeys more at /api/chat than at /v1."

OPEN = "Write one random sentence."  # many tokens are likely at each step, so any change of sampler shows
LEAVE_ONE_TOKEN = {"temperature": 0, "top_k": 1, "top_p": 0.001, "min_p": 1}
STATED = {
    "dry_multiplier": (PENALTY, "lowers a token that would repeat a phrase"),
    "dynatemp_range": (SAMPLING, "moves the temperature at each step"),
    "ignore_eos": (IGNORED, "lets no reply end by itself"),
    "num_predict": (TRUNCATION, "cuts the reply to a request that names no limit, as llama-server's -n does"),
    **dict.fromkeys(("typical_p", "top_n_sigma", "xtc_probability", "mirostat"), (SAMPLING, "cuts tokens")),
}
ROUNDING, COARSE = 0.05, 0.25  # errors in a logit gap: float16 stays under the first, and 8 bits the second


def _where(name: str) -> str:
    name = name.replace("repetition", "repeat")
    flag = {"temperature": "temp", "stop": "reverse-prompt"}.get(name, name.replace("_", "-"))
    return f"--{flag} for llama-server, PARAMETER {name} for Ollama."


def _sample(bench: Bench, tokens: int, **changes: Any) -> Stream:
    """A draw with every rule off, but for `changes`. None leaves a setting to the server."""
    return bench.ask(OPEN, tokens, **bench.off | changes, stop=NO_STOP)


def _text(reply: Stream) -> str:
    return reply.thinking + reply.content


def cut_prompts(bench: Bench) -> None:
    """Set aside each prompt that was not read whole, or every later experiment would see a fault in it."""
    for pair in [pair for pair in bench.pairs if pair.reply.prompt_tokens]:
        count, whole = pair.reply.prompt_tokens or 0, len(pair.wanted.prompt_ids)
        is_cut = max(count, whole) + len(pair.reply.parts) > (bench.window or math.inf) + 1
        if count < whole and not (is_cut or pair.read):  # a whole prompt grows with each word that is added
            longer = pair.prompt.messages
            longer[-1]["content"] += " so" * 16
            is_cut = (bench.ask(replace(pair.prompt, message=longer), 1).prompt_tokens or 0) < count + 8
        if is_cut:
            bench.pairs = [other for other in bench.pairs if other is not pair]
            evidence = f"A prompt of {whole:,} tokens and its reply did not fit, and there was no error."
            bench.note(TRUNCATION, f"{evidence} The server read {count:,} of the prompt.", WIDER)
        elif pair.rendered and not any(each.read for each in bench.pairs):
            ours = len(bench.reference.encode(pair.rendered))
            other = f"The server holds another model: its prompt is {count} tokens to it, and {ours} to"
            require(abs(count - ours) <= 2 + ours / 20, f"{other} {bench.reference.name}.")


def template(bench: Bench) -> None:
    """Did the model read the same tokens? The server shows its text, or at least counts it."""
    for pair in bench.pairs:
        count, wanted = pair.reply.prompt_tokens, list(pair.wanted.prompt_ids)
        if not (count or pair.rendered):
            return bench.note(TEMPLATE, "The server neither shows its prompt nor counts its tokens.")
        if pair.read != wanted:
            evidence = f"The server read {count or 'other'} tokens, and the template makes {len(wanted)}."
            ours = bench.reference.decode(wanted)
            theirs = bench.reference.decode(pair.read) if pair.read else pair.rendered or ours
            is_same = pair.rendered in (ours, ours.removeprefix(bench.reference.tokenizer.bos_token or ""))
            if is_same and any(each.read == list(each.wanted.prompt_ids) for each in bench.pairs):
                bench.note(TOKENIZER, f"{evidence} Both have {pair.prompt.text[-60:]!r}.", OWN_TOKENIZER)
                continue
            lines = unified_diff(ours.split("\n"), theirs.split("\n"), "model", "server", lineterm="")
            shown = [line[:200] for line in lines if not line.startswith("@@")][:20]
            return bench.note(TEMPLATE, "\n".join([evidence, *shown]), OWN_TEMPLATE)


def ignored_cut_offs(bench: Bench) -> None:
    """A setting that leaves one token at each step must give the same reply for every seed."""
    for name in [name for name in LEAVE_ONE_TOKEN if name in bench.off]:
        settings = {"temperature": 2, name: LEAVE_ONE_TOKEN[name]}
        texts = [_text(_sample(bench, 6, **settings, seed=seed)) for seed in (1, 2)]
        if texts[0] != texts[1] and _text(_sample(bench, 6, **settings, seed=3)) not in texts:
            bench.ignored.add(name)
            evidence = f"{name}={settings[name]} leaves one token, yet three seeds gave three replies"
            bench.note(IGNORED, f"{evidence}, such as {texts[0]!r} and {texts[1]!r}.", OBEY)


def defaults(bench: Bench) -> None:
    """With one seed, a setting that is left out must give the same reply as one that is turned off."""

    def without(*names: str) -> str:
        return _text(_sample(bench, 10, **dict.fromkeys(names)))

    _sample(bench, 1)  # from now on the prompt is in the server's cache, and so is rounded alike
    first = _sample(bench, 10)
    plain = _text(first)
    texts = {name: without(name) for name in bench.off} if without(*bench.off) != plain else {}
    changed = {name: text for name, text in texts.items() if text != plain and text == without(name)}
    last = _sample(bench, 10)
    if _text(last) != plain:
        evidence = f"One request, with one seed, gave {plain!r} and then {_text(last)!r}."
        for cause in SAMPLING, PENALTY:
            bench.note(cause, f"{evidence} Without a seed that repeats, a mild default is not seen.")
        # On a busy server, rounding changes a draw too. But then the probabilities differ as well.
        tops = [(a.top, b.top) for a, b in zip(first.steps, last.steps, strict=False) if a.piece != b.piece]
        is_ignored = tops and tops[0][0] == tops[0][1]
        return bench.note(IGNORED, evidence, "Do not rely on seed." if is_ignored else "")
    for name, text in changed.items():
        evidence = f"One seed gives {plain!r} with {name}={bench.off[name]}, and {text!r} without it."
        evidence += f" The server's own is {bench.defaults[name]:.3g}." if name in bench.defaults else ""
        change = f"Send {name} with every request, or set {_where(name)}"
        bench.note(PENALTY if "penalty" in name else SAMPLING, evidence, change)


def stated_defaults(bench: Bench) -> None:
    """Settings that OpenAI's API has no word for, and that the server itself says are on."""
    for name, (cause, effect) in STATED.items():
        value = bench.defaults.get(name)
        if isinstance(value, int | float) and (0 < value < 1 if name == "typical_p" else value > 0):
            evidence = f"The server says that its {name} is {value:.4g}, which {effect}."
            bench.note(cause, evidence, f"Take {name} out of its flags or its Modelfile.")


def fixed_cut_off(bench: Bench) -> None:
    """At temperature 2, with every cut-off turned off, some draws must come from far down the list."""
    prompt, deepest, offers = bench.reference.prompt_ids(bench.reference.chat(OPEN)), 1, []
    for seed in range(3):
        ids, logits = bench.follow(prompt, _sample(bench, 12, temperature=2, seed=seed))
        ranks = (logits[:-1] >= logits[:-1].gather(1, ids[:, None])).sum(dim=1)
        deepest = max([deepest, *ranks.tolist()])
        offers += list((logits[:-1] / 2).softmax(dim=-1))
        if deepest > 1000:
            return
    if math.prod(float(probs.topk(deepest).values.sum()) for probs in offers) < 1e-6:
        evidence = f"At temperature 2, with no cut-off sent, all {len(offers)} draws were in the model's top"
        change = f"No request can lift it. Look for a top-k: {_where('top_k')}"
        bench.note(SAMPLING, f"{evidence} {deepest}. The chance of that is under one in a million.", change)


def penalty(bench: Bench) -> None:
    """Greedy decoding takes the favourite. A penalty stops that only for tokens that have come before."""
    taken, new = {}, set()  # for each favourite that lost, the winner; and those that had not come before
    ends = ["", *bench.reference.tokenizer.all_special_tokens]
    for pair in bench.pairs:
        for position, step in enumerate(pair.steps):
            if step.prob < 0.9 * step.top[0].prob and step.top[0].piece not in ends:
                taken[step.top[0].piece] = step.piece
                new |= {step.top[0].piece} - bench.before(pair, position)
    listed = ", ".join(f"{winner!r} over {favourite!r}" for favourite, winner in [*taken.items()][:4])
    evidence = f"At temperature 0 it took {listed}. "
    evidence += f"Of {len(taken)} top tokens that it passed over, {len(new)} were new to the text."
    if len(taken) >= (2 if bench.top else 4) and len(taken) > 5 * len(new):
        bench.note(PENALTY, evidence, f"Turn the penalties off, above all {_where('repetition_penalty')}")
    elif len(new) >= 2 and not bench.top:
        bench.note(WEIGHTS, f"{evidence} No penalty touches those.", OWN_WEIGHTS)
    elif taken:
        bench.note(PENALTY, f"{evidence} A mild penalty could do that, and so could a logit bias.")


def ignored_penalties(bench: Bench) -> None:
    """Where a reply repeats a token by a narrow lead over a new one, a penalty of 2 must change it."""
    for pair in bench.pairs:
        pieces = [step.piece for step in pair.steps[:48]]  # a server may look back only 64 tokens
        for position, step in enumerate(pair.steps[:48]):
            rivals = [each.prob for each in step.top if each.piece not in bench.before(pair, position)]
            if step.piece in pieces[:position] and rivals and rivals[0] > step.prob / 3:
                text = "".join(pieces[: position + 1]).strip()
                for name in [name for name in bench.off if "penalty" in name]:
                    if bench.ask(pair.prompt, position + 1, **{name: 2}).content.strip() == text:
                        bench.note(IGNORED, f"With {name}=2 it still repeats {step.piece!r}: {text!r}.", OBEY)
                return
    bench.note(IGNORED, "No greedy reply repeated a token narrowly, so the penalties were not tried.")


def ignored_ends(bench: Bench) -> None:
    """A reply must end at the limit that was sent, and before a stop string that was sent."""
    pair = max(bench.pairs, key=lambda pair: len(pair.reply.parts))
    reply, count = pair.reply, pair.reply.new_tokens or bench.length
    has_room = (reply.prompt_tokens or 0) + bench.length < (bench.window or math.inf)
    if count > bench.length + 4 or (reply.hit_limit and has_room and count < bench.length - 2):
        bench.note(IGNORED, f"With a limit of {bench.length} tokens, it cut a reply at {count}.", OBEY)
    for word in reply.content.split()[1:2]:
        if word in bench.ask(pair.prompt, 8, stop=[word]).content.rstrip().removesuffix(word):
            bench.note(IGNORED, f"With stop={word!r} it wrote that, and went on.", "Cut the reply yourself.")


def stop_string(bench: Bench) -> None:
    """A reply that ends where the model would not, and goes on once the stop strings are replaced."""
    model, change = bench.reference, f"Remove it: {_where('stop')}"
    for pair in [pair for pair in bench.pairs if not pair.reply.hit_limit]:
        text, chance = pair.reply.content, float(pair.logits[-1].softmax(dim=-1)[model.eos_ids].sum())
        evidence = f"A reply ended after {text[-40:]!r}, where the model ends with a chance of {chance:.1g}."
        longer = bench.ask(pair.prompt, len(pair.logits) + 5, stop=NO_STOP).content if chance < 0.2 else text
        if longer.startswith(text) and longer != text:
            return bench.note(STOP, f"{evidence} With other stops, {longer[len(text) :]!r} follows.", change)
        if chance < 1e-4 and pair.read and WEIGHTS not in [each.cause for each in bench.findings]:
            favourite = model.piece(int(pair.logits[-1].argmax()))
            return bench.note(STOP, f"{evidence} It would write {favourite!r}.", change)
    marks = " ".join([*model.tokenizer.added_tokens_encoder, model.chat("?")])  # these rightly end a turn
    stated = [stop for stop in bench.defaults.get("stop", ()) if not ends_a_turn(stop, marks)]
    if stated:
        bench.note(STOP, f"No reply here met one, but the server says that it stops at {stated}.", change)


def _errors(bench: Bench, pair: Pair) -> list[float]:
    """At each step, the error in the gap between the top two new tokens, which no penalty can have moved."""
    errors = []
    for position, (step, logits) in enumerate(zip(pair.steps, pair.logits, strict=False)):
        top, before = logits.topk(50), bench.before(pair, position) | {""}
        ours = dict(zip(map(bench.reference.piece, top.indices), top.values.tolist(), strict=True))
        new = [each for each in step.top if each.piece not in before and each.prob > 0][:2]
        if len(new) == 2:
            first, second = (ours.get(each.piece, min(ours.values())) for each in new)
            errors.append(abs(math.log(new[0].prob / new[1].prob) - (first - second)))
    return errors


def weights(bench: Bench) -> None:
    """When both sides read the same tokens, only the weights and the arithmetic can part their logprobs."""
    pairs = [pair for pair in bench.pairs if pair.read and 0 <= len(pair.logits) - len(pair.reply.steps) <= 1]
    pairs = [pair for pair in pairs if pair.reply.steps and not pair.reply.thinking]
    each_pair = [_errors(bench, pair) for pair in pairs]
    if sum(map(len, each_pair)) < 10:
        lack = "a prompt that is known, and a longer reply" if bench.top else "logprobs"
        return bench.note(WEIGHTS, f"A small difference cannot be measured without {lack}.")
    error = median(error for errors in each_pair for error in errors)
    evidence = f"The gap between two top logits is typically off by {error:.2g}."
    # A hidden system prompt may have just the right length. The last pair sends one that takes its place.
    is_mended = median(each_pair[-1] or [error]) < min(ROUNDING, error / 4) and not pairs[-1].rendered
    if error > ROUNDING and is_mended:
        bench.note(TEMPLATE, f"{evidence} That goes once a system prompt is sent.", OWN_TEMPLATE)
    elif error > ROUNDING:
        guess = "8 bits or bfloat16" if error < COARSE else "another model, or this one in 4 or 5 bits"
        bench.note(WEIGHTS, f"{evidence} That is too much for float16, and fits {guess}.", OWN_WEIGHTS)


def truncation(bench: Bench) -> None:
    """A prompt that is longer than the server's window must be refused, and a reply must end at its edge."""

    def padded(words: int, tokens: int, later: Messages = ()) -> Stream:
        hot = bench.off | {"temperature": 2}  # or the model may well answer such a prompt with nothing
        return bench.ask([*as_messages(OPEN + " so" * words), *later], tokens, **hot, stop=NO_STOP)

    window = bench.window or 2048
    if window >= bench.reference.window:
        return
    if window > 4096:
        return bench.note(TRUNCATION, f"Its window of {window:,} is slow to fill. Try a prompt of your own.")
    with suppress(TooLong):
        # Ollama drops a whole turn if it can, which shows the cut without minutes of reading.
        later = [{"role": "assistant", "content": "Yes."}, *as_messages(OPEN)]
        read = padded(window + 64, 1, later if bench.server.kind == OLLAMA else ()).prompt_tokens or 0
        if 0 < read < window + 64:
            return bench.note(TRUNCATION, f"Sent {window + 64:,} words, it read {read:,} tokens.", WIDER)
        return bench.note(TRUNCATION, f"No cut was seen in {window + 64:,} words, and no more were tried.")
    if window > 1024:
        return bench.note(TRUNCATION, "It refuses a long prompt. A reply past the window was not tried.")
    with suppress(TooLong):
        reply = padded(window - 2 - (padded(0, 1).prompt_tokens or 0), 8)
        total = (reply.prompt_tokens or 0) + (reply.new_tokens or 0)
        if total > window + 1:
            bench.note(TRUNCATION, f"A reply ran on to token {total:,}, in a window of {window:,}.", WIDER)
        elif not reply.hit_limit:
            bench.note(TRUNCATION, "It refuses a long prompt. No reply reached the window's edge.")


# In order: each experiment, its cause, the most requests that it sends besides one for each prompt, and
# whether it needs a server that obeys the temperature and does not think aloud.
EXPERIMENTS = [
    (cut_prompts, TRUNCATION, 0, False),
    (template, TEMPLATE, 0, False),
    (ignored_cut_offs, IGNORED, 12, False),
    (defaults, SAMPLING, 18, False),
    (stated_defaults, SAMPLING, 0, False),
    (fixed_cut_off, SAMPLING, 3, True),
    (penalty, PENALTY, 0, True),
    (ignored_penalties, IGNORED, 3, True),
    (ignored_ends, IGNORED, 1, True),
    (weights, WEIGHTS, 0, False),
    (stop_string, STOP, 0, True),
    (truncation, TRUNCATION, 3, False),
]
