"""Ending a worker that hangs, and learning afterwards why a worker ended.

Only `faulthandler` works while native code holds the GIL. It writes to a file, which outlives the
worker.
"""

import faulthandler
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import TIMEOUT_MAX

_HEADING = re.compile(r"^(?=Fatal Python error|Timeout \()", re.MULTILINE)
_OURS = re.compile(r'File "(<string>|.*[/\\](_pytest|pluggy|xdist|execnet)[/\\].*)"')


class Watchdog:
    """The worker's side."""

    def __init__(self, path: Path) -> None:
        # On another machine the controller's folder does not exist, and it goes by its clock.
        is_local = path.parent.is_dir()
        self.file = path.open("wb") if is_local else tempfile.TemporaryFile()  # noqa: SIM115
        faulthandler.enable(self.file)

    def start(self, seconds: float) -> None:
        faulthandler.cancel_dump_traceback_later()
        # A child process that a test forks, and that crashes, writes here too.
        self.file.seek(0)
        self.file.truncate()
        if seconds:
            faulthandler.dump_traceback_later(min(seconds, TIMEOUT_MAX), exit=True, file=self.file)

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        faulthandler.enable(2)
        self.file.close()


def last_words(path: Path) -> tuple[str, str] | None:
    """Why a worker ended, and its stack without pytest's frames. None if it ran elsewhere."""
    with suppress(FileNotFoundError):
        latest = _HEADING.split(path.read_text("utf-8", "replace"))[-1]
        cause, _, rest = latest.partition("\n")
        stacks = []
        for block in rest.partition("Extension modules")[0].strip().split("\n\n"):
            frames = [line for line in block.splitlines()[1:] if not _OURS.search(line)]
            stacks += ["\n".join(["Most recent call first:", *frames])] if frames else []
        return cause.removeprefix("Fatal Python error: "), "\n\n".join(stacks)
    return None
