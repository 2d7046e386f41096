"""Telling rounding from a fault in a whole model, and finding the first value that is wrong.

The oracle's bounds cost too much here, and opaque ops have none. So the original runs again with
each value shaken by a few roundings, and a result is wrong if it is much further off than those
runs are. A deep model can also magnify one rounding, at a threshold or in a quantiser. So a fault
must lead back to a value that is wrong even when all that it reads is the original's.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from opgauge.compiler.ir import Array, TensorType
from opgauge.compiler.ir.types import F64, float_info, is_float
from opgauge.compiler.ops.onnx.scopes import reads
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.harness.oracle.estimate import distance, finite_size
from opgauge.harness.oracle.lossy import sqnr, too_noisy
from opgauge.harness.outside.onnx.bench import Bench
from opgauge.harness.outside.onnx.masks import MASKED
from opgauge.harness.outside.original import Difference, Leeway

# Long sums and fast kernels err by several roundings. In 16 bits, they work in 32.
NOISE = {"double": 2.0**-50, "float": 2.0**-21, "float16": 2.0**-12, "bfloat16": 2.0**-9}
MARGIN, MAX_RUNS = 4, 8
# A shaken run that strays so many times further than another has crossed a threshold.
JUMP = 500
Values = Mapping[str, Datum]


class Gap(NamedTuple):
    """The largest difference between two values, and the root of the mean of their squares."""

    largest: float = 0.0
    typical: float = 0.0

    @classmethod
    def of(cls, errors: Array) -> "Gap":
        if not errors.size or not (largest := float(errors.max())) or largest == math.inf:
            return cls(*[float(errors.max(initial=0))] * 2)
        return cls(largest, largest * float(np.sqrt(np.mean((errors / largest) ** 2))))

    def exceeds(self, noise: "Gap") -> bool:
        return self.largest > MARGIN * noise.largest or self.typical > MARGIN * noise.typical


class Outcome(NamedTuple):
    """`blind` is the largest error that would have passed, as a share of its output's size."""

    difference: Difference | None = None
    is_conclusive: bool = True
    blind: float = 0.0
    sqnr: float = math.inf


