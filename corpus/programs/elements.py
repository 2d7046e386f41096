"""Loops over elements."""

import math

import numpy as np

from corpus.programs.registry import grid, program, vector


@program(lambda rng, n: tuple(rng.integers(4, size=(2, int(120 * n)))))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            swap = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(swap, table[i - 1, j] + 1, table[i, j - 1] + 1)
    return table[-1, -1]


@program(lambda rng, n: (4 + vector(rng, n, 5000), vector(rng, n, 5000)))
def tridiagonal(diagonal, right):
    for i in range(1, len(right)):
        factor = 1 / diagonal[i - 1]
        diagonal[i] -= factor
        right[i] -= factor * right[i - 1]
    right[-1] /= diagonal[-1]
    for i in range(len(right) - 2, -1, -1):
        right[i] = (right[i] - right[i + 1]) / diagonal[i]
    return right


@program(lambda rng, n: (grid(rng, n, 80), 5))
def gauss_seidel(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def pairs_up(a, b):
    return 1 if a + b == 3 else 0


@program(lambda rng, n: (rng.integers(4, size=int(70 * n), dtype=np.int32),))
def rna_folding(bases):
    n = len(bases)
    best = np.zeros((n, n), np.int32)
    for span in range(2, n):
        for i in range(n - span):
            j = i + span
            best[i, j] = best[i + 1, j - 1] + pairs_up(bases[i], bases[j])
            for k in range(i, j):
                best[i, j] = max(best[i, j], best[i, k] + best[k + 1, j])
    return best


@program(lambda rng, n: (rng.integers(256, size=int(20_000 * n), dtype=np.uint8),))
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= np.int64(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@program(lambda rng, n: (*rng.integers(1, 60, size=(2, int(60 * n))), int(1500 * n)))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, np.int64)
    for weight, value in zip(weights, values):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program(lambda rng, n: (np.sort(vector(rng, n, 100_000)), vector(rng, n, 5000)))
def binary_search(table, keys):
    found = np.empty(len(keys), np.int64)
    for n, key in enumerate(keys):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        found[n] = low
    return found


@program(lambda rng, n: (int(100 * n), 60))
def escape_times(side, limit):
    counts = np.zeros((side, side), np.int32)
    for i in range(side):
        for j in range(side):
            a, b, x, y = 3 * j / side - 2, 3 * i / side - 1.5, 0.0, 0.0
            for count in range(limit):
                x, y = x * x - y * y + a, 2 * x * y + b
                if x * x + y * y > 4:
                    counts[i, j] = count
                    break
            else:
                counts[i, j] = limit
    return counts


@program(lambda rng, n: (rng.random((int(150 * n), 3)),))
def pair_energy(points):
    energy = 0.0
    for i in range(len(points)):
        for j in range(i):
            square = 0.0
            for k in range(3):
                square += (points[i, k] - points[j, k]) ** 2
            energy += math.exp(-square) / math.sqrt(square)
    return energy


@program(lambda rng, n: (grid(rng, n, 40), grid(rng, n, 40)))
def triple_loop(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def sift_down(heap, root, end):
    while 2 * root + 1 < end:
        child = 2 * root + 1
        if child + 1 < end and heap[child] < heap[child + 1]:
            child += 1
        if heap[root] >= heap[child]:
            return
        heap[root], heap[child] = heap[child], heap[root]
        root = child


@program(lambda rng, n: (vector(rng, n, 5000),))
def heap_sort(x):
    for root in range(len(x) // 2 - 1, -1, -1):
        sift_down(x, root, len(x))
    for end in range(len(x) - 1, 0, -1):
        x[0], x[end] = x[end], x[0]
        sift_down(x, 0, end)


@program(lambda rng, n: (int(200_000 * n),))
def sieve(limit):
    is_prime, count = np.ones(limit, np.bool_), 0
    for p in range(2, limit):
        if is_prime[p]:
            count += 1
            for multiple in range(p * p, limit, p):
                is_prime[multiple] = False
    return count


@program(lambda rng, n: tuple(rng.random((2, int(200 * n)))))
def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            step = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + step
    return cost[-1, -1]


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


@program(lambda rng, n: (vector(rng, n, 500),))
def insertion_sort(x):
    for i in range(1, len(x)):
        value, j = x[i], i
        while j > 0 and x[j - 1] > value:
            x[j] = x[j - 1]
            j -= 1
        x[j] = value
