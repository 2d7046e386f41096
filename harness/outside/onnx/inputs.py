"""Sizes and data that suit a model, going by what it does with each input and by its name."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from opgauge.compiler.ir import Array, Shape
from opgauge.compiler.onnx.importer import symbols_of
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.errors import OpgaugeError
from opgauge.harness.outside.onnx import masks

Sizes = dict[str, int]
# For the batch, and for any other size. The first two differ from each other and from 1.
LADDER = ((2, 5), (1, 1), (3, 1), (1, 2), (4, 4), (1, 8), (3, 16), (2, 37), (1, 64), (1, 130))
# If none of those fits: convolutions and pools need room, and a Reshape may hold a batch of 1.
ROOMY = ((2, 32), (1, 32), (2, 64), (1, 64), (2, 224), (1, 224))
# A decoder's first step has nothing in its cache, and each later one has one new token.
STEPS = (((1, 6), 0), ((2, 1), 9))
MAX_ELEMENTS = 2**24
MOVES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"}
MOVES |= {"Slice", "Concat", "Tile"}
# Their second operand has positions along an axis of their first.
GATHERS = {"Gather", "GatherElements", "ScatterElements", "GatherBlockQuantized"}


class Role(NamedTuple):
    kind: str = ""  # "indices", "a mask" or "lengths"
    limit: int = 0


class Inputs:
    """Draws feeds. `given` has the user's own data for some inputs, and `dims` their own sizes."""

    def __init__(
        self, graph: GraphProto, given: Mapping[str, Datum], dims: Mapping[str, int]
    ) -> None:
        stored = {tensor.name for tensor in graph.initializer}
        self.infos = [x for x in graph.input if x.name in given or x.name not in stored]
        self.given, self.dims = given, dict(dims)
        self.axes = {info.name: symbols_of(info) for info in self.infos}
        self.symbols = list({x: None for axes in self.axes.values() for x in axes if x})
        self.past = [x for x in self.symbols if re.fullmatch(r"\w*(past|cache)\w*", x.lower())]
        self.roles = _roles(graph, self.infos)
        self.masks = {x for x, role in self.roles.items() if role.kind == "a mask"} - {*given}

    @property
    def is_given(self) -> bool:
        return all(info.name in self.given for info in self.infos) and bool(self.infos)

    @property
    def own_sizes(self) -> Sizes:
        pairs = (
            zip(self.axes[name], np.shape(x)) for name, x in self.given.items() if self.axes[name]
        )
        return {symbol: size for each in pairs for symbol, size in each if symbol}

    def choices(self, rung: tuple[int, int], past: int | None = None) -> list[Sizes]:
        """Sizes with other names differ, or if the model does not run so, they are the same."""
        batch = {axes[0] for axes in self.axes.values() if len(axes) > 1}
        others = [x for x in self.symbols if x not in batch and ":" not in x]
        same = {x: rung[x not in batch] for x in self.symbols}
        apart = same | {x: rung[1] + i for i, x in enumerate(others) if 1 < rung[1] < 32}
        cached = {} if past is None else dict.fromkeys(self.past, past)
        options = [self._settled(sizes | cached) for sizes in (apart, same)]
        options = [*map(self._with_past_masked, options), *options]
        fit = (x for x in options if max(map(math.prod, self.shapes(x)), default=0) <= MAX_ELEMENTS)
        return list({tuple(x.items()): x for x in fit}.values())

    def _with_past_masked(self, sizes: Sizes) -> Sizes:
        """A decoder's mask covers its cache and its new tokens, whatever that size is called."""
        shapes = dict(zip(self.axes, self.shapes(sizes)))
        masked = {x for x, role in self.roles.items() if role.kind == "a mask" and self.axes[x]}
        taken = {x for name in self.axes.keys() - masked for x in self.axes[name]}
        totals = {self.axes[name][-1] for name in masked} - taken - {*self.dims}
        tokens = [x[1] for name, x in shapes.items() if name not in masked and len(x) > 1]
        if not self.past or not tokens:
            return sizes
        return sizes | {x: sizes[self.past[0]] + tokens[0] for x in totals if x}

    def own_choices(self, rungs: Sequence[tuple[int, int]]) -> Iterator[Sizes]:
        """With the sizes of the user's data."""
        return (sizes | self.own_sizes for rung in rungs for sizes in self.choices(rung))

    def _settled(self, sizes: Sizes) -> Sizes:
        """Exporters name a size such as `past + 1` for what it must be."""
        sizes = {**sizes, **self.dims}
        for name in sizes.keys() - self.dims.keys():
            terms = [term.strip() for term in name.split("+")]
            if len(terms) > 1 and all(x.isdecimal() or x in sizes for x in terms):
                sizes[name] = sum(sizes[x] if x in sizes else int(x) for x in terms)
        return sizes

    def shapes(self, sizes: Sizes) -> list[Shape]:
        dims = ((self.axes[x.name], x.type.tensor_type.shape.dim) for x in self.infos)
        return [tuple(sizes[s] if s else d.dim_value for s, d in zip(*each)) for each in dims]

    def feeds(
        self,
        sizes: Sizes,
        rng: np.random.Generator,
        turn: int = 0,
        tame: int = 0,
        names: Container[str] | None = None,
        style: str = "",
    ) -> dict[str, Datum]:
        """`style` is that of the masks. With `tame` 1 or 2, fewer models refuse the data."""
        feeds = {}
        length = max((n for shape in self.shapes(sizes) for n in shape[1:2]), default=1)
        for info, shape in zip(self.infos, self.shapes(sizes)):
            name, role = info.name, self.roles[info.name]
            if names is not None and name not in names:
                continue
            own: Datum = self.given.get(name)
            fits = name in self.given and (not self.axes[name] or np.shape(own) == shape)
            if fits and (sizes.items() >= self.own_sizes.items() or role.kind != "lengths"):
                feeds[name] = own
            elif name in self.given and np.size(own) and role.kind not in ("a mask", "lengths"):
                feeds[name] = _refitted(np.asarray(own), shape)
            elif not info.type.HasField("tensor_type"):
                feeds[name] = _container(name, info.type, rng)
            elif not info.type.tensor_type.HasField("shape"):
                raise OpgaugeError(f"the input {name!r} has no shape, so give its data")
            elif role.kind == "a mask":
                dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
                feeds[name] = masks.drawn_mask(shape, rng, turn, style).astype(dtype)
            else:
                role = role._replace(limit=length) if role.kind == "lengths" else role
                # A few floats beside other inputs are settings, such as scales and rates.
                is_setting = len(self.infos) > 1 and len(shape) < 2 and math.prod(shape) < 5
                code = info.type.tensor_type.elem_type
                feeds[name] = _drawn(code, shape, role, rng, tame or is_setting * (turn < 4))
        return feeds

    def has_long_mask(self, sizes: Sizes) -> bool:
        shapes = (x for info, x in zip(self.infos, self.shapes(sizes)) if info.name in self.masks)
        return any(shape[-1:] >= (masks.MIN_LENGTH,) for shape in shapes)

    def describe(self) -> str:
        def words(info: ValueInfoProto) -> str:
            kind, limit = self.roles[info.name]
            if kind == "a mask" and all(x.dim_value == 1 for x in info.type.tensor_type.shape.dim):
                kind = "true and false in turn"
            below = f" below {limit:,}" if limit else ""
            return "as given" if info.name in self.given else f"{kind}{below}" or "random"

        groups = defaultdict(list)
        for info in self.infos:
            groups[words(info)].append(info.name)
        return "; ".join(f"{_few(names)}: {what}" for what, names in groups.items()) or "none"


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def in_words(sizes: Sizes, style: str = "") -> str:
    named = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return " and ".join(filter(None, (named, style)))


