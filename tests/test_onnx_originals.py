"""Checks of a user's own ONNX model: as it is, at several sizes, with opaque ops, and lossy."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

import onnx
from onnx import numpy_helper

from opgauge import OpgaugeError, check_pass, from_onnx, onnx_pass, parse
from opgauge.compiler import ops
from opgauge.harness.cli import main
from opgauge.harness.outside import onnxruntime_target
from opgauge.harness.outside.onnx.inputs import Inputs
from opgauge.harness.pass_check import survey


def model(text, opset=17):
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(f"{head} g {text}")


def with_weights(proto, **shapes):
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        array = rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in proto.graph.node:
        node.name = f"/{node.output[0]}"
    return proto


LAYER = """q# = MatMul(h#, w#)  k# = Transpose<perm = [0,2,1]>(h#)  s# = MatMul(q#, k#)
    d# = Div(s#, eight)  m# = Add(d#, bias)  p# = Softmax<axis = 2>(m#)  v# = MatMul(p#, h#)
    a# = Add(v#, h#)  h+ = Tanh(a#) """


def encoder():
    """An embedding, and four layers of attention under a mask, in an old opset."""
    layers = "".join(LAYER.replace("h+", f"h{i + 1}").replace("#", str(i)) for i in range(4))
    proto = model(
        f"""(int64[B,S] ids, int64[B,S] mask) => (float[B,S,48] h4)
        <float one = {{1}}, float low = {{-3.4e38}}, float eight = {{8}}> {{
        h0 = Gather(table, ids)  u = Unsqueeze<axes = [1]>(mask)  f = Cast<to = 1>(u)
        n = Sub(one, f)  bias = Mul(n, low) {layers} }}""",
        opset=11,
    )
    proto.producer_name = "exporter"
    return with_weights(proto, table=(30, 48), **{f"w{i}": (48, 48) for i in range(4)})


def node_for(proto, value):
    return next(node for node in proto.graph.node if value in node.output)


def add_constant(proto, name, array):
    proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return name


def stored(proto):
    return {t.name: numpy_helper.to_array(t) for t in proto.graph.initializer}


def divisions_to_products(proto, error=lambda node: 1):
    data, fed = stored(proto), {info.name for info in proto.graph.input}
    for node in proto.graph.node:
        divisor = data.get(node.input[-1]) if node.op_type == "Div" else None
        if divisor is None or divisor.dtype != "float32" or node.input[1] in fed:
            continue
        if (abs(divisor) > 1e-30).all() and (abs(divisor) < 1e30).all():
            node.op_type = "Mul"
            node.input[1] = add_constant(proto, f"{node.output[0]}/by", error(node) / divisor)
    return proto


def checked(program, fn, inputs=None, **options):
    options = {"neighbours": 0, "reproducers": False, **options}
    return survey(program, inputs, test_passes=[onnx_pass(fn)], **options)


def test_the_pass_gets_the_model_as_it_is_and_excerpts_keep_its_style():
    seen = []
    found = checked(
        encoder(),
        lambda x: seen.append(x.SerializeToString()) or divisions_to_products(x),
        neighbours=8,
    )
    assert seen[0] == encoder().SerializeToString() and not found.faults
    for each in map(onnx.load_from_string, seen[1:]):
        assert (each.opset_import[0].version, each.producer_name) == (11, "exporter")
        assert len(each.graph.node) < 30
    assert onnx.load_from_string(seen[1]).graph.node[0].name == "/d0"
    verdict = "\n".join(found.verdict)
    for part in (
        "came out right",
        "B=1, S=1;",
        "indices below 30",
        "mask: a mask",
        "4, of which 4",
    ):
        assert part in verdict


def test_a_fault_that_the_model_does_not_show_is_found_in_an_excerpt():
    def careless(proto):
        for node in proto.graph.node:
            if node.op_type == "Div" and node.input[1] in stored(proto):
                eighth = np.asarray(0.125, stored(proto)[node.input[1]].dtype)
                node.op_type, node.input[1] = (
                    "Mul",
                    add_constant(proto, f"{node.output[0]}/by", eighth),
                )
        return proto

    found = checked(encoder(), careless, neighbours=25)
    assert "came out right" in found.verdict[0]
    assert "only the part at '/d0'" in found.faults[0].headline


