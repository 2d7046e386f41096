"""NumPy's functions, subscripts and in-place updates: each must be one graph, in every layout."""

from typing import Any

import numpy as np
import pytest

from opgauge import TraceTest

pytestmark = pytest.mark.opgauge(sample=20)


def shift_in_place(x: Any, i: Any) -> Any:
    x[1:] += x[:-1]
    x[:, 0] = 7
    x[0, ::-1] = x[1]
    return x[1:, 1:]


def write_through_views(x: Any, i: Any) -> Any:
    y = x * 2
    row, column = y[1], y.T[2]
    row *= -1
    column[1:] = x[0, :2]
    return y, row, column.sum()


def write_by_index(x: Any, i: Any) -> Any:
    x[i] += 1
    x[x > 0.5] = 0
    x[i, i] = x[0, :3]
    np.add.at(x, i, 2)


def write_to_out(x: Any, i: Any) -> Any:
    y = np.empty_like(x)
    np.multiply(x, 2, out=y)
    np.clip(y, -1, 1, out=x)
    y.fill(3)
    np.copyto(y[0], x[1])
    return y, np.sum(x, axis=0, out=y[1])


def write_through_reshape(x: Any, i: Any) -> Any:
    flat = x.reshape(-1)  # a view in one layout, and a copy in the others
    flat[5] = 9
    return flat, x.ravel(), x.flatten()


PROGRAMS = {
    "operators": lambda x, i: (
        -x + 2 * x / 3 - x**2,
        abs(x) ** 0.5,
        (x > 0) & ~(x > 1),
        i // 2 << 1,
    ),
    "reductions": lambda x, i: (x.sum(0), x.mean(), x.max(1, keepdims=True), i.prod(), x.argmin()),
    "statistics": lambda x, i: (x.std(0), np.var(x, ddof=1), np.linalg.norm(x, axis=1), i.any()),
    "scans": lambda x, i: (x.cumsum(1), np.cumprod(i), np.diff(x), np.add.reduce(x), np.sort(x)),
    "selection": lambda x, i: (np.where(x > 0, x, 0), x.clip(0), np.round(x, 1), np.tril(x)),
    "views": lambda x, i: (x.T, x[::-1, None], np.flip(x), x[1, 2], np.expand_dims(x, 0), x[...]),
    "more views": lambda x, i: (np.split(-x, 2, axis=1), np.broadcast_to(i + 1, (2, 3))),
    "gathers": lambda x, i: (x[i], x[:, i], x[i, i], x[[0, 2], 1:], x[None][0, :, i], x.take(i)),
    "computed index": lambda x, i: x[0][x[1].argmax()],
    "joins": lambda x, i: (np.concatenate([x, x], 1), np.stack([i, i]), np.vstack([x, x[0]])),
    "repeats": lambda x, i: (np.tile(x, 2), np.roll(x, 1, 0), np.pad(x, 1), x.repeat(2, axis=0)),
    "products": lambda x, i: (x @ x.T, x.dot(x[0]), np.outer(i, i), np.einsum("ij,ij->i", x, x)),
    "inner products": lambda x, i: (x[0] @ x[1], np.dot(x[:, 0], x[:, 1]), i @ i),
    "creation": lambda x, i: (np.zeros_like(x), np.ones((2, 3), int, "F"), np.full(2, x[0, 0])),
    "constants": lambda x, i: (np.arange(3) * i, np.linspace(0, 1, 4) + x, np.eye(2), np.pi * i),
    "conversions": lambda x, i: (np.asarray(x), np.array(x), x.copy(), x.astype(np.float64)),
    "nested": lambda x, i: (np.array([x[0], x[1]]), np.array([[x[0, 0], 1]]), np.float32(i[0])),
    "limits": lambda x, i: x + np.finfo(x.dtype).eps * np.sqrt(2.0) + x.dtype.type(len(x)),
    **{f.__name__: f for f in (shift_in_place, write_through_views, write_by_index)},
    **{f.__name__: f for f in (write_to_out, write_through_reshape)},
}
LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "gaps": lambda x: np.repeat(x, 2, axis=1)[::-1, ::2],
}


class TestNumPy(TraceTest):
    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("name", PROGRAMS)
    def test_program(self, name: str, layout: str) -> None:
        arrange: Any = LAYOUTS[layout]
        x, i = arrange(self.random([3, 4])), np.array([2, 0, -1])
        self.assert_results(PROGRAMS[name], x, i, graphs=1, breaks=0)

    @pytest.mark.parametrize("fn", [shift_in_place, write_through_views], ids=lambda f: f.__name__)
    def test_views_survive_a_break_anywhere(self, fn: Any) -> None:
        self.assert_results_with_side_effects(fn, self.random([3, 4]), None)

    @pytest.mark.parametrize(
        "x",
        [
            np.ma.masked_less([1.0, -2.0], 0),
            np.array([1, 2], object),
            np.array([1, 2], ">f8"),
            np.zeros((0, 2)),
        ],
        ids=["masked", "object", "big-endian", "empty"],
    )
    def test_other_arrays_are_left_to_numpy(self, x: Any) -> None:
        self.assert_results(lambda x: (x * 2, x.sum()), x, graphs=0)

    def test_a_selection_that_python_needs_is_numpys_own(self) -> None:
        def fn(x: Any) -> Any:
            x[x < 0] *= 2
            large = x[x > 0.5] + 1
            return large.sum(), large, x[x > 9].sum()

        self.assert_results_with_side_effects(fn, self.random([3, 4]), breaks=1)

    def test_selections_under_different_masks_are_not_mixed(self) -> None:
        def fn(x: Any) -> Any:
            x[x > 0] = x[x < 0] * 2

        self.assert_results(fn, np.array([1.0, -2.0, -3.0, 4.0]))

    def test_weights_that_sum_to_zero_raise(self) -> None:
        self.assert_results(lambda x: np.average(x, weights=x - 2), np.arange(5.0), graphs=1)

    def test_errstate_is_entered_at_a_break_and_left_after_an_exception(self) -> None:
        def fn(x: Any, seen: Any) -> Any:
            with np.errstate(over="ignore") as nothing:
                with (state := np.errstate(all="ignore")):
                    y = x + 1
                seen.append((np.geterr(), nothing))
            seen.append(np.geterr())
            with state:  # which NumPy refuses
                return y

        self.assert_results_with_side_effects(fn, self.random([4]), [])

    def test_errstate_around_a_long_loop_is_no_break(self) -> None:
        def fn(x: Any) -> Any:
            with np.errstate(all="ignore"):
                for _ in range(20):
                    x = x * 0.5
            return x + 1

        self.assert_results(fn, self.random([4]), breaks=0)

    def test_errstate_that_raises_is_obeyed(self) -> None:
        def fn(x: Any) -> Any:
            y = x * 0
            with np.errstate(divide="raise"):
                return 1 / y

        self.assert_results(fn, self.random([4]))

    def test_changing_offset_compiles_once(self) -> None:
        def recur(a: Any) -> None:
            for i in range(1, len(a)):
                a[i] = a[i - 1] * 0.5 + a[i]

        self.assert_results(recur, self.random([40, 5]), graphs=1, breaks=0)

    def test_changing_length_runs_in_numpy(self) -> None:
        def prefix_sums(a: Any) -> Any:
            return [(a[:i] * 2).sum() for i in range(1, len(a))]

        # Only the first length that each op meets is compiled.
        assert len(self.assert_results(prefix_sums, self.random([40])).graphs) <= 3
