"""PyTorch as a format whose passes can be checked."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.types import U16, U32, U64
from opgauge.errors import OpgaugeError
from opgauge.harness.oracle.composites import decomposition, keeps_values
from opgauge.harness.outside.bridge import Bridge, Evidence, Runner
from opgauge.harness.outside.torch import importer, memory_edits, spellings, tensors
from opgauge.harness.outside.torch.functionalized import WRAPPERS
from opgauge.harness.outside.torch.lowering import in_aten
from opgauge.harness.outside.torch.model import ORDERS, REREAD, TRACED_AT, Model, order_in
from opgauge.harness.outside.torch.ops import is_torch
from opgauge.harness.outside.torch.reproducer import write_reproducer
from opgauge.harness.outside.torch.running import Eager, Rewritten
from opgauge.harness.outside.torch.vocabulary import vocabulary

# How many graphs keep their export. One check asks for the same few again and again.
KEPT = 4
_KINDS = {"b": "bool", "i": "integer", "u": "integer", "c": "complex"}


class TorchBridge(Bridge[Model]):
    name = "PyTorch"
    freedoms = frozenset({"reassociate", "contract", "signed_zeros", "subnormals"})
    proposers = (*spellings.PROPOSERS, *memory_edits.PROPOSERS)
    causes_by_attribute = True

    def __init__(self) -> None:
        self._kept: list[tuple[Graph, Eager]] = []

    def eager(self, graph: Graph) -> Eager:
        found = next((made for source, made in self._kept if source is graph), None)
        if found is None:
            self._kept = [(graph, found := Eager(in_aten(graph))), *self._kept[: KEPT - 1]]
        return found

    def export(self, graph: Graph) -> Model:
        return self.eager(graph).model

    def load(self, model: Model, graph: Graph) -> Rewritten:
        return Rewritten(model, self.eager(graph))

    def read(self, model: Model, graph: Graph) -> Graph:
        fakes = [tensors.fake(x.type, order_in(graph, x)) for x in graph.inputs]
        module = model.module
        module = module if importer.is_aten(module) else importer.traced(module, fakes)
        names = [graph.names[value] for value in graph.inputs]
        found = importer.read_module(module, fakes, names, graph.name)
        kept = {key: item for key, item in graph.attrs.items() if key != ORDERS}
        return found.with_attrs(**kept)

    def observe(self, graph: Graph, feeds: Sequence[Array]) -> list[Array]:
        return self.eager(graph)(feeds)

    def meaning(self, graph: Graph) -> Graph:
        original = self.eager(graph)
        return original.meaning if original.graph is graph else graph

    def new_alias(self, runner: Runner) -> str | None:
        return runner.new_alias() if isinstance(runner, Rewritten) else None

    def text(self, model: Model) -> str:
        return model.source.replace("torch.ops.", "")

    def key(self, model: Model) -> Hashable:
        return model.key

    def op_counts(self, model: Model) -> Counter[str]:
        calls = (x for x in model.graph.nodes if x.op.startswith("call"))
        called = (x.args[0] if x.target in WRAPPERS else x.target for x in calls)
        targets = (target for target in called if target is not operator.getitem)
        return Counter(getattr(x, "_opname", None) or getattr(x, "__name__", x) for x in targets)

    def op_name(self, spelling: object) -> str:
        """`add`, for `aten.add.Tensor` and its like."""
        parts = str(spelling).removeprefix("torch.").removeprefix("ops.").split(".")
        return parts[len(parts) > 1]

    def accepts(self, graph: Graph) -> bool:
        """Few kernels take the wider unsigned integers, so no pass is asked to."""
        if any(value.dtype in (U16, U32, U64) for value in graph.users):
            return False
        if any(node.inputs and not node.values for node in graph.nodes):  # Python would work it out
            return False
        try:
            self.export(graph)
        except OpgaugeError:
            return False
        return not self.eager(graph).writes_constants

    def is_corner(self, graph: Graph, feeds: Sequence[Array] | None) -> bool:
        """Many passes are only ever given fixed sizes."""
        return bool(graph.attrs.get(TRACED_AT))

    def opaque(self, graph: Graph) -> Sequence[str]:
        return [self.op_name(node.op) for node in graph.nodes if _is_probed(node)]

    def ops(self) -> Sequence[str]:
        return vocabulary()

    def cause(self, graph: Graph) -> Iterable[str]:
        names = {self.op_name(name) for name in super().cause(graph) if name != REREAD}
        kinds = {value.dtype.kind for value in graph.users}
        return names | {word for kind, word in _KINDS.items() if kind in kinds}

    def corpus(self) -> Mapping[str, Graph]:
        from opgauge.harness.outside.torch.corpus import graphs

        return graphs()

    def reproducer(self, evidence: Evidence, folder: Path) -> Path | None:
        return write_reproducer(evidence, self.eager(evidence.graph), folder)


def _is_probed(node: Node) -> bool:
    """Whether it rounds, in some way that its prims do not tell."""
    if not is_torch(node) or not node.inputs or keeps_values(node):
        return False
    simpler = decomposition(node)
    return simpler is None or any(map(_is_probed, simpler.parts))


TORCH = TorchBridge()
