"""What `opgauge check` does for ONNX: one model, or the whole corpus."""

import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tabulate import tabulate

from opgauge.compiler.ir import Graph
from opgauge.compiler.onnx import from_onnx
from opgauge.compiler.onnx.importer import symbols_of
from opgauge.compiler.onnx.loading import load
from opgauge.compiler.ops.onnx.definition import PREFIX
from opgauge.compiler.passes import Pass
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.engine.findings import Finding
from opgauge.harness.engine.trial import CRASH
from opgauge.harness.outside.onnx.bridge import onnx_pass
from opgauge.harness.outside.onnx.corpus import models
from opgauge.harness.pass_check import survey

# For every symbolic size. It is not 1, which would broadcast.
SYMBOLIC_SIZE = 2
# For all but the batch, if that is too small: convolutions and pools need room.
LARGER_SIZES = (32, 64, 224)


def load_model(path: Path) -> Graph:
    """The model at the first of a few sizes that fits it."""
    model = load(path)
    first, *others = _sizes_to_try([symbols_of(info) for info in model.graph.input])
    try:
        return from_onnx(model, dims=SYMBOLIC_SIZE)
    except UnsupportedError as error:
        raise UnsupportedError(f"{path}: {error}") from None
    except OpgaugeError as error:
        for dims in others if first else ():
            with suppress(OpgaugeError):
                return from_onnx(model, dims=dims)
        tried = f", with the sizes {first}" if first else ""
        raise OpgaugeError(f"{path}{tried}: {error}") from None


def _sizes_to_try(shapes: list[tuple[str | None, ...]]) -> list[dict[str, int]]:
    """Exporters often call a batch symbolic, and still write its size of 1 into a Reshape."""
    return [
        {name: size for shape in shapes for name in shape if name}
        | {shape[0]: batch for shape in shapes if shape and shape[0]}
        for batch in (SYMBOLIC_SIZE, 1)
        for size in (SYMBOLIC_SIZE, *LARGER_SIZES)
    ]


def load_pass(fn: Any, strict: bool) -> Pass:
    return fn if isinstance(fn, Pass) else onnx_pass(fn, strict=strict, isolated=True)


def check_corpus(fn: Any, *, strict: bool, neighbours: int | None, out: Path | None) -> int:
    """Prints each root cause that the corpus shows, then their table. Returns the exit status."""
    tested, corpus, fired = load_pass(fn, strict), models(), 0
    causes: dict[Hashable, list[tuple[str, Finding]]] = {}
    for name, model in corpus.items():
        graph = from_onnx(model, dims=SYMBOLIC_SIZE)
        found = survey(graph, test_passes=[tested], neighbours=neighbours, reproducers=out or True)
        fired += found.fired
        # Findings that one model's search told apart stay apart.
        seen: Counter[Hashable] = Counter()
        for finding in found.findings:
            seen[symptom := _symptom(finding)] += 1
            group = causes.setdefault((symptom, seen[symptom]), [])
            group.append((name, finding))
            if len(group) == 1 and not finding.note:
                print(f"{name}: {finding}\n", flush=True)
    groups = sorted(causes.values(), key=lambda group: group[0][1].note)
    faults = sum(not group[0][1].note for group in groups)
    if groups:
        headers = ["", "kind", "ops", "models", "when", "reproducer"]
        print(tabulate(map(_row, groups), headers, disable_numparse=True), end="\n\n")
    print(
        f"{tested.name} changed {fired} of {len(corpus)} models as written: "
        f"{faults} root causes of faults, and {len(groups) - faults} notes."
    )
    if not fired:
        print("A pass that never fires has not been tested.")
    return int(faults > 0 or not fired)


def _symptom(finding: Finding) -> Hashable:
    """A crash is known by its message wherever it shows, and any other fault by its ops."""
    if finding.kind == CRASH:
        return re.sub(r"'.*?'|\b\d+\b", "", finding.shrunk.fault.problem), finding.note
    return finding.kind, frozenset(_ops(finding)) - {"Neg", "Not", "Abs"}, finding.note


def _ops(finding: Finding) -> list[str]:
    return [n.op.removeprefix(PREFIX) for n in finding.graph.nodes if n.op != "constant"]


def _row(group: list[tuple[str, Finding]]) -> list[str]:
    names, first = list(dict.fromkeys(name for name, _ in group)), group[0][1]
    return [
        "note" if first.note else "fault",
        first.kind,
        " ".join(_ops(first)),
        names[0] + f" and {len(names) - 1} more" * (len(names) > 1),
        first.varied or "as written",
        str(first.reproducer or ""),
    ]
