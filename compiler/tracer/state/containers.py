"""Lists, tuples and dicts. A change to an outside one is logged, and made after the graph runs."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opgauge.compiler.tracer.state import factory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import MUTATED, constant, literal, look, unread
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, fingerprint, is_plain
from opgauge.compiler.tracer.state.trackers import CallTracker, ItemTracker, Tracker
from opgauge.compiler.tracer.state.variables import (
    NONE,
    DictVariable,
    DictViewVariable,
    ListVariable,
    TupleVariable,
    UnreadVariable,
    Variable,
)

_LIST_EDITS = ("insert", "pop", "reverse", "clear", "extend", "__setitem__", "__delitem__")


class _Entries(NamedTuple):
    """A dict's entries. Unless `complete`, only those that were set on top of an outside dict."""

    known: Mapping[Any, Variable]
    complete: bool


def new_list(graph: FunctionGraph, items: Iterable[Variable]) -> ListVariable:
    contents = tuple(items)
    graph.put(result := ListVariable(), contents)
    return result


def new_dict(graph: FunctionGraph, entries: Mapping[Any, Variable]) -> DictVariable:
    graph.put(result := DictVariable(), _Entries(dict(entries), True))
    return result


def items_of(graph: FunctionGraph, sequence: ListVariable | TupleVariable) -> tuple[Variable, ...]:
    if isinstance(sequence, TupleVariable):
        return sequence.items
    if graph.get(sequence) is None:
        items = factory.outside_items(graph, sequence.value, sequence.tracker)
        graph.put(sequence, items + graph.get(("appended", sequence), ()))
    return graph.get(sequence)  # type: ignore[no-any-return]


def list_length(graph: FunctionGraph, x: ListVariable) -> Variable:
    """The length of a list that only grows is a number that changes, not a new trace."""
    if graph.get(x) is not None:
        return literal(len(graph.get(x)))
    before = unread(graph, len(x.value), CallTracker(len, (x.tracker,)))
    added = literal(len(graph.get(("appended", x), ())))
    return factory.compute(graph, operator.add, (before, added))


def get_item(graph: FunctionGraph, x: ListVariable | TupleVariable, key: Variable) -> Variable:
    untouched = graph.get(x) is None and not graph.get(("appended", x))
    position = factory.example(graph, key)
    if x.is_outside and untouched and type(position) is int:
        source = factory.source_of(graph, key)
        if isinstance(x, ListVariable):
            return unread(graph, x.value[position], ItemTracker(x.tracker, source))
        if isinstance(source, Tracker) and isinstance(item := x.items[position], UnreadVariable):
            return unread(graph, item.value, ItemTracker(x.tracker, source))
    found = items_of(graph, x)[constant(graph, key)]
    if isinstance(found, Variable):
        return found
    return TupleVariable(found) if isinstance(x, TupleVariable) else new_list(graph, found)


def list_method(graph: FunctionGraph, x: ListVariable, name: str, *args: Variable) -> Variable:
    """An iterable argument must already be a tuple."""
    if name == "append":
        (item,) = args
        key = x if graph.get(x) is not None else ("appended", x)
        graph.put(key, (*graph.get(key, ()), item))
        _log(graph, x, "{}.append({})", item)
        return NONE
    items = list(items_of(graph, x))
    if name == "copy" and not args:
        return new_list(graph, items)
    if name in ("index", "count"):
        return factory.compute(graph, getattr(tuple, name), (TupleVariable(tuple(items)), *args))
    if name == "remove":
        return list_method(graph, x, "__delitem__", list_method(graph, x, "index", *args))
    if name == "sort" and not args:
        keys = [constant(graph, item) for item in items]
        ordered = tuple(items[i] for i in sorted(range(len(items)), key=keys.__getitem__))
        return list_method(graph, x, "__setitem__", literal(slice(None)), TupleVariable(ordered))
    if name not in _LIST_EDITS:
        raise GraphBreak(f"the list method {name} is not modelled")
    values: list[Any] = list(args)
    if values and name != "extend":
        values[0] = constant(graph, args[0])
    if name == "extend" or (name == "__setitem__" and type(values[0]) is slice):
        values[-1] = values[-1].items
    result = getattr(items, name)(*values)
    graph.put(x, tuple(items))
    _log(graph, x, f"{{}}.{name}({', '.join(['{}'] * len(args))})", *args)
    return result or NONE


