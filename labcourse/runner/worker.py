"""Runs one student's notebook from top to bottom, and lets the judge call the answers in it.

All of this shares a process with the student's code, so the judge trusts none of it.
"""

import ast
import asyncio
import builtins
import difflib
import inspect
import os
import random
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import lablib
from labcourse.checks import readymade
from labcourse.jobs import cut
from labcourse.notebooks.statements import Event, Statement, behind, split
from labcourse.runner import switched_off
from labcourse.runner.remote import Channel, Peer, is_out_of_memory, seed_generators
from labcourse.runner.sandbox import can_fork, end_with_parent, exit_code
from labcourse.runner.switched_off import Inert, ModelsOff
from labcourse.runner.wire import Codec
from lablib.errors import CheckFailed, describe

CODE_CHARS = 20_000
ABSENT = object()
SERVED = 87  # the exit code of a copy that saw its test out. An answer that exits is likelier to say 0
DREW = 88  # the same, where the answer used a stand-in for a drawing library
# Errors that come of being marked, and that the student's own run would not have had.
NOT_THE_STUDENTS = (ModelsOff, ImportError, OSError, EOFError)
SET_STATE: dict[str, Callable[[Any], object]] = {
    "random": random.setstate,
    "numpy": lambda state: import_module("numpy.random").set_state(state),
    "torch": lambda state: import_module("torch").set_rng_state(state),
}


def make_shell() -> InteractiveShell:
    """IPython's own shell, for the magics."""
    switched_off.switch_off()
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    timeit = shell.find_line_magic("timeit")

    def once(line: str = "", cell: str | None = None) -> Any:
        line = re.sub(r"^(\s*-[nr]\s*\d+)+", "", line)
        return timeit(f"-n1 -r1 {line}", cell, local_ns=shell.user_ns)

    shell.register_magic_function(once, "line_cell", "timeit")
    return shell


def warm_up(cells: list[str]) -> None:
    """Parse a handout's cells and import what they import, once for a whole class."""
    for statement in (each for cell in cells for each in split(cell)[1]):
        _ = statement.key, statement.binds, statement.reads, statement.may_change
        if statement.node and isinstance(statement.node, ast.Import | ast.ImportFrom):
            with suppress(Exception):
                exec(statement.source, {})
    if any("lablib.yours_or_ours" in cell for cell in cells):
        for module in readymade.MATHS:
            import_module(module)


