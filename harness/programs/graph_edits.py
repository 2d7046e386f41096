"""Where operands can be rewired, values shared and ops changed, and the drawing of that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Operand, TensorType, Value
from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.ops import OPS, Op, candidates
from opgauge.compiler.ops.attrs import REQUIRED
from opgauge.compiler.ops.candidates import Dice, Shapes
from opgauge.harness.programs.draft import Draft, Ref, Step, constant_step, types_of
from opgauge.harness.programs.edits import Edit, Place, Repeat, Replace, Rewire, Splice
from opgauge.harness.programs.repair import INDEX_OPERANDS
from opgauge.harness.programs.settings import (
    operand_shapes,
    refitted,
    show,
    static_array,
)
from opgauge.harness.programs.value_edits import filled, other_array, other_dtype, styled

# How often a new op's operands and attributes are drawn, in search of some that fit.
TRIES = 8


class Vocabulary:
    """The ops that may be inserted, and those of them that the pass or the program names."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.named: list[Op] = []
        self.ops = [op for op in ops if op.operands]
        self.unary = [op for op in self.ops if op.family and op.family.endswith("unary")]
        self.binary = [op for op in self.ops if op.elementwise and len(op.operands) == 2]
        self.several = [op for op in self.ops if op.several_results]
        self.structural = [op for op in self.ops if not (op.elementwise or op in self.unary)]
        # An op that only holds an array is another spelling of a constant, for passes that name it.
        self.sources = [
            op for op in ops if not op.operands and all(x.kind.name != "array" for x in op.attrs)
        ]
        self.spellings: dict[str, list[Op]] = {}
        for op in (each for each in ops if each.name != "constant"):
            for word in (*op.aliases, op.stem):
                self.spellings.setdefault(word.lower(), []).append(op)

    def notice(self, words: Sequence[str]) -> None:
        """Code matches our own ops by strings, so one that it names otherwise is only built."""
        for word in (x for x in words if x != "constant"):
            stem = OPS[word].stem if word in OPS else word.rpartition(".")[2]
            found = self.spellings.get(stem.lower(), ())
            self.named += [
                op for op in found if op not in self.named and (word[0] != "." or "." in op.name)
            ]

    def any_op(self, dice: Dice) -> Op:
        pools = self.named, self.unary, self.binary, self.several, self.structural, self.ops
        return dice.pick(dice.deal(pools) or self.ops)

    def sibling(self, op: Op, dice: Dice) -> Op:
        family = [x for x in self.ops if x.family == op.family] if op.family else []
        alike = [x for x in self.ops if (x.attrs, x.operands) == (op.attrs, op.operands)]
        named = [x for x in self.named if len(x.operands) == len(op.operands)]
        others = [x for x in self.ops if len(x.operands) == len(op.operands)]
        return dice.deal(dice.pick((family or alike, family or alike, named, others)) or [op])


