"""Element types and static tensor types."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opgauge.errors import OpgaugeError, unknown

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
# Python numbers promote weakly, as in NumPy 2. NumPy scalars keep their dtype.
Scalar: TypeAlias = bool | int | float | complex | np.generic

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
C64: DType = np.dtype(np.complex64)
C128: DType = np.dtype(np.complex128)

SIGNED = (I8, I16, I32, I64)
UNSIGNED = (U8, U16, U32, U64)
INTEGERS = SIGNED + UNSIGNED
_BUILT_IN = {dtype.name: dtype for dtype in (BOOL, *INTEGERS, F16, F32, F64)}
COMPLEX_DTYPES = {dtype.name: dtype for dtype in (C64, C128)}


class _DTypes(Mapping[str, DType]):
    """Every real dtype, by name. Importing ml_dtypes takes longer than all the rest of a
    `jit` program's start, so that waits until bfloat16 is looked up."""

    def __getitem__(self, name: str) -> DType:
        if name != "bfloat16":
            return _BUILT_IN[name]
        import ml_dtypes

        dtype: DType = np.dtype(ml_dtypes.bfloat16)
        return dtype

    def __iter__(self) -> Iterator[str]:
        for name in _BUILT_IN:
            yield from (name, "bfloat16") if name == "float16" else (name,)

    def __len__(self) -> int:
        return len(_BUILT_IN) + 1


class _Names(dict[DType, str]):
    """`dtype.name` is computed in Python on every access, which shows in profiles."""

    def __missing__(self, dtype: DType) -> str:
        return dtype.name


DTYPES = _DTypes()
NAMES = _Names({dtype: name for name, dtype in (_BUILT_IN | COMPLEX_DTYPES).items()})

MAX_RANK = 64  # NumPy's own limit
MAX_ELEMENTS = 2**48


def as_dtype(spec: Any) -> DType:
    """The supported dtype that a name, scalar type or dtype stands for."""
    try:
        if isinstance(spec, str) and spec in DTYPES:
            return DTYPES[spec]
        # np.dtype(None) is float64, which would hide a mistake.
        if spec is not None and is_supported(dtype := np.dtype(spec)):
            return (COMPLEX_DTYPES if is_complex(dtype) else DTYPES)[NAMES[dtype]]
    except (TypeError, ValueError, SyntaxError):
        pass
    raise unknown("dtype", getattr(spec, "__name__", str(spec)), [*DTYPES, *COMPLEX_DTYPES])


def is_supported(dtype: DType) -> bool:
    return dtype in NAMES or is_bfloat16(dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16" and dtype == DTYPES["bfloat16"]


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or is_bfloat16(dtype)


def part_dtype(dtype: DType) -> DType:
    """The dtype of a number's real part."""
    return dtype if not is_complex(dtype) else F32 if dtype == C64 else F64


def as_parts(array: Array) -> Array:
    """A complex array as a real view, with the two parts along a new last axis. Others stay."""
    return array[..., None].view(array.real.dtype) if is_complex(array.dtype) else array


def float_info(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic runs in: 16-bit floats are only a storage format."""
    return F32 if is_half(dtype) else dtype


def dtype_family(dtype: DType) -> str:
    """Dtypes of one family take the same paths through a code generator."""
    if is_half(dtype):
        return "half"
    return {"b": "bool", "i": "signed", "u": "unsigned", "f": "float", "c": "complex"}[dtype.kind]


def as_ints(spec: object, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if type(spec) is tuple and {*map(type, spec)} <= {int}:
        return spec
    try:
        items = tuple(spec) if np.iterable(spec) else (spec,)
        if not any(isinstance(item, bool) for item in items):
            return tuple(map(operator.index, items))
    except TypeError:
        pass
    raise OpgaugeError(f"{what} must be made of integers, not {spec!r}")


def as_shape(spec: object) -> Shape:
    shape = as_ints(spec, "a shape")
    if any(size < 0 for size in shape):
        raise OpgaugeError(f"shape {list(shape)} has a negative size; shapes are static")
    check_size(shape)
    return shape


def check_size(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise OpgaugeError(f"rank {len(shape)} is over the limit of {MAX_RANK}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise OpgaugeError(f"shape {list(shape)} is over the limit of 2**48 elements")


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{NAMES[self.dtype]}[{', '.join(map(str, self.shape))}]"
