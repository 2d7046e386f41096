"""The settings of a draft, wherever they sit: attributes, literals, and operands that are both."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Shape, TensorType
from opgauge.compiler.ir.text import format_literal
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops.attrs import Kind
from opgauge.harness.programs.draft import Draft, Step, constant_step
from opgauge.harness.programs.registry import Change

AXIS_KINDS = ("axis", "axes", "axis list")
NUMBER_KINDS = ("literal", "number", "array")
_KNOWN = {*AXIS_KINDS, *NUMBER_KINDS, "permutation", "shape", "dtype", "flag"}
_KNOWN |= {"integer", "integers", "bounds"}

# The value of an attribute that is not written.
LEFT_OUT: Any = type("LeftOut", (), {"__repr__": lambda self: "left out"})()


class Knob(NamedTuple):
    """`key` is an attribute's name or an operand's position."""

    step: Step
    key: str | int
    kind: str
    value: Any
    choices: tuple[Any, ...] = ()

    def __str__(self) -> str:
        if self.step.op == "constant":
            return f"%{self.step.name}"
        place = f"`{self.key}`" if isinstance(self.key, str) else f"operand {self.key}"
        return f"{place} of %{self.step.name}"

    def shape_in(self, draft: Draft) -> Shape:
        """The shape that axes refer to: the first operand's."""
        name = self.step.reads[0] if self.step.reads else self.step.name
        return draft.types[name].shape if name in draft.types else ()


def knobs(draft: Draft, *kinds: str) -> list[Knob]:
    """The knobs of those kinds, or all."""
    found = [knob for step in draft.steps for knob in knobs_of(draft, step)]
    return [knob for knob in found if not kinds or knob.kind in kinds]


def knobs_of(draft: Draft, step: Step) -> Iterator[Knob]:
    if step.op == "constant":
        if step.name in draft.leaves:
            yield Knob(step, "value", "array", step.attrs["value"])
        return
    for attr in step.definition.attrs:
        value = step.attrs.get(attr.name)
        if attr.kind.name != "opset":
            yield Knob(step, attr.name, _kind_name(attr.kind, value), value, attr.kind.choices)
    for position, operand in enumerate(step.operands):
        if not isinstance(operand, str):
            yield Knob(step, position, "literal", operand)
        elif position in step.static and operand in draft.producers:
            array = draft.producers[operand].attrs.get("value")
            if isinstance(array, np.ndarray) and array.ndim <= 1:
                value = tuple(array.tolist()) if array.ndim else array.item()
                yield Knob(step, position, _kind_name(step.static[position], value), value)


def _kind_name(kind: Kind, value: Any) -> str:
    """A kind that only one op has is varied by what its value is made of."""
    if kind.name in _KNOWN:
        return kind.name
    if kind.choices:
        return "choice"
    names = {bool: "flag", int: "integer", float: "number", tuple: "integers", str: "labels"}
    return names.get(type(value), "other")


def turned(draft: Draft, knob: Knob, value: Any) -> Draft:
    """The draft with one knob set to `value`."""
    step = draft.producers[knob.step.name]
    if isinstance(knob.key, str):
        attrs = {**step.attrs, knob.key: value}
        if value is LEFT_OUT:
            del attrs[knob.key]
        return draft.with_step(step, step.replace(attrs=attrs))
    if knob.kind == "literal":
        return draft.with_step(step, step.with_operand(knob.key, value))
    return _with_static_operand(draft, step, knob.key, value)


def _with_static_operand(draft: Draft, step: Step, position: int, value: Any) -> Draft:
    old = draft.producers[str(step.operands[position])]
    if value is LEFT_OUT or value is None:
        new = [step.replace(operands=step.operands[:position])]
    else:
        dtype = old.attrs["value"].dtype
        items = value if isinstance(value, tuple) else (value,)
        if None in items:
            items = _open_bounds(draft, step, position, items, dtype)
        array = np.array(items).astype(dtype)
        if array.size == 1:
            array = array.reshape((1,) * old.attrs["value"].ndim)
        name = draft.fresh(old.name)
        new = [constant_step(name, array), step.with_operand(position, name)]
    draft = draft.with_step(step, *new)
    return draft if draft.uses[old.name] else draft.with_step(old)


def _open_bounds(
    draft: Draft, step: Step, position: int, items: tuple[Any, ...], dtype: Any
) -> tuple[Any, ...]:
    """An array cannot hold None, so an open bound is the limit that the step runs to."""
    bounds = [knob for knob in knobs_of(draft, step) if knob.kind == "bounds"]
    steps = bounds[2].value if len(bounds) > 2 else ()
    info, is_start = np.iinfo(dtype), bounds[0].key == position
    backwards = [i < len(steps) and steps[i] < 0 for i in range(len(items))]
    ends = [(-1 if b else 0) if is_start else (info.min if b else info.max) for b in backwards]
    return tuple(end if item is None else item for item, end in zip(items, ends))


def settings(
    draft: Draft, knob: Knob, values: Iterable[Any], among: list[Knob]
) -> Iterator[Change]:
    """Each value for one knob, alone and (for the first of them) on all its equal copies too."""
    key = exact_key(knob.value)
    copies = [k for k in among if k.kind == knob.kind and exact_key(k.value) == key]
    if knob.value is None or knob.kind == "flag":
        copies = [k for k in copies if k.key == knob.key]
    seen = {key}
    for value in values:
        if exact_key(value) in seen:
            continue
        seen.add(exact_key(value))
        groups = [(copies, "and its equal copies are")] * (len(copies) > 1 and copies[0] is knob)
        for group, verb in (*groups, ([knob], "is")):
            turn = partial(_all_turned, group, value)
            yield Change(f"{knob} {verb} {show(value)}", turn(draft), (str(knob), turn))


def _all_turned(group: list[Knob], value: Any, draft: Draft) -> Draft:
    for knob in group:
        draft = turned(draft, knob, value)
    return draft


def show(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 6:
        first = ", ".join(map(str, value.ravel()[:3]))
        return f"{TensorType(value.dtype, value.shape)}({first}, ...)"
    return repr(value) if value is LEFT_OUT else format_literal(value)


def leaf_type(draft: Draft, name: str) -> TensorType:
    """The type that a leaf has now, which `draft.types` does not follow."""
    if name in draft.inputs:
        return draft.inputs[name]
    step = draft.producers[name]
    if step.op == "constant":
        return TensorType(step.attrs["value"].dtype, step.attrs["value"].shape)
    old = draft.types[name]
    return TensorType(step.attrs.get("dtype") or old.dtype, step.attrs.get("shape", old.shape))


def retyped(draft: Draft, types: dict[str, TensorType]) -> Draft:
    """The draft with other types for some leaves. A constant repeats or drops its elements."""
    steps = []
    for step in draft.steps:
        if step.name in types:
            kind = types[step.name]
            if step.op == "constant":
                step = constant_step(step.name, refitted(step.attrs["value"], kind))
            else:
                new = {key: getattr(kind, key) for key in ("shape", "dtype") if key in step.attrs}
                step = step.replace(attrs={**step.attrs, **new})
        steps.append(step)
    inputs = {name: types.get(name, kind) for name, kind in draft.inputs.items()}
    return draft.replace(inputs=inputs, steps=tuple(steps))


def refitted(array: Array, kind: TensorType) -> Array:
    with np.errstate(all="ignore"):
        return np.resize(array, kind.shape).astype(kind.dtype)
