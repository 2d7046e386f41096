"""Changes in where the values of a program lie, and in what writes to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload

from opgauge.compiler.ir import TensorType
from opgauge.compiler.ir.types import BOOL
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.outside.torch.model import ORDERS
from opgauge.harness.outside.torch.ops import TorchOp, op_of, twin
from opgauge.harness.programs.draft import Draft, Ref, Step
from opgauge.harness.programs.edits import Annotate, Edit, Place, Proposer, Rewire, Splice

aten = torch.ops.aten


def torch_step(draft: Draft, name: str) -> tuple[Step, TorchOp] | None:
    """The call that gives a value, if a later draft still has it."""
    step = draft.producers.get(name)
    return (step, op) if step and isinstance(op := step.definition, TorchOp) else None


def moved(draft: Draft, old: str, new: str) -> tuple[Splice, ...]:
    """What makes every reader of one value read another."""
    readers = [*((step.name, step.operands) for step in draft.steps), (None, draft.outputs)]
    return tuple(
        Splice(at, i, i + 1, (new,)) for at, xs in readers for i, x in enumerate(xs) if x == old
    )


@dataclass(frozen=True, eq=False)
class InPlace(Edit):
    name: str

    def apply(self, draft: Draft) -> Draft | None:
        if (found := torch_step(draft, self.name)) and (other := twin(found[1])):
            return draft.with_step(found[0], found[0].replace(op=other.name))
        return None


@dataclass(frozen=True, eq=False)
class Update(Edit):
    """A write to a value, before the step `reader` or at the end. Later reads see it.

    If it goes through a `view`, no edge of the graph shows that they do.
    """

    step: Step
    reader: str | None
    view: Step | None = None

    def apply(self, draft: Draft) -> Draft | None:
        old, source = (self.view or self.step).reads[0], self.step.reads[-1]
        if old not in draft.types and source in draft.types:  # a new input, such as a cache
            draft = draft.with_input(old, kind := draft.types[source])
            draft = draft.replace(types={**draft.types, old: kind})
        if old not in draft.types or self.reader not in (None, *draft.producers):
            return None
        at = draft.steps.index(draft.producers[self.reader]) if self.reader else len(draft.steps)
        new = (self.view, self.step) if self.view else (self.step,)
        names = {} if self.view else {old: self.step.name}
        changed = draft.replace(
            steps=(*draft.steps[:at], *new, *(step.renamed(names) for step in draft.steps[at:])),
            outputs=tuple(names.get(x, x) for x in draft.outputs),
            types={**draft.types, **{step.name: draft.types[old] for step in new}},
        )
        return None if changed.missing() else changed


@dataclass(frozen=True, eq=False)
class Chain(Edit):
    """Several edits that make a valid program only together."""

    edits: tuple[Edit, ...]

    def apply(self, draft: Draft) -> Draft | None:
        changed: Draft | None = draft
        for edit in self.edits:
            changed = changed and edit.apply(changed)
        return changed


class Together(Chain):
    """Several that each stand alone."""

    def apply(self, draft: Draft) -> Draft | None:
        for edit in self.edits:
            draft = edit.apply(draft) or draft
        return draft

    @classmethod
    def of(cls, edits: Sequence[Edit]) -> "Together":
        return cls("memory", " and ".join(edit.description for edit in edits), tuple(edits))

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
            yield Place((step.name, "in place"), partial(_in_place, step.name), True)
    for name in (*draft.inputs, *(step.name for step in draft.steps if step.op != "constant")):
        yield Place((name, "update"), partial(_update, name), True)


def sharing(draft: Draft) -> Iterator[Place]:
    for way in ("read", "made", "viewed", "stored"):
        yield Place(way, partial(_all_updates, way), True)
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
    if (found := torch_step(draft, name)) is None:
        return None
    state = "no longer in place" if found[1].writes else "in place"
    return InPlace("memory", f"%{name} is {state}", name)


def _update(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if name not in draft.types:
        return None
    maker = draft.producers.get(name)
    at = dice.deal(range(draft.steps.index(maker) + 1 if maker else 0, len(draft.steps) + 1))
    sources = [*draft.inputs, *(step.name for step in draft.steps[:at])]
    sources = [x for x in sources if x != name and draft.types[x].shape == draft.types[name].shape]
    update = _written(name, at, draft, dice.pick(sources) if sources and dice.chance(0.5) else None)
    return _through_a_view(update, draft) if dice.chance(0.3) else update


def _through_a_view(update: Update, draft: Draft) -> Update:
    """Of the last row, or of all where there is a source to copy or no axis."""
    name, *sources = update.step.reads
    op, attrs = aten.alias.default, {}
    if draft.types[name].shape and not sources:
        op, attrs = aten.slice.Tensor, {"dim": 0, "start": -1}
    view = Step(op_of(op).name, (name,), attrs, (draft.fresh(f"{name}_view"),))
    what, step = f"{update.description}, through a view", update.step.with_operand(0, view.name)
    return Update("memory", what, step, update.reader, view)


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
    made, which shows one that takes two values for one, also through a view. Or each is stored in
    a new input."""
    made = {x.name: i + 1 for i, x in enumerate(draft.steps) if not x.definition.is_view}
    if way == "stored":
        end = len(draft.steps)
        return Together.of([_written(draft.fresh(f"{x}_kept"), end, draft, x) for x in made])
    made = dict.fromkeys(draft.inputs, 0) | made
    read = {name: i + 1 for i, step in enumerate(draft.steps) for name in step.reads}
    places = made | read if way == "read" else made
    updates = [_written(name, places[name], draft) for name in made]
    return Together.of([_through_a_view(x, draft) if way == "viewed" else x for x in updates])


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

    def add(op: OpOverload, operands: Sequence[str], new: Sequence[int], /, **attrs: Any) -> str:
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
    return Rewire(
        "memory", f"%{name} is {what}", moved(draft, name, new), tuple(steps), tuple(types.items())
    )


PROPOSERS: tuple[Proposer, ...] = (memory, updates, sharing)
