"""The commands, each as a process of its own, and what the plugin costs a run that ignores it."""

import atexit
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.onnx import drop_identities, exported_model, heavy_model
from benchmarks.interfaces.programs import mixed_graph
from opgauge.reports.storage import dump_results
from tests.sample_results import many

ONNX_PASS = f"{drop_identities.__code__.co_filename}:drop_identities"
OP_TESTS = """
import pytest
from opgauge import NetBuilder, check_op

@pytest.mark.opgauge(op="add", dtype="float32")
@pytest.mark.parametrize("size", range(1, {count} + 1))
def test_add(size):
    builder = NetBuilder()
    x = builder.create_input("float32", [size])
    check_op(builder.build(x + x))
"""


def command(words, files=(), *, module="opgauge", statuses=(0,)):
    """A call that runs `words` in a folder which holds `files`."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    for name, content in dict(files).items():
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)

    def run():
        line = [sys.executable, "-m", module, *words.split()]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        assert done.returncode in statuses, done.stdout + done.stderr

    return run


def on_op_tests(words):
    return lambda count: command(words, {"test_add.py": OP_TESTS.format(count=count)})


def on_graph(words):
    return lambda ops: command(words, {"graph.txt": str(mixed_graph(ops))})


def checking_model(model, words="", files=()):
    files = {"model.onnx": model.SerializeToString(), **dict(files)}
    return command(f"check model.onnx --pass {ONNX_PASS} --neighbours 10 {words}", files)


def with_inputs(rows):
    np.savez(file := io.BytesIO(), h0=np.random.default_rng(0).random((rows, 12), np.float32))
    return checking_model(exported_model(44), "--inputs x.npz", {"x.npz": file.getvalue()})


def for_minutes(tenths):
    """Whatever it takes beyond those tenths of a second is starting and overrunning."""
    return on_graph(f"check graph.txt --pass Decomposer --neighbours 5 --minutes {tenths / 600}")(
        10
    )


def fuzzing(words):
    return lambda count: command(f"fuzz --count {count} -n 1 {words}")


def reporting(records):
    return command("report in.json", {"in.json": dump_results(many(records))}, statuses=(1,))


def other_tests(options):
    source = "".join(f"def test_{n}(): pass\n" for n in range(100))
    return lambda _: command(f"-q {options}", {"test_it.py": source}, module="pytest")


def fixed(name, words):
    return Job(name, "runs", lambda _: command(words), small=1)


JOBS = [
    fixed("opgauge --help", "--help"),
    fixed("opgauge run --help", "run --help"),
    fixed("opgauge run, collecting the shipped suites", "run -n 0 --collect-only"),
    Job("opgauge run, collecting", "cases", on_op_tests("run . -n 0 --collect-only"), 10, 500),
    Job("opgauge run", "cases", on_op_tests("run . -n 0 --target reference"), 1, 30),
    Job("opgauge report", "records", reporting, 100, 2_000),
    Job("opgauge opt", "ops", on_graph("opt graph.txt"), 10, 200),
    Job("opgauge check", "ops", on_graph("check graph.txt --pass Decomposer"), 30),
    Job("opgauge check, a model", "nodes", lambda n: checking_model(exported_model(n)), 11, 200),
    Job("opgauge check, a model", "MB", lambda n: checking_model(heavy_model(n)), 1, 10),
    Job("opgauge check --inputs", "rows", with_inputs, 10, 10_000),
    Job(
        "opgauge check --dims",
        "rows",
        lambda n: checking_model(exported_model(44), f"--dims N={n}"),
        10,
        10_000,
    ),
    Job("opgauge check --minutes", "tenths of a second", for_minutes, 1, 3),
    Job("opgauge fuzz", "programs", fuzzing(""), 1, 10),
    Job("opgauge fuzz --kind loops", "programs", fuzzing("--kind loops"), 1, 3),
    Job("opgauge mutate", "cases", on_op_tests("mutate . -n 1 --min-score 0"), 10),
    # The difference is the plugin's cost. `benchmarks.reporting` times that part alone.
    Job("pytest, other tests, with the plugin", "tests", other_tests(""), 100),
    Job("pytest, other tests, without it", "tests", other_tests("-p no:opgauge"), 100),
]
