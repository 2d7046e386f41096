"""StableHLO as a format. JAX lowers to it and XLA runs it, both in a child process."""
