"""Times the reports on 100,000 records, and the plugin in a pytest run that does not use it."""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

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


def time_report(folder: Path, label: str, failing: int) -> None:
    whole = many(RECORDS, failing=failing)
    for n in range(SHARDS):
        part = replace(whole, records=whole.records[n::SHARDS], shard=Shard(n + 1, SHARDS, ""))
        (folder / f"{n}.json").write_text(dump_results(part))
    (folder / "baseline.json").write_text(dump_results(many(RECORDS, failing=60)))
    command = [sys.executable, "-m", "opgauge", "report", *(f"{n}.json" for n in range(SHARDS))]
    for words in ([], ["--baseline", "baseline.json"]):
        start = time.perf_counter()
        done = subprocess.run([*command, *words], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 1 and not done.stderr, done.stderr
        against = ", against a baseline" * bool(words)
        print(f"merge and render, {label}{against}: {time.perf_counter() - start:.1f} s")


def time_page(path: Path) -> None:
    with browser() as page:
        start = time.perf_counter()
        page.open(path)
        page.evaluate("0")
        size = path.stat().st_size / 1e6
        print(f"open the page ({size:.1f} MB): {time.perf_counter() - start:.2f} s")
        for view in VIEWS:
            start = time.perf_counter()
            page.evaluate(f"location.hash = '{view}'")
            print(f"show #{view}: {time.perf_counter() - start:.2f} s")


def time_plugin(folder: Path) -> None:
    (folder / "test_it.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(100)))
    command = [sys.executable, "-c", PLUGIN_COST]
    runs = [subprocess.check_output(command, cwd=folder, text=True) for _ in range(5)]
    seconds = statistics.median(float(output.split()[-1]) for output in runs)
    print(f"the plugin, in a run of 100 other tests: {seconds * 1000:.1f} ms")


def main() -> None:
    print(f"{RECORDS:,} records in {SHARDS} shards")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_report(folder, "1% failing", 50)
        time_report(folder, "half failing", 1)
        if CHROMIUM:
            time_page(folder / "opgauge-report/report.html")
        time_plugin(folder)


if __name__ == "__main__":
    main()
