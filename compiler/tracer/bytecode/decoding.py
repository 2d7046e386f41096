"""CPython's bytecode as a few steps of our own. No other module knows one version from another.

Between instructions, the tracer's stack is exactly CPython's, so CPython can take over at any one.
"""

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple

from opgauge.compiler.tracer.bytecode import primitives

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 14)
# From 3.14 on, NumPy reuses a temporary only if it is on the stack, and so not inside `sum`.
BUILTINS_REUSE = VERSION < (3, 14)
# Where a call's empty `self` slot lies: under the callable, or over it.
_NULL_POSITION = int(VERSION >= (3, 13))
_RESUMABLE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
# Code that uses one of these names may look at its own frame, which tracing does not keep.
_INTROSPECTION = frozenset(
    {"locals", "vars", "dir", "eval", "exec", "breakpoint", "set_trace"}
    | {"_getframe", "currentframe", "f_locals", "evaluate", "query"}
)

_ARITHMETIC = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "@": "matmul",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "lshift",
    ">>": "rshift",
}
_OTHERS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge", "[]": "getitem"}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{sign: getattr(operator, f"__{name}__") for sign, name in (_ARITHMETIC | _OTHERS).items()},
    **{f"{sign}=": getattr(operator, f"__i{name}__") for sign, name in _ARITHMETIC.items()},
}
_CONVERSIONS = (None, str, repr, ascii)
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_FUNCTION_PARTS = {
    16: "__annotate__",
    8: "__closure__",
    4: "__annotations__",
    2: "__kwdefaults__",
    1: "__defaults__",
}
_JUMPS = frozenset(dis.hasjrel)
_PREFIXES = ("EXTENDED_ARG", "PRECALL", "KW_NAMES")
_SUFFIXES = ("CALL_KW", "SET_FUNCTION_ATTRIBUTE")


class Literal(NamedTuple):
    value: Any


class Apply(NamedTuple):
    """Calls `function`. An operand is a literal or a negative position on the stack."""

    function: Callable[..., Any]
    operands: tuple[int | Literal, ...]
    pops: int
    results: int | None = None  # None: push what it returns. Otherwise, push that many items of it.
    null: int | None = None  # where among the results an empty slot goes


class Call(NamedTuple):
    """Arguments lie over two slots, which hold the callable and either `self` or nothing."""

    arguments: int
    keywords: tuple[str, ...] = ()
    starred: bool = False  # the arguments are one sequence, and perhaps one mapping


class Branch(NamedTuple):
    on_none: bool  # tests `is None` instead of truth
    when: bool
    keeps: bool = False  # the value stays on the stack if the jump is taken


class Step(NamedTuple):
    name: str
    arg: Any = None


class Handler(NamedTuple):
    """An entry of the exception table, in bytes."""

    start: int
    end: int
    target: int
    depth: int
    lasti: bool


class Instruction(NamedTuple):
    steps: tuple[Step, ...]
    offset: int
    line: int
    target: int | None  # the index of the instruction that it may jump to
    handler: Handler | None


@dataclass(frozen=True, eq=False)
class Listing:
    code: CodeType
    instructions: tuple[Instruction, ...]
    handlers: tuple[Handler, ...]
    slots: tuple[str, ...]  # locals and cells; free variables follow them
    first: int  # earlier instructions set up the frame, and cannot be stopped at
    refusal: str | None  # why it cannot be traced

    @cached_property
    def live(self) -> list[int]:
        """Before each instruction, a bit for each slot whose value may still be read."""
        indices = {each.offset: i for i, each in enumerate(self.instructions)}
        cells = sum(1 << i for i, name in enumerate(self.slots) if name in self.code.co_cellvars)
        cells |= uses_super(self.code)  # which reads the first argument from the frame
        if "resize" in self.code.co_names:  # which refuses an array that another variable holds
            cells = (1 << len(self.slots)) - 1
        live, previous = [cells] * (len(self.instructions) + 1), None
        while live != previous:
            previous = live.copy()
            for index, each in reversed(list(enumerate(self.instructions))):
                ends = any(step.name in ("jump", "return") for step in each.steps)
                bits = 0 if ends else live[index + 1]
                bits |= 0 if each.target is None else live[each.target]
                for name, slot in reversed(each.steps):
                    if name == "store":
                        bits &= ~(1 << slot)
                    elif name in ("load", "take", "delete"):
                        bits |= 1 << slot
                caught = live[indices[each.handler.target]] if each.handler else 0
                live[index] = bits | caught | cells
        return live


def uses_super(code: CodeType) -> bool:
    return "__class__" in code.co_freevars and code.co_argcount > 0


def decode(code: CodeType) -> Listing:
    return _decode(code, id(code))  # code objects from different files can be equal


