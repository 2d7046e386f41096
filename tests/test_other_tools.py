"""`foreign_pass` and `command_pass`, on toy tools with faults planted in them."""

import os
import re
import shlex
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from opgauge import (
    OpgaugeError,
    PassTest,
    check_op,
    check_pass,
    command_pass,
    foreign_pass,
    foreign_target,
    parse,
)
from opgauge.errors import UnsupportedError
from opgauge.harness.cli import main
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.pass_check import survey

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the toy tools are POSIX programs")
needs_jax = pytest.mark.skipif(not find_spec("jax"), reason="StableHLO needs jax")

HEADER = '<ir_version: 10, opset_import: ["" : 18]>'


def program(body, types="float[2,3]"):
    return onnx.parser.parse_model(f"{HEADER} g ({types} x, {types} z) => ({types} y) {{ {body} }}")


# The planted fault is to swap the operands of a Sub as of an Add. The happy path cannot show it.
HAPPY = program("a = Add(x, z)  b = Sub(a, a)  y = Add(b, z)")
SUM = program("y = Add(x, z)")
quick = partial(check_pass, neighbours=0, reproducers=False)


class Toy:
    """An IR that can be neither pickled nor printed."""

    def __init__(self, model):
        self.model = model

    def __reduce__(self):
        raise TypeError("a toy stays where it is")


def run_toy(toy, arrays):
    from onnx.reference import ReferenceEvaluator

    names = [info.name for info in toy.model.graph.input]
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(toy.model).run(None, dict(zip(names, arrays)))


def show_toy(toy):
    return str(toy.model.graph.node)


def swap(ops, toy):
    for node in toy.model.graph.node:
        if node.op_type in ops:
            node.input.reverse()


sound, unsound = partial(swap, ["Add", "Mul"]), partial(swap, ["Add", "Mul", "Sub"])
toy_pass = partial(foreign_pass, load=Toy, run=run_toy, text=show_toy)


def script_fails(finding):
    source = finding.reproducer.read_text()
    assert not re.search("(import|from) (opgauge|pickle)", source), source
    done = subprocess.run([sys.executable, finding.reproducer], capture_output=True, text=True)
    return done.returncode != 0 and done.stderr


def test_a_tools_fault_is_caught_from_its_happy_path(tmp_path):
    tested = foreign_pass(unsound, load=Toy, run=run_toy)
    found = survey(HAPPY, test_passes=[tested], neighbours=30, reproducers=tmp_path)
    assert "wrong values from pass swap" in found.faults[0].headline
    assert found.faults[0].varied and found.faults[0].graph.op_counts()["onnx.Sub"] == 1
    assert "Not equal to tolerance" in script_fails(found.faults[0])


def test_its_sound_twin_is_quiet():
    quick(HAPPY, test_passes=[toy_pass(sound)], neighbours=30)


@pytest.mark.parametrize("options", [{"load": Toy, "text": show_toy}, {"load": lambda m: m}])
def test_a_pass_that_does_nothing_has_not_fired(options):
    with pytest.raises(AssertionError, match="did not fire"):
        quick(SUM, test_passes=[foreign_pass(lambda module: module, run=run_toy, **options)])


def test_passes_of_one_tool_hand_on_their_module_and_the_guilty_one_is_named():
    def rename(toy):
        toy.model.graph.node[0].op_type = (
            "Sub" if toy.model.graph.node[0].input[0] == "z" else "Add"
        )

    with pytest.raises(AssertionError, match="wrong values from pass rename"):
        quick(SUM, test_passes=[toy_pass(sound), toy_pass(rename)])
    with pytest.raises(UnsupportedError, match="only its own tool can read what swap made"):
        quick(SUM, base_passes=[toy_pass(sound)], test_passes=[toy_pass(rename)])
    with pytest.raises(OpgaugeError, match="cannot be counted"):
        quick(SUM, test_passes=[toy_pass(sound)], pass_diff=1)


def abort(toy):
    os.write(2, b"Check failed: rank == 2")
    os.abort()


@pytest.mark.parametrize(
    ("transform", "said"),
    [
        (abort, r"(?s)a crash from pass abort.*SIGABRT. It printed:\s+Check failed: rank == 2"),
        (lambda toy: time.sleep(60), "(?s)a hang from pass.*did not return in time"),
        (lambda toy: {}["axis"], "(?s)a crash from pass.*KeyError: 'axis'"),
        (lambda toy: toy.model.graph.node[0].input.pop() and None, "a graph that does not run"),
    ],
)
def test_whatever_ends_a_transform_is_a_result(transform, said):
    with pytest.raises(AssertionError, match=said):
        quick(SUM, test_passes=[toy_pass(transform, timeout=2 if "hang" in said else 60)])


