"""Python's semantics, on variables."""
