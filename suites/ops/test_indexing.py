"""Ops whose indices are data, against NumPy's indexing or a loop written here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytest

from opgauge import compile
from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import (
    EVERY,
    INDEX,
    INDICES,
    INTEGER_MATRIX,
    INTEGERS,
    SQUARE,
    Indices,
    M,
    Misuse,
    OpCase,
    OpTable,
    expand,
    family,
    in_float64,
    usual,
)


def _scatter(x: Any, updates: Any, indices: Any, axis: int = 0, add: bool = False) -> Any:
    result, lead = x.copy(), (slice(None),) * axis
    updates = np.broadcast_to(updates, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    for i in np.ndindex(indices.shape):
        key = (*lead, indices[i])
        result[key] = result[key] + updates[lead + i] if add else updates[lead + i]
    return result


def _put(x: Array, indices: Array, values: Array, axis: int = -1, add: bool = False) -> Any:
    result, shape = x.copy(), list(x.shape)
    shape[axis] = indices.shape[axis]
    indices, values = np.broadcast_to(indices, shape), np.broadcast_to(values, shape)
    for i in np.ndindex(*shape):
        key = list(i)
        key[axis] = indices[i]
        result[*key] = result[*key] + values[i] if add else values[i]
    return result


def _gather_clamped(x: Array, positions: Array, axis: int) -> Any:
    return np.take_along_axis(x, positions.clip(0, x.shape[axis] - 1), axis)


def _scatter_clamped(
    x: Array, updates: Array, positions: Array, axis: int, add: bool = False
) -> Any:
    return _put(x, positions.clip(0, x.shape[axis] - 1), updates, axis, add)


def _run(x: Array, start: Any, axis: int, size: int) -> Any:
    return np.arange(x.shape[axis])[start:][:size]


def _dynamic_update_slice(x: Array, value: Any, start: Any, axis: int) -> Any:
    return _scatter(x, value, _run(x, start, axis, value.shape[axis]), axis)


def _embedding(table: Array, ids: Array, padding_idx: int | None = None) -> Any:
    rows = table.copy()
    rows[[] if padding_idx is None else padding_idx] = 0
    return rows[ids]


def _one_hot(
    indices: Array, depth: int, axis: int = -1, dtype: str = "float32", **fill: Any
) -> Any:
    rows = np.full((depth, depth), fill.get("off_value", 0), dtype)
    np.fill_diagonal(rows, fill.get("on_value", 1))
    return np.moveaxis(rows[indices], -1, axis)


def _gathers() -> Iterator[OpCase]:
    case = usual("take", np.take, [(3, 11, 5), Indices((2, 9), 11)], {"axis": 1})
    yield from family(
        case,
        case.variant("flattened", (4, 5), Indices((37,), 20, "int8")),
        case.variant("last-axis", (4, 9), Indices((21,), 9, "uint8"), axis=-1),
        case.variant("one-index", (4, 19), Indices((), 4, "int32"), axis=0),
        case.variant("one-row", (1, 19), Indices((3,), 1), axis=0),
        case.variant("empty", (0, 3), Indices((0,), 0), axis=0),
    )
    shapes: Any = [(5, 11), Indices((5, 19), 11)]
    case = usual("take_along_axis", np.take_along_axis, shapes, {"axis": 1})
    yield from family(case, case.variant("broadcast", (1, 7, 19), Indices((3, 4, 1), 7), axis=1))
    shapes = [(5, 11), Indices((5, 19), 30)]
    yield from family(usual("gather_clamped", _gather_clamped, shapes, {"axis": 1}))
    shapes = [(5, 6, 7), Indices((3, 4, 2), 5)]
    case = usual("gather_nd", lambda x, indices: x[*np.moveaxis(indices, -1, 0)], shapes)
    yield from family(case, case.variant("one-element", (5, 6, 7), Indices((3,), 5, "int32")))
    case = usual(
        "dynamic_slice",
        lambda x, start, axis, size: x.take(_run(x, start, axis, size), axis),
        [(3, 30), Indices((), 10, "uint8")],
        {"axis": 1, "size": 21},
    )
    last = case.variant("from-the-end", (9, 5), Indices((), 1), axis=0, size=4)
    yield from family(case, replace(last, prepare=lambda x, start: [x, np.array(-4)]))
    case = usual("embedding", _embedding, [(4, 19), Indices((3, 7), 4)], {"padding_idx": -1})
    yield from family(case, case.variant("no-padding"))


def _scatters() -> Iterator[OpCase]:
    shapes: Any = [(3, 7, 19), (3, 2, 6, 19), Indices((2, 6), 7)]
    adding = in_float64(partial(_scatter, add=True))
    for op, expect in (("scatter_assign", _scatter), ("scatter_add", adding)):
        case = usual(op, expect, shapes, {"axis": 1})
        yield from family(
            case,
            case.variant("histogram", (5,), (), Indices((70,), 5, "int32")),
            case.variant("last-axis", (19, 4), (19, 9), Indices((9,), 4), axis=1),
            case.variant("one-index", (4, 19), (19,), Indices((), 4)),
            case.variant("one-row", (1, 3), (4, 3), Indices((4,), 1)),
            case.variant("nothing", (4, 3), (0, 3), Indices((0,), 4)),
        )
    case = usual("put_along_axis", _put, [(5, 7), Indices((5, 9), 7), (5, 9)])
    yield from family(case, case.variant("columns", (7, 19), Indices((9, 19), 7), (1, 19), axis=0))
    shapes = [(7, 19), (9, 19), Indices((9, 19), 12)]
    case = usual("scatter_clamped", in_float64(_scatter_clamped), shapes, {"axis": 0, "add": True})
    yield from family(case, case.variant("assign", axis=0))
    shapes = [(3, 30), (3, 21), Indices((), 10, "uint8")]
    case = usual("dynamic_update_slice", _dynamic_update_slice, shapes, {"axis": 1})
    yield from family(case, case.variant("broadcast", (9, 5), (1, 1), Indices((), 9), axis=0))


def _of_indices() -> Iterator[OpCase]:
    """Ops whose only operand is indices, so that the case's dtype is theirs."""
    options: Any = {"dtypes": INTEGERS, "gradients": False, "prepare": lambda x: [np.fmod(x, 5)]}
    hot = usual("one_hot", _one_hot, [(3, 7)], {"depth": 5}, **options)
    check = usual(
        "check_index", lambda x, size: x.astype(int) % size, [(9,)], {"size": 5}, **options
    )
    for case in (hot, check):
        yield case
        yield replace(case, name="strided", data="strided", dtypes=["int32"])
        ends = replace(case, prepare=lambda x: [np.resize([-5, -1, 0, 4], x.shape)])
        yield replace(ends, name="edges", dtypes=["int8"])
    yield hot.variant("values", depth=5, axis=1, on_value=2.5, off_value=-1)
    yield hot.variant("scalar", (), depth=19)
    for dtype in EVERY[1:]:
        yield replace(hot, name=f"to-{dtype}", attrs={"depth": 5, "dtype": dtype}, dtypes=["int64"])


