"""The edits that are few enough to be made one and all, where a draw might miss some."""

from collections.abc import Iterator
from itertools import cycle

from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.ops.candidates import replaced
from opgauge.harness.programs.draft import Draft, Step
from opgauge.harness.programs.edits import Edit, Retype, Rewire, Splice
from opgauge.harness.programs.graph_edits import moved, shared_twice
from opgauge.harness.programs.repair import all_sizes
from opgauge.harness.programs.value_edits import in_style, resize, with_shapes
from opgauge.harness.programs.values import STYLES


def empties(draft: Draft) -> Iterator[Edit]:
    """Draws seldom keep a size of 0, since it hides other faults."""
    return (resize(size, 0) for size in all_sizes(draft)[:3])


def evened(draft: Draft) -> Edit:
    """Where all sizes are equal, any value fits in the place of any other."""
    sizes = [n for n in all_sizes(draft) if n > 1]
    size = min(max(sizes, default=0), 4)
    return Retype("shapes", f"every size is {size}", sizes=tuple((n, size) for n in sizes))


def dtypes(draft: Draft) -> Iterator[Edit]:
    for old in [draft.types[x].dtype for x in draft.leaves[:1]]:
        names = [x for x in draft.leaves if draft.types[x].dtype == old]
        for new in (dtype for dtype in DTYPES.values() if dtype != old):
            changes = tuple((name, new) for name in names)
            yield Retype("dtypes", f"the {old} inputs are {new}", dtypes=changes)


def shapes(draft: Draft) -> Iterator[Edit]:
    """Each size is 1, or stops being 1. Each leaf broadcasts in each way, and with its like."""
    yield from (resize(n, 1 + (n == 1)) for n in all_sizes(draft))
    kinds = {x: draft.types[x] for x in draft.leaves}
    alike = [tuple(x for x in kinds if kinds[x] == kind) for kind in kinds.values()]
    for group in dict.fromkeys([*zip(kinds), *alike]):
        own = kinds[group[0]].shape
        ones = [replaced(own, axis, 1) for axis in range(len(own) * (len(kinds) > 1))]
        others = (x for x in dict.fromkeys([*ones, (), own[1:], (1, *own)]) if x != own)
        yield from filter(None, (with_shapes(dict.fromkeys(group, x)) for x in others))


def constants(draft: Draft) -> Iterator[Edit]:
    """They get each style of data that inputs do."""
    return filter(None, (in_style(style, seed, draft) for seed, style in enumerate(STYLES)))


def sharings(draft: Draft) -> Iterator[Edit]:
    end = len(draft.outputs)
    for name in (x for x in draft.producers if x not in draft.outputs):
        yield Rewire("uses", f"%{name} is also an output", (Splice(None, end, end, (name,)),))
        yield shared_twice(name, draft)


def doublings(draft: Draft) -> Iterator[Edit]:
    for step in (x for x in draft.work if x.reads and len(x.results) == 1):
        at, name = step.operands.index(step.reads[0]), draft.fresh(f"{step.name}_first")
        splices, types = (
            (Splice(step.name, at, at + 1, (name,)),),
            ((name, draft.types[step.name]),),
        )
        what = f"%{step.name} is applied twice over"
        yield Rewire("ops", what, splices, (step.replace(results=(name,)),), types)


def halves(draft: Draft) -> Iterator[Edit]:
    """Passes often take an op for its first result. Another format would lack our `split`."""
    is_ours = not any("." in step.op for step in draft.steps)
    for old in dict.fromkeys(x for step in draft.work for x in step.reads if is_ours):
        if (kind := draft.types[old]).shape:
            whole, low, high = (draft.fresh(f"{old}_{part}") for part in ("whole", "low", "high"))
            split = Step("split", (whole,), {"indices_or_sections": 2}, (low, high))
            twice = kind._replace(shape=(2 * kind.shape[0], *kind.shape[1:]))
            reads = zip(moved(draft, old, high), cycle((high, low)))
            splices = tuple(splice._replace(sources=(half,)) for splice, half in reads)
            what, types = f"%{old} is half of a split", ((whole, twice), (low, kind), (high, kind))
            yield Rewire("operands", what, splices, (split,), types)


def rewirings(draft: Draft) -> Iterator[Edit]:
    """Each operand is each earlier value of its type."""
    earlier = [*draft.inputs]
    for step in draft.work:
        for at, old in enumerate(step.operands):
            for new in earlier if old in step.reads else ():
                if new != old and draft.types[new] == draft.types[str(old)]:
                    what = f"operand {at} of %{step.name} is %{new}"
                    yield Rewire("operands", what, (Splice(step.name, at, at + 1, (new,)),))
        earlier += step.results


KINDS = dtypes, shapes, constants, sharings, doublings, halves, rewirings
