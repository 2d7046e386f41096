"""Checking `grad` against finite differences in float64, with no step to tune."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ir.graph import ancestors, free_values, subgraph
from opgauge.compiler.ir.types import F64, is_float, is_integer
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.grad import grad
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate, evaluate_all
from opgauge.compiler.passes import apply_passes
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.oracle.estimate import finite_size, same

# The first is right for most functions. The others serve steep ones and noisy ones.
STEP_SIZES = tuple(2.0**-n for n in (17, 20, 23, 26, 29, 14, 11, 8))
AGREEMENT = 1e-6
# Beyond these sizes, the square of a number or of its inverse loses the rest of a sum.
SMALLEST, LARGEST = 1e-15, 1e15
# How a reference says that data is outside its domain.
REFUSALS = (AssertionError, *DATA_ERRORS)


class Slope(NamedTuple):
    step: float
    central: float
    bend: float  # how far the slopes on the two sides differ


def is_differentiable(graph: Graph) -> bool:
    return all(
        any(is_float(x.dtype) and x.size for x in xs) for xs in (graph.inputs, graph.outputs)
    )


def check_gradients(
    graph: Graph, feeds: Sequence[Array], rng: np.random.Generator, keep_zeros: bool = False
) -> None:
    """Raises AssertionError for a wrong gradient, and Inconclusive if one could not be checked.

    The check runs close to `feeds`, and not on them, because any slope will do at an exact tie.
    """
    __tracebackhide__ = True
    wide = in_float64(graph)
    with np.errstate(all="ignore"):
        point = [_nearby(x, rng, keep_zeros) for x in feeds]
        try:
            whole = _Differences(wide, point, rng)
        except REFUSALS as error:
            raise Inconclusive(f"inconclusive: next to this data, an op refuses: {error}") from None
        problem, unchecked = whole.survey()
        # Across ops, 0 * inf rightly gives NaN where the function itself is smooth.
        if len(wide.nodes) > 1 and (problem or not whole.finite):
            for node in wide.nodes:
                part = subgraph([node], node.outputs)
                if is_differentiable(part):
                    operands = [_nearby(whole.values[x], rng, False) for x in free_values([node])]
                    found = None
                    with suppress(*REFUSALS):
                        found = _Differences(part, operands, rng).survey()[0]
                    if found:
                        raise AssertionError(f"the gradient of {node.op} is wrong: {found}")
    if problem:
        guilty = wide.nodes[0].op if len(wide.nodes) == 1 else "the graph"
        raise AssertionError(f"the gradient of {guilty} is wrong: {problem}")
    if unchecked:
        raise Inconclusive(
            f"inconclusive: finite differences do not settle for input {unchecked[0]!r}; "
            "use data on which the program is finite and smooth"
        )


def in_float64(graph: Graph) -> Graph:
    """The same function, with every float a float64."""

    def wide(item: object) -> Any:
        if isinstance(item, np.dtype):
            return F64 if is_float(item) else item
        if isinstance(item, np.ndarray | np.generic) and is_float(item.dtype):
            return item.astype(F64)
        return item

    new = {x: Value(TensorType(wide(x.dtype), x.shape), graph.names[x]) for x in graph.inputs}

    def rebuild(nodes: Sequence[Node]) -> None:
        for node in nodes:
            op, attrs = OPS[node.op], {key: wide(item) for key, item in node.attrs.items()}
            operands = [new[x] if isinstance(x, Value) else wide(x) for x in node.inputs]
            try:
                results = list(op.apply(operands, attrs).outputs)
                if op.elementwise and wide(results[0].dtype) != results[0].dtype:
                    # NumPy takes the root of a small integer in a small float.
                    operands = [x.astype(F64) if isinstance(x, Value) else x for x in operands]
                    results = list(op.apply(operands, attrs).outputs)
            except OpgaugeError as error:
                raise UnsupportedError(f"gradients are checked in float64: {error}") from None
            if any(wide(x.dtype) != x.dtype for x in results):  # it names a dtype in its own way
                parts = op.decompose(*operands, **attrs)
                if parts is not None:
                    results = [parts] if isinstance(parts, Value) else list(parts)
                    given = [x for x in operands if isinstance(x, Value)]
                    new.update(zip(given, given))
                    rebuild(ancestors((x.node for x in results), {x.node for x in given if x.node}))
                    results = [new[x] for x in results]
            new.update(zip(node.outputs, results))

    rebuild(graph.nodes)
    outputs = [
        new[x] if wide(new[x].dtype) == new[x].dtype else new[x].astype(F64) for x in graph.outputs
    ]
    return Graph.of([new[x] for x in graph.inputs], outputs, graph.name)


def _nearby(x: Array, rng: np.random.Generator, keep_zeros: bool) -> Array:
    if not is_float(x.dtype):
        return x
    x = x.astype(F64)
    usable = ((np.abs(x) > SMALLEST) & (np.abs(x) < LARGEST)) | ((x == 0) & keep_zeros)
    stand_in = _typical(x[usable]) * np.where(x == 0, 1e-3, np.where(x < 0, -1.0, 1.0))
    moved = x * (1 - 1e-4 * rng.random(x.shape))
    return np.where(usable, moved, stand_in * rng.uniform(0.5, 1, x.shape))


def _typical(x: Array) -> float:
    sizes = finite_size(x)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


class _Differences:
    """Slopes of a random weighted sum of the outputs, along random directions."""

    def __init__(self, graph: Graph, point: Sequence[Array], rng: np.random.Generator) -> None:
        self.graph, self.point, self.rng = graph, list(point), rng
        self.values = evaluate_all(graph, point)
        self.outputs = [self.values[y] for y in graph.outputs if is_float(y.dtype)]
        self.weights = [
            (rng.uniform(0.5, 1, y.shape) * rng.choice([-1, 1], y.shape) * np.isfinite(y))
            / (finite_size(y) + _typical(y))
            for y in self.outputs
        ]
        cotangents = list(map(np.asarray, self.weights))
        self.backward = Expectation(grad(graph, cotangents=True), [*point, *cotangents])
        found = self.backward.reference
        self.gradients = dict(zip((i for i, x in enumerate(point) if is_float(x.dtype)), found))
        self.finite = all(np.isfinite(x).all() for x in found)

    def survey(self) -> tuple[str | None, list[str]]:
        """What is wrong, if anything, and the inputs whose gradient could not be checked."""
        unchecked = []
        alone = len(self.graph.nodes) == 1 and all(np.isfinite(y).all() for y in self.outputs)
        for i, gradient in self.gradients.items():
            x, name = self.point[i], self.graph.names[self.graph.inputs[i]]
            movable = np.isfinite(x) & (np.isfinite(gradient) | alone)
            settled = not x.size
            # Relative steps stay inside the domain, and equal ones reach elements near zero.
            for scale in (finite_size(x), _typical(x)) if movable.any() else ():
                signs = self.rng.choice([-1, 1], x.shape) * self.rng.uniform(0.5, 1, x.shape)
                direction = np.where(movable, scale * signs, 0.0)
                verdict = self._judge(i, direction)
                if isinstance(verdict, Slope):
                    return f"for {name!r}, {self._locate(i, direction, verdict.step)}", []
                settled = settled or verdict
            if not settled or not any(w.any() for w in self.weights):
                unchecked.append(name)
        return None, unchecked

    def _judge(self, i: int, direction: Array) -> bool | Slope:
        """True if the gradient is right, False if nothing settles, or the slope that refutes it."""
        terms = np.where(direction != 0, self.gradients[i] * direction, 0.0)
        claimed, size = terms.sum(), float(np.sqrt(np.square(finite_size(terms)).sum()))
        slopes = []
        for step in STEP_SIZES:
            slopes.append(slope := self._slope(i, direction, step))
            if abs(slope.central - claimed) <= AGREEMENT * size:
                return True
        slopes = sorted(s for s in slopes if np.isfinite(s.central))
        radius = self.backward.estimates()[list(self.gradients).index(i)].spread
        rounding = np.where(direction != 0, radius * np.abs(direction), 0.0).sum()
        for fine, coarse in pairwise(slopes):
            noise = self._noise / fine.step + (rounding if np.isfinite(claimed) else 0.0)
            wobble = abs(fine.central - coarse.central)
            # NaN is excused where the function is flat, as the deviation of one number is.
            gap = abs(fine.central - (claimed if np.isfinite(claimed) else 0.0))
            if gap <= wobble + noise and wobble + noise <= 1e-3 * max(size, 1e-3):
                return True
            if size * fine.step > 1e-2:  # even this step leaps, say over periods of a sine
                break
            steady = wobble <= 1e-3 * abs(fine.central) + noise
            smooth = fine.bend <= 1e-2 * min(gap, abs(fine.central) + size) + 4 * noise
            if steady and smooth and gap > 10 * (wobble + noise) + AGREEMENT * size:
                return False if self._jumps(i, direction * coarse.step) else fine
            if not steady:  # it has not settled even here, so longer steps only blur it
                break
        return False

    def _sides(self, i: int, move: Array) -> Iterator[list[Array]]:
        for sign in (1, -1):
            moved = np.asarray(self.point[i] + sign * move)
            yield [*self.point[:i], moved, *self.point[i + 1 :]]

    def _slope(self, i: int, direction: Array, step: float) -> Slope:
        try:
            sides = [evaluate(self.graph, x) for x in self._sides(i, direction * step)]
        except REFUSALS:
            return Slope(step, np.nan, np.nan)
        ahead, behind = ([y for y in side if is_float(y.dtype)] for side in sides)
        central = bend = 0.0
        for w, y, a, b in zip(self.weights, self.outputs, ahead, behind):
            central += np.where(w != 0, w * (a - b), 0.0).sum()
            bend += np.where(w != 0, np.abs(w * ((a - y) + (b - y))), 0.0).sum()
        return Slope(step, central / (2 * step), bend / step)

    @cached_property
    def _noise(self) -> float:
        """How far rounding can move the weighted sum."""
        estimates = Expectation(self.graph, self.point).estimates()
        floats = [x for x in estimates if is_float(x.native.dtype)]
        radii = [x.spread + 2.0**-50 * finite_size(x.native) for x in floats]
        return float(
            sum(np.where(w != 0, np.abs(w) * r, 0).sum() for w, r in zip(self.weights, radii))
        )

    def _jumps(self, i: int, move: Array) -> bool:
        """Whether the move climbs a staircase, which from afar looks like a slope."""
        plain = apply_passes(self.graph, ["Decomposer"], check=False)
        sides = [evaluate_all(plain, x) for x in self._sides(i, move)]

        def stair(node: Node, values: dict[Value, Array]) -> Any:
            if OPS[node.op].numerics != "remainder":
                return values[node.output]
            x, y = (values[x] if isinstance(x, Value) else x for x in node.inputs)
            return np.floor_divide(x, y)

        stairs = [
            node
            for node in plain.nodes
            if OPS[node.op].numerics in ("step", "remainder")
            or (OPS[node.op].elementwise and is_integer(node.output.dtype))
        ]
        return not all(same(*(stair(node, values) for values in sides)).all() for node in stairs)

    def _locate(self, i: int, direction: Array, step: float) -> str:
        """Narrows a direction along which the gradient is wrong to one element, by halving."""
        gradient = self.gradients[i]

        def only(chosen: Array) -> Array:
            part = np.zeros(direction.shape)
            part.flat[chosen] = direction.flat[chosen]
            return part

        def error(chosen: Array) -> float:
            claimed = (gradient.flat[chosen] * direction.flat[chosen]).sum()
            return float(
                np.nan_to_num(abs(self._slope(i, only(chosen), step).central - claimed), nan=np.inf)
            )

        chosen = np.flatnonzero(direction)
        while len(chosen) > 1:
            chosen = max(np.array_split(chosen, 2), key=error)
        index = tuple(map(int, np.unravel_index(chosen[0], direction.shape)))
        measured = self._slope(i, only(chosen), step).central / direction[index]
        return (
            f"at {list(index)}, where it is {self.point[i][index]:.6g}, grad gives "
            f"{gradient[index]:.8g} and finite differences give {measured:.8g} "
            "(of a weighted sum of the outputs, in float64)"
        )
