"""Marks one notebook: follows a worker through it, and decides every verdict in this process.

The worker offers a function at each check of it, before it is replaced, and at the end. Each offer gets the
visible test. Only when all of those are over do the hidden tests begin, so the worker has nothing left to
leak them into.
A hang or a crash ends the worker, and a new one runs the notebook again without whatever caused it.
"""

import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from labcourse.jobs import CRASHES, NOT_ATTEMPTED, READY_MADE, TOO_SLOW, Job, Result, Verdict, cut
from labcourse.notebooks.lesson import Test
from labcourse.runner import trial
from labcourse.runner.remote import LineBroken
from labcourse.runner.supervisor import Supervisor, WorkerLine

UNFINISHED = Verdict("could not be run", "Marking could not get as far as this answer in your notebook.")
# Marking has none of the student's environment variables, other files or GPU.
OWN_MACHINE = re.compile(r"\b(environ|getenv|cuda|mps|listdir|glob|(exists|is_?file|is_?dir)(?=\())\b")
NONSENSE = (KeyError, TypeError, ValueError, IndexError)  # what comes of a worker's forged message
Place = tuple[int, int, int]  # the cell, the statement, and how many offers that statement has made


@dataclass
class Version:
    """An exercise's function as it was at one place in the notebook."""

    place: Place
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    code: str = ""
    doubt: str = ""
    drew: bool = False  # it used a stand-in for a drawing library, or a line that it needs did

    @property
    def passes(self) -> bool:
        return not any(verdict.mistake for verdict in self.verdicts.values())

    @property
    def rank(self) -> tuple[bool, bool, Place]:
        attempted = all(verdict.mistake != NOT_ATTEMPTED for verdict in self.verdicts.values())
        return self.passes and attempted, attempted, self.place


def _undefined(name: str, about: dict[str, Any]) -> Verdict:
    """The verdict on a function that is missing or still the stub, with any sign of why."""
    error = cut(about["error"])
    if error:
        mistake = "syntax error" if "SyntaxError: " in error else "is never defined"
        return Verdict(mistake, f"The cell that defines {name} failed, so it is not defined.\n{error}")
    spare = " or ".join(f"`{cut(each, 60)}`" for each in about["spare"][:3])
    advice = f" If {spare} is your answer, give it the name `{name}`." if spare else ""
    return Verdict(NOT_ATTEMPTED, f"Marking found no finished function named `{name}`.{advice}")


