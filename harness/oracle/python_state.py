"""All that a function can reach: saved so that it can be put back, and laid out for comparing."""

import collections
import contextlib
import enum
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.tracer.dispatch.session import is_users
from opgauge.compiler.tracer.python.calls import ORIGINAL
from opgauge.compiler.tracer.state.function_graph import is_plain
from opgauge.compiler.tracer.state.layouts import overlapping, share_elements

_UNSET = "<unset>"
_RANDOM = (random.Random, np.random.RandomState, np.random.Generator)


class Numbers(NamedTuple):
    """Floats or an array: `facts` must be equal, and `data` close."""

    facts: str
    data: Any


class Walk:
    """Visits each object once. It looks into the code of `package`, but not into libraries."""

    def __init__(self, roots: dict[str, Any], package: str) -> None:
        self.leaves: dict[str, Any] = {}
        self._package = package
        self._paths: dict[int, tuple[str, Any]] = {}
        self._arrays: dict[str, Any] = {}
        self._undo: list[Callable[[], Any]] = []
        pending = list(roots.items())[::-1]
        while pending:
            pending += list(self._visit(*pending.pop()))[::-1]
        paths, arrays = list(self._arrays), list(self._arrays.values())
        for i, j in sorted(overlapping(*arrays)):
            if share_elements(arrays[i], arrays[j]):
                self.leaves[f"the memory of {paths[i]} and {paths[j]}"] = "shared"

    def restore(self) -> None:
        """Puts back what every object held, in place, so that all aliasing stays as it was."""
        for undo in self._undo:
            undo()

    def _visit(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        kind = type(x).__qualname__
        if isinstance(x, float | complex | np.inexact):
            self.leaves[path] = Numbers(kind, x)
        elif isinstance(x, tuple):
            self.leaves[path] = f"a {kind} of {len(x)}"
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(x))
        elif type(x) is int and x.bit_length() > 256:  # Python refuses to print very long ones
            self.leaves[path] = f"the int {x:#x}"
        elif is_plain(x) or isinstance(x, np.generic | ModuleType | CodeType):
            self.leaves[path] = f"the {kind} {x!r}"
        elif id(x) in self._paths:
            self.leaves[path] = f"the same object as {self._paths[id(x)][0]}"
        else:
            self._paths[id(x)] = path, x
            self.leaves[path] = f"a {kind}"
            yield from self._contents(path, x)

    def _contents(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(x, np.ndarray):
            self._array(path, x)
            if x.dtype == object:
                yield from ((f"{path}{list(at)}", item) for at, item in np.ndenumerate(x))
            if isinstance(x, np.ma.MaskedArray):
                self.leaves[f"the mask of {path}"] = Numbers("a mask", np.ma.getmaskarray(x).copy())
        elif isinstance(x, list | collections.deque | bytearray | set):
            items = sorted(x, key=repr) if isinstance(x, set) else list(x)
            self._undo.append(partial(_refill, x, items))
            self.leaves[path] += f" of {len(items)}"
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(items))
        elif isinstance(x, dict):
            self._undo.append(partial(_refill, x, dict(x.items())))
            self.leaves[path] += f" with the keys {list(x)}"
            yield from ((f"{path}[{key!r}]", item) for key, item in x.items())
        elif isinstance(x, _RANDOM):
            get, put = _state_of(x)
            self._undo.append(partial(put, state := get()))
            self.leaves[path] += f" in state {hash(repr(state))}"
        elif isinstance(x, MethodType):
            yield from ((path + ".__self__", x.__self__), (path + ".__func__", x.__func__))
        elif isinstance(x, partial):
            yield path + ".parts", (x.func, x.args, x.keywords)
        elif isinstance(x, CellType):
            yield from self._attributes(path, x, ["cell_contents"])
        elif isinstance(x, FunctionType):
            yield from self._function(path, x)
        elif self._is_users(type(x)) or isinstance(x, type | SimpleNamespace):
            yield from self._instance(path, x)

    def _is_users(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or is_users(vars(module), self._package)

    def _array(self, path: str, x: Any) -> None:
        # A stride means nothing on an axis of one element, nor in an empty array.
        strides = [step if n > 1 and x.size else 0 for step, n in zip(x.strides, x.shape)]
        access = "" if x.flags.writeable else "read-only "
        facts = f"{access}{type(x).__name__} of {x.dtype}{list(x.shape)} with strides {strides}"
        saved, self._arrays[path] = x.copy(), x
        self.leaves[path] = facts if x.dtype == object else Numbers(facts, saved)
        if x.flags.writeable:
            self._undo.append(partial(x.__setitem__, ..., saved))

    def _function(self, path: str, x: FunctionType) -> Iterator[tuple[str, Any]]:
        x = getattr(x, ORIGINAL, (None, x))[1]
        if not is_users(x.__globals__, self._package):
            return
        yield from zip(x.__code__.co_freevars, x.__closure__ or ())
        yield f"the defaults of {x.__name__}", (x.__defaults__, x.__kwdefaults__, vars(x))
        for name in dict.fromkeys(_names(x.__code__)):
            if not name.startswith("__"):
                value = x.__globals__.get(name, _UNSET)
                self._undo.append(partial(_put_back, x.__globals__, name, value))
                yield f"the global {name} of {x.__module__}", value

    def _instance(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(x, type):
            if self._is_users(x) and not issubclass(x, enum.Enum):
                names = [name for name in vars(x) if not name.startswith("_abc")]
                yield from self._attributes(x.__name__, x, names)
                yield f"the bases of {x.__name__}", x.__bases__
            return
        members = (item for base in type(x).__mro__ for item in vars(base).items())
        yield from self._attributes(
            path,
            x,
            [n for n, v in members if type(v) is MemberDescriptorType and not n.startswith("__")],
        )
        yield f"the type of {path}", type(x)
        if hasattr(x, "__dict__"):
            yield f"vars({path})", vars(x)

    def _attributes(self, path: str, x: Any, names: list[str]) -> Iterator[tuple[str, Any]]:
        for name in names:
            value = _get(x, name)
            self._undo.append(partial(_set, x, name, value))
            yield f"{path}.{name}".removesuffix(".cell_contents"), value


def _get(x: Any, name: str) -> Any:
    with contextlib.suppress(AttributeError, ValueError, KeyError):
        return vars(x)[name] if isinstance(x, type) else getattr(x, name)
    return _UNSET


def _set(x: Any, name: str, value: Any) -> None:
    if _get(x, name) is not value:
        delattr(x, name) if value is _UNSET else setattr(x, name, value)


def _put_back(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is _UNSET:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)


def _state_of(x: Any) -> tuple[Any, Any]:
    if isinstance(x, np.random.Generator):
        return lambda: x.bit_generator.state, partial(setattr, x.bit_generator, "state")
    return (x.getstate, x.setstate) if isinstance(x, random.Random) else (x.get_state, x.set_state)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
