"""Ops that make arrays or move their elements, against NumPy or a definition written here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import (
    BOUNDS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SQUARE,
    M,
    Misuse,
    OpCase,
    OpTable,
    expand,
    family,
    usual,
)


def _key(starts: Any, stops: Any, steps: Any = None, axes: Any = None) -> Any:
    parts = dict(zip(axes or range(9), map(slice, starts, stops, steps or [1] * 9)))
    return (*(parts.get(axis, slice(None)) for axis in range(max(parts, default=-1) + 1)), ...)


def _slice_assign(x: Array, value: Any, **bounds: Any) -> Any:
    result = x.copy()
    result[_key(**bounds)] = value
    return result


def _windows(x: Array, axis: int, size: int, stride: int = 1, dilation: int = 1) -> Any:
    starts = range(0, x.shape[axis] - (size - 1) * dilation, stride)
    return x.take([[start + k * dilation for start in starts] for k in range(size)], axis)


def _unwindows(x: Array, axis: int, length: int, stride: int = 1, dilation: int = 1) -> Any:
    rows = np.moveaxis(x, (axis, axis + 1), (0, 1))
    result = np.zeros((len(rows), length, *rows.shape[2:]), x.dtype)
    for k, row in enumerate(rows):
        result[k, k * dilation :: stride][: len(row)] = row
    return np.moveaxis(result, (0, 1), (axis, axis + 1))


def _primitives() -> Iterator[OpCase]:
    case = usual("broadcast_to", np.broadcast_to, [(7, 1)], {"shape": (2, 7, 19)})
    yield from family(
        case,
        case.variant("scalar", (), shape=(3,)),
        case.variant("square", (4,), shape=(4, 4)),
        case.variant("empty", (1, 3), shape=(0, 3)),
    )
    case = usual("reshape", lambda x, shape: x.reshape(shape), [(6, 10)], {"shape": (4, -1)})
    yield from family(
        case, case.variant("scalar", (1, 1), shape=()), case.variant("empty", (0, 3), shape=(3, 0))
    )
    case = usual("transpose", np.transpose, [(19, 2, 21)], {"axes": (2, 0, 1)})
    yield from family(case, case.variant("reversed", (2, 3, 1, 4, 5)), case.variant("scalar", ()))
    bounds = {"starts": [1, -2], "stops": [None, 0], "steps": [2, -1]}
    case = usual("slice", lambda x, **bounds: x[_key(**bounds)], [(7, 23)], bounds)
    yield from family(
        case,
        case.variant("past-the-ends", starts=[99], stops=[-99], steps=[-3], axes=[1]),
        case.variant("empty", starts=[5], stops=[2]),
    )
    case = usual("slice_assign", _slice_assign, [(7, 23), (3, 21)], bounds)
    yield from family(
        case,
        case.variant("broadcast", (4, 40), (), starts=[38], stops=[3], steps=[-3], axes=[1]),
        case.variant("nothing", (3, 5), (0, 5), starts=[2], stops=[1]),
        case.variant("scalar", (), (), starts=[], stops=[]),
    )
    shapes = [(3, 20), (3, 0), (3, 27)]
    case = usual("concatenate", np.concatenate, shapes, {"axis": 1}, listed=True)
    yield from family(
        case,
        case.variant("many", *[(n, 2) for n in range(7)]),
        case.variant("empty", (0, 2), (0, 3), axis=-1),
    )
    case = usual("windows", _windows, [(3, 23)], {"axis": 1, "size": 3, "stride": 2})
    yield from family(
        case,
        case.variant("dilated", (11, 5), axis=0, size=3, dilation=4),
        case.variant("tiles", (11, 5), axis=0, size=3, stride=3),
    )
    case = usual("unwindows", _unwindows, [(2, 3, 11)], {"axis": 1, "length": 24, "stride": 2})
    yield from family(case, case.variant("dilated", (3, 3, 5), axis=0, length=11, dilation=4))


def _composites() -> Iterator[OpCase]:
    case = usual("squeeze", np.squeeze, [(1, 9, 1, 3)])
    yield from family(case, case.variant("one", axis=-2), case.variant("scalar", (1,)))
    case = usual("expand_dims", np.expand_dims, [(9, 3)], {"axis": (0, -1)})
    yield from family(case, case.variant("scalar", (), axis=0))
    case = usual("flip", np.flip, [(3, 19)])
    yield from family(
        case, case.variant("one", axis=0), case.variant("scalar", ()), case.variant("empty", (0, 2))
    )
    case = usual("split", np.split, [(3, 21)], {"indices_or_sections": 3, "axis": 1})
    yield from family(
        case,
        case.variant("indices", (9, 2), indices_or_sections=[2, -3, 4, 50]),
        case.variant("whole", indices_or_sections=1),
    )
    case = usual("stack", np.stack, [(3, 7)] * 3, {"axis": -1}, listed=True)
    yield from family(case, case.variant("scalars", (), ()), case.variant("empty", (0,), axis=1))
    case = usual("repeat", np.repeat, [(3, 7)], {"repeats": 3, "axis": 1})
    yield from family(
        case,
        case.variant("flattened", repeats=2),
        case.variant("each-its-own", repeats=[2, 0, 3], axis=0),
        case.variant("never", repeats=0, axis=0),
    )
    case = usual("tile", lambda x, reps: np.tile(x, reps), [(3, 7)], {"reps": (2, 3)})
    yield from family(
        case,
        case.variant("more-axes", reps=(2, 1, 2)),
        case.variant("fewer-axes", reps=2),
        case.variant("empty", reps=(0, 2)),
    )
    case = usual("roll", np.roll, [(5, 19)], {"shift": (2, -23), "axis": (0, 1)})
    yield from family(
        case,
        case.variant("flattened", shift=7),
        case.variant("one-axis-twice", shift=(1, 4), axis=1),
        case.variant("empty", (0, 2), shift=1, axis=0),
    )
    case = usual("pad", np.pad, [(4, 19)], {"pad_width": ((1, 2), (3, 0)), "constant_values": 1})
    yield from family(case, case.variant("empty", (0, 2), pad_width=1))
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        yield replace(case.variant(mode, pad_width=(2, 3), mode=mode), gradients=True)
        yield case.variant(f"{mode}-far", (1, 3), pad_width=((2, 0), (7, 11)), mode=mode)
    for mode in ("maximum", "minimum", "mean"):
        statistic = case.variant(mode, pad_width=(2, 3), mode=mode)
        yield replace(statistic, dtypes=("float32", "float16", "int8", "bool"), gradients=True)
    for op in ("tril", "triu"):
        case = usual(op, getattr(np, op), [(2, 5, 9)], {"k": 1})
        yield from family(
            case, case.variant("below", (9, 4), k=-2), case.variant("vector", (4,), k=0)
        )


def _uniform(shape: Any, dtype: str, low: float = 0, high: float = 1, seed: int = 0) -> Any:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def _normal(shape: Any, dtype: str, mean: float = 0, std: float = 1, seed: int = 0) -> Any:
    return np.random.default_rng(seed).normal(mean, std, shape).astype(dtype)


def _randint(shape: Any, dtype: Any, low: int, high: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).integers(low, high, shape, dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return np.arange(start, stop, step, dtype=dtype)


def _creations() -> Iterator[OpCase]:
    case = usual("full", np.full, [], {"shape": (3, 19), "fill_value": 1})
    yield case
    yield case.variant("scalar", shape=(), fill_value=2.5)
    yield case.variant("negative-zero", shape=5, fill_value=-0.0)
    yield case.variant("limit", dtype="uint64", shape=5, fill_value=2**64 - 1)
    case = usual("constant", lambda value, dtype: np.array(value, dtype), [], {"value": [[1, 0]]})
    yield from family(case, case.variant("specials", value=[-0.0, np.inf, np.nan]))
    case = usual("arange", _arange, [], {"start": 3, "stop": 100, "step": 2}, NUMBERS)
    yield from family(
        case,
        case.variant("one-bound", dtype="int64", start=5),
        case.variant("fractions", start=0.3, stop=7, step=0.1),
        case.variant("fractions", dtype="float16", start=0.3, stop=7, step=0.1),
        case.variant("truncated-step", dtype="int32", start=-3, stop=3, step=0.5),
        case.variant("down", dtype="uint8", start=200, stop=0, step=-7),
        case.variant("limit", dtype="int64", start=2**63 - 4, stop=2**63 - 1),
        case.variant("empty", start=5, stop=2),
    )
    case = usual("eye", lambda n, m=None, **attrs: np.eye(n, m, **attrs), [], {"n": 5})
    yield from family(case, case.variant("wide", n=3, m=19, k=2), case.variant("empty", n=0))
    attrs = {"shape": (3, 5), "seed": 7}
    yield usual("random_uniform", _uniform, [], {**attrs, "low": -2, "high": 3}, FLOATS)
    yield usual("random_normal", _normal, [], {**attrs, "mean": 1, "std": 0.5}, FLOATS)
    yield usual("randint", _randint, [], {**attrs, "low": 3, "high": 128}, INTEGERS)


def _unchanged() -> Iterator[OpCase]:
    attrs = {"dtype": "uint32"}
    yield OpCase(
        "bitcast",
        "edges",
        lambda x, dtype: x.view(dtype),
        [()],
        attrs,
        ["float32", "int32"],
        "edges",
    )
    case = usual("assert_close", lambda x, expected: x, [(3, 7)] * 2, gradients=False)
    case = replace(case, prepare=lambda x, _: [x, x])
    yield case
    yield replace(case, name="strided", data="strided", dtypes=["float32"])
    specials = np.resize([np.nan, np.inf, -np.inf, -0.0], (3, 7))
    yield replace(case, name="edges", dtypes=["float32"], prepare=lambda *_: [specials] * 2)


CASES = [*_primitives(), *_composites(), *_creations(), *_unchanged()]

MISUSES: list[Misuse] = [
    ("flip", [M], {"axis": 2}, "axis 2 is out of range for rank 2"),
    ("bitcast", [M], {"dtype": "int8"}, "of the same size"),
    ("assert_close", [M, SQUARE], {}, "same dtype and shape"),
    ("broadcast_to", [M], {"shape": (3,)}, "does not broadcast"),
    ("reshape", [M], {"shape": (4, -1)}, "6 elements do not fill"),
    ("transpose", [M], {"axes": [0]}, "not a permutation"),
    ("slice", [M], {**BOUNDS, "steps": [0]}, "a step cannot be zero"),
    ("slice_assign", [SQUARE, SQUARE], BOUNDS, "do not broadcast"),
    ("concatenate", [M, SQUARE], {"axis": 1}, "may differ only along axis 1"),
    ("stack", [M, SQUARE], {}, "one shape"),
    ("squeeze", [M], {"axis": 0}, "has size 2, not 1"),
    ("expand_dims", [M], {"axis": 3}, "out of range"),
    ("split", [M], {"indices_or_sections": 2, "axis": 1}, "no 2 equal parts"),
    ("split", [M], {"indices_or_sections": 0}, "no 0 equal parts"),
    ("split", [(0,)], {"indices_or_sections": 10**12}, "over the limit"),
    ("repeat", [M], {"repeats": [1, 2], "axis": 1}, "one count or 3"),
    ("repeat", [M], {"repeats": -1}, "none negative"),
    ("tile", [M], {"reps": 2**47}, "over the limit"),
    ("roll", [M], {"shift": (1, 2, 3), "axis": (0, 1)}, "equally long"),
    ("pad", [M], {"pad_width": -1}, "0 or more"),
    ("pad", [M], {"pad_width": [1, 2, 3]}, "a pair or 2 pairs"),
    ("pad", [(0, 2)], {"pad_width": 1, "mode": "edge"}, "empty axis"),
    ("pad", [("uint8", 2)], {"pad_width": 1, "constant_values": -1}, "does not fit uint8"),
    ("windows", [M], {"axis": 1, "size": 2, "dilation": 3}, "spans 4"),
    ("unwindows", [M], {"axis": 0, "length": 9}, "has 8 windows, not 3"),
    *((op, [()], {}, "rank 1 or more") for op in ("tril", "triu")),
    ("constant", [], {"value": "text"}, "unknown dtype"),
    ("full", [], {"shape": 2, "fill_value": 300, "dtype": "int8"}, "does not fit int8"),
    ("arange", [], {"start": 0, "stop": 1, "step": 0}, "cannot be zero"),
    ("arange", [], {"start": 1e300, "step": 1e-300}, "over the limit"),
    ("eye", [], {"n": -1}, "0 or more"),
    ("random_uniform", [], {"shape": 2, "low": 1, "high": 1}, "no float32 lies in"),
    ("random_uniform", [], {"shape": 2, "high": 1e6, "dtype": "float16"}, "not a finite float16"),
    ("random_normal", [], {"shape": 2, "std": -1}, "cannot be negative"),
    ("randint", [], {"shape": 2, "low": 0, "high": 129, "dtype": "int8"}, "does not fit int8"),
]


class TestLayout(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)