def in_one_layer(proto):
    return divisions_to_products(proto, lambda node: 1.05 if node.output[0] == "d2" else 1)


def without_one_mask(proto):
    node_for(proto, "m1").input[1] = "one"
    return proto


def for_one_token(proto):
    text = """g (x) => (y) { s = Shape(h3)  i = Constant<value = int64 {1}>()  t = Gather(s, i)
        c = Equal(t, i)  y = Where(c, v3, h3) }"""
    nodes, at = list(proto.graph.node), list(proto.graph.node).index(node_for(proto, "a3"))
    nodes[at].input[1] = "y"
    nodes[at:at] = onnx.parser.parse_graph(text.replace("c, v3", "c, q3")).node
    proto.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes, "g", proto.graph.input, proto.graph.output, proto.graph.initializer
        )
    )
    return proto


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (in_one_layer, "of the Div node '/d2'"),
        (without_one_mask, "of the Add node '/m1'"),
        (for_one_token, "With B=1, S=1, the output 'h4'"),
    ],
)
def test_a_failure_names_the_first_node_that_goes_wrong(fn, words):
    found = checked(encoder(), fn)
    assert "came out wrong" in found.verdict[0] and words in str(found.faults[0])


def moves_the_scale(proto):
    """Two values keep their names, and get another meaning."""
    node_for(proto, "q0").input[1] = add_constant(proto, "scaled", stored(proto)["w0"] / 8)
    node_for(proto, "d0").input[1] = "one"
    return proto


def test_a_value_with_a_new_meaning_is_not_blamed():
    assert not checked(encoder(), moves_the_scale).faults
    (fault,) = checked(encoder(), lambda x: without_one_mask(moves_the_scale(x))).faults
    assert "of the Add node '/m1'" in str(fault)


def test_a_rounding_that_a_threshold_magnifies_is_no_fault():
    text = """(float[4] x) => (float[4] y, int64[1,?] z) <float c = {41}>
        { a = Div(x, c)  y = Floor(a)  z = NonZero(y) }"""
    data = [np.float32([41, 82, 5, 164])]
    assert np.floor(data[0] * (1 / np.float32(41)))[0] == 0
    assert not checked(model(text), divisions_to_products, data).faults
    assert checked(model(text), lambda x: divisions_to_products(x, lambda _: 0.9), data).faults


def test_the_reproducer_of_a_whole_model_needs_no_opgauge(tmp_path):
    (fault,) = checked(encoder(), in_one_layer, reproducers=tmp_path).faults
    assert "it fails in a fresh process" in str(fault)
    script = fault.reproducer.read_text().replace("1.05", "1")
    fault.reproducer.write_text(script)
    subprocess.run([sys.executable, fault.reproducer], check=True, capture_output=True)


OPAQUE = {
    "another domain": "(float[N,3] x) => (float[N,3] y) @ y = com.microsoft.Gelu(a) }",
    "NonZero": "(float[N,3] x) => (float[?,?] y) @ c = Greater(a, k)  r = Relu(a)  i = NonZero(r)"
    " j = Transpose(i)  g = GatherND(a, j)  y = Flatten<axis = 0>(g) }",
    "Loop": "(float[N,3] x) => (float[N,3] y) @ n = Size(x)  y = Loop<body = b (int64 i, bool c,"
    " float[N,3] s) => (bool d, float[N,3] t) { d = Identity(c)  t = Add(s, a) }>(n, , x) }",
    "strings": "(float[N,3] x, string[2] s) => (float[N,3] y, string[2] t) @"
    " y = Neg(a)  t = StringConcat(s, s) }",
    "sequences": "(float[N,3] x) => (seq(float) y) @ y = SplitToSequence(a) }",
    "8-bit floats": "(float[N,3] x) => (float8e4m3fn[N,3] y) @ y = Cast<to = 17>(a) }",
    "random": "(float[N,3] x) => (float[N,3] y) @ r = RandomNormalLike(x)  y = Add(a, r) }",
}


