"""from_onnx and to_onnx."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx

from opgauge import NetBuilder, OpgaugeError, assert_matches, compile, from_onnx, parse, to_onnx
from opgauge.compiler.ops.onnx import definition
from opgauge.compiler.ops.onnx.session import Session
from opgauge.compiler.ops.reference import evaluate
from opgauge.errors import UnsupportedError
from opgauge.harness.outside.onnx.corpus import models
from opgauge.harness.outside.onnx.files import open_model
from opgauge.harness.outside.onnx.node_cases import FaultyCase, check_node_case
from opgauge.harness.programs.feeds import complete_feeds

CORPUS = models()
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')


def attribute(proto):
    value = onnx.helper.get_attribute_value(proto)
    return repr(onnx.numpy_helper.to_array(value) if proto.HasField("t") else value)


def nodes(proto):
    return [
        (n.op_type, list(n.input), list(n.output), {a.name: attribute(a) for a in n.attribute})
        for n in proto.graph.node
    ]


def weights(proto):
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def test_the_corpus_is_large_and_valid():
    assert len(CORPUS) >= 60
    for each in CORPUS.values():
        onnx.checker.check_model(each, full_check=True)


@pytest.mark.parametrize("name", CORPUS)
def test_a_round_trip_keeps_the_model_and_its_meaning(name):
    original = CORPUS[name]
    graph = from_onnx(original, dims=2)
    assert parse(str(graph)) == graph
    again = to_onnx(graph)
    assert nodes(again) == nodes(original)
    assert weights(again) == weights(original)
    assert again.opset_import == original.opset_import
    assert again.graph.input == original.graph.input
    feeds = complete_feeds(graph, None, np.random.default_rng(0))
    theirs = Session(original.SerializeToString())({x.name: a for x, a in zip(graph.inputs, feeds)})
    for ours, wanted in zip(evaluate(graph, feeds), theirs, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_gaps_among_operands_and_results_survive():
    original = model(
        """(float[2,3] x, float[3] s) => (float[2,3] y, float[2,1] r) <float h = {1}> {
          c = Clip(x, , h)  y, , r = LayerNormalization<axis = -1>(c, s) }"""
    )
    assert nodes(to_onnx(from_onnx(original))) == nodes(original)


def test_every_way_to_give_a_model_reads_the_same(tmp_path):
    original = model("(float[2] x) => (float[2] y) <float[2] c = {1,2}> { y = Add(x, c) }")
    original.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(X[0, :2], "c"))
    text, expected = onnx.printer.to_text(original), from_onnx(original)
    (tmp_path / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    sources = [text, original.SerializeToString(), tmp_path / "windows.txt"]
    onnx.save(original, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for source in (*sources, tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        assert from_onnx(source) == expected
    with pytest.raises(OpgaugeError, match="another file"):
        from_onnx(onnx.load(tmp_path / "m.onnx", load_external_data=False))


@pytest.mark.parametrize("content", [b"", b"not a model at all", b"\xff" * 9])
def test_a_damaged_file_is_refused(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(OpgaugeError, match=r"cannot read|damaged"):
        from_onnx(tmp_path / "m.onnx")


def test_an_old_opset_is_converted_with_its_own_meaning():
    old = model("(float[2,3,1] x) => (float[2,3,1] y) { y = Softmax<axis = 0>(x) }", opset=11)
    (y,) = evaluate(from_onnx(old), [X[..., None]])
    assert y.sum() == pytest.approx(1)  # before opset 13, over all the axes from `axis` on


def test_symbolic_sizes_come_from_the_inputs_or_an_option():
    batched = model("(float[N,3] x, float[N,1] z) => (float[N,3] y) { y = Add(x, z) }")
    assert from_onnx(batched, {"x": X}).inputs[1].shape == (2, 1)
    assert from_onnx(batched, dims={"N": 5}).outputs[0].shape == (5, 3)
    with pytest.raises(OpgaugeError, match="symbolic size 'N'"):
        from_onnx(batched)
    with pytest.raises(OpgaugeError, match=r"must be float32\[2, 1\]"):
        from_onnx(batched, [X, np.zeros((4, 1), np.float32)])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_input_that_decides_a_shape_is_held_to_its_data(target):
    dynamic = model("(float[2,3] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    with pytest.raises(OpgaugeError, match="input 's'"):
        from_onnx(dynamic)
    run = compile(from_onnx(dynamic, {"s": np.array([3, 2])}), target=target)
    np.testing.assert_array_equal(run(X, np.array([3, 2]))[0], X.reshape(3, 2))
    with pytest.raises(IndexError):
        run(X, np.array([6, 1]))


def test_an_initializer_that_is_an_input_can_be_overridden():
    both = model("(float[2,3] x, float c) => (float[2,3] y) <float c = {1}> { y = Add(x, c) }")
    constant, fed = from_onnx(both), from_onnx(both, {"c": np.float32(5)})
    np.testing.assert_array_equal(evaluate(constant, [X])[0], X + 1)
    np.testing.assert_array_equal(evaluate(fed, [X, np.float32(5)])[0], X + 5)
    for graph in (constant, fed):
        again = to_onnx(graph)
        assert (again.graph.input, weights(again)) == (both.graph.input, weights(both))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("(float[2] x) => (float[2] y) { y = com.acme.Relu(x) }", "com.acme.Relu"),
        ("(float[2] x) => (float[2] y) { y = Relu<novel = 1>(x) }", "novel"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "STRING"),
    ],
)
def test_what_we_lack_is_named(text, named):
    with pytest.raises(UnsupportedError, match=named):
        from_onnx(model(text))


def test_function_bodies_define_the_ops_that_have_one():
    graph = from_onnx(model("(float[2,3] x) => (float[2,3] y) { y = Elu<alpha = 2.0>(x) }"))
    assert [node.op for node in graph.nodes] == ["onnx.Elu"]
    np.testing.assert_allclose(compile(graph)(-X)[0], 2 * np.expm1(-X), rtol=1e-6)


def test_text_with_onnx_ops_is_read_without_importing_onnx():
    code = """if True:
        import sys, opgauge
        opgauge.parse("graph g(%x: float32[2]) { %y = onnx.Relu(%x) return %y }")
        assert "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


