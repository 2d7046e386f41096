"""Times `jit` against NumPy on thirty scientific programs, and the cost of a cached call.

Run it as `python -m benchmarks.tracing [NAME...]`. It compiles into an empty cache.
"""

import copy
import os
import statistics
import sys
import tempfile
import time
import timeit

import numpy as np
from tabulate import tabulate

from corpus.programs import PROGRAMS
from opgauge import check_trace, explain, jit
from opgauge.compiler.runtime import specialise

WARM_UP, ROUNDS = 3, 7


def seconds(function, args):
    args = copy.deepcopy(args)
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def captured_share(function, args):
    """The share of array operations that run in graphs. It is 0 if Python takes over for good."""
    report = explain(function, *copy.deepcopy(args))
    if report.finished_in_python:
        return 0.0
    return report.captured_ops / max(report.captured_ops + report.numpy_ops, 1)


def measure(name):
    function, draw = PROGRAMS[name]
    args, jitted = draw(np.random.default_rng(0), 1.0), jit(function)
    first = seconds(jitted, args)
    for _ in range(WARM_UP):
        seconds(jitted, args)
    pairs = [(seconds(function, args), seconds(jitted, args)) for _ in range(ROUNDS)]
    plain, compiled = map(min, zip(*pairs))
    check_trace(function, *args, rollback=False)
    return name, captured_share(function, args), 1e3 * plain, plain / compiled, first - compiled


def call_overhead():
    """Microseconds that a cached call on small arrays takes beyond its kernel."""

    def function(x, y):
        return np.maximum(x * y + 1, 0)

    x, y, jitted = np.ones(16), np.ones(16), jit(function)
    kernel = specialise(explain(function, x, y).graphs[0], (x, y))
    calls = (lambda: jitted(x, y), lambda: kernel(x, y))
    whole, bare = (min(timeit.repeat(call, number=10_000, repeat=9)) * 100 for call in calls)
    return whole - bare


def main(names):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPGAUGE_CACHE_DIR"] = cache
        overhead = call_overhead()
        rows = [measure(name) for name in names]
    headers = ["program", "in graphs", "NumPy ms", "speed-up", "first call, extra s"]
    print(tabulate(rows, headers, floatfmt=("", ".0%", ".1f", ".2f", ".2f")))
    captured = [row[3] for row in rows if row[1] >= 0.9]
    print(f"\n{len(captured)} of {len(rows)} run 90% of their array operations in graphs", end="")
    print(f", at {statistics.geometric_mean(captured):.2f}x NumPy" if captured else "")
    print(f"the slowest takes {1 / min(row[3] for row in rows):.2f}x NumPy's time")
    print(f"the longest first call spends {max(row[4] for row in rows):.2f} s more than later ones")
    print(f"a cached call costs {overhead:.2f} us beyond its kernel")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROGRAMS))
