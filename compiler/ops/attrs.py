"""The kinds of attribute that ops take. A kind checks a value and gives its one normal form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opgauge.compiler.ir.types import (
    DTYPES,
    F32,
    Array,
    DType,
    Scalar,
    TensorType,
    as_dtype,
    as_ints,
    as_shape,
    is_complex,
    is_supported,
)
from opgauge.compiler.ir.values import frozen
from opgauge.compiler.ops import candidates
from opgauge.compiler.ops.memory import check_memory
from opgauge.errors import OpgaugeError

REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "required"})()


class Kind(NamedTuple):
    """`normalise` takes the value as written and the rank of the op's first operand.

    Neighbours and the fuzzer try the `choices`, or if there are none, what `draw` gives.
    """

    name: str
    normalise: Callable[[Any, int], Any]
    choices: tuple[Any, ...] = ()
    draw: candidates.Draw = candidates.like

    def candidate(self, dice: candidates.Dice, old: Any, shapes: candidates.Shapes) -> Any:
        return dice.deal(self.choices) if self.choices else self.draw(dice, old, shapes)


class Attr(NamedTuple):
    name: str
    kind: Kind
    default: Any = REQUIRED


def as_integer(value: object, rank: int = 0) -> int:
    if type(value) is int:
        return value
    if np.iterable(value):
        raise OpgaugeError(f"expected one integer, not {value!r}")
    return as_ints(value, "it")[0]


def as_axis(value: object, rank: int) -> int:
    axis = as_integer(value)
    if not -rank <= axis < rank:
        raise OpgaugeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def as_axis_list(value: object, rank: int) -> tuple[int, ...]:
    axes = tuple(as_axis(axis, rank) for axis in as_ints(value, "axes"))
    if len(set(axes)) < len(axes):
        raise OpgaugeError(f"{value!r} names an axis twice")
    return axes


def as_axes(value: object, rank: int) -> tuple[int, ...]:
    return tuple(range(rank) if value is None else sorted(as_axis_list(value, rank)))


def as_new_axes(value: object, rank: int) -> tuple[int, ...]:
    """Positions in a result that has that many more axes than the operand."""
    return tuple(sorted(as_axis_list(value, rank + len(as_ints(value, "axes")))))


def as_permutation(value: object, rank: int) -> tuple[int, ...]:
    axes = tuple(reversed(range(rank))) if value is None else as_axis_list(value, rank)
    if len(axes) != rank:
        raise OpgaugeError(f"{value!r} is not a permutation of {rank} axes")
    return axes


def as_flag(value: object, rank: int) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise OpgaugeError(f"expected True or False, not {value!r}")
    return bool(value)


def is_scalar(value: object) -> bool:
    return (
        is_supported(value.dtype)
        if isinstance(value, np.generic)
        else isinstance(value, int | float | complex)
    )


def as_any_number(value: Any, rank: int) -> Scalar:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not is_scalar(value):
        raise OpgaugeError(f"expected a number, not {value!r}")
    return value.item() if isinstance(value, np.generic) else plain(value)


def as_number(value: object, rank: int) -> float:
    if not isinstance(number := as_any_number(value, rank), int | float):
        raise OpgaugeError(f"expected a real number, not {value!r}")
    return number


def plain(number: Scalar) -> Scalar:
    """A subclass of int or float, such as an IntEnum, has no text form, but its number has."""
    if isinstance(number, np.generic | bool):
        return number
    if isinstance(number, int) and number.bit_length() > 1024:
        raise OpgaugeError(f"an integer of {number.bit_length()} bits fits no dtype")
    if isinstance(number, int):
        return int(number)
    return float(number) if isinstance(number, float) else complex(number)


def as_array(value: Any, rank: int = 0, dtype: DType | None = None) -> Array:
    """A read-only copy, so that a later write by the caller cannot change a graph."""
    if hasattr(type(value), "mask"):
        raise OpgaugeError("a masked array would lose its mask; fill it first")
    try:
        with np.errstate(all="ignore"):
            if dtype is not None and not is_complex(dtype) and np.iscomplexobj(value):
                raise TypeError("the imaginary parts would be lost")
            array = np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise OpgaugeError(f"not an array of {dtype or 'numbers'}: {error}") from None
    kind = TensorType(as_dtype(array.dtype.newbyteorder("=")), array.shape)
    check_memory([kind], "the constant")
    return frozen(array.astype(kind.dtype, copy=False))


def as_bounds(value: object, rank: int) -> tuple[int | None, ...]:
    items = value if np.iterable(value) else (value,)
    return tuple(None if item is None else as_integer(item) for item in items)


def as_pairs(value: object, rank: int) -> tuple[tuple[int, int], ...]:
    """A count before and after each axis, given as `np.pad` takes them."""
    if isinstance(value, dict):
        given = {as_axis(axis, rank): as_pairs(pair, 1)[0] for axis, pair in value.items()}
        return tuple(given.get(axis, (0, 0)) for axis in range(rank))
    return tuple((COUNT.normalise(a, 0), COUNT.normalise(b, 0)) for a, b in per_side(value, rank))


def per_side(value: object, rank: int) -> list[list[Any]]:
    """One item for all sides, a pair for all axes, or a pair for each, as a pair for each."""
    try:
        return np.broadcast_to(np.asarray(value, object), (rank, 2)).tolist()  # type: ignore[no-any-return]
    except ValueError:
        if rank or not (isinstance(value, list | tuple) and not value):
            raise OpgaugeError(
                f"expected a number, a pair or {rank} pairs, not {value!r}"
            ) from None
        return []


def at_least(lowest: int) -> Kind:
    def normalise(value: object, rank: int) -> int:
        if (number := as_integer(value)) < lowest:
            raise OpgaugeError(f"expected {lowest} or more, not {number}")
        return number

    return Kind("integer", normalise)


def optional(kind: Kind) -> Kind:
    """`kind`, or None."""
    return kind._replace(normalise=lambda v, rank: None if v is None else kind.normalise(v, rank))


def choice(*choices: str) -> Kind:
    def normalise(value: object, rank: int) -> str:
        if not isinstance(value, str) or value not in choices:
            raise OpgaugeError(f"expected one of {_listed(choices)}, not {value!r}")
        return value

    return Kind("choice", normalise, choices)


def _listed(choices: Sequence[str]) -> str:
    return ", ".join(map(repr, choices))


AXIS = Kind("axis", as_axis, draw=candidates.axis)
AXES = Kind("axes", as_axes, draw=candidates.axes)
NEW_AXIS = AXIS._replace(normalise=lambda value, rank: as_axis(value, rank + 1))
NEW_AXES = AXES._replace(normalise=as_new_axes)
AXIS_LIST = Kind("axis list", as_axis_list, draw=candidates.axes)
PERMUTATION = Kind("permutation", as_permutation, draw=candidates.permutation)
SHAPE = Kind("shape", lambda value, rank: as_shape(value), draw=candidates.shape)
DTYPE = Kind("dtype", lambda value, rank: as_dtype(value), tuple(DTYPES))
FLAG = Kind("flag", as_flag, (False, True))
INTEGER = Kind("integer", as_integer)
COUNT = at_least(0)
POSITIVE = at_least(1)
PAIRS = Kind("pairs", as_pairs, draw=candidates.pairs)
INTEGERS = Kind("integers", lambda value, rank: as_ints(value, "it"), draw=candidates.integers)
BOUNDS = Kind("bounds", as_bounds, draw=candidates.bounds)
NUMBER = Kind("number", as_number, draw=candidates.number)
ANY_NUMBER = NUMBER._replace(normalise=as_any_number)  # it may be complex
ARRAY = Kind("array", as_array, draw=lambda dice, old, shapes: np.full(1, dice.randint(-2, 2), F32))

# What rules may write as the annotation of a capture.
Perm: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]
