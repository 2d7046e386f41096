"""Judging a result that is meant to lose accuracy, as a quantised or a narrowed one is."""

import math
from collections.abc import Sequence

import numpy as np

from opgauge.compiler.ir import Array, DType
from opgauge.compiler.ir.types import BOOL, F64, float_info, is_float
from opgauge.harness.oracle.estimate import distance, finite_size
from opgauge.harness.oracle.expectation import Verdict


def sqnr(expected: Array, actual: Array) -> float:
    """In decibels. A NaN or an infinity that only one of them has is endless noise."""
    with np.errstate(all="ignore"):
        wanted = expected.astype(F64).ravel()
        noise = float(np.linalg.norm(distance(actual.astype(F64).ravel(), wanted)))
        signal = float(np.linalg.norm(finite_size(wanted)))
    if not noise:
        return math.inf
    return 20 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


def too_noisy(expected: Array, actual: Array, least: float) -> str:
    """What is wrong with an output, as the end of a sentence, or nothing."""
    found = sqnr(expected, actual)
    return "" if found >= least else f"has an SQNR of {found:.1f} dB, under the {least:g} asked for"


def judge_by_sqnr(expected: Sequence[Array], actual: Sequence[Array], least: float) -> Verdict:
    """For outputs that are known to have the right types."""
    for position, pair in enumerate(zip(expected, actual)):
        if problem := too_noisy(*pair, least):
            return Verdict("value", f"output {position} {problem}")
    return Verdict()


def is_in_range(array: Array, dtype: DType, *, is_given: bool) -> bool:
    """Whether `dtype` holds it. What a program is given must not be subnormal there either."""
    if not is_float(array.dtype):
        return True
    sizes, info = np.abs(array[array != 0].astype(F64)), float_info(dtype)
    least = float(info.smallest_normal) if is_given else 0.0
    return bool(((sizes >= least) & (sizes <= float(info.max))).all())


def narrowing_hint(old: set[DType], new: set[DType]) -> str:
    """For a result that is wrong, from the dtypes of a program before and after a pass."""
    widest = max((x.itemsize for x in old if is_float(x)), default=0)
    narrow = sorted((x for x in new - old if 0 < x.itemsize < widest), key=lambda x: x.itemsize)
    if any(x.itemsize == 1 and x != BOOL for x in narrow):
        option = "the least SQNR in decibels, such as min_sqnr=30 (--min-sqnr 30)"
        return f"The pass quantises. If it is meant to, give {option}."
    for dtype in filter(is_float, narrow):
        option = f'precision="{dtype}" (--precision {dtype})'
        return f"The pass narrows to {dtype}. If it is meant to, give {option}."
    return ""
