"""Checks of what callers give to the check functions."""

import inspect
import os
import reprlib
from collections.abc import Callable, Iterable
from numbers import Real
from pathlib import Path

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import DType, as_dtype, is_float, is_supported
from opgauge.errors import OpgaugeError, unknown


def check_flag(name: str, value: object, *, or_none: bool = False) -> None:
    if not isinstance(value, bool | np.bool_) and not (or_none and value is None):
        choices = "True, False or None" if or_none else "True or False"
        raise OpgaugeError(f"{name} must be {choices}, not {reprlib.repr(value)}")


def check_keywords(names: Iterable[str], function: Callable[..., object]) -> None:
    """For options that are handed on, so that an error does not name a function unseen."""
    parameters = inspect.signature(function).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    for name in names:
        if name in ("rtol", "atol"):
            raise OpgaugeError(
                f"there is no option {name}: the tolerance is computed, "
                "unless you give max_relative_error or all_equal"
            )
        if name not in known:
            raise unknown("option", name, known)


def explicit_tolerance(max_relative_error: float | None, all_equal: bool) -> float | None:
    """The tolerance that the author set, or None if it is to be computed."""
    check_flag("all_equal", all_equal)
    if max_relative_error is None:
        return 0.0 if all_equal else None
    number = isinstance(max_relative_error, int | float | np.integer | np.floating)
    if not number or isinstance(max_relative_error, bool) or not 0 <= max_relative_error < np.inf:
        raise OpgaugeError(
            f"max_relative_error must be a finite number from 0 up, not {max_relative_error!r}"
        )
    return 0.0 if all_equal else float(max_relative_error)


def lossy_tolerance(
    precision: object, min_sqnr: float | None, explicit: float | None
) -> tuple[DType | None, float | None]:
    if sum(x is not None for x in (precision, min_sqnr, explicit)) > 1:
        raise OpgaugeError("give only one of precision, min_sqnr and an explicit tolerance")
    dtype = None if precision is None else as_dtype(precision)
    if dtype is not None and not is_float(dtype):
        raise OpgaugeError(
            f"precision must be a float dtype, not {dtype}; a quantiser takes min_sqnr"
        )
    if min_sqnr is None:
        return dtype, None
    if not isinstance(min_sqnr, Real) or isinstance(min_sqnr, bool) or not 0 < min_sqnr < np.inf:
        raise OpgaugeError(f"min_sqnr must be a number of decibels above 0, not {min_sqnr!r}")
    return dtype, float(min_sqnr)


def as_folder(reproducers: object) -> Path | bool:
    if isinstance(reproducers, bool):
        return reproducers
    if not isinstance(reproducers, str | os.PathLike) or "\0" in str(reproducers):
        raise OpgaugeError(f"reproducers must be a directory, True or False, not {reproducers!r}")
    path = Path(reproducers)
    if file := next((each for each in (path, *path.parents) if os.path.isfile(each)), None):
        raise OpgaugeError(f"reproducers must be a directory, but {file} is a file")
    return path


def as_outputs(name: str, given: object) -> list[Array]:
    """One array, or a list or tuple with one for each output, as a list."""
    arrays = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, np.ma.MaskedArray):
            raise OpgaugeError(f"{name} holds a masked array; fill it first")
        try:
            array = np.asarray(item)
        except (TypeError, ValueError, RuntimeError):  # ragged, or on another device
            array = np.array(None)
        if array.dtype.kind not in "biufc" and not is_supported(array.dtype):
            wanted = "an array of numbers, or a list with one for each output"
            raise OpgaugeError(f"{name} must be {wanted}, but it holds {reprlib.repr(item)}")
        arrays.append(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder()))
    return arrays
