"""Each primitive changes the loops and keeps the results, or is refused with a reason."""

import numpy as np
import pytest
from random_programs import assert_equals_reference, random_inputs

from opgauge import (
    IRSchedule,
    NetBuilder,
    OpgaugeError,
    ScheduleBlockGraph,
    compile_schedule,
    trace,
)
from opgauge.compiler.runtime.backends import CPU
from opgauge.compiler.schedule.auto.cpu import schedule_for_cpu


def program():
    b = NetBuilder()
    x = b.create_input("int64", [6, 10], "x")
    doubled = b.multiply(x, 2, name="doubled")
    total = b.sum(doubled, 1, keepdims=True, name="total")
    centred = b.subtract(x, total, name="centred")
    return b.build([centred, b.cumsum(x, 1, name="running"), b.transpose(centred, name="flipped")])


def loops(schedule, block):
    return [(loop.extent, schedule.get_loop(loop).kind.value) for loop in schedule.get_loops(block)]


def serial(*extents):
    return [(extent, "serial") for extent in extents]


ROWS, COLUMNS = "doubled_i0", "doubled_i1"


@pytest.mark.parametrize(
    ("primitive", "args", "block", "expected"),
    [
        ("split", (COLUMNS, [None, 4]), "doubled", serial(6, 3, 4)),
        ("fuse", ([ROWS, COLUMNS],), "doubled", serial(60)),
        ("reorder", ([COLUMNS, ROWS],), "doubled", serial(10, 6)),
        ("parallel", (ROWS,), "doubled", [(6, "parallel"), (10, "serial")]),
        ("vectorize", (COLUMNS, 4), "doubled", [*serial(6, 3), (4, "vector")]),
        ("vectorize", ("total_i1",), "total", [(6, "serial"), (10, "vector")]),
        ("unroll", (ROWS,), "doubled", [(6, "unrolled"), (10, "serial")]),
        ("compute_at", ("doubled", "total_i1"), "doubled", serial(6, 10)),
        ("reverse_compute_at", ("centred", "total_i0"), "centred", serial(6, 10)),
        ("merge", (ROWS, "total_i0"), "total", serial(6, 10)),
        ("hoist", ("flipped",), "flipped", serial(10, 6)),
        ("rfactor", ("total_i1",), "total_rf", serial(6, 10)),
        ("cache_read", ("total", "doubled"), "doubled_cached", serial(6, 10)),
        ("cache_write", ("total",), "total", serial(6)),
        ("compute_inline", ("doubled",), "total", serial(6, 10)),
        ("write_out", ("total",), "total", serial(6)),
    ],
)
def test_a_primitive_changes_the_loops_and_not_the_results(primitive, args, block, expected):
    graph = program()
    schedule = IRSchedule(graph)
    before = str(schedule)
    getattr(schedule, primitive)(*args)
    assert str(schedule) != before
    assert loops(schedule, block) == expected
    arrays = random_inputs(np.random.default_rng(0), graph)
    assert_equals_reference(graph, arrays, compile_schedule(schedule)(*arrays))


def test_moved_blocks_share_their_neighbours_loops():
    schedule = IRSchedule(program())
    schedule.reverse_compute_at("centred", "total_i0")
    schedule.compute_at("doubled", "total_i0")
    assert len({schedule.get_loops(block)[0] for block in ("doubled", "total", "centred")}) == 1


def test_a_schedule_bound_to_a_gpu_does_not_run_on_a_cpu():
    schedule = IRSchedule(program())
    schedule.bind(ROWS, "blockIdx.x")
    schedule.bind(COLUMNS, "threadIdx.x")
    assert loops(schedule, "doubled") == [(6, "blockIdx.x"), (10, "threadIdx.x")]
    with pytest.raises(OpgaugeError, match="binds loops to a GPU"):
        compile_schedule(schedule)


@pytest.mark.parametrize(
    ("primitive", "args", "reason"),
    [
        ("split", (COLUMNS, [2, 4]), "cover only part of its 10 iterations"),
        ("split", (COLUMNS, [None, 0]), "positive factors"),
        ("split", ("doubled_i7", [None, 2]), "unknown loop 'doubled_i7'"),
        ("split", (COLUMNS, 4), "two or more positive factors"),
        ("split", (COLUMNS, [None, 10**30]), "over the limit of 2"),
        ("fuse", (3,), "unknown loop 3"),
        ("cache_read", ("total", "doubled", ROWS), "does not move any read"),
        ("fuse", (["total_i0", "total_i1"],), "total reduces over only some"),
        ("fuse", ([COLUMNS, ROWS],), "the whole body of the one before"),
        ("reorder", ([ROWS, "total_i1"],), "lie inside one another"),
        ("parallel", (COLUMNS,), "only the outermost loop"),
        ("vectorize", ("running_i1",), "must take its iterations in order"),
        ("vectorize", (COLUMNS, 512), "over the limit of 256"),
        ("unroll", ("nothing",), "unknown loop"),
        ("bind", (ROWS, "blockIdx.q"), "the axis must be"),
        ("compute_inline", ("total",), "total is a reduction"),
        ("write_out", ("doubled",), "doubled is not a reduction"),
        ("compute_inline", ("centred",), "centred is an output"),
        ("compute_at", ("doubled", "centred_i0"), "must hold every reader"),
        ("reverse_compute_at", ("centred", "total_i1"), "finished in another iteration"),
        ("merge", (ROWS, "flipped_i0"), "the same extent"),
        ("merge", (ROWS, "centred_i0"), "needs what is computed between them"),
        ("hoist", ("centred",), "centred is already as early as it can be"),
        ("rfactor", ("total_i0", "total"), "does not reduce over"),
        ("cache_read", ("total", "x"), "total does not read x"),
        ("cache_write", ("running",), "what its buffer already holds"),
    ],
)
def test_an_illegal_step_is_refused_and_changes_nothing(primitive, args, reason):
    schedule = IRSchedule(program())
    before = str(schedule)
    with pytest.raises(OpgaugeError, match=f"cannot {primitive}.*{reason}"):
        getattr(schedule, primitive)(*args)
    assert (str(schedule), schedule.trace) == (before, ())