@lru_cache(maxsize=256)
def _decode(code: CodeType, identity: int) -> Listing:
    groups = _groups(dis.get_instructions(code))
    indices = {each.offset: i for i, group in enumerate(groups) for each in group}
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    handlers = tuple(Handler(e.start, e.end, e.target, e.depth, e.lasti) for e in entries)
    covering = {offset: each for each in handlers for offset in range(each.start, each.end, 2)}
    instructions, line = [], code.co_firstlineno
    for group in groups:
        last = group[-1]
        line = (last.positions and last.positions.lineno) or line
        target = indices[last.argval] if last.opcode in _JUMPS else None
        if target is not None and last.opname == "FOR_ITER":
            target += (VERSION >= (3, 12)) + (VERSION >= (3, 13))  # past what pops the iterator
        steps = _steps(last, ()) if len(group) == 1 else _group_steps(group, code)
        handler = covering.get(last.offset)
        instructions.append(Instruction(tuple(steps), group[0].offset, line, target, handler))
    slots = (*code.co_varnames, *(n for n in code.co_cellvars if n not in code.co_varnames))
    first = next(i for i, group in enumerate(groups) if group[-1].opname == "RESUME") + 1
    return Listing(code, tuple(instructions), handlers, slots, first, _refusal(code))


def _refusal(code: CodeType) -> str | None:
    if code.co_flags & _RESUMABLE:
        return "it is asynchronous"
    for name in sorted(_INTROSPECTION.intersection(code.co_names)):
        return f"it uses {name}, which may look at its frame"
    return None


def _groups(raw: Iterable[dis.Instruction]) -> list[list[dis.Instruction]]:
    """Runs of instructions that cannot be stopped in the middle."""
    groups: list[list[dis.Instruction]] = []
    group = []
    for each in raw:
        group.append(each)
        if each.opname in _SUFFIXES:
            groups[-1] += group
            group = []
        elif each.opname not in _PREFIXES:
            groups.append(group)
            group = []
    return groups


def _group_steps(group: Sequence[dis.Instruction], code: CodeType) -> list[Step]:
    named = (x for x in group[:-1] if x.opname in ("KW_NAMES", "LOAD_CONST"))
    keywords = next((code.co_consts[x.arg or 0] for x in named), ())
    acting = [x for x in group if "FUNCTION" in x.opname] or group[-1:]
    return [step for x in acting for step in _steps(x, keywords)]


def _apply(function: Callable[..., Any], pops: int, *first: Any, **more: Any) -> list[Step]:
    """Calls `function` on the literals `first`, then on all that it pops."""
    return [Step("apply", Apply(function, (*map(Literal, first), *range(-pops, 0)), pops, **more))]


def _effect(function: Callable[..., Any], pops: int, *operands: int | Literal) -> list[Step]:
    return [Step("apply", Apply(function, operands, pops, results=0))]


def _steps(raw: dis.Instruction, keywords: tuple[str, ...]) -> list[Step]:
    name, arg, value = raw.opname.replace("_BORROW", ""), raw.arg or 0, raw.argval
    if name.startswith("POP_JUMP_"):
        when = name.endswith(("IF_TRUE", "IF_NONE"))
        return [Step("branch", Branch(name.endswith("NONE"), when))]
    match name:
        case "NOP" | "RESUME" | "NOT_TAKEN" | "COPY_FREE_VARS":
            return []
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            return [Step("load", arg)]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            first, _, second, _ = name.lower().split("_")
            return [Step(first, arg >> 4), Step(second, arg & 15)]
        case "STORE_FAST" | "DELETE_FAST":
            return [Step(name.lower().removesuffix("_fast"), arg)]
        case "LOAD_FAST_AND_CLEAR":
            return [Step("take", arg)]
        case (
            "MAKE_CELL" | "LOAD_DEREF" | "STORE_DEREF" | "COPY" | "SWAP" | "FOR_ITER" | "DICT_MERGE"
        ):
            return [Step(name.lower(), arg)]
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [Step("constant", value)]
        case "LOAD_COMMON_CONSTANT":
            return [Step("constant", _COMMON_CONSTANTS[arg])]
        case "LOAD_GLOBAL":
            steps = [Step("load_global", value)]
            if arg & 1:
                steps.insert(_NULL_POSITION, Step("null"))
            return steps
        case "STORE_GLOBAL" | "DELETE_GLOBAL":
            return [Step(name.lower(), value)]
        case "IMPORT_NAME" | "IMPORT_FROM":
            return [Step(name.lower(), value)]
        case "PUSH_NULL":
            return [Step("null")]
        case "POP_TOP" | "POP_ITER":
            return [Step("pop")]
        case "RETURN_VALUE":
            return [Step("return")]
        case "RETURN_CONST":
            return [Step("constant", value), Step("return")]
        case "RETURN_GENERATOR":
            return [Step("constant", None)]
        case "YIELD_VALUE":
            return [Step("yield"), Step("constant", None)]
        case "JUMP_FORWARD" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
            return [Step("jump")]
        case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
            return [Step("branch", Branch(False, "TRUE" in name, keeps=True))]
        case "CALL" | "CALL_KW":
            return [Step("call", Call(arg, keywords))]
        case "CALL_FUNCTION_EX":
            return [Step("call", Call(2 if VERSION >= (3, 14) else 1 + (arg & 1), starred=True))]
        case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":
            parts = [Step("function_part", p) for bit, p in _FUNCTION_PARTS.items() if arg & bit]
            return [Step("function"), *parts] if name == "MAKE_FUNCTION" else parts
    return _as_call(name, arg, raw) or [Step("unsupported", raw.opname)]


