"""The LLVM spelling of each primitive, on scalars and vectors alike."""

from collections.abc import Sequence

from opgauge.compiler.codegen.llvm.writer import Function, Reg, constant, element_type, integer
from opgauge.compiler.ir.types import F32, I32, DType
from opgauge.compiler.loops.expr import Expr, const, walk

# For floats, signed integers, and unsigned integers or booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{op: (op, op, op) for op in ("and", "or", "xor")},
}
_INTRINSICS = {"abs": "fabs", "popcount": "ctpop"}


def emit_formula(out: Function, root: Expr, parameters: Sequence[Reg]) -> Reg:
    """An expression over constants and numbered placeholders."""
    known: dict[Expr, Reg] = {}
    for term in walk(root):
        if term.op == "placeholder":
            known[term] = parameters[term.data]
        elif term.op == "const":
            known[term] = constant(term.data, term.dtype)
        else:
            known[term] = emit_scalar(out, term, [known[arg] for arg in term.args])
    return known[root]


def emit_scalar(out: Function, term: Expr, args: Sequence[Reg]) -> Reg:
    op, source = term.op, term.args[0].dtype
    if op == "div" and source.kind == "f" and term.args[1].op != "const":
        # LLVM takes 0 / 0 for 0 in lanes that it knows, such as padding, and then drops their mask.
        return out.fenced(out.binary("fdiv", *args))
    if op == "mul" and source.kind == "f" and (two := const(2, source)) in term.args:
        # LLVM would add instead, though a stencil has the adders full and the multipliers idle.
        args = [out.fenced(x) if arg is two else x for arg, x in zip(term.args, out.spread(*args))]
    if op in _BINARY:
        return out.binary(_BINARY[op][{"f": 0, "i": 1}.get(source.kind, 2)], *args)
    x = args[0]
    match op:
        case "select":
            return out.select(*args)
        case "not":
            return out.binary("xor", x, integer(-1, x.element))
        case "neg" if source.kind == "f":
            return out.let(x.element, x.lanes, f"fneg {x}")
        case "neg":
            return out.binary("sub", integer(0, x.element), x)
        case "cast":
            return _cast(out, x, source, term.dtype)
        case "bitcast":
            return out.convert("bitcast", x, element_type(term.dtype))
        case "clz":
            return out.call(f"llvm.ctlz.{x.suffix}", x, x, integer(0, "i1"))
        case "call" if term.data == "from_half":
            return out.convert("fpext", out.convert("bitcast", x, "half"), "float")
        case "call" if term.data == "to_half":
            return out.convert("bitcast", out.convert("fptrunc", x, "half"), "i16")
        case "call" if term.data == "ldexp":
            x, n = out.spread(x, _cast(out, args[1], term.args[1].dtype, I32))
            return out.call(f"llvm.ldexp.{x.suffix}.{n.suffix}", x, x, n)
        case "call":
            return _libm(out, term, args, None, None)
        case "rarely":
            return _libm(out, term, args[2:], *args[:2])
    args = out.spread(*args)
    return out.call(f"llvm.{_INTRINSICS.get(op, op)}.{args[0].suffix}", args[0], *args)


def _cast(out: Function, x: Reg, source: DType, target: DType) -> Reg:
    element, signed = element_type(target), "s" if source.kind == "i" else "u"
    if element == x.element:
        return x
    wider = target.itemsize > source.itemsize or x.element == "i1"
    if source.kind == target.kind == "f":
        op = "fpext" if wider else "fptrunc"
    elif source.kind == "f":
        op = "fptosi" if target.kind == "i" else "fptoui"
    elif target.kind == "f":
        op = f"{signed}itofp"
    else:
        op = {"s": "sext", "u": "zext"}[signed] if wider else "trunc"
    return out.convert(op, x, element)


def _libm(
    out: Function, term: Expr, args: Sequence[Reg], needed: Reg | None, usual: Reg | None
) -> Reg:
    """Calls the C library lane by lane: always, or only if `needed` holds in some lane."""
    name = term.data + "f" * (term.dtype == F32)
    if needed is None or usual is None:
        return _each_lane(out, name, out.spread(*args))
    needed, usual, *args = out.spread(needed, usual, *args)
    anywhere = out.any(needed)
    before = out.block
    with out.when(anywhere, is_rare=True):
        mended, last = out.select(needed, _each_lane(out, name, args), usual), out.block
    phi = f"phi {usual.type} [{usual.text}, %{before}], [{mended.text}, %{last}]"
    return out.let(usual.element, usual.lanes, phi)


def _each_lane(out: Function, name: str, args: Sequence[Reg]) -> Reg:
    x = args[0]
    if not x.lanes:
        return out.call(name, x, *args)
    slots = [out.stack(x.element, x.lanes, 8) for _ in args]
    for arg, slot in zip(args, slots):
        out.do(f"store {arg}, {slot}, align 8")
    with out.loop(integer(0), integer(x.lanes), x.lanes) as lane:
        pointers = [out.offset(slot, x.element, lane) for slot in slots]
        scalars = [out.let(x.element, 0, f"load {x.element}, {p}") for p in pointers]
        out.do(f"store {out.call(name, scalars[0], *scalars)}, {pointers[0]}")
    return out.let(x.element, x.lanes, f"load {x.type}, {slots[0]}, align 8")
