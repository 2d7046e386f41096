"""Running a graph with NumPy, op by op. This defines what every target must compute."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ops.attrs import is_scalar
from opgauge.compiler.ops.definition import OPS
from opgauge.compiler.ops.elementwise import literal_as, result_type
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.ops.transcendental import NegativePowerError
from opgauge.errors import OpgaugeError

# Arrays in input order, or by input name.
Feeds: TypeAlias = Sequence[Any] | Mapping[str, Any]
# What an op raises, on every target, for data that it refuses.
DATA_ERRORS = (IndexError, NegativePowerError, np.linalg.LinAlgError)


def evaluate(graph: Graph, feeds: Feeds) -> tuple[Array, ...]:
    """The outputs, each in memory of its own."""
    outputs = set(graph.outputs)
    last_reader = {x: node for node in graph.nodes for x in (*node.values, *node.outputs)}
    check_memory((value.type for value in graph.outputs), f"graph {graph.name!r}")
    values = dict(zip(graph.inputs, check_feeds(graph, feeds)))
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if not OPS[node.op].is_view:
                check_memory((value.type for value in node.outputs), node.op)
            _run(node, values)
            for value in (*node.values, *node.outputs):
                if last_reader[value] is node and value not in outputs:
                    values.pop(value, None)
    return tuple(values[output].copy() for output in graph.outputs)


def evaluate_all(graph: Graph, feeds: Feeds) -> dict[Value, Array]:
    """Every value of the graph. They may share memory with each other and with the feeds."""
    stored = (x.type for node in graph.nodes if not OPS[node.op].is_view for x in node.outputs)
    check_memory(stored, f"graph {graph.name!r}")
    values: dict[Value, Array] = {}
    evaluate_values(graph, check_feeds(graph, feeds), values)
    return values


def evaluate_values(graph: Graph, feeds: Sequence[Any], known: dict[Value, Array]) -> list[Array]:
    """The outputs, for feeds that are known to fit, with no checks and no copies.

    `known` collects the values, and the ops whose results it already has are not run again.
    """
    if known and any(known.get(x, feed) is not feed for x, feed in zip(graph.inputs, feeds)):
        known = {}  # the inputs have changed places
    known.update(zip(graph.inputs, feeds))
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.outputs[0] not in known:
                _run(node, known)
    return [known[output] for output in graph.outputs]


def _run(node: Node, values: dict[Value, Array]) -> None:
    operands = [values[x] if isinstance(x, Value) else x for x in node.inputs]
    values.update(zip(node.outputs, evaluate_node(node, operands)))


def evaluate_node(node: Node, operands: Sequence[Any]) -> list[Array]:
    return as_results(OPS[node.op].reference(*operands, **node.attrs))


def as_results(returned: Any) -> list[Array]:
    """What a reference or library routine returned, as a list of arrays."""
    several = isinstance(returned, tuple | list)
    return [np.asarray(result) for result in (returned if several else [returned])]


def check_feeds(graph: Graph, feeds: Feeds) -> list[Array]:
    """One array for each input, of exactly its dtype and shape. Nothing is converted silently."""
    names = [graph.names[value] for value in graph.inputs]
    if isinstance(feeds, Mapping):
        check_feed_names(graph, feeds)
        for name in names:
            if name not in feeds:
                raise OpgaugeError(f"graph {graph.name!r} got no data for its input {name!r}")
        feeds = [feeds[name] for name in names]
    if len(feeds) != len(names):
        wanted = f"{len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)})"
        raise OpgaugeError(f"graph {graph.name!r} takes {wanted}, but got {len(feeds)}")
    return [check_feed(*each) for each in zip(names, (v.type for v in graph.inputs), feeds)]


def check_feed_names(graph: Graph, feeds: Mapping[str, Any]) -> None:
    names = dict.fromkeys(graph.names[value] for value in graph.inputs)
    for name in feeds:
        if name not in names:
            raise OpgaugeError(f"graph {graph.name!r} has no input {name!r}; it has {[*names]}")


def check_feed(name: str, expected: TensorType, feed: Any) -> Array:
    if is_scalar(feed) and not isinstance(feed, np.generic):
        weak_fit = result_type(expected, feed) == expected.dtype
        feed = literal_as(feed, expected.dtype) if weak_fit else feed
    if hasattr(feed, "mask"):
        raise OpgaugeError(f"input {name!r} is a masked array; fill it first")
    try:
        array = np.asarray(feed)
    except (TypeError, ValueError) as error:
        raise OpgaugeError(f"input {name!r} is not an array: {error}") from None
    actual = TensorType(array.dtype.newbyteorder("="), array.shape)
    if actual != expected:
        raise OpgaugeError(f"input {name!r} must be {expected}, but got {actual}")
    return array if array.dtype.isnative and array.flags.aligned else array.astype(expected.dtype)
