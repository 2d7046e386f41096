"""The table of cases, and the arguments that many of them take."""

CASES = {}


def case(*specs, breaks=0):
    """A spec is a shape (float32), a `(shape, dtype)` pair, or any other argument."""

    def register(function):
        CASES[function.__name__] = function, specs, breaks
        return function

    return register


M, V, C = (24, 40), (40,), (3, 12, 16)
D = (M, "float64")
LABELS = ((24,), "int64")
IMAGE = ((12, 16, 3), "uint8")
