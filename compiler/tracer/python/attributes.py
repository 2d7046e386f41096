"""Attributes, globals and cells. Writes to outside ones are logged, and made after the graph."""

import builtins
import collections
import sys
from collections.abc import Mapping
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from opgauge.compiler.tracer.state import factory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import MUTATED, describe, look, unread
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import AttributeTracker, ItemTracker
from opgauge.compiler.tracer.state.variables import (
    NULL,
    CellVariable,
    ConstantVariable,
    InstanceVariable,
    MethodVariable,
    ObjectVariable,
    SuperVariable,
    Variable,
)

# Keys in the log: the modules' dicts that have been used, and those that have been written.
NAMESPACES, CHANGED_NAMESPACES = "namespaces", "changed namespaces"
MISSING = object()
_IMPORT = builtins.__import__
_IMMUTABLE = 1 << 8  # among the flags of a type
# Descriptors that run no code of the user's.
FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_PASSIVE = (FunctionType, MemberDescriptorType, staticmethod, classmethod, FIELD)
_ORDINARY_GETTERS: Any = tuple(kind.__getattribute__ for kind in (object, tuple, SimpleNamespace))


def class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def guarded_attribute(graph: FunctionGraph, kind: type, name: str) -> Any:
    """`class_attribute`, guarded: a descriptor must stay itself, and other data keep its type."""
    guard_bases(graph, kind)
    for base in kind.__mro__:
        found = vars(base).get(name, MISSING)
        if not base.__flags__ & _IMMUTABLE:
            space = AttributeTracker(base, "__dict__")
            if found is MISSING:
                graph.guard("{} not in {}", name, space)
            elif hasattr(type(found), "__get__"):
                graph.guard("{}[{}] is {}", space, name, found)
            else:
                graph.guard("type({}[{}]) is {}", space, name, type(found))
        if found is not MISSING:
            break
    return found


def guard_bases(graph: FunctionGraph, kind: type) -> None:
    if not kind.__flags__ & _IMMUTABLE:
        graph.guard("{}.__mro__ == {}", kind, kind.__mro__)


def defines(graph: FunctionGraph, kind: type, *names: str) -> bool:
    """Whether the class has one of these, other than from `object`."""
    inherited = vars(object)
    return any(guarded_attribute(graph, kind, x) is not inherited.get(x, MISSING) for x in names)


def _is_ordinary(graph: FunctionGraph, kind: type) -> bool:
    return guarded_attribute(graph, kind, "__getattribute__") in _ORDINARY_GETTERS


def load_global(graph: FunctionGraph, namespace: dict[str, Any], name: str) -> Variable | None:
    graph.note(NAMESPACES, namespace)
    written = graph.get(("global", id(namespace), name))
    if written is not None:
        return None if written is NULL else written
    if name in namespace:
        return unread(graph, namespace[name], ItemTracker(namespace, name))
    graph.guard("{} not in {}", name, namespace)
    return None


def store_global(graph: FunctionGraph, namespace: dict[str, Any], name: str, new: Variable) -> None:
    """Storing NULL deletes the name."""
    if new is NULL and load_global(graph, namespace, name) is None:
        raise NameError(name)
    graph.note(NAMESPACES, namespace)
    graph.note(CHANGED_NAMESPACES, namespace)
    graph.put(("global", id(namespace), name), new)
    place = ConstantVariable(namespace), ConstantVariable(name)
    if new is NULL:
        graph.defer("del {}[{}]", *place)
    else:
        graph.defer("{}[{}] = {}", *place, new)


def loaded_module(graph: FunctionGraph, name: str) -> Variable:
    """What `import` gives, if it has nothing to do."""
    graph.guard("{}.__import__ is {}", builtins, _IMPORT)
    found = load_global(graph, sys.modules, name)
    is_loading = getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)
    if found is None or is_loading or builtins.__import__ is not _IMPORT:
        raise GraphBreak(f"the module {name} has to be imported")
    return look(graph, found)


def of_module(graph: FunctionGraph, module: Variable, name: str) -> Variable:
    if not isinstance(module, ConstantVariable) or type(module.value) is not ModuleType:
        raise GraphBreak(f"an import from {describe(module)}")
    if found := load_global(graph, vars(module.value), name):
        return found
    raise GraphBreak(f"the module {module.value.__name__} has no global {name}")


def load_cell(graph: FunctionGraph, variable: Variable) -> Variable:
    cell = look(graph, variable)
    assert isinstance(cell, CellVariable)
    contents = graph.get(cell) or factory.attribute(
        graph, cell.value, cell.tracker, "cell_contents"
    )
    if contents is NULL:
        raise GraphBreak("a variable is read before it is assigned")
    return contents


def store_cell(graph: FunctionGraph, variable: Variable, new: Variable) -> None:
    cell = look(graph, variable)
    graph.put(cell, new)
    if cell.is_outside:
        graph.note(MUTATED, cell)
        graph.defer("{}.cell_contents = {}", cell, new)


def fields_of(graph: FunctionGraph, owner: Variable) -> Mapping[str, Variable]:
    """The attributes that the trace has set."""
    return graph.get(owner, {})  # type: ignore[no-any-return]


