"""Matrices, signals and images."""

import numpy as np

from .cases import IMAGE, D, M, V, case


@case(M, M)
def products(a, b):
    return (
        np.tensordot(a, b, axes=(1, 1)),
        np.inner(a, b),
        np.vdot(a, b),
        a.dot(b.T),
        np.trace(a @ b.T),
        a.trace(),
    )


@case(M)
def diagonal(a):
    g = a @ a.T
    return g - np.diag(np.diag(g)) + g.diagonal()


@case(M)
def no_self_distance(a):
    d = np.linalg.norm(a[:, None] - a[None], axis=-1)
    np.fill_diagonal(d, np.inf)
    return d.min(1)


@case(((24, 3), "float64"), ((24, 3), "float64"))
def normals(a, b):
    return np.cross(a, b)


@case(D)
def periodic_laplacian(u):
    return sum(np.roll(u, s, axis=a) for s in (1, -1) for a in (0, 1)) - 4 * u


@case(D)
def blur(u):
    p = np.pad(u, 1, mode="edge")
    return sum(p[i : i + 24, j : j + 40] for i in range(3) for j in range(3)) / 9


@case(D)
def total_variation(u):
    return np.abs(np.diff(u, axis=0)).sum() + np.abs(np.diff(u, axis=1, prepend=0)).sum()


@case(D)
def slope(u):
    gy, gx = np.gradient(u)
    return np.hypot(gx, gy), np.degrees(np.arctan2(gy, gx)), np.gradient(u, 0.1, axis=0)


@case(D)
def integral(u):
    return np.trapezoid(u, dx=0.1, axis=1)


@case(D, breaks=1)
def windows(u):
    return np.lib.stride_tricks.sliding_window_view(u, 5, axis=1).mean(-1)


@case(V)
def moving_average(x):
    return np.convolve(x, np.ones(5) / 5, mode="valid")


@case(V)
def running(x):
    c = np.cumsum(np.append(0, x))
    return c[5:] - c[:-5], np.append(x, 1.0)


@case(V, breaks=1)
def drawdown(x):
    return np.maximum.accumulate(x) - x


@case(V, V)
def radians(a, b):
    return np.sin(np.radians(a)) * np.cos(np.deg2rad(b)) + np.rad2deg(a) + np.sinc(b)


@case(V)
def polynomial(x):
    return np.polyval([1.0, -2.0, 0.5], x)


@case(V, V)
def grid(x, y):
    xx, yy = np.meshgrid(x, np.linspace(-1, 1, 7))
    a, b = np.meshgrid(x, y, indexing="ij")
    return np.exp(-(xx**2 + yy**2)), a * b


@case(M)
def disc(x):
    i, j = np.ogrid[:24, :40]
    rows, columns = np.mgrid[0:24, 0:40]
    return x * ((i - 12) ** 2 + (j - 20) ** 2 < 100) + rows * columns + np.indices(x.shape)[0]


@case(IMAGE)
def gray(img):
    return (img[..., :3] @ np.array([0.299, 0.587, 0.114])).round().astype(np.uint8), np.dot(
        img, [0.3, 0.6, 0.1]
    )


@case(IMAGE)
def to_tensor(img):
    return np.ascontiguousarray(
        ((img / 255.0 - [0.5, 0.4, 0.3]) / (0.2, 0.2, 0.3)).transpose(2, 0, 1), dtype=np.float32
    )[None]


@case(IMAGE)
def augment(img):
    return (
        np.fliplr(img) // 2 + np.flipud(img) // 2,
        np.rot90(img) + 1,
        np.dstack([img[..., 0], img[..., 2]]),
    )


@case(IMAGE)
def gamma(img):
    return np.uint8(255 * (img / 255) ** 2.2), (np.arange(256) // 2).astype(np.uint8)[img]


@case(IMAGE)
def upsample(img):
    return img.repeat(2, 0).repeat(2, 1), np.kron(img[..., 0], np.ones((2, 2)))


@case(M)
def with_nans(x):
    x = np.where(x > 1, np.nan, x)
    return (
        np.nanmean(x, axis=0),
        np.nansum(x),
        np.nanmax(x, axis=1),
        np.nanmin(x),
        np.nanstd(x, axis=0),
        np.nanvar(x, axis=1, ddof=1),
    )


@case(M)
def cleaned(x):
    return (
        np.nan_to_num(np.log(x)),
        np.nan_to_num(np.log(x), nan=-1.0, posinf=9, neginf=-9),
        np.isneginf(x),
        np.isposinf(x),
    )


@case(M)
def centre(x):
    return x - np.median(x, axis=0)


@case(M, breaks=1)
def top(x):
    return np.argsort(-x, axis=1)[:, :3], np.sort(x)[:, ::-1][:, :3]


@case(M)
def conversions(x):
    return (
        np.atleast_2d(np.asarray(x, dtype=float))
        + np.asanyarray(x).real
        + np.atleast_1d(x).conj()
        + np.real(x)
        + x.astype(np.result_type(x, 1.0), copy=False)
    )
