"""How far apart two of a model's values are, be they arrays, sequences or maps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, TensorType
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.harness.oracle.estimate import distance, finite_size

MARGIN = 4  # a gap of so many times the noise is more than noise


class Gap(NamedTuple):
    """The largest difference between two values, and the root of the mean of their squares."""

    largest: float = 0.0
    typical: float = 0.0

    @classmethod
    def of(cls, errors: Array) -> "Gap":
        if not errors.size or not (largest := float(errors.max())) or largest == math.inf:
            return cls(*[float(errors.max(initial=0))] * 2)
        return cls(largest, largest * float(np.sqrt(np.mean((errors / largest) ** 2))))

    def exceeds(self, noise: "Gap") -> bool:
        return self.largest > MARGIN * noise.largest or self.typical > MARGIN * noise.typical


def arrays_of(datum: Datum) -> Iterator[Array]:
    if isinstance(datum, list):
        for item in datum:
            yield from arrays_of(item)
    elif isinstance(datum, dict):
        yield np.array([item for _, item in sorted(datum.items())], np.float32)
    elif datum is not None:
        yield np.asarray(datum)


def form_of(datum: Datum, loose: bool = False) -> object:
    """What must be equal before numbers are compared. With `loose`, one float is like another."""
    if isinstance(datum, list):
        return [form_of(item, loose) for item in datum]
    if not isinstance(datum, np.ndarray):
        return sorted(datum) if isinstance(datum, dict) else datum
    if datum.dtype == object:
        return datum.shape, datum.ravel().tolist()
    return "float" if loose and is_float(datum.dtype) else datum.dtype.name, datum.shape


def numbers_of(datum: Datum) -> Array:
    arrays = [x.ravel() for x in arrays_of(datum) if x.dtype != object]
    wide = [x if x.dtype.kind in "iu" else x.astype(F64) for x in arrays]
    return np.concatenate(wide or [np.zeros(0)])


def size_of(datum: Datum) -> float:
    """Of a typical element. Integers have no share that could be overlooked."""
    sizes = finite_size(numbers_of(datum))
    return float(sizes.mean()) or math.inf if sizes.size and sizes.dtype == F64 else math.inf


def described(expected: Datum, actual: Datum, noise: Gap, *, loose: bool = False) -> str:
    if form_of(expected, loose) != form_of(actual, loose):
        return f"is {_shown(actual)}, not {_shown(expected)}"
    wanted, got = numbers_of(expected), numbers_of(actual)
    with np.errstate(all="ignore"):
        errors = distance(got, wanted)
    worst, shape = errors.argmax(), (expected if isinstance(expected, np.ndarray) else errors).shape
    index = list(map(int, np.unravel_index(worst, shape)))
    room = f", where rounding explains {MARGIN * noise.largest:.2g}" if noise.largest else ""
    element = f"at {index} it is {got[worst]:.8g}, not {wanted[worst]:.8g}"
    return f"is off by {errors[worst]:.3g}{room}: {element}"


def _shown(datum: Datum) -> str:
    if isinstance(datum, np.ndarray) and datum.dtype != object:
        return str(TensorType(datum.dtype, datum.shape))
    return repr(datum)[:200]
