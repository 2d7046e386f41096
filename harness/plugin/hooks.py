"""The hooks that load in every pytest run, and import the rest only when it is used."""

import inspect
from collections.abc import Collection, Generator
from typing import Any

import pytest

from opgauge.errors import OpgaugeError
from opgauge.harness.plugin.options import PATH, SHARED, names_in
from opgauge.harness.plugin.settings import TARGET_FIXTURE, Settings, load_settings

SETTINGS = pytest.StashKey[Settings]()
_CASES = "opgauge-cases"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opgauge").addoption
    add("--opgauge-report", type=PATH, metavar="DIR", help="write result files and show tables")
    for name, details in SHARED.items():
        add(f"--opgauge-{name}", **details)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Gives a run that reports a worker, so that a crash or a hang costs only one case."""
    option = config.option
    wanted = option.opgauge_report or option.opgauge_update_known_failures
    debugging = any(getattr(option, name, False) for name in ("usepdb", "trace"))
    undecided = getattr(option, "numprocesses", 0) is None and not option.tx
    watching = debugging or getattr(option, "capture", None) == "no"
    if wanted and undecided and not watching and not hasattr(config, "workerinput"):
        option.numprocesses = 1
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "opgauge(op, dtype, sample, targets, once, optional, timeout): "
        "a conformance case, which runs on each target",
    )
    try:
        settings = config.stash[SETTINGS] = _with_options(config)
        asked = any(value for name, value in vars(config.option).items() if "opgauge_" in name)
        # Suites read these two to choose their cases, and must see what pyproject.toml says too.
        config.option.opgauge_seed, config.option.opgauge_full = settings.seed, settings.full
        if asked or settings.plugins or settings.known_failures.exists():
            _cases(config)
    except OpgaugeError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> pytest.Class | None:
    """Collects our test classes whatever they are called."""
    marks = getattr(obj, "pytestmark", None) if inspect.isclass(obj) else None
    ours = isinstance(marks, list) and any(mark.name == "opgauge" for mark in marks)
    own = ours and obj.__module__ == collector.module.__name__ and not name.startswith("_")
    if own and getattr(obj, "__test__", True) and not inspect.isabstract(obj):
        return pytest.Class.from_parent(collector, name=name)
    return None


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    on_parameters = (
        mark
        for table in metafunc.definition.iter_markers("parametrize")
        if len(table.args) > 1 and isinstance(table.args[1], Collection)
        for row in table.args[1]
        if isinstance(row, type(pytest.param()))
        for mark in row.marks
    )
    marked = metafunc.definition.get_closest_marker("opgauge")
    if marked or any(mark.name == "opgauge" for mark in on_parameters):
        _cases(metafunc.config)
        if TARGET_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.insert(0, TARGET_FIXTURE)
        metafunc.parametrize(TARGET_FIXTURE, metafunc.config.stash[SETTINGS].targets)


def _with_options(config: pytest.Config) -> Settings:
    option, here = config.option, config.invocation_params.dir
    changes: dict[str, Any] = {"full": True} if option.opgauge_full else {}
    if option.opgauge_target is not None:
        changes["targets"] = tuple(dict.fromkeys(names_in(option.opgauge_target)))
    if option.opgauge_shard:
        changes["shard"] = tuple(map(int, option.opgauge_shard.split("/")))
    for name in ("seed", "timeout"):
        if (value := getattr(option, f"opgauge_{name}")) is not None:
            changes[name] = value
    if option.opgauge_known_failures:
        path = changes["known_failures"] = here / option.opgauge_known_failures
        if not path.exists() and not option.opgauge_update_known_failures:
            raise OpgaugeError(f"there is no known-failures file {path}")
    return load_settings(here, config.rootpath, bystander=True)._replace(**changes)


def _cases(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin(_CASES):
        from opgauge.harness.plugin.worker import Worker

        config.pluginmanager.register(Worker(config, config.stash[SETTINGS]), _CASES)
