"""Masks of ones and zeros: drawing them, and telling which kinds a model can answer for."""

import math

import numpy as np
from onnx import ModelProto

from opgauge.compiler.ir import Array, Shape
from opgauge.compiler.ops.onnx.protos import DOMAINS

# Besides ones and then zeros, as most tokenisers pad.
HOLES, LEFT = "holes in the mask", "the mask padded on the left"
MIN_LENGTH = 3  # of a mask with a hole
MASKED = -5e3  # before a softmax, any number below this stands for minus infinity


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_padding(mask: Array) -> bool:
    """Whether each row is ones and then zeros."""
    rows = np.atleast_1d(mask)
    falls = (rows[..., 1:] <= rows[..., :-1]).all()
    return bool(np.isin(rows, (0, 1)).all() and rows[..., :1].all() and falls)


def drawn_mask(shape: Shape, rng: np.random.Generator, turn: int, style: str) -> Array:
    """The first of several rows has no zero. Holes spare the ends, which causal attention needs."""
    if not shape or shape[-1] < 2:
        return np.full(shape, turn % 2 == 0 or math.prod(shape) > 1 or len(shape) > 1)
    at, length, rows = np.arange(shape[-1]), shape[-1], (*shape[:-1], 1)
    if style == HOLES and length >= MIN_LENGTH:
        kept = (rng.random(shape) < 0.7) & (at != rng.integers(1, length - 1, rows))
        mask = kept | (at == 0) | (at == length - 1)
    elif style == LEFT:
        mask = at > rng.integers(max(length // 3, 1), size=rows)
    else:
        mask = at < rng.integers(1, length, rows)
    if mask.size > length or (turn % 3 == 2 and not style):
        mask.reshape(-1, length)[0] = True
    return np.asarray(mask)


def taking_lengths(model: ModelProto, masks: set[str]) -> str:
    """The type of a fused op that is told only how many ones a mask has, so needs them first."""
    masks, lengths = {*masks}, set[str]()
    for node in model.graph.node:
        is_fused = node.domain not in DOMAINS or node.op_type == "Attention"
        if is_fused and not lengths.isdisjoint(node.input):
            return str(node.op_type)
        if node.op_type in ("ReduceSum", "EmbedLayerNormalization") and masks & {*node.input}:
            lengths.update(node.output[node.op_type != "ReduceSum" :][:1])
        elif node.op_type in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Sub"):
            for names in (masks, lengths):
                names.update(node.output if node.input[0] in names else ())
    return ""
