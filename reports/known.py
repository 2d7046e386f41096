"""The known-failures file: what is expected to fail, how, and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opgauge.errors import OpgaugeError, unknown
from opgauge.reports.disk import read_toml, with_newlines, write_atomically
from opgauge.reports.records import Known, Record, State, visible
from opgauge.reports.selectors import Index, Selector, exactly

VERSION = 1
_KEYS = ("selector", "target", "state", "reason")
# An entry that expects a pass makes an exception to an earlier, wider one.
_STATES = [state.value for state in State if state not in (State.KNOWN_FAILURE, State.NOT_RUN)]


class Entry(NamedTuple):
    selectors: tuple[str, ...]
    states: tuple[State, ...]  # a case may give any of them
    reason: str
    target: str = ""  # every target, if empty

    @property
    def failures(self) -> tuple[State, ...]:
        return tuple(state for state in self.states if state is not State.PASS)

    def is_shown_by(self, state: State) -> bool:
        """Only a failure shows that an entry is needed, unless it is an exception to another."""
        return state in (self.failures or self.states)

    def applies_to(self, target: str) -> bool:
        return self.target.lower() in ("", target.lower())


class KnownFailures:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text, data = read_toml(path) if path.exists() else ("", {})
        try:
            self.entries = _entries(data)
        except OpgaugeError as error:
            raise OpgaugeError(f"{path}: {error}") from None
        pairs = [(Selector(s), n) for n, entry in enumerate(self.entries) for s in entry.selectors]
        self.index = Index(pairs)

    def matching(self, case: str, target: str) -> list[int]:
        """Positions of entries, in order. The last decides."""
        return sorted({n for n in self.index.find(case) if self.entries[n].applies_to(target)})

    def expectation(self, positions: Sequence[int]) -> Known | None:
        entry = self.entries[positions[-1]] if positions else None
        if not entry or not entry.failures:
            return None
        first = entry.failures[0]
        return Known(first, entry.reason, tuple(s for s in entry.states if s is not first))

    def name(self, position: int) -> str:
        return f"{self.path.name}: {', '.join(map(repr, self.entries[position].selectors))}"

    def suspicions(
        self, records: Iterable[Record], totals: Sequence[int]
    ) -> dict[str, tuple[int, int]]:
        """An entry that lets cases pass is stale once all do. `totals` is how many each decides."""
        doubted = {
            n
            for n, entry in enumerate(self.entries)
            if totals[n] and entry.failures and State.PASS in entry.states
        }
        passing = [r for r in records if r.state is State.PASS] if doubted else []
        passed = Counter(n for record in passing for n in self.matching(*record.key)[-1:])
        return {
            f"{self.name(n)} (entry {n + 1}) is stale, as none of its cases fails": (
                count,
                totals[n],
            )
            for n, count in sorted(passed.items())
            if n in doubted
        }

    def update(self, records: Iterable[Record], stale: Iterable[int], partial: set[int]) -> str:
        """Makes the file agree with `records`, keeping its comments. Returns what it did.

        The entries in `partial` also cover cases that did not run, so they must stay.
        """
        ran = [(r, self.matching(*r.key)) for r in records if r.ran and "::" in r.id]
        outcomes = defaultdict(list)
        for record, positions in ran:
            for position in positions[-1:]:
                outcomes[position].append(self.entries[position].is_shown_by(_actual(record)))
        removed = {*stale, *(n for n, held in outcomes.items() if not any(held))} - partial
        added = []
        for record, positions in ran:
            expected = self.expectation([n for n in positions if n not in removed])
            actual = _actual(record)
            failed = record.failed and actual is not State.PASS
            if (actual not in expected.states) if expected else failed:
                # TOML cannot hold a lone surrogate, as in a file name that is not UTF-8.
                selector = re.sub("[\ud800-\udfff]", "*", exactly(record.id))
                added.append(Entry((selector,), (actual,), _reason(record), record.target))
        if removed or added:
            self._save(removed, added)
        return f"{self.path}: {len(added)} added, {len(removed)} removed"

    def _save(self, removed: set[int], added: Sequence[Entry]) -> None:
        """Edits the file as it is now, since someone may have changed it during the run."""
        now = KnownFailures(self.path)
        if now.entries != self.entries:
            gone = {self.entries[position] for position in removed}
            removed = {n for n, entry in enumerate(now.entries) if entry in gone}
        write_atomically({self.path: _edited(now.text, removed, added)})


def _actual(record: Record) -> State:
    if record.state is State.KNOWN_FAILURE:
        # Without an entry it is one of pytest's own xfails, which are no concern of this file.
        return record.known.state if record.known else State.PASS
    return record.state


def _reason(record: Record) -> str:
    if record.state is State.PASS:
        return "an exception to an earlier entry"
    # Control characters are spelled out: tomlkit writes some with escapes that TOML 1.0 lacks.
    return visible(record.headline) or record.state.value


def _edited(text: str, removed: set[int], added: Sequence[Entry]) -> str:
    import tomlkit

    line_end = "\r\n" if "\r\n" in text else "\n"
    text = with_newlines(text).rstrip() or f"version = {VERSION}"
    document = tomlkit.parse(f"{text}\n")
    tables: Any = document.setdefault("failure", tomlkit.aot())
    for entry in added:
        where = {"selector": entry.selectors[0], "target": entry.target}
        tables.append({**where, "state": entry.states[0].value, "reason": entry.reason})
    ending = ""
    for position in sorted(removed, reverse=True):
        # To tomlkit, the comment above an entry is the end of the one before, and would go with it.
        lines = (item.as_string() for key, item in tables[position].value.body if key is None)
        comments = "".join(lines)
        del tables[position]
        if "#" in comments and position < len(tables):
            tables[position].trivia.indent = comments + tables[position].trivia.indent
        elif "#" in comments:
            ending = comments + ending
    return (tomlkit.dumps(document) + ending).replace("\n", line_end)


def _entries(data: dict[str, Any]) -> list[Entry]:
    if isinstance(data.get("version"), str):
        raise OpgaugeError(f"write version = {VERSION}, without quotes")
    if data.get("version", VERSION) != VERSION:
        raise OpgaugeError(f"this release reads version {VERSION}, not {data['version']!r}")
    for key in data.keys() - {"version", "failure"}:
        raise unknown("key", key, ["version", "failure"])
    tables = data.get("failure", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise OpgaugeError("each entry must start with [[failure]]")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_entry(table))
        except OpgaugeError as error:
            raise OpgaugeError(f"in entry {number}, {error}") from None
    return entries


def _entry(table: dict[str, Any]) -> Entry:
    for key in table.keys() - set(_KEYS):
        raise unknown("key", key, _KEYS)
    selectors, states = (_texts(table, key, several=True) for key in ("selector", "state"))
    for state in states:
        if state.lower() not in _STATES:  # the tables show failures in capitals
            raise unknown("state", state, _STATES)
    (reason,) = _texts(table, "reason")
    (target,) = _texts(table, "target") if "target" in table else ("",)
    return Entry(selectors, tuple(dict.fromkeys(State(s.lower()) for s in states)), reason, target)


def _texts(table: dict[str, Any], key: str, *, several: bool = False) -> tuple[str, ...]:
    given = table.get(key)
    texts: list[Any] = given if several and isinstance(given, list) and given else [given]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise OpgaugeError(f"{key!r} must be given, as a string" + " or a list of them" * several)
    # A name copied from a table may bring its padding along.
    return tuple(text.strip() for text in texts)
