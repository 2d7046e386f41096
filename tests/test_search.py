"""The search: its edits, what it learns from a pass's own code, and what it says of that."""

import re
import shlex
import signal
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from opgauge import Decline, NetBuilder, check_pass, ops, rule_for, verify
from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.context import Case, running
from opgauge.harness.engine.subject import RefusedData
from opgauge.harness.pass_check import replay, survey
from opgauge.harness.programs import search, value_edits
from opgauge.harness.programs.feedback import Watcher, collecting
from opgauge.harness.programs.neighbours import Neighbour
from opgauge.harness.programs.random_graphs import random_graph
from opgauge.harness.programs.repair import regrouped

FINITE = ["finite", "signed_zeros", "reassociate"]
QUICK = {"target": "reference", "reproducers": False}


def program(build, *shapes):
    builder = NetBuilder()
    inputs = (builder.create_input("float32", shape, name) for shape, name in zip(shapes, "xyz"))
    return builder.build(build(*inputs))


@pytest.mark.parametrize("seed", range(25))
def test_neighbours_of_any_program_are_valid_and_their_edits_replay(seed):
    graph, _ = random_graph(seed, 4)
    found = search.Search([graph], Dice(seed))
    for neighbour in islice(found, 40):
        verify(neighbour.graph)
        start = Neighbour(neighbour.seed, neighbour.seed)
        assert start.replayed(list(zip(neighbour.edits, neighbour.places))).graph == neighbour.graph
        found.learn(neighbour, None, fired=True)


@rule_for("positive")
def drop_positive(node):
    (x,) = node.inputs
    if not hasattr(x, "node"):
        return Decline()
    if x.shape[-1:] == (4096,):
        return x * 2
    return x


@rule_for("positive")
def looks_for_an_op(node):
    (x,) = node.inputs
    if getattr(x, "node", None) and x.node.op == "cumprod":
        if x.node.attrs["axis"] == 0:
            return x + x
        return x
    if np.ndim(node.output.shape) > 50:
        raise AssertionError("never")
    return x if hasattr(x, "node") else Decline()


POSITIVE = program(ops.positive, [3, 4])


@pytest.mark.parametrize(("rule", "sign"), [(drop_positive, "4096"), (looks_for_an_op, "cumprod")])
@pytest.mark.parametrize("seed", range(4))
def test_what_a_pass_mentions_is_tried(rule, sign, seed):
    assert sign in survey(POSITIVE, test_passes=[rule], seed=seed, **QUICK).faults[0].headline


@rule_for("negative")
def looks_through(node):
    inner = getattr(node.inputs[0], "node", None)
    if inner and inner.op == "sigmoid":
        inner = getattr(inner.inputs[0], "node", None)
    if not inner or inner.op != "negative" or not hasattr(inner.inputs[0], "node"):
        return Decline()
    return OPS["positive"](inner.inputs[0])


@pytest.mark.parametrize("seed", range(4))
def test_an_op_that_the_pass_names_soon_has_a_turn_on_each_value(seed):
    graph = program(lambda x: ops.negative(-x), [2, 3])
    with pytest.raises(AssertionError, match=r"sigmoid\(%negative_0\) stands for"):
        check_pass(graph, test_passes=[looks_through], seed=seed, neighbours=40, **QUICK)


@rule_for("cholesky")
def shifted_factor(node):
    (a,) = node.inputs
    return (
        ops.cholesky(a - 1e-6 * np.eye(2, dtype="float32")).T if node.attrs["upper"] else Decline()
    )


def test_a_matrix_within_rounding_of_singular_may_be_refused_and_no_other():
    graph = program(lambda x: ops.cholesky(x, upper=True), [2, 2])
    nearly = np.float32([[4, 4], [4, 4.000001]])
    with pytest.raises(RefusedData):
        replay(graph, [nearly], test_passes=[shifted_factor])
    with pytest.raises(AssertionError, match="does not run"):
        replay(graph, [np.float32([[1e-7, 0], [0, 1e-7]])], test_passes=[shifted_factor])


def test_lines_that_no_neighbour_reached_are_told():
    with running(Case()) as case:
        found = survey(POSITIVE, test_passes=[looks_for_an_op], **QUICK)
    (line,) = case.checks[0]["unreached"]
    assert re.search(r'test_search.py:\d+: raise AssertionError\("never"\)$', line)
    assert f"No neighbour reached 1 line of the pass:\n  {line}" in found.report()


def test_a_tracer_of_the_users_is_put_back():
    def tracer(frame, event, arg):
        return None

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        survey(POSITIVE, test_passes=[drop_positive], neighbours=3, **QUICK)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(previous)


def drop_identity(model):
    for node in model.graph.node:
        if node.op_type == "Softsign":
            node.op_type = "Tanh"
        if node.op_type == "Softmax" and any(item.i < 0 for item in node.attribute):
            node.attribute[0].i = 0
        if len(node.input) > 50:
            raise AssertionError("never")
        if node.op_type == "Identity":
            node.op_type = "Sum"
    return model


def test_a_child_process_gives_feedback_and_a_foreign_pass_sees_every_spelling():
    pytest.importorskip("onnxruntime")
    from opgauge import onnx_pass

    graph = program(lambda x: ops.softmax(ops.identity(x), 1), [3, 4])
    found = survey(graph, test_passes=[onnx_pass(drop_identity, isolated=True)], **QUICK)
    shrunk = " ".join(str(finding.graph) for finding in found.faults)
    assert "Softsign" in shrunk and "axis=-1" in shrunk
    assert [line.partition(": ")[2] for line in found.unreached] == [
        'raise AssertionError("never")'
    ]


