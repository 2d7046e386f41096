"""Library calls on a GPU: cuBLAS, cuSOLVER and Thrust through CuPy, or NumPy in the simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import I64, widened
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.gather import checked
from opgauge.compiler.passes import DEFAULT_PASSES, apply_passes
from opgauge.compiler.runtime.cuda.executable import Device, Executable, Run
from opgauge.errors import UnsupportedError


@dataclass(frozen=True)
class Libraries:
    """What the routines stand on."""

    xp: Any  # CuPy or NumPy
    download: Callable[[Any], Array]
    cholesky: Callable[[Any], Any]  # the lower factor; raises LinAlgError if there is none
    solve_triangular: Callable[..., Any]  # SciPy's, for two equal batches of matrices


def routine_for(node: Node, device: Device, libraries: Libraries) -> Run:
    op, attrs = OPS[node.op], dict(node.attrs)
    if op.name == "check_index":
        return _index_check(libraries, node.values[0], device, **attrs)
    if op.is_view or op.name in DISPATCHED:
        return lambda *operands: [op.call_library(*operands, **attrs)]
    if op.name not in ROUTINES:
        raise UnsupportedError(f"{op.name} is a call to {op.library}, and has no routine for a GPU")
    return lambda *operands: ROUTINES[op.name](libraries, *operands, **attrs)


def _index_check(
    libraries: Libraries, indices: Value, device: Device, size: int, extent: int
) -> Run:
    """Valid indices that need no wrapping cost one pass and one wait."""
    if not indices.size:
        return lambda array: [array.astype(I64)]
    given = Value(indices.type)
    graph = Graph.of([given], [ops.stack([ops.min(given), ops.max(given)])])
    bounds = Executable(device, apply_passes(graph, DEFAULT_PASSES, check=False))

    def run(array: Any) -> list[Any]:
        low, high = libraries.download(bounds(array)[0]).tolist()
        plain = low >= 0 and high <= size - extent
        return [array.astype(I64, copy=False) if plain else checked(array, size, extent)]

    return run


def _wide(x: Any) -> Any:
    return x.astype(widened(x.dtype), copy=False)


def _sort(libraries: Libraries, x: Any, *, axis: int, descending: bool) -> list[Any]:
    xp = libraries.xp
    ordered = xp.sort(_wide(x), axis).astype(x.dtype, copy=False) if x.size else x.copy()
    return [xp.flip(ordered, axis) if descending else ordered]


def _argsort(libraries: Libraries, x: Any, *, axis: int, descending: bool) -> list[Any]:
    xp = libraries.xp
    if not x.size:
        return [xp.empty(x.shape, I64)]
    if not descending:
        return [xp.argsort(_wide(x), axis, kind="stable")]
    backwards = xp.argsort(xp.flip(_wide(x), axis), axis, kind="stable")
    return [x.shape[axis] - 1 - xp.flip(backwards, axis)]


def _top_k(libraries: Libraries, x: Any, *, k: int, axis: int, largest: bool) -> list[Any]:
    (order,) = _argsort(libraries, x, axis=axis, descending=largest)
    indices = order[(*[slice(None)] * axis, slice(k))].copy()
    if not indices.size:
        return [libraries.xp.empty(indices.shape, x.dtype), indices]
    values = libraries.xp.take_along_axis(_wide(x), indices, axis)
    return [values.astype(x.dtype, copy=False), indices]


def _assert_close(libraries: Libraries, x: Any, expected: Any, *, kernel: int) -> list[Any]:
    OPS["assert_close"].reference(*map(libraries.download, (x, expected)), kernel=kernel)
    return [x]


def _cholesky(libraries: Libraries, a: Any, *, upper: bool) -> list[Any]:
    if not a.size:
        return [a.copy()]
    factor = libraries.cholesky(_wide(a.mT if upper else a))
    return [(factor.mT if upper else factor).astype(a.dtype, copy=False)]


def _triangular_solve(libraries: Libraries, a: Any, b: Any, **flags: bool) -> list[Any]:
    xp, left_side, unit_diagonal = libraries.xp, flags["left_side"], flags["unit_diagonal"]
    dtype, batch = np.result_type(a.dtype, b.dtype), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = batch + b.shape[-2:]
    if 0 in shape:
        return [xp.empty(shape, dtype)]
    if not unit_diagonal and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix: there is a zero on the diagonal")
    # The library solves for columns, and would take a batch of vectors for one matrix.
    columns = b[:, None] if b.ndim == 1 else b if left_side else b.mT
    flipped = flags["transpose_a"] == left_side
    a, columns = (
        xp.broadcast_to(x.astype(widened(dtype)), batch + x.shape[-2:])
        for x in (a.mT if flipped else a, columns)
    )
    lower = flags["upper"] == flipped
    solution = libraries.solve_triangular(a, columns, lower=lower, unit_diagonal=unit_diagonal)
    return [(solution if left_side else solution.mT).reshape(shape).astype(dtype, copy=False)]


# NumPy hands each function that these ops call over to CuPy.
DISPATCHED = ("matmul", "gemm", "identity", "power")
ROUTINES: dict[str, Callable[..., list[Any]]] = {
    "argsort": _argsort,
    "assert_close": _assert_close,
    "cholesky": _cholesky,
    "sort": _sort,
    "top_k": _top_k,
    "triangular_solve": _triangular_solve,
}
