"""Handing a half-run frame to CPython: the original bytecode, behind a prologue that refills it."""

import dis
import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from opgauge.compiler.tracer.bytecode.decoding import Handler, Listing, uses_super

_NO_COLUMNS = 0x80 | 13 << 3


def resumable(listing: Listing, index: int, filled: Sequence[bool], raising: bool) -> CodeType:
    """Code that goes on at instruction `index`. `filled` covers the slots, then the stack.

    Each filled place takes its value from an extra free variable, so no slot is renumbered.
    With `raising`, the top of the stack is an exception that the instruction has raised.
    """
    code, instruction = listing.code, listing.instructions[index]
    extra = [f".{i}" for i in range(sum(filled))]
    cell = len(listing.slots) + len(code.co_freevars)
    free = len(code.co_freevars) + len(extra)
    prologue = (_encode("COPY_FREE_VARS", free) if free else b"") + _encode("RESUME")
    for place, has_value in enumerate(filled):
        is_slot = place < len(listing.slots)
        if has_value:
            prologue += _encode("LOAD_DEREF", cell) + _encode("DELETE_DEREF", cell)
            prologue += _encode("STORE_FAST", place) if is_slot else b""
            cell += 1
        elif not is_slot:
            prologue += _encode("PUSH_NULL")
    prologue += _encode("RERAISE") if raising else _encode("JUMP_FORWARD", instruction.offset // 2)
    handlers = list(listing.handlers)
    if raising and instruction.handler:
        handlers.insert(0, instruction.handler._replace(start=-2, end=0))
    return code.replace(
        co_code=prologue + code.co_code,
        co_linetable=same_line(prologue) + code.co_linetable,
        co_exceptiontable=b"".join(_table_entry(each, len(prologue)) for each in handlers),
        co_freevars=(*code.co_freevars, *extra),
        co_argcount=int(uses_super(code)),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
        co_stacksize=code.co_stacksize + 2,
    )


def resumed(code: CodeType, function: FunctionType, state: Sequence[Any]) -> Callable[[], Any]:
    """The rest of a call. Once it runs, it holds `state` only where the plain function would."""
    closure = (*(function.__closure__ or ()), *map(CellType, state))
    return FunctionType(code, function.__globals__, None, (None,) * code.co_argcount, closure)


def same_line(bytecode: bytes) -> bytes:
    """A location table that puts all of `bytecode` on the code's first line."""
    units = len(bytecode) // 2
    return b"".join(bytes([_NO_COLUMNS | min(8, units - at) - 1, 0]) for at in range(0, units, 8))


def _encode(name: str, arg: int = 0) -> bytes:
    prefix = _encode("EXTENDED_ARG", arg >> 8) if arg > 255 else b""
    return prefix + bytes([dis.opmap[name], arg & 255])


def _table_entry(handler: Handler, shift: int) -> bytes:
    """Four numbers in groups of six bits. Bit 6 means "more", and bit 7 starts an entry."""
    start, end, target = ((offset + shift) // 2 for offset in handler[:3])
    entry = bytearray()
    for number in (start, end - start, target, handler.depth << 1 | handler.lasti):
        for bits in range(max(number.bit_length() - 1, 0) // 6 * 6, -1, -6):
            entry.append(number >> bits & 63 | (64 if bits else 0))
    entry[0] |= 128
    return bytes(entry)
