"""The targets for other people's compilers, and the example of one in the docs."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from opgauge import NetBuilder, OpgaugeError, check_op, compile
from opgauge.errors import UnsupportedError

NEEDS = {"onnxruntime": "onnxruntime", "xla": "jax"}


@pytest.fixture(params=NEEDS)
def target(request):
    pytest.importorskip(NEEDS[request.param])
    return request.param


def graph_of(function, *types):
    builder = NetBuilder("g")
    return builder.build(function(builder, *(builder.create_input(*kind) for kind in types)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_it_agrees_with_the_reference(target, dtype):
    graph = graph_of(lambda b, x: b.sum(b.maximum(x @ x.T, 1) + 2, 0), (dtype, [3, 4]))
    check_op(graph, target=target, gradients=False)


def test_a_bad_index_is_refused(target):
    run = compile(
        graph_of(lambda b, i: b.take(np.arange(3.0), i, 0), ("int64", [1])), target=target
    )
    assert run(np.array([-1]))[0].tolist() == [2]
    with pytest.raises(IndexError, match="out of bounds"):
        run(np.array([3]))


def test_what_it_lacks_is_unsupported(target):
    with pytest.raises(UnsupportedError, match="cholesky"):
        compile(graph_of(lambda b, x: b.cholesky(x), ("float32", [2, 2])), target=target)


def test_the_documented_target_works():
    pytest.importorskip("onnx")
    page = (Path(__file__).parents[1] / "docs/targets.md").read_text()
    (source,), scope = re.findall(r"```python\n(.*?)```", page, re.S), {}
    assert len(source.splitlines()) < 50
    exec(source, scope)
    graph = graph_of(lambda b, x: b.softmax(x + 1), ("float32", [3, 4]))
    check_op(graph, target=scope["TARGET"], gradients=False)


NAN, BIG = np.nan, 2**62 + 1
CORNERS = [
    ("max", np.float32([1, NAN, 2])),
    ("min", np.float32([1, NAN, 2])),
    ("sign", np.float16([NAN, -3])),
    ("sum", np.int64([BIG, BIG, BIG, 2, 5])),
    ("sum", np.int64([2**53, 1, 1, 1])),
    ("prod", np.int8([[101] * 7] * 3)),
    ("floor_divide", np.int32([1, -7]), np.int32([0, 2])),
]


@pytest.mark.parametrize("corner", CORNERS, ids=lambda corner: corner[0])
def test_the_translation_keeps_numpys_corners(target, corner):
    op, *arrays = corner
    graph = graph_of(lambda b, *xs: getattr(b, op)(*xs), *((x.dtype, x.shape) for x in arrays))
    with np.errstate(all="ignore"):
        wanted = getattr(np, op)(*arrays)
    (got,) = compile(graph, target=target)(*arrays)
    np.testing.assert_array_equal(got, wanted, strict=True)
    assert got.dtype.type is wanted.dtype.type


def test_xla_takes_any_integer_power_that_numpy_does():
    pytest.importorskip("jax")
    run = compile(graph_of(lambda b, x, y: x**y, *[("int32", [1])] * 2), target="xla")
    assert run(np.int32([7]), np.int32([64]))[0] == np.int32([7]) ** 64
    with pytest.raises(ValueError, match="negative"):
        run(np.int32([7]), np.int32([-1]))


def test_wrong_data_is_refused(target):
    run = compile(graph_of(lambda b, x: -x, ("float32", [2])), target=target)
    for arrays in ([], [np.zeros(2)], [np.zeros(3, np.float32)], ["text"]):
        with pytest.raises(OpgaugeError, match="input"):
            run(*arrays)


def test_every_target_of_the_scoreboard_can_be_named():
    from benchmarks.scoreboard import NEEDS

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert {"cpu", "numba", *project["entry-points"]["opgauge.targets"]} == set(NEEDS)


def test_xla_gives_a_subnormal_a_sign_or_none():
    pytest.importorskip("jax")
    graph = graph_of(lambda b, x: b.sign(x), ("float64", [4]))
    check_op(graph, [np.array([5e-324, -5e-324, -0.0, 2])], target="xla", gradients=False)
