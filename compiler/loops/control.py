"""Code whose control flow and extents are known only at run time: basic blocks over registers.

A procedure takes one pointer, `TABLE`. Its inputs are the words from there up, and all that it
hands back is in the words below.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from opgauge.compiler.ir.types import I64, DType
from opgauge.compiler.loops.arithmetic import Combiner
from opgauge.compiler.loops.complexes import joined, part_dtypes, parts
from opgauge.compiler.loops.expr import TRUE, Expr, const, intern

Bounds: TypeAlias = tuple[int, int]
WORD: Bounds = (-(2**63), 2**63 - 1)
ZERO, ONE = const(0, I64), const(1, I64)


class Register(Expr):
    """A value that is set in one place, in the block numbered `block`."""

    __slots__ = ("block", "bounds")

    def __init__(self, dtype: DType, block: int, bounds: Bounds = WORD) -> None:
        super().__init__("register", dtype, (), None)
        self.leaves, self.block, self.bounds = frozenset({self}), block, bounds


TABLE = Register(I64, 0)
LANE = Register(I64, 0)  # the position in a sweep


class Place(NamedTuple):
    """Element `offset` from the address `base`. Places in different regions never overlap."""

    base: Expr
    offset: Expr
    dtype: DType
    region: int | None = None  # None may be any region, though not the table

    @property
    def parts(self) -> list[Place]:
        if self.dtype.kind != "c":
            return [self]
        kinds = enumerate(part_dtypes(self.dtype))
        return [self._replace(offset=self.offset * 2 + n, dtype=dtype) for n, dtype in kinds]


def word(number: Expr | int, dtype: DType = I64) -> Place:
    scale = 8 // dtype.itemsize
    offset = number * scale if isinstance(number, Expr) else const(number * scale, I64)
    return Place(TABLE, offset, dtype)


def element(place: Place, stride: Expr) -> Expr:
    """In a sweep, what lies `LANE` strides on from `place`."""
    if place.dtype.kind == "c":
        twice = const(2 * stride.number, I64) if stride.op == "const" else stride * 2
        return joined(*(element(part, twice) for part in place.parts))
    return intern(Expr, "element", place.dtype, (place.base, place.offset, stride, LANE))


class Jump(NamedTuple):
    target: Block
    arguments: tuple[Expr, ...] = ()


class Branch(NamedTuple):
    condition: Expr
    taken: Jump
    other: Jump
    is_rare: bool = False


class Let(NamedTuple):
    register: Register
    value: Expr


class Read(NamedTuple):
    register: Register
    place: Place


class Write(NamedTuple):
    place: Place
    value: Expr


class Require(NamedTuple):
    """Goes on only if `condition` holds, which it nearly always does."""

    condition: Expr
    otherwise: Jump


class Spend(NamedTuple):
    """Adds to the procedure's one counter, which starts at 0. `register` gets the new total."""

    register: Register
    amount: Expr


class Invoke(NamedTuple):
    """Calls the C function at an address. It takes words, and returns an `int`."""

    register: Register
    function: Expr
    arguments: tuple[Expr, ...]


class Sweep(NamedTuple):
    """A vector loop: `value` for each `LANE` below `extent`, in order.

    Each goes to the `element` that is the target. With a `combiner`, the values for all the
    counters `over` are first folded into one, and if the target is a register, so are the lanes.
    """

    extent: Expr
    value: Expr
    target: Expr
    combiner: Combiner | None = None
    over: tuple[tuple[Register, Expr], ...] = ()  # each counter, and its extent


Statement: TypeAlias = Let | Read | Write | Require | Spend | Invoke | Sweep


@dataclass(eq=False)
class Block:
    """`parent` has run to its end whenever this starts. With no `end`, the procedure returns."""

    number: int
    parent: Block | None
    parameters: list[Register] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    end: Jump | Branch | None = None
    required: set[Expr] = field(default_factory=set)

    def ancestors(self) -> Iterator[Block]:
        """Itself first."""
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def parameter(self, dtype: DType, bounds: Bounds = WORD) -> Register:
        self.parameters.append(Register(dtype, self.number, bounds))
        return self.parameters[-1]


class Procedure:
    """Blocks in an order in which each follows its parent. Statements are added to `block`."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.block = self.new_block(None)
        self.words_below = 0

    def new_block(self, parent: Block | None) -> Block:
        self.blocks.append(Block(len(self.blocks), parent))
        return self.blocks[-1]

    def reserve(self, count: int) -> int:
        """The first of `count` new words of the table."""
        self.words_below += count
        return -self.words_below

    def register(self, dtype: DType, bounds: Bounds = WORD) -> Register:
        return Register(dtype, self.block.number, bounds)

    def add(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    def let(self, value: Expr, bounds: Bounds) -> Register:
        self.add(Let(register := self.register(value.dtype, bounds), value))
        return register

    def read(self, place: Place, bounds: Bounds = WORD) -> Expr:
        reads = [Read(self.register(part.dtype, bounds), part) for part in place.parts]
        self.block.statements += reads
        return joined(*(read.register for read in reads))

    def write(self, place: Place, value: Expr) -> None:
        self.block.statements += map(Write, place.parts, parts(value))

    def spend(self, amount: Expr) -> Register:
        self.add(Spend(total := self.register(I64), amount))
        return total

    def knows(self, condition: Expr) -> bool:
        return condition is TRUE or any(condition in b.required for b in self.block.ancestors())

    def require(self, condition: Expr, otherwise: Jump) -> None:
        self.block.required.add(condition)
        self.add(Require(condition, otherwise))

    def go_on(self) -> Block:
        """Ends the block, and starts the one that follows it."""
        self.block.end = Jump(following := self.new_block(self.block))
        self.block = following
        return following

    def fork(self, condition: Expr, is_rare: bool = False) -> tuple[Block, Block]:
        """Ends the block. The first of the new ones runs if `condition` holds."""
        taken, other = self.new_block(self.block), self.new_block(self.block)
        self.block.end = Branch(condition, Jump(taken), Jump(other), is_rare)
        return taken, other

    def meeting(self, blocks: Sequence[Block]) -> Block:
        """A new block that only `blocks` will jump to."""
        shared = set.intersection(*(set(block.ancestors()) for block in blocks))
        return self.new_block(max(shared, key=lambda block: block.number))

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        current, self.block = self.block, block
        try:
            yield
        finally:
            self.block = current

    @contextmanager
    def rarely(self, condition: Expr) -> Iterator[None]:
        self.block, other = self.fork(condition, is_rare=True)
        yield
        self.join(other)

    def join(self, other: Block) -> None:
        done = self.meeting([self.block, other])
        self.block.end = other.end = Jump(done)
        self.block = done

    @contextmanager
    def repeat(self, count: Expr, carried: list[Expr] | None = None) -> Iterator[Register]:
        """A loop over `range(count)`. The body updates `carried`, which then has its results."""
        carried = [] if carried is None else carried
        head = self.new_block(self.block)
        self.block.end, self.block = Jump(head, (ZERO, *carried)), head
        counter = head.parameter(I64, (0, 2**62))
        current = carried[:] = [head.parameter(x.dtype) for x in carried]
        self.block, done = self.fork(counter < count)
        yield counter
        self.block.end, self.block = Jump(head, (counter + 1, *carried)), done
        carried[:] = current
