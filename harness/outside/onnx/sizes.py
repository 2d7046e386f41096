"""One model as graphs at several sizes, so that what a pass made of it can be run at each."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from onnx import ModelProto

from opgauge.compiler.ir import Graph
from opgauge.errors import OpgaugeError
from opgauge.harness.outside.onnx.comparing import honours
from opgauge.harness.outside.onnx.inputs import Inputs, Sizes
from opgauge.harness.outside.original import Sized
from opgauge.harness.programs.neighbours import elements

MAX_ALONE, MAX_ELEMENTS = 4, 100_000
# By the identity of a graph, the model that it was read from.
_SOURCES: dict[int, ModelProto] = {}


def exports_as(graph: Graph, model: ModelProto) -> None:
    _SOURCES[id(graph)] = model
    weakref.finalize(graph, _SOURCES.pop, id(graph), None)


def source_of(graph: Graph) -> ModelProto | None:
    return _SOURCES.get(id(graph))


def others(
    model: ModelProto,
    graph: Graph,
    inputs: Inputs,
    read: Callable[[Sizes], Sized],
    rungs: Sequence[tuple[int, int]],
) -> Iterator[Sized]:
    """Each size is also 1 while the others stay, as then it broadcasts, and all are unlike."""
    named = ((inputs.axes.get(graph.names[x], ()), x.shape) for x in graph.inputs)
    own = {symbol: size for each in named for symbol, size in zip(*each) if symbol}
    choices = [sizes for rung in rungs for sizes in inputs.choices(rung)]
    choices += [own | {symbol: 1} | inputs.dims for symbol in [*own][:MAX_ALONE]]
    choices += [{symbol: 2 + i for i, symbol in enumerate(own)} | inputs.dims]
    tried, most = [own], max(MAX_ELEMENTS, 8 * elements(graph))
    is_declared = _honours(model, own, graph)
    for sizes in choices:
        if sizes not in tried:
            tried.append(sizes)
            with suppress(OpgaugeError):
                other = read(sizes)
                fits = not is_declared or _honours(model, sizes, other.graph)
                if fits and elements(other.graph) <= most:
                    exports_as(other.graph, model)
                    yield other


def _honours(model: ModelProto, sizes: Sizes, graph: Graph) -> bool:
    return honours(model, sizes, {name: value.shape for value, name in graph.names.items()})
