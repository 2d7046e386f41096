"""A short seeded run of the fuzzer, and that it finds, shrinks and survives faults."""

import itertools
import runpy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from projects import Project

from opgauge import verify
from opgauge.compiler.ops import OPS
from opgauge.harness.cli import main
from opgauge.harness.fuzz.campaign import Campaign
from opgauge.harness.fuzz.functions import check_function, random_function, try_function
from opgauge.harness.fuzz.trials import Outcome
from opgauge.harness.programs.random_graphs import random_graph
from opgauge.harness.programs.search import own_ops


@pytest.mark.parametrize(
    ("kind", "target", "count"),
    [
        ("graphs", "cpu", 150),
        ("graphs", "numba", 4),
        ("graphs", "reference", 300),
        ("numpy", "cpu", 60),
        ("gradients", "reference", 200),
    ],
)
def test_a_short_run_is_clean(kind, target, count):
    outcomes = {seed: Campaign((kind,), (target,)).run_one(seed) for seed in range(count)}
    failures = {seed: x for seed, x in outcomes.items() if x.state == "failed"}
    assert not failures, "\n".join(f"{n}: {x.cause}\n{x.message}" for n, x in failures.items())
    assert Counter(x.state for x in outcomes.values())["clean"] > count / 2


def test_every_op_is_drawn_in_valid_graphs():
    for op in (op for op in own_ops() if op.name != "complex"):  # only real dtypes are drawn
        graphs = (random_graph(seed, 1, [op])[0] for seed in range(5))
        verify(next(graph for graph in graphs if op.name in graph.op_counts()))


def test_a_seed_determines_its_program():
    (first, data), (second, again) = random_graph(7), random_graph(7)
    assert str(first) == str(second)
    assert [x.tobytes() for x in data] == [x.tobytes() for x in again]
    assert random_function(7) == random_function(7) != random_function(8)


def reproduce(outcome, tmp_path):
    (path := tmp_path / "test_found.py").write_text(outcome.reproducer)
    runpy.run_path(str(path), run_name="__main__")


def test_a_wrong_decomposition_is_found_and_shrunk(monkeypatch, tmp_path):
    right = OPS["mean"].decompose

    def off_by_one(x, **attrs):
        return right(x, **attrs) + 1

    campaign = Campaign(("graphs",))
    # These are made of means, and would be blamed in its place.
    users = {"std", "var", "layer_norm", "batch_norm", "rms_norm"}
    held = ((n, random_graph(n)[0].op_counts()) for n in range(500))
    seeds = (n for n, names in held if "mean" in names and users.isdisjoint(names))
    with monkeypatch.context() as patch:
        patch.setattr(OPS["mean"], "decompose", off_by_one, raising=False)
        # Kernels are cached by their graph, which for an unoptimised one would hide the change.
        patch.setattr("opgauge.compiler.runtime.cache._compiler_digest", lambda: b"broken")
        found = next(x for x in map(campaign.run_one, seeds) if x.state == "failed")
        assert found.cause == "wrong values from target cpu, with mean"
        with pytest.raises(AssertionError, match="output 0 is wrong"):
            reproduce(found, tmp_path)
    reproduce(found, tmp_path)


def test_a_lost_write_is_found_and_shrunk(monkeypatch, tmp_path):
    def on_copies(function, target):
        return lambda *args: function(*(np.copy(x) for x in args[:-1]), args[-1])

    monkeypatch.setattr("opgauge.compiler.tracer.jit", on_copies)
    seed = next(n for n in range(99) if len(random_function(n).body) > 5 and writes_a(n))
    found = try_function(seed, "cpu", 8)
    assert found.state == "failed"
    assert found.cause.count(";") <= 1
    with pytest.raises(AssertionError, match="in call 1"):
        reproduce(found, tmp_path)


def test_a_function_may_raise_if_plain_python_does():
    def function(a, b, log):
        b -= b
        return [a.reshape(7) if a.sum() else a]

    check_function(function, lambda shift: (a := np.ones(3), a[:], []), "cpu")


def writes_a(seed):
    function, arguments = replace(random_function(seed), results=()).load()
    function(*(given := arguments(0)))
    return not np.array_equal(given[0], arguments(0)[0])


FAULTY_TARGETS = """
    import os, time
    from opgauge import Target
    CRASHES = Target("crashes", lambda graph: os._exit(9))
    HANGS = Target("hangs", lambda graph: time.sleep(600))
"""


def test_the_command_survives_a_crash_and_a_hang(tmp_path):
    project = Project(tmp_path, faulty=FAULTY_TARGETS)
    project.write("faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    entries = "[opgauge.targets]\ncrashes = faulty:CRASHES\n"
    project.write("faulty-1.dist-info/entry_points.txt", entries)
    words = ["opgauge", "fuzz", "--kind", "graphs", "-n", 1]
    output = project.call(*words, "--target", "crashes,reference", "--count", 2, status=1)
    assert "its process ended with exit status 9, on seed 0" in output
    assert "2 programs: 1 clean, 1 failed" in output
    assert (tmp_path / "opgauge-report/fuzz/test_fuzz_0.py").exists()
    output = project.call(
        *words, "--target", "faulty.py:HANGS", "--count", 1, "--timeout", 1, status=1
    )
    assert "ran for over 1 s" in output


def test_minutes_alone_are_not_cut_short_by_a_count(monkeypatch, capsys):
    def run(self, seeds, workers, timeout):
        return ((seed, Outcome("clean")) for seed in seeds)

    monkeypatch.setattr(Campaign, "run", run)
    monkeypatch.setattr("time.monotonic", itertools.count(0, 0.01).__next__)
    for words in ("", "--minutes 1 --count 7", "--minutes 1"):
        assert main(["fuzz", *words.split()]) == 0
    plain, counted, timed = (int(line.split()[0]) for line in capsys.readouterr().out.splitlines())
    assert (plain, counted) == (500, 7) and timed > 500


@pytest.mark.parametrize(
    "words", ["--count 0", "--seed -1", "--kind graph", "--target cpus", "-n 0", "--minutes nan"]
)
def test_misuse(words, capsys):
    assert main(["fuzz", *words.split()]) == 2
    assert words.split()[1] in capsys.readouterr().err
