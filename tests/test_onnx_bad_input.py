"""Wrong models, arguments and optimisers: each gets one clear error. Names are only data."""

import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx
from onnx import helper

from opgauge import OpgaugeError, apply_passes, compile, from_onnx, onnx_pass, parse, to_onnx
from opgauge.compiler.ops.reference import evaluate
from opgauge.harness.engine.passes import Passes
from opgauge.harness.isolation import workers as sandbox
from opgauge.harness.outside.bridge import Evidence
from opgauge.harness.outside.onnx.corpus import models
from opgauge.harness.pass_check import survey

CORPUS = models()
HEAD = "(float[2] x) => (float[2] y) "
ADD = HEAD + "<float[2] c = {1,2}> { y = Add(x, c) }"
HUGE = 2**40


def model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{ a = Add(x, y)  y = Neg(a) }", "has a cycle"),
        ("{ y = Neg(a) }", "reads 'a'"),
        ("{ a = Neg(x) }", "makes its output 'y'"),
        ("{ y = Neg(x)  y = Abs(x) }", "defines 'y' more than once"),
        ("{ x = Constant<value_float = 1.0>()  y = Abs(x) }", "defines 'x' more than once"),
        ("<float c = {1}, float c = {2}> { y = Add(x, c) }", "defines 'c' more than once"),
        ("{ y = LeakyRelu<alpha = 1.0, alpha = 2.0>(x) }", "given twice"),
        ('{ y = LeakyRelu<alpha = "a">(x) }', "'alpha' of LeakyRelu must be of type FLOAT"),
        ("{ y = Cast<to = [1]>(x) }", "must be of type INT, at the node for 'y'"),
        ("{ y = ReduceSum<keepdims = 2>(x) }", "must be 0 or 1"),
        ("{ y = Relu<absent = [3]>(x) }", "'absent' of Relu is not supported"),
        ("{ y = Conv(x, , x) }", "operand 1 cannot be left out"),
        ("{ i = Cast<to = 6>(x)  y = Sigmoid(i) }", "cannot take 'i', which is int32"),
        ("{ y = If() }", "one condition"),
        ("<bool c = {1}> { y = If(c) }", "needs a then_branch"),
        ("{ y = acme.If(x) }", "not supported: acme.If"),
        (f'<int64[2] p = {{{HUGE},1}}> {{ y = Pad<mode = "edge">(x, p) }}', "limit of 2"),
        (f"<int64[1] s = {{{HUGE}}}> {{ y = Resize(x, , , s) }}", "limit of 2"),
        (
            f"""<int64[1] s = {{{HUGE}}}>
            {{ a = ConstantOfShape<value = int64[1] {{1}}>(s)  b = Abs(a)  y = Reshape(x, b) }}""",
            "limit of 2",
        ),
        (
            f"<int64[3] s = {{1,1,{HUGE}}}, int64[1] z = {{0}}> {{ m = ReduceMax(x)"
            "  a = Expand(m, s)  y = AveragePool<kernel_shape = [2]>(a) }",
            "limit of 2",
        ),
        (
            f"<int64[3] s = {{{HUGE},1,1}}, float[1,1,1] w = {{1}}>"
            "{ a = Expand(w, s)  y = RNN(a, w, w) }",
            "steps is over the limit",
        ),
    ],
)
def test_a_wrong_model_is_refused(text, message):
    with pytest.raises(OpgaugeError, match=message):
        from_onnx(model(HEAD + text))


@pytest.mark.parametrize("dims", [[-1], [3], [2, 5], [HUGE]])
def test_data_must_fill_its_shape(dims):
    proto = model(ADD)
    proto.graph.initializer[0].dims[:] = dims
    with pytest.raises(OpgaugeError, match="data of 'c' is damaged"):
        from_onnx(proto)


def test_windows_beyond_memory_are_refused():
    text = "(float[1,1,4000000] x) => (float[1,1,?] y) { y = Conv<pads = [2000000,2000000]>(x, x) }"
    with pytest.raises(OpgaugeError, match="memory"):
        evaluate(from_onnx(model(text)), [np.zeros((1, 1, 4_000_000), np.float32)])


def test_any_byte_but_zero_is_true():
    proto = model("(bool[3] x) => (bool[3] y) <bool[3] c = {0,1,1}> { y = Xor(x, c) }")
    proto.graph.initializer[0].ClearField("int32_data")
    proto.graph.initializer[0].raw_data = bytes([0, 2, 255])
    (y,) = compile(from_onnx(proto))(np.ones(3, bool))
    assert y.tobytes() == bytes([1, 0, 0])


def test_a_file_cut_anywhere_is_refused():
    data = model(ADD, opset=11).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(OpgaugeError):
            from_onnx(data[:length])


def test_a_name_that_is_not_utf8_is_refused():
    data = model(HEAD + "{ QQ = Neg(x)  y = Neg(QQ) }").SerializeToString()
    with pytest.raises(OpgaugeError, match="UTF-8"):
        from_onnx(data.replace(b"QQ", b"\xff\xfe"))


