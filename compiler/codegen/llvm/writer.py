"""Writing the text of LLVM functions."""

import itertools
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from opgauge.compiler.ir.types import BOOL, F32, F64, DType

_MANGLED = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}
_MAX_WEIGHT = 4096


class Reg(NamedTuple):
    """An operand. `lanes` is 0 for a scalar."""

    text: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        return f"v{self.lanes}" * bool(self.lanes) + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{vector_type(self.element, self.lanes)} {self.text}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def element_type(dtype: DType) -> str:
    """16-bit floats are carried as their bits."""
    return {BOOL: "i1", F32: "float", F64: "double"}.get(dtype) or f"i{dtype.itemsize * 8}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype == BOOL else element_type(dtype)


def constant(data: bytes, dtype: DType) -> Reg:
    if dtype in (F32, F64):
        # LLVM spells both as the bits of a double.
        double = struct.pack(">d", *struct.unpack(dtype.char, data))
        return Reg(f"0x{double.hex()}", element_type(dtype))
    return integer(int.from_bytes(data, sys.byteorder, signed=True), element_type(dtype))


def integer(value: int, element: str = "i64") -> Reg:
    return Reg(str(value), element)


def integers(values: Iterable[int], element: str) -> Reg:
    return _integers(tuple(values), element)


@lru_cache(maxsize=1024)
def _integers(values: tuple[int, ...], element: str) -> Reg:
    return Reg(f"<{', '.join(f'{element} {v}' for v in values)}>", element, len(values))


class Function:
    """One function's instructions. `declarations` collects what the module must declare."""

    def __init__(self, header: str, declarations: dict[str, None]) -> None:
        self.header, self.declarations = header, declarations
        self.frame: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.numbers = itertools.count()

    def __str__(self) -> str:
        return "\n".join([f"define {self.header} #0 {{", "entry:", *self.frame, *self.lines, "}"])

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, element: str, lanes: int, instruction: str) -> Reg:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return Reg(name, element, lanes)

    def label(self) -> str:
        return f"b{next(self.numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def spread(self, *regs: Reg, lanes: int = 0) -> list[Reg]:
        """The operands with one number of lanes: scalars repeat if any is a vector."""
        lanes = max(lanes, *(reg.lanes for reg in regs))
        return [reg if reg.lanes == lanes else self._splat(reg, lanes) for reg in regs]

    def _splat(self, reg: Reg, lanes: int) -> Reg:
        if not reg.text.startswith("%"):
            return Reg(f"splat ({reg})", reg.element, lanes)
        one = self.let(reg.element, 1, f"insertelement <1 x {reg.element}> poison, {reg}, i64 0")
        return self.shuffle(one, [0] * lanes)

    def shuffle(self, first: Reg, picks: Sequence[int], second: Reg | None = None) -> Reg:
        other = second or first._replace(text="poison")
        mask = integers(picks, "i32")
        return self.let(first.element, len(picks), f"shufflevector {first}, {other}, {mask}")

    def fenced(self, x: Reg) -> Reg:
        """A vector of floats, such that LLVM does not see how it was made."""
        return self.call(f"llvm.arithmetic.fence.{x.suffix}", x, x) if x.lanes else x

    def resize(self, x: Reg, lanes: int) -> Reg:
        """A vector cut short, or filled up with zeros. A scalar stays as it is."""
        if x.lanes in (0, lanes):
            return x
        picks = [min(lane, x.lanes) for lane in range(lanes)]
        return self.shuffle(x, picks, x._replace(text="zeroinitializer"))

    def lane(self, vector: Reg, position: Reg) -> Reg:
        return self.let(vector.element, 0, f"extractelement {vector}, {position}")

    def binary(self, op: str, a: Reg, b: Reg) -> Reg:
        if a.lanes != b.lanes:
            a, b = self.spread(a, b)
        element = "i1" if op[1:4] == "cmp" else a.element
        return self.let(element, a.lanes, f"{op} {a}, {b.text}")

    def convert(self, op: str, x: Reg, element: str) -> Reg:
        return self.let(element, x.lanes, f"{op} {x} to {vector_type(element, x.lanes)}")

    def select(self, condition: Reg, a: Reg, b: Reg) -> Reg:
        a, b = self.spread(a, b, lanes=condition.lanes)
        return self.let(a.element, a.lanes, f"select {condition}, {a}, {b}")

    def any(self, mask: Reg) -> Reg:
        if not mask.lanes:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.suffix}", integer(0, "i1"), mask)

    def offset(self, pointer: Reg, element: str, index: Reg) -> Reg:
        if index.text == "0":
            return pointer
        return self.let("ptr", index.lanes, f"getelementptr {element}, {pointer}, {index}")

    def call(self, function: str, result: Reg | None, *args: Reg) -> Reg:
        """Calls an external function. `result` gives only the type that it returns."""
        returns = result.type if result else "void"
        self.declarations[f"declare {returns} @{function}({', '.join(a.type for a in args)})"] = (
            None
        )
        instruction = f"call {returns} @{function}({', '.join(map(str, args))})"
        if result:
            return self.let(result.element, result.lanes, instruction)
        self.do(instruction)
        return Reg("", "void")

    def branch(self, condition: Reg, taken: str, other: str, odds: tuple[int, int]) -> None:
        """The register allocator favours the code that `odds` say will run most."""
        weights = ", ".join(f"i32 {min(max(n, 1), _MAX_WEIGHT)}" for n in odds)
        targets = f"label %{taken}, label %{other}"
        self.do(f'br {condition}, {targets}, !prof !{{!"branch_weights", {weights}}}')

    @contextmanager
    def loop(self, start: Reg, stop: Reg, trips: int) -> Iterator[Reg]:
        """A loop of about `trips` steps over `range(start, stop)`, which must not be empty."""
        head, done, before = self.label(), self.label(), self.block
        self.do(f"br label %{head}")
        self.start(head)
        phi = len(self.lines)
        counter = self.let("i64", 0, f"phi i64 [{start.text}, %{before}]")
        yield counter
        following = self.binary("add nsw", counter, integer(1))
        self.lines[phi] += f", [{following.text}, %{self.block}]"
        self.branch(self.binary("icmp ne", following, stop), head, done, (trips - 1, 1))
        self.start(done)

    @contextmanager
    def when(self, condition: Reg, *, is_rare: bool = False) -> Iterator[None]:
        taken, done = self.label(), self.label()
        self.branch(condition, taken, done, (1, _MAX_WEIGHT if is_rare else 1))
        self.start(taken)
        yield
        self.do(f"br label %{done}")
        self.start(done)

    def stack(self, element: str, count: int, alignment: int) -> Reg:
        """Memory in the function's frame. LLVM turns it into registers only in the entry block."""
        name = f"%v{next(self.numbers)}"
        self.frame.append(f"  {name} = alloca [{count} x {element}], align {alignment}")
        return Reg(name, "ptr")
