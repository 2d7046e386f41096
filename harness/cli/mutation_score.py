"""The work of `opgauge mutate`: running a suite on each mutant, and printing what survived."""

import argparse
import contextlib
import os
import re
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TextIO

import pytest
from tabulate import tabulate

from opgauge.errors import OpgaugeError
from opgauge.harness.cli import INTERRUPTED
from opgauge.harness.cli.pytest_runs import run_pytest
from opgauge.harness.mutation.kernels import KernelMutant
from opgauge.harness.mutation.rules import RuleMutant
from opgauge.harness.mutation.runner import Mutant, Result, Runner
from opgauge.harness.plugin.cases import SHIPPED, require_targets
from opgauge.harness.plugin.settings import load_settings
from opgauge.reports.disk import require_writable

KINDS = {"rules": RuleMutant, "kernels": KernelMutant}


def measure(args: argparse.Namespace) -> float:
    """Gives the score, in percent."""
    settings, out = load_settings(Path.cwd()), Path(args.out)
    settings.expose_root()
    require_writable(out)
    for path in args.paths:
        if not Path(path.partition("::")[0]).exists():
            raise OpgaugeError(f"there is no file or folder {path}")

    def wanted(mutant: Mutant) -> bool:
        return isinstance(mutant, KINDS.get(args.only, object)) and args.match in str(mutant)

    suites = ["passes"] if args.only == "rules" else ["ops", "passes"]
    paths = args.paths or [str(SHIPPED / suite) for suite in suites]
    options = [f"--opgauge-target={args.target}", "-n0", "-k", args.k, "--capture=sys", "--tb=no"]
    settings.import_plugins()
    require_targets([args.target])
    runner = Runner(args.target, args.n, wanted, partial(_announce, out, sys.stdout))
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        words = [*options, "-p", "no:cacheprovider", *paths]
        status = run_pytest(words, settings, runner, shipped_only=not args.paths)
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if runner.errors or status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise OpgaugeError("\n".join(runner.errors) or "pytest could not run the suite")
    for test in runner.failing:
        print(f"left out, because it fails with no mutant: {test}")
    if not any(map(_counts, runner.results)):
        raise OpgaugeError("nothing to mutate: no test that passes checks a rule or a kernel")
    stopped = Counter(
        x.killed_by for x in runner.results if x.killed_by in ("a crash", "a timeout")
    )
    for how, count in stopped.items():
        print(f"{count} of the killed mutants ended in {how}")
    return _summarise(runner.results)


def _counts(result: Result) -> bool:
    """A mutant that behaves like the original on all that was tried is not held against a suite."""
    return bool(result.killed_by or result.test or result.remark)


def _announce(out: Path, stream: TextIO, result: Result) -> None:
    if result.test:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", str(result.mutant))[:60]
        path = out / f"test_{stem}_{zlib.crc32(result.test.encode()):08x}.py"
        out.mkdir(parents=True, exist_ok=True)
        path.write_text(result.test, encoding="utf-8")
        print(f"survived: {result.mutant}\n  this test catches it: {path}", file=stream, flush=True)
    elif not result.remark:
        print(f"no difference found: {result.mutant}", file=stream, flush=True)
    else:
        print(f"survived: {result.mutant}\n  {result.remark}", file=stream, flush=True)


def _summarise(results: Sequence[Result]) -> float:
    rows, score = [], 0.0
    for name, kind in (*KINDS.items(), ("all", object)):
        chosen = [result for result in results if isinstance(result.mutant, kind)]
        killed, counted = sum(bool(x.killed_by) for x in chosen), sum(map(_counts, chosen))
        if counted:
            score = 100 * killed / counted
            row = [len(chosen), killed, counted - killed, len(chosen) - counted, f"{score:.1f}%"]
            rows.append([name, *row])
    print(tabulate(rows, ["", "mutants", "killed", "survived", "no difference found", "score"]))
    return score
