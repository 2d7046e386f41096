"""The pytest plugin, and the settings that it shares with the command line.

PYTEST_DONT_REWRITE: the command line imports this package before it starts pytest.
"""

# By name, so that reading the settings does not import pytest.
pytest_plugins = ["opgauge.harness.plugin.hooks"]
