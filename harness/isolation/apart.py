"""A sandbox for another project's compiler, which has threads of its own and last words."""

import os
import pickle
import re
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, NamedTuple

from opgauge.errors import UnsupportedError
from opgauge.harness.isolation.workers import CAN_FORK, Answer, Died, Sandbox, Worker
from opgauge.reports.records import visible

# Once one of these has run here, a fork that uses it waits for threads which it does not have.
_THREADED = ("jax", "torch")
MAX_BYTES, MAX_LINES, MAX_COLUMNS = 2**20, 16, 400


class Apart(Sandbox[Answer]):
    """An UnsupportedError comes back as one, and a death with what the process printed."""

    log = -1  # the descriptor of a file with no name, which is the worker's stderr

    def start(self) -> Worker[Answer] | None:
        if not CAN_FORK:
            return None
        if self.worker is None or self.worker.owner != os.getpid():
            with tempfile.TemporaryFile() as file:
                self.log = os.dup(file.fileno())
            os.set_inheritable(self.log, True)
            weakref.finalize(self, os.close, self.log)
        served: Callable[..., Any] = _Served(self.function, self.log)
        if any(name in sys.modules for name in _THREADED):
            import cloudpickle

            try:
                worker: Worker[Any] = Worker(_Pickled(cloudpickle.dumps(served)), afresh=True)
                worker.give((), max(self.timeout, 120))  # imports are not the function's time
                worker.take()
                return worker
            except Exception as error:  # anything may refuse to be pickled, or imported there
                if "jaxlib" in str(error):  # it holds a live part of XLA, which works only here
                    return None
        return Worker(served)

    def __call__(self, *args: object) -> Answer:
        try:
            answer = super().__call__(*args)
        except Died as error:
            raise type(error)(f"{error}{last_words(os.pread(self.log, MAX_BYTES, 0))}") from None
        if isinstance(answer, _Lack):
            raise UnsupportedError(answer.text)
        return answer


def last_words(printed: bytes) -> str:
    """The start and the end of what a tool printed, as lines to follow a message."""
    text = printed.decode(errors="replace").strip()
    return f". It printed:\n{abridged(text)}" if text else ""


def abridged(text: str) -> str:
    """Without addresses too, which would make one fault look like many."""
    lines = [line[:MAX_COLUMNS] for line in re.sub(r"0x[0-9a-f]{8,}", "0x", text).splitlines()]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES // 2 : -MAX_LINES // 2] = ["..."]
    return visible("\n".join(lines), lines=True)


class _Lack(NamedTuple):
    text: str


class _Served(Generic[Answer]):
    def __init__(self, function: Callable[..., Answer], log: int) -> None:
        self.function, self.log = function, log

    def __call__(self, *args: object) -> Answer | _Lack:
        os.dup2(self.log, 2)
        os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))
        try:
            return self.function(*args)
        except UnsupportedError as error:
            return _Lack(str(error))


class _Pickled:
    """A call with no arguments only unpickles the function."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def function(self) -> Any:
        return pickle.loads(self.data)

    def __call__(self, *args: object) -> Any:
        function = self.function
        return function(*args) if args else None