class Judge:
    """It lives in a child process. `inputs` has the original's name for each of the result's."""

    def __init__(
        self,
        models: tuple[ModelProto, ModelProto],
        inputs: Mapping[str, str],
        order: Sequence[int],
        leeway: Leeway,
    ) -> None:
        self.models, self.inputs, self.order, self.leeway = models, inputs, order, leeway
        self.runs: list[tuple[Values, Values, Values]] = []
        least = float(float_info(leeway.precision).eps) / 4 if leeway.precision else 0.0
        self.noise = {kind: max(size, least) for kind, size in NOISE.items()}

    def __call__(self, request: str, *args: Any) -> Any:
        return getattr(self, request)(*args)

    @cached_property
    def before(self) -> Bench:
        return Bench(self.models[0], noise=self.noise)

    @cached_property
    def after(self) -> Bench:
        return Bench(self.models[1], like=self.before)

    def expect(self, feeds: Values) -> tuple[dict[str, tuple[int, ...]], int, bool]:
        """Runs the original. Gives the shapes of its outputs, their size, and if they say much."""
        self.feeds, self.expected = feeds, self.before.run(feeds, self.before.drawn)
        outputs = {name: self.expected[name] for name in self.before.outputs}
        arrays = [x for datum in outputs.values() for x in _arrays(datum) if x.size]
        shapes = {name: x.shape for name, x in outputs.items() if isinstance(x, np.ndarray)}
        telling = not arrays or any((x == x).any() for x in arrays)
        return shapes, sum(x.size for x in arrays), telling

    def masks_a_row(self) -> bool:
        return self.before.masks_a_row(self.feeds)

    def attempt(self) -> None:
        self.runs.append((self.feeds, self.expected, self._result(self.feeds)))

    def _result(
        self, feeds: Values, shown: Sequence[str] = (), given: Mapping[str, Array] = {}
    ) -> Values:
        found = self.after.run({new: feeds[old] for new, old in self.inputs.items()}, shown, given)
        outputs = (found[self.after.outputs[at]] for at in self.order)
        return found | dict(zip(self.before.outputs, outputs))

    def judge(self) -> Outcome:
        """Of the last attempt. Under `min_sqnr`, of all since the last call."""
        runs, self.runs = self.runs, []
        (feeds, expected, actual), outputs = runs[-1], self.before.outputs
        if self.leeway.min_sqnr is not None:
            return self._by_sqnr(runs, self.leeway.min_sqnr)
        noise = self._noise(feeds, expected, actual, outputs)
        if noise is None:
            return Outcome(is_conclusive=False)
        wrong = [x for x in outputs if self._is_wrong(expected[x], actual[x], noise[x])]
        if not wrong:
            shares = (MARGIN * noise[x].typical / _size(expected[x]) for x in outputs)
            return Outcome(blind=max(shares))
        cause = self._first_wrong(feeds, wrong)
        if cause is None:
            return Outcome()
        problem = _described(expected[wrong[0]], actual[wrong[0]], noise[wrong[0]])
        gap = self._gap(expected[wrong[0]], actual[wrong[0]]).largest
        closeness = (0.0, gap / 4) if gap < math.inf else (1e-3, 1e-3)
        text = f"the output {wrong[0]!r} {problem}.\n{cause}".strip()
        return Outcome(Difference(text, closeness=closeness, feeds=feeds))

    def _by_sqnr(self, runs: Sequence[tuple[Values, Values, Values]], least: float) -> Outcome:
        worst = math.inf
        for name in self.before.outputs:
            odd = next((run for run in runs if _form(run[1][name]) != _form(run[2][name])), None)
            wanted, got = (_numbers([run[side][name] for run in runs]) for side in (1, 2))
            if odd:
                problem = _described(odd[1][name], odd[2][name], Gap())
            elif not (problem := too_noisy(wanted, got, least)):
                worst = min(worst, sqnr(wanted, got))
                continue
            feeds, expected, actual = odd or max(
                runs, key=lambda run: self._gap(run[1][name], run[2][name])
            )
            gap = min(self._gap(expected[name], actual[name]).largest, 1e30)
            text = f"the output {name!r} {problem}.\n{self._first_noisy(feeds, name, least)}"
            return Outcome(Difference(text.strip(), closeness=(0.0, gap / 2), feeds=feeds))
        return Outcome(sqnr=worst)

    def _gap(self, expected: Datum, actual: Datum) -> Gap:
        """Beyond what one last rounding, or an explicit tolerance, allows."""
        if _form(expected, loose=True) != _form(actual, loose=True):
            return Gap(math.inf, math.inf)
        wanted, share = _numbers(expected), self.leeway.max_relative_error
        dtypes = [x.dtype for x in (*_arrays(expected), *_arrays(actual)) if is_float(x.dtype)]
        if share is None:
            dtypes += [self.leeway.precision] * bool(dtypes and self.leeway.precision)
            share = max((float(float_info(x).eps) for x in dtypes), default=0.0)
        with np.errstate(all="ignore"):
            errors = distance(_numbers(actual), wanted)
            if dtypes and share:
                least = max(float(float_info(x).smallest_subnormal) for x in dtypes)
                errors = np.maximum(errors - share * finite_size(wanted) - least, 0.0)
            return Gap.of(errors)

    def _is_wrong(self, expected: Datum, actual: Datum, noise: Gap) -> bool:
        return _form(expected) != _form(actual) or self._gap(expected, actual).exceeds(noise)

    def _noise(
        self,
        feeds: Values,
        expected: Values,
        actual: Values,
        names: Sequence[str],
        given: Mapping[str, Array] | None = None,
    ) -> dict[str, Gap] | None:
        """How far shaken runs stray. They stop once they explain all, and give None if none ran.

        A run that crossed a threshold would hide a fault. It counts only if values are `given`.
        """
        gaps = {name: self._gap(expected[name], actual[name]) for name in names}
        gaps = {name: gap for name, gap in gaps.items() if 0 < gap.largest < math.inf}
        noise, runs, failures = dict.fromkeys(names, Gap()), defaultdict(list), 0
        fixed = {name: expected[name] for name in self.before.drawn} | dict(given or {})

        def is_settled(name: str) -> bool:
            is_calm = noise[name].typical < JUMP * self.noise["float"] * _size(expected[name])
            return not gaps[name].exceeds(noise[name]) and (is_calm or given is not None)

        for _ in range(MAX_RUNS if self.leeway.max_relative_error is None else 0):
            if all(map(is_settled, gaps)):
                break
            try:
                shaken = self.before.run(feeds, names, fixed, shaken=True)
            except Exception:  # the noise has changed a shape or an index
                failures += 1
                continue
            for name in (x for x in gaps if _form(shaken[x]) == _form(expected[x])):
                with np.errstate(all="ignore"):
                    errors = distance(_numbers(shaken[name]), _numbers(expected[name]))
                runs[name].append(Gap.of(finite_size(errors)))
                least = min((x.typical for x in runs[name] if x.typical), default=0.0)
                calm = (x for x in runs[name] if x.typical <= JUMP * least or given is not None)
                noise[name] = Gap(*map(max, zip(*calm)))
        return None if failures == MAX_RUNS else noise

    @cached_property
    def _shared(self) -> list[str]:
        """The tensors that both models make under one name, in the original's order."""
        moved = {x for x, at in zip(self.before.outputs, self.order) if x != self.after.outputs[at]}
        both = (x for x in self.before.makers if x in self.after.makers and x not in moved)
        kinds = self.before.types, self.after.types
        return [x for x in both if all(each[x].isalnum() for each in kinds)]

    def _inner(self, feeds: Values) -> tuple[Values, Values]:
        shown = [*self._shared, *self.before.drawn]
        return self.before.run(feeds, shown), self._result(feeds, self._shared)

    def _first_wrong(self, feeds: Values, wrong: Sequence[str]) -> str | None:
        """Where the fault starts, or None if each step is right and only rounding has grown."""
        try:
            expected, actual = self._inner(feeds)
            names = list(dict.fromkeys((*self._shared, *self.before.outputs)))
            alike = (x for x in self._shared if _form(expected[x], True) == _form(actual[x], True))
            given = {x: expected[x] for x in alike}
            with np.errstate(over="ignore"):
                retyped = {x: y.astype(actual[x].dtype) for x, y in given.items()}
            alone = self._result(feeds, self._shared, retyped)
            masks = (x for x in given if x not in wrong and is_float(given[x].dtype))
            actual = {**actual, **{x: _unmasked(expected[x], actual[x]) for x in masks}}
            free = self._noise(feeds, expected, actual, names)
            local = self._noise(feeds, expected, alone, names, given)
        except Exception:  # the outputs are wrong all the same
            return ""
        if free is None or local is None:
            return ""

        def strays(values: Values, noise: Mapping[str, Gap], name: str) -> bool:
            retyped = name in wrong and _form(expected[name]) != _form(values[name])
            return retyped or self._gap(expected[name], values[name]).exceeds(noise[name])

        chain = self._chain(wrong, partial(strays, actual, free))
        name = next((x for x in names if x in chain and strays(alone, local, x)), None)
        if name is None:
            return None
        return self._blame(name, _described(expected[name], alone[name], local[name], loose=True))

    def _first_noisy(self, feeds: Values, output: str, least: float) -> str:
        with suppress(Exception):
            expected, actual = self._inner(feeds)

            def problem(name: str) -> str:
                if _form(expected[name], True) != _form(actual[name], True):
                    return _described(expected[name], actual[name], Gap())
                return too_noisy(_numbers(expected[name]), _numbers(actual[name]), least)

            chain = self._chain([output], problem)
            name = next((x for x in self._shared if x in chain), output)
            return self._blame(name, problem(name)) if problem(name) else ""
        return ""

    def _chain(self, outputs: Sequence[str], is_wrong: Callable[[str], object]) -> set[str]:
        """The wrong values that these come from. A pass may give any other one a new meaning."""
        chain, pending = {*outputs}, list(outputs)
        while pending:
            for name in self._region(pending.pop())[1] - chain:
                if is_wrong(name):
                    chain.add(name)
                    pending.append(name)
        return chain

    def _region(self, name: str) -> tuple[list[NodeProto], set[str]]:
        """The result's nodes for one value, back to the shared values that they read."""
        if name in self.before.outputs:
            name = self.after.outputs[self.order[self.before.outputs.index(name)]]
        made, sources, shared = {name: None}, set[str](), {*self._shared}
        pending = [name]
        for each in pending:
            for source in reads(self.after.makers[each]) if each in self.after.makers else ():
                if source in shared:
                    sources.add(source)
                elif source not in made:
                    made[source] = None
                    pending.append(source)
        return [self.after.makers[x] for x in made if x in self.after.makers], sources

    def _blame(self, name: str, problem: str) -> str:
        if name not in self.before.makers:
            return ""
        nodes = [_called(x) for x in self._region(name)[0] if x.op_type != "Constant"]
        nodes = list(dict.fromkeys(nodes))
        more = f" and {len(nodes) - 4} more" * (len(nodes) > 4)
        return (
            f"The first value to go wrong is {name!r}, of {_called(self.before.makers[name])}. "
            f"It {problem}.\nThe result makes it with {', '.join(nodes[:4]) or 'a constant'}{more}."
        )


