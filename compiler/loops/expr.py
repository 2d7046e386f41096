"""Scalar expressions over machine primitives.

Expressions are interned: equal ones are the same object, so common subexpressions are shared and
comparison is `is`. Each primitive is one machine operation with no special cases. What NumPy adds
on top (floor division, NaN-propagating maximum, safe casts) is composed in `arithmetic`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from opgauge.compiler.ir.types import BOOL, DType, Scalar, is_float

# `div` and `rem` truncate on integers, and need a divisor that cannot trap. Shifts need a count
# below the width. `cast` from a float to an integer needs a value in range.
PRIMITIVES = frozenset(
    {"add", "sub", "mul", "div", "rem", "neg", "and", "or", "xor", "not", "shl", "shr"}
    | {"lt", "le", "eq", "ne", "select", "cast", "bitcast", "clz", "popcount"}
    | {"abs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma"}
)
_COMPARISONS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne}

_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_serials = itertools.count()
_NOTHING: frozenset[Any] = frozenset()
T = TypeVar("T", bound="Term")


class Term:
    """What expressions and indices share.

    `leaves` holds every loop variable, buffer and index test below the term.
    """

    __slots__ = ("__weakref__", "args", "data", "dtype", "leaves", "op", "serial")

    def __init__(self, op: str, dtype: DType, args: tuple[Any, ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.serial = next(_serials)
        leaves = _NOTHING
        for arg in args:
            if not arg.leaves <= leaves:
                leaves = leaves | arg.leaves if leaves else arg.leaves
        self.leaves: frozenset[Any] = leaves

    def with_args(self, args: list[Any]) -> Any:
        """The same operation on other arguments, simplified again."""
        raise TypeError(f"{self.op} has no arguments")


def intern(cls: type[T], op: str, dtype: DType, args: tuple[Any, ...], data: Any = None) -> T:
    key = (op, dtype, args, data)
    term: T | None = _interned.get(key)
    if term is None:
        term = _interned[key] = cls(op, dtype, args, data)
    return term


def _binary(op: str, reflected: bool = False) -> Callable[[Expr, Expr | Scalar], Expr]:
    def method(self: Expr, other: Expr | Scalar) -> Expr:
        return prim(op, other, self) if reflected else prim(op, self, other)

    return method


class Expr(Term):
    """A scalar of one dtype. Operators build primitives; numbers take the other side's dtype."""

    __slots__ = ()
    __array_ufunc__ = None

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)
    eq, ne = _binary("eq"), _binary("ne")

    def __neg__(self) -> Expr:
        return prim("neg", self)

    def __abs__(self) -> Expr:
        return prim("abs", self)

    def __invert__(self) -> Expr:
        return prim("not", self)

    @property
    def number(self) -> Any:
        """The value of a `const`, as a NumPy scalar."""
        return np.frombuffer(self.data, self.dtype)[0]

    def with_args(self, args: list[Any]) -> Expr:
        if self.op == "select":
            return select(*args)
        if self.op in ("and", "or", "not") or self.op in _COMPARISONS:
            return prim(self.op, *args)
        return intern(Expr, self.op, self.dtype, tuple(args), self.data)


@np.errstate(all="ignore")
def const(value: Scalar, dtype: DType) -> Expr:
    return intern(Expr, "const", dtype, (), np.asarray(value, dtype).tobytes())


TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def placeholder(number: int, dtype: DType) -> Expr:
    """A parameter of a formula, for whoever evaluates the formula to fill in."""
    return intern(Expr, "placeholder", dtype, (), number)


def _unify(operands: Iterable[Expr | Scalar]) -> tuple[Expr, ...]:
    (dtype,) = {x.dtype for x in operands if isinstance(x, Expr)}
    return tuple([x if isinstance(x, Expr) else const(x, dtype) for x in operands])


def prim(op: str, *operands: Expr | Scalar) -> Expr:
    """A primitive whose operands all have one dtype."""
    assert op in PRIMITIVES, op
    args = _unify(operands)
    if op in ("and", "or") and args[0] is args[1]:
        return args[0]
    if op in _COMPARISONS and args[0].op == args[1].op == "const":
        return TRUE if _COMPARISONS[op](args[0].number, args[1].number) else FALSE
    if TRUE in args or FALSE in args:
        if op == "not":
            return FALSE if args[0] is TRUE else TRUE
        if op in ("and", "or"):
            decisive, neutral = (FALSE, TRUE) if op == "and" else (TRUE, FALSE)
            return decisive if decisive in args else args[args[0] is neutral]
    return intern(Expr, op, BOOL if op in _COMPARISONS else args[0].dtype, args)


def select(condition: Expr, chosen: Expr | Scalar, other: Expr | Scalar) -> Expr:
    """Both sides are evaluated, so neither may trap."""
    a, b = _unify((chosen, other))
    if condition is TRUE or a is b:
        return a
    return b if condition is FALSE else intern(Expr, "select", a.dtype, (condition, a, b))


def cast(x: Expr, dtype: DType) -> Expr:
    """The machine's conversion. `arithmetic.convert` is NumPy's."""
    if x.dtype == dtype:
        return x
    if x.op == "const" and (is_float(dtype) or not is_float(x.dtype)):
        with np.errstate(all="ignore"):
            return const(x.number.astype(dtype), dtype)
    return intern(Expr, "cast", dtype, (x,))


def bitcast(x: Expr, dtype: DType) -> Expr:
    if x.op == "const":
        return intern(Expr, "const", dtype, (), x.data)
    source: Expr = x.args[0] if x.op == "bitcast" else x
    return source if source.dtype == dtype else intern(Expr, "bitcast", dtype, (source,))


def call(function: str, *operands: Expr | Scalar, dtype: DType | None = None) -> Expr:
    """A function of C's math library, by its double-precision name. Each target supplies it."""
    args: Any = operands if all(isinstance(x, Expr) for x in operands) else _unify(operands)
    return intern(Expr, "call", args[0].dtype if dtype is None else dtype, args, function)


def rarely(condition: Expr, function: str, operands: Iterable[Expr], usual: Expr) -> Expr:
    """`usual`, except where `condition` holds: there, the math library's scalar `function`."""
    return intern(Expr, "rarely", usual.dtype, (condition, usual, *operands), function)


def walk(root: Term, skip: Callable[[Any], object] = lambda term: False) -> Iterator[Any]:
    """Each distinct term under `root`, arguments first, without entering those to `skip`."""
    seen = set()
    stack = [] if skip(root) else [(root, iter(root.args))]
    while stack:
        for arg in stack[-1][1]:
            if arg not in seen:
                seen.add(arg)
                if not skip(arg):
                    stack.append((arg, iter(arg.args)))
                    break
        else:
            yield stack.pop()[0]


def transform(
    root: T,
    change: Callable[[Any], Any],
    skip: Callable[[Any], object],
    done: dict[Term, Any] | None = None,
) -> T:
    """Rebuilds `root` from the leaves up, passing each rebuilt term through `change`.

    Calls that share `done` rebuild a term that they have in common only once.
    """
    new = {} if done is None else done
    stack: list[Term] = [root]
    while stack:
        term = stack[-1]
        if term in new:
            stack.pop()
        elif skip(term):
            new[stack.pop()] = term
        elif waiting := [arg for arg in term.args if arg not in new]:
            stack += waiting[::-1]
        else:
            args = tuple(map(new.__getitem__, term.args))
            rebuilt = term if args == term.args else term.with_args(list(args))
            # A term may simplify to one of its arguments, which has had its change.
            new[stack.pop()] = rebuilt if rebuilt in args else change(rebuilt)
    result: T = new[root]
    return result
