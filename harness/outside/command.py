"""A program that rewrites a file, as a pass."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError, PassCrash, PassHang, UnsupportedError, VerifyError
from opgauge.harness.isolation.apart import MAX_BYTES, last_words
from opgauge.harness.isolation.workers import TIMEOUT
from opgauge.harness.outside.bridge import Bridge, check_timeout
from opgauge.harness.outside.formats import bridge_of
from opgauge.harness.outside.script import filled_in, through_command


def command_pass(
    argv: Sequence[str | os.PathLike[str]] | str,
    *,
    format: str | Bridge[Any],
    name: str | None = None,
    strict: bool = False,
    timeout: float = TIMEOUT,
) -> Pass:
    """A pass that writes the model to `{input}`, runs `argv` with no shell, and reads `{output}`.

    With no `{output}` among its words, the result is what the program prints.
    """
    bridge, words = bridge_of(format), _words(argv)
    check_timeout(timeout)
    if not bridge.suffix:
        raise OpgaugeError(f"the bridge of {bridge.name} needs suffix, save and restore for this")
    if (program := shutil.which(words[0])) is None:
        is_there = os.sep in words[0] and os.path.exists(words[0])
        why = "is not an executable file" if is_there else "was not found"
        raise OpgaugeError(f"the program {words[0]!r} {why}")
    command = Command(bridge, words, os.path.abspath(program), timeout)
    function = partial(through_command, words, bridge.suffix)
    return bridge.make_pass(function, strict=strict, apply=command, name=name or command.name)


def _words(argv: Any) -> list[str]:
    try:
        words = [os.fsdecode(x) for x in (shlex.split(argv) if isinstance(argv, str) else argv)]
    except (TypeError, ValueError) as error:
        raise OpgaugeError(f"a command is a list of words, not {argv!r}: {error}") from None
    if not any("{input}" in word for word in words[1:]):
        raise OpgaugeError(f"the command must be a program and its {{input}}, not {argv!r}")
    # Passed on as they are, these would make the program fail, and the pass would be blamed.
    for word in words if isinstance(argv, str) else ():
        if word in ("<", ">", "|", "&&"):
            raise OpgaugeError(f"no shell reads the command, so {word!r} needs a script around it")
        if re.fullmatch(r"{\w+}", word) and word not in ("{input}", "{output}"):
            raise OpgaugeError(f"a command has {{input}} and {{output}}, but no {word}")
    return words


@dataclass(frozen=True)
class Command:
    bridge: Bridge[Any]
    argv: list[str]
    program: str
    timeout: float

    @property
    def name(self) -> str:
        return Path(self.argv[0]).name

    def __call__(self, model: Any) -> Any:
        with tempfile.TemporaryDirectory(prefix="opgauge-") as folder:
            source, result = (Path(folder, x + self.bridge.suffix) for x in ("model", "result"))
            log = Path(folder, "log")
            self.bridge.save(model, source)
            try:
                self._run(source, result, log)
                return self._read(result)
            except (PassCrash, VerifyError) as error:
                head, _, rest = str(error).partition("\n")
                with log.open("rb") as file:
                    text = f"{self.name} {head}{last_words(file.read(MAX_BYTES))}\n{rest}".strip()
                raise type(error)(text.replace(folder + os.sep, "")) from None

    def _run(self, source: Path, result: Path, log: Path) -> None:
        prints = not any("{output}" in word for word in self.argv)
        # Files and not pipes, which a process that it left behind would hold open.
        with log.open("ab") as errors, (result if prints else log).open("ab") as output:
            try:
                process = subprocess.Popen(
                    [self.program, *filled_in(self.argv[1:], source, result)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise UnsupportedError(f"{self.program} cannot be started: {error}") from None
        try:
            status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            raise PassHang(f"did not end in time (the limit is {self.timeout:g} seconds)") from None
        finally:
            with suppress(OSError, AttributeError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        if status:
            killers = {-number: f"was killed by {number.name}" for number in signal.Signals}
            raise PassCrash(killers.get(status, f"exited with status {status}"))

    def _read(self, result: Path) -> Any:
        if not result.is_file():
            raise VerifyError("wrote no output file")
        if not result.stat().st_size:
            raise VerifyError("wrote an empty output")
        try:
            return self.bridge.restore(result)
        except VerifyError as error:
            raise VerifyError(f"wrote an invalid model\n{error}") from None
