"""Single NumPy calls on random dtypes, layouts and scalars: the same outcome, or the same error."""

import operator
import os
import random

import numpy as np
import pytest

from opgauge import jit
from opgauge.harness.oracle.python_state import Numbers, Walk

SEEDS = int(os.environ.get("OPGAUGE_TRACER_SEEDS", "60")) // 20
DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
SHAPES = [(), (1,), (4,), (4, 4), (1, 4), (4, 1), (2, 4, 4)]
SCALARS = [
    0,
    1,
    -1,
    2,
    3,
    300,
    2**63,
    0.5,
    -0.0,
    2.0,
    True,
    np.float32(2),
    np.int8(-1),
    np.uint64(1),
]
EXPRESSIONS = """
x + k; k - x; x / k; x // k; x % y; x ** k; k ** x; x < k; x == y; x & k; x << k; -x; ~x; abs(x); +x
x @ y; x * y; np.maximum(x, k); np.where(x, y, k); np.where(k, x, 1); np.clip(x, k, y); x.clip(k)
x.clip(None, k); np.logical_or(x, k); np.add(x, k, out=y); np.sqrt(x * x, y); np.add.outer(x, y)
iadd(x, k); imul(x, y); itruediv(x, y); imatmul(x, y); ipow(x, k); np.copyto(x, k); np.copyto(x, y)
setitem(x, ..., k); setitem(x, 0, y); setitem(x, k, 1); setitem(x, y > 1, k); x.fill(k); x[k]; x[y]
x[k:]; x[::k]; x[..., k, None]; x[y, k]; x[y, :, y]; setitem(x, y, k); np.add.at(x, y, k); x[()]
x.sum(k); x.mean(k); x.prod(keepdims=True); x.max(k); x.argmin(k); x.std(k); x.var(ddof=k); x.all(k)
x.sum(dtype=y.dtype); x.cumsum(k); x.cumsum(dtype=y.dtype); np.maximum.reduce(x); np.sum(x, out=y)
np.add.accumulate(x); np.linalg.norm(x); np.diff(x); np.sort(x); x.argsort(kind="stable"); x.dot(y)
np.outer(x, y); np.einsum("...i,...i", x, y); x.round(k); np.isclose(x, y); x.take(y); x.take(y, k)
np.take_along_axis(x, y, 0); x.repeat(k); np.tile(x, k); np.roll(x, k); np.roll(x, 1, k); np.triu(x)
np.pad(x, 1, constant_values=k); np.pad(x, 1, "edge"); np.pad(x, 2, "reflect"); np.pad(x, 1, "wrap")
np.concatenate([x, y]); np.stack([x, y], k); np.hstack([x, y]); np.vstack([x, y]); np.tril(x, k)
np.column_stack([x, y]); np.array([x, y]); np.array([x, k]); np.array(k); np.array([k, 1], x.dtype)
np.array(x, order="F"); np.ascontiguousarray(x); np.asfortranarray(x)
np.asarray(x, y.dtype); x.astype(y.dtype, copy=False)
y.dtype.type(x); x.copy(); np.copy(x); x.flatten(); x.ravel(); x.reshape(k, -1); x.squeeze(); x.mT
np.expand_dims(x, k); np.moveaxis(x, 0, k); x.swapaxes(0, k); np.flip(x, k); np.split(x, k); x.T
np.broadcast_to(x, y.shape); np.full(y.shape, k); np.full(2, k, x.dtype); np.full_like(x, k); len(x)
np.ones_like(x, y.dtype); np.zeros(y.shape, x.dtype, "F"); np.arange(k % 5); np.eye(2, k=k); sum(x)
np.linspace(0, k, 3); type(x * k); isinstance(x.sum(), float); list(x); np.size(x); np.transpose(x)
x - [1, 2, 3, 4]; (0.5,) * x; [1, 2] * x; np.add([k], x); np.sum([x, x], 0); x.dot([1, 2, 3, 4])
x[range(1, 4)]; x[[k, 0]]; np.clip([1, 5], x, [4]); np.array(x, ndmin=2); divmod(x, k); x.real
x.conj(); np.conj(x); np.fabs(x); np.radians(x); np.degrees(x); np.heaviside(x, k); np.fix(x)
np.float_power(x, k); np.add(x, k, out=y, where=x > 1); np.copyto(x, k, where=y > 1); np.ptp(x, k)
x.sum(where=y > 1); x.prod(k, where=x > 1); x.mean(where=x > 1); x.max(initial=k); np.isscalar(x)
x.min(where=y > 1, initial=k); x.var(dtype=y.dtype); np.count_nonzero(x, k); np.result_type(x, k)
np.nansum(x / x); np.nanmean(x / x, k); np.nanmax(x / x, k); np.nanmin(x / y); np.nanprod(x / x)
np.nanvar(x / x, ddof=k); np.nanstd(x / x, k); np.nan_to_num(x / y); np.nan_to_num(x / y, nan=k)
np.isposinf(x / y); np.average(x, weights=y); np.average(x, k, y); np.linalg.norm(x, k, -1)
np.linalg.norm(x, k); np.linalg.vector_norm(x, axis=k); np.inner(x, y); np.vdot(x, y); x.trace()
np.vecdot(x, y); np.tensordot(x, y, k % 3); np.tensordot(x, y, (0, -1)); np.kron(x, y)
np.cross(x[..., :3], y[..., 1:]); x.diagonal(); np.fill_diagonal(x, k); np.rot90(x, k); np.sinc(x)
np.convolve(x, y); np.convolve(x, y[:3], "same"); np.convolve(x, y[:2], "valid"); np.fliplr(x)
np.select([x > 1, y > 1], [x, k], y)
np.diff(x, k % 4); np.diff(x, prepend=k); np.diff(x, append=y)
np.einsum("i...->...", x); np.einsum("ij,jk", x, y, optimize=True); np.einsum("ii->i", x)
np.meshgrid(x, y); np.meshgrid(x, y, [1, 2], indexing="ij", sparse=True); np.meshgrid(x)
np.mgrid[:2, : k % 3]; np.ogrid[:2, 0:1:3j]; np.indices(y.shape); np.array_split(x, k % 4)
np.atleast_1d(x); np.atleast_2d(x, y); np.atleast_3d(x); np.append(x, k); np.dstack([x, y])
np.diag(x); np.ravel(k); np.hsplit(x, 2)
np.polyval([1, k], x); np.trapezoid(x); np.gradient(x); np.gradient(x, k, axis=0)
np.put_along_axis(x, y, k, 0); x[x > 1].sum(); np.mean(x[y > 1]); (x[x > 1] * k).sum(); x[x > 1]
setitem(x, y > 1, y[y > 1]); setitem(x, x > 1, x[x > 1] * k); setitem(x, x > 1, x[x > 2] + 1)
setitem(x, x > 0, iadd(x[x > 0], k)); (x[x > 1] + y[x > 1]).sum(); (x[x > 1] + y).sum()
x[x[..., 0] > 1].sum(0); np.mean(x[y[..., 0] > 1], axis=0); x[x > 1].sum(k); x[y > 1].sum()
setitem(x, y[..., 0] > 1, y[y[..., 0] > 1] * 2); (x[x[:, 0] > 1] + x[:, 0][x[:, 0] > 1]).sum()
x.take(y, mode="clip"); x.take(y, k, mode="wrap"); np.sum(x, 0, y.dtype, None, True); x ** (y - 1)
np.add(x, k, dtype=y.dtype); np.sqrt(x, dtype=y.dtype); np.zeros(shape=y.shape); x.sum()[None]
np.expand_dims(x.max(), k); x.max().reshape(1, 1); np.broadcast_to(x.sum(), 2); x.max()[...]
y.dtype.type([k, 1]); np.hstack([k, x]); np.concatenate([x, [k]]); np.concatenate([x, k], None)
np.median(x); np.median(x / y, k); np.median(x, (0, -1), keepdims=True); np.cov(x); np.corrcoef(x)
np.cov(x, y, False, ddof=k); np.corrcoef(x, y); np.bincount(x, minlength=k % 6); np.histogram(x)
np.bincount(x, y, 4); np.histogram(x, 3, (k, 2.5), True); np.histogram(x, y); np.interp(k, x, y)
np.histogram(x, k % 4, weights=y); np.interp(x, [0.5, 1, 1, 2], y, k); np.interp(x, np.sort(y), y)
float(x); x.item(); float(x.sum()) * y; k / float(x.min()); float(x.max()) / k - 1; -float(y.sum())
iadd(x, float(y.sum())); np.maximum(float(x.max()), k); setitem(x, 0, float(y.max()) + 0.5)
float(x.max()) > k; float(x.max()) ** k; [float(x.sum()), float(y.sum())]; x == float(y.max()) / 3
np.rollaxis(x, k); x[np.ix_(y, y)]; x[np.s_[1:]]; x[np.triu_indices(4)]; x.reshape(-1, order="F")
"""


