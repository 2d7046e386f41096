"""A procedure as source for Numba. Python has no jumps, so one loop chooses the next block."""

from collections.abc import Iterator

from opgauge.compiler.codegen.source import (
    TYPE_NAMES,
    SourcePrinter,
    bare,
    indented,
    memory_name,
)
from opgauge.compiler.ir.types import BOOL, DType
from opgauge.compiler.loops.control import (
    LANE,
    TABLE,
    Block,
    Branch,
    Invoke,
    Jump,
    Let,
    Procedure,
    Read,
    Register,
    Require,
    Spend,
    Statement,
    Sweep,
    Write,
)
from opgauge.compiler.loops.expr import Expr, walk

_MAX_INLINE = 60


def print_procedure(procedure: Procedure) -> str:
    """A module with the one function `task0`."""
    printer = _Printer()
    body = ["table, spent, block = address(words), int64(0), 0", "while True:"]
    for block in sorted(procedure.blocks, key=lambda b: b.number and not b.parent):
        if block.number in printer.reached:
            body += indented([f"if block == {block.number}:", *indented(printer.block(block))])
    functions = ", ".join(sorted({"address", "at", *printer.functions}))
    header = [
        "import math",
        f"from numpy import {', '.join(TYPE_NAMES)}",
        f"from opgauge.compiler.codegen.numba_library import {functions}",
    ]
    signature = "def task0(words, start, stop, scratch):"
    return "\n".join([*header, "", "", signature, *indented(body)]) + "\n"


class _Printer(SourcePrinter):
    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[Expr, str] = {TABLE: "table", LANE: "lane"}
        self.reached = {0}

    def variable(self, register: Expr) -> str:
        return self.variables.setdefault(register, f"r{len(self.variables)}")

    def computing(self, *roots: Expr) -> Iterator[str]:
        """Lines after which `value` knows the roots."""
        for root in roots:
            for term in walk(root, lambda x: x.op == "const" or x in self.text):
                text = self.spell(term)
                if len(text) > _MAX_INLINE:
                    yield self.assign(term, text)
                else:
                    self.text[term] = text

    def spell(self, term: Expr) -> str:
        args = [bare(self.value(arg)) for arg in term.args]
        match term.op:
            case "register":
                return self.variable(term)
            case "element":
                return self.loaded(
                    term.dtype, args[0], f"{args[1]} + lane * {self.value(term.args[2])}"
                )
            case "overflows":
                return self.calling(f"{term.data}_overflows", args)
            case "call":
                return self.calling(f"c_{term.data}", args)
            case "rarely":
                return f"({self.calling(f'c_{term.data}', args[2:])} if {args[0]} else {args[1]})"
        return self.compute(term)

    def calling(self, name: str, args: list[str]) -> str:
        self.functions.add(name)
        return f"{name}({', '.join(args)})"

    def item(self, dtype: DType, base: str, offset: str) -> str:
        return f"at({base}, {memory_name(dtype)})[{offset}]"

    def loaded(self, dtype: DType, base: str, offset: str) -> str:
        item = self.item(dtype, base, offset)
        return f"({item} != 0)" if dtype == BOOL else item

    def stored(self, value: Expr, base: str, offset: str) -> str:
        item = self.item(value.dtype, base, offset)
        return f"{item} = {memory_name(value.dtype)}({self.show(value)})"

    def show(self, x: Expr) -> str:
        return bare(self.value(x))

    def block(self, block: Block) -> list[str]:
        self.text.clear()
        lines = [line for statement in block.statements for line in self.statement(statement)]
        if isinstance(end := block.end, Branch):
            lines += self.computing(end.condition)
            lines += [f"if {self.show(end.condition)}:", *indented(self.jump(end.taken))]
            return [*lines, *self.jump(end.other)]
        return [*lines, *(self.jump(end) if end else ["return"])]

    def jump(self, jump: Jump) -> list[str]:
        known, target = dict(self.text), jump.target
        self.reached.add(target.number)
        lines = list(self.computing(*jump.arguments))
        if names := "".join(f"{self.variable(x)}, " for x in target.parameters):
            lines.append(f"{names}= {''.join(f'{self.show(x)}, ' for x in jump.arguments)}")
        self.text = known
        return [*lines, f"block = {target.number}", "continue"]

    def statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Let(register, value):
                yield from self.computing(value)
                yield f"{self.variable(register)} = {self.show(value)}"
            case Read(register, (base, offset, dtype, _)):
                yield from self.computing(base, offset)
                item = self.loaded(dtype, self.show(base), self.show(offset))
                yield f"{self.variable(register)} = {bare(item)}"
            case Write((base, offset, _, _), value):
                yield from self.computing(base, offset, value)
                yield self.stored(value, self.show(base), self.show(offset))
            case Require(condition, otherwise):
                yield from self.computing(condition)
                yield f"if not {self.value(condition)}:"
                yield from indented(self.jump(otherwise))
            case Spend(register, amount):
                yield from self.computing(amount)
                yield f"{self.variable(register)} = spent = spent + {self.value(amount)}"
            case Invoke(register, function, arguments):
                yield from self.computing(function, *arguments)
                words = f"({''.join(f'{self.show(x)}, ' for x in arguments)})"
                call = self.calling("invoke", [self.show(function), words])
                yield f"{self.variable(register)} = {call}"
            case Sweep():
                known = dict(self.text)
                yield from self.sweep(statement)
                self.text = known

    def sweep(self, sweep: Sweep) -> list[str]:
        count, value, target, combiner, over = sweep
        place = () if isinstance(target, Register) else target.args[:3]
        lines = list(self.computing(count, *place, *(extent for _, extent in over)))
        lanes = f"for lane in range({self.show(count)}):"
        if combiner:
            total = Register(value.dtype, 0) if place else target
            step, name = combiner.apply(total, value), self.variable(total)
            body = [*self.computing(step), f"{name} = {self.show(step)}"]
            body = body if place else [lanes, *indented(body)]
            for counter, extent in reversed(over):
                body = [
                    f"for {self.variable(counter)} in range({self.show(extent)}):",
                    *indented(body),
                ]
            body, value = [f"{name} = {self.value(combiner.identity(value.dtype))}", *body], total
        else:
            body = list(self.computing(value))
        if not place:
            return [*lines, *body]
        offset = f"{self.show(place[1])} + lane * {self.value(place[2])}"
        return [*lines, lanes, *indented([*body, self.stored(value, self.show(place[0]), offset)])]
