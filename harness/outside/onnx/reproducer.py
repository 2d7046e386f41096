"""A failure of an ONNX pass as a model and a script that need no opgauge."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from opgauge.compiler.ir import Array
from opgauge.harness.isolation.workers import TIMEOUT
from opgauge.harness.outside.bridge import ForeignPass, Isolated
from opgauge.harness.outside.script import Closeness, assert_agree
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
{comparison}
'''


def write_script(
    passes: Sequence[ForeignPass],
    model: onnx.ModelProto,
    feeds: Mapping[str, Array],
    directory: Path,
    closeness: Closeness,
    checks: bool,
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
        definition=definitions({**functions, "assert_agree": assert_agree}),
        passes=", ".join(functions),
        seconds=sum(x.sandbox.patience for x in calls if isinstance(x, Isolated)) or TIMEOUT,
        names=[*feeds],
        comparison=closeness.source,
        checks=checks,
    )
    script = directory / "reproduce.py"
    script.write_text(text, "utf-8")
    return script
