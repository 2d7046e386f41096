"""Judging each graph that a checked function runs, on the data that it really gets."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.types import as_parts, float_info, is_complex, is_float
from opgauge.compiler.passes import PassLike, apply_passes, as_passes
from opgauge.compiler.runtime import Target
from opgauge.compiler.tracer import trace
from opgauge.compiler.tracer.dispatch import kernels
from opgauge.harness.oracle import Expectation, Verdict
from opgauge.harness.oracle.estimate import magnitudes

# Where no bound is computed, floats may differ by this many roundings, by size in bytes.
_ROUNDINGS = {2: 4, 4: 64, 8: 256}
# A bound costs many runs of a graph. After so many, it is computed only for a result that is far.
_BOUNDED_RUNS = 2


def far_apart(got: Array, wanted: Array, tolerance: float | None) -> Array:
    """By default the error may be relative to the element or, as after a sum, to a typical one."""
    whole, got, wanted = wanted, as_parts(got), as_parts(wanted)
    with np.errstate(all="ignore"):
        right = (got == wanted) | ((got != got) & (wanted != wanted))
        if is_float(wanted.dtype) and wanted.itemsize in _ROUNDINGS:
            x, y = got.astype(np.float64), wanted.astype(np.float64)
            scale = magnitudes(whole)
            if tolerance is None:
                tolerance = float(float_info(wanted.dtype).eps) * _ROUNDINGS[wanted.itemsize]
                finite = scale[np.isfinite(y)]
                scale = scale + (np.median(finite) if finite.size else 0)
            right |= np.isfinite(y) & (np.abs(x - y) <= tolerance * scale)
    return ~(right.all(-1) if is_complex(whole.dtype) else np.asarray(right))


def _call(function: Any, rest: tuple[Any, ...], named: dict[str, Any], *arrays: Any) -> Any:
    return function(*arrays, *rest, **named)


@dataclass
class Audit:
    """Compiles for `jit`. A result within its computed bound is replaced by the reference's.

    So rounding that is allowed reaches no later graph, branch or printed text, where nothing
    could bound it.
    """

    max_relative_error: float | None = None
    failures: list[tuple[Verdict, Graph]] = field(default_factory=list)

    def build(
        self, kernel: kernels.Kernel, target: Target, passes: Sequence[PassLike]
    ) -> Callable[..., Any]:
        graph = apply_passes(kernel.graph, passes)
        run = kernels.build(replace(kernel, graph=graph), target, ())
        freedoms = target.freedoms.union(*(each.freedoms for each in as_passes(passes)))
        written = {*kernel.updates, *(store.output for store in kernel.stores)}
        returned = len(graph.outputs) - len(kernel.masked)
        runs = itertools.count()

        def audited(*arrays: Any) -> Any:
            if any(type(x) is not np.ndarray for x in arrays):
                return run(*arrays)
            before = [x.copy("K") for x in arrays]
            if (results := run(*arrays)) is None:
                return None
            original = kernel.given(arrays).graph
            original = original.replace(outputs=original.outputs[:returned])
            self._judge(Expectation(original, before), list(results), freedoms, next(runs))
            # What the passes made one value of is one array, so that the alias shows.
            owners = dict(zip(graph.inputs, arrays))
            pairs = enumerate(zip(graph.outputs, results))
            return [x if k in written else owners.setdefault(value, x) for k, (value, x) in pairs]

        return audited

    def reduction(
        self, function: Any, args: tuple[Any, ...], named: dict[str, Any], got: Any
    ) -> None:
        """Judges a sum or a product in a native loop."""
        with np.errstate(all="ignore"):
            wanted = np.asarray(function(*args, **named))
        result = got.reshape(wanted.shape)
        if (result != wanted).any() and far_apart(result, wanted, self.max_relative_error).any():
            arrays = [x.copy() for x in args if isinstance(x, np.ndarray)]
            graph = trace(partial(_call, function, args[len(arrays) :], named), *arrays)
            tolerance = self.max_relative_error
            verdict = Expectation(graph, arrays).judge([result], max_relative_error=tolerance)
            # Among a loop's many sums, some are bound to cancel. That one does is no failure.
            self.failures += [] if verdict.ok else [(verdict, graph)]
        result[...] = wanted

    def _judge(
        self, expectation: Expectation, results: list[Any], freedoms: frozenset[str], run: int
    ) -> None:
        pairs, tolerance = list(zip(results, expectation.reference)), self.max_relative_error
        if run < _BOUNDED_RUNS or any(far_apart(*pair, tolerance).any() for pair in pairs):
            verdict = expectation.judge(results, freedoms=freedoms, max_relative_error=tolerance)
            if not (verdict.ok and verdict.conclusive):
                self.failures.append((verdict, expectation.graph))
                return
        for result, reference in pairs:
            result[...] = reference