def test_a_printer_that_crashes_is_not_held_against_the_pass():
    quick(SUM, test_passes=[toy_pass(sound, text=abort)])
    with pytest.raises(AssertionError, match="wrong values"):
        quick(program("y = Sub(x, z)"), test_passes=[toy_pass(unsound, text=abort)])


def test_a_back_end_that_is_wrong_by_itself_is_one_note(tmp_path):
    def flat(toy, arrays):
        return [x if x.shape == (2, 3) else x.ravel()[1:] for x in run_toy(toy, arrays)]

    tested = foreign_pass(sound, load=Toy, run=flat)
    found = survey(HAPPY, test_passes=[tested], neighbours=30, reproducers=tmp_path)
    (note,) = found.findings
    assert note.note and "with no pass" in note.headline and not found.obstacle
    assert str(note.reproducer) in found.notes[0]
    assert "AssertionError" in script_fails(note)


@pytest.mark.parametrize(
    "run", [lambda toy, arrays: [2 * x for x in run_toy(toy, arrays)], lambda *_: os.abort()]
)
@pytest.mark.parametrize("transform", [sound, unsound])
def test_a_back_end_that_is_always_wrong_is_no_pass_and_no_blame(run, transform):
    with pytest.raises(Inconclusive, match="fails with no pass too"):
        quick(SUM, test_passes=[toy_pass(transform, run=run)], neighbours=1)


def test_a_back_end_that_goes_wrong_on_a_later_call_is_not_the_passes_fault():
    def tiring(toy, arrays):
        toy.calls = getattr(toy, "calls", 0) + 1
        return [x + (toy.calls == 3) for x in run_toy(toy, arrays)]

    found = survey(SUM, test_passes=[toy_pass(sound, run=tiring)], neighbours=1, reproducers=False)
    assert [each.note for each in found.findings] == [True]


def test_a_pass_may_crash_on_what_its_tool_cannot_run():
    with pytest.raises(Inconclusive, match="fails with no pass too"):
        quick(SUM, test_passes=[toy_pass(lambda toy: 1 / 0, build=lambda toy: 1 / 0)])
    with pytest.raises(AssertionError, match="a crash from pass"):
        quick(SUM, test_passes=[toy_pass(lambda toy: 1 / 0, run=lambda toy, arrays: arrays[0])])


def lack(*args):
    raise NotImplementedError("no Add")


@pytest.mark.parametrize("part", ["load", "build", "run"])
def test_what_a_tool_lacks_is_no_pass_either(part):
    with pytest.raises(UnsupportedError, match="no Add"):
        quick(SUM, test_passes=[toy_pass(sound, **{part: lack})])


def test_a_tool_is_a_target_too():
    check_op(SUM, target=foreign_target("toy", load=Toy, run=run_toy))
    with pytest.raises(OpgaugeError, match="SIGABRT"):
        dying = foreign_target("toy", load=Toy, run=lambda *_: os.abort())
        check_op(SUM, target=dying, reproducers=False)


# ONNX's binary form has each name as its length and its letters, so this needs no library.
SWAP_ONNX = r"""
import re, sys
data = open(sys.argv[2], "rb").read()
name = rb"[\x01-\x1f]\w+"
node = rb"(\n%b)(\n%b)(\x12%b\"\x03(?:%b))" % (name, name, name, sys.argv[1].encode())
open(sys.argv[3], "wb").write(re.sub(node, rb"\2\1\3", data))
"""


def python(source, *words):
    return [sys.executable, "-SI", "-c", source, *words]


def test_a_commands_fault_is_caught_and_its_twin_is_quiet(tmp_path):
    def tool(ops):
        return [command_pass(python(SWAP_ONNX, ops, "{input}", "{output}"), format="onnx")]

    quick(HAPPY, test_passes=tool("Add|Mul"), neighbours=30)
    found = survey(HAPPY, test_passes=tool("Add|Sub"), neighbours=30, reproducers=tmp_path)
    assert found.faults[0].varied and found.faults[0].graph.op_counts()["onnx.Sub"] == 1
    assert "Not equal to tolerance" in script_fails(found.faults[0])


