"""Starting the worker threads of `pool.ll`.

Numba's own threading layers are not used: they abort after a fork or under Python threads.
"""

import ctypes
import os
from functools import cache
from typing import Any

from opgauge.compiler.runtime.native import Library
from opgauge.errors import OpgaugeError

_WORKER_WORDS = 8  # a cache line for each


@cache
def thread_count() -> int:
    """The usable cores, or fewer if OPGAUGE_NUM_THREADS says so."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    setting = os.environ.get("OPGAUGE_NUM_THREADS") or str(cores)
    if not setting.isdecimal() or int(setting) < 1:
        raise OpgaugeError(f"OPGAUGE_NUM_THREADS must be a positive whole number, not {setting!r}")
    return min(int(setting), cores)


def c_api(name: str, returns: Any, *arguments: Any) -> Any:
    """A function of CPython's, with a signature that no other user of ctypes can change."""
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


@cache
def start(library: Library) -> Any:
    """Starts the workers, once. They never end, so the result must be kept: it is their memory."""
    workers = (ctypes.c_int64 * _WORKER_WORDS * (thread_count() - 1))()
    _spawn(library, workers)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _spawn(library, workers))
    return workers


def _spawn(library: Library, workers: Any) -> None:
    def put(name: str, value: int) -> None:
        ctypes.c_int64.from_address(library[name]).value = value

    # A fork may have caught the pool in the middle of a task.
    for name in ("worker_count", "unclaimed", "busy"):
        put(name, 0)
    pointer = ctypes.c_void_p
    for number, worker in enumerate(workers, 1):
        lock = c_api("PyThread_allocate_lock", pointer)()
        c_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 0)
        worker[:3] = lock, 0, number
        spawn = c_api("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
        spawn(library["serve"], ctypes.addressof(worker))
    put("workers", ctypes.addressof(workers))
    put("worker_count", len(workers))
