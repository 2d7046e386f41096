"""Checks on complex graphs: no false alarm on the shipped passes, and no false pass."""

import numpy as np
import pytest

from opgauge import NetBuilder, assert_matches, check_op, check_pass, grad, ops, rule_for
from opgauge.compiler.passes import DEFAULT_PASSES
from opgauge.errors import UnsupportedError


def program(build, dtype="complex64", shape=(3, 4)):
    builder = NetBuilder()
    return builder.build(build(builder.create_input(dtype, shape, "z")))


def tempting(z):
    w = ops.cast(z.T.T * 1, "complex128") / 2 + (z - z)
    return ops.mean(w[:1] ** 2, 0), ops.exp(ops.sign(ops.sign(z)) + ops.full([4], 1j))


def test_the_default_pipeline_is_sound():
    passes = ["AlgebraicSimplify", *DEFAULT_PASSES]
    check_pass(program(tempting), test_passes=passes, target="reference", neighbours=40)


@pytest.mark.parametrize(
    ("op", "build", "wrong"),
    [
        ("multiply", lambda z: z * 1, lambda z: z),  # an infinite part makes the other NaN
        ("absolute", abs, lambda z: ops.sqrt(z.real**2 + z.imag**2)),  # it overflows
        ("sqrt", lambda z: ops.sqrt(z.conj()), lambda z: ops.sqrt(z + 0)),  # the branch cut
    ],
)
def test_a_rewrite_that_fails_only_on_special_values_is_caught(op, build, wrong, tmp_path):
    @rule_for(op)
    def rule(node):
        x = node.values[0]
        fits = x.dtype.kind == "c" and (x.node is None or x.node.op == "conjugate")
        return wrong(x) if fits else node.output

    with pytest.raises(AssertionError, match="is wrong in"):
        check_pass(program(build), test_passes=[rule], target="reference", reproducers=tmp_path)


@pytest.mark.parametrize("name", ["square", "exp", "log", "reciprocal", "cumsum", "cumprod"])
def test_a_small_error_in_one_part_fails(name):
    z = np.exp(np.linspace(0.1 + 0.2j, 0.9 + 1.1j, 5)).astype("complex64")
    graph, exact = program(ops.get_op(name), shape=[5]), getattr(np, name)(z.astype(complex))
    assert_matches(graph, [z], exact.astype(z.dtype))
    with pytest.raises(AssertionError, match="wrong in 5 of 5"):
        assert_matches(graph, [z], (exact + 1e-4j * abs(exact)).astype(z.dtype))


def test_data_is_drawn():
    check_op(program(lambda z: ops.log(z @ z.T.conj() + 1j)))


def test_no_gradient_is_silently_dropped():
    with pytest.raises(UnsupportedError, match="complex"):
        grad(program(lambda x: abs(x + 1j), "float32"))
