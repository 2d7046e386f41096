"""Running models on ONNX Runtime in a child process: odd ones can crash the runtime itself."""

from collections.abc import Mapping

from opgauge.compiler.ir import Array
from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.session import LEVELS, Session, require_runtime
from opgauge.harness.isolation.workers import Sandbox

__all__ = ["LEVELS", "Session", "require_runtime", "run_apart"]


def _run_once(model: bytes, feeds: Mapping[str, Array]) -> list[Array]:
    return Session(model)(feeds)


run_apart = Sandbox(_run_once)
Opaque.run = Sandbox(Opaque.run)
