"""The inputs of the happy paths, and the freedoms that many of them grant."""

from typing import Any

import numpy as np


def floats(*items: Any, dtype: str = "float64") -> np.ndarray:
    return np.array(items, dtype)


def drawn(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(dtype)


def whole(*shape, dtype="int32"):
    return np.random.default_rng(shape).integers(1, 50, shape).astype(dtype)


LOOSE = ["reassociate", "signed_zeros", "finite", "subnormals"]
SIGNS = ("reassociate", "signed_zeros", "finite")

VECTOR, ROW = drawn(6), drawn(5)
SMALL, SQUARE, MATRIX, WEIGHTS = drawn(3, 4), drawn(4, 4), drawn(4, 6), drawn(6, 5)
SIGNED = MATRIX - 1.25
INVERTIBLE = SQUARE + 4 * np.eye(4, dtype="float32")
TWO_BY_TWO = floats([1, 2], [3, 5])
BLOCK, CUBE = drawn(2, 3, 4), drawn(3, 4, 5)
IMAGE, FILTERS = drawn(1, 4, 6, 6), drawn(2, 4, 3, 3)
RGB, RGB_FILTERS = drawn(1, 3, 8, 8), drawn(4, 3, 3, 3)
