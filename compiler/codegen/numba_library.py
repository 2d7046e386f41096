"""What generated Numba source imports: raw memory, and single machine operations.

Numba's own versions differ where it matters here: its `//` rounds down, its `math.floor` gives an
integer, and indexing its arrays wraps negative positions around.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from llvmlite.binding import parse_assembly
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opgauge.compiler.codegen import mathlib
from opgauge.compiler.codegen.llvm.emitter import emit_inline_function
from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.loops.expr import PRIMITIVES, call, placeholder


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def stack(typing: Any, size: Any, kind: Any) -> Any:
    """A pointer to `size` elements in the caller's frame."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        return cgutils.alloca_once(builder, element, size.literal_value)

    return types.CPointer(kind.dtype)(size, kind), emit


@intrinsic  # type: ignore[untyped-decorator]
def at(typing: Any, location: Any, kind: Any) -> Any:
    """An integer address as a pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.dtype)(location, kind), emit


@intrinsic  # type: ignore[untyped-decorator]
def address(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], ir.IntType(64))

    return types.int64(pointer), emit


@intrinsic  # type: ignore[untyped-decorator]
def invoke(typing: Any, location: Any, words: Any) -> Any:
    """Calls the C function at an address. It takes a tuple's words, and returns an `int`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.IntType(32), [x.type for x in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int32(location, words), emit


def _overflows(op: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(getattr(builder, f"s{op}_with_overflow")(*args), 1)

    return intrinsic(lambda typing, x, y: (types.boolean(types.int64, types.int64), emit))


add_overflows, sub_overflows, mul_overflows = map(_overflows, ("add", "sub", "mul"))


def _operation(build: Callable[[Any, Any, Any, list[Any]], Any]) -> Any:
    """A function whose operands and result all have the type of the first operand."""

    def typer(typing: Any, x: Any, y: Any = None, z: Any = None) -> Any:
        count = sum(isinstance(operand, types.Number) for operand in (x, y, z))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return build(context, builder, x, list(args[:count]))

        return x(*[x] * count, *[types.Omitted(None)] * (3 - count)), emit

    return intrinsic(typer)


def _call(builder: Any, name: str, args: list[Any]) -> Any:
    signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


div = _operation(lambda _, b, kind, args: (b.sdiv if kind.signed else b.udiv)(*args))
rem = _operation(lambda _, b, kind, args: (b.srem if kind.signed else b.urem)(*args))
clz = _operation(lambda _, b, kind, args: b.ctlz(args[0], cgutils.false_bit))
popcount = _operation(lambda _, b, kind, args: b.ctpop(args[0]))


def _math(context: Any, builder: Any, name: str, kind: Any, args: list[Any]) -> Any:
    if name in PRIMITIVES:
        return _call(builder, f"llvm.{'fabs' if name == 'abs' else name}.f{kind.bitwidth}", args)
    if name.startswith("c_"):  # the C library's very own, which LLVM must not replace
        result = _call(builder, name[2:] + "f" * (kind.bitwidth == 32), args)
        result.callee.attributes.add("nobuiltin")
        return result
    if name not in mathlib.FUNCTIONS:
        return _call(builder, name + "f" * (kind.bitwidth == 32), args)
    library = _formula(context.codegen(), name, kind.name, len(args))
    context.add_linking_libs([library])
    return _call(builder, library.name, args)


@cache
def _formula(codegen: Any, name: str, dtype: str, arity: int) -> Any:
    """The `cpu` target's own formula. LLVM can vectorise it, which it cannot a call to libm."""
    operands = [placeholder(n, DTYPES[dtype]) for n in range(arity)]
    formula = mathlib.expander({**mathlib.FUNCTIONS, **mathlib.SCALING})(call(name, *operands))
    library = codegen.create_library(f"opgauge_{name}_{dtype}")
    library.add_llvm_module(parse_assembly(emit_inline_function(library.name, formula, arity)))
    return library


@cache
def __getattr__(name: str) -> Any:
    """Any other name is a function of the C math library, in the precision of its operands."""
    if name.startswith("_"):
        raise AttributeError(name)
    return _operation(lambda context, b, kind, args: _math(context, b, name, kind, args))
