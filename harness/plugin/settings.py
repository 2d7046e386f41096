"""A project's settings, from `[tool.opgauge]` in its `pyproject.toml`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from opgauge.errors import OpgaugeError, unknown
from opgauge.harness.plugin import options

KNOWN_FAILURES = "opgauge-known-failures.toml"
TARGET_FIXTURE = "opgauge_target"

_KINDS = {
    "targets": options.TARGETS,
    "paths": options.PATHS,
    "plugins": options.MODULES,
    "out": options.PATH,
    "known-failures": options.PATH,
    "seed": options.COUNT,
    "timeout": options.SECONDS,
    "full": options.FLAG,
    "workers": options.WORKERS,
}


class Settings(NamedTuple):
    root: Path  # the folder of pyproject.toml, which the file's paths start from
    out: Path
    known_failures: Path
    targets: tuple[str, ...] = ("cpu",)
    paths: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    seed: int = 0
    timeout: float = 300.0
    full: bool = False
    workers: int | str = "auto"
    shard: tuple[int, int] | None = None  # only an option gives it

    def expose_root(self) -> None:
        """Lets the project's modules be imported. Last, so that they hide no installed package."""
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))

    def import_plugins(self, load: Callable[[str], object] = import_module) -> None:
        for name in self.plugins:
            self.expose_root()
            with importing(f"{name!r}, which [tool.opgauge] plugins names"):
                load(name)


@contextmanager
def importing(what: str) -> Iterator[None]:
    """A user's module can fail to load in any way at all."""
    try:
        yield
    except OpgaugeError:
        raise
    except (Exception, SystemExit) as error:
        raise OpgaugeError(f"cannot import {what}: {type(error).__name__}: {error}") from None


def load_settings(folder: Path, *fallbacks: Path, bystander: bool = False) -> Settings:
    """From the nearest pyproject.toml in or above `folder`, or else in one of `fallbacks`.

    A `bystander` is a pytest run that may have nothing to do with us. It neither parses nor
    faults a file that does not mention opgauge.
    """
    files = (place / "pyproject.toml" for place in (folder, *folder.parents, *fallbacks))
    path = next((file for file in files if file.is_file()), None)
    root = path.parent if path else folder
    table = _read_table(path) if path and (not bystander or _mentions_us(path)) else {}
    out = root / table.pop("out") if "out" in table else folder / "opgauge-report"
    known_failures = root / table.pop("known-failures", KNOWN_FAILURES)
    rest: dict[str, Any] = {
        key: tuple(dict.fromkeys(value)) if isinstance(value, list) else value
        for key, value in table.items()
    }
    return Settings(root, out, known_failures, **rest)


def _mentions_us(path: Path) -> bool:
    try:
        return b"opgauge" in path.read_bytes()
    except OSError:
        return False


def _read_table(path: Path) -> dict[str, Any]:
    from opgauge.reports.disk import read_toml

    tools = read_toml(path)[1].get("tool")
    table = tools.get("opgauge", {}) if isinstance(tools, dict) else {}
    try:
        if not isinstance(table, dict):
            raise OpgaugeError("it must be a table")
        for key, value in table.items():
            if key not in _KINDS:
                raise unknown("setting", key, _KINDS)
            if not _KINDS[key].accepts(value):
                raise OpgaugeError(f"{key} must be {_KINDS[key].description}, not {value!r:.60}")
    except OpgaugeError as error:
        raise OpgaugeError(f"{path}, [tool.opgauge]: {error}") from None
    return table
