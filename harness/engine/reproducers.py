"""Writing a failure as a test file, and checking that the file fails in a fresh process."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ir.types import is_bfloat16, is_float
from opgauge.harness.engine.trial import TOO_SLOW, UNSTABLE, Fault, Subject, Trial, run_reference
from opgauge.harness.pass_sources import spelling

# Set in the process that checks a reproducer, where loading a pass must not start another.
CHECKING = "OPGAUGE_CHECKING_REPRODUCER"
TIMEOUT_SECONDS = 120

_TEMPLATE = """\
# {title}.
# Run it with pytest or python.

import numpy as np
{imports}

{graphs}

def test_reproducer():
    inputs = [{inputs}
    ]
    {check}(
        parse(GRAPH),
        inputs,{options}
    )


if __name__ == "__main__":
    test_reproducer()
"""


class Reproducer(NamedTuple):
    path: Path | None
    summary: str


def write_reproducer(
    trial: Trial, graph: Graph, feeds: Sequence[Array], fault: Fault, directory: Path | None
) -> Reproducer | None:
    if CHECKING in os.environ:
        return None
    try:
        return _write(trial, graph, feeds, fault, directory)
    except OSError as error:  # the report of the fault must not be lost with it
        return Reproducer(None, f"No reproducer could be written: {error}")


def _write(
    trial: Trial, graph: Graph, feeds: Sequence[Array], fault: Fault, directory: Path | None
) -> Reproducer:
    subject, remark = trial.subject, ""
    digest = hashlib.sha256(ascii((subject.label, str(graph), feeds)).encode()).hexdigest()[:8]
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '_', subject.label)[:40]}_{digest}"
    directory = (directory or _temporary_directory()).absolute()
    if subject.adapter:
        expected = run_reference(trial.before, feeds)
        folder = _unused(directory / stem, Path.mkdir)
        path = subject.adapter.reproducer(trial.before, feeds, expected, folder)
    else:
        options, graphs = pass_options(subject), {"GRAPH": graph}
        if (
            options is None
            and trial.after is not None
            and fault.kind != UNSTABLE
            and not fault.dear
        ):
            options = pass_options(subject, "[lambda graph: parse(RETURNED)]")
            graphs = {"GRAPH": trial.before, "RETURNED": trial.after}
            remark = " The pass cannot be imported, so the file holds the graph that it returned."
        if options is None:
            return Reproducer(None, "For a test file, define the pass at the top of a module.")
        source = source_of_test(f"Reproduces {fault.kind}", "replay", graphs, feeds, options)
        path = _unused(directory / f"test_{stem}.py", partial(_create, source.encode()))
    if fault.kind == TOO_SLOW:
        return Reproducer(path, f"Reproducer: {path} (not run, as it would hang too).")
    problem = _why_not_reproduced(path, None if subject.adapter else fault.kind)
    state = problem or "it fails in a fresh process"
    return Reproducer(path, f"Reproducer: {path} ({state}).{remark}")


def _unused(path: Path, create: Callable[[Path], None]) -> Path:
    """`path`, or a numbered name beside it if that is taken: a user may have edited the file."""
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
def _temporary_directory() -> Path:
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
    if kind is None or f"AssertionError: {kind}" in done.stderr:
        return None
    return f"in a fresh process it stops with {done.stderr.strip().rpartition(chr(10))[2]}"


def pass_options(subject: Subject, tested: str | None = None) -> dict[str, str] | None:
    """The keywords of a check as source, or None if one of the passes cannot be imported."""
    options = {"test_passes": tested} if tested else {}
    for key, passes in (
        () if tested else (("test_passes", subject.tested), ("base_passes", subject.base))
    ):
        spelled = [spelling(item) or "" for item in passes]
        if "" in spelled:
            return None
        options.update({key: f"[{', '.join(spelled)}]"} if spelled else {})
    given = {
        "allow": sorted(subject.freedoms) or None,
        "max_relative_error": subject.max_relative_error,
        "all_equal": subject.all_equal or None,
        "target": subject.target and subject.target.name,
    }
    return options | {key: repr(item) for key, item in given.items() if item is not None}


def source_of_test(
    title: str,
    check: str,
    graphs: Mapping[str, Graph],
    feeds: Sequence[Array],
    options: Mapping[str, str],
) -> str:
    """A test file that calls the function `check` on `graphs["GRAPH"]`."""
    imports = ["from ml_dtypes import bfloat16"] * any(
        is_bfloat16(feed.dtype) for feed in feeds
    ) + [""]
    if check == "replay":
        imports += ["from opgauge import parse", "from opgauge.harness.pass_check import replay"]
    else:
        imports.append(f"from opgauge import {check}, parse")
    if any("load_pass(" in text for text in options.values()):
        imports.append("from opgauge.harness.pass_sources import load_pass")
    return _TEMPLATE.format(
        title=" ".join(title.split()),
        check=check,
        imports="\n".join(imports),
        graphs="".join(f"{name} = {_literal(str(item))}\n" for name, item in graphs.items()),
        inputs="".join(f"\n        {array_source(feed)}," for feed in feeds),
        options="".join(f"\n        {key}={text}," for key, text in options.items()),
    )


def _literal(text: str) -> str:
    if not text.replace("\n", "").isprintable():
        return ascii(text)
    return '"""\\\n' + text.replace("\\", "\\\\").replace('"', '\\"') + '\n"""'


def array_source(array: Array) -> str:
    """Python source for exactly this array."""
    if is_float(array.dtype):
        exact = array.astype(np.float32) if is_bfloat16(array.dtype) else array
        items = [re.sub("inf|nan", r"np.\g<0>", str(item)) for item in exact.ravel()]
    else:
        items = [repr(item) for item in array.ravel().tolist()]
    dtype = "bfloat16" if is_bfloat16(array.dtype) else f'"{array.dtype}"'
    shape = "" if array.ndim == 1 else f".reshape({list(array.shape)})"
    return f"np.array([{', '.join(items)}], {dtype}){shape}"
