"""From a fused group to GPU machine code, through the cache. None of it needs a GPU or a driver."""

import base64
import json
import re
from collections.abc import Collection
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from opgauge.compiler.codegen.cuda import Launch, prepare, print_launch, print_module
from opgauge.compiler.codegen.cuda.printer import ENTRY, free_names
from opgauge.compiler.codegen.source import memory_name
from opgauge.compiler.ir import Graph
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.runtime import cache
from opgauge.compiler.schedule import IRSchedule, lower
from opgauge.compiler.schedule.auto.gpu import schedule_for_gpu
from opgauge.compiler.schedule.lowering import Layouts
from opgauge.compiler.schedule.parts import split_complex
from opgauge.errors import OpgaugeError

Capability: TypeAlias = tuple[int, int]
HOPPER: Capability = (9, 0)
OLDEST: Capability = (7, 5)
_PACKAGES = ("numba", "numba_cuda")


class Function(NamedTuple):
    """One launch. `slots` are its positions in the list of inputs, outputs and temporaries."""

    source: str
    entry: str
    cubin: bytes
    grid: int
    threads: int
    slots: list[int]


class Code(NamedTuple):
    functions: list[Function]
    temporaries: list[tuple[int, str]]  # the size and dtype of each


def require_capability(cc: Capability) -> None:
    if cc < OLDEST:
        raise OpgaugeError(
            f"this GPU has compute capability {cc[0]}.{cc[1]}, "
            f"but CUDA 13 compiles only for {OLDEST[0]}.{OLDEST[1]} and later"
        )


def schedule(graph: Graph, layouts: Layouts | None = None) -> IRSchedule:
    result = IRSchedule(lower(graph, layouts))
    schedule_for_gpu(result)
    return result


def source(kernel: Kernel) -> str:
    """The Numba CUDA module of a scheduled kernel, for people to read."""
    return print_module(prepare(split_complex(kernel)))


def load(graph: Graph, layouts: Layouts, misaligned: Collection[int], cc: Capability) -> Code:
    versions = [cache.package_stamp(package) for package in _PACKAGES]
    details = "cuda", versions, cc, layouts, misaligned
    return cache.cached_kernel(
        graph, details, lambda: build(schedule(graph, layouts).kernel, misaligned, cc), decode
    )


def build(kernel: Kernel, misaligned: Collection[int] = (), cc: Capability = HOPPER) -> bytes:
    """A scheduled kernel as bytes that `decode` can read."""
    program = prepare(split_complex(kernel), misaligned)
    buffers = [*program.inputs, *program.outputs, *program.temporaries]
    functions = []
    for launch in program.launches:
        try:
            ptx = compile_ptx(launch, cc)
            cubin = base64.b64encode(assemble(ptx, cc)).decode()
        except Exception:
            _require_toolkit(cc)
            raise
        (entry,) = re.findall(r"\.entry (\w+)", ptx)
        slots = [*map(buffers.index, launch.params)]
        functions.append((print_launch(launch), entry, cubin, launch.grid, launch.threads, slots))
    temporaries = [(buffer.size, memory_name(buffer.dtype)) for buffer in program.temporaries]
    return json.dumps([functions, temporaries]).encode()


def _require_toolkit(cc: Capability) -> None:
    """If not even an empty kernel compiles, the fault is in what is installed."""
    try:
        from numba import cuda

        assemble(cuda.compile_ptx(lambda: None, cuda.types.void(), cc=cc)[0], cc)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
        raise OpgaugeError(
            f"the CUDA packages cannot compile for sm_{cc[0]}{cc[1]} ({cause}); they need NVRTC, "
            "NVVM, nvJitLink and NumPy below 2.5: pip install 'opgauge[cuda-sim]'"
        ) from None


def decode(built: bytes) -> Code:
    functions, temporaries = json.loads(built)
    return Code(
        [Function(s, e, base64.b64decode(c), *rest) for s, e, c, *rest in functions], temporaries
    )


def define(text: str, library: ModuleType) -> Any:
    """The function that `text` spells, with its operations taken from `library`."""
    namespace = {name: getattr(library, name) for name in free_names(text)}
    exec(text, namespace)  # the printer lets none of a user's text into the source
    return namespace[ENTRY]


def compile_ptx(launch: Launch, cc: Capability = HOPPER) -> str:
    # Importing these takes a second, which a cached kernel never pays.
    from numba import cuda

    from opgauge.compiler.codegen.cuda import library

    kinds = (getattr(cuda.types, memory_name(buffer.dtype)) for buffer in launch.params)
    signature = cuda.types.void(*map(cuda.types.CPointer, kinds))
    function = define(print_launch(launch), library)
    ptx, _ = cuda.compile_ptx(function, signature, cc=cc, launch_bounds=launch.threads)
    return str(ptx)


def assemble(ptx: str, cc: Capability) -> bytes:
    """Machine code. The driver could make it too, but not from PTX that is newer than itself."""
    from cuda.bindings import nvjitlink

    linker = nvjitlink.create(1, [f"-arch=sm_{cc[0]}{cc[1]}"])
    try:
        data = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)
