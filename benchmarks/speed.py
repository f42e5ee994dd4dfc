"""lablib against what one would otherwise use, side by side in one run: `python benchmarks/speed.py`.

The two sides take turns. It expects the models on disk (`lablib fetch`). To run only some parts, name them:
filters, decoding, starting, peer, constraints, speculation, heatmap. The part `targets` takes about 5
minutes: it has only the rows for which there is a target, with replies of 30 tokens.
"""

import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx
import peers
import torch
import transformers

import lablib
from lablib import Draft, Sampler, settings
from lablib.backends.transformers import Transformers
from lablib.experiments import context
from lablib.fast import packed
from lablib.models import hub
from lablib.models.trace import Trace
from lablib.sampling import top_p_filter

PROMPT = "The key innovation of the transformer architecture is"
TOKENS, FEW_TOKENS, SAMPLES, BEAMS = 50, 30, 16, 5
NAMES = {settings.BASE_MODEL: "GPT-2", settings.CHAT_MODEL: "SmolLM2-360M"}
CODE = '''def total_price(items, tax):
    """The price of an order, with tax and a discount for large orders."""
    result = 0
    for item in items:
        result += item["price"] * item["count"]
    if result > 100:
        result = result - 10
    return round(result * (1 + tax), 2)'''
EDIT = f"```python\n{CODE}\n```\nRewrite this code with the function named `order_total`."


def seconds(work: Callable[[], object], tidy: Callable[[], object] = gc.collect) -> float:
    tidy()  # so that neither side pays for what the other left behind
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(work: str, against: str, ours: float, theirs: float) -> None:
    print(f"| {work} | {against} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.2f}× |", flush=True)


def race(
    work: str,
    against: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    turns: int,
    tidy: Callable[[], object] = gc.collect,
) -> None:
    times = [(seconds(ours, tidy), seconds(theirs, tidy)) for _ in range(turns)]
    report(work, against, *map(statistics.median, zip(*times, strict=True)))


def filters() -> None:
    gpt2 = lablib.load(settings.BASE_MODEL, "cpu")
    text = lablib.generate(gpt2, PROMPT, Sampler(top_p=0.9), 32)
    logits, warper = gpt2.logits(text.ids), transformers.TopPLogitsWarper(0.9)
    for temperature in 1.0, 1.5:
        rows = logits / temperature
        for name, batches in ("one by one", rows.split(1)), ("as a batch", [rows]):
            race(
                f"`top_p_filter`, {len(rows)} rows {name}, T = {temperature}",
                "`TopPLogitsWarper`",
                lambda batches=batches: [top_p_filter(batch, 0.9) for batch in batches],
                lambda batches=batches: [warper(None, batch) for batch in batches],
                15,
            )


def stock_copy(name: str) -> Any:
    """The model as transformers loads it, with nothing of lablib's in it."""
    return transformers.AutoModelForCausalLM.from_pretrained(hub.download(name), dtype=torch.float32)


def race_decoding(name: str, tokens: int, with_beams: bool) -> None:
    model, stock = lablib.load(name, "cpu", torch.float32), stock_copy(name)
    label = f"{NAMES[name]}, {tokens} tokens"
    inputs = model.tokenizer(PROMPT, return_tensors="pt")
    generate = partial(stock.generate, **inputs, max_new_tokens=tokens, pad_token_id=model.eos_ids[0])

    def require_the_same(ours: Trace, theirs: torch.Tensor) -> None:
        if [*ours.prompt_ids, *ours.ids] != theirs[0].tolist():
            raise SystemExit(f"The two sides wrote different texts with {label}.")

    greedy = partial(lablib.generate, model, PROMPT, max_new_tokens=tokens)
    require_the_same(greedy(), generate())
    race(f"{label}, one greedy run", "`generate`", greedy, generate, 9)
    matrices = [each.detach() for each in stock.parameters() if each.ndim == 2] * len(greedy().steps)
    race("The same", "only reading the weights", greedy, lambda: [each.sum() for each in matrices], 9)
    samples = partial(lablib.generate_batch, model, [PROMPT] * SAMPLES, Sampler(top_p=0.9), tokens)
    stock_samples = partial(generate, do_sample=True, top_p=0.9, top_k=0, num_return_sequences=SAMPLES)
    race(f"{label}, {SAMPLES} top-p samples", "`generate`", samples, stock_samples, 5)
    if with_beams:
        beams = partial(lablib.beam_search, model, PROMPT, BEAMS, tokens)
        stock_beams = partial(generate, num_beams=BEAMS, early_stopping=True)
        require_the_same(beams().best, stock_beams())
        race(f"{label}, {BEAMS} beams", "`generate`", beams, stock_beams, 3)


