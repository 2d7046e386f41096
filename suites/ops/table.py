"""Op cases as data, expanded over dtypes into tests with stable, readable ids."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import pytest

from opgauge import Graph, NetBuilder, OpTest, check_op
from opgauge.compiler.ir import Array
from opgauge.suites import ops as suite

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (32, 64, 8, 16))
FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = FLOATS + INTEGERS
EVERY = (*NUMBERS, "bool")  # but for these
COMPLEX = ("complex64", "complex128")

# A call that must be refused: the op, its operands, its attributes, and part of the message.
# An operand is a shape, for float32, or a dtype and a shape.
Misuse = tuple[str, list[Any], dict[str, Any], str]
M, SQUARE, IMAGE = (2, 3), (3, 3), (1, 2, 5, 5)
INDEX, INDICES, INTEGER_MATRIX = ("int64",), ("int64", 4), ("int32", 3, 3)
BOUNDS = {"starts": [0], "stops": [2]}


class Indices(NamedTuple):
    """In place of a shape: an operand of indices into an axis of `size`, negative ones too."""

    shape: tuple[int, ...]
    size: int
    dtype: str = "int64"


@dataclass(frozen=True)
class OpCase:
    """One way to call an op. `expect` computes the result without opgauge.

    `data` is one of:
    - "random";
    - "edges": every combination of edge values, for elementwise ops;
    - "specials": random, with zeros, infinities, NaN or integer limits in the first operand;
    - "ties": a few small whole numbers, zero among them;
    - "strided": random, reversed, spaced out and in column-major order.
    """

    op: str
    name: str
    expect: Callable[..., Any]
    shapes: Sequence[Sequence[int] | Indices]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Sequence[str] = EVERY
    data: str = "random"
    listed: bool = False  # the op takes its operands as one list
    gradients: bool | None = None  # as in `check_op`, for the first dtype
    prepare: Callable[..., Sequence[Any]] | None = None  # moves drawn data into the op's domain

    def variant(self, name: str, *shapes: Any, dtype: str = "", **attrs: Any) -> "OpCase":
        """The same op in one dtype, with other attributes and perhaps other shapes."""
        shapes, dtypes = shapes or tuple(self.shapes), [dtype or self.dtypes[0]]
        return replace(self, name=name, shapes=shapes, attrs=attrs, dtypes=dtypes, gradients=None)

    def graph(self, arrays: Sequence[Any], dtype: str) -> Graph:
        builder = NetBuilder(self.op)
        values = [builder.create_input(x.dtype, x.shape) for x in arrays]
        operands = [values] if self.listed else values
        return builder.build(getattr(builder, self.op)(*operands, **self.attributes(dtype)))

    def attributes(self, dtype: str) -> dict[str, Any]:
        """An op with no operands takes the case's dtype as an attribute."""
        return {**({} if self.shapes else {"dtype": dtype}), **self.attrs}

    def arrays(self, dtype: str, rng: np.random.Generator) -> list[Any]:
        if self.data == "edges":  # along an axis for each operand
            values = edge_values(dtype)
            # Three complex operands would make millions. Every seventh still has each part.
            values = values[::7] if len(values) ** len(self.shapes) > 10**5 else values
            arrays = [values[i] for i in np.ix_(*[np.arange(len(values))] * len(self.shapes))]
        else:
            arrays = [_drawn(shape, dtype, self.data == "ties", rng) for shape in self.shapes]
        if self.prepare:
            arrays = [y.astype(x.dtype) for x, y in zip(arrays, self.prepare(*arrays))]
        if self.data == "specials":
            specials = _special_values(dtype)
            arrays[0].flat[rng.choice(arrays[0].size, len(specials), replace=False)] = specials
        return [_strided(x) for x in arrays] if self.data == "strided" else arrays


def gathered(table: str) -> list[Any]:
    """The rows of `CASES` or `MISUSES` from every file of this suite."""
    names = (module.name for module in pkgutil.iter_modules(suite.__path__, f"{suite.__name__}."))
    modules = [import_module(x) for x in names if not x.endswith(("test_coverage", "test_errors"))]
    modules.sort(key=lambda x: x.__name__.endswith("complex"))  # an op's first case is a real one
    return [row for module in modules for row in getattr(module, table, ())]


def usual(
    op: str,
    expect: Callable[..., Any],
    shapes: Sequence[Sequence[int] | Indices],
    attrs: Mapping[str, Any] | None = None,
    dtypes: Sequence[str] = EVERY,
    **options: Any,
) -> OpCase:
    """The case that runs in every legal dtype, and whose gradient is compiled."""
    options = {"gradients": bool(shapes), **options}
    return OpCase(op, "usual", expect, shapes, attrs or {}, dtypes, **options)


