"""Broadcasting, promotion and literals for elementwise ops. Also casts and `where`."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import (
    BOOL,
    I64,
    Array,
    DType,
    Scalar,
    Shape,
    TensorType,
    is_complex,
    is_float,
    is_supported,
    widened,
)
from opgauge.compiler.ir.values import Operand, Value, has_complex
from opgauge.compiler.loops import expr
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import broadcast_index, compute
from opgauge.compiler.loops.complexes import convert, parts
from opgauge.compiler.loops.expr import Expr, const, select
from opgauge.compiler.loops.index import Index
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.attrs import DTYPE, Attr
from opgauge.compiler.ops.complex_math import FORMULAS
from opgauge.compiler.ops.definition import OPS, Op, define
from opgauge.compiler.ops.numerics import Numerics
from opgauge.errors import OpgaugeError

# A dtype, or the type of a Python number, which NumPy 2 promotes weakly.
Promotable = DType | type[int] | type[float] | type[complex]
# Whatever stands for an operand, at any stage.
Typed = Value | Buffer | Array | Scalar
_WEAK = (int, float, complex)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and shape != result:
            rank = max(len(result), len(shape))
            pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (result, shape))))
            if any(a != b and 1 not in (a, b) for a, b in pairs):
                raise OpgaugeError(f"shapes {list(result)} and {list(shape)} do not broadcast")
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def promotable(operand: Typed) -> Promotable:
    if hasattr(operand, "dtype"):
        return operand.dtype
    if isinstance(operand, bool):
        return BOOL
    return int if isinstance(operand, int) else float if isinstance(operand, float) else complex


def result_type(*operands: Any) -> DType:
    """`np.result_type` of values, buffers and literals."""
    try:
        dtype = np.result_type(*(getattr(x, "dtype", x) for x in operands))
    except TypeError:
        dtype = np.dtype(object)
    if not is_supported(dtype):
        raise OpgaugeError("the operands have no common dtype; cast one of them")
    return dtype


def literal_as(literal: Scalar, dtype: DType) -> Any:
    """A literal in the dtype that its op computes in. Like NumPy, it refuses to wrap around."""
    try:
        if isinstance(literal, np.complexfloating) and not is_complex(dtype):
            raise TypeError  # as for Python's complex, where NumPy would only warn
        with np.errstate(all="ignore"):
            return np.asarray(literal, dtype)[()]
    except (OverflowError, ValueError, TypeError):
        raise OpgaugeError(f"{reprlib.repr(literal)} does not fit {dtype}") from None


class Elementwise(Op):
    """An op whose result at each position depends only on its operands at that position."""

    elementwise = True

    def dtypes(self, *operands: Any, **attrs: Any) -> Sequence[DType]:
        """The dtype that each operand is converted to, then the result's."""
        raise TypeError(f"op {self.name} has no dtype rule")

    def scalar(self, *operands: Any, **attrs: Any) -> Expr:
        """One element of the result. 16-bit floats arrive as float32, and are rounded after."""
        raise TypeError(f"op {self.name} is not a primitive")

    def working_dtype(self, dtype: DType) -> DType:
        return widened(dtype)

    @property
    def lowers(self) -> bool:
        return type(self).scalar is not Elementwise.scalar

    def infer(self, *operands: Operand, **attrs: Any) -> TensorType:
        dtypes = self.dtypes(*operands, **attrs)
        shapes = []
        for operand, dtype in zip(operands, dtypes):
            if isinstance(operand, Value):
                shapes.append(operand.shape)
            else:
                literal_as(operand, dtype)
        return TensorType(dtypes[-1], broadcast_shapes(*shapes))

    def lower(self, out: Buffer, *operands: Buffer | Scalar, **attrs: Any) -> Body:
        dtypes = self.dtypes(*operands, **attrs)

        def read(operand: Buffer | Scalar, dtype: DType, index: tuple[Index, ...]) -> Expr:
            if isinstance(operand, Buffer):
                element = convert(operand[broadcast_index(index, operand.shape)], dtype)
            else:
                element = const(literal_as(operand, dtype), dtype)
            return convert(element, self.working_dtype(dtype))

        def element(index: tuple[Index, ...]) -> Expr:
            args = [read(x, dtype, index) for x, dtype in zip(operands, dtypes)]
            return convert(self.scalar(*args, **attrs), out.dtype)

        return compute(out, element)


