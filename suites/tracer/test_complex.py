"""Complex arrays stay in the graph, with their views and updates."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from opgauge import TraceTest, jit
from opgauge.compiler.ir import Array
from opgauge.suites.ops.table import COMPLEX, joined


def escape_times(c: Array) -> Array:
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for turn in range(5):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] = turn
    return counts


def butterflies(z: Array) -> Array:
    rows = z.reshape(1, -1)
    while rows.shape[1] > 1:
        half, size = rows.shape[1] // 2, rows.shape[0]
        odd = np.exp(-1j * np.pi * np.arange(size) / size)[:, None] * rows[:, half:]
        rows = np.vstack([rows[:, :half] + odd, rows[:, :half] - odd])
    return rows.ravel()


def transform(z: Array) -> Any:
    n = np.arange(z.shape[1])
    return z @ np.exp(-2j * np.pi * np.outer(n, n) / n.size), np.vdot(z, z[::-1])


def parts(z: Array) -> Any:
    real = z.real
    z.imag *= 2
    real[0] = z.imag[1]
    z.real, before = z.imag[::-1], z.copy()
    return real, z.imag.T, before, z.sum().imag


def in_place(z: Array) -> None:
    z *= z.conj() + 1j
    z[1:] = z[:-1] * 1j


def under_a_mask(z: Array) -> None:
    z[z.real > 0] *= 2 - 1j


def measures(z: Array) -> Any:
    return np.linalg.norm(z), z.std(0), np.angle(z, deg=True), z.mean(), z**0.5, z.round(2)


PROGRAMS = [escape_times, butterflies, transform, parts, in_place, under_a_mask, measures]


class TestComplex(TraceTest):
    def draw(self, dtype: str) -> Array:
        return joined(self.random([4, 8]), self.random([4, 8]), dtype)

    @pytest.mark.opgauge(sample=7)
    @pytest.mark.parametrize("dtype", COMPLEX)
    @pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
    def test_programs(self, program: Callable[[Array], Any], dtype: str) -> None:
        z = self.draw(dtype) if dtype == COMPLEX[0] else self.draw(dtype).T.copy().T
        self.assert_results(program, z, graphs=1, breaks=0)

    @pytest.mark.opgauge(once=True)
    def test_dropping_the_imaginary_part_warns_on_every_call(self) -> None:
        def store(x: Array, z: Array) -> None:
            x[:] = z * 2

        jitted = jit(store)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                jitted(np.zeros((4, 8)), self.draw("complex128"))
        assert [each.category for each in caught] == [np.exceptions.ComplexWarning] * 2
