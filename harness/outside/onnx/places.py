"""Where a pass changed a model, and small models that hold one such place each."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, helper

from opgauge.compiler.ir import Array, DType, Shape
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.onnx.importer import ABOUT, first_output
from opgauge.compiler.ops.onnx.scopes import draws, reads
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.harness.outside.onnx.bench import Bench, is_weight
from opgauge.harness.outside.onnx.inputs import Sizes
from opgauge.harness.outside.onnx.result import constants_of, operation, value_keys

# A longer stretch of changed nodes, as a change of layout leaves, is taken in pieces.
MAX_PLACE, MAX_WEIGHTS, PIECE = 100, 8, 5
# An excerpt has at most so many rings of other places around its own, and so many nodes.
MAX_RINGS, MAX_NODES, MAX_SHAPE_NODES = 4, 160, 48
MAX_RING_WEIGHTS = 2**20  # the pass would take long on a ring that held a table of embeddings


class Place(NamedTuple):
    """Nodes that became something else. The last gives `value`, which `became` makes now."""

    nodes: tuple[int, ...]
    value: str
    became: str | None


class Changes:
    """A node is as it was if the result has that op, on the same constants and shared names."""

    def __init__(self, before: ModelProto, after: ModelProto) -> None:
        self.model, self.nodes = before, list(before.graph.node)
        constants = constants_of(before), constants_of(after)
        self.constants = constants[0]
        heavy = filter(is_weight, before.graph.initializer)
        self.weights = {tensor.name: math.prod(tensor.dims) for tensor in heavy}
        self.makers = {x: i for i, node in enumerate(self.nodes) for x in node.output if x}
        self.now = {x: node.op_type for node in after.graph.node for x in node.output if x}
        self.shared = self.makers.keys() & self.now.keys() | {x.name for x in before.graph.input}
        left = Counter(self._key(node, constants[1]) for node in after.graph.node)
        self.changed: set[int] = set()
        for at, node in enumerate(self.nodes):
            left[key := self._key(node, constants[0])] -= 1
            if left[key] < 0 and node.op_type != "Constant":
                self.changed.add(at)
        self.readers = defaultdict(list)
        for at, node in enumerate(self.nodes):
            for name in reads(node):
                self.readers[name].append(at)
        keys, self.twins = value_keys(before), dict[int, int]()
        earliest: dict[Hashable, int] = {}
        for at, node in enumerate(self.nodes):
            self.twins[at] = earliest.setdefault(keys.get(first_output(node)), at)
        self.places = self._places()
        self.place_of = {at: place for place in self.places for at in place.nodes}

    def _key(self, node: NodeProto, constants: Mapping[str, Hashable]) -> Hashable:
        names = (*reads(node), *node.output)
        return operation(node), *(constants.get(x, x in self.shared and x) for x in names)

    def _places(self) -> list[Place]:
        places, covered = [], set[int]()
        for root in sorted(self.changed, reverse=True):
            if root not in covered:
                nodes = [root]
                for at in nodes:
                    inner = (x for x in reads(self.nodes[at]) if x not in self.shared)
                    sources = {self.makers.get(x) for x in inner}
                    nodes += sorted(self.changed & sources - {*nodes}, reverse=True)
                    if len(nodes) > MAX_PLACE or len(self.weights_of(nodes)) > MAX_WEIGHTS:
                        del nodes[PIECE:]
                        break
                covered.update(nodes)
                value = first_output(self.nodes[root])
                places.append(Place(tuple(sorted(nodes)), value, self.now.get(value)))
        return places[::-1]

    def weights_of(self, nodes: Iterable[int]) -> list[int]:
        read = {x for at in nodes for x in self.nodes[at].input}
        return [self.weights[x] for x in read & self.weights.keys()]

    def kinds(self) -> list[list[Place]]:
        """Alike places. Those that stand for the most nodes come first."""
        groups = defaultdict(list)
        for place in self.places:
            ops = frozenset(self.nodes[at].op_type for at in place.nodes)
            groups[ops, place.became].append(place)
        return sorted(groups.values(), key=lambda each: -sum(len(x.nodes) for x in each))

    def around(self, place: Place) -> Iterator[set[int]]:
        """The place alone, and then with more and more of what a pass may look for near it.

        That includes earlier nodes that compute the same, into which it may have merged these.
        """
        nodes, first, last = {*place.nodes}, [place.nodes], [place.nodes]
        for _ in range(MAX_RINGS + 1):
            twins = {self.twins[at] for at in nodes & self.changed} - nodes
            options = [nodes, nodes | twins] if twins else [nodes]
            yield from (each for each in options if len(each) <= MAX_NODES)
            read = (x for group in first for at in group for x in reads(self.nodes[at]))
            makers = {self.makers[x] for x in read if x in self.makers and x not in self.constants}
            results = (x for group in last for x in self.nodes[group[-1]].output)
            readers = {at for x in results for at in self.readers[x][:2]}
            first, last = (self._groups(side - nodes) for side in (makers, readers))
            if not first and not last:
                return
            nodes = nodes.union(*first, *last)

    def _groups(self, nodes: Iterable[int]) -> list[tuple[int, ...]]:
        groups = (self.place_of[at].nodes if at in self.place_of else (at,) for at in nodes)
        return [each for each in groups if sum(self.weights_of(each)) <= MAX_RING_WEIGHTS]


class Seen(NamedTuple):
    """A value in runs at two sizes. Data is kept unless it is floats, which can be drawn."""

    dtype: DType
    dims: list[int | str]
    shape: Shape
    data: Array | None


def observe(
    model: ModelProto, runs: Sequence[tuple[Sizes, Mapping[str, Datum]]]
) -> dict[str, Seen]:
    """The size of an axis that differs between the runs gets a name: an input's, if it is that."""
    bench, (sizes, feeds), (other_sizes, other_feeds) = Bench(model), runs[0], runs[-1]
    shown = [x for x in bench.makers if bench.types[x].isalnum()]
    others = {
        k: np.shape(x)
        for k, x in {**other_feeds, **bench.run(other_feeds, shown)}.items()
        if isinstance(x, np.ndarray)
    }
    names = {(size, other_sizes[name]): name for name, size in sizes.items()}
    seen = {}
    for name, x in {**feeds, **bench.run(feeds, shown)}.items():
        if isinstance(x, np.ndarray):
            pairs = zip(x.shape, others[name] if len(others[name]) == x.ndim else x.shape)
            dims = [
                a if a == b else names.setdefault((a, b), f"size{len(names)}") for a, b in pairs
            ]
            kept = None if is_float(x.dtype) and x.size > 4 else x
            seen[name] = Seen(x.dtype, dims, x.shape, kept)
    return seen


