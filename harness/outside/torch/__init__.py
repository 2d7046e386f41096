"""PyTorch as a format whose passes can be checked. PyTorch itself loads when it is first needed."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.graph import require_graph
from opgauge.compiler.ops import Op
from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from opgauge.harness.outside.torch.importer import Inputs


def require_torch() -> None:
    if find_spec("torch") is None:
        raise OpgaugeError("this needs PyTorch: pip install 'opgauge[torch]'")


def from_torch(program: Any, inputs: "Inputs" = None) -> Graph:
    """A function on tensors, `nn.Module`, `GraphModule`, `ExportedProgram` or `.pt2` file.

    The tensors in `inputs` become the graph's inputs, and the tensors that it returns the outputs.
    Weights and every other argument become constants.
    """
    require_torch()
    from opgauge.harness.outside.torch.importer import load

    return load(program, inputs)[0]


def to_torch(graph: Graph) -> "GraphModule":
    """A `GraphModule` of ATen ops with fake `meta["val"]`. It returns a tuple of tensors."""
    require_graph(graph, "to_torch")
    require_torch()
    from opgauge.harness.outside.torch.lowering import in_aten
    from opgauge.harness.outside.torch.model import Exporter

    return Exporter(in_aten(graph), symbolic=False).model.module


def torch_pass(fn: Any, *, takes: str = "module", strict: bool = False) -> Pass:
    """A pass from a function, a `PassBase`, a `PatternMatcherPass`, a table of decompositions, or
    the name of one of PyTorch's own stages.

    A function `takes` a "module" as `make_fx` gives it, its "graph", or a module of "layers". It
    returns what it takes, a `PassResult`, or None after changing it. With `strict`, the pass has no
    freedom, and outputs that newly share memory are a failure.
    """
    require_torch()
    from opgauge.harness.outside.torch.passes import make_pass

    return make_pass(fn, takes, strict)


def find_op(name: str) -> Op | None:
    """Defines an op that graph text names."""
    require_torch()
    from opgauge.harness.outside.torch import memory, ops
    from opgauge.harness.outside.torch.functionalized import SUFFIX, functionalized

    if name.endswith(SUFFIX):
        op = ops.lookup(name.removesuffix(SUFFIX))
        return functionalized(op.overload) if isinstance(op, ops.TorchOp) else None
    return memory.reread if name == memory.reread.name else ops.lookup(name)
