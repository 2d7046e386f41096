"""What the compiler costs besides its kernels: starting, loading from its cache, and memory.

Each figure comes from new processes. JAX, if installed, is measured beside it. Linux only.
"""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

# NumPy is imported inside the probes, because importing it is part of what some of them time.
FIRST_RESULT = ("softmax 1024x1024", "layer norm 1024x1024")


def kilobytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def workload(name):
    from benchmarks.workloads import WORKLOADS

    return next(each for each in WORKLOADS if each.name == name)


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def first_result(peer, name):
    """From a program to its first result, in a process that has compiled nothing."""
    from benchmarks.peers import PEERS
    from benchmarks.worker import prepare

    return prepare(PEERS[peer](), workload(name))[1]["first"]


def import_jax():
    return timed(lambda: importlib.import_module("jax"))


def import_and_call():
    def run():
        import numpy as np

        from opgauge import jit

        jit(lambda x: np.exp(x) * 2)(np.ones(1000))

    return timed(run)


def each_first_call():
    from benchmarks.workloads import WORKLOADS
    from opgauge import jit

    times = []
    for each in WORKLOADS:
        data, function = each.draw(), jit(each.function)
        first, later = (timed(lambda: function(*data)) for _ in range(2))  # noqa: B023
        times.append(first - later)
    return times


def peak_over_data(name):
    """The most memory that a first call holds, over that of its inputs and outputs."""
    from opgauge import jit

    chosen = workload(name)
    data, function = chosen.draw(), jit(chosen.function)
    jit(lambda x: x + 1)(data[0].ravel()[:8])  # LLVM's own start is no part of it
    with open("/proc/self/clear_refs", "w") as reset:
        reset.write("5")
    before, result = kilobytes("VmRSS"), function(*data)
    inputs = sum(x.nbytes for x in data)
    outputs = sum(x.nbytes for x in (result if isinstance(result, tuple) else [result]))
    return ((kilobytes("VmHWM") - before) * 1024 + inputs) / (inputs + outputs)


def many_kernels():
    from opgauge import NetBuilder, compile

    sizes = []
    for count in range(10_001):
        builder = NetBuilder()
        compile(builder.build(builder.create_input("int32", [4]) + count))
        if count % 2500 == 0:
            sizes.append(kilobytes("VmRSS") // 1024)
    return sizes


def probe(cache, function, *args):
    command = [sys.executable, "-m", "benchmarks.startup", function.__name__, *args]
    env = {**os.environ, "OPGAUGE_CACHE_DIR": cache}
    return json.loads(subprocess.check_output(command, env=env))


def median_ms(*probed):
    return f"{statistics.median(probe(*probed) for _ in range(3)) * 1e3:.0f} ms"


def rows(cache):
    from benchmarks.workloads import WORKLOADS

    def jax(*probed):
        return median_ms(*probed) if importlib.util.find_spec("jax") else ""

    for name in FIRST_RESULT:
        ours = median_ms(os.devnull, first_result, "opgauge", name)
        yield f"First {name}, with no cache", ours, jax(os.devnull, first_result, "xla", name)
    for function in (each_first_call, import_and_call):
        probe(cache, function)
    runs = [probe(cache, each_first_call) for _ in range(3)]
    first, *loads = (statistics.median(times) * 1e3 for times in zip(*runs))
    spread = f"{statistics.median(loads):.1f} ms, at most {max(loads):.1f}"
    yield "Loading a function from the disk cache", spread, ""
    yield "The same for a process's first function", f"{first:.1f} ms", ""
    imports = median_ms(cache, import_and_call), jax(cache, import_jax)
    yield "Import, for opgauge with a cached call", *imports
    large = [x for x in WORKLOADS if x.group != "matmul" and sum(a.nbytes for a in x.draw()) > 8e6]
    peak = max(probe(cache, peak_over_data, each.name) for each in large)
    yield "Peak memory over inputs and outputs", f"at most {peak:.2f}×", ""
    _, early, *_, late = probe(cache, many_kernels)
    yield "Memory after 2,500 and 10,000 kernels", f"{early} and {late} MiB", ""


def main(cache):
    from tabulate import tabulate

    print(tabulate(rows(cache), ["Measure", "opgauge", "JAX"], "github"))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(folder)
