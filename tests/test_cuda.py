"""CUDA kernels without a GPU: in the simulator, and as PTX. With one, the runs use it too."""

import ast
import contextlib
import importlib.util
import itertools
import re
import subprocess
import sys
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from cuda_programs import LARGE, SMALL, build, needs_gpu
from random_programs import (
    assert_equals_reference,
    random_graph,
    random_inputs,
)

from opgauge import OpgaugeError, compile, compile_schedule, jit
from opgauge.compiler.codegen.cuda import prepare, print_module, program
from opgauge.compiler.ir import Graph
from opgauge.compiler.loops.stmt import LoopKind
from opgauge.compiler.ops import OPS, SHIPPED
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.passes import DEFAULT_PASSES, apply_passes
from opgauge.compiler.runtime.cuda import compiling, routines
from opgauge.compiler.runtime.cuda.executable import Executable
from opgauge.compiler.runtime.plan import plan
from opgauge.compiler.schedule import IRSchedule
from opgauge.compiler.schedule.auto import gpu
from opgauge.compiler.schedule.tree import loops_in
from opgauge.compiler.tracer.dispatch import session
from opgauge.errors import ScheduleError, UnsupportedError
from opgauge.suites.test_schedules import pick, try_random_primitive

pytest.importorskip("numba_cuda")
simulator = importlib.import_module("opgauge.compiler.runtime.cuda.simulator")

TARGETS = ["cuda-sim", pytest.param("cuda", marks=needs_gpu)]
SOLVE_FLAGS = ("left_side", "upper", "transpose_a", "unit_diagonal")
SIZES = [1, 2, 3, 4, 8, 9, 16, 33]


def program_of(graph):
    return prepare(compiling.schedule(apply_passes(graph, DEFAULT_PASSES)).kernel)


def ptx_of(graph):
    return "".join(map(compiling.compile_ptx, program_of(graph).launches))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SMALL)
def test_each_strategy_gives_the_reference(name, target, monkeypatch):
    # Lower thresholds send shapes that the simulator can afford down the paths of large ones.
    for limit, value in {"BUSY_THREADS": 64, "CHUNK": 256, "LONG_ROW": 2048, "CACHED": 256}.items():
        monkeypatch.setattr(gpu, limit, value)
    monkeypatch.setattr(program, "MANY_TEAMS", 1)
    monkeypatch.setattr(gpu, "BUSY_BLOCKS", 2)
    graph = apply_passes(SMALL[name], DEFAULT_PASSES)
    arrays = random_inputs(np.random.default_rng(0), graph)
    results = compile_schedule(compiling.schedule(graph), target=target)(*arrays)
    assert_equals_reference(graph, arrays, results)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("batch", range(2))
def test_random_graphs_equal_the_reference(target, batch):
    for seed in range(batch * 8, batch * 8 + 8):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng, steps=rng.integers(1, 6), sizes=SIZES[:-1])
        arrays = random_inputs(rng, graph, strided=seed % 3 == 0)
        assert_equals_reference(graph, arrays, compile(graph, target=target)(*arrays))


def random_schedule(rng, graph):
    schedule = IRSchedule(graph)
    for _ in range(30):
        saved = schedule.kernel
        try_random_primitive(rng, schedule)
        if any(loop.kind is LoopKind.PARALLEL for loop in loops_in(*schedule.kernel.body)):
            schedule.kernel = saved
    loops = [loop.var for loop in loops_in(*schedule.kernel.body)]
    for _ in loops:
        with contextlib.suppress(ScheduleError):
            schedule.bind(pick(rng, loops), pick(rng, ["blockIdx.x", "threadIdx.x", "threadIdx.x"]))
    return schedule


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("batch", range(2))
def test_any_legal_schedule_gives_the_reference(target, batch):
    for seed in range(batch * 6, batch * 6 + 6):
        rng = np.random.default_rng(seed)
        graph = random_graph(rng, steps=rng.integers(1, 5), sizes=SIZES[:-2])
        if not all(OPS[node.op].lowers for node in apply_passes(graph, ["Decomposer"]).nodes):
            continue  # an index check has no loops to schedule
        arrays = random_inputs(rng, graph)
        results = compile_schedule(random_schedule(rng, graph), target=target)(*arrays)
        assert_equals_reference(graph, arrays, results)


def test_a_view_off_the_wide_boundary_is_read_in_place():
    graph = build(lambda b, x: x * 2, [64])
    x = np.arange(65, dtype="float32")[1:]
    assert_equals_reference(graph, [x], compile(graph, target="cuda-sim")(x))


