"""Masks with holes or left padding, searches that their user stops, and models too large."""

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx

from opgauge import onnx_pass
from opgauge.harness.cli import main
from opgauge.harness.engine.surveys import Voice
from opgauge.harness.pass_check import survey
from tests.test_onnx_originals import (
    add_constant,
    checked,
    divisions_to_products,
    encoder,
    model,
    node_for,
    with_weights,
)

POOL = """(float[B,S] x, int64[B,S] mask) => (float[B,S] y)
    { u = Identity(mask)  f = Cast<to = 1>(u)  y = Mul(x, f) }"""
POSITIONS = """unit = Constant<value = int64 {1}>()  some = Add(mask, unit)  ones = Div(some, some)
    at = CumSum(ones, unit)"""
UP_TO_A_LENGTH = """most = ReduceMax<axes = [1]>(real)  past = Greater(place, most)
    kept = Not(past)  other = Cast<to = 7>(kept)"""
FIRST_IS_KEPT = "first = Equal(at, unit)  other = Where(first, unit, mask)"


def with_another_mask(body):
    def change(proto):
        floats = "ranks = CumSum(mask, unit)  real = Cast<to = 1>(ranks)  place = Cast<to = 1>(at)"
        nodes = onnx.parser.parse_graph(f"g () => () {{ {POSITIONS} {floats} {body} }}").node
        node_for(proto, "u").input[0] = "other"
        for at, node in enumerate(nodes):
            proto.graph.node.insert(at, node)
        return proto

    return change


@pytest.mark.parametrize("program", [encoder, lambda: model(POOL)])
@pytest.mark.parametrize(
    ("body", "words"), [(UP_TO_A_LENGTH, "holes in the mask"), (FIRST_IS_KEPT, "on the left")]
)
def test_a_pass_must_take_any_mask(program, body, words):
    found = checked(program(), with_another_mask(body))
    assert words in str(found.faults[0])


def test_a_fused_op_that_takes_lengths_gets_its_ones_first():
    text = """(float[B,S,8] x, int32[B,S] mask) => (float[B,S,8] y) <int64[1] last = {1}>
        { y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask) }"""

    def to_lengths(proto):
        proto.graph.node[0].input[3] = "n"
        total = onnx.helper.make_node("ReduceSum", ["mask", "last"], ["n"], keepdims=0)
        proto.graph.node.insert(0, total)
        return proto

    proto = with_weights(model(text), w=(8, 24), b=(24,))
    found = checked(proto, to_lengths)
    assert not found.faults and "Attention takes lengths" in "".join(found.verdict)
    assert checked(proto, to_lengths, {"mask": np.int32([[0, 1, 1]])}).faults


def test_a_row_with_nothing_to_attend_to_is_not_held_against_a_pass():
    text = """(float[B,S,S] x, bool[B,S] mask) => (float[B,S,S] y)
        <float low = {-1e30}, int64[1] rows = {1}> { m = Unsqueeze(mask, rows)  s = Shape(x)
        e = Expand(m, s)  t = Trilu<upper = 0>(e)  w = Where(t, x, low)  y = Softmax(w) }"""

    def adds_a_bias(proto):
        node_for(proto, "w").input[1:] = [
            add_constant(proto, name, np.float32(x)) for name, x in (("nil", 0), ("far", -1e4))
        ]
        node_for(proto, "y").input[0] = "v"
        proto.graph.node.insert(5, onnx.helper.make_node("Add", ["x", "w"], ["v"]))
        return proto

    found = checked(model(text), adds_a_bias)
    assert not found.faults and "holes" in found.verdict[1] and "left" not in found.verdict[1]


def test_the_excerpt_of_a_merged_node_has_its_twin():
    steps = "".join(f"a{i} = Exp(x)  h{i + 1} = Add(h{i}, a{i})  " for i in range(20))
    proto = model(f"(float[4] x, float[4] h0) => (float[4] h20) {{ {steps} }}")

    def merges(proto):
        same = [n for n in proto.graph.node if n.op_type == "Exp" and n.input[0] == "x"]
        for node in same[1:]:
            node.op_type, node.input[0] = "Identity", same[0].output[0]
        return proto

    assert "19, of which 19" in checked(proto, merges, neighbours=1).verdict[-1]


@pytest.mark.parametrize("step", ["searching excerpt 2", "shrinking"])
def test_a_stopped_search_keeps_what_it_has_found(step):
    def careless(proto):
        assert len(proto.graph.output) == 1
        for node in proto.graph.node:
            if node.op_type == "Softmax" and node.attribute and node.attribute[0].i == 2:
                node.attribute[0].i = -1
        return divisions_to_products(proto)

    def progress(line):
        if line.startswith(step):
            raise KeyboardInterrupt

    options = {"neighbours": 30, "reproducers": False, "voice": Voice(progress)}
    found = survey(encoder(), test_passes=[onnx_pass(careless)], **options)
    assert found.was_stopped and found.faults and "came out right" in found.verdict[0]


def test_a_model_over_two_gigabytes_is_refused_before_its_data_is_read(tmp_path, capsys):
    proto = model("(int64[3] x) => (float[3] y) { y = Gather(w, x) }")
    table = proto.graph.initializer.add(name="w", data_type=1, dims=[2**29], data_location=1)
    table.external_data.add(key="location", value="w.bin")
    onnx.save(proto, tmp_path / "m.onnx")
    assert (
        main(["check", str(tmp_path / "m.onnx"), "--pass", "onnx.shape_inference:infer_shapes"])
        == 2
    )
    assert "limit of 2 GB" in capsys.readouterr().err
