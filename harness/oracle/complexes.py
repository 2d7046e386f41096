"""A complex graph as a real one, on pairs of parts, so that bounds are only ever on reals.

Whatever mixes the parts keeps NumPy's complex function as its reference. So the formulas that the
targets run are never the measure of themselves.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, DType, Graph, Node, Operand, TensorType, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ir.types import BOOL, C64, is_complex, part_dtype
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.complexes import Pair, Part
from opgauge.compiler.ops.elementwise import Elementwise, as_value, literal_as
from opgauge.compiler.ops.layout import stretched
from opgauge.compiler.ops.reference import as_results, evaluate_node

# The real and the imaginary part of a complex value, or any other value alone.
Parts: TypeAlias = tuple[Value, ...]
# The part in which each function is periodic.
_ANGLES: dict[object, int] = dict.fromkeys([np.sin, np.cos, np.tan], 0)
_ANGLES |= dict.fromkeys([np.exp, np.exp2, np.expm1, np.sinh, np.cosh, np.tanh], 1)


def is_complex_graph(graph: Graph) -> bool:
    return any(has_complex([*x.inputs, *x.outputs]) for x in graph.nodes) or has_complex(
        graph.inputs
    )


def halves(arrays: Iterable[Array]) -> list[Array]:
    return [y for x in arrays for y in ((x.real, x.imag) if is_complex(x.dtype) else (x,))]


def as_real_graph(graph: Graph) -> Graph:
    """It takes the `halves` of the feeds. A complex output has its parts along a new last axis."""
    OPS.update({op.name: op for op in (_ON_PARTS, _ONE_PART)})
    known = {x: tuple(Value(kind) for kind in _types(x.type)) for x in graph.inputs}
    inputs = [part for parts in known.values() for part in parts]
    found = _split(graph.nodes, known, graph.outputs)
    return Graph.of(inputs, [ops.stack(x, -1) if len(x) > 1 else x[0] for x in found], graph.name)


def _types(kind: TensorType) -> list[TensorType]:
    return [TensorType(part_dtype(kind.dtype), kind.shape)] * (1 + is_complex(kind.dtype))


def _grouped(items: Iterable[Any], counts: Iterable[int]) -> list[tuple[Any, ...]]:
    each = iter(items)
    return [tuple(islice(each, count)) for count in counts]


def _whole(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return ops.complex.reference(*parts, dtype=np.result_type(*parts, C64))


class _Wrapper(Op):
    """The op that is named `op`, with `attrs`, on operands that have `counts` parts each.

    Another library's op may have a Python number for an operand, which is one part.
    """

    def wrapping(
        self,
        node: Node,
        operands: Sequence[Sequence[Operand]],
        types: Sequence[TensorType],
        **more: int,
    ) -> Parts:
        attrs = {"op": node.op, "attrs": node.attrs, "counts": tuple(map(len, operands)), **more}
        return Node(self.name, [x for parts in operands for x in parts], attrs, types).outputs

    def results(
        self, parts: Sequence[Any], op: str, attrs: Mapping[str, Any], counts: Sequence[int]
    ) -> list[Array]:
        return as_results(OPS[op].reference(*map(_whole, _grouped(parts, counts)), **attrs))


class OnePart(_Wrapper):
    """One `part` of an elementwise function. It is right for operands a few roundings away."""

    name = "complex.part"
    elementwise = True
    numerics = "formula"

    def reference(self, *parts: Array, part: int, **call: Any) -> Array:
        return halves(self.results(parts, **call))[part]

    def size(self, *parts: Array, part: int, **call: Any) -> Array:
        """What its error is relative to: the whole number. NumPy's `log1p` first adds 1."""
        (result,) = self.results(parts, **call)
        starts_at_one = getattr(OPS[call["op"]], "ufunc", None) is np.log1p
        return np.asarray(np.abs(result) + starts_at_one)

    def turning(self, parts: Sequence[Array], errors: Sequence[Any], op: str) -> Any:
        """How far these errors may turn the result, in radians, if the function is periodic."""
        ufunc = getattr(OPS[op], "ufunc", None)
        if ufunc is np.power:  # which is exp(y * log(x))
            x, y = _whole(parts[:2]), _whole(parts[2:])
            by_x = abs(y) * np.hypot(*errors[:2]) / abs(x)
            return np.where(x != 0, by_x + np.hypot(*errors[2:]) * abs(np.log(x)), 0.0)
        return errors[_ANGLES[ufunc]] if ufunc in _ANGLES else 0.0

    def undefined(self, *parts: Array, part: int, **call: Any) -> Any:
        """C leaves open the sign of a zero or an infinity that no limit decides."""
        found = halves(self.results(parts, **call))
        if getattr(OPS[call["op"]], "ufunc", None) not in _ANGLES:
            return None
        wild = [~np.isfinite(x) for x in parts]
        no_limit = (wild[0] & wild[1]) | ((wild[0] | wild[1]) & np.isnan(found[1 - part]))
        return no_limit & ((found[part] == 0) | np.isinf(found[part]))


