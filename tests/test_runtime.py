import gc
import os
import pickle
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from opgauge import NetBuilder, compile
from opgauge.compiler.runtime import cache, native
from opgauge.compiler.runtime.backends import CPU, NUMBA

PRELUDE = """
import os, sys, numpy as np
from opgauge import NetBuilder, compile
b = NetBuilder()
x = b.create_input("float32", [700, 1001])
run = compile(b.build([b.sum(b.exp(x)), b.sum(x, 0), b.softmax(x)]))
data = np.random.default_rng(0).standard_normal((700, 1001), np.float32)
"""
posix_files = pytest.mark.skipif(os.name != "posix", reason="needs modes and change times")


def script(code, **env):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code)],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def graph_of(function, *shapes, dtype="float32"):
    builder = NetBuilder()
    return builder.build(function(builder, *(builder.create_input(dtype, s) for s in shapes)))


def layer_norm(b, x, gain, bias):
    centred = x - b.mean(x, -1, keepdims=True)
    return centred / b.sqrt(b.mean(centred * centred, -1, keepdims=True) + 1e-5) * gain + bias


@pytest.mark.parametrize(
    "graph",
    [
        graph_of(lambda b, x: b.softmax(x), (1024, 1024)),
        graph_of(layer_norm, (1024, 1024), (1024,), (1024,)),
    ],
    ids=["softmax", "layer norm"],
)
def test_row_wise_programs_are_one_threaded_vector_nest(graph):
    (kernel,) = compile(graph).kernels
    schedule = CPU.schedule(kernel.graph)
    assert [nest.kind.value for nest in schedule.kernel.body] == ["parallel"]
    source = CPU.source(schedule.kernel)
    assert f"<{native.host().vector_bytes // 2} x float>" in source
    assert "@expf" not in source


@pytest.mark.parametrize("target", ["cpu", "numba"])
def test_arithmetic_is_bit_identical_to_numpy(target):
    a, b, c = np.random.default_rng(0).standard_normal((3, 4099), np.float32)
    graph = graph_of(lambda n, a, b, c: n.sqrt(abs(a * b + c)) / 3 - a / c, *[a.shape] * 3)
    expected = np.sqrt(abs(a * b + c)) / 3 - a / c
    np.testing.assert_array_equal(compile(graph, target=target)(a, b, c)[0], expected)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3_000_001,), 0),
        ((300_000, 3), 0),
        ((30_000, 70), 0),
        ((3, 500_001), 1),
        ((999, 3, 777), (0, 2)),
    ],
)
def test_long_sums_are_as_accurate_as_pairwise(shape, axis):
    (total,) = compile(graph_of(lambda b, x: b.sum(x, axis), shape))(
        np.full(shape, 0.1, np.float32)
    )
    exact = float(np.float32(0.1)) * np.prod(shape) / total.size
    assert np.abs(total / exact - 1).max() < 1e-6


def test_results_do_not_depend_on_the_thread_count():
    code = "import hashlib; print(hashlib.md5(b''.join(r.tobytes() for r in run(data))).digest())"
    assert script(code, OPGAUGE_NUM_THREADS="1") == script(code, OPGAUGE_NUM_THREADS="2")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_pool_survives_a_fork_in_mid_call():
    code = """
    import threading
    expected, stop = run(data)[0], threading.Event()
    def spin():
        while not stop.is_set():
            run(data)
    threading.Thread(target=spin).start()
    for _ in range(5):
        if not (child := os.fork()):
            os._exit(int(run(data)[0] != expected))
        print(os.waitpid(child, 0)[1], end="")
    stop.set()
    """
    assert script(code) == "00000"


