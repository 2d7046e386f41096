"""Running a model on ONNX Runtime, with values of every type that ONNX has."""

import ctypes
import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.ops.onnx.scopes import all_nodes, random_nodes
from opgauge.errors import OpgaugeError, UnsupportedError, unknown

# An array, or for a sequence a list, for a map a dict, and for an empty optional None.
Datum: TypeAlias = Any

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
MAX_LOOP_SECONDS = 20
MAX_KEPT_BYTES = 2**20  # of a model whose session is used again
_NUMPY_TYPE = re.compile(r"tensor\((bool|u?int(8|16|32|64)|float|float16|double)\)")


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
        options.enable_cpu_mem_arena = False  # which would hold a run's memory for ever
        self.options = onnxruntime.RunOptions()
        try:
            self.session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            if any(sign in str(error) for sign in LACKS):
                raise UnsupportedError(f"ONNX Runtime: {error}") from None
            raise
        # As "tensor(float)", by the name of the output.
        self.types: dict[str, str] = {x.name: x.type for x in self.session.get_outputs()}
        self.for_numpy = all(
            _NUMPY_TYPE.fullmatch(x) or x == "tensor(string)" or not x.startswith("tensor")
            for x in self.types.values()
        )

    def __call__(self, feeds: Mapping[str, Datum]) -> list[Datum]:
        try:
            if self.for_numpy:
                values = {name: _to_feed(x) for name, x in feeds.items()}
                return [_plain(x) for x in self.session.run(None, values, self.options)]
            values = {name: _to_value(x) for name, x in feeds.items()}
            results = self.session.run_with_ort_values(None, values, self.options)
        except Exception as error:
            if found := re.search(r"out of data bounds(?:, idx=(-?\d+))?", str(error)):
                index = f"index {found[1]}" if found[1] else "an index"
                raise IndexError(f"{index} is out of bounds: {error}") from None
            raise
        return [_to_array(value) for value in results]


def run_model(model: bytes, feeds: Mapping[str, Datum]) -> list[Datum]:
    session = _kept(model) if len(model) <= MAX_KEPT_BYTES else None
    if session:
        return session(feeds)
    session = Session(model)
    # Made-up data may keep a loop running for ever.
    timer = threading.Timer(MAX_LOOP_SECONDS, setattr, (session.options, "terminate", True))
    timer.start()
    try:
        return session(feeds)
    finally:
        timer.cancel()


@lru_cache(maxsize=64)
def _kept(model: bytes) -> Session | None:
    """None if it may have to be stopped, or if a second run would draw other numbers."""
    proto = ModelProto.FromString(model)
    loops = any(node.op_type == "Loop" for node in all_nodes(proto.graph))
    return None if loops or random_nodes(proto) else Session(model)


def _to_feed(datum: Datum) -> Any:
    if not isinstance(datum, np.ndarray | np.generic):
        return datum
    array = np.asarray(datum, order="C")
    return _to_value(array) if array.dtype.isbuiltin == 2 else array


def _to_value(datum: Datum) -> Any:
    from onnxruntime import OrtValue

    if (array := np.asarray(datum, order="C")).dtype.isbuiltin != 2:
        return OrtValue.ortvalue_from_numpy(array)
    tensor = numpy_helper.from_array(array)  # a dtype of ml_dtypes, which may have to be packed
    value = OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    size = min(len(tensor.raw_data), value.tensor_size_in_bytes())
    ctypes.memmove(value.data_ptr(), tensor.raw_data, size)
    return value


def _to_array(value: Any) -> Array:
    if _NUMPY_TYPE.fullmatch(value.data_type()) or value.element_type() == TensorProto.STRING:
        return np.array(_plain(value.numpy()))
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = helper.make_tensor("", value.element_type(), value.shape(), data, raw=True)
    return np.array(numpy_helper.to_array(tensor))


def _plain(datum: Datum) -> Datum:
    """The runtime's int64 is C's long long, whose scalars are not np.int64."""
    is_integer = isinstance(datum, np.ndarray) and datum.dtype.kind in "iu"
    return datum.view(DTYPES[datum.dtype.name]) if is_integer else datum
