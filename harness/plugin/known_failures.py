"""Which known failures match no case, although this run would have collected theirs."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from opgauge.harness.plugin import cases
from opgauge.harness.plugin.settings import Settings
from opgauge.reports.known import KnownFailures
from opgauge.reports.records import Known, Record
from opgauge.reports.selectors import Selector


class Matches:
    """What the entries of the known-failures file have matched. Entries go by their positions."""

    def __init__(self, config: pytest.Config, settings: Settings, known: KnownFailures) -> None:
        self.config, self.known, self.settings = config, known, settings
        self.modules: set[str] = set()  # those with cases
        self.matched: set[int] = set()
        self.counts: Counter[int] = Counter()  # of the cases that can run
        self.decided: Counter[int] = Counter()  # of those, where no later entry overrules it
        self.on_any_target: set[int] = set()

    def add(self, record: Record, *, can_run: bool) -> Known | None:
        """Counts a collected case, and gives what is expected of it."""
        positions = self.known.matching(*record.key)
        self.modules.add(record.id.partition("::")[0])
        self.matched.update(positions)
        if can_run:
            self.counts.update(positions)
            self.decided.update(positions[-1:])
        self.on_any_target.update(self.known.index.find(record.id))
        return self.known.expectation(positions)

    def summary(self, uncollected: Iterable[Record]) -> dict[str, Any]:
        positions = range(len(self.known.entries))
        elsewhere = self._may_match_elsewhere(uncollected) if positions else set()
        return {
            "matches": [self.counts[n] for n in positions],
            "decided": [0 if n in elsewhere else self.decided[n] for n in positions],
            "stale": [n for n in positions if n not in self.matched and n not in elsewhere],
            "elsewhere": sorted(elsewhere),
        }

    def _may_match_elsewhere(self, uncollected: Iterable[Record]) -> set[int]:
        """The entries that may belong to a target, module or test left out of this run."""
        narrowed = getattr(self.config.option, "lf", False) or "::" in "".join(self.config.args)
        broken = {record.id.partition(":")[0] for record in uncollected}
        project, shipped = (
            {*self._test_modules(root)} - self.modules | broken
            for root in (self.settings.root, cases.SHIPPED)
        )
        both, found = project | shipped, set()
        with_shipped = any(module.startswith("suites.") for module in self.modules)
        for position, entry in enumerate(self.known.entries):
            named = with_shipped or any(text.startswith("suites") for text in entry.selectors)
            modules = both if named else project
            left_out = any(any(map(Selector(s).may_match_in, modules)) for s in entry.selectors)
            other_target = not any(map(entry.applies_to, self.settings.targets))
            other_target &= position in self.on_any_target
            if narrowed or other_target or left_out:
                found.add(position)
        return found

    def _test_modules(self, root: Path) -> Iterator[str]:
        wanted, skipped = map(self.config.getini, ("python_files", "norecursedirs"))
        for folder, folders, files in os.walk(root):
            is_environment = "pyvenv.cfg" in files
            folders[:] = [] if is_environment else [f for f in folders if not _fits(f, skipped)]
            yield from (cases.module_name(Path(folder, f)) for f in files if _fits(f, wanted))


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
