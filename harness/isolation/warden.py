"""A process that ends a worker at its deadline, together with whatever the worker started.

It runs as a script, on the standard library alone. Its argument is the worker's id, which is also
that of the worker's process group. Each line of its input is a new time limit in seconds, 0 for
none, or `DISMISSED`. If the input ends without that, the worker has died.
"""

import os
import select
import signal
import sys
from contextlib import suppress

DISMISSED = -1
_DAY = 86_400.0  # `select` refuses much longer waits
_SECONDS_TO_DUMP = 1.0


def main(worker: int) -> None:
    # The worker is about to leave this group, which is the one that a terminal and CI signal.
    if os.getpgrp() != worker:
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP", "SIGCONT"):
            signal.signal(getattr(signal, name), lambda number, _: _send(-worker, number))
    if os.fork():  # no longer the worker's child, so a test that waits for all of those can end
        return
    limit = _last_limit()
    if limit == DISMISSED:
        return
    strays = _descendants(worker)
    if limit:
        os.write(2, b"Timeout (stopped)\n")
        _send(worker, signal.SIGUSR2)  # on which it writes its stack, and dies
        select.select([0], [], [], _SECONDS_TO_DUMP)
    for process in [*strays, -worker]:
        _send(process, signal.SIGKILL)


def _last_limit() -> float:
    """The limit that ran out, `DISMISSED`, or 0 if the worker died."""
    left = 0.0
    while left != DISMISSED:
        if select.select([0], [], [], min(left, _DAY) or None)[0]:
            # Lines are written whole, and this is more than a pipe holds.
            if not (lines := os.read(0, 1 << 21).split()):
                return 0
            left = float(lines[-1])
        elif left <= _DAY:
            break
        else:
            left -= _DAY
    return left


def _descendants(group: int) -> set[int]:
    """Those of the group's members, which may have left it. Only Linux lists them."""
    parents, found = {}, set()
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            _, parent, its_group, *_ = file.read().rpartition(b")")[2].split()
            parents[int(name)] = int(parent)
            if int(its_group) == group:
                found.add(int(name))
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {os.getpid()}


def _send(process: int, number: int) -> None:
    """A negative id is that of a group."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process, number)


if __name__ == "__main__":
    main(int(sys.argv[1]))