class _Additions:
    """The new steps and inputs that an edit needs, as they are drawn."""

    def __init__(self, draft: Draft, dice: Dice, reader: Step | None) -> None:
        self.draft, self.dice = draft, dice
        self.steps: list[Step] = []
        self.inputs: dict[str, TensorType] = {}
        self.types = dict(draft.types)
        earlier = draft.steps[: draft.steps.index(reader)] if reader else draft.steps
        self.earlier = [*draft.inputs, *(x for step in earlier for x in step.results)]
        self.said: dict[Ref, str] = {}

    def say(self, ref: Ref) -> str:
        return self.said.get(ref, f"%{ref}") if isinstance(ref, str) else show(ref)

    def edit(self, kind: str, what: str, *splices: Splice, early: bool = False) -> Edit:
        names = (*self.inputs, *(name for step in self.steps for name in step.results))
        types = tuple((name, self.types[name]) for name in names)
        return Rewire(kind, what, splices, tuple(self.steps), types, early)

    def name(self, stem: str, kind: TensorType, what: str) -> str:
        name = self.draft.fresh(stem, self.types)
        self.types[name], self.said[name] = kind, what
        return name

    def input(self, kind: TensorType) -> str:
        self.inputs[name := self.name("other", kind, f"a new input of {kind}")] = kind
        return name

    def constant(self, array: Array) -> str:
        name = self.name("c", TensorType(array.dtype, array.shape), f"the constant {show(array)}")
        self.steps.append(constant_step(name, array))
        return name

    def existing(self, kind: TensorType, but: Ref | None = None) -> str:
        others = [x for x in self.earlier if x != but and self.types[x].dtype == kind.dtype]
        alike = [x for x in others if self.types[x] == kind]
        pool = self.dice.pick((alike, alike, others))
        return self.dice.pick(pool) if pool else self.input(kind)

    def leaf(self, kind: TensorType) -> str:
        """Of this type or a related one."""
        dice = self.dice
        if dice.chance(0.5):
            kind = kind._replace(shape=candidates.related_shape(dice, kind.shape))
        plain = styled(dice, kind, "ordinary")
        return dice.either(
            lambda: self.input(kind),
            lambda: self.constant(dice.pick((plain, other_array(dice, plain)))),
        )

    def operand(self, op: Op, position: int, like: TensorType) -> Ref:
        dice, role = self.dice, op.operands[min(position, len(op.operands) - 1)]
        if kind := op.operand_kinds.get(position):
            value = kind.candidate(dice, None, [like.shape])
            items = [x or 0 for x in value] if isinstance(value, tuple) else value or 0
            return self.constant(static_array(items, I64))
        if role in INDEX_OPERANDS:
            shape = dice.pick(((), (2,), like.shape))
            indices = np.array(dice.choices(range(-1, min(like.shape, default=1) or 1), k=5))
            return self.constant(refitted(indices, TensorType(I64, shape)))
        like = like._replace(dtype=BOOL) if role == "condition" else like
        if op.elementwise and dice.chance(0.3):
            return candidates.number(dice, None)
        return self.existing(like) if dice.chance(0.25) else self.leaf(like)

    def op(self, op: Op, first: str | None, like: TensorType) -> str | None:
        """A result of `op`, whose first operand is given. Most keep the type, so that they fit."""
        dice, saved, same = self.dice, (self.steps, self.inputs), self.dice.chance(0.7)
        for left in reversed(range(TRIES)):
            self.steps, self.inputs = list(saved[0]), dict(saved[1])
            count = len(op.operands) - dice.randint(0, op.optional_operands)
            count = dice.randint(1, 3) if op.variadic else count
            operands = [first or self.input(like)] if count else list[Ref]()
            operands += [self.operand(op, position, like) for position in range(1, count)]
            operands = operands[::-1] if op.elementwise and dice.chance(0.3) else operands
            shapes = [self.types[x].shape for x in operands if isinstance(x, str)]
            attrs = new_attributes(op, dice, shapes or [like.shape], 0.4)
            own = {x.name for x in op.attrs if not operands}
            attrs |= {key: item for key, item in like._asdict().items() if key in own}
            step = Step(op.name, tuple(operands), attrs, ())
            types = types_of(step, [self._value(x) for x in operands])
            if types and (types[0] == like or not same or left < TRIES // 2):
                what = f"{op.name}({', '.join(map(self.say, operands))})"
                names = [self.name(op.stem.lower(), x, what) for x in types]
                self.steps.append(step.replace(results=tuple(names)))
                return dice.pick(names)
        self.steps, self.inputs = saved
        return None

    def _value(self, ref: Ref) -> Operand:
        made = next((step for step in self.steps if step.name == ref and not step.operands), None)
        if made is not None and made.op == "constant":  # its data may decide a shape
            return OPS["constant"].apply((), made.attrs).output
        return Value(self.types[ref]) if isinstance(ref, str) else ref


def new_attributes(op: Op, dice: Dice, shapes: Shapes, optional: float) -> dict[str, Any]:
    wanted = [x for x in op.attrs if x.default is REQUIRED or dice.chance(optional)]
    return {
        name: other_dtype(dice) if kind.name == "dtype" else kind.candidate(dice, None, shapes)
        for name, kind, _ in wanted
    }


def _reads(draft: Draft, name: str) -> list[tuple[str | None, int]]:
    places = [(step.name, step.operands) for step in draft.steps]
    found = [*places, (None, draft.outputs)]
    return [(at, i) for at, items in found for i, x in enumerate(items) if x == name]


def _moved(draft: Draft, old: str, new: Ref) -> list[Splice]:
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
    new, old = _Additions(draft, dice, step), step.operands[at]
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
    op, count, new = step.definition, len(step.operands), _Additions(draft, dice, step)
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
    new, kind = _Additions(draft, dice, _first_reader(draft, name)), draft.types[name]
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
    return new.edit("operands", f"%{name} is {new.say(source)}", *_moved(draft, name, source))


def uses(words: Vocabulary, draft: Draft) -> Iterator[Place]:
    yield Place("twice", _twice, adds_ops=True)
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
    new, end = _Additions(draft, dice, None), len(draft.outputs)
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


def _twice(draft: Draft, dice: Dice) -> Edit | None:
    name, inputs = dice.pick([*draft.types]), [*draft.inputs] or [""]
    fed = dice.pick(inputs)
    what, given = dice.either(
        lambda: (f"occurs twice, sharing %{name}", {x: x for x in sorted(draft.upstream([name]))}),
        lambda: ("occurs twice on the same inputs", {x: x for x in inputs}),
        lambda: (f"feeds its own %{fed}", {fed: draft.outputs[0]}),
    )
    return Repeat("uses", f"the pattern {what}", tuple(given.items()))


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
    for key, names in _inside_and_edge(draft):
        yield Place((key, "after", op.name), partial(_insert, lambda _: op, names), adds_ops=True)
    for step in draft.work:
        if step.op != op.name and len(step.definition.operands) == len(op.operands):
            yield Place((step.name, "is", op.name), partial(_replace, lambda *_: op, step.name))


def _remove(name: str, draft: Draft, dice: Dice) -> Edit | None:
    if (step := draft.producers.get(name)) is None or not step.reads:
        return None
    alike = [x for x in step.reads if draft.types[x] == draft.types[name]]
    source = dice.deal(alike or step.reads)
    return Rewire("ops", f"%{name} is just %{source}", tuple(_moved(draft, name, source)))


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
    new = _Additions(draft, dice, _first_reader(draft, name))
    if (source := new.op(choose(dice), name, draft.types[name])) is None:
        return None
    splices = _moved(draft, name, source)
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
