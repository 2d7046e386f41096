"""Memory layouts. NumPy itself is asked how it would lay a result out, on tiny stand-ins."""

import math
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgauge.compiler.ir import Array, DType, Shape
from opgauge.compiler.ops.layout import inverse

_FEW = 12  # up to here, trying each pair is quicker than finding addresses
_MAP_NORESERVE = 0x4000  # which `mmap` names from Python 3.13
_buffers: WeakValueDictionary[str, Array] = WeakValueDictionary()


def axis_order(array: Array) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def dense(shape: Shape, dtype: DType, order: Sequence[int]) -> Array:
    """An array whose memory is never touched, so that its size costs nothing."""
    void = _untouched(math.prod(shape) * dtype.itemsize)
    return np.ndarray([shape[axis] for axis in order], dtype, void).transpose(inverse(order))


def _untouched(size: int) -> Array:
    """All ghosts of a trace share one buffer, since mapping a large one takes system calls."""
    if (void := _buffers.get("ghosts")) is None or void.size < size:
        void = _buffers["ghosts"] = _addresses(size)
    return void


def _addresses(size: int) -> Array:
    try:
        return np.empty(size, np.uint8)
    except MemoryError:  # an array on a GPU may be larger than all of the host's memory
        if sys.platform == "linux":
            with suppress(OSError):
                space = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
                return np.ndarray(size, np.uint8, space)
        raise


def miniature(array: Array) -> Array:
    """At most three elements to an axis, with the order and contiguity of `array`.

    Integers are 0, which is a valid index. All else is 1, so that masks and weights select some.
    """
    fill, shape = array.dtype.kind not in "iu", tuple([min(n, 3) for n in array.shape])
    if array.flags.c_contiguous and 1 not in shape:
        return np.full(shape, fill, array.dtype)
    order = axis_order(array)
    sizes = [min(n, 3 if step else 1) for n, step in zip(array.shape, array.strides)]
    gap = 1 if array.flags.forc else 2
    small = np.full([*(sizes[axis] for axis in order), gap], fill, array.dtype)[..., 0]
    small = small.transpose(inverse(order))
    return small if small.shape == shape else np.broadcast_to(small, shape)


def host_ghost(array: Any) -> Array:
    """An untouched host array with the layout of one that is on a device."""
    low, high = _extent(array.shape, array)
    return np.ndarray(array.shape, array.dtype, _untouched(high - low), -low, array.strides)


def lengthened(array: Array, length: int) -> Array:
    """An untouched array like `array`, but with `length` rows."""
    low, high = _extent(shape := (length, *array.shape[1:]), array)
    ghost: Array = np.ndarray(shape, array.dtype, _untouched(high - low), -low, array.strides)
    ghost.flags.writeable = array.flags.writeable
    return ghost


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may have one address."""
    reach = array.itemsize
    for step, size in sorted((abs(s), n) for s, n in zip(array.strides, array.shape) if n > 1):
        if step < reach:
            return True
        reach += step * (size - 1)
    return False


def share_elements(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlapping(*arrays: Any) -> set[tuple[int, int]]:
    """The pairs of positions, the lower first, of arrays whose address ranges meet."""
    if len(arrays) <= _FEW and all(type(array) is np.ndarray for array in arrays):
        pairs = combinations(range(len(arrays)), 2)
        return {(i, j) for i, j in pairs if np.may_share_memory(arrays[i], arrays[j])}
    found: set[tuple[int, int]] = set()
    reaching: list[tuple[int, int]] = []  # the arrays so far that end past the latest start
    for (start, end), j in sorted((bounds(array), j) for j, array in enumerate(arrays)):
        reaching = [(stop, i) for stop, i in reaching if stop > start]
        found.update((min(i, j), max(i, j)) for _, i in reaching)
        reaching.append((end, j))
    return found


def bounds(array: Any) -> tuple[int, int]:
    """The range of addresses of an array, on the host or on a device."""
    if isinstance(array, np.ndarray):
        return byte_bounds(array)
    start, (low, high) = array.__cuda_array_interface__["data"][0], _extent(array.shape, array)
    return start + low, start + high


def _extent(shape: Shape, array: Any) -> tuple[int, int]:
    """The bytes that an array spans, counted from its first element."""
    spans = [step * max(size - 1, 0) for step, size in zip(array.strides, shape)]
    return sum(min(s, 0) for s in spans), sum(max(s, 0) for s in spans) + array.dtype.itemsize
