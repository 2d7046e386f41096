"""Loading what a command line names: the project, a graph file, and passes."""

from pathlib import Path
from typing import Any

from opgauge.errors import OpgaugeError
from opgauge.harness.plugin.options import names_in
from opgauge.harness.plugin.settings import Settings, importing, load_settings

_GRAPH_FILE_MIB = 2048  # protobuf's own limit on a model


def load_project() -> Settings:
    """The settings, with the project's own ops, passes and targets registered."""
    settings = load_settings(Path.cwd())
    settings.import_plugins()
    return settings


def load_graph(path: Path) -> Any:
    from opgauge.harness.loading import read_graph
    from opgauge.reports.disk import MIB, require_at_most

    require_at_most(path, path.stat().st_size, _GRAPH_FILE_MIB * MIB)
    if not path.is_file():  # it is read twice, and a device may never end
        raise OpgaugeError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
    return read_graph(path)


def load_passes(words: list[str]) -> list[Any]:
    """Each of `words` is a name or `module:function`, or several with commas between."""
    from opgauge.harness.pass_sources import load_pass

    passes = []
    for spec in names_in(",".join(words)):
        with importing(repr(spec)):
            passes.append(load_pass(spec) if ":" in spec else spec)
    return passes


def fitted(passes: list[Any], path: Path, *, strict: bool = False) -> list[Any]:
    """For an ONNX file, a plain function is a pass from `ModelProto` to `ModelProto`."""
    from opgauge.compiler.passes import Pass
    from opgauge.compiler.patterns import Rule
    from opgauge.harness.loading import is_onnx_file

    plain = [item for item in passes if not isinstance(item, str | Pass | Rule | list | tuple)]
    if plain and is_onnx_file(path):
        from opgauge.harness.cli.check_corpus import load_pass

        return [load_pass(item, strict) if item in plain else item for item in passes]
    if strict:
        raise OpgaugeError("--strict is for an ONNX pass, given as module:function, on a model")
    return passes
