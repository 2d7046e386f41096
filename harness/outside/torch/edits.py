"""Changes that only a PyTorch program can show: in its memory, its spelling and its sizes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from opgauge.compiler.ir import TensorType
from opgauge.compiler.ir.types import BOOL
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.outside.torch.model import ORDERS, TRACED_AT
from opgauge.harness.outside.torch.ops import TorchOp, op_of, overloads, twin
from opgauge.harness.programs.draft import Draft, Ref, Step
from opgauge.harness.programs.edits import Annotate, Edit, Place, Proposer, Redraw, Rewire, Splice
from opgauge.harness.programs.settings import operand_shapes, settings, settings_of, show

aten = torch.ops.aten
# Fake tensors with symbolic sizes are several times as slow, so few neighbours get them.
SYMBOLIC_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Respell(Edit):
    """Another call in the place of a step. `inputs` are new."""

    step: Step
    inputs: tuple[tuple[str, TensorType], ...] = ()

    def apply(self, draft: Draft) -> Draft | None:
        if (old := draft.producers.get(self.step.name)) is None:
            return None
        changed = draft.with_step(old, self.step.replace(results=old.results))
        changed = changed.replace(inputs={**draft.inputs, **dict(self.inputs)})
        return None if changed.missing() else changed


@dataclass(frozen=True, eq=False)
class InPlace(Edit):
    name: str

    def apply(self, draft: Draft) -> Draft | None:
        step = draft.producers.get(self.name)
        other = twin(step.definition) if step and isinstance(step.definition, TorchOp) else None
        return draft.with_step(step, step.replace(op=other.name)) if step and other else None


@dataclass(frozen=True, eq=False)
class Update(Edit):
    """A write to a value, before the step `reader` or at the end. Later reads see it."""

    step: Step
    reader: str | None

    def apply(self, draft: Draft) -> Draft | None:
        old, source = self.step.reads[0], self.step.reads[-1]
        if old not in draft.types and source in draft.types:  # a new input, such as a cache
            draft = draft.with_input(old, kind := draft.types[source])
            draft = draft.replace(types={**draft.types, old: kind})
        if old not in draft.types or self.reader not in (None, *draft.producers):
            return None
        at = draft.steps.index(draft.producers[self.reader]) if self.reader else len(draft.steps)
        later = [step.renamed({old: self.step.name}) for step in draft.steps[at:]]
        changed = draft.replace(
            steps=(*draft.steps[:at], self.step, *later),
            outputs=tuple(self.step.name if x == old else x for x in draft.outputs),
            types={**draft.types, self.step.name: draft.types[old]},
        )
        return None if changed.missing() else changed


@dataclass(frozen=True, eq=False)
class Together(Edit):
    edits: tuple[Edit, ...]

    @classmethod
    def of(cls, edits: Sequence[Edit]) -> "Together":
        return cls("memory", " and ".join(edit.description for edit in edits), tuple(edits))

    def apply(self, draft: Draft) -> Draft | None:
        for edit in self.edits:
            draft = edit.apply(draft) or draft
        return draft

    def smaller(self) -> Iterator[Edit]:
        yield from self.edits
        for at in range(len(self.edits) if len(self.edits) > 2 else 0):
            yield self.of((*self.edits[:at], *self.edits[at + 1 :]))


def memory(draft: Draft) -> Iterator[Place]:
    values = [*draft.inputs, *(step.name for step in draft.steps)]
    yield from (
        Place((x, "strides"), partial(_strided, x), True) for x in values if draft.types[x].shape
    )


def updates(draft: Draft) -> Iterator[Place]:
    for step in draft.work:
        if isinstance(op := step.definition, TorchOp) and not op.is_view and twin(op):
            yield Place((step.name, "in place"), partial(_in_place, step.name))
    for name in (*draft.inputs, *(step.name for step in draft.steps if step.op != "constant")):
        yield Place((name, "update"), partial(_update, name), True)


def sharing(draft: Draft) -> Iterator[Place]:
    yield from (Place(way, partial(_all_updates, way), True) for way in ("read", "made", "stored"))
    for step in draft.work:
        if any(x in draft.producers and not draft.producers[x].operands for x in step.reads):
            yield Place((step.name, "weights"), partial(_same_weights, step.name), True)


def _same_weights(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """A layer that is called twice."""
    if (step := draft.producers.get(name)) is None:
        return None
    data = [x for x in step.reads if x in draft.inputs or draft.producers[x].operands]
    names = {x: draft.fresh(f"{x}_again") for x in (*data, *step.results)}
    copy = step.renamed(names).replace(results=tuple(names[x] for x in step.results))
    types, end = tuple((new, draft.types[old]) for old, new in names.items()), len(draft.outputs)
    what = f"the op of %{name} runs again with the same constants"
    return Rewire("uses", what, (Splice(None, end, end, (copy.name,)),), (copy,), types)


def _in_place(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not isinstance(step.definition, TorchOp):
        return None
    state = "no longer in place" if step.definition.writes else "in place"
    return InPlace("memory", f"%{name} is {state}", name)


def _update(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if name not in draft.types:
        return None
    maker = draft.producers.get(name)
    at = dice.deal(range(draft.steps.index(maker) + 1 if maker else 0, len(draft.steps) + 1))
    sources = [*draft.inputs, *(step.name for step in draft.steps[:at])]
    sources = [x for x in sources if x != name and draft.types[x].shape == draft.types[name].shape]
    return _written(name, at, draft, dice.pick(sources) if sources and dice.chance(0.5) else None)


def _written(name: str, at: int, draft: Draft, source: str | None = None) -> Update:
    """An update of `name`, before the step at that position."""
    operands: tuple[Ref, ...]
    if source:
        op, operands, what = aten.copy_.default, (name, source), f"%{source} is copied into %{name}"
    elif draft.types[name].dtype == BOOL:
        op, operands, what = aten.logical_not_.default, (name,), f"%{name} is inverted in place"
    else:
        op, operands, what = aten.add_.Tensor, (name, 1), f"%{name} gains 1 in place"
    reader = draft.steps[at].name if at < len(draft.steps) else None
    step = Step(op_of(op).name, operands, {}, (draft.fresh(f"{name}_updated"),))
    return Update(
        "memory", f"{what} {f'before %{reader}' if reader else 'at the end'}", step, reader
    )


def _all_updates(way: str, draft: Draft, dice: Dice) -> Edit | None:
    """Right after its last reader, which shows a pass that reads it later, or right after it is
    made, which shows one that takes two values for one. Or each is stored in a new input."""
    made = {x.name: i + 1 for i, x in enumerate(draft.steps) if not x.definition.is_view}
    if way == "stored":
        end = len(draft.steps)
        return Together.of([_written(draft.fresh(f"{x}_kept"), end, draft, x) for x in made])
    made = dict.fromkeys(draft.inputs, 0) | made
    read = {name: i + 1 for i, step in enumerate(draft.steps) for name in step.reads}
    places = made if way == "made" else made | read
    return Together.of([_written(name, places[name], draft) for name in made])


def _strided(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """A value of the same type, which lies in memory in another way."""
    if name not in draft.types or not (shape := draft.types[name].shape):
        return None
    dtype, axis, order = (
        draft.types[name].dtype,
        dice.randrange(len(shape)),
        dice.shuffled(range(len(shape))),
    )
    order = order[::-1] if order == tuple(sorted(order)) else order
    steps: list[Step] = []
    types: dict[str, TensorType] = {}

    def add(op: Any, operands: Sequence[str], new: Sequence[int], /, **attrs: Any) -> str:
        types[result := draft.fresh(op._opname, types)] = TensorType(dtype, tuple(new))
        steps.append(Step(op_of(op).name, tuple(operands), attrs, (result,)))
        return result

    def sized(size: int) -> tuple[int, ...]:
        return (*shape[:axis], size, *shape[axis + 1 :])

    def source(new: Sequence[int], made: Callable[[], str]) -> str:
        if name not in draft.inputs:
            return made()
        types[other := draft.fresh("whole")] = TensorType(dtype, tuple(new))
        return other

    def permuted() -> tuple[str, str]:
        new, plain = [shape[i] for i in order], {"memory_format": "contiguous_format"}
        turn = partial(add, aten.permute.default, [name], new, dims=order)
        whole = source(new, lambda: add(aten.clone.default, [turn()], new, **plain))
        back = tuple(np.argsort(order).tolist())
        return "a permuted view", add(aten.permute.default, [whole], shape, dims=back)

    def expanded() -> tuple[str, str]:
        first = partial(add, aten.slice.Tensor, [name], sized(1), dim=axis, start=0, end=1)
        return "an expanded view", add(
            aten.expand.default, [source(sized(1), first)], shape, size=shape
        )

    def sliced() -> tuple[str, str]:
        double = sized(2 * shape[axis])
        whole = source(double, partial(add, aten.cat.default, [name, name], double, dim=axis))
        start, step = dice.pick(((shape[axis], 1), (0, 2)))
        bounds = {"dim": axis, "start": start, "end": double[axis], "step": step}
        return "a slice", add(aten.slice.Tensor, [whole], shape, **bounds)

    if name in draft.leaves and len(shape) > 1 and dice.chance(0.2):
        orders = (*(x for x in draft.attrs.get(ORDERS, ()) if x[0] != name), (name, order))
        return Annotate("memory", f"the axes of %{name} lie in the order {order}", {ORDERS: orders})
    what, new = dice.either(permuted, expanded, sliced)
    readers = [*((step.name, step.operands) for step in draft.steps), (None, draft.outputs)]
    splices = [
        Splice(at, i, i + 1, (new,)) for at, xs in readers for i, x in enumerate(xs) if x == name
    ]
    return Rewire(
        "memory", f"%{name} is {what}", tuple(splices), tuple(steps), tuple(types.items())
    )


def spellings(draft: Draft) -> Iterator[Place]:
    for step in draft.steps:
        if isinstance(op := step.definition, TorchOp):
            if len(overloads(op)) > 1:
                yield Place((step.name, "overload"), partial(_overload, step.name))
            if any(slot.is_optional for slot in op.slots):
                yield Place((step.name, "optional"), partial(_optional, step.name))
            for each in settings_of(draft, step):
                if each.kind.name == "number" and each.value is not None:
                    yield Place(
                        (step.name, each.key, "spelling"), partial(_number, step.name, each.key)
                    )
    yield Place("symbolic sizes", _symbolic, True)


def _called(step: Step, op: TorchOp, given: Mapping[str, Any]) -> Step:
    operands, attrs = op.parts(given)
    return step.replace(op=op.name, operands=tuple(operands), attrs=attrs)


def _overload(name: str, draft: Draft, dice: Dice) -> Edit | None:
    """Each argument keeps its value where the new schema has it, and the others are drawn."""
    if (step := draft.producers.get(name)) is None or not isinstance(
        old := step.definition, TorchOp
    ):
        return None
    new, inputs = dice.deal([x for x in overloads(old) if x is not old] or [old]), []
    given, shapes = old.named(step.operands, step.attrs), operand_shapes(draft, step)
    lists = {x.name for x in old.arguments if x.is_list} ^ {
        x.name for x in new.arguments if x.is_list
    }
    given = {key: item for key, item in given.items() if key not in lists}
    for slot in new.slots:
        if not isinstance(item := given.get(slot.name), str | list) and dice.chance(
            1 if item is None else 0.5
        ):
            like = draft.types[(step.reads or [name])[0]]
            other = draft.fresh(f"{slot.name}_given")
            inputs.append((other, like._replace(shape=dice.pick(((), like.shape)))))
            given[slot.name] = [other] if slot.is_list else other
    tensors = {x.name for x in old.slots}
    for argument, key in new.keys.items():
        attr = next((each for each in new.attrs if each.name == key), None)
        if argument in tensors and not isinstance(given.get(argument), int | float):
            given.pop(argument, None)
        if attr and argument not in given and (attr.default is REQUIRED or dice.chance(0.3)):
            given[argument] = attr.kind.candidate(dice, None, shapes)
    return Respell("ops", f"%{name} is {new.name}", _called(step, new, given), tuple(inputs))


def _optional(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not isinstance(
        op := step.definition, TorchOp
    ):
        return None
    given, slots = op.named(step.operands, step.attrs), [x.name for x in op.slots if x.is_optional]
    if not slots or not step.reads:
        return None
    if given.get(slot := dice.deal(slots)) is not None:
        return Respell(
            "operands", f"%{name} has no {slot}", _called(step, op, {**given, slot: None})
        )
    like, other = draft.types[dice.pick([*step.reads, name])], draft.fresh(f"{slot}_given")
    at = dice.randrange(len(like.shape) or 1)
    like = like._replace(shape=dice.pick((like.shape, like.shape[at : at + 1])))
    new = _called(step, op, {**given, slot: other})
    return Respell("operands", f"%{name} gains {slot}, of {like}", new, ((other, like),))


def _number(name: str, key: str | int, draft: Draft, dice: Dice) -> Edit | None:
    """Numbers that Python takes to be equal, and that promote to other dtypes."""
    found = [x for x in settings(draft, "number") if (x.step.name, x.key) == (name, key)]
    if not found or (old := found[0].value) is None or not math.isfinite(old):
        return None
    equal = [
        new
        for new in (float(old), int(old), bool(old))
        if new == old and type(new) is not type(old)
    ]
    new = dice.deal(equal or [round(old)])
    return Redraw("dtypes", f"{found[0]} is {show(new)}", ((name, key, new),))


def _symbolic(draft: Draft, dice: Dice) -> Edit | None:
    """A size that a shape attribute repeats is not free."""
    fixed = {n for each in settings(draft, "shape") for n in each.value or ()}
    fixed |= {
        n for name in draft.leaves if name not in draft.inputs for n in draft.types[name].shape
    }
    free = sorted({n for kind in draft.inputs.values() for n in kind.shape if n > 1} - fixed)
    if not free or not dice.chance(SYMBOLIC_SHARE):
        return None
    more = dice.pick((max(free), 8 * max(free)))
    others = tuple((n, n + more) for n in dice.pick((free, [dice.pick(free)])))
    what = ", ".join(f"{size} is {other}" for size, other in others)
    return Annotate(
        "shapes", f"sizes are symbolic, and while the pass runs {what}", {TRACED_AT: others}
    )


PROPOSERS: tuple[Proposer, ...] = (spellings, memory, updates, sharing)
