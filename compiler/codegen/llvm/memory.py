"""Loads and stores of scalars and vectors. No instruction here reaches past an array's ends."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from opgauge.compiler.codegen.llvm.writer import Function, Reg, integer, integers, vector_type
from opgauge.compiler.codegen.storage import padded

# Lanes that lie within this many vectors' worth of memory are loaded whole and then shuffled.
MAX_SPREAD = 8


class Place(NamedTuple):
    """Where the lanes are: at `offsets` from `pointer`, or else `pointer` has one for each."""

    pointer: Reg
    element: str
    alignment: int
    offsets: Sequence[int] | None = None

    @property
    def is_contiguous(self) -> bool:
        return self.offsets is not None and list(self.offsets) == list(range(len(self.offsets)))

    @property
    def lanes(self) -> int:
        return self.pointer.lanes if self.offsets is None else len(self.offsets)

    @property
    def is_scalar(self) -> bool:
        return self.offsets is None and not self.pointer.lanes


def load(out: Function, place: Place, mask: Reg | None) -> Reg:
    if place.is_scalar and mask is None:
        return _read(out, place, 0, 0)
    if place.is_scalar and mask is not None and not mask.lanes:
        spare = out.stack(place.element, 1, place.alignment)
        out.do(f"store {place.element} zeroinitializer, {spare}")
        return _read(out, place._replace(pointer=out.select(mask, place.pointer, spare)), 0, 0)
    if mask is None and place.offsets is not None and (found := _shuffled(out, place)):
        return found
    if mask is not None and place.offsets is None and place.pointer.lanes == mask.lanes == 2:
        # With AVX-512, LLVM loses a lane of some masked gathers of two.
        wider = place._replace(pointer=out.resize(place.pointer, 8))
        return out.resize(load(out, wider, out.resize(mask, 8)), 2)
    pointer, mask = _masked_operands(out, place, mask)
    zeros = Reg("zeroinitializer", place.element, mask.lanes)
    name = f"llvm.masked.{'gather' if pointer.lanes else 'load'}.{zeros.suffix}.{pointer.suffix}"
    return out.call(name, zeros, pointer, integer(place.alignment, "i32"), mask, zeros)


def store(out: Function, place: Place, value: Reg, mask: Reg | None) -> None:
    if mask is not None and not mask.lanes:
        with out.when(mask):
            store(out, place, value, None)
    elif mask is None and (place.is_scalar or place.is_contiguous):
        out.do(f"store {value}, {place.pointer}, align {place.alignment}")
    elif mask is None and place.offsets is not None:
        lanes = {offset: lane for lane, offset in enumerate(place.offsets)}
        for run in _runs(place.offsets):
            part = _permuted(out, value, [lanes[offset] for offset in run])
            pointer = out.offset(place.pointer, place.element, integer(run[0]))
            out.do(f"store {part}, {pointer}, align {place.alignment}")
    else:
        pointer, mask = _masked_operands(out, place, mask)
        name = f"llvm.masked.{'scatter' if pointer.lanes else 'store'}.{value.suffix}"
        alignment = integer(place.alignment, "i32")
        out.call(f"{name}.{pointer.suffix}", None, value, pointer, alignment, mask)


def interleaved(out: Function, lanes: int, a: Reg, b: Reg) -> Reg:
    """The first `lanes` of each, in turns."""
    a, b = (out.resize(x, lanes) if x.lanes else out.spread(x, lanes=lanes)[0] for x in (a, b))
    picks = [lane + side * lanes for lane in range(lanes) for side in range(2)]
    return _permuted(out, out.shuffle(a, range(2 * lanes), b), picks)


def _shuffled(out: Function, place: Place) -> Reg | None:
    """The lanes by whole loads and a shuffle, if their pattern allows it."""
    assert place.offsets is not None
    if place.is_contiguous:
        return _read(out, place, 0, len(place.offsets))
    first, end = min(place.offsets), max(place.offsets) + 1
    if end - first <= MAX_SPREAD * len(place.offsets):
        # Whole vectors. The last overlaps the one before it, so as not to pass the end.
        size = 1 << min(end - first, len(place.offsets)).bit_length() - 1
        runs = [list(range(at, at + size)) for at in (*range(first, end - size, size), end - size)]
    else:
        runs = _runs(place.offsets)
    if len({len(run) for run in runs}) > 1 or (len(runs[0]) == 1 and len(runs) > 1):
        return None
    parts = [_read(out, place, run[0], len(run)) for run in runs]
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], None])
        parts = [out.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    loaded = {offset: i for i, offset in enumerate(offset for run in runs for offset in run)}
    picks = [loaded[offset] for offset in place.offsets]
    # Spare lanes repeat the last. With zeros there, LLVM's x86 back end never ends on some bytes.
    return _permuted(out, parts[0], picks + picks[-1:] * (padded(len(picks)) - len(picks)))


def _permuted(out: Function, x: Reg, picks: Sequence[int]) -> Reg:
    # LLVM's x86 back end aborts on a stored interleaving of a constant, so hide that it is one.
    return out.shuffle(out.let(x.element, x.lanes, f"freeze {x}"), picks)


def _read(out: Function, place: Place, offset: int, lanes: int) -> Reg:
    pointer = out.offset(place.pointer, place.element, integer(offset))
    kind = vector_type(place.element, lanes)
    return out.let(place.element, lanes, f"load {kind}, {pointer}, align {place.alignment}")


def _runs(offsets: Sequence[int]) -> list[list[int]]:
    """The distinct offsets in order, cut where they are not consecutive."""
    groups = groupby(enumerate(sorted(set(offsets))), lambda pair: pair[1] - pair[0])
    return [[offset for _, offset in run] for _, run in groups]


def _masked_operands(out: Function, place: Place, mask: Reg | None) -> tuple[Reg, Reg]:
    pointer, mask = place.pointer, mask or integer(1, "i1")
    if place.offsets is None:
        pointer, mask = out.spread(pointer, mask)
        return pointer, mask
    if not place.is_contiguous:
        pointer = out.offset(pointer, place.element, integers(place.offsets, "i64"))
    return pointer, out.spread(mask, lanes=len(place.offsets))[0]