class OnParts(_Wrapper):
    """Any op, with a result for each part. Its bound comes from real ops, or else from probing."""

    name = "complex.parts"

    def reference(self, *parts: Array, **call: Any) -> list[Array]:
        return halves(self.results(parts, **call))

    def decompose(self, *parts: Value, **call: Any) -> list[Value] | None:
        op, attrs, operands = OPS[call["op"]], call["attrs"], _grouped(parts, call["counts"])
        wholes = [
            Value(TensorType(_dtype(x), x[0].shape)) if isinstance(x[0], Value) else x[0]
            for x in operands
        ]
        if (simpler := op.decompose(*wholes, **attrs)) is not None:
            outputs = [simpler] if isinstance(simpler, Value) else simpler
            nodes = ancestors(x.node for x in outputs)
            return [y for x in _split(nodes, dict(zip(wholes, operands)), outputs) for y in x]
        if not _is_bilinear(op):
            return None
        dtype = np.result_type(*map(_dtype, operands))
        (a, b), (c, d) = (_converted(operands[i], dtype) for i in (0, -1))
        times = op if len(operands) == 2 else ops.multiply
        ac, bd, ad, bc = (times(*pair, **attrs) for pair in ((a, c), (b, d), (a, d), (b, c)))
        return [ac - bd, ad + bc]

    def undefined(self, *parts: Array, **call: Any) -> Any:
        op, operands = OPS[call["op"]], _grouped(parts, call["counts"])
        if op.elementwise and _is_bilinear(op):
            return _leaves_range(operands[0], operands[-1], self.results(parts, **call)[0])
        # Each order of steps turns other parts to NaN. PyTorch's `add` even multiplies by 1 + 0j.
        if op.costly or op.numerics == "product" or not (op.takes_complex or op.is_view):
            first, *others = self.results(parts, **call)
            return ~np.isfinite(first) if all(x.shape == first.shape for x in others) else None
        return op.undefined(*map(_whole, operands), **call["attrs"])


_ONE_PART, _ON_PARTS = OnePart(), OnParts()


def _is_bilinear(op: Op) -> bool:
    return op.numerics == "product" if op.elementwise else op.numerics == "sum" and op.costly


def _leaves_range(x: Sequence[Array], y: Sequence[Array], product: Array) -> Array:
    """Where a term overflows, or vanishes from a zero. A fused multiply-add may skip either."""
    found, has_zero = np.zeros(product.shape, bool), (product.real == 0) | (product.imag == 0)
    for a in x:
        for b in y:
            found |= np.isinf(a * b) & np.isfinite(a) & np.isfinite(b)
            found |= (a * b == 0) & (a != 0) & (b != 0) & has_zero
    return found


def _dtype(parts: Parts) -> DType:
    return np.result_type(parts[0].dtype, C64) if len(parts) > 1 else parts[0].dtype


