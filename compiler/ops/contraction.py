"""Sums of products over named axes, which all come down to `matmul`."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir.types import BOOL, Array, Shape, TensorType, is_float, widened
from opgauge.compiler.ir.values import Value
from opgauge.compiler.ops import candidates, reduction
from opgauge.compiler.ops.attrs import Attr, Kind
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import result_type
from opgauge.compiler.ops.layout import along, as_shaped, permuted, replaced, stretched
from opgauge.compiler.ops.linalg import matmul
from opgauge.compiler.ops.reduction import as_type
from opgauge.errors import OpgaugeError

# A letter names an axis. The axes under `...` are numbered from its end: -1, -2 and so on.
Labels = tuple[str | int, ...]
_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
MAX_TERMS = 63  # NumPy's own limit


def _rounded_once(function: Any, *arrays: Array) -> Any:
    dtype = np.result_type(*arrays)
    result = function(*(x.astype(widened(dtype), copy=False) for x in arrays))
    return np.asarray(result).astype(dtype, copy=False)


class Dot(Op):
    """Sum products over the last axis of `a` and the second last of `b`, as `np.dot` does."""

    name = "dot"
    takes_complex = True
    operands = ("a", "b")

    def infer(self, a: Value, b: Value) -> TensorType:
        if not a.ndim or not b.ndim:
            return TensorType(result_type(a, b), a.shape + b.shape)
        inner = max(b.ndim - 2, 0)
        if a.shape[-1] != b.shape[inner]:
            raise OpgaugeError(f"the inner sizes {a.shape[-1]} and {b.shape[inner]} differ")
        return TensorType(result_type(a, b), a.shape[:-1] + replaced(b.shape, inner))

    def reference(self, a: Array, b: Array) -> Any:
        # With a scalar, or one term to each sum, BLAS skips zero factors and so loses NaN.
        def product(a: Array, b: Array) -> Any:
            if not a.ndim or not b.ndim:
                return a * b
            return np.matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))

        return _rounded_once(product, a, b)

    def decompose(self, a: Value, b: Value) -> Value:
        if not a.ndim or not b.ndim:
            return a * b
        if b.ndim <= 2:
            return matmul(a, b)
        moved = permuted(b, [b.ndim - 2, *range(b.ndim - 2), b.ndim - 1])
        columns = as_shaped(moved, (a.shape[-1], math.prod(moved.shape[1:])))
        return as_shaped(matmul(a, columns), self.infer(a, b).shape)


class Outer(Op):
    """Every element of `a` times every element of `b`, as a matrix."""

    name = "outer"
    takes_complex = True
    operands = ("a", "b")

    def infer(self, a: Value, b: Value) -> TensorType:
        return TensorType(result_type(a, b), (a.size, b.size))

    def reference(self, a: Array, b: Array) -> Array:
        return np.outer(a, b)

    def decompose(self, a: Value, b: Value) -> Value:
        return as_shaped(a, (a.size, 1)) * as_shaped(b, (b.size,))


def _as_subscripts(value: Any, rank: int) -> str:
    text = value.replace(" ", "") if isinstance(value, str) else "?"
    terms, _, output = text.partition("->")
    if not all(re.fullmatch(_TERM, term) for term in (*terms.split(","), output)):
        raise OpgaugeError(f"expected subscripts such as 'ij,jk->ik', not {value!r}")
    return text


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    spare = rank - len(before) - len(after)
    if spare < 0 or (spare and not dots):
        raise OpgaugeError(f"the subscripts {term!r} do not fit rank {rank}")
    return (*before, *range(-spare, 0), *after)


@np.errstate(all="ignore")
def _leaves_range(operands: Sequence[Array], subscripts: str) -> Array:
    """Where some of a term's factors may overflow or underflow before the others join them."""
    if not is_float(dtype := widened(result_type(*operands))) or not all(x.size for x in operands):
        return np.zeros((), bool)
    sizes = [np.where(np.isfinite(x) & (x != 0), np.abs(x), 1).astype(np.float64) for x in operands]
    grown, shrunk = (
        np.einsum(subscripts, *(np.maximum(x**sign, 1) for x in sizes), optimize=True)
        for sign in (1, -1)
    )
    return np.asarray(~((grown < np.finfo(dtype).max) & (shrunk < np.finfo(dtype).max)))


class _Equation(NamedTuple):
    inputs: list[Labels]
    output: Labels
    sizes: dict[str | int, int]


@lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> _Equation:
    left, arrow, right = subscripts.partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise OpgaugeError(f"{subscripts!r} names {len(terms)} operands, not {len(shapes)}")
    if len(terms) > MAX_TERMS:
        raise OpgaugeError(f"{len(terms)} operands are over the limit of {MAX_TERMS}")
    inputs = [_labels(term, len(shape)) for term, shape in zip(terms, shapes)]
    sizes: dict[str | int, int] = {}
    for labels, shape in zip(inputs, shapes):
        own = dict(zip(labels, shape))
        for label, size in zip(labels, shape):
            known = sizes.get(label, 1)
            if size != own[label] or (size != known and 1 not in (size, known)):
                name = repr(label) if isinstance(label, str) else "an axis under '...'"
                raise OpgaugeError(f"{name} stands for axes of different sizes")
            sizes[label] = known if size == 1 else size
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = sum(isinstance(label, int) for label in sizes)
    output = _labels(right, spare + len(right.replace("...", "")))
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise OpgaugeError(f"each of {right!r} must appear once there, and in some operand")
    return _Equation(inputs, output, sizes)


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def size(self, labels: Sequence[str | int]) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, *groups: Sequence[str | int]) -> Value:
        """One axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return as_shaped(permuted(self.value, order), [self.size(group) for group in groups])

    def without_repeats(self) -> "_Term":
        """A repeated label takes the diagonal."""
        x, labels = self
        for label in dict.fromkeys(labels):
            same = [i for i, other in enumerate(labels) if other == label]
            if len(same) > 1:
                rest, n = [i for i in range(x.ndim) if i not in same], x.shape[same[0]]
                shape = (n ** len(same), *(x.shape[i] for i in rest))
                step = sum(n**power for power in range(len(same)))
                x = along(as_shaped(permuted(x, same + rest), shape), 0, None, None, step)
                labels = (label, *(labels[i] for i in rest))
        return _Term(x, labels)

    def keeping(self, needed: set[str | int]) -> "_Term":
        """Summed over every other label."""
        x, axes = self.value, [i for i, label in enumerate(self.labels) if label not in needed]
        if axes:
            x = as_type((reduction.any if x.dtype == BOOL else reduction.sum)(x, axes), x.dtype)
        return _Term(x, tuple(label for label in self.labels if label in needed))


def _contract(a: _Term, b: _Term, needed: set[str | int]) -> _Term:
    a, b = a.keeping(needed | set(b.labels)), b.keeping(needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner:
        left = a.arranged(*[[x] for x in batch + rows], *[[]] * len(columns))
        right = b.arranged(*[[x] for x in batch], *[[]] * len(rows), *[[x] for x in columns])
        return _Term(left * right, (*batch, *rows, *columns))
    lead = [[label] for label in batch]
    if not rows and not columns:  # too thin for BLAS, and as a sum it fuses
        products = _Term(a.arranged(*lead, inner) * b.arranged(*lead, inner), (*batch, inner[0]))
        return products.keeping(set(batch))
    product = matmul(a.arranged(*lead, rows, inner), b.arranged(*lead, inner, columns))
    shape = [a.size([x]) for x in batch + rows] + [b.size([x]) for x in columns]
    return _Term(as_shaped(product, shape), (*batch, *rows, *columns))


class Einsum(Op):
    """Einstein summation, also callable as `einsum("ij,jk->ik", a, b)`.

    Operands are contracted in pairs, those with the smallest result first.
    """

    name = "einsum"
    takes_complex = True
    numerics = "sum"
    operands = ("operands",)
    variadic = True
    attrs = (Attr("subscripts", Kind("subscripts", _as_subscripts, draw=candidates.subscripts)),)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        if args and isinstance(args[0], str):
            args = (list(args[1:]), args[0])
        # `optimize` is how NumPy is told to find a cheap order, which this op always does.
        return super().bind(args, {key: item for key, item in kwargs.items() if key != "optimize"})

    def infer(self, *operands: Value, subscripts: str) -> TensorType:
        _, output, sizes = _parse(subscripts, tuple(x.shape for x in operands))
        return TensorType(result_type(*operands), tuple(sizes[label] for label in output))

    def reference(self, *operands: Array, subscripts: str) -> Any:
        # Left to itself, NumPy loops over every label at once, which is exponential.
        many = len(operands) > 2 and all(x.size for x in operands)
        return _rounded_once(lambda *xs: np.einsum(subscripts, *xs, optimize=many), *operands)

    def undefined(self, *operands: Array, subscripts: str) -> Array | None:
        """For some strides NumPy takes a common factor out of a sum. If it is infinite, that can
        avoid a NaN. It also changes what overflows, as does the order of three factors."""
        if len(operands) > 2 and (risky := _leaves_range(operands, subscripts)).any():
            return risky
        inputs, output, sizes = _parse(subscripts, tuple(x.shape for x in operands))
        own = [dict(zip(labels, x.shape)) for labels, x in zip(inputs, operands)]
        summed = [label for label in sizes if label not in output]
        has_factor = any(each.get(label, 1) < sizes[label] for each in own for label in summed)
        if not has_factor:
            return None
        if any(np.isinf(x).any() for x in operands):
            return np.asarray(~np.isfinite(self.reference(*operands, subscripts=subscripts)))
        if len(operands) != 2 or not all(x.dtype in (np.float32, np.float64) for x in operands):
            return None
        with np.errstate(all="ignore"):
            one = self.reference(*operands, subscripts=subscripts)
            other = self.reference(*(x.copy() for x in operands), subscripts=subscripts)
        is_same = (one == other) | (np.isnan(one) & np.isnan(other))
        return np.asarray(~is_same & ~(np.isfinite(one) & np.isfinite(other)))

    def decompose(self, *operands: Value, subscripts: str) -> Value:
        inputs, output, sizes = _parse(subscripts, tuple(x.shape for x in operands))
        dtype, terms = result_type(*operands), []
        for operand, labels in zip(operands, inputs):
            x, labels = _Term(as_type(operand, widened(dtype)), labels).without_repeats()
            terms.append(_Term(stretched(x, [sizes[label] for label in labels]), labels))

        def needed(pair: tuple[int, int]) -> set[str | int]:
            return set(output).union(*(t.labels for i, t in enumerate(terms) if i not in pair))

        def result_size(pair: tuple[int, int]) -> int:
            held = {label for i in pair for label in terms[i].labels}
            return math.prod(sizes[label] for label in held & needed(pair))

        while len(terms) > 1:
            i, j = pair = min(combinations(range(len(terms)), 2), key=result_size)
            terms[i] = _contract(terms[i], terms[j], needed(pair))
            del terms[j]
        return as_type(terms[0].keeping(set(output)).arranged(*[[x] for x in output]), dtype)


dot = define(Dot())
outer = define(Outer())
einsum = define(Einsum())
