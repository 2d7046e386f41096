"""Running CUDA kernels in Numba's simulator, where each GPU thread is a Python thread."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import FakeCUDAKernel
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from opgauge.compiler.codegen.cuda import simulated
from opgauge.compiler.codegen.source import memory_name
from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.types import as_parts
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.ops.reference import check_feeds
from opgauge.compiler.runtime.cuda.compiling import HOPPER, Function, define
from opgauge.compiler.runtime.cuda.executable import Run, executable
from opgauge.compiler.runtime.cuda.routines import Libraries, routine_for
from opgauge.compiler.runtime.kernel import has_whole_strides

_POLL_SECONDS = 2e-4
_one_launch = threading.Lock()


class Simulator:
    """A device whose memory is NumPy's. It runs a GPU's routines, on NumPy in place of CuPy."""

    capability = HOPPER
    gpu_bytes: int | None = None

    def empty(self, shape: Any, dtype: Any) -> Array:
        return simulated.uninitialised(int(np.prod(shape)), dtype).reshape(shape)

    def upload(self, array: Array) -> Array:
        return array if has_whole_strides(array) else array.copy()

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def bind(self, function: Function) -> Callable[[Sequence[Array]], None]:
        kernel = define(function.source, simulated)

        def launch(arrays: Sequence[Array]) -> None:
            pointers = [*map(_pointer, arrays)]

            def thread() -> None:
                # During a launch, the simulator has swapped this module's `cuda` for its own.
                kernel.__globals__["cuda"] = cuda
                _stop_polling(threading.current_thread())
                with np.errstate(all="ignore"):
                    kernel(*pointers)

            with _one_launch:
                simulated.forget_shuffles()
                FakeCUDAKernel(thread, device=False)[function.grid, function.threads]()

        return launch

    def library(self, node: Node) -> Run:
        libraries = Libraries(np, np.asarray, np.linalg.cholesky, _solve_triangular)
        return np.errstate(all="ignore")(routine_for(node, self, libraries))


def _solve_triangular(a: Array, b: Array, **flags: bool) -> Any:
    from scipy.linalg import solve_triangular  # slow to import, and rarely needed

    one = partial(solve_triangular, check_finite=False, **flags)
    return np.vectorize(one, signature="(n,n),(n,k)->(n,k)")(a, b)


class Compiled:
    """Call it with the graph's inputs, as NumPy arrays."""

    def __init__(self, graph: Graph, kernel: Kernel | None = None) -> None:
        self.graph, self._device = graph, Simulator()
        self._run = executable(self._device, graph, kernel)

    def __call__(self, *arrays: Any) -> tuple[Array, ...]:
        return tuple(self._run(*map(self._device.upload, check_feeds(self.graph, arrays))))


def _pointer(array: Array) -> simulated.Pointer:
    """All the memory that `array` spans."""
    array = as_parts(array)
    array = array.view(memory_name(array.dtype))
    low, high = byte_bounds(array)
    forwards: Any = (*(slice(None, None, -1 if step < 0 else 1) for step in array.strides), ...)
    size = (high - low) // array.itemsize if array.size else 0
    span = as_strided(array[forwards], (size,), (array.itemsize,))
    return simulated.Pointer(span, (array.ctypes.data - low) // array.itemsize)


def _stop_polling(thread: Any) -> None:
    """The simulator asks its threads without pause whether they live, which starves them."""

    def is_alive() -> bool:
        if not thread.syncthreads_blocked:
            thread.join(_POLL_SECONDS)
        return threading.Thread.is_alive(thread)

    thread.is_alive = is_alive