ENDINGS = {
    "sys.exit(3)": "a crash.*exited with status 3",
    "os.abort()": "a crash.*was killed by SIGABRT",
    "time.sleep(60)": "a hang.*did not end in time",
    "pass": "an invalid graph.*wrote no output file",
    "open(sys.argv[2], 'w')": "an invalid graph.*wrote an empty output",
    "open(sys.argv[2], 'w').write('junk')": "an invalid graph.*wrote an invalid model",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_ending_of_a_command_has_its_message(ending):
    source = f"import os, sys, time; print('my own words', flush=True); {ending}"
    timeout = 2 if "sleep" in ending else 60
    tool = command_pass(python(source, "{input}", "{output}"), format="onnx", timeout=timeout)
    with pytest.raises(AssertionError, match=f"(?s){ENDINGS[ending]}.*my own words"):
        quick(SUM, test_passes=[tool])


def test_no_shell_reads_a_commands_words(tmp_path):
    words = f"$(touch {tmp_path}/made); {{braces}} *"
    source = f"import shutil, sys; assert sys.argv[1] == {words!r}; shutil.copy(*sys.argv[2:])"
    tool = command_pass(python(source, words, "{input}", "{output}"), format="onnx")
    quick(SUM, test_passes=[tool], fires=False)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (
            partial(command_pass, "no-such-opt {input}", format="onnx"),
            "'no-such-opt' was not found",
        ),
        (partial(command_pass, [__file__, "{input}"], format="onnx"), "not an executable"),
        (partial(command_pass, ["cat"], format="onnx"), "a program and its {input}"),
        (partial(command_pass, "cat '{input}", format="onnx"), "No closing quotation"),
        (partial(command_pass, "cat {input}", format="stablehl"), "did you mean 'stablehlo'"),
        (partial(toy_pass, sound, run=None), "run must be a function"),
        (partial(toy_pass, "Fold"), "takes a function"),
    ],
)
def test_misuse_is_named(make, said):
    with pytest.raises(OpgaugeError, match=re.escape(said)):
        make()


def test_the_command_line(tmp_path, capsys):
    onnx.save(program("y = Sub(x, z)"), tmp_path / "m.onnx")
    check = ["check", str(tmp_path / "m.onnx"), "--out", str(tmp_path), "--command"]
    command = shlex.join(python(SWAP_ONNX, "Sub", "{input}", "{output}"))
    assert main([*check, command, "--format", "onnx"]) == 1
    assert "wrong values from pass python" in capsys.readouterr().out
    assert main([*check, command]) == 2
    assert "--format" in capsys.readouterr().err
    check[1] = str(tmp_path / "m.mlir")
    Path(check[1]).write_text("module {}")
    assert main([*check, command, "--format", "onnx"]) == 2
    assert "StableHLO is only written" in capsys.readouterr().err


def test_a_function_that_was_not_wrapped_is_told_so():
    with pytest.raises(AssertionError, match=r"(?s)a crash.*ModelProto, wrap it in onnx_pass"):
        quick(SUM, test_passes=[lambda model: model.graph.node.pop()])


def test_a_check_takes_a_models_path(tmp_path):
    onnx.save(program("y = Sub(x, z)"), path := tmp_path / "m.onnx")
    check_op(str(path), target="reference")
    with pytest.raises(AssertionError, match="wrong values from pass swap"):
        quick(path, test_passes=[toy_pass(unsound)])
    with pytest.raises(OpgaugeError, match=r"'gone.onnx', which is no model's file"):
        quick("gone.onnx", test_passes=[toy_pass(sound)])


def test_sizes_past_the_limit_are_named(tmp_path, capsys):
    onnx.save(program("y = Sub(x, z)", "float[N,3]"), path := tmp_path / "m.onnx")
    command = shlex.join(python(SWAP_ONNX, "Sub", "{input}", "{output}"))
    words = ["--command", command, "--format", "onnx", "--dims", "N=99999999999"]
    assert main(["check", str(path), *words]) == 2
    assert "over the limit of 16,777,216 elements" in capsys.readouterr().err


def test_what_a_command_printed_cannot_act_on_a_terminal():
    tool = command_pass(python(r"print('\x1b[2J')", "{input}", "{output}"), format="onnx")
    with pytest.raises(AssertionError, match=re.escape(r"\x1b[2J")):
        quick(SUM, test_passes=[tool])


def picky(toy, arrays):
    ops = {node.op_type for node in toy.model.graph.node}
    return lack() if "Mul" in ops else [x + ("Sub" in ops) for x in run_toy(toy, arrays)]


PICKY = toy_pass(sound, run=picky)


