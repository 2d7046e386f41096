"""Running a whole model with its inner values shown, replaced or shaken."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import count

import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from opgauge.compiler.ir import Array
from opgauge.compiler.ops.onnx.protos import ELEMENT_TYPES
from opgauge.compiler.ops.onnx.scopes import draws, random_nodes, reads
from opgauge.compiler.ops.onnx.session import Datum, Session
from opgauge.harness.outside.onnx.inputs import MOVES
from opgauge.harness.outside.onnx.masks import MASKED

WEIGHTS = 1024  # ONNX Runtime must see the data of a shorter tensor, which may decide a shape
# These round nothing, so there is no need to shake their results.
EXACT = (MOVES - {"Cast"}) | {"Constant", "ConstantOfShape", "Gather", "GatherND", "Split", "Pad"}
EXACT |= {"GatherElements", "Where", "Relu", "Neg", "Abs", "Max", "Min", "Clip", "MaxPool", "Floor"}
OWN = "/opgauge."  # in the name of each value that we add


def add_seeds(model: ModelProto, like: ModelProto | None = None) -> None:
    """Gives each random op a seed of its own, or that of its counterpart in a model that has some.

    That is the op with the same result or name, or else the next one that is left.
    """
    nodes = random_nodes(model)
    spare, seeds = dict(enumerate(random_nodes(like) if like else ())), dict[int, int]()
    for key in (lambda x: x.output[0], lambda x: x.name or id(x), lambda x: None):
        for at, node in enumerate(nodes):
            found = (i for i, other in spare.items() if key(other) == key(node))
            if at not in seeds and (i := next(found, None)) is not None:
                seeds[at] = i
                del spare[i]
    for at, node in enumerate(nodes):
        if all(item.name != "seed" for item in node.attribute):
            seed = 7919 * (1 + seeds.get(at, at + 1000 * bool(like)))
            value = seed if node.op_type == "Dropout" else float(seed)
            node.attribute.append(helper.make_attribute("seed", value))


def is_weight(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) > WEIGHTS and tensor.data_type in ELEMENT_TYPES.values()


def frame_of(model: ModelProto) -> ModelProto:
    """The model with its weights as inputs, so that it is cheap to copy and to load."""
    graph = model.graph
    frame = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    frame.functions.extend(model.functions)
    for part in ("node", "output", "value_info", "sparse_initializer"):
        getattr(frame.graph, part).extend(getattr(graph, part))
    heavy = {x.name: x for x in graph.initializer if is_weight(x)}
    frame.graph.initializer.extend(x for x in graph.initializer if x.name not in heavy)
    frame.graph.input.extend(x for x in graph.input if x.name not in heavy)
    for x in heavy.values():
        frame.graph.input.append(helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    return frame


class Bench:
    """`noise` has, by element type, the largest relative change that shaking makes to a value."""

    def __init__(
        self, model: ModelProto, like: "Bench | None" = None, noise: Mapping[str, float] = {}
    ) -> None:
        self.frame, self.noise = frame_of(model), noise
        add_seeds(self.frame, like.frame if like else None)
        heavy = filter(is_weight, model.graph.initializer)
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in heavy}
        self.outputs = [info.name for info in model.graph.output]
        self.makers = {x: node for node in self.frame.graph.node for x in node.output if x}
        self.drawn = [x for x, node in self.makers.items() if draws(node)]
        self.is_random = bool(random_nodes(self.frame))
        self.draws_inside = len(random_nodes(self.frame)) > sum(map(draws, self.frame.graph.node))
        self._sessions: dict[object, Session] = {}
        self._seeds = count(1)

    def run(
        self,
        feeds: Mapping[str, Datum],
        shown: Collection[str] = (),
        given: Mapping[str, Array] = {},
        *,
        shaken: bool = False,
    ) -> dict[str, Datum]:
        """The outputs and the `shown` values. Readers of a `given` value get the given data."""
        names, key = list(dict.fromkeys((*self.outputs, *shown))), (tuple(shown), *given, shaken)
        # A session draws other numbers each time.
        drawn = self.draws_inside or (self.is_random and not given.keys() >= {*self.drawn})
        if drawn or key not in self._sessions:
            self._sessions[key] = Session(self._variant(names, given, shaken).SerializeToString())
        return dict(zip(names, self._sessions[key]({**self.weights, **feeds, **given})))

    def masks_a_row(self, feeds: Mapping[str, Datum]) -> bool:
        """Whether a softmax has nothing left to attend to. What it gives then is an accident."""
        scores = [x.input[0] for x in self.frame.graph.node if x.op_type == "Softmax"]
        found = self.run(feeds, [x for x in scores if x in self.makers])
        return any((found[x] < MASKED).all(-1).any() for x in scores if x in self.makers)

    @cached_property
    def _infos(self) -> dict[str, tuple[str, list[int | str | None]]]:
        """The type of each value, and its shape as far as the runtime can tell without data."""
        session = Session(self._variant([*self.makers], {}, False).SerializeToString()).session
        infos = (*session.get_inputs(), *session.get_outputs())
        return {x.name: (x.type.removeprefix("tensor(")[:-1], x.shape) for x in infos}

    @property
    def types(self) -> dict[str, str]:
        return {name: kind for name, (kind, _) in self._infos.items()}

    @cached_property
    def _rounded(self) -> dict[str, str]:
        """The values to shake. Those that follow from shapes may decide shapes and indices."""
        fed = {x.name for x in self.frame.graph.input}
        for node in self.frame.graph.node:
            if node.op_type not in ("Shape", "Size") and not fed.isdisjoint(reads(node)):
                fed.update(node.output)
        found, types, whole = {}, self.types, set[str]()
        for node in reversed(self.frame.graph.node):
            rounds = node.op_type == "Cast" and types[node.output[0]] not in self.noise
            if fed.isdisjoint(node.output) and (rounds or not whole.isdisjoint(node.output)):
                whole.update(node.input)
        for name, (kind, shape) in self._infos.items():
            node, sizes = self.makers.get(name), [n if type(n) is int else WEIGHTS for n in shape]
            exact = node.op_type in EXACT if node else name in self.weights
            is_data = name in fed or (name not in whole and math.prod(sizes) > 8)
            if kind in self.noise and not exact and is_data:
                found[name] = kind
        return found

    def _variant(self, names: list[str], given: Mapping[str, Array], shaken: bool) -> ModelProto:
        """A value that is made as `x` is read as `x`, but on the way there it may be replaced."""
        if names == self.outputs and not given and not shaken:
            return self.frame
        model, rounded = ModelProto(), self._rounded if shaken else {}
        model.CopyFrom(self.frame)
        graph = model.graph
        del graph.node[:], graph.output[:]
        read = {x: x + OWN + "read" for x in rounded if x in given or x not in self.makers}
        for name, array in given.items():
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, None))
        for name, new in read.items():
            graph.node.extend(self._shaking(name, new, rounded[name]))
        for old in self.frame.graph.node:
            node = graph.node.add()
            node.CopyFrom(old)
            node.input[:] = [read.get(x, x) for x in old.input]
            for at, name in enumerate(old.output):
                made = name + OWN + "made" if name in given else name
                node.output[at] = made + OWN + "still" if name in rounded else made
                if name in rounded:
                    graph.node.extend(self._shaking(node.output[at], made, rounded[name]))
        graph.output.extend(ValueInfoProto(name=x + (OWN + "made") * (x in given)) for x in names)
        return model

    def _shaking(self, source: str, result: str, kind: str) -> list[NodeProto]:
        """Whole numbers stay as they are: they are masks, counts and infinities, and are exact."""
        nodes: list[NodeProto] = []

        def add(op_type: str, *operands: str, **attrs: float) -> str:
            name = f"{result}{OWN}{len(nodes)}"
            nodes.append(helper.make_node(op_type, operands, [name], **attrs))  # type: ignore[arg-type]
            return name

        code, size = getattr(onnx.TensorProto, kind.upper()), self.noise[kind]
        wide = TensorProto.DOUBLE if kind == "double" else TensorProto.FLOAT
        x = source if code == wide else add("Cast", source, to=wide)
        inexact = add("Cast", add("Greater", x, add("Floor", x)), to=wide)
        noise = add("RandomUniformLike", x, low=-size, high=size, seed=float(next(self._seeds)))
        y = add("Mul", x, add("Exp", add("Mul", noise, inexact)))
        if code != wide:
            add("Cast", y, to=code)
        nodes[-1].output[0] = result
        return nodes
