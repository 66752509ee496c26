"""The parts of `benchmarks.compare`. Each has `measure(job, options)`, which returns plain data."""
