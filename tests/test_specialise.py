import numpy as np
import pytest
from random_programs import pick, random_graph, random_inputs

from opgauge import NetBuilder
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.runtime import specialise
from opgauge.compiler.runtime.backends import CPU


def graph_of(function, *arrays):
    builder = NetBuilder()
    return builder.build(
        function(builder, *(builder.create_input(x.dtype, x.shape) for x in arrays))
    )


UPDATES = {
    "same element": lambda b, x: x * 2 + 1,
    "own transpose": lambda b, x: x - x.T,
    "reversed": lambda b, x: x[::-1, ::-1] + 1,
    "row maximum": lambda b, x: x - b.max(x, 1, keepdims=True),
    "column sum": lambda b, x: x - b.sum(x, 0, keepdims=True),
    "first row": lambda b, x: x - x[:1],
    "integer product": lambda b, x: x @ x,
    "library product": lambda b, x: (x.astype("float64") @ x.astype("float64")).astype("int64"),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("view", [np.s_[:70, :70], np.s_[1::2, ::-2]], ids=["corner", "strided"])
def test_an_update_reads_the_old_values(name, view):
    base = np.random.default_rng(0).integers(-9, 9, (140, 140))
    expected, x = base.copy(), base[view]
    graph = graph_of(UPDATES[name], x)
    (expected[view],) = evaluate(graph, [x])
    (result,) = specialise(graph, [x], updates={0: 0})(x)
    assert result is x
    np.testing.assert_array_equal(base, expected)


def test_a_later_output_still_sees_the_old_values():
    x, v = np.arange(100.0), np.ones(100)
    graph = graph_of(lambda b, x, v: [x + v, v - x], x, v)
    expected = evaluate(graph, [x, v])
    specialise(graph, [x, v], updates={0: 0, 1: 1})(x, v)
    np.testing.assert_array_equal([x, v], expected)


def test_an_overlapping_operand_is_read_before_it_is_overwritten():
    base = np.arange(300.0)
    expected = base.copy()
    expected[1:] += expected[:-1]
    arrays = base[1:], base[:-1]
    graph = graph_of(lambda b, x, y: x + y, *arrays)
    specialise(graph, arrays, updates={0: 0}, overlapping=[(0, 1)])(*arrays)
    np.testing.assert_array_equal(base, expected)


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    "function", [lambda b, x: x + 1, lambda b, x: x @ x], ids=["fused", "blas"]
)
def test_layouts_are_kept_and_other_arguments_are_declined(target, function):
    x = np.arange(16.0).reshape(4, 4)
    graph = graph_of(function, x)
    run = specialise(graph, [x], target=target, output_strides=[(1, 4)])
    (result,) = run(x)
    assert result.flags.f_contiguous
    np.testing.assert_array_equal(result, evaluate(graph, [x])[0])
    assert [run(other) for other in (x.T, x[:2], x.astype(int), x.tolist())] == [None] * 4
    x.flags.writeable = False
    assert specialise(graph, [x], target=target, updates={0: 0})(x) is None


def test_random_graphs_in_place():
    checked = 0
    for seed in range(250):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng, steps=rng.integers(1, 5))
        fits = [k for k, value in enumerate(graph.outputs) if value.type == graph.inputs[0].type]
        if fits:
            arrays = random_inputs(rng, graph, strided=seed % 2)
            expected = evaluate(graph, arrays)
            results = specialise(graph, arrays, updates={pick(rng, fits): 0})(*arrays)
            for actual, wanted in zip(results, expected):
                np.testing.assert_array_equal(actual, wanted, err_msg=str(graph))
            checked += 1
    assert checked > 50


@pytest.mark.parametrize(("dtype", "rows"), [("float64", 4), ("uint8", 16)])
def test_a_constant_can_be_stored_in_an_interleaved_order(dtype, rows):
    builder = NetBuilder()
    x = np.ones((rows, 4), dtype)
    graph = builder.build(
        [builder.create_input(dtype, x.shape) + 1, builder.full(x.shape, 7, dtype)]
    )
    _, sevens = specialise(graph, [x], output_strides=[None, (1, rows)])(x)
    assert (sevens == 7).all()


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "uint64"])
def test_indices_wrap_or_raise_as_in_numpy(dtype):
    x, indices = np.arange(100.0), np.arange(70).astype(dtype)
    run = specialise(graph_of(lambda b, x, i: b.take(x, i, 0) * 2, x, indices), [x, indices])
    for index in (99, -1, -100, 100, -101):
        indices[-1] = np.array(index).astype(dtype)
        if -100 <= int(indices[-1]) < 100:
            np.testing.assert_array_equal(run(x, indices), [x[indices] * 2])
        else:
            with pytest.raises(IndexError, match=f"index {indices[-1]} is out of bounds"):
                run(x, indices)


def test_a_whole_temporary_lives_in_the_output():
    b = NetBuilder()
    graph = b.build(b.softmax(b.create_input("float32", [900, 300]), axis=0))
    assert CPU.load(graph, (None, None)).shared_bytes < graph.outputs[0].size * 4 / 10


def test_a_small_block_does_not_keep_sweeps_apart():
    b = NetBuilder()
    x, gain = b.create_input("float32", [900, 300]), b.create_input("float32", [300])
    graph = b.build(x / b.sum(x * x, -1, keepdims=True) * b.exp(gain))
    assert [len(task.steps) for task in CPU.load(graph, (None,) * 3).tasks] == [0, 900]


def test_a_graph_with_an_array_constant_updates_in_place():
    b = NetBuilder()
    x, data = b.create_input("int32", [5, 3]), np.ones((5, 3), np.int32)
    graph = b.build(x * b.constant(np.int32([1, 2, 3])))
    run = specialise(graph, [data], updates={0: 0})
    assert run(data)[0] is data and data.tolist() == [[1, 2, 3]] * 5
    assert run(data.astype(float)) is None
