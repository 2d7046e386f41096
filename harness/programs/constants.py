"""Variations in numbers: literals, fills, constant arrays, and attributes such as scales."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Shape, TensorType
from opgauge.compiler.ir.types import F32, F64, I64, float_info, is_float
from opgauge.harness.programs.draft import Draft, constant_step
from opgauge.harness.programs.knobs import NUMBER_KINDS, Knob, knobs, refitted, settings, show
from opgauge.harness.programs.registry import Changes, interleaved, variation
from opgauge.harness.programs.values import drawn


def first_number(knob: Knob) -> Any:
    """A Python number that stands for the knob. An empty array or unset attribute has none."""
    if knob.value is None or not np.size(knob.value):
        return None
    return np.asarray(knob.value).ravel()[0].item()


def _numbers(number: Any, others: list[Any]) -> Iterator[Any]:
    """Other values for `number`. Whole ones are ints, and the caller gives them its own type."""
    yield -number if number else -0.0
    # A match within a tolerance takes these for the number, and a float32 still tells them apart.
    yield number * (1 + 8e-6) if number else 1e-9
    yield from (0, 3)
    for other in others[:3]:
        yield other + math.copysign(1, other - number)
    yield from (1, -1.5, number + 0.5, 2, 0.5, -1, number + 1, *others[:2])
    yield from (1e30, math.inf, -math.inf, 1e-30, 200, math.nan, -2, 0.1, -0.0, 2**31 - 1)


def _rare_numbers(number: Any) -> Iterator[Any]:
    # Equal to each other, to six digits, in their hash or in float32; yet not the same.
    yield from (0.0, -0.0, number * (1 + 2e-6), -1, -2, 2**24, 2**24 + 1)
    # Around the widths of the integers, and the small numbers that rules have cases for.
    yield from (31, 7, 5, 63, 32, 4, 8, 2**31 - 1, 15, 6, 64, 127, 128, 255, 256, -128, 10)
    yield from (1 / 3, 0.25, 1.5, -0.5, 1e-4, 1e5, 2.0**-130, 2.0**127, -(2**31), 2**53 + 1)
    yield from _numbers(number, [])


def rare_values(knob: Knob) -> Iterator[Any]:
    """The values for a number that are too many to get a graph each."""
    old, number = knob.value, first_number(knob)
    if number is None:
        return
    if isinstance(old, np.ndarray) and old.size > 1:
        yield from _nearly(old)
        kind, rng = TensorType(old.dtype, old.shape), np.random.default_rng(0)
        yield from (drawn(style, rng, kind) for style in ("extreme", "huge", "tied", "NaN"))
    for candidate in _rare_numbers(number):
        if (value := _like(old, candidate)) is not None:
            yield value


def _nearly(old: Array) -> Iterator[Array]:
    """Nearly the same array, and nearly uniform ones. A glance at the start shows no difference."""
    uniform = np.full_like(old, old.flat[0])
    for base in (old, uniform):
        changed = base.copy()
        last = changed.reshape(-1)[-1:]
        with np.errstate(all="ignore"):
            step = max(8e-6, 16 * float(float_info(old.dtype).eps)) if is_float(old.dtype) else 0
            last[...] = last * (1 - step) + step * (last == 0) if step else last ^ True
        yield changed


def _like(old: Any, number: Any) -> Any:
    """`number` in the type of `old`, or None if it does not fit."""
    if not isinstance(old, np.ndarray | np.generic):
        whole = isinstance(old, int) and math.isfinite(number) and abs(number) < 2**62
        exact = whole and number == int(number) and repr(number) != "-0.0"
        return int(number) if exact else float(number)
    dtype: Any = old.dtype
    if not is_float(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high:
            return None
    array = refitted(np.array(number), TensorType(old.dtype, old.shape))
    return array if isinstance(old, np.ndarray) else array[()]


def _values(knob: Knob, others: list[Any]) -> Iterator[Any]:
    old, number = knob.value, first_number(knob)
    if old is None:
        yield from (2.0, -1.5, 0.0, 1.0) if knob.kind == "number" else ()
    if number is None:
        return
    if isinstance(old, np.ndarray) and old.size > 1 and (old != old.flat[0]).any():
        yield from _varied_arrays(old)
    for candidate in _numbers(number, [other for other in others if other != number]):
        if (value := _like(old, candidate)) is not None:
            yield value


def _varied_arrays(old: Array) -> Iterator[Array]:
    if old.dtype.kind in "bu":
        yield np.flip(old)
        return
    yield -old
    for position, factor in ((-1, -1), (0, 0), (-1, 0), (old.size // 2, 2)):
        one = old.copy()
        with np.errstate(all="ignore"):
            one.flat[position] *= factor
        yield one
    yield np.flip(old)


@variation("constants", weight=6)
def constant_values(draft: Draft) -> Changes:
    found = knobs(draft, *NUMBER_KINDS)
    numbers = [n for n in dict.fromkeys(map(first_number, found)) if n and math.isfinite(n)]
    return interleaved(settings(draft, knob, _values(knob, numbers), found) for knob in found)


@variation("constants", weight=3)
def constant_forms(draft: Draft) -> Changes:
    """The same number in another dtype or shape, or in only some of the elements."""

    def of(knob: Knob) -> Changes:
        step, number = knob.step, first_number(knob)
        name = draft.fresh("c") if knob.kind == "literal" else step.name
        readers = [step] if knob.kind == "literal" else [s for s in draft.work if name in s.reads]
        if number is None or not readers:
            return
        around = draft.types[readers[0].name].shape
        own = draft.types[(step.reads or [step.name])[0]]
        if knob.kind == "literal":
            own = TensorType(
                own.dtype if is_float(own.dtype) else np.result_type(own.dtype, number), ()
            )
        data = np.asarray(knob.value)
        for array in _forms(refitted(data, own), around):
            new = [constant_step(name, array)]
            if knob.kind == "literal":
                new.append(step.with_operand(int(knob.key), name))
            yield f"{knob} is {show(array)}", draft.with_step(step, *new)

    found = [k for k in knobs(draft, *NUMBER_KINDS) if k.kind == "literal" or not k.step.operands]
    literals = [knob for knob in found if knob.kind == "literal"]
    retyped = (settings(draft, knob, _other_types(knob.value), literals) for knob in literals)
    return interleaved([*map(of, found), *retyped])


def _other_types(number: Any) -> Iterator[Any]:
    number = number.item() if isinstance(number, np.generic) else number
    if abs(number) < 2**31 and number == int(number):
        yield from (float(number), int(number), np.float64(number), np.int64(number))
    elif isinstance(number, float):
        yield np.float64(number)


def _forms(array: Array, around: Shape) -> Iterator[Array]:
    """`around` is the shape of what the constant's reader gives."""

    def filled(shape: Shape) -> Array:
        return refitted(array, TensorType(array.dtype, shape))

    def uneven(shape: Shape) -> Array:
        result = filled(shape)
        rest = result.reshape(-1)[1:]
        rest[...] = refitted(np.array([-2.0, 3.0, 0.5, 5.0]), TensorType(array.dtype, rest.shape))
        return result

    rank, size = len(around), array.size
    along = [(n, *[1] * (rank - 1 - axis)) for axis, n in enumerate(around)][::-1]
    yield uneven(array.shape if size > 1 or not along else along[0])
    if size > 1 and size in array.shape and array.ndim > 1:  # the same numbers along another axis
        yield array.reshape((size,) if array.shape[-1] == 1 else (size, 1))
    yield filled((1,) * (rank + 1 - array.ndim) + array.shape)
    yield filled((2, *(1,) * (rank - array.ndim), *array.shape))
    yield from map(uneven, (*along[1:], around, *along[:1]))
    yield from map(filled, ((), (1,), around, array.shape[::-1], (*array.shape, 1)))
    for dtype in (F64, F32, I64):
        yield refitted(array, TensorType(dtype, array.shape))
    if array.ndim == 2:
        yield np.eye(*array.shape).astype(array.dtype)
