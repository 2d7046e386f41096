"""Passes that people run on real models, and faults planted in them. The BERT ones fit MiniLM."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _in_order(model):
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(model)
    wrapped.topological_sort()
    return wrapped.model


def bert(model):
    from onnxruntime.transformers import optimizer

    fused = _in_order(optimizer.optimize_model(model, "bert", 12, 384, opt_level=0).model)
    if "com.microsoft" not in {entry.domain for entry in fused.opset_import}:
        fused.opset_import.add(domain="com.microsoft", version=1)
    return fused


def fp16(model):
    from onnxruntime.transformers import float16

    return _in_order(float16.convert_float_to_float16(model, keep_io_types=True))


def int8(model):
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        onnx.save(model, source)
        quantization.quantize_dynamic(source, result)
        return onnx.load(result)


def _nth(model, op_type, n):
    return [node for node in model.graph.node if node.op_type == op_type][n]


def _set(node, name, value):
    kept = [item for item in node.attribute if item.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def _edit(model, name, change):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(change(array.copy()).astype(array.dtype), name))


def _through(model, node, position, body):
    """Puts nodes, in ONNX's text syntax from `x` to `y`, before an operand."""
    steps = onnx.parser.parse_graph(f"g (x) => (y) {{ {body} }}").node
    for step in steps:
        step.input[:] = [node.input[position] if x == "x" else x for x in step.input]
    node.input[position] = "y"
    model.graph.node.extend(steps)
    return _in_order(model)


def _size_is(axis, test, size):
    return f"""s = Shape(x)  i = Constant<value = int64 {{{axis}}}>()  n = Gather(s, i)
        k = Constant<value = int64 {{{size}}}>()  c = {test}(n, k)
        f = Constant<value = float {{0.99}}>()  w = Mul(x, f)  y = Where(c, w, x)"""


def wrong_heads(model):
    _set(_nth(model, "Attention", 3), "num_heads", 6)
    return model


def wrong_scale(model):
    _set(_nth(model, "Attention", 5), "scale", 1.002 * 32**-0.5)
    return model


def causal(model):
    _set(_nth(model, "Attention", 1), "unidirectional", 1)
    return model


def wrong_epsilon(model):
    _set(_nth(model, "SkipLayerNormalization", 4), "epsilon", 1e-4)
    return model


def approximate_gelu(model):
    _nth(model, "BiasGelu", 2).op_type = "FastGelu"
    return model


def one_bias_lost(model):
    node = _nth(model, "Attention", 4)
    _edit(model, node.input[2], lambda x: x * (np.arange(x.size) != x.size - 1))
    return model


def weights_in_float16(model):
    _edit(model, _nth(model, "MatMul", 7).input[1], np.float16)
    return model


def only_for_one_token(model):
    return _through(model, _nth(model, "Attention", 2), 0, _size_is(1, "Equal", 1))


def only_past_100_tokens(model):
    body = _size_is(1, "Greater", 100)
    return _through(model, _nth(model, "Attention", 0), 0, body)


def only_for_a_batch_of_one(model):
    return _through(model, _nth(model, "BiasGelu", 5), 0, _size_is(0, "Equal", 1))


def mask_lost_in_one_layer(model):
    del _nth(model, "Attention", 2).input[3:]
    return model


def soft_mask(model):
    _set(_nth(model, "Attention", 4), "mask_filter_value", -8.0)
    return model


def mask_of_the_longest(model):
    body = "m = ReduceMax<keepdims = 0>(x)  s = Shape(x)  y = Expand(m, s)"
    return _through(model, _nth(model, "Attention", 3), 3, body)


def weights_off_by_a_twentieth(model):
    _edit(model, _nth(model, "MatMul", 22).input[1], lambda x: x * 1.05)
    return model


IN_BERT = (
    *(wrong_heads, wrong_scale, causal, wrong_epsilon, approximate_gelu, one_bias_lost),
    *(weights_in_float16, only_for_one_token, only_past_100_tokens, only_for_a_batch_of_one),
    *(mask_lost_in_one_layer, soft_mask, mask_of_the_longest),
)
# A pass, its precision, and the faults to plant in its result.
FAULTS = ((bert, None, IN_BERT), (fp16, "float16", (weights_off_by_a_twentieth,)))