def _refitted(array: Array, shape: Shape) -> Array:
    """Each axis is cut short, or repeated."""
    return np.array(array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape)))])


def _roles(graph: GraphProto, infos: Sequence[ValueInfoProto]) -> dict[str, Role]:
    readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
    shapes = {x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input}
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        for position, name in enumerate(node.input):
            readers[name].append((node, position))
        if node.op_type == "Constant" and node.attribute and node.output:
            shapes[node.output[0]] = list(node.attribute[0].t.dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input:
            shapes[node.output[0]] = shapes.get(node.input[0], [])

    def role(info: ValueInfoProto) -> Role:
        code, names, limits = info.type.tensor_type.elem_type, [info.name], []
        is_whole = code in (TensorProto.INT32, TensorProto.INT64)
        is_mask = masks.is_mask(info.name) and code != TensorProto.STRING
        is_mask |= code == TensorProto.BOOL
        for name in names:
            for node, position in readers[name] if is_whole else ():
                if node.op_type in MOVES and (position == 0 or node.op_type == "Concat"):
                    names += {*node.output} - {*names}
                elif node.op_type in GATHERS and position == 1:
                    axis = next((x.i for x in node.attribute if x.name == "axis"), 0)
                    limits.append([*shapes.get(node.input[0], ())[axis:], 0][0] or 1)
                elif node.op_type == "EmbedLayerNormalization" and position < 2:
                    limits.append([*shapes.get(node.input[2 + 2 * position], ()), 1][0])
                is_mask |= name != info.name and (node.op_type, position) == ("Sub", 1)
        if limits:
            return Role("indices", min(limits))
        is_length = is_whole and "len" in info.name.lower()
        return Role("a mask" if is_mask else "lengths" * is_length)

    return {info.name: role(info) for info in infos}


def _drawn(code: int, shape: Shape, role: Role, rng: np.random.Generator, tame: int) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if code == TensorProto.STRING:
        data = rng.choice(np.array(["a", "Two words", "1.5", "", "a"][: 5 - 2 * tame]), shape)
    elif role.kind == "indices":
        data = rng.integers(role.limit, size=shape)
    elif role.kind == "lengths":
        data = rng.integers(1, role.limit + 1, shape) if not tame > 1 else np.ones(shape)
        data.flat[:1] = role.limit if tame < 2 else 1
    elif "int" in dtype.name:
        data = rng.integers(
            *((0, 8 if dtype.name != "uint8" else 256), (1, 2), (0, 1))[tame], shape
        )
    else:
        data = rng.uniform(0.5, 1, shape) if tame else rng.normal(size=shape)
    return np.asarray(data).astype(dtype)


def _container(name: str, kind: TypeProto, rng: np.random.Generator) -> Datum:
    if kind.HasField("optional_type"):
        return _container(name, kind.optional_type.elem_type, rng)
    if kind.HasField("sequence_type"):
        return [_container(name, kind.sequence_type.elem_type, rng) for _ in range(3)]
    if not kind.HasField("tensor_type"):
        raise OpgaugeError(f"the input {name!r} is not made of tensors, so give its data")
    shape = tuple(dim.dim_value or 2 for dim in kind.tensor_type.shape.dim)
    return _drawn(kind.tensor_type.elem_type, shape, Role(), rng, 0)
