"""NumPy's ufuncs, on scalars and on arrays, with the very bits that NumPy gives."""

import ctypes
from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import I64, U64, DType
from opgauge.compiler.loops import integers
from opgauge.compiler.loops.complexes import conjugate, convert, joined, parts
from opgauge.compiler.loops.control import ONE, TABLE, ZERO, Place, word
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, call, cast, const, select, walk
from opgauge.compiler.loops.integers import at_most, equal, integer, plus, times
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.comparison import Comparison
from opgauge.compiler.ops.elementwise import Ufunc
from opgauge.compiler.runtime.pool import c_api
from opgauge.compiler.tracer.loops import arrays, numbers
from opgauge.compiler.tracer.loops.complexes import plain_product
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    NUMPY_KINDS,
    Array,
    Lazy,
    Number,
    Option,
    dense_strides,
    size_of,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import Variable

_NORMAL_FORMS = {np.add: integers.plus, np.subtract: integers.minus, np.multiply: integers.times}
# NumPy's `**` takes these for an array and a Python number.
_SHORT_POWERS: dict[object, np.ufunc] = {
    (int, 2): np.square,
    (float, 0.5): np.sqrt,
    (int, -1): np.reciprocal,
}
# Of an element of `sin` or the like, beside a sum. A graph's own formulas are far quicker.
_COST_IN_NUMPY = 128
_CALL_INFO = b"numpy_1.24_ufunc_call_info"
_capsule_contents = c_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)


def _promotable(x: Option | Array | Lazy) -> DType | type:
    if not isinstance(x, Option):
        return x.dtype
    if x.kind not in NUMBER_KINDS:
        raise GraphBreak(f"a {x.kind.__name__} is used as a number")
    return x.kind if x.kind in (int, float, complex) else x.value.dtype


@cache
def _resolve(ufunc: np.ufunc, kinds: tuple[DType | type, ...]) -> tuple[DType, ...]:
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, None))
    except (TypeError, ValueError) as error:
        raise GraphBreak(f"{ufunc.__name__}: {error}") from None
    dtypes = tuple(np.dtype(dtype.name) for dtype in dtypes)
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
    if args[0].dtype.kind == "c":
        if ufunc in (np.add, np.subtract, np.negative, np.positive):
            return joined(*map(OPS[ufunc.__name__].scalar, *map(parts, args)))  # type: ignore[attr-defined]
        return conjugate(args[0]) if ufunc is np.conjugate else None
    if not isinstance(op, Ufunc) or (ufunc is np.power and args[0].dtype.kind == "f"):
        return None
    result = op.scalar(*args)
    steps = walk(result, lambda term: any(term is x for x in args))
    return None if any(x.op == "call" and x.data != "fmod" for x in steps) else result


@cache
def _inner_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> tuple[object, list[int]]:
    """The capsule that owns NumPy's loop, and the addresses of that, its context and its data."""
    if dtypes[0].kind not in "fc":  # those of integers may raise
        raise GraphBreak(f"there is no op for {ufunc.__name__}")
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)  # type: ignore[attr-defined]
    ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
    return capsule, list((ctypes.c_int64 * 3).from_address(_capsule_contents(capsule, _CALL_INFO)))


def _run_loop(
    cx: Context,
    ufunc: np.ufunc,
    places: Sequence[Place],
    sizes: Sequence[Expr],
    steps: Sequence[Expr],
) -> None:
    """Calls NumPy's inner loop. The steps are in bytes."""
    loop = _inner_loop(ufunc, tuple(x.dtype for x in places))[1]
    function, context, data = map(cx.inputs.add, loop)
    addresses, tables = [plus(x.base, x.offset * x.dtype.itemsize) for x in places], []
    for values in (addresses, sizes, steps):
        tables.append(_address(first := cx.code.reserve(len(values))))
        for n, value in enumerate(values):
            cx.code.write(word(first + n), value)
    cx.invoke(function, context, *tables, data)


def _address(at: int) -> Expr:
    return plus(TABLE, integer(8 * at))


def on_cores(
    cx: Context, ufunc: np.ufunc, operands: Sequence[Array], sizes: Sequence[Expr]
) -> None:
    """One step of a ufunc that has a signature, whose letters have these sizes."""
    steps = [times(step, integer(x.dtype.itemsize)) for x in operands for step in x.strides]
    places = [x.place() for x in operands]
    _run_loop(cx, ufunc, places, [ONE, *sizes], [ZERO] * len(operands) + steps)


