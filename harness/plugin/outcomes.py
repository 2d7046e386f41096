"""From pytest's reports to records, and back again where a failure is expected."""

import json
import math
import traceback
from collections.abc import Generator, Mapping, Sequence, Set

import pytest

from opgauge.errors import UnsupportedError
from opgauge.reports.checks import Check
from opgauge.reports.records import Known, Record, State

Wrapper = Generator[None, object, object]  # a hook that hands on the result of the others

_LONGEST_TEXT = 50_000
_DEEPEST = 32
_GRAVEST_FIRST = (
    *(State.CRASH, State.TIMEOUT, State.WRONG, State.ERROR, State.INCONCLUSIVE),
    *(State.UNSUPPORTED, State.KNOWN_FAILURE, State.PASS, State.NOT_RUN),
)


def observe(record: Record, call: pytest.CallInfo[None], report: pytest.TestReport) -> Record:
    """The record after one phase of a test."""
    error = call.excinfo.value if call.excinfo else None
    if report.skipped:
        if hasattr(report, "wasxfail"):
            return record._replace(state=State.KNOWN_FAILURE, message=report.wasxfail or str(error))
        return record._replace(state=State.NOT_RUN, message=skip_reason(report))
    if report.passed:
        return record._replace(state=State.PASS if call.when == "call" else State.NOT_RUN)
    state, message = (
        _state_of(error, call.when),
        _describe(error) if error else str(report.longrepr),
    )
    if state is State.ERROR:
        message = f"{type(error).__name__}: {message}"
    # A check's message says it all, but other failures need their place in the code.
    explained = state is not State.ERROR and "\n" in message
    trace = "" if explained or error is None else report.longreprtext
    return record._replace(state=state, failed=True, message=message, traceback=trace)


def gravest(own: Record, subtests: Sequence[Record]) -> Record:
    """A case's one outcome. To reach the end of a test with subtests is no pass by itself."""
    parts = [*subtests, *[own] * (own.state is not State.PASS or not subtests)]
    return min(parts, key=lambda part: _GRAVEST_FIRST.index(part.state))


def with_checks(record: Record, checks: Sequence[Check]) -> Record:
    """A case that names no op or dtype takes those of its first `check_op`."""
    first = next((check for check in checks if check["kind"] == "op"), {})
    op, dtype = (getattr(record, key) or str(first.get(key) or "") for key in ("op", "dtype"))
    return record._replace(op=op, dtype=dtype, checks=checks)


def settle_subtest(record: Record, report: pytest.TestReport, *, may_lack: bool) -> None:
    """The known-failures file speaks of the whole case, whose own report will be held to it."""
    if not record.known:
        settle(record, report, may_lack=may_lack)
    elif report.failed:
        report.outcome, report.wasxfail = "skipped", record.known.reason


def settle(record: Record, report: pytest.TestReport, *, may_lack: bool = False) -> Record:
    """Applies the known-failures file, to the record and to pytest's report alike."""
    known = record.known
    if not record.ran or record.state is State.KNOWN_FAILURE:
        return record
    if known and record.state in known.states:
        if record.state is State.PASS:
            return record._replace(known=None)
        report.outcome, report.wasxfail = "skipped", known.reason
        known = Known(record.state, known.reason)
        return record._replace(state=State.KNOWN_FAILURE, failed=False, known=known)
    if known:
        did = "passed" if record.state is State.PASS else f"gave {record.state}"
        expected = " or ".join(known.states)
        note = f"{did}, but the known-failures file expects {expected} ({known.reason})"
        message = f"{record.message}\n\n{note}".strip()
        if report.failed:
            report.sections.append(("opgauge", note))
        else:
            report.outcome, report.longrepr = "failed", message
            vars(report).pop("wasxfail", None)
        return record._replace(failed=True, message=message)
    if record.state is State.UNSUPPORTED and may_lack:
        place = report.location[0], (report.location[1] or 0) + 1
        report.outcome, report.longrepr = "skipped", (*place, f"unsupported: {record.headline}")
        return record._replace(failed=False, traceback="")
    return record


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return reason.removeprefix("Skipped: ")


def to_wire(data: object) -> str:
    """As JSON, which crosses from a worker whatever text is in it."""
    return json.dumps(_plain(data))


def _plain(value: object, depth: int = 0) -> object:
    if depth > _DEEPEST:  # as in a list that holds itself
        return "..."
    if isinstance(value, str):
        cut = len(value) - _LONGEST_TEXT
        return value if cut <= 0 else f"{value[:_LONGEST_TEXT]}\n... and {cut:,} more characters"
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return [_plain(item, depth + 1) for item in items]
    plain = value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays
    return _plain(str(value) if type(plain) is type(value) else plain, depth + 1)


def _state_of(error: BaseException | None, phase: str) -> State:
    if isinstance(error, UnsupportedError):
        return State.UNSUPPORTED
    if isinstance(error, pytest.fail.Exception) and _raised_in(error) == "pytest_timeout":
        return State.TIMEOUT
    if phase != "call" or not isinstance(error, AssertionError | pytest.fail.Exception | None):
        return State.ERROR
    # By name: importing the oracle would load the compiler into runs that have no use for it.
    is_unsure = any(kind.__name__ == "Inconclusive" for kind in type(error).__mro__)
    return State.INCONCLUSIVE if is_unsure else State.WRONG


def _raised_in(error: BaseException) -> str:
    """The module that called `pytest.fail`."""
    names = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return next((name for name in reversed(names) if not name.startswith("_pytest")), "")


def _describe(error: BaseException) -> str:
    try:
        return "\n".join([str(error), *getattr(error, "__notes__", ())]).strip() or repr(error)
    except Exception:  # a test's own exception class is as likely to be broken as the test
        return "(its message could not be printed)"
