"""IREE: its LLVM CPU back end as a target, and its StableHLO passes.

Its freedoms come from its `--help`, which lists reassociated reductions, fused multiply-adds and
approximated functions. Its runtime flushes subnormals.
"""

from importlib.metadata import version
from typing import Any

import numpy as np
from iree.compiler import CompilerToolError, compile_str
from iree.compiler.tools.binaries import find_tool
from iree.runtime import load_vm_flatbuffer

from opgauge.compiler.passes import Pass
from opgauge.harness.outside.command import command_pass
from opgauge.harness.outside.foreign import foreign_target


def build(text: str) -> Any:
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    try:
        code = compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
    except CompilerToolError as error:
        if "failed to legalize" in str(error) or "undefined symbol" in str(error):
            raise NotImplementedError(str(error)) from None
        raise
    return load_vm_flatbuffer(code, driver="local-sync")


def run(module: Any, arrays: list[Any]) -> list[Any]:
    made = module.main(*arrays)
    return [np.array(x.to_host()) for x in (made if isinstance(made, tuple) else [made])]


def iree_pass(*names: str, name: str | None = None) -> Pass:
    """Passes of `iree-opt`, by name. XLA runs the result, so IREE's back end has no say."""
    pipeline = f"--pass-pipeline=builtin.module({','.join(names)})"
    argv = [find_tool("iree-opt"), pipeline, "{input}", "-o", "{output}"]
    return command_pass(argv, format="stablehlo", name=name)


canonicalize = iree_pass("inline", "func.func(iree-stablehlo-canonicalize)", name="canonicalize")
preprocess = iree_pass("inline", "iree-stablehlo-to-stablehlo-preprocessing", name="preprocess")
TARGET = foreign_target(
    "iree",
    load=str,
    build=build,
    run=run,
    format="stablehlo",
    description=f"IREE {version('iree-base-compiler')}, from StableHLO to LLVM on the CPU",
    freedoms=["reassociate", "contract", "approximate", "subnormals"],
)
