"""Writing an ONNX op as a Python function, and the helpers that such functions share."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Value
from opgauge.compiler.ir.types import F32, I64, is_half
from opgauge.compiler.ops import attrs as kinds
from opgauge.compiler.ops.attrs import REQUIRED, Attr, Kind
from opgauge.compiler.ops.definition import define
from opgauge.compiler.ops.onnx.definition import PREFIX, Ints, OnnxOp
from opgauge.compiler.ops.reduction import as_type
from opgauge.errors import OpgaugeError

# As the annotation of an operand: the function gets its data, which decides a shape.
Known: TypeAlias = Annotated[Array, "known"]
Body = TypeVar("Body", bound=Callable[..., Any])


def _float32(value: Any, rank: int = 0) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(kinds.as_number(value, rank)))


def _text(value: Any, rank: int) -> str:
    if not isinstance(value, str):
        raise OpgaugeError(f"expected a string, not {value!r}")
    return value


def _integer(value: Any, rank: int) -> int:
    return int(value) if isinstance(value, bool) else kinds.as_integer(value)


def _each(normalise: Callable[[Any, int], Any], value: Any, rank: int) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple | np.ndarray):
        raise OpgaugeError(f"expected a list, not {value!r}")
    return tuple(normalise(item, rank) for item in value)


# These have the names of our own kinds, but leave an axis negative and a list unsorted.
AXIS = kinds.AXIS._replace(normalise=_integer)
AXES = kinds.AXES._replace(normalise=kinds.INTEGERS.normalise)
PERMUTATION = kinds.PERMUTATION._replace(normalise=kinds.INTEGERS.normalise)
FLAG = Kind("flag", _integer, (0, 1))
NUMBER = kinds.NUMBER._replace(normalise=_float32)
NUMBERS = Kind("numbers", partial(_each, _float32))
TEXT = Kind("text", _text)
TEXTS = Kind("texts", partial(_each, _text))
_KINDS_BY_NAME = {"axis": AXIS, "axes": AXES, "perm": PERMUTATION}
_OPERAND_KINDS = {
    **dict.fromkeys(("axes", "axes_operand"), AXES),
    **dict.fromkeys(("starts", "ends", "strides"), kinds.BOUNDS),
    **dict.fromkeys(("pads", "repeats", "sizes", "k"), kinds.INTEGERS),
    "axis": AXIS,
    "shape": kinds.SHAPE,
}
_KINDS_BY_TYPE: dict[Any, Kind] = {
    bool: FLAG,
    int: kinds.INTEGER,
    float: NUMBER,
    str: TEXT,
    Ints: kinds.INTEGERS,
    tuple[float, ...]: NUMBERS,
    tuple[str, ...]: TEXTS,
    np.dtype[Any]: kinds.DTYPE,
    Array: kinds.ARRAY,
}


def attribute(name: str, written: Any, default: Any) -> Attr:
    """An attribute of the type `written`, which may be optional or a `Literal` of strings."""
    parts: Any = getattr(written, "__args__", ())
    if type(None) in parts:
        return attribute(name, parts[0], default)
    if parts and isinstance(parts[0], str):
        return Attr(name, Kind("choice", _text, parts), default)
    kind = _KINDS_BY_NAME.get(name) or _KINDS_BY_TYPE[written]
    spelled = default is not None and default is not REQUIRED
    return Attr(name, kind, kind.normalise(default, 0) if spelled else default)


class Written(OnnxOp):
    """An op given by a Python function, whose signature declares its operands and attributes.

    A keyword annotated with a dataclass stands for its fields: attributes that several ops share.
    """

    def __init__(
        self, op_type: str, function: Callable[..., Any], widen: bool, family: str | None
    ) -> None:
        self.name, self.function, self.widen = PREFIX + op_type, function, widen
        self.family, self.__doc__ = family and PREFIX + family, f"ONNX's {op_type}."
        self.op_type = op_type
        parameters = inspect.signature(function).parameters.values()
        operands = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self.operands = tuple(p.name for p in operands)
        self.optional_operands = sum(p.default is None for p in operands)
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in operands)
        self.operand_kinds = {
            i: _OPERAND_KINDS.get(p.name, kinds.ARRAY)
            for i, p in enumerate(operands)
            if p.annotation in (Known, Known | None)
        }
        keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.counts_results = keywords.pop("results", None) is not None
        self.groups: dict[str, Any] = {
            n: p.annotation for n, p in keywords.items() if is_dataclass(p.annotation)
        }
        for name, group in self.groups.items():
            del keywords[name]
            keywords.update(inspect.signature(group).parameters)
        self.attrs = tuple(
            attribute(name, p.annotation, REQUIRED if p.default is p.empty else p.default)
            for name, p in sorted(keywords.items())
        )

    def body(self, operands: list[Any], attrs: dict[str, Any], results: Ints) -> Any:
        attrs = {attr.name: attrs.get(attr.name, attr.default) for attr in self.attrs}
        for name, group in self.groups.items():
            attrs[name] = group(**{part.name: attrs.pop(part.name) for part in fields(group)})
        if self.counts_results:
            attrs["results"] = max(results) + 1
        if not self.widen or not is_half(dtype := operands[0].dtype):
            return self.function(*operands, **attrs)
        wide = [
            as_type(x, F32) if isinstance(x, Value) and is_half(x.dtype) else x for x in operands
        ]
        returned = self.function(*wide, **attrs)
        values = [returned] if isinstance(returned, Value) else returned
        return [as_type(x, dtype) if x.dtype == F32 else x for x in values]


def onnx_op(
    op_type: str, *, widen: bool = False, family: str | None = None
) -> Callable[[Body], Body]:
    """Defines an op. With `widen`, 16-bit floats are computed in float32 and rounded once."""

    def register(function: Body) -> Body:
        define(Written(op_type, function, widen, family))
        return function

    return register


def require(condition: object, problem: str) -> None:
    if not condition:
        raise OpgaugeError(problem)


def same_dtype(*operands: Value | None) -> None:
    require(len({x.dtype for x in operands if x is not None}) == 1, "the dtypes must be equal")


def ints(data: Array) -> Ints:
    require(data.ndim <= 1 and data.dtype.kind in "iu", "expected a list of integers")
    return tuple(data.reshape(-1).tolist())


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector as an array of `rank` that runs along `axis`."""
    return ops.reshape(x, [x.size if i == axis % rank else 1 for i in range(rank)])


def count_to(n: int) -> Value:
    return ops.arange(0, n, 1, I64)


def positions(x: Value, axis: int) -> Value:
    """The position of each element of `x` along `axis`, in a shape that broadcasts to it."""
    return along(count_to(x.shape[kinds.as_axis(axis, x.ndim)]), axis, x.ndim)