def decoding() -> None:
    for name in NAMES:
        race_decoding(name, TOKENS, with_beams=True)


def race_starting(name: str, work: str, rows: int, tokens: int, turns: int) -> None:
    """From weights that are in the disk's cache. Each side's model outlives its timing, and is then freed."""
    held = []

    def ours() -> None:
        model = lablib.load(name, "cpu", torch.float32)
        lablib.generate_batch(model, [PROMPT] * rows, Sampler(top_p=0.9), tokens)

    def theirs() -> None:
        tokenizer, stock = transformers.AutoTokenizer.from_pretrained(hub.download(name)), stock_copy(name)
        held.extend([tokenizer, stock])
        options = {"do_sample": True, "top_p": 0.9, "top_k": 0, "num_return_sequences": rows}
        stock.generate(
            **tokenizer(PROMPT, return_tensors="pt"), **options, max_new_tokens=tokens, pad_token_id=0
        )

    def tidy() -> None:
        held.clear()
        lablib.unload()

    race(f"{NAMES[name]}, loading and {work}", "transformers", ours, theirs, turns, tidy)


def race_programs(name: str, work: str, tokens: int) -> None:
    """Each side is a new process, so the time includes its imports."""

    def program(code: str) -> Callable[[], object]:
        command = [sys.executable, "-c", f"import sys; folder, prompt = sys.argv[1:]; {code}"]
        return partial(
            subprocess.run, [*command, hub.download(name), PROMPT], check=True, capture_output=True
        )

    ours = f"import lablib; lablib.generate(lablib.load(folder, 'cpu'), prompt, max_new_tokens={tokens})"
    theirs = (
        "from transformers import AutoModelForCausalLM, AutoTokenizer; "
        "inputs = AutoTokenizer.from_pretrained(folder)(prompt, return_tensors='pt'); "
        "model = AutoModelForCausalLM.from_pretrained(folder, dtype='float32'); "
        f"model.generate(**inputs, max_new_tokens={tokens}, pad_token_id=0)"
    )
    race(f"{NAMES[name]}, a new process to {work}", "transformers", program(ours), program(theirs), 5)


def starting() -> None:
    for name in NAMES:
        race_programs(name, f"the end of {TOKENS} tokens", TOKENS)
        race_starting(name, f"the first {SAMPLES} samples", SAMPLES, TOKENS, turns=3)


def targets() -> None:
    for name in NAMES:
        race_programs(name, "the first token", 1)
        race_starting(name, "the first token", 1, 1, turns=5)
    race_decoding(settings.BASE_MODEL, FEW_TOKENS, with_beams=False)


def peer() -> None:
    """Ollama has no converter for GPT-2, so this is SmolLM2 alone."""
    if not (peers.OLLAMA and peers.LLAMA_SERVER):
        raise SystemExit("This part needs `ollama` and `llama-server`. .ci/run shows how to install them.")
    model = lablib.load(settings.CHAT_MODEL, "cpu", torch.float32)
    greedy = partial(lablib.generate, model, PROMPT, max_new_tokens=TOKENS)

    def post(url: str, **body: Any) -> Any:
        return httpx.post(f"http://{url}", json=body | {"prompt": PROMPT}, trust_env=False, timeout=99).json()

    with (
        peers.ollama(settings.CHAT_MODEL) as (ollama, weights),
        peers.llama_server(weights, "--ctx-size", "512") as llama,
    ):
        options = {"temperature": 0, "repeat_penalty": 1, "num_predict": TOKENS}
        servers = {
            "`llama-server`": lambda: post(f"{llama}/completion", n_predict=TOKENS, temperature=0)["content"],
            "Ollama": lambda: post(
                f"{ollama}/api/generate", model="peer", raw=True, stream=False, options=options
            )["response"],
        }
        for name, theirs in servers.items():
            same = "the same text" if theirs() == greedy().text else "another text"
            race(f"SmolLM2-360M, one greedy run ({same})", f"{name}, `float16`", greedy, theirs, 3)


