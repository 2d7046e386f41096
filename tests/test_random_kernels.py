import numpy as np
import pytest
from random_programs import SIZES, assert_equals_reference, random_graph, random_inputs

from opgauge import IRSchedule, NetBuilder, compile, compile_schedule, jit
from opgauge.compiler.runtime.backends import CPU
from opgauge.suites.test_schedules import try_random_primitive


@pytest.mark.parametrize(("target", "count"), [("cpu", 50), ("numba", 2)])
@pytest.mark.parametrize("batch", range(4))
def test_random_graphs_equal_the_reference(target, count, batch):
    for seed in range(batch * count, (batch + 1) * count):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng, steps=rng.integers(1, 8))
        arrays = random_inputs(rng, graph, strided=seed % 3 == 0)
        assert_equals_reference(graph, arrays, compile(graph, target=target)(*arrays))


@pytest.mark.parametrize("batch", range(10))
def test_a_thousand_random_schedules_equal_the_reference(batch):
    used = set()
    for seed in range(batch * 100, (batch + 1) * 100):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng, steps=rng.integers(1, 5), sizes=SIZES[1:8])
        schedule = IRSchedule(graph)
        for _ in range(30):
            try_random_primitive(rng, schedule)
        arrays = random_inputs(rng, graph)
        assert_equals_reference(graph, arrays, compile_schedule(schedule)(*arrays))
        used.update(step.primitive for step in schedule.trace)
    assert len(used) == 15


@pytest.mark.parametrize("seed", range(40))
def test_reductions_with_a_transposed_operand(seed):
    rng = np.random.default_rng(seed)
    shape = [*rng.choice([8, 9, 16, 31, 64, 263, 530], 2), *rng.choice([2, 9], seed % 2)]
    shape, order = rng.permutation(shape), rng.permutation(len(shape))
    axes = tuple(map(int, rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]))
    dtype, back = rng.choice(["int32", "uint8", "float64"]), np.argsort(order).tolist()
    a, b = (rng.integers(0, 9, each).astype(dtype) for each in (shape, shape[order]))

    def function(a, b):
        product = a * b.transpose(back)
        return product.sum(axes), product.max(axes), product if seed % 3 else a

    for actual, expected in zip(jit(function, fullgraph=True)(a, b), function(a, b), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("target", ["cpu", "numba"])
@pytest.mark.parametrize(("shape", "axis"), [([301], 0), ([7, 40], 1), ([40, 70], 0)])
def test_a_scan_adds_in_numpys_order(shape, axis, target):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    scan = jit(lambda x: np.cumsum(x * x, axis), target=target, fullgraph=True)
    np.testing.assert_array_equal(scan(x), np.cumsum(x * x, axis), strict=True)


def test_an_image_is_looked_up_in_a_table_that_must_hold_every_pixel():
    pixels = np.arange(258).astype("uint8").reshape(2, 43, 3)
    look_up = jit(lambda table, x: table[x])
    np.testing.assert_array_equal(look_up(np.arange(256.0), pixels), pixels)
    with pytest.raises(IndexError, match="255"):
        look_up(np.arange(255.0), pixels)


def test_a_small_operand_does_not_choose_the_loop_order_of_a_large_sweep():
    builder = NetBuilder()
    points, centres = (builder.create_input("float64", [n, 8]) for n in (10_000, 10))
    schedule = CPU.schedule(builder.build(builder.sum(points[:, None] * builder.exp(centres), 2)))
    assert schedule.get_loops(schedule.get_blocks()[-1].name)[0].extent > 10
