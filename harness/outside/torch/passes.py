"""Passes as people have them, made into ones that the engine can run."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor.virtualized import V
from torch.fx._lazy_graph_module import _use_lazy_graph_module

from opgauge.errors import OpgaugeError, PassCrash, UnsupportedError, VerifyError, unknown
from opgauge.harness.arguments import check_flag
from opgauge.harness.isolation.cpu_limit import allowed_seconds, within
from opgauge.harness.isolation.workers import describe
from opgauge.harness.outside.bridge import ForeignPass, name_of
from opgauge.harness.outside.torch import calling, stages, tensors
from opgauge.harness.outside.torch.bridge import TORCH
from opgauge.harness.outside.torch.layers import on_layers
from opgauge.harness.outside.torch.model import Model
from opgauge.harness.programs.feedback import Watcher, is_installed

How = Callable[[Any, fx.GraphModule], fx.GraphModule]
TAKES: dict[str, How] = {
    "module": calling.on_module,
    "graph": calling.on_graph,
    "layers": on_layers,
}
# Each stage, the one that prepares its graph, and its own code under `torch/`.
STAGES: dict[str, tuple[str | None, str | None]] = {
    "functional": (None, None),
    "core_decompositions": (None, None),
    "inductor_decompositions": ("functional", "_inductor/decomposition.py"),
    "inductor_dialect": (None, None),
    "post_grad_dialect": (None, None),
    "pre_grad": (None, "_inductor/fx_passes/pre_grad.py"),
    "joint_graph": ("inductor_dialect", "_inductor/fx_passes/joint_graph.py"),
    "post_grad": ("post_grad_dialect", "_inductor/fx_passes/post_grad.py"),
}
# A first call may import Inductor and trace its patterns, so it gets this many times as long.
WARM_UP = 12


def make_pass(given: Any, takes: str, strict: bool) -> ForeignPass:
    check_flag("strict", strict)
    if takes not in TAKES:
        raise unknown("value of takes", takes, TAKES)
    if isinstance(given, str):
        return _stage(given, strict)
    how, dialect, function = TAKES[takes], None, given
    if isinstance(given, Mapping):
        how, function = calling.decomposed, dict(given.items())
        if not all(isinstance(op, torch._ops.OpOverload) for op in function):
            raise OpgaugeError("a table's keys are overloads, such as aten.add.Tensor")
    elif _is_a(given, "pattern_matcher", "PatternMatcherPass"):
        how, dialect, function = calling.on_graph, "inductor_dialect", given.apply
    elif _is_a(given, "custom_graph_pass", "CustomGraphPass"):
        how, dialect = calling.on_graph, "inductor_dialect"
    elif isinstance(given, type) or not callable(given):
        kinds = "a function, an instance of a pass, a table of decompositions or a stage's name"
        raise OpgaugeError(f"torch_pass takes {kinds}, not {given!r}")
    name = "decompositions" if how is calling.decomposed else name_of(given)
    return _made(Call(name, how, function, _watcher(function)), dialect, strict)


def _is_a(item: object, module: str, kind: str) -> bool:
    return isinstance(item, getattr(sys.modules.get(f"torch._inductor.{module}"), kind, ()))


@cache
def _stage(name: str, strict: bool) -> ForeignPass:
    if name not in STAGES:
        raise unknown("stage of PyTorch", name, STAGES)
    (dialect, file), watcher = STAGES[name], Watcher([])
    watcher.roots = (str(Path(torch.__file__).parent / file),) if file else ()
    if name == "core_decompositions":
        table = dict(torch._decomp.core_aten_decompositions().items())
        return _made(Call(name, calling.decomposed, table, watcher), dialect, strict)
    return _made(Call(name, calling.on_module, getattr(stages, name), watcher), dialect, strict)


def _made(call: "Call", dialect: str | None, strict: bool) -> ForeignPass:
    made = TORCH.make_pass(
        partial(call.how, call.function), strict=strict, apply=partial(call, strict=strict)
    )
    prepared = (_stage(dialect, False),) if dialect else ()
    return replace(made, name=call.name, dialect=prepared)


def _watcher(function: Any) -> Watcher:
    """Of an installed pass only its own file, because the rest of its package may be PyTorch."""
    own = (
        function.values()
        if isinstance(function, Mapping)
        else [getattr(function, "call", function)]
    )
    codes = (getattr(inspect.unwrap(each), "__code__", None) for each in own)
    files = {code.co_filename for code in codes if code and is_installed(code.co_filename)}
    watcher = Watcher([])
    watcher.roots = () if len(files) > 1 or hasattr(function, "__self__") else tuple(files)
    return watcher


class Call:
    """`how(function, module)` runs the pass."""

    def __init__(self, name: str, how: How, function: Any, watcher: Watcher) -> None:
        self.name, self.how, self.function, self.watcher = name, how, function, watcher
        self.patience = WARM_UP

    def __call__(self, model: Model, *, strict: bool) -> Model:
        seconds = self.patience * allowed_seconds(len(model.graph.nodes))
        # As in Inductor, code is generated only when it runs. A user may want a plain module.
        is_ours = getattr(self.function, "__module__", None) == stages.__name__
        lazily = _use_lazy_graph_module(is_ours or self.how is not calling.on_module)
        try:
            with tensors.quietly(), V.set_fake_mode(model.mode), lazily:
                module = model.copy()
                with within(seconds):
                    module = self.watcher.call(self.how, self.function, module)
        except UnsupportedError:
            raise
        except (Exception, SystemExit) as error:
            raise PassCrash(f"{self.name} raised {describe(error)}") from error
        self.patience = 1
        try:
            module.graph.lint()
        except RuntimeError as error:
            raise VerifyError(f"{self.name} returned an invalid graph: {error}") from None
        old, new = (len(x.graph.find_nodes(op="placeholder")) for x in (model, module))
        if old != new:
            raise VerifyError(f"{self.name} returned a graph of {new} inputs, not {old}")
        if model.sizes:
            _at_true_sizes(module, model)
        return Model(module.graph, module, model.mode, model.sizes, strict or model.is_strict)


def _at_true_sizes(module: fx.GraphModule, model: Model) -> None:
    """A pass that looks at a symbolic size adds a guard, and answers only for sizes within it."""
    sizes = model.sizes
    if not all(guard.expr.subs(sizes) == True for guard in model.mode.shape_env.guards):  # noqa: E712
        raise UnsupportedError("a guard rules these sizes out")

    def number(item: fx.node.Argument) -> fx.node.Argument:
        is_symbolic = isinstance(item, torch.SymInt | torch.SymFloat)
        return item.node.pytype(item.node.expr.subs(sizes)) if is_symbolic else item

    for node in module.graph.nodes:
        node.args, node.kwargs = fx.node.map_aggregate((node.args, node.kwargs), number)
