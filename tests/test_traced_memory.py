"""What `jit` does to memory: which bytes it stores, how it lays results out, what it keeps."""

import collections
import contextlib
import gc
import mmap
import operator  # noqa: F401
import sys
import weakref

import numpy as np
import pytest

from opgauge import jit
from opgauge.compiler.runtime import get_target
from opgauge.compiler.tracer.dispatch.api import wrap

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux maps pages")
ROW = mmap.PAGESIZE // 8


def compiled(function, target="cpu"):
    """Under a `jit` that hides no failure, and never settles into Python."""
    return wrap(function, get_target(target), thorough=True)


def define(line, parameters):
    exec(f"def f({parameters}):\n    {line}", scope := {**globals(), "__name__": "user"})
    return scope["f"]


@linux_only
@pytest.mark.parametrize("rows", [8, 40], ids=["small", "large"])
@pytest.mark.parametrize(
    "line",
    [
        "x[mask] = 5",
        "x[mask[:, 0]] = 5",
        "x[mask] *= 2; x[~mask & (y < 0)] = 1; return x.sum()",
        "np.add(x, y, out=x, where=mask)",
        "np.copyto(x, x[::-1] + y, where=mask)",
        "np.copyto(x, y @ np.eye(ROW), where=mask)",
        "x[:4][mask[:4]] = 5; x[6] = 7",
        "x[0] = 1; x[2] = 3; x[5, :9] = 4",
        "x[[1, -2, 1, 3, 3, 3]] = y[:6]",
        "np.add.at(x, (np.arange(ROW * 9) % 2, np.arange(ROW * 9) % ROW), 1.0)",
        "np.fill_diagonal(x[:, :3], 5)",
    ],
)
def test_only_what_numpy_stores_is_stored(line, rows, tmp_path):
    """A page of a private mapping follows its file until something stores to it."""
    y = np.arange(rows * ROW, dtype=float).reshape(rows, ROW)
    mask = (np.arange(rows)[:, None] % 3 == 1) & (y % 5 < 4) | (y == ROW)
    function, outcomes = define(line, "x, y, mask"), []
    for each in (function, compiled(function)):
        shared = np.memmap(path := tmp_path / str(len(outcomes)), float, "w+", shape=y.shape)
        shared[...] = 1
        private = np.asarray(np.memmap(path, float, "c", shape=y.shape))
        result = each(private, y, mask)
        shared[...] = -1
        outcomes.append((result, private.copy()))
    assert (outcomes[0][1] == -1).any()
    np.testing.assert_equal(*outcomes)


@linux_only
@pytest.mark.parametrize(
    "line",
    [
        "z[i] = 1",
        "z[7] = 1; z[-1, :3] = 2",
        "z[np.arange(len(z)) == i[1]] = 1",
        "for k in i: z[k] += k",
        "pass",
    ],
)
def test_large_zeros_take_memory_only_where_they_are_written(line):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    function = define(f"z = np.zeros((50_000, 1024))\n    {line}\n    return z", "i")
    jitted, i = compiled(function), np.array([3, 30_011])
    jitted(i)
    before = resident()
    z = jitted(i)
    assert resident() - before < z.nbytes / 10
    rows = [0, 3, 7, 30_011, -1]
    assert z.flags.owndata and np.array_equal(z[rows], function(i)[rows])


def test_each_call_of_zeros_gives_its_own_array():
    def pair():
        a, b = np.zeros((2000, 1000), order="F"), np.zeros((2000, 1000), order="F")
        a[:, :300] = 1
        return a, b

    jitted = compiled(pair)
    (a, b), (c, _) = jitted(), jitted()
    assert (a.sum(), b.sum()) == (600_000, 0) and a.flags.f_contiguous
    assert not np.shares_memory(a, c)


def doubled(a):
    y = a.T * 2
    return y  # noqa: RET504


def breaks(x):
    int(x.real.sum())
    return x


@pytest.mark.parametrize(
    "line",
    [
        "return a.T * 2 + b",
        "return b * (a.T + 1)",
        "return b - (a.T + 1)",
        "return (b * 2) + (a.T + 1)",
        "return (a.T * 2).astype('f4') + b",
        "return np.add(a.T * 2, b)",
        "return operator.add(a.T * 2, b)",
        "return a[:99].T * 2 + b[:, :99]",
        "y = a.T * 2; return y + b",
        "y = [a.T * 2]; return y[0] + b",
        "y = a.T * 2; v = y[1:]; return y + breaks(b)",
        "return (a * 2).T + b",
        "return doubled(a) + b",
        "return sum([a.T, b])",
        "return a.T * 2 + breaks(b)",
        "return np.asfortranarray(breaks(a)) + b",
        "return breaks(a.T * 2) + b",
        "return np.fft.fft(a).real.T.copy('F') + b",
        "return a.T * 2j + b",
        "y = a.T * 2j; return y + b",
        "y = a.T * 2 + b; y.reshape(-1)[::2] = 0; return y",
    ],
)
def test_a_large_result_has_the_order_of_the_temporary_that_numpy_reuses(line):
    a, b = np.random.default_rng(0).random((2, 200, 200))
    function = define(line, "a, b")
    wanted, jitted = function(a, b), compiled(function, "reference")
    for _ in range(2):
        got = jitted(a, b)
        assert got.strides == wanted.strides and np.array_equal(got, wanted)


