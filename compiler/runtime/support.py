"""Loading the native support code: `launcher.ll`, `pool.ll` and `allocator.ll`."""

import ctypes
import importlib
import os
from ctypes import c_int64, c_void_p, py_object
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from opgauge.compiler.ir import DType
from opgauge.compiler.runtime import native
from opgauge.compiler.runtime.cache import cached
from opgauge.compiler.runtime.pool import c_api
from opgauge.errors import UnsupportedError

# How much freed memory is kept for reuse.
KEPT_BYTES = 256 * 2**20
KEPT_BLOCKS = 16

_METH_FASTCALL = 0x80
_HEADER = object.__basicsize__
# Positions in NumPy's C API table, which are part of its ABI.
_NUMPY_SLOTS = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182, "PyDataMem_SetHandler": 304}
_DEFAULT_HANDLER_SLOT, _DTYPE_FUNCTIONS_SLOT = 306, 365
_SORT_FIELD = 33  # of PyArray_ArrFuncs, whose layout is part of it too
_PYTHON_FUNCTIONS = (
    *("PyTuple_New", "PyTuple_SetItem", "Py_IncRef", "Py_DecRef", "PyErr_NoMemory"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"),
    *("PyThread_acquire_lock", "PyThread_release_lock"),
)
_ALLOCATOR = ("block_malloc", "block_calloc", "block_realloc", "block_free")
_EXPORTS = ("launch", "objects", "serve", "workers", "worker_count", "unclaimed", "busy")
_HANDLER_NAME = b"mem_handler"
_contents = c_api("PyCapsule_GetPointer", c_void_p, c_void_p, ctypes.c_char_p)


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", c_void_p),
        ("functions", c_void_p * 4),
    )


class Support(NamedTuple):
    library: native.Library
    launch_method: int  # the address of a PyMethodDef
    memory_handler: object


@cache
def load() -> Support:
    check_array_layout()
    key = repr(("support", native.host(), _HEADER))
    # This code does little, and optimising it would delay the very first result.
    library = cached(key, lambda: native.assemble(_source(), opt=0), _link)
    (c_void_p * 2).from_address(library["objects"])[:] = [id(np.ndarray), id(None)]
    name = ctypes.create_string_buffer(b"kernel")
    method = (c_int64 * 4)(ctypes.addressof(name), library["launch"], _METH_FASTCALL, 0)
    handler = _Handler(b"opgauge", 1, None, tuple(library[function] for function in _ALLOCATOR))
    new_capsule = c_api("PyCapsule_New", py_object, c_void_p, ctypes.c_char_p, c_void_p)
    capsule = new_capsule(ctypes.addressof(handler), _HANDLER_NAME, None)
    # Worker threads and arrays use all this until the process ends, which is after Python does.
    forever = library, method, name, handler, capsule, _HANDLER_NAME
    c_api("Py_IncRef", None, py_object)(forever)
    return Support(library, ctypes.addressof(method), capsule)


def _source() -> str:
    on_x86 = native.host().triple.startswith("x86")
    files = sorted(Path(__file__).parent.glob("*.ll"))
    return Template("".join(path.read_text("utf-8") for path in files)).substitute(
        PAUSE="call void @llvm.x86.sse2.pause()" if on_x86 else "",
        YIELD="call i32 @sched_yield()" if os.name == "posix" else "",
        SPINS=500,
        CHUNKS_PER_THREAD=8,
        HEADER=_HEADER,
        TYPE_OFFSET=_HEADER - 8,
        KEPT_BYTES=KEPT_BYTES,
        KEPT_BLOCKS=KEPT_BLOCKS,
        PADDING=80,  # a block's header, and room to align it
    )


def _word(address: int) -> int:
    return c_int64.from_address(address).value


def _from_numpy(slot: int) -> int:
    table = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return _word(_contents(id(table), None) + 8 * slot)


def sort_function(dtype: DType) -> int:
    """The address of what `np.sort` calls with the data and their count, or 0 if there is none."""
    functions = ctypes.PYFUNCTYPE(c_void_p, py_object)(_from_numpy(_DTYPE_FUNCTIONS_SLOT))(dtype)
    return _word(functions + 8 * _SORT_FIELD)


def _link(data: bytes) -> native.Library:
    imports = {name: _from_numpy(slot) for name, slot in _NUMPY_SLOTS.items()}
    default = _contents(_word(_from_numpy(_DEFAULT_HANDLER_SLOT)), _HANDLER_NAME)
    imports["numpy_malloc"], *_, imports["numpy_free"] = _Handler.from_address(default).functions
    for name in _PYTHON_FUNCTIONS:
        imports[name] = ctypes.cast(c_api(name, None), c_void_p).value or 0
    return native.link([data], _EXPORTS + _ALLOCATOR, imports)


@cache
def check_array_layout() -> None:
    """The launcher reads the fields of arrays directly, so make sure that they are there."""
    probe = np.zeros((2, 3))
    kind, data, rank, _, _, _, dtype, flags = (c_int64 * 8).from_address(id(probe) + _HEADER - 8)
    found = kind, data, rank & 0xFFFFFFFF, dtype, flags & 0xFFFFFFFF
    if found != (id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num):
        raise UnsupportedError("this build of NumPy lays out arrays in a way that we do not know")
