"""Refusing arrays that this machine cannot hold, before any time goes into them."""

import os
from collections.abc import Iterable

import numpy as np

from opgauge.compiler.ir.types import TensorType
from opgauge.errors import OpgaugeError

_GIB = 2**30


class TooLargeError(OpgaugeError, MemoryError):
    """Also a MemoryError, which is what NumPy would raise."""


def check_memory(types: Iterable[TensorType], what: str, gpu_bytes: int | None = None) -> None:
    """Raises unless arrays of these types fit in memory together. `what` needs them.

    That is this machine's physical memory, or else a GPU's.
    """
    sizes = [(kind.size * kind.dtype.itemsize, kind) for kind in types]
    wanted = sum(size for size, _ in sizes)
    if wanted < _GIB:
        return
    if gpu_bytes is not None:
        fits, limit = wanted <= gpu_bytes, f"the GPU's {gpu_bytes / _GIB:,.0f} GiB of memory"
    elif hasattr(os, "sysconf"):
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        fits, limit = wanted <= installed, f"this machine's {installed / _GIB:,.0f} GiB of memory"
    else:
        fits, limit = _can_allocate(wanted), "this machine's memory"
    if not fits:
        largest = max(sizes, key=lambda pair: pair[0])[1]
        raise TooLargeError(
            f"{what} needs {wanted / _GIB:,.0f} GiB (its largest array is {largest}), over "
            f"the limit of {limit}; use smaller shapes"
        )


def _can_allocate(size: int) -> bool:
    """Windows promises no memory that it lacks, so there it is enough to ask."""
    try:
        np.empty(size, np.uint8)
    except (MemoryError, ValueError):
        return False
    return True
