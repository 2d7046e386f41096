"""From traces to running code: segments are generated, cached and chained."""
