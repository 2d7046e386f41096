"""`IRSchedule`: a kernel, and the checked rewrites that have been applied to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

from opgauge.compiler.ir import Graph, Value
from opgauge.compiler.loops.index import Var
from opgauge.compiler.loops.stmt import Block, For, Kernel, LoopKind, blocks
from opgauge.compiler.loops.text import format_kernel
from opgauge.compiler.schedule import inlining, placement, reshaping, staging
from opgauge.compiler.schedule.lowering import lower
from opgauge.compiler.schedule.tree import Namer, Site, sites
from opgauge.errors import OpgaugeError, ScheduleError, unknown

LoopRef: TypeAlias = Var | str
BlockRef: TypeAlias = str | Value
P = ParamSpec("P")
R = TypeVar("R")


class Step(NamedTuple):
    """One call of a primitive, with loops and blocks given by name."""

    primitive: str
    args: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        parts = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.options)]
        return f"{self.primitive}({', '.join(parts)})"


_PRIMITIVES: set[str] = set()


def _is_step(item: object) -> bool:
    return isinstance(item, Step) and item.primitive in _PRIMITIVES


def _by_name(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return [_by_name(part) for part in item]
    return item.name if isinstance(item, Var | Value) else item


def primitive(
    method: Callable[Concatenate["IRSchedule", P], R],
) -> Callable[Concatenate["IRSchedule", P], R]:
    """Records a call in the trace. A refused call changes nothing, and says which it was."""

    @wraps(method)
    def recorded(self: "IRSchedule", /, *args: P.args, **kwargs: P.kwargs) -> R:
        options = tuple((key, _by_name(value)) for key, value in kwargs.items())
        step = Step(method.__name__, tuple(_by_name(args)), options)
        trace = self.trace
        try:
            with self.all_or_nothing():
                result = method(self, *args, **kwargs)
        except ScheduleError as error:
            raise ScheduleError(f"cannot {step}: {error}") from None
        self.trace = (*trace, step)
        return result

    _PRIMITIVES.add(method.__name__)
    return recorded


class IRSchedule:
    """Rewrites a kernel's loops without changing its results, except for the order of reductions.

    A loop is given by the handle that `get_loops` or a primitive returned, or by its name. A block
    is given by its name or by the graph value that it computes.
    """

    def __init__(self, program: Graph | Kernel) -> None:
        self.kernel = program if isinstance(program, Kernel) else lower(program)
        self.trace: tuple[Step, ...] = ()
        self._indexed: tuple[Kernel | None, dict[Any, Site]] = (None, {})
        names = [key if isinstance(key, str) else key.name for key in self._sites()]
        self._name = Namer([*names, *(buffer.name for buffer in self.kernel.inputs)])

    def __str__(self) -> str:
        return format_kernel(self.kernel)

    def get_blocks(self) -> list[Block]:
        return blocks(*self.kernel.body)

    def get_block(self, block: BlockRef) -> Block:
        return self._block(block).block

    def get_loops(self, block: BlockRef) -> list[Var]:
        """The loops around a block, outermost first."""
        return [loop.var for loop in self._block(block).around]

    def get_loop(self, loop: LoopRef) -> For:
        return self._loop(loop).loop

    def replay(self, trace: Sequence[Step]) -> None:
        """Applies the steps of another schedule of the same kernel."""
        if not isinstance(trace, list | tuple) or not all(map(_is_step, trace)):
            raise ScheduleError(f"replay takes the `trace` of a schedule, not {trace!r}")
        with self.all_or_nothing():
            for step in trace:
                getattr(self, step.primitive)(*step.args, **dict(step.options))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undoes the steps inside the block if one of them is refused."""
        saved = self.kernel, self.trace, len(self._name.given)
        try:
            yield
        except ScheduleError:
            self.kernel, self.trace, given = saved
            self._name.take_back(given)
            raise

    @primitive
    def split(self, loop: LoopRef, factors: Sequence[int | None]) -> list[Var]:
        """Nested loops with these extents. One may be None; they need not divide the loop."""
        self.kernel, parts = reshaping.split(self.kernel, self._loop(loop), factors, self._name)
        return parts

    @primitive
    def fuse(self, loops: Sequence[LoopRef]) -> Var:
        """One loop in place of directly nested ones."""
        self.kernel, fused = reshaping.fuse(self.kernel, self._loops(loops), self._name)
        return fused

    @primitive
    def reorder(self, loops: Sequence[LoopRef]) -> None:
        """Puts these loops in this order, in the places that they held."""
        self.kernel = reshaping.reorder(self.kernel, self._loops(loops))

    @primitive
    def parallel(self, loop: LoopRef) -> None:
        """Spreads the outermost loop of a nest over the cores."""
        self._set_kind(loop, LoopKind.PARALLEL)

    @primitive
    def vectorize(self, loop: LoopRef, factor: int | None = None) -> Var:
        """Runs a loop's iterations as vector lanes: all of them, or `factor` at a time."""
        if factor is not None:
            loop = self.split(loop, [None, factor])[1]
        return self._set_kind(loop, LoopKind.VECTOR)

    @primitive
    def unroll(self, loop: LoopRef) -> None:
        """Repeats the loop's body in the code."""
        self._set_kind(loop, LoopKind.UNROLLED)

    @primitive
    def bind(self, loop: LoopRef, axis: str) -> None:
        """Runs a loop on a GPU's blocks ("blockIdx.x") or on a block's threads ("threadIdx.x")."""
        if str(axis) not in (LoopKind.BLOCK.value, LoopKind.THREAD.value):
            raise ScheduleError('the axis must be "blockIdx.x" or "threadIdx.x"')
        self._set_kind(loop, LoopKind(axis))

    @primitive
    def compute_inline(self, *inlined: BlockRef) -> None:
        """Removes blocks, and computes their elements where they are read."""
        self.kernel = inlining.compute_inline(self.kernel, [self._block(b) for b in inlined])

    @primitive
    def write_out(self, block: BlockRef) -> None:
        """Makes one expression of a reduction's terms, in place of its loops. It may be inlined."""
        self.kernel = inlining.write_out(self.kernel, self._block(block))

    @primitive
    def compute_at(self, block: BlockRef, loop: LoopRef) -> None:
        """Moves a producer into a loop of its readers, to compute what each iteration needs."""
        where = self._block(block), self._loop(loop)
        self.kernel = placement.compute_at(self.kernel, *where, self._name)

    @primitive
    def reverse_compute_at(self, block: BlockRef, loop: LoopRef) -> None:
        """Moves a reader into a loop of its producer, to use what each iteration finished."""
        where = self._block(block), self._loop(loop)
        self.kernel = placement.reverse_compute_at(self.kernel, *where, self._name)

    @primitive
    def merge(self, first: LoopRef, second: LoopRef) -> None:
        """Moves the body of a later loop to the end of an earlier one of the same extent."""
        self.kernel = placement.merge(self.kernel, self._loop(first), self._loop(second))

    @primitive
    def hoist(self, block: BlockRef) -> None:
        """Moves a block's nest up, past those that it does not depend on."""
        self.kernel = placement.hoist(self.kernel, self._block(block))

    @primitive
    def rfactor(self, loops: LoopRef | Sequence[LoopRef], block: BlockRef | None = None) -> str:
        """Gives each iteration of these reduction loops a partial result. Returns the new block.

        `block` is needed only where several reduce over the loops.
        """
        chosen = self._loops(loops)
        if block is None:
            found = [b.name for b in blocks(chosen[0].stmt) if chosen[0].loop.var in b.carried]
            if len(found) != 1:
                raise ScheduleError(f"exactly one block must reduce over the loop, not {found}")
            block = found[0]
        factored = [site.loop.var for site in chosen]
        self.kernel, name = staging.rfactor(self.kernel, self._block(block), factored, self._name)
        return name

    @primitive
    def cache_read(self, block: BlockRef, source: BlockRef, along: LoopRef | None = None) -> str:
        """Makes a block read a copy of `source`. Returns the block that makes the copy.

        With `along`, only the reads that this loop moves do, and it walks the copy's last axis.
        """
        site, var = self._block(block), None if along is None else self._loop(along).loop.var
        self.kernel, name = staging.cache_read(
            self.kernel, site, str(_by_name(source)), var, self._name
        )
        return name

    @primitive
    def cache_write(self, block: BlockRef) -> str:
        """Computes a block's elements in a local buffer, then copies them. Returns that block."""
        self.kernel, name = staging.cache_write(self.kernel, self._block(block), self._name)
        return name

    @primitive
    def mirror(self, block: BlockRef, rows: int = 1, columns: int = 1) -> str:
        """Computes only the tiles of `a.T @ a` that reach the upper triangle, in a new block."""
        self.kernel, name = staging.mirror(
            self.kernel, self._block(block), rows, columns, self._name
        )
        return name

    def _set_kind(self, loop: LoopRef, kind: LoopKind) -> Var:
        site = self._loop(loop)
        self.kernel = reshaping.set_kind(self.kernel, site, kind)
        return site.loop.var

    def _sites(self) -> dict[Any, Site]:
        """Loops by variable and blocks by name."""
        if self._indexed[0] is not self.kernel:
            found = sites(self.kernel.body)
            index = {s.stmt.var if isinstance(s.stmt, For) else s.stmt.name: s for s in found}
            self._indexed = self.kernel, index
        return self._indexed[1]

    def _block(self, block: BlockRef) -> Site:
        name, known = _by_name(block), self._sites()
        if not isinstance(name, str) or name not in known:
            raise ScheduleError(unknown("block", name, [k for k in known if isinstance(k, str)]))
        return known[name]

    def _loop(self, loop: object) -> Site:
        known = self._sites()
        if isinstance(loop, Var) and loop in known:
            return known[loop]
        by_name = {key.name: site for key, site in known.items() if isinstance(key, Var)}
        if not isinstance(loop, str) or loop not in by_name:
            raise ScheduleError(unknown("loop", _by_name(loop), by_name))
        return by_name[loop]

    def _loops(self, loops: LoopRef | Sequence[LoopRef]) -> list[Site]:
        listed = loops if isinstance(loops, list | tuple) else [loops]
        if not listed:
            raise ScheduleError("give at least one loop")
        return [self._loop(loop) for loop in listed]


def kernel_of(schedule: IRSchedule) -> Kernel:
    if not isinstance(schedule, IRSchedule):
        raise OpgaugeError(f"expected an IRSchedule(graph), not a {type(schedule).__name__}")
    return schedule.kernel
