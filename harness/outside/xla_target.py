"""XLA's CPU compiler as a target, through JAX.

Its freedoms are documented. `jit` may rearrange or drop floating-point operations
(https://docs.jax.dev/en/latest/faq.html), functions are several ULPs off, and subnormals are
flushed (https://docs.jax.dev/en/latest/accuracy.html).
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import I64, is_float
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.definition import is_library_call
from opgauge.compiler.ops.elementwise import Elementwise, literal_as
from opgauge.compiler.ops.gather import checked
from opgauge.compiler.ops.layout import slices
from opgauge.compiler.ops.reference import check_feeds, evaluate_node
from opgauge.compiler.ops.sliding import windows
from opgauge.compiler.patterns import rewrite
from opgauge.compiler.patterns.rewriter import Replacement
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.targets import Compiled
from opgauge.errors import UnsupportedError

Function = Callable[..., jax.Array]


def _matmul(
    a: jax.Array, b: jax.Array, *, trans_a: bool, trans_b: bool, alpha: float, trans_out: bool
) -> jax.Array:
    product = jnp.matmul(a.mT if trans_a else a, b.mT if trans_b else b)
    product = product if alpha == 1 else product * alpha
    return product.mT if trans_out else product


def _windows(x: jax.Array, *, axis: int, **attrs: int) -> jax.Array:
    return jnp.take(x, windows.reference(np.arange(x.shape[axis]), axis=0, **attrs), axis)


def _unwindows(x: jax.Array, *, axis: int, length: int, **steps: int) -> jax.Array:
    taps = windows.reference(np.arange(length), axis=0, size=x.shape[axis], **steps)
    key = (*[slice(None)] * axis, np.arange(x.shape[axis])[:, None], taps)
    return jnp.zeros((*x.shape[: axis + 1], length, *x.shape[axis + 2 :]), x.dtype).at[key].set(x)


def _key(x: jax.Array, positions: jax.Array, axis: int) -> tuple[Array | jax.Array, ...]:
    grid = np.indices(x.shape, sparse=True)
    return (*grid[:axis], jnp.clip(positions, 0, x.shape[axis] - 1), *grid[axis + 1 :])


def _gather(x: jax.Array, positions: jax.Array, *, axis: int) -> jax.Array:
    room = [(0, int(i == axis and not n)) for i, n in enumerate(x.shape)]
    x = jnp.pad(x, room)
    return x[_key(x, positions, axis)]


def _scatter(
    x: jax.Array, updates: jax.Array, positions: jax.Array, *, axis: int, add: bool
) -> jax.Array:
    place = x.at[_key(x, positions, axis)]
    store = place.set if not add else place.max if x.dtype == bool else place.add
    return store(updates) if x.size else x


# JAX's functions of these names differ from NumPy's in corners, which is not XLA's doing.
def _floor_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    quotient = jnp.floor_divide(x, y)
    if not is_float(quotient.dtype):
        return jnp.where(y == 0, 0, quotient)
    return jnp.where(y == 0, x / y, jnp.where(quotient == 0, jnp.copysign(0, x / y), quotient))


def _remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    rest = jnp.remainder(x, y)
    return jnp.where(rest == 0, jnp.copysign(0, y), rest) if is_float(rest.dtype) else rest


def _power(x: jax.Array, y: jax.Array) -> jax.Array:
    if is_float(x.dtype):
        return jnp.power(x, y)
    result = jnp.ones_like(x * y)
    for bit in range(8 * y.dtype.itemsize):  # JAX reads only six bits of the exponent
        result, x = jnp.where((y >> bit) & 1, result * x, result), x * x
    return result


_NAMED_ALIKE = "sum prod max min any all cumsum cumprod broadcast_to reshape transpose where"
# Any other op is JAX's function for its NumPy ufunc, or is decomposed.
FUNCTIONS: dict[str, Function] = {
    **{name: getattr(jnp, name) for name in _NAMED_ALIKE.split()},
    "identity": lambda x: x,
    "cast": lambda x, dtype: x.astype(dtype),
    "bitcast": lambda x, dtype: x.view(dtype),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
    "sign": lambda x: jnp.where(x == 0, jnp.zeros_like(x), jnp.sign(x)),
    "erf": jax.scipy.special.erf,
    "rsqrt": jax.lax.rsqrt,
    "sigmoid": jax.nn.sigmoid,
    "clz": jax.lax.clz,
    "logical_right_shift": lambda x, y: jax.lax.shift_right_logical(*jnp.broadcast_arrays(x, y)),
    "slice": lambda x, **bounds: x[tuple(slices(**bounds))],
    "slice_assign": lambda x, y, **bounds: x.at[tuple(slices(**bounds))].set(y.astype(x.dtype)),
    "concatenate": lambda *parts, axis: jnp.concatenate(parts, axis),
    "matmul": _matmul,
    "sort": jnp.sort,
    "argsort": jnp.argsort,
    "windows": _windows,
    "unwindows": _unwindows,
    "check_index": lambda x, size, extent: jnp.where(x < 0, x.astype(I64) + size, x.astype(I64)),
    "gather_clamped": _gather,
    "scatter_clamped": _scatter,
}
# NumPy brings the operands of these to the dtype of the result first.
PROMOTING = {"concatenate", "matmul", "sum", "prod", "cumsum", "cumprod"}


def _decompose(node: Node, uses: object) -> Replacement | None:
    """Library calls too, which the Decomposer pass would keep."""
    result = OPS[node.op].decompose(*node.inputs, **node.attrs)
    if result is None:
        return None
    return Replacement("decompose", [result] if isinstance(result, Value) else result)


def _function(node: Node) -> Function:
    if not node.inputs:
        return lambda **attrs: evaluate_node(node, ())[0]
    if node.op in FUNCTIONS:
        return FUNCTIONS[node.op]
    if isinstance(OPS[node.op], Elementwise) and hasattr(jnp, node.op):
        return getattr(jnp, node.op)  # type: ignore[no-any-return]
    raise UnsupportedError(f"the xla target has no {node.op}")


def _trace(
    graph: Graph, functions: dict[Node, Function], wanted: list[Value], *arrays: jax.Array
) -> list[jax.Array]:
    values = dict(zip(graph.inputs, arrays))
    for node in graph.nodes:
        op, dtype = OPS[node.op], node.output.dtype
        dtypes = [dtype if node.op in PROMOTING else x.dtype for x in node.values]
        if isinstance(op, Elementwise):
            dtypes = list(op.dtypes(*node.inputs, **node.attrs))
        operands = [
            jnp.asarray(values[x] if isinstance(x, Value) else literal_as(x, kind)).astype(kind)
            for x, kind in zip(node.inputs, dtypes)
        ]
        result = jnp.asarray(functions[node](*operands, **node.attrs))
        if is_float(result.dtype) != is_float(dtype):
            raise UnsupportedError(f"JAX has no {node.op} that gives {dtype}")
        values[node.output] = result.astype(dtype)
    return [values[x] for x in wanted]


def _may_refuse(node: Node) -> bool:
    """NumPy raises for an integer to a negative power."""
    return node.op == "power" and is_library_call(node)


def _lowered(graph: Graph, wanted: list[Value]) -> jax.stages.Lowered:
    functions = {node: _function(node) for node in graph.nodes}
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in graph.inputs]
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(partial(_trace, graph, functions, wanted), keep_unused=True).lower(*specs)


def lowered(graph: Graph) -> jax.stages.Lowered:
    """JAX's lowering, whose `main` has the graph's inputs and outputs."""
    graph = rewrite(graph, _decompose)
    return _lowered(graph, list(graph.outputs))


def build(graph: Graph) -> Compiled:
    graph = rewrite(graph, _decompose)
    # XLA cannot raise, so indices and integer exponents come back too and are checked here.
    checks = [node for node in graph.nodes if node.op == "check_index" or _may_refuse(node)]
    compiled = _lowered(graph, [*graph.outputs, *(node.values[-1] for node in checks)]).compile()
    cpu = jax.devices("cpu")[0]

    def run(*arrays: Array) -> tuple[Array, ...]:
        with jax.enable_x64(), jax.default_device(cpu):
            results = [np.array(x) for x in compiled(*check_feeds(graph, arrays))]
        for node, data in zip(checks, results[len(graph.outputs) :]):
            if node.op == "check_index":
                checked(data, **node.attrs)
            elif node.output.size:
                evaluate_node(node, [node.output.dtype.type(1), data])
        return tuple(results[: len(graph.outputs)])

    return run


TARGET = Target(
    "xla",
    build,
    f"XLA on the CPU, through JAX {jax.__version__}",
    freedoms=frozenset({"reassociate", "contract", "approximate", "subnormals"}),
    slow=True,
)
