"""Each program comes with a function that draws its arguments."""

PROGRAMS = {}


def program(draw):
    """`draw(rng, n)` makes arguments whose size grows with `n`; 1.0 is the benchmark's size."""

    def register(function):
        PROGRAMS[function.__name__] = function, draw
        return function

    return register


def grid(rng, n, side=400):
    return rng.random((int(side * n), int(side * n)))


def vector(rng, n, size=200_000):
    return rng.random(int(size * n * n))
