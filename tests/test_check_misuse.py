"""Wrong input to the check functions, passes that misbehave, and the safety of reproducers."""

import ast
import re
import sys

import numpy as np
import pytest

from opgauge import (
    Graph,
    NetBuilder,
    OpgaugeError,
    OpTest,
    apply_passes,
    assert_matches,
    check_op,
    check_pass,
    ops,
    rule_for,
    variation,
)
from opgauge.harness.engine import passes, reproducers
from opgauge.harness.programs.variations import VARIATIONS

X = np.ones((2, 3), "float32")


def program(build=lambda x: x.T.T, shape=(2, 3), name="x"):
    builder = NetBuilder(name)
    return builder.build(build(builder.create_input("float32", shape, name)))


def check(graph=None, passes=("TransposeCollapsing",), **options):
    options = {"target": "reference", "reproducers": False, **options}
    check_pass(graph or program(), test_passes=passes, **options)


def negate(graph):
    return Graph.of(graph.inputs, [-graph.outputs[0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check(fires="no"), "fires must be True, False or None, not 'no'"),
        (lambda: check(equal_nan=None), "equal_nan must be"),
        (lambda: check(pass_diff=np.ones(2, int)), "pass_diff must be a count"),
        (lambda: check(kernels=(-1, 2)), "kernels must be two counts"),
        (lambda: check(neighbours=[]), "neighbours must be a count"),
        (lambda: check(reproducers=None), "reproducers must be a directory"),
        (lambda: check(reproducers=f"{__file__}/x"), "is a file"),
        (lambda: check(program(shape=(2**20, 2**20))), "use smaller shapes"),
        (lambda: check_op(program(), gradients="no"), "gradients must be"),
        (lambda: check_op(lambda x: x, [X, X]), "too many positional"),
        (lambda: check_op(program(), expected=[[[1, 2], [3]]]), r"holds \[\[1, 2\], \[3\]\]"),
        (lambda: assert_matches(program(), [X], {"y": X}), "actual must be an array"),
        (lambda: assert_matches(program(), [X], np.ma.masked_equal(X, 1)), "masked"),
        (lambda: assert_matches(program(lambda x: ops.take(x, [9])), [X], X), "no result"),
        (lambda: OpTest().check_outputs(atol=1), "the tolerance is computed"),
        (lambda: OpTest().check_outputs(alow=[]), "did you mean 'allow'"),
        (lambda: OpTest().random([2], low="a"), "low must be a number"),
        (lambda: OpTest().random([2**20, 2**20]), "use smaller shapes"),
    ],
)
def test_misuse_names_its_cause(call, message):
    with pytest.raises(OpgaugeError, match=message):
        call()


def test_byte_order_and_plain_arguments_are_no_misuse():
    assert_matches(lambda x, n: x * n, [X, 2], (2 * X).astype(">f4"))


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (lambda draft: None, "returned None"),
        (lambda draft: [draft], "must yield pairs"),
        (lambda draft: [("a", draft.inputs["nope"])], "raised KeyError"),
        (lambda draft: [("a", draft.with_outputs("nope"))], "%nope is read"),
        (lambda draft: [("a", draft.with_input("x", (3, 4)))], "with_input takes a type"),
    ],
)
def test_a_faulty_variation_is_named(generate, message, monkeypatch):
    monkeypatch.setitem(VARIATIONS, f"{__name__}.<lambda>", None)
    variation("mine")(generate)
    with pytest.raises(OpgaugeError, match=f"variation <lambda>.*{message}"):
        check()


def test_a_pass_that_exits_has_crashed():
    with pytest.raises(AssertionError, match=r"a crash from pass .*\nSystemExit: 3"):
        check(passes=[lambda graph: sys.exit(3)])


def test_a_pass_that_hangs_on_a_neighbour_is_stopped(monkeypatch):
    def spin(graph):
        while any(0 in x.shape for x in graph.inputs):
            pass
        return apply_passes(graph, ["TransposeCollapsing"])

    monkeypatch.setenv("OPGAUGE_PASS_SECONDS", "0.5")
    with pytest.raises(
        AssertionError, match=r"(?s)^a hang from pass spin, when .* 0.*in (spin|<g)"
    ):
        check(passes=[spin])


def test_rules_that_undo_each_other_are_stopped(monkeypatch):
    @rule_for("positive")
    def there(node):
        return ops.identity(*node.inputs)

    @rule_for("identity")
    def back(node):
        return ops.positive(*node.inputs)

    def until_stable(graph):
        while (changed := back(there(graph))) is not graph:
            graph = changed
        return graph

    monkeypatch.setattr(passes, "MAX_FIRINGS", 100)
    with pytest.raises(AssertionError, match=r"(?s)^endless rewriting.*still fire: back, there"):
        check(program(ops.positive), [until_stable])


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    monkeypatch.setattr(reproducers, "_why_not_reproduced", lambda *_: None)

    def run(graph, item=negate):
        with pytest.raises(AssertionError) as caught:
            check(graph, [item], reproducers=tmp_path / "out")
        return tmp_path / re.search(r"Reproducer: (\S+)", str(caught.value))[1]

    return run


def test_a_reproducer_overwrites_nothing(reproduce, tmp_path):
    first = reproduce(program())
    assert reproduce(program()) == first
    first.write_text("# edited")
    second = reproduce(program())
    second.unlink()
    second.symlink_to(tmp_path / "elsewhere")
    assert reproduce(program()) not in (first, second)
    assert first.read_text() == "# edited"
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("name", ['"""+print(1)+"""', "a\\", "../up\r\n\0", "{x}\u2028é"])
def test_names_stay_text_in_a_reproducer(name, reproduce, tmp_path):
    def local(graph):
        return negate(graph)

    local.__name__ = name
    path = reproduce(program(ops.exp, name=name), local)
    assert path.parent == tmp_path / "out"
    tree, scope = ast.parse(path.read_bytes()), {"__name__": "reproducer"}
    assert "print" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    exec(compile(tree, path.name, "exec"), scope)
    assert scope["parse"](scope["GRAPH"]).inputs[0].name == name
    with pytest.raises(AssertionError, match="wrong values"):
        scope["test_reproducer"]()
