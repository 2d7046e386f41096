"""`opgauge report`: merges results, compares them with a baseline, and renders them."""

import argparse
import gc
from pathlib import Path

from opgauge.harness.plugin.options import PATH
from opgauge.harness.plugin.settings import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 on a failure; with --baseline, only on one that it lacks."
    add = parser.add_argument
    add("results", nargs="+", type=PATH, metavar="RESULTS", help="files, or their folders")
    add(
        "--baseline",
        type=PATH,
        metavar="FILE",
        help="results to compare with, and take the history from",
    )
    add("--out", type=PATH, metavar="DIR", help="for the reports (default: opgauge-report)")


def execute(args: argparse.Namespace) -> int:
    # Records hold no cycles, and searching 100,000 of them for some is a large part of the time.
    gc.disable()
    try:
        return _report(args)
    finally:
        gc.enable()


def _report(args: argparse.Namespace) -> int:
    from opgauge.reports.compare import compare
    from opgauge.reports.disk import require_writable
    from opgauge.reports.files import results_file, write_reports
    from opgauge.reports.history import continued
    from opgauge.reports.merge import Part, merge
    from opgauge.reports.storage import read_results
    from opgauge.reports.tables import Tables
    from opgauge.reports.text import terminal

    folder = Path(args.out or load_settings(Path.cwd()).out)
    require_writable(folder)
    paths = [results_file(word) for word in args.results]
    baseline = results_file(args.baseline) if args.baseline else None
    results = merge([Part(str(path), read_results(path)) for path in paths])
    changes = None
    if baseline:
        before = read_results(baseline)
        results = continued(results, before)
        changes = compare(results, before)
    tables = Tables(results, changes)
    kept = write_reports(tables, folder, inputs=[path for path in (*paths, baseline) if path])
    note = f" ({', '.join(kept)} there is an input, so it is unchanged)" * bool(kept)
    print(f"{terminal(tables)}\nReports are in {folder}{note}")
    return int(tables.failed)
