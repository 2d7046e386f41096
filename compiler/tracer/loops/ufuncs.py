"""NumPy's ufuncs, on scalars and on arrays, with the very bits that NumPy gives."""

import ctypes
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import F64, I64, U64, DType
from opgauge.compiler.loops import integers
from opgauge.compiler.loops.arithmetic import convert
from opgauge.compiler.loops.control import ONE, TABLE, ZERO, word
from opgauge.compiler.loops.expr import Expr, cast, walk
from opgauge.compiler.loops.integers import at_most, integer, plus
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.comparison import Comparison
from opgauge.compiler.ops.elementwise import Ufunc
from opgauge.compiler.runtime.pool import c_api
from opgauge.compiler.tracer.loops import arrays, numbers
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    NUMPY_KINDS,
    Array,
    Lazy,
    Number,
    Option,
    size_of,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import Variable

_NORMAL_FORMS = {np.add: integers.plus, np.subtract: integers.minus, np.multiply: integers.times}
# NumPy's `**` takes these for an array and a Python number.
_SHORT_POWERS = {2: np.square, 0.5: np.sqrt}
_CALL_INFO = b"numpy_1.24_ufunc_call_info"
_capsule_contents = c_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)


def _promotable(x: Option | Array | Lazy) -> Any:
    if not isinstance(x, Option):
        return x.dtype
    if x.kind not in NUMBER_KINDS:
        raise GraphBreak(f"a {x.kind.__name__} is used as a number")
    return x.kind if x.kind in (int, float) else x.value.dtype


@cache
def _resolve(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[DType, ...]:
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, None))
    except (TypeError, ValueError) as error:
        raise GraphBreak(f"{ufunc.__name__}: {error}") from None
    # A comparison of integers has a loop for each pair of types, and takes Python's as they are.
    dtypes = tuple(I64 if dtype.hasobject else np.dtype(dtype.name) for dtype in dtypes)
    if not all(dtype.type in NUMPY_KINDS for dtype in dtypes):
        raise GraphBreak(f"{ufunc.__name__} gives {dtypes[-1]}")
    return dtypes


def _dtypes(ufunc: np.ufunc, operands: Sequence[Option | Array | Lazy]) -> tuple[DType, ...]:
    """What each operand is converted to, then the result's."""
    kinds = tuple(map(_promotable, operands))
    dtypes = _resolve(ufunc, kinds)
    scalars = [x for x in operands if isinstance(x, Option)]
    compares_integers = isinstance(OPS.get(ufunc.__name__), Comparison) and dtypes[0].kind in "iu"
    if compares_integers and len(scalars) == 2 and any(kind is int for kind in kinds):
        return *(U64 if x.value.dtype == U64 else I64 for x in scalars), dtypes[-1]  # by value
    return dtypes


def _operand(cx: Context, x: Option, dtype: DType) -> Expr:
    if x.kind is int and x.value.dtype == U64 and dtype != U64:
        raise GraphBreak("an int has more than 63 bits")
    return arrays.fitted(cx, x, dtype) if x.kind is int else convert(x.value, dtype)


def _formula(ufunc: np.ufunc, args: Sequence[Expr]) -> Expr | None:
    """None where NumPy has an approximation of its own, whose last bit ours would not match."""
    op = OPS.get(ufunc.__name__)
    if not isinstance(op, Ufunc) or (ufunc is np.power and args[0].dtype.kind == "f"):
        return None
    result = op.scalar(*args)
    steps = walk(result, lambda term: any(term is x for x in args))
    return None if any(x.op == "call" and x.data != "fmod" for x in steps) else result


@cache
def _inner_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[Any, list[int]]:
    """The capsule that owns NumPy's loop, and the addresses of that, its context and its data."""
    if dtypes[0].kind != "f" or len(set(dtypes)) > 1:
        raise GraphBreak(f"there is no op for {ufunc.__name__}")
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)  # type: ignore[attr-defined]
    ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
    return capsule, list((ctypes.c_int64 * 3).from_address(_capsule_contents(capsule, _CALL_INFO)))


def _in_numpy(
    cx: Context, ufunc: np.ufunc, args: Sequence[Expr | Array], out: Array | None
) -> Expr:
    """Calls NumPy's inner loop, on scalars and on whole row-major arrays."""
    code, dtype, count = cx.code, args[0].dtype, len(args) + 1
    function, context, data = map(cx.inputs.add, _inner_loop(ufunc, (dtype,) * count)[1])
    # A scalar gets a cache line, since NumPy takes a slower loop for operands that are near.
    first, scalars = code.reserve(2 * count + 1), code.reserve(8 * count)

    def address(at: int) -> Expr:
        return plus(TABLE, integer(8 * at))

    for n, x in enumerate([*args, out]):
        if isinstance(x, Expr):
            code.write(word(scalars + 8 * n, dtype), x)
        is_array = isinstance(x, Array)
        code.write(word(first + n), x.memory.address if is_array else address(scalars + 8 * n))  # type: ignore[union-attr]
        code.write(word(first + count + n), integer(dtype.itemsize * is_array))
    code.write(word(first + 2 * count), size_of(out.shape) if out else ONE)
    cx.invoke(function, context, *map(address, (first, first + 2 * count, first + count)), data)
    return code.read(word(scalars + 8 * len(args), dtype))


