"""Writing a failure as a test file, and checking that the file fails in a fresh process."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.types import as_parts, is_bfloat16, is_complex, is_float
from opgauge.harness.engine.subject import TOO_SLOW, Blame, Call
from opgauge.harness.pass_sources import op_spellings, target_spelling

# Set in the process that checks a reproducer, where loading a pass must not start another.
CHECKING = "OPGAUGE_CHECKING_REPRODUCER"
TIMEOUT_SECONDS = 120

_TEMPLATE = """\
# {title}.
# Run it with pytest or python, from the project's folder.

{head}


def test_reproducer():
{body}


if __name__ == "__main__":
    test_reproducer()
"""


class Reproducer(NamedTuple):
    path: Path | None
    summary: str


def write_reproducer(
    graph: Graph, feeds: Sequence[Array], blame: Blame, folder: Path | None, confirm: bool
) -> Reproducer | None:
    """With no `folder` it goes in a temporary one. With `confirm`, it is run once."""
    if CHECKING in os.environ:
        return None
    try:
        return _write(graph, feeds, blame, (folder or temporary_folder()).absolute(), confirm)
    except Exception as error:  # the report of the fault must not be lost with it
        return Reproducer(None, f"No reproducer could be written: {error}")


def _write(
    graph: Graph, feeds: Sequence[Array], blame: Blame, folder: Path, confirm: bool
) -> Reproducer:
    run, fault, subject = blame.run, blame.fault, blame.run.subject
    digest = hashlib.sha256(ascii((subject.label, str(graph), feeds)).encode()).hexdigest()[:8]
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '_', subject.label)[:40]}_{digest}"
    own, call = _unused(folder / stem, Path.mkdir), None
    if (path := subject.script(run, feeds, own)) is None:
        own.rmdir()
        if (call := subject.call(graph, run, fault)) is None:
            return Reproducer(None, "For a test file, define the pass at the top of a module.")
        path = save(folder / f"test_{stem}.py", source_of(f"Reproduces {fault.kind}", call, feeds))
    state = ""
    if fault.kind == TOO_SLOW:
        state = " (not run, as it would hang too)"
    elif confirm:
        problem = _why_not_reproduced(path, fault.kind if call else None)
        state = f" ({problem or 'it fails in a fresh process'})"
    return Reproducer(
        path, f"Reproducer: {path}{state}{'.' * bool(state)}{call.remark if call else ''}"
    )


def save(path: Path, source: str) -> Path:
    """Never overwrites another file: a user may have edited it."""
    return _unused(path, partial(_create, source.encode()))


def _unused(path: Path, create: Callable[[Path], None]) -> Path:
    """`path`, or a numbered name beside it if that is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    candidate, number = path, 1
    while True:
        with suppress(FileExistsError):
            create(candidate)
            return candidate
        candidate = path.with_stem(f"{path.stem}_{(number := number + 1)}")


def _create(content: bytes, path: Path) -> None:
    if path.is_symlink() or not path.is_file() or path.read_bytes() != content:
        with path.open("xb") as file:
            file.write(content)


@cache
def temporary_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="opgauge-"))


def _why_not_reproduced(path: Path, kind: str | None) -> str | None:
    command, env = [sys.executable, str(path)], {**os.environ, CHECKING: "1"}
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "it timed out in a fresh process"
    if done.returncode == 0:
        return "it passes in a fresh process, so the fault depends on what ran before it"
    last = done.stderr.strip().rpartition("\n")[2]
    is_incomplete = last.startswith(("ModuleNotFoundError", "ImportError", "NameError"))
    if f"AssertionError: {kind}" in done.stderr or (kind is None and not is_incomplete):
        return None
    return f"in a fresh process it stops with {last}"


def framed(title: str, head: str, body: str) -> str:
    """Every reproducer's frame. `body` is the lines of its one test."""
    lines = "\n".join(f"    {line}" for line in body.split("\n"))
    return _TEMPLATE.format(title=" ".join(title.split()), head=head.strip(), body=lines)


def source_of(title: str, call: Call, feeds: Sequence[Array]) -> str:
    loads = [line for graph in call.graphs.values() for line in op_spellings(graph)]
    if call.target:
        target, more = target_spelling(call.target)
        call, loads = call._replace(keywords={"target": target, **call.keywords}), loads + more
    names = {call.check, "parse"}
    names.update("load_pass" for text in (*call.keywords.values(), *loads) if "load_pass(" in text)
    head = ["import numpy as np"]
    head += ["from ml_dtypes import bfloat16"] * any(is_bfloat16(x.dtype) for x in feeds)
    head += ["", f"from opgauge import {', '.join(sorted(names))}", "", *dict.fromkeys(loads)]
    head += [f"{name} = {_literal(str(graph))}" for name, graph in call.graphs.items()]
    arguments = [
        "parse(GRAPH)",
        "inputs",
        *(f"{key}={text}" for key, text in call.keywords.items()),
    ]
    body = ["inputs = [", *(f"    {array_source(feed)}," for feed in feeds), "]"]
    body += [f"{call.check}(", *(f"    {text}," for text in arguments), ")"]
    return framed(title, "\n".join(head), "\n".join(body))


def _literal(text: str) -> str:
    if not text.replace("\n", "").isprintable():
        return ascii(text)
    return '"""\\\n' + text.replace("\\", "\\\\").replace('"', '\\"') + '\n"""'


def array_source(array: Array) -> str:
    """Python source for exactly this array, with its strides."""
    dtype = "bfloat16" if is_bfloat16(array.dtype) else f'"{array.dtype}"'
    if not array.flags.c_contiguous and not any(n % array.itemsize for n in array.strides):
        low, high = byte_bounds(array)
        memory, start = (
            np.zeros((high - low) // array.itemsize, array.dtype),
            array.ctypes.data - low,
        )
        np.ndarray(array.shape, array.dtype, memory.view("u1"), start, array.strides)[...] = array
        data = f'{array_source(memory)}.view("u1")'
        return f"np.ndarray({array.shape}, {dtype}, {data}, {start}, {array.strides})"
    if is_complex(array.dtype):
        parts = array_source(as_parts(array).ravel())
        return f"{parts}.view({dtype}).reshape({list(array.shape)})"
    if is_float(array.dtype):
        exact = array.astype(np.float32) if is_bfloat16(array.dtype) else array
        items = [re.sub("inf|nan", r"np.\g<0>", str(item)) for item in exact.ravel()]
    else:
        items = [repr(item) for item in array.ravel().tolist()]
    shape = "" if array.ndim == 1 else f".reshape({list(array.shape)})"
    return f"np.array([{', '.join(items)}], {dtype}){shape}"
