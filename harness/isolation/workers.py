"""Child processes that can be killed, so that a crash or a hang in one is only a result."""

import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from math import inf
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, Generic, NoReturn, TypeVar

Job = TypeVar("Job")
Answer = TypeVar("Answer")

CAN_FORK = hasattr(os, "fork")
TIMEOUT = 120  # seconds for one call in a sandbox
# Shrinking a hang makes many more calls that hang. They get this many seconds, or this many times
# the longest call that returned.
RETRY_SECONDS, RETRY_FACTOR = 2, 20


class Raised(Exception):
    """The function raised an exception, of which only the text comes back."""

    def __init__(self, text: str, stack: str = "") -> None:
        super().__init__(text)
        self.stack = stack


class Died(Exception):
    """The function ended its process."""


class Hung(Died):
    """The function did not return in time."""


def describe(error: BaseException) -> str:
    """The exception at the root of a chain, without the addresses that differ from run to run."""
    while error.__cause__ is not None:
        error = error.__cause__
    return re.sub(r" at 0x[0-9a-f]+", "", "".join(traceback.format_exception_only(error))).strip()


class Worker(Generic[Answer]):
    """A process that serves call after call of one function, until it dies or is stopped.

    A forked one can run any callable. One that is spawned needs a function that can be pickled,
    and inherits no threads or devices. So it is with a fork that starts Python `afresh`, which
    also does not run the main script again.
    """

    def __init__(
        self, function: Callable[..., Answer], *, fork: bool = True, afresh: bool = False
    ) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.owner, self.deadline = os.getpid(), inf
        if fork and CAN_FORK:
            with warnings.catch_warnings(action="ignore"):  # of threads, which it never joins
                child = os.fork()
            if not child:
                self.pipe.close()
                (_restart if afresh else _serve)(function, theirs)
            self.stop: weakref.finalize[Any, Any] = weakref.finalize(
                self, _end_fork, child, self.owner
            )
        else:
            spawn = multiprocessing.get_context("spawn")
            process = spawn.Process(target=_serve, args=(function, theirs), daemon=True)
            process.start()
            self.stop = weakref.finalize(self, _end_spawn, process, self.owner)
        theirs.close()
        if afresh and fork and CAN_FORK:
            self.pipe.send(sys.path)
            self.pipe.send(function)

    def give(self, args: tuple[object, ...], seconds: float) -> None:
        self.seconds, self.deadline = seconds, monotonic() + seconds
        with suppress(OSError):  # it has died, and `take` will say how
            self.pipe.send((args, seconds))

    def take(self) -> Answer:
        """Waits for the answer. Raises Raised or Died."""
        try:
            left = max(self.deadline - monotonic(), 0)
            message = self.pipe.recv() if self.pipe.poll(None if left == inf else left) else None
        except (EOFError, OSError):
            status = self.stop() or 0
            names = {-number: number.name for number in signal.Signals}
            how = names.get(status, f"exit status {status}")
            raise Died(f"its process ended with {how}") from None
        except BaseException:  # an interrupt: the answer on its way would go to the next call
            self.stop()
            raise
        if message is None:
            self.stop()
            raise Hung(f"it ran for over {self.seconds:g} s")
        answer: Answer = _unpacked(message)
        return answer


def _end_fork(child: int, owner: int) -> int | None:
    if os.getpid() != owner:
        return None
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _end_spawn(process: BaseProcess, owner: int) -> int | None:
    if os.getpid() != owner:
        return None
    process.kill()
    process.join()
    return process.exitcode


def _attempt(function: Callable[..., Answer], args: tuple[object, ...]) -> tuple[object, ...]:
    try:
        return (function(*args),)
    except (Exception, SystemExit) as error:
        return describe(error), traceback.format_exc()


def _unpacked(message: tuple[Any, ...]) -> Any:
    if len(message) > 1:
        raise Raised(*message)
    return message[0]


def _restart(function: Callable[..., object], pipe: Connection) -> NoReturn:
    script = (
        "import sys; from multiprocessing.connection import Connection\n"
        f"pipe = Connection({pipe.fileno()}); sys.path[:] = pipe.recv()\n"
        f"from {__name__} import _serve; _serve(pipe.recv(), pipe)"
    )
    try:
        os.set_inheritable(pipe.fileno(), True)
        os.execv(sys.executable, [sys.executable, "-P", "-c", script])
    finally:
        os._exit(1)


def _serve(function: Callable[..., object], pipe: Connection) -> NoReturn:
    try:
        faulthandler.disable()
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
        if alarm := getattr(signal, "alarm", None):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        while True:
            args, seconds = pipe.recv()
            if alarm:  # a hang must end even if the parent has been killed
                alarm(int(min(seconds, 10**8)) + 10)
            answer = _attempt(function, args)
            if alarm:
                alarm(0)
            pipe.send(answer)
    finally:
        os._exit(0)


class Sandbox(Generic[Answer]):
    """Calls a function in a forked worker, or where there is no fork, in this process."""

    def __init__(self, function: Callable[..., Answer], timeout: float = TIMEOUT) -> None:
        self.function, self.timeout = function, timeout
        self.worker: Worker[Answer] | None = None
        self.longest, self.has_hung = 0.0, False

    @property
    def patience(self) -> float:
        """The seconds that the next call gets."""
        retry = max(RETRY_SECONDS, RETRY_FACTOR * self.longest)
        return min(retry, self.timeout) if self.has_hung else self.timeout

    def start(self) -> Worker[Answer] | None:
        return Worker(self.function) if CAN_FORK else None

    def close(self) -> None:
        """Frees the worker's memory. The next call starts another."""
        if self.worker:
            self.worker.stop()

    def __call__(self, *args: object) -> Answer:
        if not (self.worker and self.worker.stop.alive and self.worker.owner == os.getpid()):
            self.worker = self.start()
        if self.worker is None:
            answer: Answer = _unpacked(_attempt(self.function, args))
            return answer
        start = monotonic()
        self.worker.give(args, self.patience)
        try:
            answer = self.worker.take()
        except Hung:
            self.has_hung = True
            limit = f"the limit is {self.timeout:g} seconds"
            raise Hung(f"it did not return in time ({limit})") from None
        self.longest = max(self.longest, monotonic() - start)
        return answer


def in_parallel(
    function: Callable[[Job], Answer],
    jobs: Iterable[Job],
    workers: int,
    seconds: Callable[[Job], float] = lambda job: inf,
    *,
    fork: bool = True,
    reuse: bool = True,
) -> Generator[tuple[Job, Answer | Died], None, None]:
    """Each job with its answer or its end, as they finish. Closing this stops the workers.

    Without `reuse`, each job has a process of its own. An exception in `function` is our own fault,
    and is raised here.
    """
    pending = iter(jobs)
    busy: dict[Worker[Answer], Job] = {}

    def start(worker: Worker[Answer] | None) -> None:
        for job in pending:
            worker = worker or Worker(function, fork=fork)
            busy[worker] = job
            return worker.give((job,), seconds(job))
        if worker:
            worker.stop()
        return None

    try:
        for _ in range(workers):
            start(None)
        while busy:
            ready = wait([worker.pipe for worker in busy], timeout=0.5)
            for worker in [w for w in busy if w.pipe in ready or monotonic() > w.deadline]:
                try:
                    outcome: Answer | Died = worker.take()
                except Died as end:
                    outcome = end
                except Raised as error:
                    raise RuntimeError(error.stack) from None
                yield busy[worker], outcome
                del busy[worker]
                if not reuse:
                    worker.stop()
                start(worker if worker.stop.alive else None)
    finally:
        for worker in busy:
            worker.stop()
