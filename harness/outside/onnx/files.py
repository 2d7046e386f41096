"""Reading a model file for a command."""

from collections.abc import Mapping
from pathlib import Path

from opgauge.compiler.onnx.loading import load
from opgauge.compiler.ops.reference import Feeds
from opgauge.errors import OpgaugeError
from opgauge.harness.outside.onnx.original import UserModel


def open_model(
    path: Path, inputs: Feeds | None = None, dims: Mapping[str, int] | None = None
) -> UserModel:
    model = load(path, for_a_pass=True)
    try:
        return UserModel(model, inputs, dims, path.name)
    except OpgaugeError as error:
        raise type(error)(f"{path}: {error}") from None
