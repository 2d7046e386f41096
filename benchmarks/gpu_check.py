"""Everything that needs a GPU: the suites, both sanitizers and the benchmark.

The sanitizers run one case of each op and dtype family, and the tests of the GPU scheduler. Each
must first find a fault that is planted in a kernel, or its silence would mean nothing.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SUITES = ["opgauge/suites/ops", "opgauge/suites/passes"]
TESTS = ["tests/test_cuda.py", "tests/test_cuda_gpu.py"]
# What each runs, as pytest selects it. The suites are marked "opgauge".
SANITIZED = {
    "memcheck": "(opgauge or gives_the_reference or ragged) and not cuda-sim",
    "racecheck": "(opgauge or gives_the_reference) and not cuda-sim",
}
MYSELF = [sys.executable, "-m", "benchmarks.gpu_check"]
FINDINGS = {"memcheck": "Invalid __global__", "racecheck": "Race reported"}


def pytest_configure():
    """As a plugin: CuPy's pool would hide an overrun inside a larger allocation."""
    import cupy

    cupy.cuda.set_allocator(None)


def plant(tool):
    """Runs a kernel that reads past its input, or that has lost its barriers."""
    import cupy

    from opgauge import NetBuilder
    from opgauge.compiler.codegen.cuda import threads
    from opgauge.compiler.runtime.cuda import build_for_cuda, compiling

    builder = NetBuilder()
    graph = builder.build(builder.sum(builder.create_input("float32", [8, 4096]), 1))
    x = np.ones((8, 4096), "float32")
    if tool == "memcheck":
        x = cupy.ndarray(
            x.shape, x.dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(x.nbytes - 16), 0)
        )
    else:
        threads.with_barriers = lambda body, contended: body
    build_for_cuda("cuda", graph, compiling.schedule(graph).kernel)(x)
    cupy.cuda.Device().synchronize()


def pytest(*arguments):
    installed = any(e.name == "opgauge" for e in importlib.metadata.entry_points(group="pytest11"))
    plugin = [] if installed else ["-p", "opgauge.harness.plugin"]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--opgauge-target=cuda"]
    return [sys.executable, "-m", "pytest", *plugin, *options, *arguments]


def sanitizer(tool, command):
    options = ["--kernel-name", "kns=opgauge", "--report-api-errors", "no", "--error-exitcode", "1"]
    return ["compute-sanitizer", "--tool", tool, *options, *command]


def together(commands, out):
    """Runs named commands at once. Returns the exit status and output of each."""
    started = {}
    for name, command in commands.items():
        with open(out / f"{name}.log", "w") as log:
            started[name] = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
    return {name: (p.wait(), (out / f"{name}.log").read_text()) for name, p in started.items()}


def show(results, lines):
    for name, (status, text) in results.items():
        print(f"{name}: {'FAILED' if status else 'ok'}", *text.splitlines()[-lines:], sep="\n  ")
    return not any(status for status, _ in results.values())


def suites(out):
    options = ["-n", "auto", "--opgauge-full", "-k", "not cuda-sim", f"--opgauge-report={out}"]
    passed = show(together({"suites": pytest(*SUITES, *TESTS, *options)}, out), 8)
    # pytest only skips what a target lacks, but this one should lack nothing.
    records = json.loads((out / "results.json").read_text())["records"] if passed else []
    lacking = [record["id"] for record in records if record["state"] == "unsupported"]
    return show({"every op is supported": (len(lacking), "\n".join(lacking))}, 20) and passed


def sanitizers(out):
    parts, commands, canaries = max(os.cpu_count() // 2 - 1, 1), {}, {}
    for tool, words in SANITIZED.items():
        canaries[f"{tool}-planted"] = sanitizer(tool, [*MYSELF, "--plant", tool])
        for part in range(1, parts + 1):
            options = ["-p", "benchmarks.gpu_check", f"--opgauge-shard={part}/{parts}", "-k", words]
            commands[f"{tool}-{part}"] = sanitizer(tool, pytest(*SUITES, *TESTS, *options))
    results = together({**canaries, **commands}, out)
    for tool, finding in FINDINGS.items():
        found = finding in results[f"{tool}-planted"][1]
        results[f"{tool}-planted"] = not found, f"the fault was {'found' if found else 'missed'}"
    return show(results, 2)


def benchmark(out):
    return show(together({"benchmark": [sys.executable, "-m", "benchmarks.gpu"]}, out), 60)


def main():
    stages = {stage.__name__: stage for stage in (suites, sanitizers, benchmark)}
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=stages, default=list(stages))
    parser.add_argument("--out", type=Path, default=Path("opgauge-report/gpu"), help="for the logs")
    parser.add_argument("--plant", choices=FINDINGS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plant:
        return plant(args.plant)
    args.out.mkdir(parents=True, exist_ok=True)
    passed = []
    for name in args.only:
        start = time.perf_counter()
        passed.append(stages[name](args.out))
        print(f"{name} took {time.perf_counter() - start:.0f} s\n", flush=True)
    return int(not all(passed))


if __name__ == "__main__":
    raise SystemExit(main())