OURS = {
    "promotion": lambda b, x, i: (x * 2 + i, i / 3, x > i),
    "integer division": lambda b, x, i: (i // (i - 2), i % (i - 2), i // -1),
    "layout": lambda b, x, i: (x.T[::-1, 1:], b.concatenate([x, x], 1), b.pad(x, 1, "reflect")),
    "reductions": lambda b, x, i: (b.sum(i, 0), b.var(x, 1), b.argmax(x, 1), b.any(i > 2)),
    "indexing": lambda b, x, i: (b.take(x, i % 3 - 3, 1), b.scatter_add(x, x, [1, 1], 0)),
    "network": lambda b, x, i: (b.softmax(b.matmul(x, x, trans_b=True)), b.layer_norm(x)),
    "images": lambda b, x, i: b.pool2d(b.conv2d(x[None, None], x[None, None], padding=1), "avg", 2),
    "an input and a repeat as outputs": lambda b, x, i: (x, *[-x] * 2),
}


@pytest.mark.parametrize("name", OURS)
def test_our_own_ops_export(name):
    builder = NetBuilder("ours")
    inputs = [builder.create_input(dtype, [2, 3]) for dtype in ("float32", "int32")]
    graph = builder.build(OURS[name](builder, *inputs))
    feeds = [X / 4 - 0.6, X.astype(np.int32) - 1]
    assert_matches(graph, feeds, evaluate(from_onnx(to_onnx(graph)), feeds))
    assert_matches(
        graph, feeds, compile(graph, target="onnxruntime")(*feeds), allow=["approximate"]
    )


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_stop_at_each_sequence_length(op, gates):
    layer = model(
        f"""(float[4,2,3] x, float[2,{2 * gates},3] w, float[2,{2 * gates},2] r,
             float[2,{4 * gates}] b, float[2,2,2] h) => (float[4,2,2,2] y, float[2,2,2] last)
            <int32[2] n = {{4,2}}>
            {{ y, last = {op}<direction = "bidirectional", hidden_size = 2>(x, w, r, b, n, h) }}"""
    )
    assert_agrees_with_the_runtime(layer)


def assert_agrees_with_the_runtime(proto):
    graph = from_onnx(proto)
    feeds = complete_feeds(graph, None, np.random.default_rng(0))
    theirs = Session(proto.SerializeToString())({x.name: a for x, a in zip(graph.inputs, feeds)})
    for again in (graph, from_onnx(to_onnx(parse(str(graph))))):
        for ours, wanted in zip(evaluate(again, feeds), theirs, strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "gates", "activations"),
    [
        ("RNN", 1, "Relu Tanh"),
        ("GRU", 3, "Sigmoid Relu Tanh Sigmoid"),
        ("LSTM", 4, "Sigmoid Tanh Relu Tanh Sigmoid Tanh"),
    ],
)
def test_recurrent_layers_use_their_activations(op, gates, activations):
    attrs = f'direction = "bidirectional", hidden_size = 2, activations = {activations.split()}'
    text = f"""(float[4,2,3] x, float[2,{2 * gates},3] w, float[2,{2 * gates},2] r)
        => (float[4,2,2,2] y) {{ y = {op}<{attrs}>(x, w, r) }}"""
    assert_agrees_with_the_runtime(model(text.replace("'", '"')))


