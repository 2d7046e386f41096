"""Times `jit`, NumPy and `numba.njit` on scientific programs, and the cost of a cached call.

Run it as `python -m benchmarks.tracing [NAME...]`, where a name is a program's or a group's.
It compiles into an empty cache.
"""

import copy
import math
import os
import statistics
import sys
import tempfile
import time
import timeit
import warnings
from types import FunctionType
from typing import NamedTuple

import numba
import numpy as np
from tabulate import tabulate

from corpus.programs import PROGRAMS
from opgauge import check_trace, explain, jit
from opgauge.compiler.runtime import specialise

ROUNDS, PATIENCE = 9, 0.3  # a version is run fewer times once it has taken so many seconds
# Loops are drawn larger, so that the cost of a call does not decide.
SCALES = {"arrays": 1.0, "elements": 3.0, "slices": 2.0, "later": 1.0}
CHECKED_SCALE = 0.3


class Row(NamedTuple):
    name: str
    numpy: float
    numba: float  # infinite if Numba cannot compile it
    ours: float
    numba_first: float  # what the first call takes beyond a later one
    our_first: float

    @property
    def ratio(self):
        return min(self.numpy, self.numba) / self.ours


def group_of(name):
    return PROGRAMS[name][0].__module__.rpartition(".")[2]


def seconds(function, args):
    args = copy.deepcopy(args)
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def best(function, args):
    times = []
    while len(times) < ROUNDS and sum(times) < PATIENCE:
        times.append(seconds(function, args))
    return min(times)


def with_numba(function):
    """The function under `njit`, and so are the helpers that it calls."""
    namespace = dict(function.__globals__)
    for name, x in function.__globals__.items():
        if isinstance(x, FunctionType) and x.__globals__ is function.__globals__:
            namespace[name] = numba.njit(FunctionType(x.__code__, namespace, name, x.__defaults__))
    return namespace[function.__name__]


def measure(name):
    function, draw = PROGRAMS[name]
    args = draw(np.random.default_rng(0), SCALES[group_of(name)])
    ours, theirs = jit(function), with_numba(function)
    our_first, our_time = seconds(ours, args), best(ours, args)
    try:
        with warnings.catch_warnings(action="ignore"):
            numba_first, numba_time = seconds(theirs, args), best(theirs, args)
    except (numba.NumbaError, TypeError):
        numba_first = numba_time = math.inf
    numpy_time = best(function, args)
    check_trace(function, *draw(np.random.default_rng(1), CHECKED_SCALE), rollback=False)
    print(name, end=" ", file=sys.stderr, flush=True)
    return Row(
        name, numpy_time, numba_time, our_time, numba_first - numba_time, our_first - our_time
    )


def call_overhead():
    """Microseconds that a cached call on small arrays takes beyond its kernel."""

    def function(x, y):
        return np.maximum(x * y + 1, 0)

    x, y, jitted = np.ones(16), np.ones(16), jit(function)
    kernel = specialise(explain(function, x, y).graphs[0], (x, y))
    calls = (lambda: jitted(x, y), lambda: kernel(x, y))
    whole, bare = (min(timeit.repeat(call, number=10_000, repeat=9)) * 100 for call in calls)
    return whole - bare


def summary(label, rows):
    ratios, worst = [row.ratio for row in rows], min(rows, key=lambda row: row.ratio)
    over_numpy = statistics.geometric_mean(row.numpy / row.ours for row in rows)
    lowest = f"{worst.ratio:.2f} ({worst.name})"
    return label, len(rows), over_numpy, statistics.geometric_mean(ratios), lowest


def report(rows):
    def shown(x, unit=1):
        return unit * x if math.isfinite(x) else None

    table = [(x.name, *(shown(t, 1e3) for t in x[1:4]), x.ratio, *map(shown, x[4:])) for x in rows]
    headers = ["program", "NumPy ms", "Numba ms", "jit ms", "ratio", "Numba first s", "jit first s"]
    print(f"\n{tabulate(table, headers, floatfmt='.2f', missingval='-')}\n")
    groups = {group: [x for x in rows if group_of(x.name) == group] for group in SCALES}
    groups["all but later"] = [x for x in rows if group_of(x.name) != "later"]
    totals = [summary(group, members) for group, members in groups.items() if members]
    headers = ["group", "programs", "over NumPy", "over the faster", "lowest"]
    print(tabulate(totals, headers, floatfmt=".2f"))
    print(f"\nthe longest first call takes {max(x.our_first for x in rows):.2f} s more than later")
    if both := [x for x in rows if math.isfinite(x.numba)]:
        ours, theirs = (statistics.median(x[n] for x in both) for n in (-1, -2))
        print(f"the median is {ours:.2f} s and Numba's {theirs:.2f} s, on the {len(both)} it runs")


def main(words):
    names = [name for name in PROGRAMS if not words or {name, group_of(name)} & set(words)]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPGAUGE_CACHE_DIR"] = cache
        overhead = call_overhead()
        numba.njit(lambda x: x[0])(np.ones(1))  # so that neither pays for its own start
        report([measure(name) for name in names])
    print(f"a cached call costs {overhead:.2f} us beyond its kernel")


if __name__ == "__main__":
    main(sys.argv[1:])