def _log(graph: FunctionGraph, x: Variable, template: str, *operands: Variable) -> None:
    if x.is_outside:
        graph.note(MUTATED, x)
        graph.defer(template, x, *operands)


def as_key(graph: FunctionGraph, variable: Variable) -> Any:
    key = constant(graph, variable)
    if not is_plain(key) or not _equals_itself(key):
        raise GraphBreak(f"a dict key is {factory.describe(look(graph, variable))}")
    return key


def _equals_itself(key: Any) -> bool:
    """A NaN is found in a dict by its identity, which a constant does not keep."""
    return all(map(_equals_itself, key)) if type(key) is tuple else bool(key == key)


def entries_of(graph: FunctionGraph, x: DictVariable) -> Mapping[Any, Variable]:
    known, complete = graph.get(x, _Entries({}, False))
    if not complete:
        factory.guard_length(graph, x.value, x.tracker)
        keys = tuple(x.value)
        if not is_plain(keys) or not _equals_itself(keys):
            raise GraphBreak("a dict has keys that are not plain data")
        if all(type(key) is str for key in keys):
            graph.guard("(*{},) == {}", x.tracker, keys)
        else:
            graph.guard("{}((*{},)) == {}", fingerprint, x.tracker, fingerprint(keys))
        outside = {
            k: UnreadVariable(v, tracker=ItemTracker(x.tracker, k)) for k, v in x.value.items()
        }
        graph.put(x, _Entries(known := {**outside, **known}, True))
    return known  # type: ignore[no-any-return]


def look_up(graph: FunctionGraph, x: DictVariable, key: Any) -> Variable | None:
    known, complete = graph.get(x, _Entries({}, False))
    if complete or key in known:
        return known.get(key)  # type: ignore[no-any-return]
    if key in x.value:
        return unread(graph, x.value[key], ItemTracker(x.tracker, key))
    graph.guard("{} not in {}", key, x.tracker)
    return None


def set_entry(graph: FunctionGraph, x: DictVariable, key: Any, value: Variable) -> None:
    if graph.get(("iterators", x)) and key not in entries_of(graph, x):
        raise GraphBreak("a dict grows while it is iterated over")
    known, complete = graph.get(x, _Entries({}, False))
    graph.put(x, _Entries({**known, key: value}, complete))
    _log(graph, x, "{}[{}] = {}", literal(key), value)


def delete_entry(graph: FunctionGraph, x: DictVariable, key: Any) -> Variable:
    if graph.get(("iterators", x)):
        raise GraphBreak("a dict shrinks while it is iterated over")
    entries = dict(entries_of(graph, x))
    value: Variable = entries.pop(key)
    graph.put(x, _Entries(entries, True))
    _log(graph, x, "del {}[{}]", literal(key))
    return value


def dict_method(graph: FunctionGraph, x: DictVariable, name: str, *args: Variable) -> Variable:
    match name, args:
        case "keys" | "values" | "items", ():
            return DictViewVariable(x, name)
        case "copy", ():
            return new_dict(graph, entries_of(graph, x))
        case "clear", ():
            for key in entries_of(graph, x):
                delete_entry(graph, x, key)
            return NONE
        case "popitem", ():
            key = next(reversed(list(entries_of(graph, x))))
            return TupleVariable((literal(key), delete_entry(graph, x, key)))
        case "get" | "setdefault" | "pop", _ if len(args) in (1, 2):
            key, default = as_key(graph, args[0]), args[1:]
            if (found := look_up(graph, x, key)) is not None:
                return delete_entry(graph, x, key) if name == "pop" else found
            if name == "pop" and not default:
                raise KeyError(key)
            fallback = default[0] if default else NONE
            if name == "setdefault":
                set_entry(graph, x, key, fallback)
            return fallback
    raise GraphBreak(f"this call of the dict method {name} is not modelled")