@pytest.mark.parametrize("scales", ["0.6,0.5", "2,0.7", "1.5,2"])
def test_a_nearest_resize_keeps_its_rounding_from_opset_10(scales):
    text = f"(float[1,1,4,5] x) => (float[1,1,?,?] y) <float[4] s = {{1,1,{scales}}}>"
    assert_agrees_with_the_runtime(model(text + "{ y = Resize(x, s) }", opset=10))


@pytest.mark.parametrize("keep_opset", [False, True])
@pytest.mark.parametrize(("kind", "dtype"), [("float16", "float16"), ("double", "float64")])
def test_old_clips_and_pads_take_every_float(kind, dtype, keep_opset):
    body = "{ c = Clip<min = 1.5>(x)  y = Pad<pads = [0,1,0,0], value = 9.0>(c) }"
    old = model(f"({kind}[2,3] x) => ({kind}[2,4] y) {body}", opset=9)
    feed = (X + 2**-40 * np.ones(3)).astype(dtype)
    (y,) = evaluate(from_onnx(old, keep_opset=keep_opset), [feed])
    wanted = np.pad(feed.clip(1.5), [(0, 0), (1, 0)], constant_values=9)
    np.testing.assert_array_equal(y, wanted, strict=True)


@pytest.mark.parametrize(("code", "dtype"), [(1, "float32"), (11, "float64"), (16, "bfloat16")])
def test_a_layer_norm_gives_its_statistics_in_the_stash_type(code, dtype):
    norm = model(
        f"(double[2,3] x, double[3] s) => (double[2,3] y, m)"
        f"{{ y, m = LayerNormalization<stash_type = {code}>(x, s) }}"
    )
    y, mean = evaluate(from_onnx(norm), [X.astype(float), np.ones(3)])
    assert mean.dtype.name == dtype and mean.ravel().tolist() == [1, 4]
    np.testing.assert_allclose(y, [[-(1.5**0.5), 0, 1.5**0.5]] * 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "a = Unsqueeze<axes = [2]>(x)  b = Softmax<axis = 0>(a)  y = Squeeze<axes = [2]>(b)"),
        (11, "a, b = Split<axis = 1, split = [1,2]>(x)  y = ReduceSum<axes = [1]>(b)"),
        (9, "a = Slice<starts = [1], ends = [3], axes = [1]>(x)  y, i = TopK<k = 1>(a)"),
        (9, "s = Constant<value = float[2] {1,2}>()  a = Upsample(x, s)  y = Clip<max = 0.5>(a)"),
    ],
)
def test_an_old_opset_can_be_kept_with_its_names_and_metadata(opset, body):
    old = model(f"(float[2,3] x) => (float[?,?] y) {{ {body} }}", opset)
    old.producer_name, old.graph.node[-1].name = "exporter", "/block/last"
    onnx.helper.set_model_props(old, {"author": "someone"})
    graph = from_onnx(old, keep_opset=True)
    again = to_onnx(parse(str(graph)))
    assert nodes(again) == nodes(old) and again.graph.node[-1].name == "/block/last"
    for part in ("opset_import", "producer_name", "metadata_props"):
        assert getattr(again, part) == getattr(old, part)
    (wanted,) = Session(old.SerializeToString())({"x": X - 2})
    np.testing.assert_allclose(evaluate(graph, [X - 2])[0], wanted, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.BiasGelu(x, b)",
        "y = ai.onnx.ml.Scaler<scale = [2.0], offset = [1.0]>(x)",
        "i = NonZero(x)  y = Cast<to = 1>(i)",
        "r = RandomUniformLike<seed = 3.0>(x)  y = Add(x, r)",
        """m = ReduceSum<keepdims = 0>(x)  c = Cast<to = 9>(m)  a = Abs(x)
           y = If<then_branch = t () => (float[2,3] r) { r = Neg(a) },
                  else_branch = e () => (float[2,3] s) { s = Mul(a, b) }>(c)""",
        """y = Loop<body = l (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t)
           { d = Identity(c)  t = Mul(s, b) }>(n, , x)""",
    ],
)
def test_an_op_that_we_lack_runs_on_the_runtime_and_on_no_target_of_ours(body):
    stored = "<float[3] b = {1,2,3}, int64 n = {3}>"
    proto = model(f"(float[2,3] x) => (float[?,?] y) {stored} {{ {body} }}")
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    assert_agrees_with_the_runtime(proto)
    with pytest.raises(UnsupportedError):
        compile(from_onnx(proto), target="cpu")
    with pytest.raises(UnsupportedError):
        from_onnx(proto, opaque=False)


