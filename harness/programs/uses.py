"""Variations in who reads what."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from opgauge.compiler.ir import Array, TensorType
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.ops import OPS
from opgauge.harness.programs.draft import Draft, Step, constant_step
from opgauge.harness.programs.knobs import knobs, refitted
from opgauge.harness.programs.registry import Changes, interleaved, variation


def _inner(draft: Draft) -> list[str]:
    """Computed values that are not outputs, then constants."""
    made = [name for name in draft.leaves if name not in draft.inputs]
    names = [name for step in reversed(draft.work) for name in step.results]
    return [name for name in (*names, *made) if name not in draft.outputs]


def _is_onnx(draft: Draft) -> bool:
    return any(step.op.startswith("onnx.") for step in draft.steps)


def _reader(draft: Draft, name: str, result: str) -> Step:
    """An op that keeps the type, and that few passes remove. It is of the draft's own dialect."""
    kind = draft.types[name].dtype.kind
    if _is_onnx(draft):
        op = {"b": "onnx.Not", "u": "onnx.Abs"}.get(kind, "onnx.Neg")
    else:
        op = "logical_not" if kind == "b" else "negative"
    return Step(op if op in OPS else "identity", (name,), {}, (result,))


def sample(kind: TensorType) -> Array:
    """Data for a new constant: no two neighbouring elements are equal, and none is 0 or 1."""
    return refitted(np.array([2.5, -3.0, 5.25, 4.0, -2.75, 7.0, -6.5]), kind)


@variation("uses", weight=2)
def fetched(draft: Draft) -> Changes:
    for name in _inner(draft):
        yield f"%{name} is also an output", draft.with_outputs(name)
    for name in draft.outputs[:1]:
        yield f"%{name} is returned twice", draft.with_outputs(name)
    for name in list(draft.inputs)[:2]:
        yield f"the input %{name} is also an output", draft.with_outputs(name)


@variation("uses", weight=2)
def second_consumer(draft: Draft) -> Changes:
    result = draft.fresh("other")
    for name in (*_inner(draft), *draft.outputs, *draft.inputs):
        late = draft.replace(steps=(*draft.steps, _reader(draft, name, result)))
        yield f"%{name} has a second consumer", late.with_outputs(result)
    for name in _inner(draft):
        step = draft.producers[name]
        early = draft.with_step(step, step, _reader(draft, name, result))
        yield f"%{name} has an earlier consumer", early.with_outputs(result)


@variation("uses", weight=1, opens=["fetched", "second_consumer"])
def embedded(draft: Draft) -> Changes:
    """The pattern sits inside a larger graph, or at its very edge."""
    inside = draft
    for name in dict.fromkeys(draft.outputs):
        result = inside.fresh("result")
        outputs = tuple(result if x == name else x for x in inside.outputs)
        inside = inside.replace(
            steps=(*inside.steps, _reader(draft, name, result)), outputs=outputs
        )
    yield "the outputs feed further ops", inside
    for name in draft.inputs:
        result = inside.fresh(f"{name}_computed")
        steps = [step.renamed({name: result}) for step in inside.steps]
        # As late as can be, for a pass that puts its new op where the pattern's first one was.
        first = next((i for i, step in enumerate(steps) if result in step.operands), 0)
        steps.insert(first, _reader(draft, name, result))
        inside = inside.replace(steps=tuple(steps))
    yield "the inputs are computed, and the outputs feed further ops", inside
    for step in draft.work:
        if len(step.results) == 1 and step.name not in draft.outputs:
            cut = draft.with_step(step).with_input(step.name, draft.types[step.name])
            yield f"%{step.name} is an input", cut.pruned()
            yield f"%{step.name} is the only output", draft.replace(outputs=step.results).pruned()


