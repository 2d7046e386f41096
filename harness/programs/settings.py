"""The settings of a draft, wherever they sit: attributes, literals, and operands that are both."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from opgauge.compiler.ir import Array, DType, Shape, TensorType
from opgauge.compiler.ir.text import format_literal
from opgauge.compiler.ir.types import is_complex
from opgauge.compiler.ops.attrs import ARRAY, NUMBER, Kind
from opgauge.harness.programs.draft import Draft, Step, constant_step

# The value of an attribute that is not written.
LEFT_OUT: Any = type("LeftOut", (), {"__repr__": lambda self: "left out"})()


class Setting(NamedTuple):
    """`key` is an attribute's name or an operand's position."""

    step: Step
    key: str | int
    kind: Kind
    value: Any

    def __str__(self) -> str:
        if self.step.op == "constant":
            return f"%{self.step.name}"
        place = f"`{self.key}`" if isinstance(self.key, str) else f"operand {self.key}"
        return f"{place} of %{self.step.name}"

    @property
    def is_literal(self) -> bool:
        return isinstance(self.key, int) and not isinstance(self.step.operands[self.key], str)


_SETTINGS: WeakKeyDictionary[Draft, list[Setting]] = WeakKeyDictionary()


def operand_shapes(draft: Draft, step: Step) -> list[Shape]:
    """What the op's attributes refer to. An op that reads nothing goes by its result."""
    return [draft.types[x].shape for x in step.reads or [step.name] if x in draft.types]


def settings(draft: Draft, *kinds: str) -> list[Setting]:
    """The settings of the kinds with those names, or all."""
    if (found := _SETTINGS.get(draft)) is None:
        found = _SETTINGS[draft] = [x for step in draft.steps for x in settings_of(draft, step)]
    return [each for each in found if each.kind.name in kinds] if kinds else found


def settings_of(draft: Draft, step: Step) -> Iterator[Setting]:
    if step.op == "constant":
        if step.name in draft.leaves:
            yield Setting(step, "value", ARRAY, step.attrs["value"])
        return
    for attr in step.definition.attrs:
        yield Setting(step, attr.name, attr.kind, step.attrs.get(attr.name))
    for position, operand in enumerate(step.operands):
        if not isinstance(operand, str):
            yield Setting(step, position, NUMBER, operand)
        elif position in step.static and (source := draft.producers.get(operand)):
            array = source.attrs["value"] if source.op == "constant" else None
            if array is not None and array.ndim <= 1:
                is_list = array.ndim or step.static[position].name == "shape"
                value = tuple(array.ravel().tolist()) if is_list else array.item()
                yield Setting(step, position, step.static[position], value)


def setting_at(draft: Draft, name: str, key: str | int) -> Setting | None:
    found = settings_of(draft, draft.producers[name]) if name in draft.producers else ()
    return next((each for each in found if each.key == key), None)


def with_setting(draft: Draft, setting: Setting, value: Any) -> Draft:
    step, key = draft.producers[setting.step.name], setting.key
    if isinstance(key, str):
        attrs = {k: item for k, item in {**step.attrs, key: value}.items() if item is not LEFT_OUT}
        return draft.with_step(step, step.replace(attrs=attrs))
    if setting.is_literal:
        return draft.with_step(step, step.with_operand(key, value))
    old = draft.producers[str(step.operands[key])]
    if value is LEFT_OUT or value is None:
        new = [step.replace(operands=step.operands[:key])]
    else:
        name, like = draft.fresh(old.name), old.attrs["value"]
        array = static_array(_closed(draft, step, key, value, like.dtype), like.dtype)
        array = array.reshape((1,) * like.ndim) if array.size == 1 else array
        new = [constant_step(name, array), step.with_operand(key, name)]
    draft = draft.with_step(step, *new)
    return draft if draft.uses[old.name] else draft.with_step(old)


def with_open_ends(draft: Draft) -> Draft:
    """The normal form of a slice has a number for a whole axis, which would not follow a size."""
    for each in settings(draft, "bounds"):
        shape, kept = operand_shapes(draft, each.step)[0], draft.types[each.step.name].shape
        if isinstance(each.key, str) and each.value and len(each.value) == len(shape) == len(kept):
            ends = tuple(None if x == n == m else x for x, n, m in zip(each.value, shape, kept))
            opened = with_setting(draft, each, ends)
            if opened.graph and draft.graph and opened.graph.structure == draft.graph.structure:
                draft = opened
    return draft


def static_array(value: Any, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.array(value).astype(dtype)


def _closed(draft: Draft, step: Step, position: int, items: Any, dtype: DType) -> Any:
    """An array cannot hold None, so an open bound is the limit that the step runs to."""
    if not isinstance(items, tuple) or None not in items:
        return items
    bounds = [each for each in settings_of(draft, step) if each.kind.name == "bounds"]
    steps = bounds[2].value if len(bounds) > 2 else ()
    info, is_start = np.iinfo(dtype), bounds[0].key == position
    backwards = [i < len(steps) and steps[i] < 0 for i in range(len(items))]
    ends = [(-1 if b else 0) if is_start else (info.min if b else info.max) for b in backwards]
    return tuple(end if item is None else item for item, end in zip(items, ends))


def show(value: object) -> str:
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
    return TensorType(
        np.dtype(step.attrs.get("dtype") or old.dtype), step.attrs.get("shape", old.shape)
    )


def retyped(draft: Draft, types: Mapping[str, TensorType]) -> Draft:
    """The draft with other types for some leaves. A constant repeats or drops its elements."""
    types = {name: kind for name, kind in types.items() if kind.size <= draft.most_elements}
    steps = []
    for step in draft.steps:
        if (kind := types.get(step.name)) and step.op == "constant":
            step = constant_step(step.name, refitted(step.attrs["value"], kind))
        elif kind:
            new = {key: item for key, item in kind._asdict().items() if key in step.attrs}
            step = step.replace(attrs={**step.attrs, **new})
        steps.append(step)
    inputs = {name: types.get(name, kind) for name, kind in draft.inputs.items()}
    return draft.replace(inputs=inputs, steps=tuple(steps))


def refitted(array: Array, kind: TensorType) -> Array:
    with np.errstate(all="ignore"):
        return np.resize(array if is_complex(kind.dtype) else array.real, kind.shape).astype(
            kind.dtype
        )
