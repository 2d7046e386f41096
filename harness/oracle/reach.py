"""What `reassociate` allows for the overflow and underflow of other orders and of moved scales."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Node
from opgauge.compiler.ir.types import F64, is_half
from opgauge.compiler.ops import OPS
from opgauge.harness.oracle.estimate import Estimate, finite_size, infinities, limits


def reach_of(x: Estimate) -> Any:
    size = np.abs(x.centre, dtype=F64)
    if not size.max(initial=0.0) < np.inf:
        # An infinite scale gives NaN if it is moved onto a zero.
        size = size if np.isinf(size).all() else finite_size(size)
    return np.maximum(np.maximum(size, 1.0), x.reach)


def widest(reach: Any) -> float:
    return reach if isinstance(reach, float) else float(reach.max(initial=0.0))


def with_reach(
    node: Node, operands: Sequence[Estimate], result: Estimate, freedoms: frozenset[str]
) -> Estimate:
    op = OPS[node.op]
    if op.elementwise and op.numerics in ("exact", "extreme", "choice"):
        return result.but(reach=functools.reduce(np.maximum, (x.reach for x in operands)))
    # A first step has no other order. What reads it will allow for its reach.
    first = op.elementwise and not any(widest(x.reach) for x in operands)
    if op.elementwise and op.numerics == "quotient":
        divisor = operands[-1]
        inverse = np.where(divisor.centre == 0, 1.0, np.fmax(np.abs(1 / divisor.centre), 1.0))
        total = inverse * (dividend := math.prod(map(reach_of, operands[:-1])))
        # It may multiply by a reciprocal, and the divisor's own divisors may become factors.
        kind = limits(result.native.dtype)
        risk = inverse if first else total * np.maximum(divisor.reach, 1.0)
        if not first:
            result = result.loosened(risk * kind.least, risk * kind.least, most=1.0)
        result = result.loosened(0.0, (dividend if first else total) / kind.largest)
        return may_overflow(result, risk > kind.largest / 4).but(reach=total)
    if op.elementwise and op.numerics == "product":
        total = math.prod(map(reach_of, operands)) ** (2 if len(operands) == 1 else 1)
    elif op.elementwise and op.numerics == "sum":
        total = sum(map(reach_of, operands))
    elif op.elementwise or not operands:
        return result
    elif op.numerics == "product" and widest(operands[0].reach):  # its factors have factors
        factors = np.broadcast_to(reach_of(operands[0]), operands[0].native.shape)
        total = np.asarray(op.reference(factors, **node.attrs))
    elif op.numerics != "sum":
        return result.but(reach=max(widest(x.reach) for x in operands))
    elif len(operands) == 1:
        terms = operands[0].native.size / max(result.native.size, 1)
        total = widest(reach_of(operands[0])) * terms
    else:
        scales = [max(1.0, abs(x)) for x in node.attrs.values() if isinstance(x, float)]
        total = math.prod([*(widest(reach_of(x)) for x in operands), *scales])
        # The count of terms is not handed on, or any deep network would seem to overflow.
        summed = result.but(reach=total * max(operands[0].native.shape[-2:], default=1))
        return within_range(summed, "product", freedoms).but(reach=total)
    result = result.but(reach=total)
    return result if first else within_range(result, op.numerics, freedoms)


def within_range(result: Estimate, numerics: str | None, freedoms: frozenset[str]) -> Estimate:
    dtype = result.native.dtype
    kind = limits(dtype)
    if numerics == "product":
        # What underflows in another order is then scaled up by at most the other factors.
        least = kind.normal if "subnormals" in freedoms and not is_half(dtype) else kind.least
        result = result.loosened(0.0, result.reach * least)
    # A mask of the largest number may be added to a score, in any order.
    limit = kind.largest * (1 + kind.unit / 4) if numerics == "sum" else kind.largest / 4
    return may_overflow(result, ~(np.less_equal(result.reach, limit) & np.isfinite(result.reach)))


def may_overflow(result: Estimate, mask: Any) -> Estimate:
    """For elements that some order of their terms or factors might take out of range."""
    return result.also(infinities(mask), mask).but(risky=True) if mask.any() else result
