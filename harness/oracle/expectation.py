"""Judging results against a graph's reference run and the bounds around it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph, TensorType, Value
from opgauge.compiler.ir.types import F64, as_dtype, as_parts, is_float, is_half
from opgauge.compiler.ops.reference import Feeds, evaluate_all
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import explicit_tolerance
from opgauge.harness.oracle.complexes import as_real_graph, halves, is_complex_graph
from opgauge.harness.oracle.estimate import (
    SWAMPED,
    Estimate,
    distance,
    finite_size,
    limits,
    magnitudes,
    same,
)
from opgauge.harness.oracle.propagation import Propagation, ideal_outputs
from opgauge.harness.oracle.ranges import Ranges
from opgauge.harness.oracle.sampling import LONG, SampledPropagation, is_too_wide

# A check fails if it cannot tell for more than this share of an output's elements.
MAX_INCONCLUSIVE = 0.1
# A result this many roundings from the reference is right, however wide its bound is.
CLOSE = 16
# Narrowest first, so that a message names the least that would excuse a failure.
EXCUSES = ("signed_zeros", "subnormals", "contract", "reassociate", "approximate", "finite")


class Inconclusive(AssertionError):
    """A check could not tell whether the result is right."""


@dataclass(frozen=True)
class Verdict:
    """`ok` means that no element is wrong. The others may still be `inconclusive`."""

    # "", "count", "dtype", "shape", "value", "nan", "infinity" or "signed zero".
    kind: str = ""
    problem: str = ""
    inconclusive: float = 0.0  # the largest share of an output that could not be judged
    used: float = 0.0  # the largest error, as a share of its bound
    allowed: tuple[str, ...] = ()  # all that was granted beyond rounding, for the check's record
    # The verdict with one more freedom.
    under: Callable[[str], "Verdict"] | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return not self.kind

    @property
    def conclusive(self) -> bool:
        return self.inconclusive <= MAX_INCONCLUSIVE

    @cached_property
    def _excuses(self) -> dict[str, bool]:
        """Each freedom under which nothing is wrong, and whether the result is then right."""
        found = ((x, self.under(x)) for x in EXCUSES if self.under and x not in self.allowed)
        return {name: verdict.conclusive for name, verdict in found if verdict.ok}

    @property
    def excused_by(self) -> str | None:
        """The narrowest freedom that was not granted, and under which the result would be right."""
        return next((name for name, right in self._excuses.items() if right), None)

    @property
    def message(self) -> str:
        if self.ok and not self.conclusive:
            return (
                f"inconclusive: on this data, rounding or overflow could explain any result in "
                f"{self.inconclusive:.0%} of an output's elements; use better conditioned inputs "
                "or a wider dtype, or give max_relative_error"
            )
        if self.excused_by:
            return f"{self.problem}; the freedom {self.excused_by!r} would allow this"
        if self._excuses:
            return f"{self.problem}; under {next(iter(self._excuses))!r} this is inconclusive"
        return self.problem

    def require(self, what: str = "") -> None:
        """Raises unless the result is known to be right. `what` says whose result it is."""
        __tracebackhide__ = True
        if not (self.ok and self.conclusive):
            error = Inconclusive if self.ok else AssertionError
            raise error(f"{what}: {self.message}" if what else self.message)


class _Comparison(NamedTuple):
    wrong: Array
    doubtful: Any
    error: Array
    bound: Array
    endless: Any = np.False_  # where it lies in an interval that has only one end


class Expectation:
    """What a graph must give on some data. It bounds the rounding only if a result differs.

    With `precision`, a float dtype, any step may round to that dtype.
    """

    def __init__(self, graph: Graph, feeds: Feeds, *, precision: Any = None) -> None:
        self.precision = None if precision is None else as_dtype(precision)
        if self.precision is not None and not is_float(self.precision):
            raise OpgaugeError(f"precision must be a float dtype, not {self.precision}")
        self.graph = graph
        self._found = evaluate_all(graph, feeds)
        self.reference = tuple(self._found[output].copy() for output in graph.outputs)
        self._estimates: dict[tuple[frozenset[str], bool, bool], list[Estimate]] = {}

    @cached_property
    def _run(self) -> tuple[Graph, dict[Value, Array]]:
        """The graph that bounds are computed on, which is real, and each of its values."""
        if not is_complex_graph(self.graph):
            return self.graph, self._found
        graph = as_real_graph(self.graph)
        return graph, evaluate_all(graph, halves(self._found[x] for x in self.graph.inputs))

    @property
    def all_nan(self) -> bool:
        """Whether there is nothing but NaN to compare with, which most wrong programs give too."""
        filled = [as_parts(x) for x in self.reference if x.size]
        return bool(filled) and all(is_float(x.dtype) and np.isnan(x).all() for x in filled)

    def may_raise(self, freedoms: Iterable[str] = ()) -> bool:
        """Whether refusing the data would be right too, as rounding decides that."""
        propagation = Propagation(frozenset(freedoms), precision=self.precision)
        propagation.run(*self._run)
        return propagation.may_raise

    def estimates(
        self, freedoms: Iterable[str] = (), rounds: bool = True, *, narrow: bool = True
    ) -> list[Estimate]:
        """`narrow=False` leaves out the perturbed runs, which only ever narrow a bound."""
        granted, (graph, values) = frozenset(freedoms), self._run
        long = rounds and len(graph.nodes) > LONG
        if (key := (granted, rounds, narrow or long)) not in self._estimates:
            plain = [] if long or not narrow else self.estimates(granted, rounds, narrow=False)
            if long or (rounds and is_too_wide(graph, plain)):
                found = SampledPropagation(graph, granted, self.precision).run(graph, values)
            else:
                found = plain or Propagation(*key[:2], self.precision).run(graph, values)
            self._estimates[key] = found
        return self._estimates[key]

    def judge(
        self,
        actual: Any,
        *,
        freedoms: Iterable[str] = frozenset(),
        max_relative_error: float | None = None,
        all_equal: bool = False,
        equal_nan: bool = True,
        against: Sequence[Array] | None = None,
    ) -> Verdict:
        """An explicit tolerance is measured from `against`, by default from the reference."""
        tolerance = explicit_tolerance(max_relative_error, all_equal)
        results = [
            np.asarray(x) for x in (actual if isinstance(actual, list | tuple) else [actual])
        ]
        wanted = self.reference if against is None or tolerance is None else against
        granted = frozenset(freedoms)
        allowed = sorted(granted) + [f"precision={self.precision}"] * (self.precision is not None)
        found = _check_types(wanted, results)
        if found or (
            equal_nan and all(x.tobytes() == y.tobytes() for x, y in zip(wanted, results))
        ):
            return replace(found or Verdict(), allowed=tuple(allowed))

        def under(*more: str) -> Verdict:
            with np.errstate(all="ignore"):
                return self._judge(wanted, results, granted.union(more), tolerance, equal_nan)

        found = under()
        return replace(found, allowed=tuple(allowed), under=None if found.ok else under)

    def _judge(
        self,
        wanted: Sequence[Array],
        results: Sequence[Array],
        freedoms: frozenset[str],
        tolerance: float | None,
        equal_nan: bool,
    ) -> Verdict:
        inconclusive = used = 0.0
        for position, pair in enumerate(zip(wanted, results)):
            expected, got = map(as_parts, pair)
            differs = _differs(expected, got)
            refused = np.False_ if equal_nan else got != got
            if not (differs | refused).any():
                continue
            if tolerance is None:
                found = self._computed(position, got, differs, freedoms)
            else:
                found = self._explicit(position, pair[0], got, differs, freedoms, tolerance)
            share = np.where(differs & (found.bound > 0), found.error / found.bound, 0.0)
            wrong = found.wrong | refused
            if wrong.any():
                return _failure(position, pair[0], pair[1], found._replace(wrong=wrong))
            used = max(used, float(np.where(share <= 1, share, 0.0).max()))
            inconclusive = max(inconclusive, float(np.mean(found.doubtful)))
        return Verdict(inconclusive=inconclusive, used=used)

    def _computed(
        self, position: int, got: Array, differs: Array, freedoms: frozenset[str]
    ) -> _Comparison:
        expected = as_parts(self.reference[position])
        narrow = not np.all(_is_close(expected, got, by_row=True))
        estimate = self.estimates(freedoms, narrow=narrow)[position]
        found = _within_bound(estimate, got, differs)
        if not np.any(found.wrong | found.doubtful):
            return found
        better: Any = np.False_
        if "reassociate" in freedoms:
            better = _is_closer(self._ideal[position], expected, got)
            # An exact value too far out even for a long double is known only by its side.
            better = better | (found.endless & ~np.isfinite(self._ideal[position]))
        elif is_half(got.dtype) or (is_float(got.dtype) and "contract" in freedoms):
            # Steps that are kept wider, as most libraries keep 16-bit ones, lose nothing.
            better = ~found.wrong & _is_on(self._ideal[position], got, 4)
        return found._replace(wrong=found.wrong & ~better, doubtful=found.doubtful & ~better)

    def _explicit(
        self,
        position: int,
        expected: Array,
        got: Array,
        differs: Array,
        freedoms: frozenset[str],
        tolerance: float,
    ) -> _Comparison:
        estimate = self.estimates(freedoms, rounds=False)[position]
        tolerance *= is_float(got.dtype)
        error = distance(_comparable(got), _comparable(as_parts(expected)))
        bound = magnitudes(expected) * tolerance
        wrong = differs & ((error > bound) | ((error == 0) & (not estimate.unsigned_zero)))
        forked = np.broadcast_to(estimate.spread > 0, got.shape)
        if estimate.others is not None:
            forked = forked | estimate.others.present
        if not (wrong & forked).any():
            return _Comparison(wrong, np.False_, error, bound)
        # The reference is only one of their outcomes, so these elements are held to the whole set.
        estimate = self.estimates(freedoms)[position]
        found = _within_bound(estimate.loosened(tolerance) if tolerance else estimate, got, differs)
        return _Comparison(wrong & (found.wrong | ~forked), wrong & found.doubtful, error, bound)

    @cached_property
    def _ideal(self) -> list[Array]:
        return ideal_outputs(*self._run)


def _check_types(wanted: Sequence[Array], results: Sequence[Array]) -> Verdict | None:
    if not wanted:
        return Verdict("count", "there are no outputs, so nothing was compared")
    if len(results) != len(wanted):
        problem = f"there are {len(results)} outputs, not {len(wanted)}"
        return Verdict("count", problem + "; a list counts as several outputs" * (len(wanted) == 1))
    for position, (x, y) in enumerate(zip(wanted, results)):
        if x.dtype != y.dtype or x.shape != y.shape:
            types = [TensorType(z.dtype, z.shape) for z in (y, x)]
            problem = f"output {position} is {types[0]}, not {types[1]}"
            return Verdict("dtype" if x.dtype != y.dtype else "shape", problem)
    return None


def _differs(expected: Array, got: Array) -> Any:
    if not is_float(got.dtype):
        return expected != got
    return ~same(expected, got) | ((got == 0) & (np.signbit(expected) != np.signbit(got)))


def _comparable(x: Array) -> Array:
    return x.astype(F64) if is_float(x.dtype) else x


def _is_close(expected: Array, got: Array, *, by_row: bool = False) -> Any:
    """Whether a result is a few roundings from the reference, or from its row's typical size."""
    if not is_float(got.dtype):
        return expected == got
    kind, size = limits(got.dtype), finite_size(expected.astype(F64))
    if by_row and size.ndim and size.size:
        size = np.maximum(size, size.mean(-1, keepdims=True))
    return distance(got.astype(F64), expected.astype(F64)) <= CLOSE * (
        kind.unit * size + kind.least
    )


