"""Tensors as arrays and back, fake tensors, and a child process that meets a crash first."""

import atexit
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cache
from typing import Any, TextIO

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from opgauge.compiler.ir import Array, DType, TensorType
from opgauge.compiler.ir.types import COMPLEX_DTYPES, DTYPES, NAMES, as_dtype, is_bfloat16
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.isolation.workers import Sandbox

_OURS = {getattr(torch, name): name for name in (*DTYPES, *COMPLEX_DTYPES)}


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, NAMES[dtype])


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _OURS:
        raise UnsupportedError(f"there is no dtype for {dtype}")
    return as_dtype(_OURS[dtype])


def type_of(tensor: torch.Tensor) -> TensorType:
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"a tensor has the layout {tensor.layout}")
    if not all(isinstance(n, int) for n in tensor.shape):
        raise UnsupportedError("a shape depends on data")
    return TensorType(numpy_dtype(tensor.dtype), tuple(tensor.shape))


def to_tensor(array: Array, order: Sequence[int] | None = None) -> torch.Tensor:
    """A copy. In its memory, the axes are in this `order`, with the slowest first."""
    if order is not None:
        return to_tensor(array.transpose(order)).permute(np.argsort(order).tolist())
    copy = np.array(array, order="C")
    if is_bfloat16(copy.dtype):
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy) if copy.size else blank(TensorType(copy.dtype, copy.shape))


def to_array(tensor: torch.Tensor) -> Array:
    """A copy in row-major order."""
    if tensor.is_meta or isinstance(tensor, FakeTensor):
        raise OpgaugeError("a meta or fake tensor has no data to run on; give a real one")
    dtype = type_of(tensor).dtype
    plain = tensor.detach().view(torch.int16) if is_bfloat16(dtype) else tensor
    return np.array(plain.numpy(force=True), order="C").view(dtype)


def blank(kind: TensorType, order: Sequence[int] | None = None) -> torch.Tensor:
    dtype = torch_dtype(kind.dtype)
    if order is None:
        return torch.empty(kind.shape, dtype=dtype)
    return torch.empty_permuted(kind.shape, order, dtype=dtype)


def fake(
    kind: TensorType, order: Sequence[int] | None = None, mode: FakeTensorMode | None = None
) -> torch.Tensor:
    """As `blank` under the fake mode, and several times as fast."""
    axes = range(len(kind.shape)) if order is None else order
    meta = torch.empty_permuted(kind.shape, [*axes], dtype=torch_dtype(kind.dtype), device="meta")
    return FakeTensor(mode or fake_mode(), meta, torch.device("cpu"))


def order_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The order of the axes in memory, unless it is the usual one."""
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
    return None if tensor.is_contiguous() or order == sorted(order) else tuple(order)


@cache
def fake_mode() -> FakeTensorMode:
    """One for all graphs with fixed sizes, because making one takes longer than using it."""
    return new_fake_mode(static=True)


def new_fake_mode(*, static: bool) -> FakeTensorMode:
    shapes = ShapeEnv(duck_shape=True)
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=shapes, static_shapes=static)


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch logs each call that does not fit, and the search makes hundreds. And it describes
    every fake tensor to any handler of its trace, which pytest adds."""
    log, trace = map(logging.getLogger, ("torch._subclasses.fake_tensor", "torch.__trace"))
    was, log.disabled, trace.handlers = (log.disabled, trace.handlers), True, []
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        log.disabled, trace.handlers = was
        # A refused size that depends on data would be taken for a fault of the next trace.
        fake_mode().shape_env.pending_fresh_unbacked_symbols.clear()


@cache
def _nowhere() -> TextIO:
    atexit.register((file := open(os.devnull, "w")).close)  # noqa: SIM115
    return file


@contextmanager
def eagerly() -> Iterator[None]:
    """For real kernels. Random ones draw the same numbers each time, and leave the user's stream
    alone. Warnings about odd data, which C++ writes past Python, go nowhere."""
    generator = torch.default_generator
    state, errors = generator.get_state(), os.dup(2)
    generator.manual_seed(0)
    with redirect_stderr(nowhere := _nowhere()), quietly():
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(errors, 2)
            os.close(errors)
            generator.set_state(state)


def _in_child(function: Callable[..., Any], *args: Any) -> Any:
    torch.set_num_threads(1)  # the parent's threads are gone, and waiting for them would hang
    with quietly():
        return function(*args)


# ATen trusts some of its arguments, and the lowest integer divided by -1 ends the process.
apart = Sandbox(_in_child, timeout=20)
