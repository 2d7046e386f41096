"""Variations whose changes stand side by side, several to a graph.

A constant or an attribute has more values worth trying than the budget has graphs. And only with
two versions in one graph can a pass take one for the other, as a careless key of a cache does.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

from opgauge.harness.programs import attributes, constants, shapes, uses
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.knobs import NUMBER_KINDS, Knob, knobs, settings
from opgauge.harness.programs.registry import Change, Changes, interleaved, variation

MAX_VERSIONS, MAX_OPS = 8, 40


def crowd_size(draft: Draft) -> int:
    return max(2, min(MAX_VERSIONS, MAX_OPS // max(len(draft.steps), 1)))


@variation("constants", weight=2, crowds=True)
def many_constants(draft: Draft) -> Changes:
    found = knobs(draft, *NUMBER_KINDS)

    def runs(knob: Knob) -> Iterator[list[Change]]:
        """Values that a pass could confuse must meet, so each number has a run of them."""
        changes = settings(draft, knob, constants.rare_values(knob), found)
        return iter(lambda: list(islice(changes, MAX_VERSIONS - 1)), [])

    return chain.from_iterable(interleaved(map(runs, reversed(found))))


@variation("attributes", weight=1, crowds=True)
def many_attributes(draft: Draft) -> Changes:
    return iter(attributes.attribute_values.generate(draft))


@variation("attributes", weight=1, crowds=True)
def many_balanced_pairs(draft: Draft) -> Changes:
    return attributes.balanced_pairs(draft)


@variation("attributes", weight=3, crowds=True)
def many_siblings(draft: Draft) -> Changes:
    nearest = attributes.siblings.weight  # those get a graph of their own
    return islice(attributes.siblings.generate(draft), nearest, None)


@variation("attributes", weight=1, crowds=True)
def many_strangers(draft: Draft) -> Changes:
    return attributes.strangers(draft)


@variation("shapes", weight=2, crowds=True)
def many_shapes(draft: Draft) -> Changes:
    return shapes.shuffled_sizes(draft)


@variation("shapes", weight=1, crowds=True)
def many_single_axes(draft: Draft) -> Changes:
    units, longer = (shapes.each_axis(draft, resize) for resize in (lambda n: 1, lambda n: n + 2))
    return interleaved([shapes.along_other_axes(draft), units, units, longer])


@variation("uses", weight=1, crowds=True)
def many_detours(draft: Draft) -> Changes:
    return uses.detours(draft)


@variation("dtypes", weight=2, crowds=True)
def many_dtypes(draft: Draft) -> Changes:
    return iter(shapes.mixed_dtypes.generate(draft))


def side_by_side(drafts: Sequence[Draft]) -> Draft:
    """One draft with all their steps and outputs. They share the inputs that they agree on."""
    first = drafts[0]
    inputs, types = dict(first.inputs), dict(first.types)
    steps, outputs = list(first.steps), list(first.outputs)
    shared = {(name, kind): name for name, kind in inputs.items()}
    for number, draft in enumerate(drafts[1:], 2):
        names = {}
        for name, kind in draft.types.items():
            new = next(x for n in count(number) if (x := f"{name}_{n}") not in types)
            if name in draft.inputs:
                new = shared.setdefault((name, kind), new)
                inputs[new] = kind
            names[name], types[new] = new, kind
        for step in draft.steps:
            steps.append(step.renamed(names).replace(results=tuple(map(names.get, step.results))))
        outputs += [names[name] for name in draft.outputs]
    return first.replace(inputs=inputs, steps=tuple(steps), outputs=tuple(outputs), types=types)
