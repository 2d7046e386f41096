"""Iteration. An iterator's position is in the log, so a rollback rewinds it."""

import operator
from collections.abc import Iterator
from typing import Any

from opgauge.compiler.tracer.numpy import indexing
from opgauge.compiler.tracer.python import records
from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import GraphBreak, Pause
from opgauge.compiler.tracer.state.factory import MAX_ITEMS, compute, describe, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    DictViewVariable,
    DynamicVariable,
    GeneratorVariable,
    IteratorVariable,
    ListVariable,
    TupleVariable,
    Variable,
)

EXHAUSTED = -1
MAX_ROWS = 32


def iterate(graph: FunctionGraph, variable: Variable) -> IteratorVariable | GeneratorVariable:
    x = records.as_tuple(graph, look(graph, variable))
    if isinstance(x, IteratorVariable | GeneratorVariable):
        return x
    if isinstance(x, DictVariable):
        x = DictViewVariable(x, "keys")
    if isinstance(x, DictViewVariable):
        graph.put(("iterators", x.owner), graph.get(("iterators", x.owner), 0) + 1)
    if isinstance(x, DynamicVariable) or (
        isinstance(x, ListVariable) and x.is_outside and len(x.value) > MAX_ITEMS
    ):
        raise Pause("the length of a loop changes, or is large")
    length(graph, x)
    return IteratorVariable(iter, (x,))


def length(graph: FunctionGraph, x: Variable) -> int:
    if isinstance(x, ListVariable | TupleVariable):
        return len(containers.items_of(graph, x))
    if isinstance(x, DictViewVariable):
        return len(containers.entries_of(graph, x.owner))
    if isinstance(x, ArrayVariable):
        return len(x.ghost)
    if isinstance(x, ConstantVariable) and type(x.value) in (range, str):
        return len(x.value)
    raise GraphBreak(f"iteration over {describe(x)}")


def extent(graph: FunctionGraph, iterator: Variable) -> tuple[int, bool]:
    """How many items a loop gets in all, and whether it counts, as opposed to walking objects."""
    if not isinstance(iterator, IteratorVariable):
        raise Pause("a loop takes its items from Python", varying=True)
    if iterator.maker in (iter, reversed):
        source = iterator.sources[0]
        return length(graph, source), isinstance(source, ConstantVariable | ArrayVariable)
    inner = (x for x in iterator.sources if isinstance(x, IteratorVariable | GeneratorVariable))
    return min(extent(graph, x) for x in inner)


def advance(graph: FunctionGraph, iterator: Variable) -> Variable | None:
    """The next item, or None at the end."""
    if not isinstance(iterator, IteratorVariable):
        raise GraphBreak(f"an item is taken from {describe(iterator)}")
    position, (first, *others) = graph.get(iterator, 0), iterator.sources
    if iterator.maker in (iter, reversed):
        return _next_item(graph, iterator)
    if iterator.maker is enumerate:
        if (item := advance(graph, first)) is None:
            return None
        graph.put(iterator, position + 1)
        return TupleVariable((compute(graph, operator.add, (others[0], literal(position))), item))
    items: list[Variable] = []
    for source in iterator.sources if iterator.maker is zip else others:
        if (item := advance(graph, source)) is None:
            if iterator.strict and (items or any(advance(graph, x) for x in others)):
                raise ValueError("the arguments of zip() differ in length")
            return None
        items.append(item)
    if iterator.maker is zip:
        return TupleVariable(tuple(items))
    return graph.call(first, items, {})


def _next_item(graph: FunctionGraph, iterator: IteratorVariable) -> Variable | None:
    source, backward = iterator.sources[0], iterator.maker is reversed
    position: int = graph.get(iterator, 0)
    if position == EXHAUSTED:
        return None
    if position >= length(graph, source):
        graph.put(iterator, EXHAUSTED)
        if isinstance(source, DictViewVariable):
            graph.put(("iterators", source.owner), graph.get(("iterators", source.owner)) - 1)
        return None
    graph.put(iterator, position - 1 if backward else position + 1)
    if isinstance(source, ListVariable | TupleVariable):
        return containers.items_of(graph, source)[position]
    if isinstance(source, ArrayVariable):
        return indexing.get(source, literal(position))
    if isinstance(source, DictViewVariable):
        key, value = list(containers.entries_of(graph, source.owner).items())[position]
        if source.kind == "items":
            return TupleVariable((literal(key), value))
        return value if source.kind == "values" else literal(key)
    assert isinstance(source, ConstantVariable)
    return literal(source.value[position])


def reverse(graph: FunctionGraph, variable: Variable, /) -> Variable:
    source = look(graph, variable)
    if isinstance(source, DynamicVariable):
        raise Pause("the length of a loop changes")
    if isinstance(source, ConstantVariable) and type(source.value) is range:
        return iterate(graph, literal(source.value[::-1]))
    if isinstance(source, DictViewVariable):
        raise GraphBreak("a dict is iterated over in reverse")
    # Here the position is an index that counts down, and so ends at EXHAUSTED.
    graph.put(result := IteratorVariable(reversed, (source,)), length(graph, source) - 1)
    return result


def drain(graph: FunctionGraph, variable: Variable) -> Iterator[Variable]:
    """Every item. The caller must take them all, or break the graph."""
    iterator, x = iterate(graph, variable), look(graph, variable)
    if isinstance(x, ArrayVariable) and len(x.ghost) > MAX_ROWS and not graph.policy.whole:
        raise GraphBreak(f"an array of more than {MAX_ROWS} rows is taken apart")
    if isinstance(iterator, GeneratorVariable):
        if graph.get(iterator) is None:
            graph.put(iterator, EXHAUSTED)
            yield from graph.generate(iterator)
        return
    for _ in range(MAX_ITEMS + 1):
        if (item := advance(graph, iterator)) is None:
            return
        yield item
    raise GraphBreak(f"an iterable has more than {MAX_ITEMS} items")


def positioned(maker: Any, source: Any, position: int) -> Any:
    """A real iterator in the state of a traced one."""
    if position == EXHAUSTED:
        return iter(())
    if type(source) is range:
        return iter(source[position:])
    iterator = maker(source)
    if hasattr(iterator, "__setstate__"):
        iterator.__setstate__(position)
    else:
        for _ in range(position):
            next(iterator)
    return iterator