def draw(rng):
    shape = rng.choice(SHAPES)
    x = np.array([rng.randrange(4) for _ in range(int(np.prod(shape)))], rng.choice(DTYPES))
    x = x.reshape(shape)
    if x.ndim:
        return rng.choice([x, x.T, x[::-1], np.repeat(x, 2, -1)[..., ::2], x.T.copy().T])
    return rng.choice([x, x[()]])


def outcome(function, seed, k):
    rng = random.Random(seed)
    x, y = draw(rng), draw(rng)
    try:
        result = function(x, y, k)
    except Exception as error:
        result = repr(error)
    leaves = Walk({"x": x, "y": y, "result": result}, "").leaves
    return {path: describe(leaf) for path, leaf in leaves.items()}


def describe(leaf):
    if not isinstance(leaf, Numbers):
        return leaf
    return leaf.facts, np.ravel(leaf.data).tolist()


def agree(got, wanted):
    def near(leaf):
        is_float = isinstance(leaf, tuple) and "float" in leaf[0]
        return (leaf[0], pytest.approx(leaf[1], rel=4e-3, nan_ok=True)) if is_float else leaf

    return got == {path: near(leaf) for path, leaf in wanted.items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_expressions(line):
    wrong = []
    for text in line.split("; "):
        plain = eval(f"lambda x, y, k: {text}", {**vars(operator), "np": np, "__name__": __name__})
        for seed in (f"{text} {n}" for n in range(SEEDS)):
            jitted, rng = jit(plain, target="reference"), random.Random(seed)
            # Later scalars of one type are inputs, which takes other paths than constants do.
            for k in rng.sample(SCALARS, 5):
                got, wanted = (outcome(f, seed, k) for f in (jitted, plain))
                if not agree(got, wanted):
                    wrong.append(f"{text} with k={k!r}, seed {seed!r}:\n{got}\n{wanted}")
                    break
    assert not wrong, "\n\n".join(wrong)
