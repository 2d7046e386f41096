"""A child process for other people's native code, so that a crash in it is only a result."""

import faulthandler
import os
import re
import signal
import traceback
import warnings
import weakref
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, NoReturn

TIMEOUT = 120  # seconds for one call
# Shrinking a hang makes many more calls that hang. They get this many seconds, or this many times
# the longest call that returned.
RETRY_SECONDS, RETRY_FACTOR = 2, 20


class Raised(Exception):
    """The function raised an exception, of which only the text comes back."""


class Died(Exception):
    """The function killed its process, or did not return."""


def describe(error: BaseException) -> str:
    """The exception at the root of a chain, without the addresses that differ from run to run."""
    while error.__cause__ is not None:
        error = error.__cause__
    return re.sub(r" at 0x[0-9a-f]+", "", "".join(traceback.format_exception_only(error))).strip()


class Sandbox:
    """Calls one function in a forked process, which serves call after call until it dies.

    Forking lets the function be any callable. Where there is no fork, it runs in this process.
    """

    def __init__(self, function: Callable[..., Any], timeout: float = TIMEOUT) -> None:
        self.function, self.timeout, self.owner = function, timeout, 0
        self.longest, self.has_hung = 0.0, False

    def __call__(self, *args: Any) -> Any:
        ok, result = self._ask(args) if hasattr(os, "fork") else _attempt(self.function, args)
        if not ok:
            raise Raised(result)
        return result

    @property
    def patience(self) -> float:
        """The seconds that the next call gets."""
        retry = max(RETRY_SECONDS, RETRY_FACTOR * self.longest)
        return min(retry, self.timeout) if self.has_hung else self.timeout

    def _ask(self, args: tuple[Any, ...]) -> tuple[bool, Any]:
        if self.owner != os.getpid() or not self.stop.alive:
            self._start()
        start = monotonic()
        try:
            self.pipe.send(args)
            if self.pipe.poll(self.patience):
                self.longest = max(self.longest, monotonic() - start)
                return self.pipe.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            status = self.stop() or 0
            names = {-number: number.name for number in signal.Signals}
            how = names.get(status, f"exit status {status}")
            raise Died(f"its process ended with {how}") from None
        except BaseException:  # an interrupt: the answer on its way would go to the next call
            self.stop()
            raise
        self.stop()
        self.has_hung = True
        raise Died(f"it did not return in time (the limit is {self.timeout:g} seconds)")

    def _start(self) -> None:
        self.pipe, theirs = Pipe()
        with warnings.catch_warnings(action="ignore"):  # about threads, which the child never joins
            child = os.fork()
        if not child:
            self.pipe.close()
            _serve(self.function, theirs, self.timeout)
        theirs.close()
        self.owner = os.getpid()
        self.stop: weakref.finalize[Any, Any] = weakref.finalize(self, _end, child, self.owner)


def _end(child: int, owner: int) -> int | None:
    if os.getpid() != owner:
        return None
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _attempt(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        return True, function(*args)
    except (Exception, SystemExit) as error:
        return False, describe(error)


def _serve(function: Callable[..., Any], pipe: Connection, timeout: float) -> NoReturn:
    try:
        faulthandler.disable()
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        while True:
            args = pipe.recv()
            signal.alarm(int(timeout) + 10)  # a hang must end even if the parent has been killed
            answer = _attempt(function, args)
            signal.alarm(0)
            pipe.send(answer)
    finally:
        os._exit(0)
