"""Reading a model file for a command, with sizes for those that it leaves open."""

from contextlib import suppress
from pathlib import Path

from opgauge.compiler.ir import Graph
from opgauge.compiler.onnx import from_onnx
from opgauge.compiler.onnx.importer import symbols_of
from opgauge.compiler.onnx.loading import load
from opgauge.errors import OpgaugeError, UnsupportedError

# For every symbolic size. It is not 1, which would broadcast.
SYMBOLIC_SIZE = 2
# For all but the batch, if that is too small: convolutions and pools need room.
LARGER_SIZES = (32, 64, 224)


def load_model(path: Path) -> Graph:
    """The model at the first of a few sizes that fits it."""
    model = load(path)
    first, *others = _sizes_to_try([symbols_of(info) for info in model.graph.input])
    try:
        return from_onnx(model, dims=SYMBOLIC_SIZE)
    except UnsupportedError as error:
        raise UnsupportedError(f"{path}: {error}") from None
    except OpgaugeError as error:
        for dims in others if first else ():
            with suppress(OpgaugeError):
                return from_onnx(model, dims=dims)
        tried = f", with the sizes {first}" if first else ""
        raise OpgaugeError(f"{path}{tried}: {error}") from None


def _sizes_to_try(shapes: list[tuple[str | None, ...]]) -> list[dict[str, int]]:
    """Exporters often call a batch symbolic, and still write its size of 1 into a Reshape."""
    return [
        {name: size for shape in shapes for name in shape if name}
        | {shape[0]: batch for shape in shapes if shape and shape[0]}
        for batch in (SYMBOLIC_SIZE, 1)
        for size in (SYMBOLIC_SIZE, *LARGER_SIZES)
    ]
