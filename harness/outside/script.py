"""A tool's failure as a model, its data, and a script that needs only the tool."""

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Value
from opgauge.compiler.ir.types import C128, F64, is_complex
from opgauge.harness.outside.bridge import Evidence
from opgauge.harness.outside.standalone import definitions

SUFFIXES = (".onnx", ".mlir")
LOOSEST = 1e-3
SCRIPT = '''\
"""{title}"""

import sys
from pathlib import Path

import numpy as np
{bfloat16}
{definitions}


def saved_arrays(name, dtypes):
    return [x.view(dtype) for x, dtype in zip(np.load(here / name).values(), dtypes)]


def results_after(*passes):
    module = tool_load(read_model(here / "{file}"))
    for transform in passes:
        module = module if (made := transform(module)) is None else made
    return as_arrays(tool_run(tool_build(module), saved_arrays("inputs.npz", {inputs})))


here = Path(__file__).parent
{sides}
{comparison}
'''


class Closeness(NamedTuple):
    """Tolerances that a wrong result misses. With `signs`, those of zeros count."""

    rtol: float = LOOSEST
    atol: float = 0.0
    signs: bool = False

    @classmethod
    def of(cls, evidence: Evidence) -> "Closeness":
        sides = zip(evidence.expected, evidence.actual or ())
        pairs = [(_wide(a), _wide(b)) for a, b in sides if a.shape == b.shape]
        with np.errstate(all="ignore"):
            gaps = [np.nan_to_num(abs(a - b) / abs(a)).max(initial=0) for a, b in pairs]
        signs = bool(pairs) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
        return cls(min(LOOSEST, max(gaps, default=0) / 4 or LOOSEST), 0.0, signs)

    @property
    def source(self) -> str:
        """The last lines of a script that defines `assert_agree`, `actual` and `expected`."""
        limits = f"rtol={self.rtol:.1e}, atol={self.atol:.1e}, signs={self.signs}"
        return f'assert_agree(actual, expected, {limits})\nprint("The results agree.")'


def _wide(array: Array) -> Array:
    return array.astype(C128 if is_complex(array.dtype) else F64)


def write_script(evidence: Evidence, file: Path, calls: Mapping[str, Callable[..., Any]]) -> Path:
    """Beside the model's `file`. `calls` has the tool's `load`, `build` and `run`."""
    passes, graph, feeds, expected, _ = evidence
    np.savez(file.with_name("inputs.npz"), *feeds)
    functions = {f"pass_{i}": item.function for i, item in enumerate(passes, 1)}
    named: dict[str, Any] = {"read_model": read_model, "as_arrays": as_arrays}
    named |= {f"tool_{name}": call for name, call in calls.items()} | functions
    named |= {"assert_agree": assert_agree}
    if passes:
        title = f"Runs {file.name} with and without the pass, and compares the results."
        sides = f"actual, expected = results_after({', '.join(functions)}), results_after()"
    else:
        np.savez(file.with_name("expected.npz"), *expected)
        title = f"Runs {file.name} with no pass, and compares its results with NumPy's."
        sides = f'expected = saved_arrays("expected.npz", {_dtypes(expected)})'
        sides += "\nactual = results_after()"
    text = SCRIPT.format(
        title=title,
        bfloat16="import ml_dtypes\n" * ("bfloat16" in _dtypes([*feeds, *expected])),
        definitions=definitions(named),
        file=file.name,
        inputs=_dtypes(graph.inputs),
        sides=sides,
        comparison=Closeness.of(evidence).source,
    )
    script = file.with_name("reproduce.py")
    script.write_text(text, "utf-8")
    return script


def _dtypes(items: Iterable[Array | Value]) -> list[str]:
    return [item.dtype.name for item in items]


# Scripts get copies of the functions below, which may therefore use nothing of ours.


def assert_agree(got: Any, wanted: Any, rtol: float, atol: float, signs: bool) -> None:
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys(), (got, wanted)
        got, wanted = [got[key] for key in wanted], [*wanted.values()]
    if isinstance(wanted, list):
        for each, other in zip(got, wanted, strict=True):
            assert_agree(each, other, rtol, atol, signs)
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (got, wanted)
    if got.dtype.kind not in "fV":  # bfloat16 is of the second kind
        np.testing.assert_array_equal(got, wanted)
        return
    got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_allclose(got, wanted, rtol, atol)
    if signs:
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


def unchanged(module: Any) -> Any:
    return module


def as_arrays(outputs: Any) -> list[Any]:
    """One array, or several in a sequence or a mapping."""
    if hasattr(outputs, "shape"):
        return [np.array(outputs)]
    return [np.array(x) for x in (outputs.values() if hasattr(outputs, "values") else outputs)]


def read_model(path: Path) -> Any:
    if path.suffix == ".mlir":  # it may be bytecode
        return path.read_bytes().decode(errors="surrogateescape")
    import onnx

    return onnx.load(path)


def filled_in(argv: list[str], source: Path | str, result: Path | str) -> list[str]:
    return [word.replace("{input}", str(source)).replace("{output}", str(result)) for word in argv]


def through_command(argv: list[str], suffix: str, model: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, f"model{suffix}"), Path(folder, f"result{suffix}")
        is_text = isinstance(model, str)
        source.write_bytes(
            model.encode(errors="surrogateescape") if is_text else model.SerializeToString()
        )
        command = filled_in(argv, source, result)
        print("$", shlex.join(command), flush=True)
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        if not any("{output}" in word for word in argv):
            result.write_bytes(printed)
        return read_model(result)