class Ufunc(Elementwise):
    """An op with the name, dtype rule and values of a NumPy ufunc.

    `formula` gives one element. `slopes` has a function for each operand, which gives its
    cotangent from the result's cotangent, the result and the operands. A step function has none.
    """

    def __init__(
        self,
        ufunc: np.ufunc,
        formula: Callable[..., Expr],
        description: str,
        *slopes: Callable[..., Value],
        family: str | None = None,
        commutative: bool = False,
        numerics: Numerics | None = None,
    ) -> None:
        self.ufunc, self.formula, self.__doc__ = ufunc, formula, description
        self.name, self.family, self.commutative = ufunc.__name__, family, commutative
        self.operands = ("x", "y")[: ufunc.nin]
        self.slopes, self.numerics = slopes, numerics
        self.takes_complex = ufunc in FORMULAS

    def dtypes(self, *operands: Any) -> Sequence[DType]:
        kinds: tuple[Any, ...] = tuple(map(promotable, operands))
        return _resolve(self.ufunc, kinds)

    def infer(self, *operands: Operand, **attrs: Any) -> TensorType:
        kind = super().infer(*operands, **attrs)
        for number in operands:
            # Whether a ufunc takes an integer beyond 64 bits depends on its loop, so ask it.
            if type(number) is int and number.bit_length() >= 64:
                probes = [np.empty(0, x.dtype) if isinstance(x, Value) else x for x in operands]
                try:
                    with np.errstate(all="ignore"):
                        self.ufunc(*probes)
                except (TypeError, OverflowError):
                    literal_as(number, I64)
        return kind

    def scalar(self, *operands: Expr) -> Expr:
        return (FORMULAS[self.ufunc] if has_complex(operands) else self.formula)(*operands)

    def reference(self, *operands: Array | Scalar) -> Any:
        return self.ufunc(*operands)

    def gradient(self, cotangent: Value, result: Value, *operands: Operand) -> list[Value | None]:
        values = [as_value(x, result.dtype) for x in operands]
        wanted = [isinstance(x, Value) and is_float(x.dtype) and self.slopes for x in operands]
        return [
            self.slopes[i](cotangent, result, *values) if needed else None
            for i, needed in enumerate(wanted)
        ]


def as_value(operand: Operand, dtype: DType) -> Value:
    """An operand as a value of `dtype`."""
    if not isinstance(operand, Value):
        return OPS["full"]((), operand, dtype)
    return operand if operand.dtype == dtype else cast(operand, dtype)


