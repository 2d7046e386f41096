"""Programs and rewrites that the tests and the benchmarks share."""
