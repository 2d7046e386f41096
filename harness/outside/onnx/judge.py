"""Telling rounding from a fault in a whole model, and finding the first value that is wrong.

The oracle's bounds cost too much here, and opaque ops have none. So the original runs again with
each value shaken by a few roundings, and a result is wrong if it is much further off than those
runs are. A deep model can also magnify one rounding, at a threshold or in a quantiser. So a fault
must lead back to a value that is wrong even when all that it reads is the original's.

Where shaking itself is magnified, the outputs say little, and such a value is sought all the same.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import float_info, is_float
from opgauge.compiler.ops.onnx.scopes import reads
from opgauge.compiler.ops.onnx.session import Datum
from opgauge.harness.oracle.estimate import distance, finite_size
from opgauge.harness.oracle.lossy import sqnr, too_noisy
from opgauge.harness.outside.onnx.bench import Bench
from opgauge.harness.outside.onnx.gaps import (
    MARGIN,
    Gap,
    arrays_of,
    described,
    form_of,
    numbers_of,
    size_of,
)
from opgauge.harness.outside.onnx.masks import MASKED
from opgauge.harness.outside.original import Difference, Leeway

# Long sums and fast kernels err by several roundings. In 16 bits, they work in 32.
NOISE = {"double": 2.0**-50, "float": 2.0**-21, "float16": 2.0**-12, "bfloat16": 2.0**-9}
MAX_RUNS = 8
# For a value of more elements, only so many runs wait for one that crosses no threshold.
LARGE, CALM_TRIES = 10_000, 3
# A shaken run that strays so many times further than another has crossed a threshold.
JUMP = 500
# Where outputs say little, so many runs and values are looked into. An error must last for so many
# steps. One over this share of its value would have shown, so the value has a new meaning.
MAX_PROBES, STEPS, SLIGHT = 2, 8, 0.2
Values = Mapping[str, Datum]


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
        self.judged = 0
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
        arrays = [x for datum in outputs.values() for x in arrays_of(datum) if x.size]
        shapes = {name: x.shape for name, x in outputs.items() if isinstance(x, np.ndarray)}
        telling = not arrays or any((x == x).any() for x in arrays)
        return shapes, sum(x.size for x in arrays), telling

    def masks_a_row(self) -> bool:
        return self.before.masks_a_row(self.feeds)

    def attempt(self) -> None:
        self.runs.append((self.feeds, self.expected, self._result(self.feeds)))

    def _result(
        self, feeds: Values, shown: Collection[str] = (), given: Mapping[str, Array] = {}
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
        vague = wrong or [x for x in outputs if not self._is_calm(noise[x], expected[x])]
        self.judged += 1
        cause = self._first_wrong(feeds, wrong) if wrong else None
        if cause is None and vague and self.judged <= MAX_PROBES:
            cause = self._hidden(feeds)
        if cause is None:
            shares = (MARGIN * noise[x].typical / size_of(expected[x]) for x in outputs)
            return Outcome(blind=0.0 if wrong else max(shares))
        name = vague[0]
        problem = described(expected[name], actual[name], noise[name] if wrong else Gap())
        gap = self._gap(expected[name], actual[name]).largest
        closeness = (0.0, gap / 4) if gap < math.inf else (1e-3, 1e-3)
        text = f"the output {name!r} {problem}.\n{cause}".strip()
        return Outcome(Difference(text, closeness=closeness, feeds=feeds))

    def _by_sqnr(self, runs: Sequence[tuple[Values, Values, Values]], least: float) -> Outcome:
        worst = math.inf
        for name in self.before.outputs:
            odd = next(
                (run for run in runs if form_of(run[1][name]) != form_of(run[2][name])), None
            )
            wanted, got = (numbers_of([run[side][name] for run in runs]) for side in (1, 2))
            if odd:
                problem = described(odd[1][name], odd[2][name], Gap())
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
        if form_of(expected, loose=True) != form_of(actual, loose=True):
            return Gap(math.inf, math.inf)
        wanted, share = numbers_of(expected), self.leeway.max_relative_error
        dtypes = [x.dtype for x in (*arrays_of(expected), *arrays_of(actual)) if is_float(x.dtype)]
        if share is None:
            dtypes += [self.leeway.precision] * bool(dtypes and self.leeway.precision)
            share = max((float(float_info(x).eps) for x in dtypes), default=0.0)
        with np.errstate(all="ignore"):
            errors = distance(numbers_of(actual), wanted)
            if dtypes and share:
                least = max(float(float_info(x).smallest_subnormal) for x in dtypes)
                errors = np.maximum(errors - share * finite_size(wanted) - least, 0.0)
            return Gap.of(errors)

    def _is_wrong(self, expected: Datum, actual: Datum, noise: Gap) -> bool:
        return form_of(expected) != form_of(actual) or self._gap(expected, actual).exceeds(noise)

    def _is_calm(self, noise: Gap, expected: Datum) -> bool:
        return noise.typical < JUMP * self.noise["float"] * size_of(expected)

    def _noise(
        self,
        feeds: Values,
        expected: Values,
        actual: Values,
        names: Sequence[str],
        given: Mapping[str, Array] = {},
        *,
        jumps: bool = False,
    ) -> dict[str, Gap] | None:
        """How far shaken runs stray. They stop once they explain all, and give None if none ran.

        A run that crossed a threshold would hide a fault. It counts only with `jumps`.
        """
        gaps = {name: self._gap(expected[name], actual[name]) for name in names}
        gaps = {name: gap for name, gap in gaps.items() if 0 < gap.largest < math.inf}
        noise, runs, failures = dict.fromkeys(names, Gap()), defaultdict[str, list[Gap]](list), 0
        fixed = {name: expected[name] for name in self.before.drawn} | {**given}

        def is_settled(name: str) -> bool:
            is_dear = len(runs[name]) >= CALM_TRIES and numbers_of(expected[name]).size > LARGE
            will_do = jumps or is_dear or self._is_calm(noise[name], expected[name])
            return will_do and not gaps[name].exceeds(noise[name])

        for _ in range(MAX_RUNS if self.leeway.max_relative_error is None else 0):
            if all(map(is_settled, gaps)):
                break
            try:
                shaken = self.before.run(feeds, names, fixed, shaken=True)
            except Exception:  # the noise has changed a shape or an index
                failures += 1
                continue
            for name in (x for x in gaps if form_of(shaken[x]) == form_of(expected[x])):
                with np.errstate(all="ignore"):
                    errors = distance(numbers_of(shaken[name]), numbers_of(expected[name]))
                runs[name].append(Gap.of(finite_size(errors)))
                least = min((x.typical for x in runs[name] if x.typical), default=0.0)
                calm = (x for x in runs[name] if x.typical <= JUMP * least or jumps)
                noise[name] = Gap(*map(max, zip(*calm)))
        return None if failures == MAX_RUNS else noise

    @cached_property
    def _shared(self) -> dict[str, None]:
        """The tensors that both models make under one name, in the original's order."""
        moved = {x for x, at in zip(self.before.outputs, self.order) if x != self.after.outputs[at]}
        both = (x for x in self.before.makers if x in self.after.makers and x not in moved)
        kinds = self.before.types, self.after.types
        return {x: None for x in both if all(each[x].isalnum() for each in kinds)}

    def _inner(self, feeds: Values) -> tuple[Values, Values]:
        shown = [*self._shared, *self.before.drawn]
        return self.before.run(feeds, shown), self._result(feeds, self._shared)

    def _alone(
        self, feeds: Values, expected: Values, actual: Values, free: Container[str] = ()
    ) -> tuple[Values, dict[str, Array]]:
        """What each step of the result makes of the original's values, and which those were."""
        alike = (x for x in self._shared if form_of(expected[x], True) == form_of(actual[x], True))
        given = {x: expected[x] for x in alike if x not in free}
        with np.errstate(over="ignore"):
            retyped = {x: y.astype(actual[x].dtype) for x, y in given.items()}
        return self._result(feeds, self._shared, retyped), given

    def _hidden(self, feeds: Values) -> str | None:
        """Where a slight error starts that the steps after it do not take back."""
        with suppress(Exception):  # the runtime refuses a variant
            expected, actual = self._inner(feeds)
            alone, given = self._alone(feeds, expected, actual)
            local = self._noise(feeds, expected, alone, [*given], given, jumps=True) or {}
            gaps = {x: self._gap(expected[x], alone[x]) for x in local}
            wrong = (x for x, gap in gaps.items() if gap.exceeds(local[x]))
            slight = (x for x in wrong if gaps[x].typical < SLIGHT * size_of(expected[x]))
            for name in islice(slight, MAX_PROBES):
                zone, edge = self._after(name)
                later, rest = self._alone(feeds, expected, actual, zone)
                noise = self._noise(feeds, expected, later, edge, rest) or {}
                if any(self._gap(expected[x], later[x]).exceeds(noise[x]) for x in noise):
                    return self._blame(
                        name, described(expected[name], alone[name], local[name], loose=True)
                    )
        return None

    def _after(self, name: str) -> tuple[set[str], list[str]]:
        """The shared values up to `STEPS` after one, and those of them that others depend on."""
        depths, edge = {name: 0}, {*self.before.outputs}
        for each in self._shared:
            sources = self._region(each)[1] & depths.keys()
            if sources and (depth := 1 + min(depths[x] for x in sources)) <= STEPS:
                depths[each] = depth
            else:
                edge |= sources
        return {*depths}, [x for x in depths if x in edge]

    def _first_wrong(self, feeds: Values, wrong: Sequence[str]) -> str | None:
        """Where the fault starts, or None if each step is right and only rounding has grown."""
        try:
            expected, actual = self._inner(feeds)
            names = list(dict.fromkeys((*self._shared, *self.before.outputs)))
            alone, given = self._alone(feeds, expected, actual)
            masks = (x for x in given if x not in wrong and is_float(given[x].dtype))
            actual = {**actual, **{x: _unmasked(expected[x], actual[x]) for x in masks}}
            free = self._noise(feeds, expected, actual, names)
            local = self._noise(feeds, expected, alone, names, given, jumps=True)
        except Exception:  # the outputs are wrong all the same
            return ""
        if free is None or local is None:
            return ""

        def strays(values: Values, noise: Mapping[str, Gap], name: str) -> bool:
            retyped = name in wrong and form_of(expected[name]) != form_of(values[name])
            return retyped or self._gap(expected[name], values[name]).exceeds(noise[name])

        chain = self._chain(wrong, partial(strays, actual, free))
        name = next((x for x in names if x in chain and strays(alone, local, x)), None)
        if name is None:
            return None
        return self._blame(name, described(expected[name], alone[name], local[name], loose=True))

    def _first_noisy(self, feeds: Values, output: str, least: float) -> str:
        with suppress(Exception):
            expected, actual = self._inner(feeds)

            def problem(name: str) -> str:
                if form_of(expected[name], True) != form_of(actual[name], True):
                    return described(expected[name], actual[name], Gap())
                return too_noisy(numbers_of(expected[name]), numbers_of(actual[name]), least)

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
        made, sources = {name: None}, set[str]()
        pending = [name]
        for each in pending:
            for source in reads(self.after.makers[each]) if each in self.after.makers else ():
                if source in self._shared:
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
