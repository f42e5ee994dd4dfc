"""Every right answer passes and every wrong one gets its diagnosis, for all the exercises."""

from collections import Counter

import pytest
from checks import answers

from labcourse.checks.assess import assess
from labcourse.checks.engine import exercises, load
from lablib import check
from lablib.errors import CheckFailed

HEADLINE = {"top_p_filter": (4, 12), "sparse_routing": (4, 10)}
MISTAKES = [(e, name) for e in exercises() for name, it in load(e).mistakes.items() if it.variants]


def test_each_exercise_has_enough_answers():
    right, wrong = (Counter(entry[0] for entry in kind) for kind in (answers.RIGHT, answers.WRONG))
    for name in exercises():
        least_right, least_wrong = HEADLINE.get(name, (2, 2))
        assert right[name] >= least_right and wrong[name] >= least_wrong, name


@pytest.mark.parametrize(("name", "answer"), answers.RIGHT)
@pytest.mark.parametrize("seed", [0, pytest.param(2027, marks=pytest.mark.slow)])
def test_a_right_answer_passes(name, answer, seed):
    assert check(name, answer, seed=seed) is None


@pytest.mark.parametrize(("name", "answer", "diagnosis"), answers.WRONG)
def test_a_wrong_answer_gets_its_diagnosis(name, answer, diagnosis):
    with pytest.raises(CheckFailed) as failed:
        check(name, answer)
    assert (failed.value.exercise, failed.value.mistake) == (name, diagnosis), str(failed.value)
    assert len(str(failed.value).splitlines()) <= 20


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_a_known_mistake_fails_under_its_own_name(name, mistake):
    # Not through `check`, which would refuse an imitation for building on the library's version.
    for number, variant in enumerate(load(name).mistakes[mistake].variants):
        failure = assess(load(name), variant).smallest
        assert failure and failure.fault.name == mistake, number


@pytest.mark.slow
@pytest.mark.parametrize("name", ["infer_temperature", "infer_cutoff", "find_window"])
def test_sound_procedures_pass_whatever_the_toys_draw(name):
    for exercise, answer in answers.RIGHT:
        for seed in range(100, 115) if exercise == name else ():
            assert not assess(load(name), answer, seed).smallest, (answer, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", exercises())
def test_an_answer_that_knows_only_the_visible_inputs_fails_at_another_seed(name):
    answer = next(answer for exercise, answer in answers.RIGHT if exercise == name)
    seen, learning = set(), True

    def memorised(*args):
        key = repr([a for a in args if not callable(a) and " at 0x" not in repr(a)])
        if learning:
            seen.add(key)
        return answer(*args) if key in seen else None

    check(name, memorised)
    learning = False
    check(name, memorised)
    with pytest.raises(CheckFailed):
        check(name, memorised, seed=1)
