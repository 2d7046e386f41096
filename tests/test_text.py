import random
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import random_graph

from opgauge import NetBuilder, OpgaugeError, apply_passes, compile, parse, to_dot
from opgauge.compiler.frontend import parser
from opgauge.compiler.ir.types import COMPLEX_DTYPES, DTYPES
from opgauge.compiler.passes import DEFAULT_PASSES
from opgauge.suites.ops.test_coverage import all_cases, built

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
TEXT = """\
graph scaled(%x: float32[2, 3]) {
  %flipped = transpose(%x, axes=(1, 0)) : float32[3, 2]
  %y = multiply(%flipped, -0.0) : float32[3, 2]
  return %y
}"""


def assert_round_trips(graph):
    again = parse(str(graph))
    assert again == graph
    assert str(again) == str(graph)


def assert_points_into(error, text):
    place = re.fullmatch(r"line (\d+): .+ \(column (\d+)\)", str(error), re.DOTALL)
    line, column = map(int, place.groups())
    assert 1 <= column <= len(text.split("\n")[line - 1]) + 1


def test_the_text_form_is_stable():
    assert str(parse(TEXT)) == TEXT


def test_types_defaults_comments_and_windows_files_read_the_same():
    loose = TEXT.replace(" : float32[3, 2]", "  # note").replace(", axes=(1, 0)", "")
    assert parse("\ufeff" + loose.replace("\n", "\r\n") + "\r\n\r\n") == parse(TEXT)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_round_trip_before_and_after_passes(seed):
    graph = random_graph(np.random.default_rng(seed), dtype="float32")
    assert_round_trips(graph)
    assert_round_trips(apply_passes(graph, [*DEFAULT_PASSES, "PrintGraph"]))


@pytest.mark.parametrize("dtype", [*DTYPES.values(), *COMPLEX_DTYPES.values()], ids=str)
@np.errstate(all="ignore")
def test_constants_keep_every_bit(dtype):
    data = np.random.default_rng(0).integers(0, 256, 800, np.uint8).view(dtype)
    data = data != 0 if dtype.kind == "b" else data
    builder = NetBuilder()
    graph = builder.build(builder.constant(data) + data[0])
    assert_round_trips(graph)
    assert parse(str(graph)).nodes[0].attrs["value"].tobytes() == data.tobytes()


def test_every_kind_of_nan_round_trips():
    builder = NetBuilder()
    nans = np.array([np.nan, -np.nan], np.float32)
    assert_round_trips(builder.build(builder.constant(nans) + nans[1] + -np.nan))
    z = builder.full([2], complex(-0.0, -np.nan)) * complex(np.inf, 0.1)
    assert_round_trips(builder.build(z))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_nan_keeps_its_payload_even_if_it_signals(dtype):
    infinity = np.array(np.inf, DTYPES[dtype])
    bits = infinity.view(f"u{infinity.itemsize}")
    data = np.array([bits + 1, ~(bits * 0), bits, 0], bits.dtype).view(infinity.dtype)
    builder = NetBuilder()
    assert_round_trips(builder.build(builder.constant(data) + data[0]))


def test_graphs_that_differ_only_in_where_names_are_differ():
    swapped = TEXT.replace("%y", "%t").replace("%flipped", "%y").replace("%t ", "%flipped ")
    assert parse(swapped.replace("%t", "%flipped")) != parse(TEXT)


@quick
@given(st.text(), st.text())
def test_any_name_stays_text(graph_name, name):
    builder = NetBuilder(graph_name)
    graph = builder.build(builder.negative(builder.create_input("int8", [2], name), name=name))
    assert_round_trips(graph)
    assert to_dot(graph).count("\n") == 7


@pytest.mark.parametrize("target", ["cpu", "numba"])
def test_names_never_become_code(target):
    name = '"""\nraise SystemExit  # %x ;'
    builder = NetBuilder(name)
    graph = builder.build(builder.sum(builder.create_input("int16", [41], name), name="for"))
    assert compile(graph, target=target)(np.ones(41, np.int16)) == (41,)


