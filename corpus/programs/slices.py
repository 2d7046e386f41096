"""Loops over slices, whose length often changes, and over small arrays."""

import numpy as np

from corpus.programs.registry import grid, program


def dominant(rng, n, side):
    a = grid(rng, n, side)
    return a + len(a) * np.eye(len(a))


@program(lambda rng, n: (np.cov(grid(rng, n, 200)) + np.eye(int(200 * n)),))
def cholesky(a):
    lower = np.zeros_like(a)
    for j in range(len(a)):
        lower[j, j] = np.sqrt(a[j, j] - lower[j, :j] @ lower[j, :j])
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


@program(lambda rng, n: (rng.normal(size=(int(400 * n), int(80 * n))),))
def gram_schmidt(a):
    for k in range(a.shape[1]):
        a[:, k] /= np.linalg.norm(a[:, k])
        a[:, k + 1 :] -= np.outer(a[:, k], a[:, k] @ a[:, k + 1 :])
    return a


@program(lambda rng, n: (dominant(rng, n, 160),))
def crout(a):
    n = len(a)
    for j in range(n):
        for i in range(j, n):
            a[i, j] -= a[i, :j] @ a[:j, j]
        for i in range(j + 1, n):
            a[j, i] = (a[j, i] - a[j, :j] @ a[:j, i]) / a[j, j]


@program(lambda rng, n: (dominant(rng, n, 1200), rng.random(int(1200 * n))))
def back_substitution(upper, right):
    x = np.zeros_like(right)
    for i in range(len(x) - 1, -1, -1):
        x[i] = (right[i] - np.dot(upper[i, i + 1 :], x[i + 1 :])) / upper[i, i]
    return x


@program(lambda rng, n: (dominant(rng, n, 200), rng.random(int(200 * n))))
def elimination(a, b):
    for k in range(len(b) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k], a[pivot] = a[pivot], row
            b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, len(b)):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]


@program(lambda rng, n: (1 / (1 + np.arange(int(1500 * n))),))
def levinson(r):
    weights, error = np.zeros(len(r) - 1), r[0]
    for k in range(len(weights)):
        reflection = (r[k + 1] - weights[:k] @ r[k:0:-1]) / error
        weights[:k] -= reflection * weights[:k][::-1]
        weights[k] = reflection
        error *= 1 - reflection * reflection
    return weights


@program(lambda rng, n: (grid(rng, n, 120), grid(rng, n, 120), 1.5))
def rank_update(c, a, alpha):
    for i in range(len(c)):
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


@program(lambda rng, n: (rng.normal(size=(int(400 * n), int(300 * n))),))
def upper_covariance(data):
    data = data - data.sum(axis=0) / len(data)
    result = np.zeros((data.shape[1], data.shape[1]))
    for i in range(data.shape[1]):
        result[i, i:] = data[:, i] @ data[:, i:] / (len(data) - 1)
    return result


def draw_sparse(rng, n):
    rows = int(10_000 * n)
    starts = np.cumsum([0, *rng.integers(1, 30, rows)]).astype(np.int32)
    columns = rng.integers(rows, size=starts[-1], dtype=np.int32)
    return starts, columns, rng.random(starts[-1]), rng.random(rows)


@program(draw_sparse)
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        first, last = starts[i], starts[i + 1]
        y[i] = values[first:last] @ x[columns[first:last]]
    return y


@program(lambda rng, n: (grid(rng, n, 120), 10))
def alternating_sweeps(u, steps):
    n = len(u)
    p, q = np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        for j in range(1, n - 1):
            pivot = 2.5 - 0.75 * p[1:-1, j - 1]
            p[1:-1, j] = 0.75 / pivot
            q[1:-1, j] = (u[1:-1, j] + 0.75 * q[1:-1, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]


@program(lambda rng, n: (np.array([1.0, 0.0, 0.1]), np.array([0.0, 1.1, 0.0]), int(4000 * n)))
def orbit(x, v, steps):
    path = np.empty((steps, 3))
    for step in range(steps):
        v = v - 0.001 * x / np.linalg.norm(x) ** 3
        x = x + 0.001 * v
        path[step] = x
    return path


@program(lambda rng, n: (grid(rng, n, 80), rng.random((5, 5))))
def window_filter(image, weights):
    k = len(weights)
    out = np.empty((image.shape[0] - k + 1, image.shape[1] - k + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + k, j : j + k] * weights)
    return out
