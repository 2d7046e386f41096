"""SSA values and the nodes that produce them. Both are immutable and compare by identity."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from opgauge.compiler.ir.types import BOOL, NAMES, Array, DType, Scalar, Shape, TensorType
from opgauge.errors import OpgaugeError


def _operator(op: str, reflected: bool = False) -> Callable[[Operators, Any], Value]:
    def method(self: Operators, other: Any) -> Value:
        return Operators.dispatch(op, *((other, self) if reflected else (self, other)))

    return method


class Operators:
    """Python's operators as ops."""

    __slots__ = ()
    # Applies an op by name. `ops` sets it, because this layer knows no op.
    dispatch: ClassVar[Callable[..., Value]]
    # Makes `array + value` call our reflected method.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __getitem__ = _operator("getitem")

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __pos__(self) -> Value:
        return Operators.dispatch("positive", self)

    def __neg__(self) -> Value:
        return Operators.dispatch("negative", self)

    def __abs__(self) -> Value:
        return Operators.dispatch("absolute", self)

    def __invert__(self) -> Value:
        return Operators.dispatch("invert", self)

    def astype(self, dtype: Any) -> Value:
        return Operators.dispatch("cast", self, dtype)

    @property
    def T(self) -> Value:
        return Operators.dispatch("transpose", self)

    @property
    def real(self) -> Value:
        return Operators.dispatch("real", self)

    @property
    def imag(self) -> Value:
        return Operators.dispatch("imag", self)

    def conj(self) -> Value:
        return Operators.dispatch("conjugate", self)

    def __bool__(self) -> NoReturn:
        raise OpgaugeError("a graph value has no truth value; use where() to choose by data")

    def __iter__(self) -> Iterator[Value]:
        raise TypeError("a graph value is not a sequence; put it in a list")


class Equality(Operators):
    """What `==` or `!=` gives for a value. As an operand it is the elementwise op, as in NumPy.

    As a truth value it is identity, so that values can be looked for in lists and be dict keys.
    """

    __slots__ = ("op", "operands")

    def __init__(self, op: str, *operands: Any) -> None:
        self.op, self.operands = op, operands

    def __bool__(self) -> bool:  # type: ignore[override]
        return (self.operands[0] is self.operands[1]) == (self.op == "equal")

    def applied(self) -> Value:
        return Operators.dispatch(self.op, *self.operands)


class Tape:
    """The nodes made from one builder's values, in order, until its graph is built."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.recording = True


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value(Operators):
    """A graph input (`node` is None) or one result of a node."""

    type: TensorType
    name: str | None = None
    node: Node | None = None
    tape: Tape | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.type.shape)

    def __eq__(self, other: object) -> Any:
        return Equality("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return Equality("not_equal", self, other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Value {self.name or (self.node.op if self.node else 'input')}: {self.type}>"


Operand: TypeAlias = Value | Scalar
_NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class Node:
    """One application of an op. `library` marks it to run as a library call."""

    __slots__ = ("attrs", "inputs", "library", "op", "outputs", "values")
    op: str
    inputs: tuple[Operand, ...]
    values: tuple[Value, ...]  # the inputs that are not literals
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]
    library: bool

    def __init__(
        self,
        op: str,
        inputs: Iterable[Operand],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
        names: Sequence[str | None] = (),
        *,
        library: bool = False,
        tape: Tape | None = None,
    ) -> None:
        outputs = [Value(t, n, self, tape) for t, n in zip(types, names or [None] * len(types))]
        inputs = tuple(inputs)
        values = [operand for operand in inputs if isinstance(operand, Value)]
        put = object.__setattr__
        put(self, "op", op)
        put(self, "inputs", inputs)
        put(self, "values", inputs if len(values) == len(inputs) else tuple(values))
        put(self, "attrs", MappingProxyType(dict(attrs.items())) if attrs else _NO_ATTRS)
        put(self, "outputs", tuple(outputs))
        put(self, "library", library)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Node is immutable; use node.replace(...)")

    @property
    def output(self) -> Value:
        """The first result, which for most ops is the only one."""
        return self.outputs[0]

    def replace(
        self,
        *,
        inputs: Iterable[Operand] | None = None,
        names: Sequence[str | None] | None = None,
        library: bool | None = None,
    ) -> Node:
        """A copy with fresh results of the same types."""
        return Node(
            self.op,
            self.inputs if inputs is None else inputs,
            self.attrs,
            [value.type for value in self.outputs],
            [value.name for value in self.outputs] if names is None else names,
            library=self.library if library is None else library,
        )

    def __repr__(self) -> str:
        return f"<Node {self.op} -> {', '.join(str(value.type) for value in self.outputs)}>"


def has_complex(items: Iterable[object]) -> bool:
    """Whether any of these values, types, arrays or literals is complex."""
    return any(type(x) is complex or getattr(x, "dtype", BOOL).kind == "c" for x in items)


def frozen(array: Array) -> Array:
    """`array` in memory that nothing can write to. It is copied once, however many graphs hold it.

    The memory is a `bytes`, which serves as its own key and remembers its hash.
    """
    return array if _is_frozen(array) else np.ndarray(array.shape, array.dtype, array.tobytes())


def _is_frozen(array: Any) -> bool:
    whole = type(array.base) is bytes and len(array.base) == array.nbytes
    return whole and array.flags.c_contiguous and not array.flags.writeable


def _bytes_of(array: Any) -> bytes:
    return array.base if _is_frozen(array) else array.tobytes()  # type: ignore[no-any-return]


_PLAIN = frozenset({int, float, bool, str, type(None)})
_NUMPY = np.ndarray, np.generic
_MAPPINGS = MappingProxyType, dict, Mapping  # the abstract class is slow to ask


def exact_key(item: object) -> Hashable:
    """A key for a literal or attribute that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if type(item) in _PLAIN:
        return repr(item)
    if isinstance(item, tuple):
        return tuple([repr(x) if type(x) in _PLAIN else exact_key(x) for x in item])
    if isinstance(item, _NUMPY):
        return NAMES[item.dtype], item.shape, _bytes_of(item)
    if isinstance(item, _MAPPINGS):
        return tuple([(name, exact_key(value)) for name, value in item.items()])
    return NAMES[item] if isinstance(item, np.dtype) else repr(item)
