"""Loading what a command line names: the project, a graph file, and passes."""

from pathlib import Path
from typing import Any

from opgauge.errors import OpgaugeError, not_utf8
from opgauge.harness.plugin.options import names_in
from opgauge.harness.plugin.settings import Settings, importing, load_settings

_GRAPH_FILE_MIB = 2048  # protobuf's own limit on a model


def load_project() -> Settings:
    """The settings, with the project's own ops, passes and targets registered."""
    settings = load_settings(Path.cwd())
    settings.import_plugins()
    return settings


def load_graph(path: Path) -> Any:
    from opgauge.compiler.frontend import parse
    from opgauge.harness.outside.formats import is_onnx_file
    from opgauge.reports.disk import MIB, require_at_most

    require_at_most(path, path.stat().st_size, _GRAPH_FILE_MIB * MIB)
    if not path.is_file():  # it is read twice, and a device may never end
        raise OpgaugeError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
    if is_onnx_file(path):
        from opgauge.harness.outside.onnx.files import load_model

        return load_model(path)
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except OpgaugeError as error:
        raise OpgaugeError(f"{path}: {error}") from None


def load_passes(words: list[str]) -> list[Any]:
    """Each of `words` is a name or `module:function`, or several with commas between."""
    from opgauge.harness.pass_sources import load_pass

    passes = []
    for spec in names_in(",".join(words)):
        with importing(repr(spec)):
            passes.append(load_pass(spec) if ":" in spec else spec)
    return passes


def fitted(passes: list[Any], path: Path | None, *, strict: bool = False) -> list[Any]:
    """For an ONNX file or none, a plain function is a pass from `ModelProto` to `ModelProto`."""
    from opgauge.compiler.passes import Pass
    from opgauge.compiler.patterns import Rule
    from opgauge.harness.outside.formats import is_onnx_file

    plain = [item for item in passes if not isinstance(item, str | Pass | Rule | list | tuple)]
    if plain and (path is None or is_onnx_file(path)):
        from opgauge.harness.outside.onnx.bridge import onnx_pass

        return [onnx_pass(x, strict=strict, isolated=True) if x in plain else x for x in passes]
    if strict:
        raise OpgaugeError("--strict is for an ONNX pass, given as module:function, on a model")
    return passes
