"""Our own ops in PyTorch's, with NumPy's rules for dtypes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.elementwise import Elementwise, literal_as
from opgauge.compiler.ops.layout import slices
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.compiler.ops.sliding import windows
from opgauge.compiler.patterns import rewrite
from opgauge.compiler.patterns.rewriter import Replacement
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.outside.torch import importer, tensors
from opgauge.harness.outside.torch.model import REREAD, order_in
from opgauge.harness.outside.torch.ops import definition, is_torch


def in_aten(graph: Graph) -> Graph:
    """The graph itself, if it has only PyTorch's ops."""
    if not any(map(_is_lowered, graph.nodes)):
        return graph
    if any(has_complex([*x.inputs, *x.outputs]) for x in graph.nodes if _is_lowered(x)):
        raise UnsupportedError("our own ops on complex numbers are not carried over to PyTorch")
    fakes = [tensors.fake(x.type, order_in(graph, x)) for x in graph.inputs]
    simple = rewrite(graph, _decompose)
    made = {
        x.output: tensors.to_tensor(evaluate_node(x, ())[0]) for x in simple.nodes if _is_data(x)
    }
    try:
        module = importer.traced(partial(_run, simple, made), fakes)
    except OpgaugeError as error:
        raise UnsupportedError(str(error)) from None
    names = [graph.names[value] for value in graph.inputs]
    return importer.read_module(module, fakes, names, graph.name)


def _is_lowered(node: Node) -> bool:
    return node.op not in ("constant", REREAD) and not is_torch(node)


def _is_data(node: Node) -> bool:
    return not node.inputs and not is_torch(node)


def _decompose(node: Node, uses: object) -> Replacement | None:
    whole = is_torch(node) or node.op in FUNCTIONS
    parts = None if whole else OPS[node.op].decompose(*node.inputs, **node.attrs)
    if parts is None:
        return None
    return Replacement("decompose", [parts] if isinstance(parts, Value) else parts)


def _run(graph: Graph, made: dict[Value, Tensor], *inputs: Tensor) -> list[Tensor]:
    values = {**made, **dict(zip(graph.inputs, inputs))}
    for node in graph.nodes:
        operands = [values[x] if isinstance(x, Value) else x for x in node.inputs]
        if is_torch(node):
            values.update(zip(node.outputs, definition(node.op).results(operands, node.attrs)))
        elif node.inputs:
            result = _function(node)(*_converted(node, operands), **node.attrs)
            values[node.output] = result.to(tensors.torch_dtype(node.output.dtype))
    return [values[x] for x in graph.outputs]


def _function(node: Node) -> Callable[..., Tensor]:
    op = OPS[node.op]
    if node.op in FUNCTIONS:
        return FUNCTIONS[node.op]
    names = (node.op, *op.aliases) if isinstance(op, Elementwise) else ()
    if found := next((getattr(torch, name) for name in names if hasattr(torch, name)), None):
        return found  # type: ignore[no-any-return]
    raise UnsupportedError(f"PyTorch has no {node.op}")


def _converted(node: Node, operands: Sequence[Any]) -> list[Tensor]:
    op, dtypes = OPS[node.op], [x.dtype for x in node.values]
    if isinstance(op, Elementwise):
        dtypes = list(op.dtypes(*node.inputs, **node.attrs))
    elif node.op in ("concatenate", "matmul", "sum", "prod", "cumsum", "cumprod"):
        dtypes = [node.output.dtype] * len(dtypes)
    return [
        x.to(tensors.torch_dtype(kind))
        if isinstance(x, Tensor)
        else torch.full((), np.asarray(literal_as(x, kind)).item(), dtype=tensors.torch_dtype(kind))
        for x, kind in zip(operands, dtypes)
    ]


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, *, axis: Sequence[int], keepdims: bool) -> Tensor:
        return function(x, axis, keepdims) if axis else x  # to PyTorch, no axis is every axis

    return reduce


