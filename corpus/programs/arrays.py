"""Programs that work on whole arrays."""

from itertools import pairwise

import numpy as np

from corpus.programs.registry import grid, program, vector


@program(lambda rng, n: (grid(rng, n), 40))
def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
    return u


@program(lambda rng, n: (grid(rng, n), grid(rng, n), 30))
def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@program(lambda rng, n: (vector(rng, n), vector(rng, n), 50))
def wave(u, before, steps):
    for _ in range(steps):
        after = 2 * u - before + 0.25 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
        before, u = u, after
    return u


@program(lambda rng, n: (grid(rng, n), grid(rng, n), grid(rng, n), 30))
def electromagnetic(ex, ey, hz, steps):
    for t in range(steps):
        ey[0, :] = np.sin(0.1 * t)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def periodic_laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


@program(lambda rng, n: (grid(rng, n, 256), 0.25 * grid(rng, n, 256), 30))
def reaction_diffusion(u, v, steps):
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * periodic_laplacian(u) - reaction + 0.035 * (1 - u)
        v += 0.08 * periodic_laplacian(v) + reaction - 0.095 * v
    return u, v


@program(lambda rng, n: ((grid(rng, n, 600) < 0.3).astype(np.uint8), 30))
def game_of_life(board, steps):
    for _ in range(steps):
        p = np.pad(board, 1)
        near = p[:-2, :-2] + p[:-2, 1:-1] + p[:-2, 2:] + p[1:-1, :-2]
        near += p[1:-1, 2:] + p[2:, :-2] + p[2:, 1:-1] + p[2:, 2:]
        board = ((near == 3) | ((board == 1) & (near == 2))).astype(np.uint8)
    return board


@program(lambda rng, n: (vector(rng, n), 1e-6, 40))
def burgers(u, dt, steps):
    dx, t = 1 / len(u), 0.0
    for _ in range(steps):
        old = u.copy()
        u[1:] = old[1:] - old[1:] * dt / dx * (old[1:] - old[:-1])
        u[0] = u[-1]
        t += dt
    return t


@program(lambda rng, n: (*rng.normal(size=(2, int(300 * n), 3)), rng.random(int(300 * n)), 20))
def n_body(position, velocity, mass, steps):
    for _ in range(steps):
        offset = position[None, :, :] - position[:, None, :]
        inverse = (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
        velocity += 0.001 * np.sum(offset * (inverse * mass)[:, :, None], axis=1)
        position += 0.001 * velocity


@program(lambda rng, n: (10 * rng.random((int(500 * n), 3)),))
def lennard_jones(position):
    offset = position[:, None] - position[None]
    offset -= 10 * np.round(offset / 10)
    squared = (offset * offset).sum(-1) + np.eye(len(position))
    sixth = 1 / squared**3
    return 2 * np.where(squared < 9, sixth * sixth - sixth, 0).sum()


@program(lambda rng, n: (rng.normal(size=(int(10_000 * n), 8)), 10, 5))
def k_means(points, k, rounds):
    centres = points[:k].copy()
    for _ in range(rounds):
        labels = ((points[:, None, :] - centres[None]) ** 2).sum(axis=2).argmin(axis=1)
        members = (labels[:, None] == np.arange(k)).astype(float)
        centres = members.T @ points / members.sum(axis=0)[:, None]
    return centres, labels


def normal_cdf(x):
    k = 1 / (1 + 0.2316419 * np.abs(x))
    series = k * (
        0.31938153 + k * (-0.35656378 + k * (1.78147794 + k * (-1.82125598 + k * 1.3302744)))
    )
    tail = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) * series
    return np.where(x > 0, 1 - tail, tail)


@program(lambda rng, n: (*(10 + 20 * vector(rng, n) for _ in "sk"), 0.2 + vector(rng, n)))
def black_scholes(spot, strike, years, rate=0.02, sigma=0.3):
    d1 = (np.log(spot / strike) + (rate + sigma**2 / 2) * years) / (sigma * np.sqrt(years))
    d2 = d1 - sigma * np.sqrt(years)
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    return call, call - spot + discounted


@program(lambda rng, n: (rng.normal(size=(50, int(20_000 * n))),))
def asian_option(shocks):
    price, total = np.full(shocks.shape[1], 100.0), np.zeros(shocks.shape[1])
    for shock in shocks:
        price *= np.exp(0.0004 + 0.02 * shock)
        total += price
    return np.maximum(total / len(shocks) - 100, 0).mean()


@program(lambda rng, n: (int(300 * n), 40))
def mandelbrot(side, limit):
    cx, cy = np.meshgrid(np.linspace(-2, 1, side), np.linspace(-1.2, 1.2, side))
    x, y, counts = np.zeros_like(cx), np.zeros_like(cx), np.zeros(cx.shape, int)
    for i in range(limit):
        inside = x * x + y * y < 4
        x, y = np.where(inside, x * x - y * y + cx, x), np.where(inside, 2 * x * y + cy, y)
        counts[inside] = i
    return counts


@program(lambda rng, n: (3 * grid(rng, n, 200) - 2 + 1j * grid(rng, n, 200), 30))
def mandelbrot_complex(c, limit):
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for i in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] = i
    return counts


@program(lambda rng, n: (rng.normal(size=(int(20_000 * n), 30)),))
def correlation(data):
    centred = data - data.mean(axis=0)
    centred /= centred.std(axis=0)
    return centred.T @ centred / len(data)


def apply_operator(x):
    y = 2.5 * x
    y[1:] -= x[:-1]
    y[:-1] -= x[1:]
    return y