def _constant(array: Array) -> Parts:
    return tuple(map(ops.constant, halves([array])))


def _converted(x: Parts, dtype: DType) -> Parts:
    if dtype == BOOL and len(x) > 1:
        return (as_value(x[0], BOOL) | as_value(x[1], BOOL),)
    zero = () if len(x) > 1 else (ops.full(x[0].shape, 0, part_dtype(dtype)),)
    return tuple(as_value(y, part_dtype(dtype)) for y in (*x, *zero)[: 1 + is_complex(dtype)])


def _split(
    nodes: Iterable[Node], known: dict[Value, Parts], wanted: Iterable[Value]
) -> list[Parts]:
    for node in nodes:
        if not has_complex([*node.inputs, *node.outputs]):
            inputs = [known[x][0] if isinstance(x, Value) else x for x in node.inputs]
            made = node.replace(inputs=inputs).outputs
        elif not node.inputs:
            made = _constant(evaluate_node(node, [])[0])
        elif isinstance(op := OPS[node.op], Elementwise):
            dtypes = op.dtypes(*node.inputs, **node.attrs)
            made = _elementwise(node, [_operand(*each, known) for each in zip(node.inputs, dtypes)])
        elif op.takes_complex:
            made = _structural(node, [known[x] for x in node.values])
        else:  # it is another library's
            made = _whole_op(
                node, [known[x] if isinstance(x, Value) else (x,) for x in node.inputs]
            )
        known.update(zip(node.outputs, _grouped(made, (len(_types(x.type)) for x in node.outputs))))
    return [known[x] for x in wanted]


def _operand(x: Operand, dtype: DType, known: Mapping[Value, Parts]) -> Parts:
    if isinstance(x, Value):
        return _converted(known[x], dtype)
    return _constant(np.asarray(literal_as(x, dtype)))


def _elementwise(node: Node, operands: Sequence[Parts]) -> Parts:
    op, x, types = OPS[node.op], operands[0], _types(node.output.type)
    ufunc = getattr(op, "ufunc", None)
    if isinstance(op, Part):
        return (x[op.position],)
    if isinstance(op, Pair):
        return tuple(stretched(part, node.output.shape) for (part,) in operands)
    if op.numerics == "cast":
        return _converted(x, node.output.dtype)
    if op.numerics == "choice":
        return tuple(op(*x, *pair) for pair in zip(*operands[1:]))
    if ufunc is np.conjugate:
        return x[0], -x[1]
    if ufunc is np.absolute:
        return (ops.hypot(*x),)
    if ufunc in (np.equal, np.not_equal):
        return ((operator.and_ if ufunc is np.equal else operator.or_)(*map(op, *operands)),)
    if op.numerics in ("sum", "exact") or ufunc is np.rint:
        return tuple(map(op, *operands))
    if op.decomposes or _is_bilinear(op):
        return _ON_PARTS.wrapping(node, operands, types)
    return tuple(_ONE_PART.wrapping(node, operands, [t], part=i)[0] for i, t in enumerate(types))


def _whole_op(node: Node, operands: Sequence[Sequence[Operand]]) -> Parts:
    return _ON_PARTS.wrapping(node, operands, [t for x in node.outputs for t in _types(x.type)])


def _structural(node: Node, operands: Sequence[Parts]) -> Parts:
    op, dtype = OPS[node.op], node.output.dtype
    is_linear = op.numerics in ("exact", "gather", "sum") and not op.costly
    if op.family == "reduction" and dtype == BOOL:
        return (op(*_converted(operands[0], BOOL), **node.attrs),)
    if (
        not is_linear
        or op.decompose(*(Value(x.type) for x in node.values), **node.attrs) is not None
    ):
        return _whole_op(node, operands)
    # A real operand is an index, unless all of them are data.
    pairs = [_converted(x, dtype) if len(x) > 1 or op.variadic else x * 2 for x in operands]
    return tuple(op.apply(each, node.attrs).output for each in zip(*pairs))
