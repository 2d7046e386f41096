"""Loops over slices, whose length often changes, and over small arrays."""

import math

import numpy as np

from corpus.programs.registry import grid, program, vector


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


@program(lambda rng, n: (grid(rng, n, 30), rng.normal(size=(int(1000 * n), int(30 * n)))))
def viterbi(moves, evidence):
    score = evidence[0].copy()
    back = np.zeros(evidence.shape, np.int64)
    for t in range(1, len(evidence)):
        following = np.empty_like(score)
        for state in range(len(score)):
            reached = score + moves[:, state]
            back[t, state] = np.argmax(reached)
            following[state] = reached[back[t, state]] + evidence[t, state]
        score = following
    return score, back


@program(lambda rng, n: (grid(rng, n, 150),))
def householder(a):
    for k in range(a.shape[1] - 1):
        v = a[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * np.outer(v, np.sum(a[k:, k:] * v[:, None], axis=0))
    return a


@program(lambda rng, n: (rng.normal(size=(int(500 * n), 60)), vector(rng, n**0.5, 600), 30))
def lasso(x, y, rounds):
    weights, rest = np.zeros(x.shape[1]), y[: len(x)].copy()
    for _ in range(rounds):
        for j in range(x.shape[1]):
            rest += weights[j] * x[:, j]
            pull = np.sum(x[:, j] * rest)
            weights[j] = np.sign(pull) * max(abs(pull) - 5.0, 0.0) / np.sum(x[:, j] ** 2)
            rest -= weights[j] * x[:, j]
    return weights


@program(lambda rng, n: (grid(rng, n, 700),))
def dijkstra(lengths):
    n = len(lengths)
    distance, is_open = np.full(n, np.inf), np.ones(n, np.bool_)
    distance[0] = 0.0
    for _ in range(n):
        nearest = np.argmin(np.where(is_open, distance, np.inf))
        is_open[nearest] = False
        distance = np.minimum(distance, distance[nearest] + lengths[nearest])
    return distance


def pendulum(state):
    return np.array([state[1], -0.1 * state[1] - math.sin(state[0])])


@program(lambda rng, n: (np.array([2.0, 0.0]), 0.01, int(5000 * n)))
def swing(state, dt, steps):
    for _ in range(steps):
        k1 = pendulum(state)
        k2 = pendulum(state + 0.5 * dt * k1)
        k3 = pendulum(state + 0.5 * dt * k2)
        k4 = pendulum(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


@program(lambda rng, n: (int(3000 * n), 100.0, 105.0, 0.2))
def american_put(steps, spot, strike, sigma):
    up = math.exp(sigma / math.sqrt(steps))
    chance, discount = (1 - 1 / up) / (up - 1 / up), math.exp(-0.02 / steps)
    prices = spot * up ** np.arange(-steps, steps + 1, 2.0)
    values = np.maximum(strike - prices, 0.0)
    for k in range(steps, 0, -1):
        prices[:k] *= up
        held = discount * (chance * values[1 : k + 1] + (1 - chance) * values[:k])
        values[:k] = np.maximum(held, strike - prices[:k])
    return values[0]


@program(lambda rng, n: (rng.normal(size=int(20_000 * n)), int(300 * n)))
def autoregression(x, lags):
    covariances = np.empty(lags)
    for lag in range(lags):
        covariances[lag] = np.mean((x[lag:] - x.mean()) * (x[: len(x) - lag] - x.mean()))
    return covariances / covariances[0]
