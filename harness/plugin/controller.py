"""The plugin's work in the one process that gathers records and writes files."""

import json
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from opgauge.errors import OpgaugeError
from opgauge.harness.isolation.watchdog import last_words
from opgauge.harness.plugin.outcomes import Wrapper, settle, with_checks
from opgauge.harness.plugin.reruns import options_to_keep
from opgauge.harness.plugin.settings import Settings
from opgauge.reports.disk import describe, require_writable
from opgauge.reports.known import KnownFailures
from opgauge.reports.merge import confirmed
from opgauge.reports.records import Record, Results, Run, Shard, State, in_order
from opgauge.reports.storage import RESULTS, record_from_data

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

INTERRUPTED = "the run was interrupted"
_STOPPED = "the run stopped before this case"


@dataclass
class Progress:
    """What is known of a case before its report, on this machine's clock."""

    began: float = field(default_factory=time.monotonic)
    # When each limit that would end the process runs out, a little early, and its seconds.
    limits: list[tuple[float, float]] = field(default_factory=list)
    checks: list[dict[str, Any]] = field(default_factory=list)


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings, known: KnownFailures) -> None:
        self.config, self.known, self.settings = config, known, settings
        report = config.option.opgauge_report
        self.folder = Path(config.invocation_params.dir, report) if report else None
        self.started, self.clock = datetime.now(UTC), time.monotonic()
        self.collection: dict[str, Any] = {}  # as the first worker described it
        self.hardware: set[str] = set()
        self.records: dict[str, Record] = {}  # by node id
        self.progress: defaultdict[str, Progress] = defaultdict(Progress)
        self.ended: set[str] = set()  # the cases that took a worker with them
        self.ready: set[str] = set()  # the workers that got through collection
        self.problems: list[str] = []
        self.interrupted = False
        self.lines: list[str] = []
        self.dumps = tempfile.TemporaryDirectory(prefix="opgauge-", ignore_cleanup_errors=True)
        config.add_cleanup(self.dumps.cleanup)
        if config.option.opgauge_update_known_failures:
            require_writable(known.path.parent)
        if self.folder:
            self._prepare(self.folder)

    def _prepare(self, folder: Path) -> None:
        require_writable(folder)
        self.config.option.continue_on_collection_errors = True
        # CI cancels a job with SIGTERM, which should leave a report as Ctrl-C does.
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)

            @self.config.add_cleanup
            def restore() -> None:
                signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: "WorkerController") -> None:
        channel = node.gateway.newchannel()
        channel.setcallback(self.receive)
        node.workerinput.update(
            opgauge_channel=channel,
            opgauge_wants_cases=not self.collection,
            opgauge_dump=str(self._dump(node)),
            opgauge_ended=sorted(self.ended),
        )
        send = node.sendcommand

        def send_if_alive(*args: object, **kwargs: object) -> None:
            # When two workers die together, xdist hands the first one's tests to the second.
            with suppress(OSError):
                send(*args, **kwargs)

        node.sendcommand = send_if_alive

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "maxworkerrestart", "") is None:
            config.option.maxworkerrestart = str(sys.maxsize)

    def receive(self, message: str) -> None:
        news = json.loads(message)
        if "running" in news:
            progress = self.progress[news["running"]]
            if limit := news.get("limit"):
                progress.limits.append((time.monotonic() + 0.9 * limit, limit))
            if "check" in news:
                progress.checks.append(news["check"])
            return
        self.hardware.add(news["hardware"])
        if "cases" in news and not self.collection:
            self.collection = news

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: "WorkerController") -> None:
        self.ready.add(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: "WorkerController", error: object) -> None:
        if error == "keyboard-interrupt":
            raise KeyboardInterrupt
        if error and node.gateway.id not in self.ready:
            # Its replacement would die in the same place, and so on for ever.
            cause, stack = last_words(self._dump(node))
            if cause.startswith("Timeout"):
                cause = "an import ran past the time limit, which --timeout sets"
            problem = f"a worker died collecting tests: {cause or error}\n{stack}"
            self.problems.append(problem.strip())
            pytest.exit("a worker died collecting tests", pytest.ExitCode.TESTS_FAILED)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # -x raises a subclass

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.problems.append(f"pytest failed: {excinfo.exconly().splitlines()[-1]}")

    @pytest.hookimpl(wrapper=True)  # before pytest counts it, as it may be a known failure
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Wrapper:
        if report.nodeid not in self.ended:
            self._take(report)
        return (yield)

    def _take(self, report: pytest.TestReport) -> None:
        if report.when == "setup":  # which comes again if a plugin reruns the test
            self.records.pop(report.nodeid, None)
        earlier = self.records.get(report.nodeid)
        if report.when not in ("setup", "call", "teardown"):  # as when pytest-forked's child dies
            self._cut_short(report, State.CRASH, f"the process died: {report.longrepr}")
        elif hasattr(report, "opgauge") and not (earlier and earlier.failed):
            self.records[report.nodeid] = record_from_data(json.loads(report.opgauge))

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        cause, stack = last_words(self._dump(report.node))
        limits = sorted(self.progress[crashitem].limits)
        overdue = [seconds for due, seconds in limits if due <= time.monotonic()]
        if cause.startswith("Timeout") or (overdue and not cause):
            when = f"after {overdue[-1]:g} s" if overdue else "at its time limit"
            state, message = State.TIMEOUT, f"still running {when}, so it was stopped"
        else:
            state, message = State.CRASH, f"the process died{f': {cause}' * bool(cause)}"
        report.longrepr = f"{message}\n\n{stack}".strip()
        self._cut_short(report, state, message, stack)
        self.ended.add(crashitem)

    def _cut_short(
        self, report: pytest.TestReport, state: State, why: str, stack: str = ""
    ) -> None:
        """Records a case whose process ended, with all that it had told of itself."""
        progress, earlier = self.progress[report.nodeid], self.records.get(report.nodeid)
        seconds = round(time.monotonic() - progress.began, 4)
        record = record_from_data(self.collection["cases"][report.nodeid])._replace(
            state=state, failed=True, message=why, traceback=stack, seconds=seconds
        )
        if hasattr(report, "wasxfail"):
            record = record._replace(state=State.KNOWN_FAILURE, failed=False)
        checks = earlier.checks if earlier else progress.checks
        self.records[report.nodeid] = settle(with_checks(record, checks), report)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        # Before xdist's own turn, which waits for workers that may be stuck.
        status = session.exitstatus
        if status == pytest.ExitCode.NO_TESTS_COLLECTED and self.settings.shard:
            # More shards than cases is no fault, but no cases at all is.
            status = pytest.ExitCode.OK if self.collection.get("dealt") else status
        nothing = status == pytest.ExitCode.NO_TESTS_COLLECTED and not self._all_records()
        if nothing or status == pytest.ExitCode.USAGE_ERROR or self._only_lists():
            return (yield)
        try:
            session.exitstatus = self._finish(status)
        except (OpgaugeError, OSError) as error:
            self.lines.append(f"ERROR: {describe(error) if isinstance(error, OSError) else error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        return (yield)

    def _only_lists(self) -> bool:
        modes = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "cacheshow")
        return any(getattr(self.config.option, mode, None) for mode in modes)

    def _finish(self, status: int) -> int:
        records = self._all_records()
        if self.interrupted and not self.records and self._has_earlier_report():
            self.lines.append(f"No case ran, so the reports in {self.folder} are unchanged")
            return status
        stale, updated, suspicions = self.collection.get("stale", []), "", {}
        if self.config.option.opgauge_update_known_failures and self.collection:
            updated = self.known.update(records, stale, self._partly_run(records))
            stale = []
        elif self.collection:
            suspicions = self.known.suspicions(records, self.collection["decided"])
        results = self._results(records, stale, suspicions)
        if self.folder:
            from opgauge.reports.files import write_reports
            from opgauge.reports.tables import Tables
            from opgauge.reports.text import terminal

            tables = Tables(results)
            write_reports(tables, self.folder)
            self.lines += [terminal(tables), f"Reports are in {self.folder}"]
        else:
            self.lines += [f"PROBLEM: {problem}" for problem in results.problems]
        self.lines += [f"Updated {updated}"] * bool(updated)
        if status == pytest.ExitCode.OK and results.problems:
            return pytest.ExitCode.TESTS_FAILED
        # A module that cannot be collected is never a known failure.
        unlisted = results.problems or any(r.failed and "::" not in r.id for r in records)
        if status == pytest.ExitCode.TESTS_FAILED and updated and not unlisted:
            return pytest.ExitCode.OK
        return status

    def _has_earlier_report(self) -> bool:
        return self.folder is not None and (self.folder / RESULTS).exists()

    def _all_records(self) -> list[Record]:
        records = [record_from_data(data) for data in self.collection.get("uncollected", ())]
        for nodeid, data in self.collection.get("cases", {}).items():
            records.append(
                self.records.get(nodeid) or record_from_data({"message": _STOPPED, **data})
            )
        options = options_to_keep(self.config, self.settings.root)
        return in_order(
            record if record.tone in ("good", "idle") else record._replace(options=options)
            for record in {record.key: record for record in records}.values()
        )

    def _partly_run(self, records: list[Record]) -> set[int]:
        """The known failures that cover more than the cases that ran."""
        ran = Counter(n for r in records if r.ran for n in self.known.matching(*r.key))
        exact = {record.id for record in records if record.ran}
        unseen = {
            n for n in self.collection["elsewhere"] if {*self.known.entries[n].selectors} - exact
        }
        return unseen | {n for n, count in enumerate(self.collection["matches"]) if ran[n] < count}

    def _results(
        self, records: list[Record], stale: list[int], suspicions: dict[str, tuple[int, int]]
    ) -> Results:
        problems, part = list(self.problems), self.settings.shard
        shard = Shard(*part, self.collection.get("digest", "")) if part else None
        if self.interrupted:
            problems.append(INTERRUPTED)
        elif self.folder and (left := sum(r.message == _STOPPED for r in records)):
            problems.append(f"the run stopped with {left:,} case(s) not run")
        problems += [f"{self.known.name(position)} matches no case" for position in stale]
        problems += [] if shard else confirmed([suspicions])
        for target in self.settings.targets if self.folder and not shard else ():
            if {r.state for r in records if r.target == target and r.ran} == {State.UNSUPPORTED}:
                problems.append(f"nothing was checked on {target}: every case is unsupported")
        run = Run(
            self.started.isoformat(timespec="seconds"),
            round(time.monotonic() - self.clock, 2),
            self.collection.get("versions", {}),
            sorted(self.hardware),
        )
        targets = self.collection.get("targets") or dict.fromkeys(self.settings.targets, "")
        return Results(
            records,
            targets,
            self.settings.seed,
            [run],
            shard,
            problems,
            suspicions if shard else {},
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Wrapper:
        result = yield  # after pytest's own list of failures
        if self.lines:
            terminalreporter.section("opgauge")
            for line in "\n".join(self.lines).split("\n"):
                terminalreporter.line(line)
        return result

    def _dump(self, node: "WorkerController") -> Path:
        return Path(self.dumps.name, node.gateway.id)