def test_threads_can_share_a_compiled_graph():
    run = compile(graph_of(lambda b, x: x - b.sum(x, 0), (900, 500), dtype="int64"))
    data = [np.full((900, 500), k) for k in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        for x, (result,) in zip(data, pool.map(run, data)):
            np.testing.assert_array_equal(result, x * -899)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: np.rec.fromarrays([x, x.astype("int8")]).f0,
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_any_array_of_the_right_type_is_accepted(disguise):
    x = disguise(np.arange(60, dtype=np.float32).reshape(3, 20))
    (result,) = compile(graph_of(lambda b, x: x * 2, x.shape))(x)
    np.testing.assert_array_equal(result, x * 2)
    assert result.flags.c_contiguous


@pytest.mark.parametrize("passes", [None, []])
@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_results_never_share_memory(target, passes):
    def program(b, x):
        product, view, fixed = x @ x, x.T, b.constant([1.0])
        return [x, product, product, view, view @ x, fixed, b.identity(x)]

    x = np.eye(3, dtype=np.float32)
    arrays = [x, *compile(graph_of(program, x.shape), target=target, passes=passes)(x)]
    assert all(a.flags.writeable for a in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_calls_leak_no_references():
    x = np.ones(7, np.float32)
    run = compile(graph_of(lambda b, x: x + 1, x.shape))
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(100):
        (result,) = run(x)
    assert sys.getrefcount(result) == 2
    del result
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == before


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Calls `cache.cached` as a new process would. Returns the result, and whether it was built."""
    monkeypatch.setenv("OPGAUGE_CACHE_DIR", str(tmp_path / "cache"))

    def fetch(key="key"):
        monkeypatch.setattr(cache, "_loaded", type(cache._loaded)())
        built = []
        return cache.cached(key, lambda: built.append(1) or b"code", bytes), bool(built)

    fetch.entries = lambda: [path for path in tmp_path.rglob("*") if path.is_file()]
    return fetch


@posix_files
def test_the_disk_cache_is_reused_and_private(disk):
    assert [disk(), disk(), disk("other")] == [(b"code", True), (b"code", False), (b"code", True)]
    assert {path.stat().st_mode & 0o077 for e in disk.entries() for path in (e, e.parent)} == {0}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes().replace(b"code", b"evil")),
        pytest.param(lambda path: path.chmod(0o666), marks=posix_files),
    ],
)
def test_a_damaged_or_exposed_entry_is_built_again(disk, damage):
    disk()
    damage(*disk.entries())
    assert [disk(), disk()] == [(b"code", True), (b"code", False)]


def test_an_unwritable_cache_costs_only_time(disk, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert [disk(), disk()] == [(b"code", True)] * 2


def test_the_cache_is_capped_and_clears_what_a_killed_writer_left(disk, monkeypatch):
    monkeypatch.setattr(cache, "MAX_DISK_BYTES", 256 * 40)
    disk()
    (entry,) = disk.entries()
    entry.rename(entry.with_suffix(".123.456"))
    theirs = entry.with_name("notes.txt")
    theirs.write_text("not ours" * 99)
    assert disk() == (b"code", True)
    assert set(disk.entries()) == {entry, theirs}
    for key in range(600):
        disk(str(key))
    assert sum(path.stat().st_size for path in disk.entries() if path != theirs) <= 256 * 40


def test_a_second_process_loads_kernels_without_compiling(tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    code = "print(run(data)[0], 'numba' in sys.modules)"
    with ThreadPoolExecutor(2) as pool:  # two writers at once
        outputs = set(pool.map(lambda _: script(code, OPGAUGE_CACHE_DIR=str(tmp_path)), range(2)))
    written = files()
    assert outputs == {script(code, OPGAUGE_CACHE_DIR=str(tmp_path))}
    assert written == files() != {}
    assert "False" in outputs.pop()


def test_an_edited_op_is_not_served_from_the_cache(tmp_path):
    code = """
    from opgauge.compiler.loops.build import compute
    from opgauge.compiler.ops import Op, define

    class Times(Op):
        name = "times"
        infer = lambda self, x: x.type
        reference = lambda self, x: x * FACTOR
        lower = lambda self, out, x: compute(out, lambda index: x[index] * FACTOR)

    b = NetBuilder()
    graph = b.build(define(Times())(b.create_input("int32", [1])))
    print(compile(graph)(np.ones(1, np.int32))[0])
    """
    outputs = [script(code.replace("FACTOR", n), OPGAUGE_CACHE_DIR=str(tmp_path)) for n in "23"]
    assert outputs == ["[2]\n", "[3]\n"]


@posix_files
def test_editing_the_compiler_changes_every_key(tmp_path):
    (source := tmp_path / "ops" / "add.py").parent.mkdir()
    source.write_text("a + b")
    before, times = set(cache._source_stamps(tmp_path)), source.stat()
    time.sleep(0.02)  # file systems keep a coarse clock
    source.write_text("a - b")
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert before and before.isdisjoint(cache._source_stamps(tmp_path))


def test_numba_kernels_can_be_called_from_njit():
    import numba

    x = np.random.default_rng(0).standard_normal((40, 9), np.float32)
    kernel = compile(graph_of(lambda b, x: b.max(x, 0) > 2, x.shape), target="numba").njit()

    @numba.njit
    def count(x):
        (large,) = kernel(x)
        return large.sum()

    assert count(x) == count(np.asfortranarray(x)) == (x.max(0) > 2).sum()
    with pytest.raises(ValueError, match="shape"):
        count(x[1:])
    assert "@njit" in NUMBA.source(NUMBA.schedule(graph_of(lambda b, x: x + 1, [3])).kernel)


def test_large_results_own_their_memory_and_freed_blocks_are_reused():
    x = np.arange(50_000, dtype=np.float32)
    run = compile(graph_of(lambda b, x: x + 1, x.shape))
    (first,), (second,) = run(x), run(x * 2)
    assert first.flags.owndata and first.base is None
    assert not np.shares_memory(first, second)
    addresses = {first.ctypes.data, second.ctypes.data}
    first.resize(80_000, refcheck=False)
    np.testing.assert_array_equal(first, [*x + 1, *[0] * 30_000])
    del second
    assert run(x)[0].ctypes.data in addresses
    assert get_handler_name() == get_handler_name(x + 1) != get_handler_name(first)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_memory_is_not_hoarded():
    code = """
    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    b = NetBuilder()
    fill = compile(b.build(b.full([5_000_000], 1.0)))
    before = resident()
    results = [fill() for _ in range(15)]
    peak = resident()
    del results
    print(peak - before > 550, resident() - before <= 260)
    """
    assert script(code) == "True True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_optimising_a_loop_leaves_no_memory_behind():
    code = """
    from opgauge.compiler.runtime import native
    def resident_after(count):
        for _ in range(count):
            native.assemble("define void @task0() { ret void }", opt=2, level=2)
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 10
    before = resident_after(150)
    print(resident_after(150) - before)
    """
    assert int(script(code)) < 400


def test_code_outlives_the_engine_that_loaded_it():
    x = np.arange(5, dtype=np.float32)
    run = compile(graph_of(lambda b, x: x * 41, x.shape))
    native._engine.cache_clear()
    gc.collect()
    np.testing.assert_array_equal(run(x), [x * 41])


def test_a_jit_program_imports_no_slow_package_that_it_does_not_need():
    script = """
import sys, numpy as np, opgauge
opgauge.jit(lambda x: np.exp(x - x.max(-1, keepdims=True)).astype(np.float16))(np.ones((4, 5)))
print(*{"ml_dtypes", "numba", "pytest", "scipy"} & set(sys.modules))
print(opgauge.NetBuilder("lazy").create_input("bfloat16", [2], "x").type)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "\nbfloat16[2]\n", done.stderr