def test_a_neighbour_that_we_fail_to_build_costs_no_verdict(monkeypatch):
    @rule_for("positive")
    def only_for_matrices(node):
        (x,) = node.inputs
        return (x if x.ndim == 2 else x + x) if hasattr(x, "node") else Decline()

    monkeypatch.setattr(value_edits, "other_dtype", lambda dice: {}["ours"])
    with pytest.raises(KeyError):
        check_pass(POSITIVE, test_passes=[only_for_matrices], **QUICK)
    monkeypatch.delenv(search.STRICT)
    found = survey(POSITIVE, test_passes=[only_for_matrices], **QUICK)
    assert found.faults and "opgauge itself failed" in found.notes[0]


def test_no_neighbour_is_much_larger_than_its_program():
    graph = program(lambda x: x + np.ones((3, 3, 3, 3), "float32"), [3, 3, 3, 3])
    assert max(value.size for near in neighbours(graph, 300) for value in near.users) <= 20_000


RARE = """
from opgauge import Decline, rule_for

@rule_for("positive")
def rare(node):
    (x,) = node.inputs
    if not hasattr(x, "node"):
        return Decline()
    return x * 2 if x.ndim > 3 and x.dtype.kind == "i" else x
"""


def test_a_long_search_prints_findings_as_they_come_and_keeps_them_on_ctrl_c(tmp_path):
    (tmp_path / "rules.py").write_text(RARE)
    (tmp_path / "g.txt").write_text(str(POSITIVE))
    words = shlex.split("check g.txt --pass rules:rare --neighbours 1 --minutes 5 --out found")
    command = [sys.executable, "-m", "opgauge", *words]
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    heeds = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "cwd": tmp_path}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **heeds) as process:
        assert any(line.startswith("wrong values from rule rare") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    assert process.returncode == 1 and "of faults found in" in rest
    assert list((tmp_path / "found").glob("test_*.py"))


def neighbours(graph, count=60):
    found = search.Search([graph], Dice(0))
    for neighbour in islice(found, count):
        yield neighbour.graph
        found.learn(neighbour, None, fired=True)


def test_a_slice_of_a_whole_axis_stays_whole_when_that_grows():
    near = neighbours(program(lambda x: x[:, 1:3], [1, 5]))
    nodes = [node for graph in near for node in graph.nodes if node.op == "slice"]
    assert ((2, 5), (2, 2)) in {(node.inputs[0].shape, node.output.shape) for node in nodes}


def test_every_dtype_and_every_rewiring_has_a_turn():
    near = list(neighbours(program(lambda x, y: ops.maximum(x, abs(y)), [3, 4], [3, 4]), 35))
    assert {x.dtype for graph in near for x in graph.inputs} == set(DTYPES.values())
    nodes = [node for graph in near for node in graph.nodes if node.op == "maximum"]
    assert any(a is b and a.node for a, b in (node.inputs for node in nodes))


@pytest.mark.parametrize(
    ("shape", "old", "new", "wanted"),
    [
        ((8, 6), (2, 4, 6), (6, 2, 4), (12, 4)),
        ((2, 4, 3, 2), (2, 4, 6), (6, 2, 4), (6, 2, 2, 2)),
        ((2, 4, 3, 2), (2, 4, 6), (2, 4, 5), (2, 4, 5, 1)),
        ((1, 24, 1), (4, 6), (3, 6), (1, 18, 1)),
        ((24,), (4, 6), (2, 2, 6), None),
    ],
)
def test_a_reshape_can_merge_and_split_the_axes_of_another_shape(shape, old, new, wanted):
    assert regrouped(shape, old, new) == wanted


def test_a_pass_for_finite_numbers_is_not_held_to_a_nan_that_a_neighbour_makes():
    @rule_for("flip")
    def flip_by_product(node):
        (x,) = node.inputs
        fits = node.attrs["axis"] and x.ndim == 1 and x.dtype == "float32"
        return x @ np.eye(x.size, dtype="float32")[::-1] if fits and 0 < x.size < 99 else Decline()

    graph, options = program(lambda x: ops.flip(ops.log(abs(x))), [8]), {"neighbours": 20, **QUICK}
    assert not survey(graph, test_passes=[flip_by_product], allow=FINITE, **options).faults
    assert survey(graph, test_passes=[flip_by_product], allow=FINITE[1:], **options).faults


def test_what_a_pass_suggests_does_not_depend_on_addresses_or_on_the_order_of_its_calls():
    def suggested(first, second):
        visited = {id(first), 4096, 2**63 - 1}

        def walk():
            return first(), second(), len(visited)

        found = search.Search([program(abs, [3])], Dice(0))
        with collecting() as feedback:
            Watcher([]).call(walk)
        found.hear(feedback)
        return found.dice.numbers, found.dice.words

    steps = (
        lambda: ("relu", 17),
        lambda: ("tanh", 19),
    )
    numbers, words = suggested(*steps)
    assert (numbers, words) == suggested(*reversed(steps))
    assert {17, 19, 4096, 2**63 - 1} <= {*numbers} and {"relu", "tanh"} <= {*words}
