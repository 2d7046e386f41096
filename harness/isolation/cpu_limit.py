"""Stopping a pass that never ends, so that the graph which it hangs on can be reported."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from opgauge.errors import OpgaugeError

VARIABLE = "OPGAUGE_PASS_SECONDS"
SECONDS, OPS_PER_EXTRA_SECOND = 10, 1000


class OutOfTime(BaseException):
    """Not an Exception, which the pass might catch."""


def allowed_seconds(ops: int) -> float:
    """The CPU time that a pass may take on a graph of this size, or 0 for any."""
    given = os.environ.get(VARIABLE) or str(SECONDS)
    if not given.replace(".", "", 1).isdecimal():
        raise OpgaugeError(f"{VARIABLE} must be a number of seconds, or 0 for any, not {given!r}")
    return float(given) and min(float(given) + ops // OPS_PER_EXTRA_SECOND, 1e6)


def _expire(*_: object) -> NoReturn:
    raise OutOfTime


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raises OutOfTime in the block. CPU time does not pass in a debugger or on a busy machine.

    Only the main thread gets signals, and a timer that is running already is someone else's.
    """
    usable = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not seconds or not usable or signal.getitimer(signal.ITIMER_VIRTUAL)[0]:
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, _expire)
    # It repeats, because Python drops an exception that is raised in a finaliser.
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 0.2)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