def detours(draft: Draft) -> Changes:
    """An op stands between two of the pattern's, for a pass that looks through too many."""
    result = draft.fresh("between")
    for op in () if _is_onnx(draft) else ("absolute", "negative", "flip", "square"):
        for step in (step for step in draft.work if step.name not in draft.outputs):
            steps = tuple(each.renamed({step.name: result}) for each in draft.steps)
            between = Step(op, (step.name,), {}, (result,))
            changed = draft.replace(steps=steps).with_step(step, step, between)
            yield f"%{step.name} is read through {op}", changed


@variation("uses", weight=1)
def repeated(draft: Draft) -> Changes:
    """The pattern twice: sharing a node, sharing an input, or one feeding the other."""
    for name in (*_inner(draft), *draft.inputs):
        shared = draft.upstream([name])
        yield f"the pattern occurs twice, sharing %{name}", _twice(draft, {x: x for x in shared})
    yield "the pattern occurs twice on the same inputs", _twice(draft, {x: x for x in draft.inputs})
    for name in draft.inputs:
        for output in draft.outputs[:1]:
            chained = _twice(draft, {name: output})
            outputs = chained.outputs[len(draft.outputs) :] or chained.outputs
            yield f"the pattern feeds its own %{name}", chained.replace(outputs=outputs)


@variation("uses", weight=1)
def on_parts(draft: Draft) -> Changes:
    """Values that come from one op with several results, and yet differ."""
    whole, other = draft.fresh("whole"), draft.fresh("part")
    for name, kind in draft.inputs.items():
        if kind.shape and not (_is_onnx(draft) or name in draft.outputs):
            both = _twice(draft, {x: other if x == name else x for x in draft.inputs})
            split = Step("split", (whole,), {"indices_or_sections": 2}, (name, other))
            inputs = {x: each for x, each in both.inputs.items() if x != name}
            inputs[whole] = kind._replace(shape=(2 * kind.shape[0], *kind.shape[1:]))
            changed = both.replace(inputs=inputs, steps=(split, *both.steps))
            yield f"the pattern occurs twice, with each half of a split as %{name}", changed


def _twice(draft: Draft, given: dict[str, str]) -> Draft:
    """Adds a copy in which `given` values are not made again. Other inputs get new ones."""
    shared = [step for step in draft.steps if given.keys() & step.results]
    given = {**{x: x for step in shared for x in step.results}, **given}
    names = {**{x: draft.fresh(f"{x}_again") for x in draft.types}, **given}
    inputs = {names[x]: kind for x, kind in draft.inputs.items() if x not in given}
    copies = [
        step.renamed(names).replace(results=tuple(names[x] for x in step.results))
        for step in draft.steps
        if step not in shared
    ]
    return draft.replace(
        inputs={**draft.inputs, **inputs},
        steps=(*draft.steps, *copies),
        outputs=(*draft.outputs, *(names[x] for x in draft.outputs if x not in given)),
        types={**{names[x]: kind for x, kind in draft.types.items()}, **draft.types},
    )


def _data_positions(step: Step) -> list[int]:
    return [i for i in range(len(step.operands)) if i not in step.static][:4]


@variation("operands", weight=2, opens=["constant_values", "attribute_values"])
def swapped(draft: Draft) -> Changes:
    def of(step: Step) -> Changes:
        for i, j in combinations(_data_positions(step), 2):
            new = step.with_operand(i, step.operands[j]).with_operand(j, step.operands[i])
            yield f"operands {i} and {j} of %{step.name} are swapped", draft.with_step(step, new)

    return interleaved(map(of, reversed(draft.work)))


@variation("operands", weight=1)
def one_value_twice(draft: Draft) -> Changes:
    def of(step: Step) -> Changes:
        for i, j in permutations(_data_positions(step), 2):
            if isinstance(name := step.operands[i], str):
                changed = draft.with_step(step, step.with_operand(j, name))
                yield f"%{step.name} reads %{name} twice", changed

    return interleaved(map(of, reversed(draft.work)))


