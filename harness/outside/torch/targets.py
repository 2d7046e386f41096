"""PyTorch as two targets: its eager kernels, and Inductor.

PyTorch promises no order of summation, and Inductor vectorises its math functions anew.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import fx

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import check_feeds
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.targets import Compiled
from opgauge.errors import UnsupportedError
from opgauge.harness.outside.torch import tensors
from opgauge.harness.outside.torch.lowering import in_aten
from opgauge.harness.outside.torch.ops import definition, is_torch
from opgauge.harness.outside.torch.running import Eager

FREEDOMS = frozenset({"reassociate", "contract", "signed_zeros"})


def _build(
    compiler: Callable[[Eager], Callable[..., Sequence[torch.Tensor]]], graph: Graph
) -> Compiled:
    original = Eager(in_aten(graph))
    compiled = compiler(original)

    def run(*arrays: Array) -> tuple[Array, ...]:
        inputs = map(tensors.to_tensor, check_feeds(graph, arrays), original.orders)
        try:
            with tensors.eagerly():
                return tuple(map(tensors.to_array, compiled(*inputs)))
        except RuntimeError as error:
            if "out of bounds" in str(error) or "out of range" in str(error):
                raise IndexError(str(error)) from None
            raise

    return run


def _eager(original: Eager) -> fx.GraphModule:
    """PyTorch says that it has no kernel for a dtype only when it is called."""
    for node in filter(is_torch, original.graph.nodes):
        if "not implemented for" in (refusal := definition(node.op).refusal(node)):
            raise UnsupportedError(refusal)
    return original.exporter.model.module


def _inductor(original: Eager) -> Callable[..., Sequence[torch.Tensor]]:
    from torch._inductor import compile

    module = _eager(original) and original.exporter.model.copy()
    inputs = [
        tensors.blank(x.type, order) for x, order in zip(original.graph.inputs, original.orders)
    ]
    with tensors.quietly():
        return compile(module, inputs)  # type: ignore[no-any-return]


EAGER = Target(
    "torch", partial(_build, _eager), f"PyTorch {torch.__version__}, eager", freedoms=FREEDOMS
)
INDUCTOR = Target(
    "inductor",
    partial(_build, _inductor),
    f"Inductor on the CPU, in PyTorch {torch.__version__}",
    freedoms=FREEDOMS | {"approximate", "subnormals"},
    slow=True,
)
