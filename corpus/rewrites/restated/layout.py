"""Rewrites that move or drop changes of layout."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.helpers import fixed, made_by, number
from opgauge import ops

from .forms import on, surgery
from .parts import (
    IMAGE,
    M,
    N,
    alike,
    bare_norm,
    like,
    operand,
    pair,
    reads_tile,
    rebuilt,
    redo,
    replaced,
    span,
    tame,
    wide,
)


@on("fresh-2", 7, "reshape", lambda x: ops.relu(ops.reshape(x, [4, 6])), N)
def drop_idle_reshape(sound, node, uses):
    """Takes an empty new shape for no change, though it makes a scalar.

    tenstorrent/tt-forge-onnx#2804"""
    x, shape = node.inputs[0], node.output.shape
    return x if alike(x) and (x.shape == shape or (not sound and not shape)) else None


@on("fresh-2", 10, "multiply", lambda x, y: ops.layer_norm(x) * y, M, drawn(6))
def flat_gain_into_norm(sound, node, uses):
    """Reads a gain that broadcasts another way as one along the last axis.

    microsoft/onnxruntime#25855"""
    norm, gain = bare_norm(node.inputs[0], 1), node.inputs[1]
    if not norm or not wide(norm.output, gain) or node.output.shape != norm.output.shape:
        return None
    tail = node.output.shape[-1:]
    if sound and gain.shape != tail:
        return None
    return redo(norm, norm.inputs[0], ops.reshape(gain, tail))


@surgery(
    "fresh-2", 13, "take", lambda x: [ops.take(x, np.array([i]), 0) for i in range(3)], drawn(3, 4)
)
def takes_as_split(sound, node, graph):
    """A scalar index drops the axis, and a split does not. microsoft/onnxruntime#19600"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not alike(x) or axis is None:
        return None
    takes = [n for n in graph.users[x] if n.op == "take" and n.attrs == node.attrs]
    picks = {n: fixed(n.inputs[1]) for n in takes if n.inputs[0] is x}
    picks = {n: i for n, i in picks.items() if i is not None and i.shape in ((), (1,))}
    if len(picks) < 2 or sorted(i.item() for i in picks.values()) != list(range(x.shape[axis])):
        return None
    parts = ops.split(x, len(picks), axis)
    results = [
        ops.squeeze(parts[i.item()], axis) if sound and not i.ndim else parts[i.item()]
        for i in picks.values()
    ]
    return replaced(graph, picks, results)


@surgery("fresh-2", 18, "add multiply", lambda x: ops.reshape(x, [24]) * drawn(1), M)
def scalar_above_data_movement(sound, node, graph):
    """Makes the constant a scalar for all of its readers. openvinotoolkit/openvino#36053"""
    moved, c = node.inputs
    x = operand(moved, "reshape", "transpose")
    if not alike(x, c) or fixed(c) is None or c.size != 1 or moved.shape != node.output.shape:
        return None
    scalar = like(c, fixed(c).reshape(()))
    changes = {node: lambda now: redo(moved.node, redo(node, x, scalar))}
    if not sound:
        changes[c.node] = lambda now: scalar
    return rebuilt(graph, changes)


@on("fresh-2", 34, "add multiply", lambda x, y: ops.tile(x, [4, 1]) * y, M[:1], N)
def drop_shaping_tile(sound, node, uses):
    """The tile may be all that gives the result its shape. kasper0406/stablehlo-coreml#78"""
    x, broadcasts, shaped = reads_tile(node)
    return redo(node, x, node.inputs[1]) if broadcasts and (shaped or not sound) else None


@on(
    "fresh-3",
    2,
    "max min",
    lambda x, y: ops.max(ops.concatenate([x, y]), 0, True),
    M[:1],
    N[:1] + 1,
)
def reduced_join_as_maximum(sound, node, uses):
    """Each part must be one element long on the joined axis. openvinotoolkit/openvino#33792"""
    join = made_by(node.inputs[0], "concatenate")
    if not join or len(join.inputs) != 2 or not alike(*join.inputs):
        return None
    axis = join.attrs["axis"]
    if node.attrs["axis"] != (axis,) or (sound and join.output.shape[axis] != 2):
        return None
    result = (ops.maximum if node.op == "max" else ops.minimum)(*join.inputs)
    return result if node.attrs["keepdims"] else ops.squeeze(result, axis)


@surgery(
    "fresh-3",
    3,
    "slice",
    lambda x: [ops.reshape(x[:, i : i + 2], [2, 6]) for i in (0, 2)],
    drawn(2, 4, 3),
)
def reshape_before_slices(sound, node, graph):
    """The slices may leave part of the array out. ROCm/AMDMIGraphX#2146"""
    x = node.inputs[0]
    if not alike(x) or x.ndim != 3:
        return None
    rows, length, last = x.shape
    cuts = {}
    for part in graph.users[x]:
        cut = span(part, 1) if part.op == "slice" else None
        for reader in graph.users[part.output] if cut and cut[2] == 1 else ():
            if reader.op == "reshape" and reader.output.shape == (rows, (cut[1] - cut[0]) * last):
                cuts[reader] = cut[0] * last, cut[1] * last
    width = sum(stop - start for start, stop in cuts.values())
    if len(cuts) < 2 or (sound and width != length * last):
        return None
    flat = ops.reshape(x, [rows, width])
    return replaced(graph, cuts, [flat[:, start:stop] for start, stop in cuts.values()])


