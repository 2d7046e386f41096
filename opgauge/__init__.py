"""A toolkit for testing tensor compilers.

Public names load on first use, because pytest imports this package's plugin in every run.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opgauge.compiler import ops as ops
    from opgauge.compiler.frontend import NetBuilder as NetBuilder
    from opgauge.compiler.frontend import parse as parse
    from opgauge.compiler.ir import Graph as Graph
    from opgauge.compiler.ir import Node as Node
    from opgauge.compiler.ir import Scalar as Scalar
    from opgauge.compiler.ir import Value as Value
    from opgauge.compiler.ir import to_dot as to_dot
    from opgauge.compiler.onnx import from_onnx as from_onnx
    from opgauge.compiler.onnx import to_onnx as to_onnx
    from opgauge.compiler.ops import Axes as Axes
    from opgauge.compiler.ops import Perm as Perm
    from opgauge.compiler.ops.grad import grad as grad
    from opgauge.compiler.ops.verify import verify as verify
    from opgauge.compiler.passes import DEFAULT_PASSES as DEFAULT_PASSES
    from opgauge.compiler.passes import Pass as Pass
    from opgauge.compiler.passes import apply_passes as apply_passes
    from opgauge.compiler.passes import make_pass as make_pass
    from opgauge.compiler.passes import register_pass as register_pass
    from opgauge.compiler.patterns import Decline as Decline
    from opgauge.compiler.patterns import PatternMatcher as PatternMatcher
    from opgauge.compiler.patterns import Role as Role
    from opgauge.compiler.patterns import Rule as Rule
    from opgauge.compiler.patterns import pattern as pattern
    from opgauge.compiler.patterns import rebuild as rebuild
    from opgauge.compiler.patterns import rule_for as rule_for
    from opgauge.compiler.runtime import Target as Target
    from opgauge.compiler.runtime import compile as compile
    from opgauge.compiler.runtime import compile_schedule as compile_schedule
    from opgauge.compiler.runtime import register_target as register_target
    from opgauge.compiler.schedule import IRSchedule as IRSchedule
    from opgauge.compiler.schedule import ScheduleBlockGraph as ScheduleBlockGraph
    from opgauge.compiler.schedule import lower as lower
    from opgauge.compiler.tracer import explain as explain
    from opgauge.compiler.tracer import jit as jit
    from opgauge.compiler.tracer import trace as trace
    from opgauge.errors import OpgaugeError as OpgaugeError
    from opgauge.harness.context import current_case as current_case
    from opgauge.harness.op_check import assert_matches as assert_matches
    from opgauge.harness.op_check import check_op as check_op
    from opgauge.harness.outside.bridge import Bridge as Bridge
    from opgauge.harness.outside.command import command_pass as command_pass
    from opgauge.harness.outside.foreign import foreign_pass as foreign_pass
    from opgauge.harness.outside.foreign import foreign_target as foreign_target
    from opgauge.harness.outside.onnx.bridge import onnx_pass as onnx_pass
    from opgauge.harness.outside.torch import from_torch as from_torch
    from opgauge.harness.outside.torch import to_torch as to_torch
    from opgauge.harness.outside.torch import torch_pass as torch_pass
    from opgauge.harness.pass_check import check_pass as check_pass
    from opgauge.harness.pass_check import replay as replay
    from opgauge.harness.pass_sources import load_pass as load_pass
    from opgauge.harness.programs.variations import variation as variation
    from opgauge.harness.testcase import OpTest as OpTest
    from opgauge.harness.testcase import PassTest as PassTest
    from opgauge.harness.trace_check import TraceTest as TraceTest
    from opgauge.harness.trace_check import check_trace as check_trace

_MODULES = {
    "compiler": ["ops"],
    "compiler.frontend": ["NetBuilder", "parse"],
    "compiler.ir": ["Graph", "Node", "Scalar", "Value", "to_dot"],
    "compiler.ops": ["Axes", "Perm"],
    "compiler.ops.verify": ["verify"],
    "compiler.passes": ["DEFAULT_PASSES", "Pass", "apply_passes", "make_pass", "register_pass"],
    "compiler.patterns": [
        "Decline",
        "PatternMatcher",
        "Role",
        "Rule",
        "pattern",
        "rebuild",
        "rule_for",
    ],
    "compiler.runtime": ["Target", "compile", "compile_schedule", "register_target"],
    "compiler.schedule": ["IRSchedule", "ScheduleBlockGraph", "lower"],
    "compiler.onnx": ["from_onnx", "to_onnx"],
    "harness.outside.onnx.bridge": ["onnx_pass"],
    "harness.outside.torch": ["from_torch", "to_torch", "torch_pass"],
    "compiler.ops.grad": ["grad"],
    "compiler.tracer": ["explain", "jit", "trace"],
    "harness.trace_check": ["TraceTest", "check_trace"],
    "harness.programs.variations": ["variation"],
    "errors": ["OpgaugeError"],
    "harness.context": ["current_case"],
    "harness.op_check": ["assert_matches", "check_op"],
    "harness.pass_check": ["check_pass", "replay"],
    "harness.pass_sources": ["load_pass"],
    "harness.outside.bridge": ["Bridge"],
    "harness.outside.command": ["command_pass"],
    "harness.outside.foreign": ["foreign_pass", "foreign_target"],
    "harness.testcase": ["OpTest", "PassTest"],
}
_HOMES = {name: f"opgauge.{module}" for module, names in _MODULES.items() for name in names}
__version__ = "0.1.0"

if os.path.isfile(os.path.join(os.path.dirname(__file__), "compiler")):
    raise ImportError(
        "this checkout of opgauge has text files in place of its symbolic links. To use opgauge, "
        "run `pip install .` and work in another folder. To develop it, clone it with "
        "`git clone -c core.symlinks=true`, which on Windows needs Developer Mode."
    )


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted(_HOMES)
    if name not in _HOMES:
        raise AttributeError(f"module 'opgauge' has no attribute {name!r}")
    # The `fromlist` makes this work for a submodule, such as `ops`, too.
    globals()[name] = getattr(importlib.__import__(_HOMES[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