def constraints() -> None:
    """The time for 50 steps. The schema asks for more than fits in them, so that no reply ends early."""
    fields = {"name": {"type": "string"}, "age": {"type": "integer"}}
    person = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
    schema = lablib.JsonSchema({"type": "array", "items": person, "minItems": 20})
    for name, label in NAMES.items():
        model = lablib.load(name, "cpu", torch.float32)
        for rows in 1, SAMPLES:
            free = partial(lablib.generate_batch, model, ["1, 2, 3, 4, 5, 6,"] * rows, max_new_tokens=TOKENS)
            held = partial(free, constraint=schema)
            if any(trace.ended != "length" for trace in free() + held()):
                raise SystemExit("A reply ended early, so the two sides took different numbers of steps.")
            race(
                f"{label}, a batch of {rows} with a schema",
                "the same with none",
                held,
                free,
                5 if rows == 1 else 3,
            )


def speculation() -> None:
    """The edit's 85 tokens, prefill included, by SmolLM2-360M. The draft model is SmolLM2-135M."""
    model, small = (lablib.load(name, "cpu") for name in (settings.CHAT_MODEL, settings.SMALL_MODEL))
    prompt, stock = torch.tensor([model.encode(model.chat(EDIT))]), stock_copy(settings.CHAT_MODEL)
    plain = partial(lablib.generate, model, prompt[0].tolist(), max_new_tokens=85)
    generate = partial(stock.generate, prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=85)
    ways = {
        "lookup": (Draft(length=10), {"prompt_lookup_num_tokens": 10}),
        "a draft model": (Draft(small, 4), {"assistant_model": stock_copy(settings.SMALL_MODEL)}),
    }
    wanted = plain().ids
    for way, (draft, options) in ways.items():
        ours, theirs = partial(plain, draft=draft), partial(generate, **options)
        if not wanted == ours().ids == theirs()[0, prompt.shape[1] :].tolist():
            raise SystemExit(f"With {way}, the texts differ.")
        race(f"A code edit, with {way}", "lablib's plain loop", ours, plain, 5)
        race("The same", f"`generate` with `{next(iter(options))}`", ours, theirs, 3)


def heatmap() -> None:
    backend = Transformers(settings.SMALL_MODEL, "cpu", torch.float32)
    builder = context.Builder(backend)
    ours = theirs = 0.0
    with tempfile.TemporaryDirectory() as os.environ["LABLIB_CACHE"]:
        for stack in [builder.haystack(length, 10, seed=0) for length in (300, 800, 2000, 5000)]:
            start = time.perf_counter()
            probes = context.probe(backend, [stack])
            middle = time.perf_counter()
            prompts = [backend.model.chat(probe.request.message, probe.request.begin) for probe in probes]
            fresh = [lablib.generate(backend.model, prompt, max_new_tokens=4).text for prompt in prompts]
            ours, theirs = ours + middle - start, theirs + time.perf_counter() - middle
            if fresh != [probe.reply.text for probe in probes]:
                raise SystemExit("The two sides of the heatmap gave different replies.")
    report("The heatmap, one text a length", "each prompt afresh", ours, theirs)


def main() -> None:
    transformers.logging.disable_progress_bar()
    parts = {
        part.__name__: part for part in (filters, decoding, starting, peer, constraints, speculation, heatmap)
    }
    wanted = sys.argv[1:] or [*parts]
    parts["targets"] = targets
    if not set(wanted) <= set(parts):
        raise SystemExit(__doc__)
    print(f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.get_num_threads()} threads")
    print(f"{packed.status()}\n\n| Work | Against | lablib | The other | Ratio |\n|---|---|---|---|---|")
    for name in wanted:
        parts[name]()


if __name__ == "__main__":
    main()