@pytest.mark.parametrize("name", OPAQUE)
def test_any_model_that_the_runtime_runs_can_be_checked(name):
    proto = model(OPAQUE[name].replace("@", "<float k = {0.3}> { a = Div(x, k) "), opset=21)
    sound = checked(proto, divisions_to_products)
    assert sound.fired and not sound.findings
    assert ("Opaque ops: 1" in "".join(sound.verdict)) == (name != "8-bit floats")
    assert checked(proto, lambda x: divisions_to_products(x, lambda _: 1.2)).faults
    check_pass(proto, test_passes=[onnx_pass(lambda x: x)], fires=False)


def test_two_random_ops_are_not_one():
    twice = model(
        """(float[9] x) => (float[9] y)
        { a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }"""
    )

    def merge(proto):
        node_for(proto, "y").input[1] = "a"
        return proto

    assert checked(twice, merge).faults and checked(from_onnx(twice), merge).faults


def test_a_change_to_what_a_subgraph_reads_is_seen():
    proto = model(OPAQUE["Loop"].replace("@", "<float k = {0.3}> { a = Div(x, k) "))

    def swap(proto):
        node_for(proto, "a").op_type = "Mul"
        return proto

    assert checked(proto, swap).faults


def test_neighbours_vary_an_opaque_op_from_its_schema():
    def to_sigmoid(proto):
        for node in proto.graph.node:
            if node.op_type == "QuickGelu":
                del node.attribute[:]
                node.attribute.append(onnx.helper.make_attribute("alpha", 1.702))
        return proto

    proto = model("(float[2,3] x) => (float[2,3] y) { y = com.microsoft.QuickGelu(x) }")
    found = checked(proto, to_sigmoid, neighbours=25)
    assert "came out right" in found.verdict[0] and "`alpha`" in found.faults[0].headline


def drops_expand(proto):
    """It takes two shapes that are written alike for equal, though neither is known."""
    shapes = {x.name: x.type.tensor_type.shape for x in proto.graph.input}
    sources = {
        n.output[0]: n.input[0]
        for n in proto.graph.node
        if n.op_type == "Shape" and not n.attribute
    }
    for node in proto.graph.node:
        if node.op_type == "Expand" and shapes.get(node.input[0], 0) == shapes.get(
            sources.get(node.input[1])
        ):
            node.op_type = "Identity"
            del node.input[1]
    return proto


EXPAND = "(float[#,3] x, float[#,3] z) => (float[?,3] y) { s = Shape(z)  y = Expand(x, s) }"


def test_one_result_runs_at_several_sizes():
    assert not checked(model(EXPAND.replace("#", "N")), drops_expand).faults
    (fault,) = checked(model(EXPAND.replace("#", "?")), drops_expand).faults
    assert "x:0=1, z:0=2" in fault.headline


def test_neighbours_leave_sizes_unnamed():
    found = checked(model(EXPAND.replace("#", "2")), drops_expand, neighbours=60)
    assert any("unnamed" in fault.headline for fault in found.faults)


def fixes_the_batch(proto):
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    return proto