def of_scalars(cx: Context, ufunc: np.ufunc, is_operator: bool, *xs: Option) -> Option:
    *dtypes, dtype = _dtypes(ufunc, xs)
    args = [_operand(cx, x, each) for x, each in zip(xs, dtypes)]
    if ufunc is np.power and dtype.kind == "i":
        cx.require(at_most(ZERO, cast(args[1], I64)))
    divides = ufunc in (np.floor_divide, np.remainder) and dtype.kind in "iu" and dtype != U64
    if divides and (pair := numbers.positive_divmod(cx, *(cast(x, I64) for x in args))):
        return Option(dtype.type, cast(pair[ufunc is np.remainder], dtype))
    if ufunc in _NORMAL_FORMS and dtype == I64 and any(x.op == "const" for x in args):
        return Option(dtype.type, _NORMAL_FORMS[ufunc](*args))
    # An operator has code of its own, and uses the ufunc only if neither type holds the other.
    is_own = is_operator and any(x.kind is dtype.type for x in xs)
    if ufunc is np.power and dtype.kind == "f" and is_own:
        return Option(dtype.type, numbers.float_power(*args))
    result = _formula(ufunc, args) or _in_numpy(cx, ufunc, args, None)
    return Option(dtype.type, convert(result, dtype))


def _of_arrays(cx: Context, ufunc: np.ufunc, operands: Sequence[Any]) -> Array | Lazy:
    choices = (x.options if isinstance(x, Number) else [x] for x in operands)
    found = {_dtypes(ufunc, picks) for picks in product(*choices)}
    if len(found) > 1:
        raise GraphBreak("the dtype of an array depends on the run")
    *dtypes, dtype = found.pop()

    def converted(x: Any, dtype: DType) -> Expr | Lazy:
        if not isinstance(x, Number):
            return arrays.converted(x, dtype)
        one = numbers.across(cx, lambda y: Option(dtype.type, _operand(cx, y, dtype)), [x])
        return one.options[0].value

    args = list(map(converted, operands, dtypes))
    lazy = [x for x in args if isinstance(x, Lazy)]
    shape = arrays.broadcast(cx, *(x.shape for x in lazy))
    is_natural = isinstance(args[-1], Expr) and args[-1].op == "const" and args[-1].number >= 0
    if ufunc is np.power and dtype.kind in "iu" and not is_natural:
        raise GraphBreak("integers are raised to a power that is not a constant")

    def at(index: Sequence[Expr]) -> Any:
        value = _formula(ufunc, [x.at(index) if isinstance(x, Lazy) else x for x in args])
        return value and convert(value, dtype)

    reads = tuple(y for x in lazy for y in x.reads)
    result = Lazy(dtype, shape, at, reads)
    if at([ZERO] * len(shape)):
        return result
    if not result.is_row_major:
        raise GraphBreak("a new array is not in row-major order")
    whole = [
        arrays.computed(cx, Lazy(x.dtype, shape, x.at, x.reads)) if isinstance(x, Lazy) else x
        for x in args
    ]
    _in_numpy(cx, ufunc, whole, out := next(x for x in whole if isinstance(x, Array)))
    return out


def apply(cx: Context, ufunc: np.ufunc, *operands: Variable, is_operator: bool = False) -> Variable:
    if ufunc.nin != len(operands) or ufunc.nout > 1 or ufunc.signature:
        raise GraphBreak(f"this call of {ufunc.__name__} is not modelled")
    if not all(isinstance(x, Number | Array | Lazy) for x in operands):
        raise GraphBreak(f"an operand of {ufunc.__name__} is not a number or an array")
    if all(isinstance(x, Number) for x in operands):
        return numbers.across(cx, partial(of_scalars, cx, ufunc, is_operator), operands)  # type: ignore[arg-type]
    base, exponent = operands[0], operands[-1]
    if ufunc is np.power and is_operator and isinstance(exponent, Number) and exponent.is_constant:
        value = exponent.constant
        is_float = isinstance(base, Array | Lazy) and base.dtype.kind == "f"
        if type(value) in (int, float) and value in _SHORT_POWERS and is_float:
            return _of_arrays(cx, _SHORT_POWERS[value], [base])
    if ufunc is np.power and getattr(base, "dtype", F64).kind == "b":
        raise GraphBreak("booleans are raised to a power")
    return _of_arrays(cx, ufunc, operands)


def into(cx: Context, target: Variable, result: Variable) -> Variable:
    """What `out=` and the in-place operators do with a result."""
    if not isinstance(target, Array) or not isinstance(result, Array | Lazy):
        raise GraphBreak("out= is not modelled here")
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise GraphBreak(f"{result.dtype} is not cast to {target.dtype}")
    arrays.assign(cx, target, result)
    return target
