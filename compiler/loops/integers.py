"""Arithmetic on 64-bit registers, in a normal form, and the bounds that follow from theirs."""

from collections import Counter
from functools import lru_cache

import numpy as np

from opgauge.compiler.ir.types import BOOL, I64, U64
from opgauge.compiler.loops.control import ONE, WORD, ZERO, Bounds, Register
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, cast, const, intern, select


@lru_cache(maxsize=4096)
def integer(value: int) -> Expr:
    return const((value + 2**63) % 2**64 - 2**63, I64)


@lru_cache(maxsize=4096)
def known(x: Expr) -> int | None:
    return int(x.number) if x.op == "const" else None


def fits(span: Bounds, limits: Bounds = WORD) -> bool:
    return limits[0] <= span[0] and span[1] <= limits[1]


def hull(*spans: Bounds) -> Bounds:
    return min(low for low, _ in spans), max(high for _, high in spans)


def exact_bounds(op: str, a: Bounds, b: Bounds) -> Bounds:
    """Of a sum, difference or product that does not wrap around."""
    if op == "mul":
        corners = [x * y for x in a for y in b]
        return min(corners), max(corners)
    return (a[0] + b[0], a[1] + b[1]) if op == "add" else (a[0] - b[1], a[1] - b[0])


@lru_cache(maxsize=4096)
def bounds(x: Expr) -> Bounds:
    """The least and the greatest value of an integer or a boolean."""
    if x.op == "const":
        return int(x.number), int(x.number)
    if x.dtype != I64:
        return (0, 1) if x.dtype == BOOL else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    if isinstance(x, Register):
        return x.bounds
    span = WORD
    if x.op in ("add", "sub", "mul"):
        span = exact_bounds(x.op, *map(bounds, x.args))
    elif x.op == "select":
        span = hull(*map(bounds, x.args[1:]))
    elif x.op == "cast" and x.args[0].dtype.kind != "f":
        span = bounds(x.args[0])
    elif x.op == "and" and (masks := [b[1] for b in map(bounds, x.args) if b[0] >= 0]):
        span = 0, min(masks)
    elif x.op in ("shr", "div") and bounds(x.args[1])[0] >= 0:
        span = hull(bounds(x.args[0]), (0, 0))
    return span if fits(span) else WORD


def _terms(x: Expr, factor: int, found: Counter[Expr]) -> None:
    if x.op == "const":
        found[ONE] += factor * int(x.number)
    elif x.op in ("add", "sub"):
        _terms(x.args[0], factor, found)
        _terms(x.args[1], factor if x.op == "add" else -factor, found)
    elif x.op == "mul" and x.args[1].op == "const":
        _terms(x.args[0], factor * int(x.args[1].number), found)
    else:
        found[x] += factor


@lru_cache(maxsize=4096)
def combine(*parts: tuple[Expr, int]) -> Expr:
    """A sum of multiples. What is set earliest is added first, so that loops can hoist it."""
    found: Counter[Expr] = Counter()
    for x, factor in parts:
        _terms(x, factor, found)
    offset = integer(found.pop(ONE, 0))
    total = ZERO
    for atom in sorted(found, key=lambda x: (set_in(x), x.serial)):
        if (scale := integer(found[atom])) is not ZERO:
            part = atom if scale is ONE else atom * scale
            total = part if total is ZERO else total + part
    return offset if total is ZERO else total if offset is ZERO else total + offset


def plus(a: Expr, b: Expr) -> Expr:
    return combine((a, 1), (b, 1))


def minus(a: Expr, b: Expr) -> Expr:
    return combine((a, 1), (b, -1))


def times(a: Expr, b: Expr) -> Expr:
    if a.op == "const":
        a, b = b, a
    return combine((a, int(b.number))) if b.op == "const" else a * b


FORMS = {"add": plus, "sub": minus, "mul": times}


def set_in(x: Expr) -> int:
    """The number of the block from which `x` can be computed."""
    return max((leaf.block for leaf in x.leaves), default=0)


def at_most(a: Expr, b: Expr) -> Expr:
    """`a <= b`, decided now if the bounds allow it."""
    span = exact_bounds("sub", bounds(b), bounds(a))
    if fits(span):
        difference = bounds(minus(b, a))
        span = max(span[0], difference[0]), min(span[1], difference[1])
    return TRUE if span[0] >= 0 else FALSE if span[1] < 0 else a <= b


def equal(a: Expr, b: Expr) -> Expr:
    return TRUE if a is b else FALSE if FALSE in (at_most(a, b), at_most(b, a)) else a.eq(b)


def least(a: Expr, b: Expr) -> Expr:
    return select(at_most(a, b), a, b)


def greatest(a: Expr, b: Expr) -> Expr:
    return select(at_most(a, b), b, a)


def within(x: Expr, limits: Bounds) -> Expr:
    """Whether an integer of any dtype lies within `limits`."""
    low, high = bounds(x)
    if limits[0] > high or limits[1] < low:
        return FALSE
    return (TRUE if low >= limits[0] else x >= limits[0]) & (
        TRUE if high <= limits[1] else x <= limits[1]
    )


def below(index: Expr, size: Expr) -> Expr:
    """`0 <= index < size`, for a size that is not negative."""
    if bounds(index)[1] < 0:
        return FALSE
    if bounds(index)[0] >= 0 and at_most(size, index) is FALSE:
        return TRUE
    return cast(index, U64) < cast(size, U64)


def overflows(op: str, a: Expr, b: Expr) -> Expr:
    """Whether a sum, difference or product wraps around."""
    if fits(exact_bounds(op, bounds(a), bounds(b))):
        return FALSE
    return intern(Expr, "overflows", BOOL, (a, b), op)


def floor_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """For a positive divisor. A zero one is replaced, since this may be computed early."""
    if (n := known(b)) and n.bit_count() == 1:
        return a >> n.bit_length() - 1, a & n - 1
    b = greatest(b, ONE)
    quotient = a / b
    rest = a - quotient * b
    if bounds(a)[0] >= 0:
        return quotient, rest
    return quotient + (rest >> 63), rest + (b & rest >> 63)


def at_pass(x: Expr, counter: Register, value: Expr) -> Expr | None:
    """`x` with `value` for a loop's counter, if from pass to pass it changes by a fixed step."""
    if x is counter:
        return value
    if set_in(x) < counter.block:
        return x
    if x.op not in FORMS or (x.op == "mul" and all(counter in y.leaves for y in x.args)):
        return None
    a, b = (at_pass(arg, counter, value) for arg in x.args)
    return a and b and FORMS[x.op](a, b)