@program(lambda rng, n: (vector(rng, n),))
def conjugate_gradient(b):
    x, r = np.zeros_like(b), b.copy()
    p, error = r.copy(), r @ r
    while error > 1e-12:
        q = apply_operator(p)
        alpha = error / (p @ q)
        x += alpha * p
        r -= alpha * q
        error, previous = r @ r, error
        p = r + error / previous * p
    return x


def draw_network(rng, n):
    sizes = [32, 64, 64, 10]
    layers = [(0.2 * rng.normal(size=s), np.zeros(s[1])) for s in pairwise(sizes)]
    return rng.normal(size=(int(4000 * n), 32)), rng.integers(10, size=int(4000 * n)), layers


@program(draw_network)
def mlp_step(x, labels, layers, rate=0.1):
    activations = [x]
    for weight, bias in layers:
        activations.append(np.tanh(activations[-1] @ weight + bias))
    odds = np.exp(activations[-1] - activations[-1].max(axis=1, keepdims=True))
    delta = odds / odds.sum(axis=1, keepdims=True)
    loss = -np.log(delta[np.arange(len(x)), labels]).mean()
    delta = (delta - np.eye(10)[labels]) / len(x)
    for (weight, bias), before, after in reversed(list(zip(layers, activations, activations[1:]))):
        local = delta * (1 - after**2)
        delta = local @ weight.T
        weight -= rate * before.T @ local
        bias -= rate * local.sum(axis=0)
    return loss


class Adam:
    def __init__(self, params):
        self.params, self.t = params, 0
        self.m = [np.zeros_like(p) for p in params]
        self.v = [np.zeros_like(p) for p in params]

    def step(self, grads):
        self.t += 1
        for i, (p, g) in enumerate(zip(self.params, grads)):
            self.m[i] = 0.9 * self.m[i] + 0.1 * g
            self.v[i] = 0.999 * self.v[i] + 0.001 * g**2
            corrected = self.v[i] / (1 - 0.999**self.t)
            p -= 0.01 * self.m[i] / (1 - 0.9**self.t) / (np.sqrt(corrected) + 1e-8)


@program(lambda rng, n: (Adam([grid(rng, n, 300), vector(rng, n, 20_000)]), 25))
def optimiser(adam, steps):
    for _ in range(steps):
        adam.step([2 * (p - 0.5) for p in adam.params])
    return adam.params


@program(lambda rng, n: (*rng.normal(size=(2, int(50_000 * n))), 30))
def logistic_fit(x, noise, steps):
    y = (x + noise > 0).astype(float)
    slope = intercept = 0.0
    for _ in range(steps):
        error = 1 / (1 + np.exp(-(slope * x + intercept))) - y
        slope -= np.mean(error * x)
        intercept -= np.mean(error)
    return slope, intercept


@program(lambda rng, n: (rng.normal(size=int(50_000 * n)), np.array([-1.0, 0.2, 1.5]), 20))
def gaussian_mixture(x, means, rounds):
    variances, weights = np.ones(3), np.full(3, 1 / 3)
    for _ in range(rounds):
        density = np.exp(-((x[:, None] - means) ** 2) / (2 * variances))
        share = weights * density / np.sqrt(2 * np.pi * variances)
        share /= share.sum(axis=1, keepdims=True)
        totals = share.sum(axis=0)
        means = (share * x[:, None]).sum(axis=0) / totals
        variances = (share * (x[:, None] - means) ** 2).sum(axis=0) / totals
        weights = totals / len(x)
    return means, variances, weights


def lorenz(x, y, z):
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


@program(lambda rng, n: ([vector(rng, n, 20_000) for _ in "xyz"], 0.005, 40))
def runge_kutta(state, dt, steps):
    for _ in range(steps):
        k1 = lorenz(*state)
        k2 = lorenz(*(s + dt / 2 * k for s, k in zip(state, k1)))
        k3 = lorenz(*(s + dt / 2 * k for s, k in zip(state, k2)))
        k4 = lorenz(*(s + dt * k for s, k in zip(state, k3)))
        slopes = zip(state, k1, k2, k3, k4)
        state = [s + dt / 6 * (a + 2 * b + 2 * c + d) for s, a, b, c, d in slopes]
    return state


@program(lambda rng, n: (6 * vector(rng, n, 100_000), 0.6))
def kepler(mean_anomaly, eccentricity):
    anomaly = mean_anomaly.copy()
    while True:
        residual = anomaly - eccentricity * np.sin(anomaly) - mean_anomaly
        if np.abs(residual).max() < 1e-10:
            return anomaly
        anomaly -= residual / (1 - eccentricity * np.cos(anomaly))


@program(lambda rng, n: (rng.normal(size=int(3000 * n)), np.linspace(-4, 4, 300)))
def kernel_density(samples, points, width=0.2):
    z = (points[:, None] - samples) / width
    return np.exp(-0.5 * z**2).mean(axis=1) / (width * np.sqrt(2 * np.pi))


@program(lambda rng, n: (grid(rng, n, 800).astype(np.float32),))
def edge_detection(image):
    smooth = (image[:-2] + 2 * image[1:-1] + image[2:]) / 4
    across = smooth[:, 2:] - smooth[:, :-2]
    smooth = (image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]) / 4
    down = smooth[2:] - smooth[:-2]
    strength = np.sqrt(across**2 + down**2)
    return strength / strength.max()


@program(lambda rng, n: (grid(rng, n, 200),))
def shortest_paths(distance):
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[k])
    return distance


@program(lambda rng, n: (rng.normal(size=int(300_000 * n)),))
def clipped_mean(data):
    for _ in range(5):
        data = data[np.abs(data - data.mean()) < 2.5 * data.std()]
    return data.mean(), len(data)