@pytest.mark.parametrize("with_a_sum", [False, True])
def test_a_corpus_run_counts_only_what_was_checked(with_a_sum, monkeypatch, capsys, tmp_path):
    models = {"wrong": HAPPY, "again": HAPPY, "lacking": program("y = Mul(x, z)")}
    models |= {"sum": SUM} if with_a_sum else {}
    monkeypatch.setattr("opgauge.harness.outside.onnx.corpus.models", lambda: models)
    words = ["check", "--pass", f"{__file__}:PICKY", "--neighbours", "0", "--out", str(tmp_path)]
    assert main(words) == (not with_a_sum)
    printed = capsys.readouterr().out
    assert "3 models could not be checked" in printed and printed.count("back end") == 1
    assert f"changed {int(with_a_sum)} of" in printed


ADD = parse("""
    graph g(%x: float32[2, 3], %z: float32[2, 3]) {
      %a = add(%x, %z)
      %b = subtract(%a, %a)
      %y = add(%b, %z)
      return %y
    }
""")


def swap_text(ops, text):
    return re.sub(rf"(stablehlo\.(?:{ops})) (%\w+), (%\w+)", r"\1 \3, \2", text)


def sed(ops):
    script = rf"s/(stablehlo\.({ops})) (%\w+), (%\w+)/\1 \4, \3/"
    return command_pass(["sed", "-E", script, "{input}"], format="stablehlo")


def in_python(ops):
    from opgauge.harness.outside.stablehlo.xla import build, run

    transform = partial(swap_text, ops)
    return foreign_pass(transform, load=str, build=build, run=run, format="stablehlo")


@needs_jax
@pytest.mark.parametrize("tool", [sed, in_python])
def test_a_stablehlo_fault_is_caught_and_its_twin_is_quiet(tool, tmp_path):
    check_op(ADD, target="xla")  # XLA's threads are now running here, and no fork would have them
    quick(ADD, test_passes=[tool("add|multiply")], neighbours=15)
    unsound = tool("add|subtract")
    fault = survey(ADD, test_passes=[unsound], neighbours=15, reproducers=False).faults[0]
    fault = fault.reproduced(tmp_path, confirm=False)
    text = Path(fault.reproducer).with_name("model.mlir").read_text()
    assert text.startswith("// sed -E" if tool is sed else "module")
    assert "Not equal to tolerance" in script_fails(fault)


@needs_jax
@pytest.mark.parametrize(
    ("script", "error", "said"),
    [
        ("s/  */ /g", AssertionError, "did not fire"),
        ("s/add %arg0/add %arg7/", AssertionError, "(?s)an invalid graph.*undeclared SSA value"),
        ("s/@main/@other/", AssertionError, "(?s)does not run.*main"),
        ("s/stablehlo.add/arith.addf/", UnsupportedError, "arith.addf"),
    ],
)
def test_what_a_stablehlo_tool_writes_is_parsed_and_verified(script, error, said):
    with pytest.raises(error, match=said):
        quick(ADD, test_passes=[command_pass(["sed", script, "{input}"], format="stablehlo")])


@needs_jax
def test_the_corpus_goes_out_as_stablehlo(monkeypatch, capsys):
    monkeypatch.setattr("opgauge.harness.outside.onnx.corpus.models", lambda: {"sum": SUM})
    command = "sed 's/%arg0, %arg1/%arg1, %arg0/' {input}"
    assert main(["check", "--command", command, "--format", "stablehlo", "--neighbours", "0"]) == 0
    assert "changed 1 of 1 models" in capsys.readouterr().out


@needs_jax
def test_stablehlo_ops_are_counted():
    tool = command_pass(["sed", "s/o.maximum/o.minimum/", "{input}"], format="stablehlo")
    same = parse(str(ADD).replace("subtract", "maximum"))
    quick(same, test_passes=[tool], pass_diff={"maximum": 1, "minimum": -1})


def test_the_documented_bridge_works():
    page = (Path(__file__).parents[1] / "docs/other-tools.md").read_text("utf-8")
    (source,), scope = re.findall(r"```python\n(.*?)```", page, re.S), {}
    exec(source, scope)
    graph = parse("graph g(%x: float32[3]) {\n %y = relu(%x)\n return %y\n}")
    quick(graph, [np.float32([1, 2, 3])], test_passes=[scope["relu_is_abs"]])
    with pytest.raises(AssertionError, match="wrong values from pass <lambda>"):
        quick(graph, [np.float32([1, 2, 3])], test_passes=[scope["relu_is_abs"]], neighbours=5)


class TestAsAPassTest(PassTest):
    def build_program(self, builder, target):
        x, z = (builder.create_input("float32", [2, 3], name) for name in "xz")
        return [x, z], [x - z]

    def test_it_is_a_pass_like_any_other(self):
        with pytest.raises(AssertionError, match="wrong values from pass swap"):
            self.check_pass_outputs(test_passes=[toy_pass(unsound)], reproducers=False)
