"""Pytest items as conformance cases: their ids and labels, and which of them run."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import opgauge
from opgauge.errors import OpgaugeError, unknown
from opgauge.harness.plugin.options import FLAG, SECONDS, whole
from opgauge.harness.plugin.settings import TARGET_FIXTURE, Settings, importing
from opgauge.reports.records import Record, State

if TYPE_CHECKING:
    from opgauge.compiler.runtime import Target

SHIPPED = Path(opgauge.__file__).with_name("suites")

# The extra that brings each target.
_EXTRAS = {"xla": "jax", "onnxruntime": "onnx", "inductor": "torch"}
_EXTRAS |= {name: name for name in ("iree", "openvino", "torch", "tvm")}
_KEYWORDS = {
    "op": lambda value: isinstance(value, str),
    "dtype": lambda value: isinstance(value, str),
    "sample": lambda value: isinstance(value, str) or whole(1).accepts(value),
    "targets": lambda value: isinstance(value, list | tuple | set | frozenset),
    "once": FLAG.accepts,
    "optional": FLAG.accepts,
    "timeout": SECONDS.accepts,
}
_KEYWORDS_KEY = pytest.StashKey[dict[str, Any]]()


def keywords(item: pytest.Item) -> dict[str, Any]:
    """What the item's markers say, the nearest first. Parameters may give the op and dtype."""
    if _KEYWORDS_KEY not in item.stash:
        parameters = _parameters(item)
        found = {k: parameters[k] for k in ("op", "dtype") if isinstance(parameters.get(k), str)}
        for node in item.listchain():
            for mark in node.own_markers:
                found.update(mark.kwargs if mark.name == "opgauge" else {})
        item.stash[_KEYWORDS_KEY] = {k: value for k, value in found.items() if value is not None}
    return item.stash[_KEYWORDS_KEY]


def misuse(item: pytest.Item) -> OpgaugeError | None:
    for key, value in keywords(item).items():
        if key not in _KEYWORDS:
            return unknown("keyword of the opgauge marker", key, _KEYWORDS)
        if not _KEYWORDS[key](value):
            return OpgaugeError(f"the opgauge marker cannot take {key}={value!r}")
    return None


def is_case(item: pytest.Item) -> bool:
    """Whether the item was made for one of the targets, as any other test is not."""
    return TARGET_FIXTURE in _parameters(item)


def blank_record(item: pytest.Item, settings: Settings) -> Record:
    """The item's record before it runs. Its id is the same from a checkout and from a wheel."""
    name, said = item.name, keywords(item)
    target = _parameters(item).get(TARGET_FIXTURE, settings.targets[0])
    if is_case(item):  # the target is the last parameter, unless another plugin adds one
        word = re.escape(target)
        found = re.match(rf"(?s)(.*)(\[{word}\]$|-{word}(?=[-\]])|(?<=\[){word}-)", name)
        name = found[1] + name[found.end() :] if found else name
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return module_record(item.path, settings)._replace(
        id="::".join([module_name(item.path), *classes, name]),
        target=target,
        op=str(said.get("op", "")),
        dtype=str(said.get("dtype", "")),
        once=bool(said.get("once")) or not is_case(item),
    )


@cache
def module_record(path: Path, settings: Settings) -> Record:
    shipped = path.resolve().is_relative_to(SHIPPED.resolve())
    file = "" if shipped else Path(os.path.relpath(path, settings.root)).as_posix()
    return Record(module_name(path), settings.targets[0], State.NOT_RUN, file=file, once=True)


@cache
def module_name(path: Path) -> str:
    """Found from the folders, so it holds for any import mode and for a file that fails to load."""
    parts = [path.stem if path.suffix == ".py" else path.name]
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts).removeprefix("opgauge.")


def surplus(
    cases: Sequence[tuple[pytest.Item, Record]], targets: Sequence[str]
) -> Iterator[pytest.Item]:
    """The copies, for other targets, of cases that run once."""
    for item, record in cases:
        if record.once and is_case(item) and not misuse(item):
            allowed = keywords(item).get("targets", targets)
            if record.target != next((name for name in targets if name in allowed), targets[0]):
                yield item


def applies_to(item: pytest.Item, target: str) -> bool:
    return target in keywords(item).get("targets", [target])


def reasons_to_skip(
    cases: Sequence[tuple[pytest.Item, Record]], *, full: bool
) -> Iterator[tuple[pytest.Item, str]]:
    seen: set[tuple[str, object]] = set()
    for item, record in cases:
        if not is_case(item) or misuse(item):
            continue
        said = keywords(item)
        if not applies_to(item, record.target):
            yield item, f"applies only to {', '.join(sorted(said['targets']))}"
        elif not full and load_target(record.target).slow and not _in_sample(record, said, seen):
            yield item, f"{record.target} is slow, so it runs a sample; --full runs every case"


def _in_sample(record: Record, said: dict[str, Any], seen: set[tuple[str, object]]) -> bool:
    group = said.get("sample")
    if isinstance(group, int):
        return zlib.crc32(record.id.encode(errors="replace")) % group == 0
    if group is None and record.op and record.dtype:
        group = record.op, _family(record.dtype)
    is_first = (record.target, group) not in seen
    seen.add((record.target, group))
    return group is None or is_first


@cache
def _family(dtype: str) -> str:
    from opgauge.compiler.ir.types import as_dtype, dtype_family

    with suppress(OpgaugeError):  # a label may name a dtype that only some other target has
        return dtype_family(as_dtype(dtype))
    return dtype


def require_targets(names: Sequence[str]) -> None:
    """Says once, before any case runs, that a target is not there."""
    for name in names:
        if name == "cpu":  # always there, and not worth loading the compiler for
            continue
        from opgauge.compiler.frontend import NetBuilder
        from opgauge.compiler.runtime import compile
        from opgauge.compiler.runtime.cuda import CUDA_TARGETS

        load_target(name)
        if name in CUDA_TARGETS:  # these are always registered, and look for CUDA on first use
            builder = NetBuilder("probe")
            compile(builder.build(-builder.create_input("float32", [1])), target=name)


def load_target(name: str) -> "Target":
    from opgauge.compiler.runtime.targets import get_target, target_names
    from opgauge.harness.pass_sources import import_target

    with importing(f"the target {name!r}"):
        import_target(name)
        try:
            return get_target(name)
        except OpgaugeError as error:
            if name not in target_names():
                raise OpgaugeError(f"{error} (one of your own goes as module:NAME)") from None
            if name not in _EXTRAS or not isinstance(cause := error.__cause__, ImportError):
                raise
            fix = f"add it with: pip install 'opgauge[{_EXTRAS[name]}]'"
            raise OpgaugeError(f"target {name!r} is not installed ({cause}); {fix}") from None


def _parameters(item: pytest.Item) -> dict[str, Any]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}
