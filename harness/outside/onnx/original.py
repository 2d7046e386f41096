"""An ONNX model as its user has it, with any data and sizes that they gave."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from opgauge.compiler.ir import Graph, TensorType
from opgauge.compiler.onnx import from_onnx, to_onnx
from opgauge.compiler.onnx.exporter import serialised
from opgauge.compiler.onnx.importer import by_name, symbolic_sizes, symbols_of
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops.onnx.nodes import lacking
from opgauge.compiler.ops.onnx.scopes import all_nodes, random_nodes
from opgauge.compiler.ops.onnx.session import Datum, Session
from opgauge.compiler.ops.reference import Feeds, check_feed
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.context import current_case
from opgauge.harness.isolation.workers import Died, Raised, Sandbox
from opgauge.harness.outside.bridge import ForeignPass
from opgauge.harness.outside.onnx import sizes as other_sizes
from opgauge.harness.outside.onnx.bench import Bench, add_seeds, frame_of
from opgauge.harness.outside.onnx.comparing import PATIENCE, Comparer
from opgauge.harness.outside.onnx.inputs import LADDER, ROOMY, Inputs, Sizes, in_words
from opgauge.harness.outside.onnx.masks import HOLES, LEFT, taking_lengths
from opgauge.harness.outside.onnx.places import Changes, Place, Seen, excerpt, observe
from opgauge.harness.outside.onnx.reproducer import write_script
from opgauge.harness.outside.original import (
    Comparison,
    Difference,
    Excerpt,
    Leeway,
    Original,
    Say,
    Sized,
)
from opgauge.harness.outside.script import Closeness
from opgauge.harness.programs.excerpts import MAX_OPS
from opgauge.harness.programs.neighbours import elements

# The oracle judges a model with up to this many elements, in weights and values.
MAX_ELEMENTS = 2**20
MAX_KINDS = 48  # of place, for which an excerpt is cut


class UserModel(Original[ModelProto]):
    def __init__(
        self,
        model: ModelProto,
        inputs: Feeds | None = None,
        dims: Mapping[str, int] | None = None,
        name: str = "the model",
    ) -> None:
        self.model, self.name = wellformed(model), name
        for tensor in model.graph.initializer:
            if tensor.data_location == TensorProto.EXTERNAL:
                raise OpgaugeError(f"the data of {tensor.name!r} is in another file; load that too")
        infos = {info.name: info for info in model.graph.input}
        given = {k: _checked(infos[k], x) for k, x in by_name(model.graph, inputs).items()}
        self.inputs = Inputs(self.model.graph, given, {})
        self.inputs.dims = symbolic_sizes(self.inputs.infos, {}, dims)
        sizes = dict(self.inputs.dims)
        for key in (key for key in given if self.inputs.axes[key]):
            for symbol, size in zip(self.inputs.axes[key], np.shape(given[key])):
                if symbol and sizes.setdefault(symbol, size) != size:
                    raise OpgaugeError(
                        f"{symbol} is {size} in the input {key!r}, not {sizes[symbol]}"
                    )
        self.ran: list[tuple[Sizes, dict[str, Datum]]] = []

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(current_case().next_seed())

    @property
    def data(self) -> str:
        return self.inputs.describe()

    def whole(self, **options: bool) -> Sized:
        errors = []
        for sizes in {
            tuple(x.items()): x for x in self.inputs.own_choices(LADDER + ROOMY)
        }.values():
            try:
                return self._at(sizes, **options)
            except OpgaugeError as error:
                where = self.name + f", with {in_words(sizes)}" * bool(sizes)
                error.args = (f"{where}: {error}",)
                errors.append(error)
                if isinstance(error, UnsupportedError):
                    break
        raise errors[0] if errors else OpgaugeError(f"the inputs of {self.name} are too large")

    def _at(self, sizes: Sizes, style: str = "", /, **options: bool) -> Sized:
        names = [x for x, role in self.inputs.roles.items() if role.kind or x in self.inputs.given]
        data = self.inputs.feeds(sizes, self.rng, names=names, style=style)
        graph = from_onnx(self.model, data, dims=sizes, **options)
        return Sized(graph, data, in_words(sizes, style))

    def graphs(self) -> Iterator[Sized]:
        work = sum(bool(node.input) for node in all_nodes(self.model.graph))
        is_small = work <= MAX_OPS and len(serialised(self.model)) < 4 * MAX_ELEMENTS
        if not is_small and self.runs:
            return
        try:
            first = self.whole(keep_opset=True, opaque=False)
        except OpgaugeError:
            if self.runs:
                return
            raise
        if elements(first.graph) > MAX_ELEMENTS and self.runs:
            return
        other_sizes.exports_as(first.graph, self.model)
        yield first
        at = partial(self._at, keep_opset=True, opaque=False)
        yield from other_sizes.others(self.model, first.graph, self.inputs, at, LADDER[1:7])

    def masked(self, after: ModelProto) -> Iterator[Sized]:
        sizes = next(filter(self.inputs.has_long_mask, self.inputs.own_choices(LADDER)), None)
        if sizes is None or taking_lengths(after, self.inputs.masks):
            return
        masks_a_row = Sandbox(lambda feeds: Bench(self.model).masks_a_row(feeds))
        for style in (HOLES, LEFT):
            with suppress(OpgaugeError, Raised, Died):
                sized = self._at(sizes, style, keep_opset=True, opaque=False)
                feeds = {**self.inputs.feeds(sizes, self.rng), **sized.inputs}
                if style == HOLES or not masks_a_row(feeds):
                    other_sizes.exports_as(sized.graph, self.model)
                    yield sized

    @cached_property
    def runs(self) -> bool:
        with suppress(Raised, Died):
            return Sandbox(lambda: bool(Session(frame_of(self.model).SerializeToString())))()
        return False

    def compare(
        self, before: ModelProto, after: ModelProto, leeway: Leeway, progress: Say
    ) -> Comparison:
        comparer = Comparer((before, after), self.inputs, leeway, self.rng)
        self.ran = comparer.ran
        found, kinds = comparer.compare(progress), lacking(before.graph.node)
        count = sum(bool(lacking([node])) for node in before.graph.node)
        opaque = [f"Opaque ops: {count} ({', '.join(kinds)})."] * bool(kinds)
        return found._replace(remarks=[*opaque, *found.remarks])

    def excerpts(
        self,
        before: ModelProto,
        after: ModelProto,
        apply: Callable[[ModelProto], ModelProto],
        progress: Say,
    ) -> tuple[list[Excerpt], int]:
        changes, found = Changes(before, after), list[Excerpt]()
        kinds, first = changes.kinds(), self.ran[0]
        apart = [run for run in self.ran if all(n != first[0][k] for k, n in run[0].items())]
        try:
            seen = Sandbox(partial(observe, before, [first, *apart[:1]]), PATIENCE)()
        except (Raised, Died):
            return [], len(changes.places)
        for number, alike in enumerate(kinds[:MAX_KINDS], 1):
            progress(f"cutting an excerpt for kind of place {number} of {len(kinds)}")
            place = min(alike, key=lambda each: sum(changes.weights_of(each.nodes)))
            shows = partial(_shows, place, apply)
            for nodes in changes.around(place):
                if (part := _part(changes, nodes, seen)) and shows(part.graph):
                    where = changes.nodes[place.nodes[-1]].name or place.value
                    found.append(Excerpt(part, where, len(alike), shows))
                    break
        return found, len(changes.places)

    def reproducer(
        self,
        before: ModelProto,
        passes: Sequence[ForeignPass],
        difference: Difference,
        folder: Path,
    ) -> Path | None:
        if not all(isinstance(x, np.ndarray) for x in difference.feeds.values()):
            return None
        if random_nodes(before):
            before = ModelProto.FromString(before.SerializeToString())
            add_seeds(before)
        feeds = difference.feeds or self.inputs.feeds(
            next(self.inputs.own_choices(LADDER)), self.rng
        )
        closeness = Closeness(*difference.closeness)
        return write_script(passes, before, feeds, folder, closeness, not difference.problem)


def _checked(info: ValueInfoProto, feed: Datum) -> Datum:
    if isinstance(feed, TensorProto):
        feed = numpy_helper.to_array(feed)
    if not (kind := info.type.tensor_type).elem_type:
        return feed
    if kind.elem_type == TensorProto.STRING:
        return np.asarray(feed, object)
    try:
        shape = np.shape(feed)
    except ValueError as error:
        raise OpgaugeError(f"input {info.name!r} is not an array: {error}") from None
    if kind.HasField("shape"):
        if len(shape) != len(symbols := symbols_of(info)):
            problem = f"has rank {len(symbols)}, but got the shape {list(shape)}"
            raise OpgaugeError(f"the input {info.name!r} {problem}")
        shape = tuple(n if s else d.dim_value for n, s, d in zip(shape, symbols, kind.shape.dim))
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
    return check_feed(info.name, TensorType(dtype, shape), feed)


def _part(changes: Changes, nodes: set[int], seen: Mapping[str, Seen]) -> Sized | None:
    with suppress(KeyError, OpgaugeError):
        model, data = excerpt(changes, nodes, seen)
        graph = from_onnx(model, data, keep_opset=True)
        return Sized(graph, {name: x for name, x in data.items() if seen[name].data is not None})
    return None


def _shows(place: Place, apply: Callable[[ModelProto], ModelProto], graph: Graph) -> bool | None:
    """Whether the passes do to the place in this excerpt what they do to it in the model."""
    with suppress(OpgaugeError):
        changes = Changes(model := to_onnx(graph), apply(model))
        became = changes.now.get(place.value)
        is_alike = place.became is None or place.became in (
            [became] if became else changes.now.values()
        )
        return (changes.makers.get(place.value) in changes.changed and is_alike) or None
    return None
