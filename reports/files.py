"""Writing a run's files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from opgauge.reports.disk import write_atomically
from opgauge.reports.exports import to_badge, to_csv, to_junit
from opgauge.reports.page import to_html
from opgauge.reports.storage import RESULTS, dump_results
from opgauge.reports.tables import Tables
from opgauge.reports.text import SUMMARY_LIMIT, markdown


def results_file(word: str) -> Path:
    return Path(word, RESULTS) if Path(word).is_dir() else Path(word)


def write_reports(tables: Tables, folder: Path, *, inputs: Iterable[Path] = ()) -> list[str]:
    """Writes every file that is not one of `inputs`, and gives the names of those that are."""
    results = tables.results
    renderers: dict[str, Callable[[], str]] = {
        RESULTS: lambda: dump_results(results),
        "report.md": lambda: markdown(tables),
        "report.html": lambda: to_html(tables),
        "junit.xml": lambda: to_junit(results),
        "results.csv": lambda: to_csv(results),
        "badge.svg": lambda: to_badge(tables),
    }
    read = {path.resolve() for path in inputs}
    kept = [name for name in renderers if (folder / name).resolve() in read]
    write_atomically(
        {folder / name: make() for name, make in renderers.items() if name not in kept}
    )
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("ab") as file:
            gap = b"\n" * bool(file.tell())
            text = markdown(tables, SUMMARY_LIMIT - file.tell() - len(gap))
            file.write(gap + text.encode() if text else b"")
    return kept
