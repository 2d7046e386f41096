"""Where operands can be rewired, values shared and ops changed, and the drawing of that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from opgauge.compiler.ir import TensorType
from opgauge.compiler.ops import Op, candidates
from opgauge.compiler.ops.candidates import Dice
from opgauge.harness.programs.additions import Additions, Vocabulary, new_attributes
from opgauge.harness.programs.draft import Draft, Ref, Step
from opgauge.harness.programs.edits import Edit, Place, Repeat, Replace, Rewire, Splice
from opgauge.harness.programs.settings import (
    operand_shapes,
    show,
)
from opgauge.harness.programs.value_edits import filled, other_array, other_dtype, styled


def _reads(draft: Draft, name: str) -> list[tuple[str | None, int]]:
    places = [(step.name, step.operands) for step in draft.steps]
    found = [*places, (None, draft.outputs)]
    return [(at, i) for at, items in found for i, x in enumerate(items) if x == name]


def moved(draft: Draft, old: str, new: Ref) -> list[Splice]:
    return [Splice(reader, i, i + 1, (new,)) for reader, i in _reads(draft, old)]


def _first_reader(draft: Draft, name: str) -> Step | None:
    return next((step for step in draft.steps if name in step.operands), None)


def operands(words: Vocabulary, draft: Draft) -> Iterator[Place]:
    for step in draft.work:
        data = [i for i in range(len(step.operands)) if i not in step.static][:4]
        yield from (
            Place((step.name, i, "from"), partial(_rewire, words, step.name, i)) for i in data
        )
        if len(data) > 1:
            yield Place((step.name, "order"), partial(_swap, step.name))
        if step.definition.variadic or step.definition.optional_operands:
            yield Place((step.name, "count"), partial(_count, step.name), holds_value=True)
    for name in draft.leaves:
        yield Place((name, "source"), partial(_source, words, name))


def _rewire(words: Vocabulary, name: str, at: int, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or at >= len(step.operands):
        return None
    new, old = Additions(draft, dice, step), step.operands[at]
    if isinstance(old, str):
        kind, maker = draft.types[old], draft.producers.get(old)
    else:
        kind, maker = draft.types[(step.reads or [name])[0]], None

    def copied() -> Ref:
        """Another result of its producer, or that op again: on the same operands, or on others."""
        if maker is None or not isinstance(old, str):
            return new.leaf(kind) if isinstance(old, str) else spelled()
        if len(maker.results) > 1 and dice.chance(0.7):
            return dice.pick([x for x in maker.results if x != old])
        if maker.op == "constant":
            return new.constant(other_array(dice, maker.attrs["value"]))
        others = {x: new.input(draft.types[x]) for x in maker.reads if dice.chance(0.6)}
        what = f"a copy of %{old}" + " on other inputs" * bool(others)
        names = tuple(new.name(x, draft.types[x], what) for x in maker.results)
        new.steps.append(maker.renamed(others).replace(results=names))
        return names[maker.results.index(old)]

    def spelled() -> Ref:
        """The same number as an array or as a literal, or if it has none, any literal."""
        if not isinstance(old, str):
            dtype = other_dtype(dice) if dice.chance(0.2) else draft.types[name].dtype
            shape = dice.pick(((), candidates.related_shape(dice, kind.shape)))
            array = filled(np.asarray(old).item(), TensorType(dtype, shape))
            return new.constant(other_array(dice, array) if dice.chance(0.3) else array)
        array = maker.attrs["value"] if maker and maker.op == "constant" else np.empty(0)
        if not step.definition.elementwise:
            return new.leaf(kind)
        return array.flat[0].item() if array.size else candidates.number(dice, None)

    source = dice.either(
        lambda: new.existing(kind, old),
        lambda: new.input(kind),
        lambda: new.leaf(kind),
        copied,
        spelled,
    )
    what = f"operand {at} of %{name} is {new.say(source)}"
    return new.edit("operands", what, Splice(name, at, at + 1, (source,)))


def _swap(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or len(step.operands) < 2:
        return None
    i, j = sorted(dice.sample(range(len(step.operands)), 2))
    splices = tuple(Splice(name, a, a + 1, (step.operands[b],)) for a, b in ((i, j), (j, i)))
    return Rewire("operands", f"operands {i} and {j} of %{name} are swapped", splices)


def _count(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not step.reads:
        return None
    op, count, new = step.definition, len(step.operands), Additions(draft, dice, step)
    if dice.chance(0.3) or not (op.variadic or count < len(op.operands)):
        at = dice.randrange(count) if op.variadic else count - 1
        return new.edit("operands", f"%{name} loses operand {at}", Splice(name, at, at + 1, ()))
    at = dice.randint(0, count) if op.variadic else count
    kind = draft.types[dice.pick(step.reads if op.variadic else (step.reads[0], name))]
    source = new.input(kind) if op.variadic and dice.chance(0.4) else new.operand(op, at, kind)
    what = f"%{name} gains {new.say(source)} as operand {at}"
    return new.edit("operands", what, Splice(name, at, at, (source,)))


def _source(words: Vocabulary, name: str, draft: Draft, dice: Dice) -> Edit | None:
    """An input, a constant and an op that reads nothing, such as a random one, change places."""
    if name not in draft.leaves:
        return None
    new, kind = Additions(draft, dice, _first_reader(draft, name)), draft.types[name]
    sources = [*words.sources, *(op for op in words.named if not op.operands)]
    source = dice.either(
        lambda: (
            new.constant(styled(dice, kind, "ordinary"))
            if name in draft.inputs
            else new.input(kind)
        ),
        lambda: new.op(dice.deal(sources), None, kind) if sources else None,
    )
    if source is None:
        return None
    return new.edit("operands", f"%{name} is {new.say(source)}", *moved(draft, name, source))


def uses(words: Vocabulary, draft: Draft) -> Iterator[Place]:
    yield Place("twice", _twice, adds_ops=True)
    yield Place("exposed", _exposed)
    for key, names in _inside_and_edge(draft):
        yield Place((key, "uses"), partial(_share, words, names), adds_ops=True)


def _inside_and_edge(draft: Draft) -> Iterator[tuple[str | None, Sequence[str]]]:
    """Each value inside the pattern is a place. Those at its edge matter less, and make one."""
    inner = [x for step in draft.work for x in step.results if x not in draft.outputs]
    yield from ((name, [name]) for name in inner)
    yield None, [*draft.leaves, *draft.outputs]


def _share(words: Vocabulary, names: Sequence[str], draft: Draft, dice: Dice) -> Edit | None:
    if (name := dice.deal(names)) not in draft.types:
        return None
    new, end = Additions(draft, dice, None), len(draft.outputs)
    way = dice.deal(("output", "reader", "reader", "alone"))
    if way == "alone" and name in draft.outputs and end > 2:
        at = draft.outputs.index(name)
        return new.edit("uses", f"%{name} is not returned", Splice(None, at, at + 1, ()))
    if way == "output":
        what = "is returned twice" if name in draft.outputs else "is also an output"
        at = dice.pick((0, end))
        return new.edit("uses", f"%{name} {what}", Splice(None, at, at, (name,)))
    if way == "alone":
        return new.edit("uses", f"%{name} is the only output", Splice(None, 0, end, (name,)))
    if (reader := new.op(words.any_op(dice), name, draft.types[name])) is None:
        return None
    what = f"%{name} is also read by {new.say(reader)}"
    return new.edit("uses", what, Splice(None, end, end, (reader,)), early=dice.chance(0.4))


def _exposed(draft: Draft, dice: Dice) -> Edit | None:
    """A later op can hide a wrong value, as adding 1 hides the sign of a zero."""
    inner = tuple(x for step in draft.work for x in step.results if x not in draft.outputs)
    end = len(draft.outputs)
    return Rewire("uses", "every value is an output", (Splice(None, end, end, inner),))


def shared_twice(name: str, draft: Draft) -> Edit:
    given = tuple((x, x) for x in sorted(draft.upstream([name])))
    return Repeat("uses", f"the pattern occurs twice, sharing %{name}", given)


def _twice(draft: Draft, dice: Dice) -> Edit | None:
    name, inputs = dice.pick([*draft.types]), [*draft.inputs] or [""]
    fed, same = dice.pick(inputs), tuple((x, x) for x in inputs)
    return dice.either(
        lambda: shared_twice(name, draft),
        lambda: Repeat("uses", "the pattern occurs twice on the same inputs", same),
        lambda: Repeat("uses", f"the pattern feeds its own %{fed}", ((fed, draft.outputs[0]),)),
    )


def ops(words: Vocabulary, draft: Draft) -> Iterator[Place]:
    for step in draft.work:
        yield Place((step.name, "op"), partial(_replace, words.sibling, step.name))
        yield Place((step.name, "gone"), partial(_remove, step.name))
    for key, names in _inside_and_edge(draft):
        yield Place((key, "after"), partial(_insert, words.any_op, names), adds_ops=True)
        if shared := [name for name in names if draft.uses[name] > 1]:
            parts = partial(_insert, lambda dice: dice.deal(words.several or words.ops), shared)
            yield Place((key, "parts"), parts, adds_ops=True)


def with_op(op: Op, draft: Draft) -> Iterator[Place]:
    """A pass that names an op may match it anywhere: after each value, or for each like op."""
    *inside, _ = _inside_and_edge(draft)
    for key, names in (*inside, ("leaves", draft.leaves), ("outputs", draft.outputs)):
        yield Place((key, "after", op.name), partial(_insert, lambda _: op, names), adds_ops=True)
    for step in draft.work:
        if step.op != op.name and len(step.definition.operands) == len(op.operands):
            yield Place((step.name, "is", op.name), partial(_replace, lambda *_: op, step.name))


def _remove(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not step.reads:
        return None
    alike = [x for x in step.reads if draft.types[x] == draft.types[name]]
    source = dice.deal(alike or step.reads)
    return Rewire("ops", f"%{name} is just %{source}", tuple(moved(draft, name, source)))


def _replace(choose: Callable[[Op, Dice], Op], name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not step.reads:
        return None
    if (op := choose(step.definition, dice)) is step.definition:
        return None
    names = tuple(x.name for x in draft.work if x.op == step.op) if dice.chance(0.5) else (name,)
    what = f"every {step.op} is {op.name}" if len(names) > 1 else f"%{name} is {op.name}"
    return Replace(
        "ops", what, names, op.name, new_attributes(op, dice, operand_shapes(draft, step), 0)
    )


def _insert(
    choose: Callable[[Dice], Op], names: Sequence[str], draft: Draft, dice: Dice
) -> Edit | None:
    """For all of its readers or for one. A pass may look through too much, or misplace its op."""
    if not draft.uses[name := dice.deal(names)]:
        return None
    new = Additions(draft, dice, _first_reader(draft, name))
    if (source := new.op(choose(dice), name, draft.types[name])) is None:
        return None
    splices = moved(draft, name, source)
    if len(splices) > 1 and len(results := new.steps[-1].results) > 1 and dice.chance(0.6):
        spread = (x._replace(sources=(y,)) for x, y in zip(splices, cycle(results)))
        return new.edit("ops", f"the results of {new.say(source)} stand for %{name}", *spread)
    if len(splices) > 1 and dice.chance(0.4):
        splices = [dice.pick(splices)]
    reader = splices[0].reader if len(splices) < draft.uses[name] else ""
    where = {"": "", None: " as an output"}.get(reader, f" in %{reader}")
    return new.edit("ops", f"{new.say(source)} stands for %{name}{where}", *splices)


def near(edit: Edit, draft: Draft, dice: Dice) -> Edit | None:
    """Adds the same op as `edit` does, but takes its next result or changes an attribute."""
    if not isinstance(edit, Rewire) or not edit.steps:
        return None
    *others, step = edit.steps
    if len(step.results) > 1:
        turned = dict[Ref, Ref](zip(step.results, (*step.results[1:], step.results[0])))
        splices = tuple(
            each._replace(sources=tuple(turned.get(x, x) for x in each.sources))
            for each in edit.splices
        )
        return replace(edit, description=f"{edit.description}, by its next result", splices=splices)
    own = [x for x in step.definition.attrs if x.kind.name not in ("array", "dtype", "shape")]
    if not own:
        return None
    name, kind, _ = dice.deal(own, step.op)
    types = {**draft.types, **dict(edit.types)}
    value = kind.candidate(dice, step.attrs.get(name), [types[x].shape for x in step.reads])
    steps = (*others, step.replace(attrs={**step.attrs, name: value}))
    return replace(edit, description=f"{edit.description}, with {name} {show(value)}", steps=steps)
