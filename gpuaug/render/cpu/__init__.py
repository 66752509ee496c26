"""The fused renderer for CPUs: Numba kernels that finish an image row by row, inside the first-level cache."""
