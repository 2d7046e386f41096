"""`jit`, `explain` and `check_trace`, by the ops, the arguments and the loop turns of a function.

A first call is made under a new `jit`, but finds its kernels cached.
That of a loop never does.
"""

import random

import numpy as np

from benchmarks.interfaces.job import REPEATS, Job
from opgauge import check_trace, explain, jit, trace

STEPS = ("x = np.tanh(x) * 0.9", "x = x - y", "x = np.maximum(x, y[::-1])", "y = y + x.mean()")
SCALAR_STEPS = (
    "s = s * 0.5 + x[i] * {}",
    "if s > {}: s -= x[i - 1]",
    "x[i] = min(x[i], abs(s) + {})",
    "s += x[i // 2] / (i + {})",
)


def vectors(count):
    return list(np.random.default_rng(0).uniform(-1, 1, (count, 4096)).astype(np.float32))


def straight(lines):
    """A function of so many lines, and its arguments."""
    body = "".join(f"    {STEPS[line % len(STEPS)]}\n" for line in range(lines))
    scope = {"np": np, "__name__": __name__}
    exec(f"def mixed(x, y):\n{body}    return x, y", scope)
    return scope["mixed"], vectors(2)


def many_arrays(count):
    """An optimiser's step on parameters that are views of one buffer."""

    def descend(weights, gradients, rate):
        for w, g in zip(weights, gradients):
            w -= rate * g

    return descend, [vectors(count), vectors(count), 0.01]


def looping(turns):
    def diffuse(u, turns):
        for _ in range(turns):
            u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])

    return diffuse, [*vectors(1), turns]


def by_element(lines, size=1000):
    """A loop that only native code makes fast. Its constants are new, so no cache holds it."""
    steps = (SCALAR_STEPS[line % len(SCALAR_STEPS)] for line in range(lines))
    body = "".join(f"        {step.format(random.random())}\n" for step in steps)
    scope = {"__name__": __name__}
    exec(f"def walk(x, s):\n    for i in range(1, len(x)):\n{body}    return s", scope)
    return scope["walk"], [np.random.default_rng(0).random(size), 0.0]


def first_call_of_a_loop(lines):
    programs = iter([by_element(lines) for _ in range(REPEATS)])

    def call():
        function, args = next(programs)
        return first_call(function, *args)

    return call


def under(interface, program):
    def prepare(size):
        function, args = program(size)
        interface(function, *args)
        return lambda: interface(function, *args)

    return prepare


def first_call(function, *args):
    return jit(function)(*args)


def cached(program):
    def prepare(size):
        function, args = program(size)
        jitted = jit(function)
        for _ in range(8):  # one call compiles only so much
            jitted(*args)
        return lambda: jitted(*args)

    return prepare


def with_keywords(_):
    jitted, x = jit(lambda x, rate, *, floor=0.0: np.maximum(x * rate, floor)), vectors(1)[0]
    for rate in (0.1, 0.2):
        jitted(x, rate=rate)
    return lambda: jitted(x, rate=0.3)


def check_once(function, *args):
    return check_trace(function, *args, rollback=False)


JOBS = [
    Job("jit, first call", "lines", under(first_call, straight), small=4, large=40),
    Job("jit, first call", "arrays", under(first_call, many_arrays), small=1, large=6),
    Job("jit, first call", "loop turns", under(first_call, looping), small=2, large=1_000),
    Job("jit, first call of a loop", "lines", first_call_of_a_loop, small=2, large=8),
    Job("jit, cached call of a loop", "elements", cached(lambda n: by_element(4, n)), 100, 100_000),
    Job(
        "check_trace, a loop",
        "elements",
        under(check_once, lambda n: by_element(4, n)),
        100,
        10_000,
    ),
    Job("jit, cached call", "lines", cached(straight), small=4, large=40),
    Job("jit, cached call", "arrays", cached(many_arrays), small=1, large=6),
    Job("jit, cached call", "loop turns", cached(looping), small=2, large=1_000),
    Job("jit, cached call with keywords and a new float", "calls", with_keywords, small=1),
    Job("trace", "lines", under(trace, straight), small=4, large=200),
    Job("explain", "lines", under(lambda *a: str(explain(*a)), straight), small=4, large=40),
    Job("check_trace", "lines", under(check_once, straight), small=4, large=12),
    Job("check_trace", "arrays", under(check_once, many_arrays), small=1, large=6),
    Job("check_trace, with forced breaks", "lines", under(check_trace, straight), small=2),
]
