"""Passes for PyTorch in the forms that people write them, each with one happy path."""
