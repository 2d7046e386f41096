"""Times the default pipeline on graphs of growing size, and on a tiny one."""

import gc
import time
from itertools import pairwise

from tabulate import tabulate

from opgauge import NetBuilder, apply_passes
from opgauge.compiler.passes import DEFAULT_PASSES

SIZES = (1_000, 10_000, 100_000)


def chain(b, x, w):
    """Nothing to rewrite."""
    return b.tanh(x + w)


def network(b, x, w):
    """A layer with something for each pass."""
    hidden = b.relu(x @ w.T + b.full([16], 0.5, "float32"))
    return b.softmax(b.identity(hidden) * b.exp(x)) + b.exp(x)


def redundant(b, x, w):
    """Nearly everything cancels."""
    return b.cast(b.cast(x.T.T * 1, "float64"), "float32")


def build(layer, ops):
    b = NetBuilder()
    x, w = (b.create_input("float32", [16, 16], name) for name in "xw")
    probe = NetBuilder()
    free = probe.create_input("float32", [16, 16])
    for _ in range(round(ops / len(probe.build(layer(probe, free, free)).nodes))):
        x = layer(b, x, w)
    return b.build(x)


def seconds(layer, ops, repeats):
    best = float("inf")
    for _ in range(repeats):
        graph = build(layer, ops)  # a new one, because a graph caches what it derives
        gc.collect()
        start = time.process_time()
        apply_passes(graph, DEFAULT_PASSES, check=False)
        best = min(best, time.process_time() - start)
    return best


def main():
    rows = []
    for layer in (chain, network, redundant):
        tiny = seconds(layer, 10, repeats=200)
        times = [seconds(layer, ops, repeats=3 if ops < SIZES[-1] else 1) for ops in SIZES]
        growth = [larger / smaller for smaller, larger in pairwise(times)]
        rows.append([layer.__name__, tiny * 1e3, *times, *growth])
    headers = ["graph", "10 ops (ms)", *(f"{ops:,} ops (s)" for ops in SIZES)]
    print(tabulate(rows, [*headers, "10k / 1k", "100k / 10k"], "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
