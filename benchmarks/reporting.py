"""Times the reports on 100,000 records, and the plugin in a pytest run that does not use it."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tabulate import tabulate

from opgauge.reports.records import Shard
from opgauge.reports.storage import dump_results
from tests.browser import CHROMIUM, browser
from tests.sample_results import many

RECORDS, SHARDS = 100_000, 4
VIEWS = ("ops", "passes", "cases", "cases?query=off+int8", "cases?disagree=on", "cases?failed=on")

# Python's own clock around just our part: the whole run varies by more than that part takes.
PLUGIN_COST = """
import time, pytest, pluggy
start = time.perf_counter()
import opgauge.harness.plugin.hooks as ours
spent = [time.perf_counter() - start]
def timed(hook):
    def call(*args):
        start = time.perf_counter()
        try:
            return hook(*args)
        finally:
            spent.append(time.perf_counter() - start)
    return call
class Timer:
    def pytest_plugin_registered(self, plugin, manager):
        for caller in manager.get_hookcallers(plugin) or ():
            for impl in caller.get_hookimpls():
                if impl.plugin is plugin is ours and not impl.wrapper:
                    impl.function = timed(impl.function)
assert pytest.main(["-q", "-p", "no:cacheprovider"], [Timer()]) == 0 and len(spent) > 100
print(sum(spent))
"""


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_report(folder: Path, failing: int, *words: str) -> str:
    whole = many(RECORDS, failing=failing)
    for n in range(SHARDS):
        part = replace(whole, records=whole.records[n::SHARDS], shard=Shard(n + 1, SHARDS, ""))
        (folder / f"{n}.json").write_text(dump_results(part))
    command = [sys.executable, "-m", "opgauge", "report", *(f"{n}.json" for n in range(SHARDS))]

    def report() -> None:
        done = subprocess.run([*command, *words], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 1 and not done.stderr, done.stderr

    return f"{timed(report):.1f} s"


def time_page(path: Path) -> Iterator[tuple[str, str]]:
    with browser() as page:
        opening = timed(lambda: (page.open(path), page.evaluate("0")))
        yield f"Open that page ({path.stat().st_size / 1e6:.0f} MB)", f"{opening:.1f} s"
        most = max(timed(partial(page.evaluate, f"location.hash = '{view}'")) for view in VIEWS)
        yield "Change its view, at most", f"{most:.2f} s"


def time_plugin(folder: Path) -> str:
    (folder / "test_it.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(100)))
    command = [sys.executable, "-c", PLUGIN_COST]
    runs = [subprocess.check_output(command, cwd=folder, text=True) for _ in range(5)]
    return f"{statistics.median(float(output.split()[-1]) for output in runs) * 1000:.1f} ms"


def rows(folder: Path) -> Iterator[tuple[str, str]]:
    yield "Merge and render, 1% failing", time_report(folder, 50)
    (folder / "baseline.json").write_text(dump_results(many(RECORDS, failing=60)))
    yield "Half failing, against a baseline", time_report(folder, 1, "--baseline", "baseline.json")
    if CHROMIUM:
        yield from time_page(folder / "opgauge-report/report.html")
    yield "The plugin, in a run of 100 other tests", time_plugin(folder)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print(tabulate(rows(Path(name)), ["Measure", "Time"], "github"))


if __name__ == "__main__":
    main()
