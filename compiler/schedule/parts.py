"""Splitting a scheduled kernel's complex numbers into their parts, so that emitters see none."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from opgauge.compiler.ir.types import part_dtype
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.loops.buffer import Buffer, Load, reads_nothing
from opgauge.compiler.loops.complexes import joined, parts
from opgauge.compiler.loops.expr import Term, transform
from opgauge.compiler.loops.index import Index, as_index
from opgauge.compiler.loops.stmt import Block, For, Kernel, Stmt, blocks


def split_complex(kernel: Kernel) -> Kernel:
    """A complex parameter gains a last axis for its two parts. A temporary becomes two."""
    if not has_complex([*kernel.params, *(block.buffer for block in blocks(*kernel.body))]):
        return kernel
    params = {buffer: _interleaved(buffer) for buffer in kernel.params}
    done: dict[Term, Any] = {}

    @cache
    def halves(buffer: Buffer) -> list[Buffer]:
        dtype = part_dtype(buffer.dtype)
        return [replace(buffer, name=f"{buffer.name}_{x}", dtype=dtype) for x in ("real", "imag")]

    def places(buffer: Buffer, at: Sequence[Index]) -> list[tuple[Buffer, tuple[Index, ...]]]:
        if buffer in params:
            return [(params[buffer], (*at, as_index(part))) for part in range(2)]
        return [(half, tuple(at)) for half in halves(buffer)]

    def change(term: Any) -> Any:
        if term.op in ("real", "imag"):
            return parts(term.args[0])[term.op == "imag"]
        if term.dtype.kind != "c":
            return term
        if isinstance(term, Load):
            return joined(*(x.load(at, term.guard) for x, at in places(term.buffer, term.indices)))
        return joined(*parts(term))

    def split(body: Iterable[Stmt]) -> Iterator[Stmt]:
        for stmt in body:
            if isinstance(stmt, For):
                yield replace(stmt, body=tuple(split(stmt.body)))
                continue
            block = stmt.map(lambda root: transform(root, change, lambda term: False, done))
            if block.buffer.dtype.kind != "c":
                yield block
                continue
            pairs = zip(places(block.buffer, block.indices), parts(block.value))
            real, imag = (replace(block, buffer=x, indices=at, value=v) for (x, at), v in pairs)
            yield from _in_order(real, imag, block.buffer in params)

    inputs, outputs = (tuple(map(params.__getitem__, x)) for x in (kernel.inputs, kernel.outputs))
    return Kernel(kernel.name, inputs, outputs, tuple(split(kernel.body)))


def _interleaved(buffer: Buffer) -> Buffer:
    if buffer.dtype.kind != "c":
        return buffer
    strides = None if buffer.strides is None else (*(2 * step for step in buffer.strides), 1)
    return Buffer(buffer.name, part_dtype(buffer.dtype), (*buffer.shape, 2), strides)


def _in_order(real: Block, imag: Block, is_output: bool) -> list[Block]:
    """Both parts are computed before one is stored, since an output may lie over an input."""
    if real.combiner or not (is_output or real.buffer in imag.leaves):
        return [real, imag]
    held = Buffer(f"{imag.name}_held", imag.buffer.dtype, ())
    bounds = tuple(filter(reads_nothing, imag.conditions))
    first = Block(held.name, held, (), imag.value, conditions=bounds)
    return [first, real, replace(imag, value=held[()])]
