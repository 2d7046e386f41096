"""Any function from ModelProto to ModelProto, as a pass that the harness can check."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from onnx import ModelProto, NodeProto

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.onnx.exporter import serialised, to_onnx
from opgauge.compiler.onnx.upgrading import opset_of
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops.onnx.protos import DOMAINS, INVALID, array_of
from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError, PassError, UnsupportedError, VerifyError
from opgauge.harness.isolation.workers import TIMEOUT, Died, Raised, Sandbox, describe
from opgauge.harness.outside.onnx import validity
from opgauge.harness.outside.onnx.reproducer import write_reproducer
from opgauge.harness.outside.onnx.result import Outcome, interface, op_counts, text_of
from opgauge.harness.outside.onnx.runtime import require_runtime

# What ONNX's optimisers take for granted, since its specification promises no rounding.
GRANTED = frozenset({"reassociate", "contract", "signed_zeros", "subnormals"})
MAX_TIMEOUT = 86_400

Optimiser: TypeAlias = Callable[[ModelProto], Any]


def onnx_pass(
    fn: Optimiser, *, strict: bool = False, isolated: bool = False, timeout: float = TIMEOUT
) -> Pass:
    """A pass that exports the graph, applies `fn` and reads the result.

    Each call is tried in a child process first, so a crash is a failure like any other, and then
    made here, where debuggers and mocks work. `isolated` keeps it to the child. A call that takes
    over `timeout` seconds is a failure too.
    """
    if not callable(fn):
        raise OpgaugeError(f"onnx_pass takes a function from ModelProto to ModelProto, not {fn!r}")
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise OpgaugeError(f"timeout must be a number of seconds up to a day, not {timeout!r}")
    require_runtime()
    adapter = Adapter(fn, strict, isolated, timeout)
    freedoms = frozenset() if strict else GRANTED
    return Pass(
        adapter.name, adapter.transform, "An ONNX pass.", freedoms=freedoms, adapter=adapter
    )


def _apply(fn: Optimiser, model: bytes) -> bytes:
    result = fn(ModelProto.FromString(model))
    if isinstance(result, tuple) and result:  # some return the model and a status
        result = result[0]
    if not isinstance(result, ModelProto):
        raise TypeError(f"it must return a ModelProto, not a {type(result).__name__}")
    return serialised(result)


class Adapter:
    """What the harness needs to know about an ONNX pass."""

    variations: Sequence[Any] = ()
    accepts = staticmethod(validity.runs)
    defines = staticmethod(validity.defines)

    def __init__(self, fn: Optimiser, strict: bool, isolated: bool, timeout: float) -> None:
        self.fn, self.strict, self.isolated = fn, strict, isolated
        self.name: str = getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)
        self.sandbox = Sandbox(partial(_apply, fn), timeout)

    def op_counts(self, graph: Graph) -> Counter[str]:
        return op_counts(to_onnx(graph))

    def run(self, graph: Graph) -> Outcome:
        before = to_onnx(graph)
        data, problem = self._optimise(serialised(before)), f"{self.name} returned an invalid model"
        try:
            if report := _judge_apart(data):
                raise VerifyError(f"{problem}: {report}")
        except (Raised, Died) as error:
            raise VerifyError(f"{problem}, on which ONNX's checker fails: {error}") from None
        after = ModelProto.FromString(data)
        try:
            return Outcome(graph, before, after, *interface(graph, before, after))
        except VerifyError as error:
            raise VerifyError(f"{problem}: {error}\n\n{text_of(after)}") from None

    def _optimise(self, model: bytes) -> bytes:
        try:
            result: bytes = self.sandbox(model)
        except Died as error:
            raise PassError(f"{self.name} crashed: {error}") from None
        except Raised as error:
            if self.isolated:
                raise PassError(f"{self.name} raised {error}") from None
        try:
            return result if self.isolated else _apply(self.fn, model)
        except (Exception, SystemExit) as error:
            raise PassError(f"{self.name} raised {describe(error)}") from error

    def transform(self, graph: Graph) -> Graph:
        result = self.run(graph).read(validity.bound_inputs(graph))
        return result.replace(inputs=graph.inputs)

    def reproducer(
        self, graph: Graph, feeds: Sequence[Array], expected: Sequence[Array], directory: Path
    ) -> Path:
        try:
            actual = self.run(graph)(*feeds)
        except OpgaugeError:
            actual = None
        named = {graph.names[x]: feed for x, feed in zip(graph.inputs, feeds)}
        model, seconds = to_onnx(graph), self.sandbox.patience
        return write_reproducer(self.fn, model, named, expected, actual, directory, seconds)


def _judge(data: bytes) -> str:
    """Why a model is invalid, and its text, or nothing if it is valid."""
    model = ModelProto.FromString(data)
    try:
        wellformed(model)
        if not any(_is_unofficial(node, opset_of(model)) for node in model.graph.node):
            onnx.checker.check_model(data, full_check=True)
        for tensor in model.graph.initializer:
            with suppress(UnsupportedError):
                array_of(tensor)  # the checker passes data that is too long, or in another file
    except (*INVALID, OpgaugeError) as error:
        return f"{str(error).strip()}\n\n{text_of(model)}"
    return ""


# ONNX's shape inference trusts what it reads, and can crash on what a faulty pass returns.
_judge_apart = Sandbox(_judge)


def _is_unofficial(node: NodeProto, opset: int) -> bool:
    """ONNX Runtime puts a few ops of its own in ONNX's domain. Only it can judge such a model."""
    own = ("LayerNormalization", "SimplifiedLayerNormalization")
    return node.domain in DOMAINS and node.op_type in own and not onnx.defs.has(node.op_type, opset)
