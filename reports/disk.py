"""Reading files within a limit, and writing them so that nobody finds half of one."""

import io
import os
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from opgauge.errors import OpgaugeError, not_utf8

MIB = 1 << 20
TOML_LIMIT = 16 * MIB


def describe(error: OSError) -> str:
    """Without the number that Python puts first."""
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)


def require_at_most(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise OpgaugeError(f"{path} is over the limit of {limit // MIB:,} MiB for such a file")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        require_at_most(path, size := path.stat().st_size, limit)
        with path.open("rb") as file:
            content = file.read(size or limit + 1)  # a pipe has no size
    except OSError as error:
        raise OpgaugeError(describe(error)) from None
    require_at_most(path, len(content), limit)
    return content


def with_newlines(text: str) -> str:
    return io.StringIO(text, newline=None).read()


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    """The text, with its own line ends, and what it says."""
    try:
        text = read_bytes(path, TOML_LIMIT).decode("utf-8-sig")
        return text, tomllib.loads(with_newlines(text))
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except RecursionError:
        raise OpgaugeError(f"{path}: its values are nested too deeply") from None
    except ValueError as error:
        raise OpgaugeError(f"{path}: {error}") from None


def require_writable(folder: Path) -> None:
    """Says so now, and not after an hour's run, if files cannot go in `folder`. Creates nothing."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise OpgaugeError(f"cannot write in {folder}: {existing} is a file")
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise OpgaugeError(f"cannot write in {folder}: {error.strerror}") from None


def write_atomically(texts: dict[Path, str]) -> None:
    """No file is replaced until all are on the disk, so a full one leaves the old set whole."""
    partials: dict[Path, Path] = {}
    try:
        for given, text in texts.items():
            path = given.resolve()  # so that a link stays a link
            if path.is_dir():
                raise OpgaugeError(f"cannot write {given}: it is a folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = partials[path] = path.with_name(f".{path.name}.{os.getpid()}")
            partial.write_text(text, "utf-8", errors="backslashreplace", newline="")
            if path.exists():
                shutil.copymode(path, partial)
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise OpgaugeError(f"cannot write {given}: {error.strerror}") from None
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)