def test_a_reduction_loop_is_parallel_only_after_rfactor():
    schedule = IRSchedule(program())
    schedule.reorder(["total_i1", "total_i0"])
    with pytest.raises(OpgaugeError, match="use rfactor first"):
        schedule.parallel("total_i1")
    schedule.rfactor("total_i1")
    schedule.parallel("total_i1")
    with pytest.raises(OpgaugeError, match="already parallel"):
        schedule.unroll("total_i1")


def test_a_cached_read_can_be_laid_out_along_a_loop():
    graph = program()
    schedule = IRSchedule(graph)
    copy = schedule.cache_read("total", "doubled", along="total_i0")
    assert schedule.get_block(copy).buffer.shape == (10, 6)
    arrays = random_inputs(np.random.default_rng(0), graph)
    assert_equals_reference(graph, arrays, compile_schedule(schedule)(*arrays))


def test_nested_unrolling_has_a_limit():
    schedule = IRSchedule(program())
    outer, middle, inner = schedule.split(COLUMNS, [16, 16, 16])
    schedule.unroll(outer)
    schedule.unroll(inner)
    with pytest.raises(OpgaugeError, match="limit of 1024 copies"):
        schedule.unroll(middle)


@pytest.mark.parametrize("function", [IRSchedule, compile_schedule, ScheduleBlockGraph])
def test_a_wrong_argument_is_named(function):
    with pytest.raises(OpgaugeError, match="not a NetBuilder"):
        function(NetBuilder())


def test_a_replay_that_fails_changes_nothing():
    done, again = IRSchedule(program()), IRSchedule(program())
    done.parallel(ROWS)
    with pytest.raises(OpgaugeError, match="already parallel"):
        again.replay(done.trace * 2)
    with pytest.raises(OpgaugeError, match="the `trace` of a schedule"):
        again.replay("parallel('doubled_i0')")
    assert (str(again), again.trace) == (str(IRSchedule(program())), ())


def test_the_automatic_schedule_is_a_trace_that_replays():
    graph = program()
    tuned, again = CPU.schedule(graph), IRSchedule(graph)
    again.replay(tuned.trace)
    assert str(again) == str(tuned) != str(IRSchedule(graph))
    assert str(tuned.trace[0]) == "compute_inline('doubled')"


def test_a_reader_cannot_follow_just_one_step_of_a_scan():
    b = NetBuilder()
    running = b.cumsum(b.create_input("int64", [6, 10]), 1, name="running")
    schedule = IRSchedule(b.build(b.negative(running, name="reader")))
    with pytest.raises(OpgaugeError, match="one of several steps"):
        schedule.reverse_compute_at("reader", "running_i0")


@pytest.mark.parametrize(("axes", "is_inlined"), [(3, True), (5, False)])
def test_a_short_sum_is_inlined_into_the_reduction_that_reads_it(axes, is_inlined):
    def nearest(a, b):
        return np.sqrt(((a[:, None] - b) ** 2).sum(-1)).min(1)

    arrays = np.random.default_rng(0).random((2, 37, axes), np.float32)
    schedule = IRSchedule(graph := trace(nearest, *arrays))
    schedule_for_cpu(schedule, 32)
    assert any(step.primitive == "write_out" for step in schedule.trace) == is_inlined
    assert_equals_reference(graph, list(arrays), compile_schedule(schedule)(*arrays))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex128"])
@pytest.mark.parametrize(("rows", "is_copied"), [(70, True), (9, False)])
@pytest.mark.parametrize(
    "pairs",
    [
        lambda a, b: (a[:, None] * b).sum(-1),
        lambda a, b: a[:, :1] * b[::-1, 2] + a[:, 1:2] * b[:, 0],
        lambda a, b: (a[:, None] * np.cumsum(b, 0)).sum(-1),
    ],
)
def test_an_array_that_many_rows_read_with_a_stride_is_copied(pairs, rows, is_copied, dtype):
    drawn = np.random.default_rng(0).integers(-3, 4, (rows + 37, 3)).astype(dtype)
    arrays = [drawn[:rows], drawn[rows:]]
    schedule = IRSchedule(graph := trace(pairs, *arrays))
    schedule_for_cpu(schedule, 32)
    assert any(step.primitive == "cache_read" for step in schedule.trace) == is_copied
    assert_equals_reference(graph, arrays, compile_schedule(schedule)(*arrays))


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8", "bool", "complex64"])
@pytest.mark.parametrize(("rows", "parts"), [(5, 2), (37, 3), (70, 4)])
def test_the_parts_of_a_short_stack_are_each_computed_once(rows, parts, dtype):
    def stacked(x):
        made = [x[:, k % 3] * x[::-1, (k + 1) % 3] for k in range(parts - 1)]
        return np.stack([*made, np.ones_like(made[0])], -1)

    x = np.random.default_rng(0).integers(0, 9, (rows, 3)).astype(dtype)
    schedule = IRSchedule(graph := trace(stacked, x))
    schedule_for_cpu(schedule, 32)
    assert any(step.primitive == "unroll" for step in schedule.trace)
    assert_equals_reference(graph, [x], compile_schedule(schedule)(x))