@quick
@given(st.integers(0, len(TEXT)), st.integers(0, 8), st.text('%()[]{},:="-.09exf \n', max_size=6))
def test_damaged_text_parses_or_names_a_line(position, length, inserted):
    damaged = TEXT[:position] + inserted + TEXT[position + length :]
    try:
        assert_round_trips(parse(damaged))
    except OpgaugeError as error:
        assert_points_into(error, damaged)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("transpose", "transpos", "line 2: unknown op 'transpos'; did you mean 'transpose'"),
        ("(1, 0)", "(1, 2)", r"line 2: transpose\(float32\[2, 3\]\): .* axis 2 is out of range"),
        ("(%flipped,", "(%z,", "line 3: %z is not defined"),
        ("%y =", "%x =", "line 3: %x is defined twice"),
        ("-0.0) : float32", "-0.0) : int8", r"line 3: this multiply gives float32\[3, 2\]"),
        ("float32[2", "float128[2", "line 1: unknown dtype 'float128'"),
        ("-0.0", "__import__('os')", "line 3: expected a literal"),
        ("(1, 0)", "(" * 10_000, "line 2: literals nest deeper than the limit of 32"),
        ("[2, 3]", f"[{2**40}, {2**40}]", "line 1: .* over the limit"),
        ("\n}", "", "line 4: expected '}', not the end of the text"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_text_names_the_line_and_the_cause(old, new, message):
    with pytest.raises(OpgaugeError, match=message):
        parse(TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("(%flipped,", "(%z,", "line 3: .* \\(column 17\\)"),
        ("(1, 0)", "(1, 2)", "line 2: .* \\(column 14\\)"),
        ("%y =", "%x =", "line 3: .* \\(column 3\\)"),
        ("\n}", "  # no brace\n", "line 4: .* \\(column 12\\)"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=repr)
def test_an_error_points_at_its_token(old, new, place, newline):
    with pytest.raises(OpgaugeError, match=place):
        parse("\ufeff" + TEXT.replace(old, new).replace("\n", newline))


def test_damaged_text_of_every_op_parses_or_names_a_place():
    choice = random.Random(0)
    texts = [str(built(cases[0], cases[0].dtypes[0])) for cases in all_cases().values() if cases]
    pieces = [re.findall(r"%?[\w.]+|\s+|.", text) for text in texts]
    spare = [*sorted({piece for row in pieces for piece in row}), "-1", "1e999", "9" * 30, '"']
    for row in pieces * 12:
        damaged = list(row)
        damaged[choice.randrange(len(row))] = choice.choice([choice.choice(spare), "", "None"])
        text = "".join(damaged)
        try:
            assert_round_trips(parse(text))
        except OpgaugeError as error:
            assert_points_into(error, text)


def test_an_array_reads_the_same_however_it_is_laid_out():
    def read(elements):
        return parse(f"graph g() {{ %c = constant(value=float32[3]{elements}) return %c }}")

    for loose in ["(1,\t2,\r\n-inf, )", " (1, 2.0, -inf)", "(True, 2, # note\n -inf)"]:
        assert read(loose) == read("(1.0, 2.0, -inf)")


def test_the_float32_that_float64_would_misround_keeps_its_bits():
    builder = NetBuilder()
    assert_round_trips(builder.build(builder.constant(np.uint32([0x15AE43FD]).view(np.float32))))


def test_attrs_with_arrays_and_nan_round_trip():
    assert_round_trips(parse(TEXT).with_attrs(kept=(("w", np.arange(3)), np.nan)))


def test_dot_labels_hold_no_entity_or_control_character():
    builder = NetBuilder()
    dot = to_dot(builder.build(builder.create_input("int8", [], "&lt;\r\0\ud800é")))
    assert r'label="&amp;lt;\\r\\x00\\ud800é\nint8[]"' in dot


@pytest.mark.parametrize("limit", ["MAX_TEXT", "MAX_OPS"])
def test_text_beyond_a_limit_is_refused(monkeypatch, limit):
    monkeypatch.setattr(parser, limit, 1)
    with pytest.raises(OpgaugeError, match="over the limit of 1"):
        parse(TEXT)
