"""Matching a call's arguments to a function's parameters, which CPython itself is made to do."""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import attribute, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import AttributeTracker, ItemTracker
from opgauge.compiler.tracer.state.variables import (
    NONE,
    DictVariable,
    FunctionVariable,
    TupleVariable,
    UnreadVariable,
    Variable,
)

Keywords = Mapping[str, Variable]
STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


@lru_cache(maxsize=1024)
def binder(code: CodeType) -> CodeType:
    """Code with the parameters of `code`, which returns them in the order of their slots."""
    positional = [f"p{i}" for i in range(code.co_argcount)]
    named = [f"k{i}" for i in range(code.co_kwonlyargcount)]
    star = ["args"] * bool(code.co_flags & inspect.CO_VARARGS)
    double = ["kwargs"] * bool(code.co_flags & inspect.CO_VARKEYWORDS)
    marker = ["*args"] if star else ["*"] * bool(named)
    slots = [*positional, *named, *star, *double]
    parameters = ", ".join([*positional, *marker, *named, *(f"**{x}" for x in double)])
    scope: dict[str, Any] = {}
    exec(f"def bind({parameters}): return ({''.join(f'{x}, ' for x in slots)})", scope)
    names, only = code.co_varnames[: len(slots)], code.co_posonlyargcount
    bound: CodeType = scope["bind"].__code__.replace(co_varnames=names, co_posonlyargcount=only)
    return bound


def bind(
    graph: FunctionGraph, function: FunctionVariable, args: Sequence[Variable], kwargs: Keywords
) -> list[Variable]:
    """The values of the parameters. Defaults are read, and so guarded, only if they are needed."""
    code = function.code
    is_plain_call = not (kwargs or code.co_kwonlyargcount or code.co_flags & STARRED)
    if is_plain_call and len(args) == code.co_argcount:
        return list(args)
    binding = FunctionType(binder(code), {})
    try:
        values = binding(*args, **kwargs)
    except TypeError:
        defaults = look(graph, part(graph, function, "__defaults__"))
        named = look(graph, part(graph, function, "__kwdefaults__"))
        if isinstance(defaults, TupleVariable):
            binding.__defaults__ = defaults.items
        if isinstance(named, DictVariable):
            binding.__kwdefaults__ = dict(containers.entries_of(graph, named))
        values = binding(*args, **kwargs)
    packers: dict[type, Any] = {
        tuple: TupleVariable,
        dict: lambda entries: containers.new_dict(graph, entries),
    }
    return [packers[type(x)](x) if type(x) in packers else x for x in values]


def part(graph: FunctionGraph, function: FunctionVariable, name: str) -> Variable:
    if function.is_outside:
        return attribute(graph, function.value, function.tracker, name)
    return function.parts.get(name, NONE)


def closure(function: FunctionVariable) -> Sequence[Variable]:
    if function.is_outside:
        cells = AttributeTracker(function.tracker, "__closure__")
        real = enumerate(function.value.__closure__ or ())
        return [UnreadVariable(cell, tracker=ItemTracker(cells, i)) for i, cell in real]
    made = function.parts.get("__closure__")
    if made is not None and not isinstance(made, TupleVariable):
        raise GraphBreak("a closure was made before the graph began")
    return made.items if made else ()
