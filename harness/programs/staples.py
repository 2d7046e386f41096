"""The edits that are few enough to be made one and all, where a draw might miss some."""

from collections.abc import Iterator

from opgauge.compiler.ir.types import DTYPES
from opgauge.compiler.ops.candidates import replaced
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import Edit, Retype, Rewire, Splice
from opgauge.harness.programs.graph_edits import shared_twice
from opgauge.harness.programs.repair import all_sizes
from opgauge.harness.programs.value_edits import resize, with_shapes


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


def ones(draft: Draft) -> Iterator[Edit]:
    """Each size is 1, or stops being 1. Each leaf broadcasts on each axis, and with its like."""
    yield from (resize(n, 1 + (n == 1)) for n in all_sizes(draft))
    kinds = {x: draft.types[x] for x in draft.leaves}
    alike = [tuple(x for x in kinds if kinds[x] == kind) for kind in kinds.values()]
    for group in dict.fromkeys([*zip(kinds), *alike]) if len(kinds) > 1 else ():
        own = kinds[group[0]].shape
        shapes = (replaced(own, axis, 1) for axis, n in enumerate(own) if n > 1)
        yield from filter(None, (with_shapes(dict.fromkeys(group, x)) for x in shapes))


def sharings(draft: Draft) -> Iterator[Edit]:
    end = len(draft.outputs)
    for name in (x for x in draft.producers if x not in draft.outputs):
        yield Rewire("uses", f"%{name} is also an output", (Splice(None, end, end, (name,)),))
        yield shared_twice(name, draft)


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
