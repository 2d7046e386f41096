"""What the one engine gives every kind of subject: verdicts, causes and reproducers."""

import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from projects import Project

from opgauge import (
    Bridge,
    Decline,
    NetBuilder,
    OpgaugeError,
    PassTest,
    Target,
    Value,
    check_op,
    check_pass,
    make_pass,
    ops,
    parse,
    pattern,
    rebuild,
    verify,
)
from opgauge.compiler.ops.reference import evaluate
from opgauge.errors import PassError
from opgauge.harness.context import Case, running
from opgauge.harness.pass_check import survey

QUICK = {"target": "reference", "reproducers": False}


def program(build, *shapes, dtype="float32"):
    builder = NetBuilder()
    return builder.build(build(*(builder.create_input(dtype, s, n) for s, n in zip(shapes, "xyz"))))


class Text(Bridge):
    """A format of a user's own: graphs as text."""

    export = staticmethod(str)

    def load(self, model, graph):
        return lambda *feeds: evaluate(parse(model), feeds)

    def read(self, model, graph):
        return parse(model)


TEXT = Text()
ONNX_MODEL = """<ir_version: 9, opset_import: ["" : 20]>
g (float[4] x) => (float[4] y) <float c = {0}> { t = Add(x, c) y = Exp(t) }"""


def drop_addition(model, limit=0.0, spares_inputs=True):
    import onnx

    fed = {info.name for info in model.graph.input} if spares_inputs else ()
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Add" and node.input[1] in stored and node.input[1] not in fed:
            addend = stored[node.input[1]]
            if not addend.ndim and abs(float(addend)) <= limit:
                node.op_type = "Identity"
                del node.input[1]
    return model


@pattern
def two_floors(x: Value, a: float, b: float):
    return ops.maximum(ops.maximum(x, a), b)


@two_floors.rewrite
def merge_floors(x, a, b):
    return ops.maximum(x, b)


@two_floors.rewrite
def merge_equal_floors(x, a, b):
    return ops.maximum(x, b) if (type(a), repr(a)) == (type(b), repr(b)) else Decline()


FLOORS = program(lambda x: ops.maximum(ops.maximum(x, -1.0), 0.5), [4, 8])


def subjects():
    """Programs with passes, and whether those are at fault."""
    pytest.importorskip("onnxruntime")
    from opgauge import from_onnx, onnx_pass

    model = from_onnx(ONNX_MODEL)
    same_floors = program(lambda x: ops.maximum(ops.maximum(x, 0.5), 0.5), [4])
    yield FLOORS, merge_floors, True
    yield same_floors, merge_equal_floors, False
    yield model, onnx_pass(drop_addition), False
    yield model, onnx_pass(lambda m: drop_addition(m, limit=10)), True
    yield model, onnx_pass(lambda m: drop_addition(m, spares_inputs=False)), False  # a note
    yield model, onnx_pass(lambda m: drop_addition(m, spares_inputs=False), strict=True), True


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_that_does_nothing_never_changes_a_verdict(seed):
    choice = random.Random(seed)
    for graph, tested, is_faulty in subjects():
        from opgauge import onnx_pass

        idle = [lambda g: g, onnx_pass(lambda m: m), TEXT.make_pass(lambda text: text)]
        base, before, after = (choice.sample(idle, choice.randint(least, 1)) for least in (0, 0, 1))
        options = {"base_passes": base, "allow": ["signed_zeros"], "neighbours": 120, **QUICK}
        found = survey(graph, test_passes=[*before, tested, *after], seed=seed, **options)
        assert found.fired and bool(found.faults) == is_faulty, found.report()


