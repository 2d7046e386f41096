"""What needs JAX: lowering a graph, parsing a module, and running one."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

from opgauge.compiler.frontend import parse
from opgauge.compiler.ir import Array
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.outside.xla_target import lowered

# How XLA says that a module which may be valid needs something that it lacks.
_LACKS = re.compile(
    r"UNIMPLEMENTED|unsupported op for export to XLA"
    r"|Dialect `(affine|bufferization|complex|index|linalg|quant|shape|tensor|tosa|ub|util)' not"
)


def export(text: str) -> str:
    try:
        graph = parse(text)
    except OpgaugeError as error:  # an op of the user's own, which has no decomposition
        raise UnsupportedError(f"it cannot be lowered to StableHLO: {error}") from None
    return normalised(lowered(graph).as_text().encode())


def normalised(data: bytes) -> str:
    """A verified module, from text or bytecode, as MLIR prints it."""
    with make_ir_context():
        try:
            return str(ir.Module.parse(data))
        except ir.MLIRError as error:
            raise _as_ours(error) from None


def op_counts(text: str) -> Counter[str]:
    names = []

    def count(op: ir.Operation) -> ir.WalkResult:
        names.append(op.name)
        return ir.WalkResult.ADVANCE

    with make_ir_context():
        module = ir.Module.parse(text)
        module.operation.walk(count)
    frame = ("builtin.module", "func.func", "func.return", "stablehlo.return")
    return Counter(name.removeprefix("stablehlo.") for name in names if name not in frame)


def results(text: str, arrays: list[Array]) -> list[Array]:
    try:
        return run(_compiled(text), arrays)
    except jax.errors.JaxRuntimeError as error:
        raise _as_ours(error) from None


def _as_ours(error: Exception) -> Exception:
    kind = UnsupportedError if _LACKS.search(str(error)) else ValueError
    return kind(str(error))


# Scripts get copies of these two.
def build(text: str) -> Any:
    """Without XLA's own rewrites, which are not what is being checked."""
    plain = {"xla_backend_optimization_level": 0, "xla_disable_hlo_passes": "algsimp"}
    options = get_compile_options(1, 1, env_options_overrides=plain)
    cpu = jax.devices("cpu")[0]
    return cpu.client.compile_and_load(text.encode(errors="surrogateescape"), [cpu], options)


def run(program: Any, arrays: list[Any]) -> list[Any]:
    with jax.enable_x64():
        placed = [jax.device_put(x, jax.devices("cpu")[0]) for x in arrays]
        return [np.array(x) for x in program.execute(placed)]


_compiled = lru_cache(4)(build)