def test_a_pass_may_fix_a_size_only_if_the_user_has(tmp_path, capsys):
    onnx.save(model("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    words = ["check", str(tmp_path / "m.onnx"), "--pass", f"{__file__}:fixes_the_batch"]
    words += ["--neighbours", "0", "--out", str(tmp_path)]
    assert main(words) == 1
    assert main([*words, "--dims", "N=4"]) == 0
    assert "Sizes: N=4." in capsys.readouterr().out


def test_own_data_and_bad_options(tmp_path, capsys):
    onnx.save(encoder(), tmp_path / "m.onnx")
    words = ["check", str(tmp_path / "m.onnx"), "--pass", f"{__file__}:divisions_to_products"]
    words += ["--neighbours", "0"]

    def given(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return ["--inputs", str(tmp_path / "data.npz")]

    ids = np.arange(22).reshape(2, 11)
    assert main([*words, *given(ids=ids)]) == 0
    out = capsys.readouterr().out
    assert "Sizes: B=2, S=11; " in out and "ids: as given; mask: a mask" in out
    for options, problem in [
        (lambda: given(idz=ids), "did you mean 'ids'"),
        (lambda: given(ids=ids * 1.0), "must be int64[2, 11]"),
        (lambda: given(ids=ids + 99, mask=ids * 0 + 1), "the model itself does not run"),
        (lambda: [*given(ids=ids), "--dims", "S=3"], "S is 11 in the input 'ids'"),
        (lambda: ["--inputs", str(tmp_path / "m.onnx")], "not a .npz"),
        (lambda: ["--dims", "T=3"], "symbolic size 'T'"),
        (lambda: ["--dims", "S"], "NAME=SIZE"),
        (lambda: ["--dims", "S=0"], "nothing was compared"),
        (lambda: ["--precision", "int8"], "takes min_sqnr"),
        (lambda: ["--precision", "float16", "--min-sqnr", "9"], "only one of"),
    ]:
        assert main([*words, *options()]) == 2
        assert problem.lower() in capsys.readouterr().err.lower()


def test_drawn_data_suits_what_the_model_does_with_it():
    inputs = Inputs(encoder().graph, {}, {})
    feeds = inputs.feeds({"B": 40, "S": 9}, np.random.default_rng(0))
    assert {*feeds["ids"].flat} == {*range(30)} and {*feeds["mask"].flat} == {0, 1}
    assert feeds["mask"][:, 0].all() and (np.diff(feeds["mask"]) <= 0).all()


def mlp():
    text = "(float[N,32] x) => (float[N,8] y) { a = MatMul(x, v)  r = Relu(a)  y = MatMul(r, w) }"
    return with_weights(model(text), v=(32, 64), w=(64, 8))


def in_float16(proto):
    from onnxruntime.transformers import float16, onnx_model

    result = onnx_model.OnnxModel(float16.convert_float_to_float16(proto, keep_io_types=True))
    result.topological_sort()
    return result.model


def with_int8_weights(proto):
    for name, array in stored(proto).items():
        scale = add_constant(proto, f"{name}/scale", abs(array).max() / 127)
        whole = add_constant(
            proto, f"{name}/int8", np.int8(np.rint(array / abs(array).max() * 127))
        )
        proto.graph.node.insert(
            0, onnx.helper.make_node("DequantizeLinear", [whole, scale], [name])
        )
        del proto.graph.initializer[0]
    return proto


def scaled(name, factor):
    def change(proto):
        tensor = next(x for x in proto.graph.initializer if x.name == name)
        tensor.CopyFrom(numpy_helper.from_array(stored(proto)[name] * factor, name))
        return proto

    return change


@pytest.mark.parametrize(
    ("program", "weight", "fn", "option", "hint"),
    [
        (mlp, "v", in_float16, {"precision": "float16"}, "--precision float16"),
        (encoder, "table", in_float16, {"precision": "float16"}, "--precision float16"),
        (mlp, "v", with_int8_weights, {"min_sqnr": 30}, "--min-sqnr"),
    ],
)
def test_a_lossy_pass_is_held_to_what_its_user_allows(program, weight, fn, option, hint):
    assert hint in str(checked(program(), fn).faults[0])
    allowed = checked(program(), fn, **option)
    assert not allowed.faults and "came out right" in allowed.verdict[0]
    assert checked(program(), lambda x: fn(scaled(weight, 1.1)(x)), **option).faults


def test_a_lossy_pass_may_refuse_other_models_unless_strict():
    def picky(proto):
        assert len(proto.graph.node) == 3
        return in_float16(proto)

    options = {"precision": "float16", "neighbours": 8, "reproducers": False}
    lenient, strict = (
        survey(mlp(), test_passes=[onnx_pass(picky, strict=x)], **options) for x in (False, True)
    )
    assert lenient.notes and not lenient.faults and strict.faults


def test_a_mask_that_float16_cuts_short_is_not_blamed_for_a_later_fault():
    found = checked(encoder(), lambda x: in_float16(scaled("w2", 2)(x)), precision="float16")
    assert "of the MatMul node '/q2'" in str(found.faults[0])


def test_a_small_fault_shows_beside_a_quantiser_that_magnifies_rounding():
    steps = "".join(
        f"d{i} = Div(h{i}, c)  q{i}, s{i}, z{i} = DynamicQuantizeLinear(d{i}) "
        f"r{i} = DequantizeLinear(q{i}, s{i}, z{i})  h{i + 1} = MatMul(r{i}, w) "
        for i in range(8)
    )
    text = f"(float[N,S,96] h0) => (float[N,S,96] h8) <float c = {{0.9}}> {{ {steps} }}"
    proto = with_weights(model(text), w=(96, 96))
    assert not checked(proto, divisions_to_products).faults
    found = checked(
        proto, lambda x: divisions_to_products(x, lambda n: 1 + 1e-3 * (n.name == "/d5"))
    )
    assert "of the Div node '/d5'" in str(found.faults[0])


def test_a_fault_shows_where_any_rounding_changes_the_output_wholly():
    steps = "".join(f"d{i} = Div(h{i}, c)  h{i + 1} = Sin(d{i}) " for i in range(16))
    proto = model(f"(float[64] h0) => (float[64] h16) <float c = {{0.11}}> {{ {steps} }}")
    assert not checked(proto, divisions_to_products).faults
    found = checked(
        proto, lambda x: divisions_to_products(x, lambda n: 1 + 0.01 * (n.output[0] == "d2"))
    )
    assert "for 'd2'" in str(found.faults[0])


def test_the_indices_that_follow_from_a_size_are_not_shaken():
    text = """(float[N] x) => (float[N] y) <float three = {3}, float nil = {0}, float one = {1}> {
        n = Size(x)  f = Cast<to = 1>(n)  r = Range(nil, f, one)  t = Div(r, three)  h = Sqrt(t)
        u = Mul(h, h)  i = Cast<to = 7>(u)  g = Gather(x, i)  z = NonZero(x)  y = Neg(g) }"""

    def shifted(proto):
        node_for(proto, "t").input[1] = add_constant(proto, "more", np.float32(3.003))
        return proto

    assert checked(model(text), shifted, [np.arange(1, 400, dtype="f")]).faults


def test_a_decoder_runs_with_an_empty_cache_and_with_one_new_token():
    text = """(float[B,S] x, int64[B,total] mask, float[B,past_length] cache) => (float[B,?] y)
        <float k = {3}> { c = Concat<axis = 1>(cache, x)  f = Cast<to = 1>(mask)  m = Mul(c, f)
        z = NonZero(x)  y = Div(m, k) }"""
    sizes = checked(model(text), divisions_to_products).verdict[1]
    assert "S=6, total=6, past_length=0" in sizes and "S=1, total=10, past_length=9" in sizes


def test_other_outputs_are_a_fault_in_a_large_model_too():
    def exposes(proto):
        proto.graph.output.add().CopyFrom(proto.graph.output[0])
        proto.graph.output[1].name = "h3"
        return proto

    assert "its outputs are" in str(checked(encoder(), exposes).faults[0])


def test_a_pass_of_our_own_may_be_lossy_too():
    graph = parse("graph g(%x: float32[64]) { %y = tanh(%x)  return %y }")

    def narrow(graph):
        (x,) = graph.inputs
        return graph.of([x], [ops.tanh(x.astype("float16")).astype("float32")])

    options = {
        "test_passes": [narrow],
        "neighbours": 0,
        "reproducers": False,
        "target": "reference",
    }
    with pytest.raises(AssertionError, match='precision="float16"'):
        check_pass(graph, **options)
    check_pass(graph, precision="float16", **options)
    check_pass(graph, min_sqnr=60, **options)
    with pytest.raises(AssertionError, match=r"SQNR of 7\d\.\d dB, under the 90"):
        check_pass(graph, min_sqnr=90, **options)
    with pytest.raises(OpgaugeError, match="decibels"):
        check_pass(graph, min_sqnr="30", **options)


def test_the_reshape_into_heads_ends_in_a_verdict():
    heads = model("""(float[B,S,8] x) => (float[B,2,S,4] y) {
        whole = Shape(x)  first = Constant<value = int64 {0}>()  b = Gather(whole, first)
        again = Shape(x)  second = Constant<value = int64 {1}>()  s = Gather(again, second)
        axes = Constant<value = int64[1] {0}>()  bs = Unsqueeze(b, axes)  ss = Unsqueeze(s, axes)
        rest = Constant<value = int64[2] {2,4}>()  shape = Concat<axis = 0>(bs, ss, rest)
        q = Reshape(x, shape)  y = Transpose<perm = [0,2,1,3]>(q) }""")
    found = checked(heads, onnxruntime_target.basic, neighbours=20)
    assert "came out right" in found.verdict[0] and found.tally["values"]["fired"]
    assert not any("opgauge itself" in note for note in found.notes)
