"""NumPy's semantics, on variables."""
