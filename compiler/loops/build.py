"""The plain scalar loop nests that ops lower to."""

from collections.abc import Callable, Collection, Sequence

from opgauge.compiler.ir.types import Shape
from opgauge.compiler.loops.arithmetic import Combiner
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.expr import Expr
from opgauge.compiler.loops.index import Index, Var, as_index
from opgauge.compiler.loops.stmt import Block, Body, nest

Element = Callable[[tuple[Index, ...]], Expr]


def axes_of(name: str, shape: Shape) -> tuple[Index, ...]:
    """An index for each axis: a new loop variable, or 0 where the size is 1."""
    return tuple(
        as_index(0) if size == 1 else Var(f"{name}_i{axis}", size)
        for axis, size in enumerate(shape)
    )


def loop_vars(indices: Sequence[Index]) -> list[Var]:
    return [index for index in indices if isinstance(index, Var)]


def compute(out: Buffer, element: Element) -> Body:
    """`out[i] = element(i)` for every position `i`."""
    if not out.size:
        return ()
    index = axes_of(out.name, out.shape)
    return nest(loop_vars(index), Block(out.name, out, index, element(index)))


def fold(
    out: Buffer,
    space: Shape,
    axes: Collection[int],
    combiner: Combiner,
    element: Element,
    *,
    ordered: bool = False,
) -> Body:
    """Folds `element(i)` over `axes` of `space`. `out` may keep those axes with size 1."""
    if 0 in space:
        return compute(out, lambda _: combiner.identity(out.dtype))
    index = axes_of(out.name, space)
    if out.ndim == len(space):
        kept = tuple(as_index(0) if axis in axes else i for axis, i in enumerate(index))
    else:
        kept = tuple(i for axis, i in enumerate(index) if axis not in axes)
    carried = frozenset(loop_vars([index[axis] for axis in axes]))
    if ordered and carried:
        head = axes_of(f"{out.name}__first", out.shape)
        first = Block(f"{out.name}__first", out, head, combiner.identity(out.dtype))
        step = combiner.apply(out[kept], element(index))
        rest = Block(out.name, out, kept, step, carried=carried, ordered=True)
        return nest(loop_vars(head), first) + nest(loop_vars(index), rest)
    block = Block(out.name, out, kept, element(index), combiner if carried else None, carried)
    return nest(loop_vars(index), block)


def broadcast_index(index: Sequence[Index], shape: Shape) -> tuple[Index, ...]:
    """Where position `index` of a result lies in an operand of `shape` that broadcasts to it."""
    trailing = index[len(index) - len(shape) :]
    return tuple(as_index(0) if size == 1 else i for i, size in zip(trailing, shape))
