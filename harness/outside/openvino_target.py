"""OpenVINO: its CPU plugin as a target, and its common transformations.

Its docs give no bounds. It fuses and removes ops as ONNX Runtime does, and so has the same
freedoms. Flushing subnormals is an option, which is turned off here.
"""

import sys
from typing import Any

from opgauge.harness.outside.foreign import foreign_pass, foreign_target


def openvino() -> Any:
    """Importing it would report the import to its makers, if it found this module."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino._offline_transformations
    import openvino.passes

    return openvino


def load(model: Any) -> Any:
    return openvino().Core().read_model(model.SerializeToString())


def build(model: Any) -> Any:
    """Left to itself, it would compute in bfloat16 where the CPU has that."""
    config = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    config |= {"CPU_DENORMALS_OPTIMIZATION": "NO", "INFERENCE_NUM_THREADS": "1"}
    try:
        return openvino().Core().compile_model(model, "CPU", config)
    except RuntimeError as error:
        if any(words in str(error).lower() for words in ("unsupported", "n't support")):
            raise NotImplementedError(str(error)) from None
        raise


def run(compiled: Any, arrays: list[Any]) -> list[Any]:
    results = compiled.create_infer_request().infer(arrays)  # a used one can mix up its outputs
    # It holds bfloat16 in arrays that NumPy takes for float16.
    if any(x.element_type.get_type_name() == "bf16" for x in (*compiled.inputs, *compiled.outputs)):
        raise NotImplementedError("its Python API has no bfloat16 arrays")
    return [results[i] for i in range(len(compiled.outputs))]


def text(model: Any) -> str:
    numbers, lines = dict[str, int](), list[str]()
    for op in model.get_ordered_ops():
        numbers[op.get_name()], kind = len(numbers), op.get_type_name()
        sources = [
            f"%{numbers[x.get_node().get_name()]}.{x.get_index()}" for x in op.input_values()
        ]
        details = op.data.tolist() if kind == "Constant" else op.get_attributes()
        types = [f"{x.element_type.get_type_name()}{x.partial_shape}" for x in op.outputs()]
        lines.append(f"%{len(lines)}: {', '.join(types)} = {kind}({', '.join(sources)}) {details}")
    return "\n".join(lines)


def common_transformations(model: Any) -> None:
    openvino()._offline_transformations.apply_moc_transformations(model, cf=True)


def constant_folding(model: Any) -> None:
    manager = openvino().passes.Manager()
    manager.register_pass(openvino().passes.ConstantFolding())
    manager.run_passes(model)


optimise = foreign_pass(common_transformations, load=load, build=build, run=run, text=text)
fold = foreign_pass(constant_folding, load=load, build=build, run=run, text=text)
TARGET = foreign_target(
    "openvino",
    load=load,
    build=build,
    run=run,
    description=f"OpenVINO {openvino().__version__.partition('-')[0]} on the CPU, in f32",
    freedoms=["reassociate", "contract", "approximate", "signed_zeros"],
)
