"""Comparisons with other libraries. Run them from the checkout: `python -m benchmarks.compare`."""
