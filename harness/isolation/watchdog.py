"""Ending a worker that hangs, and learning afterwards why a worker ended.

Only `faulthandler` can give a stack while native code holds the GIL. It writes to a file, which
outlives the worker.
"""

import faulthandler
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import TIMEOUT_MAX
from typing import IO

from opgauge.harness.isolation import warden

_HEADING = re.compile(r"^(?=Fatal Python error|Windows fatal exception|Timeout \()", re.MULTILINE)
_OURS = re.compile(r'File "(<string>|.*[/\\](_pytest|pluggy|xdist|execnet)[/\\].*)"')


class Watchdog:
    """The worker's side."""

    def __init__(self, path: Path) -> None:
        # On another machine the controller's folder does not exist, and it goes by its clock.
        is_local = path.parent.is_dir()
        self.file = path.open("ab") if is_local else tempfile.TemporaryFile("ab")  # noqa: SIM115
        faulthandler.enable(self.file)
        self.timer = _Warden(self.file) if os.name == "posix" else _Timer(self.file)

    def start(self, seconds: float) -> None:
        """Replaces the time limit. With 0 there is none."""
        self.timer.start(seconds)
        self.file.truncate(0)  # a child that a test forks, and that crashes, writes here too

    def close(self) -> None:
        self.timer.close()
        faulthandler.enable(2)
        self.file.close()


class _Warden:
    """A limit that is kept by another process, where no test or plugin can cancel it."""

    def __init__(self, file: IO[bytes]) -> None:
        command = [sys.executable, "-I", "-S", warden.__file__, str(os.getpid())]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=file)
        assert process.stdin and process.stdout
        self.orders, self.lifeline = process.stdin, process.stdout
        process.wait()
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        faulthandler.register(signal.SIGUSR2, file, chain=True)
        self._bind(True)
        # A fork that kept these open would hide the worker's death.
        os.register_at_fork(after_in_child=self._let_go)

    def start(self, seconds: float) -> None:
        if not self.orders.closed:
            self.orders.write(b"%r\n" % seconds)

    def resume(self) -> None:
        pass

    def close(self) -> None:
        faulthandler.unregister(signal.SIGUSR2)
        self._bind(False)
        self.start(warden.DISMISSED)
        self._let_go()

    def _bind(self, bound: bool) -> None:
        """If the run's group is killed, and the warden with it, Linux ends ours with SIGIO."""
        import fcntl

        if sys.platform == "linux" and not self.lifeline.closed:
            fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC * bound)

    def _let_go(self) -> None:
        self.lifeline.close()
        self.orders.close()


class _Timer:
    """On Windows, faulthandler's one timer. pytest uses it too, so it must be `resume`d."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.deadline = file, 0.0

    def start(self, seconds: float) -> None:
        self.deadline = seconds and time.monotonic() + seconds
        self.resume()

    def resume(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        if self.deadline:
            left = min(max(self.deadline - time.monotonic(), 0.001), TIMEOUT_MAX)
            faulthandler.dump_traceback_later(left, exit=True, file=self.file)

    def close(self) -> None:
        self.start(0)


def last_words(path: Path) -> tuple[str, str]:
    """Why a worker ended, and its stack without pytest's frames. Empty if it ran elsewhere."""
    with suppress(FileNotFoundError):
        latest = _HEADING.split(path.read_text("utf-8", "replace"))[-1]
        cause, _, rest = latest.partition("\n")
        stacks = []
        for block in rest.partition("Extension modules")[0].strip().split("\n\n"):
            frames = [line for line in block.splitlines()[1:] if not _OURS.search(line)]
            stacks += ["\n".join(["Most recent call first:", *frames])] if frames else []
        return cause.rpartition(": ")[2], "\n\n".join(stacks)
    return "", ""
