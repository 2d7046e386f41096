"""Graphs of any size for the jobs to work on."""

import itertools
import random

import numpy as np

from benchmarks.interfaces.job import REPEATS
from opgauge import NetBuilder

_seeds = itertools.count(1)


def mixed_graph(ops: int, *, seed: int = 0, constants: bool = True):
    """Residual blocks of the kinds that networks have, drawn until there are about `ops` ops."""
    choice, rng = random.Random(seed), np.random.default_rng(seed)
    b = NetBuilder("mixed")
    x = b.create_input("float32", [6, 12], "x")
    w = b.create_input("float32", [12, 12], "w")

    def bias():
        values = rng.uniform(-1, 1, 12).astype("float32")
        return b.constant(values) if constants else b.multiply(w[0], values[0])

    def normalised(h):
        return h / b.sqrt(b.mean(h * h, axis=-1, keepdims=True) + 1e-3)

    blocks = [  # each with its number of ops
        (4, lambda h: b.tanh(b.matmul(h, w) + bias())),
        (3, lambda h: b.tanh(b.matmul(h, b.transpose(w, [1, 0])))),
        (5, normalised),
        (2, lambda h: b.softmax(h * 0.5, axis=-1)),
        (3, lambda h: b.reshape(b.relu(b.reshape(h, [6, 3, 4])), [6, 12])),
        (3, lambda h: b.cast(b.sigmoid(b.cast(h, "float64")), "float32")),
        (3, lambda h: b.maximum(h - bias(), -1.0)),
    ]
    h, count = x, 0
    while count < ops:
        size, block = choice.choice(blocks)
        h, count = block(h) + x, count + size + 1
    return b.build([h])


def unseen_graphs(ops):
    """Enough for every repeat, so that none is found in a cache."""
    return iter([mixed_graph(ops, seed=next(_seeds)) for _ in range(REPEATS)])