def test_results_share_memory_with_nothing():
    graph = build(lambda b, x: [x, y := x + 1, y, b.constant([1.0])], [4])
    x, compiled = np.ones(4, "float32"), compile(graph, target="cuda-sim")
    arrays = [x, *compiled(x), *compiled(x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_product_and_a_sum_are_not_contracted(dtype):
    graph = build(lambda b, x, y, z: [x * y + z, z - x * y, x + x + z], *[[64]] * 3, dtype=dtype)
    operations = set(re.findall(r"\b(?:fma|mad|mul|add|sub)[.\w]*\.f(?:32|64)", ptx_of(graph)))
    # The assembler is free to contract any of these that names no rounding.
    assert {name.rpartition(".")[0] for name in operations} == {"mul.rn", "add.rn", "sub.rn"}


def test_division_and_roots_are_exact_and_keep_subnormals():
    ptx = ptx_of(build(lambda b, x, y: b.sqrt(x) / y, [64], [64]))
    assert "div.rn.f32" in ptx and "sqrt.rn.f32" in ptx and not re.search("ftz|approx", ptx)


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("bias", 1),
        ("softmax", 1),
        ("half softmax", 1),
        ("layer norm", 1),
        ("transpose", 1),
        ("row sums", 1),
        ("column sums", 2),
        ("total", 2),
    ],
)
def test_large_kernels_are_few_and_move_16_bytes_at_once(name, launches):
    found = program_of(LARGE[name]).launches
    assert len(found) == launches
    ptx = compiling.compile_ptx(found[0])
    assert set(re.findall(r"ld\.global\S*", ptx)) <= {"ld.global.nc.v4.f32", "ld.global.nc.v4.u32"}
    assert ".local" not in ptx


def test_rows_fold_by_shuffles_and_transposes_turn_in_shared_memory():
    assert "shfl.sync.bfly" in ptx_of(LARGE["softmax"])
    assert "ld.shared" in ptx_of(LARGE["transpose"])


def test_indices_are_64_bits_only_where_they_must_be():
    def source(rows):
        return print_module(program_of(build(lambda b, x, y: x + y, [rows, 7], [7], dtype="int8")))

    assert "rem64" in source(2**31) and "rem64" not in source(2**20)


def test_the_printed_module_is_valid_and_holds_none_of_a_names_text():
    graph = build(lambda b, x: b.softmax(x, name="x'); import os #"), [8, 64])
    source, namespace = print_module(program_of(graph)), {}
    assert "import os" not in source
    exec(source.replace("@cuda.jit", "#"), namespace)
    assert callable(namespace["launch0"])


def test_a_thread_may_hold_a_vector_but_not_the_reverse():
    schedule = IRSchedule(build(lambda b, x: x + 1, [8, 4, 2]))
    outer, middle, inner = schedule.get_loops(schedule.get_blocks()[0].name)
    schedule.vectorize(middle)
    with pytest.raises(ScheduleError, match="lockstep"):
        schedule.bind(inner, "threadIdx.x")
    schedule.bind(outer, "threadIdx.x")
    assert schedule.get_loop(outer).kind is LoopKind.THREAD


def test_a_schedule_for_cpu_cores_is_refused():
    schedule = IRSchedule(build(lambda b, x: x + 1, [8]))
    schedule.parallel(schedule.get_loops(schedule.get_blocks()[0].name)[0])
    with pytest.raises(UnsupportedError, match="blockIdx"):
        prepare(schedule.kernel)


def test_a_cached_kernel_is_not_compiled_again(tmp_path, monkeypatch):
    from opgauge.compiler.runtime import cache

    monkeypatch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path))
    graph, x = build(lambda b, x: x * 12345, [5]), np.ones(5, "float32")
    compile(graph, target="cuda-sim")
    cache._loaded.clear()
    monkeypatch.delattr(compiling, "build")
    assert_equals_reference(graph, [x], compile(graph, target="cuda-sim")(x))


def test_every_shipped_library_call_has_a_routine():
    calls = {name for name in SHIPPED if OPS[name].library and OPS[name].operands}
    assert calls <= {*routines.ROUTINES, *routines.DISPATCHED, "check_index"}


def test_the_simulator_lacks_what_a_gpu_lacks(monkeypatch):
    monkeypatch.delitem(routines.ROUTINES, "sort")
    with pytest.raises(UnsupportedError, match="no routine for a GPU"):
        compile(build(lambda b, x: b.sort(x), [4]), target="cuda-sim")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