class Store(Op):
    """An op that writes an operand into a copy of `x`. As in NumPy, a Python number must fit."""

    stored = 1  # the position of that operand
    takes_complex = True

    def normal_attrs(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> dict[str, Any]:
        if has_complex([operands[self.stored]]) and not has_complex(operands[:1]):
            raise OpgaugeError("the imaginary parts would be lost; store the real part")
        return super().normal_attrs(operands, attrs)

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        number: Any = operands[self.stored] if len(operands) > self.stored else None
        if type(number) in _WEAK and isinstance(operands[0], Value):
            operands[self.stored] = literal_as(number, operands[0].dtype)
        return super().build(operands, attrs, **where)


def weakly_typed(operands: Sequence[Any], *others: Any) -> list[Any]:
    """`operands`, with each Python number in the dtype that it takes beside the values."""
    numbers = [x for x in operands if type(x) in _WEAK]
    if not numbers:
        return list(operands)
    arrays = [x for x in operands if isinstance(x, Value | np.ndarray | np.generic)]
    dtype = result_type(*arrays, *numbers, *others)
    return [literal_as(x, dtype) if type(x) in _WEAK else x for x in operands]


@cache
def _resolve(ufunc: np.ufunc, operands: tuple[Any, ...]) -> tuple[DType, ...]:
    if not any(isinstance(x, np.dtype) for x in operands):
        operands = tuple(map(np.dtype, operands))
    try:
        dtypes = ufunc.resolve_dtypes((*operands, None))
    except TypeError:
        dtypes = (np.dtype(object),)
    if not all(is_supported(dtype) for dtype in dtypes):
        raise OpgaugeError("not defined for these dtypes; cast the operands")
    return dtypes


class Cast(Elementwise):
    """Convert to another dtype, as `astype` does. A real dtype gets the real part."""

    name = "cast"
    takes_complex = True
    numerics = "cast"
    aliases = ("astype",)
    attrs = (Attr("dtype", DTYPE),)

    def dtypes(self, x: Any, *, dtype: DType) -> Sequence[DType]:
        return result_type(x), dtype

    def scalar(self, x: Expr, *, dtype: DType) -> Expr:
        return x if dtype.kind in "bc" else parts(x)[0]

    def reference(self, x: Array | Scalar, *, dtype: DType) -> Any:
        return np.asarray(x if dtype.kind in "bc" else np.real(x)).astype(dtype)

    def gradient(self, cotangent: Value, result: Value, x: Operand, *, dtype: DType) -> list[Value]:
        return [cotangent]


class Bitcast(Elementwise):
    """The same bits as another dtype of the same size, as `view` gives."""

    name = "bitcast"
    numerics = "bits"
    attrs = (Attr("dtype", DTYPE),)

    def dtypes(self, x: Any, *, dtype: DType) -> Sequence[DType]:
        source = result_type(x)
        if source.itemsize != dtype.itemsize or BOOL in (source, dtype):
            raise OpgaugeError(f"{source} and {dtype} must be number types of the same size")
        return source, dtype

    def working_dtype(self, dtype: DType) -> DType:
        return dtype

    def scalar(self, x: Expr, *, dtype: DType) -> Expr:
        return expr.bitcast(x, dtype)

    def reference(self, x: Array | Scalar, *, dtype: DType) -> Any:
        return np.asarray(x).view(dtype)

    def gradient(self, cotangent: Value, result: Value, x: Any, *, dtype: DType) -> list[Any]:
        return [cotangent if x.dtype == dtype else None]


class Where(Elementwise):
    """`x` where the condition holds, else `y`."""

    name = "where"
    takes_complex = True
    numerics = "choice"
    operands = ("condition", "x", "y")

    def dtypes(self, condition: Any, x: Any, y: Any) -> Sequence[DType]:
        return BOOL, *[result_type(x, y)] * 3

    def scalar(self, condition: Expr, x: Expr, y: Expr) -> Expr:
        return select(condition, x, y)

    def reference(self, condition: Array | Scalar, x: Array | Scalar, y: Array | Scalar) -> Any:
        dtype = result_type(x, y)
        return np.where(condition, np.asarray(x, dtype), np.asarray(y, dtype))

    def gradient(
        self, cotangent: Value, result: Value, condition: Operand, *_: Operand
    ) -> list[Any]:
        return [None, self(condition, cotangent, 0), self(condition, 0, cotangent)]

    def working_dtype(self, dtype: DType) -> DType:
        return dtype


class Identity(Elementwise):
    """The operand, unchanged."""

    name = "identity"
    takes_complex = True
    numerics = "exact"

    def dtypes(self, x: Any) -> Sequence[DType]:
        return [result_type(x)] * 2

    def scalar(self, x: Expr) -> Expr:
        return x

    def reference(self, x: Array | Scalar) -> Any:
        return x

    def gradient(self, cotangent: Value, result: Value, x: Operand) -> list[Value]:
        return [cotangent]

    def working_dtype(self, dtype: DType) -> DType:
        return dtype


bitcast = define(Bitcast())
cast = define(Cast())
where = define(Where())
identity = define(Identity())
