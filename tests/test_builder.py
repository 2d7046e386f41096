import numpy as np
import pytest

from opgauge import NetBuilder, OpgaugeError, compile, ops, verify
from opgauge.compiler.ops import OPS

TARGETS = ["reference", "cpu"]


@pytest.fixture
def b():
    return NetBuilder("net")


@pytest.fixture
def x(b):
    return b.create_input("float32", [2, 3], "x")


def test_the_builder_neither_merges_nor_prunes(b, x):
    _unused = x * 2
    graph = b.build((x + 1) * (x + 1))
    assert [node.op for node in graph.nodes] == ["multiply", "add", "add", "multiply"]
    verify(graph)


def test_graphs_are_immutable(b, x):
    data = np.ones(3, np.float32)
    graph = b.build(x + data)
    data[:] = 5
    assert compile(graph)(np.zeros((2, 3), np.float32))[0].max() == 1
    for item, field in [(graph, "nodes"), (graph.nodes[0], "op"), (x, "type")]:
        with pytest.raises(AttributeError):
            setattr(item, field, None)


@pytest.mark.parametrize(
    "key", [1, -1, np.s_[:, ::-2], np.s_[None, ..., 1], np.s_[0, 2], np.s_[5:], np.s_[..., None]]
)
def test_indexing_is_numpys(b, x, key):
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(compile(b.build(x[key]))(data)[0], data[key], strict=True)


@pytest.mark.parametrize("literal", [1, 1.5, True, np.float64(2), np.int8(3), 200])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32"])
def test_literals_promote_as_in_numpy(b, dtype, literal):
    data = np.array([0, 1, 77]).astype(dtype)
    (result,) = compile(b.build(literal * b.create_input(dtype, [3])))(data)
    np.testing.assert_array_equal(result, literal * data, strict=True)


def test_integers_compare_by_value(b):
    signed, unsigned = np.array([-1, 0, 2**62]), np.array([2**64 - 1, 0, 1], np.uint64)
    s, u = b.create_input("int64", [3]), b.create_input("uint64", [3])
    results = compile(b.build([s < u, u <= s, u > -1, s >= 2**70]))(signed, unsigned)
    expected = [signed < unsigned, unsigned <= signed, unsigned > -1, signed >= 2**70]
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, x: x + x.T, r"add\(float32\[2, 3\], float32\[3, 2\]\): .* do not broadcast"),
        (lambda b, x: x @ x, "matmul.*inner sizes 3 and 2 differ"),
        (lambda b, x: b.sum(x, axis=2), "sum.*axis 2 is out of range for rank 2"),
        (lambda b, x: b.sum(x, axis=1.5), "sum.*bad axis"),
        (lambda b, x: b.sum(x, dim=0), "sum.*'dim' but takes no such argument"),
        (lambda b, x: b.transpose(x, [0, 0]), "transpose.*names an axis twice"),
        (lambda b, x: b.reshape(x, [4, -1]), "reshape.*6 elements do not fill"),
        (lambda b, x: b.broadcast_to(x, [3]), "broadcast_to.*does not broadcast"),
        (lambda b, x: b.concatenate([]), "concatenate.*wrong number of operands"),
        (lambda b, x: b.max(x[:0], 0), "max.*an empty axis has no max"),
        (lambda b, x: b.cast(x, "flaot32"), "cast.*did you mean 'float32'"),
        (lambda b, x: -(x > 0), "negative.*not defined for these dtypes"),
        (lambda b, x: x.astype("uint8") + 300, "add.*300 does not fit uint8"),
        (lambda b, x: b.add(x), "add.*wrong number of operands"),
        (lambda b, x: b.add(x, "y"), "add.*an operand must be a value"),
        (lambda b, x: b.softmx(x), "did you mean 'softmax'"),
        (lambda b, x: b.create_input("float32", [-1, 3], "y"), "input 'y'.*negative size"),
        (lambda b, x: b.create_input("float32", [1], "x"), "'x' must be a string that no other"),
        (lambda b, x: b.build([]), "one or more values"),
        (lambda b, x: NetBuilder().build(x + 1), "an input of another builder"),
        (lambda b, x: 1 if x > 0 else 0, "no truth value"),
        (lambda b, x: compile(b.build(x), target="gpu"), "unknown target 'gpu'"),
    ],
)
def test_misuse_names_the_op_and_the_cause(b, x, misuse, message):
    with pytest.raises(OpgaugeError, match=message):
        misuse(b, x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([np.ones((2, 3))], r"input 'x' must be float32\[2, 3\], but got float64\[2, 3\]"),
        ([np.ones((3, 2), np.float32)], r"but got float32\[3, 2\]"),
        ([], r"takes 1 input \(x\), but got 0"),
        ([np.ones((2, 3), np.float32)] * 2, r"takes 1 input \(x\), but got 2"),
        ([None], "input 'x' must be"),
        ([np.ma.ones((2, 3), np.float32)], "input 'x' is a masked array"),
    ],
)
def test_a_bad_feed_names_the_input(b, x, target, feeds, message):
    with pytest.raises(OpgaugeError, match=message):
        compile(b.build(x + 1), target=target)(*feeds)


def test_a_python_float_does_not_widen_bfloat16(b):
    x = b.create_input("bfloat16", [2, 2])
    results = compile(b.build([x * 0.5, b.gemm(x, x, x, beta=-2.0)]))(np.ones((2, 2), x.dtype))
    assert [(r.dtype.name, float(r[0, 0])) for r in results] == [("bfloat16", 0.5), ("bfloat16", 0)]


def test_no_module_hides_an_op():
    assert [name for name in OPS if "." not in name and not callable(getattr(ops, name))] == []