def test_a_shape_that_depends_on_data_is_held_to_the_data_that_was_given():
    graph = from_onnx(model("(float[2,3] x) => (int64[2,?] y) { y = NonZero(x) }"), [X])
    assert evaluate(parse(str(graph)), [X])[0].shape == (2, 5)
    with pytest.raises(IndexError, match="other shapes"):
        evaluate(graph, [X + 1])


def test_nodes_may_come_in_any_order():
    text = """(float[2,3] x) => (float[2,3] y) <bool c = {1}> {
        y = If<then_branch = t () => (float[2,3] r) { r = Neg(a) },
               else_branch = e () => (float[2,3] s) { s = Abs(a) }>(c)
        a = Add(x, x) }"""
    shuffled = model(text)
    np.testing.assert_array_equal(evaluate(from_onnx(shuffled), [X])[0], -2 * X)
    assert shuffled == model(text)


def test_sizes_called_by_a_question_mark_are_not_one_size():
    unknown = model("(float[A,B] x) => (float[?,?] y) { y = Neg(x) }")
    for dim in unknown.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = "?"
    assert from_onnx(unknown, [X]).outputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("MaxPool<kernel_shape = [7]>(x)", (1, 1, 8)),
        ("Reshape(x, s)", (1, 1, 2)),
    ],
)
def test_the_commands_find_sizes_that_fit(tmp_path, node, shape):
    text = f"(float[N,1,W] x) => (float[?,?,?] y) <int64[3] s = {{1,1,2}}> {{ y = {node} }}"
    (tmp_path / "m.model").write_text(onnx.printer.to_text(model(text)))
    assert open_model(tmp_path / "m.model").whole().graph.inputs[0].shape == shape


def test_large_weights_are_exported_as_they_were():
    original = model("(float[N,200] x, float[200,200] w) => (float[N,200] y) { }")
    rng = np.random.default_rng(0)
    for name, shape in {"v": (200, 200), "b": (200,), "w": (200, 200)}.items():
        array = rng.random(shape, np.float32)
        original.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    steps = [("Gemm", ["x", "v", "b"], ["t"]), ("MatMul", ["t", "w"], ["y"])]
    original.graph.node.extend(onnx.helper.make_node(*step) for step in steps)
    again = to_onnx(from_onnx(original, dims=2))
    onnx.checker.check_model(again, full_check=True)
    assert again.graph.input == original.graph.input
    assert again.graph.initializer == original.graph.initializer


def test_a_chain_of_shapes_is_worked_out_once(monkeypatch):
    links = "".join(f"s{i + 1} = Abs(s{i})  x{i + 1} = Reshape(x{i}, s{i + 1}) " for i in range(50))
    chain = model(f"(float[2,3] x0) => (float[3,2] x50) <int64[2] s0 = {{3,2}}> {{ {links} }}")
    runs, run = [], definition.check_computed
    monkeypatch.setattr(definition, "check_computed", lambda *args: runs.append(1) or run(*args))
    from_onnx(chain)
    assert len(runs) == 51


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_known_failures_ask_for_what_their_sums_have_rounded_away(dtype):
    name = f"logsoftmax_small_log_probability_{dtype}_axis_1"
    check_node_case(name, target="reference")
    with pytest.raises(FaultyCase):
        check_node_case(name + "_expanded", target="reference")
    # The case expects log(1 + 2 exp(-margin)) from a Log whose operand can only be 1.
    margin = {"float16": 10, "float32": 18, "float64": 40}[dtype]
    assert np.exp(np.array([0, -margin, -margin], dtype)).sum() == 1
