"""Drawing input data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

from opgauge.compiler.ir import Array, Graph, TensorType
from opgauge.compiler.ir.types import (
    BOOL,
    F64,
    DType,
    Shape,
    as_dtype,
    as_shape,
    is_complex,
    is_float,
    is_inexact,
    part_dtype,
)
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.ops.reference import Feeds, check_feed_names, check_feeds
from opgauge.errors import OpgaugeError

# For floats and for integers. The later ones suit logarithms, indices and long products.
RANGES: tuple[tuple[tuple[float, ...], tuple[float, ...]], ...] = (
    ((), ()),
    ((0.1, 0.9), (0, 3)),
    ((1.0, 1.5), (0, 2)),
    ((-0.1, 0.1), (0, 1)),
)


def draw(
    rng: np.random.Generator,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    low: float | None = None,
    high: float | None = None,
) -> Array:
    """Uniform in `[low, high)`. By default floats are signed fractions, and integers vary."""
    size, kind = as_shape(shape), as_dtype(dtype)
    for name, bound in (("low", low), ("high", high)):
        if bound is not None and (not isinstance(bound, Real) or bound != bound):
            raise OpgaugeError(f"random: {name} must be a number, not {bound!r}")
    check_memory([TensorType(F64, size)] * 2, "drawing the data")
    if kind == BOOL:
        return np.asarray(rng.random(size) < 0.5)
    if is_complex(kind):
        return np.asarray(draw(rng, (*size, 2), part_dtype(kind), low, high).view(kind)[..., 0])
    reach = 2 if is_float(kind) else 100
    if low is None:
        low = 0 if kind.kind == "u" else -reach if high is None or high > -reach else high - reach
    if high is None:
        high = reach if low < reach else low + reach
    if not low < high:
        raise OpgaugeError(f"random: low ({low}) must be below high ({high})")
    if is_float(kind):
        return _floats(rng, size, kind, low, high)
    try:
        return np.asarray(rng.integers(math.ceil(low), math.ceil(high), size, kind))
    except (ValueError, OverflowError) as error:
        raise OpgaugeError(f"random: {error}") from None


def _floats(rng: np.random.Generator, shape: Shape, dtype: DType, low: float, high: float) -> Array:
    with np.errstate(over="ignore"):
        first, last = np.array([low, high], F64).astype(dtype)
    if not (np.isfinite(first) and np.isfinite(last)):
        raise OpgaugeError(f"random: the range from {low} to {high} does not fit {dtype}")
    # Rounding to the dtype must not carry a number out of the range.
    first = np.nextafter(first, dtype.type(np.inf)) if float(first) < low else first
    last = np.nextafter(last, dtype.type(-np.inf)) if float(last) >= high else last
    if first > last:
        raise OpgaugeError(f"random: no {dtype} lies between {low} and {high}")
    share = rng.random(shape)
    drawn = np.asarray(low * (1 - share))
    drawn += np.multiply(share, high, out=np.asarray(share))
    return drawn.clip(float(first), float(last), out=drawn).astype(dtype)


def redrawn_feeds(
    graph: Graph, given: Feeds | None, rng: np.random.Generator
) -> Iterator[list[Array]]:
    """Tamer draws of the inputs that `given` leaves out, for when the first tells nothing."""
    drawn = given is None or (isinstance(given, Mapping) and len(given) < len(graph.inputs))
    for attempt in range(1, len(RANGES)) if drawn else ():
        yield complete_feeds(graph, given, rng, attempt)


def complete_feeds(
    graph: Graph, given: Feeds | None, rng: np.random.Generator, attempt: int = 0
) -> list[Array]:
    """Checked data for every input. Those that a dict leaves out are drawn."""
    if given is not None and not isinstance(given, Mapping):
        if not isinstance(given, list | tuple):
            wanted = "a list in input order or a dict by name"
            raise OpgaugeError(f"inputs must be {wanted}, not a {type(given).__name__}")
        return check_feeds(graph, given)
    feeds = dict(given or {})
    check_feed_names(graph, feeds)
    for value in graph.inputs:
        if graph.names[value] not in feeds:
            reach = RANGES[attempt][not is_inexact(value.dtype)]
            feeds[graph.names[value]] = draw(rng, value.shape, value.dtype, *reach)
    return check_feeds(graph, feeds)