def family(case: OpCase, *variants: OpCase) -> Iterator[OpCase]:
    """`case`, the same on awkward data, and then `variants`."""
    yield case
    if case.shapes:
        plain = replace(case, gradients=None) if case.gradients else case
        yield replace(plain, name="strided", data="strided", dtypes=case.dtypes[:1])
        kinds = [dtype for dtype in case.dtypes if dtype in ("float32", "int64")]
        yield replace(plain, name="specials", data="specials", dtypes=kinds)
    yield from variants


def _drawn(
    shape: Sequence[int] | Indices, dtype: str, ties: bool, rng: np.random.Generator
) -> Array:
    if isinstance(shape, Indices):
        low = 0 if shape.dtype.startswith("u") else -shape.size
        return np.asarray(rng.integers(low, max(shape.size, 1), shape.shape)).astype(shape.dtype)
    if dtype in COMPLEX:
        real, imag = (_drawn(shape, "float64", ties, rng) for _ in range(2))
        return joined(real, imag, dtype)
    if ties or dtype == "bool":
        return np.asarray(rng.integers(0, 2 if dtype == "bool" else 4, shape)).astype(dtype)
    if dtype in FLOATS:
        return np.asarray(rng.uniform(-2, 2, shape)).astype(dtype)
    return np.asarray(rng.integers(0 if dtype.startswith("u") else -100, 100, shape)).astype(dtype)


def joined(real: Any, imag: Any, dtype: str) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, dtype)
    result.real, result.imag = real, imag
    return result


def _special_values(dtype: str) -> Any:
    if dtype in COMPLEX:
        return joined(_special_values(np.finfo(dtype).dtype.name), [-0.0, 0, 1, 0, 2, -1], dtype)
    if dtype in FLOATS:
        return [0.0, -0.0, ml_dtypes.finfo(dtype).smallest_subnormal, np.inf, -np.inf, np.nan]
    return edge_values(dtype)[[0, 1, -2, -1]]


def _strided(x: Array) -> Array:
    view = np.zeros([2 * n for n in x.shape[::-1]], x.dtype)[(np.s_[::-2],) * x.ndim + (...,)].T
    view[...] = x
    return view


def expand(cases: Iterable[OpCase]) -> pytest.MarkDecorator:
    """Parametrises a test with `case` and `dtype`."""
    params = {}
    for case in cases:
        for dtype in case.dtypes:
            name = f"{case.op}-{dtype}-{case.name}"
            if name in params:
                raise ValueError(f"two cases are named {name}")
            params[name] = pytest.param(case, dtype, id=name, marks=pytest.mark.opgauge(op=case.op))
    return pytest.mark.parametrize(("case", "dtype"), params.values())


def edge_values(dtype: str) -> Array:
    if dtype == "bool":
        return np.array([False, True])
    if dtype in COMPLEX:
        parts = edge_values(np.finfo(dtype).dtype.name)[[0, 1, 4, 5, 6, 8, 9, 10, 16, 18, 19, 20]]
        return joined(parts[:, None], parts, dtype).ravel()
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.max - 1, info.max]
        return np.array([n for n in numbers if n >= info.min], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes: list[Any] = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        0.1,
        0.5,
        1,
        2.5,
        7,
        limits.max,
        np.inf,
    ]
    return np.array([*map(float, sizes), *(-float(size) for size in sizes), np.nan]).astype(dtype)


class OpTable(OpTest):
    def check(self, case: OpCase, dtype: str) -> None:
        arrays = case.arrays(dtype, self.rng)
        with np.errstate(all="ignore"):
            expected = case.expect(*([arrays] if case.listed else arrays), **case.attributes(dtype))
        # Finite differences run in float64 whatever the dtype, so once for each case is enough.
        gradients = case.gradients if dtype == case.dtypes[0] else False
        check_op(case.graph(arrays, dtype), arrays, expected=expected, gradients=gradients)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with floats computed in float64 and rounded once."""

    def precise(*arrays: Any, **attrs: Any) -> Any:
        dtype = arrays[0].dtype
        if dtype.name not in FLOATS:
            return function(*arrays, **attrs)
        wide = [x.astype(np.float64) if x.dtype.name in FLOATS else x for x in arrays]
        result = function(*wide, **attrs)
        if isinstance(result, list):
            return [np.asarray(part).astype(dtype) for part in result]
        return np.asarray(result).astype(dtype)

    return precise