def _as_call(name: str, arg: int, raw: dis.Instruction) -> list[Step] | None:
    value, under = raw.argval, -arg - 1
    match raw.argrepr if name == "CALL_INTRINSIC_1" else name:
        case "BINARY_OP":
            return _apply(OPERATORS[raw.argrepr], 2)
        case "COMPARE_OP" if raw.argrepr.startswith("bool("):
            return _apply(primitives.holds, 2, OPERATORS[value])
        case "COMPARE_OP":
            return _apply(OPERATORS[value], 2)
        case "IS_OP":
            return _apply(operator.is_not if arg else operator.is_, 2)
        case "CONTAINS_OP":
            function = primitives.lacks if arg else operator.contains
            return [Step("apply", Apply(function, (-1, -2), 2))]
        case "UNARY_NEGATIVE":
            return _apply(operator.neg, 1)
        case "UNARY_POSITIVE" | "INTRINSIC_UNARY_POSITIVE":
            return _apply(operator.pos, 1)
        case "UNARY_INVERT":
            return _apply(operator.invert, 1)
        case "UNARY_NOT":
            return _apply(operator.not_, 1)
        case "TO_BOOL":
            return _apply(bool, 1)
        case "GET_ITER":
            return _apply(iter, 1)
        case "LIST_TO_TUPLE" | "INTRINSIC_LIST_TO_TUPLE":
            return _apply(tuple, 1)
        case "BINARY_SUBSCR":
            return _apply(operator.getitem, 2)
        case "BINARY_SLICE":
            return _apply(primitives.get_slice, 3)
        case "STORE_SUBSCR":
            return _effect(operator.setitem, 3, -2, -1, -3)
        case "STORE_SLICE":
            return _apply(primitives.set_slice, 4, results=0)
        case "DELETE_SUBSCR":
            return _apply(operator.delitem, 2, results=0)
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = name == "LOAD_METHOD" or (VERSION >= (3, 12) and arg & 1)
            null = _NULL_POSITION if is_method else None
            return [Step("apply", Apply(getattr, (-1, Literal(value)), 1, null=null))]
        case "LOAD_SUPER_ATTR":
            null = _NULL_POSITION if arg & 1 else None
            return _apply(primitives.super_attribute, 3, value, null=null)
        case "STORE_ATTR":
            return _effect(setattr, 2, -1, Literal(value), -2)
        case "DELETE_ATTR":
            return _effect(delattr, 1, -1, Literal(value))
        case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SET" | "BUILD_STRING":
            return _apply(getattr(primitives, name.lower()), arg)
        case "BUILD_SLICE":
            return _apply(slice, arg)
        case "BUILD_MAP":
            return _apply(primitives.build_dict, 2 * arg)
        case "BUILD_CONST_KEY_MAP":
            operands = (-1, *range(under, -1))
            return [Step("apply", Apply(primitives.build_keyed_dict, operands, arg + 1))]
        case "LIST_EXTEND":
            return _effect(primitives.extend_list, 1, under, -1)
        case "LIST_APPEND" | "SET_ADD" | "SET_UPDATE":
            kind, method = name.lower().split("_")
            return _effect(getattr(list if kind == "list" else set, method), 1, under, -1)
        case "MAP_ADD":
            return _effect(operator.setitem, 2, under - 1, -2, -1)
        case "DICT_UPDATE":
            return _effect(primitives.update_dict, 1, under, -1)
        case "UNPACK_SEQUENCE":
            return _apply(primitives.unpack, 1, arg, None, results=arg)
        case "UNPACK_EX":
            before, after = arg & 255, arg >> 8
            return _apply(primitives.unpack, 1, before, after, results=before + 1 + after)
        case "FORMAT_VALUE":
            return _apply(primitives.format_converted, 1 + bool(arg & 4), _CONVERSIONS[arg & 3])
        case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
            return _apply(primitives.format_converted, 1 + name.endswith("SPEC"), None)
        case "CONVERT_VALUE":
            return _apply((str, repr, ascii)[arg - 1], 1)
        case "BEFORE_WITH":
            return _apply(primitives.enter_context, 1, results=2)
        case "LOAD_SPECIAL" if arg < 2:
            method = ("__enter__", "__exit__")[arg]
            return _apply(primitives.context_method, 1, method, null=_NULL_POSITION)
    return None
