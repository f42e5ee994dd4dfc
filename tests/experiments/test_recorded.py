import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import lablib
from lablib.backends.transformers import Transformers
from lablib.errors import BadInput
from lablib.experiments import context, recorded
from lablib.experiments.prompts import as_request
from lablib.experiments.recorded import FOLDER, read_recordings
from lablib.prompting import build_prompt, extract_answer
from lablib.thinking import verify_steps

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benchmarks"))
import record  # noqa: E402


def recording_of(name):
    lesson, size = name.split(":")
    return read_recordings(lesson)[f"SmolLM2-{size}"]


def test_every_file_has_its_command_and_all_are_small():
    files = [file for file in FOLDER.rglob("*") if file.is_file()]
    assert len(files) == len(record.PLAN) + 1 and sum(file.stat().st_size for file in files) < 5_000_000


@pytest.mark.parametrize("name", record.PLAN)
def test_a_recording_says_how_it_was_made(name):
    recording = recording_of(name)
    assert re.fullmatch("[0-9a-f]{40}", recording.origin["revision"])
    assert recording.origin["command"].endswith(name)
    assert {each.seed for each in recording.records} == set(record.PLAN[name][0])
    for each in recording.records:
        assert each.reply.model == recording.name and recording.name.endswith("(recorded)")
        assert len(each.reply.logprobs) == each.reply.new_tokens <= each.max_new_tokens


@pytest.mark.slow
def test_opening_one_needs_no_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "from lablib.experiments.recorded import *; print(*read_recordings('context_rot'))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["SmolLM2-135M", "SmolLM2-360M", "SmolLM2-1.7B"]


def test_an_unknown_lesson_is_refused():
    with pytest.raises(BadInput, match="Choose from: .*prompting"):
        read_recordings("../experiments")


def test_the_readers_own_function_does_the_marking():
    recording, arm = recording_of("prompting:360M"), "few-shot, chain of thought"
    assert any(each.correct for each in recording.attempts(extract_answer)[arm])
    assert not any(each.correct for each in recording.attempts(lambda text: None)[arm])


def test_lesson_6_asks_live_what_was_recorded():
    cells = {cell.id: cell.source for cell in nbformat.read(ROOT / "solutions/06_prompting.ipynb", 4).cells}
    lesson = {"lablib": lablib, "build_prompt": build_prompt, "build": build_prompt}
    exec(re.search("^NO_WORKING = .*", cells["cell-05"], re.MULTILINE)[0], lesson)
    for source in cells["cell-10"], cells["arms"].partition("\n")[2], cells["dots"].partition("\n")[0]:
        exec(source, lesson)
    attempts = recording_of("prompting:360M").attempts(extract_answer)
    assert len(lesson["arms"]) == 5
    for arm, (template, stop) in lesson["arms"].items():
        for each in attempts[arm]:
            question = each.problem.question
            assert as_request(template(question), stop, 0, question) == each.request


def test_lesson_12_asks_live_what_was_recorded_and_can_follow_its_search():
    cells = {
        cell.id: cell.source for cell in nbformat.read(ROOT / "solutions/12_thinking_longer.ipynb", 4).cells
    }
    lesson = {"sound": lambda text, problem: verify_steps(text, int(problem.question.split()[3]))}
    exec(cells["examples"] + "\n" + cells["search"].partition("\n\n\n")[0], lesson)
    assert lesson["examples"] == record.EXAMPLES
    texts = {}
    for each in recording_of("thinking:360M").attempts()["search"]:
        text = texts.get(each.problem, "")
        assert each.request.begin == text.strip()
        texts[each.problem] = lesson["extended"](text, each)
    assert len(texts) == 198


def test_a_recorded_probe_is_its_haystack_and_its_question():
    for recording in read_recordings("context_rot").values():
        for probes in recording.probes().values():
            for probe in probes:
                assert probe.request == context.plain(probe.haystack.chunks, probe.fact)
                assert probe.fact in probe.haystack.asked and probe.fact.sentence in probe.haystack.chunks


@pytest.mark.slow
def test_an_interrupted_recording_goes_on_where_it_was(tmp_path, monkeypatch):
    made = []

    def lesson(llm, seed):
        for arm, make in list(record.context_rot(llm, seed))[:2]:

            def small(arm=arm, make=make):
                made.append(arm)
                if len(made) == 2:
                    raise KeyboardInterrupt
                return make.func(1, 120, 2, 2)

            yield arm, small

    for module in record, recorded:
        monkeypatch.setattr(module, "FOLDER", tmp_path)
    monkeypatch.setitem(record.LESSONS, "toy", lesson)
    monkeypatch.setitem(record.PLAN, "toy:135M", ((1,), ()))
    with pytest.raises(KeyboardInterrupt):
        record.record_run("toy:135M")
    record.record_run("toy:135M")
    assert made == ["short", "25 facts", "25 facts"]
    assert [len(probes) for probes in recording_of("toy:135M").probes().values()] == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("size", ["135M", "360M", "1.7B"])
def test_the_model_still_writes_what_was_recorded(size):
    recordings = [recording_of(name) for name in record.PLAN if name.endswith(size)]
    llm = Transformers(recordings[0].origin["model"])
    last_of_each_arm = {(n, each.arm): each for n, one in enumerate(recordings) for each in one.records}
    replayed = sorted(last_of_each_arm.values(), key=lambda each: each.reply.prompt_tokens)
    try:
        for each in replayed[:3] if size == "1.7B" else replayed:
            tokens = min(each.max_new_tokens, 12)
            (reply,) = llm.replies([each.request], each.sampler, tokens)
            assert reply.prompt_tokens == each.reply.prompt_tokens
            assert reply.text and each.reply.text.startswith(reply.text.rstrip())
            assert reply.logprobs == pytest.approx(each.reply.logprobs[:tokens], abs=0.01)
    finally:
        del llm
        lablib.unload()