def test_the_guilty_pass_of_a_foreign_chain_is_named():
    def widen(text):
        return text.replace("0.5", "0.25")

    def rename(text):
        return text.replace("maximum_1", "result")

    passes = [TEXT.make_pass(each) for each in (rename, widen, rename)]
    with pytest.raises(AssertionError, match=r"^wrong values from pass widen, on the program"):
        check_pass(FLOORS, test_passes=passes, **QUICK)
    with pytest.raises(AssertionError, match=r"^wrong values from pass widen"):
        check_pass(FLOORS, base_passes=passes[1:2], test_passes=passes[:1], **QUICK)


@pytest.mark.parametrize("seed", range(5))
def test_each_distinct_cause_is_shown_the_most_ordinary_first(seed):
    @two_floors.rewrite
    def also_overflows(x, a, b):
        return ops.maximum(x * 4.0 / 4.0, b)

    first, *others = survey(FLOORS, test_passes=[also_overflows], seed=seed, **QUICK).faults
    assert first.kind == "wrong values" and "operand 1" in first.varied
    assert "copies" not in first.varied
    assert all(np.abs(feed).max() < 1e6 for feed in first.feeds)
    assert any(np.abs(feed).max(initial=0) > 1e37 for each in others for feed in each.feeds)


def test_a_seed_is_as_the_option():
    def record(case_seed, **options):
        with running(Case(seed=case_seed)) as case:
            survey(FLOORS, test_passes=[merge_floors], neighbours=20, **QUICK, **options)
        return case.checks[0]

    assert record(0, seed=3) == record(3) != record(0)
    with pytest.raises(OpgaugeError, match="seed must be a whole number"):
        record(0, seed=-1)


def test_the_record_shows_every_allowance():
    with running(Case()) as case:
        check_pass(FLOORS, test_passes=[merge_equal_floors], fires=False, neighbours=5, **QUICK)
    assert case.checks[0]["freedoms"] == ["reciprocals"]


def test_default_base_passes_that_remove_the_pattern_are_left_out():
    @pattern
    def twice(x: Value):
        return ops.relu(ops.relu(x))

    once = twice.rewrite(lambda x: ops.relu(x))

    class Example(PassTest):
        def build_program(self, builder, target):
            x = builder.create_input("float32", [3], "x")
            return [x], [builder.relu(builder.relu(x))]

    with running(Case()) as case:
        Example().check_pass_outputs(1, [once], neighbours=0)
    assert "default base passes" in case.checks[0]["notes"][0]
    with pytest.raises(AssertionError, match="the base pass Decomposer removed its pattern"):
        Example().check_pass_outputs(1, [once], ["Decomposer"])
    Example().check_pass_outputs(test_passes=[once], fires=False, neighbours=0)


@pattern
def product(a: Value, b: Value):
    return a @ b


@product.rewrite
def split_product(a, b):
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != 8 or not a.dtype == b.dtype == "float32":
        return Decline()
    return a[:, :4] @ b[:4] + a[:, 4:] @ b[4:]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: [x @ y, ops.matmul(x, y, alpha=-1.0)],
        lambda x, y: x @ y + ops.matmul(x, y, alpha=2.0),
        lambda x, y: ops.sort(x) @ y,
    ],
)
def test_a_new_product_beside_an_old_one_is_no_repeated_work(build):
    passes = [make_pass(split_product, freedoms=["reassociate", "signed_zeros", "finite"])]
    check_pass(program(build, [3, 8], [8, 5]), test_passes=passes, neighbours=30, **QUICK)


def wrong_for_columns(graph):
    def run(*arrays):
        bad = "exp" in graph.op_counts() and not all(x.flags.c_contiguous for x in arrays)
        return [y + bad for y in evaluate(graph, arrays)]

    return run


COLUMNS = Target("columns", wrong_for_columns)


