"""What `check_pass` reports, and what it refuses to call a pass."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opgauge import (
    Decline,
    Graph,
    NetBuilder,
    OpgaugeError,
    Scalar,
    Value,
    check_pass,
    ops,
    parse,
    pattern,
    variation,
)
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.passes import make_pass
from opgauge.harness.context import Case, running
from opgauge.harness.engine.reproducers import array_source
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.pass_check import replay, survey
from opgauge.harness.programs.variations import VARIATIONS

QUICK = {"target": "reference", "reproducers": False}


def program(build, *shapes, dtype="float32"):
    builder = NetBuilder()
    return builder.build(build(*(builder.create_input(dtype, s, n) for s, n in zip(shapes, "xyz"))))


@pattern
def scaled_relu(x: Value, c: Scalar):
    return ops.relu(x) * c


@scaled_relu.rewrite
def move_scale(x, c):
    return ops.relu(x * c) if c in (2, -2) else Decline("the scale is not 2")


@pattern
def negated_twice(x: Value):
    return ops.negative(ops.negative(x))


@negated_twice.rewrite
def cancel_negations(x):
    return x


@pattern
def absolute(x: Value):
    return abs(x)


@absolute.rewrite
def drop_absolute(x):
    return x


SCALED = program(lambda x: ops.relu(x) * 2, [3, 4])
NEGATED = program(lambda x: ops.negative(-x), [3, 4])


def failure(graph, *inputs, **options):
    with pytest.raises(AssertionError) as caught:
        check_pass(graph, *inputs, **{**QUICK, **options})
    return str(caught.value)


def record(graph, seed=0, **options):
    with running(Case(seed=seed)) as case:
        check_pass(graph, **{**QUICK, **options})
    return case.checks[0]


def test_the_first_line_gives_the_fault_the_rule_and_the_change():
    first, *rest = failure(SCALED, test_passes=[move_scale]).splitlines()
    assert first.startswith(
        "wrong values from rule move_scale, when operand 1 of %multiply_1 is -2"
    )
    assert {"before:", "after:", "shrunk to 2 ops:"} <= set(rest)


def test_the_reproducer_fails_until_the_pass_is_fixed(tmp_path):
    message = failure(SCALED, test_passes=[move_scale], reproducers=tmp_path)
    path = Path(re.search(r"Reproducer: (\S+) \(it fails in a fresh process\)", message)[1])
    assert path.parent == tmp_path
    path.write_text(path.read_text().replace(":move_scale", ":cancel_negations"))
    assert subprocess.run([sys.executable, path]).returncode == 0


def test_a_pass_that_cannot_be_imported_is_reproduced_by_its_result(tmp_path):
    message = failure(SCALED, test_passes=[lambda g: move_scale(g)], reproducers=tmp_path)
    assert "(it fails in a fresh process). The pass cannot be imported" in message


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64", "bool"])
def test_a_reproducer_holds_its_data_exactly(dtype):
    from ml_dtypes import bfloat16

    with np.errstate(all="ignore"):
        array = np.array([[0.1, -0.0, np.inf], [np.nan, 1e-40, -3]]).astype(dtype)
    again = eval(array_source(array), {"np": np, "bfloat16": bfloat16})
    assert (again.dtype, again.shape, again.tobytes()) == (array.dtype, (2, 3), array.tobytes())


def test_one_rewrite_among_many_is_blamed_and_shrunk():
    def chain(x):
        for step in range(40):
            x = ops.cos(ops.relu(ops.negative(-x)) * (-2 if step == 25 else 2)) + 1
            yield x

    passes = ["RemoveIdentity", make_pass([cancel_negations, move_scale], "Both")]
    graph = program(lambda x: list(chain(x)), [4])
    (finding,) = survey(graph, test_passes=passes, **QUICK).faults
    assert finding.headline.startswith("wrong values from rule move_scale in pass Both, on the")
    assert "right until rewrite 52 of 80" in str(finding)
    assert (len(finding.graph.nodes), finding.feeds[0].size) == (2, 1)


def test_a_large_program_is_varied_in_excerpts():
    def chain(x):
        for _ in range(40):
            x = ops.tanh(x + 1)
        return ops.relu(x) * 2

    assert "rule move_scale" in failure(program(chain, [64, 64]), test_passes=[move_scale])


def test_each_root_cause_is_reported_once():
    graph = program(lambda x: [ops.relu(x) * 2, abs(x)], [5])
    both = make_pass([move_scale, drop_absolute], "Both")
    found = survey(graph, [np.ones(5, "float32")], test_passes=[both], **QUICK)
    assert "drop_absolute" in found.faults[0].headline
    assert len({finding.cause for finding in found.faults}) == len(found.faults) <= 2


def test_a_faulty_base_pass_is_blamed_instead():
    graph = program(lambda x: ops.negative(-abs(x)), [8])
    message = failure(graph, test_passes=[cancel_negations], base_passes=[drop_absolute])
    assert message.startswith("wrong values from rule drop_absolute")


def test_a_crash_names_its_place():
    def needs_rank_two(graph):
        _, _ = graph.inputs[0].shape
        return cancel_negations(graph)

    message = failure(NEGATED, test_passes=[needs_rank_two])
    assert message.startswith("a crash from pass needs_rank_two, when")
    assert re.search(r"ValueError: .*\n  at .*test_pass_check.py:\d+, in needs_rank_two", message)


def test_a_result_must_be_the_same_on_a_second_run():
    calls = itertools.count()
    message = failure(NEGATED, test_passes=[lambda g: g if next(calls) else cancel_negations(g)])
    assert message.startswith("an unrepeatable result")


def test_inputs_keep_their_names():
    def rename(graph):
        x = Value(graph.inputs[0].type, "other")
        return Graph.of([x], [x])

    assert failure(NEGATED, test_passes=[rename]).startswith("changed inputs")


def fold_negation(graph):
    """Leaves the old matmul in place for its other readers."""
    product = graph.outputs[0].node and graph.outputs[0].node.inputs[:1]
    node = product[0].node if product and isinstance(product[0], Value) else None
    if not node or (graph.outputs[0].node.op, node.op) != ("negative", "matmul"):
        return graph
    folded = ops.matmul.apply(node.inputs, {**node.attrs, "alpha": -1}).output
    return Graph.of(graph.inputs, [folded, *graph.outputs[1:]])


def test_a_matmul_is_repeated_only_if_asked():
    shared = program(lambda x, y: [-(p := x @ y), p], [3, 4], [4, 5])
    options = {"test_passes": [fold_negation], "neighbours": 0}
    assert failure(shared, **options).startswith("repeated work")
    check_pass(shared, pass_diff={"negative": 1, "matmul": -1}, **options, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_passes": [move_scale]}, "move_scale did not fire"),
        ({"fires": False}, "changed the graph, but fires=False"),
        ({"pass_diff": 1}, "removed 2 op(s), but pass_diff is 1"),
        ({"pass_diff": {"negative": 1}}, "removed {'negative': 2}"),
        ({"kernels": (2, 1)}, "but got (2, 0)"),
        ({"base_passes": [cancel_negations]}, "the base pass cancel_negations removed its pattern"),
    ],
)
def test_what_the_author_expects_is_checked(options, message):
    assert message in failure(NEGATED, **{"test_passes": [cancel_negations], **options})


def test_all_nan_fails_on_given_data_and_drawn_data_is_drawn_again():
    graph = program(lambda x: ops.negative(-ops.log(x - 1.0)), [1])
    given = [np.zeros(1, "float32")]
    assert "all NaN" in failure(graph, given, test_passes=[cancel_negations])
    for seed in range(5):
        record(graph, seed, test_passes=[cancel_negations], neighbours=0)


@pytest.mark.parametrize(
    "options",
    [
        {"neighbours": -1},
        {"neighbours": 2.5},
        {"pass_diff": "1"},
        {"kernels": 3},
        {"allow": ["fast"]},
        {"test_passes": []},
        {"test_passes": ["FusionMergePass"]},
    ],
)
def test_misuse_is_no_failure(options):
    with pytest.raises(OpgaugeError):
        check_pass(NEGATED, **{"test_passes": [cancel_negations], **QUICK, **options})


def graphs_in(found):
    return sum(n["ran"] for kind, n in found["neighbours"].items() if kind != "values")


def test_the_budget_is_a_count_and_every_kind_has_its_turn(monkeypatch):
    graph = program(lambda x, y: ops.negative(-(x.T @ y)) + 1.5, [3, 4], [3, 5])
    found = record(graph, test_passes=[cancel_negations])
    assert graphs_in(found) == 200
    assert found == record(graph, test_passes=[cancel_negations])
    monkeypatch.setenv("OPGAUGE_NEIGHBOURS", "7")
    kinds = {"uses", "operands", "attributes", "constants", "shapes", "dtypes", "ops", "values"}
    assert set(record(graph, test_passes=[cancel_negations])["neighbours"]) == kinds


def test_a_pass_that_only_changes_kernels_is_compiled():
    graph = program(lambda x: ops.exp(x) + 1, [3, 4])
    assert graphs_in(record(graph, test_passes=["OpFusionPass"], target="cpu", neighbours=40)) == 4


def test_a_user_adds_a_variation():
    def breaks_on_42(graph):
        return drop_absolute(graph) if str(graph.inputs[0].shape) == "(42,)" else graph

    graph = program(abs, [3])
    check_pass(graph, test_passes=[breaks_on_42], fires=False, **QUICK)

    @variation("my sizes")
    def size_42(draft):
        for name, kind in draft.inputs.items():
            yield f"%{name} has 42 elements", draft.with_input(name, kind._replace(shape=(42,)))

    try:
        assert "when %x has 42 elements" in failure(graph, test_passes=[breaks_on_42], fires=False)
    finally:
        del VARIATIONS[f"{__name__}.size_42"]


def test_indices_stay_in_range():
    graph = parse(
        """graph g(%x: float32[5], %i: int64[4]) {
          %a = take(%x, %i, axis=0) : float32[4]
          %b = negative(%a) : float32[4]
          %c = negative(%b) : float32[4]
          return %c
        }"""
    )
    assert graphs_in(record(graph, test_passes=[cancel_negations], neighbours=60)) == 60


def test_a_neighbour_that_has_no_result_is_no_failure():
    def refuses_short_inputs(graph):
        for node in graph.nodes:
            indices = node.inputs[1].node if node.op == "take" else None
            if indices and indices.op == "constant":
                operands = [np.zeros(node.inputs[0].shape), indices.attrs["value"]]
                ops.take.reference(*operands, **node.attrs)
        return graph

    graph = program(lambda x: ops.take(x, np.array([1, 4]), 0), [5])
    check_pass(graph, test_passes=[refuses_short_inputs], fires=False, **QUICK)


@pytest.mark.parametrize("literal", [2.0**126, np.inf, np.nan, True, np.float32(2)])
def test_any_literal_can_be_varied(literal):
    graph = program(lambda x: [ops.negative(-x), x / literal], [3])
    assert graphs_in(record(graph, test_passes=[cancel_negations], neighbours=80)) == 80


def test_shrinking_keeps_the_failure_and_little_else():
    graph = program(lambda x, y: ops.sum(ops.exp(x) * ops.sqrt(y - 3) + x, 1), [7, 9], [7, 9])
    feeds = [np.full((7, 9), 4.25, "float32")] * 2
    feeds[1] = np.where(np.arange(9) == 8, np.float32(0.37), feeds[1])

    def makes_nan(graph, feeds):
        clean = not any(np.isnan(feed).any() for feed in feeds)
        return clean and any(np.isnan(result).any() for result in evaluate(graph, feeds))

    small, data = shrink(graph, feeds, makes_nan)
    assert [node.op for node in small.nodes] == ["sqrt"]
    assert [feed.tolist() for feed in data] == [[-1.0]]


def test_a_numpy_function_is_a_program():
    def twice(x, y):
        return np.negative(-x) + y

    x = np.arange(3, dtype="float32")
    for inputs in ([x, x + 1], {"y": x, "x": x + 1}):
        found = record(twice, inputs=inputs, test_passes=[cancel_negations], neighbours=10)
        assert found["by_op"] == {"negative": 2}
    with pytest.raises(OpgaugeError, match="traced on its inputs"):
        check_pass(twice, test_passes=[cancel_negations])


def test_strides_that_only_numpy_sees_are_no_fault_under_all_equal():
    graph = program(lambda x: ops.broadcast_to(ops.full([1], 1.0, "float32"), [9, 9]) @ x, [9])
    for x in np.random.default_rng(0).uniform(-1, 1, (8, 9)).astype("float32"):
        replay(graph, [x], test_passes=["FillConstantRewriter"], all_equal=True)


def test_three_factors_of_an_einsum_may_overflow_in_any_order():
    graph = program(lambda x, y: ops.einsum("ab,ab,ab->ba", x, y, y), [1, 1], [1, 1])
    replay(graph, [np.float32([[0]]), np.float32([[4e19]])], test_passes=["Decomposer"])
