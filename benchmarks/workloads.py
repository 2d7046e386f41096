"""The workloads, as plain NumPy. A peer runs the same functions with `np` set to its own module."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import random


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    def draw(self, rng):
        return rng.uniform(self.low, self.high, self.shape).astype(self.dtype)


class Workload(NamedTuple):
    name: str
    function: Callable
    inputs: tuple[Input, ...]
    group: str = "fused"  # or "matmul", which BLAS dominates, "later", or "unseen"

    def draw(self):
        rng = random.default_rng(0)
        return [spec.draw(rng) for spec in self.inputs]


def f32(*shape, reach=2):
    return Input(shape, "float32", -reach, reach)


def f64(*shape, reach=2):
    return Input(shape, "float64", -reach, reach)


def positive(*shape, dtype="float32", high=2):
    return Input(shape, dtype, 0.1, high)


def u8(*shape):
    return Input(shape, "uint8", 0, 256)


def index(count, limit):
    return Input((count,), "int64", 0, limit)


def softmax(x, axis=-1):
    powers = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return powers / np.sum(powers, axis=axis, keepdims=True)


def softmax_columns(x):
    return softmax(x, 0)


def softmax_channels(x):
    return softmax(x, 1)


def log_softmax(x):
    shifted = x - np.max(x, axis=-1, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=-1, keepdims=True))


def normalise(x, axis):
    centred = x - np.mean(x, axis=axis, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, axis=axis, keepdims=True) + 1e-5)


def layer_norm(x, gain, bias):
    return normalise(x, -1) * gain + bias


def rms_norm(x, gain):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain


def batch_norm(x, gain, bias):
    return normalise(x, (0, 2, 3)) * gain + bias


def standardise_columns(x):
    return normalise(x, 0)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def swiglu(gate, x):
    return gate / (1 + np.exp(-gate)) * x


def bias_relu(x, bias):
    return np.maximum(x + bias, 0)


def axpy(x, y):
    return 2.5 * x + y


def squared_error(x, y):
    return np.mean((x - y) ** 2)


def cross_entropy(logits, labels):
    return -np.mean(np.sum(labels * log_softmax(logits), axis=-1))


def logistic_loss(logits, labels):
    return np.mean(np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits))))


def adam(weights, grad, mean, variance):
    mean = 0.9 * mean + 0.1 * grad
    variance = 0.999 * variance + 0.001 * grad * grad
    return weights - 1e-3 * mean / (np.sqrt(variance) + 1e-8), mean, variance


def momentum(weights, grad, velocity):
    velocity = 0.9 * velocity + grad + 1e-4 * weights
    return weights - 0.1 * velocity, velocity


def haversine(lat1, lon1, lat2, lon2):
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(np.sin((lat2 - lat1) / 2) ** 2 + across))


def polar_to_cartesian(radius, angle):
    return radius * np.cos(angle), radius * np.sin(angle)


def pairwise_distances(a, b):
    return np.sqrt(np.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1))


def laplacian(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def residual_norm(u):
    return np.sum(laplacian(u) ** 2)


def add_transposed(a, b):
    return a + b.T


def normalise_image(image, mean, deviation):
    return (np.astype(image, np.float32) / 255 - mean) / deviation


def grayscale(image, weights):
    return np.astype(np.sum(np.astype(image, np.float32) * weights, axis=-1), np.uint8)


def embedding(table, ids, positions):
    return table[ids] * 8.0 + positions


def lookup_sum(values, ids, weights):
    return np.sum(values[ids] * weights)


def attention(q, k, v):
    return softmax(q @ np.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])) @ v


def mlp(x, w1, b1, w2, b2):
    return gelu(x @ w1 + b1) @ w2 + b2


def cosine_similarity(a, b):
    lengths = np.sqrt(np.sum(a * a, axis=-1)) * np.sqrt(np.sum(b * b, axis=-1))
    return np.sum(a * b, axis=-1) / lengths


def group_norm(x):
    return np.reshape(normalise(np.reshape(x, (x.shape[0], 8, -1)), -1), x.shape)


def huber_loss(x, y):
    error = np.abs(x - y)
    return np.mean(np.where(error < 1, 0.5 * error * error, error - 0.5))


def rotary(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin


def lstm_cell(gates, cell):
    n = cell.shape[-1]
    enter, forget, leave = (1 / (1 + np.exp(-gates[:, k * n : (k + 1) * n])) for k in range(3))
    cell = forget * cell + enter * np.tanh(gates[:, 3 * n :])
    return leave * np.tanh(cell), cell


def sobel(image):
    across = image[:, 2:] - image[:, :-2]
    down = image[2:] - image[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return np.sqrt(gx * gx + gy * gy)


def max_pool(x):
    count, rows, columns = x.shape
    return np.max(np.reshape(x, (count, rows // 2, 2, columns // 2, 2)), axis=(2, 4))


def kernel_density(points, samples):
    return np.mean(np.exp(-0.5 * (points[:, None] - samples[None, :]) ** 2), axis=1)


def rescale_columns(x):
    low, high = np.min(x, axis=0), np.max(x, axis=0)
    return (x - low) / (high - low)


def blend(top, bottom, alpha):
    mixed = np.astype(top, np.float32) * alpha + np.astype(bottom, np.float32) * (1 - alpha)
    return np.astype(mixed, np.uint8)


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def entropy(p):
    return -np.sum(p * np.log(p), axis=-1)


def wave_packet(x, t):
    return np.exp(-((x - t) ** 2)) * np.cos(12 * x - 5 * t)


def pearson(a, b):
    return np.mean(normalise(a, -1) * normalise(b, -1), axis=-1)


def divergence(u, v):
    return (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) * 0.5


def quantise(x):
    return np.astype(x * (127 / np.max(np.abs(x), axis=-1, keepdims=True)), np.int8)


def potential(a, b, charges):
    return np.sum(charges / (pairwise_distances(a, b) + 0.01), axis=1)


def symmetrise(a):
    return (a + a.T) / 2


def redness(image):
    red, green = (np.astype(image[..., k], np.float32) for k in range(2))
    return (red - green) / (red + green + 1)


def latitude(x, y, z):
    return np.arccos(z / np.sqrt(x * x + y * y + z * z)), np.arctan2(y, x)


def workload(name, function, *inputs, group="fused"):
    return Workload(name, function, inputs, group)


WORKLOADS = [
    workload("softmax 1024x1024", softmax, f32(1024, 1024)),
    workload("softmax 10x10", softmax, f32(10, 10)),
    workload("softmax 37x50257", softmax, f32(37, 50257)),
    workload("softmax columns 1000x1003", softmax_columns, f32(1000, 1003)),
    workload("softmax channels 8x21x65x65", softmax_channels, f32(8, 21, 65, 65)),
    workload("log softmax 20011x10", log_softmax, f32(20011, 10)),
    workload("layer norm 1024x1024", layer_norm, f32(1024, 1024), f32(1024), f32(1024)),
    workload("layer norm 197x768", layer_norm, f32(197, 768), f32(768), f32(768)),
    workload("rms norm 3001x4096", rms_norm, f32(3001, 4096), f32(4096)),
    workload("batch norm 16x64x28x28", batch_norm, f32(16, 64, 28, 28), *[f32(64, 1, 1)] * 2),
    workload("standardise 50000x30 f64", standardise_columns, f64(50000, 30)),
    workload("gelu 512x3072", gelu, f32(512, 3072)),
    workload("swiglu 77x1375", swiglu, f32(77, 1375), f32(77, 1375)),
    workload("bias relu 100", bias_relu, f32(100), f32(100)),
    workload("axpy 12M", axpy, f32(12_000_001), f32(12_000_001)),
    workload("squared error 1M", squared_error, f32(1_000_003), f32(1_000_003)),
    workload("cross entropy 512x1000", cross_entropy, f32(512, 1000), positive(512, 1000)),
    workload("logistic loss 300k", logistic_loss, f32(300_007), positive(300_007)),
    workload("adam 1M", adam, *[f32(1_000_003)] * 3, positive(1_000_003)),
    workload("momentum 10k", momentum, *[f32(100, 101)] * 3),
    workload("haversine 200k f64", haversine, *[f64(200_003, reach=0.7)] * 4),
    workload("polar 500k f64", polar_to_cartesian, f64(500_000), f64(500_000, reach=9)),
    workload("pairwise 1000x1001x3", pairwise_distances, f32(1000, 3), f32(1001, 3)),
    workload("laplacian 1026x1026", laplacian, f32(1026, 1026)),
    workload("residual norm 1001x1001 f64", residual_norm, f64(1001, 1001)),
    workload("add transposed 1500x1100", add_transposed, f32(1500, 1100), f32(1100, 1500)),
    workload("normalise image 720x1280x3", normalise_image, u8(720, 1280, 3), f32(3), positive(3)),
    workload("grayscale 1080x1920x3", grayscale, u8(1080, 1920, 3), positive(3, high=0.33)),
    workload("embedding 2048x256", embedding, f32(30000, 256), index(2048, 30000), f32(2048, 256)),
    workload(
        "lookup sum 500k", lookup_sum, positive(9973), index(500_000, 9973), positive(500_000)
    ),
    workload("attention 8x128x64", attention, *[f32(8, 128, 64)] * 3, group="matmul"),
    workload(
        "mlp 256x512x2048",
        mlp,
        *(f32(256, 512), f32(512, 2048, reach=0.1), f32(2048), f32(2048, 512), f32(512)),
        group="matmul",
    ),
]
WORKLOADS += [
    each._replace(group="later")
    for each in (
        workload("cosine 5003x384", cosine_similarity, f32(5003, 384), f32(5003, 384)),
        workload("group norm 4x64x57x57", group_norm, f32(4, 64, 57, 57)),
        workload("huber 700k f64", huber_loss, f64(700_001), f64(700_001)),
        workload("rotary 12x511x64", rotary, f32(12, 511, 64), f32(511, 64), f32(511, 64)),
        workload("lstm cell 96x650", lstm_cell, f32(96, 2600), f32(96, 650)),
        workload("sobel 901x1203", sobel, f32(901, 1203)),
        workload("max pool 96x110x110", max_pool, f32(96, 110, 110)),
        workload("density 777x2001 f64", kernel_density, f64(777), f64(2001)),
        workload("rescale 8000x129", rescale_columns, f32(8000, 129)),
        workload("blend 600x800x3", blend, *[u8(600, 800, 3)] * 2, positive(600, 800, 1, high=1)),
    )
]
# Written after the tuning, and not tuned to since.
WORKLOADS += [
    each._replace(group="unseen")
    for each in (
        workload("mish 333x2049", mish, f32(333, 2049)),
        workload("entropy 2003x501", entropy, positive(2003, 501)),
        workload("wave 611x509 f64", wave_packet, f64(509), f64(611, 1)),
        workload("pearson 1500x700", pearson, f32(1500, 700), f32(1500, 700)),
        workload("divergence 803x907 f64", divergence, f64(803, 907), f64(803, 907)),
        workload("quantise 1100x1300", quantise, f32(1100, 1300)),
        workload("potential 900x1101x3", potential, f32(900, 3), f32(1101, 3), positive(1101)),
        workload("symmetrise 1001x1001", symmetrise, f32(1001, 1001)),
        workload("redness 768x1024x4", redness, u8(768, 1024, 4)),
        workload("latitude 250k f64", latitude, *[f64(250_001)] * 3),
    )
]