def test_a_targets_failure_is_shrunk_and_reproduced_with_its_strides(tmp_path):
    graph = program(lambda x: ops.sum(ops.tanh(ops.exp(x) * 2), 0), [9, 7])
    feeds = [np.asfortranarray(np.ones((9, 7), "float32"))]
    with running(Case()) as case, pytest.raises(AssertionError, match="shrunk to 1 op:"):
        check_op(graph, feeds, target=COLUMNS, reproducers=tmp_path)
    (path,) = tmp_path.iterdir()
    assert case.checks[0]["reproducer"] == path.read_text() and "[2, 2]" in path.read_text()
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert "AssertionError: target columns: output 0 is wrong" in done.stderr


RULES = """
    from opgauge import NetBuilder, Value, check_pass, ops, pattern

    @pattern
    def absolute(x: Value):
        return abs(x)

    @absolute.rewrite
    def drop(x):
        return x

    if __name__ == "__main__":
        builder = NetBuilder()
        graph = builder.build(abs(builder.create_input("float32", [3], "x")))
        check_pass(graph, test_passes=[drop], target="reference", reproducers="found")
"""


def test_a_reproducer_works_in_another_checkout(tmp_path):
    (tmp_path / "ci").mkdir()
    Project(tmp_path / "ci").write("rules.py", RULES)
    subprocess.run([sys.executable, "rules.py"], cwd=tmp_path / "ci", capture_output=True)
    shutil.move(tmp_path / "ci", laptop := tmp_path / "laptop")
    (path,) = (laptop / "found").iterdir()
    text = path.read_text()
    assert "opgauge.harness" not in text and str(tmp_path) not in text
    # As the first release wrote them.
    old = re.sub("from opgauge import .*", OLD_IMPORTS, text)
    old = old.replace("'rules.py", repr(f"{tmp_path}/ci/rules.py")[:-1])
    for source in (text, old):
        path.write_text(source)
        done = subprocess.run([sys.executable, path], cwd=laptop, capture_output=True, text=True)
        assert "AssertionError: wrong values from rule drop" in done.stderr


OLD_IMPORTS = """from opgauge import parse
from opgauge.harness.pass_check import replay
from opgauge.harness.pass_sources import load_pass"""


class TestRebuild:
    def test_siblings_merge_although_an_operand_comes_late(self):
        graph = program(lambda x, y: [-(x @ y), x @ ops.exp(y)], [2, 3], [3, 4])

        def merge(graph):
            first, second = (node for node in graph.nodes if node.op == "matmul")
            both = first.inputs[0] @ ops.concatenate([first.inputs[1], second.inputs[1]], 1)
            return rebuild(graph, {first.output: both[:, :4], second.output: both[:, 4:]})

        options = {"allow": ["reassociate"], "neighbours": 0, **QUICK}
        diff = {"matmul": 1, "concatenate": -1, "slice": -2}
        check_pass(graph, test_passes=[merge], pass_diff=diff, **options)

    def test_a_value_made_from_the_old_one_goes_after_it(self):
        graph = program(lambda x: ops.exp(-x), [3])
        x, negated = graph.inputs[0], graph.nodes[0].output
        verify(result := rebuild(graph, {x: abs(x), negated: negated + 1}))
        assert [node.op for node in result.nodes] == ["absolute", "negative", "add", "exp"]

    def test_only_what_it_orphans_is_removed(self):
        graph = program(lambda x: [ops.sin(x), ops.exp(ops.negative(-x))][1], [3])
        result = rebuild(graph, {graph.nodes[2].output: graph.inputs[0]})
        assert [node.op for node in result.nodes] == ["sin", "exp"]
        assert rebuild(graph, {}) is graph

    def test_mistakes_are_named(self):
        graph = program(lambda x: ops.exp(-x), [3])
        negated, result = (node.output for node in graph.nodes)
        for replacements, message in (
            ({negated: ops.sin(result)}, "computed from itself"),
            ({negated: negated[:1]}, "of another type"),
            ({negated: 1.0}, "must be replaced by a value"),
            ({-result: result}, "not a value of the graph"),
        ):
            with pytest.raises(PassError, match=message):
                rebuild(graph, replacements)
