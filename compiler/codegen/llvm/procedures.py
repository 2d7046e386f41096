"""A procedure as an LLVM function. Its sweeps are vectors already; LLVM optimises the rest."""

from collections import defaultdict
from collections.abc import Sequence

from opgauge.compiler.codegen.llvm.scalars import emit_scalar
from opgauge.compiler.codegen.llvm.sweeps import Sweeper
from opgauge.compiler.codegen.llvm.writer import (
    Function,
    Reg,
    constant,
    element_type,
    integer,
    memory_type,
)
from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.loops.control import (
    TABLE,
    WORD,
    Block,
    Branch,
    Invoke,
    Jump,
    Let,
    Place,
    Procedure,
    Read,
    Require,
    Spend,
    Statement,
    Sweep,
    Write,
)
from opgauge.compiler.loops.expr import Expr, walk
from opgauge.compiler.loops.integers import FORMS, bounds

_RARE = (1, 4096)
_ALIGNED = '!{!"llvm.loop.align", i32 64}'


def emit_procedure(procedure: Procedure, vector_bytes: int) -> str:
    """A module with the one function `task0`."""
    declarations: dict[str, None] = {}
    out = Function("void @task0(ptr %table, i64 %start, i64 %stop, ptr %scratch)", declarations)
    emitter = _Emitter(out, vector_bytes)
    emitter.emit(procedure)
    # The C library is called as it is: LLVM would put `x * x` for `pow(x, 2)`, which can differ.
    pure = [x + " #1" * (x.startswith("declare") and "@llvm." not in x) for x in declarations]
    # LLVM's own vector loops have no masks, and with 512 bits would leave too much over.
    widths = f'"prefer-vector-width"="256" "min-legal-vector-width"="{vector_bytes * 8}"'
    attributes = [
        f"attributes #0 = {{ nounwind {widths} }}",
        "attributes #1 = { nobuiltin nounwind willreturn memory(none) }",
    ]
    return "\n".join([str(out), *pure, *attributes, *emitter.scopes()]) + "\n"


