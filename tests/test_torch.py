"""PyTorch programs and passes. `.ci/run` installs PyTorch for these."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opgauge
from opgauge import (
    NetBuilder,
    OpgaugeError,
    PassTest,
    check_op,
    check_pass,
    from_torch,
    parse,
    to_torch,
    torch_pass,
)
from opgauge.compiler.ops.candidates import Dice
from opgauge.errors import UnsupportedError
from opgauge.harness.pass_check import replay, survey
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.edits import edited

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from corpus.torch_passes import faulty_layers  # noqa: E402
from corpus.torch_passes.faulty import FAULTY  # noqa: E402
from corpus.torch_passes.helpers import IMAGE, RIGHT, ROW, X, Y, aten, calls, floats  # noqa: E402
from corpus.torch_passes.sound import SOUND, fuse_silu  # noqa: E402


def found(program, inputs, function, *, neighbours=0, base=(), takes="module", **options):
    tested = torch_pass(function, takes=takes, strict=options.pop("strict", False))
    options = {"reproducers": False, "base_passes": list(map(torch_pass, base)), **options}
    return survey(program, inputs, test_passes=[tested], neighbours=neighbours, seed=0, **options)


def through_a_view(x):
    y = x.sin()
    row, flat = y[1], y.view(-1)
    row.mul_(2)
    x.add_(1)
    return flat, y.t(), x[0]


def from_strides(x):
    return x.sin().t().as_strided((2, 3), (1, 2), 1)


@pytest.mark.parametrize(
    ("program", "inputs"),
    [
        (through_a_view, [X]),
        (from_strides, [X]),
        (lambda x: x.t().view(-1), [X.t().contiguous().t()]),
        (lambda x, n, pair: (x * n + pair[0] - pair[1]).max(1), [X, 2, (X, Y)]),
        (lambda x: F.layer_norm(x.bfloat16(), (4,), None, Y[0].bfloat16()), [X]),
        (lambda x: x[:, torch.tensor([2, 0])], [X]),
        (nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.MaxPool2d(2)).eval(), [IMAGE]),
    ],
)
def test_a_graph_gives_what_its_program_does(program, inputs):
    from torch.utils._pytree import tree_leaves, tree_map_only

    def fresh():
        return tree_map_only(torch.Tensor, torch.clone, inputs)

    tensors = [x for x in tree_leaves(fresh()) if isinstance(x, torch.Tensor)]
    expected = tree_leaves(program(*fresh()))
    graph = parse(str(from_torch(program, inputs)))
    arrays = opgauge.compile(graph, target="reference")(*(x.numpy() for x in tensors))
    for array, tensor, wanted in zip(arrays, to_torch(graph)(*tensors), expected, strict=True):
        torch.testing.assert_close(tensor, wanted)
        np.testing.assert_allclose(array.astype(float), wanted.detach().double(), 1e-5, 1e-6)


def test_an_exported_program_keeps_its_nodes(tmp_path):
    sizes = [{0: torch.export.Dim("batch")}]
    exported = torch.export.export(nn.Linear(4, 5), (X,), dynamic_shapes=sizes)
    torch.export.save(exported, path := tmp_path / "model.pt2")
    for program in (exported, path, str(path)):
        assert from_torch(program).op_counts() == {"constant": 2, "aten.linear": 1}
    check_op(path, target="torch")


def test_our_own_ops_become_atens():
    builder = NetBuilder()
    x = builder.create_input("int32", [3, 4])
    graph = builder.build(builder.softmax(x[::-1] / 2) + x // 0)
    check_op(graph, target="torch")
    assert calls(to_torch(graph), aten.exp.default)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_torch(torch.sin), "traced on its inputs"),
        (lambda: from_torch(torch.mm, [X, X]), "cannot trace"),
        (lambda: from_torch(torch.sin, [X.to("meta")]), "no data"),
        (lambda: from_torch(torch.nonzero, [X]), "depends on data"),
        (lambda: from_torch(lambda x: x.to(torch.float8_e5m2), [X]), "float8_e5m2"),
        (lambda: from_torch("missing.pt2"), "missing.pt2 is not an exported program"),
        (lambda: torch_pass(3), "not 3"),
        (lambda: torch_pass("joint"), "joint_graph"),
        (lambda: torch_pass(print, takes="nodes"), "layers"),
        (lambda: torch_pass({"add": print}), "overloads"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(OpgaugeError, match=message):
        call()


class TestSilu(PassTest):
    def build_program(self, builder, target):
        return (lambda x: x * x.sigmoid()), [X]

    @pytest.mark.parametrize("name", ["mul", "aten.mul.Tensor", aten.mul])
    def test_counts(self, name):
        passes = [torch_pass(fuse_silu)]
        self.check_pass_outputs({name: 1, "silu": -1}, passes, neighbours=0)
        with pytest.raises(AssertionError, match="but pass_diff is"):
            self.check_pass_outputs({name: 1}, passes, neighbours=0)


def test_a_pass_that_does_nothing_does_not_fire():
    for tested in (torch_pass(id), torch_pass(id, takes="layers"), torch_pass("joint_graph")):
        with pytest.raises(AssertionError, match="did not fire"):
            check_pass(lambda x: x.t().softmax(0).relu(), [X], test_passes=[tested], neighbours=0)


def drop_clones(module):
    for node in calls(module, aten.clone.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)


def retarget(old, new):
    def run(module):
        for node in calls(module, old):
            node.target = new

    return run


def test_shared_memory_is_a_note_unless_strict():
    lenient, strict = (found(torch.clone, [X], drop_clones, strict=x) for x in (False, True))
    assert not lenient.faults and "shared memory" in lenient.notes[0]
    assert "output 0 now shares memory with the input" in strict.report()


def swapping(swaps):
    def run(module):
        for node in module.graph.nodes:
            node.target = swaps.get(node.target, node.target)

    return run


@pytest.mark.parametrize(
    "make",
    [
        lambda: retarget(aten.sin.default, aten.cos),
        lambda: swapping({aten.sin.default: lambda x: aten.cos.default(x)}),
    ],
)
def test_a_reproducer_copies_the_ops_that_a_pass_holds(make, tmp_path):
    result = found(torch.sin, [X], make(), neighbours=0, reproducers=tmp_path)
    assert "it fails in a fresh process" in result.report()


def rotary(x, angles):
    turned = torch.view_as_complex(x.view(2, 2, 2)) * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(1)


def commute(module):
    for node in calls(module, aten.mul.Tensor):
        if all(isinstance(x, torch.fx.Node) for x in node.args):
            node.args = node.args[::-1]


def test_complex_factors_may_commute():
    result = found(rotary, [floats(2, 4), floats(2, 2)], commute, neighbours=30)
    assert result.fired and not result.faults


def test_a_dropped_conjugate_is_caught(tmp_path):
    def power(x):
        return (spectrum := torch.fft.rfft(x)) * spectrum.conj()

    dropped = retarget(aten._conj.default, aten.alias.default)
    result = found(power, [X], dropped, neighbours=0, reproducers=tmp_path)
    assert "wrong values" in result.report() and "it fails in a fresh process" in result.report()


def test_a_note_does_not_hide_a_wrong_count():
    with pytest.raises(AssertionError, match="pass_diff is 2"):
        check_pass(torch.clone, [X], test_passes=[torch_pass(drop_clones)], pass_diff=2)


def test_inputs_are_seen_afterwards():
    gains = found(lambda x: x.relu() + 1, [X], retarget(aten.relu.default, aten.relu_.default))
    assert "it changes the input %x" in gains.report()
    loses = found(lambda x: x.relu_() + 1, [X], retarget(aten.relu_.default, aten.relu.default))
    assert loses.faults[0].kind == "wrong values"


def test_a_second_call_is_seen():
    result = found(lambda x: Y + x, [X], retarget(aten.add.Tensor, aten.add_.Tensor))
    assert "a second call" in result.report()


@pytest.mark.parametrize(
    ("program", "old", "new"),
    [
        (torch.rand_like, aten.rand_like.default, aten.randn_like.default),
        (torch.relu, aten.relu.default, aten._coalesce.default),
    ],
)
def test_what_cannot_be_judged_does_not_pass(program, old, new):
    with pytest.raises(UnsupportedError, match="cannot judge"):
        found(program, [X], retarget(old, new))


def test_a_small_error_shows_through_the_bound():
    def approximate(module):
        calls(module, aten.gelu.default)[0].kwargs = {"approximate": "tanh"}

    assert found(lambda x: F.gelu(F.layer_norm(x @ RIGHT, (5,))), [X], approximate).faults


def test_a_clamp_of_rounded_values_cannot_be_dropped():
    def drop(module):
        (node,) = calls(module, aten.hardtanh.default)
        node.target, node.args = aten.clone.default, node.args[:1]

    assert found(lambda x: F.relu6(x @ RIGHT), [X], drop).faults


def test_a_kernel_that_ends_its_process_only_refuses_the_data():
    lowest, divisor = torch.tensor([-(2**63)]), torch.tensor([-1])
    with pytest.raises(OpgaugeError, match="SIGFPE"):
        found(lambda x, y: x.clone().div(y, rounding_mode="trunc"), [lowest, divisor], drop_clones)


def careless_addmm(module):
    for node in calls(module, aten.add.Tensor):
        product, bias = node.args
        if getattr(product, "target", None) is aten.mm.default:
            node.target, node.args, node.kwargs = aten.addmm.default, (bias, *product.args), {}


def test_neighbours_spell_out_a_keyword():
    result = found(lambda a, b, c: a @ b + c, [X, RIGHT, ROW], careless_addmm, neighbours=200)
    assert any("alpha" in str(each.graph) for each in result.faults)


def test_neighbours_update_in_place():
    result = found(lambda x: x.sin().clone().cos(), [X], drop_clones, neighbours=100)
    assert any("in place" in each.varied or "copied" in each.varied for each in result.faults)


def test_what_is_made_from_constants_becomes_functional():
    result = found(lambda x: Y.clone().add_(1) + x, [X], drop_clones, base=["functional"])
    assert result.fired and not result.faults


@pytest.mark.parametrize(("size", "is_right"), [(int, True), (lambda n: n.node.hint, False)])
def test_guards_on_symbolic_sizes_are_honoured(size, is_right):
    def mean_as_sum(module):
        (node,) = calls(module, aten.mean.default)
        count = size(node.args[0].meta["val"].numel())
        with module.graph.inserting_before(node):
            total = module.graph.call_function(aten.sum.default, node.args)
        node.target, node.args = aten.div.Tensor, (total, count)

    graph = from_torch(torch.mean, [X]).with_attrs(traced_at=((3, 7),))
    if is_right:
        with pytest.raises(UnsupportedError, match="guard"):
            found(graph, [X], mean_as_sum, strict=True)
    else:
        assert found(graph, [X], mean_as_sum, strict=True).faults


def test_layers_share_their_weights():
    from torch.fx.experimental.optimization import fuse

    conv, norm = nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3).eval()
    norm.running_var += 3

    def check(program):
        return found(program, [IMAGE], lambda module: fuse(module, no_trace=True), takes="layers")

    once, twice = check(lambda x: norm(conv(x))), check(lambda x: (norm(conv(x)), conv(x + 1)))
    assert once.fired and not once.faults and twice.faults


@torch.library.custom_op("opgauge_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return x * factor


@scaled.register_fake
def scaled_type(x, factor=2.0):
    return torch.empty_like(x * factor)


def inline_scaled(module):
    for node in calls(module, torch.ops.opgauge_tests.scaled.default):
        node.target, node.args = aten.mul.Tensor, (node.args[0], 2.0)


def test_a_users_op_is_varied_and_reproduced(tmp_path):
    result = found(scaled, [X], inline_scaled, neighbours=30, reproducers=tmp_path)
    assert "`factor`" in result.faults[0].varied
    text = (script := result.faults[0].reproducer).read_text()
    assert "import opgauge" not in text and "test_torch" not in text
    run = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "Tensor-likes are not close" in run.stderr


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case.name)
def test_a_sound_pass_raises_no_alarm(case):
    result = case.survey(mended=True, neighbours=12, seed=0)
    assert result.fired and not result.faults, result.report()


def test_a_happy_path_hides_each_fault():
    for case in FAULTY:
        result = case.survey(mended=False, neighbours=0)
        assert result.fired and not result.faults, case.name


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("joined_on_a_negative_axis", ("cat", "dim", "all")),
        ("writes_one_tensor_twice", "same operands"),
        ("clamp_overwrites_limits", "again"),
        ("dead_update_of_a_view", "viewed"),
        ("slice_by_its_hint", "symbolic sizes"),
        ("norm_on_another_axis", ("addmm", "folded")),
        ("norm_without_statistics", ("native_batch_norm_0", "optional")),
        ("norm_without_weights", ("native_batch_norm_0", "optional")),
    ],
)
def test_the_edits_of_one_place_show_a_fault(name, key):
    from opgauge.harness.outside.torch.bridge import TORCH

    (case,) = (each for each in FAULTY if each.name == name)
    draft, dice = Draft.of(from_torch(case.program, case.inputs)), Dice(0)
    (place,) = (x for propose in TORCH.proposers for x in propose(draft) if x.key == key)

    def fails(graph, mended):
        feeds = [floats(*x.shape).numpy() for x in graph.inputs]
        try:
            replay(graph, feeds, **case.versions[mended])
        except AssertionError:
            return True
        return False

    drafts = (edited(draft, edit) for _ in range(12) if (edit := place.draw(draft, dice)))
    assert not fails(next(x.graph for x in drafts if x and fails(x.graph, False)), True)


def gated(x, y):
    faulty_layers.gate_into(result := torch.empty_like(x), x, y)
    return result.sin()


@pytest.mark.parametrize("second_form", [False, True])
def test_an_op_that_writes_is_wrapped_as_in_inductor(second_form):
    def swap(graph):
        wrappers = torch.ops.higher_order
        wanted = wrappers.auto_functionalized_v2 if second_form else wrappers.auto_functionalized
        (node,) = calls(graph, wanted)
        node.kwargs = {**node.kwargs, "x": node.kwargs["y"], "y": node.kwargs["x"]}

    with torch._inductor.config.patch(enable_auto_functionalized_v2=second_form):
        result = found(gated, [X, Y], swap, base=["functional"], takes="graph")
    assert result.faults[0].kind == "wrong values"
    assert result.verdict == ["Opaque ops: 1 (gate_into)."]
    assert str(parse(text := str(result.run.before))) == text


def test_memory_that_nothing_wrote_is_seen():
    allocate = retarget(aten.zeros_like.default, aten.empty_like.default)
    assert "a second call" in found(lambda x: torch.zeros_like(x) + x, [X], allocate).report()
    with pytest.raises(UnsupportedError, match="change from one call"):
        found(lambda x: torch.empty_like(x) + x.clone(), [X], drop_clones)


def test_a_shape_follows_a_symbolic_size():
    def drop_views(module):
        (node,) = calls(module, aten.view.default)
        assert node.args[1][0].target is aten.sym_size.int
        node.target = aten.reshape.default

    graph = from_torch(lambda x: x.view(3, 2, 2), [X]).with_attrs(traced_at=((3, 7),))
    assert not found(graph, [X], drop_views, strict=True).faults


def test_what_inductor_does_on_purpose_is_no_fault():
    assert not found(lambda x: x.half().bfloat16().sin(), [X], "joint_graph").fired

    def attention(q, k, v, mask):
        return (q @ k.mT / 2.0 + mask).softmax(-1) @ v + 1

    inputs = [*(floats(1, 2, 4, 8, seed=i) for i in range(3)), floats(4, 4)]
    inputs[3][1] = -torch.inf
    lenient, strict = (found(attention, inputs, "joint_graph", strict=x) for x in (False, True))
    assert lenient.fired and not lenient.faults and "not nan" in strict.report()


def test_a_layer_has_only_weights_that_fit_it():
    def layers(weight):
        seen, variance = [], ROW**2
        found(
            lambda x: F.batch_norm(x, ROW, variance, weight), [RIGHT], seen.append, takes="layers"
        )
        return [type(layer) for layer in seen[0].children()]

    assert layers(ROW) == [nn.BatchNorm1d] and layers(ROW[:, None].clone()) == []


def test_each_finding_is_confirmed():
    from benchmarks.torch_findings import ROWS, verdict

    page = (Path(__file__).parents[1] / "docs/torch-findings.md").read_text("utf-8")
    assert re.findall(r"^\| `([\w-]+)`", page, re.M) == [*ROWS]
    with torch.no_grad():
        assert all(verdict(*row) for row in ROWS.values())


def test_the_corpus_loads():
    from opgauge.harness.outside.torch.corpus import graphs

    assert len(graphs()) >= 80 and all(graph.outputs for graph in graphs().values())