def excerpt(
    changes: Changes, chosen: set[int], seen: Mapping[str, Seen]
) -> tuple[ModelProto, dict[str, Array]]:
    """A model of these nodes, and data for its inputs. Raises KeyError for what is no tensor."""
    source, nodes = changes.model, changes.nodes
    chosen = _with_shapes(changes, {at for at in chosen if not draws(nodes[at])}, seen)
    read = {x: None for at in sorted(chosen) for x in reads(nodes[at])}
    chosen |= {changes.makers[x] for x in read if x in changes.constants and x in changes.makers}
    made = {x: None for at in sorted(chosen) for x in nodes[at].output if x}
    model = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
    for key in (key for key in ABOUT if getattr(source, key)):
        setattr(model, key, getattr(source, key))
    model.metadata_props.extend(source.metadata_props)
    model.functions.extend(source.functions)
    graph, results = model.graph, {x.name for x in source.graph.output}
    graph.name = source.graph.name or "main"
    graph.node.extend(nodes[at] for at in sorted(chosen))
    graph.initializer.extend(x for x in source.graph.initializer if x.name in read)
    stored, data = {x.name for x in graph.initializer}, {}
    graph.input.extend(x for x in source.graph.input if x.name in stored)
    graph.value_info.extend(x for x in source.graph.value_info[:1])  # only as a sign, on import
    for name in (*read, *made):
        if name not in made and name not in stored:
            side, x = graph.input, seen[name]
            data[name] = np.ones(x.shape, x.dtype) if x.data is None else x.data
        elif name in made and name not in read and (name in results or changes.readers[name]):
            side, x = graph.output, seen[name]
        else:
            continue
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        side.append(helper.make_tensor_value_info(name, code, x.dims))
    return model, data


def _with_shapes(changes: Changes, chosen: set[int], seen: Mapping[str, Seen]) -> set[int]:
    """With the arithmetic on shapes that the nodes read, if that is not too long."""
    nodes = sorted(chosen)
    for at in nodes:
        if len(nodes) > len(chosen) + MAX_SHAPE_NODES:
            break
        for name in reads(changes.nodes[at]):
            x, maker = seen.get(name), changes.makers.get(name)
            is_shape = x and x.dtype.kind in "ib" and len(x.shape) < 2 and sum(x.shape) <= 8
            if is_shape and maker is not None and maker not in nodes:
                nodes += [maker] * (name not in changes.constants)
    return {*nodes}
