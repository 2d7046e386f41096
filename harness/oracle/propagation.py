"""Walking a graph to bound each of its values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, DType, Graph, Node, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ir.types import F64, is_float, is_half, widened
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.comparison import Comparison
from opgauge.compiler.ops.elementwise import literal_as
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.harness.oracle.composites import Decomposition, decomposition, keeps_values
from opgauge.harness.oracle.estimate import (
    WIDENING,
    Estimate,
    distance,
    finite_size,
    limits,
    or_none,
    rounded,
)
from opgauge.harness.oracle.pointwise import estimate_pointwise
from opgauge.harness.oracle.ranges import around, highest, lowest, only, point
from opgauge.harness.oracle.reach import may_overflow, reach_of, widest, with_reach, within_range
from opgauge.harness.oracle.scalar import BASIC
from opgauge.harness.oracle.structural import estimate_structural


class Propagation:
    """`rounds=False` leaves rounding out, so that only what has no one value gets a radius."""

    def __init__(
        self, freedoms: frozenset[str], rounds: bool = True, precision: DType | None = None
    ) -> None:
        self.freedoms, self.rounds, self.precision = freedoms, rounds, precision
        self.jumps = 0  # how many steps so far had an operand within rounding of a threshold
        self.may_raise = False  # an index is in doubt, so a correct run may find it out of range

    def run(self, graph: Graph, natives: Mapping[Value, Array]) -> list[Estimate]:
        """An estimate for each output. `natives` holds the reference's result for each value."""
        with np.errstate(all="ignore"):
            made = {x: self._finish(self._narrow(Estimate(natives[x]))) for x in graph.inputs}
            known = {x: self._as_read(estimate) for x, estimate in made.items()}
            for node in ancestors(value.node for value in graph.outputs):
                results = self.step(node, known, [natives[x] for x in node.outputs])
                made.update(zip(node.outputs, results))
                known.update(zip(node.outputs, map(self._as_read, results)))
            return [self._as_returned(made[value]) for value in graph.outputs]

    def _as_read(self, x: Estimate) -> Estimate:
        """`finite` covers the values of the program, and not the inner ones of a composite."""
        if "finite" not in self.freedoms or not is_float(x.native.dtype):
            return x
        # An overflow that only some other order might have gives no licence.
        return x.freed((x.but(others=None) if x.risky else x).outcomes().wild)

    def _as_returned(self, x: Estimate) -> Estimate:
        """`x / x` may be 1 for NaN, but an overflow that nothing reads is still no number."""
        if "finite" not in self.freedoms or not is_float(x.native.dtype):
            return x
        return x.also([], np.isinf(x.native)).freed(np.isnan(x.native))

    def step(
        self, node: Node, known: Mapping[Value, Estimate], natives: Sequence[Array]
    ) -> list[Estimate]:
        op, values = OPS[node.op], [known[x] for x in node.values]
        certain = all(x.certain for x in values)
        self.may_raise |= op.numerics == "index" and not certain
        if isinstance(op, Comparison) and node.inputs[0] is node.inputs[1] and not certain:
            return [self._with_itself(node, known, natives[0])]
        simpler = decomposition(node)
        moves = simpler.moves if simpler else op.numerics == "exact" and not op.elementwise
        if certain and (moves or op.is_view):
            results = [self._inherit(node, values, Estimate(native)) for native in natives]
        elif simpler:
            results = self._composite(node, simpler, values, natives)
        else:
            if op.elementwise:
                values = self._converted(node, known)
                found = [estimate_pointwise(node, values, natives[0], self.freedoms, self.rounds)]
            else:
                found = [
                    estimate_structural(node, values, native, i, self.freedoms, self.rounds)
                    for i, native in enumerate(natives)
                ]
            stepped = op.numerics in ("step", "remainder", "bits") or not is_float(natives[0].dtype)
            self.jumps += stepped and not found[0].certain
            results = [self._inherit(node, values, result) for result in found]
        # A matrix within rounding of one that the op refuses has no bound.
        self.may_raise |= op.library == "LAPACK" and any(np.isinf(x.spread).any() for x in results)
        operands = (known[x].native if isinstance(x, Value) else x for x in node.inputs)
        mask = op.undefined(*operands, **node.attrs)
        return results if mask is None else [result.freed(mask) for result in results]

    def _with_itself(self, node: Node, known: Mapping[Value, Estimate], native: Array) -> Estimate:
        """`x != x` asks for NaN. Both sides have the same error, so that decides nothing."""
        test = Node("isnan", node.inputs[:1], {}, [node.output.type])
        nans = evaluate_node(test, [known[node.values[0]].native])
        (found,) = Propagation.step(self, test, known, nans)
        return Estimate(native).freed(found.hull().spread > 0)

    def _converted(self, node: Node, known: Mapping[Value, Estimate]) -> list[Estimate]:
        """The operands, literals too, in the dtypes that the op computes in."""
        rule, result = getattr(OPS[node.op], "dtypes", None), node.output.dtype
        dtypes = rule(*node.inputs, **node.attrs) if rule else [None] * len(node.inputs)
        values = []
        for x, dtype in zip(node.inputs, dtypes):
            if not isinstance(x, Value):
                value = Estimate(np.asarray(literal_as(x, result if dtype is None else dtype)))
                value = self._narrow(value)
            elif dtype is not None and is_float(dtype) and not is_float(x.dtype):
                value = known[x].as_truth() if x.dtype.kind == "b" else known[x]
                value = self._narrow(value.but(native=value.native.astype(dtype)))
            else:
                value = known[x]
            values.append(value)
        return values

    def _composite(
        self, node: Node, simpler: Decomposition, values: list[Estimate], natives: Sequence[Array]
    ) -> list[Estimate]:
        op, dtype, formula = OPS[node.op], natives[0].dtype, self.rounds and simpler.formula
        known, regroups = dict(zip(simpler.inputs, values)), "reassociate" in self.freedoms
        for part in simpler.parts:
            given = [known[x].native if isinstance(x, Value) else x for x in part.inputs]
            results = Propagation.step(self, part, known, evaluate_node(part, given))
            inner = OPS[part.op]
            if formula and inner.is_view and not part.inputs and is_float(part.output.dtype):
                arrays = [*natives, *(x.native for x in known.values())]
                results = [_as_computed(results[0], arrays)]
            if formula and is_half(dtype) and not keeps_values(part):
                results = [_stored_as(dtype, x) for x in results]
                if regroups and inner.numerics == "sum" and not inner.elementwise:
                    results = [_split(dtype, part, given, *results)]
            if formula and inner.numerics == "extreme" and not inner.elementwise:
                results = [x.but(reach=0.0) for x in results]  # a shift, which is not regrouped
            if inner.numerics == "cast" and part.values:
                results = [self._unwritten_cast(known[part.values[0]], results[0], node)]
            known.update(zip(part.outputs, results))
        found = [known[x] for x in simpler.outputs]
        if regroups and any(OPS[x.op].numerics in ("rounded", "relative") for x in simpler.parts):
            # No scale moves through a normalisation, but one may join the gain that follows it.
            gain = max((widest(reach_of(x)) for x in values[1:]), default=0.0)
            found = [x.but(reach=gain) for x in found]
        found = [self._reconcile(x, native, formula) for x, native in zip(found, natives)]
        if op.costly or op.numerics in ("sum", "extreme"):  # however it is spelled out
            found[0] = found[0].but(unsigned_zero=True)
        if not (regroups and self.rounds):
            return found
        kind = "product" if op.costly else None
        return [
            within_range(x, kind, self.freedoms) if is_half(x.native.dtype) else x for x in found
        ]

    def _unwritten_cast(self, source: Estimate, result: Estimate, node: Node) -> Estimate:
        """Scales may move across a cast inside a composite, whose result may also be kept wider."""
        dtype = result.native.dtype
        back = is_half(dtype) and any(x.dtype == dtype for x in node.values)
        if back and self.rounds and self.freedoms & WIDENING:
            size, kind = np.abs(result.centre), limits(dtype)
            edge = (size < kind.normal) | (size + result.spread >= kind.largest)
            if (edge := edge | (source.others is not None and source.others.present)).any():
                result = result.also([only(edge, span) for span in source.outcomes().spans])
        return result.but(reach=source.reach)

    def _reconcile(self, parts: Estimate, native: Array, formula: bool) -> Estimate:
        """The decomposition says how wide the bound is, but the reference says where it lies.

        Otherwise a wrong decomposition would be the measure of the targets that run it.
        """
        if not (formula and is_float(native.dtype)) and parts.native.tobytes() == native.tobytes():
            return parts
        if not is_float(native.dtype) or not self.rounds:
            return parts.but(native=native, precise=None)
        if formula and (parts.radius is not None or is_half(native.dtype)):
            units = 1.0 if is_half(native.dtype) else 4.0
            last = rounded(parts.native, parts.centre, parts.spread, units, self.freedoms)
            parts = parts.but(precise=last.precise, radius=last.radius)
            parts = parts.also(last.others.spans) if last.others else parts
        centre, radius = parts.centre, parts.spread
        gap = distance(centre, native)
        agrees = (gap <= 4 * radius) & (radius > 0)
        centre = np.where(agrees, centre, native.astype(F64))
        radius = np.where(agrees, np.maximum(radius, gap), radius)
        radius = np.where(np.isfinite(centre) | (radius == np.inf), radius, 0.0)
        exact = parts.exact is not False and parts.exact & (gap == 0)
        found = parts.but(native=native, precise=centre, radius=or_none(radius), exact=exact)
        if parts.others is None or not (forked := parts.others.present & (gap > radius)).any():
            return found
        # The two may each have taken another of several legal outcomes.
        theirs = only(forked, around(parts.centre, parts.spread))
        return found.also([theirs], forked & np.isnan(parts.centre))

    def _inherit(self, node: Node, values: Sequence[Estimate], result: Estimate) -> Estimate:
        op, floats = OPS[node.op], is_float(result.native.dtype)
        unsigned = floats and (result.unsigned_zero or any(x.unsigned_zero for x in values))
        if floats and op.elementwise and len(values) == 1 and op.numerics == "exact":
            # Both zeros may come out alike.
            unsigned &= bool(np.signbit(op.reference(np.array([0.0, -0.0]), **node.attrs)).any())
        result = result.but(
            unsigned_zero=unsigned,
            open=result.open or any(x.open for x in values),
            risky=result.risky or any(x.risky for x in values),
        )
        if values and op.numerics == "exact" and not op.elementwise:  # it makes no new number
            reach = max(widest(x.reach) for x in values)
            return result.but(reach=reach) if reach else result
        if op.numerics == "cast" or not values or not keeps_values(node):
            result = self._narrow(result, 2.0 if op.numerics in BASIC else 3.5)
        if floats and op.numerics == "extreme" and "subnormals" in self.freedoms:
            result = _among_subnormals(values, result, op.elementwise)
        result = self._finish(result)
        if floats and self.rounds and "reassociate" in self.freedoms:
            return with_reach(node, values, result, self.freedoms)
        return result

    def _narrow(self, x: Estimate, units: float = 1.0) -> Estimate:
        """Under `precision`, any value may be kept in that dtype."""
        dtype = self.precision
        if dtype is None or not self.rounds or not is_float(x.native.dtype):
            return x
        x = _stored_as(dtype, x, units)
        low, high, _ = x.outcomes()
        ends = lowest(low).astype(dtype), highest(high).astype(dtype)
        return x.also([point(np.isinf(end), end.astype(F64)) for end in ends])

    def _finish(self, x: Estimate) -> Estimate:
        if not self.freedoms or not is_float(x.native.dtype):
            return x
        if "signed_zeros" in self.freedoms and not x.unsigned_zero:
            x = x.but(unsigned_zero=True)
        if "subnormals" not in self.freedoms:
            return x
        size, normal = np.abs(x.centre), limits(x.native.dtype).normal
        small = (size - x.spread < normal) & (size > 0)
        if x.others is None and not small.any():
            return x
        if not self.rounds:
            return x.freed(small)
        # It may count as zero in one step, and as itself in another. A flush may drop the sign.
        low, high, _ = x.outcomes()
        negative = ((low < 0) & (high > -normal)).any(0)
        small = negative | ((high > 0) & (low < normal)).any(0)
        return x.also([only(small, (np.where(negative, -0.0, 0.0), 0.0))])


