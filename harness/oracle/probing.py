"""Finding out what kind of function an op is, by running its reference on made-up data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from opgauge.compiler.ir import Array, Node, Value
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.numerics import Numerics
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.harness.oracle.estimate import same

MAX_CACHED = 4096
T = TypeVar("T")


@dataclass(frozen=True)
class Function:
    """One result of a node, as a function of the node's float operands in float64."""

    node: Node
    operands: Sequence[Array]
    result: int

    @property
    def floats(self) -> list[int]:
        return [i for i, x in enumerate(self.operands) if is_float(x.dtype)]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.operands[i].shape for i in self.floats]

    def __call__(self, arrays: Sequence[Any]) -> Array:
        operands = list(self.operands)
        for position, array in zip(self.floats, arrays):
            operands[position] = np.asarray(array)
        result = evaluate_node(self.node, operands)[self.result]
        return result.astype(F64, copy=False) if is_float(result.dtype) else result


class Form(NamedTuple):
    """A move copies elements by position, and a pick by size. A sum is linear in each operand."""

    kind: Literal["move", "pick", "sum", "other"]
    terms: float = 1.0  # the most that one element of a sum has
    weight: float = 1.0  # the size of a term when all operands are 1
    partners: tuple[tuple[int, ...], ...] = ()  # the operands that each one is multiplied by


_KNOWN: dict[Hashable, Any] = {}


def remembered(key: Hashable, work: Callable[[], T]) -> T:
    if key not in _KNOWN:
        if len(_KNOWN) >= MAX_CACHED:
            _KNOWN.clear()
        _KNOWN[key] = work()
    return _KNOWN[key]  # type: ignore[no-any-return]


def probe_elementwise(node: Node) -> Numerics:
    """The class of an op that declares none. It rounds unless every probe shows otherwise."""

    def probe() -> Numerics:
        rng, shape = np.random.default_rng(0), (len(node.inputs), 4096)
        data = rng.standard_normal(shape) * 10.0 ** rng.integers(-8, 9, shape)
        given: list[Any] = [row if isinstance(x, Value) else x for x, row in zip(node.inputs, data)]
        try:
            (result,) = evaluate_node(node, given)
        except Exception:  # the op needs data of another kind
            return "formula"
        if np.any([abs(result) == abs(x) for x in (0.0, *given)], 0).all():
            return "extreme"
        return "step" if (np.rint(result) == result).all() else "formula"

    literals = tuple(None if isinstance(x, Value) else exact_key(x) for x in node.inputs)
    return remembered(("class", OPS[node.op], exact_key(node.attrs), literals), probe)


def form_of(function: Function) -> Form:
    node, op = function.node, OPS[function.node.op]
    if op.is_view or op.numerics in ("exact", "gather"):
        return Form("move")
    if op.numerics not in (None, "sum"):
        return Form("pick" if op.numerics == "extreme" else "other")
    if len(function.floats) < len(function.operands):  # the form may depend on the indices
        return _probe(function)
    key = "form", op, exact_key(node.attrs), tuple(function.shapes), function.result
    return remembered(key, lambda: _probe(function))


def _probe(f: Function) -> Form:
    rng = np.random.default_rng(0)
    # Positive data: among signed numbers, a maximum may hide behind the zero of a padding.
    x, y = ([rng.uniform(1, 2, shape) for shape in f.shapes] for _ in range(2))
    try:
        fx, fy = f(x), f(y)
        varies = ~same(fx, fy)
        # What does not vary must be a true constant, and not a long product that overflowed.
        fixed = same(f([item / 4 for item in x]), fx)[~varies].all()
        if fixed and np.isin(fx[varies], np.concatenate([item.ravel() for item in x])).all():
            raised = f([item + 1 for item in x])
            mirrored = np.array_equal(f([3 - item for item in x])[varies], 3 - fx[varies])
            odd = np.array_equal(f([-item for item in x])[varies], -fx[varies])
            if odd and mirrored and same(raised, fx)[~varies].all():
                return Form("move")
            if not odd and (raised >= fx)[varies].all():
                return Form("pick")
        if not np.isfinite(fx).all():
            return Form("other")
        return _as_sum(f, x, fx, rng) or Form("other")
    except Exception:  # the op needs data of a special kind, such as a definite matrix
        return Form("other")


def _as_sum(f: Function, x: list[Array], fx: Array, rng: np.random.Generator) -> Form | None:
    def changed(**arrays: Any) -> Array:
        return f([arrays.get(f"x{i}", item) for i, item in enumerate(x)])

    def without(*positions: int) -> Array:
        return changed(**{f"x{i}": 0 * x[i] for i in positions})

    count, noise = len(x), 1e-9 * np.abs(fx)
    if without(*range(count)).any():
        return None
    for i, item in enumerate(x):
        other = rng.uniform(-1, 1, item.shape) * item
        moved, base = changed(**{f"x{i}": other}), without(i)
        linear = np.abs(changed(**{f"x{i}": item + other}) - (fx + moved - base)) <= noise
        # Weights of both signs would cancel in the sum of sizes that the bound is made of.
        one_sign = np.abs(moved) <= np.abs(fx) + noise
        if not (linear & one_sign & (np.abs(moved - base) <= np.abs(fx - base) + noise)).all():
            return None

    def multiplies(i: int, j: int) -> bool:
        return bool((np.abs(fx - without(i) - without(j) + without(i, j)) > noise).any())

    partners = tuple(
        tuple(j for j in range(count) if j != i and multiplies(i, j)) for i in range(count)
    )
    ones = [np.ones(shape) for shape in f.shapes]
    most = float(max(item.size for item in x))
    single = np.zeros(x[0].shape)
    single.flat[single.size // 2 : single.size // 2 + 1] = 1
    alone = [single, *(ones[j] * (j in partners[0]) for j in range(1, count))]
    weight = float(np.abs(f(alone)).max(initial=0))
    if not weight:
        return Form("sum", most, 1.0, partners)
    terms = float(np.abs(f(ones)).max(initial=0)) / weight
    return Form("sum", min(max(terms, 1.0), most * count), weight, partners)
