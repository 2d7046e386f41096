"""What a pass's own Python shows of itself as it runs: the branches it takes, and its constants.

This uses `sys.settrace`, which is the same on every Python that we support. coverage.py takes
longer to start, stop and hand over its data than a small pass takes to run.
"""

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import opgauge.errors
from opgauge.compiler.ops import OPS

T = TypeVar("T")
Constant = int | float | str
MAX_TABLE = 300  # entries of a global list or dict that count as constants
ADDRESSES = range(2**32 + 1, 2**48)  # in a table these are from `id`, and differ in each process

_OURS = str(Path(opgauge.errors.__file__).parent) + os.sep
_INSTALLED = (_OURS, "<frozen", "<string>", sysconfig.get_path("stdlib") + os.sep)


class Function(NamedTuple):
    """One of the pass's functions. `line` is that of its first decorator, if it has one.

    The names that it uses are among the constants, each after a dot.
    """

    file: str
    line: int
    lines: frozenset[int]
    constants: tuple[Constant, ...]

    @classmethod
    def of(cls, code: CodeType, scope: Mapping[str, Any]) -> "Function":
        names = (*code.co_names, *code.co_freevars)
        # Our table of all ops says nothing of which ones the pass means.
        found = [*code.co_consts, *(x for x in map(scope.get, names) if x is not OPS)]
        found += [f".{name}" for name in code.co_names]
        lines = {line for _, _, line in code.co_lines() if line} - {code.co_firstlineno}
        constants = tuple(dict.fromkeys(_constants(found)))
        return cls(code.co_filename, code.co_firstlineno, frozenset(lines), constants)


def _constants(items: Iterable[Any], depth: int = 0) -> Iterator[Constant]:
    for item in items:
        if type(item) in (int, float) or (type(item) is str and len(item) < 40):
            yield item
        elif type(item) in (tuple, list, set, frozenset, dict) and len(item) <= MAX_TABLE:
            inner = [*item, *item.values()] if type(item) is dict else item
            inner = [x for x in inner if type(x) is not int or x not in ADDRESSES]
            # A set's order changes from one process to the next.
            yield from sorted(_constants(inner, depth + 1), key=repr) if depth < 2 else ()


@dataclass
class Feedback:
    """A branch is a file, a line and the next line, or the place from which that line returned."""

    branches: set[tuple[str, int, int]] = field(default_factory=set)
    functions: dict[tuple[str, int], Function] = field(default_factory=dict)
    is_complete: bool = False  # whether what was added has run every line

    def add(self, other: "Feedback") -> int:
        """Returns how many of the branches that `other` took are new here."""
        known = len(self.branches)
        self.branches |= other.branches
        self.functions.update(other.functions)
        if new := len(self.branches) - known:
            self.is_complete = not self.unreached()
        return new

    def unreached(self) -> list[str]:
        """The lines that never ran, of the functions that are known, as `file:line: source`."""
        ran = {(file, line) for file, _, line in self.branches}
        lines = {(f.file, line) for f in self.functions.values() for line in f.lines} - ran
        texts = ((file, n, linecache.getline(file, n).strip()) for file, n in sorted(lines))
        return [f"{_short(file)}:{n}: {text}" for file, n, text in texts if text.strip(")]}:,")]


def _short(file: str) -> str:
    installed = file.rpartition(f"-packages{os.sep}")[2]
    return installed.removeprefix(os.getcwd() + os.sep)


_collected: ContextVar[Feedback | None] = ContextVar("collected", default=None)


@contextmanager
def collecting(wanted: bool = True) -> Iterator[Feedback]:
    """Gathers what every `Watcher` sees inside the block."""
    token = _collected.set((feedback := Feedback()) if wanted else None)
    try:
        yield feedback if wanted else Feedback()
    finally:
        _collected.reset(token)


def collected() -> Feedback | None:
    return _collected.get()


class Watcher:
    """Watches the code of one pass: the user's own files, and the package of its `functions`."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self.roots: tuple[str, ...] = ()
        self.own: dict[str, bool] = {}
        self.known: dict[tuple[str, int], Function] = {}
        for function in functions:
            while inner := getattr(function, "func", None):  # a partial
                function = inner
            if code := getattr(function, "__code__", None):
                self.roots += (_package(code.co_filename),)
                scope = getattr(function, "__globals__", {})
                self.known[code.co_filename, code.co_firstlineno] = Function.of(code, scope)
        self.given = dict(self.known)  # a rule that never runs has unreached lines too

    def is_own(self, file: str) -> bool:
        return file.startswith(self.roots) or not is_installed(file)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        if (feedback := _collected.get()) is None:
            return function(*args)
        own, add, entered = self.own, feedback.branches.add, feedback.functions
        entered.update(self.given)

        def enter(frame: FrameType, event: str, arg: object) -> Any:
            code = frame.f_code
            if (watched := own.get(file := code.co_filename)) is None:
                watched = own[file] = self.is_own(file)
            if not watched:
                return None
            key = (file, last := code.co_firstlineno)
            if key not in self.known:
                self.known[key] = Function.of(code, frame.f_globals | _closure(frame))
            entered[key] = self.known[key]

            def step(frame: FrameType, event: str, arg: object) -> Any:
                nonlocal last
                add((file, last, last := frame.f_lineno if event == "line" else -frame.f_lasti))
                return step

            return step

        previous = sys.gettrace()
        sys.settrace(enter)
        try:
            return function(*args)
        finally:
            sys.settrace(previous)


def _closure(frame: FrameType) -> dict[str, Any]:
    """Not its arguments: those of the first call would then steer every later check."""
    return {name: frame.f_locals.get(name) for name in frame.f_code.co_freevars}


def is_installed(file: str) -> bool:
    """Whether code is ours, Python's or a library's, and not the user's."""
    return file.startswith(_INSTALLED) or f"-packages{os.sep}" in file


def _package(file: str) -> str:
    """The folder of the installed package that holds a file. Of ours, only the file counts."""
    site, marker, inner = file.rpartition(f"-packages{os.sep}")
    if file.startswith(_OURS) or not marker:
        return file
    return site + marker + inner.partition(os.sep)[0] + os.sep * (os.sep in inner)
