"""An elementwise op as a function of numbers, with the error that its numerical class allows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Node, Value
from opgauge.compiler.ir.types import F32, is_float, is_half
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.numerics import Numerics
from opgauge.harness.oracle.complexes import OnePart
from opgauge.harness.oracle.estimate import Estimate, finite_size, limits
from opgauge.harness.oracle.probing import probe_elementwise

BASIC = ("rounded", "sum", "product", "quotient")
SELECTIONS = ("exact", "extreme", "choice")
JUMPS = ("step", "remainder", "cast", "bits")
APPROXIMATION = 2.0**-10  # the error that the freedom `approximate` allows


class Scalar(NamedTuple):
    node: Node
    numerics: Numerics
    freedoms: frozenset[str]

    @classmethod
    def of(cls, node: Node, freedoms: frozenset[str]) -> "Scalar":
        declared = OPS[node.op].numerics
        if is_float(node.output.dtype) or declared in ("cast", "bits", "choice"):
            return cls(node, declared or probe_elementwise(node), freedoms)
        return cls(node, "step", freedoms)

    def run(self, *operands: Any) -> Array:
        return np.asarray(OPS[self.node.op].reference(*operands, **self.node.attrs))

    @property
    def units(self) -> float:
        """NumPy's own functions err by up to 4 units in the last place, which is 8 roundings."""
        if self.numerics in SELECTIONS or self.numerics in JUMPS:
            return 0.0
        if is_half(self.node.output.dtype):
            return 2.0 if self.numerics in BASIC else 3.5
        return 3.0 if self.numerics in BASIC else 10.0

    def entering(self, position: int, x: Estimate) -> Estimate:
        """An operand as the op sees it, since a formula first rounds what it makes of it."""
        function = self.units and self.numerics not in BASIC
        given = isinstance(self.node.inputs[position], Value) and is_float(x.native.dtype)
        if not (function and given):
            return x
        unit = limits(self.node.output.dtype).unit
        if "approximate" in self.freedoms:
            return x.loosened(4 * unit)
        if "reassociate" in self.freedoms and self.numerics == "relative":
            return x.loosened(unit)  # exponents may be added up, or shifted as in softmax
        return x.loosened(4 * min(unit, limits(F32).unit)) if self.numerics == "formula" else x

    def slack(self, operands: Sequence[Array], result: Array) -> Any:
        """The error that the op may add beside its roundings."""
        kind, numerics = limits(self.node.output.dtype), self.numerics
        slack: Any = 0.0
        if "reassociate" in self.freedoms and numerics == "sum":
            # Terms that cancel here may each meet another term first.
            slack = np.where(np.isfinite(result), sum(2 * kind.unit * abs(x) for x in operands), 0)
        if "approximate" in self.freedoms and numerics not in ("sum", "product"):
            relative = numerics in ("rounded", "quotient", "relative")
            floor = 0.0 if relative else np.fmin(np.abs(operands[0]), 1.0)
            slack = APPROXIMATION * (finite_size(result) + floor)
        if numerics == "formula":  # as in 1 / (1 + exp(-x)), a step may overflow where it is tiny
            slack = slack + np.where(np.abs(result) < kind.normal, np.abs(result), 0.0)
        if isinstance(op := OPS[self.node.op], OnePart):
            share = APPROXIMATION if "approximate" in self.freedoms else self.units * kind.unit
            whole = finite_size(op.size(*operands, **self.node.attrs))
            slack = slack + np.where(finite_size(result) > 0, share * whole, 0.0)
        return slack

    def beyond_float64(self, operands: Sequence[Array], result: Array) -> Any:
        """Where an infinity or a zero only stands for a number. True ones lie at 0, 1 and -1."""
        beyond = np.isinf(result) | (self.numerics != "sum" and result == 0)
        if not self.units or not beyond.any():
            return np.False_
        ones: Any = True
        for size in map(np.abs, operands):
            beyond, ones = beyond & (size > 0) & (size < np.inf), ones & (size == 1)
        return beyond & ~ones