def kind_of(owner: ObjectVariable | InstanceVariable) -> type:
    return owner.kind if isinstance(owner, InstanceVariable) else type(owner.value)


def property_getter(
    graph: FunctionGraph, owner: ObjectVariable | InstanceVariable, name: str
) -> Variable | None:
    kind = kind_of(owner)
    found = guarded_attribute(graph, kind, name)
    if type(found) is not property or not _is_ordinary(graph, kind):
        return None
    return unread(graph, found.fget, AttributeTracker(AttributeTracker(kind, name), "fget"))


def of_object(
    graph: FunctionGraph, owner: ObjectVariable | InstanceVariable, name: str
) -> Variable | None:
    """None if there is no such attribute."""
    kind = kind_of(owner)
    found = guarded_attribute(graph, kind, name)
    is_active = hasattr(type(found), "__get__") and type(found) not in _PASSIVE
    if is_active or not _is_ordinary(graph, kind) or issubclass(kind, type | ModuleType):
        raise GraphBreak(f"the attribute {name} of {describe(owner)} is not modelled")
    if name in fields_of(graph, owner):
        return fields_of(graph, owner)[name]
    if isinstance(owner, InstanceVariable):
        if type(found) is MemberDescriptorType or (
            found is MISSING and defines(graph, kind, "__getattr__")
        ):
            raise GraphBreak(f"the attribute {name} of {describe(owner)} is not set")
        shared = of_class(graph, kind, name)
        return MethodVariable(owner, shared) if shared and type(found) is FunctionType else shared
    if found is not MISSING or name in getattr(owner.value, "__dict__", ()):
        if type(found) is MemberDescriptorType:
            found.__get__(owner.value)  # raises if it is empty, without asking __getattr__
        return factory.attribute(graph, owner.value, owner.tracker, name)
    if defines(graph, kind, "__getattr__"):
        raise GraphBreak(f"the attribute {name} of {describe(owner)} is computed")
    graph.guard("not {}({}, {})", hasattr, owner.tracker, name)
    return None


def of_super(graph: FunctionGraph, x: SuperVariable, name: str) -> Variable:
    guard_bases(graph, kind_of(x.owner))
    order = kind_of(x.owner).__mro__
    for base in order[order.index(x.kind) + 1 :]:
        if name in vars(base):
            if type(function := vars(base)[name]) is not FunctionType:
                break
            guarded_attribute(graph, base, name)
            return MethodVariable(x.owner, unread(graph, function, AttributeTracker(base, name)))
        graph.guard("{} not in {}.__dict__", name, base)
    raise GraphBreak(f"the attribute {name} of super() is not a Python method")


def of_class(graph: FunctionGraph, kind: type, name: str) -> Variable | None:
    found = guarded_attribute(graph, kind, name)
    is_active = hasattr(type(found), "__get__") and type(found) not in _PASSIVE
    getter = guarded_attribute(graph, type(kind), "__getattribute__")
    if is_active or getter is not type.__getattribute__:
        raise GraphBreak(f"the attribute {name} of the class {kind.__name__} is not modelled")
    if found is MISSING and name != "__name__":
        if hasattr(type(kind), name) or hasattr(type(kind), "__getattr__"):
            raise GraphBreak(f"the attribute {name} of the class {kind.__name__} is computed")
        graph.guard("not {}({}, {})", hasattr, kind, name)
        return None
    return unread(graph, getattr(kind, name), AttributeTracker(kind, name))


def set_attribute(
    graph: FunctionGraph, owner: Variable, name: str, new: Variable, direct: bool = False
) -> None:
    """`direct` is for `object.__setattr__`, with which a frozen dataclass fills a new instance."""
    if direct and not isinstance(owner, InstanceVariable):
        raise GraphBreak(f"object.__setattr__ on {describe(owner)}")
    if isinstance(owner, ConstantVariable) and type(owner.value) is ModuleType:
        store_global(graph, vars(owner.value), name, new)
        return
    if not isinstance(owner, ObjectVariable | InstanceVariable):
        raise GraphBreak(f"an attribute of {describe(owner)} is set")
    kind = kind_of(owner)
    found = guarded_attribute(graph, kind, name)
    is_slot = type(found) is MemberDescriptorType and "__slots__" in vars(found.__objclass__)
    in_dict = kind.__dictoffset__ != 0 and not hasattr(type(found), "__set__")
    is_ordinary = direct or kind is SimpleNamespace or not defines(graph, kind, "__setattr__")
    is_new_record = isinstance(owner, InstanceVariable) and issubclass(kind, tuple)
    if not is_ordinary or not (is_slot or in_dict) or is_new_record:
        raise GraphBreak(f"setting the attribute {name} of {describe(owner)} is not modelled")
    graph.put(owner, {**fields_of(graph, owner), name: new})
    if owner.is_outside:
        graph.note(MUTATED, owner)
        graph.defer("{}({}, {}, {})", ConstantVariable(setattr), owner, ConstantVariable(name), new)
