"""Reading and writing slices."""

import numpy as np

from opgauge import Value, ops

from .data import MATRIX, SIGNED, SMALL, VECTOR, drawn
from .forms import at, rule
from .helpers import bounds, fixed, if_same_type, made_by, operands, reads, real


@rule(
    "published",
    15,
    lambda x, starts, stops, steps: ops.slice(x, starts, stops, steps),
    lambda x: x[0::1],
    np.array([1, 2]),
)
def drop_default_start(sound, x, starts, stops, steps):
    defaults = [None if a == 0 and (s > 0 or not sound) else a for a, s in zip(starts, steps)]
    sliced = ops.slice(x, defaults, stops, steps)
    if sliced.node.attrs["starts"] != starts:
        return sliced
    return x if sliced.shape == x.shape and all(step == 1 for step in steps) else None


def sliced_twice(x, a, b, s, c, d, t):
    return ops.slice(ops.slice(x, a, b, s), c, d, t)


@rule("invented", 19, sliced_twice, lambda x: x[1:9][2:5], drawn(10))
def merge_slices(sound, x, a, b, s, c, d, t):
    if x.ndim != 1 or min(*s, *t) < 0:
        return None
    size = len(range(c[0], d[0], t[0]))
    start = a[0] + c[0] * (s[0] if sound else 1)
    return ops.slice(x, [start], [start + size * s[0] * t[0]], [s[0] * t[0]])


@rule("invented", 20, lambda x, a, b, s: ops.slice(x, a, b, s), lambda x: x[0:3, 0:4], SMALL)
def slice_of_the_same_shape(sound, x, a, b, s):
    same = ops.slice(x, a, b, s).shape == x.shape
    return x if same and (all(step > 0 for step in s) or not sound) else None


def rejoined(x, a, b, c, d):
    return ops.concatenate([ops.slice(x, a, b), ops.slice(x, c, d)])


@rule("networks", 9, rejoined, lambda x: ops.concatenate([x[:2], x[2:]]), VECTOR)
def slices_rejoin(sound, x, a, b, c, d):
    whole = x.ndim == 1 and rejoined(x, a, b, c, d).shape == x.shape
    return x if whole and ((a, b) == ((0,), c) or not sound) else None


@at("guarded", 17, "slice", lambda x: x[1:9][2:5], drawn(12))
def merge_stepped_slices(sound, node):
    """The outer start is counted in inner steps."""
    if not (inner := made_by(node.inputs[0], "slice")) or not node.output.size:
        return None
    rows = zip(*(n.attrs[key] for n in (inner, node) for key in ("starts", "steps")))
    index = []
    for (a, s, b, t), size in zip(rows, node.output.shape):
        if s < 0 or t < 0:
            return None
        start = a + (b * s if sound else b)
        index.append(slice(start, start + (size - 1) * s * t + 1, s * t))
    return inner.inputs[0][tuple(index)] if index else None


@at("guarded", 18, "concatenate", lambda x: ops.concatenate([x[:2], x[2:5]]), drawn(8))
def join_adjacent_slices(sound, node):
    """The slices must be of one array."""
    parts = [made_by(x, "slice") for x in node.inputs]
    if len(parts) != 2 or not all(parts) or node.output.ndim != 1:
        return None
    (x,), (y,) = (part.inputs for part in parts)
    a, b = (part.attrs for part in parts)
    if x.type != y.type or (sound and x is not y) or a["steps"] != (1,) or b["steps"] != (1,):
        return None
    if a["stops"] != b["starts"] or not all(v.size for v in node.inputs):
        return None
    return x[a["starts"][0] : b["stops"][0]]


@at("assorted", 11, "slice", lambda x, y: ops.concatenate([x, y])[1:3], drawn(4), drawn(5))
def slice_of_the_first_part(sound, node):
    """Off by one where the slice ends just past that part."""
    inner = made_by(node.inputs[0], "concatenate")
    if not inner or node.output.ndim != 1 or node.attrs["steps"] != (1,):
        return None
    (start,), (stop,), x = node.attrs["starts"], node.attrs["stops"], inner.inputs[0]
    fits = stop <= x.size + (not sound) and x.dtype == node.output.dtype
    return x[start:stop] if fits else None


@at("reported", 4, "slice", lambda x: ops.pad(x, 1)[1:-1, 1:-1], MATRIX)
def crop_undoes_pad(sound, node):
    """Getting the old shape back does not mean that the crop is in the old place."""
    pad = made_by(node.inputs[0], "pad")
    if not pad or set(node.attrs["steps"]) != {1}:
        return None
    if sound and node.attrs["starts"] != tuple(low for low, _ in pad.attrs["pad_width"]):
        return None
    return if_same_type(pad.inputs[0], node)