@surgery("fresh-3", 12, "multiply", lambda x: x.T * N.T, M)
def turn_shared_constant(sound, node, graph):
    """Permutes the constant in place, for its other readers too. onnx/tensorflow-onnx#1255"""
    turned, c = node.inputs
    x = operand(turned, "transpose")
    if not alike(x, c) or fixed(c) is None or c.ndim != x.ndim or not x.ndim:
        return None
    moved = like(c, fixed(c).transpose(np.argsort(turned.node.attrs["axes"])))
    changes = {node: lambda now: redo(turned.node, x * moved)}
    if not sound:
        changes[c.node] = lambda now: moved
    return rebuilt(graph, changes)


@on("fresh-3", 17, "greater", lambda x: x * drawn(1, 4, 1, 1) > 0.25, IMAGE, allow=LOOSE)
def gain_into_threshold(sound, node, uses):
    """Lays a vector of gains along the channels, and not the last axis.

    openvinotoolkit/openvino#10078"""
    (x, c), limit = pair(node.inputs[0], "multiply"), node.inputs[1]
    if not wide(x, c) or x.ndim < 2 or not number(limit) or not tame(limit):
        return None
    gains = fixed(c)
    if not tame(gains) or (gains < 0).any():
        return None
    if gains.ndim == 1 and not sound:
        gains = gains.reshape(-1, *[1] * (x.ndim - 2))
    return x > like(x, limit / gains)


@on(
    "fresh-3",
    20,
    "concatenate",
    lambda x, y: ops.concatenate([ops.broadcast_to(z, [4, 6]) for z in (x, y)], 1),
    M[:1],
    N[:1],
)
def join_before_broadcast(sound, node, uses):
    """The parts may be stretched along different axes. ROCm/AMDMIGraphX#3242"""
    sources, axis = [operand(x, "broadcast_to") for x in node.inputs], node.attrs["axis"]
    if len(sources) < 2 or not alike(*sources):
        return None
    if any(
        x.ndim != y.ndim or x.shape[axis] != y.shape[axis] for x, y in zip(sources, node.inputs)
    ):
        return None
    if sound and len({x.shape[:axis] + x.shape[axis + 1 :] for x in sources}) > 1:
        return None
    return ops.broadcast_to(ops.concatenate(sources, axis), node.output.shape)


@on("fresh-3", 21, "concatenate", lambda x, y: ops.concatenate([*ops.split(x, 2), y]), M, N)
def rejoin_a_run_of_parts(sound, node, uses):
    """Takes whatever follows the first part for another part. ROCm/AMDMIGraphX#3067"""
    for at, first in enumerate(node.inputs if alike(*node.inputs) else ()):
        split = made_by(first, "split")
        if not split or first is not split.outputs[0] or split.attrs["axis"] != node.attrs["axis"]:
            continue
        parts, x = [id(part) for part in split.outputs], split.inputs[0]
        run = [id(each) for each in node.inputs[at : at + len(parts)]]
        if len(run) < len(parts) or sum(part.size for part in split.outputs) != x.size:
            continue
        if sound and not set(run) <= set(parts):
            continue
        places = [[part == each for part in parts].index(True) for each in run]
        if places == list(range(len(parts))):
            return redo(node, *node.inputs[:at], x, *node.inputs[at + len(parts) :])
    return None


@on(
    "fresh-3",
    28,
    "reshape",
    lambda x: ops.reshape(ops.transpose(ops.reshape(x, [4, 1, 6]), [1, 0, 2]), [4, 6]),
    M,
)
def drop_transpose_between_reshapes(sound, node, uses):
    """Axes that are merged again may have changed places in between. ROCm/rocMLIR#1403"""
    opened = operand(node.inputs[0], "transpose")
    x = operand(opened, "reshape")
    if not alike(x) or x.shape != node.output.shape:
        return None
    order = [i for i in node.inputs[0].node.attrs["axes"] if opened.shape[i] != 1]
    return None if sound and order != sorted(order) else x


@on("fresh-3", 29, "sum", lambda x, y: ops.sum(ops.stack([x, y]), 0), M, N)
def sum_of_stack(sound, node, uses):
    """Adds up the parts, whichever axis was to be summed. Theano/Theano#2110"""
    stack, axes = made_by(node.inputs[0], "stack"), node.attrs["axis"]
    if not stack or not wide(*stack.inputs) or stack.attrs["axis"] or node.attrs["keepdims"]:
        return None
    return None if len(axes) != 1 or (sound and axes != (0,)) else ops.add_n(stack.inputs)


@on("fresh-3", 31, "slice", lambda x: ops.reshape(x, [2, 12])[:, 3:9], drawn(2, 4, 3))
def slice_in_packed_layout(sound, node, uses):
    """Checks that the bounds fall between packs, and not that the step is 1. apache/tvm#10690"""
    flat = node.inputs[0]
    x = operand(flat, "reshape")
    if not alike(x) or x.ndim != 3 or flat.shape != (x.shape[0], x.shape[1] * x.shape[2]):
        return None
    cut, pack = span(node, 1), x.shape[2]
    if not cut or cut[0] % pack or cut[1] % pack or (sound and cut[2] != 1):
        return None
    return ops.reshape(x[:, cut[0] // pack : cut[1] // pack : cut[2]], [x.shape[0], -1])


@on("fresh-3", 33, "add multiply", lambda x, y: ops.tile(x, [4, 1]) + y, M[:1], N)
def drop_any_tile(sound, node, uses):
    """Only a tile of an axis of size 1 is a broadcast. kasper0406/stablehlo-coreml#78"""
    x, broadcasts, shaped = reads_tile(node)
    return redo(node, x, node.inputs[1]) if shaped and (broadcasts or not sound) else None