def nested(depth):
    proto = model(HEAD + "<bool c = {1}> { y = Neg(x) }")
    graph = proto.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"y{level}")
        graph.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
    return proto


def calling(count, last="Neg", domain=""):
    """A model of `count` functions, each of which calls the next twice."""
    proto = model(HEAD + "{ y = own.f0(x) }")
    proto.opset_import.add(domain="own", version=1)
    for i in range(count):
        op, where = (f"f{i + 1}", "own") if i + 1 < count else (last, domain)
        body = [helper.make_node(op, [a], [b], domain=where) for a, b in ("ab", "bc")]
        function = helper.make_function("own", f"f{i}", ["a"], ["c"], body, proto.opset_import)
        proto.functions.append(function)
    return proto


def test_nesting_has_limits():
    assert from_onnx(nested(30)).op_counts()["onnx.Neg"] == 1
    assert from_onnx(calling(5)).op_counts() == {"onnx.Neg": 32}
    for proto, message in [
        (nested(2000), "nested deeper"),
        (calling(60), "when they are inlined"),
        (calling(3, "f0", "own"), "calls itself"),
    ]:
        with pytest.raises(OpgaugeError, match=message):
            from_onnx(proto)


@pytest.mark.parametrize("location", ["gone.bin", "../other.bin", "{other}", "link", "short.bin"])
def test_external_data_must_be_whole_and_beside_the_model(tmp_path, location):
    folder, other = tmp_path / "model", tmp_path / "other.bin"
    folder.mkdir()
    other.write_bytes(bytes(8))
    (folder / "link").symlink_to(other)
    (folder / "short.bin").write_bytes(bytes(5))
    proto = model(ADD)
    tensor = proto.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(other=other))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(OpgaugeError, match=r"cannot read|damaged"):
        from_onnx(folder / "m.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": "8"}, "dims takes a size"),
        ({"dims": {"N": -1}}, "dims takes a size"),
        ({"dims": {"M": 1}}, "unknown symbolic size 'M'"),
        ({"dims": 2**50}, "input 'x': .* over the limit"),
        ({"inputs": [[[1], [1, 2]]]}, "not an array"),
        ({"inputs": [np.float32(1)]}, "has rank 1"),
    ],
)
def test_wrong_sizes_are_refused(options, message):
    with pytest.raises(OpgaugeError, match=message):
        from_onnx(model("(float[N] x) => (float[N] y) { y = Neg(x) }"), **options)


@pytest.mark.parametrize(
    "attr", ['opset = "new"', "opset = 999", "defaults = 3", "symbolic = (1,)"]
)
def test_text_with_wrong_attributes_is_not_exported(attr):
    with pytest.raises(OpgaugeError):
        to_onnx(parse(f"graph g(%x: float32[2]) {{\n%y = exp(%x)\nreturn %y\nattr {attr}\n}}"))


NUMBERS = [0, 1, 2, 3, -1, -2, 7, 2**31, HUGE, 2**63 - 1, -(2**63)]


def mutate(proto, rng):
    """Changes, drops or repeats one field, anywhere in the model."""
    places, pending = [], [proto]
    for message in pending:
        for field, value in message.ListFields():
            places.append((message, field, value))
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value
    message, field, value = rng.choice(places)
    words = [v for _, _, v in places if isinstance(v, str)] + ["", "If", "Conv", "Split", "Gelu"]
    pool = {str: words, int: NUMBERS, float: [0.0, -1.0, np.nan, 1e38], bytes: [b"", b"\xff" * 8]}
    is_list = hasattr(value, "extend")
    try:
        if rng.random() < 0.2 or (field.message_type and not is_list):
            message.ClearField(field.name)
        elif not is_list:
            setattr(message, field.name, rng.choice(pool[type(value)]))
        elif field.message_type or rng.random() < 0.4:
            at = rng.randrange(len(value))
            value.extend([value[at]] * rng.randrange(2))
            del value[at : at + rng.randrange(2)]
        else:
            value[rng.randrange(len(value))] = rng.choice(pool[type(value[0])])
    except ValueError:  # the field cannot hold that number
        pass


def mutant(seed):
    rng, proto = random.Random(seed), onnx.ModelProto()
    proto.CopyFrom(CORPUS[rng.choice(list(CORPUS))])
    proto.graph.ClearField("value_info")
    proto.opset_import[0].version = rng.choice([18, 18, 18, 18, 13, 11, 9, 6])
    for _ in range(rng.randint(1, 3)):
        mutate(proto, rng)
    return proto


def survives(proto):
    """Whether it is read. If so, it must also survive the text form, and ONNX if it exports."""
    try:
        graph = from_onnx(proto, dims=2)
    except OpgaugeError:
        return False
    assert parse(str(graph)) == graph
    try:
        exported = to_onnx(graph)
    except OpgaugeError:
        return False
    assert from_onnx(exported, dims=2).op_counts() >= graph.op_counts()
    return True


