"""The `opgauge` command. It exits with 0 if all passed, 1 on a failure and 2 on misuse."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn, TextIO

import opgauge
from opgauge.errors import OpgaugeError, unknown

# Each is a module here, with `configure(parser)` and `execute(args)`. Only the one that runs is
# imported, and it imports the compiler and pytest only as it executes, to keep `--help` quick.
COMMANDS = {
    "run": "run conformance suites in parallel and show the tables",
    "report": "merge results, compare them with a baseline and render them",
    "check": "check a pass on a graph or model file, with no test written",
    "opt": "show a graph after passes, or its loops or source",
    "fuzz": "run random programs against the reference",
    "mutate": "break rules and kernels on purpose, and see which a suite misses",
}
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    program = " ".join(["opgauge", *(word for word in words[:1] if word in COMMANDS)])
    output = _Output(sys.stdout or io.StringIO())
    try:
        with redirect_stdout(output):
            status = _dispatch(words)
        problem = ""
    except SystemExit as stop:  # argparse's, after --help
        status, problem = (0, "") if not stop.code else (2, describe(stop))
    except KeyboardInterrupt:
        status, problem = INTERRUPTED, "interrupted"
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        status, problem = 2, describe(error)
    if (lost := output.finish()) and not problem:
        status, problem = status or 2, f"some output could not be written: {lost.strerror}"
    if problem:
        from opgauge.reports.records import visible

        print(f"{program}: {visible(problem, lines=True)}", file=sys.stderr)
    return status


def describe(error: BaseException) -> str:
    """One message in place of a traceback."""
    import traceback

    from opgauge.reports import disk

    if isinstance(error, OpgaugeError):
        return str(error)
    if isinstance(error, OSError):
        return disk.describe(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno}); "
        "PYTHONDEVMODE=1 shows the whole stack"
    )


def _dispatch(words: list[str]) -> int:
    listing = "\n".join(f"  {name:8}{summary}" for name, summary in COMMANDS.items())
    top = _Parser(
        "opgauge",
        description="Test tensor compilers.",
        epilog=f"commands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"opgauge {opgauge.__version__}")
    top.add_argument("command", nargs="?", metavar="COMMAND", help="one of those below")
    name = top.parse_args(words[:1]).command
    if name is None:
        top.print_help(sys.stderr)
        return 2
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    command = importlib.import_module(f"opgauge.harness.cli.{name}")
    parser = _Parser(f"opgauge {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    if name == "run":  # pytest takes the words that it does not know
        args, rest = parser.parse_known_args(words[1:])
        args.pytest_words = rest
    else:
        args = parser.parse_intermixed_args(words[1:])
    return int(command.execute(args))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OpgaugeError(f"{message}; see `{self.prog} --help`")


class _Output:
    """Standard output that outlives its reader, so that `opgauge run | head` writes its files."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._error: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def finish(self) -> OSError | None:
        """Gives the reason, if some output was lost."""
        self.flush()
        if self._error:  # Python flushes once more as it exits
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return self._error

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self._error = error
