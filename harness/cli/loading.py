"""Loading what a command line names: the project, a graph file, and passes."""

import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgauge.errors import OpgaugeError, not_utf8
from opgauge.harness.plugin.options import names_in
from opgauge.harness.plugin.settings import Settings, importing, load_settings

if TYPE_CHECKING:
    from opgauge.compiler.ir import Array, Graph
    from opgauge.compiler.ops.reference import Feeds
    from opgauge.compiler.passes import PassLike
    from opgauge.harness.outside.original import Original

_GRAPH_FILE_MIB = 2048  # protobuf's own limit on a model


def load_project() -> Settings:
    """The settings, with the project's own ops, passes and targets registered."""
    settings = load_settings(Path.cwd())
    settings.import_plugins()
    return settings


def load_graph(path: Path) -> "Graph":
    from opgauge.harness.loading import as_graph

    return as_graph(*load_program(path))


def load_program(
    path: Path, inputs: str | None = None, dims: str | None = None
) -> tuple["Graph | Original[Any]", "Feeds | None"]:
    """A program for a check, and its inputs. A model holds its own."""
    from opgauge.compiler.frontend import parse
    from opgauge.harness.outside.formats import is_onnx_file, traced
    from opgauge.reports.disk import MIB, require_at_most

    require_at_most(path, path.stat().st_size, _GRAPH_FILE_MIB * MIB)
    if not path.is_file():  # it is read twice, and a device may never end
        raise OpgaugeError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
    feeds = _load_arrays(Path(inputs)) if inputs else None
    if path.suffix == ".mlir":
        raise OpgaugeError(f"{path}: StableHLO is only written; give graph text or an ONNX model")
    if not dims and (found := traced(path, feeds)):
        return found
    if is_onnx_file(path):
        from opgauge.harness.outside.onnx.files import open_model

        return open_model(path, feeds, _sizes_in(dims or "")), None
    if dims:
        raise OpgaugeError(f"--dims is for a model, and {path} has no size that is open")
    try:
        return parse(path.read_text(encoding="utf-8-sig")), feeds
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except OpgaugeError as error:
        raise OpgaugeError(f"{path}: {error}") from None


def _load_arrays(path: Path) -> dict[str, "Array"] | list["Array"]:
    """By name, or in order if they were saved with no names."""
    import numpy as np

    if not zipfile.is_zipfile(path.resolve(strict=True)):
        raise OpgaugeError(f"{path} is not a .npz file; write one with np.savez(file, name=array)")
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OpgaugeError(f"cannot read {path}: {error}") from None
    if not arrays:
        raise OpgaugeError(f"{path} holds no array")
    return [*arrays.values()] if [*arrays] == [f"arr_{i}" for i in range(len(arrays))] else arrays


def _sizes_in(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for word in names_in(text):
        name, _, size = map(str.strip, word.rpartition("="))
        if not name or not size.isdecimal():
            raise OpgaugeError(f"--dims takes NAME=SIZE, not {word!r}")
        if sizes.setdefault(name, int(size)) != int(size):
            raise OpgaugeError(f"--dims gives {name} two sizes")
    return sizes


def load_passes(words: list[str]) -> list["PassLike"]:
    """Each of `words` is a name or `module:function`, or several with commas between."""
    from opgauge.compiler.passes import PASSES
    from opgauge.harness.pass_sources import load_pass

    passes = []
    for spec in names_in(",".join(words)):
        if spec.endswith(":") or ("." in spec and ":" not in spec and spec not in PASSES):
            raise OpgaugeError(f"give a pass as module:function or file.py:function, not {spec!r}")
        with importing(repr(spec)):
            passes.append(load_pass(spec) if ":" in spec else spec)
    return passes


def for_torch(passes: list["PassLike"], *, strict: bool = False) -> list["PassLike"]:
    """A name is one of PyTorch's stages, and a function takes a `GraphModule`."""
    from opgauge.compiler.passes import Pass
    from opgauge.harness.outside.torch import torch_pass

    return [x if isinstance(x, Pass) else torch_pass(x, strict=strict) for x in passes]


def fitted(
    passes: list["PassLike"], path: Path | None, *, strict: bool = False, onnx: bool = False
) -> list["PassLike"]:
    """For an ONNX file or none, a plain function is a pass from `ModelProto` to `ModelProto`."""
    from opgauge.compiler.passes import Pass
    from opgauge.compiler.patterns import Rule
    from opgauge.harness.outside.formats import is_onnx_file

    plain = [item for item in passes if not isinstance(item, str | Pass | Rule | list | tuple)]
    if plain and (onnx or path is None or is_onnx_file(path)):
        from opgauge.harness.outside.onnx.bridge import onnx_pass

        return [onnx_pass(x, strict=strict, isolated=True) if x in plain else x for x in passes]
    if strict:
        raise OpgaugeError("--strict is for an ONNX pass, given as module:function, on a model")
    return passes