def _among_subnormals(values: Sequence[Estimate], pick: Estimate, elementwise: bool) -> Estimate:
    """A subnormal may count as zero in a comparison, and yet be returned as it is."""
    normal, spans = limits(pick.native.dtype).normal, []
    for x in values:
        if not x.certain and (small := (np.abs(x.centre) < normal) & (x.centre != 0)).any():
            span = only(small, around(x.centre, x.spread)) if elementwise else (-normal, normal)
            spans.append(span)
    return pick.also([only(np.abs(pick.centre) < normal, x) for x in spans]) if spans else pick


def _as_computed(table: Estimate, arrays: Sequence[Array]) -> Estimate:
    """A composite's table, such as interpolation weights, comes from positions that round too."""
    size = finite_size(table.centre)
    longest = max((n for x in arrays for n in x.shape), default=1)
    slack = 2 * longest * limits(widened(table.native.dtype)).unit * size.max(initial=0.0)
    if not table.native.ndim or (size == np.rint(size)).all():
        return table
    return table.loosened(0.0, slack).but(exact=False)


def _stored_as(dtype: DType, step: Estimate, units: float = 1.0) -> Estimate:
    """A step whose result may be kept in a narrower dtype, as any in a 16-bit composite may."""
    if not is_float(step.native.dtype):
        return step
    kind, size = limits(dtype), np.abs(step.centre)
    vanishes = (size > 0) & (size + step.spread < kind.least / 2)
    exact = step.exact is not False and step.exact & (step.native.astype(dtype) == step.native)
    step = step.loosened(units * kind.unit, np.where(vanishes, 0.0, kind.least / 2), most=1.0)
    step = step.but(exact=exact)
    return step.also([point(vanishes, step.centre * 0.0)]) if vanishes.any() else step


