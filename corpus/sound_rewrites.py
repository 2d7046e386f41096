"""Rewrites that each freedom allows, as `before -> after` in terms of ops.

`x`, `y` and `z` are matrices of one shape, `w` and `v` are square ones that they can be
multiplied by, and `c` is a scalar. Each rewrite may also change the sign of a zero, unless its
freedom is `contract` or `subnormals`.
"""

SOUND_REWRITES = {
    "signed_zeros": """
        x + 0.0 -> x
        0.0 - x -> -x
        -(x - y) -> y - x
        -(x + y) -> -x - y
        1 / (x + 0.0) -> 1 / x
        y / (0.0 - x) -> -y / x
        z / -(x - y) -> z / (y - x)
        arctan2(x + 0.0, y + 0.0) -> arctan2(x, y)
        copysign(y, x + 0.0) -> copysign(y, x)
        signbit(x + 0.0) -> signbit(x)
        where(signbit(0.0 - x), y, z) -> where(signbit(-x), y, z)
        where(x < 0, -x, x) -> absolute(x)
        where(equal(x, 0), 0, x) -> x
        y / where(x < 0, -x, x) -> y / absolute(x)
        exp(1 / (x + 0.0)) -> exp(1 / x)
        tanh(y / (x + 0.0)) * z -> tanh(y / x) * z
        sum(y / (x + 0.0), 1) -> sum(y / x, 1)
        max(y / (x + 0.0), 1) -> max(y / x, 1)
        sort(1 / (x + 0.0)) -> sort(1 / x)
        argmax(1 / (x + 0.0), 1) -> argmax(1 / x, 1)
        arctan2(x + 0.0, y) @ w -> arctan2(x, y) @ w
        (1 / (x + 0.0)) @ w -> (1 / x) @ w
        softmax(arctan(1 / (x + 0.0))) -> softmax(arctan(1 / x))
        prod(1 / (x + 0.0), 1) -> prod(1 / x, 1)
        power(x + 0.0, -1.0) -> 1 / x
        cast(signbit(x + 0.0), "int32") * 3 + 1 -> cast(signbit(x), "int32") * 3 + 1
    """,
    "subnormals": """
        x -> flush(x)
        x * y -> flush(flush(x) * flush(y))
        x + y -> flush(flush(x) + y)
        x - y -> flush(x - y)
        x / y -> flush(flush(x) / flush(y))
        x * y * z -> flush(x * y) * z
        z / (x * y) -> z / flush(x * y)
        log(x) -> log(flush(x))
        sqrt(x) -> sqrt(flush(x))
        rsqrt(x) -> rsqrt(flush(x))
        log(exp(x)) -> log(flush(exp(x)))
        sign(x) -> sign(flush(x))
        floor(x) -> floor(flush(x))
        x > 0 -> flush(x) > 0
        equal(x, y) -> equal(flush(x), flush(y))
        where(x > 0, y, z) -> where(flush(x) > 0, y, z)
        maximum(x, y) -> where(isnan(x) | (flush(x) > flush(y)), x, y)
        arctan2(x, y) -> arctan2(flush(x), flush(y))
        power(x, y) -> power(flush(x), flush(y))
        sum(x, 1) -> flush(sum(flush(x), 1))
        x @ w -> flush(flush(x) @ flush(w))
        argmin(absolute(x), 1) -> argmin(absolute(flush(x)), 1)
        softmax(x) @ w -> flush(softmax(x)) @ w
        log(softmax(x)) -> log(flush(softmax(x)))
        prod(x, 1) -> prod(flush(x), 1)
        layer_norm(x) -> layer_norm(flush(x))
    """,
    "contract": """
        x * y + z -> back(wide(x) * wide(y) + wide(z))
        x * y - z -> back(wide(x) * wide(y) - wide(z))
        z - x * y -> back(wide(z) - wide(x) * wide(y))
        x * x - y * y -> back(wide(x) * wide(x) - wide(y * y))
        x * y + z * z -> back(wide(x) * wide(y) + wide(z) * wide(z))
        (x + y) * 0.5 -> back((wide(x) + wide(y)) * 0.5)
        x * y / z -> back(wide(x) * wide(y) / wide(z))
        x / (y * z) -> back(wide(x) / (wide(y) * wide(z)))
        x + y + z -> back(wide(x) + wide(y) + wide(z))
        sqrt(x * x + y * y) -> back(sqrt(square(wide(x)) + square(wide(y))))
        sqrt(x * x) -> back(sqrt(wide(x) * wide(x)))
        log(exp(x)) -> back(log(exp(wide(x))))
        log1p(exp(x)) -> back(log1p(exp(wide(x))))
        1 / (1 + exp(-x)) -> back(1 / (1 + exp(-wide(x))))
        exp(x) / exp(y) -> back(exp(wide(x)) / exp(wide(y)))
        exp(x) * y -> back(exp(wide(x)) * wide(y))
        tanh(x * y + z) -> tanh(back(wide(x) * wide(y) + wide(z)))
        x * y > z -> wide(x) * wide(y) > wide(z)
        sum(x * y, 1) -> back(sum(wide(x) * wide(y), 1))
        mean(x * x, 1) -> back(mean(wide(x) * wide(x), 1))
        log(sum(exp(x), 1)) -> back(log(sum(exp(wide(x)), 1)))
        x @ w + y -> back(wide(x) @ wide(w) + wide(y))
        (x * y) @ w -> back((wide(x) * wide(y)) @ wide(w))
        max(x * y, 1) * c -> back(max(wide(x) * wide(y), 1) * wide(c))
        log(softmax(x)) -> back(log(softmax(wide(x))))
    """,
    "reassociate": """
        x + y + z -> x + (y + z)
        x - y + z -> x + z - y
        x * y * z -> x * (y * z)
        x * y + x * z -> x * (y + z)
        x * (y + z) -> x * y + x * z
        (x + y) / z -> x / z + y / z
        x / y / z -> x / (y * z)
        x / (y / z) -> x * z / y
        x / c -> x * (1 / c)
        x * 2 * 3 -> x * 6
        x * x * y + x * z -> x * (x * y + z)
        sum(x * c, 1) -> sum(x, 1) * c
        sum(x, 1) * c -> sum(x * c, 1)
        sum(x + y, 1) -> sum(x, 1) + sum(y, 1)
        sum(x, 1) + sum(y, 1) -> sum(x + y, 1)
        sum(x) -> sum(sum(x, 0))
        mean(x, 1) -> sum(x / x.shape[1], 1)
        prod(x, 1) -> prod(flip(x, 1), 1)
        (x @ w) @ v -> x @ (w @ v)
        x @ w + y @ w -> (x + y) @ w
        x @ (w + v) -> x @ w + x @ v
        (x @ w) * c -> x @ (w * c)
        (x * c) @ w -> (x @ w) * c
        x @ w -> x[:, :2] @ w[:2] + x[:, 2:] @ w[2:]
        tanh(x * y * z) -> tanh(x * (y * z))
        layer_norm(x, y) * c -> layer_norm(x, y * c)
        log(softmax(x)) -> log_softmax(x)
        log(softmax(x)) * y -> log_softmax(x) * y
        -sum(log(softmax(x)), 1) -> -sum(log_softmax(x), 1)
        exp(log(softmax(x))) -> softmax(x)
        log(sigmoid(x)) -> -logaddexp(0, -x)
        log(exp(x)) -> x
        log(exp(x) + exp(y)) -> logaddexp(x, y)
        log(1 + exp(x)) -> logaddexp(0, x)
        log(1 + x) -> log1p(x)
        exp(x) - 1 -> expm1(x)
        exp(x) * exp(y) -> exp(x + y)
    """,
    "reassociate finite": """
        exp(x) / sum(exp(x), 1, keepdims=True) -> softmax(x)
        x * y / y -> x
        x + y - y -> x
        exp(log(x)) -> x
        exp(x) / exp(y) -> exp(x - y)
    """,
    "approximate": """
        exp(x) -> rough(exp(x))
        exp(x) -> exp2(x * 1.4426950408889634)
        exp2(x) -> rough(exp2(x))
        log(x) -> log2(x) * 0.6931471805599453
        log(x) -> rough(log(x))
        log10(x) -> log(x) * 0.4342944819032518
        sqrt(x) -> rough(sqrt(x))
        rsqrt(x) -> rough(rsqrt(x))
        1 / sqrt(x) -> rough(rsqrt(x))
        y / sqrt(x) -> y * rough(rsqrt(x))
        x / y -> rough(x / y)
        reciprocal(x) -> rough(reciprocal(x))
        tanh(x) -> rough(tanh(x))
        sin(x) -> rough(sin(x))
        tan(x) -> rough(sin(x) / cos(x))
        erf(x) -> rough(erf(x))
        sigmoid(x) -> rough(sigmoid(x))
        sigmoid(x) -> 0.5 + 0.5 * tanh(0.5 * x)
        gelu(x) -> gelu(x, approximate=True)
        power(x, 3.0) -> x * x * x
        arctan2(x, y) -> rough(arctan2(x, y))
        softmax(x) -> rough(softmax(x))
        exp(x) @ w -> rough(exp(x)) @ w
        log(1 + exp(x)) -> rough(log(1 + rough(exp(x))))
        layer_norm(x) -> rough(layer_norm(x))
    """,
    "finite": """
        x * 0 -> zeros(x)
        x - x -> zeros(x)
        x / x -> zeros(x) + 1
        0 / x -> zeros(x)
        x + -x -> zeros(x)
        y + x * 0 -> y
        isnan(x) -> zeros(x) > 1
        isinf(x * y) -> zeros(x) > 1
        isfinite(exp(x)) -> zeros(x) < 1
        equal(x, x) -> zeros(x) < 1
        ~(x < y) -> x >= y
        where(isnan(x), y, x) -> x
        where(x > y, x, y) -> maximum(x, y)
        fmax(x, y) -> maximum(x, y)
        minimum(x, y) -> fmin(x, y)
        clip(x, -inf, inf) -> x
        sqrt(x) * sqrt(x) -> x
        square(sqrt(x)) -> absolute(x)
        where(x > 0, x, 0) -> x * (x > 0)
        where(y > 0, x, z) -> (y > 0) * x + (y <= 0) * z
        x @ zeros(w) -> zeros(x)
        sum(x * 0, 1) -> sum(zeros(x), 1)
        x @ eye(6, dtype=x.dtype) -> x
        max(x, 1) -> sort(x)[:, -1]
        sum(softmax(x), 1) -> sum(zeros(x), 1) + 1
    """,
}