def _unmasked(expected: Array, actual: Array) -> Array:
    """Before a softmax, any number far below zero stands for minus infinity."""
    return np.where((expected < -6e4) & (actual < MASKED), expected, actual)


def _called(node: NodeProto) -> str:
    name = f" {node.name!r}" if node.name else f" for {node.output[0]!r}"
    return f"the {node.op_type} node{name}"


def _arrays(datum: Datum) -> Iterator[Array]:
    if isinstance(datum, list):
        for item in datum:
            yield from _arrays(item)
    elif isinstance(datum, dict):
        yield np.array([item for _, item in sorted(datum.items())], np.float32)
    elif datum is not None:
        yield np.asarray(datum)


def _form(datum: Datum, loose: bool = False) -> object:
    """What must be equal before numbers are compared. With `loose`, one float is like another."""
    if isinstance(datum, list):
        return [_form(item, loose) for item in datum]
    if not isinstance(datum, np.ndarray):
        return sorted(datum) if isinstance(datum, dict) else datum
    if datum.dtype == object:
        return datum.shape, datum.ravel().tolist()
    return "float" if loose and is_float(datum.dtype) else datum.dtype.name, datum.shape


def _numbers(datum: Datum) -> Array:
    arrays = [x.ravel() for x in _arrays(datum) if x.dtype != object]
    wide = [x if x.dtype.kind in "iu" else x.astype(F64) for x in arrays]
    return np.concatenate(wide or [np.zeros(0)])


def _size(datum: Datum) -> float:
    """Of a typical element. Integers have no share that could be overlooked."""
    sizes = finite_size(_numbers(datum))
    return float(sizes.mean()) or math.inf if sizes.size and sizes.dtype == F64 else math.inf


def _described(expected: Datum, actual: Datum, noise: Gap, *, loose: bool = False) -> str:
    if _form(expected, loose) != _form(actual, loose):
        return f"is {_shown(actual)}, not {_shown(expected)}"
    wanted, got = _numbers(expected), _numbers(actual)
    with np.errstate(all="ignore"):
        errors = distance(got, wanted)
    worst, shape = errors.argmax(), (expected if isinstance(expected, np.ndarray) else errors).shape
    index = list(map(int, np.unravel_index(worst, shape)))
    room = f", where rounding explains {MARGIN * noise.largest:.2g}" if noise.largest else ""
    element = f"at {index} it is {got[worst]:.8g}, not {wanted[worst]:.8g}"
    return f"is off by {errors[worst]:.3g}{room}: {element}"


def _shown(datum: Datum) -> str:
    if isinstance(datum, np.ndarray) and datum.dtype != object:
        return str(TensorType(datum.dtype, datum.shape))
    return repr(datum)[:200]
