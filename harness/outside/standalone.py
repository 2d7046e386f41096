"""Source that defines a user's pass in a script which needs no opgauge."""

import ast
import inspect
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial, singledispatch
from pathlib import Path
from textwrap import dedent
from types import CodeType, FunctionType, ModuleType
from typing import Any

from opgauge.harness.pass_sources import in_project
from opgauge.harness.programs.feedback import is_installed

_TESTING = frozenset({"opgauge", "pytest", "_pytest"})


def definitions(named: Mapping[str, Any]) -> str:
    """Lines that bind each name. The script must have imported `sys` and `Path`."""
    seen: set[str] = set()
    lines = (line for name, item in named.items() for line in _define(name, item, seen))
    return "\n".join(dict.fromkeys(lines))


@singledispatch
def spelling(item: object) -> str | None:
    """An expression for `item`. A format registers those of its types that cannot be pickled."""
    try:
        return repr(ast.literal_eval(repr(item)))
    except (ValueError, SyntaxError):
        return None


def _define(name: str, item: object, seen: set[str]) -> Iterator[str]:
    """Source that binds `name` to `item`: an import if that needs no opgauge, or else a copy."""
    if name in seen:
        return
    seen.add(name)
    module = sys.modules.get(getattr(item, "__module__", None) or "")
    own_name = getattr(item, "__qualname__", "")
    if isinstance(item, ModuleType) and item.__name__ in sys.modules:
        yield from _path_to(item)
        yield f"import {item.__name__} as {name}".removesuffix(f" as {item.__name__}")
    elif isinstance(item, partial):
        parts = {"function": item.func, "args": item.args, "keywords": item.keywords}
        for part, value in parts.items():
            yield from _define(f"{name}_{part}", value, seen)
        yield "from functools import partial"
        yield f"{name} = partial({name}_function, *{name}_args, **{name}_keywords)"
    elif module and getattr(module, own_name, None) is item and _stands_alone(module):
        yield from _path_to(module)
        yield f"from {module.__name__} import {own_name} as {name}"
    elif isinstance(item, FunctionType) and (tree := _syntax(item)):
        cells = [cell.cell_contents for cell in item.__closure__ or ()]
        scope = {**item.__globals__, **dict(zip(item.__code__.co_freevars, cells))}
        for used in sorted(_names(tree) & {*scope}):
            if used in _free_names(item.__code__) or used not in item.__code__.co_varnames:
                yield from _define(used, scope[used], seen)
        if isinstance(tree, ast.Lambda):
            yield f"{name} = {ast.unparse(tree)}"
        else:
            tree.name, tree.decorator_list = name, []
            yield f"\n\n{ast.unparse(tree)}\n"
    elif module and isinstance(item, type) and (body := _class_syntax(item, module)):
        scope = {key: value for key, value in vars(module).items() if value is not item}
        for used in sorted(_names(body) & {*scope}):
            yield from _define(used, scope[used], seen)
        yield f"\n\n{ast.unparse(body)}\n"  # under any second name, the same lines are dropped
        yield f"{name} = {body.name}" * (name != body.name)
    else:
        yield from _value(name, item, seen)


def _value(name: str, item: object, seen: set[str]) -> Iterator[str]:
    """As a literal, as its module made it, or else from its attributes or a pickle."""
    if text := spelling(item):
        yield f"{name} = {text}"
        return
    kind = type(item)
    is_own = not is_installed(getattr(sys.modules[kind.__module__], "__file__", None) or "<string>")
    if found := _statements(item):
        module, own_name, statements = found
        seen.add(own_name)
        for statement in statements:
            for used in sorted(_names(statement) & {*vars(module)} - _bound(statement)):
                yield from _define(used, vars(module)[used], seen)
            yield f"\n{ast.unparse(statement)}\n"
        yield f"{name} = {own_name}" * (name != own_name)
    elif kind in (list, tuple, set, frozenset, dict) and isinstance(item, Iterable):
        parts = item.items() if isinstance(item, dict) else item
        named = {f"{name}_{at}": part for at, part in enumerate(parts)}
        for each in named.items():
            yield from _define(*each, seen)
        yield f"{name} = {kind.__name__}([{', '.join(named)}])"
    elif is_own and hasattr(item, "__dict__"):
        yield from _define(kind.__name__, kind, seen)
        yield f"{name} = object.__new__({kind.__name__})"
        for key, value in vars(item).items():
            yield from _define(f"{name}_{key}", value, seen)
            yield f"vars({name})[{key!r}] = {name}_{key}"
    else:
        yield _pickled(name, item)


def _statements(item: object) -> tuple[ModuleType, str, list[ast.stmt]] | None:
    """The user's module that has the object as a global, its name there, and the statements at the
    top of that module that make it or add to it."""
    for module in list(sys.modules.values()):
        scope = getattr(module, "__dict__", {})
        file = scope.get("__file__")
        if not isinstance(file, str) or is_installed(file) or not Path(file).is_file():
            continue
        for name in [key for key, value in scope.items() if value is item]:
            body = ast.parse(Path(file).read_bytes()).body
            found = [x for x in body if _concerns(x, name) and _needs_none_of_ours(x, scope)]
            if any(name in _bound(each) for each in found):
                return module, name, found
    return None


def _concerns(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name == name or any(name in _names(x) for x in statement.decorator_list)
    if isinstance(statement, ast.Expr | ast.For | ast.With):
        return name in _names(statement)
    return name in _bound(statement)


def _needs_none_of_ours(statement: ast.stmt, scope: Mapping[str, Any]) -> bool:
    return all(_package_of(scope.get(name)) not in _TESTING for name in _names(statement))


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
    return {x.id for x in nodes if isinstance(x.ctx, ast.Store)}


def _class_syntax(kind: type, module: ModuleType) -> ast.ClassDef | None:
    """That of a class of the user's own."""
    if module.__name__.startswith("opgauge."):
        return None
    try:
        body = ast.parse(dedent(inspect.getsource(kind))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    return body if isinstance(body, ast.ClassDef) else None


def _pickled(name: str, item: object) -> str:
    try:
        return f"import pickle\n{name} = pickle.loads({pickle.dumps(item)!r})"
    except Exception:  # the object's own `__reduce__` may raise anything
        return f"{name} = ...  # fill in: a {type(item).__name__} that could not be copied"


def _free_names(code: CodeType) -> set[str]:
    inner = (_free_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)


def _package_of(item: object) -> str:
    home = item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", "")
    return str(home).partition(".")[0]


def _stands_alone(module: ModuleType) -> bool:
    packages = map(_package_of, (module, *vars(module).values()))
    return module.__name__ != "__main__" and _TESTING.isdisjoint(packages)


def _path_to(module: ModuleType) -> Iterator[str]:
    """Lets the script find a module that is not installed."""
    top = sys.modules[module.__name__.partition(".")[0]]
    if file := getattr(top, "__file__", None):
        folder = Path(file).resolve().parents[hasattr(top, "__path__")]
        installed = folder.name.endswith("-packages") or top.__name__ in sys.stdlib_module_names
        if not installed:
            yield "near = (Path.cwd(), *Path.cwd().parents, *Path(__file__).resolve().parents)"
            yield f"sys.path += [str(folder / {in_project(folder)!r}) for folder in near]"


def _syntax(function: FunctionType) -> ast.FunctionDef | ast.Lambda | None:
    try:
        lines, _ = inspect.findsource(function.__code__)
    except OSError:
        return None
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            same_name = getattr(node, "name", "<lambda>") == function.__code__.co_name
            if same_name and first == function.__code__.co_firstlineno:
                return node
    return None
