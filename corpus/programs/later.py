"""Programs that were written after the compiler was tuned, and that it has not been tuned to."""

import math

import numpy as np

from corpus.programs.registry import grid, program, vector


@program(lambda rng, n: (vector(rng, n, 600), vector(rng, n, 600)))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            step = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + step
    return cost[-1, -1]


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


@program(lambda rng, n: (rng.choice([-1, 1], (64, 64)), rng.random((int(40 * n), 64, 64)), 0.4))
def ising(spins, draws, beta):
    n = len(spins)
    for sweep in range(len(draws)):
        for i in range(n):
            for j in range(n):
                field = spins[i - 1, j] + spins[(i + 1) % n, j]
                field += spins[i, j - 1] + spins[i, (j + 1) % n]
                change = 2 * spins[i, j] * field
                if change <= 0 or draws[sweep, i, j] < math.exp(-beta * change):
                    spins[i, j] = -spins[i, j]
    return spins.sum()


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


@program(lambda rng, n: (rng.integers(int(50_000 * n), size=(int(60_000 * n), 2)), int(50_000 * n)))
def components(edges, count):
    parent = np.arange(count)
    for e in range(len(edges)):
        a, b = edges[e, 0], edges[e, 1]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        if a != b:
            parent[max(a, b)] = min(a, b)
            count -= 1
    return count


@program(lambda rng, n: (rng.normal(size=int(20_000 * n)), int(300 * n)))
def autoregression(x, lags):
    covariances = np.empty(lags)
    for lag in range(lags):
        covariances[lag] = np.mean((x[lag:] - x.mean()) * (x[: len(x) - lag] - x.mean()))
    return covariances / covariances[0]
