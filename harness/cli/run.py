"""`opgauge run`: pytest with xdist over conformance suites, then the tables."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge.harness.cli import INTERRUPTED
from opgauge.harness.plugin.options import PATH, SHARED, WORKERS
from opgauge.harness.plugin.settings import Settings, load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "opgauge run [PATH ...] [options] [pytest options]"
    parser.epilog = (
        "With no PATH, the suites that ship with opgauge run. Other options, such as -k, -x and "
        "--lf, go to pytest. [tool.opgauge] in pyproject.toml sets the defaults."
    )
    add = parser.add_argument
    add("-n", type=WORKERS, metavar="N", help="workers (default: all cores); 0 runs without")
    add("--out", type=PATH, metavar="DIR", help="for the reports (default: opgauge-report)")
    for name, details in SHARED.items():
        add(f"--{name}", **details)


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(Path.cwd())
    settings.expose_root()  # before xdist is imported, which is when it copies the path for workers

    from pytest import ExitCode

    from opgauge.harness.cli.pytest_runs import parse_as_pytest, run_pytest
    from opgauge.harness.plugin.cases import SHIPPED

    if (parsed := parse_as_pytest(args.pytest_words)) is None:
        return 2
    listed = [] if parsed.file_or_dir or args.shipped else settings.paths
    paths = [str(settings.root / path) for path in listed]
    if shipped_only := not parsed.file_or_dir and not paths:
        paths, args.shipped = [str(SHIPPED)], False
    words = ["-q", "--no-header", "--tb=short", f"--opgauge-report={args.out or settings.out}"]
    words += [*_forwarded(args), *_workers(args, parsed, settings), *paths, *args.pytest_words]
    status = run_pytest(words, settings, shipped_only=shipped_only)
    if status == ExitCode.NO_TESTS_COLLECTED:
        raise OpgaugeError(_nothing_ran(args, parsed, paths))
    # Under xdist, -x ends a run with the status of an interruption.
    if status in (ExitCode.TESTS_FAILED, ExitCode.INTERRUPTED):
        return 1
    return status if status in (ExitCode.OK, INTERRUPTED) else 2


def _forwarded(args: argparse.Namespace) -> Iterator[str]:
    for name in SHARED:
        given = getattr(args, name.replace("-", "_"))
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                yield f"--opgauge-{name}" if value is True else f"--opgauge-{name}={value}"


def _workers(args: argparse.Namespace, parsed: argparse.Namespace, settings: Settings) -> list[str]:
    """No workers are added to a run that names its own, or that must stay in this process."""
    if "tx" not in parsed:  # xdist is switched off
        return []
    if args.n is None and (parsed.tx or parsed.usepdb or parsed.trace or parsed.capture == "no"):
        return ["--dist=load"] * bool(parsed.tx)
    count = settings.workers if args.n is None else args.n
    if count not in (0, 1):
        # The workers already fill the cores. Two kernel threads each still exercise the pool.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("OPGAUGE_NUM_THREADS", "2")
    return [f"-n={count}"]


def _nothing_ran(args: argparse.Namespace, parsed: argparse.Namespace, paths: list[str]) -> str:
    filters = [("--case", text) for text in args.case or ()]
    filters += [(flag, x) for flag, x in (("-k", parsed.keyword), ("-m", parsed.markexpr)) if x]
    matching = " ".join(f"{flag} {text!r}" for flag, text in filters)
    where = ", ".join(parsed.file_or_dir or paths)
    return f"no case in {where} matches {matching}" if filters else f"there is no case in {where}"
