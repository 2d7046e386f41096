"""Times opgauge beside NumPy, XLA and Inductor, checks the results, and prints ratios.

Each compiler has its own process and an empty cache. They take turns on each workload, several
times over, so that a noisy machine is noisy for all of them alike.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy._core._multiarray_umath import __cpu_dispatch__
from tabulate import tabulate

from benchmarks.worker import seconds_per_call
from benchmarks.workloads import WORKLOADS

RIVALS = {"numpy": "numpy", "xla": "jax", "inductor": "torch"}
ROUNDS = 3
# Long enough for the last process's spinning threads to go to sleep.
PAUSE_SECONDS = 0.12
# What holds each compiler, and the libraries under it, to AVX2 on a machine that has AVX-512.
AVX2 = {
    "OPGAUGE_NO_AVX512": "1",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": " ".join(x for x in __cpu_dispatch__ if "512" in x or "V4" in x),
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


class Worker:
    def __init__(self, name, cache):
        caches = {"OPGAUGE_CACHE_DIR": f"{cache}/{name}", "TORCHINDUCTOR_CACHE_DIR": cache}
        self.name = name
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **caches},
        )
        self.version = self.answer()["version"]

    def answer(self):
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"the {self.name} process failed")
        return json.loads(line)

    def ask(self, request):
        time.sleep(PAUSE_SECONDS)
        print(request, file=self.process.stdin, flush=True)
        return self.answer()


def copy_seconds(nbytes):
    """The floor: reading and writing this many bytes in all, as a plain copy on every core."""
    cores = os.cpu_count() if nbytes > 2**22 else 1

    def copy(_):
        source, target = np.ones((2, nbytes // 2 // cores), np.uint8)
        return seconds_per_call(lambda: np.copyto(target, source))

    with ThreadPoolExecutor(cores) as pool:
        return max(pool.map(copy, range(cores)))


def measure(workload, workers):
    found = {worker.name: worker.ask(workload.name) for worker in workers}
    rounds = {name: [] for name in found}
    for worker in workers * ROUNDS:
        rounds[worker.name].append(worker.ask("time")["seconds"])
    return {name: {**found[name], "seconds": statistics.median(rounds[name])} for name in found}


def speedup(row, name="opgauge", over=RIVALS):
    return min(row[rival]["seconds"] for rival in over if rival in row) / row[name]["seconds"]


def report(rows, names):
    table = [
        [
            workload.name,
            *(f"{row[n]['seconds'] * 1e6:.1f}" + " WRONG" * (not row[n]["right"]) for n in names),
            f"{copy_seconds(row['numpy']['bytes']) * 1e6:.1f}",
            f"{speedup(row):.2f}",
        ]
        for workload, row in rows.items()
    ]
    header = ["µs per call", *names, "copy floor", "× best peer"]
    print(tabulate(table, header, "github", disable_numparse=True), end="\n\n")
    for group in dict.fromkeys(workload.group for workload in rows):
        chosen = [row for workload, row in rows.items() if workload.group == group]
        ratios = [speedup(row) for row in chosen]
        print(f"{group}: {statistics.geometric_mean(ratios):.2f}× the best peer", end="")
        print(f" (geometric mean of {len(ratios)}; lowest {min(ratios):.2f}×)")
        pairs = [("opgauge", rival) for rival in RIVALS] + [("numba", "numpy")]
        for name, rival in (pair for pair in pairs if set(pair) <= set(names)):
            mean = statistics.geometric_mean(speedup(row, name, [rival]) for row in chosen)
            print(f"  {name} is {mean:.2f}× {rival}")
    firsts = {n: statistics.median(row[n]["first"] for row in rows.values()) for n in names[1:]}
    print("first call, median:", ", ".join(f"{n} {s * 1e3:.1f} ms" for n, s in firsts.items()))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="only workloads with one of these in their name")
    parser.add_argument("--skip", nargs="+", default=[], choices=["xla", "inductor", "numba"])
    parser.add_argument("--avx2", action="store_true", help="hold every compiler to AVX2")
    args = parser.parse_args()
    os.environ.update(AVX2 if args.avx2 else {})  # for the workers
    installed = [name for name, package in RIVALS.items() if importlib.util.find_spec(package)]
    names = [name for name in (*installed, "opgauge", "numba") if name not in args.skip]
    chosen = [w for w in WORKLOADS if any(x in f"{w.name} {w.group}" for x in args.words or [""])]
    if not chosen:
        parser.error("no workload has such a name")
    with tempfile.TemporaryDirectory() as cache:
        workers = [Worker(name, cache) for name in names]
        print(", ".join(f"{w.name} {w.version}" for w in workers if w.name != "numba"), end="")
        print("; held to AVX2" * args.avx2, end="")
        print(f"; {os.cpu_count()} cores; not run: {sorted(set(RIVALS) - set(names)) or 'none'}\n")
        rows = {workload: measure(workload, workers) for workload in chosen}
        for worker in workers:
            worker.process.communicate()
    report(rows, names)
    return int(not all(result["right"] for row in rows.values() for result in row.values()))


if __name__ == "__main__":
    raise SystemExit(main())