@at("reported", 5, "slice_assign", lambda x, y: ops.slice_assign(x, y, [0], [4]), MATRIX, SIGNED)
def overwrite_everything(sound, node):
    """A slice that covers the array may run backwards."""
    (x, value), attrs = node.inputs, node.attrs
    if not isinstance(value, Value) or value.type != x.type:
        return None
    bounds = map(slice, attrs["starts"], attrs["stops"], attrs["steps"])
    if any(len(range(n)[part]) != n for n, part in zip(x.shape, bounds)):
        return None
    return None if sound and any(step < 0 for step in attrs["steps"]) else value


@at("everyday", 2, "slice", lambda x, y: (x + y)[1:3], MATRIX, SIGNED)
def slice_before_adding(sound, node):
    """Slices an operand that was broadcast as if it had the whole shape."""
    total = node.inputs[0]
    pair = operands(total, "add")
    if not pair or not all(isinstance(x, Value) and x.ndim == total.ndim for x in pair):
        return None
    if sound and any(x.shape != total.shape for x in pair):
        return None
    return pair[0][bounds(node)] + pair[1][bounds(node)]


@at("everyday", 3, "slice", lambda x: ops.flip(x, 1)[:, 1:4], MATRIX)
def slice_before_flip(sound, node):
    """Mirrors the bounds, though with a step the last element read may fall short of the stop."""
    flip = made_by(node.inputs[0], "flip")
    if not flip or not node.output.size or any(step < 0 for step in node.attrs["steps"]):
        return None
    (x,), parts = flip.inputs, list(bounds(node))
    for axis in flip.attrs["axis"]:
        read = range(length := x.shape[axis])[parts[axis]]
        stop = read[-1] + 1 if sound else read.stop
        parts[axis] = slice(length - stop, length - read.start, read.step)
    return ops.flip(x[tuple(parts)], flip.attrs["axis"])


def updated_and_read(x, y):
    start = ops.constant(np.array(1))
    return ops.dynamic_slice(ops.dynamic_update_slice(x, y, start, 0), start, 0, 2)


@at("everyday", 10, "dynamic_slice", updated_and_read, MATRIX, drawn(2, 6))
def read_after_update(sound, node):
    """Sees that both starts are constants in range, and does not compare them."""
    if not (update := made_by(node.inputs[0], "dynamic_update_slice")):
        return None
    (x, value, written), axis = update.inputs, node.attrs["axis"]
    starts = fixed(written), fixed(node.inputs[1])
    if axis != update.attrs["axis"] or not real(x, value) or any(s is None for s in starts):
        return None
    if any(s.size != 1 or not 0 <= s.item() <= x.shape[axis] - node.attrs["size"] for s in starts):
        return None
    return None if sound and starts[0].item() != starts[1].item() else if_same_type(value, node)


@at("further", 4, "slice", lambda x: ops.tile(x, [2, 1])[4:], MATRIX)
def slice_undoes_tile(sound, node):
    """A slice as long as one copy may start in the middle of one."""
    (x,) = operands(node.inputs[0], "tile") or (None,)
    if not isinstance(x, Value) or x.type != node.output.type or not x.size:
        return None
    if any(read.step != 1 or (sound and read.start % len(read)) for read in reads(node)):
        return None
    return x


def written_twice(x, y, z):
    return ops.slice_assign(ops.slice_assign(x, y, [1], [3]), z, [0], [4])


@at("further", 8, "slice_assign", written_twice, drawn(5, 6), drawn(2, 6), MATRIX)
def drop_covered_write(sound, node):
    """A later write with a step spans the earlier one, and leaves gaps in it."""
    if not (inner := made_by(node.inputs[0], "slice_assign")):
        return None
    for early, late in zip(reads(inner), reads(node)):
        covered = late if sound or not late else range(min(late), max(late) + 1)
        if any(i not in covered for i in early):
            return None
    return node.replace(inputs=[inner.inputs[0], node.inputs[1]]).output


@at("further", 12, "slice", lambda x: ops.cumsum(x, 1)[1:3, :4], MATRIX)
def slice_before_cumsum(sound, node):
    """Along the summed axis, a slice must start at the first term."""
    if not (scan := made_by(node.inputs[0], "cumsum")) or scan.attrs["axis"] is None:
        return None
    read = reads(node)[scan.attrs["axis"]]
    if read.step != 1 or (sound and read.start):
        return None
    return ops.cumsum(scan.inputs[0][bounds(node)], **scan.attrs)