@pytest.mark.parametrize("other", [(3,), (3, 3), (3, 3, 3)])
def test_triangular_solve_on_either_side(target, batch, other):
    rng = np.random.default_rng(0)
    arrays = [rng.random((*batch, 3, 3)) + 2 * np.eye(3), rng.random(other)]
    for flags in itertools.product([False, True], repeat=4):
        solve = partial(OPS["triangular_solve"], **dict(zip(SOLVE_FLAGS, flags)))
        graph = build(lambda _, a, b, f=solve: f(a, b), arrays[0].shape, other, dtype="float64")
        (actual,), (expected,) = compile(graph, target=target)(*arrays), evaluate(graph, arrays)
        np.testing.assert_allclose(actual, expected, 1e-12, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_top_k_and_assert_close(target):
    x = np.array([[1, np.nan, 3, 3], [3, -1, 3, 0]], "float32")
    for k, axis, largest in itertools.product([0, 2], [0, -1], [False, True]):
        graph = build(lambda b, x, how=(k, axis, largest): list(b.top_k(x, *how)), x.shape)
        assert_equals_reference(graph, [x], compile(graph, target=target)(x))
    close = compile(build(lambda b, x, y: b.assert_close(x, y), x.shape, x.shape), target=target)
    np.testing.assert_array_equal(close(x, x)[0], x)
    with pytest.raises(AssertionError, match=r"gave 1.0 at \[0, 0\]"):
        close(x, x + 1)


def test_jit_does_not_weigh_a_gpu_by_the_cpus_costs(monkeypatch):
    launches, run = [], simulator.Compiled.__call__
    monkeypatch.setattr(simulator.Compiled, "__call__", lambda *xs: launches.append(1) or run(*xs))
    monkeypatch.setattr(session, "COMPILE_SECONDS", 0)
    product, x = jit(lambda a, b: a @ b, target="cuda-sim"), np.eye(4, dtype="float32")
    for _ in range(300):
        np.testing.assert_array_equal(product(x, x), x)
    assert len(launches) == 300


def test_arrays_are_held_to_the_gpus_memory():
    graph, device = build(lambda b, x: x @ x, [2**19, 2**19]), simulator.Simulator()  # 1 TiB
    graph = apply_passes(graph, DEFAULT_PASSES, check=False)
    device.gpu_bytes = 2**41
    assert Executable(device, graph).graph is graph
    device.gpu_bytes = 2**39
    with pytest.raises(MemoryError, match=r"needs 1,024 GiB .* the GPU's 512 GiB"):
        Executable(device, graph)


def test_an_old_card_and_a_broken_toolkit_are_named(monkeypatch):
    from numba import cuda

    compiling.require_capability((7, 5))
    with pytest.raises(OpgaugeError, match=r"compute capability 7\.0"):
        compiling.require_capability((7, 0))
    kernel = compiling.schedule(build(lambda b, x: x + 1, [4])).kernel
    monkeypatch.setattr(compiling, "compile_ptx", Mock(side_effect=KeyError("a fault of ours")))
    with pytest.raises(KeyError):
        compiling.build(kernel)
    monkeypatch.setattr(cuda, "compile_ptx", Mock(side_effect=RuntimeError("no libnvrtc.so")))
    with pytest.raises(OpgaugeError, match=r"no libnvrtc\.so.*pip install"):
        compiling.build(kernel)


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_without_the_packages_the_error_says_what_to_install():
    with pytest.raises(OpgaugeError, match=r"needs an NVIDIA GPU.*opgauge\[cuda\]"):
        compile(build(lambda b, x: x + 1, [4]), target="cuda")


def test_without_a_gpu_the_error_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        "from opgauge import NetBuilder, compile; b = NetBuilder();"
        "compile(b.build(b.create_input('float32', [4]) + 1), target='cuda')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search('OpgaugeError: target "cuda" .*NVIDIA GPU', done.stderr)


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("int8", 8), ("int8", 2), ("uint16", 8), ("float64", 2)]
)
def test_wide_moves_keep_their_lanes_in_order(dtype, lanes):
    """The simulator has moves of its own. The real ones are plain LLVM, so the CPU can run them."""
    import numba
    from numba.extending import intrinsic

    from opgauge.compiler.codegen.cuda import library

    names = "address", "fetch_constant", "put"
    address, fetch, put = (intrinsic(getattr(library, name).__wrapped__) for name in names)

    @numba.njit
    def move(source, registers, target):
        fetch(address(registers), lanes, address(source), lanes, True)
        fetch(address(registers), lanes, address(source), 0, False)
        put(address(registers), lanes, address(target), 0, True)

    source = (np.arange(2 * lanes) * 37 - 100).astype(dtype)
    registers, target = np.zeros((2, 16), dtype)
    move(source, registers, target)
    assert registers.tolist() == target.tolist() == [*source[lanes:], *[0] * (16 - lanes)]


def test_every_kernel_of_larger_random_graphs_is_scheduled_and_printed():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        sizes = [1, 2, 3, 6, 19, 32, 64, 70, 130, 1000, 9000, 70_000]
        graph = random_graph(
            rng, rng.integers(1, 9), pick(rng, ["float32", "int8"]), sizes[: 4 + seed % 9]
        )
        for step in plan(apply_passes(graph, DEFAULT_PASSES)):
            if isinstance(step.work, Graph):
                ast.parse(compiling.source(compiling.schedule(step.work).kernel))