CASES = [*_gathers(), *_scatters(), *_of_indices()]
CHECKED = [case for case in CASES if case.name == "usual" and "clamped" not in case.op]

MISUSES: list[Misuse] = [
    ("take", [M, (4,)], {}, "indices must be integers"),
    ("take_along_axis", [M, INDICES], {}, "rank of the operand"),
    ("put_along_axis", [M, ("int64", 2, 2), M], {}, "do not broadcast"),
    ("gather_nd", [M, INDICES], {}, "a size from 1 to 2"),
    *((op, [M, M, INDICES], {}, "do not broadcast") for op in ("scatter_assign", "scatter_add")),
    ("dynamic_slice", [M, INDEX], {"axis": 0, "size": 3}, "do not fit an axis of size 2"),
    ("dynamic_update_slice", [M, M, INDICES], {"axis": 0}, "start must be one integer"),
    ("embedding", [M, INDICES], {"padding_idx": 2}, "not a row"),
    ("one_hot", [M], {"depth": 3}, "indices must be integers"),
    ("check_index", [("bool", 2)], {"size": 3}, "indices must be integers"),
    ("gather_clamped", [SQUARE, INTEGER_MATRIX], {"axis": 0}, "must be int64"),
    ("scatter_clamped", [(4,), INDICES, INDICES], {"axis": 0}, "updates must be float32"),
]


class TestIndexing(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)

    @pytest.mark.opgauge(sample="index out of range")
    @pytest.mark.parametrize("case", CHECKED, ids=lambda case: case.op)
    def test_index_out_of_range(self, case: OpCase) -> None:
        arrays = case.arrays(case.dtypes[0], self.rng)
        indices = next(x for x in arrays if x.dtype.kind in "iu")
        run = compile(case.graph(arrays, case.dtypes[0]), target=self.target)
        size = next((x.size for x in case.shapes if isinstance(x, Indices)), 5)
        limits = np.iinfo(indices.dtype)
        for bad in {size + (case.op == "gather_nd"), limits.max, limits.min or limits.max}:
            indices.flat[-1] = bad
            with pytest.raises(IndexError, match="out of bounds"):
                run(*arrays)
