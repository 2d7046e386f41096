"""The node cases of the installed `onnx` package: a seeded sample, or all of them when asked.

`--full` asks, and so does naming this suite or one of its cases on the command line.
"""

import random
from pathlib import Path

import pytest

pytest.importorskip("onnx")

from opgauge.harness.outside.onnx.node_cases import FaultyCase, check_node_case, node_cases

SAMPLE = 60

pytestmark = pytest.mark.opgauge(optional=True, sample=10)


def _is_asked_for(config: pytest.Config) -> bool:
    paths = (Path(arg.partition("::")[0]).resolve() for arg in config.args)
    by_path = any(path.is_relative_to(Path(__file__).resolve().parent) for path in paths)
    by_id = any("onnx" in text or "node" in text for text in config.option.opgauge_case or ())
    return by_path or by_id or bool(config.option.opgauge_full)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config, names = metafunc.config, sorted(node_cases())
    count = len(names) if _is_asked_for(config) else SAMPLE
    chosen = set(random.Random(config.option.opgauge_seed).sample(names, count))
    skip = pytest.mark.skip("outside the default sample; --full runs every case")
    metafunc.parametrize("name", [x if x in chosen else pytest.param(x, marks=skip) for x in names])


def test_node(name: str) -> None:
    try:
        check_node_case(name)
    except FaultyCase as error:
        pytest.xfail(str(error))
