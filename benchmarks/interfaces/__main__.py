"""Times each interface on a small input, a large one, and one ten times as large."""

import argparse
import gc
import importlib
import os
import pkgutil
import statistics
import sys
import tempfile
import time

from tabulate import tabulate

from benchmarks import interfaces
from benchmarks.interfaces.job import REPEATS, SECONDS

BRIEF = (
    *("check_pass", "check_pass, onnx_pass", "check_pass, torch_pass", "check_pass, foreign_pass"),
    *("check_pass, command_pass", "check_op, gradients", "check_trace", "opgauge check, a model"),
    *("opgauge run", "opgauge report", "opgauge fuzz", "opgauge fuzz --kind loops", "from_onnx"),
    *("to_onnx", "from_torch", "to_torch", "parse", "grad", "default pipeline", "compile"),
    *("jit, first call", "jit, first call of a loop"),
)


def jobs():
    for module in pkgutil.iter_modules(interfaces.__path__, f"{interfaces.__name__}."):
        if not module.name.endswith("__main__"):
            yield from getattr(importlib.import_module(module.name), "JOBS", ())


def cpu_time():
    """Ours, and that of the children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(job, size, clock):
    """The median of a few calls. One call is enough where it is slow."""
    gc.collect()
    gc.freeze()  # what earlier jobs imported is no part of this one
    call, times = job.prepare(size), []
    least = 2 if size == job.small else 1  # a job's first call may import and load
    while len(times) < least or (len(times) < REPEATS and sum(times) < SECONDS):
        gc.collect()
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median_low(times)


def cell(size, taken):
    number = f"{taken * 1e3:.3g} ms" if taken < 1 else f"{taken:.3g} s"
    return number if size is None else f"{size:,}: {number}"


def row(job, clock):
    small = seconds(job, job.small, clock)
    if job.large is None:
        return [job.name, "", cell(None, small), "", "", ""]
    large, larger = (seconds(job, job.large * factor, clock) for factor in (1, 10))
    cells = [cell(job.small, small), cell(job.large, large), cell(None, larger)]
    return [job.name, job.unit, *cells, f"{larger / large:.1f}"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("words", nargs="*", help="only jobs with one of these in their name")
    parser.add_argument("--brief", action="store_true", help="only the jobs that the docs show")
    parser.add_argument("--cpu", action="store_true", help="in CPU time, for a busy machine")
    args = parser.parse_args()
    clock = cpu_time if args.cpu else time.perf_counter
    chosen = [job for job in jobs() if any(word in job.name for word in args.words or [""])]
    if args.brief:
        firsts = {job.name: job for job in reversed(chosen)}
        chosen = [firsts[name] for name in BRIEF if name in firsts]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPGAUGE_CACHE_DIR"] = cache
        rows = []
        for job in chosen:
            rows.append(row(job, clock))
            print(*rows[-1], sep="  ", file=sys.stderr, flush=True)
    if not rows:
        parser.error("no job has such a name")
    header = ["Interface", "Size in", "Small", "Large", "10 × large", "Growth"]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