class Judging:
    """All that is known of one notebook so far. It outlives the workers.

    A first, quick marking takes two short cuts. It presumes that a function which passed its last check still
    does at the end, and it runs the hidden tests at the end in the worker itself, and not in a copy each. If
    any hidden test then fails, the notebook is marked again without them, so neither can cost a mark.
    It is also marked again, with real drawing, if answers use the stand-in for that. `drew` names them.
    """

    def __init__(self, job: Job, supervisor: Supervisor, drew: list[str] | None = None) -> None:
        self.job, self.supervisor, self.result = job, supervisor, Result()
        self.is_quick, self.drawing = drew is None, drew or []
        self.tests = {exercise.name: exercise.tests for exercise in job.lesson.exercises}
        self.versions: dict[str, dict[Place, Version]] = {}
        self.chosen: dict[str, Version] | None = None
        self.hidden: dict[str, Verdict] = {}
        self.unchecked: set[Place] = set()  # of versions that were replaced before any check. None counts
        self.skip: dict[tuple[int, int], str] = {}
        self.deaths: Counter[object] = Counter()
        self.place: Place = (0, -1, 0)
        self.testing: tuple[str, Version, dict[str, Verdict], str] | None = None
        self.end = time.monotonic() + job.seconds

    def _orders(self) -> dict[str, Any]:
        """What the worker is told. It holds nothing that the handout does not."""
        lesson = self.job.lesson
        return {
            "cells": self.job.cells,
            "files": {name: data.decode("latin-1") for name, data in self.job.files.items()},
            "exercises": list(self.tests),
            "tests": [(name, test.visible) for name, tests in self.tests.items() for test in tests],
            "given": lesson.given,
            "slow": lesson.slow,
            "draws": bool(self.drawing),
            "classes": re.findall(r"^class (\w+)", lesson.setup, re.MULTILINE),
            "skip": [(*place, why) for place, why in self.skip.items()],
        }

    def run(self) -> Result:
        finished = False
        while not finished and time.monotonic() < self.end:
            started = time.monotonic()
            with self.supervisor.start(self._orders(), self._warm_up) as worker:
                self.end += time.monotonic() - started
                with suppress(LineBroken, *NONSENSE):
                    finished = self._follow(worker)
                    continue
            finished = (self.is_quick and self.chosen is not None) or self._blame(worker)
        drew = [name for name, version in (self.chosen or {}).items() if version.drew]
        if self.is_quick and (drew or self._waiting() or any(each.mistake for each in self.hidden.values())):
            careful = Judging(self.job, self.supervisor, drew)
            careful.skip = self.skip
            return careful.run()
        return self._conclude()

    def _warm_up(self) -> None:
        trial.set_up(self.job.lesson)
        if any("lablib.check" in test.source for tests in self.tests.values() for test in tests):
            from labcourse.checks.engine import exercises, load

            for name in self.tests.keys() & exercises().keys():
                load(name)  # outside any answer's time

    def _follow(self, worker: WorkerLine) -> bool:
        """Follow one run of the notebook. Returns whether marking is over."""
        self.place, self.testing = (0, -1, 0), None
        is_replay = self.chosen is not None
        while time.monotonic() < self.end:
            message = worker.receive()
            if "at" in message:
                place = int(message["at"][0]), int(message["at"][1]), 0
                if place[0] < self.place[0] or place[0] > len(self.job.cells):
                    raise LineBroken
                self.place = place
                worker.allow(self.job.timeout)
                continue
            self.place = (*self.place[:2], self.place[2] + 1)
            at_end = self.place[0] == len(self.job.cells)
            names = list(self.tests) if at_end else [str(message["meet"][0])]
            if at_end and self.chosen is None and self.is_quick:
                self._presume([name for name in names if name in message["unchanged"]])
            self.unchecked |= set() if message["counts"] or at_end else {self.place}
            passed = [self._visible(worker, name) for name in names]
            if at_end and self.chosen is None:
                self.chosen = self._choose()
            for name, test in self._waiting():
                if name in names and self.chosen and self.chosen[name].place == self.place:
                    self._test(worker, name, test, self.chosen[name], hidden=True)
            if at_end or (is_replay and not self._waiting()):
                return is_replay or not self._waiting()
            worker.allow(self.job.timeout)
            worker.send(passed=all(passed))
        return True

    def _presume(self, names: list[str]) -> None:
        for name in names:
            versions = self.versions.get(name, {})
            if versions and versions[max(versions)].passes and self.place not in versions:
                last = versions[max(versions)]
                versions[self.place] = replace(last, place=self.place, verdicts=dict(last.verdicts))

    def _visible(self, worker: WorkerLine, name: str) -> bool:
        if not name.isidentifier():
            return False
        versions = self.versions.setdefault(name, {})
        if self.chosen is None:
            version = versions.setdefault(self.place, Version(self.place))
            # A demo may use a function that the student has copied from another lesson.
            other = f"import lablib\nlablib.check({name!r}, {name})"
            tests = self.tests.get(name, (Test("", 0, other, other),))
            for test in [test for test in tests if test.visible] or tests[:1]:
                if test.id not in version.verdicts:
                    self._test(worker, name, test, version, hidden=False)
        return self.place in versions and versions[self.place].passes

    def _choose(self) -> dict[str, Version]:
        """The last version that passes the visible test, or else the last. Hidden tests have no say."""
        tried = {name: [v for v in self.versions.get(name, {}).values() if v.verdicts] for name in self.tests}
        tried = {name: [v for v in found if v.place not in self.unchecked] for name, found in tried.items()}
        return {name: max(found, key=lambda each: each.rank) for name, found in tried.items() if found}

    def _waiting(self) -> list[tuple[str, Test]]:
        """The hidden tests that could still earn a mark."""
        return [
            (name, test)
            for name, version in (self.chosen or {}).items()
            for test in self.tests[name]
            if test.has_hidden_part and test.id not in self.hidden and version.rank[1]
            if not version.verdicts.get(test.id, Verdict()).mistake
        ]

    def _test(self, worker: WorkerLine, name: str, test: Test, version: Version, hidden: bool) -> None:
        verdicts = self.hidden if hidden else version.verdicts
        self.testing = name, version, verdicts, test.id
        namespace = trial.set_up(self.job.lesson)
        worker.allow(self.job.timeout)
        worker.send(test=name, apart=not (hidden and self.is_quick and self.place[0] == len(self.job.cells)))
        about = worker.receive()
        if not hidden:
            version.code = cut(about["code"], 25_000)
        peer = trial.Testing(worker, namespace, name, hidden and not self.job.reveal)
        peer.may_look_inside = name not in self.job.data_only
        alike = [each for each in self.versions[name].values() if each.code == version.code]
        hung = [each.verdicts.get(test.id) for each in alike]
        verdict = next((each for each in hung if each and each.mistake == TOO_SLOW), None)
        if not verdict and "answer" in about:
            source = test.hidden_run if hidden else test.visible
            verdict = trial.run(peer, namespace, name, source, about["answer"])
        if not verdict or (verdict.mistake == NOT_ATTEMPTED and not hidden):
            verdict = UNFINISHED if hidden else _undefined(name, about)
        if verdict.mistake:
            skipped = about["skipped"] or (about["other_skipped"] if "NameError" in verdict.mistake else [])
            # A later cell may have given a model's name to something else, and so hidden the cause.
            version.doubt = next((each.doubt for each in alike if each.doubt and not each.passes), "")
            for builtin in about["hidden"]:
                version.doubt = f"uses `{cut(builtin, 60)}`, to which a cell has given another meaning"
            if skipped:
                version.doubt = f"needs a line that marking could not run: {cut(skipped[0], 250)}"
            if peer.lacked:
                version.doubt = f"needs something that marking lacks: {peer.lacked}"
            if version.doubt and not hidden:
                verdict = replace(verdict, message=f"{verdict.message}\n\nYour answer {version.doubt}.")
        if peer.looked_inside:
            self.result.looked_inside.append(name)
        verdicts[test.id] = verdict
        worker.allow(self.job.timeout)
        worker.send(done=True)
        reply = worker.receive()
        if "back" not in reply:
            raise LineBroken
        version.drew |= not hidden and bool(about["drew"] or reply.get("drew"))
        self.testing = None

    def _blame(self, worker: WorkerLine) -> bool:
        """Note what ended a worker, so that the next one leaves it out. Returns whether marking is over."""
        if self.testing and self.testing[3] in self.testing[2]:
            return False  # the test had its verdict, and will not be run again
        key = self.place, self.testing and (self.testing[3], self.testing[2] is self.hidden)
        self.deaths[key] += 1
        # A death that the notebook causes comes again at the same place. A kill from outside gets more tries.
        if not worker.timed_out and self.deaths[key] < (4 if worker.was_killed else 2):
            return False
        killed = worker.was_killed and not worker.timed_out
        self.result.try_again |= killed and bool(self.testing)
        if self.testing:
            _, version, verdicts, test = self.testing
            if worker.timed_out:
                advice = f"Stopped after {self.job.timeout} s. Look for a loop that never ends."
                verdicts[test] = Verdict(TOO_SLOW, advice)
            else:
                verdicts[test] = Verdict(CRASHES, "Python stopped while it ran this answer.")
            if killed:
                version.doubt = "was killed each time that it ran, perhaps for want of memory"
            return False
        if self.place[:2] in self.skip or self.place[0] == len(self.job.cells):
            return True  # there is nothing more to leave out
        timeout = f"it was stopped after {self.job.timeout} s"
        self.skip[self.place[:2]] = timeout if worker.timed_out else "it crashed, or filled the memory"
        return False

    def _doubt(self, name: str, version: Version, mistakes: set[str]) -> str:
        """Why these mistakes may be marking's, and not the answer's."""
        if UNFINISHED.mistake in mistakes or self.chosen is None:
            return "could not be marked in full, as the notebook did not run to its end"
        if version.doubt:
            return version.doubt
        replaced = [each for place, each in self.versions.get(name, {}).items() if place in self.unchecked]
        if not version.passes and any(each.verdicts and each.passes for each in replaced):
            return "has a version that passes, which a later cell replaces before any check"
        if TOO_SLOW in mistakes:
            cause = "because it draws" if name in self.drawing else "because this machine is slower"
            return f"ran out of time after {self.job.timeout} s, perhaps only {cause}"
        if CRASHES in mistakes:
            return "ended Python, perhaps at one of marking's limits"
        imported = [data for file, data in self.job.files.items() if Path(file).stem in version.code]
        word = OWN_MACHINE.search(version.code + "\n" + b"\n".join(imported).decode("latin-1"))
        is_tested = mistakes - {NOT_ATTEMPTED, READY_MADE}
        return f"may depend on the student's own machine (`{word[0]}`)" if word and is_tested else ""

    def _conclude(self) -> Result:
        result, chosen = self.result, self._choose() if self.chosen is None else self.chosen
        for name, tests in self.tests.items():
            version = chosen.get(name, Version(self.place))
            found = {}
            for test in tests:
                visible = version.verdicts.get(test.id, Verdict() if not test.visible else UNFINISHED)
                hidden = self.hidden.get(test.id, UNFINISHED) if test.has_hidden_part else visible
                found[test.id] = visible if visible.mistake else replace(hidden, printed=visible.printed)
            # Either of these is true of the whole answer, whichever test showed it.
            whole = [each for each in found.values() if each.mistake == READY_MADE]
            whole += [each for each in version.verdicts.values() if each.mistake == NOT_ATTEMPTED]
            result.verdicts |= dict.fromkeys(found, whole[0]) if whole else found
            result.answers[name] = version.code
            result.passed_visible += [name] if version.verdicts and version.passes else []
            mistakes = {result.verdicts[test.id].mistake for test in tests} - {""}
            doubt = self._doubt(name, version, mistakes) if mistakes else ""
            result.doubts |= {name: doubt} if doubt else {}
        return result
