"""A failure of an ONNX pass as a model and a script that need no opgauge."""

from pathlib import Path

import numpy as np
import onnx

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64
from opgauge.harness.outside.bridge import Evidence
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


here = Path(__file__).parent
model = onnx.load(here / "model.onnx")
feeds = dict(zip({names!r}, np.load(here / "inputs.npz").values()))
print(onnx.printer.to_text(model), feeds, sep="\\n")
expected = run_unoptimised(model, feeds)
faulthandler.dump_traceback_later({seconds:g}, exit=True)  # shows where a hang is
result = model
for optimise in [{passes}]:
    result = optimise(result)
    result = result[0] if isinstance(result, tuple) else result
faulthandler.cancel_dump_traceback_later()
print(onnx.printer.to_text(result))
actual = run_unoptimised(result, feeds)
onnx.checker.check_model(result, full_check=True)
for got, wanted in zip(actual, expected, strict=True):
    np.testing.assert_allclose(got, wanted, rtol={rtol:.1e}, strict=True)
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, wanted)
    elif {signs}:
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))
print("The results agree.", file=sys.stderr)
'''
LOOSEST = 1e-3


def write_reproducer(
    evidence: Evidence, model: onnx.ModelProto, directory: Path, seconds: float
) -> Path:
    """Returns the script, which exits with an error for as long as the fault is there."""
    passes, graph, feeds, expected, actual = evidence
    onnx.save(model, directory / "model.onnx")
    np.savez(directory / "inputs.npz", *feeds)
    functions = {f"pass_{i}": item.function for i, item in enumerate(passes, 1)}
    pairs = [(a, b) for a, b in zip(expected, actual or ()) if a.shape == b.shape]
    gap = max((_gap(a, b) for a, b in pairs), default=0.0)
    text = SCRIPT.format(
        definition=definitions(functions),
        passes=", ".join(functions),
        seconds=seconds,
        names=[graph.names[x] for x in graph.inputs],
        rtol=min(LOOSEST, gap / 4 or LOOSEST),
        signs=bool(pairs) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs),
    )
    script = directory / "reproduce.py"
    script.write_text(text, "utf-8")
    return script


def _gap(expected: Array, actual: Array) -> float:
    a, b = expected.astype(F64), actual.astype(F64)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(abs(a - b) / abs(a)).max(initial=0))
