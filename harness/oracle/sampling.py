"""Keeping bounds narrow through a deep graph, by following a few perturbed runs beside them.

A bound forgets that the errors of two operands often cancel, as those of `x` and `mean(x)` do, so
it grows by some factor at every layer. Runs with noise of each step's own size do not forget.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, DType, Graph, Node, Value
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.harness.oracle.estimate import Estimate, finite_size, limits
from opgauge.harness.oracle.propagation import Propagation

# A smaller graph has too few layers for the growth to matter.
DEEP = 10
# In a longer one the plain bound is not worth trying first.
LONG = 60
RANDOM_RUNS = 6
# The noise is already several times a real step's error. These cover a run that is small by luck.
OWN_SPREADS, ROW_SPREADS = 4.0, 2.0


def is_too_wide(graph: Graph, estimates: Sequence[Estimate]) -> bool:
    def wide(x: Estimate) -> bool:
        if x.radius is None or not is_float(x.native.dtype):
            return x.radius is not None
        allowed = min(1000 * limits(x.native.dtype).unit, 0.02) * finite_size(x.centre).mean()
        return bool(np.mean(x.radius > allowed) > 0.5)

    with np.errstate(all="ignore"):
        return len(graph.nodes) > DEEP and any(wide(x) for x in estimates if x.native.size)


class SampledPropagation(Propagation):
    def __init__(
        self, graph: Graph, freedoms: frozenset[str], precision: DType | None = None
    ) -> None:
        super().__init__(freedoms, precision=precision)
        self.rng = np.random.default_rng(0)
        self.reads = {value: len(users) for value, users in graph.users.items()}
        self.runs: dict[Value, list[Array]] = {}  # the first of each has no noise

    def step(
        self, node: Node, known: Mapping[Value, Estimate], natives: Sequence[Array]
    ) -> list[Estimate]:
        jumps = self.jumps
        results = super().step(node, known, natives)
        doubtful = any(not known[x].certain and not is_float(x.dtype) for x in node.values)
        # Runs may all miss a jump, so past one they start afresh from the bound.
        smooth = self.jumps == jumps and not doubtful
        if smooth and node.values and any(x.radius is not None for x in results):
            results = self._narrowed(node, known, natives, results)
        for value in node.values:
            self.reads[value] -= 1
            if not self.reads[value]:
                self.runs.pop(value, None)
        return results

    def _narrowed(
        self,
        node: Node,
        known: Mapping[Value, Estimate],
        natives: Sequence[Array],
        results: list[Estimate],
    ) -> list[Estimate]:
        operands = [self._runs_of(x, known) for x in node.inputs]
        casts = OPS[node.op].numerics == "cast"
        try:
            if casts:
                runs = [[x] for x in operands[0]]
            else:
                runs = [evaluate_node(node, given) for given in zip(*operands)]
        except Exception:  # a library refused the noise
            return results
        if any(is_float(x.dtype) and x.dtype != F64 for x in runs[0]):
            return results  # the op rounds in a way of its own
        certain = {x: known[x].but(precise=None, radius=None, others=None) for x in node.values}
        own = super().step(node, certain, natives)
        narrowed = []
        for position, (value, result) in enumerate(zip(node.outputs, results)):
            if is_float(value.dtype) and result.radius is not None:
                noise = own[position].hull().spread
                if casts:  # the operand's error may tip the rounding either way
                    kind = limits(value.dtype)
                    noise = np.fmin(
                        result.radius, 2 * kind.unit * np.abs(result.centre) + kind.least
                    )
                self.runs[value] = self._with_noise([run[position] for run in runs], noise)
                result = _capped(result, self.runs[value], noise)
            narrowed.append(result)
        return narrowed

    def _runs_of(self, operand: Any, known: Mapping[Value, Estimate]) -> list[Any]:
        count = RANDOM_RUNS + 3
        if not isinstance(operand, Value):
            return [operand] * count
        if operand not in self.runs:
            x = known[operand].hull()
            runs = [x.centre] * count
            self.runs[operand] = runs if x.radius is None else self._with_noise(runs, x.radius)
        return self.runs[operand]

    def _with_noise(self, runs: Sequence[Array], radius: Array | float) -> list[Array]:
        """Errors may be independent, or all be one way, or all be away from zero."""
        plain, size = runs[0], finite_size(radius)
        signs = [0, 1, np.sign(plain), *self.rng.choice([-1, 1], (RANDOM_RUNS, *plain.shape))]
        return [np.asarray(run + sign * size) for run, sign in zip(runs, signs)]


def _capped(estimate: Estimate, runs: Sequence[Array], own: Array | float) -> Estimate:
    spread = np.hypot.reduce([run - runs[0] for run in runs[1:]]) / np.sqrt(len(runs) - 1)
    row = spread.mean(-1, keepdims=True) if spread.ndim and spread.size else spread
    cap = OWN_SPREADS * spread + ROW_SPREADS * row + own
    cap = cap + np.abs(estimate.centre - estimate.native.astype(F64))
    return estimate.but(
        radius=np.where(estimate.spread < np.inf, np.fmin(estimate.spread, cap), np.inf)
    )
