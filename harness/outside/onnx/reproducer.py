"""A failure of an ONNX pass as a model and a script that need no opgauge."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64
from opgauge.harness.isolation.workers import TIMEOUT
from opgauge.harness.outside.bridge import Evidence, ForeignPass, Isolated
from opgauge.harness.outside.standalone import definitions

SCRIPT = '''\
"""Optimises model.onnx, and runs it before and after on ONNX Runtime with no optimisation."""

import faulthandler
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

{definition}


def run_unoptimised(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [info.name for info in model.graph.input if info.name in feeds]
    return session.run(None, {{name: feeds[name] for name in names}})


def show(model):
    print(onnx.printer.to_text(model) if model.ByteSize() < 20_000 else "(a large model)")


here = Path(__file__).parent
model = onnx.load(here / "model.onnx")
feeds = dict(zip({names!r}, np.load(here / "inputs.npz").values()))
show(model)
print(feeds)
expected = run_unoptimised(model, feeds)
faulthandler.dump_traceback_later({seconds:g}, exit=True)  # shows where a hang is
result = model
for optimise in [{passes}]:
    result = optimise(result)
    result = result[0] if isinstance(result, tuple) else result
faulthandler.cancel_dump_traceback_later()
show(result)
actual = run_unoptimised(result, feeds)
if {checks}:
    onnx.checker.check_model(result, full_check=True)
for got, wanted in zip(actual, expected, strict=True):
    if np.asarray(wanted).dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted, strict=True)
        continue
    np.testing.assert_allclose(got, wanted, rtol={rtol:.1e}, atol={atol:.1e}, strict=True)
    if {signs}:
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))
print("The results agree.", file=sys.stderr)
'''
LOOSEST = 1e-3


def write_reproducer(evidence: Evidence, model: onnx.ModelProto, directory: Path) -> Path:
    passes, graph, feeds, expected, actual = evidence
    pairs = [(a, b) for a, b in zip(expected, actual or ()) if a.shape == b.shape]
    gap = max((_gap(a, b) for a, b in pairs), default=0.0)
    signs = bool(pairs) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
    named = {graph.names[x]: feed for x, feed in zip(graph.inputs, feeds)}
    return write_script(
        passes,
        model,
        named,
        directory,
        (min(LOOSEST, gap / 4 or LOOSEST), 0),
        signs,
        checks=actual is None,
    )


def write_script(
    passes: Sequence[ForeignPass],
    model: onnx.ModelProto,
    feeds: Mapping[str, Array],
    directory: Path,
    closeness: tuple[float, float],
    signs: bool = False,
    checks: bool = False,
) -> Path:
    """Returns the script, which exits with an error for as long as the fault is there.

    Only with `checks` does it ask ONNX's checker, which refuses some models that run.
    """
    onnx.save(model, directory / "model.onnx")
    arrays = (x.astype(str) if x.dtype == object else x for x in feeds.values())
    np.savez(directory / "inputs.npz", *arrays)
    functions = {f"pass_{i}": item.function for i, item in enumerate(passes, 1)}
    calls = (getattr(item.apply, "call", None) for item in passes)
    text = SCRIPT.format(
        definition=definitions(functions),
        passes=", ".join(functions),
        seconds=sum(x.sandbox.patience for x in calls if isinstance(x, Isolated)) or TIMEOUT,
        names=[*feeds],
        rtol=closeness[0],
        atol=closeness[1],
        signs=signs,
        checks=checks,
    )
    script = directory / "reproduce.py"
    script.write_text(text, "utf-8")
    return script


def _gap(expected: Array, actual: Array) -> float:
    a, b = expected.astype(F64), actual.astype(F64)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(abs(a - b) / abs(a)).max(initial=0))
