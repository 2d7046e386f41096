"""Source that defines a user's pass in a script which needs no opgauge."""

import ast
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from textwrap import dedent
from types import CodeType, FunctionType, ModuleType
from typing import Any

from opgauge.harness.pass_sources import in_project


def definitions(named: Mapping[str, Any]) -> str:
    """Lines that bind each name. The script must have imported `sys` and `Path`."""
    seen: set[str] = set()
    lines = (line for name, item in named.items() for line in _define(name, item, seen))
    return "\n".join(dict.fromkeys(lines))


def _define(name: str, item: Any, seen: set[str]) -> Iterator[str]:
    """Source that binds `name` to `item`: an import if that needs no opgauge, or else a copy."""
    if name in seen:
        return
    seen.add(name)
    module = sys.modules.get(getattr(item, "__module__", None) or "")
    own_name = getattr(item, "__qualname__", "")
    if isinstance(item, ModuleType):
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
        for used in sorted({n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} & {*scope}):
            if used in _free_names(item.__code__) or used not in item.__code__.co_varnames:
                yield from _define(used, scope[used], seen)
        if isinstance(tree, ast.Lambda):
            yield f"{name} = {ast.unparse(tree)}"
        else:
            tree.name, tree.decorator_list = name, []
            yield f"\n\n{ast.unparse(tree)}\n"
    elif module and isinstance(item, type) and (body := _class_syntax(item, module)):
        scope = {key: value for key, value in vars(module).items() if value is not item}
        for used in sorted({n.id for n in ast.walk(body) if isinstance(n, ast.Name)} & {*scope}):
            yield from _define(used, scope[used], seen)
        yield f"\n\n{ast.unparse(body)}\n"  # under any second name, the same lines are dropped
        yield f"{name} = {body.name}" * (name != body.name)
    else:
        yield _literal(name, item)


def _class_syntax(kind: type, module: ModuleType) -> ast.ClassDef | None:
    """That of a class of the user's own."""
    if module.__name__.startswith("opgauge."):
        return None
    try:
        body = ast.parse(dedent(inspect.getsource(kind))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    return body if isinstance(body, ast.ClassDef) else None


def _literal(name: str, item: Any) -> str:
    try:
        return f"{name} = {ast.literal_eval(repr(item))!r}"
    except (ValueError, SyntaxError):
        pass
    try:
        return f"import pickle\n{name} = pickle.loads({pickle.dumps(item)!r})"
    except (pickle.PicklingError, AttributeError, TypeError):
        return f"{name} = ...  # fill in: a {type(item).__name__} that could not be copied"


def _free_names(code: CodeType) -> set[str]:
    inner = (_free_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner)


def _stands_alone(module: ModuleType) -> bool:
    def origin(item: Any) -> str:
        return str(item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", ""))

    packages = {origin(item).partition(".")[0] for item in (module, *vars(module).values())}
    return module.__name__ != "__main__" and packages.isdisjoint({"opgauge", "pytest", "_pytest"})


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
