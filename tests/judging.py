"""Asking the oracle about one result."""

import numpy as np

from opgauge import NetBuilder
from opgauge.harness.oracle import Expectation

inf, nan = np.inf, np.nan
LOOSE = ("reassociate", "contract", "signed_zeros", "subnormals")


def f32(*numbers):
    return np.array(numbers, np.float32)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def graph_of(build, *arrays):
    builder = NetBuilder()
    inputs = [builder.create_input(x.dtype, x.shape) for x in arrays]
    return builder.build(build(builder, *inputs))


def judge(build, arrays, actual, *freedoms, **options):
    return Expectation(graph_of(build, *arrays), arrays).judge(actual, freedoms=freedoms, **options)


def right(*args, **options):
    verdict = judge(*args, **options)
    return verdict.ok and verdict.conclusive


def wrong(*args, **options):
    return not judge(*args, **options).ok