def _within_bound(estimate: Estimate, got: Array, differs: Array) -> _Comparison:
    bound = np.broadcast_to(estimate.spread, got.shape)
    error = distance(_comparable(got), estimate.centre)
    wrong = error > bound
    if is_float(got.dtype):
        # Only float64 results underflow in the centre too, and so get no radius.
        wrong = wrong & (estimate.exact | (error > CLOSE * limits(F64).least))
        if not estimate.unsigned_zero:
            wrong = wrong | ((got == 0) & (estimate.native == 0) & (bound == 0))
    wrong, far = wrong & differs, ~_is_close(estimate.native, got)
    # Either side of a threshold is right, unless nothing else is left.
    vague = (bound == np.inf).all() if estimate.open else estimate.swamped()
    if estimate.others is None:
        return _Comparison(wrong, far & vague & ~wrong, error, bound)
    among, sharp, endless = _among(estimate, estimate.others, got)
    sharp &= ~(wrong & estimate.risky)
    doubtful = far & ~sharp & np.where(wrong, among, vague)
    return _Comparison(wrong & ~among, doubtful, error, bound, endless)


def _among(estimate: Estimate, others: Ranges, got: Array) -> tuple[Any, Any, Any]:
    """Where a result is among the other outcomes, in a narrow one, and in one with only one end."""
    (low, high, nan), x = others, got.astype(F64)
    if is_float(got.dtype):
        largest = limits(F64).largest  # as the near end of an endless interval, it is out of range
        low = np.where((low == largest) & (high == np.inf), high, low)
        high = np.where((high == -largest) & (low == -np.inf), low, high)
        low, high = (end.astype(got.dtype).astype(F64) for end in (low, high))
    inside, nan = (low <= x) & (x <= high), nan & (x != x)
    if is_float(got.dtype) and not estimate.unsigned_zero:
        inside &= (x != 0) | np.where(np.signbit(x), np.signbit(low), ~np.signbit(high))
    radius = np.where(np.isinf(x), 0.0, high - low) / 2
    wide = estimate.swamped(radius) & (radius > SWAMPED * abs(x))
    narrow = radius < np.inf if estimate.open else ~wide
    endless = inside & (np.isinf(low) != np.isinf(high))
    return nan | inside.any(0), nan | (inside & narrow).any(0), endless.any(0)