class _Emitter:
    def __init__(self, out: Function, vector_bytes: int) -> None:
        self.out, self.vector_bytes = out, vector_bytes
        self.registers: dict[Expr, Reg] = {}
        self.values: dict[Expr, Reg] = {}  # what has been computed on the way to this block
        self.incoming: dict[Block, list[tuple[str, list[Reg]]]] = defaultdict(list)
        self.regions: dict[int | str | None, int] = {"table": 0, None: 1}
        self.spent = out.stack("i64", 1, 8)

    def emit(self, procedure: Procedure) -> None:
        out = self.out
        self.registers[TABLE] = out.convert("ptrtoint", Reg("%table", "ptr"), "i64")
        out.do(f"store i64 0, {self.spent}")
        out.do(f"br {self.label(Jump(procedure.blocks[0]))}")
        computed: dict[Block | None, dict[Expr, Reg]] = {None: {}}
        phis = {}
        # A block with no parent is a way out, and may use registers of blocks made after it.
        for block in sorted(procedure.blocks, key=lambda b: b.number and not b.parent):
            if block not in self.incoming:
                continue
            out.start(f"block{block.number}")
            phis[block] = len(out.lines)
            for register in block.parameters:
                kind = element_type(register.dtype)
                self.registers[register] = out.let(kind, 0, f"phi {kind} ")
            self.values = computed[block] = dict(computed[block.parent])
            for statement in block.statements:
                self.statement(statement)
            self.end(block.end, goes_back=isinstance(block.end, Jump) and block.end.target in phis)
        for block, first in phis.items():
            for n in range(len(block.parameters)):
                pairs = (f"[{args[n].text}, %{source}]" for source, args in self.incoming[block])
                out.lines[first + n] += ", ".join(pairs)

    def label(self, jump: Jump) -> str:
        self.incoming[jump.target].append((self.out.block, self.arguments(jump.arguments)))
        return f"label %block{jump.target.number}"

    def arguments(self, values: Sequence[Expr]) -> list[Reg]:
        return [self.value(x) for x in values]

    def end(self, end: Jump | Branch | None, goes_back: bool) -> None:
        if isinstance(end, Branch):
            condition = self.value(end.condition)
            targets = [self.label(jump).partition("%")[2] for jump in (end.taken, end.other)]
            if end.is_rare:
                self.out.branch(condition, targets[0], targets[1], _RARE)
            else:
                self.out.do(f"br {condition}, label %{targets[0]}, label %{targets[1]}")
        elif end:
            self.arguments(end.arguments)  # which may start another block
            self.out.do(f"br {self.label(end)}{self.aligned(end.target) if goes_back else ''}")
        else:
            # Else LLVM joins the ways out, and sets up their differences inside the loops.
            self.out.declarations["declare void @llvm.sideeffect()"] = None
            self.out.do("call void @llvm.sideeffect() nomerge")
            self.out.do("ret void")

    def aligned(self, head: Block) -> str:
        """A short loop that lies across two cache lines can take half as long again."""
        name = f"!{1_000_000 + head.number}"
        self.out.declarations[f"{name} = distinct !{{{name}, {_ALIGNED}}}"] = None
        return f", !llvm.loop {name}"

    def statement(self, statement: Statement) -> None:
        out = self.out
        match statement:
            case Let(register, value):
                self.registers[register] = self.value(value)
            case Read(register, place):
                kind = memory_type(place.dtype)
                low, high = register.bounds
                span = f", !range !{{i64 {low}, i64 {high + 1}}}" * (high < WORD[1])
                x = out.let(kind, 0, f"load {kind}, {self.access(place)}{span}")
                is_flag = place.dtype == BOOL
                self.registers[register] = out.binary("icmp ne", x, integer(0)) if is_flag else x
            case Write(place, value):
                x = self.value(value)
                x = out.convert("zext", x, "i8") if place.dtype == BOOL else x
                out.do(f"store {x}, {self.access(place)}")
            case Require(condition, otherwise):
                holds, following = self.value(condition), out.label()
                out.branch(holds, following, self.label(otherwise).partition("%")[2], _RARE[::-1])
                out.start(following)
            case Spend(register, amount):
                before = out.let("i64", 0, f"load i64, {self.spent}")
                self.registers[register] = out.binary("add", before, self.value(amount))
                out.do(f"store {self.registers[register]}, {self.spent}")
            case Invoke(register, function, arguments):
                address, *args = self.arguments([function, *arguments])
                callee = out.convert("inttoptr", address, "ptr").text
                text = f"call i32 {callee}({', '.join(map(str, args))})"
                self.registers[register] = out.let("i32", 0, text)
            case Sweep():
                if result := Sweeper(out, statement, self.value, self.vector_bytes).emit():
                    self.registers[statement.target] = result

    def access(self, place: Place) -> str:
        out, is_table = self.out, place.base is TABLE
        base = Reg("%table", "ptr")
        base = base if is_table else out.convert("inttoptr", self.value(place.base), "ptr")
        step = f"getelementptr inbounds {memory_type(place.dtype)}, {base}"
        pointer = out.let("ptr", 0, f"{step}, {self.value(place.offset)}")
        n = self.regions.setdefault("table" if is_table else place.region, len(self.regions))
        scopes = f"!alias.scope !{3 * n + 2}, !noalias !{3 * n + 3}"
        return f"{pointer}, align {place.dtype.itemsize}, {scopes}"

    def scopes(self) -> list[str]:
        """For each region: its scope, a list of that alone, and a list of those apart from it."""
        lines = ["!0 = distinct !{!0}"]
        for n in self.regions.values():
            apart = [
                m for m in self.regions.values() if m != n and (0 in (m, n) or 1 not in (m, n))
            ]
            lines += [
                f"!{3 * n + 1} = distinct !{{!{3 * n + 1}, !0}}",
                f"!{3 * n + 2} = !{{!{3 * n + 1}}}",
                f"!{3 * n + 3} = !{{{', '.join(f'!{3 * m + 1}' for m in apart)}}}",
            ]
        return lines

    def value(self, root: Expr) -> Reg:
        out, values = self.out, self.values
        for term in walk(root, values.__contains__):
            if term.op == "register":
                values[term] = self.registers[term]
            elif term.op == "const":
                values[term] = constant(term.data, term.dtype)
            elif term.op in FORMS and term.dtype == I64 and bounds(term) != WORD:
                values[term] = out.binary(f"{term.op} nsw", *(values[arg] for arg in term.args))
            elif term.op == "overflows":
                name, pair = f"llvm.s{term.data}.with.overflow.i64", Reg("", "{i64, i1}")
                both = out.call(name, pair, *(values[arg] for arg in term.args))
                values[term] = out.let("i1", 0, f"extractvalue {both}, 1")
            else:
                values[term] = emit_scalar(out, term, [values[arg] for arg in term.args])
        return values[root]