class _Answering(Peer):
    """The worker's end of a test."""

    def __init__(self, channel: Channel, namespace: dict[str, Any], shared: list[str], answer: Any) -> None:
        super().__init__(channel, {name: namespace.get(name) for name in shared})
        self.answer, self.pid = answer, os.getpid()

    def perform(self, request: dict[str, Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        """Do it under the judge's `conditions`."""
        # Decoding the state of a library that the notebook does not use would import it, on the test's time.
        for name in filter(sys.modules.__contains__, request["random"]):
            SET_STATE[name](Codec(self).decode(request["random"][name]))
        if "torch" in sys.modules:
            sys.modules["torch"].set_grad_enabled(request["grad"])
        try:
            return readymade.guarded(super().perform, request["off_limits"])(request, args, kwargs)
        finally:
            if os.getpid() != self.pid:  # the answer forked, and only one process may reply
                os._exit(0)


class Run:
    """`job` holds the notebook's cells and files, and what the handout shows. The judge writes it."""

    def __init__(self, shell: InteractiveShell, channel: Channel, job: dict[str, Any]) -> None:
        self.shell, self.channel, self.job = shell, channel, job
        self.namespace, self.pid = shell.user_ns, os.getpid()
        self.history: list[Event] = []
        self.given = {each.key for cell in job["given"] for each in split(cell)[1]}
        tests = [(name, each) for name, test in job["tests"] for each in split(test)[1]]
        self.tests = {each.key: name for name, each in tests if name in each.reads}
        self.offered: dict[str, Any] = {}  # each exercise's last function
        self.passed: dict[str, bool] = {}  # its verdict, until a line of the student's might change that

    def _check(self, name: str, answer: Any, **_: Any) -> None:
        if not (self._last_verdict(name, answer) or self.meet({name: answer})):
            raise CheckFailed(f"{name}: not yet")

    def _yours_or_ours(self, name: str, answer: Any) -> Any:
        passed = self._last_verdict(name, answer)
        if self.meet({name: answer}) if passed is None else passed:
            return answer
        for module in readymade.MATHS:
            import_module(module)
        return next(readymade.library_versions([name]))

    def _last_verdict(self, name: str, answer: Any) -> bool | None:
        return self.passed.get(name) if self.offered.get(name) is answer else None

    def _current(self, name: str) -> Any:
        return self.namespace.get(name, ABSENT)

    def to_the_end(self) -> None:
        for name, text in self.job["files"].items():
            with suppress(OSError):
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(text.encode("latin-1"))
        sys.path[:0] = "", os.getcwd()  # the first follows %cd
        if self.job["draws"]:
            switched_off.draw_for_real()
        vars(lablib).update(check=self._check, yours_or_ours=self._yours_or_ours)
        seed_generators()  # so that a second run meets the same functions
        skipped = {(cell, place): why for cell, place, why in self.job["skip"]}
        for number, cell in enumerate(self.job["cells"]):
            self.channel.send(at=[number, -1])
            if (number, -1) in skipped:
                continue
            if "IPython.extensions.autoreload" in sys.modules:  # it does its work between cells
                self.shell.events.trigger("post_execute")
                self.shell.events.trigger("pre_run_cell", None)
            python, statements = split(cell)
            filename = self.shell.compile.cache(python, number)
            for place, statement in enumerate(statements):
                why = skipped.get((number, place), "")
                if cell.strip() in self.job["slow"] and not statement.is_instant:
                    why = "it is part of a slow demo"
                self.channel.send(at=[number, place])
                self._step(statement, filename, why)
        self.channel.send(at=[len(self.job["cells"]), 0])
        self.meet({name: self._current(name) for name in self.job["exercises"]})

    def _step(self, statement: Statement, filename: str, skipped: str) -> None:
        is_given, error = statement.key in self.given, statement.fault
        if not is_given:
            self.passed.clear()
        if statement.key in self.tests:  # the judge runs this line, where the answer can do no harm
            name = self.tests[statement.key]
            if not (skipped or self._last_verdict(name, self._current(name)) is not None):
                self.meet({name: self._current(name)})
            return
        self._offer_before_rebinding(statement)
        count, models, missing = Inert.uses, ModelsOff.count, ""
        try:
            if statement.node and not skipped:
                with self.shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), self.shell.builtin_trap:
                    code = self.shell.compile(ast.Module([statement.node], []), filename, "exec")
                    result = eval(code, self.namespace)
                    if code.co_flags & inspect.CO_COROUTINE:
                        asyncio.run(result)
        except BaseException as raised:
            if self.channel.broken:
                raise
            if is_out_of_memory(raised):  # what it took stays taken, so the next worker must leave it out
                os._exit(1)
            error, missing = describe(raised), str(raised.name) if isinstance(raised, NameError) else ""
            skipped = f"{type(raised).__name__}: {raised}" if isinstance(raised, NOT_THE_STUDENTS) else ""
        skipped = skipped or ("it caught ModelsOff" if ModelsOff.count > models else "")
        if isinstance(statement.node, ast.Try) and not (is_given or skipped or error):  # or a failed import
            unset = statement.binds - self.namespace.keys() - {each.name for each in statement.node.handlers}
            skipped = f"it left {min(unset)} undefined" if unset else ""
        if os.getpid() != self.pid:  # the line forked, and only one process may go on
            os._exit(0)
        self.history.append(Event(statement, is_given, error, skipped, Inert.uses > count, missing))

    def _offer_before_rebinding(self, statement: Statement) -> None:
        """A student may have run their own version, and not the stub or the older try below it."""
        for name in sorted(statement.binds.intersection(self.job["exercises"])):
            last = next((each for each in reversed(self.history) if name in each.statement.binds), None)
            is_theirs = last and not (last.is_given or last.statement.is_stub)
            if is_theirs and self.offered.get(name, ABSENT) is not self._current(name):
                self.meet({name: self._current(name)}, counts=False)
                del self.passed[name]

    def meet(self, answers: dict[str, Any], counts: bool = True) -> bool:
        """Offer these answers to the judge, for as many tests as it likes. Returns whether they passed."""
        unchanged = [name for name, answer in answers.items() if self.offered.get(name, ABSENT) is answer]
        self.channel.send(meet=list(answers), unchanged=unchanged, counts=counts)
        self.offered |= answers
        order = self.channel.receive()
        while "test" in order:
            drew = self._serve(order["test"], answers[order["test"]], order["apart"])
            self.channel.send(back=True, drew=drew)
            order = self.channel.receive()
        self.passed |= dict.fromkeys(answers, order["passed"])
        return order["passed"]

    def _serve(self, name: str, answer: Any, apart: bool) -> bool:
        """Serve one test: `apart`, in a copy of this process, so that nothing which it does outlives it.

        Returns whether the answer drew.
        """
        child, about, count = None, self._about(name, answer), Inert.uses
        is_alone = threading.active_count() == 1  # a copy would lack the student's other threads
        if apart and is_alone and can_fork():
            with suppress(OSError):
                child = os.fork()
        if child:
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if self.pid == 1:  # the first process of a sandbox of its own, so this reaches only the student's
                with suppress(OSError):
                    os.kill(-1, signal.SIGKILL)
            if code not in (SERVED, DREW):
                os._exit(exit_code(code) if code < 0 else 1)
            return code == DREW
        try:
            if child == 0:
                end_with_parent()
            if "torch" in sys.modules:
                sys.modules["torch"].set_num_threads(1)  # more would hang in a forked process
                sys.modules["torch"].set_default_dtype(sys.modules["torch"].float32)
                sys.modules["torch"].set_default_device(None)
            peer = _Answering(self.channel, self.namespace, self.job["classes"], answer)
            self.channel.send(**about, **({} if answer is ABSENT else {"answer": Codec(peer).encode(answer)}))
            with self.shell.builtin_trap:
                peer.serve()
        except BaseException:
            os._exit(1)
        drew = Inert.uses > count
        if child == 0:
            os._exit(DREW if drew else SERVED)
        return drew

    def _too_early(self, events: list[Event]) -> Iterator[Event]:
        """Those that lacked a name which the student first defines further down, and may have run first."""
        for event in events:
            first = next((each for each in self.history if event.missing in each.statement.binds), None)
            if first and not (first.is_given or first.error or first.skipped):
                yield replace(event, skipped=f"{event.missing} is not defined until further down")

    def _about(self, name: str, answer: Any) -> dict[str, Any]:
        """What a person needs to know of an answer, beyond its verdict."""
        alias = getattr(answer, "__name__", "") if answer is not self._current(name) else ""
        events = behind({alias if alias in self.namespace else name}, self.history, self.namespace)
        own = [event for event in self.history if not event.is_given]
        unguarded = [event for event in own if not isinstance(event.statement.node, ast.Try)]
        definitions = [event for event in self.history if name in event.statement.binds]
        last = definitions[-1] if definitions else Event(Statement(""), True)
        used = {read for event in own for read in event.statement.reads - event.statement.binds}
        functions = [e.statement.node.name for e in own if isinstance(e.statement.node, ast.FunctionDef)]
        spare = [each for each in functions if each not in self.job["exercises"]]
        similar = [each for each in spare if each in name or name in each]
        similar += difflib.get_close_matches(name, spare) + [each for each in spare if each not in used]
        code = dict.fromkeys(e.statement.source for e in events if not (e.is_given or e.statement.is_stub))
        hidden = vars(builtins).keys() & self.namespace.keys() - self.shell.user_ns_hidden.keys()
        return {
            "hidden": sorted(hidden.intersection(read for event in events for read in event.statement.reads))[
                :1
            ],
            "drew": any(event.drew for event in events if not event.is_given),
            "code": cut("\n\n".join(code), CODE_CHARS),
            "error": last.error,
            "skipped": [_line(event) for event in [*events, *self._too_early(events)] if event.skipped][:1],
            "other_skipped": [_line(event) for event in unguarded if event.skipped][:1],
            "spare": list(dict.fromkeys(similar))[:3],
        }


def _line(event: Event) -> str:
    return f"`{cut(event.statement.source.splitlines()[0].strip(), 100)}` ({cut(event.skipped, 100)})"
