"""The exceptions that opgauge raises for misuse. A failed check raises AssertionError instead."""

from collections.abc import Iterable


class OpgaugeError(Exception):
    """Misuse or unreadable input. The message names the value and the fix."""


class VerifyError(OpgaugeError):
    """A graph breaks a rule of the IR."""


class PassError(OpgaugeError):
    """A pass or rule broke its contract."""


class PassCrash(PassError):
    """A pass or rule raised an error, or ended its process."""


class PassHang(PassCrash):
    """A pass did not return in time."""


class TypeChange(PassError):
    """A pass or rule gave a value another shape or dtype."""


class ScheduleError(OpgaugeError):
    """A schedule primitive was refused because it would change the results."""


class UnsupportedError(OpgaugeError):
    """A target or importer lacks something that a valid program needs."""


def not_utf8(path: object, error: UnicodeDecodeError) -> OpgaugeError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return OpgaugeError(f"{path}: line {line} is not UTF-8; save the file as UTF-8")


def unknown(what: str, name: object, choices: Iterable[str]) -> OpgaugeError:
    """The error for a name that is not among `choices`, with the likeliest fix."""
    import difflib

    known = sorted(choices)
    close = difflib.get_close_matches(str(name), known, n=1)
    if close:
        return OpgaugeError(f"unknown {what} {name!r}; did you mean {close[0]!r}?")
    more = ", ..." if len(known) > 30 else ""
    return OpgaugeError(f"unknown {what} {name!r}; choose from {', '.join(known[:30])}{more}")
