"""The node cases of the installed `onnx` package, each with the outputs that ONNX expects."""

import io
import json
import os
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64, is_bfloat16, is_float
from opgauge.compiler.onnx import from_onnx
from opgauge.compiler.ops.onnx.protos import array_of
from opgauge.compiler.runtime import Target, compile, get_target
from opgauge.compiler.runtime.cache import directory
from opgauge.errors import UnsupportedError, unknown
from opgauge.harness.context import current_case

Arrays = Sequence[Array]


class FaultyCase(AssertionError):
    """The case's model, as it is written, does not compute the case's expected outputs."""


class NodeCase(NamedTuple):
    op: str  # the type of its one node, or "" for a case that spells out a function body
    data_sets: int  # none, if it has a value that is not a tensor
    rtol: float
    atol: float


@cache
def node_cases() -> dict[str, NodeCase]:
    return {name: NodeCase(*row) for name, row in json.loads(_archive().read("index")).items()}


@cache
def _archive() -> zipfile.ZipFile:
    """Building the cases takes seconds, so they are kept in the cache folder.

    The kernel cache would not do: it drops everything whenever the compiler's source changes.
    """
    path = directory() / f"onnx-{onnx.__version__}-node-cases.zip"
    with suppress(OSError, zipfile.BadZipFile):
        archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
        if archive.testzip() is None:
            return archive
    data = _build()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(data.getbuffer())
        partial.replace(path)
    return zipfile.ZipFile(data)


def _build() -> io.BytesIO:
    from onnx.backend.test.loader import load_model_tests

    state = np.random.get_state()  # the cases reseed NumPy's global generator
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases: list[Any] = load_model_tests(kind="node")
    np.random.set_state(state)
    data, index = io.BytesIO(), {}
    with zipfile.ZipFile(data, "w") as archive:
        for case in cases:
            name, graph = case.name.removeprefix("test_"), case.model.graph
            tensors = all(x.type.HasField("tensor_type") for x in (*graph.input, *graph.output))
            sets = case.data_sets if tensors else []
            op = graph.node[0].op_type if len(graph.node) == 1 and "_expanded" not in name else ""
            index[name] = NodeCase(op, len(sets), case.rtol, case.atol)
            archive.writestr(name, case.model.SerializeToString())
            for number, (inputs, outputs) in enumerate(sets):
                holder = onnx.GraphProto(initializer=map(_tensor, (*inputs, *outputs)))
                archive.writestr(f"{name}/{number}", holder.SerializeToString())
        archive.writestr("index", json.dumps(index))
    return data


def _tensor(item: Array | onnx.TensorProto) -> onnx.TensorProto:
    return (
        item
        if isinstance(item, onnx.TensorProto)
        else onnx.numpy_helper.from_array(np.asarray(item))
    )


def check_node_case(name: str, *, target: str | Target | None = None) -> None:
    """Runs one case on a target, and judges it by its own expected outputs and tolerance."""
    if name not in node_cases():
        raise unknown("node case", name, node_cases())
    case, running = node_cases()[name], current_case()
    chosen = get_target(target or running.target)
    running.record("onnx", case=name, op=case.op, tolerance=case.rtol)
    if not case.data_sets:
        raise UnsupportedError("sequences, optionals and maps are not supported")
    model = onnx.load_from_string(_archive().read(name))
    for number in range(case.data_sets):
        holder = onnx.GraphProto.FromString(_archive().read(f"{name}/{number}"))
        arrays, count = list(map(array_of, holder.initializer)), len(model.graph.output)
        inputs, expected = arrays[:-count], arrays[-count:]
        # A target that reads ONNX itself gets the model as it is, whatever our importer lacks.
        if run_model := getattr(chosen.build, "run_model", None):
            actual = run_model(model, inputs)
        else:
            actual = compile(from_onnx(model, inputs, opaque=False), target=chosen)(*inputs)
        if problem := _difference(actual, expected, case):
            if _is_faulty(model, inputs, expected, actual, case):
                raise FaultyCase("ONNX's own evaluator gives this result too, not the expected one")
            raise AssertionError(f"target {chosen.name}: {problem}")


def _is_faulty(
    model: onnx.ModelProto, inputs: Arrays, expected: Arrays, actual: Arrays, case: NodeCase
) -> bool:
    from onnx.reference import ReferenceEvaluator

    feeds = {info.name: x for info, x in zip(model.graph.input, inputs)}
    try:
        with np.errstate(all="ignore"):
            theirs: Any = ReferenceEvaluator(model).run(None, feeds)
    except Exception:  # then it cannot speak for the target
        return False
    return bool(_difference(theirs, expected, case)) and not _difference(actual, theirs, case)


def _difference(actual: Arrays, expected: Arrays, case: NodeCase) -> str:
    try:
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            _compare(f"output {position}", got, wanted, case)
    except AssertionError as error:
        return str(error).strip()
    return ""


def _compare(what: str, got: Array, wanted: Array, case: NodeCase) -> None:
    kinds = [(x.dtype, x.shape) for x in (got, wanted)]
    assert kinds[0] == kinds[1], f"{what} is {kinds[0]}, not {kinds[1]}"
    if not is_float(wanted.dtype):
        np.testing.assert_array_equal(got, wanted, err_msg=what)
        return
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if is_bfloat16(wanted.dtype) else case.rtol
    np.testing.assert_allclose(got.astype(F64), wanted.astype(F64), rtol, case.atol, err_msg=what)
