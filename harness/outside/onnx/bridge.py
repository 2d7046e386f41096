"""ONNX as a format whose passes can be checked."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import ModelProto, NodeProto

from opgauge.compiler.ir import Array, DType, Graph
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.onnx.exporter import defaults, serialised, to_onnx
from opgauge.compiler.onnx.importer import from_onnx, symbolic_sizes
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.onnx import lookup
from opgauge.compiler.ops.onnx.definition import PREFIX
from opgauge.compiler.ops.onnx.nodes import Older
from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.protos import DOMAINS, INVALID, array_of
from opgauge.compiler.ops.onnx.scopes import RANDOM
from opgauge.compiler.ops.onnx.session import require_runtime
from opgauge.compiler.ops.onnx.upgrading import opset_of
from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError, UnsupportedError, VerifyError
from opgauge.harness.isolation.workers import TIMEOUT, Died, Raised, Sandbox
from opgauge.harness.outside.bridge import Bridge, Evidence, Isolated
from opgauge.harness.outside.onnx import result, sizes, validity
from opgauge.harness.outside.onnx.edits import DEFAULTS, PROPOSERS
from opgauge.harness.outside.onnx.inputs import Inputs, Sizes
from opgauge.harness.outside.onnx.original import UserModel
from opgauge.harness.outside.onnx.reproducer import write_script
from opgauge.harness.outside.original import Sized
from opgauge.harness.outside.script import Closeness
from opgauge.harness.programs.excerpts import is_large

Optimiser: TypeAlias = Callable[[ModelProto], Any]


def onnx_pass(
    fn: Optimiser, *, strict: bool = False, isolated: bool = False, timeout: float = TIMEOUT
) -> Pass:
    """A pass that exports the graph, applies `fn` and reads the result.

    Each call is tried in a child process first, so a crash is a failure like any other, and then
    made here, where debuggers and mocks work. `isolated` keeps it to the child. A call that takes
    over `timeout` seconds, for each 64 MB of the model, is a failure too.
    """
    if not callable(fn):
        raise OpgaugeError(f"onnx_pass takes a function from ModelProto to ModelProto, not {fn!r}")
    require_runtime()
    call = Isolated(fn, partial(_optimised, fn), timeout=timeout, again=not isolated)
    return ONNX.make_pass(fn, strict=strict, apply=_Checked(call))


def _optimised(fn: Optimiser, model: bytes) -> bytes:
    returned = fn(ModelProto.FromString(model))
    if isinstance(returned, tuple) and returned:  # some return the model and a status
        returned = returned[0]
    if not isinstance(returned, ModelProto):
        raise TypeError(f"it must return a ModelProto, not a {type(returned).__name__}")
    return serialised(returned)


class _Checked:
    """Nothing in this process reads what a pass returned before ONNX's checker has passed it."""

    def __init__(self, call: Isolated[bytes]) -> None:
        self.call, self.timeout = call, call.sandbox.timeout

    def __call__(self, model: ModelProto) -> ModelProto:
        given = serialised(model)
        self.call.sandbox.timeout = self.timeout * max(1, len(given) // 2**26)
        if (data := self.call(given)) == given:
            return model
        return _valid(data, f"{self.call.name} returned an invalid model", given)


def _valid(data: bytes, problem: str, given: bytes = b"") -> ModelProto:
    """The runtime takes many models that the checker does not. A pass need not mend those."""
    try:
        report = _judge_apart(data, True)
        if report and given and _judge_apart(given, True):
            report = _judge_apart(data, False)
        if report:
            raise VerifyError(f"{problem}: {report}")
    except (Raised, Died) as error:
        raise VerifyError(f"{problem}, on which ONNX's checker fails: {error}") from None
    finally:
        if len(data) > 2**24:  # its process would keep the memory of several copies
            _judge_apart.close()
    return onnx.load_from_string(data)


class OnnxBridge(Bridge[ModelProto]):
    name, suffix = "ONNX", ".onnx"
    # Its specification promises no rounding.
    freedoms = frozenset({"reassociate", "contract", "signed_zeros", "subnormals"})
    proposers = PROPOSERS
    text, key = staticmethod(result.text_of), staticmethod(result.structure)
    defines, suits = staticmethod(validity.defines), staticmethod(validity.suits)
    _last: tuple[Graph, ModelProto] | None = None

    def export(self, graph: Graph) -> ModelProto:
        """One graph is exported several times in a row, and a pass gets only a copy."""
        if (source := sizes.source_of(graph)) is not None:
            return source
        if self._last is None or self._last[0] is not graph:
            self._last = graph, to_onnx(graph)
        return self._last[1]

    def load(self, model: ModelProto, graph: Graph) -> result.Result:
        try:
            return result.result_of(graph, self.export(graph), model)
        except VerifyError as error:
            problem = f"it returned an invalid model: {error}"
            raise VerifyError(f"{problem}\n\n{self.text(model)}") from None

    def read(self, model: ModelProto, graph: Graph) -> Graph:
        found = self.load(model, graph).read(validity.bound_inputs(graph))
        return found.replace(inputs=graph.inputs)

    def save(self, model: ModelProto, path: Path) -> None:
        path.write_bytes(serialised(model))

    def restore(self, path: Path) -> ModelProto:
        try:
            data = serialised(onnx.load(path))  # with any weights that lie beside it
        except Exception as error:  # protobuf's, ONNX's or the file system's
            raise VerifyError(f"it is not an ONNX model: {error}") from None
        return _valid(data, "it is not valid ONNX")

    def op_counts(self, model: ModelProto) -> Counter[str]:
        return result.op_counts(model)

    def dtypes(self, model: ModelProto) -> set[DType]:
        return result.dtypes(model)

    def original(self, program: Any, inputs: Any) -> UserModel | None:
        if isinstance(program, Graph) and "opset" in program.attrs and _needs_runtime(program):
            model = self.export(program)
            shapes = {program.names[x]: x.shape for x in program.inputs}
            fed = [info for info in model.graph.input if info.name in shapes]
            return UserModel(model, inputs, symbolic_sizes(fed, shapes, None))
        if isinstance(program, ModelProto):
            return UserModel(program, inputs)
        return program if isinstance(program, UserModel) else None

    def resized(self, graph: Graph) -> Iterator[Graph]:
        if not graph.attrs.get("symbolic") or sizes.source_of(graph) is not None:
            return
        model, bound = (
            self.export(graph),
            {
                graph.names[x]: data
                for x, data in (defaults(graph) | validity.bound_inputs(graph)).items()
            },
        )

        def read(dims: Sizes) -> Sized:
            return Sized(from_onnx(model, bound, dims=dims, keep_opset=True), bound)

        others = sizes.others(model, graph, Inputs(model.graph, bound, {}), read, [(1, 1)])
        yield from filter(self.accepts, (other.graph for other in others))

    def accepts(self, graph: Graph) -> bool:
        return super().accepts(graph) and validity.runs(graph, self.export(graph))

    def has_plain_inputs(self, graph: Graph) -> bool:
        return not graph.attrs.get(DEFAULTS)

    def allowances(self, model: ModelProto, graph: Graph) -> frozenset[str]:
        return frozenset({"approximate"} if result.is_inexact(model, graph) else ())

    def is_corner(self, graph: Graph, feeds: Sequence[Array] | None) -> bool:
        """NaN, infinite or empty data, or an initializer that a feed overrides."""
        constants = [node.attrs["value"] for node in graph.nodes if node.op == "constant"]
        floats = [array for array in constants if is_float(array.dtype)]
        if graph.attrs.get(DEFAULTS) or not all(x.size for x in (*graph.inputs, *floats)):
            return True
        return not all(np.isfinite(array).all() for array in (*floats, *(feeds or ())))

    def ops(self) -> Sequence[str]:
        return _ops()

    def cause(self, graph: Graph) -> Iterable[str]:
        return {name.rpartition(".")[2] for name in super().cause(graph)}

    def reproducer(self, evidence: Evidence, folder: Path) -> Path:
        passes, graph, feeds, _, actual = evidence
        named = {graph.names[x]: feed for x, feed in zip(graph.inputs, feeds)}
        closeness = Closeness.of(evidence)
        return write_script(passes, self.export(graph), named, folder, closeness, actual is None)


def _needs_runtime(graph: Graph) -> bool:
    """Whether the reference would take too long, or cannot draw what the model draws."""
    return is_large(graph) or any(op.rpartition(".")[2] in RANDOM for op in graph.op_counts())


ONNX = OnnxBridge()


@cache
def _ops() -> list[str]:
    """All of them at once, so that a search does not depend on which were used before it."""
    for schema in onnx.defs.get_all_schemas():
        if schema.domain in DOMAINS:
            lookup(PREFIX + schema.name)
    own = (op for op in OPS.values() if not isinstance(op, Opaque | Older))
    return sorted(op.name for op in own if op.name.startswith(PREFIX))


def _judge(data: bytes, checks: bool) -> str:
    """Why a model is invalid, and its text, or nothing if it is valid."""
    model = ModelProto.FromString(data)
    try:
        wellformed(model)
        if checks and not any(_is_unofficial(node, opset_of(model)) for node in model.graph.node):
            onnx.checker.check_model(data, full_check=True)
        for tensor in model.graph.initializer:
            with suppress(UnsupportedError):
                array_of(tensor)  # the checker passes data that is too long, or in another file
    except (*INVALID, OpgaugeError) as error:
        return f"{str(error).strip()}\n\n{result.text_of(model)}"
    return ""


# ONNX's shape inference trusts what it reads, and can crash on what a faulty pass returns.
_judge_apart = Sandbox(_judge)


def _is_unofficial(node: NodeProto, opset: int) -> bool:
    """ONNX Runtime puts a few ops of its own in ONNX's domain. Only it can judge such a model."""
    own = ("LayerNormalization", "SimplifiedLayerNormalization")
    return node.domain in DOMAINS and node.op_type in own and not onnx.defs.has(node.op_type, opset)