class Growing:
    def __init__(self):
        self.items, self.count = np.zeros(2), 0

    def push(self, x):
        if self.count == len(self.items):
            self.grow()
        self.items[self.count] = x.sum()
        self.count += 1

    def grow(self):
        self.items.resize(2 * self.count)


def test_an_array_can_be_resized_just_when_plain_python_may():
    def local(x):
        y = x * 2
        int(y[0])
        y.resize(2 * len(x), refcheck=True)
        return y + 1

    def viewed(x):
        y = x * 2
        view = y[1:]  # noqa: F841
        int(y[0])
        y.resize(9)

    def filled(prepare):
        push = prepare((growing := Growing()).push)
        with contextlib.suppress(ValueError):  # from Python 3.14 on, NumPy refuses an attribute
            for _ in range(5):
                push(x)
        return growing.items.tolist()

    x = np.ones(20_000)
    assert np.array_equal(compiled(local)(x), local(x))
    assert filled(compiled) == filled(lambda push: push)
    with pytest.raises(ValueError, match="cannot resize"):
        compiled(viewed)(x)


@pytest.mark.parametrize(
    "line",
    [
        "return x * 2 + 1",
        "x[1:] += x[:-1]; x[x > 3] = 0",
        "return breaks(x * 2) @ x",
        "return [np.sort(x)[i] for i in range(40)]",
        "y = x[x > 0]; return y[0]",
        "return np.median(x), np.sum(x, initial=1), x.nonzero()",
        "try: x[10**9]\n    except IndexError: return x + 1",
    ],
)
def test_no_argument_outlives_the_first_call(line):
    jitted, x = jit(define(line, "x")), np.ones(5000)
    alive = weakref.ref(x)
    gc.disable()
    try:
        jitted(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("line", "name", "change"),
    [
        ("return Box(x * 2).v", "v", property(lambda self: 7, lambda self, v: None)),
        ("return Box(x * 2).v", "__getattribute__", lambda self, name: 7),
        ("return Box(x * 2).v", "__new__", lambda kind, v: Pair(7, 7)),
        ("box.v = x * 2; return box.v", "__setattr__", lambda self, name, v: None),
        ("box.v = x * 2; return box.v", "v", property(lambda self: 7, lambda self, v: None)),
        ("return x + (1 if box else 2)", "__len__", lambda self: 0),
        ("return x + (box == other)", "__eq__", lambda self, other: True),
        ("return x + getattr(Box(x), 'w', 1)", "__getattr__", lambda self, name: 7),
        ("return x + Box(x).one()", "one", staticmethod(lambda *args: 5 + len(args))),
        ("return x + Box(x).shared", "shared", property(lambda self: 7)),
        ("return x + isinstance(box, int)", "__class__", property(lambda self: int)),
    ],
)
def test_a_change_to_a_base_class_is_noticed(line, name, change):
    def scenario(prepare):
        base = type("Base", (), {"shared": 1, "one": lambda self: 1})
        box = type("Box", (base,), {"__init__": lambda self, v: setattr(self, "v", v)})
        function = prepare(define(line, "x, Box, box, other"))
        arguments = np.ones(3), box, box(0), box(0)
        before = function(*arguments)
        if name == "__class__":  # setattr would change the class of the class
            box.__bases__ = (type("Base", (), {name: change}),)
        else:
            setattr(base, name, change)
        object.__getattribute__(arguments[2], "__dict__")["v"] = 0
        return before, function(*arguments)

    wanted = scenario(lambda function: function)
    assert not np.array_equal(*wanted)
    np.testing.assert_equal(scenario(lambda function: compiled(function, "reference")), wanted)


Pair = collections.namedtuple("Pair", "v w")


def test_a_sum_of_repeated_bytes_compiles():
    def stacked(b):
        return b + np.stack([b[...], b], 0)

    b = np.broadcast_to(np.arange(51, dtype=np.uint8).reshape(17, 3), (3, 17, 3))
    np.testing.assert_array_equal(jit(stacked)(b), stacked(b), strict=True)


@pytest.mark.parametrize("way", ["copyto", "index", "ufunc"])
def test_a_mask_that_lies_in_its_target(way):
    def write(a):
        if way == "copyto":
            np.copyto(a.T, a, where=a)
        elif way == "index":
            a.T[a] = False
        else:
            np.logical_not(a, out=a.T, where=a)

    for shift in range(7):
        ours, numpys = (((np.arange(16) + shift) % 7).reshape(4, 4).astype(bool, "F") for _ in "ab")
        jit(write)(ours)
        write(numpys)
        np.testing.assert_array_equal(ours, numpys)
