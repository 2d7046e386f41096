"""The ops of neural networks, against SciPy or a loop written here."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import (
    FLOATS,
    IMAGE,
    INTEGER_MATRIX,
    NUMBERS,
    M,
    Misuse,
    OpCase,
    OpTable,
    expand,
    family,
    in_float64,
    usual,
)


def _log_softmax(x: Array, axis: Any = -1) -> Any:
    below = x - x.max(axis, keepdims=True, initial=-np.inf)
    return below - np.logaddexp.reduce(below, axis, keepdims=True)


def _layer_norm(
    x: Array, scale: Any = 1, bias: Any = 0, axis: Any = -1, epsilon: Any = 1e-5
) -> Any:
    deviation = np.sqrt(x.var(axis, keepdims=True) + epsilon)
    return (x - x.mean(axis, keepdims=True)) / deviation * scale + bias


def _batch_norm(x: Array, scale: Any, bias: Any, *running: Any, **attrs: Any) -> Any:
    axis, momentum = attrs.get("axis", 1), attrs.get("momentum", 0.9)
    x = np.moveaxis(x, axis, -1)
    rows = x.reshape(-1, x.shape[-1])
    mean, variance = batch = (rows.mean(0), rows.var(0)) if attrs.get("training") else running
    y = (x - mean) / np.sqrt(variance + attrs.get("epsilon", 1e-5)) * scale + bias
    updated = [momentum * old + (1 - momentum) * new for old, new in zip(running, batch)]
    return [np.moveaxis(y, -1, axis), *(updated if attrs.get("training") else [])]


def _normalisations() -> Iterator[OpCase]:
    softmax = in_float64(lambda x, **attrs: np.exp(_log_softmax(x, **attrs)))
    for op, expect in (("softmax", softmax), ("log_softmax", in_float64(_log_softmax))):
        case = usual(op, expect, [(9, 75)], dtypes=FLOATS)
        yield from family(
            case,
            case.variant("columns", (75, 9), axis=0),
            replace(case.variant("large"), prepare=lambda x: [x * 500]),
            case.variant("empty", (3, 0)),
        )
    case = usual("layer_norm", in_float64(_layer_norm), [(9, 37), (37,), (37,)], dtypes=FLOATS)
    yield from family(
        case,
        case.variant("plain", (3, 4, 5), axis=(1, 2), epsilon=0.5),
        case.variant("no-bias", (19, 3), (19, 1), axis=0),
    )
    case = usual(
        "batch_norm",
        in_float64(_batch_norm),
        [(4, 3, 5, 6), *[(3,)] * 4],
        dtypes=FLOATS,
        prepare=lambda *arrays: [*arrays[:4], abs(arrays[4]) + 0.5],
    )
    yield from family(
        case,
        replace(case.variant("training", training=True, momentum=0.75), gradients=True),
        case.variant("training", dtype="float16", training=True),
        case.variant("channels-last", (7, 19), *[(19,)] * 4, axis=-1, training=True, epsilon=0.1),
    )


def _any_format(function: Callable[..., Any]) -> Callable[..., Any]:
    def expect(x: Array, *others: Any, data_format: str = "NCHW", **attrs: Any) -> Any:
        if data_format == "NCHW":
            return function(x, *others, **attrs)
        return np.moveaxis(function(np.moveaxis(x, 3, 1), *others, **attrs), 1, 3)

    return in_float64(expect)


def _margins(padding: Any, sizes: Any, spans: Any, strides: Any) -> Any:
    if padding == "same":
        needed = (np.ceil(np.divide(sizes, strides)).astype(int) - 1) * strides + spans - sizes
        return [(n // 2, (n + 1) // 2) for n in needed.clip(0)]
    return [np.broadcast_to(pair, 2) for pair in (padding if np.ndim(padding) else [padding] * 2)]


def _conv2d(x: Array, weight: Array, groups: int = 1, padding: Any = 0, **steps: Any) -> Any:
    strides, dilations = (np.broadcast_to(steps.get(key, 1), 2) for key in ("strides", "dilations"))
    spans = (np.array(weight.shape[2:]) - 1) * dilations + 1
    x = np.pad(x, [(0, 0), (0, 0), *_margins(padding, x.shape[2:], spans, strides)])
    filters, depth = weight.shape[:2]
    result = np.zeros((len(x), filters, *((x.shape[2:] - spans) // strides + 1)), x.dtype)
    for f, i, j in np.ndindex(result.shape[1:]):
        first, corner = f // (filters // groups) * depth, strides * (i, j)
        patch = x[:, first : first + depth, *map(slice, corner, corner + spans, dilations)]
        result[:, f, i, j] = (patch * weight[f]).sum((1, 2, 3), x.dtype)
    return result


def _cells(size: int, window: int, stride: int, margin: Any, attrs: Any) -> list[range]:
    """The positions under each window, those in the padding included."""
    if attrs.get("adaptive"):
        ends = [(i * size / window, (i + 1) * size / window) for i in range(window)]
        return [range(math.floor(a), math.ceil(b)) for a, b in ends]
    cells, end = [], size + margin[1]
    for start in range(-margin[0], size, stride):
        if start + window <= end or attrs.get("ceil_mode"):
            cells.append(range(start, min(start + window, end)))
        if start + window >= end:
            break
    return cells


def _pool2d(x: Array, mode: str = "max", padding: Any = 0, **attrs: Any) -> Any:
    sizes = x.shape[2:]
    window = np.broadcast_to(attrs.get("window", sizes), 2)
    strides = np.broadcast_to(attrs.get("strides", window), 2)
    margins = _margins(padding, sizes, window, strides)
    rows, columns = (_cells(*axis, attrs) for axis in zip(sizes, window, strides, margins))
    result = np.zeros((*x.shape[:2], len(rows), len(columns)), x.dtype)
    for i, j in np.ndindex(result.shape[2:]):
        patch = x[:, :, *(slice(max(cell.start, 0), cell.stop) for cell in (rows[i], columns[j]))]
        inside = math.prod(patch.shape[2:])
        count = inside if attrs.get("exclusive", True) else len(rows[i]) * len(columns[j])
        result[:, :, i, j] = patch.max((2, 3)) if mode == "max" else patch.sum((2, 3)) / count
    return result


def _keys(t: float) -> float:
    """The cubic convolution kernel with a = -0.75, in factors."""
    return (t - 1) * (1.25 * t * t - t - 1) if t <= 1 else -0.75 * (t - 1) * (t - 2) ** 2


def _resize(x: Array, size: Any, mode: str = "nearest") -> Any:
    if mode == "bilinear":
        from scipy.ndimage import zoom

        factors = np.divide(x.shape[:-2] + size, x.shape)
        return zoom(x, factors, order=1, mode="nearest", grid_mode=True)
    for axis, new in zip((-2, -1), size):
        old, lines = x.shape[axis], []
        for i in range(new):
            centre = (i + 0.5) * old / new - 0.5
            near = range(math.floor(centre) - 1, math.floor(centre) + 3)
            mixed = (_keys(abs(centre - k)) * x.take(k, axis, mode="clip") for k in near)
            lines.append(x.take(i * old // new, axis) if mode == "nearest" else sum(mixed))
        x = np.stack(lines, axis)
    return x


def _images() -> Iterator[OpCase]:
    attrs: Any = {"strides": (2, 1), "padding": 1}
    case = usual("conv2d", _any_format(_conv2d), [(2, 3, 7, 9), (4, 3, 3, 2)], attrs, NUMBERS)
    yield from family(
        case,
        case.variant("dilated", dilations=(2, 3), padding=((0, 2), (1, 0))),
        case.variant("same", strides=2, padding="same"),
        case.variant("groups", (2, 4, 5, 6), (6, 2, 3, 3), groups=2, padding=(0, 1)),
        replace(case.variant("depthwise", (2, 3, 6, 19), (6, 1, 3, 3), groups=3), gradients=True),
        case.variant("pointwise", (1, 5, 4, 4), (3, 5, 1, 1)),
        case.variant("channels-last", (2, 7, 9, 3), (4, 3, 3, 2), data_format="NHWC"),
        case.variant("no-images", (0, 3, 4, 4), (2, 3, 3, 3)),
    )
    attrs = {"window": (3, 2), "strides": 2, "padding": 1}
    case = usual("pool2d", _any_format(_pool2d), [(2, 3, 8, 11)], attrs)
    mean = replace(case, name="average", attrs={**attrs, "mode": "avg"}, dtypes=FLOATS)
    yield from family(case, mean)
    for mode in ("max", "avg"):
        yield case.variant(f"{mode}-tiles", mode=mode, window=2)
        yield case.variant(f"{mode}-global", mode=mode)
        yield case.variant(f"{mode}-ceil", mode=mode, **attrs, ceil_mode=True, exclusive=False)
        yield case.variant(f"{mode}-adaptive", mode=mode, window=(3, 4), adaptive=True)
    yield case.variant("adaptive-evenly", mode="avg", window=(4, 1), adaptive=True)
    yield case.variant("same", mode="avg", window=3, strides=(1, 3), padding="same")
    yield case.variant("channels-last", window=2, data_format="NHWC")
    case = usual("resize", in_float64(_resize), [(2, 5, 8)], {"size": (11, 6)})
    yield from family(case)
    for mode in ("bilinear", "bicubic"):
        yield replace(case, name=mode, attrs={**case.attrs, "mode": mode}, dtypes=FLOATS)
        yield case.variant(f"{mode}-one-pixel", (1, 3), size=(4, 3), mode=mode)


CASES = [*_normalisations(), *_images()]

MISUSES: list[Misuse] = [
    *(
        (op, [M], {"axis": 2}, "axis 2 is out of range for rank 2")
        for op in ("softmax", "layer_norm")
    ),
    ("log_softmax", [INTEGER_MATRIX], {}, "needs a float"),
    ("batch_norm", [M, (3,), (3,), (2,), (3,)], {}, "mean must have shape [3]"),
    ("conv2d", [IMAGE, (4, 3, 3, 3)], {}, "do not fit 2 channels"),
    ("conv2d", [IMAGE, (4, 2, 3, 3)], {"dilations": 3}, "spans 7"),
    ("conv2d", [IMAGE, (4, 2, 3, 3)], {"strides": 0}, "positive integers"),
    ("conv2d", [IMAGE, (4, 2, 3, 3)], {"padding": (1, 1, 2, 2)}, "pair for each axis"),
    ("pool2d", [IMAGE], {"window": 2, "strides": 2**70}, "up to 2**48"),
    ("conv2d", [M, (4, 2, 3, 3)], {}, "rank 4"),
    ("pool2d", [IMAGE], {"window": 2, "padding": 2}, "smaller than the window"),
    ("pool2d", [IMAGE], {"mode": "median"}, "expected one of 'max', 'avg'"),
    ("resize", [INTEGER_MATRIX], {"size": 2, "mode": "bilinear"}, "needs a float"),
]


class TestNetwork(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)
