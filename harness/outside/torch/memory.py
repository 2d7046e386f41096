"""What updates in place mean in a graph of values.

An op in place gives what it wrote as a new value. Any other value in the same memory is then out of
date, and is read through a `torch.reread`. So op by op, the graph gives what PyTorch gives.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opgauge.compiler.ir import Array, Graph, Node, Operand, TensorType, Value
from opgauge.compiler.ir.values import frozen
from opgauge.compiler.ops import Op, define
from opgauge.errors import UnsupportedError
from opgauge.harness.outside.torch.model import REREAD
from opgauge.harness.outside.torch.ops import definition, is_torch

Fakes = Mapping[Value, torch.Tensor]


class Reread(Op):
    """`old`, with the elements of `new` that `at` counts out. Where that is -1, nothing changed."""

    name, operands, library, numerics = REREAD, ("old", "new"), "NumPy", "exact"
    takes_complex = True

    def normal_attrs(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(attrs)

    def infer(self, old: Value, new: Value, *, at: Array) -> TensorType:
        return old.type

    def reference(self, old: Array, new: Array, *, at: Array) -> Array:
        if at.shape != old.shape:
            raise IndexError("the positions of an update are for another shape")
        return np.where(at < 0, old, new.reshape(-1)[at])


reread = define(Reread())


def touches_memory(graph: Graph) -> bool:
    """Whether its results depend on where its values lie."""
    return any(
        node.op in (REREAD, "aten.as_strided") or (is_torch(node) and definition(node.op).writes)
        for node in graph.nodes
    )


def storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def written_storages(graph: Graph, fakes: Fakes) -> set[int]:
    calls = (node for node in graph.nodes if is_torch(node))
    found = (x for node in calls for x in definition(node.op).written(node.inputs, node.attrs))
    return {storage(fakes[value]) for value in found}


def resolved(graph: Graph, fakes: Fakes, also: Sequence[Value] = ()) -> Graph:
    """With every read up to date. `also` become outputs, as they are at the end."""
    nodes: list[Node] = []
    now = {value: value for value in graph.inputs}
    missed: dict[Value, list[tuple[torch.Tensor, Value]]] = {}

    def updated(value: Value, tensor: torch.Tensor, new: Value) -> Value:
        at = _positions(fakes[value], tensor)
        if new.shape == at.shape and (at.ravel() == np.arange(at.size)).all():
            return new
        if (at >= 0).any():
            nodes.append(Node(REREAD, (now[value], new), {"at": frozen(at)}, [value.type]))
            return nodes[-1].output
        return now[value]

    def read(value: Value) -> Value:
        while value.node is not None and value.node.op == REREAD:
            value = value.node.values[0]
        for tensor, new in missed.pop(value, ()):
            now[value] = updated(value, tensor, new)
        return now[value]

    for node in (each for each in graph.nodes if each.op != REREAD):
        copy = node.replace(inputs=[read(x) if isinstance(x, Value) else x for x in node.inputs])
        nodes.append(copy)
        earlier = list(now) if is_torch(node) and touches_memory(Graph("", (), (node,), ())) else []
        now.update(zip(node.outputs, copy.outputs))
        written = definition(node.op).written(node.inputs, node.attrs) if earlier else []
        homes = {storage(fakes[x]) for x in written}
        for old, new in zip(node.outputs, copy.outputs):
            sharers = [x for x in earlier if storage(fakes[x]) == storage(fakes[old])]
            if storage(fakes[old]) in homes:
                for value in sharers:
                    missed.setdefault(value, []).append((fakes[old], new))
            elif sharers and not _is_plain(fakes[node.values[0]]):  # it reads the whole storage
                missed[old] = [(fakes[sharers[0]], read(sharers[0]))]
    outputs = tuple(map(read, (*graph.outputs, *also)))
    return graph.replace(nodes=tuple(nodes), outputs=outputs)


def _is_plain(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and not tensor.storage_offset())


def _positions(reader: torch.Tensor, source: torch.Tensor) -> Array:
    """For each element of `reader`, its position in `source`, or -1."""
    if reader.dtype != source.dtype:
        raise UnsupportedError("memory is read as one dtype and written as another")
    wanted, held = _addresses(reader), _addresses(source)
    table = np.full(max(wanted.max(initial=0), held.max(initial=0)) + 1, -1)
    table[held.ravel()] = np.arange(held.size)
    return np.asarray(table[wanted])


def _addresses(tensor: torch.Tensor) -> Array:
    steps = (i * n for i, n in zip(np.indices(tensor.shape, sparse=True), tensor.stride()))
    return np.asarray(sum(steps, np.full(tensor.shape, tensor.storage_offset())))
