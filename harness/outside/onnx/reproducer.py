"""A failure of an ONNX pass as a model and a script that need no opgauge."""

import ast
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import onnx

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64

SCRIPT = '''\
"""Optimises model.onnx, and runs it before and after on ONNX Runtime with no optimisation."""

import faulthandler
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

{definition}


def run_unoptimised(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [info.name for info in model.graph.input if info.name in feeds]
    return session.run(None, {{name: feeds[name] for name in names}})


here = Path(__file__).parent
model = onnx.load(here / "model.onnx")
feeds = dict(zip({names!r}, np.load(here / "inputs.npz").values()))
print(onnx.printer.to_text(model), feeds, sep="\\n")
expected = run_unoptimised(model, feeds)
faulthandler.dump_traceback_later({seconds:g}, exit=True)  # shows where a hang is
result = pass_under_test(model)
faulthandler.cancel_dump_traceback_later()
result = result[0] if isinstance(result, tuple) else result
print(onnx.printer.to_text(result))
actual = run_unoptimised(result, feeds)
onnx.checker.check_model(result, full_check=True)
for got, wanted in zip(actual, expected, strict=True):
    np.testing.assert_allclose(got, wanted, rtol={rtol:.1e}, strict=True)
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted)
    elif {signs}:
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))
print("The results agree.", file=sys.stderr)
'''
LOOSEST = 1e-3


def write_reproducer(
    fn: Any,
    model: onnx.ModelProto,
    feeds: Mapping[str, Array],
    expected: Sequence[Array],
    actual: Sequence[Array] | None,
    directory: Path,
    seconds: float,
) -> Path:
    """Returns the script, which exits with an error for as long as the fault is there."""
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(model, directory / "model.onnx")
    np.savez(directory / "inputs.npz", *feeds.values())
    pairs = [(a, b) for a, b in zip(expected, actual or ()) if a.shape == b.shape]
    gap = max((_gap(a, b) for a, b in pairs), default=0.0)
    text = SCRIPT.format(
        definition="\n".join(dict.fromkeys(_define("pass_under_test", fn, set()))),
        seconds=seconds,
        names=list(feeds),
        rtol=min(LOOSEST, gap / 4 or LOOSEST),
        signs=bool(pairs) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs),
    )
    script = directory / "reproduce.py"
    script.write_text(text, "utf-8")
    return script


def _gap(expected: Array, actual: Array) -> float:
    a, b = expected.astype(F64), actual.astype(F64)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(abs(a - b) / abs(a)).max(initial=0))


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
    else:
        yield _literal(name, item)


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
            yield f"sys.path.append({str(folder)!r})"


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
