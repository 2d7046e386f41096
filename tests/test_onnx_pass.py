"""onnx_pass, with small optimisers written here and with ONNX Runtime's."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx

from opgauge import (
    NetBuilder,
    OpgaugeError,
    apply_passes,
    check_op,
    check_pass,
    from_onnx,
    onnx_pass,
    parse,
)
from opgauge.compiler.ops.onnx.session import Session
from opgauge.harness.cli.check_corpus import check_corpus
from opgauge.harness.outside import onnxruntime_target
from opgauge.harness.outside.onnx import validity
from opgauge.harness.outside.onnx.corpus import models
from opgauge.harness.pass_check import survey

CORPUS = models()


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {text}')


def drop_addition(proto, is_zero, fed=()):
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    for node in proto.graph.node:
        addend = stored.get(node.input[-1]) if node.input[-1] not in fed else None
        if node.op_type == "Add" and addend is not None and not addend.ndim and is_zero(addend):
            node.op_type = "Identity"
            del node.input[1]
    return proto


def sound(proto):
    return drop_addition(proto, lambda x: x == 0, [info.name for info in proto.graph.input])


def ignores_overrides(proto):
    return drop_addition(proto, lambda x: x == 0)


def too_tolerant(proto):
    return drop_addition(proto, lambda x: abs(x) < 1e-6, [i.name for i in proto.graph.input])


def found(fn, program=CORPUS["add_zero_log"], neighbours=60, **options):
    passes = [onnx_pass(fn, **options)]
    return survey(program, test_passes=passes, neighbours=neighbours, reproducers=False)


def test_counts_are_by_onnx_op_type():
    options = {"test_passes": [onnx_pass(sound)], "neighbours": 40}
    check_pass(CORPUS["add_zero"], pass_diff={"Add": 1, "Identity": -1}, **options)
    with pytest.raises(AssertionError, match="pass_diff"):
        check_pass(CORPUS["add_zero"], pass_diff=1, **options)


def test_a_pass_that_only_renames_does_not_fire():
    def rename(proto):
        proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = "other"
        return proto

    with pytest.raises(AssertionError, match="did not fire"):
        check_pass(CORPUS["add_zero"], test_passes=[onnx_pass(rename)], neighbours=0)


def test_a_reproducer_fails_without_opgauge(tmp_path):
    passes = [onnx_pass(too_tolerant)]
    result = survey(CORPUS["add_zero_log"], test_passes=passes, reproducers=tmp_path)
    script = result.faults[0].reproducer
    assert "opgauge" not in script.read_text()
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode and "AssertionError" in run.stderr


def test_freezing_an_overridable_input_is_a_note_unless_strict():
    lenient = found(ignores_overrides)
    assert lenient.notes and not lenient.faults
    strict = found(ignores_overrides, strict=True)
    assert any(finding.graph.attrs.get("defaults") for finding in strict.faults)


def test_every_neighbour_runs_on_onnx_runtime():
    seen = []
    found(lambda proto: seen.append(proto.SerializeToString()) or sound(proto))
    assert len(set(seen)) > 30
    for data in set(seen):
        Session(data)


def dangling(proto):
    del proto.graph.node[0]
    return proto


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda proto: os.abort(), "crashed: its process ended with SIGABRT"),
        (lambda proto: sys.exit(3), "raised SystemExit"),
        (lambda proto: {}["key"], "raised KeyError"),
        (lambda proto: None, "must return a ModelProto"),
        (dangling, "returned an invalid model"),
    ],
)
def test_each_way_to_break_has_its_own_message(fn, message):
    assert message in found(fn, neighbours=0).faults[0].first.fault.message


def test_a_result_that_the_checker_passes_must_still_run():
    def wrong_shape(proto):
        return model("""(float[3] x) => (float[3] y) <int64[1] i = {7}, int64[1] s = {3}> {
            a = Gather(x, i)  y = Expand(a, s) }""")

    assert "ONNX Runtime refuses" in found(wrong_shape, neighbours=0).faults[0].first.fault.message


def test_a_result_with_ops_we_lack_runs_on_onnx_runtime():
    def fuse(activation):
        return lambda proto: onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>
            g (float[3,2] x) => (float[3,2] y) <float[2,2] w = {{1,2,3,4}}, float[2] c = {{1,2}}>
            {{ y = com.microsoft.FusedGemm<activation = "{activation}">(x, w, c) }}"""
        )

    assert not found(fuse("Relu"), CORPUS["gemm_relu"], 0).faults
    assert found(fuse("Tanh"), CORPUS["gemm_relu"], 0).faults[0].kind == "wrong values"