def _product(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    last = x.movedim(tuple(axes), tuple(range(x.ndim - len(axes), x.ndim))).flatten(-len(axes))
    kept = [1 if i in axes else n for i, n in enumerate(x.shape)]
    return last.prod(-1).reshape(kept) if keepdims else last.prod(-1)


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis: function(x.flatten(), 0) if axis is None else function(x, axis)


def _matmul(
    a: Tensor, b: Tensor, *, trans_a: bool, trans_b: bool, alpha: float, trans_out: bool
) -> Tensor:
    product = (a.mT if trans_a else a) @ (b.mT if trans_b else b)
    product = product if alpha == 1 else product * alpha
    return product.mT if trans_out else product


def _forwards(x: Tensor, bounds: dict[str, Any]) -> tuple[tuple[slice, ...], list[int]]:
    """PyTorch slices only forwards, so these are the same elements and the axes to flip."""
    ranges = [range(n)[each] for n, each in zip(x.shape, slices(**bounds))]
    ordered = [each[::-1] if each.step < 0 else each for each in ranges]
    key = tuple(slice(r.start, r.stop, r.step) if r else slice(0, 0) for r in ordered)
    return key, [i for i, each in enumerate(ranges) if each.step < 0]


def _slice(x: Tensor, **bounds: Any) -> Tensor:
    key, flips = _forwards(x, bounds)
    return x[key].flip(flips) if flips else x[key]


def _slice_assign(x: Tensor, value: Tensor, **bounds: Any) -> Tensor:
    (key, flips), result = _forwards(x, bounds), x.clone()
    value = value.reshape(value.shape[max(value.ndim - x.ndim, 0) :])
    result[key] = value.expand(x[key].shape).flip(flips)
    return result


def _windows(x: Tensor, *, axis: int, **attrs: int) -> Tensor:
    taps = windows.reference(np.arange(x.shape[axis]), axis=0, **attrs)
    return x.index_select(axis, torch.tensor(taps.ravel())).unflatten(axis, taps.shape)


def _key(x: Tensor, positions: Tensor, axis: int) -> tuple[Tensor, ...]:
    grid = [torch.arange(n).reshape(n, *[1] * (x.ndim - 1 - i)) for i, n in enumerate(x.shape)]
    return (*grid[:axis], positions.long().clamp(0, x.shape[axis] - 1), *grid[axis + 1 :])


def _checked(indices: Tensor, *, size: int, extent: int) -> Tensor:
    """Reading a table makes PyTorch refuse an index that is out of range."""
    wrapped = torch.where(indices < 0, indices.long() + size, indices.long())
    table = torch.zeros(max(size - extent + 1, 0), dtype=torch.int64)
    return wrapped + table[torch.where(wrapped < 0, size, wrapped).flatten()].reshape(indices.shape)


def _by_nonzero(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """An integer divided by zero is zero to NumPy, and an error to PyTorch."""

    def divide(x: Tensor, y: Tensor) -> Tensor:
        if x.is_floating_point():
            return function(x, y)
        return torch.where(y == 0, 0, function(x, torch.where(y == 0, 1, y)))

    return divide


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = _by_nonzero(torch.remainder)(x, y)
    return torch.where(rest == 0, rest.copysign(y), rest) if rest.is_floating_point() else rest


def _power(x: Tensor, y: Tensor) -> Tensor:
    if not is_float(tensors.numpy_dtype(x.dtype)) and y.dtype.is_signed:
        raise UnsupportedError("PyTorch does not refuse an integer to a negative power")
    return x**y


# Any other op is PyTorch's function of the same name, or is decomposed.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: _reduction(getattr(torch, name)) for name in ("sum", "any", "all")},
    **{name: _scan(getattr(torch, name)) for name in ("cumsum", "cumprod")},
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "prod": _reduction(_product),
    "identity": torch.clone,
    "cast": lambda x, dtype: x.to(tensors.torch_dtype(dtype)),
    "bitcast": lambda x, dtype: x.view(tensors.torch_dtype(dtype)),
    "equal": torch.eq,
    "absolute": lambda x: x if x.dtype == torch.bool else x.abs(),
    "sign": lambda x: torch.where(x != x, x, x.sign()),
    "rint": torch.round,
    "cbrt": lambda x: (x.double().abs() ** (1 / 3)).copysign(x),
    "relu": lambda x: x if x.dtype == torch.bool else x.relu(),
    "reciprocal": lambda x: (
        x.reciprocal() if x.is_floating_point() else _lacks("integer reciprocal")
    ),
    "floor_divide": _by_nonzero(torch.floor_divide),
    "fmod": _by_nonzero(torch.fmod),
    "remainder": _remainder,
    "power": _power,
    "where": torch.where,
    "reshape": lambda x, shape: x.reshape(shape),
    "broadcast_to": lambda x, shape: x.expand(shape),
    "transpose": lambda x, axes: x.permute(axes),
    "concatenate": lambda *parts, axis: torch.cat(parts, axis),
    "slice": _slice,
    "slice_assign": _slice_assign,
    "matmul": _matmul,
    "sort": lambda x, axis, descending: x.sort(dim=axis, descending=descending, stable=True)[0],
    "argsort": lambda x, axis, descending: x.argsort(dim=axis, descending=descending, stable=True),
    "windows": _windows,
    "check_index": _checked,
    "gather_clamped": lambda x, positions, axis: x[_key(x, positions, axis)],
    "scatter_clamped": lambda x, updates, positions, axis, add: (
        x.index_put(_key(x, positions, axis), updates.to(x.dtype), add) if math.prod(x.shape) else x
    ),
}


def _lacks(what: str) -> Tensor:
    raise UnsupportedError(f"PyTorch has no {what}")