def _in_numpy(cx: Context, ufunc: np.ufunc, operands: Sequence[Expr | Array]) -> Expr:
    """On scalars, vectors and dense arrays. The last is the output."""
    code, out, places, steps = cx.code, operands[-1], [], []
    # NumPy gives one element that is updated in place no stride.
    is_updated = isinstance(out, Array) and out in operands[:-1]
    is_lone = equal(size_of(out.shape), ONE) if isinstance(out, Array) and is_updated else FALSE
    for x in operands:
        if isinstance(x, Expr):
            # It gets a cache line, since NumPy takes a slower loop for operands that are near.
            places.append(Place(_address(code.reserve(8)), ZERO, x.dtype))
            code.write(places[-1], x)
        else:
            places.append(x.place())
        stride = ZERO if isinstance(x, Expr) else x.strides[0] if len(x.axes) == 1 else ONE
        steps.append(times(select(is_lone, ZERO, stride), integer(x.dtype.itemsize)))
    _run_loop(cx, ufunc, places, [size_of(out.shape) if isinstance(out, Array) else ONE], steps)
    return code.read(places[-1]) if isinstance(out, Expr) else ZERO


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
    if ufunc is np.multiply and dtype.kind == "c" and is_own:
        return Option(dtype.type, plain_product(*args))
    if ufunc is np.absolute and args[0].dtype.kind == "c" and is_operator:
        return Option(dtype.type, call("hypot", *parts(args[0])))
    result = _formula(ufunc, args) or _in_numpy(cx, ufunc, [*args, const(0, dtype)])
    return Option(dtype.type, convert(result, dtype))


def _of_arrays(
    cx: Context, ufunc: np.ufunc, operands: Sequence[Any], out: Variable | None
) -> Array | Lazy:
    """It may write to `out`, and then returns it."""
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
    is_natural = isinstance(args[-1], Expr) and args[-1].op == "const" and args[-1].number.real >= 0
    if ufunc is np.power and dtype.kind in "iu" and not is_natural:
        raise GraphBreak("integers are raised to a power that is not a constant")

    def at(index: Sequence[Expr]) -> Any:
        value = _formula(ufunc, [x.at(index) if isinstance(x, Lazy) else x for x in args])
        return value and convert(value, dtype)

    reads = tuple(y for x in lazy for y in x.reads)
    result = Lazy(dtype, shape, at, reads)
    if at([ZERO] * len(shape)):
        return result
    is_reversed = any(axis.step < 0 for x in reads for axis in x.axes)
    if len(shape) > 1 and (is_reversed or not result.is_row_major):
        raise GraphBreak("the operands are not in row-major order")
    given = [
        _as_given(cx, x, y, shape) if isinstance(y, Lazy) else y for x, y in zip(operands, args)
    ]
    cx.work_on(shape, _COST_IN_NUMPY if dtypes[0].kind == "f" else 1)
    if dtypes[0].kind == "c":  # these may be slow too, which matters for looking at signals
        cx.code.spend(times(size_of(shape), integer(_COST_IN_NUMPY // 4)))
    if (
        isinstance(out, Array)
        and (out.dtype, len(out.axes), len(shape)) == (dtype, 1, 1)
        and all(arrays.is_undisturbed(cx, x, out) is TRUE for x in given if isinstance(x, Array))
    ):
        arrays.check_writeable(out)
        cx.require(equal(out.shape[0], shape[0]))
        _in_numpy(cx, ufunc, [*given, out])
        cx.wrote()
        return out
    _in_numpy(cx, ufunc, [*given, new := cx.allocate(dtype, shape)])
    return new


def _as_given(cx: Context, given: Variable, x: Lazy, shape: tuple[Expr, ...]) -> Array:
    """Which loop NumPy takes, and so the last bit, depends on an operand's stride and overlap."""
    if isinstance(given, Array) and given.dtype == x.dtype:
        is_vector = len(shape) == 1 and (given.shape[0] is not ONE or shape[0] is ONE)
        if is_vector or (given.shape, given.strides) == (shape, dense_strides(shape)):
            return given
    return arrays.computed(cx, Lazy(x.dtype, shape, x.at, x.reads))


def apply(
    cx: Context,
    ufunc: np.ufunc,
    *operands: Variable,
    is_operator: bool = False,
    out: Variable | None = None,
) -> Variable:
    result = _result(cx, ufunc, operands, is_operator, out)
    if out is None or result is out:
        return result
    if not isinstance(out, Array) or not isinstance(result, Array | Lazy):
        raise GraphBreak("out= is not modelled here")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise GraphBreak(f"{result.dtype} is not cast to {out.dtype}")
    arrays.assign(cx, out, result)
    return out


def _result(
    cx: Context,
    ufunc: np.ufunc,
    operands: Sequence[Variable],
    is_operator: bool,
    out: Variable | None,
) -> Variable:
    if ufunc.nin != len(operands) or ufunc.nout > 1 or ufunc.signature:
        raise GraphBreak(f"this call of {ufunc.__name__} is not modelled")
    if not all(isinstance(x, Number | Array | Lazy) for x in operands):
        raise GraphBreak(f"an operand of {ufunc.__name__} is not a number or an array")
    if all(isinstance(x, Number) for x in operands):
        return numbers.across(cx, partial(of_scalars, cx, ufunc, is_operator), operands)  # type: ignore[arg-type]
    base, exponent = operands[0], operands[-1]
    if ufunc is np.power and isinstance(base, Array | Lazy):
        value = exponent.constant if isinstance(exponent, Number) and exponent.is_constant else None
        short = is_operator and _SHORT_POWERS.get((type(value), value))
        if short and base.dtype.kind in "fc":
            return _of_arrays(cx, short, [base], out)
        if base.dtype.kind in "bc":  # NumPy's versions differ in what they call for these
            raise GraphBreak(f"a power of {base.dtype}")
    return _of_arrays(cx, ufunc, operands, out)