@variation("operands", weight=2)
def other_value(draft: Draft) -> Changes:
    """A value that is read in two places is not the same one in both."""
    other = draft.fresh("other")
    for step in reversed(draft.work):
        for i in _data_positions(step):
            if isinstance(name := step.operands[i], str) and draft.uses[name] > 1:
                changed = draft.with_step(step, step.with_operand(i, other))
                what = f"%{step.name} reads another value in place of %{name}"
                yield what, changed.with_input(other, draft.types[name])
                if name in draft.producers and draft.producers[name].op == "constant":
                    value = draft.producers[name].attrs["value"]
                    near = constant_step(other, refitted(value + 1, draft.types[name]))
                    yield f"{what}: one more", changed.replace(steps=(near, *changed.steps))


@variation("operands", weight=2)
def operand_count(draft: Draft) -> Changes:
    extra = draft.fresh("extra")
    for step in reversed(draft.work):
        op, count = step.definition, len(step.operands)
        more = step.replace(operands=(*step.operands, extra))
        if op.variadic and step.reads:
            kind = draft.types[step.reads[-1]]
            first = step.replace(operands=(extra, *step.operands))
            for new, place in ((more, "last"), (first, "first")):
                changed = draft.with_step(step, new).with_input(extra, kind)
                yield f"%{step.name} has another operand, {place}", changed
            again = step.replace(operands=(*step.operands, step.reads[0]))
            yield f"%{step.name} reads %{step.reads[0]} once more", draft.with_step(step, again)
        elif count < len(op.operands):
            for array in _optional_operands(draft, step):
                changed = draft.with_step(step, constant_step(extra, array), more)
                yield f"%{step.name} is given its optional {op.operands[count]}", changed
        if count > max(1, len(op.operands) - op.optional_operands):
            fewer = step.replace(operands=step.operands[:-1])
            yield f"%{step.name} loses its last operand", draft.with_step(step, fewer)


def _optional_operands(draft: Draft, step: Step) -> Iterator[Array]:
    result = draft.types[step.name]
    if len(step.operands) in step.static:
        yield from (np.array([n]) for n in (-1, 0, 1, 2))
        return
    for shape in dict.fromkeys([result.shape[-1:], result.shape[1:2], (), result.shape]):
        yield sample(result._replace(shape=shape))


@variation("operands", weight=1)
def constant_or_input(draft: Draft) -> Changes:
    def fed() -> Changes:
        for name in draft.leaves:
            if name not in draft.inputs and len(draft.producers[name].results) == 1:
                changed = draft.with_step(draft.producers[name])
                yield f"%{name} is an input", changed.with_input(name, draft.types[name])
        name = draft.fresh("fed")
        for knob in knobs(draft, "literal"):
            step = knob.step.with_operand(int(knob.key), name)
            kind = draft.types[(knob.step.reads or [step.name])[0]]
            yield f"{knob} is an input", draft.with_step(step, step).with_input(name, kind)

    def fixed() -> Changes:
        for name, kind in reversed(list(draft.inputs.items())):
            # A program with no input at all is one that few passes need to expect.
            inputs = {x: t for x, t in draft.inputs.items() if x != name}
            inputs = inputs or {draft.fresh("unused"): kind}
            steps = (constant_step(name, sample(kind)), *draft.steps)
            yield f"%{name} is a constant", draft.replace(inputs=inputs, steps=steps)

    return interleaved([fed(), fixed()])


@variation("operands", weight=1, opens=["many_attributes"])
def random_operand(draft: Draft) -> Changes:
    """An op that reads nothing and is no constant. The input stays, unread."""
    noise = draft.fresh("noise")
    for name, kind in list(draft.inputs.items())[:1]:
        if is_float(kind.dtype) and name not in draft.outputs and not _is_onnx(draft):
            made = Step("random_normal", (), kind._asdict(), (noise,))
            steps = (made, *(step.renamed({name: noise}) for step in draft.steps))
            yield f"%{name} is random", draft.replace(steps=steps)
