"""Variations in attributes, by their kind, and in which op of a family is used."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, islice, permutations, product
from typing import Any

from opgauge.compiler.ir import Shape
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.harness.programs.draft import Draft, Step
from opgauge.harness.programs.knobs import (
    LEFT_OUT,
    Knob,
    knobs,
    knobs_of,
    settings,
    show,
    turned,
)
from opgauge.harness.programs.registry import Changes, interleaved, variation


def _axis(knob: Knob, shape: Shape) -> Iterator[Any]:
    rank = len(shape)
    yield from (0, -1, *range(1, rank), *range(-2, -rank - 1, -1), rank)


def _axes(knob: Knob, shape: Shape) -> Iterator[Any]:
    rank, value = len(shape), knob.value
    yield from ((axis,) for axis in range(rank))
    yield tuple(range(rank))
    if isinstance(value, tuple):
        yield tuple(axis - rank if axis >= 0 else axis + rank for axis in value)
        yield value[::-1]
    yield from combinations(range(rank), 2)
    yield from ((), (-1,), (rank,))
    yield from islice(combinations(range(rank), 3), 10)


def _permutation(knob: Knob, shape: Shape) -> Iterator[Any]:
    same = tuple(range(len(shape)))
    yield from (same, same[1:] + same[:1], same[::-1])
    value = knob.value or same[::-1]
    for base in (value, same):
        for i in range(len(base) - 1):
            yield (*base[:i], base[i + 1], base[i], *base[i + 2 :])
    yield from islice(permutations(same), 24)


def _shape(knob: Knob, shape: Shape) -> Iterator[Any]:
    if (value := knob.value) is None:
        return
    yield from (value[::-1], (*value[:-2], *value[-2:][::-1]), (1, *value), (*value, 1))
    yield from (shape, (2, *value), (math.prod(shape),), value[1:])
    for i, size in enumerate(value):
        for other in (3 if size == 1 else 1, -1, 0):
            yield (*value[:i], other, *value[i + 1 :])
        if i:
            yield (*value[: i - 1], value[i - 1] * size, *value[i + 1 :])
        if size > 2 and size % 2 == 0:
            yield (*value[:i], 2, size // 2, *value[i + 1 :])


def _near(number: Any) -> tuple[int, ...]:
    if not isinstance(number, int) or abs(number) > 2**31:
        return 2, 1, 0, -1
    return number + 1, 0, -number or -1, number - 1, 1, 2, 3, number * 2


def _everywhere(value: Any, choice: int) -> Any:
    """`value`, with the same one of `_near`'s changes made to each of its numbers."""
    if isinstance(value, tuple):
        return tuple(_everywhere(item, choice) for item in value)
    return _near(value)[choice]


def _integers(knob: Knob, shape: Shape) -> Iterator[Any]:
    """Each element alone, and all together. Pairs, such as paddings, may be nested."""

    def alone(value: Any) -> Iterator[Any]:
        def at(i: int) -> Iterator[Any]:
            return ((*value[:i], new, *value[i + 1 :]) for new in alone(value[i]))

        if isinstance(value, tuple):
            return interleaved(map(at, range(len(value))))
        return iter(_near(value))

    if knob.value is None:  # its length is not known, so try those that attributes tend to have
        lengths = dict.fromkeys([len(shape) - 2, 2 * len(shape) - 4, len(shape)])
        return ((n,) * length for n in (2, 1) for length in lengths if length > 0)
    together = (_everywhere(knob.value, choice) for choice in range(4))
    return interleaved([together, alone(knob.value)])


def _labels(knob: Knob, shape: Shape) -> Iterator[Any]:
    """Subscripts as einsum's. Each term is permuted, or has a label dropped, repeated or added."""
    parts = re.split(r"(,|->)", knob.value.replace(" ", ""))
    labels = "".join(dict.fromkeys(filter(str.isalpha, knob.value)))

    def of(at: int) -> Iterator[str]:
        term = parts[at]
        others = [term[::-1], term[1:] + term[:1], term[1:], term[:-1], term[:1] * len(term)]
        others += [new for x in labels for new in (term + x, term[:-1] + x, x + term[1:])]
        return ("".join([*parts[:at], other, *parts[at + 1 :]]) for other in others)

    # With no result given, its labels are in alphabetical order.
    implicit = "".join(parts).partition("->")[0]
    backwards = implicit.translate(str.maketrans(labels, labels[::-1]))
    return interleaved([*map(of, range(len(parts) - 1, -1, -2)), [implicit, backwards]])


_CANDIDATES: dict[str, Callable[[Knob, Shape], Iterable[Any]]] = {
    "axis": _axis,
    "axes": _axes,
    "axis list": _axes,
    "permutation": _permutation,
    "shape": _shape,
    "flag": lambda knob, shape: (not knob.value, bool(knob.value)),
    "choice": lambda knob, shape: knob.choices,
    "integer": lambda knob, shape: _near(knob.value),
    "integers": _integers,
    "labels": _labels,
}


@variation("attributes", weight=6)
def attribute_values(draft: Draft) -> Changes:
    found = [knob for knob in knobs(draft, *_CANDIDATES) if not _folded_away(knob)]
    return interleaved(
        settings(draft, knob, _CANDIDATES[knob.kind](knob, knob.shape_in(draft)), found)
        for knob in found
    )


