"""Running models on ONNX Runtime."""

import ctypes
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import DTYPES, U16, is_bfloat16
from opgauge.errors import OpgaugeError, UnsupportedError, unknown
from opgauge.harness.isolation.workers import Sandbox

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# How ONNX Runtime says that a valid model needs something it lacks.
LACKS = (
    "NOT_IMPLEMENTED",
    "Unsupported model IR version",
    "ONNX Runtime only *guarantees* support",
    "is not a registered function/op",
    "No Op registered for",
)


def require_runtime() -> None:
    if not find_spec("onnxruntime"):
        raise OpgaugeError("this needs the onnxruntime package: pip install 'opgauge[onnx]'")


class Session:
    """A serialised model, loaded at one of `LEVELS` of optimisation."""

    def __init__(self, model: bytes, level: str = "none") -> None:
        import onnxruntime

        if level not in LEVELS:
            raise unknown("optimisation level", level, LEVELS)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(
            onnxruntime.GraphOptimizationLevel, LEVELS[level]
        )
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self.session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            if any(sign in str(error) for sign in LACKS):
                raise UnsupportedError(f"ONNX Runtime: {error}") from None
            raise

    def __call__(self, feeds: Mapping[str, Array]) -> list[Array]:
        values = {name: _to_value(np.asarray(x, order="C")) for name, x in feeds.items()}
        try:
            results = self.session.run_with_ort_values(None, values)
        except Exception as error:
            if found := re.search(r"out of data bounds(?:, idx=(-?\d+))?", str(error)):
                index = f"index {found[1]}" if found[1] else "an index"
                raise IndexError(f"{index} is out of bounds: {error}") from None
            raise
        return [_to_array(value) for value in results]


def _to_value(array: Array) -> Any:
    from onnx import TensorProto
    from onnxruntime import OrtValue

    if is_bfloat16(array.dtype):
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(U16), TensorProto.BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _to_array(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        array = value.numpy()  # its int64 is C's long long, whose scalars are not np.int64
        return np.array(array).view(DTYPES.get(array.dtype.name, array.dtype))
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, DTYPES["bfloat16"]).reshape(value.shape()).copy()


def _run_once(model: bytes, feeds: Mapping[str, Array]) -> list[Array]:
    return Session(model)(feeds)


# Odd models, which neighbours and faulty passes make, can crash the runtime itself.
run_apart = Sandbox(_run_once)
