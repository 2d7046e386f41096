"""Starting pytest from a command."""

import argparse
import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from opgauge.harness.cli import INTERRUPTED
from opgauge.harness.plugin.cases import SHIPPED
from opgauge.harness.plugin.reruns import COPY, QUIET
from opgauge.harness.plugin.settings import Settings

_QUIET = ["-W", QUIET]


def run_pytest(words: list[str], settings: Settings, *plugins: object, shipped_only: bool) -> int:
    """Gives pytest's exit status, or `INTERRUPTED` after Ctrl-C."""
    watcher = _Watcher()
    with _configuration(settings, shipped_only) as configuration:
        status = pytest.main([*_QUIET, *configuration, *words], [watcher, *plugins])
    return INTERRUPTED if watcher.interrupted else status


def parse_as_pytest(words: list[str]) -> argparse.Namespace | None:
    """Only pytest knows whether a word is a path or the value of an option, as in `-k tests`.

    None if it refuses them, in which case it has said why.
    """
    # The project's settings may be unfit for this run, but a plugin may need their `pythonpath`.
    settings = [] if "-p" in words else ["-c", os.devnull]
    try:
        pytest.main([*settings, *_QUIET, *words], [_Reader()])
    except _Parsed as parsed:
        namespace: argparse.Namespace = parsed.args[0]
        return namespace
    return None


@contextmanager
def _configuration(settings: Settings, shipped_only: bool) -> Iterator[list[str]]:
    root, path = settings.root, settings.root / "pyproject.toml"
    content = path.read_bytes() if path.is_file() else b""
    if shipped_only:
        # Above a virtual environment inside the project, pytest would find the project's settings
        # and conftest.py, which are not meant for these suites.
        places = [f"--rootdir={SHIPPED.parent}", f"--confcutdir={SHIPPED}"]
        yield ["-c", os.devnull, *places, "-o", f"cache_dir={root / '.opgauge_cache'}"]
    elif content.startswith(codecs.BOM_UTF8) and not (root / "pytest.ini").exists():
        # pytest refuses a byte-order mark, so it gets a copy: beside it, as paths are relative.
        copy = root / f"{COPY}{os.getpid()}.toml"
        try:
            copy.write_bytes(content.removeprefix(codecs.BOM_UTF8))
            yield ["-c", str(copy)]
        finally:
            copy.unlink(missing_ok=True)
    else:
        yield []


class _Parsed(Exception):
    """Carries pytest's reading of a command line out of pytest."""


class _Reader:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Iterator[None]:
        raise _Parsed(early_config.known_args_namespace)
        yield


class _Watcher:
    interrupted = False

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # -x raises a subclass
