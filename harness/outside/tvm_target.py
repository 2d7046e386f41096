"""Apache TVM: Relax as a target, and its graph passes.

It has no freedom, because its fast math is a pass that one must ask for.
"""

from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
from tvm_ffi import structural_hash

from opgauge.compiler.passes import Pass
from opgauge.errors import unknown
from opgauge.harness.outside.foreign import foreign_pass, foreign_target

GRAPH_PASSES = (
    *("DecomposeOpsForInference", "CanonicalizeBindings", "EliminateCommonSubexpr"),
    *("RemoveRedundantReshape", "ReorderPermuteDimsAfterConcat", "ReorderTakeAfterMatmul"),
    *("AdjustMatmulOrder", "ExpandMatmulOfSum", "CombineParallelMatmul", "FuseTransposeMatmul"),
    *("FoldConstant", "DeadCodeElimination"),
)
FUSION_PASSES = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")


def load(model: Any) -> Any:
    module = from_onnx(model)
    if not relax.analysis.check_well_formed(module):
        raise ValueError("from_onnx gave a module that is not well formed")
    return module


def build(module: Any) -> Any:
    module = relax.transform.DecomposeOpsForInference()(module)  # batch_norm has no other lowering
    return relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())


def run(machine: Any, arrays: list[Any]) -> list[Any]:
    made = machine["main"](*map(tvm.runtime.tensor, arrays))
    is_one = isinstance(made, tvm.runtime.Tensor | tvm.runtime.ShapeTuple | int | float)
    parts = [made] if is_one else made
    return [x.numpy() if isinstance(x, tvm.runtime.Tensor) else np.array(x) for x in parts]


def text(module: Any) -> str:
    """The script leaves out the data of constants, and the hash does not."""
    return f"{module.script()}\n# structural hash {structural_hash(module)}"


def transformed(names: tuple[str, ...], module: Any) -> Any:
    for name in names:
        module = getattr(relax.transform, name)()(module)
    return module


def relax_pass(*names: str, name: str | None = None) -> Pass:
    """Passes of `tvm.relax.transform`, by name, as one."""
    for missing in (each for each in names if not hasattr(relax.transform, each)):
        raise unknown("Relax pass", missing, dir(relax.transform))
    transform, name = partial(transformed, names), name or "+".join(names)
    return foreign_pass(transform, load=load, build=build, run=run, text=text, name=name)


optimise = relax_pass(*GRAPH_PASSES, name="optimise")
fuse = relax_pass(*FUSION_PASSES, name="fuse")
TARGET = foreign_target(
    "tvm", load=load, build=build, run=run, description=f"TVM {tvm.__version__}, Relax to LLVM"
)