def test_a_mutated_model_is_refused_or_makes_the_round_trips():
    assert 50 < sum(survives(mutant(seed)) for seed in range(1500)) < 1000


def test_a_file_with_a_wrong_byte_is_refused_or_makes_the_round_trips():
    rng, read = random.Random(0), 0
    for proto in list(CORPUS.values()) * 10:
        data = bytearray(proto.SerializeToString())
        data[rng.randrange(len(data))] = rng.randrange(256)
        read += survives(bytes(data))
    assert 50 < read < 800


NAMES = [
    "/layer.0/Conv:0",
    'a"); raise SystemExit(9) #',
    "'''\nraise SystemExit(9)\n'''",
    "{x} %y \\ é\r\x00",
    "../../up",
]


def oddly_named():
    a, b, c, d, e = NAMES
    proto = model(HEAD + "<float[2] c = {1,2}> { t = Add(x, c)  y = Relu(t) }")
    graph = proto.graph
    graph.name, graph.input[0].name, graph.initializer[0].name = e + c, b, a
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = c
    graph.node[0].input[:], graph.node[0].output[:] = [b, a], [c]
    graph.node[1].input[:], graph.node[1].output[:] = [c], [d]
    graph.output[0].name = d
    return proto


@pytest.mark.parametrize("target", ["cpu", "numba", "onnxruntime"])
def test_names_stay_data_in_kernels(target):
    graph = from_onnx(oddly_named(), dims=2)
    assert (
        parse(str(graph)) == graph == from_onnx(to_onnx(graph), dims=2).replace(attrs=graph.attrs)
    )
    assert compile(graph, target=target)(np.float32([-3, 1]))[0].tolist() == [0, 3]


def test_names_stay_data_in_a_reproducer(tmp_path):
    def wrong(proto):
        for node in proto.graph.node:
            node.op_type = node.op_type.replace("Add", "Sub")
        return proto

    out, graph = tmp_path / "a/b/out", from_onnx(oddly_named(), dims=2)
    found = survey(graph, test_passes=[onnx_pass(wrong)], neighbours=0, reproducers=out)
    script = found.faults[0].reproducer
    assert script.resolve().is_relative_to(out)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode == 1 and "AssertionError" in run.stderr


def too_much_data(proto):
    proto.graph.initializer[0].raw_data += bytes(4)
    return proto


def text_input(proto):
    return model("(string[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda proto: onnx.ModelProto(), "invalid model"),
        (lambda proto: proto.SerializeToString(), "must return a ModelProto, not a bytes"),
        (lambda proto: (), "must return a ModelProto, not a tuple"),
        (lambda proto: os._exit(4), "exit status 4"),
        (lambda proto: nested(200), "invalid model"),
        (lambda proto: calling(3, "f0", "own"), "invalid model"),
        (lambda proto: calling(60), "invalid model"),
        (too_much_data, "invalid model"),
        (text_input, "changes the element type"),
    ],
)
def test_junk_from_an_optimiser_is_an_error(fn, message):
    with pytest.raises(OpgaugeError, match=message):
        apply_passes(from_onnx(model(ADD)), [onnx_pass(fn)])


def test_whatever_an_optimiser_returns_gets_a_verdict():
    def mutating(proto):
        mutate(proto, random.Random(len(proto.graph.name)))
        return proto

    graph, tested = from_onnx(CORPUS["gemm_relu"]), onnx_pass(mutating, isolated=True)
    feeds, judged = [np.ones(x.shape, x.dtype) for x in graph.inputs], 0
    for seed in range(1, 150):
        run = Passes(tested=(tested,)).run(graph.replace(name="g" * seed))
        if run.check(feeds).fault is None:
            assert np.allclose(run(*feeds)[0], evaluate(graph, feeds)[0])
            judged += 1
    assert judged > 5


def test_a_hang_is_waited_for_in_full_only_once(monkeypatch):
    monkeypatch.setattr(sandbox, "RETRY_SECONDS", 0.01)
    waits, give = [], sandbox.Worker.give
    monkeypatch.setattr(sandbox.Worker, "give", lambda w, *job: waits.append(job) or give(w, *job))
    tested = onnx_pass(lambda proto: time.sleep(60), timeout=0.3)
    for _ in range(3):
        with pytest.raises(OpgaugeError, match=r"did not return in time .* 0\.3 seconds"):
            apply_passes(from_onnx(model(ADD)), [tested])
    assert [limit for _, limit in waits] == [0.3, 0.01, 0.01]
    with pytest.raises(OpgaugeError, match="timeout must be"):
        onnx_pass(print, timeout="1")


def test_the_reproducer_of_a_hang_ends_and_shows_where(tmp_path):
    tested = onnx_pass(lambda proto: time.sleep(60), timeout=0.1)
    graph, feeds = from_onnx(model(ADD)), [np.float32([1, 2])]
    script = tested.bridge.reproducer(Evidence([tested], graph, feeds, feeds, None), tmp_path)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert run.returncode == 1 and "Timeout" in run.stderr and "<lambda>" in run.stderr