def test_dropping_an_unused_input_is_no_failure():
    spare = model("(float[2] x, float[2] z) => (float[2] y) { a = Identity(x)  y = Neg(a) }")
    result = found(lambda _: model("(float[2] x) => (float[2] y) { y = Neg(x) }"), spare, 0)
    assert result.fired and not result.findings


def test_it_is_an_ordinary_pass_on_our_own_graphs():
    builder = NetBuilder("ours")
    graph = builder.build(builder.exp(builder.create_input("float32", [3], "x") + 0))
    counts = apply_passes(graph, [onnx_pass(sound)]).op_counts()
    assert counts["onnx.Exp"] == 1 and not counts["onnx.Add"]
    with pytest.raises(OpgaugeError, match="takes a function"):
        onnx_pass("optimize")


@pytest.mark.parametrize(
    ("node", "kind", "feeds", "defined"),
    [
        ("Div(x, z)", "int32", ([7], [2]), True),
        ("Div(x, z)", "int32", ([7], [0]), False),
        ("Mod(x, z)", "int32", ([-(2**31)], [-1]), False),
        ("Pow(x, z)", "int32", ([7], [2]), True),
        ("Pow(x, z)", "int32", ([7], [40]), False),
        ("Gather(x, z)", "int32", ([7], [1]), False),
        ("Hardmax(x)", "float", ([np.nan], [0]), False),
    ],
)
def test_what_onnx_leaves_undefined(node, kind, feeds, defined):
    graph = from_onnx(model(f"({kind}[1] x, {kind}[1] z) => ({kind}[1] y) {{ y = {node} }}"))
    assert validity.defines(graph, [np.array(x, graph.inputs[0].dtype) for x in feeds]) == defined


@pytest.mark.parametrize("level", ["none", "basic", "extended", "all"])
def test_each_level_of_onnx_runtime_is_a_target(level):
    check_op(CORPUS["conv_batch_norm"], target=onnxruntime_target.at_level(level), gradients=False)


def test_the_corpus_reports_a_root_cause_once(capsys, tmp_path):
    few = {name: from_onnx(CORPUS[name]) for name in ("add_zero", "add_zero_log", "neg_neg")}

    def status(fn, neighbours):
        return check_corpus(onnx_pass(fn), few, neighbours=neighbours, reproducers=tmp_path)

    def fragile(proto):
        if any(node.op_type == "Add" for node in proto.graph.node):
            raise ValueError(f"cannot handle {proto.graph.name!r}")
        return proto

    assert status(fragile, 0) == 1
    assert "1 root cause " in (text := capsys.readouterr().out) and text.count("shrunk to") == 1
    assert status(sound, 5) == 0
    assert status(lambda x: x, 0) == 1


def test_a_default_may_be_read_in_float64():
    head = "(double[4,1] x) => (double[4,1] y) <double[1] one = {1}, double[1] zero = {0}"
    original = model(head + "> { y = BatchNormalization(x, one, zero, zero, one) }")

    def fold(epsilon):
        return lambda _: model(
            f"{head}, double c = {{{(1 + epsilon) ** -0.5}}}> {{ y = Mul(x, c) }}"
        )

    assert not found(fold(1e-5), original, 0).faults
    assert found(fold(0.1), original, 0).faults


def test_the_runtimes_own_error_in_a_folded_constant_is_no_fault():
    text = (
        "(float[2] x) => (float[2] y) <float[2] c = {-17, -12}> { a = Sigmoid(c)  y = Mul(x, a) }"
    )
    result = found(onnxruntime_target.basic, model(text), 0)
    assert result.fired and not result.findings

    def fold_wrongly(proto):
        return model("(float[2] x) => (float[2] y) <float[2] a = {1, 0}> { y = Mul(x, a) }")

    assert found(fold_wrongly, model(text), 0).faults


def test_a_neighbour_means_what_its_own_opset_says():
    def accepts(op):
        text = f"graph g(%x: float32[2]) {{ %y = onnx.{op}  return %y  attr opset = 18 }}"
        return onnx_pass(sound).bridge.accepts(parse(text))

    assert accepts("HardSwish(%x)")
    assert accepts("MeanVarianceNormalization(%x, axes=(0,), opset=18)")
    assert not accepts("MeanVarianceNormalization(%x, axes=(0,))")


def test_the_runtimes_own_casts_are_not_held_against_its_optimiser():
    half = model("(float16[1] x) => (float16[1] y) { y = Softplus(x) }")
    optimise = onnx_pass(onnxruntime_target.optimise)
    check_pass(half, [np.float16([800])], test_passes=[optimise], neighbours=0)