def _split(dtype: DType, node: Node, operands: Sequence[Any], total: Estimate) -> Estimate:
    """A sum that is split stores its parts, which may be as large as all its terms."""
    kind, parts = limits(dtype), np.abs(evaluate_node(node, list(map(finite_size, operands)))[0])
    total = total.but(radius=total.spread + 2 * kind.unit * parts + (parts > 0) * kind.least / 2)
    return may_overflow(total, parts >= kind.largest)


def ideal_outputs(graph: Graph, natives: Mapping[Value, Array]) -> list[Array]:
    """The outputs with next to no rounding and no limits of range, but for the author's casts."""
    known = {x: natives[x] for x in graph.inputs}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            given = [known[x] if isinstance(x, Value) else x for x in node.inputs]
            results = [natives[x] for x in node.outputs]
            for dtype in (np.longdouble, F64):
                with suppress(Exception):  # many libraries take no long double
                    found = evaluate_node(node, [_widen(x, dtype) for x in given])
                    if [x.shape for x in found] == [x.shape for x in results]:
                        results = found
                        break
            known.update(zip(node.outputs, results))
    return [known[value] for value in graph.outputs]


def _widen(x: Any, dtype: Any) -> Any:
    return x.astype(F64 if is_half(x.dtype) else x.dtype).astype(dtype) if _is_real(x) else x


def _is_real(x: Any) -> bool:
    return isinstance(x, np.ndarray) and is_float(x.dtype)
