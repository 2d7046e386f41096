"""Programs that were written after the compiler was tuned. Once one is tuned to, it moves."""

import math

import numpy as np

from corpus.programs.registry import grid, program, vector


@program(lambda rng, n: tuple(rng.integers(4, size=(2, int(500 * n)))))
def local_alignment(a, b):
    previous, current = np.zeros(len(b) + 1, np.int64), np.zeros(len(b) + 1, np.int64)
    best = 0
    for i in range(len(a)):
        for j in range(len(b)):
            diagonal = previous[j] + (2 if a[i] == b[j] else -1)
            current[j + 1] = max(0, diagonal, previous[j + 1] - 1, current[j] - 1)
            best = max(best, current[j + 1])
        previous, current = current, previous
    return best


@program(lambda rng, n: (vector(rng, n, 200_000), vector(rng, n, 200_000), 256))
def deposit(positions, charges, cells):
    density = np.zeros(cells)
    for p in range(len(positions)):
        x = positions[p] * cells
        left = math.floor(x)
        density[left] += charges[p] * (left + 1 - x)
        density[(left + 1) % cells] += charges[p] * (x - left)
    return density


@program(lambda rng, n: (np.exp(1j * np.arange(2 ** int(14 * n))),))
def butterflies(x):
    half = 1
    while half < len(x):
        turn = np.exp(-1j * math.pi / half)
        for start in range(0, len(x), 2 * half):
            w = 1 + 0j
            for k in range(start, start + half):
                odd = w * x[k + half]
                x[k + half] = x[k] - odd
                x[k] += odd
                w *= turn
        half *= 2
    return x


@program(lambda rng, n: (grid(rng, n, 60), 3))
def jacobi_rotations(a, sweeps):
    for _ in range(sweeps):
        for p in range(len(a) - 1):
            for q in range(p + 1, len(a)):
                across = np.sum(a[p] * a[q])
                angle = 0.5 * math.atan2(2 * across, np.sum(a[p] ** 2) - np.sum(a[q] ** 2))
                c, s = math.cos(angle), math.sin(angle)
                first = c * a[p] + s * a[q]
                a[q] = c * a[q] - s * a[p]
                a[p] = first
    return a


@program(lambda rng, n: (grid(rng, n, 150) + 150 * np.eye(int(150 * n)),))
def triangular_inverse(lower):
    inverse = np.zeros_like(lower)
    for j in range(len(lower)):
        inverse[j, j] = 1 / lower[j, j]
        for i in range(j + 1, len(lower)):
            inverse[i, j] = -np.dot(lower[i, j:i], inverse[j:i, j]) / lower[i, i]
    return inverse


@program(lambda rng, n: (grid(rng, n, 20) / 20, rng.random((int(5000 * n), int(20 * n)))))
def forward_algorithm(moves, likelihoods):
    belief, total = np.ones(len(moves)) / len(moves), 0.0
    for t in range(len(likelihoods)):
        belief = (belief @ moves) * likelihoods[t]
        scale = belief.sum()
        belief /= scale
        total += math.log(scale)
    return total


@program(lambda rng, n: (*rng.normal(size=(2, int(20_000 * n))), 32))
def adaptive_filter(x, wanted, taps):
    weights, errors = np.zeros(taps), np.zeros(len(x))
    for t in range(taps, len(x)):
        window = x[t - taps : t]
        errors[t] = wanted[t] - weights @ window
        weights += 0.01 * errors[t] * window
    return errors


@program(lambda rng, n: (np.linspace(-1, 1, int(1200 * n)), vector(rng, n**0.5, 1200), 0.3))
def neville(nodes, values, x):
    n = min(len(nodes), len(values))
    for k in range(1, n):
        low, high = nodes[: n - k], nodes[k:n]
        values[: n - k] = ((x - high) * values[: n - k] + (low - x) * values[1 : n - k + 1]) / 2
    return values[0]


@program(lambda rng, n: (rng.random((int(5000 * n), 16)), rng.random((12, 16))))
def online_clusters(points, centres):
    counts = np.ones(len(centres))
    for point in points:
        nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
        counts[nearest] += 1
        centres[nearest] += (point - centres[nearest]) / counts[nearest]
    return centres


@program(lambda rng, n: (vector(rng, n, 60_000), 25))
def sliding_minimum(x, width):
    out, queue, head, tail = np.empty_like(x), np.empty(len(x), np.int64), 0, 0
    for i in range(len(x)):
        while tail > head and x[queue[tail - 1]] >= x[i]:
            tail -= 1
        queue[tail] = i
        tail += 1
        if queue[head] <= i - width:
            head += 1
        out[i] = x[queue[head]]
    return out
