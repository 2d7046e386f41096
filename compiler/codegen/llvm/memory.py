"""Loads and stores of scalars and vectors. No instruction here reaches past an array's ends."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from opgauge.compiler.codegen.llvm.writer import Function, Reg, integer, integers, vector_type
from opgauge.compiler.codegen.storage import padded

# Lanes that lie within this many vectors' worth of memory are loaded whole and then shuffled.
MAX_SPREAD = 8
# Shuffles are cheapest inside pieces of this size.
PIECE_BYTES = 16
LINE = 64
PREFETCH_BYTES = 2048


def _moving_bits(*sources: int) -> list[int]:
    """The shuffle in which bit `k` of a lane's number is bit `sources[k]` of the lane it reads."""
    return [sum((lane >> k & 1) << bit for k, bit in enumerate(sources)) for lane in range(64)]


# A tile of 8 by 8, transposed at once and in three steps. In those, each row of a result takes one
# AVX instruction, where LLVM by itself takes eight in all.
_TRANSPOSED = _moving_bits(3, 4, 5, 0, 1, 2)
_TRANSPOSING = [
    _moving_bits(3, 0, 2, 1, 4, 5),
    _moving_bits(0, 4, 2, 1, 3, 5),
    _moving_bits(0, 1, 5, 3, 4, 2),
]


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


def prefetch(out: Function, place: Place) -> None:
    """Asks for the lines that follow at some distance. It is only a hint, and cannot fault."""
    for offset in range(0, place.lanes * place.alignment, LINE):
        ahead = out.offset(place.pointer, "i8", integer(PREFETCH_BYTES + offset))
        out.call("llvm.prefetch.p0", None, ahead, *(integer(x, "i32") for x in (0, 3, 1)))


def stream(out: Function, place: Place, value: Reg) -> None:
    """A contiguous store. If it fills whole lines, they are neither read first nor kept."""
    if place.lanes * place.alignment % LINE:
        store(out, place, value, None)
        return
    within = out.binary("and", out.convert("ptrtoint", place.pointer, "i64"), integer(LINE - 1))
    with out.when(out.binary("icmp eq", within, integer(0))):
        out.do(f"store {value}, {place.pointer}, align {LINE}, !nontemporal !{{i32 1}}")
    with out.when(out.binary("icmp ne", within, integer(0))):
        store(out, place, value, None)


def interleaved(out: Function, lanes: int, parts: Sequence[Reg]) -> Reg:
    """The first `lanes` of each, in turns."""
    parts = [out.resize(x, lanes) if x.lanes else out.spread(x, lanes=lanes)[0] for x in parts]
    picks = [lane + part * lanes for lane in range(lanes) for part in range(len(parts))]
    return _permuted(out, _joined(out, parts), picks)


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
    whole = _joined(out, [_read(out, place, run[0], len(run)) for run in runs])
    loaded = {offset: i for i, offset in enumerate(offset for run in runs for offset in run)}
    picks = [loaded[offset] for offset in place.offsets]
    # Spare lanes repeat the last. With zeros there, LLVM's x86 back end never ends on some bytes.
    return _permuted(out, whole, picks + picks[-1:] * (padded(len(picks)) - len(picks)))


def load_to_widen(out: Function, place: Place) -> Reg:
    """For one channel of an image, each four lanes come from a piece of their own, and are spread
    to 32 bits on the way: so no byte leaves its piece. Anything else is loaded as usual."""
    offsets = place.offsets or [0]
    lanes, step = len(offsets), offsets[-1] // max(len(offsets) - 1, 1)
    is_even = step in (2, 3, 4) and list(offsets) == list(range(0, lanes * step, step))
    if place.element != "i8" or lanes != padded(lanes) or not is_even or offsets[-1] < PIECE_BYTES:
        return load(out, place, None)
    starts = [min(offset, offsets[-1] + 1 - PIECE_BYTES) for offset in offsets[::4]]
    whole = _joined(out, [_read(out, place, start, PIECE_BYTES) for start in starts])
    at = (offset - starts[k // 4] + k // 4 * PIECE_BYTES for k, offset in enumerate(offsets))
    picks = [pick for byte in at for pick in (byte, *[whole.lanes] * 3)]
    spread = out.shuffle(whole, picks, whole._replace(text="zeroinitializer"))
    words = out.let("i32", lanes, f"bitcast {spread} to {vector_type('i32', lanes)}")
    return out.convert("trunc", words, "i8")


def _joined(out: Function, parts: Sequence[Reg]) -> Reg:
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], None])
        parts = [out.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]


def _permuted(out: Function, x: Reg, picks: Sequence[int]) -> Reg:
    if x.lanes == 64 and x.element == "float" and list(picks) == _TRANSPOSED:
        for step in _TRANSPOSING:
            x = out.fenced(out.shuffle(x, step))
        return x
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
