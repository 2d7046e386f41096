"""The options that a case's rerun command must repeat, for it to end as it did."""

import os
from pathlib import Path

import pytest

# `opgauge run` adds this filter itself: pytest would rewrite asserts in a package already running.
QUIET = "ignore:Module already imported:pytest.PytestAssertRewriteWarning"
# And this starts the name of its copy of a pyproject.toml.
COPY = ".pyproject."


def options_to_keep(config: pytest.Config, root: Path) -> list[str]:
    """As `opgauge run` takes them in `root`.

    A project's own options are left out: one may hold a password, and reports get published.
    """
    given, here = vars(config.option), config.invocation_params.dir
    words = []
    if (seconds := given["opgauge_timeout"]) is not None:
        words += ["--timeout", f"{seconds:g}"]
    for flag, name in [("--known-failures", "opgauge_known_failures"), ("-c", "inifilename")]:
        path = here / (given[name] or "")
        if path.is_file() and not path.name.startswith(COPY):
            words += [flag, Path(os.path.relpath(path, root)).as_posix()]
    settings = [text for text in given["override_ini"] or () if not text.startswith("cache_dir=")]
    # pytest-timeout's options go as its settings, since `--timeout` is ours.
    settings += [f"{key}={given[key]}" for key in ("timeout", "timeout_method") if given.get(key)]
    filters = [text for text in given["pythonwarnings"] or () if text != QUIET]
    for flag, values in [("-p", given["plugins"]), ("-o", settings), ("-W", filters)]:
        words += [word for value in values for word in (flag, value)]
    if given["importmode"] != "prepend":
        words.append(f"--import-mode={given['importmode']}")
    return words + [f"--{name}" for name in ("forked", "runxfail") if given.get(name)]
