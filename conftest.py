"""Settings for this repository's own test runs."""

import os

import pytest

# For users, a neighbour that we fail to build is dropped. Here it is a failure.
os.environ["OPGAUGE_STRICT_SEARCH"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores. Two kernel threads each still exercise the pool.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPGAUGE_NUM_THREADS", "2")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.opgauge_target = config.option.opgauge_target or "cpu,numba"
