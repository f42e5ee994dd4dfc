"""A cell as top-level statements, and a record of those that ran.

Nothing here decides what runs. The record only serves to show a marker an answer with the lines that it draws
on, and to notice when one of those could not be run.
"""

import ast
import re
import symtable
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

DEFINITION = re.compile(r"^[ \t]*(?:def|class)\s+(\w+)", re.MULTILINE)
# These run the rest of their cell as it stands.
WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|capture|prun)\b.*")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True, eq=False)
class Statement:
    """`node` is None for a whole cell that Python cannot parse, and `fault` then says why."""

    source: str
    node: ast.stmt | None = None
    fault: str = ""

    @cached_property
    def key(self) -> str:
        """The same for two statements that differ only in comments and layout."""
        try:
            return ast.dump(self.node) if self.node else self.source
        except RecursionError:  # a sum of a thousand terms is a tree a thousand deep
            return self.source

    @cached_property
    def _tables(self) -> list[symtable.SymbolTable]:
        try:
            tables = [symtable.symtable(ast.unparse(self.node), "", "exec")] if self.node else []
        except (SyntaxError, RecursionError):
            return []
        for table in tables:  # it grows, down to the innermost functions
            tables.extend(table.get_children())
        return tables

    @cached_property
    def binds(self) -> frozenset[str]:
        if not self.node:
            return frozenset(DEFINITION.findall(self.source))
        symbols = self._tables[0].get_symbols() if self._tables else []
        return frozenset(each.get_name() for each in symbols if each.is_assigned() or each.is_imported())

    @cached_property
    def reads(self) -> frozenset[str]:
        symbols = (each for table in self._tables for each in table.get_symbols())
        return frozenset(each.get_name() for each in symbols if each.is_global() and each.is_referenced())

    @cached_property
    def may_change(self) -> frozenset[str]:
        """The `table` of `table[key] = value`, of `table.append(value)` or of `fill(table)`."""
        nodes: list[ast.AST] = [self.node] if self.node else []
        for node in nodes:  # it grows
            nodes.extend(() if isinstance(node, DEFINITIONS) else ast.iter_child_nodes(node))
        return frozenset(name for node in nodes for name in _changed(node))

    @property
    def is_stub(self) -> bool:
        if not isinstance(self.node, ast.FunctionDef):
            return False
        return all(
            isinstance(each, ast.Pass)
            or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
            or (isinstance(each, ast.Raise) and ast.unparse(each).startswith("raise NotImplementedError"))
            for each in self.node.body
        )

    @property
    def magic(self) -> str:
        """The name of the magic that it is, such as "run" or "writefile"; or ""."""
        return "".join(re.findall(r"\Aget_ipython\(\)\.run_\w+_magic\('(\w+)'", self.source))

    @property
    def loads_own_code(self) -> bool:
        """Whether it takes every name from a file of the student's, which may then hold any answer."""
        star = re.fullmatch(r"from (\w+)\S* import \*.*", self.source)
        libraries = {*sys.stdlib_module_names, "numpy", "torch", "matplotlib", "pylab", "lablib"}
        return self.magic == "run" or bool(star and star[1] not in libraries)

    @property
    def is_instant(self) -> bool:
        """Whether it only names something: an import, a definition or a value made with no call."""
        if isinstance(self.node, ast.Assign):
            return not any(isinstance(each, ast.Call) for each in ast.walk(self.node))
        return isinstance(self.node, (ast.Import, ast.ImportFrom, *DEFINITIONS))


def _changed(node: ast.AST) -> Iterator[str]:
    targets: list[ast.AST] = []
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        targets = [node]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        targets = [] if getattr(called, "id", "") in ("print", "display") else [called, *node.value.args]
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id


@lru_cache(maxsize=1024)  # most cells are the same for the whole class
def split(cell: str) -> tuple[str, tuple[Statement, ...]]:
    """A cell as plain Python, with its magics turned into calls, and its top-level statements."""
    try:
        with warnings.catch_warnings(action="ignore"):
            python = TransformerManager().transform_cell(WRAPPING_MAGIC.sub("", cell))
            nodes = ast.parse(python).body
    except (SyntaxError, ValueError, RuntimeError, MemoryError) as error:
        line = (getattr(error, "text", "") or "").strip()[:200]
        where = f"Line {getattr(error, 'lineno', '?')} of your cell:  {line}\n" if line else ""
        return cell, (Statement(cell, fault=f"{where}SyntaxError: {getattr(error, 'msg', error)}"),)
    lines, found = python.split("\n"), []
    for node in nodes:
        first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
        found.append(Statement("\n".join(lines[first - 1 : node.end_lineno]), node))
    return python, tuple(found)


@dataclass(frozen=True)
class Event:
    """A statement that was reached. `skipped` says why marking, unlike the student, could not run it."""

    statement: Statement
    is_given: bool  # it is as the handout has it
    error: str = ""
    skipped: str = ""
    drew: bool = False  # it used a stand-in for a drawing library
    missing: str = ""  # the name in its NameError


def behind(names: set[str], history: list[Event], namespace: Mapping[str, Any]) -> list[Event]:
    """The events that gave these names their values, and so on for every name that those read."""
    wanted, seen, found = {(name, len(history)) for name in names}, set(), set()
    while wanted:
        name, before = wanted.pop()
        seen.add((name, before))
        value = namespace.get(name)
        is_changeable = name in namespace and not (callable(value) or isinstance(value, ModuleType))
        for place in reversed(range(before)):
            event = history[place]
            binds = name in event.statement.binds
            if binds or (is_changeable and name in event.statement.may_change):
                found.add(place)
                # A line that failed read its names then, whatever they have been given since.
                times = {len(history), place if event.error else len(history)}
                wanted |= {(read, time) for read in event.statement.reads for time in times} - seen
            is_afresh = isinstance(event.statement.node, ast.Assign) and name not in event.statement.reads
            replaces = is_afresh or isinstance(event.statement.node, DEFINITIONS)
            if binds and replaces and not (event.error or event.skipped):
                break
    return [history[place] for place in sorted(found)]
