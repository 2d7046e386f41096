"""Saying where a pass, target or op is defined, and loading it from there in another process."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes import PASSES, Pass
from opgauge.compiler.patterns import Rule
from opgauge.compiler.runtime import Target, register_target
from opgauge.compiler.runtime.targets import target_names
from opgauge.errors import OpgaugeError

_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")
_SPELLED_OUT: set[str] = set()  # the targets that are named by where they are defined


def spelling(item: Pass) -> str | None:
    """An expression for a pass that works in another process."""
    source = item.rules[0].function if item.rules else getattr(item, "function", item.transform)
    home = getattr(source, "__module__", None) or type(source).__module__
    registered = PASSES.get(item.name) is item
    if registered and home.startswith("opgauge.compiler."):
        return repr(item.name)
    # A pass that was not registered was made on the spot from a function or from rules.
    parts = [*item.rules[:1] * (len(item.rules) == 1), item.transform]

    def is_it(found: Any) -> bool:
        rules = isinstance(found, list | tuple) and all(isinstance(x, Rule) for x in found)
        same = any(found is each for each in [item, *parts * (not registered)])
        return same or bool(rules and found and (*found,) == item.rules)

    if loaded := _loading(home, is_it):
        return loaded
    if registered and "<locals>" not in getattr(source, "__qualname__", ""):
        place = _location(sys.modules.get(home))
        return place and f"load_pass({f'{place}:{item.name}'!r})"
    return None


def target_spelling(target: Target) -> tuple[str, list[str]]:
    """An expression for a target, and the lines that it needs first."""
    if target.name in _SPELLED_OUT:
        return f"load_pass({target.name!r})", []
    home = getattr(getattr(target.build, "func", target.build), "__module__", None) or "opgauge."
    if home.startswith("opgauge."):
        return repr(target.name), []
    if loaded := _loading(home, lambda found: found is target):
        return loaded, []
    place = _location(sys.modules.get(home))
    return repr(target.name), [f"load_pass({place + ':'!r})  # registers it"] if place else []


def op_spellings(graph: Graph) -> Iterator[str]:
    """Lines that define the user's own ops in a graph."""
    for kind in (type(OPS[name]) for name in graph.op_counts()):
        place = _location(sys.modules.get(kind.__module__))
        if place and not kind.__module__.startswith("opgauge.") and "<" not in kind.__qualname__:
            yield f"load_pass({f'{place}:{kind.__qualname__}'!r})  # defines an op"


def _loading(home: str, is_it: Callable[[Any], bool]) -> str | None:
    for module in filter(None, (sys.modules.get(home), *_modules_on_the_stack())):
        place = _location(module)
        for name, found in vars(module).items() if place else ():
            if is_it(found):
                return f"load_pass({f'{place}:{name}'!r})"
    return None


def in_project(path: Path) -> str:
    """The path from the project's folder, so that it holds in another checkout."""
    folders = (Path.cwd(), *Path.cwd().parents)
    marked = (x for x in folders if any((x / name).exists() for name in _PROJECT_MARKS))
    for root in (next(marked, folders[0]), folders[0]):
        if path.absolute().is_relative_to(root):
            return path.absolute().relative_to(root).as_posix()
    return str(path.absolute())


def _found(path: Path) -> Path:
    """A file of the project, from a folder inside it or from a script that lies there.

    Of an absolute path that is not there, as one from another machine, the longest end that is.
    """
    near = (Path.cwd(), *Path.cwd().parents, *Path(sys.argv[0]).absolute().parents)
    ends = [Path(*path.parts[i:]) for i in range(len(path.parts) if path.is_absolute() else 1)]
    return next((x / end for end in ends for x in near if os.path.isfile(x / end)), path)


def _modules_on_the_stack() -> list[ModuleType | None]:
    frame: Any = sys._getframe()
    names = []
    while frame := frame.f_back:
        names.append(frame.f_globals.get("__name__", ""))
    outside = (name for name in names if not re.match("opgauge.harness|_?pytest|pluggy", name))
    return [sys.modules.get(name) for name in dict.fromkeys(outside)]


def _location(module: ModuleType | None) -> str | None:
    file = getattr(module, "__file__", None)
    if module is None or not file or not Path(file).is_file():
        return None
    if module.__name__.startswith("opgauge.") or "site-packages" in file:
        return module.__name__
    # Loading a script that has no guard would do all its work again.
    if module.__name__ == "__main__" and b"__main__" not in Path(file).read_bytes():
        return None
    return in_project(Path(file))


def load_pass(spec: str) -> Any:
    """The object named by `module:name` or `path/to/file.py:name`, or a pass that it registers.

    With nothing after the colon, it is the module.
    """
    place, _, name = spec.rpartition(":")
    try:
        found: Any = import_file(_found(Path(place))) if place.endswith(".py") else _import(place)
    except (ImportError, SyntaxError, ValueError, TypeError) as error:
        raise OpgaugeError(f"cannot import {place!r}: {error}") from None
    for part in filter(None, name.split(".")):
        found = getattr(found, part, None)
    if found is None and name not in PASSES:
        raise OpgaugeError(f"{place} has no function or pass named {name!r}")
    return PASSES[name] if found is None else found


def import_target(name: str) -> None:
    """Makes `module:NAME` or `file.py:NAME` a target's name, which any process can look up."""
    if ":" in name and name not in _SPELLED_OUT and name not in target_names():
        if not isinstance(found := load_pass(name), Target):
            raise OpgaugeError(f"{name} must be a Target, not a {type(found).__name__}")
        _SPELLED_OUT.add(register_target(replace(found, name=name)).name)


def _import(name: str, root: Path | None = None) -> ModuleType:
    # As with `python -m`, modules in the working directory can be named.
    if (folder := str(root or Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    return importlib.import_module(name)


def import_file(path: Path) -> ModuleType:
    """Imports a file as a part of its package, if it has one, so that its own imports work."""
    if not path.is_file():
        raise ImportError("there is no such file")
    path = path.absolute()
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    module = _import(".".join(part for part in parts if part != "__init__"), root)
    if not path.samefile(module.__file__ or os.devnull):
        raise ImportError(f"its name is taken by {module!r}; rename the file")
    return module