def _folded_away(knob: Knob) -> bool:
    """The normal form of a slice covers every axis, and so has no `axes` to vary."""
    kinds = {attr.kind.name for attr in knob.step.definition.attrs}
    return knob.value is None and knob.kind == "axis list" and "bounds" in kinds


def balanced_pairs(draft: Draft) -> Changes:
    """Two attributes that together keep the result's shape, as padding and dilation can."""

    def steps_of(knob: Knob) -> list[Any]:
        values = dict.fromkeys(_everywhere(knob.value, choice) for choice in (0, 3, -1))
        return [value for value in values if value != knob.value]

    for step in draft.work:
        own = [k for k in knobs_of(draft, step) if k.kind in ("integer", "integers")]
        for a, b in combinations([knob for knob in own if knob.value is not None], 2):
            for x, y in product(steps_of(a), steps_of(b)):
                changed = turned(turned(draft, a, x), b, y)
                if changed.attempt().types.get(step.name) == draft.types[step.name]:
                    yield f"{a} is {show(x)} and {b} is {show(y)}", changed


@variation("attributes", weight=3)
def slice_bounds(draft: Draft) -> Changes:
    """Starts, stops and steps mean something only together, so they also change together."""

    def of(step: Step, axis: int, bounds: list[Knob]) -> Changes:
        shape = bounds[0].shape_in(draft)
        size = shape[axis] if axis < len(shape) else 3
        start, stop, stride = (*(knob.value[axis] for knob in bounds), 1)[:3]
        stride = stride or 1
        first, end, _ = slice(start, stop).indices(size)
        shift = -1 if first else 1
        for triple in (
            (None, None, -stride),
            (first + shift, end + shift, stride),  # as long as it was, in another place
            (start, None, -stride),
            (start, stop, 2 * stride),
            (1, stop, stride),
            (start, -1, stride),
            (None, None, 1),
            (-2, None, stride),
            (None, start, -1),
            (start, size + 3, 3),
            (0, 1, 1),
            (size + 3, None, -2),
            (-size - 3, stop, stride),
            (1, 1, 1),
        ):
            changed = draft
            for knob, item in reversed(list(zip(bounds, triple))):
                changed = turned(changed, knob, (*knob.value[:axis], item, *knob.value[axis + 1 :]))
            text = ":".join("" if n is None else str(n) for n in triple)
            yield f"%{step.name} takes {text} along axis {axis}", changed

    streams = []
    for step in draft.work:
        own = knobs_of(draft, step)
        bounds = [knob for knob in own if knob.kind == "bounds" and knob.value is not None]
        if len(bounds) >= 2:
            length = min(len(knob.value) for knob in bounds)
            streams += [of(step, axis, bounds) for axis in range(length)]
    return interleaved(streams)


@variation("attributes", weight=1)
def defaults(draft: Draft) -> Changes:
    """An optional attribute is left out. The other variations spell out those that were."""
    for knob in knobs(draft):
        op = knob.step.definition
        if isinstance(knob.key, str):
            optional = any(a.name == knob.key and a.default is not REQUIRED for a in op.attrs)
        else:
            optional = knob.kind != "literal" and knob.key == len(knob.step.operands) - 1
        if optional and knob.value is not None and knob.step.operands:
            yield f"{knob} is {show(LEFT_OUT)}", turned(draft, knob, LEFT_OUT)


@variation("attributes", weight=3, opens=["constant_values"])
def siblings(draft: Draft) -> Changes:
    def of(step: Step) -> Changes:
        family = [op.name for op in OPS.values() if op.family == step.definition.family]
        # Ops that are defined side by side are the likeliest to be handled together.
        distance = {name: abs(i - family.index(step.op)) for i, name in enumerate(family)}
        return _replaced(draft, step, sorted(family, key=distance.__getitem__)[1:])

    return interleaved(of(step) for step in reversed(draft.work) if step.definition.family)


# By their number of operands: ops that differ in most of what a pass could take for granted.
_UNLIKE = {
    1: ("softmax", "cumsum", "transpose", "flip", "sum", "sort", "tril", "isnan", "exp", "argmax"),
    2: ("matmul", "subtract", "concatenate", "less", "power", "floor_divide", "maximum", "outer"),
}


def strangers(draft: Draft) -> Changes:
    """Ops of another family, for a pass that takes on any op."""

    def of(step: Step) -> Changes:
        own = step.definition.family or step.op
        names = () if "." in step.op else _UNLIKE.get(len(step.operands), ())
        return _replaced(draft, step, [x for x in names if (OPS[x].family or x) != own])

    return interleaved(map(of, draft.work))


def _replaced(draft: Draft, step: Step, names: Iterable[str]) -> Changes:
    copies = [other for other in draft.work if other.op == step.op]
    for name in names:
        if len(copies) > 1 and copies[0] is step:
            steps = (_as(s, name) if s.op == step.op else s for s in draft.steps)
            yield f"every {step.op} is {name}", draft.replace(steps=tuple(steps))
        yield f"%{step.name} is {name}", draft.with_step(step, _as(step, name))


def _as(step: Step, op: str) -> Step:
    old, new = ({attr.name for attr in OPS[name].attrs} for name in (step.op, op))
    return step.replace(op=op, attrs={k: x for k, x in step.attrs.items() if k not in old - new})
