"""Real servers, healthy and with several faults at once. benchmarks/diagnose.py plants each fault alone."""

from importlib import import_module
from pathlib import Path

import pytest
from needs import need

import lablib
from lablib import settings
from lablib.diagnosis.causes import IGNORED, PENALTY, SAMPLING, STOP, TEMPLATE, TRUNCATION, WEIGHTS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def planting(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        campaign = import_module("diagnose")
    need(campaign.peers.OLLAMA and campaign.peers.LLAMA_SERVER, "Ollama or llama-server is not installed")
    folder = tmp_path_factory.mktemp("planted")
    with campaign.peers.ollama(settings.SMALL_MODEL) as (host, weights):
        yield lambda *case: campaign.planted(campaign.Case(*case), host, weights, folder)


@pytest.mark.parametrize(
    ("server", "causes", "changes", "precision", "said"),
    [
        ("Ollama", set(), {}, "", "No cause"),
        (
            "Ollama",
            {TEMPLATE, TRUNCATION, WEIGHTS},
            {"SYSTEM": "Be brief.", "num_ctx": 200},
            "q4_K_M",
            "+Be brief.",
        ),
        (
            "llama-server",
            {PENALTY, SAMPLING, STOP},
            {"--repeat-penalty": 1.2, "--top-k": 5, "--reverse-prompt": "."},
            "F32",
            "The server's own is 5.",
        ),
        ("Ollama", {TRUNCATION}, {"num_predict": 12}, "", "num_predict is 12"),
        (
            "llama-server",
            {IGNORED, PENALTY, TRUNCATION},
            {"--ignore-eos": "", "--dry-multiplier": 0.8, "--predict": 256},
            "F32",
            "num_predict is 256",
        ),
    ],
    ids=["healthy", "Ollama", "llama-server", "a default limit", "settings beyond the API"],
)
def test_every_planted_fault_is_named_and_no_other(server, causes, changes, precision, said, planting, small):
    with planting(server, "", causes, changes, precision) as planted:
        result = lablib.diagnose(planted, small)
    assert set(result.causes) == causes and said in str(result), str(result)


def test_a_begun_reply_and_a_character_cut_at_the_limit_are_no_faults(planting, small):
    begun = [{"role": "user", "content": "Name a city."}, {"role": "assistant", "content": "One city is"}]
    with planting("llama-server", "", set(), {}, "F32") as planted:
        result = lablib.diagnose(planted, small, [begun, "请用中文介绍一下北京的天气。"], max_new_tokens=8)
    assert result.pairs[1].wanted.text.endswith("\ufffd") and result.pairs[0].prompt.begin
    assert result.summary == "No cause was found.\nNo greedy reply parts from the model's.", str(result)