def _is_closer(ideal: Array, expected: Array, got: Array) -> Any:
    """Whether a result is nearer to the exact value than the reference's is, or all but on it."""
    if not is_float(got.dtype):
        return got == ideal
    error, theirs = (distance(x.astype(F64), ideal.astype(F64)) for x in (got, expected))
    return (theirs > 0) & (_is_on(ideal, got, CLOSE) | ((error < theirs) & (theirs < np.inf)))


def _is_on(ideal: Array, got: Array, roundings: int) -> Any:
    """Whether a result is within a few roundings of the exact value, or is that value rounded."""
    ideal, kind = ideal.astype(F64), limits(got.dtype)
    near = distance(got.astype(F64), ideal) <= roundings * kind.unit * finite_size(ideal)
    return near | (got == ideal.astype(got.dtype))


def _failure(position: int, expected: Array, got: Array, found: _Comparison) -> Verdict:
    wholes, expected, got = (expected, got), as_parts(expected), as_parts(got)
    excess = np.where(found.error > 0, found.error / found.bound, 0.0)
    # Among elements with no room at all, the largest error is the clearest.
    excess = np.where(found.wrong, np.nan_to_num(excess, nan=np.inf, posinf=np.inf), -1.0)
    worst = np.where(excess == excess.max(), found.error, -1.0).argmax()
    index = tuple(map(int, np.unravel_index(worst, got.shape)))
    x, y = expected[index], got[index]
    if x != x or y != y:
        kind, detail = "nan", "; NaN never matches, as equal_nan=False" * bool(same(x, y))
    elif x == y:
        kind, detail = "signed zero", ""
    elif is_float(got.dtype) and (np.isinf(x) or np.isinf(y)):
        kind, detail = "infinity", ""
    else:
        bound = found.bound[index]
        room = f"where the bound is {bound:.3g}" if bound else "where it must be exact"
        kind, detail = "value", f": off by {found.error[index]:.3g}, {room}"
    at, size = index[: wholes[0].ndim], wholes[0].size
    problem = (
        f"output {position} is wrong in {found.wrong.reshape(size, -1).any(1).sum()} of {size} "
        f"elements; at {list(at)} it is {wholes[1][at]!s}, not {wholes[0][at]!s}{detail}"
    )
    return Verdict(kind, problem, float(np.mean(found.doubtful)), float(min(excess[index], 1e30)))
