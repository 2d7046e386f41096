"""An op in terms of prims, and those in terms of our own ops, whose rounding the oracle knows.

Only the width of a bound comes from here. PyTorch's decompositions have faults of their own, so
the expected value is always the eager kernel's.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from opgauge.compiler import ops
from opgauge.compiler.ir import Node, Operand, TensorType, Value
from opgauge.compiler.ir.types import is_inexact
from opgauge.errors import OpgaugeError
from opgauge.harness.outside.torch import tensors

aten, prims = torch.ops.aten, torch.ops.prims
NodeOf = Callable[[OpOverload, Sequence[Any], Mapping[str, Any]], Node]


class Overload(Protocol):
    name: str

    def results(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[torch.Tensor]: ...

    def types(
        self, operands: Sequence[Operand], attrs: Mapping[str, Any], *, trusted: bool
    ) -> list[TensorType]: ...


def _convolution(x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value:
    strides, padding, dilations, transposed, _, groups = rest
    if transposed or x.ndim != 4 or len(padding) != 2:
        raise OpgaugeError("only a plain convolution of images is ours")
    sides = [(n, n) for n in padding]
    result = ops.conv2d(
        x, weight, strides=strides, padding=sides, dilations=dilations, groups=groups
    )
    return result if bias is None else result + ops.reshape(bias, (-1, 1, 1))


def _along(op: ops.Op) -> Callable[..., Value]:
    return lambda x, dims, **_: op(x, axis=tuple(dims))


# An elementwise prim that is not here has the same name as ours.
_RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_RENAMED |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_RENAMED |= {"ge": "greater_equal", "round": "rint", "clone": "identity"}
_OURS: dict[OpOverload, Callable[..., Value]] = {
    prims.convert_element_type.default: lambda x, dtype: x.astype(tensors.numpy_dtype(dtype)),
    aten.view.dtype: lambda x, dtype: ops.bitcast(x, tensors.numpy_dtype(dtype)),
    prims.cat.default: lambda parts, dim: ops.concatenate(parts, dim),
    prims.sum.default: _along(ops.sum),
    prims.prod.default: _along(ops.prod),
    prims.amax.default: _along(ops.max),
    prims.amin.default: _along(ops.min),
    prims.var.default: lambda x, dims, correction=1, **_: ops.var(x, tuple(dims), ddof=correction),
    aten.argmax.default: ops.argmax,
    aten.argmin.default: ops.argmin,
    aten.cumsum.default: lambda x, dim, **_: ops.cumsum(x, dim),
    aten.cumprod.default: lambda x, dim, **_: ops.cumprod(x, dim),
    aten.mm.default: ops.matmul,
    aten.bmm.default: ops.matmul,
    aten.convolution.default: _convolution,
}
# With integers, PyTorch's rules for these are not NumPy's.
_FOR_FLOATS = ("divide", "power", "remainder", "fmod", "reciprocal")


def _ours(overload: OpOverload) -> Callable[..., Value] | None:
    if overload.namespace != "prims" or overload in _OURS:
        return _OURS.get(overload)
    name = _RENAMED.get(stem := overload._opname, stem)
    op = ops.OPS.get(name) or ops.ALIASES.get(name)
    return (lambda *operands, **_: op(*operands)) if op and op.elementwise else None


class _NotPure(Exception):
    """A decomposition works on memory and not on values, so its op stays whole."""


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, node_of: NodeOf) -> None:
        super().__init__()
        self.node_of = node_of
        self.values: dict[torch.Tensor, Value] = {}
        self.open: list[OpOverload] = []

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable or "as_strided" in func._opname or "empty" in func._opname:
            raise _NotPure
        if (ours := _ours(func)) is None and (parts := self.apart(func, args, kwargs)) is not None:
            return parts
        returned = func(*args, **kwargs)
        if results := [x for x in tree_leaves(returned) if isinstance(x, torch.Tensor)]:
            args, kwargs = tree_map_only(torch.Tensor, self.value, (args, kwargs))
            found = ours and _applied(ours, args, kwargs, results[0])
            self.values.update(zip(results, found or self.node_of(func, args, kwargs).outputs))
        return returned

    def apart(self, func: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        # Nearest neighbours only move data, but their parts work out positions in floats.
        if func in self.open or func.is_view or "nearest" in func._opname:
            return None
        self.open.append(func)
        try:
            with self, suppress(Exception):  # then the op is probed as a whole
                parts = decomposition_table.get(func, func.decompose)(*args, **kwargs)
                return None if parts is NotImplemented else parts
            return None
        finally:
            self.open.pop()

    def value(self, tensor: torch.Tensor) -> Value:
        if tensor in self.values:
            return self.values[tensor]
        raise _NotPure


def _applied(
    ours: Callable[..., Value], args: Sequence[Any], kwargs: Mapping[str, Any], result: torch.Tensor
) -> list[Value] | None:
    try:
        found = ours(*args, **kwargs)
    except (OpgaugeError, TypeError):
        return None
    differs = found.node and found.node.op in _FOR_FLOATS and not is_inexact(found.dtype)
    return [found] if found.type == tensors.type_of(result) and not differs else None


def through_prims(
    op: Overload,
    operands: Sequence[Any],
    attrs: Mapping[str, Any],
    node_of: NodeOf,
    *,
    in_place: bool,
) -> list[Value] | None:
    """The results of the op, or None if it has no parts. In place, they take the first's dtype."""
    recorder = _Recorder(node_of)
    try:
        wanted = op.types(operands, attrs, trusted=True)
        fakes = [tensors.fake(x.type) if isinstance(x, Value) else x for x in operands]
        with tensors.quietly(), tensors.fake_mode():
            recorder.values.update(x for x in zip(fakes, operands) if isinstance(x[1], Value))
            with recorder:
                found = list(map(recorder.value, op.results(fakes, attrs)))
    except Exception:
        return None
    if [x.type for x in found] != wanted:
        return None
    if in_place:
        fits = len(found) == 1 and found[0].shape == operands[0].shape
        return [found[0].astype(operands[0].dtype)] if fits else None
    made = [ops.OPS[x.node.op] for x in found if x.node is not None and x not in operands]
    return None if any(each.name == op.name for each in made) else found
