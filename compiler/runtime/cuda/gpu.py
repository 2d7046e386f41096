"""Running on an NVIDIA GPU. CuPy supplies memory, streams, launches and the libraries."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.ops.reference import check_feed, check_feeds
from opgauge.compiler.runtime.cuda.compiling import Function, require_capability
from opgauge.compiler.runtime.cuda.executable import Run, executable
from opgauge.compiler.runtime.cuda.routines import Libraries, routine_for
from opgauge.errors import OpgaugeError

_runtime = cupy.cuda.runtime
# The array interface calls the default stream 1, and CuPy and PyTorch call it 0.
_DEFAULT_STREAM = 1


class Gpu:
    """The current device."""

    def __init__(self) -> None:
        properties = _runtime.getDeviceProperties(_runtime.getDevice())
        self.capability = properties["major"], properties["minor"]
        require_capability(self.capability)
        self.gpu_bytes: int | None = properties["totalGlobalMem"]
        self.empty = cupy.ndarray

    def upload(self, array: Array) -> Any:
        result = _upload(array)
        cupy.cuda.get_current_stream().synchronize()  # later calls may be on other streams
        return result

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def bind(self, function: Function) -> Callable[[Sequence[Any]], None]:
        module = cupy.cuda.function.Module()
        module.load(function.cubin)
        kernel = module.get_function(function.entry)
        grid, threads = (function.grid,), (function.threads,)
        return lambda arrays: kernel(grid, threads, tuple([np.uint64(x.data.ptr) for x in arrays]))

    def library(self, node: Node) -> Run:
        return routine_for(node, self, Libraries(cupy, cupy.asnumpy, _cholesky, _solve_triangular))


def _cholesky(a: Any) -> Any:
    with cupyx.errstate(linalg="raise"):
        return cupy.linalg.cholesky(a)


def _solve_triangular(a: Any, b: Any, **flags: bool) -> Any:
    from cupyx.scipy.linalg import solve_triangular  # slow to import, and rarely needed

    return solve_triangular(a, b, **flags)


class Compiled:
    """Call it with the graph's inputs. If any is on a device, so are the results.

    Work goes on CuPy's current stream, after what the arguments' own streams have been given so
    far, and before what they are given next.
    """

    def __init__(self, graph: Graph, kernel: Kernel | None = None) -> None:
        _require_gpu()
        self.graph, self._kernel = graph, kernel
        self._executables = {_runtime.getDevice(): executable(Gpu(), graph, kernel)}

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        if len(arguments) != len(self.graph.inputs):
            check_feeds(self.graph, arguments)
        streams: set[int] = set()
        arrays = [self._array(*pair, streams) for pair in zip(self.graph.inputs, arguments)]
        devices = {x.data.device_id for x in arrays if type(x) is cupy.ndarray and x.size}
        if len(devices) > 1:
            raise OpgaugeError(
                f"the inputs are on several GPUs, {sorted(devices)}; move them to one"
            )
        if not devices or devices == {_runtime.getDevice()}:
            return self._run(arrays, streams)
        with cupy.cuda.Device(*devices):
            return self._run(arrays, streams)

    def _run(self, arrays: list[Any], streams: set[int]) -> tuple[Any, ...]:
        if (number := _runtime.getDevice()) not in self._executables:
            self._executables[number] = executable(Gpu(), self.graph, self._kernel)
        ours = cupy.cuda.get_current_stream().ptr or _DEFAULT_STREAM
        for stream in streams - {ours}:
            _order(stream, ours)
        try:
            results = self._executables[number](*map(_upload, arrays))
        finally:
            for stream in streams - {ours}:
                _order(ours, stream)
        if any(type(array) is cupy.ndarray for array in arrays):
            return tuple(results)
        return tuple([result.get() for result in results])

    def _array(self, value: Value, argument: Any, streams: set[int]) -> Any:
        """A CuPy array on the argument's own memory, or a NumPy array. Adds its stream."""
        name = self.graph.names[value]
        if type(argument) is not cupy.ndarray:
            interface = getattr(argument, "__cuda_array_interface__", None)
            if interface is None:
                return check_feed(name, value.type, argument)
            if stream := _stream_of(argument, interface):
                streams.add(stream)
            argument = _view(name, argument, interface)
        if argument.dtype != value.dtype or argument.shape != value.shape:
            actual = TensorType(argument.dtype, argument.shape)
            raise OpgaugeError(f"input {name!r} must be {value.type}, but got {actual}")
        size = argument.itemsize
        if argument.data.ptr % size or any(step % size for step in argument.strides):
            raise OpgaugeError(f"input {name!r} is not aligned to its {size}-byte elements")
        return argument


def _require_gpu() -> None:
    try:
        _runtime.getDeviceCount()
    except _runtime.CUDARuntimeError as error:
        raise OpgaugeError(
            f'target "cuda" found no usable NVIDIA GPU ({error}); '
            'target "cuda-sim" runs its kernels without one'
        ) from None


def _upload(array: Any) -> Any:
    if type(array) is cupy.ndarray:
        return array
    result = cupy.ndarray(array.shape, array.dtype)
    result.set(np.asarray(array, order="C"))
    return result


def _view(name: str, owner: Any, interface: dict[str, Any]) -> Any:
    if interface.get("mask") is not None:
        raise OpgaugeError(f"input {name!r} is a masked array; fill it first")
    # The interface has no name for bfloat16.
    is_bfloat = str(getattr(owner, "dtype", "")).endswith("bfloat16")
    dtype, shape = (
        DTYPES["bfloat16"] if is_bfloat else np.dtype(interface["typestr"]),
        tuple(interface["shape"]),
    )
    if 0 in shape:
        return cupy.ndarray(shape, dtype)
    strides = interface.get("strides")
    span = sum(abs(step) * (size - 1) for step, size in zip(strides or (), shape)) + dtype.itemsize
    nbytes = span if strides else dtype.itemsize * TensorType(dtype, shape).size
    memory = cupy.cuda.UnownedMemory(interface["data"][0], nbytes, owner)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def _stream_of(owner: Any, interface: dict[str, Any]) -> int | None:
    """The stream on which the array may still be being written. PyTorch does not say."""
    torch = sys.modules.get("torch")
    if torch and isinstance(owner, torch.Tensor):
        return int(torch.cuda.current_stream(owner.device).cuda_stream) or _DEFAULT_STREAM
    return interface.get("stream")


def _order(first: int, second: int) -> None:
    """Makes the `second` stream wait for all that the `first` has been given. The host does not."""
    event = cupy.cuda.Event(disable_timing=True)
    _runtime.eventRecord(event.ptr, first)
    _runtime.streamWaitEvent(second, event.ptr)
