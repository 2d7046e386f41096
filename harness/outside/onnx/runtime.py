"""Running models on ONNX Runtime in a child process: odd ones can crash the runtime itself."""

from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.session import run_model
from opgauge.harness.isolation.workers import Sandbox

run_apart = Opaque.run = Sandbox(run_model)
