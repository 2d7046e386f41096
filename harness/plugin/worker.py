"""The plugin's work in a process that collects and runs tests: a worker, or pytest alone."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Generator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from opgauge.errors import OpgaugeError
from opgauge.harness.context import Case, running
from opgauge.harness.isolation.watchdog import Watchdog
from opgauge.harness.plugin import cases, outcomes
from opgauge.harness.plugin.known_failures import Matches
from opgauge.harness.plugin.outcomes import Wrapper
from opgauge.harness.plugin.settings import Settings
from opgauge.reports.known import KnownFailures
from opgauge.reports.records import Record, State
from opgauge.reports.selectors import Selector
from opgauge.reports.storage import record_to_data

RECORD = pytest.StashKey[Record]()
CASE = pytest.StashKey[Case]()
SUBTESTS = pytest.StashKey[list[Record]]()
# These are meant to run every op, so for them a missing one is a failure.
_COMPLETE_TARGETS = ("cpu", "reference")
# A module may be the first to import a large library, which is no part of any case.
IMPORT_SECONDS = 10
_EXITS = "faulthandler_exit_on_timeout"


class Worker:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        option, self.settings = config.option, settings
        self.config, self.known = config, KnownFailures(self.settings.known_failures)
        self.selectors = [Selector(text) for text in option.opgauge_case or ()]
        self.shard = self.settings.shard
        self.reporting = bool(option.opgauge_report or option.opgauge_update_known_failures)
        self.workerinput: dict[str, Any] = getattr(config, "workerinput", {})
        self.watchdog: Watchdog | None = None
        self.uncollected: list[Record] = []
        self.matches = Matches(config, settings, self.known)
        self.digest, self.dealt = "", 0  # of all shards' cases
        self.controller = None
        self.in_test = False  # in a test's own code, or in that of its fixtures
        self.runner = os.getpid()  # of the process that runs the test, which a plugin may fork
        self.settings.import_plugins(config.pluginmanager.import_plugin)
        if option.opgauge_shipped:  # only now, so that it has no say in pytest's root folder
            config.args.append(str(cases.SHIPPED))
        if not self.workerinput and (self.reporting or self.shard or self.known.entries):
            from opgauge.harness.plugin.controller import Controller

            self.controller = Controller(config, settings, self.known)
            config.pluginmanager.register(self.controller)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if "opgauge_dump" in self.workerinput:
            self.watchdog = Watchdog(Path(self.workerinput["opgauge_dump"]))
        # A controller runs nothing, and its machine may lack what its workers' machines have.
        if not self.config.pluginmanager.has_plugin("dsession"):
            self._watch_import()
            try:
                cases.require_targets(self.settings.targets)
            except OpgaugeError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_sessionfinish(self) -> None:
        if self.watchdog:
            self.watchdog.close()
            self.watchdog = None

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if self.selectors and collection_path.suffix == ".py":
            module = cases.module_name(collection_path)
            return not any(selector.may_match_in(module) for selector in self.selectors) or None
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module that fails to load, or skips itself, gets a record in place of its cases."""
        self._watch_import()
        report = yield
        self._watch(0)
        if not report.passed:
            record = cases.module_record(collector.path, self.settings)
            if isinstance(collector, pytest.Class):
                record = record._replace(id=f"{record.id}:{collector.name}")
            if report.failed:
                text = report.longreprtext
                causes = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
                message = f"could not be collected: {(causes or [text])[-1]}"
                record = record._replace(state=State.ERROR, failed=True, traceback=text)
            self.uncollected.append(
                record._replace(message=message if report.failed else outcomes.skip_reason(report))
            )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        # Before any deselection, so that a case is treated alike in every part of a run.
        self._identify(items)
        result = yield
        if self.selectors:
            ids = ((item, item.stash[RECORD].id) for item in items)
            self._keep(items, {i for i, id in ids if any(s.matches(id) for s in self.selectors)})
        if self.shard:
            self._deal(items, *self.shard)
        return result

    def _identify(self, items: list[pytest.Item]) -> None:
        found = [(item, cases.blank_record(item, self.settings)) for item in items]
        surplus = set(cases.surplus(found, self.settings.targets))
        found = [pair for pair in found if pair[0] not in surplus]
        items[:] = [item for item, _ in found]
        skips = dict(cases.reasons_to_skip(found, full=self.settings.full))
        copies: Counter[tuple[str, str]] = Counter()
        for item, record in found:
            copies[record.key] += 1
            if copies[record.key] > 1:  # files of one name, in folders that are not packages
                record = record._replace(id=f"{record.id} #{copies[record.key]}")
            barred = item in skips and not cases.applies_to(item, record.target)
            known = self.matches.add(record, can_run=not barred)
            item.stash[RECORD] = record._replace(known=known, message=skips.get(item, ""))
            if item in skips:
                item.add_marker(pytest.mark.skip(skips[item]))
            elif known and {State.CRASH, State.TIMEOUT} & {*known.states} and not self.watchdog:
                item.add_marker(pytest.mark.xfail(reason=known.reason, run=False))

    def _deal(self, items: list[pytest.Item], number: int, total: int) -> None:
        """Keeps every `total`th case, on all of its targets."""
        records = [*(item.stash[RECORD] for item in items), *self.uncollected]
        listing = sorted((*r.key, r.state, bool(r.message)) for r in records)
        self.digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
        self.dealt = len(items)
        ours = set(sorted({item.stash[RECORD].id for item in items})[number - 1 :: total])
        self._keep(items, {item for item in items if item.stash[RECORD].id in ours})

    def _keep(self, items: list[pytest.Item], kept: set[pytest.Item]) -> None:
        self.config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Tells the controller what should run: xdist passes on only the node ids."""
        self._watch(0)
        if "opgauge_channel" not in self.workerinput and not self.controller:
            return
        from opgauge.reports.environment import hardware, versions

        news: dict[str, Any] = {"hardware": hardware()}
        if self.workerinput.get("opgauge_wants_cases", True):
            used = any(cases.is_case(item) for item in session.items) or self.shard
            targets = self.settings.targets
            news |= {
                "versions": versions(),
                "targets": {t: cases.load_target(t).description if used else "" for t in targets},
                "cases": {i.nodeid: record_to_data(i.stash[RECORD]) for i in session.items},
                "uncollected": [record_to_data(record) for record in self.uncollected],
                "digest": self.digest,
                "dealt": self.dealt,
                **self.matches.summary(self.uncollected),
            }
        self._tell(json.dumps(news))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        record, seed = item.stash[RECORD], self.settings.seed
        # Other tests are left alone, unless this run has something to tell their checks.
        if cases.is_case(item) or self.reporting or record.known or seed or record.target != "cpu":
            announce = partial(self._progress, item, "check")
            item.stash[CASE] = Case(record.id, record.target, seed, announce=announce)
        self._watch(self._timeout(item))
        self._progress(item, "limit", self._timeout(item))
        try:
            with running(item.stash[CASE]) if CASE in item.stash else nullcontext():
                return (yield)
        finally:
            self._watch(0)

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Wrapper:
        if settings.method == "thread":  # with which pytest-timeout exits, and leaves no word
            self._progress(item, "limit", settings.timeout)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.runner, item.stash[SUBTESTS] = os.getpid(), []
        if self.watchdog:
            self.watchdog.timer.resume()
        if item.nodeid in self.workerinput.get("opgauge_ended", ()):  # some --dist modes try again
            pytest.skip("it ended an earlier worker")
        if error := cases.misuse(item):
            raise error

    def _phase(self) -> Wrapper:
        """Only a subtest is reported while a phase is still running."""
        self.in_test = True
        try:
            return (yield)
        finally:
            self.in_test = False

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
    def pytest_around_setup(self) -> Wrapper:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        return (yield from self._phase())

    @pytest.hookimpl(wrapper=True)
    def pytest_exception_interact(self) -> Wrapper:
        result = yield  # pytest stops faulthandler's timer here, but the teardown may still hang
        if self.watchdog:
            self.watchdog.timer.resume()
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        subtests = item.stash.setdefault(SUBTESTS, [])
        uneventful = call.when == "setup" or all(part.state is State.PASS for part in subtests)
        if CASE not in item.stash or (report.passed and call.when != "call" and uneventful):
            return report
        record = outcomes.observe(item.stash[RECORD]._replace(message=""), call, report)
        optional = bool(cases.keywords(item).get("optional"))
        may_lack = optional or record.target not in _COMPLETE_TARGETS
        if self.in_test:
            subtests.append(record)
            outcomes.settle_subtest(record, report, may_lack=may_lack)
            return report
        record = outcomes.settle(outcomes.gravest(record, subtests), report, may_lack=may_lack)
        subtests.clear()
        record = outcomes.with_checks(record, item.stash[CASE].checks)
        data = record_to_data(record._replace(seconds=round(call.duration, 4)))
        # On the report it reaches the controller at once, even if this worker then dies.
        report.__dict__["opgauge"] = outcomes.to_wire(data)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(
        self, report: pytest.TestReport | pytest.CollectReport
    ) -> Wrapper:
        data = yield
        # A lone surrogate in a message cannot be sent, and would take the whole run down.
        return _encodable(data) if report.longrepr else data

    def _timeout(self, item: pytest.Item) -> float:
        given = not cases.misuse(item) and "timeout" in cases.keywords(item)
        limits = [cases.keywords(item)["timeout"] if given else self.settings.timeout]
        ini = self.config.getini
        if self.config.pluginmanager.has_plugin("faulthandler") and ini(_EXITS):
            limits.append(ini("faulthandler_timeout") or 0)
        return min(filter(None, map(float, limits)), default=0.0)

    def _watch(self, seconds: float) -> None:
        if self.watchdog:
            self.watchdog.start(seconds)

    def _watch_import(self) -> None:
        self._watch(self.settings.timeout and self.settings.timeout + IMPORT_SECONDS)

    def _progress(self, item: pytest.Item, key: str, value: object) -> None:
        """What the controller needs for the record of a case that does not live to report."""
        if os.getpid() == self.runner:
            self._tell(outcomes.to_wire({"running": item.nodeid, key: value}))

    def _tell(self, message: str) -> None:
        if self.controller:
            self.controller.receive(message)
        elif channel := self.workerinput.get("opgauge_channel"):
            channel.send(message)


def _encodable(data: object) -> object:
    if isinstance(data, dict):
        return {key: _encodable(item) for key, item in data.items()}
    if type(data) is list or type(data) is tuple:
        return type(data)(map(_encodable, data))
    return data.encode(errors="backslashreplace").decode() if isinstance(data, str) else data
